//! The partitions that this process has, each from its assignment to its release.
//!
//! ```text
//! Unclaimed ─► Claiming ─► Claimed ─► Surveying ─► Surveyed ─► Active
//!     ▲                                                           │ the link broke, or the source moved
//!     └───────────────────────────────────────────────────────────┘
//! ```
//!
//! What always holds:
//! - a partition is claimed and surveyed under one link, after that link's watch began, so a loss before then shows in
//!   the markers, and a loss after then breaks the link;
//! - one claim and one survey are in flight at a time;
//! - records are reported as lost only together with an entry in their partition's history.

mod activation;
mod active;
mod gaps;
mod start;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use activation::{Activation, Findings, marker_name};
pub use active::{Active, Checkpointed, Then};
pub use gaps::Gaps;
use start::Carryover;
pub use survey::{places, shortfall};

use self::survey::Found;
use super::context::Context;
use super::notice::Irreparable;
use super::{
    Action, Claim, ClaimRequest, Committed, Marker, MarkerKey, MarkerName, Notice, Partition, Position, Read, Refill,
    Shard, State, Watch,
};
use crate::runtime::error::{Error, Result};

const CLAIM_RETRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Partitions {
    /// Boxed, since half of a map's room is empty.
    all: BTreeMap<Partition, Box<Owned>>,
    /// Whether the source has said which partitions there are, even if none.
    is_assigned: bool,
    /// Whether partitions have come or gone since operators were last told.
    has_news: bool,
    /// When the claim that is in flight was asked for.
    claiming_since: Option<i64>,
    /// The lookups of the survey that is in flight.
    surveying: Option<Vec<(Partition, MarkerKey)>>,
    /// What the latest rebuild has asked to have counted again.
    refill: Option<Refill>,
    has_lost_records: bool,
}

struct Owned {
    stage: Stage,
    carryover: Carryover,
    /// The name of its markers where its commits don't last.
    temporary: MarkerName,
}

enum Stage {
    Unclaimed { not_before: Duration },
    Claiming,
    Claimed(Box<Claim>),
    Surveying(Box<Claim>),
    Surveyed(Box<Claim>, BTreeMap<MarkerName, Vec<Found>>),
    Active(Box<Active>),
}

impl Owned {
    /// The only way out of being active, short of its release.
    fn claim_again(&mut self, not_before: Duration, cx: &Context) {
        // Results that come from all of a run's input start over after any loss.
        if let Some(restart) = self.active().and_then(Active::restart).filter(|_| cx.rules.state != State::WholeRun) {
            self.carryover.restart = Some(Box::new(restart));
        }
        self.stage = Stage::Unclaimed { not_before };
    }

    fn active(&self) -> Option<&Active> {
        if let Stage::Active(active) = &self.stage { Some(active) } else { None }
    }

    fn active_mut(&mut self) -> Option<&mut Active> {
        if let Stage::Active(active) = &mut self.stage { Some(active) } else { None }
    }
}

// Which there are.
impl Partitions {
    pub fn is_assigned(&self) -> bool {
        self.is_assigned
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Partition> {
        self.all.keys()
    }

    pub fn active(&self, partition: &Partition) -> Option<&Active> {
        self.all.get(partition)?.active()
    }

    pub fn active_mut(&mut self, partition: &Partition) -> Option<&mut Active> {
        self.all.get_mut(partition)?.active_mut()
    }

    pub fn each_active(&self) -> impl Iterator<Item = (&Partition, &Active)> {
        self.all.iter().filter_map(|(partition, owned)| Some((partition, owned.active()?)))
    }

    pub fn each_active_mut(&mut self) -> impl Iterator<Item = (&Partition, &mut Active)> {
        self.all.iter_mut().filter_map(|(partition, owned)| Some((partition, owned.active_mut()?)))
    }

    pub fn actives(&self) -> impl Iterator<Item = &Active> {
        self.all.values().filter_map(|owned| owned.active())
    }

    /// Whether every one is active, and none is leaving.
    pub fn are_all_staying(&self) -> bool {
        self.all.values().all(|owned| owned.active().is_some_and(|active| active.leaving().is_none()))
    }

    pub fn assign(&mut self, partitions: Vec<Partition>, cx: &mut Context) {
        (self.is_assigned, self.has_news) = (true, true);
        for partition in partitions {
            self.all.entry(partition).or_insert_with(|| {
                Box::new(Owned {
                    stage: Stage::Unclaimed { not_before: Duration::ZERO },
                    carryover: Carryover::default(),
                    temporary: MarkerName::Temporary(cx.random.u64(..)),
                })
            });
        }
    }

    pub fn remove(&mut self, partition: &Partition) {
        self.has_news = true;
        self.all.remove(partition);
    }

    /// Gives them back to the source.
    pub fn release(&mut self, partitions: Vec<Partition>, cx: &mut Context) {
        partitions.iter().for_each(|partition| self.remove(partition));
        if !partitions.is_empty() {
            cx.act(Action::Release(partitions));
        }
    }

    pub fn claim_later(&mut self, partition: &Partition, cx: &Context) {
        if let Some(owned) = self.all.get_mut(partition) {
            owned.claim_again(cx.now.elapsed + CLAIM_RETRY, cx);
        }
    }

    /// Each is claimed again, and goes on from its last checkpoint. One that was on its way out is released.
    pub fn rewind(&mut self, cx: &mut Context) {
        let is_revoked = |active: &Active| active.leaving().is_some_and(|leaving| leaving.then == Then::Release);
        let revoked = self.each_active().filter(|(_, active)| is_revoked(active)).map(|(one, _)| one.clone()).collect();
        self.release(revoked, cx);
        for owned in self.all.values_mut() {
            owned.claim_again(cx.now.elapsed, cx);
        }
    }

    /// Once each has begun to be read, or has turned out to be out of reach.
    pub fn report(&mut self, cx: &mut Context) {
        let is_decided = |owned: &Owned| match &owned.stage {
            Stage::Active(active) => active.leaving().is_none(),
            Stage::Unclaimed { not_before } => *not_before > cx.now.elapsed,
            _ => false,
        };
        if self.has_news && self.all.values().all(|owned| is_decided(owned)) {
            self.has_news = false;
            cx.report(Notice::Reading(self.each_active().map(|(partition, _)| partition.clone()).collect()));
        }
    }
}

// From an assignment to a first read.
impl Partitions {
    /// Only while the link is up.
    pub fn claim(&mut self, cx: &mut Context) {
        if self.claiming_since.is_some() {
            return;
        }
        let mut requests = Vec::new();
        for (partition, owned) in &mut self.all {
            if matches!(owned.stage, Stage::Unclaimed { not_before } if not_before <= cx.now.elapsed) {
                owned.stage = Stage::Claiming;
                requests.push(ClaimRequest { partition: partition.clone(), since: owned.carryover.rewritten_after });
            }
            if requests.len() == cx.rules.partitions_at_once {
                break;
            }
        }
        if !requests.is_empty() {
            self.claiming_since = Some(cx.now.wall);
            cx.act(Action::Claim(requests));
        }
    }

