//! Takes a partition from its assignment to its first read: claim it, survey its markers, and decide where to start.
//!
//! All of it happens under one link, after that link's watch began. A loss before then shows in the markers, and a loss
//! after then breaks the link.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::gaps::Gaps;
use super::notice::Irreparable;
use super::owned::{Active, Marked, Stage};
use super::pass::{Holding, Pass};
use super::start::{Commits, Decision, Start, Starting};
use super::survey::{Found, shortfall};
use super::windows::{AtEnd, Scope, Windows};
use super::{
    Action, Cause, Claim, ClaimRequest, Commit, Committed, Gap, Marker, MarkerKey, MarkerName, Notice, Partition,
    Position, Progress, Purpose, Read, ReadId, Refill, RunMode, Shard, ShardId, State, Watch,
};
use crate::runtime::error::Error;

pub const CLAIM_RETRY: Duration = Duration::from_millis(500);

impl Progress {
    pub(super) fn claim(&mut self) {
        if self.link.up().is_none() || self.claiming_since.is_some() {
            return;
        }
        let mut requests = Vec::new();
        for (partition, owned) in &mut self.partitions {
            if matches!(owned.stage, Stage::Unclaimed { not_before } if not_before <= self.now.elapsed) {
                owned.stage = Stage::Claiming;
                requests.push(ClaimRequest { partition: partition.clone(), since: owned.memory.rewritten_after });
            }
        }
        if !requests.is_empty() {
            self.claiming_since = Some(self.now.wall);
            self.actions.push(Action::Claim(requests));
        }
    }

    pub(super) fn on_claimed(&mut self, claims: Vec<(Partition, Claim)>) {
        let asked_at = self.claiming_since.take().unwrap_or(self.now.wall);
        for (partition, mut claim) in claims {
            // One that was rewound meanwhile needs a claim from after the new link's watch began.
            if let Some(owned) =
                self.partitions.get_mut(&partition).filter(|owned| matches!(owned.stage, Stage::Claiming))
            {
                let (startup, until) = *owned.memory.bounds.get_or_insert((claim.startup, claim.until));
                if claim.until < until {
                    let problem =
                        format!("{partition} was deleted or truncated before the run had read it; run it again");
                    return self.fail(Error::runtime(problem));
                }
                (claim.startup, claim.until) = (startup, until);
                owned.memory.claimed_at = asked_at;
                owned.stage = Stage::Claimed(Box::new(claim));
            }
        }
        for owned in self.partitions.values_mut().filter(|owned| matches!(owned.stage, Stage::Claiming)) {
            owned.stage = Stage::Unclaimed { not_before: self.now.elapsed + CLAIM_RETRY };
        }
    }

    pub(super) fn survey(&mut self) {
        let Some(link) = self.link.up_mut().filter(|link| link.survey.is_none()) else { return };
        let mut lookups = Vec::new();
        for (partition, owned) in &mut self.partitions {
            let claim = match std::mem::replace(&mut owned.stage, Stage::Claiming) {
                Stage::Claimed(claim) => claim,
                other => {
                    owned.stage = other;
                    continue;
                }
            };
            let mut keys = BTreeSet::new();
            if let Some(vouched) = &owned.memory.vouched {
                let name = marker_name(&claim, vouched.commits, &owned.temporary);
                keys.extend(places(&link.watches, &name, Some(&vouched.history)));
            }
            if let Some(name) = &claim.marker {
                let commit = if let Committed::Ours(commit) = &claim.committed { Some(commit) } else { None };
                keys.extend(places(&link.watches, &MarkerName::Lasting(name.clone()), commit));
            }
            owned.stage =
                if keys.is_empty() { Stage::Surveyed(claim, BTreeMap::new()) } else { Stage::Surveying(claim) };
            lookups.extend(keys.into_iter().map(|key| (partition.clone(), key)));
        }
        if !lookups.is_empty() {
            self.actions.push(Action::Survey(lookups.iter().map(|(_, key)| key.clone()).collect()));
            link.survey = Some(lookups);
        }
    }

    pub(super) fn on_surveyed(&mut self, markers: Vec<Option<Marker>>) {
        let Some(lookups) = self.link.up_mut().and_then(|link| link.survey.take()) else { return };
        let mut found: BTreeMap<Partition, BTreeMap<MarkerName, Vec<Found>>> = BTreeMap::new();
        for ((partition, key), marker) in lookups.into_iter().zip(markers) {
            found.entry(partition).or_default().entry(key.name).or_default().extend(marker.map(|one| (key.shard, one)));
        }
        for (partition, found) in found {
            let Some(owned) = self.partitions.get_mut(&partition) else { continue };
            owned.stage = match std::mem::replace(&mut owned.stage, Stage::Claiming) {
                Stage::Surveying(claim) => Stage::Surveyed(claim, found),
                other => other,
            };
        }
    }

