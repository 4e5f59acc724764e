//! Enters in a job's journal what a run with no lasting markers has counted: a backfill, or a run over files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Definition;
use super::job_progress::JobProgress;
use crate::clients::redis::Link;
use crate::coverage::{ALWAYS, Amount, Ended, Holding, Holds, Journal, Offset, hull, includes};
use crate::progress::Written;
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::store::journal::JournalKeys;
use crate::store::watch::Watcher;

/// What one bounded run has read.
#[derive(Debug, Clone, Default)]
pub struct InputRead {
    pub began: i64,
    /// The `$timestamp`s that it was asked for.
    pub times: Range<i64>,
    /// By partition.
    pub ends: BTreeMap<String, Offset>,
    /// For each partition that is read from its oldest record, that record's `$timestamp`.
    pub oldest: BTreeMap<String, Option<i64>>,
    /// Whether the source deleted records before the run had read them.
    pub has_lost_records: bool,
    pub records_read: u64,
    /// Of some of the messages. It tells the same files from others in the same place.
    pub digest: u64,
    /// How many records each would hold if none had been compacted away.
    pub records: BTreeMap<String, u64>,
    /// Those that have lost their beginning.
    pub trimmed: BTreeSet<String>,
    /// For each sink, of each partition.
    pub written: Vec<Vec<Written>>,
}

impl InputRead {
    /// The source may have deleted records up to this `$timestamp`.
    pub fn deleted_up_to(&self) -> Option<i64> {
        self.trimmed.iter().filter_map(|partition| Some(self.oldest.get(partition)?.unwrap_or(self.began))).max()
    }

    /// The job remembers a log that was made again, and the last record of one that is empty now.
    pub fn by_markers(mut self, progress: Option<&JobProgress>) -> Self {
        for (partition, marker) in progress.iter().flat_map(|progress| progress.each_marker()) {
            if marker.past.forgone > 0 {
                self.trimmed.insert(partition.clone());
            }
            let has_read_all = self.ends.get(partition) == Some(&marker.end.offset);
            if let Some(oldest) = self.oldest.get_mut(partition).filter(|_| has_read_all) {
                *oldest = oldest.or(marker.end.latest_time());
            }
        }
        self
    }

    /// The `$timestamp`s of which it has read every record.
    pub fn whole(&self) -> Range<i64> {
        self.times.start.max(self.deleted_up_to().map_or(i64::MIN, |time| time.saturating_add(1)))..self.times.end
    }
}

/// Enters a claim on writes that `watcher` has watched, unless a shard has lost any of them.
///
/// A new version is written first, and the watch then proves that it came after all the writes. From there on a loss
/// shows in the journal's own copies.
pub async fn claim(
    link: &Link,
    job: &str,
    watcher: Option<&mut Watcher>,
    change: impl FnMut(&mut Journal) + Send,
) -> Result<Journal> {
    let keys = JournalKeys::of(link, job);
    let present = keys.update(|_| {}).await?.version;
    let proven = keys.update_if_intact(present, &[], |_| {}).await?.version;
    if let Some(watcher) = watcher {
        watcher.checkpoint(&[]).await?;
        watcher.confirm().await?;
    }
    keys.update_if_intact(proven, &[], change).await
}

/// A run that has entered its job's journal.
pub(super) struct Run<'r> {
    pub definition: &'r Definition,
    pub id: u64,
    /// The journal's version before it wrote anything.
    pub since: i64,
}

impl Run<'_> {
    /// `written` is for its sink.
    pub fn add_backfill(&self, journal: &mut Journal, written: &[Written]) {
        let inputs = written.iter().map(|one| (one.partition.to_string(), (one.log, one.counted.clone())));
        journal.add_backfill(inputs.collect(), self.since, self.id);
    }

    /// Stands for files from before the first write until the run has ended well, or a later one from the same place has.
    pub fn unfinished(definition: &Definition) -> Ended {
        let parts = vec![(i64::MIN..now() + 1, Holds::of(definition.series(), Amount::Part))];
        Ended { name: !definition.input, parts, ..Ended::default() }
    }

    /// With `is_backfill`, the files are to stand for those that were in the same place before, and had no other times.
    pub fn add_files(&self, journal: &mut Journal, reading: &InputRead, is_backfill: bool) {
        let source = self.definition.input;
        let name = Ended::name_of(&format!("{} {}", reading.records_read, reading.digest), Some(source));
        let mut files = Ended { name, source, ..Ended::default() };
        for Written { counted, skew, .. } in &reading.written[self.definition.sink] {
            files.take_in(Ended { source, ..Ended::of(name, counted, skew, None) });
        }
        let is_dated = self.definition.series().iter().any(|series| series.id.has_buckets());
        let is_intact = journal.intact_since <= self.since;
        for (times, holds) in &mut files.parts {
            // Lines have no `$timestamp`, but their own times have been read.
            if is_dated && reading.trimmed.is_empty() && !files.tallies.times().is_empty() {
                *times = files.tallies.times();
            }
            journal.take_away(holds, self.since, self.id);
            if !is_intact {
                holds.change_all(&ALWAYS, Holding::lost);
            }
        }
        let times = files.times();
        let is_read_again = |earlier: &Ended| {
            let is_within = earlier.times().start == i64::MIN || includes(&times, &earlier.times());
            earlier.name == name || is_backfill && earlier.source == source && is_within
        };
        let holds = files.parts.iter().map(|(_, holds)| holds.clone()).reduce(|all, one| all.zip(&one, Holding::least));
        let counters = BTreeSet::from_iter(self.definition.counters.iter().map(|declared| declared.digest()));
        journal.ended.retain(|earlier| earlier.name != !source);
        for mut earlier in Vec::from_iter(journal.ended.extract_if(.., |earlier| is_read_again(earlier))) {
            for (_, own) in earlier.parts.iter_mut() {
                *own = own.zip(holds.as_ref().unwrap_or(&Holds::default()), Holding::with);
            }
            earlier.tallies.retain_counters(|counter| !counters.contains(&counter), |_| true);
            if earlier.name == name {
                files.parts = earlier.parts.into_iter().map(|(own, holds)| (hull(&own, &times), holds)).collect();
                files.tallies.extend(&earlier.tallies);
            } else {
                journal.end(earlier);
            }
        }
        journal.end(files);
    }
}
