//! A pass's reader, state and sink.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::job::{Job, bucket_of};
use super::log::Record;
use super::oracle::WindowResult;
use super::redis::{Key, Write};
use super::scenario::{Safeguard, TTL, log_of, window_of};
use super::schedule::World;
use super::totals::{self, Adding, TotalsSink};
use crate::coverage::{Arrivals, Reason, Tally, Times};
use crate::engine::batch::Expiry;
use crate::progress::{
    BatchId, Delivery, Fingerprint, Lives, Offset, Outline, Position, Purpose, Reach, Read, ReadId, Results, Segment,
    Stamp, Summary, TicketId, Window,
};

pub struct Pass {
    purpose: Purpose,
    job: Job,
    /// The `$timestamp`s that it is to count.
    times: Times,
    pub cursors: BTreeMap<ReadId, Cursor>,
    pub batches: BTreeMap<BatchId, Vec<Message>>,
    /// In the order of reading, each with the time at which the workers will be through it.
    pub in_work: VecDeque<(i64, Outline)>,
    state: BTreeMap<(i64, u16), WindowResult>,
    pub tickets: Vec<(TicketId, Delivered)>,
    pub totals: TotalsSink,
}

pub struct Message {
    read: Arc<Read>,
    offset: Offset,
    record: Record,
}

#[derive(Default)]
pub struct Delivered {
    /// Those that its ticket still waits for.
    pub writes: Vec<Write>,
    pub additions: Vec<Adding>,
    pub summaries: Vec<Summary>,
}

pub struct Cursor {
    read: Arc<Read>,
    next: Position,
    reach: Reach,
    expected: Option<Fingerprint>,
    /// How many of the log's cuts came before the read.
    cuts: usize,
    pub is_paused: bool,
    pub is_stopped: bool,
}

pub struct TooOld;

impl Pass {
    pub fn new(purpose: Purpose, job: Job, times: Times, lives: &mut Lives) -> Self {
        if let Purpose::FindLiving { as_of, forgets_earlier } = purpose {
            if forgets_earlier {
                *lives = Lives::default();
            }
            lives.move_on_to(as_of);
        }
        Self {
            purpose,
            job,
            times,
            cursors: BTreeMap::new(),
            batches: BTreeMap::new(),
            in_work: VecDeque::new(),
            state: BTreeMap::new(),
            tickets: Vec::new(),
            totals: TotalsSink::default(),
        }
    }

    pub fn start(&mut self, read: Arc<Read>, world: &World) {
        let cursor = Cursor {
            next: Position { window: None, ..read.from },
            reach: Reach::Behind,
            expected: read.from.last.filter(|_| world.has(Safeguard::Fingerprint)),
            cuts: world.logs[log_of(&read.partition)].cuts.len(),
            is_paused: false,
            is_stopped: false,
            read,
        };
        self.cursors.insert(cursor.read.id, cursor);
    }

    /// None where there is nothing to tell.
    pub fn read(&mut self, id: BatchId, world: &mut World) -> Option<Outline> {
        let mut batch = Outline { id, segments: Vec::new(), stamps: Vec::new() };
        let mut records = Vec::new();
        for cursor in self.cursors.values_mut() {
            let log = log_of(&cursor.read.partition);
            let is_waiting = cursor.is_paused || world.logs[log].away_until > world.now || world.random.u8(..3) == 0;
            let (first, before, reach) = (records.len(), cursor.next, cursor.reach);
            let (mut offsets, mut deleted) = (Vec::new(), 0);
            if cursor.is_stopped {
                cursor.reach = Reach::Stopped;
            } else if !is_waiting {
                deleted = cursor.pass_trimmed_entries(world);
                offsets = cursor.take_in_order(world);
            }
            offsets.retain(|offset| {
                !world.logs[log].records[*offset].is_compacted || !world.has(Safeguard::AbsentOffsets)
            });
            for offset in offsets {
                let (record, offset) = (world.logs[log].records[offset], offset as Offset);
                records.push(Message { read: Arc::clone(&cursor.read), offset, record });
                batch.stamps.push(Stamp {
                    offset,
                    arrival: Some(record.arrival),
                    time: Some(record.time),
                    window: Some(window_of(record.time)),
                    more_windows: Vec::new(),
                });
            }
            if cursor.next != before || cursor.reach != reach || deleted > 0 {
                let messages = first..records.len();
                batch.segments.push(Segment {
                    read: cursor.read.id,
                    messages,
                    first: records.get(first).map(|message: &Message| message.offset),
                    after: cursor.next,
                    reach: cursor.reach,
                    deleted,
                    is_thinned: false,
                });
            }
        }
        self.cursors.retain(|_, cursor| !cursor.reach.is_final());
        if batch.segments.is_empty() {
            return None;
        }
        self.batches.insert(id, records);
        Some(batch)
    }

