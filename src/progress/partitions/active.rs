//! One partition while it is being read.
//!
//! What always holds:
//! - its position moves through three steps, and never skips one: `counted` (Redis has acknowledged), `checkpointed` (a
//!   checkpoint has found no loss since), `committed` (the source knows);
//! - `counted` never goes back;
//! - any change to its gaps makes its markers outdated.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gaps::Gaps;
use super::records::{Reading, Records};
use super::start::{CommitPolicy, Start};
use crate::coverage::{Counted, Holds, Others};
use crate::progress::context::Context;
use crate::progress::pass::Milestone;
use crate::progress::{
    Commit, Extent, Front, Gap, Marker, MarkerKey, MarkerName, Now, Offset, Position, Reach, Read, ReadId, Record,
    Shard, ShardId, WindowPosition,
};

/// Records that are stamped so long before the job last caught up did not come as they happened.
const BACKLOG_AGE: i64 = 10_000;
/// An idle partition's markers are renewed, since their age bounds when a slot can have moved.
const MARKER_RENEWAL: Duration = Duration::from_secs(30);

pub struct Active {
    /// Of its live read. It tells this time of reading the partition from any other.
    read: ReadId,
    /// Until the read has finished, and all of it is acknowledged.
    is_reading: bool,
    /// Whether it finished with no write left on its way.
    has_drained: bool,
    /// Whether the reader has said, since the last measure, that there is more.
    has_more: bool,
    start: Start,
    marker: MarkerName,
    extent: Extent,
    /// When `extent` was asked for, and the last such time whose end has been counted.
    measured_at: i64,
    caught_up_at: i64,
    /// The earliest end that has not been counted, and when it was asked for.
    awaited_end: (Offset, i64),
    counted: Position,
    checkpointed: Option<Checkpointed>,
    committed: Option<Commit>,
    /// A map would take 450 bytes for its first entry.
    gaps: Box<[(ShardId, Gaps)]>,
    records: Records,
    /// Whether the gaps take in all of history, for keys that expired while their renewal was lost.
    has_reached_back: bool,
    marked: Marked,
    /// Markers in slots that the next commit no longer names.
    superseded: Vec<MarkerKey>,
    leaving: Option<Leaving>,
    /// Commits that the source has refused since it began to leave, or the job to end.
    refusals: u32,
}

/// What a partition begins with.
pub struct Beginning {
    pub read: ReadId,
    pub start: Start,
    pub marker: MarkerName,
    pub extent: Extent,
    pub measured_at: i64,
    pub caught_up_at: i64,
    pub gaps: BTreeMap<ShardId, Gaps>,
    pub records: Records,
    pub superseded: Vec<MarkerKey>,
}

