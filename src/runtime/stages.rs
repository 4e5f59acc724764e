//! Moves a batch's records through the stages, across the shards, and puts what they make back in order.

use std::sync::Arc;

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::session::Shared;
use super::shard::{Shard, Step, StepTask, too_much_state};
use super::verdict::Verdict;
use crate::error::{Error, Result};
use crate::operator::{Items, Output};

pub struct Stages<'s> {
    shared: &'s Shared<'s>,
    shards: Vec<Sender<StepTask>>,
    state_bytes: Vec<usize>,
    next_order: u64,
    /// A `limit` has all that it wants, and nothing else needs the rest of the input.
    pub is_satisfied: bool,
}

impl<'s> Stages<'s> {
    pub fn start(shared: &'s Shared<'s>) -> Result<Self> {
        let program = &shared.plan.program;
        let count = if program.stages.is_empty() { 0 } else { shared.plan.parallelism };
        let shards =
            (0..count).map(|number| Shard::start(program, number, count, shared.metrics)).collect::<Result<_>>()?;
        Ok(Self { shared, state_bytes: vec![0; count], shards, next_order: 0, is_satisfied: false })
    }

    /// Afterwards only the sinks' items are left in `output`. `closing` is a window whose results are due.
    pub async fn pass(&mut self, output: &mut Output, closing: Option<i64>, verdict: &mut Verdict<'_>) -> Result<()> {
        for (index, stage) in self.shared.plan.program.stages.iter().enumerate() {
            let mut items = std::mem::take(&mut output.outlets[stage.inlet]);
            let mut is_wanted = vec![false; self.shards.len()];
            for item in &mut items.index {
                (item.order, self.next_order) = (self.next_order, self.next_order + 1);
                is_wanted[item.mark as usize % self.shards.len()] = true;
            }
            self.step(index, &Step::Feed(Arc::new(items)), &is_wanted, output).await?;
            verdict.settle(output)?;
            if let Some(window) = closing.filter(|_| stage.state.is_some()) {
                self.step(index, &Step::Close(window), &vec![true; self.shards.len()], output).await?;
                verdict.settle(output)?;
            }
        }
        Ok(())
    }

    async fn step(&mut self, stage: usize, step: &Step, is_wanted: &[bool], output: &mut Output) -> Result<()> {
        let send = |shard: usize| {
            let (reply, result) = oneshot::channel();
            let _ = self.shards[shard].send((stage, step.clone(), reply));
            (shard, result)
        };
        let results: Vec<_> = (0..self.shards.len()).filter(|shard| is_wanted[*shard]).map(send).collect();
        let mut parts: Vec<Vec<Items>> = output.outlets.iter().map(|_| Vec::new()).collect();
        for (shard, result) in results {
            let stepped = result.await?;
            self.state_bytes[shard] = stepped.state_bytes;
            self.is_satisfied |= stepped.is_satisfied && self.shared.plan.program.ends_with_stage == Some(stage);
            self.shared.metrics.add_skips(&stepped.output.skips);
            output.bad.extend(stepped.output.bad);
            parts
                .iter_mut()
                .zip(stepped.output.outlets)
                .for_each(|(parts, items)| parts.extend(Some(items).filter(|items| !items.index.is_empty())));
        }
        for (outlet, parts) in output.outlets.iter_mut().zip(parts) {
            let (before, is_mixed) = (outlet.index.len(), parts.len() > 1);
            parts.into_iter().for_each(|items| outlet.append(items));
            if is_mixed {
                outlet.index[before..].sort_by_key(|item| item.order);
            }
        }
        let (bytes, limit) = (self.state_bytes.iter().sum::<usize>(), self.shared.plan.program.state_limit);
        self.shared.metrics.state_bytes.set(bytes as i64);
        if bytes > limit { Err(Error::runtime(too_much_state(limit))) } else { Ok(()) }
    }
}
