//! Replaces a counter's buckets with ones that were counted anew, in memory.
//!
//! The live job goes on meanwhile, so a swap overwrites what it wrote after the recount's end. Each swap therefore also
//! stores a refill, which has the job count those records again, even if the rebuild is killed.

mod recounted;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use jiff::civil::DateTime;

use crate::clients::redis::{Link, Request};
use crate::coverage::{Cause, Coverage};
use crate::progress::Refill;
use crate::query::find_keys;
use crate::runtime::error::{Error, Result};
use crate::store::catalog::{
    CounterRecord, Declared, Definition, Entry, Reading, Receipt, Receipts, Standing, Tracking, admit, feed, now,
    send_all,
};
use crate::store::index::Index;
use crate::store::layout::includes;
use crate::store::layout::{Bucket, NamedCounter, Period, Series};
use crate::store::watch::{self, Opened, Watcher};
use recounted::Recounted;

/// Redis serves nobody else during a transaction. A larger bucket is swapped key by key, and marked meanwhile.
const TRANSACTION_KEYS: usize = 10_000;
const TRANSACTION_BYTES: usize = 32 << 20;
const MAX_BUCKETS: usize = 20_000;
/// A running job has seen a refill that is this old.
const REFILL_DELAY: i64 = 60_000;

/// The sketches of the buckets that are being rebuilt, by their keys' `by` parts.
pub struct Recount {
    counter: NamedCounter,
    buckets: BTreeMap<Bucket, HashMap<Vec<u8>, Recounted>>,
    /// Each bucket by its label, since parsing one for each element would be slow.
    labels: HashMap<Vec<u8>, Bucket>,
    /// The label of the range's first bucket in each period, and whether any record is from before those.
    first_labels: Vec<Vec<u8>>,
    has_earlier: bool,
    memory: usize,
    memory_limit: usize,
}

pub struct Rebuild {
    definition: Definition,
    declared: Declared,
    counter: NamedCounter,
    /// On the counter's clock. None for a counter with no buckets.
    range: Option<Range<DateTime>>,
    /// Whether it reads files, which may have only the range's records.
    has_only_the_range: bool,
}

impl Recount {
    pub fn add(&mut self, key: &[u8], element: &[u8]) {
        let Some((parts, label)) = self.counter.split_label(key) else { return };
        self.has_earlier |= self.first_labels.iter().any(|first| label.len() == first.len() && *label < **first);
        let sketches = self.labels.get(label).and_then(|bucket| self.buckets.get_mut(bucket));
        let Some(sketches) = sketches.filter(|_| self.memory <= self.memory_limit) else { return };
        match sketches.get_mut(parts) {
            Some(sketch) => self.memory += sketch.add(element),
            None => {
                let empty = Recounted::empty(&self.counter);
                self.memory += 2 * key.len() + sketches.entry(parts.into()).or_insert(empty).add(element);
            }
        }
    }
}

impl Rebuild {
    pub fn new(
        definition: Definition,
        declared: Declared,
        range: Option<Range<DateTime>>,
        has_only_the_range: bool,
    ) -> Result<Self> {
        let counter = declared.layout.clone().expect("a named counter");
        match (counter.every.first(), &range) {
            (None, None) => {}
            (None, Some(_)) => {
                return Err(Error::job(format!("{} counts for all time, so it takes no --from or --to", counter.name)));
            }
            (Some(_), None) => return Err(Error::job("say which buckets to rebuild, with --from and --to")),
            (Some(finest), Some(range)) if [range.start, range.end].iter().any(|time| finest.start(*time) != *time) => {
                return Err(Error::job(format!("{} is kept by {}; give whole ones", counter.name, finest.name())));
            }
            (Some(_), Some(_)) => {}
        }
        Ok(Self { definition, declared, counter, range, has_only_the_range })
    }

