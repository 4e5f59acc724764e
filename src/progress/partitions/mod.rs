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
//! - records that are reported as lost are in no shard's record.

mod absences;
mod activation;
mod active;
mod gaps;
mod missing;
mod opening;
mod records;
mod start;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use activation::{Activation, Findings, marker_name};
pub use active::{Active, Checkpointed, Then};
pub use gaps::Gaps;
pub use missing::series_to_write;
use start::Carryover;
pub use survey::{places, shortfall};

use self::survey::Found;
use super::context::Context;
use super::notice::Irreparable;
use super::{
    Action, Claim, ClaimRequest, Committed, Extent, Marker, MarkerKey, MarkerName, Notice, Offset, Partition, Position,
    Read, Shard, State, Watch,
};
use crate::coverage::{Amount, Journal, Others};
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
    /// By sink.
    journals: BTreeMap<usize, Arc<Journal>>,
    /// The sinks and ids of the [`Others`] that a journal has been told of under this link.
    recalled: BTreeSet<(usize, i64)>,
    has_lost_records: bool,
}

struct Owned {
    stage: Stage,
    carryover: Carryover,
    /// The name of its markers where its commits don't last.
    temporary: MarkerName,
    /// While it waits to be read again, as during an outage of Redis.
    waiting: Option<Box<Waiting>>,
}

struct Waiting {
    saved: Position,
    counted_up_to: i64,
    extent: Extent,
}

pub struct Lag {
    pub records: u64,
    pub seconds: Option<i64>,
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
        if let Some(active) = self.active() {
            let (saved, counted_up_to) = (active.saved(cx.rules.mode.commits()), active.counted_up_to(cx.now.wall));
            self.waiting = Some(Box::new(Waiting { saved, counted_up_to, extent: *active.extent() }));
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
                    waiting: None,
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
        self.recalled.clear();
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
        let Some(Owned { stage, carryover, temporary, waiting }) = self.all.get_mut(partition).map(Box::as_mut) else {
            return Ok(None);
        };
        let unclaimed = Stage::Unclaimed { not_before: cx.now.elapsed };
        let Stage::Surveyed(claim, found) = std::mem::replace(stage, unclaimed) else { return Ok(None) };
        let mut findings = Findings::default();
        let activation =
            Activation { partition, claim: &claim, found: &found, shards, temporary, journals: &self.journals };
        let Some((active, read)) = activation.begin(carryover, &mut findings, cx)? else { return Ok(None) };
        (*stage, *waiting) = (Stage::Active(Box::new(active)), None);
        self.has_news = true;
        self.compare_others(partition, cx);
        findings.ended.into_iter().for_each(|(sink, ended)| cx.act(Action::EndInput { sink, ended }));
        // A repair writes only to the shards that lost keys, and the index may be on another.
        if findings.has_loss && shards.len() > 1 {
            cx.act(Action::DistrustIndex);
        }
        findings.notices.into_iter().for_each(|notice| cx.report(notice));
        if findings.has_skipped {
            self.doubt_results(partition, cx);
        }
        for (records, reason) in findings.lost {
            self.lose(partition, records, reason, cx);
        }
        Ok(Some(read))
    }

    /// The commit keeps what it says of a sink's journal until that journal knows it too.
    fn compare_others(&mut self, partition: &Partition, cx: &mut Context) {
        let Some(active) = self.all.get_mut(partition).and_then(|owned| owned.active_mut()) else { return };
        for (sink, journal) in &self.journals {
            if !take_others(active.others(), *sink, journal) && self.recalled.insert((*sink, active.others()[*sink].id))
            {
                cx.act(Action::Recall { sink: *sink, others: active.others()[*sink].clone() });
            }
        }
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

    /// Reports records that can never be counted.
    pub fn lose(&mut self, partition: &Partition, records: u64, reason: Irreparable, cx: &mut Context) {
        self.has_lost_records = true;
        self.doubt_results(partition, cx);
        cx.report(Notice::RecordsLost { partition: partition.clone(), records, reason });
    }

    /// With state, a result that is made from later records may lack the missing ones too.
    fn doubt_results(&mut self, partition: &Partition, cx: &Context) {
        let Some(active) = self.active_mut(partition).filter(|_| cx.rules.state != State::None) else { return };
        active.settle(cx);
        let end = active.counted().fresh();
        for record in active.change_records().each_mut() {
            record.counted.limit(&(0..Offset::MAX), Amount::Remains);
            record.counted.undate(&(0..end), cx.now.wall);
        }
    }

    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records
    }

    /// True where a partition that is being read has yet to take in a change, which it does when it is claimed again.
    pub fn take_journal(&mut self, sink: usize, journal: Arc<Journal>) -> bool {
        let mut has_changes = false;
        for (_, active) in self.each_active_mut() {
            take_others(active.others(), sink, &journal);
            let mut records = active.records().each().filter(|record| record.id.sink == sink && record.is_watched());
            has_changes |=
                active.is_lasting() && records.any(|record| journal.has_changes_after(record.counted.journal));
        }
        self.journals.insert(sink, journal);
        has_changes
    }

    pub fn measure_waiting(&mut self, partition: &Partition, extent: Extent) {
        if let Some(waiting) = self.all.get_mut(partition).and_then(|owned| owned.waiting.as_mut()) {
            waiting.extent = extent;
        }
    }

    /// Of each that has been read.
    pub fn lags(&self, cx: &Context) -> impl Iterator<Item = (&Partition, Lag)> {
        let (now, commits) = (cx.now.wall, cx.rules.mode.commits());
        self.all.iter().filter_map(move |(partition, owned)| {
            let (saved, counted, counted_up_to, extent) = match (owned.active(), &owned.waiting) {
                (Some(one), _) => (one.saved(commits), one.counted(), one.counted_up_to(now), one.extent()),
                (None, Some(one)) => (one.saved, one.saved, one.counted_up_to, &one.extent),
                (None, None) => return None,
            };
            let seconds = if counted.fresh() < extent.end { (now - counted_up_to) / 1000 } else { 0 };
            Some((
                partition,
                Lag { records: extent.records_after(&saved), seconds: (counted_up_to > 0).then_some(seconds) },
            ))
        })
    }
}

/// False where the journal has lost what the commit says.
fn take_others(all: &mut Vec<Others>, sink: usize, journal: &Journal) -> bool {
    all.resize(all.len().max(sink + 1), Others::default());
    journal.knows(&all[sink]).then(|| all[sink] = journal.others()).is_some()
}
