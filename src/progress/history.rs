//! Keeps, in each partition's history, what its counts lack for good. Markers carry that to whoever reads the counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Offset, Partition, Past, Position};

/// Commit metadata is small. Past these, the oldest edits are taken as one, and then as of an unknown job.
const MAX_EDITS: usize = 16;
const MAX_JOINED_EDITS: usize = 64;

/// Records that some counts lack. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hole {
    /// They come before this offset. Zero where that is unknown.
    pub offset: Offset,
    /// None of them has a later `$timestamp`.
    pub before: i64,
    /// When it arose.
    pub at: i64,
}

/// The job was changed. Counters that it did not have until then lack the records of the hole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// The digests of the jobs that it was since the edit before.
    pub earlier: Vec<u32>,
    pub hole: Hole,
}

/// How far a partition has been counted, in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Front {
    pub read_up_to: i64,
    /// Under a window, results wait for it to close.
    pub closed: Option<i64>,
    /// The source was known to have more.
    pub is_behind: bool,
    pub is_stopped: bool,
}

/// A rebuild may have overwritten the writes of the records from these offsets on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refill {
    /// A later one has a greater id.
    pub id: i64,
    /// By partition, as users see it named.
    pub from: BTreeMap<String, Offset>,
}

impl Hole {
    pub fn until(before: i64, at: i64) -> Self {
        Self { offset: 0, before, at }
    }
}

impl Position {
    /// The latest `$timestamp` before it, where that is known. A stream's id has one in its upper half.
    pub fn latest_time(&self) -> Option<i64> {
        self.last.map(|last| last.latest).or(Some((self.fresh() >> 64) as i64).filter(|time| *time > 0))
    }
}

impl Past {
    pub fn note_edit(&mut self, earlier: u32, hole: Hole) {
        if self.edits.len() == MAX_EDITS {
            self.join_oldest_edits();
        }
        self.edits.push(Edit { earlier: vec![earlier], hole });
    }

    pub fn join_oldest_edits(&mut self) {
        let oldest = self.edits.remove(0).earlier;
        self.edits[0].earlier.extend(if oldest.len() < MAX_JOINED_EDITS { oldest } else { vec![0] });
    }

    /// Until the record at `offset` has been read, all that is known of the lost ones is that they are in the past.
    pub fn note_loss(&mut self, partition: &Partition, offset: Offset, now: i64) {
        let is_stream = matches!(partition, Partition::Stream(_)) && offset > 0;
        let before = if is_stream { ((offset >> 64) as i64).min(now) } else { now };
        self.lost = Some(match self.lost {
            Some(earlier) if earlier.offset == 0 || offset == 0 => Hole::until(before.max(earlier.before), now),
            Some(earlier) if earlier.offset >= offset => Hole { at: now, ..earlier },
            _ => Hole { offset, before, at: now },
        });
    }
}