    pub(super) fn activate(&mut self) {
        let is_surveyed = |stage: &Stage| matches!(stage, Stage::Surveyed(..));
        // State that began without one of its partitions would give results from a part.
        let waits_for_all = self.rules.state != State::None && self.live.is_none();
        let is_state_ending = self.rules.state != State::None && self.actives().any(|active| active.leaving.is_some());
        if is_state_ending || waits_for_all && !self.partitions.values().all(|owned| is_surveyed(&owned.stage)) {
            return;
        }
        let ready = self.partitions.iter().filter(|(_, owned)| is_surveyed(&owned.stage));
        let ready: Vec<_> = ready.map(|(partition, _)| partition.clone()).collect();
        let mut reads = Vec::new();
        for partition in &ready {
            reads.extend(self.activate_one(partition));
            if !self.is_running() {
                return;
            }
        }
        if waits_for_all && reads.len() < ready.len() {
            return self.rewind();
        }
        // A bounded run with no input still has results, such as a count of 0.
        let is_empty_input = self.rules.mode.is_bounded() && self.is_assigned && self.partitions.is_empty();
        if !reads.is_empty() || is_empty_input && self.live.is_none() && self.link.up().is_some() {
            self.read_live(reads);
        }
    }

    fn activate_one(&mut self, partition: &Partition) -> Option<Read> {
        let shards: Vec<Shard> = self.link.up()?.shards().cloned().collect();
        if let Some(checkpoint) = &mut self.link.up_mut()?.checkpoint {
            checkpoint.leave_out(partition);
        }
        let owned = self.partitions.get_mut(partition)?;
        let unclaimed = Stage::Unclaimed { not_before: self.now.elapsed };
        let Stage::Surveyed(claim, found) = std::mem::replace(&mut owned.stage, unclaimed) else { return None };
        let under = |name: &MarkerName| found.get(name).map_or(&[][..], Vec::as_slice);
        let mut notices = Vec::new();
        let starting = Starting {
            rules: &self.rules,
            partition,
            claim: &claim,
            found: claim.marker.clone().map_or(&[][..], |name| under(&MarkerName::Lasting(name))),
            shards: &shards,
            generation: self.random.u32(..),
            now: self.now.wall,
            notices: &mut notices,
        };
        let claimed_at = owned.memory.claimed_at;
        let mut start = match starting.decide(&mut owned.memory) {
            Ok(Decision::Start(start)) => *start,
            Ok(Decision::ClaimAgain) => return None,
            Err(error) => {
                self.fail(error);
                return None;
            }
        };
        let marker = marker_name(&claim, start.commits, &owned.temporary);
        let mut gaps = find_gaps(partition, &start, under(&marker), &shards, &mut notices);
        if let Some(refill) = self.refill.as_ref().filter(|_| self.rules.state == State::None) {
            add_refill(refill, partition, &mut start, under(&marker), &mut gaps);
        }
        // Today's job is about to write all of history, on every shard.
        let lacks_all =
            |gaps: &Gaps| gaps.all().iter().any(|gap| gap.is_loss() && gap.from.offset <= start.history.origin);
        if under(&marker).is_empty() && !gaps.is_empty() && gaps.values().all(lacks_all) {
            start.history.past.edits.clear();
        }
        if self.rules.state == State::WholeRun {
            give_up_gaps(partition, &claim, &start, &mut gaps, &mut notices);
            // Its results come from all of its input, so after any loss it starts over.
            owned.memory.vouched = Some(start.clone().into());
        }
        let is_current = |at: &ShardId| shards.iter().any(|shard| shard.id == *at);
        let superseded = under(&marker).iter().filter(|(at, _)| !is_current(at));
        let superseded = superseded.map(|(at, _)| MarkerKey { shard: *at, name: marker.clone() }).collect();
        let counted = start.from;
        let read = Read {
            id: ReadId(self.ids.next()),
            partition: partition.clone(),
            // A record that the log has deleted can't be compared.
            from: Position {
                last: counted.last.filter(|last| super::Offset::from(last.offset) >= claim.extent.first.offset),
                ..counted
            },
            until: claim.until,
            fresh: owned.memory.fresh.max(counted.fresh()),
            edited: 0,
            skipped: Vec::new(),
        };
        owned.stage = Stage::Active(Box::new(Active {
            start,
            marker: marker.clone(),
            extent: claim.extent,
            measured_at: claimed_at,
            caught_up_at: under(&marker)
                .iter()
                .filter_map(|(_, marker)| marker.front)
                .map(|front| front.read_up_to)
                .min()
                .unwrap_or(0),
            read: Some(read.id),
            counted,
            vouched: None,
            committed: None,
            gaps,
            has_reached_back: false,
            marked: Marked::Outdated,
            superseded,
            leaving: None,
            refusals: 0,
        }));
        self.has_news = true;
        self.actions.extend(notices.into_iter().map(Action::Report));
        Some(read)
    }

