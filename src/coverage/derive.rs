//! Works out what a counter lacks, from its record, its jobs' markers and its receipts.
//!
//! A record may arrive long after its own time, but not before it. So a hole in the source bears on every bucket that
//! starts before the hole ends, and on none that starts later.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Cause, Coverage, LOST_KEYS, Lack};
use crate::progress::{Front, Hole, Marker};
use crate::record::value::time;
use crate::store::catalog::{Declared, Evidence, JobProgress, Lookup, Owner, Receipt, Tracking, feed};
use crate::store::layout::{NamedCounter, Series};

/// A running job's markers are never this old.
const STALE: i64 = 60_000;
const ALWAYS: Range<i64> = i64::MIN..i64::MAX;

/// The counter as Redis has it, and what it lacks. `counter` is the declared one, perhaps at an earlier version.
pub fn of_named(
    lookup: &Lookup,
    job: &str,
    declared: &Declared,
    mut counter: NamedCounter,
    now: i64,
) -> (NamedCounter, Coverage) {
    // With no record, nothing tells whether a roll-up has been fed.
    let declared_rollups = std::mem::take(&mut counter.rollups);
    let evidence = match lookup {
        Lookup::Found(evidence) => evidence,
        Lookup::Absent { has_job_run } => return (counter, never_entered(*has_job_run)),
        Lookup::Forbidden => {
            let note = "what the answer lacks is unknown, since this user may not read the keys `pfpipe:*`".into();
            return (counter, Coverage { notes: vec![note], ..Coverage::default() });
        }
    };
    let record = &evidence.record;
    if record.meaning.by != declared.meaning.by {
        counter.by.clone_from(&record.meaning.by_names);
    }
    counter.zone = record.meaning.zone.as_deref().and_then(time::zone).unwrap_or(counter.zone);
    counter.ttl = record.ttls;
    counter.is_exact = record.meaning.is_exact;
    let stored: Vec<_> =
        record.owners.values().flat_map(|owner| owner.periods.keys()).filter_map(|name| Series::named(name)).collect();
    if counter.name != declared.id && !stored.is_empty() {
        counter.every.clear();
    }
    if counter.name == declared.id && record.meaning.by == declared.meaning.by {
        counter.rollups = declared_rollups;
    }
    if counter.name != declared.id || !counter.every.is_empty() {
        counter.every.extend(stored.iter().filter_map(|series| series.period));
        counter.every.sort();
        counter.every.dedup();
    }
    counter.rollups.extend(stored.iter().map(|series| series.rollup).filter(|rollup| rollup.left_out() > 0));
    counter.rollups.sort();
    counter.rollups.dedup();
    let mut coverage = Coverage { is_known: true, ..Coverage::default() };
    coverage.is_indexed = record.is_indexed && counter.can_be_indexed();
    if let Some((difference, _)) = record.meaning.difference(declared).filter(|_| counter.name == declared.id) {
        coverage.notes.push(format!("it is read as Redis has it; it counts {difference}"));
    }
    let is_edited = |owner: &Owner| owner.selection != declared.selection && counter.name == declared.id;
    if record.owners.get(job).is_some_and(is_edited) {
        coverage.lack_in_all(ALWAYS, "this job file counts other records than the job that last ran".into());
    }
    add_lacks(evidence, &counter.series(), now, &mut coverage);
    (counter, coverage)
}

/// Their keys tell no time, so whatever one of them lacks bears on all.
pub fn of_key_counters(lookups: &[Lookup], now: i64) -> Coverage {
    let mut coverage = Coverage { is_known: true, ..Coverage::default() };
    for lookup in lookups {
        match lookup {
            Lookup::Found(evidence) => add_lacks(evidence, &[Series::ALL_TIME], now, &mut coverage),
            Lookup::Absent { has_job_run } => return never_entered(*has_job_run),
            Lookup::Forbidden => return Coverage::default(),
        }
    }
    coverage
}

