//! Makes a job's first journal from what 0.2.0 kept: lists of holes in its markers and its catalog, and the receipts of
//! the backfills and rebuilds that had filled some. The result marks what that release would have marked.
//!
//! 0.1.0 kept none of this, and its counters are taken as they stand.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::clients::redis::{Link, own_key};
use crate::coverage::{
    ALWAYS, Amount, Buckets, Change, Ended, Holding, Holds, Inherited, InputEnd, JobSeries, Journal, Offset, Selection,
    SeriesId, Swap, Times, hull,
};
use crate::runtime::error::Result;
use crate::runtime::hash::hash;
use crate::store::catalog::{CatalogKey, CounterRecord, MarkerList, Tracking, marker_keys};
use crate::store::journal::JournalKeys;
use crate::store::layout::{Series, Ttls, counter_digest};
use crate::store::watch::{self, get_all, marker_key};

/// Records that some counts lack. None has a later `$timestamp` than `before`, and it arose `at` that time.
#[derive(Clone, Copy, Deserialize)]
struct Hole {
    /// They come before this offset. Zero where that is unknown.
    offset: Offset,
    before: i64,
    at: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldMarker {
    position: OldPosition,
    details: OldDetails,
}

#[derive(Default, Deserialize)]
struct OldPosition {
    offset: Offset,
}

#[derive(Default, Deserialize)]
struct OldDetails {
    past: OldPast,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldPast {
    job: Option<(u32, Offset)>,
    edits: Vec<Edit>,
    lost: Option<Hole>,
    refilled: i64,
}

/// The counters that none of the `earlier` jobs had lack the records of the hole.
#[derive(Deserialize)]
struct Edit {
    earlier: Vec<u32>,
    hole: Hole,
}

#[derive(Deserialize)]
struct OldJob {
    counters: Vec<String>,
    all_counters: Vec<String>,
    definitions: Vec<u32>,
    tracking: Tracking,
    input: u32,
    seen_at: i64,
    lost: Option<Hole>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldCounter {
    owners: BTreeMap<String, OldOwner>,
    earlier_ttls: Ttls,
    expired_before: Ttls,
    expired_at: i64,
    ttls: Ttls,
    emptied: Option<Hole>,
    changed: Option<Hole>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldOwner {
    selection: u32,
    periods: BTreeMap<String, Option<Hole>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipts {
    all: Vec<Receipt>,
    swapping: Vec<Times>,
    deleted: Vec<(u32, Times)>,
}

/// It holds only while each of its slots has its stub.
#[derive(Deserialize)]
struct Receipt {
    id: u64,
    began: i64,
    is_rebuild: bool,
    feeds: Vec<(u32, Times)>,
    ends: BTreeMap<String, Offset>,
    nothing_before: Option<i64>,
    slots: Vec<u16>,
}

/// A rebuild may have overwritten the writes of the records from these offsets on.
#[derive(Deserialize)]
struct Refill {
    id: i64,
    from: BTreeMap<String, Offset>,
}

/// The offset before which an earlier release's marker says that records were lost.
pub fn early_end(marker: &[u8], end: Offset) -> Offset {
    let marker: OldMarker = serde_json::from_slice(marker).unwrap_or_default();
    marker.details.past.lost.map_or(0, |lost| if lost.offset == 0 { end } else { lost.offset.min(end) })
}

/// Takes from a counter's record as 0.2.0 wrote it what today's has under other names.
pub fn upgrade_counter(record: &mut CounterRecord, stored: &[u8]) {
    #[derive(Deserialize)]
    struct Stored {
        record: Old,
    }
    #[derive(Deserialize)]
    struct Old {
        owners: BTreeMap<String, Periods>,
        changed: Option<Hole>,
    }
    #[derive(Deserialize)]
    struct Periods {
        periods: BTreeMap<String, IgnoredAny>,
    }
    let Ok(Stored { record: old }) = serde_json::from_slice(stored) else { return };
    record.changed_at = record.changed_at.or(old.changed.map(|hole| hole.at));
    for (owner, Periods { periods }) in record.owners.values_mut().zip(old.owners.into_values()) {
        owner.series.extend(periods.into_keys());
    }
}

/// What a job's journal begins with.
#[derive(Default)]
pub struct Migration {
    inherited: Inherited,
    ended: Vec<Ended>,
    swapping: Vec<Buckets>,
    expiring: Vec<(SeriesId, i64)>,
    overwritten: Option<Swap>,
    /// What nothing reads once the journal is there.
    old_keys: Vec<String>,
}

/// All that 0.2.0 knew of one job.
struct OldCatalog {
    name: String,
    job: OldJob,
    markers: Vec<(String, OldMarker)>,
    /// The feeds of each definition that the job has had.
    definitions: BTreeMap<u32, Vec<u32>>,
}

/// One series under one selection, as 0.2.0 knew it.
struct Feed<'f> {
    id: u32,
    series: SeriesId,
    receipts: &'f [Receipt],
}

fn old_key(name: impl std::fmt::Display) -> String {
    CatalogKey::Other(&name.to_string()).key()
}

impl Migration {
    /// `adopted` are the series of the job file, for where there is no catalog.
    pub async fn read(link: &Link, name: &str, adopted: &[JobSeries]) -> Result<Self> {
        let Some(job) = CatalogKey::Job(name).get::<OldJob>(link).await? else {
            let all = Holds::of(adopted.iter().copied(), Amount::All);
            return Ok(Self {
                inherited: Inherited { early: all.clone(), late: all, is_adopted: true },
                ..Self::default()
            });
        };
        let mut migration = Self::default();
        let list: MarkerList = CatalogKey::Markers(name).get(link).await?.unwrap_or_default();
        let stored = get_all(link, marker_keys(&list).iter().map(marker_key)).await?;
        let partitions = list.names.keys().flat_map(|partition| list.slots.iter().map(move |_| partition.clone()));
        let decode =
            |(partition, stored): (String, Option<Vec<u8>>)| Some((partition, serde_json::from_slice(&stored?).ok()?));
        let markers = partitions.zip(stored).filter_map(decode).collect();
        let mut catalog = OldCatalog { name: name.into(), job, markers, definitions: BTreeMap::new() };
        for digest in &catalog.job.definitions {
            let key = format!("definition:{digest:08x}:{name}");
            catalog.definitions.insert(*digest, CatalogKey::Other(&key).get(link).await?.unwrap_or_default());
            migration.old_keys.push(old_key(key));
        }
        for counter in &catalog.job.all_counters {
            migration.add_counter(link, &catalog, counter).await?;
        }
        migration.add_refill(link, &catalog).await?;
        if matches!(catalog.job.tracking, Tracking::Unfinished | Tracking::Finished) {
            migration.add_files(&catalog.job);
        }
        Ok(migration)
    }

    async fn add_counter(&mut self, link: &Link, catalog: &OldCatalog, id: &str) -> Result<()> {
        let counter: OldCounter = CatalogKey::Counter(id).get(link).await?.unwrap_or_default();
        let Some(owner) = counter.owners.get(&catalog.name) else { return Ok(()) };
        let receipts = self.valid_receipts(link, id).await?;
        let (mut feeds, mut whole) = (Vec::new(), Holds::default());
        for (name, added) in &owner.periods {
            let Some(series) = Series::named(name) else { continue };
            let id_of_feed = hash(format!("{id} {name} {}", owner.selection).as_bytes()) as u32;
            let feed = Feed { id: id_of_feed, series: series.id(id), receipts: &receipts.all };
            feeds.push(feed.id);
            whole.change(feed.series, &ALWAYS, |_| Holding::of(owner.selection, Amount::All));
            let Inherited { early, late, .. } = &mut self.inherited;
            for holds in [&mut *early, late] {
                holds.change(feed.series, &ALWAYS, |_| Holding::of(owner.selection, Amount::All));
                match catalog.job.tracking {
                    Tracking::Markers => catalog.markers.iter().for_each(|one| feed.add_marker(holds, one, catalog)),
                    _ if catalog.job.counters.iter().any(|other| other == id) => feed.lack(holds, *added, None),
                    _ => holds.change(feed.series, &ALWAYS, unread),
                }
                feed.add_counter(holds, &counter, series, &receipts);
                feed.lack(holds, catalog.job.lost, None);
            }
            catalog.markers.iter().for_each(|(_, marker)| feed.lack(early, marker.details.past.lost, None));
            let swapping = receipts.swapping.iter().map(|times| Buckets { series: feed.series, times: times.clone() });
            self.swapping.extend(swapping);
            self.expiring
                .extend(counter.ttls.least(counter.earlier_ttls).of(series.period).map(|ttl| (feed.series, ttl)));
        }
        self.add_rebuilt(id, &receipts.all, &feeds, whole);
        Ok(())
    }

    /// A receipt does not say whether its rebuild read the source or files. So no later repair may claim those times.
    fn add_rebuilt(&mut self, counter: &str, receipts: &[Receipt], feeds: &[u32], whole: Holds) {
        let mut rebuilt = 0..0;
        for receipt in receipts.iter().filter(|receipt| receipt.is_rebuild) {
            let own = receipt.feeds.iter().filter(|(feed, _)| feeds.contains(feed)).map(|(_, times)| times);
            let shortest = own.min_by_key(|times| times.end.abs_diff(times.start));
            rebuilt = shortest.map_or(rebuilt.clone(), |times| hull(&rebuilt, times));
        }
        if !rebuilt.is_empty() {
            let (name, only) = (Ended::name_of(counter, None), Some(counter_digest(counter)));
            self.ended.push(Ended { name, only, parts: vec![(rebuilt, whole)], ..Ended::default() });
        }
    }

    async fn valid_receipts(&mut self, link: &Link, counter: &str) -> Result<Receipts> {
        let key = format!("receipts:{counter}");
        let mut receipts: Receipts = CatalogKey::Other(&key).get(link).await?.unwrap_or_default();
        let stubs = |one: &Receipt| {
            Vec::from_iter(one.slots.iter().map(|slot| own_key(*slot, format_args!("receipt:{:016x}", one.id))))
        };
        let all_stubs = Vec::from_iter(receipts.all.iter().flat_map(stubs));
        let mut found = get_all(link, all_stubs.iter()).await?.into_iter();
        receipts.all.retain(|one| found.by_ref().take(one.slots.len()).flatten().count() == one.slots.len());
        self.old_keys.extend(all_stubs.into_iter().chain([old_key(key)]));
        Ok(receipts)
    }

    async fn add_refill(&mut self, link: &Link, catalog: &OldCatalog) -> Result<()> {
        let key = format!("refill:{}", catalog.name);
        self.old_keys.push(old_key(&key));
        let Some(Refill { id, from }) = CatalogKey::Other(&key).get(link).await? else { return Ok(()) };
        let is_waiting = |(partition, marker): &(String, OldMarker)| {
            marker.details.past.refilled < id && marker.position.offset > from.get(partition).copied().unwrap_or(0)
        };
        if catalog.markers.iter().any(is_waiting) {
            let ends =
                from.into_iter().map(|(name, offset)| (name, InputEnd { offset, ..InputEnd::default() })).collect();
            self.overwritten = Some(Swap { ends, ..Swap::default() });
        }
        Ok(())
    }

    /// A job over files has no markers, so all that it has read is one input that has ended.
    fn add_files(&mut self, job: &OldJob) {
        let parts = vec![(i64::MIN..job.seen_at + 1, self.inherited.early.clone())];
        self.ended.push(Ended { name: job.input, source: job.input, parts, ..Ended::default() });
    }

    /// It leaves alone a journal that another process has begun meanwhile.
    pub fn fill(&self, journal: &mut Journal) {
        if !journal.is_new() {
            return;
        }
        journal.inherited.clone_from(&self.inherited);
        self.ended.iter().for_each(|ended| journal.end(ended.clone()));
        self.expiring.iter().for_each(|(series, ttl)| journal.note_ttl(*series, *ttl));
        if let Some(swap) = &self.overwritten {
            let late = &self.inherited.late;
            let selection_of = |series| late.pieces(series).last().map(|(_, holding)| holding.selection);
            let selections = late.series().filter_map(selection_of);
            for selection in BTreeSet::from_iter(
                selections.filter_map(|one| if let Selection::One(one) = one { Some(one) } else { None }),
            ) {
                let own = late.series().filter(|series| selection_of(*series) == Some(Selection::One(selection)));
                let kept = own.map(|series| Buckets { series, times: ALWAYS }).collect();
                journal.add(Change::Swapped(Swap { run: selection.into(), selection, kept, ..swap.clone() }));
            }
        }
        journal.swapping.clone_from(&self.swapping);
    }

    /// Stores the journal of a job that is not this run's, if it has none.
    pub async fn run(link: &Link, job: &str) -> Result<()> {
        let keys = JournalKeys::of(link, job);
        if keys.version().await?.is_none() {
            let migration = Self::read(link, job, &[]).await?;
            keys.update(|journal| migration.fill(journal)).await?;
            migration.clear(link).await;
        }
        Ok(())
    }

    /// For a question, where the job has yet to run since the upgrade.
    pub fn journal(&self) -> Journal {
        let mut journal = Journal::default();
        journal.next_version(1);
        self.fill(&mut journal);
        journal
    }

    /// Once the journal is stored.
    pub async fn clear(&self, link: &Link) {
        watch::delete(link, self.old_keys.iter().cloned()).await;
    }
}

fn unread(holding: Holding) -> Holding {
    Holding { amount: Amount::Part, ..holding }
}

impl Feed<'_> {
    fn add_marker(&self, holds: &mut Holds, (partition, marker): &(String, OldMarker), catalog: &OldCatalog) {
        let past = &marker.details.past;
        let has_it = |digest: u32| catalog.definitions.get(&digest).is_some_and(|feeds| feeds.contains(&self.id));
        let hole = match past.job {
            // Its marker is still that of 0.1.0.
            None => None,
            Some((digest, _)) if has_it(digest) => {
                past.edits.iter().rfind(|edit| !edit.earlier.iter().copied().all(has_it)).map(|edit| edit.hole)
            }
            Some(_) => Some(Hole { offset: marker.position.offset, before: i64::MAX, at: i64::MAX }),
        };
        self.lack(holds, hole, Some(partition));
    }

    fn add_counter(&self, holds: &mut Holds, counter: &OldCounter, series: Series, receipts: &Receipts) {
        for (_, times) in receipts.deleted.iter().filter(|(feed, _)| *feed == self.id) {
            holds.change(self.series, times, unread);
        }
        self.lack(holds, counter.emptied, None);
        let expired =
            counter.expired_before.of(series.period).map(|before| Hole { offset: 0, before, at: counter.expired_at });
        self.lack(holds, expired, None);
        let mix = |holding| Holding { selection: Selection::Several, ..holding };
        self.mark(holds, counter.changed, None, false, mix);
    }

    fn lack(&self, holds: &mut Holds, hole: Option<Hole>, partition: Option<&str>) {
        self.mark(holds, hole, partition, true, unread);
    }

    /// A receipt counts if its run began after the hole arose, or read all of `partition` that the hole spans.
    fn mark(
        &self,
        holds: &mut Holds,
        hole: Option<Hole>,
        partition: Option<&str>,
        can_backfill: bool,
        change: impl Fn(Holding) -> Holding,
    ) {
        let Some(hole) = hole else { return };
        let reaches = |receipt: &Receipt| partition.and_then(|name| receipt.ends.get(name)) >= Some(&hole.offset);
        let (mut rebuilt, mut backfilled, mut start) = (Vec::new(), Vec::new(), i64::MIN);
        for receipt in self.receipts.iter().filter(|receipt| receipt.began > hole.at || reaches(receipt)) {
            for (_, times) in receipt.feeds.iter().filter(|(feed, _)| *feed == self.id) {
                start = start.max(receipt.nothing_before.unwrap_or(i64::MIN));
                if receipt.is_rebuild { rebuilt.push(times) } else { backfilled.extend(can_backfill.then_some(times)) }
            }
        }
        let mut end = hole.before.saturating_add(1);
        while let Some(times) = backfilled.iter().find(|times| times.start < end && end <= times.end) {
            end = times.start;
        }
        rebuilt.sort_by_key(|times| times.start);
        for times in rebuilt.into_iter().chain([&(end..end)]) {
            if start < times.start.min(end) {
                holds.change(self.series, &(start..times.start.min(end)), &change);
            }
            start = start.max(times.end);
        }
    }
}