    fn read_live(&mut self, reads: Vec<Read>) {
        if self.live.is_none() {
            let pass = Pass::new(self.ids.pass(), self.live_holding(), Some(Irreparable::TrimmedUnread));
            self.actions.push(Action::OpenPass { pass: pass.id, purpose: Purpose::Live });
            self.live = Some(pass);
        }
        let Some(live) = &mut self.live else { return };
        let started: Vec<_> = reads.iter().map(|read| (read.id, read.partition.clone())).collect();
        live.start(reads, &mut self.actions);
        if let Some(windows) = live.windows() {
            for (read, partition) in started {
                let end = self.partitions[&partition].active().map_or(0, |active| active.extent.end);
                windows.note_end(read, end, self.began.wall);
            }
        }
        live.close_due(&mut self.actions);
    }

    fn live_holding(&self) -> Holding {
        match self.rules.state {
            State::None => Holding::Nothing,
            State::WholeRun => Holding::WholeRun(BTreeMap::new()),
            State::Windows(rules) => {
                let at_end = match self.rules.mode {
                    RunMode::Live | RunMode::Batch(_) | RunMode::EndlessQuery => AtEnd::Leave,
                    RunMode::Backfill(_) | RunMode::OneOff | RunMode::Query => AtEnd::Close,
                };
                Holding::Windows(Box::new(Windows::new(rules, self.scope(at_end))))
            }
        }
    }

    pub(super) fn scope(&self, at_end: AtEnd) -> Scope {
        // A backfill must not put the result of part of a window in place of the live job's.
        let whole = match &self.rules.mode {
            RunMode::Backfill(times) => Some(times.start..times.end.min(self.began.wall)),
            _ => None,
        };
        Scope { at_end, whole, written: self.windows_written, is_log: self.rules.is_log }
    }
}

fn marker_name(claim: &Claim, commits: Commits, temporary: &MarkerName) -> MarkerName {
    match &claim.marker {
        Some(name) if commits != Commits::Never => MarkerName::Lasting(name.clone()),
        _ => temporary.clone(),
    }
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

fn find_gaps(
    partition: &Partition,
    start: &Start,
    found: &[Found],
    shards: &[Shard],
    notices: &mut Vec<Notice>,
) -> BTreeMap<ShardId, Gaps> {
    let history = &start.history;
    let frontier = history.position;
    let mut all = BTreeMap::new();
    let mut new_losses = Vec::new();
    for shard in shards {
        let gaps: &mut Gaps = all.entry(shard.id).or_default();
        let shortfall = shortfall(shard, shards, history, found);
        gaps.extend(&shortfall.gaps);
        new_losses.extend(shortfall.new_loss.map(|from| from.offset));
        if let Some(doubt) = start.doubt {
            gaps.add(doubt);
        }
    }
    let is_skipped = |from| history.past.skipped.iter().any(|skip| skip.start <= from && frontier.offset <= skip.end);
    match new_losses.into_iter().min() {
        Some(from) if is_skipped(from) => {
            for gaps in all.values_mut() {
                gaps.retain(|gap| !is_skipped(gap.from.offset));
            }
        }
        Some(from) => {
            let is_from_origin = from <= history.origin;
            notices.push(Notice::Loss {
                partition: partition.clone(),
                offsets: from..frontier.fresh(),
                is_from_origin,
            });
            if is_from_origin && history.past.forgone > 0 {
                let (partition, records) = (partition.clone(), history.past.forgone);
                notices.push(Notice::RecordsLost { partition, records, reason: Irreparable::EarlierLog });
            }
        }
        None => {}
    }
    all
}

/// Redis may have gone back to between a rebuild and its refill, so the markers say whether that is done.
fn add_refill(
    refill: &Refill,
    partition: &Partition,
    start: &mut Start,
    found: &[Found],
    gaps: &mut BTreeMap<ShardId, Gaps>,
) {
    let history = &mut start.history;
    let in_markers = found.iter().map(|(_, marker)| marker.past.refilled);
    if in_markers.fold(history.past.refilled, i64::min) >= refill.id {
        return;
    }
    history.past.refilled = refill.id;
    let from = Position::at(refill.from.get(&partition.to_string()).copied().unwrap_or(0).max(history.origin));
    let to = history.position;
    gaps.values_mut().for_each(|gaps| gaps.add(Gap { from, to, cause: Cause::Doubt }));
}

/// Reading several runs' records as one would give results that no run gave.
fn give_up_gaps(
    partition: &Partition,
    claim: &Claim,
    start: &Start,
    gaps: &mut BTreeMap<ShardId, Gaps>,
    notices: &mut Vec<Notice>,
) {
    let mut lost = Gaps::default();
    for gaps in gaps.values_mut() {
        lost.extend(&std::mem::take(gaps));
    }
    lost.retain(Gap::is_loss);
    lost.fill(start.from.offset, Position::at(claim.until.unwrap_or(0).max(start.from.offset)));
    let records_of = |gap: &Gap| claim.extent.records_among(&gap.offsets()) + claim.extent.deleted_from(gap);
    let records = lost.all().iter().map(records_of).sum();
    notices.retain(|notice| !matches!(notice, Notice::Loss { .. }));
    if records > 0 {
        notices.push(Notice::RecordsLost { partition: partition.clone(), records, reason: Irreparable::WholeRunState });
    }
}
