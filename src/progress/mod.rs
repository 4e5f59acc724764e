//! Makes every decision to read, commit, close a window or repair: `on(event) -> actions`, with no I/O and no clock.
//!
//! It is a few small machines. Each owns its fields, and its file says what always holds of them. This file only passes
//! events to them. With `leaving` and `ending`, it says what one must do when another changes.
//!
//! | machine | decides |
//! |---|---|
//! | `partitions` | which partitions this process has, where each starts, and what each shard lacks of it |
//! | `live`, `repair` | what is read and delivered; each runs a `pass`, which holds the ledger and the windows |
//! | `checkpoints` | when the markers are written, and what they say |
//! | `commits`, `measures` | what the source is told, and when it is asked for its ends |
//! | `goal` | when the job ends, and how |
//! | `totals` | what a sink adds to a total, so that a record which is read again counts once; the sink runs it |
//!
//! **A record, to its commit.** A partition is claimed and read. A batch of its records is delivered under a ticket,
//! which Redis's replies acknowledge. Each second a checkpoint writes the position to the markers, and proves that
//! Redis has lost nothing meanwhile. Only then is it committed.
//!
//! **A loss, to its repair.** Whatever makes Redis lose writes, but for eviction, breaks the link. Every partition is
//! claimed again, and read on from its last checkpoint. The markers have been rolled back with the counts, so their
//! distance from that checkpoint is what each shard lacks. That gap is kept in the markers until a repair has filled it.
//!
//! **A record, to an answer.** Each marker also holds the record of what its shard has counted of the partition, series
//! by series (see [`crate::coverage`]). Every pass adds to it what Redis has acknowledged. Whatever it lacks, and the
//! source still has, becomes a gap too: that is how a counter that is added gets its past.

mod checkpoints;
mod commits;
mod context;
mod ending;
mod evidence;
mod goal;
mod leaving;
mod live;
mod measures;
mod notice;
mod partition;
mod partitions;
mod pass;
mod protocol;
mod reading;
mod repair;
mod rules;
#[cfg(test)]
mod simulation;
mod situation;
mod stored;
pub mod totals;

use checkpoints::Checkpoints;
use commits::Commits;
use context::Context;
pub use evidence::{JobEvidence, Pace, markers_on_each};
use goal::Goal;
use live::Live;
use measures::Measures;
pub use notice::Notice;
pub use partition::{Offset, Partition};
pub use partitions::places;
use partitions::{Active, Gaps, Partitions, Then};
use pass::Pass;
pub use protocol::*;
pub use reading::*;
pub use repair::Lives;
use repair::{Repair, Surroundings};
pub use rules::{BatchStart, Rules, RunMode, State, WindowRules};
use situation::Situation;
pub use stored::{
    Commit, FORMAT_VERSION, Fingerprint, Front, Gap, GapCause, Marker, Past, Position, Record, WindowPosition,
};

use crate::coverage::{Counted, Skew};
use crate::runtime::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct Written {
    pub partition: Partition,
    /// See [`Past::log`].
    pub log: Option<u32>,
    pub counted: Counted,
    pub skew: Skew,
}

pub struct Progress {
    cx: Context,
    goal: Goal,
    partitions: Partitions,
    live: Live,
    repair: Repair,
    checkpoints: Checkpoints,
    commits: Commits,
    measures: Measures,
}

impl Progress {
    /// `seed` is for the names of new generations and temporary markers.
    pub fn new(rules: Rules, now: Now, seed: u64) -> Self {
        Self {
            cx: Context::new(rules, now, seed),
            goal: Goal::default(),
            partitions: Partitions::default(),
            live: Live::new(),
            repair: Repair::default(),
            checkpoints: Checkpoints::default(),
            commits: Commits::default(),
            measures: Measures::default(),
        }
    }

    pub fn on(&mut self, event: Event, now: Now) -> Vec<Action> {
        if self.goal.has_exited() {
            return Vec::new();
        }
        self.cx.now = now;
        let is_routine = matches!(event, Event::Read { .. } | Event::Acknowledged { .. });
        // Thousands of batches may still be on their way when the last is read. Only the last answer ends the pass.
        let is_an_answer = matches!(event, Event::Acknowledged { .. }) && self.goal.is_running();
        let is_over = if is_an_answer { Pass::is_finished } else { Pass::is_read };
        self.hear(event);
        let has_drained = self.live.credit(&mut self.partitions, &self.cx);
        self.repair.credit(&mut self.partitions, self.checkpoints.shards(), &self.cx);
        let is_ending = !self.goal.is_running() || self.cx.rules.mode.is_bounded();
        let has_a_pass_to_end = self.repair.is_step_finished() || is_ending && self.live.pass().is_some_and(is_over);
        // Most events only move records along, and must not cost a look at every partition.
        if !is_routine || has_drained || has_a_pass_to_end {
            self.read_what_is_ready();
            self.save_what_is_counted();
            self.exit_if_done();
        }
        self.live.hold_suspect_writes(&mut self.cx);
        self.live.hold_unannounced_reads(&self.partitions, &mut self.cx);
        std::mem::take(&mut self.cx.actions)
    }

