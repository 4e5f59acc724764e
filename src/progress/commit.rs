//! Takes what is counted to the markers in Redis, and only then to the source.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gaps::Gaps;
use super::owned::{Active, Marked, Then, Vouched};
use super::start::{Commits, Start};
use super::{
    Action, Checkpoint, Commit, Extent, Fields, Front, Marker, MarkerKey, Partition, Progress, Shard, ShardId, State,
    Up, Watch,
};
use crate::runtime::error::Error;

pub const INTERVAL: Duration = Duration::from_secs(1);
/// Many partitions are measured less often, so that idle ones cost next to nothing.
const MEASURE_COST: Duration = Duration::from_millis(2);
const LONGEST_MEASURE_INTERVAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);
/// A rebalance or a change of coordinator refuses commits for a moment.
pub const LAST_COMMIT_ATTEMPTS: u32 = 4;
/// An idle partition's markers are renewed, since their age bounds when a slot can have moved.
const MARKER_RENEWAL: Duration = Duration::from_secs(30);

/// What a checkpoint vouches for if it succeeds.
#[derive(Default)]
pub struct InFlight {
    began_at: i64,
    vouched: Vec<(Partition, Vouched)>,
}

impl InFlight {
    /// It says nothing of a later reading of the partition.
    pub fn leave_out(&mut self, partition: &Partition) {
        self.vouched.retain(|(other, _)| other != partition);
    }
}

#[derive(Default)]
pub struct Measuring {
    /// When the one in flight was asked for.
    pub asked_at: Option<i64>,
    pub next: Duration,
}

#[derive(Default)]
pub struct Committing {
    pub in_flight: Option<Vec<(Partition, Commit)>>,
    pub not_before: Duration,
    pub refusal: Option<Error>,
}

impl Progress {
    pub(super) fn measure(&mut self) {
        let is_due = self.measuring.next <= self.now.elapsed && self.is_running();
        if !is_due || self.measuring.asked_at.is_some() || !self.rules.is_log || !self.is_assigned {
            return;
        }
        let interval = (MEASURE_COST * self.partitions.len() as u32).clamp(INTERVAL, LONGEST_MEASURE_INTERVAL);
        self.measuring = Measuring { asked_at: Some(self.now.wall), next: self.now.elapsed + interval };
        self.actions.push(Action::Measure(self.partitions.keys().cloned().collect()));
    }

    pub(super) fn on_measured(&mut self, extents: Vec<(Partition, Extent)>) {
        let asked_at = self.measuring.asked_at.take().unwrap_or(self.now.wall);
        let mut replaced = Vec::new();
        for (partition, extent) in extents {
            let Some(active) = self.partitions.get_mut(&partition).and_then(|owned| owned.active_mut()) else {
                continue;
            };
            if extent.end < active.extent.end || active.extent.log.zip(extent.log).is_some_and(|(was, is)| was != is) {
                replaced.push(partition);
                continue;
            }
            if active.counted.fresh() >= active.extent.end {
                active.caught_up_at = active.measured_at;
            }
            active.measured_at = asked_at;
            active.extent = Extent { log: extent.log.or(active.extent.log), ..extent };
            if let Some((read, windows)) = active.read.zip(self.live.as_mut().and_then(|live| live.windows())) {
                windows.note_end(read, extent.end, asked_at);
            }
        }
        for partition in &replaced {
            self.claim_again(partition);
        }
        if let Some(live) = self.live.as_mut().filter(|live| self.rules.has_windows() && !live.is_read()) {
            live.close_due(&mut self.actions);
        }
    }

