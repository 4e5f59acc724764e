//! Notes what a bounded run reads, for a rebuild and for the journal.

use super::workers::Processed;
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

pub fn note_batch(reading: &mut InputRead, Processed { batch, digest, .. }: &Processed, is_log: bool) {
    reading.records_read += batch.messages.len() as u64;
    reading.digest = reading.digest.wrapping_add(*digest);
    for segment in batch.segments.iter().filter(|_| is_log) {
        if let Some(oldest) = reading.oldest.get_mut(&segment.read.partition.to_string()) {
            *oldest =
                oldest.or(batch.messages[segment.span.messages.clone()].first().and_then(|first| first.timestamp));
        }
    }
}
