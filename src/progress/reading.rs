//! How events and actions speak of a pass: its reads, their batches, and what is delivered of those.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Offset, Partition, Position};
use crate::clients::slots::Slots;
use crate::coverage::{Arrivals, Skew, Tallies};

/// One reader with its workers, state and sinks. The live job is one pass, and each step of a repair another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PassId(pub u64);

/// One reading of one partition. Reading it again takes a new one, so that late arrivals are known for what they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReadId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TicketId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purpose {
    Live,
    /// Writes only to counters, only to these slots of each sink, and only to keys that would still be alive.
    Repair {
        slots: Vec<Slots>,
        knows_lives: bool,
    },
    /// Writes nothing, and finds the keys that their `ttl` keeps alive at `as_of`. See [`super::Lives`].
    FindLiving {
        as_of: i64,
        forgets_earlier: bool,
    },
    /// Writes nothing, and finds when each of those keys was last born.
    TraceLives,
}

#[derive(Debug, Clone)]
pub struct Read {
    pub id: ReadId,
    pub partition: Partition,
    pub from: Position,
    pub until: Option<Offset>,
    /// Records before this offset were dealt with earlier: they get no `foreach` and no dead letter again.
    pub fresh: Offset,
    /// Records before this offset were first read by an earlier version of the job.
    pub edited: Offset,
    /// Records that are not to be counted.
    pub skipped: Vec<Range<Offset>>,
    /// No [`Summary`] may span one of these, since the shards hold different things on its two sides.
    pub cuts: Vec<Offset>,
    /// Of a repair: the counters to write, each with the slots of its keys that are to be. None is all.
    pub targets: Option<BTreeMap<u32, Slots>>,
    pub life: LogLife,
}

/// What tells a read's offsets from the same offsets of another log.
#[derive(Debug, Clone, Copy, Default)]
pub struct LogLife {
    /// See [`super::Past::log`].
    pub id: Option<u32>,
    /// When the read began.
    pub read_since: i64,
    /// See [`super::Past::rewritten_at`].
    pub rewritten_at: i64,
}

impl Read {
    pub fn writes(&self, counter: u32, slot: u16) -> bool {
        self.targets.as_ref().is_none_or(|targets| targets.get(&counter).is_some_and(|slots| slots.contains(slot)))
    }
}

/// What became of some consecutive messages of one read.
#[derive(Debug, Clone)]
pub struct Summary {
    pub read: ReadId,
    /// From the first message's to just after the last one's.
    pub offsets: Range<Offset>,
    pub messages: u64,
    /// They were not to be counted.
    pub is_skipped: bool,
    pub arrivals: Arrivals,
    /// The latest `$timestamp` of the first few.
    pub first_arrival: i64,
    pub skew: Skew,
    pub tallies: Tallies,
}

/// Of a batch that the workers have been through: where its messages lie, and not what they hold.
#[derive(Debug, Clone)]
pub struct Outline {
    pub id: BatchId,
    pub segments: Vec<Segment>,
    /// One for each message, where the job has a window.
    pub stamps: Vec<Stamp>,
}

/// Consecutive messages of one read. One with none still says how far the read has got.
#[derive(Debug, Clone)]
pub struct Segment {
    pub read: ReadId,
    pub messages: Range<usize>,
    /// The offset of the first.
    pub first: Option<Offset>,
    /// The position once these are counted.
    pub after: Position,
    pub reach: Reach,
    /// Records just before these that the source deleted while they were due to be read.
    pub deleted: u64,
    /// Some of those were from among these, or among the read's earlier ones.
    pub is_thinned: bool,
}

impl Segment {
    /// The position just before one of its messages, whose offset that is.
    pub fn before(&self, message: usize, offset: Offset) -> Position {
        let entries = self.after.entries.map(|entries| entries.saturating_sub((self.messages.end - message) as u64));
        Position { entries, ..Position::at(offset.min(self.after.offset)) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Behind,
    /// There is nothing more for now.
    CaughtUp,
    /// It has got to `until`.
    Ended,
    Stopped,
    /// The position is no longer in the log.
    OutOfRange,
    /// The log no longer has the record that was last read at its offset.
    Rewritten,
}

impl Reach {
    /// Whether the log has changed under the read, so that where to start must be decided again.
    pub fn has_moved(self) -> bool {
        matches!(self, Self::OutOfRange | Self::Rewritten)
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Behind | Self::CaughtUp)
    }
}

/// A message's place in time.
#[derive(Debug, Clone, Default)]
pub struct Stamp {
    pub offset: Offset,
    /// Its `$timestamp`.
    pub arrival: Option<i64>,
    /// The latest event time among its records, filtered or not.
    pub time: Option<i64>,
    /// The window of its first record that reaches an operator with state, and those of any others.
    pub window: Option<Window>,
    pub more_windows: Vec<Window>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// Its start on the local clock.
    pub id: i64,
    /// In milliseconds since 1970.
    pub opens: i64,
    pub ends: i64,
}

#[derive(Debug, Clone)]
pub struct Delivery {
    pub batch: BatchId,
    pub messages: Range<usize>,
    /// Each a message and a window's id: its records for that window stay out of the state.
    pub left_out: Vec<(usize, i64)>,
    /// The messages that meet `window.late`.
    pub late: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Results {
    Write,
    /// They were written before, so they get no `foreach` and no dead letter again.
    Rewrite,
    /// The window may lack records.
    Discard,
}