    pub fn deliver(&mut self, delivery: &Delivery, lives: &mut Lives, world: &World) -> Result<Delivered, TooOld> {
        let (mut delivered, mut flush) = (Delivered::default(), totals::Flush::default());
        for place in delivery.messages.clone() {
            let message = &self.batches[&delivery.batch][place];
            let (record, window) = (message.record, window_of(message.record.time).id);
            let summary = self.summarize(message, world);
            let is_counted = !summary.is_skipped && self.left_out(&record).is_none() && !record.is_compacted;
            if world.scenario.has_totals {
                self.totals.follow(&message.read, &summary, world);
            }
            delivered.summaries.push(summary);
            if is_counted && world.scenario.windows.is_none() {
                for counter in self.job.counters().filter(|counter| self.job.selects(*counter, &record)) {
                    let is_target = message.read.writes(counter, record.key) || !world.has(Safeguard::RepairTargets);
                    let expiry = self
                        .expiry(counter, &record, lives, world)?
                        .filter(|_| self.writes_to(record.key) && is_target);
                    let bucket = if world.scenario.is_plain() { bucket_of(record.time).start } else { 0 };
                    let key = Key { slot: record.key, counter, bucket };
                    match expiry.map(|expiry| Write { key, element: record.id, expiry }) {
                        Some(write) if world.scenario.has_totals => {
                            self.totals.add(write, message.read.id, message.offset, &mut flush)
                        }
                        write => delivered.writes.extend(write),
                    }
                }
            } else if is_counted && !delivery.left_out.contains(&(place, window)) {
                self.state.entry((window, record.key)).or_default().add(&record);
            }
        }
        delivered.additions = self.totals.flush(flush, &self.job);
        Ok(delivered)
    }

    fn left_out(&self, record: &Record) -> Option<Reason> {
        let is_unread = (!self.job.finds_element(record)).then_some(Reason::NoElement);
        record.is_bad.then_some(Reason::Bad).or(is_unread)
    }

    /// Unlike the engine, it dates the records that a filter leaves out too. The guarantee excepts those.
    fn summarize(&self, Message { read, offset, record }: &Message, world: &World) -> Summary {
        let (offsets, arrivals) = (*offset..offset + 1, Arrivals(record.arrival, record.arrival));
        let is_skipped = read.skipped.iter().any(|skip| skip.contains(offset)) || !self.times.contains(&record.arrival);
        let (skew, tallies) = Default::default();
        let mut summary = Summary {
            read: read.id,
            offsets,
            messages: 1,
            is_skipped,
            arrivals,
            first_arrival: record.arrival,
            skew,
            tallies,
        };
        let time = if world.has(Safeguard::Lead) { record.time } else { record.time.min(record.arrival) };
        // The latest that such a record is dated, since a record that was never read may be.
        let latest = if world.has(Safeguard::Lead) { record.arrival + world.scenario.lead } else { time };
        [time, latest].iter().for_each(|time| summary.skew.note(1, arrivals, &(*time..time + 1)));
        for counter in self.job.counters().filter(|counter| self.job.selects(*counter, record)) {
            let mut tally = Tally { times: bucket_of(record.time), ..Tally::default() };
            match self.left_out(record) {
                Some(reason) => tally.note_left_out(reason, 1, &summary.offsets),
                None => tally.note_counted(1),
            }
            summary.tallies.push(counter, &tally);
        }
        summary
    }

