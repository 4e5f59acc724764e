//! Makes every decision to read, commit, close a window or repair: `on(event) -> actions`, with no I/O and no clock.
//!
//! **A record, to its commit.** A partition is claimed and read (`claim`). A batch of its records is delivered under a
//! ticket (`pass`), which Redis's replies acknowledge (`ledger`). Each second a checkpoint writes the position to the
//! markers, and proves that Redis has lost nothing meanwhile. Only then is it committed (`commit`).
//!
//! **A loss, to its repair.** Whatever makes Redis lose writes, but for eviction, breaks the link. Every partition is
//! claimed again, and read on from its last checkpoint (`leave`). The markers have been rolled back with the counts, so their
//! distance from that checkpoint is what each shard lacks (`survey`). That gap is kept in the markers until a second
//! pass has filled it (`repair`).
//!
//! What always holds:
//! - a marker claims only writes that were acknowledged on this link, or that an earlier marker claimed;
//! - a commit is never ahead of the markers that it names, unless Redis has rolled them back;
//! - the live pass never waits for a repair.

mod claim;
mod commit;
mod gaps;
mod holes;
mod leave;
mod ledger;
mod lives;
mod notice;
mod owned;
mod partition;
mod pass;
mod protocol;
mod repair;
mod rules;
#[cfg(test)]
mod simulation;
mod start;
mod stored;
mod survey;
mod windows;

use std::collections::BTreeMap;
use std::time::Duration;

pub use claim::places;
use commit::{Committing, InFlight, Measuring};
pub use holes::{Front, Hole, Refill};
use ledger::Milestone;
pub use lives::Lives;
pub use notice::Notice;
use owned::{Active, Owned, Stage};
pub use partition::{Offset, Partition};
use pass::Pass;
pub use protocol::*;
use repair::Repair;
pub use rules::{BatchStart, Rules, RunMode, State, WindowRules};
pub use stored::{Cause, Commit, FORMAT_VERSION, Fingerprint, Gap, Marker, Past, Position, WindowPosition};

use crate::runtime::error::Error;

pub struct Progress {
    rules: Rules,
    began: Now,
    now: Now,
    goal: Goal,
    link: Link,
    partitions: BTreeMap<Partition, Owned>,
    /// Whether the source has said which partitions there are, even if none.
    is_assigned: bool,
    /// Whether every partition is active, and none is leaving.
    has_all_partitions: bool,
    /// Whether partitions have come or gone since operators were last told.
    has_news: bool,
    live: Option<Pass>,
    /// The live pass's deliveries, while a field looks misspelt.
    held: Vec<Action>,
    /// The end of the last window whose results were acknowledged, in any live pass.
    windows_written: i64,
    repair: Repair,
    fields: Fields,
    refill: Option<Refill>,
    /// When the claim that is in flight was asked for.
    claiming_since: Option<i64>,
    measuring: Measuring,
    committing: Committing,
    ids: Ids,
    random: fastrand::Rng,
    actions: Vec<Action>,
}

#[derive(Clone)]
enum Goal {
    Run,
    End { since: Duration, failure: Option<Error> },
    Exited,
}

enum Link {
    Down,
    Connecting,
    Up(Box<Up>),
}

struct Up {
    watches: Vec<Watch>,
    /// When the shards were last known to own their slots.
    owned_at: i64,
    survey: Option<Vec<(Partition, MarkerKey)>>,
    /// One at a time, since each ends the watch and begins the next.
    checkpoint: Option<InFlight>,
    next_checkpoint: Duration,
}

#[derive(Default)]
struct Ids(u64);

