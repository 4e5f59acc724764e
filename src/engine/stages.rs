//! Moves records through the stages, across the shards, and puts what they make back in order.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use super::state_thread::{StageWork, StateThread, StepTask, Stepped, too_much_state};
use super::{RunningJob, crashed};
use crate::engine::operator::Output;
use crate::runtime::error::{Error, Result};
use crate::runtime::threads::Thread;

const SMALL_STATE: usize = 4 << 20;
const MOST_WINDOWS_AT_ONCE: usize = 64;

/// For each shard that was given some work, where its result will come.
type Awaited = Vec<(usize, oneshot::Receiver<Stepped>)>;

pub struct Stages {
    job: Arc<RunningJob>,
    shards: Vec<Sender<StepTask>>,
    state_bytes: Vec<usize>,
    next_order: u64,
    /// A `limit` has all that it wants, and nothing else needs the rest of the input.
    pub is_satisfied: bool,
}

impl Stages {
    /// The threads end when this is dropped.
    pub fn start(job: &Arc<RunningJob>, parallelism: usize, threads: &mut Vec<Thread>) -> Result<Self> {
        let count = if job.program.stages.is_empty() { 0 } else { parallelism };
        let mut shards = Vec::new();
        for number in 0..count {
            let (shard, thread) = StateThread::start(&job.program, number, count, &job.metrics)?;
            shards.push(shard);
            threads.push(thread);
        }
        Ok(Self { job: Arc::clone(job), shards, state_bytes: vec![0; count], next_order: 0, is_satisfied: false })
    }

    /// Passes on the records that wait for the stage.
    pub async fn feed(&mut self, stage: usize, output: &mut Output) -> Result<()> {
        let awaited = self.hand_out_records(stage, output);
        self.gather(stage, awaited, output).await
    }

    /// The results of windows that close together wait in memory, so a large state closes one at a time.
    pub fn most_windows_at_once(&self) -> usize {
        if self.state_bytes.iter().sum::<usize>() < SMALL_STATE { MOST_WINDOWS_AT_ONCE } else { 1 }
    }

    /// Gives each window's results.
    ///
    /// On a busy machine each wait for another thread takes milliseconds, and a backlog may have thousands of windows.
    /// So a stage gets its work for all the windows before the first result is waited for.
    pub async fn close(&mut self, windows: &[i64]) -> Result<Vec<Output>> {
        let job = Arc::clone(&self.job);
        let mut outputs = Vec::from_iter(windows.iter().map(|_| Output::new(job.program.outlets, 0)));
        for (number, stage) in job.program.stages.iter().enumerate() {
            let mut steps = Vec::new();
            for (place, window) in windows.iter().enumerate() {
                steps.push((place, self.hand_out_records(number, &mut outputs[place])));
                if stage.state.is_some() {
                    steps.push((place, self.hand_out(number, &StageWork::Close(*window), |_| true)));
                }
            }
            for (place, awaited) in steps {
                self.gather(number, awaited, &mut outputs[place]).await?;
            }
        }
        Ok(outputs)
    }

    fn hand_out_records(&mut self, stage: usize, output: &mut Output) -> Awaited {
        let mut records = std::mem::take(&mut output.records[stage]);
        let mut is_wanted = vec![false; self.shards.len()];
        for row in &mut records.index {
            row.order = self.next_order;
            self.next_order += 1;
            is_wanted[row.tag.shard as usize % self.shards.len()] = true;
        }
        self.hand_out(stage, &StageWork::Feed(Arc::new(records)), |shard| is_wanted[shard])
    }

    fn hand_out(&self, stage: usize, work: &StageWork, is_wanted: impl Fn(usize) -> bool) -> Awaited {
        let mut awaited = Vec::new();
        for shard in (0..self.shards.len()).filter(|shard| is_wanted(*shard)) {
            let (reply, result) = oneshot::channel();
            let _ = self.shards[shard].send((stage, work.clone(), reply));
            awaited.push((shard, result));
        }
        awaited
    }

    async fn gather(&mut self, stage: usize, awaited: Awaited, output: &mut Output) -> Result<()> {
        let program = &self.job.program;
        let mut parts = Vec::new();
        for (shard, result) in awaited {
            let stepped = result.await.map_err(|_| crashed("shard"))?;
            self.job.metrics.state_bytes.add(stepped.state_bytes as i64 - self.state_bytes[shard] as i64);
            self.state_bytes[shard] = stepped.state_bytes;
            self.is_satisfied |= stepped.is_satisfied && program.ends_with_stage == Some(stage);
            parts.push(stepped.output);
        }
        output.merge(parts);
        if self.state_bytes.iter().sum::<usize>() > program.state_limit {
            return Err(Error::runtime(too_much_state(program.state_limit)));
        }
        Ok(())
    }
}

impl Drop for Stages {
    fn drop(&mut self) {
        self.job.metrics.state_bytes.sub(self.state_bytes.iter().sum::<usize>() as i64);
    }
}
