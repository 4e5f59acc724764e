//! Applies `on-error` and `window.late` to the records of one batch.

use super::session::Shared;
use crate::error::{Error, Result};
use crate::expr::{Blame, Fault};
use crate::job::OnError;
use crate::operator::window::Late;
use crate::operator::{Bad, Item, Items, NO_MESSAGE, Output};
use crate::sink::dead_letters::Letter;
use crate::source::Batch;
use crate::telemetry::Skip;

pub struct Verdict<'b> {
    shared: &'b Shared<'b>,
    batch: &'b Batch,
    /// The message at which the job stops, and why.
    pub stop: Option<(usize, Error)>,
    dead_letters: Items,
    /// The window whose results are being made was closed before, and is being replayed.
    replays_results: bool,
}

impl<'b> Verdict<'b> {
    pub fn new(shared: &'b Shared<'b>, batch: &'b Batch) -> Self {
        Self { shared, batch, stop: None, dead_letters: Items::default(), replays_results: false }
    }

    /// The messages before this one count.
    pub fn end(&self) -> usize {
        self.stop.as_ref().map_or(self.batch.messages.len(), |(message, _)| *message)
    }

    pub fn closing(&mut self, window: i64) {
        let program = &self.shared.plan.program;
        let closed = self.shared.lanes.iter().filter_map(|lane| Some(lane.commit.position.window?.closed)).max();
        let ends = program.windowing.as_ref().map(|windowing| windowing.window.closes_at(window, &program.zone));
        self.replays_results = ends.is_some() && ends <= closed;
    }

    /// Whether it is below the commit, and so was dealt with before.
    pub fn is_replayed(&self, origin: u32) -> bool {
        if origin == NO_MESSAGE {
            return self.replays_results;
        }
        let lane = &self.shared.lanes[self.batch.run_of(origin as usize).lane];
        self.batch.messages[origin as usize].offset < lane.commit.position.fresh()
    }

    pub fn take_dead_letters(&mut self) -> Items {
        let (mut letters, end) = (std::mem::take(&mut self.dead_letters), self.end());
        letters.index.retain(|letter| letter.origin == NO_MESSAGE || (letter.origin as usize) < end);
        letters
    }

    /// Deals with the bad records in `output`, and takes out all that their messages wrote.
    pub fn settle(&mut self, output: &mut Output) -> Result<()> {
        let bad = std::mem::take(&mut output.bad);
        self.apply(self.shared.plan.on_error, bad, Skip::BadRecord, output)
    }

    pub fn settle_late(&mut self, messages: Vec<u32>, output: &mut Output) -> Result<()> {
        let policy = match self.shared.plan.program.windowing.as_ref().map(|windowing| windowing.window.late) {
            Some(Late::Fail) => OnError::Fail,
            Some(Late::DeadLetter) => OnError::DeadLetter,
            _ => {
                if let Some(first) = messages.iter().find(|origin| !self.is_replayed(**origin)) {
                    tracing::warn!("dropping late records, from {}; see `window.lateness`", self.place(*first));
                }
                output.skips[Skip::Late] += messages.len() as u64;
                return Ok(());
            }
        };
        let late = |origin| Bad { origin, fault: Fault::new("it is late: its window has passed"), result: Vec::new() };
        self.apply(policy, messages.into_iter().map(late).collect(), Skip::Late, output)
    }

    fn apply(&mut self, policy: OnError, mut bad: Vec<Bad>, reason: Skip, output: &mut Output) -> Result<()> {
        if bad.is_empty() {
            return Ok(());
        }
        bad.sort_by_key(|bad| bad.origin);
        bad.dedup_by(|a, b| a.origin == b.origin && a.origin != NO_MESSAGE);
        for bad in &bad {
            output.skips[reason] += u64::from(self.judge(bad, policy, reason)?);
        }
        let end = self.end();
        let stays =
            |origin: u32| (origin as usize) < end && bad.binary_search_by_key(&origin, |bad| bad.origin).is_err();
        output
            .outlets
            .iter_mut()
            .for_each(|items| items.index.retain(|item| item.origin == NO_MESSAGE || stays(item.origin)));
        Ok(())
    }

    /// Whether it is skipped now.
    fn judge(&mut self, bad: &Bad, policy: OnError, reason: Skip) -> Result<bool> {
        let Bad { origin, fault, .. } = bad;
        if *origin != NO_MESSAGE && *origin as usize >= self.end() {
            return Ok(false);
        }
        if fault.blame() == Blame::Job {
            return Err(Error::runtime(fault.to_string()));
        }
        if self.is_replayed(*origin) {
            return Ok(false);
        }
        let place = self.place(*origin);
        self.shared.metrics.bad_records.inc();
        match policy {
            OnError::Skip => tracing::warn!("skipped a bad record at {place}: {fault}"),
            OnError::DeadLetter => {
                tracing::warn!("a dead letter for {place}: {fault}");
                self.write_letter(bad);
            }
            OnError::Fail => {
                let ways_on = match reason {
                    Skip::Late => "raise `window.lateness`, or set `window.late` to `drop` or `dead-letter`",
                    _ => "change the job to accept it, or set `on-error` to `skip` or `dead-letter`",
                };
                let error = Error::bad_record(format!(
                    "bad record at {place}: {fault}\n  nothing from it on is committed; {ways_on}"
                ));
                if *origin == NO_MESSAGE {
                    return Err(error);
                }
                self.stop = Some((*origin as usize, error));
            }
        }
        Ok(policy != OnError::Fail)
    }

    fn place(&self, origin: u32) -> String {
        if origin == NO_MESSAGE {
            return "a result of the pipeline".into();
        }
        let lane = &self.shared.lanes[self.batch.run_of(origin as usize).lane];
        lane.partition.at(self.batch.messages[origin as usize].offset)
    }

    fn write_letter(&mut self, bad: &Bad) {
        let (batch, plan) = (self.batch, self.shared.plan);
        let message = batch.messages.get(bad.origin as usize);
        let payload =
            message.map(|message| plan.program.format.original(batch.part(&message.payload).unwrap_or_default()));
        let letter = Letter {
            job: &plan.name,
            place: message
                .map(|message| (&*self.shared.lanes[batch.run_of(bad.origin as usize).lane].partition, message)),
            cause: &bad.fault.to_string(),
            payload: payload.as_deref().unwrap_or(&bad.result),
            key: message.and_then(|message| batch.part(&message.key)),
            headers: message.and_then(|message| batch.part(&message.headers)),
        };
        self.dead_letters.push(Item { origin: bad.origin, ..Item::default() }, |bytes| letter.pack(bytes));
    }
}
