//! Puts recounted buckets in the place of the stored ones.
//!
//! The live job goes on meanwhile, so a swap overwrites what it wrote after the recount's end. Each swap therefore also
//! stores a refill, which has the job count those records again. A swap that goes key by key stores it last, so its
//! bucket is marked until then.

use std::ops::Range;
use std::sync::Arc;

use super::Proposal;
use super::judge::Basis;
use super::recount::BucketRecount;
use super::replace::{Replacement, replace_each};
use crate::clients::redis::{Link, Request};
use crate::progress::Refill;
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::store::catalog::{
    CatalogKey, Declared, InputRead, JobProgress, Receipt, Receipts, feed, note_deleted_keys, send_all,
};
use crate::store::index::Index;
use crate::store::layout::{Bucket, NamedCounter, Series};
use crate::store::watch::{self, Opened, Watcher};

/// Redis serves nobody else during a transaction. A larger bucket is swapped key by key, and marked meanwhile.
const TRANSACTION_KEYS: usize = 10_000;
const TRANSACTION_BYTES: usize = 32 << 20;
/// A running job has seen a refill that is this old.
const REFILL_DELAY: i64 = 60_000;

pub struct Swap<'s> {
    pub link: &'s Arc<Link>,
    pub job: &'s str,
    pub declared: &'s Declared,
    pub counter: &'s NamedCounter,
}

