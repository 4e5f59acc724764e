//! Takes partitions out of work, one at a time or all at the job's end: drain, checkpoint, commit, let go.

use std::time::Duration;

use super::claim::{CLAIM_RETRY, places};
use super::commit::LAST_COMMIT_ATTEMPTS;
use super::owned::{Active, Leaving, Stage, Then};
use super::{Action, Ending, Fields, Goal, MarkerName, Notice, Partition, Progress, State};
use crate::runtime::error::{Error, Result};

/// The rest of the group waits meanwhile: this long for Redis, and as long again for the commit.
const REBALANCE_DRAIN: Duration = Duration::from_secs(5);
/// The rest of `shutdown-timeout` is for the commit.
const DRAIN_SHARE: f64 = 0.75;

impl Progress {
    pub(super) fn on_revoked(&mut self, partitions: Vec<Partition>) {
        self.has_news = true;
        let mut idle = Vec::new();
        for partition in partitions {
            if self.active_mut(&partition).is_some() {
                self.begin_leaving(&partition, Then::Release);
            } else {
                self.partitions.remove(&partition);
                idle.push(partition);
            }
        }
        if !idle.is_empty() {
            self.actions.push(Action::Release(idle));
        }
    }

    /// Forgets partitions at once, with no commit.
    pub(super) fn drop_partitions(&mut self, partitions: &[Partition]) {
        self.has_news = true;
        for partition in partitions {
            self.abandon_reads(partition);
            self.partitions.remove(partition);
        }
    }

    /// The source has moved under the partition, so its start must be decided again.
    pub(super) fn claim_again(&mut self, partition: &Partition) {
        match self.partitions.get(partition).and_then(|owned| owned.active()) {
            None => {}
            Some(active) if active.leaving.is_some() => {}
            Some(_) if self.rules.state == State::None => self.begin_leaving(partition, Then::ClaimAgain),
            Some(_) => self.rewind(),
        }
    }

    fn begin_leaving(&mut self, partition: &Partition, then: Then) {
        self.repair.abandon(partition, self.rules.has_windows(), &mut self.actions);
        let Some(active) = self.partitions.get_mut(partition).and_then(|owned| owned.active_mut()) else { return };
        active.leaving = Some(Leaving { then, since: self.now.elapsed });
        if let Some((read, live)) = active.read.zip(self.live.as_mut()) {
            live.drain(read, &mut self.actions);
        }
    }

    fn abandon_reads(&mut self, partition: &Partition) {
        self.repair.abandon(partition, self.rules.has_windows(), &mut self.actions);
        let read = self.active_mut(partition).and_then(|active| active.read.take());
        if let Some((read, live)) = read.zip(self.live.as_mut()) {
            live.abandon(read, &mut self.actions);
        }
    }

    /// Drops all that is in flight. Each partition is claimed again, and goes on from its last checkpoint.
    pub(super) fn rewind(&mut self) {
        self.close_live();
        self.repair.interrupt(&mut self.actions);
        let is_released = |active: &Active| active.leaving.is_some_and(|leaving| leaving.then == Then::Release);
        let released = self.partitions.extract_if(.., |_, owned| owned.active().is_some_and(is_released));
        let released: Vec<_> = released.map(|(partition, _)| partition).collect();
        if !released.is_empty() {
            self.actions.push(Action::Release(released));
        }
        for owned in self.partitions.values_mut() {
            owned.stage = Stage::Unclaimed { not_before: self.now.elapsed };
        }
    }

    pub(super) fn close_live(&mut self) {
        self.held.clear();
        if let Some(live) = self.live.take() {
            self.actions.push(Action::ClosePass(live.id));
        }
    }

    pub(super) fn is_drained(&self, active: &Active) -> bool {
        active.read.is_none() || self.live.as_ref().is_none_or(|live| live.is_finished())
    }

    pub(super) fn leave(&mut self) {
        let mut overdue = Vec::new();
        let mut done = Vec::new();
        for (partition, owned) in &self.partitions {
            let Some((active, leaving)) = owned.active().and_then(|active| Some((active, active.leaving?))) else {
                continue;
            };
            let waited = self.now.elapsed - leaving.since;
            let is_safe = match leaving.then {
                Then::ClaimAgain => self.is_vouched(active),
                Then::Release => self.is_settled(active) || active.refusals >= LAST_COMMIT_ATTEMPTS,
            };
            if self.is_drained(active) && is_safe || waited >= 2 * REBALANCE_DRAIN {
                done.push((partition.clone(), leaving.then));
            } else if !self.is_drained(active) && waited >= REBALANCE_DRAIN {
                overdue.push(partition.clone());
            }
        }
        for partition in &overdue {
            self.abandon_reads(partition);
        }
        if self.rules.state != State::None {
            if !done.is_empty() && done.len() == self.actives().filter(|active| active.leaving.is_some()).count() {
                self.rewind();
            }
            return;
        }
        let mut released = Vec::new();
        for (partition, then) in done {
            self.abandon_reads(&partition);
            match (then, self.partitions.get_mut(&partition)) {
                (Then::ClaimAgain, Some(owned)) => {
                    owned.stage = Stage::Unclaimed { not_before: self.now.elapsed + CLAIM_RETRY };
                }
                _ => released.push(partition),
            }
        }
        if !released.is_empty() {
            self.drop_partitions(&released);
            self.actions.push(Action::Release(released));
        }
    }