    /// Each partition that has been read, with the records after its commit.
    pub fn lags(&self) -> impl Iterator<Item = (&Partition, u64)> {
        self.partitions.lags(&self.cx).map(|(partition, lag)| (partition, lag.records))
    }

    /// How far each partition's counts are behind the present, where that is known.
    pub fn lags_in_seconds(&self) -> impl Iterator<Item = (&Partition, i64)> {
        self.partitions.lags(&self.cx).filter_map(|(partition, lag)| Some((partition, lag.seconds?)))
    }

    /// What this run has written to every shard of a sink, of each partition.
    pub fn written(&mut self, sink: usize) -> Vec<Written> {
        let cx = &self.cx;
        let written = |(partition, active): (&Partition, &mut Active)| Written {
            partition: partition.clone(),
            counted: active.counted_on_all(sink, cx),
            log: active.history().past.log,
            skew: active.history().past.skew.clone(),
        };
        self.partitions.each_active_mut().map(written).collect()
    }

    /// The records that are still to be read again after a loss. Of a stream it is an estimate.
    pub fn repair_records(&self) -> u64 {
        repair::records_left(&self.partitions)
    }

    /// Whether one of several shards may lack keys that another lists.
    pub fn is_repairing_a_shard(&self) -> bool {
        self.checkpoints.shards().len() > 1 && self.partitions.actives().flat_map(Active::all_gaps).any(Gap::is_loss)
    }

    /// Whether this run has found records that can never be counted.
    pub fn has_lost_records(&self) -> bool {
        self.partitions.has_lost_records()
    }

    fn situation(&self) -> Situation<'_> {
        Situation::of(self.goal.is_running(), &self.live, &self.partitions, &self.cx.rules)
    }

    fn has_state(&self) -> bool {
        self.cx.rules.state != State::None
    }
}

// Events.
impl Progress {
    fn hear(&mut self, event: Event) {
        let Self { cx, goal, partitions, live, repair, checkpoints, commits, measures } = self;
        match event {
            Event::Tick => {}
            Event::Stop => self.stop(),
            Event::Failed(error) => self.fail(error),
            Event::WriteFailed(error) => {
                live.close(cx);
                self.fail(error);
            }
            Event::Fields(fields) => live.set_fields(fields),
            // What is on its way to Redis may have landed before a rebuild's swap, so it is read again too.
            Event::Journal { sink, journal } => {
                let has_changes = cx.rules.mode.commits() && partitions.take_journal(sink, journal);
                if has_changes && goal.is_running() && cx.rules.state != State::WholeRun {
                    self.rewind();
                }
            }

            Event::Assigned(assigned) => partitions.assign(assigned, cx),
            Event::Revoked(revoked) => {
                let (active, idle): (Vec<_>, _) = revoked.into_iter().partition(|one| partitions.active(one).is_some());
                partitions.release(idle, cx);
                active.iter().for_each(|partition| self.begin_leaving(partition, Then::Release));
            }
            Event::Lost(lost) => {
                self.drop_partitions(&lost);
                if self.has_state() {
                    self.rewind();
                }
            }
            Event::Deleted(deleted) => self.drop_partitions(&deleted),
            Event::Retired(names) => self.forget_markers(names.into_iter().map(MarkerName::Lasting).collect()),
            Event::Claimed(claims) => partitions.on_claimed(claims, cx).unwrap_or_else(|error| self.fail(error)),
            Event::Measured(extents) => {
                let measured = measures.on_measured(extents, partitions, cx);
                measured.replaced.iter().for_each(|partition| self.claim_again(partition));
                self.live.note_ends(&measured.ends, measured.asked_at, &mut self.cx);
            }
            Event::Listed(listings) => repair.on_listed(listings, cx),
            Event::Committed { accepted, refusal } => {
                let situation = Situation::of(goal.is_running(), live, partitions, &cx.rules);
                commits.on_committed(accepted, refusal, partitions, &situation, cx);
            }

            Event::Connected(watches) => checkpoints.on_connected(watches, cx),
            Event::Disconnected(cause) => self.on_disconnected(&cause),
            Event::Surveyed(markers) => partitions.on_surveyed(markers),
            Event::Checkpointed(watches) => {
                let earlier = checkpoints.shards().to_vec();
                checkpoints.on_checkpointed(watches, partitions, cx);
                // A step of a repair writes to the slots that the shards had when it began.
                if checkpoints.shards() != earlier {
                    repair.interrupt(cx);
                }
            }

            Event::Read { pass, batch } if repair.pass_with(pass).is_some() => repair.on_read(batch, partitions, cx),
            Event::Read { pass, batch } => self.on_live_read(pass, batch),
            Event::Acknowledged { pass, ticket, summaries } => {
                if let Some(pass) = live.pass_with(pass).or(repair.pass_with(pass)) {
                    pass.acknowledge(ticket, summaries);
                }
            }
            Event::BadRecord { pass, ticket, before, error } => {
                if let Some(pass) = live.pass_with(pass) {
                    // With state, a position stands for results that will now never be written.
                    pass.cut_at(ticket, if cx.rules.state == State::None { before } else { Vec::new() });
                    self.fail(error);
                } else if repair.pass_with(pass).is_some() {
                    self.fail(error);
                }
            }
            Event::TooOld { pass } => repair.start_over_with_lives(pass, cx),
            Event::Satisfied { pass } => live.pass_with(pass).into_iter().for_each(|pass| pass.end_early(cx)),
        }
    }

