//! Keeps, in each partition's history, what its counts lack for good. Markers carry that to whoever reads the counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::notice::Irreparable;
use super::owned::Active;
use super::stored::Past;
use super::{Action, Notice, Offset, Outline, Partition, Position, Progress, RunMode, State};

/// Commit metadata is small. Past these, the oldest edits are taken as one, and then as of an unknown job.
const MAX_EDITS: usize = 16;
const MAX_JOINED_EDITS: usize = 64;

/// Records that some counts lack. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hole {
    /// They come before this offset. Zero where that is unknown.
    pub offset: Offset,
    /// None of them has a later `$timestamp`.
    pub before: i64,
    /// When it arose.
    pub at: i64,
}

/// The job was changed. Counters that it did not have until then lack the records of the hole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// The digests of the jobs that it was since the edit before.
    pub earlier: Vec<u32>,
    pub hole: Hole,
}

/// How far a partition has been counted, in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Front {
    pub read_up_to: i64,
    /// Under a window, results wait for it to close.
    pub closed: Option<i64>,
    /// The source was known to have more.
    pub is_behind: bool,
    pub is_stopped: bool,
}

/// A rebuild may have overwritten the writes of the records from these offsets on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refill {
    /// A later one has a greater id.
    pub id: i64,
    /// By partition, as users see it named.
    pub from: BTreeMap<String, Offset>,
}

impl Hole {
    pub fn until(before: i64, at: i64) -> Self {
        Self { offset: 0, before, at }
    }
}

impl Position {
    /// The latest `$timestamp` before it, where that is known. A stream's id has one in its upper half.
    pub fn latest_time(&self) -> Option<i64> {
        self.last.map(|last| last.latest).or(Some((self.fresh() >> 64) as i64).filter(|time| *time > 0))
    }
}

impl Past {
    pub fn note_edit(&mut self, earlier: u32, hole: Hole) {
        if self.edits.len() == MAX_EDITS {
            self.join_oldest_edits();
        }
        self.edits.push(Edit { earlier: vec![earlier], hole });
    }

    pub fn join_oldest_edits(&mut self) {
        let oldest = self.edits.remove(0).earlier;
        self.edits[0].earlier.extend(if oldest.len() < MAX_JOINED_EDITS { oldest } else { vec![0] });
    }

    /// Until the record at `offset` has been read, all that is known of the lost ones is that they are in the past.
    pub fn note_loss(&mut self, partition: &Partition, offset: Offset, now: i64) {
        let is_stream = matches!(partition, Partition::Stream(_)) && offset > 0;
        let before = if is_stream { ((offset >> 64) as i64).min(now) } else { now };
        self.lost = Some(match self.lost {
            Some(earlier) if earlier.offset == 0 || offset == 0 => Hole::until(before.max(earlier.before), now),
            Some(earlier) if earlier.offset >= offset => Hole { at: now, ..earlier },
            _ => Hole { offset, before, at: now },
        });
    }
}

impl Progress {
    /// Enters the losses that are about to be reported, so that no marker drops a gap without keeping its hole.
    pub(super) fn note_losses(&mut self) {
        for action in &self.actions {
            let (partition, offset) = match action {
                Action::Report(Notice::RecordsLost { partition, reason, .. }) => match reason {
                    Irreparable::DeletedUnread(offsets) | Irreparable::DeletedBeforeRepair(offsets) => {
                        (partition, offsets.end)
                    }
                    _ => (partition, 0),
                },
                Action::Report(Notice::MovedPast { partition, offsets }) => (partition, offsets.end),
                _ => continue,
            };
            if let Some(active) = self.partitions.get_mut(partition).and_then(|owned| owned.active_mut()) {
                // Under a window, results that are later than the lost records may lack them too.
                let offset = if self.rules.state == State::None { offset } else { 0 };
                active.start.history.past.note_loss(partition, offset, self.now.wall);
            }
        }
    }

    /// The first record after a hole tells when the hole ended.
    pub(super) fn date_holes(&mut self, pass: super::PassId, batch: &Outline) {
        let Some(pass) = self.live.as_mut().filter(|live| live.id == pass).or(self.repair.pass(pass)) else { return };
        for (run, (offset, time)) in batch.runs.iter().filter_map(|run| Some((run, run.first?))) {
            let active =
                pass.partition(run.read).and_then(|partition| self.partitions.get_mut(partition)?.active_mut());
            if let Some(hole) = active.and_then(|active| active.start.history.past.lost.as_mut())
                && hole.offset == offset
                && offset > 0
            {
                hole.before = hole.before.min(time);
            }
        }
    }

    pub(super) fn on_refill(&mut self, refill: Refill) {
        let is_due = |active: &Active| active.start.history.past.refilled < refill.id;
        if !self.rules.mode.commits() || !self.is_running() || self.refill.as_ref() == Some(&refill) {
            return;
        }
        // What is on its way to Redis may have landed before the swap, so it is read again too.
        if self.actives().any(is_due) {
            self.rewind();
        }
        self.refill = Some(refill);
    }

    /// How far each partition's counts are behind the present, where that is known.
    pub fn lags_in_seconds(&self) -> impl Iterator<Item = (&Partition, i64)> {
        self.partitions.iter().filter_map(|(partition, owned)| {
            let active = owned.active()?;
            let Front { read_up_to: as_of, is_behind, .. } = self.front(active, &active.counted);
            (as_of > 0).then_some((partition, if is_behind { (self.now.wall - as_of) / 1000 } else { 0 }))
        })
    }

    pub(super) fn front(&self, active: &Active, counted: &Position) -> Front {
        let is_behind = counted.fresh() < active.extent.end && !self.has_counted_all();
        let caught_up_at = if counted.fresh() >= active.extent.end { active.measured_at } else { active.caught_up_at };
        // One record with a wrong clock says nothing of how far the job has got.
        let times = [counted.latest_time(), counted.last.map(|last| last.timestamp)];
        let latest = times.into_iter().flatten().find(|time| *time <= self.now.wall).unwrap_or(0);
        Front {
            read_up_to: latest.max(caught_up_at),
            closed: self.rules.has_windows().then(|| counted.closed().max(0)),
            is_behind,
            is_stopped: !self.is_running() && (is_behind || self.rules.mode == RunMode::Live),
        }
    }
}