    /// Every bucket that the range touches, but for those that have expired.
    pub fn recount(&self, memory_limit: usize) -> Result<Recount> {
        let now = now();
        let mut buckets: Vec<Bucket> = self.range.is_none().then_some(None).into_iter().collect();
        for (period, range) in self.counter.every.iter().zip(self.range.iter().cycle()) {
            let all = period.starts(range).map(|start| Some((*period, start)));
            buckets.extend(all.filter(|bucket| !self.counter.has_expired(*bucket, now)).take(MAX_BUCKETS + 1));
        }
        if buckets.len() > MAX_BUCKETS {
            return Err(Error::job(format!("that takes more than {MAX_BUCKETS} buckets; rebuild a shorter range")));
        }
        let label =
            |bucket: &Bucket| bucket.map_or(Vec::new(), |(period, start)| period.label(start).as_bytes().into());
        Ok(Recount {
            counter: self.counter.clone(),
            labels: buckets.iter().map(|bucket| (label(bucket), *bucket)).collect(),
            buckets: buckets.into_iter().map(|bucket| (bucket, HashMap::new())).collect(),
            first_labels: self
                .range
                .iter()
                .flat_map(|range| self.counter.every.iter().map(|period| label(&Some((*period, range.start)))))
                .collect(),
            has_earlier: false,
            memory: 0,
            memory_limit,
        })
    }

    /// Refuses what would do harm. Gives where the job stands, for a recount that does not read the job's own source.
    pub async fn check(&self, link: &Link) -> Result<BTreeMap<String, crate::progress::Offset>> {
        let (job, name) = (&self.definition.job, &self.counter.name);
        let record: Option<CounterRecord> = Entry::Counter(name).get(link).await?;
        let Some((record, standing)) = record.zip(Standing::of(link, job).await?) else {
            return Err(Error::job(format!("Redis has no record of {name}; run the job first")));
        };
        admit(job, &self.declared, &record)?;
        if record.owners.len() > 1 {
            return Err(Error::job(format!("{name} is shared, and a rebuild would drop the other jobs' counts")));
        }
        if record.owners.get(job).is_some_and(|owner| owner.selection != self.declared.selection) {
            return Err(Error::job(format!("the job last counted other records for {name}; deploy this file first")));
        }
        if standing.record.is_alive(now()) {
            let running: Vec<u32> =
                Entry::Definition(job, standing.record.definition).get(link).await?.unwrap_or_default();
            if !self.declared.feeds().iter().all(|feed| running.contains(feed)) {
                return Err(Error::job(format!("the running job counts {name} differently; deploy this file first")));
            }
            if standing.record.tracking != Tracking::Markers {
                return Err(Error::job(
                    "the job is running with no recovery, and so would lose records; stop it first",
                ));
            }
        }
        let mut ends = BTreeMap::new();
        for (partition, marker) in standing.each_marker() {
            let end = ends.entry(partition.clone()).or_insert(marker.end.offset);
            *end = marker.end.offset.min(*end);
        }
        Ok(ends)
    }

    /// Gives how many buckets and keys it has replaced.
    pub async fn swap_in(&self, link: Arc<Link>, mut recount: Recount, reading: &Reading) -> Result<(usize, usize)> {
        if recount.memory > recount.memory_limit {
            return Err(Error::runtime("the recount takes more than `state.max-bytes`; rebuild a shorter range"));
        }
        if self.has_only_the_range && recount.memory == 0 {
            return Err(Error::job("the input has no record that counts in those buckets, so nothing is changed"));
        }
        self.check(&link).await?;
        let reading = &reading.clone().by_markers(Standing::of(&link, &self.definition.job).await?.as_ref());
        let mut watcher = match Watcher::open(Arc::clone(&link), self.definition.sink, 0).await? {
            Opened::Watching(watcher) => watcher,
            Opened::Refused(refusal) => {
                return Err(Error::runtime(format!(
                    "a rebuild needs what recovery does, and Redis answered {refusal}"
                )));
            }
        };
        let outcome = self.swap_watched(&link, &mut watcher, &mut recount, reading).await;
        watch::delete(&link, watcher.witness().into_iter()).await;
        outcome
    }