    /// What the next checkpoint would vouch for.
    fn due(&self, active: &Active, link: &Up) -> Vouched {
        let is_held = match self.fields {
            Fields::Suspect(_) => true,
            Fields::Awaited(_) => !self.is_ending(),
            Fields::Unknown | Fields::Checked(_) => false,
        };
        let counted = match &active.vouched {
            _ if !is_held => active.counted,
            Some(vouched) => vouched.counted,
            None => active.start.from,
        };
        let mut commit = active.commit_for(counted);
        let slots = |(sink, watch): (usize, &Watch)| match watch {
            Watch::On(shards) => shards.iter().map(|shard| shard.id.slot).collect(),
            Watch::Off => Vec::new(),
            Watch::Refused => commit.marker_slots(sink).to_vec(),
        };
        commit.markers = link.watches.iter().enumerate().map(slots).collect();
        match &self.fields {
            Fields::Checked(fields) => commit.fields.clone_from(fields),
            Fields::Awaited(fields) if self.has_counted_all() => commit.fields.clone_from(fields),
            _ => {}
        }
        Vouched { commit, counted, is_last: self.is_ending() || active.leaving.is_some() }
    }

    /// Whether the markers say all that is known, and for a partition that is done with, the primaries were confirmed.
    pub(super) fn is_vouched(&self, active: &Active) -> bool {
        let Some(link) = self.link.up() else { return false };
        matches!(active.marked, Marked::At(_)) && active.vouched.as_ref() == Some(&self.due(active, link))
    }

    pub(super) fn checkpoint(&mut self) {
        let Some(link) = self.link.up().filter(|link| link.checkpoint.is_none() && self.rules.is_log) else { return };
        let now = self.now.elapsed;
        let is_urgent = |active: &Active| {
            let is_done_with = (self.is_ending() || active.leaving.is_some()) && self.is_drained(active);
            active.vouched.is_none() || is_done_with && !self.is_vouched(active)
        };
        if now < link.next_checkpoint && !self.actives().any(is_urgent) {
            return;
        }
        let mut markers = Vec::new();
        let mut vouched = Vec::new();
        for (partition, owned) in &self.partitions {
            let Some(active) = owned.active() else { continue };
            let due = self.due(active, link);
            let is_current = matches!(active.marked, Marked::At(at) if now < at + MARKER_RENEWAL)
                && active
                    .vouched
                    .as_ref()
                    .is_some_and(|vouched| vouched.commit == due.commit && vouched.is_last == due.is_last);
            if !is_current && (!active.is_unmoved(&due.commit) || self.has_counted_all()) {
                let front = self.front(active, &due.commit.position);
                markers.extend(link.shards().map(|shard| marker(active, &due.commit, front, shard, link.owned_at)));
            }
            vouched.push((partition.clone(), due, is_current));
        }
        let is_last = vouched.iter().any(|(_, due, _)| due.is_last);
        self.actions.push(Action::Checkpoint(Checkpoint { markers, is_last }));
        let mut in_flight = InFlight { began_at: self.now.wall, ..InFlight::default() };
        for (partition, due, is_current) in vouched {
            if let Some(active) = self.active_mut(&partition).filter(|_| !is_current) {
                active.marked = Marked::Sent;
            }
            in_flight.vouched.push((partition, due));
        }
        if let Some(link) = self.link.up_mut() {
            link.checkpoint = Some(in_flight);
            link.next_checkpoint = now + INTERVAL;
        }
    }

