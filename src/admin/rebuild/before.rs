//! Reads what Redis knows of the counter before the recount, and refuses one that can't be rebuilt.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Rebuild;
use crate::clients::redis::Link;
use crate::coverage::InputEnd;
use crate::query::{Coverage, stored_buckets, stored_counter};
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::store::catalog::{CounterRecord, JobProgress, Tracking, admit};
use crate::store::hyperloglog::is_stored_as_in_redis;

/// What Redis knew before the input was read.
pub struct Before {
    pub record: CounterRecord,
    pub coverage: Coverage,
    /// For each partition, an offset that the job had written everything before.
    pub checkpointed: BTreeMap<String, InputEnd>,
    pub has_other_inputs: bool,
    pub first_bucket: Option<i64>,
    pub other_runs: OtherRuns,
}

/// It changes when a run ends whose writes the live job would not count again after a swap.
#[derive(Clone, Copy)]
pub struct OtherRuns {
    /// Of backfills and rebuilds.
    pub last_addition: i64,
    /// When a job that keeps no markers last ran.
    pub untracked_at: Option<i64>,
}

impl OtherRuns {
    pub fn of(progress: &JobProgress, counter: u32) -> Self {
        Self {
            last_addition: progress.journal.last_addition(counter),
            untracked_at: (progress.record.tracking != Tracking::Markers).then_some(progress.record.seen_at),
        }
    }
}

impl Rebuild {
    pub(super) async fn look_at_redis(&self, link: &Arc<Link>) -> Result<Before> {
        let (record, progress) = self.check_catalog(link).await?;
        if !self.counter.is_exact && !is_stored_as_in_redis(link).await? {
            return Err(Error::job(
                "this server does not store HyperLogLogs as Redis does, so a rebuild can neither compare nor replace them, \
                 and nothing is changed; `pfpipe run --only` adds records, and a new `version` counts anew in other keys",
            ));
        }
        let mut checkpointed = BTreeMap::new();
        for (partition, marker) in progress.each_marker() {
            let own = InputEnd { log: marker.past.log, offset: marker.end.offset, ..InputEnd::default() };
            let end = checkpointed.entry(partition.clone()).or_insert(own);
            end.offset = marker.end.offset.min(end.offset);
        }
        let (_, coverage) = stored_counter(link, &self.job, &self.declared).await?;
        let digest = self.declared.digest();
        let has_other_inputs = progress
            .journal
            .ended
            .iter()
            .any(|one| one.only.is_none_or(|only| only == digest) && !one.parts.is_empty());
        let stored = stored_buckets(link, &self.counter, &coverage).await?.into_iter().flatten();
        let finest = stored.filter(|(period, _)| Some(period) == self.counter.every.first());
        let first_bucket = finest.map(|(_, start)| self.counter.instant(start)).min();
        let other_runs = OtherRuns::of(&progress, digest);
        Ok(Before { record, coverage, checkpointed, has_other_inputs, first_bucket, other_runs })
    }

    /// Refuses a counter that another job, or another version of this one, would go on writing its own way.
    pub(super) async fn check_catalog(&self, link: &Link) -> Result<(CounterRecord, JobProgress)> {
        let (job, name) = (&self.job, &self.counter.name);
        let record = CounterRecord::of(link, name).await?;
        let Some((record, progress)) = record.zip(JobProgress::of(link, job).await?) else {
            return Err(Error::job(format!("Redis has no record of {name}; run the job first")));
        };
        admit(job, &self.declared, &record)?;
        if record.owners.len() > 1 {
            return Err(Error::job(format!("{name} is shared, and a rebuild would drop the other jobs' counts")));
        }
        if record.owners.get(job).is_some_and(|owner| owner.selection != self.declared.selection) {
            return Err(Error::job(format!("the job last counted other records for {name}; deploy this file first")));
        }
        if progress.record.is_alive(now()) {
            let running = record.owners.get(job).filter(|_| progress.record.counters.contains(name));
            if !self
                .declared
                .series()
                .iter()
                .all(|series| running.is_some_and(|own| own.series.contains(&series.name())))
            {
                return Err(Error::job(format!("the running job counts {name} differently; deploy this file first")));
            }
            if progress.record.tracking != Tracking::Markers {
                return Err(Error::job(
                    "the job is running with no recovery, and so would lose records; stop it first",
                ));
            }
        }
        Ok((record, progress))
    }
}
