//! Counts some of a named counter's buckets anew, and takes away only what it can explain.
//!
//! 1. It reads what the buckets hold in Redis (`before`), and then counts the input beside that (`recount`).
//! 2. Where a key would lose something and a filter is new, it reads the input again for the records that the filter
//!    leaves out (`edits`, `left_out`).
//! 3. A bucket may shrink only if those records account for all that it loses (`judge`).
//! 4. Only then is anything written (`swap`).
//!
//! `totals` has the first three for a total.

mod before;
mod contents;
mod edits;
mod judge;
mod left_out;
mod recount;
mod replace;
mod swap;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use before::OtherRuns;
use jiff::civil::DateTime;
pub use judge::Reason;
use judge::{Basis, Judge, Verdict};
use recount::{Progress, Recount, label_of};
use swap::Swap;
use totals::{GuardPlan, Origin, TotalsRecount};

use super::forget;
use super::target::{on_redis, target_of, wait_until_caught_up, whole_times};
use crate::clients::redis::{Client, Link};
use crate::coverage::{Counted, InputEnd};
use crate::engine::source::Connector;
use crate::engine::source::files::Files;
use crate::engine::{Observed, Observer};
use crate::job::plan::Plan;
use crate::progress::Written;
use crate::progress::totals::Readers;
use crate::query::Figure;
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;
use crate::store::catalog::{Declared, InputRead, JobProgress};
use crate::store::forgotten::Forgotten;
use crate::store::layout::NamedCounter;
use crate::store::migration::Migration;

/// Runs a plan over all its input, and gives each write to the observer in place of Redis.
pub type ReadInput<'r> = &'r dyn Fn(&Plan, Observer, &Metrics) -> Result<InputRead>;

pub struct Rebuild {
    /// With only this counter, and with `--input` as its source.
    plan: Plan,
    client: Client,
    job: String,
    sink: usize,
    declared: Declared,
    counter: NamedCounter,
    /// On the counter's clock. None for a counter with no buckets.
    range: Option<Range<DateTime>>,
    /// The job's source, where `--input` stands in for it.
    replaced_source: Option<Arc<dyn Connector>>,
    /// As when the recount began.
    forgotten: Arc<Forgotten>,
}

enum NewCounts {
    Distinct(Recount),
    Totals(TotalsRecount),
}

impl NewCounts {
    fn progress(&self) -> &Progress {
        match self {
            Self::Distinct(recount) => &recount.progress,
            Self::Totals(recount) => &recount.progress,
        }
    }

    fn add(&mut self, write: &Observed<'_>) {
        match self {
            Self::Distinct(recount) => recount.add(write),
            Self::Totals(recount) => recount.add(write),
        }
    }
}

/// What a rebuild would write. Making it changes no count.
pub struct Proposal {
    recount: NewCounts,
    /// When it began to read the input, and with which version of the job.
    began: i64,
    readers: Readers,
    /// In the order of the buckets.
    verdicts: Vec<Verdict>,
    /// For each partition, the offset from which the job's writes are overwritten.
    ends: BTreeMap<String, InputEnd>,
    /// Of the files that it has read in place of the source.
    files: Option<Vec<Written>>,
    /// See [`crate::coverage::Swap`].
    is_of_every_input: bool,
    file_digests: BTreeSet<u32>,
    /// Neither the source nor Redis has anything in a bucket before this time.
    nothing_before: Option<i64>,
    other_runs: OtherRuns,
    pub records_read: u64,
}

pub struct Shrinking {
    /// Such as `2026-03-01`.
    pub bucket: String,
    pub before: Figure,
    pub after: Figure,
    pub reason: Reason,
}

impl Rebuild {
    /// `input` is a file or folder to read in place of the job's source.
    pub fn new(
        mut plan: Plan,
        name: &str,
        range: Option<Range<DateTime>>,
        input: Option<String>,
        is_forced: bool,
    ) -> Result<Self> {
        let (definition, declared, mut counter) = target_of(&plan, name)?;
        // The plan still leaves out each record that came too late.
        counter.close_after.take_if(|_| is_forced);
        if plan.logical.has_state() {
            return Err(Error::job(
                "a job with state can't be rebuilt; give the counter a new `version`, and backfill that",
            ));
        }
        match (counter.every.first(), &range) {
            (None, None) => {}
            (None, Some(_)) => {
                return Err(Error::job(format!("{} counts for all time, so it takes no --from or --to", counter.name)));
            }
            (Some(_), None) => return Err(Error::job("say which buckets to rebuild, with --from and --to")),
            (Some(_), Some(range)) => _ = whole_times(&counter, range)?,
        }
        plan.logical.keep_only(std::slice::from_ref(&counter.name));
        let replaced_source = input.as_ref().map(|_| Arc::clone(&plan.source));
        if let Some(path) = input {
            if !plan.program().metadata.is_empty() {
                return Err(Error::job(format!(
                    "{} needs a `$` field such as `$timestamp`, which files lack, so it can't be rebuilt from --input",
                    counter.name
                )));
            }
            plan.source = Arc::new(Files { path, pattern: None, format: Arc::clone(&plan.sample_format) });
        }
        Ok(Self {
            client: plan.counters_client(definition.sink)?,
            plan,
            job: definition.job,
            sink: definition.sink,
            declared,
            counter,
            range,
            replaced_source,
            forgotten: Arc::default(),
        })
    }