    fn is_settled(&self, active: &Active) -> bool {
        !self.rules.is_log || self.is_vouched(active) && self.is_committed(active)
    }

    pub(super) fn stop(&mut self) {
        if let Some(mut live) = self.wind_up(None).then(|| self.live.take()).flatten() {
            for read in self.partitions.values().filter_map(|owned| owned.active()?.read) {
                live.drain(read, &mut self.actions);
            }
            // A reader of a pipe may have nothing to say for a long time.
            if !self.rules.is_log {
                live.stop(&mut self.actions);
            }
            self.live = Some(live);
        }
    }

    /// The first failure is the one that the job ends with.
    pub(super) fn fail(&mut self, error: Error) {
        self.wind_up(Some(error));
        if let Some(live) = &mut self.live {
            live.stop(&mut self.actions);
        }
    }

    /// False where the job is ending already.
    fn wind_up(&mut self, error: Option<Error>) -> bool {
        let misspelt = if let Fields::Suspect(misspelt) = &self.fields { Some(misspelt.clone()) } else { None };
        if misspelt.is_some() {
            self.close_live();
        }
        let error = misspelt.or(error);
        if let Goal::End { failure, .. } = &mut self.goal {
            *failure = failure.take().or(error);
            return false;
        }
        self.goal = Goal::End { since: self.now.elapsed, failure: error };
        self.repair.interrupt(&mut self.actions);
        for active in self.partitions.values_mut().filter_map(|owned| owned.active_mut()) {
            // Made again, so that a clean exit proves that the source has it.
            active.committed = None;
            active.refusals = 0;
        }
        true
    }

    /// Whether all of a bounded input has been read and acknowledged.
    pub(super) fn has_counted_all(&self) -> bool {
        self.is_running()
            && self.rules.mode.is_bounded()
            && self.live.as_ref().is_some_and(|live| live.is_finished())
            && self.has_all_partitions
    }

    pub(super) fn is_ending(&self) -> bool {
        !self.is_running() || self.has_counted_all()
    }

    pub(super) fn finish(&mut self) {
        let outcome = match self.goal.clone() {
            Goal::Run => self.completion(),
            Goal::End { since, failure } => self.end(self.now.elapsed - since, failure),
            Goal::Exited => None,
        };
        let Some(outcome) = outcome else { return };
        if let Some(link) = self.link.up() {
            let temporary = self.actives().filter(|active| matches!(active.marker, MarkerName::Temporary(_)));
            let keys: Vec<_> = temporary.flat_map(|active| places(&link.watches, &active.marker, None)).collect();
            self.actions.push(Action::Forget(keys));
        }
        self.close_live();
        self.goal = Goal::Exited;
        self.actions.push(Action::Exit(outcome));
    }

    fn is_quiet(&self) -> bool {
        let is_settled = |active: &Active| self.is_drained(active) && self.is_settled(active);
        self.committing.in_flight.is_none() && self.actives().all(is_settled)
    }

    fn completion(&mut self) -> Option<Result<Ending>> {
        if !self.has_counted_all() || self.is_repairing() || !self.is_quiet() {
            return None;
        }
        let left = self.live.as_mut().and_then(|live| live.windows()).map_or(0, |windows| windows.open_count());
        if left > 0 {
            self.actions.push(Action::Report(Notice::WindowsLeft { count: left }));
        }
        Some(Ok(Ending::Complete))
    }

    fn end(&mut self, waited: Duration, failure: Option<Error>) -> Option<Result<Ending>> {
        let limit = self.rules.shutdown_timeout;
        if waited >= limit.mul_f64(DRAIN_SHARE) && !self.actives().all(|active| self.is_drained(active)) {
            self.close_live();
            self.fail(Error::runtime("could not drain in time; the next run reads the rest again"));
            self.checkpoint();
            return None;
        }
        if self.is_quiet() {
            return Some(failure.map_or(Ok(Ending::Stopped), Err));
        }
        if waited < limit && self.actives().all(|active| active.refusals < LAST_COMMIT_ATTEMPTS) {
            return None;
        }
        let cause = self.committing.refusal.take().unwrap_or_else(|| Error::outage("no answer in time"));
        let uncommitted = last_commit_failed(&cause);
        if failure.is_some() {
            self.actions.push(Action::Report(Notice::LastCommitFailed(uncommitted.clone())));
        }
        Some(Err(failure.unwrap_or(uncommitted)))
    }
}

pub fn last_commit_failed(cause: &Error) -> Error {
    Error::runtime(format!(
        "the last commit failed: {cause}; nothing is lost, since the next run reads those records again"
    ))
}