    pub fn on_claimed(&mut self, claims: Vec<(Partition, Claim)>, cx: &Context) -> Result<()> {
        let asked_at = self.claiming_since.take().unwrap_or(cx.now.wall);
        for (partition, mut claim) in claims {
            // One that was rewound meanwhile needs a claim from after the new link's watch began.
            let Some(owned) = self.all.get_mut(&partition).filter(|owned| matches!(owned.stage, Stage::Claiming))
            else {
                continue;
            };
            let (startup, until) = *owned.carryover.bounds.get_or_insert((claim.startup, claim.until));
            if claim.until < until {
                return Err(Error::runtime(format!(
                    "{partition} was deleted or truncated before the run had read it; run it again"
                )));
            }
            (claim.startup, claim.until) = (startup, until);
            owned.carryover.claimed_at = asked_at;
            owned.stage = Stage::Claimed(Box::new(claim));
        }
        for owned in self.all.values_mut().filter(|owned| matches!(owned.stage, Stage::Claiming)) {
            owned.stage = Stage::Unclaimed { not_before: cx.now.elapsed + CLAIM_RETRY };
        }
        Ok(())
    }

    /// Looks up the markers of those that have been claimed.
    pub fn survey(&mut self, watches: &[Watch], cx: &mut Context) {
        if self.surveying.is_some() {
            return;
        }
        let mut lookups = Vec::new();
        for (partition, owned) in self.all.iter_mut().filter(|(_, owned)| matches!(owned.stage, Stage::Claimed(_))) {
            let Stage::Claimed(claim) = std::mem::replace(&mut owned.stage, Stage::Claiming) else { continue };
            let mut keys = BTreeSet::new();
            if let Some(restart) = &owned.carryover.restart {
                let name = marker_name(&claim, restart.commits, &owned.temporary);
                keys.extend(places(watches, &name, Some(&restart.history)));
            }
            if let Some(name) = &claim.marker {
                let commit = if let Committed::Ours(commit) = &claim.committed { Some(commit) } else { None };
                keys.extend(places(watches, &MarkerName::Lasting(name.clone()), commit));
            }
            owned.stage =
                if keys.is_empty() { Stage::Surveyed(claim, BTreeMap::new()) } else { Stage::Surveying(claim) };
            lookups.extend(keys.into_iter().map(|key| (partition.clone(), key)));
        }
        if !lookups.is_empty() {
            cx.act(Action::Survey(lookups.iter().map(|(_, key)| key.clone()).collect()));
            self.surveying = Some(lookups);
        }
    }

    /// The link has broken, so no answer will come.
    pub fn forget_survey(&mut self) {
        self.surveying = None;
    }

