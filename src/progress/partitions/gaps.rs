//! The stretches of one partition whose writes one shard may lack.

use std::ops::Range;

use crate::progress::{Extent, Gap, GapCause, Offset, Position};

/// A marker must stay small. Joining two gaps only repairs more than was needed.
const MAX_GAPS: usize = 8;

/// Gaps of one cause never overlap. Under a window a gap may span no offset, and still lack a window's results.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gaps(Vec<Gap>);

impl Gaps {
    pub fn all(&self) -> &[Gap] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, gap: Gap) {
        let (from, to) = (Position { last: None, ..gap.from }, Position { last: None, ..gap.to });
        if from.offset >= to.fresh() && from.closed() >= to.closed() {
            return;
        }
        self.0.push(Gap { from, to, cause: gap.cause });
        self.0.sort_by_key(|gap| (gap.cause, gap.from.rank()));
        let mut spare = self.0.len().saturating_sub(MAX_GAPS);
        self.0.dedup_by(|later, earlier| {
            let joins = later.cause == earlier.cause && (later.from.offset <= earlier.to.offset || spare > 0);
            if joins {
                spare = spare.saturating_sub(1);
                earlier.to = std::cmp::max_by_key(earlier.to, later.to, Position::rank);
            }
            joins
        });
    }

    pub fn extend(&mut self, other: &Gaps) {
        for gap in &other.0 {
            self.add(*gap);
        }
    }

    /// The records from `start` up to `end` have been written.
    pub fn fill(&mut self, start: Offset, end: Position) {
        for gap in std::mem::take(&mut self.0) {
            // A job that once had a window has it no longer.
            let gap = Gap { from: without_window(gap.from), to: without_window(gap.to), ..gap };
            if gap.to.offset <= start || end.offset <= gap.from.offset {
                self.add(gap);
            } else {
                self.add(Gap { to: Position::at(start), ..gap });
                self.add(Gap { from: end, ..gap });
            }
        }
    }

    /// A repair of windows, which began no later than any of these gaps, has got this far.
    pub fn fill_windows_up_to(&mut self, reached: Position) {
        for gap in &mut self.0 {
            if gap.from.is_behind(&reached) && gap.from.closed() <= reached.closed() {
                gap.from = Position { last: None, ..reached };
            }
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Gap) -> bool) {
        self.0.retain(keep);
    }
}

fn without_window(position: Position) -> Position {
    Position { window: None, ..position }
}

impl Gap {
    pub fn doubt(from: Position, to: Position) -> Self {
        Self { from, to, cause: GapCause::Doubt }
    }

    /// The records that a repair reads for it.
    pub fn offsets(&self) -> Range<Offset> {
        self.from.offset..self.to.fresh()
    }

    pub fn is_loss(&self) -> bool {
        self.cause == GapCause::Loss
    }
}

impl Extent {
    pub fn has_deleted_records(&self) -> bool {
        self.first.entries.map_or(self.first.offset > 0, |removed| removed > 0)
    }

    /// A stream's ids are times, so this is its mean spacing. Kafka's is 1.
    pub fn offsets_per_record(&self) -> Offset {
        (self.end.saturating_sub(self.first.offset) / Offset::from(self.records.max(1))).max(1)
    }

    /// How many of these the log still holds. Of a stream it is an estimate.
    pub fn records_among(&self, offsets: &Range<Offset>) -> u64 {
        let held = offsets.end.min(self.end).saturating_sub(offsets.start.max(self.first.offset));
        held.div_ceil(self.offsets_per_record()).min(self.records.into()) as u64
    }

    /// How many the log holds that have never been processed.
    pub fn records_after(&self, position: &Position) -> u64 {
        match (self.first.entries, position.entries, position.window) {
            (Some(removed), Some(before), None) if position.offset < self.end => {
                (removed + self.records).saturating_sub(before).min(self.records)
            }
            _ => self.records_among(&(position.fresh()..self.end)),
        }
    }

    /// How many of a gap's records the log has deleted. Where a stream's count is not known, the most it can be.
    pub fn deleted_from(&self, gap: &Gap) -> u64 {
        let deleted = gap.from.offset..self.first.offset.min(gap.to.fresh());
        match self.first.entries {
            _ if deleted.is_empty() => 0,
            None => (deleted.end - deleted.start) as u64,
            Some(removed) => {
                let before_end = gap.to.entries.filter(|_| gap.to.window.is_none()).unwrap_or(removed);
                removed.min(before_end).saturating_sub(gap.from.entries.unwrap_or(0))
            }
        }
    }
}
