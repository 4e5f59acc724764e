//! Notes what a bounded run reads, for its receipt.

use crate::engine::source::Batch;
use crate::progress::{Claim, Partition};
use crate::store::catalog::InputRead;

pub fn note_claim(reading: &mut InputRead, partition: &Partition, claim: &Claim) {
    let (name, first) = (partition.to_string(), claim.extent.first);
    reading.ends.insert(name.clone(), claim.until.unwrap_or(0));
    reading.records.insert(name.clone(), claim.extent.records);
    if claim.extent.has_deleted_records() {
        reading.trimmed.insert(name.clone());
    }
    // One that starts later than the oldest record misses none that it is asked for.
    if claim.startup.offset <= first.offset {
        reading.oldest.entry(name).or_default();
    }
}

pub fn note_batch(reading: &mut InputRead, batch: &Batch) {
    reading.records_read += batch.messages.len() as u64;
    for segment in &batch.segments {
        if let Some(oldest) = reading.oldest.get_mut(&segment.read.partition.to_string()) {
            *oldest = oldest.or(segment.span.first.map(|(_, time)| time));
        }
    }
}