    pub(super) fn on_checkpointed(&mut self, watches: Vec<Watch>) {
        let Some(link) = self.link.up_mut() else { return };
        let Some(checkpoint) = link.checkpoint.take() else { return };
        for (partition, vouched) in checkpoint.vouched {
            let Some(owned) = self.partitions.get_mut(&partition) else { continue };
            let Some(active) = owned.active_mut() else {
                continue;
            };
            assert!(!active.counted.is_behind(&vouched.counted), "nothing is vouched for before it is counted");
            let is_caught_up = vouched.counted == vouched.commit.position;
            let from = if is_caught_up { vouched.counted } else { active.start.from };
            let mut resumed =
                Start { history: vouched.commit.clone(), from, commits: active.start.commits, doubt: None };
            if active.is_unmoved(&vouched.commit) {
                resumed.history.markers.clear();
            } else if resumed.commits == Commits::OnceMoved {
                resumed.commits = Commits::Always;
            }
            active.vouched = Some(vouched);
            if active.marked == Marked::Sent {
                active.marked = Marked::At(self.now.elapsed);
            }
            if self.rules.state != State::WholeRun {
                owned.memory.vouched = Some(resumed.into());
            }
        }
        // Only now is it known that the slots' earlier owners lost nothing before they gave them up.
        link.owned_at = checkpoint.began_at;
        if watches != link.watches {
            let earlier: Vec<_> = link.shards().cloned().collect();
            link.watches = watches;
            for active in self.partitions.values_mut().filter_map(|owned| owned.active_mut()) {
                active.gaps = link.shards().map(|shard| (shard.id, inherited(shard, &earlier, &active.gaps))).collect();
                active.marked = Marked::Outdated;
            }
        }
    }

    pub(super) fn is_committed(&self, active: &Active) -> bool {
        let Some(Vouched { commit, .. }) = &active.vouched else { return false };
        let is_withheld = active.is_unmoved(commit) && !self.has_counted_all();
        active.start.commits == Commits::Never || is_withheld || active.committed.as_ref() == Some(commit)
    }

    pub(super) fn commit(&mut self) {
        if self.link.up().is_none()
            || self.committing.in_flight.is_some()
            || self.now.elapsed < self.committing.not_before
        {
            return;
        }
        let mut commits = Vec::new();
        for (partition, owned) in &self.partitions {
            let Some(active) = owned.active().filter(|active| !self.is_committed(active)) else { continue };
            let is_claimed_again = active.leaving.is_some_and(|leaving| leaving.then == Then::ClaimAgain);
            if let Some(vouched) = active.vouched.as_ref().filter(|_| !is_claimed_again) {
                commits.push((partition.clone(), vouched.commit.clone()));
            }
        }
        if !commits.is_empty() {
            self.actions.push(Action::Commit(commits.clone()));
            self.committing.in_flight = Some(commits);
        }
    }

    pub(super) fn on_committed(&mut self, mut accepted: Vec<Partition>, refusal: Option<Error>) {
        accepted.sort();
        let is_ending = self.is_ending();
        for (partition, commit) in self.committing.in_flight.take().unwrap_or_default() {
            let Some(active) = self.partitions.get_mut(&partition).and_then(|owned| owned.active_mut()) else {
                continue;
            };
            if accepted.binary_search(&partition).is_err() {
                active.refusals += u32::from(is_ending || active.leaving.is_some());
                self.committing.not_before = self.now.elapsed + RETRY;
                continue;
            }
            active.committed = Some(commit);
            if !active.superseded.is_empty() {
                self.actions.push(Action::Forget(std::mem::take(&mut active.superseded)));
            }
        }
        self.committing.refusal = refusal;
    }
}

fn marker(active: &Active, commit: &Commit, front: Front, shard: &Shard, owned_at: i64) -> (MarkerKey, Marker) {
    let marker = Marker {
        generation: commit.generation,
        end: commit.position,
        gaps: active.gaps.get(&shard.id).map_or_else(Vec::new, |gaps| gaps.all().to_vec()),
        slots: shard.slots.clone(),
        owned_at,
        origin: Some(commit.origin),
        past: commit.past.clone(),
        front: Some(front),
    };
    (MarkerKey { shard: shard.id, name: active.marker.clone() }, marker)
}

/// Keys that move take what they lack with them.
fn inherited(shard: &Shard, earlier: &[Shard], gaps: &BTreeMap<ShardId, Gaps>) -> Gaps {
    let mut all = Gaps::default();
    for donor in earlier.iter().filter(|donor| donor.id.sink == shard.id.sink && donor.slots.overlaps(&shard.slots)) {
        all.extend(gaps.get(&donor.id).unwrap_or(&Gaps::default()));
    }
    all
}