/// The state of a partition's markers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Marked {
    Outdated,
    /// The checkpoint that writes them may yet find a loss.
    Sent,
    At(Duration),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Checkpointed {
    pub commit: Commit,
    /// Below the commit where a bounded run reads records again.
    pub counted: Position,
    /// See [`crate::progress::Checkpoint::is_last`].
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

// Reading and leaving.
impl Active {
    pub fn new(beginning: Beginning) -> Self {
        let Beginning { read, start, marker, extent, measured_at, caught_up_at, gaps, records, superseded } = beginning;
        Self {
            read,
            is_reading: true,
            has_drained: false,
            has_more: false,
            awaited_end: (extent.end, measured_at),
            records,
            counted: start.from,
            start,
            marker,
            extent,
            measured_at,
            caught_up_at,
            checkpointed: None,
            committed: None,
            gaps: gaps.into_iter().collect(),
            has_reached_back: false,
            marked: Marked::Outdated,
            superseded,
            leaving: None,
            refusals: 0,
        }
    }

    pub fn id(&self) -> ReadId {
        self.read
    }

    /// None once it has finished.
    pub fn read(&self) -> Option<ReadId> {
        self.is_reading.then_some(self.read)
    }

    pub fn finish_read(&mut self) {
        self.is_reading = false;
    }

    pub fn note_drained(&mut self) {
        (self.is_reading, self.has_drained, self.marked) = (false, true, Marked::Outdated);
    }

    pub fn note_reach(&mut self, reach: Reach) {
        if !reach.is_final() {
            self.has_more = reach == Reach::Behind;
        }
    }

    pub fn history(&self) -> &Commit {
        &self.start.history
    }

    pub fn extent(&self) -> &Extent {
        &self.extent
    }

    pub fn counted(&self) -> Position {
        self.counted
    }

    pub(super) fn count_up_to(&mut self, position: Position) {
        assert!(position.offset >= self.counted.offset, "a read never goes back");
        self.counted = Position { last: position.last.or(self.counted.last), ..position };
    }

    /// False, with nothing changed, where the log has been cut or replaced.
    pub fn measure(&mut self, extent: Extent, asked_at: i64) -> bool {
        if extent.end < self.extent.end || self.extent.log.zip(extent.log).is_some_and(|(was, is)| was != is) {
            return false;
        }
        self.caught_up_at = self.caught_up_at(&self.counted);
        if self.counted.fresh() >= self.awaited_end.0 {
            self.awaited_end = (extent.end, asked_at);
        }
        self.has_more &= self.counted.fresh() < extent.end;
        self.measured_at = asked_at;
        self.extent = Extent { log: extent.log.or(self.extent.log), ..extent };
        true
    }

    /// Only the source's end says how far the counts reach. Timestamps need not be in order.
    fn caught_up_at(&self, counted: &Position) -> i64 {
        let ends = [(self.extent.end, self.measured_at), self.awaited_end];
        ends.into_iter().find(|(end, _)| counted.fresh() >= *end).map_or(self.caught_up_at, |(_, asked_at)| asked_at)
    }

    /// How far in time the counts reach at `counted`, and whether the source was known to have more.
    pub fn front(&self, counted: &Position) -> Front {
        let read_up_to = self.caught_up_at(counted);
        let is_behind = counted.fresh() < self.extent.end || self.has_more && counted.fresh() > self.extent.end;
        let last = counted.last.map(|last| last.timestamp).or(counted.latest_time());
        let is_in_backlog = last.is_some_and(|last| last < read_up_to - BACKLOG_AGE);
        Front { read_up_to, is_behind, is_in_backlog, first: self.extent.first.offset, ..Front::default() }
    }

    pub fn leaving(&self) -> Option<Leaving> {
        self.leaving
    }

    pub fn begin_leaving(&mut self, then: Then, now: Now) {
        self.leaving = Some(Leaving { then, since: now.elapsed });
    }
}

// From `counted` to `checkpointed`.
impl Active {
    pub fn marker(&self) -> &MarkerName {
        &self.marker
    }

    /// Whether its markers outlast this run.
    pub fn is_lasting(&self) -> bool {
        matches!(self.marker, MarkerName::Lasting(_))
    }

    pub fn checkpointed(&self) -> Option<&Checkpointed> {
        self.checkpointed.as_ref()
    }

    /// Where it stays while commits are held back.
    pub fn last_checkpointed(&self) -> Position {
        self.checkpointed.as_ref().map_or(self.start.from, |checkpointed| checkpointed.counted)
    }

    /// The commit for `counted`, but for the markers' slots and the fields.
    pub fn commit_for(&self, counted: Position) -> Commit {
        let mut commit = self.start.history.clone();
        if !counted.is_behind(&commit.position) {
            commit.move_to(counted);
            commit.reach_back_to(&self.start.from);
        }
        commit
    }

    pub fn is_unmoved(&self, commit: &Commit) -> bool {
        self.start.commits == CommitPolicy::OnceMoved && commit.position.fresh() == self.start.from.fresh()
    }

    pub fn is_checkpointed_as(&self, due: &Checkpointed) -> bool {
        matches!(self.marked, Marked::At(_)) && self.checkpointed.as_ref() == Some(due)
    }

    pub fn needs_markers_for(&self, due: &Checkpointed, now: Now) -> bool {
        let is_same = |last: &Checkpointed| last.commit == due.commit && last.is_last == due.is_last;
        !matches!(self.marked, Marked::At(at) if now.elapsed < at + MARKER_RENEWAL)
            || !self.checkpointed.as_ref().is_some_and(is_same)
    }

    pub fn marker_on(&self, shard: &Shard, commit: &Commit, front: Front, owned_at: i64) -> (MarkerKey, Marker) {
        let mut counted = self.records.on(shard.id).cloned().unwrap_or_default();
        counted.absent = commit.past.absent;
        if self.has_drained {
            counted.writing = Holds::default();
        }
        let marker = Marker {
            generation: commit.generation,
            end: commit.position,
            gaps: self.gaps_on(shard.id).to_vec(),
            slots: shard.slots.clone(),
            owned_at,
            origin: Some(commit.origin),
            past: commit.past.clone(),
            front: Some(front),
            record: Record::Own(counted),
        };
        (MarkerKey { shard: shard.id, name: self.marker.clone() }, marker)
    }

    pub fn note_markers_sent(&mut self) {
        self.marked = Marked::Sent;
    }

    pub fn note_checkpointed(&mut self, checkpointed: Checkpointed, now: Now) {
        assert!(!self.counted.is_behind(&checkpointed.counted), "nothing is checkpointed before it is counted");
        self.checkpointed = Some(checkpointed);
        if self.marked == Marked::Sent {
            self.marked = Marked::At(now.elapsed);
        }
    }

    /// Where it would start again. None before its first checkpoint.
    pub(super) fn restart(&self) -> Option<Start> {
        let checkpointed = self.checkpointed.as_ref()?;
        let is_caught_up = checkpointed.counted == checkpointed.commit.position;
        let from = if is_caught_up { checkpointed.counted } else { self.start.from };
        let mut restart =
            Start { history: checkpointed.commit.clone(), from, commits: self.start.commits, doubt: None };
        if self.is_unmoved(&checkpointed.commit) {
            restart.history.markers.clear();
        } else if restart.commits == CommitPolicy::OnceMoved {
            restart.commits = CommitPolicy::Always;
        }
        Some(restart)
    }
}

// From `checkpointed` to `committed`.
impl Active {
    /// `has_counted_all` is for a bounded run that has got to its end.
    pub fn is_committed(&self, has_counted_all: bool) -> bool {
        let Some(Checkpointed { commit, .. }) = &self.checkpointed else { return false };
        let is_withheld = self.is_unmoved(commit) && !has_counted_all;
        self.start.commits == CommitPolicy::Never || is_withheld || self.committed.as_ref() == Some(commit)
    }

    /// Gives the markers that no commit names any more.
    pub fn note_committed(&mut self, commit: Commit) -> Vec<MarkerKey> {
        self.committed = Some(commit);
        std::mem::take(&mut self.superseded)
    }

    pub fn note_refusal(&mut self) {
        self.refusals += 1;
    }

    pub fn refusals(&self) -> u32 {
        self.refusals
    }

    /// So that a clean exit proves that the source has the commit.
    pub fn commit_again(&mut self) {
        (self.committed, self.refusals) = (None, 0);
    }

    /// Where it is committed or, in a run that makes no commits, checkpointed.
    pub(super) fn saved(&self, commits: bool) -> Position {
        let checkpointed = self.checkpointed.as_ref().map(|last| &last.commit).filter(|_| !commits);
        self.committed.as_ref().or(checkpointed).unwrap_or(&self.start.history).position
    }

    /// The time up to which its counts reach, going by the records' own timestamps too. Zero where that is unknown.
    pub(super) fn counted_up_to(&self, now: i64) -> i64 {
        // One record with a wrong clock says nothing of how far the job has got.
        let times = [self.counted.latest_time(), self.counted.last.map(|last| last.timestamp)];
        times.into_iter().flatten().find(|time| *time <= now).unwrap_or(0).max(self.caught_up_at(&self.counted))
    }
}

// What the shards hold.
impl Active {
    pub fn records(&self) -> &Records {
        &self.records
    }

    pub fn change_records(&mut self) -> &mut Records {
        self.marked = Marked::Outdated;
        &mut self.records
    }

    /// A step of a repair begins, in place of any earlier one.
    pub fn begin_repair(&mut self, read: &Read, is_cut_short: bool, cx: &Context) {
        self.settle(cx);
        let thinned_up_to = if is_cut_short { Offset::MAX } else { self.extent.thinned_up_to };
        self.records.begin_repair(Reading::again(read, thinned_up_to));
    }

    /// Takes in what a pass has had acknowledged.
    pub fn record(&mut self, milestone: &Milestone, cx: &Context) {
        let keeps_up = cx.now.wall - self.caught_up_at(&self.counted) < BACKLOG_AGE;
        self.records.hear(milestone, keeps_up, &mut self.start.history.past, cx);
    }

    pub fn settle(&mut self, cx: &Context) {
        self.records.settle(&self.start.history.past, cx);
    }

    pub fn counted_on_all(&mut self, sink: usize, cx: &Context) -> Counted {
        self.settle(cx);
        let mut counted = self.records.on_all(sink);
        (counted.absent, counted.thinned_up_to) = (self.history().past.absent, self.extent.thinned_up_to);
        counted
    }

    pub(super) fn others(&mut self) -> &mut Vec<Others> {
        &mut self.start.history.past.others
    }
}

// What the shards lack.
impl Active {
    pub fn all_gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().flat_map(|(_, gaps)| gaps.all())
    }

    pub fn gaps_on(&self, shard: ShardId) -> &[Gap] {
        self.gaps.iter().find(|(own, _)| *own == shard).map_or(&[], |(_, gaps)| gaps.all())
    }

    /// A repair reads only what is checkpointed. What comes later is the live job's, with its checks and dead letters.
    pub fn repair_limit(&self) -> Offset {
        let checkpointed = self.checkpointed.as_ref().filter(|_| self.leaving.is_none());
        checkpointed.map_or(0, |checkpointed| checkpointed.commit.position.offset.min(self.extent.end))
    }

    pub fn change_gaps(&mut self, mut change: impl FnMut(ShardId, &mut Gaps)) {
        for (shard, gaps) in &mut self.gaps {
            change(*shard, gaps);
        }
        self.marked = Marked::Outdated;
    }

    /// Doubts all of its history on these shards, unless it has done so before.
    pub fn reach_back_on(&mut self, shards: &[ShardId]) {
        if std::mem::replace(&mut self.has_reached_back, true) {
            return;
        }
        let doubt = Gap::doubt(self.history().origin(), self.history().position);
        self.change_gaps(|shard, gaps| {
            if shards.contains(&shard) {
                gaps.add(doubt);
            }
        });
    }

    /// Only where it has no gap on the shard, and its own commit is from before that window closed.
    pub fn doubt_windows_up_to(&mut self, closed: i64, shard: ShardId) {
        let position = self.history().position;
        if position.closed() >= closed || !self.gaps_on(shard).is_empty() {
            return;
        }
        // Any of its records may be in those windows.
        let window = Some(WindowPosition { seen: self.extent.end, closed, clock: i64::MAX });
        let doubt = Gap::doubt(self.history().origin(), Position { window, ..position });
        self.change_gaps(|own, gaps| {
            if own == shard {
                gaps.add(doubt);
            }
        });
    }

    /// Keys that move take what they lack with them.
    pub fn follow_slots(&mut self, earlier: &[Shard], shards: &[Shard]) {
        let mut inherited = BTreeMap::new();
        for shard in shards {
            let gaps: &mut Gaps = inherited.entry(shard.id).or_default();
            for donor in
                earlier.iter().filter(|donor| donor.id.sink == shard.id.sink && donor.slots.overlaps(&shard.slots))
            {
                self.gaps_on(donor.id).iter().for_each(|gap| gaps.add(*gap));
            }
        }
        self.gaps = inherited.into_iter().collect();
        self.records.follow_slots(shards);
        self.marked = Marked::Outdated;
    }
}
