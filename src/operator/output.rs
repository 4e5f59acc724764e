//! What a worker makes of its records: items for each outlet, and the records that failed.

use std::ops::Range;

use crate::expr::Fault;
use crate::sink::hyperloglog::Buckets;
use crate::telemetry::Skips;

/// The origin of a result that many records made.
pub const NO_MESSAGE: u32 = u32::MAX;
/// Nested `flatmap`s multiply, and one message must not take all the memory.
const MAX_ITEMS_PER_RECORD: u32 = 1 << 21;
const MAX_BYTES_PER_RECORD: usize = 1 << 27;

/// One write, line or record on its way to a sink or a later stage. The outlet gives `mark` and `time` their meaning.
#[derive(Debug, Clone, Default)]
pub struct Item {
    /// Of the input that made it, by which the shards' items are put back in order.
    pub order: u64,
    /// Its message's place in the batch.
    pub origin: u32,
    pub mark: u32,
    pub time: i64,
    pub place: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Items {
    pub bytes: Vec<u8>,
    pub index: Vec<Item>,
}

impl Items {
    pub fn iter(&self) -> impl Iterator<Item = (&Item, &[u8])> {
        self.index.iter().map(|item| (item, &self.bytes[item.place.clone()]))
    }

    #[inline]
    pub fn push(&mut self, item: Item, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.index.push(Item { place: start..self.bytes.len(), ..item });
    }

    /// Takes back bytes that were written for an item that then came to nothing.
    pub fn drop_unfinished(&mut self) {
        self.bytes.truncate(self.index.last().map_or(0, |item| item.place.end));
    }

    pub fn append(&mut self, other: Items) {
        if self.index.is_empty() {
            *self = other;
            return;
        }
        let shift = self.bytes.len();
        self.bytes.extend(other.bytes);
        let shifted = |item: Item| Item { place: item.place.start + shift..item.place.end + shift, ..item };
        self.index.extend(other.index.into_iter().map(shifted));
    }
}

#[derive(Debug)]
pub struct Bad {
    pub origin: u32,
    pub fault: Fault,
    /// As JSON, where there is no message to show for it.
    pub result: Vec<u8>,
}

pub struct Output {
    pub outlets: Vec<Items>,
    pub bad: Vec<Bad>,
    pub skips: Skips,
    /// Milliseconds since 1970, when the work began.
    pub now: i64,
    pub shard: u32,
    /// The current record's window, or why it has none.
    pub window: Result<i64, Fault>,
    /// For each named counter, the buckets of the last hour that it met.
    pub buckets: Vec<Buckets>,
    order: u64,
    origin: u32,
    items_emitted: u32,
    bytes_emitted: usize,
}

impl Output {
    pub fn new(outlets: usize, shard: usize) -> Self {
        let outlets = std::iter::repeat_with(Items::default).take(outlets).collect();
        let (now, bad, skips) = (jiff::Timestamp::now().as_millisecond(), Vec::new(), Skips::default());
        Self {
            outlets,
            bad,
            skips,
            now,
            shard: shard as u32,
            window: Ok(0),
            buckets: Vec::new(),
            order: 0,
            origin: 0,
            items_emitted: 0,
            bytes_emitted: 0,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.outlets.iter().map(|items| items.index.len() * size_of::<Item>() + items.bytes.len()).sum()
    }

    /// Each outlet's items and bytes.
    pub fn sizes(&self) -> Vec<(usize, usize)> {
        self.outlets.iter().map(|items| (items.index.len(), items.bytes.len())).collect()
    }

    /// For a little more than an earlier output's sizes, so that it need not be copied as it grows.
    pub fn with_room(mut self, sizes: &[(usize, usize)]) -> Self {
        for (outlet, (items, bytes)) in self.outlets.iter_mut().zip(sizes) {
            outlet.index.reserve(items + items / 8);
            outlet.bytes.reserve(bytes + bytes / 8);
        }
        self
    }

    /// What is emitted from now on comes from this input, and is kept or taken back together.
    #[inline]
    pub fn begin(&mut self, order: u64, origin: u32) {
        (self.order, self.origin, self.items_emitted, self.bytes_emitted) = (order, origin, 0, 0);
    }

    #[inline]
    pub fn emit(&mut self, outlet: usize, mark: u32, time: i64, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), Fault> {
        let bytes = &mut self.outlets[outlet].bytes;
        let start = bytes.len();
        write(bytes);
        self.finish_item(outlet, start, mark, time)
    }

    /// Makes an item of the outlet's bytes from `start` on.
    #[inline(always)]
    pub fn finish_item(&mut self, outlet: usize, start: usize, mark: u32, time: i64) -> Result<(), Fault> {
        let items = &mut self.outlets[outlet];
        items.index.push(Item { order: self.order, origin: self.origin, mark, time, place: start..items.bytes.len() });
        self.items_emitted += 1;
        self.bytes_emitted += items.bytes.len() - start;
        if self.origin != NO_MESSAGE
            && (self.items_emitted > MAX_ITEMS_PER_RECORD || self.bytes_emitted > MAX_BYTES_PER_RECORD)
        {
            return Err(too_much());
        }
        Ok(())
    }

    pub fn take_back(&mut self) {
        for items in &mut self.outlets {
            while items.index.pop_if(|item| item.order == self.order).is_some() {}
            items.drop_unfinished();
        }
    }

    pub fn reject(&mut self, fault: Fault, result: Vec<u8>) {
        self.take_back();
        self.bad.push(Bad { origin: self.origin, fault, result });
    }
}

#[cold]
fn too_much() -> Fault {
    Fault::new(format!(
        "the message makes more than {MAX_ITEMS_PER_RECORD} writes or {} MiB",
        MAX_BYTES_PER_RECORD >> 20
    ))
}