    async fn swap_watched(
        &self,
        link: &Arc<Link>,
        watcher: &mut Watcher,
        recount: &mut Recount,
        reading: &Reading,
    ) -> Result<(usize, usize)> {
        let (_, coverage) =
            crate::query::stored_counter(link, &self.definition.job, &self.declared, &self.counter.name).await?;
        let read = match &self.range {
            Some(range) if self.has_only_the_range => {
                self.counter.instant(range.start)..self.counter.instant(range.end)
            }
            _ => reading.whole(),
        };
        let mut still_mixed = Vec::new();
        for (bucket, sketches) in &mut recount.buckets {
            if !includes(&read, &self.counter.times(*bucket))
                && !self.add_finer(link, *bucket, sketches, &coverage, &read).await?
            {
                still_mixed.push(*bucket);
            }
        }
        let wanted = recount.buckets.keys().copied().collect();
        let mut stored = find_keys(link, &self.counter, &coverage, &wanted).await?;
        let mut refill = self.refill(link, reading).await?;
        let (mut feeds, mut keys) = (BTreeMap::<u32, Range<i64>>::new(), 0);
        for (bucket, sketches) in &mut recount.buckets {
            // An emptied key stays, since the live job would not index it a second time.
            for key in stored.remove(bucket).into_iter().flatten() {
                sketches
                    .entry(self.counter.split(&key).map(|(parts, _)| parts.into()).unwrap_or_default())
                    .or_insert(Recounted::empty(&self.counter));
            }
            self.swap(link, watcher.shards().len() == 1, *bucket, sketches, &mut refill).await?;
            keys += std::mem::take(sketches).len();
            let times = self.counter.times(*bucket);
            for rollup in self.counter.all_rollups().filter(|_| !still_mixed.contains(bucket)) {
                let series = Series { period: bucket.map(|(period, _)| period), rollup };
                let feed = feed(&self.counter.name, series, self.declared.selection);
                feeds.entry(feed).or_insert(times.clone()).end = times.end;
            }
        }
        let mut receipt = Receipt::new(reading, true, feeds.into_iter().collect());
        let is_first = read.start == i64::MIN && !recount.has_earlier;
        receipt.nothing_before =
            self.range.as_ref().filter(|_| is_first).map(|range| self.counter.instant(range.start));
        receipt.file(link, Some(watcher), &self.counter.name).await?;
        Ok((recount.buckets.len(), keys))
    }

    /// A month that reaches back past the source's oldest record takes its earlier days from Redis. False where
    /// those were counted under an earlier selection of records.
    async fn add_finer(
        &self,
        link: &Arc<Link>,
        bucket: Bucket,
        sketches: &mut HashMap<Vec<u8>, Recounted>,
        coverage: &Coverage,
        read: &Range<i64>,
    ) -> Result<bool> {
        let key = String::from_utf8_lossy(&self.counter.key(b"", bucket)).into_owned();
        let refusal = || match jiff::Timestamp::from_millisecond(read.start.saturating_sub(1)) {
            Ok(oldest) if !self.has_only_the_range => Error::job(format!(
                "the source has deleted records from before {oldest}, and {key} would lose them; nothing is changed, so \
                 rebuild a later range, or give the records with --input"
            )),
            _ => Error::job(format!(
                "{key} reaches outside the range, where its finer buckets are not whole; nothing is changed, so widen the range"
            )),
        };
        let (Some((period, start)), Some(range)) = (bucket, &self.range) else { return Err(refusal()) };
        let lasts = |finer: &Period| !self.counter.has_expired(Some((*finer, finer.start(start))), now());
        let finest = self.counter.every.iter().copied().find(lasts).unwrap_or(period);
        let mut finer: Vec<Bucket> =
            finest.starts(&(start..period.next(start))).map(|start| Some((finest, start))).collect();
        finer.retain(|finer| !includes(read, &self.counter.times(*finer)));
        let is_sound = |finer: &Bucket| {
            finer.is_some_and(|(_, start)| finest.next(start) <= range.start || range.end <= start)
                && !self.counter.has_expired(*finer, now())
        };
        // What the finer ones lack, the coarser one may have.
        let causes: Vec<_> = finer
            .iter()
            .flat_map(|finer| self.counter.all_rollups().map(move |rollup| (finer, rollup)))
            .flat_map(|(finer, rollup)| {
                coverage.lacks(Series { period: Some(finest), rollup }, self.counter.times(*finer))
            })
            .map(|lack| lack.cause)
            .collect();
        let is_mixed = causes.contains(&Cause::Changed);
        let is_hole = |cause: &Cause| {
            matches!(cause, Cause::Lost | Cause::Expired | Cause::Deleted) || !is_mixed && *cause != Cause::Progress
        };
        if finest == Period::Week || !finer.iter().all(is_sound) || causes.iter().any(is_hole) {
            return Err(refusal());
        }
        let keys: Vec<_> = find_keys(link, &self.counter, coverage, &finer.into_iter().collect())
            .await?
            .into_values()
            .flatten()
            .collect();
        match recounted::add_stored(link, &self.counter, &keys, sketches).await? {
            true => Ok(!is_mixed),
            false => Err(refusal()),
        }
    }

