//! Reads what earlier releases stored. The rest of the code sees only today's form.
//!
//! | stored by | differs in |
//! |---|---|
//! | 0.1.0 | a marker has only a digest of its shard's slots; each consumer of a stream has its own commit and markers |
//! | 0.1.0 and 0.2.0 | consumers shared a stream, so its group may be ahead of its commit, and have entries pending |
//! | 0.1.0 and 0.2.0 | a marker has no record of what is counted; see `coverage` for what stands for it |

mod coverage;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

pub use coverage::{Migration, early_end, upgrade_counter};

use super::watch::read_markers;
use crate::clients::redis::Link;
use crate::clients::slots::Slots;
use crate::progress::{Commit, Gap, GapCause, Marker, MarkerKey, MarkerName, Offset, Position, Shard, ShardId};
use crate::runtime::error::Result;
use crate::runtime::hash::hash;

/// Stands in the name of a stream's marker where 0.1.0 had a consumer's name.
pub const WHOLE_STREAM: &str = "all";
/// The field beside a stream in which 0.1.0 counted the entries that a job with state had read.
const ENTRIES_READ: &str = "\0read";

/// The slots that a marker of 0.1.0 speaks of. None where no shard has those slots any more.
pub fn slots_with_digest(digest: u32, shards: &[Shard]) -> Slots {
    let digest_of = |slots: &Slots| {
        let bounds = slots.runs().iter().flat_map(|(first, last)| [*first, *last]);
        hash(&bounds.flat_map(u16::to_le_bytes).collect::<Vec<_>>()) as u32
    };
    shards.iter().map(|shard| &shard.slots).find(|slots| digest_of(slots) == digest).cloned().unwrap_or_default()
}

/// The leases that a replica of an earlier release holds while it reads. `streams` is the digest of the job's names.
pub fn older_leases(streams: u32) -> [String; 2] {
    ["leader".into(), format!("keeper:{streams:08x}")]
}

/// The fields of the hash beside a stream that only earlier releases write. The next commit deletes them.
#[derive(Default)]
pub struct OlderFields {
    pub names: Vec<String>,
    /// The commits of 0.1.0's consumers.
    pub consumers: Vec<(String, Commit)>,
    entries_read: Option<u64>,
}

impl OlderFields {
    pub fn add(&mut self, name: String, value: &[u8]) -> Result<()> {
        if name == ENTRIES_READ {
            self.entries_read = String::from_utf8_lossy(value).parse().ok().filter(|read| *read < u64::MAX);
        } else if let Some(commit) = Commit::decode(value)? {
            self.consumers.push((name.clone(), commit));
        }
        self.names.push(name);
        Ok(())
    }
}

/// A stream's group, as consumers have left it.
pub struct SharedGroup {
    /// The oldest entry that is pending, or else the first that was never delivered.
    pub unacknowledged: Position,
    /// The first entry that was never delivered, and how many came before it.
    pub next: Offset,
    pub entries_read: Option<u64>,
    /// The oldest entry that the stream still has.
    pub first: Position,
    pub trimmed_pending: u64,
}

/// Makes the commit one to read on from by position.
///
/// It stays behind the group where it is, since no marker speaks of what consumers acknowledged after it. Those entries
/// are read again, unless they have been trimmed, which then is no loss.
pub fn take_over_stream(commit: &mut Commit, older: &OlderFields, group: &SharedGroup) {
    let consumers = older.consumers.iter().filter(|(_, own)| own.generation == commit.generation);
    if commit.markers.is_empty() {
        for (sink, slots) in consumers.flat_map(|(_, own)| own.markers.iter().enumerate()) {
            commit.markers.resize(commit.markers.len().max(sink + 1), Vec::new());
            commit.markers[sink].extend(slots);
        }
    }
    let position = &mut commit.position;
    if position.offset == 0 {
        *position = group.unacknowledged;
    }
    position.entries = position.entries.or(older.entries_read.filter(|_| position.window.is_none()));
    if position.offset < group.first.offset && position.window.is_none() {
        let removed = group.first.entries.unwrap_or(0);
        let was_never_delivered =
            |read: u64| if group.first.offset > group.next { removed.saturating_sub(read) } else { 0 };
        let lost = group.trimmed_pending + group.entries_read.or(position.entries).map_or(0, was_never_delivered);
        // The reader reports the difference.
        position.entries = Some(removed.saturating_sub(lost));
    }
}

/// The markers of 0.1.0's consumers, which together stand for a stream's marker until that is first written.
///
/// The source notes them as it claims a stream, and the links read them in its survey. Clones share the list.
#[derive(Clone, Default)]
pub struct ConsumerMarkers(Arc<Mutex<HashMap<Arc<str>, Consumers>>>);

#[derive(Clone)]
struct Consumers {
    /// The name of each one's markers, and its commit.
    each: Vec<(Arc<str>, Commit)>,
    /// All entries before this one were acknowledged.
    end: Offset,
}

impl ConsumerMarkers {
    pub fn note(&self, marker: &Arc<str>, each: Vec<(Arc<str>, Commit)>, end: Offset) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if each.is_empty() {
            all.remove(marker);
        } else {
            all.insert(Arc::clone(marker), Consumers { each, end });
        }
    }

    /// What stands for a marker that is missing. None where any consumer's marker is missing too.
    pub async fn read(&self, link: &Link, key: &MarkerKey, shards: &[Shard]) -> Result<Option<Marker>> {
        let MarkerName::Lasting(name) = &key.name else { return Ok(None) };
        let consumers = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        let shard = shards.iter().find(|shard| shard.holds(key.shard.slot));
        let Some((Consumers { each, end }, shard)) = consumers.zip(shard) else { return Ok(None) };
        let (mut whole, end) = (None::<Marker>, Position::at(end));
        for (name, commit) in each.iter().filter(|(_, commit)| !commit.marker_slots(key.shard.sink).is_empty()) {
            let Some(slot) = commit.marker_slots(key.shard.sink).iter().find(|slot| shard.holds(**slot)) else {
                return Ok(None);
            };
            let own =
                MarkerKey { shard: ShardId { slot: *slot, ..key.shard }, name: MarkerName::Lasting(Arc::clone(name)) };
            let found = read_markers(link, &[&own], shards, None).await?.pop().flatten();
            let Some(marker) = found.filter(|marker| marker.slots.includes(&shard.slots)) else { return Ok(None) };
            // A consumer's position counts the entries that it took, and its offset is only the first that it may have.
            let from = Position::at(marker.end.offset);
            let is_rolled_back = marker.end.is_behind(&commit.position);
            let whole = whole.get_or_insert(Marker { end, ..marker });
            if is_rolled_back {
                whole.end.offset = whole.end.offset.min(from.offset);
            } else {
                whole.gaps.push(Gap { from, to: end, cause: GapCause::Doubt });
            }
        }
        Ok(whole)
    }
}