    /// Whether the range has buckets that have closed, which are left as they are.
    pub fn meets_closed_buckets(&self) -> bool {
        let first = self.counter.every.first().zip(self.range.as_ref()).map(|(period, range)| (*period, range.start));
        self.counter.has_closed(first, now())
    }

    pub fn counter_name(&self) -> &str {
        &self.counter.name
    }

    pub fn propose(&mut self, read_input: ReadInput<'_>) -> Result<Proposal> {
        let (began, is_from_files, limit) = (now(), !self.plan.source.is_log(), self.plan.state_limit);
        let (range, readers) = (self.range.as_ref(), self.plan.counter_infos()[0].readers);
        let mut recount = match self.counter.total {
            Some(_) => {
                NewCounts::Totals(TotalsRecount::new(&self.job, &self.counter, range, self.origin(), began, limit)?)
            }
            None => NewCounts::Distinct(Recount::new(&self.counter, range, began, limit)?),
        };
        if let Some(source) = self.replaced_source.as_ref().filter(|one| one.is_log() && self.counter.total.is_some()) {
            on_redis(&self.client, async |link| self.check_catalog(link).await)?;
            wait_until_caught_up(&self.client, &self.job, &**source, "rebuild")?;
        }
        self.forgotten = Arc::new(on_redis(&self.client, async |link| self.read_forgotten(link).await)?);
        let forgotten = Arc::clone(&self.forgotten);
        let read_input: ReadInput<'_> = &|plan, observer, metrics| {
            let forgotten = Arc::clone(&forgotten);
            let with_stand_ins = move |write: &Observed<'_>| {
                observer(&Observed { element: forgotten.stand_in(write.element).unwrap_or(write.element), ..*write })
            };
            read_input(plan, Arc::new(with_stand_ins), metrics)
        };
        let before = on_redis(&self.client, async |link| {
            let before = self.look_at_redis(link).await?;
            match &mut recount {
                NewCounts::Distinct(recount) => recount.read_stored(link, &before.coverage).await?,
                NewCounts::Totals(recount) => recount.read_stored(link, &before.coverage).await?,
            }
            Ok(before)
        })?;
        let metrics = Metrics::new(&self.plan.name);
        let (mut recount, reading) = observe(&self.plan, read_input, &metrics, recount, NewCounts::add)?;
        if reading.has_lost_records {
            return Err(Error::runtime("the source deleted records during the recount, so nothing is changed"));
        }
        let written = reading.written[self.sink].clone();
        let end = |Written { partition, log, counted, .. }: &Written| {
            let (name, tallies) = (partition.to_string(), counted.tallies.clone());
            let (offset, Counted { absent, thinned_up_to, .. }) =
                (reading.ends.get(&name).copied().unwrap_or(0), counted);
            (name, InputEnd { log: *log, offset, tallies, absent: *absent, thinned_up_to: *thinned_up_to })
        };
        let ends = if is_from_files { before.checkpointed.clone() } else { written.iter().map(end).collect() };
        let reading = on_redis(&self.client, async |link| {
            if let NewCounts::Distinct(recount) = &mut recount {
                recount.finish(link).await?;
            }
            Ok(reading.by_markers(JobProgress::of(link, &self.job).await?.as_ref()))
        })?;

        let (mut recount, left_out) = match recount {
            NewCounts::Distinct(recount) => {
                let left_out = self.find_left_out(&recount, &before, read_input)?;
                (NewCounts::Distinct(recount), left_out)
            }
            NewCounts::Totals(recount) => {
                (NewCounts::Totals(self.find_left_out_of_total(recount, &before, read_input)?), Vec::new())
            }
        };
        let whole_times = match &self.range {
            Some(range) if is_from_files => self.counter.instant(range.start)..self.counter.instant(range.end),
            _ => reading.whole(),
        };
        let is_first = whole_times.start == i64::MIN && !recount.progress().has_earlier_records;
        let start = self.range.as_ref().map(|range| self.counter.instant(range.start));
        let nothing_before = start.filter(|start| is_first && before.first_bucket.is_none_or(|first| first >= *start));
        // Compaction leaves fewer records than offsets.
        let has_every_offset = reading.trimmed.is_empty() && reading.records_read >= reading.records.values().sum();
        let input_is_intact = !is_from_files && !before.has_other_inputs && has_every_offset;
        let verdicts = on_redis(&self.client, async |link| {
            let (counter, coverage) = (&self.counter, &before.coverage);
            let judge = Judge { link, counter, coverage, whole_times, input_is_intact, now: now() };
            match &mut recount {
                NewCounts::Distinct(recount) => judge.judge(recount, &left_out).await,
                NewCounts::Totals(recount) => recount.judge(&judge),
            }
        })?;
        let proposal = Proposal {
            recount,
            began,
            readers,
            verdicts,
            ends,
            files: is_from_files.then_some(written),
            is_of_every_input: self.replaced_source.is_some(),
            file_digests: reading.file_digests(),
            nothing_before,
            other_runs: before.other_runs,
            records_read: metrics.records_in.get(),
        };
        if let NewCounts::Totals(recount) = &proposal.recount {
            recount.check_parts(&proposal.guard_plan())?;
        }
        Ok(proposal)
    }

    fn origin(&self) -> Origin {
        match &self.replaced_source {
            Some(_) => Origin::OtherFiles,
            None if self.plan.source.is_log() => Origin::Log,
            None => Origin::OwnFiles,
        }
    }

    /// Writes the proposal, whatever it takes away.
    pub fn apply(&self, proposal: &Proposal) -> Result<()> {
        on_redis(&self.client, async |link| {
            let (_, progress) = self.check_catalog(link).await?;
            let (before, now) = (proposal.other_runs, OtherRuns::of(&progress, self.declared.digest()));
            let has_forgotten_more = self.read_forgotten(link).await?.entries() != self.forgotten.entries();
            if has_forgotten_more || now.last_addition > before.last_addition || now.untracked_at != before.untracked_at
            {
                return Err(Error::runtime(format!(
                    "another run wrote to {} during the recount, so nothing is changed; rebuild again",
                    self.counter.name
                )));
            }
            Migration::run(link, &self.job).await?;
            Swap { link, sink: self.sink, job: &self.job, declared: &self.declared, counter: &self.counter }
                .run(proposal)
                .await?;
            // An id that was forgotten during the swap may be back.
            let latest = self.read_forgotten(link).await?;
            if latest.entries() != self.forgotten.entries() {
                forget::sweep(link, &self.job, &self.plan.definition(self.sink), &latest, &|_| {}).await?;
            }
            Ok(())
        })
    }

    async fn read_forgotten(&self, link: &Link) -> Result<Forgotten> {
        if self.counter.has_sets() { Forgotten::read(link, &self.job).await } else { Ok(Forgotten::default()) }
    }
}

