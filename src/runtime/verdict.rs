//! Applies `on-error` to the bad records of one batch.

use super::session::Shared;
use crate::error::{Error, Result};
use crate::expr::Blame;
use crate::job::OnError;
use crate::operator::{Bad, NO_MESSAGE, Output};
use crate::source::Batch;
use crate::telemetry::Skip;

pub struct Verdict<'b> {
    shared: &'b Shared<'b>,
    batch: &'b Batch,
    /// The message at which the job stops, and why.
    pub stop: Option<(usize, Error)>,
}

impl<'b> Verdict<'b> {
    pub fn new(shared: &'b Shared<'b>, batch: &'b Batch) -> Self {
        Self { shared, batch, stop: None }
    }

    /// The messages before this one count.
    pub fn end(&self) -> usize {
        self.stop.as_ref().map_or(self.batch.messages.len(), |(message, _)| *message)
    }

    /// Whether the message is below the commit, and so was dealt with before.
    pub fn is_replayed(&self, origin: u32) -> bool {
        let committed = || self.shared.lanes[self.batch.run_of(origin as usize).lane].commit.position.fresh();
        origin != NO_MESSAGE && self.batch.messages[origin as usize].offset < committed()
    }

    /// Deals with the bad records in `output`, and takes out all that their messages wrote.
    pub fn settle(&mut self, output: &mut Output) -> Result<()> {
        let mut bad = std::mem::take(&mut output.bad);
        if bad.is_empty() {
            return Ok(());
        }
        bad.sort_by_key(|bad| bad.origin);
        bad.dedup_by(|a, b| a.origin == b.origin && a.origin != NO_MESSAGE);
        for bad in &bad {
            self.judge(bad, self.shared.plan.on_error, output)?;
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

    fn judge(&mut self, bad: &Bad, policy: OnError, output: &mut Output) -> Result<()> {
        let Bad { origin, fault, .. } = bad;
        if fault.blame() == Blame::Job {
            return Err(Error::runtime(fault.to_string()));
        }
        if self.is_replayed(*origin) || (*origin != NO_MESSAGE && *origin as usize >= self.end()) {
            return Ok(());
        }
        let place = self.place(*origin);
        self.shared.metrics.bad_records.inc();
        if policy == OnError::Fail {
            let error = Error::bad_record(format!(
                "bad record at {place}: {fault}\n  nothing from it on is committed; change the job to accept it, \
                 or set `on-error` to `skip` or `dead-letter`"
            ));
            if *origin == NO_MESSAGE {
                return Err(error);
            }
            self.stop = Some((*origin as usize, error));
            return Ok(());
        }
        tracing::warn!("skipped a bad record at {place}: {fault}");
        output.skips[Skip::BadRecord] += 1;
        Ok(())
    }

    fn place(&self, origin: u32) -> String {
        if origin == NO_MESSAGE {
            return "a result of the pipeline".into();
        }
        let lane = &self.shared.lanes[self.batch.run_of(origin as usize).lane];
        lane.partition.at(self.batch.messages[origin as usize].offset)
    }
}
