//! A pass's reader, state and sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::log::Record;
use super::oracle::WindowResult;
use super::redis::Write;
use super::scenario::{Safeguard, TTL, log_of, window_of};
use super::schedule::World;
use crate::engine::batch::Expiry;
use crate::progress::{
    BatchId, Delivery, Fingerprint, Lives, Offset, Outline, Position, Purpose, Reach, Read, ReadId, Results, Segment,
    Stamp, TicketId, Window,
};

pub struct Pass {
    purpose: Purpose,
    pub cursors: BTreeMap<ReadId, Cursor>,
    /// None for a message that its read skips.
    pub batches: BTreeMap<BatchId, Vec<Option<Record>>>,
    state: BTreeMap<(i64, u16), WindowResult>,
    /// With the writes that each still waits for.
    pub tickets: Vec<(TicketId, Vec<Write>)>,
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
    pub fn new(purpose: Purpose, lives: &mut Lives) -> Self {
        if let Purpose::FindLiving { as_of, forgets_earlier } = purpose {
            if forgets_earlier {
                *lives = Lives::default();
            }
            lives.move_on_to(as_of);
        }
        Self {
            purpose,
            cursors: BTreeMap::new(),
            batches: BTreeMap::new(),
            state: BTreeMap::new(),
            tickets: Vec::new(),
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
            let (first, reach) = (records.len(), cursor.reach);
            let (mut offsets, mut deleted) = (Vec::new(), 0);
            if cursor.is_stopped {
                cursor.reach = Reach::Stopped;
            } else if !is_waiting {
                deleted = cursor.pass_trimmed_entries(world);
                offsets = cursor.take_in_order(world);
            }
            for offset in offsets {
                let (record, offset) = (world.logs[log].records[offset], offset as Offset);
                records.push(Some(record).filter(|_| !cursor.read.skipped.iter().any(|skip| skip.contains(&offset))));
                batch.stamps.push(Stamp {
                    offset,
                    arrival: Some(record.arrival),
                    time: Some(record.time),
                    window: Some(window_of(record.time)),
                    more_windows: Vec::new(),
                });
            }
            if records.len() > first || cursor.reach != reach || deleted > 0 {
                let messages = first..records.len();
                batch.segments.push(Segment {
                    read: cursor.read.id,
                    messages,
                    first: None,
                    after: cursor.next,
                    reach: cursor.reach,
                    deleted,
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

    pub fn deliver(&mut self, delivery: &Delivery, lives: &mut Lives, world: &World) -> Result<Vec<Write>, TooOld> {
        let mut writes = Vec::new();
        for message in delivery.messages.clone() {
            let Some(record) = self.batches[&delivery.batch][message] else { continue };
            let window = window_of(record.time).id;
            if world.scenario.windows.is_none() {
                let expiry = self.expiry(&record, lives, world)?.filter(|_| self.writes_to(record.key));
                writes.extend(expiry.map(|expiry| Write { key: record.key, element: record.id, expiry }));
            } else if !delivery.left_out.contains(&(message, window)) {
                self.state.entry((window, record.key)).or_default().add(&record);
            }
        }
        Ok(writes)
    }

    pub fn close(&mut self, window: Window, results: Results) -> Vec<Write> {
        let closed: Vec<_> = self.state.extract_if(.., |(id, _), _| *id == window.id).collect();
        let write = |((_, key), result): (_, WindowResult)| Write { key, element: result.0, expiry: Expiry::Never };
        closed.into_iter().map(write).filter(|write| results != Results::Discard && self.writes_to(write.key)).collect()
    }

    fn writes_to(&self, key: u16) -> bool {
        match &self.purpose {
            Purpose::Live => true,
            Purpose::Repair { slots, .. } => slots[0].contains(key),
            Purpose::FindLiving { .. } | Purpose::TraceLives => false,
        }
    }

    /// None where the record is not to be written.
    fn expiry(&self, record: &Record, lives: &mut Lives, world: &World) -> Result<Option<Expiry>, TooOld> {
        let (key, span) = (record.key.to_le_bytes(), record.arrival..record.arrival + TTL);
        Ok(match self.purpose {
            _ if !world.scenario.has_ttl => Some(Expiry::Never),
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
        if next > until {
            self.reach = Reach::Ended;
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