impl Progress {
    /// `seed` is for the names of new generations and temporary markers.
    pub fn new(rules: Rules, now: Now, seed: u64) -> Self {
        Self {
            rules,
            began: now,
            now,
            goal: Goal::Run,
            link: Link::Down,
            partitions: BTreeMap::new(),
            is_assigned: false,
            has_all_partitions: false,
            has_news: false,
            live: None,
            held: Vec::new(),
            windows_written: i64::MIN,
            repair: Repair::default(),
            fields: Fields::Unknown,
            refill: None,
            claiming_since: None,
            measuring: Measuring::default(),
            committing: Committing::default(),
            ids: Ids::default(),
            random: fastrand::Rng::with_seed(seed),
            actions: Vec::new(),
        }
    }

    pub fn on(&mut self, event: Event, now: Now) -> Vec<Action> {
        if matches!(self.goal, Goal::Exited) {
            return Vec::new();
        }
        self.now = now;
        let is_routine = matches!(event, Event::Read { .. } | Event::Acknowledged { .. });
        if let Event::Read { pass, batch } = &event {
            self.date_holes(*pass, batch);
        }
        self.hear(event);
        let has_finished_a_read = self.credit_live();
        self.credit_repair();
        // Most events only move records along, and must not cost a look at every partition.
        if !is_routine || has_finished_a_read || self.has_a_pass_to_end() {
            self.advance();
        } else {
            self.note_losses();
        }
        self.hold_suspect_writes();
        std::mem::take(&mut self.actions)
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Stop => self.stop(),
            Event::Failed(error) => self.fail(error),
            Event::WriteFailed(error) => {
                self.close_live();
                self.fail(error);
            }
            Event::Fields(fields) => self.fields = fields,
            Event::Refill(refill) => self.on_refill(refill),

            Event::Assigned(partitions) => self.on_assigned(partitions),
            Event::Revoked(partitions) => self.on_revoked(partitions),
            Event::Lost(partitions) => {
                self.drop_partitions(&partitions);
                if self.rules.state != State::None {
                    self.rewind();
                }
            }
            Event::Deleted(partitions) => self.drop_partitions(&partitions),
            Event::Retired(names) => {
                let Some(link) = self.link.up() else { return };
                let keys = names.into_iter().flat_map(|name| places(&link.watches, &MarkerName::Lasting(name), None));
                self.actions.push(Action::Forget(keys.collect()));
            }
            Event::Claimed(claims) => self.on_claimed(claims),
            Event::Measured(extents) => self.on_measured(extents),
            Event::Listed(listings) => self.on_listed(listings),
            Event::Committed { accepted, refusal } => self.on_committed(accepted, refusal),

            Event::Connected(watches) => self.on_connected(watches),
            Event::Disconnected(cause) => self.on_disconnected(cause),
            Event::Surveyed(markers) => self.on_surveyed(markers),
            Event::Checkpointed(watches) => self.on_checkpointed(watches),

            Event::Read { pass, batch } if self.is_live(pass) => self.on_live_read(batch),
            Event::Read { pass, batch } if self.repair.pass(pass).is_some() => self.on_repair_read(batch),
            Event::Read { .. } => {}
            Event::Acknowledged { pass, ticket } => {
                if let Some(pass) = self.live.as_mut().filter(|live| live.id == pass).or(self.repair.pass(pass)) {
                    pass.acknowledge(ticket);
                }
            }
            Event::BadRecord { pass, ticket, before, error } => {
                if let Some(live) = self.live.as_mut().filter(|live| live.id == pass) {
                    // With state, a position stands for results that will now never be written.
                    let before = if self.rules.state == State::None { before } else { Vec::new() };
                    live.cut_at(ticket, before);
                    self.fail(error);
                } else if self.repair.pass(pass).is_some() {
                    self.fail(error);
                }
            }
            Event::TooOld { pass } => self.repair.start_over_with_lives(pass, &mut self.actions),
            Event::Satisfied { pass } => {
                if let Some(live) = self.live.as_mut().filter(|live| live.id == pass) {
                    live.end_early(&mut self.actions);
                }
            }
        }
    }

    /// Starts whatever has become due, in the order that a partition goes through them.
    fn advance(&mut self) {
        if let Fields::Suspect(misspelt) = &self.fields
            && self.is_running()
            && self.rules.mode.is_bounded()
            && self.live.as_ref().is_some_and(Pass::is_read)
        {
            self.fail(misspelt.clone());
        }
        if self.is_running() {
            if matches!(self.link, Link::Down) {
                self.link = Link::Connecting;
                self.actions.push(Action::Connect);
            }
            self.survey();
            self.activate();
            self.credit_live();
        }
        self.count_partitions();
        self.leave();
        self.count_partitions();
        if self.is_running() {
            self.claim();
            self.report_partitions();
            self.repair();
        }
        self.note_losses();
        self.checkpoint();
        self.commit();
        self.measure();
        self.finish();
    }

    fn count_partitions(&mut self) {
        self.has_all_partitions =
            self.partitions.values().all(|owned| owned.active().is_some_and(|active| active.leaving.is_none()));
    }

    /// Once each has begun to be read, or has turned out to be out of reach.
    fn report_partitions(&mut self) {
        let is_decided = |owned: &Owned| match &owned.stage {
            Stage::Active(active) => active.leaving.is_none(),
            Stage::Unclaimed { not_before } => *not_before > self.now.elapsed,
            _ => false,
        };
        if self.has_news && self.link.up().is_some() && self.partitions.values().all(is_decided) {
            self.has_news = false;
            self.actions.push(Action::Report(Notice::Reading(self.lags().map(|(one, _)| one.clone()).collect())));
        }
    }

    fn on_assigned(&mut self, partitions: Vec<Partition>) {
        self.is_assigned = true;
        self.has_news = true;
        for partition in partitions {
            self.partitions.entry(partition).or_insert_with(|| Owned {
                stage: Stage::Unclaimed { not_before: Duration::ZERO },
                memory: Default::default(),
                temporary: MarkerName::Temporary(self.random.u64(..)),
            });
        }
    }

    fn on_connected(&mut self, watches: Vec<Watch>) {
        assert!(matches!(self.link, Link::Connecting), "a link is made only when it is asked for");
        self.link = Link::Up(Box::new(Up {
            watches,
            owned_at: self.now.wall,
            survey: None,
            checkpoint: None,
            next_checkpoint: self.now.elapsed + commit::INTERVAL,
        }));
    }

    /// What was acknowledged since the last checkpoint may be gone, so it is read again.
    fn on_disconnected(&mut self, cause: Error) {
        if self.link.up().is_none() {
            return;
        }
        if !self.is_running() && !self.actives().all(|active| self.is_committed(active) && self.is_vouched(active)) {
            self.fail(leave::last_commit_failed(&cause));
        }
        self.link = Link::Down;
        self.rewind();
    }

    fn on_live_read(&mut self, batch: Outline) {
        let Some(live) = &self.live else { return };
        let mut dislodged = Vec::new();
        for run in batch.runs.iter().filter(|run| matches!(run.reach, Reach::Dislodged | Reach::Rewritten)) {
            let Some(partition) = live.partition(run.read) else { continue };
            if let Some(owned) = self.partitions.get_mut(partition).filter(|_| run.reach == Reach::Rewritten) {
                owned.memory.rewritten_after = Some(run.after.last.map_or(0, |last| last.timestamp));
            }
            dislodged.push(partition.clone());
        }
        for partition in &dislodged {
            self.claim_again(partition);
        }
        if let Some(live) = &mut self.live {
            live.receive(batch, &mut self.actions);
        }
    }

    /// Moves each partition's `counted` across what has been acknowledged. True where a leaving one has drained.
    fn credit_live(&mut self) -> bool {
        let Some(live) = &mut self.live else { return false };
        let mut has_drained = false;
        for milestone in live.take_due() {
            let (Milestone::Reached(read, _) | Milestone::Finished(read, _)) = milestone;
            let Some(owned) = live.partition(read).and_then(|partition| self.partitions.get_mut(partition)) else {
                continue;
            };
            let Stage::Active(active) = &mut owned.stage else { continue };
            match milestone {
                Milestone::Reached(_, position) => {
                    let position = Position { last: position.last.or(active.counted.last), ..position };
                    assert!(position.offset >= active.counted.offset, "a read never goes back");
                    active.counted = position;
                    owned.memory.fresh = owned.memory.fresh.max(position.fresh());
                    self.windows_written = self.windows_written.max(position.closed());
                }
                Milestone::Finished(..) => {
                    active.read = None;
                    has_drained |= active.leaving.is_some();
                }
            }
        }
        has_drained
    }

    fn has_a_pass_to_end(&self) -> bool {
        let is_ending = !self.is_running() || self.rules.mode.is_bounded();
        self.repair.is_step_finished() || self.live.as_ref().is_some_and(|live| is_ending && live.is_read())
    }

    /// Keeps the live pass's deliveries back while a field looks misspelt, and lets them go in order afterwards.
    fn hold_suspect_writes(&mut self) {
        let Some(live) = self.live.as_ref().map(|live| live.id) else { return };
        if matches!(self.fields, Fields::Suspect(_)) && self.rules.mode.writes() {
            let is_write = |action: &mut Action| match action {
                Action::Deliver { pass, .. } | Action::CloseWindow { pass, .. } | Action::DropBatch { pass, .. } => {
                    *pass == live
                }
                _ => false,
            };
            self.held.extend(self.actions.extract_if(.., is_write));
        } else if !self.held.is_empty() {
            self.actions.splice(..0, self.held.drain(..));
        }
    }

    fn is_running(&self) -> bool {
        matches!(self.goal, Goal::Run)
    }

    fn is_live(&self, pass: PassId) -> bool {
        self.live.as_ref().is_some_and(|live| live.id == pass)
    }

    fn actives(&self) -> impl Iterator<Item = &Active> {
        self.partitions.values().filter_map(Owned::active)
    }

    fn active_mut(&mut self, partition: &Partition) -> Option<&mut Active> {
        self.partitions.get_mut(partition)?.active_mut()
    }

    /// Each partition that is being read, with the records after its commit.
    pub fn lags(&self) -> impl Iterator<Item = (&Partition, u64)> {
        self.partitions.iter().filter_map(|(partition, owned)| {
            let active = owned.active()?;
            let vouched = active.vouched.as_ref().map(|vouched| &vouched.commit).filter(|_| !self.rules.mode.commits());
            let commit = active.committed.as_ref().or(vouched).unwrap_or(&active.start.history);
            Some((partition, active.extent.records_after(&commit.position)))
        })
    }
}

/// The records that a repair has yet to read of a partition, going by what is stored. For `pfpipe status`.
pub fn records_to_repair(watches: &[Watch], commit: &Commit, extent: &Extent, found: &[(ShardId, Marker)]) -> u64 {
    let mut gaps = gaps::Gaps::default();
    let shards: Vec<_> = watches.iter().flat_map(Watch::shards).cloned().collect();
    for shard in &shards {
        gaps.extend(&survey::shortfall(shard, &shards, commit, found).gaps);
    }
    repair::records_in(gaps.all().iter(), extent)
}

impl Link {
    fn up(&self) -> Option<&Up> {
        if let Self::Up(up) = self { Some(up) } else { None }
    }

    fn up_mut(&mut self) -> Option<&mut Up> {
        if let Self::Up(up) = self { Some(up) } else { None }
    }
}

impl Up {
    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.watches.iter().flat_map(Watch::shards)
    }
}

impl Watch {
    pub fn shards(&self) -> &[Shard] {
        if let Self::On(shards) = self { shards } else { &[] }
    }
}

impl Ids {
    fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    fn pass(&mut self) -> PassId {
        PassId(self.next())
    }
}
