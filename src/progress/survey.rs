//! Compares a partition's commit with its markers, and says what each shard lacks.

use std::cmp::Reverse;

use super::gaps::Gaps;
use super::stored::digest_of_slots;
use super::{Cause, Commit, Gap, Marker, Position, Shard, ShardId};
use crate::clients::slots::Slots;

/// A link learns of a moved slot within a second or so, and until then its markers name the old owner.
const TOPOLOGY_DELAY: i64 = 5000;

/// A marker, and where it was read.
pub type Found = (ShardId, Marker);

#[derive(Default)]
pub struct Shortfall {
    pub gaps: Gaps,
    /// Where a loss begins that no marker had recorded as a gap yet.
    pub new_loss: Option<Position>,
}

/// `frontier` is where writes may have got to before this link was watching: the commit, unless others write too.
pub fn shortfall(shard: &Shard, commit: &Commit, frontier: Position, found: &[Found]) -> Shortfall {
    let mut shortfall = Shortfall::default();
    if commit.marker_slots(shard.id.sink).is_empty() {
        shortfall.doubt(by_offset_unless(commit.past.job.is_some(), commit.position), frontier);
        return shortfall;
    }
    let mut candidates: Vec<_> = found
        .iter()
        .filter(|(at, marker)| at.sink == shard.id.sink && marker.generation == commit.generation)
        .collect();
    candidates.sort_by_key(|(at, marker)| (!holds(shard, at.slot), Reverse(marker.end.rank())));
    let mut unvouched = shard.slots.clone();
    for (at, marker) in candidates {
        let vouched = vouched_slots(shard, commit, *at, marker);
        if !vouched.overlaps(&unvouched) {
            continue;
        }
        unvouched = unvouched.without(&vouched);
        for gap in &marker.gaps {
            shortfall.gaps.add(*gap);
        }
        let end = by_offset_unless(marker.details.is_some(), marker.end);
        if marker.end.is_behind(&commit.position) {
            shortfall.lose(end, frontier);
        } else {
            shortfall.doubt(end, frontier);
        }
        // The history has reached further back since this marker was written.
        if marker.details.as_ref().is_some_and(|details| details.origin > commit.origin) {
            shortfall.doubt(commit.origin(), marker.end);
        }
    }
    // The shard came back empty, or from before it took in other shards' keys.
    if !unvouched.is_empty() && !shard.evicts {
        shortfall.lose(commit.origin(), frontier);
    }
    shortfall
}

/// 0.1.0 counted the entries that one consumer had taken, which says nothing of how many come before the position.
fn by_offset_unless(counts_entries: bool, position: Position) -> Position {
    Position { entries: position.entries.filter(|_| counts_entries), ..position }
}

fn holds(shard: &Shard, slot: u16) -> bool {
    if shard.is_behind_proxy { shard.id.slot == slot } else { shard.slots.contains(slot) }
}

/// The slots of `shard` for which the marker is true.
fn vouched_slots(shard: &Shard, commit: &Commit, at: ShardId, marker: &Marker) -> Slots {
    let named = match &marker.details {
        Some(details) => details.slots.clone(),
        None if marker.slots == digest_of_slots(&shard.slots) => shard.slots.clone(),
        None => Slots::default(),
    };
    // No marker has been here yet, so the others are all that is known.
    let is_new_behind_proxy = shard.is_behind_proxy && !commit.marker_slots(at.sink).contains(&shard.id.slot);
    // The keys have moved here since the marker was written, and this server has lost nothing in that time.
    let has_moved_here_safely = shard
        .steady_since
        .zip(marker.details.as_ref())
        .is_some_and(|(steady_since, details)| steady_since < details.owned_at - TOPOLOGY_DELAY);
    if holds(shard, at.slot) || is_new_behind_proxy || has_moved_here_safely { named } else { Slots::default() }
}

impl Shortfall {
    fn lose(&mut self, from: Position, to: Position) {
        let mut lost = Gaps::default();
        lost.add(Gap { from, to, cause: Cause::Loss });
        if !lost.is_empty() && self.new_loss.is_none_or(|known| from.is_behind(&known)) {
            self.new_loss = Some(from);
        }
        self.gaps.extend(&lost);
    }

    fn doubt(&mut self, from: Position, to: Position) {
        if from.is_behind(&to) {
            self.gaps.add(Gap { from, to, cause: Cause::Doubt });
        }
    }
}
