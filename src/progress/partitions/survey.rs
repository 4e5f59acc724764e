//! Compares a partition's commit with its markers, and says what each shard lacks.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::gaps::Gaps;
use crate::clients::slots::Slots;
use crate::progress::{Commit, Gap, GapCause, Marker, MarkerKey, MarkerName, Position, Shard, ShardId, Watch};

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

/// Where a marker may be: on each shard of today, and wherever the commit says.
pub fn places(watches: &[Watch], name: &MarkerName, commit: Option<&Commit>) -> BTreeSet<MarkerKey> {
    let mut places = BTreeSet::new();
    for (sink, watch) in watches.iter().enumerate() {
        let Watch::On(shards) = watch else { continue };
        let named = commit.map_or(&[][..], |commit| commit.marker_slots(sink));
        for slot in shards.iter().map(|shard| shard.id.slot).chain(named.iter().copied()) {
            places.insert(MarkerKey { shard: ShardId { sink, slot }, name: name.clone() });
        }
    }
    places
}

/// `shards` are all that are watched, and `found` the partition's markers on any of them.
pub fn shortfall(shard: &Shard, shards: &[Shard], commit: &Commit, found: &[Found]) -> Shortfall {
    let mut shortfall = Shortfall::default();
    if commit.marker_slots(shard.id.sink).is_empty() {
        return shortfall;
    }
    let Witnesses { markers, are_all } =
        witnesses(shard, shards, commit, found.iter().filter(|(_, marker)| marker.generation == commit.generation));
    for (marker, may_be_older_than_move) in markers {
        for gap in marker.gaps.iter().filter(|gap| gap.cause != GapCause::Missing) {
            shortfall.gaps.add(*gap);
        }
        if marker.end.is_behind(&commit.position) {
            shortfall.lose(marker.end, commit.position);
        }
        // The history may also have reached further back since this marker was written.
        if may_be_older_than_move || marker.origin > Some(commit.origin) {
            shortfall.doubt(commit.origin(), marker.end);
        }
    }
    // The shard came back empty, or from before it took in other shards' keys.
    if !are_all && !shard.evicts {
        shortfall.lose(commit.origin(), commit.position);
    }
    shortfall
}

/// The markers that speak of a shard's keys.
pub struct Witnesses<'f> {
    /// Each with whether it may be from before keys left its shard for this one.
    pub markers: Vec<(&'f Marker, bool)>,
    /// False where none speaks of some of the keys.
    pub are_all: bool,
}

pub fn witnesses<'f>(
    shard: &Shard,
    shards: &[Shard],
    commit: &Commit,
    found: impl Iterator<Item = &'f Found>,
) -> Witnesses<'f> {
    let mut candidates: Vec<_> = found.filter(|(at, _)| at.sink == shard.id.sink).collect();
    candidates.sort_by_key(|(at, marker)| (!shard.holds(at.slot), Reverse(marker.end.rank())));
    let (mut uncovered, mut markers) = (shard.slots.clone(), Vec::new());
    for (at, marker) in candidates {
        let covered = covered_slots(shard, commit, *at, marker);
        if !covered.overlaps(&uncovered) {
            continue;
        }
        uncovered = uncovered.without(&covered);
        // Keys that moved here took along what their shard lacked then. It may since have gone back to this marker.
        let is_steady =
            |donor: &Shard| donor.id.sink == at.sink && donor.holds(at.slot) && is_steady_since(donor, marker);
        markers.push((marker, !shard.is_behind_proxy && !shard.holds(at.slot) && !shards.iter().any(is_steady)));
    }
    Witnesses { markers, are_all: uncovered.is_empty() }
}

/// Whether the server has lost nothing since the marker was written.
fn is_steady_since(shard: &Shard, marker: &Marker) -> bool {
    shard.steady_since.is_some_and(|since| since < marker.owned_at - TOPOLOGY_DELAY)
}

/// The slots of `shard` for which the marker is true.
fn covered_slots(shard: &Shard, commit: &Commit, at: ShardId, marker: &Marker) -> Slots {
    // No marker has been here yet, so the others are all that is known.
    let is_new_behind_proxy = shard.is_behind_proxy && !commit.marker_slots(at.sink).contains(&shard.id.slot);
    // The keys have moved here since the marker was written, and this server has lost nothing in that time.
    let has_moved_here_safely = is_steady_since(shard, marker);
    if shard.holds(at.slot) || is_new_behind_proxy || has_moved_here_safely {
        marker.slots.clone()
    } else {
        Slots::default()
    }
}

impl Shortfall {
    fn lose(&mut self, from: Position, to: Position) {
        let mut lost = Gaps::default();
        lost.add(Gap { from, to, cause: GapCause::Loss });
        if !lost.is_empty() && self.new_loss.is_none_or(|known| from.is_behind(&known)) {
            self.new_loss = Some(from);
        }
        self.gaps.extend(&lost);
    }

    fn doubt(&mut self, from: Position, to: Position) {
        if from.is_behind(&to) {
            self.gaps.add(Gap::doubt(from, to));
        }
    }
}
