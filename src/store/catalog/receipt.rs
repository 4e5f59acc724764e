//! What a finished backfill or rebuild leaves behind, so that answers stop speaking of the holes that it has filled.
//!
//! A receipt has a stub on each shard. A shard that loses the run's writes loses its stub too, and the receipt is void.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::definition::feed;
use super::job_progress::JobProgress;
use super::records::{CatalogKey, send_all};
use super::upkeep::counts_among;
use super::{Declared, Definition};
use crate::clients::redis::{Link, Request, own_key};
use crate::progress::Offset;
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::store::index::Index;
use crate::store::layout::Series;
use crate::store::layout::includes;
use crate::store::watch::{self, Watcher};

const MAX_RECEIPTS: usize = 200;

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
    /// How many records it has read of a topic or of streams.
    pub records_read: u64,
    /// How many records each would hold if none had been compacted away.
    pub records: BTreeMap<String, u64>,
    /// Those that have lost their beginning.
    pub trimmed: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipts {
    pub all: Vec<Receipt>,
    /// The times of buckets that a rebuild has begun to replace key by key, and not finished.
    pub swapping: Vec<Range<i64>>,
    /// Feeds and the times of their buckets that had lost a key when a backfill began. It may have made the key again.
    pub deleted: Vec<(u32, Range<i64>)>,
    /// The periods and times of buckets that a rebuild was forced to shrink, from an input that lacked records of them.
    #[serde(default)]
    pub forced: Vec<(String, Range<i64>)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: u64,
    pub began: i64,
    pub is_rebuild: bool,
    #[serde(default)]
    pub is_from_files: bool,
    /// With the `$timestamp`s that a backfill has read, or the times of the buckets that a rebuild has replaced.
    pub feeds: Vec<(u32, Range<i64>)>,
    pub ends: BTreeMap<String, Offset>,
    /// The rebuild read all of the source, and found no record for an earlier bucket.
    pub nothing_before: Option<i64>,
    /// Those that have its stubs.
    pub slots: Vec<u16>,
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

impl Receipt {
    pub fn new(reading: &InputRead, is_rebuild: bool, feeds: Vec<(u32, Range<i64>)>) -> Self {
        Self {
            id: fastrand::u64(..),
            began: reading.began,
            is_rebuild,
            is_from_files: false,
            feeds,
            ends: reading.ends.clone(),
            nothing_before: None,
            slots: Vec::new(),
        }
    }

    pub fn stubs(&self) -> impl Iterator<Item = String> {
        self.slots.iter().map(|slot| own_key(*slot, format_args!("receipt:{:016x}", self.id)))
    }

    fn covers(&self, feed: u32, times: &Range<i64>) -> bool {
        self.feeds.iter().any(|(own, all)| *own == feed && includes(all, times))
    }

    fn outdoes(&self, earlier: &Receipt) -> bool {
        let covers_all = earlier.feeds.iter().all(|(feed, times)| self.covers(*feed, times));
        (self.is_rebuild, self.is_from_files) == (earlier.is_rebuild, earlier.is_from_files)
            && self.began >= earlier.began
            && covers_all
    }

    /// A bucket's records may arrive at any time after it starts.
    fn restores(&self, feed: u32, bucket: &Range<i64>) -> bool {
        let end = if self.is_rebuild { bucket.end } else { i64::MAX };
        self.covers(feed, &(bucket.start..end))
    }

    /// `watcher` has watched all the run's writes.
    pub async fn file(mut self, link: &Link, watcher: Option<&mut Watcher>, counter: &str) -> Result<()> {
        let shards = watcher.as_ref().map_or_else(|| watch::shards_named(link, 0, &[]), |watcher| watcher.shards());
        self.slots = shards.iter().map(|shard| shard.id.slot).collect();
        let stub = |key: String| Request::for_key(&key).with(redis::cmd("SET").arg(&key).arg(1));
        send_all(link, &self.stubs().map(stub).collect::<Vec<_>>()).await?;
        if let Some(watcher) = watcher {
            watcher.checkpoint(&[]).await?;
            link.check().await?;
        }
        let mut receipts: Receipts = CatalogKey::Receipts(counter).get(link).await?.unwrap_or_default();
        let mut dropped: Vec<_> = receipts.all.extract_if(.., |earlier| self.outdoes(earlier)).collect();
        dropped.extend(receipts.all.drain(..receipts.all.len().saturating_sub(MAX_RECEIPTS)));
        receipts.deleted.retain(|(feed, times)| !self.restores(*feed, times));
        receipts.all.push(self);
        CatalogKey::Receipts(counter).set(link, &receipts).await?;
        watch::delete(link, dropped.iter().flat_map(Receipt::stubs)).await;
        Ok(())
    }
}

impl Receipts {
    /// With only the receipts that are not void.
    pub async fn valid(link: &Link, counter: &str) -> Result<Self> {
        let mut receipts: Self = CatalogKey::Receipts(counter).get(link).await?.unwrap_or_default();
        let mut stubs = watch::get_all(link, receipts.all.iter().flat_map(Receipt::stubs)).await?.into_iter();
        receipts
            .all
            .retain(|receipt| stubs.by_ref().take(receipt.slots.len()).flatten().count() == receipt.slots.len());
        Ok(receipts)
    }
}

/// Before a backfill writes, since a key that it makes again no longer shows that it was lost.
pub async fn note_deleted_keys(link: &Link, declared: &Declared) -> Result<()> {
    let Some(counter) = &declared.layout else { return Ok(()) };
    let (index, mut deleted) = (Index::of(counter), Vec::new());
    for bucket in index.buckets(link).await?.into_iter().flatten().filter(|bucket| !counter.has_expired(*bucket, now()))
    {
        let mut keys = BTreeSet::new();
        let list = |parts: Vec<u8>| {
            keys.insert(counter.key(&parts, bucket));
            Ok(())
        };
        let mut is_whole = index.each_of(link, bucket, list).await?;
        for keys in Vec::from_iter(keys).chunks(1000) {
            let present = BTreeSet::from_iter(counts_among(link, counter, keys.to_vec()).await?);
            for missing in keys.iter().filter(|key| !present.contains(*key)) {
                is_whole = is_whole && index.was_emptied(link, missing).await?;
            }
        }
        let period = bucket.map(|(period, _)| period);
        let feeds =
            counter.all_rollups().map(|rollup| feed(&declared.id, Series { period, rollup }, declared.selection));
        deleted.extend(feeds.filter(|_| !is_whole).map(|feed| (feed, counter.times(bucket))));
    }
    let mut receipts: Receipts = CatalogKey::Receipts(&declared.id).get(link).await?.unwrap_or_default();
    deleted.retain(|bucket| !receipts.deleted.contains(bucket));
    if deleted.is_empty() {
        return Ok(());
    }
    receipts.deleted.extend(deleted);
    CatalogKey::Receipts(&declared.id).set(link, &receipts).await
}

pub async fn for_backfill(
    link: &Link,
    mut watcher: Option<&mut Watcher>,
    definition: &Definition,
    reading: &InputRead,
) -> Result<()> {
    let reading = &reading.clone().by_markers(JobProgress::of(link, &definition.job).await?.as_ref());
    for declared in &definition.counters {
        let feeds = declared.feeds().into_iter().map(|feed| (feed, reading.whole())).collect();
        Receipt::new(reading, false, feeds).file(link, watcher.as_deref_mut(), &declared.id).await?;
    }
    Ok(())
}
