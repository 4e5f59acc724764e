//! One partition that this process works on, from its assignment to its release.
//!
//! Its position moves through three steps, and never skips one:
//! `counted` (Redis has acknowledged), `vouched` (a checkpoint has found no loss since), `committed` (the source knows).

use std::collections::BTreeMap;
use std::time::Duration;

use super::gaps::Gaps;
use super::start::{Commits, Memory, Start};
use super::survey::Found;
use super::{Claim, Commit, Extent, Gap, MarkerKey, MarkerName, Offset, Position, ReadId, ShardId};

pub struct Owned {
    pub stage: Stage,
    pub memory: Memory,
    /// The name of its markers where its commits don't last.
    pub temporary: MarkerName,
}

pub enum Stage {
    Unclaimed { not_before: Duration },
    Claiming,
    Claimed(Box<Claim>),
    Surveying(Box<Claim>),
    Surveyed(Box<Claim>, BTreeMap<MarkerName, Vec<Found>>),
    Active(Box<Active>),
}

pub struct Active {
    pub start: Start,
    pub marker: MarkerName,
    pub extent: Extent,
    /// When `extent` was asked for, and the last such time whose end has been counted.
    pub measured_at: i64,
    pub caught_up_at: i64,
    /// None once the read is finished and acknowledged.
    pub read: Option<ReadId>,
    pub counted: Position,
    pub vouched: Option<Vouched>,
    pub committed: Option<Commit>,
    pub gaps: BTreeMap<ShardId, Gaps>,
    /// Whether the gaps take in all of history, for keys that expired while their renewal was lost.
    pub has_reached_back: bool,
    pub marked: Marked,
    /// Markers in slots that the next commit no longer names.
    pub superseded: Vec<MarkerKey>,
    pub leaving: Option<Leaving>,
    /// Commits that the source has refused since it began to leave, or the job to end.
    pub refusals: u32,
}

/// The state of a partition's markers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marked {
    Outdated,
    /// The checkpoint that writes them may yet find a loss.
    Sent,
    At(Duration),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Vouched {
    pub commit: Commit,
    /// Below the commit where a bounded run reads records again.
    pub counted: Position,
    /// See [`super::Checkpoint::is_last`].
    pub is_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leaving {
    pub then: Then,
    pub since: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Release,
    ClaimAgain,
}

impl Owned {
    pub fn active(&self) -> Option<&Active> {
        if let Stage::Active(active) = &self.stage { Some(active) } else { None }
    }

    pub fn active_mut(&mut self) -> Option<&mut Active> {
        if let Stage::Active(active) = &mut self.stage { Some(active) } else { None }
    }
}

impl Active {
    /// The commit for `counted`, but for the markers' slots and the fields.
    pub fn commit_for(&self, counted: Position) -> Commit {
        let mut commit = self.start.history.clone();
        if !counted.is_behind(&commit.position) {
            commit.position = counted;
            commit.reach_back_to(&self.start.from);
        }
        commit
    }

    pub fn is_unmoved(&self, commit: &Commit) -> bool {
        self.start.commits == Commits::OnceMoved && commit.position.fresh() == self.start.from.fresh()
    }

    pub fn all_gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.values().flat_map(Gaps::all)
    }

    /// A repair reads only what is vouched for. What comes later is the live job's, with its checks and dead letters.
    pub fn repair_limit(&self) -> Offset {
        let vouched = self.vouched.as_ref().filter(|_| self.leaving.is_none());
        vouched.map_or(0, |vouched| vouched.commit.position.offset.min(self.extent.end))
    }

    pub fn change_gaps(&mut self, mut change: impl FnMut(ShardId, &mut Gaps)) {
        for (shard, gaps) in &mut self.gaps {
            change(*shard, gaps);
        }
        self.marked = Marked::Outdated;
    }
}
