//! Takes positions from the ledger to the markers in Redis, and only then to the source.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::outlets::Recovery;
use super::session::{Emptiness, Shared};
use crate::error::{Error, Result};
use crate::source::{Commit, Position};
use crate::telemetry::{Backoff, Service};

const INTERVAL: Duration = Duration::from_secs(1);
const LAST_COMMIT_ATTEMPTS: usize = 4;

pub struct Committer<'s> {
    shared: &'s Shared<'s>,
    recovery: Vec<Recovery>,
    /// As last written to the markers. During a replay they are below the commits.
    positions: Vec<Position>,
    /// As the source last accepted them.
    commits: Vec<Commit>,
    source_away: Backoff,
    /// A checkpoint was given up halfway, so no later one could be trusted.
    in_doubt: bool,
}

impl<'s> Committer<'s> {
    pub fn new(shared: &'s Shared<'s>, recovery: Vec<Recovery>) -> Self {
        let positions = shared.ledger.borrow_mut().reached().to_vec();
        let commits = shared.lanes.iter().map(|lane| lane.commit.clone()).collect();
        let source_away = Backoff::new(shared.metrics, Service::Source);
        Self { shared, recovery, positions, commits, source_away, in_doubt: false }
    }

    /// Commits each second until `done`. An outage here is Redis's: the source's only delays the commit.
    pub async fn keep_up(&mut self, mut done: watch::Receiver<bool>) -> Result<()> {
        let mut next = Instant::now() + INTERVAL;
        while tokio::time::timeout_at(next, done.wait_for(|done| *done)).await.is_err() {
            next = Instant::now() + INTERVAL;
            // A session that started at the end of such a job would emit the results of no input.
            self.checkpoint(!(self.shared.bounded && self.shared.plan.program.has_state())).await?;
            match async { self.commit(false).await.and(self.measure_lag().await) }.await {
                Ok(()) => self.source_away.reset(),
                Err(error) if error.is_outage() => _ = self.source_away.failed(&error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self, advances: bool) -> Result<()> {
        if std::mem::replace(&mut self.in_doubt, true) {
            return Err(Error::outage("Redis did not answer in time"));
        }
        if advances && !self.shared.check.borrow().holds_commits() {
            self.positions.copy_from_slice(self.shared.ledger.borrow_mut().reached());
        }
        for recovery in &mut self.recovery {
            if let Recovery::On(markers) = recovery {
                markers.checkpoint(&self.positions).await?;
            }
        }
        self.in_doubt = false;
        Ok(())
    }

    /// After this nobody may be left to notice a failover, so it is looked for once more.
    pub async fn last_checkpoint(&mut self) -> Result<()> {
        self.checkpoint(true).await?;
        for recovery in &self.recovery {
            if let Recovery::On(markers) = recovery {
                markers.sockets.link.check().await?;
            }
        }
        Ok(())
    }

    /// A rebalance or a change of coordinator refuses commits for a moment.
    pub async fn last_commit(&mut self) -> Result<()> {
        let mut outcome = self.commit(true).await;
        for _ in 1..LAST_COMMIT_ATTEMPTS {
            if outcome.as_ref().is_err_and(Error::is_outage) {
                tokio::time::sleep(INTERVAL / 2).await;
                outcome = self.commit(true).await;
            }
        }
        outcome
    }

    /// Sends the commits that have changed, or `all`.
    pub async fn commit(&mut self, all: bool) -> Result<()> {
        let mut due: Vec<_> = (0..self.commits.len()).map(|lane| (lane, self.next_commit(lane))).collect();
        due.retain(|(lane, commit)| all || *commit != self.commits[*lane]);
        if due.is_empty() {
            return Ok(());
        }
        let Shared { control, metrics, .. } = self.shared;
        let sent = control.call(move |source| source.commit(&due).map(|()| due)).await;
        let sent = sent.inspect(|_| metrics.commits.inc()).inspect_err(|_| metrics.commit_failures.inc())?;
        for (lane, commit) in sent {
            let earlier = std::mem::replace(&mut self.commits[lane], commit);
            for (recovery, slots) in self.recovery.iter().zip(earlier.markers) {
                if let Recovery::On(markers) = recovery {
                    markers.forget(lane, slots.into_iter().filter(|slot| !markers.slots.contains(slot))).await;
                }
            }
        }
        Ok(())
    }

    fn next_commit(&self, lane: usize) -> Commit {
        let last = &self.commits[lane];
        let slots = |(sink, recovery): (usize, &Recovery)| match recovery {
            Recovery::On(markers) => markers.slots.clone(),
            Recovery::Off => Vec::new(),
            Recovery::Refused => last.markers.get(sink).cloned().unwrap_or_default(),
        };
        Commit {
            position: last.position.max(self.positions[lane]),
            markers: self.recovery.iter().enumerate().map(slots).collect(),
            fields: self.shared.check.borrow().checked().unwrap_or_else(|| last.fields.clone()),
            ..*last
        }
    }

    async fn measure_lag(&self) -> Result<()> {
        let lags = self.shared.control.call(|source| source.lags()).await?;
        let (now, mut emptiness) = (Instant::now(), self.shared.emptiness.borrow_mut());
        for (index, (lane, lag)) in self.shared.lanes.iter().zip(lags).enumerate() {
            let labels = [lane.partition.name(), &lane.partition.number().to_string()];
            self.shared.metrics.lag.with_label_values(&labels).set(lag as i64);
            let next = self.commits[index].position.fresh();
            let since = emptiness[index].filter(|empty| empty.next == next).map_or(now, |empty| empty.since);
            emptiness[index] = (lag == 0).then_some(Emptiness { next, since, confirmed: now });
        }
        Ok(())
    }

    /// At the end of a run that commits nothing, its markers have no further use.
    pub async fn clean_up(&self) {
        for (lane, _) in self
            .shared
            .lanes
            .iter()
            .enumerate()
            .filter(|(_, lane)| lane.marker.as_ref().is_some_and(|name| name.temporary))
        {
            for recovery in &self.recovery {
                if let Recovery::On(markers) = recovery {
                    markers.forget(lane, markers.slots.iter().copied()).await;
                }
            }
        }
    }
}
