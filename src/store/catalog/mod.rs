//! What Redis knows of its counters: whose each is, what it means, and what it has been fed.
//!
//! The catalog can be lost or rolled back like the counts, so it only ever takes away from what an answer claims. What
//! an answer does claim rests on the markers and on receipts, and those are on every shard, beside the writes that they
//! speak of.

mod definition;
mod evidence;
mod job_progress;
mod meaning;
mod receipt;
mod records;
mod registration;
mod upkeep;

pub use definition::{Declared, Definition, feed};
pub use evidence::{Evidence, Lookup};
pub use job_progress::{JobProgress, marker_keys};
pub use meaning::{Meaning, StoredExpression, admit};
pub use receipt::{InputRead, Receipt, Receipts, note_deleted_keys};
pub use records::{CatalogKey, CounterRecord, JobRecord, MarkerList, Owner, Tracking, send_all};
pub use registration::{Facts, Registration, RunKind, check};
pub use upkeep::counts_among;