/// Reads the input, and gives each of the plan's writes to `add`.
fn observe<T: Send + 'static>(
    plan: &Plan,
    read_input: ReadInput<'_>,
    metrics: &Metrics,
    tally: T,
    add: fn(&mut T, &Observed<'_>),
) -> Result<(T, InputRead)> {
    let tally = Arc::new(Mutex::new(Some(tally)));
    let shared = Arc::clone(&tally);
    let observer = move |write: &Observed<'_>| {
        if let Some(tally) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner) {
            add(tally, write);
        }
    };
    let reading = read_input(plan, Arc::new(observer), metrics)?;
    let tally = tally.lock().unwrap_or_else(PoisonError::into_inner).take();
    Ok((tally.expect("it is taken once"), reading))
}

impl Proposal {
    fn guard_plan(&self) -> GuardPlan<'_> {
        let Self { ends, files, is_of_every_input, readers, began, .. } = self;
        let files = files.as_deref().unwrap_or_default();
        GuardPlan { ends, files, is_of_every_input: *is_of_every_input, readers: *readers, began: *began }
    }

    pub fn shrinking(&self) -> Vec<Shrinking> {
        let mut all = Vec::new();
        for verdict in &self.verdicts {
            let Some(reason) = verdict.shrinks else { continue };
            let bucket = match verdict.bucket {
                Some(_) => String::from_utf8_lossy(&label_of(verdict.bucket)).into_owned(),
                None => "all time".into(),
            };
            all.push(Shrinking { bucket, before: verdict.before.clone(), after: verdict.after.clone(), reason });
        }
        all
    }

    /// Files with no record for the range are more likely the wrong files than proof that nobody came.
    pub fn has_empty_files(&self) -> bool {
        self.files.is_some() && !self.recount.progress().has_records
    }

    pub fn buckets(&self) -> usize {
        self.verdicts.len()
    }

    pub fn keys(&self) -> usize {
        self.verdicts.iter().map(|verdict| verdict.keys).sum()
    }

    /// The buckets of which the input may lack records.
    pub fn partial_buckets(&self) -> usize {
        self.verdicts.iter().filter(|verdict| verdict.basis == Basis::Partial).count()
    }
}