    /// What was acknowledged since the last checkpoint may be gone, so it is read again.
    fn on_disconnected(&mut self, cause: &Error) {
        if self.checkpoints.watches().is_none() {
            return;
        }
        let situation = self.situation();
        if !situation.is_running && !self.partitions.actives().all(|active| self.is_saved(active, &situation)) {
            self.fail(goal::last_commit_failed(cause));
        }
        self.checkpoints.on_disconnected();
        self.partitions.forget_survey();
        self.rewind();
    }

    fn on_live_read(&mut self, id: PassId, batch: Outline) {
        for segment in batch.segments.iter().filter(|segment| segment.reach.has_moved()) {
            let Some(partition) = self.live.pass_with(id).and_then(|pass| pass.partition(segment.read)).cloned() else {
                continue;
            };
            if segment.reach == Reach::Rewritten {
                self.partitions.note_rewritten(&partition, segment.after.last.map_or(0, |last| last.timestamp));
            }
            self.claim_again(&partition);
        }
        if let Some(pass) = self.live.pass_with(id) {
            for segment in &batch.segments {
                let active = pass.partition(segment.read).and_then(|partition| self.partitions.active_mut(partition));
                active.into_iter().for_each(|active| active.note_reach(segment.reach));
            }
            pass.receive(batch, &mut self.partitions, &mut self.cx);
        }
    }
}

// What is due after an event. A step that can't be taken yet is tried again after the next one.
impl Progress {
    fn read_what_is_ready(&mut self) {
        let has_read_all = self.cx.rules.mode.is_bounded() && self.live.pass().is_some_and(Pass::is_read);
        if let Some(misspelt) = self.live.misspelling().filter(|_| has_read_all && self.goal.is_running()) {
            self.fail(misspelt);
        }
        if self.goal.is_running() {
            self.checkpoints.connect(&mut self.cx);
            self.activate().unwrap_or_else(|error| self.fail(error));
        }
        self.finish_leaving();
        let Self { cx, partitions, live, repair, checkpoints, .. } = self;
        if let Some(watches) = checkpoints.watches().filter(|_| self.goal.is_running()) {
            partitions.claim(cx);
            partitions.report(cx);
            repair.advance(&mut Surroundings { partitions, watches, windows_written: live.windows_written(), cx });
        }
    }

    fn activate(&mut self) -> Result<()> {
        let has_state = self.has_state();
        let Self { cx, partitions, live, checkpoints, .. } = self;
        let Some(watches) = checkpoints.watches() else { return Ok(()) };
        partitions.survey(watches, cx);
        if has_state && partitions.actives().any(|active| active.leaving().is_some()) {
            return Ok(());
        }
        // State that began without one of its partitions would give results from a part.
        let reads = partitions.activate(checkpoints.shards(), has_state && live.pass().is_none(), cx)?;
        // A bounded run with no input still has results, such as a count of 0.
        let is_empty_input = cx.rules.mode.is_bounded() && partitions.is_assigned() && partitions.names().len() == 0;
        if !reads.is_empty() || is_empty_input && live.pass().is_none() {
            live.start(reads, partitions, cx);
            live.credit(partitions, cx);
        }
        Ok(())
    }

    fn save_what_is_counted(&mut self) {
        let Self { cx, goal, partitions, live, checkpoints, commits, measures, .. } = self;
        let situation = Situation::of(goal.is_running(), live, partitions, &cx.rules);
        checkpoints.advance(partitions, &situation, cx);
        commits.advance(partitions, &situation, cx);
        if goal.is_running() {
            measures.advance(partitions, cx);
        }
    }

    fn is_saved(&self, active: &Active, situation: &Situation<'_>) -> bool {
        self.checkpoints.is_current(active, situation) && active.is_committed(situation.has_counted_all)
    }

    fn forget_markers(&mut self, names: Vec<MarkerName>) {
        if let Some(watches) = self.checkpoints.watches() {
            self.cx.act(Action::Forget(names.iter().flat_map(|name| places(watches, name, None)).collect()));
        }
    }
}

/// The records that a repair has yet to read of a partition, going by what is stored. For `pfpipe status`.
pub fn records_to_repair(watches: &[Watch], commit: &Commit, extent: &Extent, found: &[(ShardId, Marker)]) -> u64 {
    let (shards, mut gaps) = (Watch::all_shards(watches), Gaps::default());
    for shard in &shards {
        gaps.extend(&partitions::shortfall(shard, &shards, commit, found).gaps);
    }
    repair::records_in(gaps.all().iter(), extent)
}