impl Swap<'_> {
    pub async fn run(&self, proposal: &Proposal) -> Result<()> {
        let mut watcher = match Watcher::open(Arc::clone(self.link), 0, 0).await? {
            Opened::Watching(watcher) => watcher,
            Opened::Refused(refusal) => {
                return Err(Error::runtime(format!(
                    "a rebuild needs what recovery does, and Redis answered {refusal}"
                )));
            }
        };
        let outcome = self.run_watched(&mut watcher, proposal).await;
        watch::delete(self.link, watcher.witness().into_iter()).await;
        outcome
    }

    async fn run_watched(&self, watcher: &mut Watcher, proposal: &Proposal) -> Result<()> {
        self.mark_what_stays_partial(proposal).await?;
        let mut refill = self.refill(&proposal.reading).await?;
        for (bucket, recount) in &proposal.recount.buckets {
            self.swap(watcher.shards().len() == 1, *bucket, recount, &mut refill).await?;
            // The mark may also be that of an earlier rebuild, which was cut short.
            let times = self.counter.times(*bucket);
            self.change_receipts(|receipts| receipts.swapping.retain(|other| *other != times)).await?;
        }
        let mut receipt = Receipt::new(&proposal.reading, true, self.whole_feeds(proposal));
        receipt.nothing_before = proposal.nothing_before;
        receipt.is_from_files = proposal.is_from_files;
        receipt.file(self.link, Some(watcher), &self.counter.name).await?;
        self.change_receipts(|receipts| {
            for verdict in proposal.verdicts.iter().filter(|verdict| verdict.basis == Basis::Whole) {
                let bucket = self.as_stored(verdict.bucket);
                receipts.forced.retain(|forced| *forced != bucket);
            }
        })
        .await
    }

    /// Before the swap, which makes a deleted key again, and may be forced to take right elements away.
    async fn mark_what_stays_partial(&self, proposal: &Proposal) -> Result<()> {
        if proposal.is_indexed && proposal.verdicts.iter().any(|verdict| verdict.basis != Basis::Whole) {
            note_deleted_keys(self.link, self.declared).await?;
        }
        self.change_receipts(|receipts| {
            for verdict in &proposal.verdicts {
                let bucket = self.as_stored(verdict.bucket);
                if verdict.basis == Basis::Partial && verdict.shrinks.is_some() && !receipts.forced.contains(&bucket) {
                    receipts.forced.push(bucket);
                }
            }
        })
        .await
    }

    fn as_stored(&self, bucket: Bucket) -> (String, Range<i64>) {
        (Series { period: bucket.map(|(period, _)| period), ..Series::ALL_TIME }.name(), self.counter.times(bucket))
    }

    async fn change_receipts(&self, change: impl FnOnce(&mut Receipts)) -> Result<()> {
        let entry = CatalogKey::Receipts(&self.counter.name);
        let stored: Receipts = entry.get(self.link).await?.unwrap_or_default();
        let mut changed = stored.clone();
        change(&mut changed);
        if changed == stored { Ok(()) } else { entry.set(self.link, &changed).await }
    }

    /// For each series, the stretches of time whose buckets are now whole.
    fn whole_feeds(&self, proposal: &Proposal) -> Vec<(u32, Range<i64>)> {
        let mut feeds: Vec<(u32, Range<i64>)> = Vec::new();
        for rollup in self.counter.all_rollups() {
            for verdict in proposal.verdicts.iter().filter(|verdict| verdict.basis == Basis::Whole) {
                let series = Series { period: verdict.bucket.map(|(period, _)| period), rollup };
                let id = feed(&self.counter.name, series, self.declared.selection);
                let times = self.counter.times(verdict.bucket);
                match feeds.last_mut() {
                    Some((last, stretch)) if *last == id && stretch.end >= times.start => stretch.end = times.end,
                    _ => feeds.push((id, times)),
                }
            }
        }
        feeds
    }

    /// It takes in an earlier one that the job may not have acted on.
    async fn refill(&self, reading: &InputRead) -> Result<Refill> {
        let mut refill = Refill { id: 0, from: reading.ends.clone() };
        let Some(progress) = JobProgress::of(self.link, self.job).await? else { return Ok(refill) };
        let Some(earlier) = &progress.refill else { return Ok(refill) };
        refill.id = earlier.id;
        if progress.awaits_refill() || progress.record.is_alive(now()) && now() - earlier.id < REFILL_DELAY {
            for (partition, from) in &mut refill.from {
                *from = earlier.from.get(partition).copied().unwrap_or(0).min(*from);
            }
        }
        Ok(refill)
    }

    async fn swap(
        &self,
        is_one_server: bool,
        bucket: Bucket,
        recount: &BucketRecount,
        refill: &mut Refill,
    ) -> Result<()> {
        let link = self.link;
        if recount.keys.is_empty() {
            return Ok(());
        }
        let expires_at = match bucket {
            Some((period, start)) => self.counter.expiry(period, start),
            None => self.counter.ttl.of(None).map(|ttl| now() + ttl),
        };
        let (mut replacements, mut index_writes, index) = (Vec::new(), Vec::new(), Index::of(self.counter));
        for (by, key) in &recount.keys {
            replacements.push(Replacement { key: self.counter.key(by, bucket), contents: &key.counted, expires_at });
            if self.counter.can_be_indexed() && self.counter.is_exact {
                index_writes.push(index.emptying(bucket, by, key.counted.is_empty()));
            }
        }
        if self.counter.can_be_indexed() {
            index_writes.extend(index.additions(replacements.iter().map(|one| one.key.as_slice())));
        }
        let entry = CatalogKey::Refill(self.job);
        let mut next_refill = || {
            refill.id = now().max(refill.id + 1);
            Request::for_key(entry.key()).with(&entry.set_command(refill))
        };
        let size: usize = replacements.iter().map(|one| one.contents.bytes()).sum();
        if is_one_server && replacements.len() <= TRANSACTION_KEYS && size <= TRANSACTION_BYTES {
            let mut transaction = Request::default().with(&redis::cmd("MULTI"));
            for command in replacements.iter().flat_map(Replacement::commands) {
                transaction = transaction.with(&command);
            }
            index_writes.iter().chain([&next_refill()]).for_each(|write| transaction.append(write));
            return send_all(link, &[transaction.with(&redis::cmd("EXEC"))]).await;
        }
        let times = self.counter.times(bucket);
        self.change_receipts(|receipts| receipts.swapping.push(times)).await?;
        replace_each(link, &replacements).await?;
        send_all(link, &index_writes).await?;
        send_all(link, &[next_refill()]).await
    }
}