/// With no record of its job either, it may be one that 0.1.0 wrote, and nothing is known.
fn never_entered(has_job_run: bool) -> Coverage {
    let mut coverage = Coverage::default();
    if has_job_run {
        coverage.lack_in_all(ALWAYS, "no run of the job has had this counter yet".into());
    }
    coverage
}

fn add_lacks(evidence: &Evidence, all_series: &[Series], now: i64, coverage: &mut Coverage) {
    let Evidence { id, record, receipts, jobs } = evidence;
    for times in &receipts.swapping {
        coverage.lack_in_all(times.clone(), "a rebuild is under way, or was cut short and must be run again".into());
    }
    for (period, times) in &receipts.forced {
        let period = Series::named(period).map(|series| series.period);
        for series in all_series.iter().filter(|series| Some(series.period) == period) {
            let why = "`pfpipe rebuild --force` made these counts from an input that lacked some of their records";
            coverage.lose(*series, times.clone(), why);
        }
    }
    for (job, owner) in &record.owners {
        let Some((progress, definitions)) = jobs.get(job) else {
            coverage.is_known = false;
            continue;
        };
        add_progress(progress, now, coverage);
        for series in all_series.iter().copied() {
            let mut feed = Feed { id: feed(id, series, owner.selection), series, receipts: &receipts.all, coverage };
            if progress.record.tracking == Tracking::Markers {
                for (partition, marker) in progress.each_marker() {
                    feed.add_marker(partition, marker, definitions);
                }
            } else {
                feed.add_owner(id, owner, progress);
            }
            for (_, times) in receipts.deleted.iter().filter(|(id, _)| *id == feed.id) {
                feed.coverage.lose(series, times.clone(), LOST_KEYS);
            }
            feed.add(progress.record.lost, Cause::Lost, None);
            feed.add(record.emptied, Cause::Added, None);
            feed.add(
                record.earlier_ttls.of(series.period).map(|ttl| Hole::until(now - ttl, now)),
                Cause::Expired,
                None,
            );
            feed.add(
                record.expired_before.of(series.period).map(|before| Hole::until(before, record.expired_at)),
                Cause::Expired,
                None,
            );
            feed.add(record.changed, Cause::Changed, None);
        }
    }
}

/// What all of a job's counters lack alike.
fn add_progress(progress: &JobProgress, now: i64, coverage: &mut Coverage) {
    match progress.record.tracking {
        Tracking::Markers => {}
        Tracking::Finished => return coverage.hold_back(progress.record.seen_at),
        Tracking::Unfinished => return coverage.lack_in_all(ALWAYS, "the job's last run has not finished".into()),
        Tracking::RecoveryOff => {
            coverage.is_known = false;
            return coverage.notes.push("recovery is off, so how far the job has got is unknown".into());
        }
    }
    let fronts: Option<Vec<_>> = progress.each_marker().map(|(_, marker)| marker.front).collect();
    let has_all = !progress.markers.is_empty() && progress.markers.values().all(Option::is_some);
    let Some(fronts) = fronts.filter(|_| has_all) else {
        coverage.is_indexed = false;
        let why = "a part of Redis has no marker of the job, which has yet to reach it or to repair it";
        return coverage.lack_in_all(ALWAYS, why.into());
    };
    if progress.each_marker().any(|(_, marker)| !marker.gaps.is_empty()) || progress.awaits_refill() {
        coverage.lack_in_all(ALWAYS, "a repair is under way".into());
    }
    let as_of = fronts.iter().map(|front| front.read_up_to.min(front.closed.unwrap_or(i64::MAX))).min().unwrap_or(0);
    coverage.hold_back(as_of);
    let is_idle = |front: &&Front| front.is_stopped || now - front.read_up_to > STALE;
    let idle: Vec<_> = fronts.iter().filter(is_idle).collect();
    if idle.iter().any(|front| front.is_behind) {
        coverage
            .lack_in_all(ALWAYS, format!("the job is behind its source, and has read it only up to {}", show(as_of)));
    } else if !idle.is_empty() {
        coverage
            .lack_in_all(as_of..i64::MAX, format!("the job is not running, and has no record after {}", show(as_of)));
    }
}