    pub fn close(&mut self, window: Window, results: Results) -> Delivered {
        let closed: Vec<_> = self.state.extract_if(.., |(id, _), _| *id == window.id).collect();
        let write = |((_, slot), result): (_, WindowResult)| Write {
            key: Key { slot, counter: 0, bucket: 0 },
            element: result.0,
            expiry: Expiry::Never,
        };
        let writes =
            closed.into_iter().map(write).filter(|write| results != Results::Discard && self.writes_to(write.key.slot));
        Delivered { writes: writes.collect(), ..Delivered::default() }
    }

    fn writes_to(&self, key: u16) -> bool {
        match &self.purpose {
            Purpose::Live => true,
            Purpose::Repair { slots, .. } => slots[0].contains(key),
            Purpose::FindLiving { .. } | Purpose::TraceLives => false,
        }
    }

    /// None where the record is not to be written.
    fn expiry(
        &self,
        counter: u32,
        record: &Record,
        lives: &mut Lives,
        world: &World,
    ) -> Result<Option<Expiry>, TooOld> {
        let (key, span) = (record.key.to_le_bytes(), record.arrival..record.arrival + TTL);
        Ok(match self.purpose {
            _ if self.job.has_expired(counter, &bucket_of(record.time), world.now) => None,
            _ if !world.scenario.has_ttl => {
                Some(self.job.ttl_of(counter).map_or(Expiry::Never, |ttl| Expiry::At(bucket_of(record.time).end + ttl)))
            }
            Purpose::Live => Some(Expiry::After(TTL)),
            Purpose::Repair { .. } if !world.has(Safeguard::Lives) => Some(Expiry::After(TTL)),
            Purpose::Repair { knows_lives: true, .. } => lives.expiry(&key, span).map(Expiry::NotBefore),
            Purpose::Repair { .. } if span.end - world.now <= TTL / 4 => return Err(TooOld),
            Purpose::Repair { .. } => Some(Expiry::NotBefore(span.end)),
            Purpose::FindLiving { .. } => {
                lives.find(&key, span);
                None
            }
            Purpose::TraceLives => {
                lives.trace(&key, span);
                None
            }
        })
    }
}

impl Cursor {
    /// Gives how many. A stream's reader goes on past them, where Kafka's is out of range.
    fn pass_trimmed_entries(&mut self, world: &World) -> u64 {
        let (log, next) = (&world.logs[log_of(&self.read.partition)], self.next.offset);
        let first = (log.first as Offset).min(self.read.until.unwrap_or(Offset::MAX));
        if !log.is_stream || first <= next {
            return 0;
        }
        self.next = log.position(first as usize);
        (first - next) as u64
    }

    fn take_in_order(&mut self, world: &mut World) -> Vec<usize> {
        let (log, next) = (&world.logs[log_of(&self.read.partition)], self.next.offset as usize);
        let until = self.read.until.map_or(usize::MAX, |until| until as usize);
        let is_replaced = |last: Fingerprint| log.fingerprint(last.offset as usize).is_some_and(|found| found != last);
        let is_of_another_topic = !log.is_stream && self.read.life.id.is_some_and(|id| id != log.identity);
        if next > until {
            self.reach = Reach::Ended;
        } else if is_of_another_topic && world.scenario.has_totals && world.has(Safeguard::TopicCheck) {
            self.reach = Reach::OutOfRange;
        } else if log.cuts[self.cuts..].iter().any(|cut| *cut < next) || self.expected.take().is_some_and(is_replaced) {
            self.reach = Reach::Rewritten;
        } else if next == until {
            self.reach = Reach::Ended;
        } else if next < log.first || next > log.end() {
            self.reach = Reach::OutOfRange;
        }
        if self.reach.is_final() {
            return Vec::new();
        }
        let end = (next + world.random.usize(1..5)).min(log.end()).min(until);
        let last = if end > next { log.fingerprint(end - 1) } else { self.next.last };
        self.cuts = log.cuts.len();
        self.next = Position { last, ..log.position(end) };
        self.reach = match end {
            _ if end == until => Reach::Ended,
            _ if end == log.end() => Reach::CaughtUp,
            _ => Reach::Behind,
        };
        (next..end).collect()
    }
}