    pub fn on_surveyed(&mut self, markers: Vec<Option<Marker>>) {
        let mut found: BTreeMap<Partition, BTreeMap<MarkerName, Vec<Found>>> = BTreeMap::new();
        for ((partition, key), marker) in self.surveying.take().into_iter().flatten().zip(markers) {
            let own = found.entry(partition).or_default().entry(key.name).or_default();
            // A vector would make room for four, and there may be ten thousand partitions.
            own.reserve_exact(marker.iter().len());
            own.extend(marker.map(|marker| (key.shard, marker)));
        }
        for (partition, found) in found {
            let Some(owned) = self.all.get_mut(&partition) else { continue };
            owned.stage = match std::mem::replace(&mut owned.stage, Stage::Claiming) {
                Stage::Surveying(claim) => Stage::Surveyed(claim, found),
                other => other,
            };
        }
    }

    /// Gives the reads of those that are ready. With `needs_all`, that is all of the partitions or none.
    pub fn activate(&mut self, shards: &[Shard], needs_all: bool, cx: &mut Context) -> Result<Vec<Read>> {
        let ready = self.all.iter().filter(|(_, owned)| matches!(owned.stage, Stage::Surveyed(..)));
        let ready: Vec<_> = ready.map(|(partition, _)| partition.clone()).collect();
        let mut reads = Vec::new();
        if needs_all && ready.len() < self.all.len() {
            return Ok(reads);
        }
        for partition in &ready {
            reads.extend(self.activate_one(partition, shards, cx)?);
        }
        if needs_all && reads.len() < ready.len() {
            self.rewind(cx);
            reads.clear();
        }
        if cx.rules.has_windows() && !reads.is_empty() {
            self.share_lacking_windows(shards);
        }
        Ok(reads)
    }

    /// A partition that is new, or that the last commit did not reach, takes over how far the others' windows are closed.
    /// Where those are still to be repaired, its markers must not say that they are written.
    fn share_lacking_windows(&mut self, shards: &[Shard]) {
        for shard in shards {
            let gaps = self.actives().flat_map(|active| active.gaps_on(shard.id));
            let Some(last_window) = gaps.map(|gap| gap.to.closed()).max() else { continue };
            self.each_active_mut().for_each(|(_, active)| active.doubt_windows_up_to(last_window, shard.id));
        }
    }

    /// None where it must be claimed again.
    fn activate_one(&mut self, partition: &Partition, shards: &[Shard], cx: &mut Context) -> Result<Option<Read>> {
        let Some(Owned { stage, carryover, temporary }) = self.all.get_mut(partition).map(Box::as_mut) else {
            return Ok(None);
        };
        let unclaimed = Stage::Unclaimed { not_before: cx.now.elapsed };
        let Stage::Surveyed(claim, found) = std::mem::replace(stage, unclaimed) else { return Ok(None) };
        let mut findings = Findings::default();
        let activation =
            Activation { partition, claim: &claim, found: &found, shards, temporary, refill: self.refill.as_ref() };
        let Some((active, read)) = activation.begin(carryover, &mut findings, cx)? else { return Ok(None) };
        *stage = Stage::Active(Box::new(active));
        self.has_news = true;
        // A repair writes only to the shards that lost keys, and the index may be on another.
        if findings.has_loss && shards.len() > 1 {
            cx.act(Action::DistrustIndex);
        }
        findings.notices.into_iter().for_each(|notice| cx.report(notice));
        if let Some(offset) = findings.skipped_up_to {
            self.note_missing(partition, offset, cx);
        }
        for (records, reason) in findings.lost {
            self.lose(partition, records, reason, cx);
        }
        Ok(Some(read))
    }
}

// While they are read.
impl Partitions {
    pub fn count_up_to(&mut self, partition: &Partition, position: Position) {
        let Some(Owned { stage: Stage::Active(active), carryover, .. }) = self.all.get_mut(partition).map(Box::as_mut)
        else {
            return;
        };
        active.count_up_to(position);
        carryover.fresh = carryover.fresh.max(position.fresh());
    }

    /// The log was cut behind the position, some time after the record with this `$timestamp`.
    pub fn note_rewritten(&mut self, partition: &Partition, after: i64) {
        if let Some(owned) = self.all.get_mut(partition) {
            owned.carryover.rewritten_after = Some(after);
        }
    }

    /// Reports records that can never be counted, and has the next markers say so.
    pub fn lose(&mut self, partition: &Partition, records: u64, reason: Irreparable, cx: &mut Context) {
        self.has_lost_records = true;
        self.note_missing(partition, reason.end().unwrap_or(0), cx);
        cx.report(Notice::RecordsLost { partition: partition.clone(), records, reason });
    }

    fn note_missing(&mut self, partition: &Partition, before: super::Offset, cx: &Context) {
        // Under a window, results that are later than the missing records may lack them too.
        let before = if cx.rules.state == State::None { before } else { 0 };
        if let Some(active) = self.active_mut(partition) {
            active.note_loss(partition, before, cx.now.wall);
        }
    }

    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records
    }

    /// True where a partition that is being read has yet to take it in, which it does when it is claimed again.
    pub fn take_refill(&mut self, refill: Refill) -> bool {
        let is_due =
            self.refill.as_ref() != Some(&refill) && self.actives().any(|one| one.history().past.refilled < refill.id);
        self.refill = Some(refill);
        is_due
    }
}
