//! Tells the offsets that compaction has emptied from those that transactions leave without a record.
//!
//! To a reader the two look the same. So:
//! - at a second reading, the log was compacted if more offsets have no record than had none at the first;
//! - at a first reading, it may have been if the topic is a compacted one, the records were waiting, and the job has never
//!   met a transaction's offset there.

use crate::progress::{Claim, Offset, Past};

pub struct Absences {
    /// The records before this one have been read before, though the live read may start earlier.
    read_before: Offset,
    /// The offsets with no record that this replica has met among those.
    again: u64,
    /// Where the log ended when it was claimed. None unless the topic is a compacted one.
    compacted_end: Option<Offset>,
    /// Whether it is the job's own reading, with whose count a backfill and a rebuild compare theirs.
    is_lasting: bool,
}

/// Offsets with no record, among those that a read has just passed.
pub struct Meeting {
    /// The first that it has passed.
    pub start: Offset,
    pub absent: u64,
    pub is_repair: bool,
    /// Whether the job has been at the log's end in the last few seconds.
    pub keeps_up: bool,
}

impl Absences {
    pub fn new(claim: &Claim, read_before: Offset, is_lasting: bool) -> Self {
        Self { read_before, again: 0, compacted_end: claim.is_compacted.then_some(claim.extent.end), is_lasting }
    }

    /// Also counts them, in `past` if this is their first reading.
    pub fn may_be_compacted(
        &mut self,
        Meeting { start, absent, is_repair, keeps_up }: Meeting,
        past: &mut Past,
    ) -> bool {
        if is_repair || start < self.read_before {
            self.again += absent;
            return self.again > past.absent;
        }
        let could_be = self.compacted_end.is_some_and(|end| start < end || !keeps_up);
        if !self.is_lasting {
            past.absent += absent;
            return could_be;
        }
        let are_of_transactions = !could_be || past.absent > 0;
        if are_of_transactions {
            past.absent += absent;
        }
        !are_of_transactions
    }
}