struct Feed<'f> {
    id: u32,
    series: Series,
    receipts: &'f [Receipt],
    coverage: &'f mut Coverage,
}

impl Feed<'_> {
    fn add_marker(&mut self, partition: &str, marker: &Marker, definitions: &BTreeMap<u32, Vec<u32>>) {
        let past = &marker.past;
        let has_it = |digest: u32| definitions.get(&digest).is_some_and(|feeds| feeds.contains(&self.id));
        if past.job.is_some_and(|(digest, _)| has_it(digest)) {
            let added = past.edits.iter().rfind(|edit| !edit.earlier.iter().copied().all(has_it)).map(|edit| edit.hole);
            self.add(added, Cause::Added, Some(partition));
        } else {
            let hole = Hole { offset: marker.end.fresh(), before: i64::MAX, at: i64::MAX };
            self.add(Some(hole), Cause::NotFed, Some(partition));
        }
        self.add(past.lost, Cause::Lost, None);
    }

    fn add_owner(&mut self, counter: &str, owner: &Owner, progress: &JobProgress) {
        let is_in_job = progress.record.counters.iter().any(|id| id == counter);
        match owner.periods.get(&self.series.name()).filter(|_| is_in_job) {
            Some(added) => self.add(*added, Cause::Added, None),
            None => self.add(Some(Hole::until(i64::MAX, progress.record.seen_at)), Cause::NotFed, None),
        }
    }

    /// A receipt counts if its run began after the hole arose, or read all of `partition` that the hole spans.
    fn add(&mut self, hole: Option<Hole>, cause: Cause, partition: Option<&str>) {
        let Some(hole) = hole else { return };
        let reaches = |receipt: &Receipt| partition.and_then(|name| receipt.ends.get(name)) >= Some(&hole.offset);
        let (mut rebuilt, mut backfilled) = (Vec::new(), Vec::new());
        let mut nothing_before = i64::MIN;
        for receipt in self.receipts.iter().filter(|receipt| receipt.began > hole.at || reaches(receipt)) {
            let own = receipt.feeds.iter().filter(|(feed, _)| *feed == self.id).map(|(_, times)| times.clone());
            if own.clone().next().is_some() {
                nothing_before = nothing_before.max(receipt.nothing_before.unwrap_or(i64::MIN));
            }
            match (receipt.is_rebuild, cause) {
                (true, _) => rebuilt.extend(own),
                (false, Cause::Changed) => {}
                (false, _) => backfilled.extend(own),
            }
        }
        let mut end = hole.before.saturating_add(1);
        while let Some(times) = backfilled.iter().find(|times| times.start < end && end <= times.end) {
            end = times.start;
        }
        if end == i64::MIN {
            return;
        }
        let subject = self.series.period.map_or("the counter".into(), |period| format!("`{}`", period.name()));
        let subject = if self.series.rollup.left_out() > 0 { format!("a roll-up of {subject}") } else { subject };
        let until = show(end - 1);
        let why = match cause {
            Cause::NotFed if end == i64::MAX => format!("the job does not feed {subject} now"),
            Cause::Added | Cause::NotFed => format!(
                "{subject} lacks the records up to {until}; `pfpipe run --only` fills in what the source still has"
            ),
            Cause::Lost | Cause::Progress => {
                format!("records up to {until} are missing: the job began later, or its source had deleted them")
            }
            Cause::Deleted => LOST_KEYS.into(),
            Cause::Expired => format!("buckets up to {until} expired under an earlier `ttl`"),
            Cause::Changed => {
                format!("which records count was changed at {until}; `pfpipe rebuild` counts earlier buckets anew")
            }
        };
        self.coverage.add(Lack {
            series: Some(self.series),
            times: i64::MIN..end,
            except: rebuilt,
            nothing_before,
            cause,
            why,
        });
    }
}

fn show(millis: i64) -> String {
    jiff::Timestamp::from_second(millis.div_euclid(1000)).unwrap_or(jiff::Timestamp::MAX).to_string()
}