    /// It takes in an earlier one that the job may not have acted on.
    async fn refill(&self, link: &Link, reading: &Reading) -> Result<Refill> {
        let mut refill = Refill { id: 0, from: reading.ends.clone() };
        let Some(standing) = Standing::of(link, &self.definition.job).await? else { return Ok(refill) };
        let Some(earlier) = &standing.refill else { return Ok(refill) };
        refill.id = earlier.id;
        if standing.awaits_refill() || standing.record.is_alive(now()) && now() - earlier.id < REFILL_DELAY {
            for (partition, from) in &mut refill.from {
                *from = earlier.from.get(partition).copied().unwrap_or(0).min(*from);
            }
        }
        Ok(refill)
    }

    async fn swap(
        &self,
        link: &Link,
        is_one_server: bool,
        bucket: Bucket,
        sketches: &HashMap<Vec<u8>, Recounted>,
        refill: &mut Refill,
    ) -> Result<()> {
        if sketches.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = sketches.keys().map(|parts| self.counter.key(parts, bucket)).collect();
        let expiry = match bucket {
            Some((period, start)) => self.counter.expiry(period, start),
            None => self.counter.ttl.of(None).map(|ttl| now() + ttl),
        };
        let size: usize = sketches.values().map(Recounted::bytes).sum();
        let is_small = keys.len() <= TRANSACTION_KEYS && size <= TRANSACTION_BYTES;
        let is_atomic = is_one_server && is_small;
        let mut writes: Vec<_> =
            keys.iter().zip(sketches.values()).flat_map(|(key, own)| own.writes(key, expiry, is_atomic)).collect();
        if self.counter.can_be_indexed() {
            let index = Index::of(&self.counter);
            let sets = sketches.iter().filter(|_| self.counter.is_exact);
            writes.extend(sets.map(|(parts, set)| index.emptying(bucket, parts, set.bytes() == 0)));
            writes.extend(index.additions(keys.iter().map(Vec::as_slice)));
        }
        let entry = Entry::Refill(&self.definition.job);
        let mut next_refill = || {
            refill.id = now().max(refill.id + 1);
            Request::for_key(entry.key()).with(&entry.set_command(refill))
        };
        if is_atomic {
            let mut transaction = Request::default().with(&redis::cmd("MULTI"));
            writes.iter().chain([&next_refill()]).for_each(|write| transaction.append(write));
            return send_all(link, &[transaction.with(&redis::cmd("EXEC"))]).await;
        }
        let mut receipts: Receipts = Entry::Receipts(&self.counter.name).get(link).await?.unwrap_or_default();
        receipts.swapping.push(self.counter.times(bucket));
        Entry::Receipts(&self.counter.name).set(link, &receipts).await?;
        for writes in writes.chunks(64) {
            send_all(link, writes).await?;
        }
        send_all(link, &[next_refill()]).await?;
        receipts.swapping.retain(|times| *times != self.counter.times(bucket));
        Entry::Receipts(&self.counter.name).set(link, &receipts).await
    }
}
