//! Fills the gaps, beside the live job.
//!
//! A repair goes in steps, each a pass of its own. With no window a step takes the newest part of each partition's
//! gaps, so recent counts come back first. With one it goes forward through all the partitions together.
//!
//! What always holds:
//! - one step runs at a time, and it reads only what is checkpointed;
//! - a stretch leaves a shard's gaps only when that shard has acknowledged it, or it has been reported as lost;
//! - it writes nothing where a counter holds all that another filter made of the records;
//! - a step that is interrupted leaves the gaps as they are.

mod lives;
mod reads;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use lives::Lives;
pub use reads::records_in;
use reads::{WindowReads, open_gaps, young_in};

use super::checkpoints::INTERVAL;
use super::context::Context;
use super::notice::Irreparable;
use super::partitions::{Active, Partitions};
use super::pass::{AtEnd, Holding, Milestone, Pass, WindowScope, Windows};
use super::{
    Action, Gap, GapCause, Listing, Notice, Offset, Outline, Partition, PassId, Position, Purpose, Reach, Read, ReadId,
    Shard, State, Watch, WindowRules,
};
use crate::clients::slots::Slots;

/// Each step has a cost of its own, so each is this many times the one before.
const GROWTH: u64 = 4;

#[derive(Default)]
pub struct Repair {
    step: Option<RepairStep>,
    /// The records that the last step read of each partition.
    chunk: u64,
    /// Why the repair that operators were told of began.
    announced: Option<GapCause>,
    not_before: Duration,
    listing: Ask,
    lives: Knowledge,
    /// Whether old records lie among the young ones.
    needs_lives: bool,
}

struct RepairStep {
    pass: Pass,
    task: Task,
}

enum Task {
    /// With the offsets that each read covers.
    Fill { slots: Vec<Slots>, reads: BTreeMap<ReadId, Range<Offset>> },
    /// With what is known once it is done.
    Learn(Knowledge),
}

#[derive(Default)]
enum Ask {
    #[default]
    Nothing,
    Asked,
    Answered(Vec<Listing>),
}

/// Of the lives of keys that have a `ttl`. See [`Lives`].
#[derive(Default, Clone)]
enum Knowledge {
    #[default]
    Nothing,
    Living(Scanned),
    Lives(Scanned),
}

#[derive(Clone)]
struct Scanned {
    as_of: i64,
    ends: BTreeMap<Partition, Offset>,
    /// So that learning can't crowd out filling, however short the `ttl`.
    is_used: bool,
}

/// What a repair works with.
pub struct Surroundings<'s> {
    pub partitions: &'s mut Partitions,
    pub watches: &'s [Watch],
    /// The end of the last window whose results the live job has written.
    pub windows_written: i64,
    pub cx: &'s mut Context,
}

/// The records that are still to be read again after a loss. Of a stream it is an estimate.
pub fn records_left(partitions: &Partitions) -> u64 {
    partitions.actives().map(|active| records_in(active.all_gaps(), active.extent())).sum()
}

impl Repair {
    /// None for an earlier step's, whose events may still come.
    pub fn pass_with(&mut self, id: PassId) -> Option<&mut Pass> {
        self.step.as_mut().map(|step| &mut step.pass).filter(|pass| pass.id == id)
    }

    pub fn is_step_finished(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.pass.is_finished())
    }

    pub fn is_under_way(&self, partitions: &Partitions, cx: &Context) -> bool {
        self.step.is_some() || partitions.actives().any(|one| open_gaps(one, cx.rules.has_windows()).next().is_some())
    }

    pub fn interrupt(&mut self, cx: &mut Context) {
        let was_learning = matches!(self.step, Some(RepairStep { task: Task::Learn(_), .. }));
        if let Some(step) = self.step.take() {
            cx.act(Action::ClosePass(step.pass.id));
        }
        if !matches!(std::mem::take(&mut self.lives), Knowledge::Nothing) || was_learning {
            cx.act(Action::DropLives);
        }
        self.chunk = 0;
    }

    pub fn start_over_with_lives(&mut self, pass: PassId, cx: &mut Context) {
        if self.pass_with(pass).is_some() {
            self.interrupt(cx);
            self.needs_lives = true;
        }
    }

    /// The partition is no longer this process's to repair.
    pub fn abandon(&mut self, partition: &Partition, cx: &mut Context) {
        match &mut self.step {
            Some(_) if cx.rules.has_windows() => self.interrupt(cx),
            Some(RepairStep { pass, task: Task::Fill { reads, .. } }) => {
                if let Some(read) = reads.keys().copied().find(|read| pass.partition(*read) == Some(partition)) {
                    pass.abandon(read, cx);
                    cx.act(Action::Flush(pass.id));
                }
            }
            _ => {}
        }
    }

    pub fn on_listed(&mut self, listings: Option<Vec<Listing>>, cx: &Context) {
        let Some(mut listings) = listings else {
            (self.listing, self.not_before) = (Ask::Nothing, cx.now.elapsed + INTERVAL);
            return;
        };
        listings.sort_by(|a, b| a.partition.cmp(&b.partition));
        self.listing = Ask::Answered(listings);
    }

    pub fn on_read(&mut self, mut batch: Outline, partitions: &mut Partitions, cx: &mut Context) {
        let Some(RepairStep { pass, task }) = &mut self.step else { return };
        if batch.segments.iter().any(|segment| segment.reach.has_moved()) {
            // The next measure tells what the log holds now.
            self.not_before = cx.now.elapsed + 2 * INTERVAL;
            return self.interrupt(cx);
        }
        if matches!(task, Task::Learn(_)) && !cx.rules.has_windows() {
            // What lies behind an open transaction has not been written either.
            for segment in batch.segments.iter_mut().filter(|segment| segment.reach == Reach::CaughtUp) {
                segment.reach = Reach::Ended;
                cx.act(Action::StopRead { pass: pass.id, read: segment.read });
            }
        }
        pass.receive(batch, partitions, cx);
    }

    /// Takes what has been acknowledged out of the gaps.
    pub fn credit(&mut self, partitions: &mut Partitions, shards: &[Shard], cx: &Context) {
        let Some(RepairStep { pass, task }) = &mut self.step else { return };
        let milestones = pass.take_due();
        let Task::Fill { slots, reads } = task else { return };
        if milestones.is_empty() && !pass.is_finished() {
            return;
        }
        // A shard that has taken in slots since the step began got only a part of its writes.
        let is_written = |shard: &&Shard| slots[shard.id.sink].includes(&shard.slots);
        let written: Vec<_> = shards.iter().filter(is_written).map(|shard| shard.id).collect();
        for milestone in milestones {
            let read = milestone.read();
            let Some(active) = pass.partition(read).and_then(|partition| partitions.active_mut(partition)) else {
                continue;
            };
            active.record(&milestone, cx);
            let reached = match milestone {
                Milestone::Reached(_, position) => position,
                Milestone::Finished(_, Reach::Ended) => Position::at(reads[&read].end),
                _ => continue,
            };
            active.record(&Milestone::Reached(read, reached), cx);
            active.change_gaps(|shard, gaps| match cx.rules.state {
                _ if !written.contains(&shard) => {}
                State::Windows(_) => gaps.fill_windows_up_to(reached),
                _ => gaps.fill(reads[&read].start, reached),
            });
        }
        if cx.rules.has_windows() && pass.is_finished() {
            for (read, offsets) in reads {
                let active = pass.partition(*read).and_then(|partition| partitions.active_mut(partition));
                active
                    .into_iter()
                    .for_each(|one| one.record(&Milestone::Reached(*read, Position::at(offsets.end)), cx));
            }
            for (_, active) in partitions.each_active_mut() {
                active.change_gaps(|shard, gaps| gaps.retain(|_| !written.contains(&shard)));
            }
        }
    }

    /// Ends a step that is finished, and begins the next.
    pub fn advance(&mut self, around: &mut Surroundings<'_>) {
        if let Some(RepairStep { pass, task }) = self.step.take_if(|step| step.pass.is_finished()) {
            around.cx.act(Action::ClosePass(pass.id));
            if let Task::Learn(knowledge) = task {
                self.lives = knowledge;
            }
        }
        if self.step.is_some() || around.cx.now.elapsed < self.not_before {
            return;
        }
        let are_all_ready =
            around.partitions.are_all_staying() && around.partitions.actives().all(|one| one.checkpointed().is_some());
        if around.cx.rules.has_windows() && !are_all_ready {
            return;
        }
        self.announce(are_all_ready, around);
        give_up_deleted(around);
        if !self.is_under_way(around.partitions, around.cx) {
            self.announce(are_all_ready, around);
            self.interrupt(around.cx);
            self.needs_lives = false;
            if matches!(self.listing, Ask::Answered(_)) {
                self.listing = Ask::Nothing;
            }
            return;
        }
        let Some(ttl) = around.cx.rules.renewed_ttl else { return self.fill(&[], around) };
        match std::mem::replace(&mut self.listing, Ask::Asked) {
            // With half of the `ttl` to spare, a young record's key can't expire while the step runs.
            Ask::Nothing => around.cx.act(Action::List { young_since: around.cx.now.wall - ttl / 2 }),
            Ask::Asked => {}
            Ask::Answered(listings) => {
                self.listing = Ask::Nothing;
                self.step_with_ttl(ttl, &listings, around);
            }
        }
    }

    fn announce(&mut self, are_all_ready: bool, around: &mut Surroundings<'_>) {
        let Surroundings { partitions, cx, .. } = around;
        let causes = partitions.actives().flat_map(|one| open_gaps(one, cx.rules.has_windows())).map(|gap| gap.cause);
        let cause = causes.filter(|cause| *cause != GapCause::Doubt).min();
        if cause.is_some_and(|cause| self.announced.is_none_or(|announced| cause < announced)) {
            self.announced = cause;
            let is_after_loss = cause == Some(GapCause::Loss);
            cx.report(Notice::RepairStarted { records: records_left(partitions), is_after_loss });
        } else if self.announced.is_some() && are_all_ready && !self.is_under_way(partitions, cx) {
            self.announced = None;
            cx.report(Notice::RepairEnded);
        }
    }

    /// A record that is older than the `ttl` belongs in its key only if later ones have kept that key alive.
    fn step_with_ttl(&mut self, ttl: i64, listings: &[Listing], around: &mut Surroundings<'_>) {
        if !self.needs_lives && listings.iter().all(|listing| listing.young <= listing.first.offset) {
            return self.fill(&[], around);
        }
        reach_back_for_expired_keys(around);
        let (has_windows, as_of) = (around.cx.rules.has_windows(), around.cx.now.wall);
        let (mut has_young, mut has_old) = (false, false);
        for (partition, active) in around.partitions.each_active() {
            for gap in open_gaps(active, has_windows) {
                has_young |= gap.to.offset.min(active.repair_limit()) > young_in(listings, partition);
                has_old |= gap.from.offset < young_in(listings, partition);
            }
        }
        if !self.needs_lives && (!has_old || has_young && !has_windows) {
            return self.fill(listings, around);
        }
        let ends = listings.iter().map(|listing| (listing.partition.clone(), listing.end)).collect();
        let scanned = Scanned { as_of, ends, is_used: false };
        let (purpose, learnt, from) = match self.lives.clone() {
            Knowledge::Nothing => {
                (Purpose::FindLiving { as_of, forgets_earlier: true }, Knowledge::Living(scanned), BTreeMap::new())
            }
            Knowledge::Living(living) => (Purpose::TraceLives, Knowledge::Lives(living), BTreeMap::new()),
            Knowledge::Lives(known) if known.is_used && as_of - known.as_of > ttl / 2 && !has_windows => {
                (Purpose::FindLiving { as_of, forgets_earlier: false }, Knowledge::Lives(scanned), known.ends)
            }
            Knowledge::Lives(known) => {
                self.lives = Knowledge::Lives(Scanned { is_used: true, ..known });
                return self.fill(&[], around);
            }
        };
        if let State::Windows(rules) = around.cx.rules.state {
            let reads = reads::of_windows(around.partitions, around.cx);
            return self.begin_windows(rules, purpose, reads, Task::Learn(learnt), around);
        }
        let reads = reads::everything(around.partitions, listings, &from, around.cx);
        self.begin(purpose, Holding::Nothing, reads, Task::Learn(learnt), around.cx);
    }

    /// Begins a step that writes. With `listings`, it keeps to the young records.
    fn fill(&mut self, listings: &[Listing], around: &mut Surroundings<'_>) {
        let knows_lives = matches!(self.lives, Knowledge::Lives(_));
        let to_fill = |reads: &[Read], around: &Surroundings<'_>| {
            let slots = reads::slots_to_write(around.watches, around.partitions, reads, around.cx.rules.has_windows());
            let reads = reads.iter().map(|read| (read.id, read.from.offset..read.until.unwrap_or(0))).collect();
            (Purpose::Repair { slots: slots.clone(), knows_lives }, Task::Fill { slots, reads })
        };
        if let State::Windows(rules) = around.cx.rules.state {
            let mut reads = reads::of_windows(around.partitions, around.cx);
            reads.cut_short.iter().for_each(|(_, partition, _)| report_deleted(partition, around));
            let (purpose, task) = to_fill(&reads.reads, around);
            if let Task::Fill { slots, .. } = &task {
                let targets = reads::all_counters(slots, &around.cx.rules);
                reads.reads.iter_mut().for_each(|read| read.targets = Some(targets.clone()));
            }
            begin_records(&reads.reads, !reads.cut_short.is_empty(), around);
            return self.begin_windows(rules, purpose, reads, task, around);
        }
        self.chunk = self.chunk.saturating_mul(GROWTH).max(around.cx.rules.first_chunk);
        let reads = reads::newest(around.partitions, self.chunk, listings, around.cx);
        if !reads.is_empty() {
            let (purpose, task) = to_fill(&reads, around);
            begin_records(&reads, false, around);
            self.begin(purpose, Holding::Nothing, reads, task, around.cx);
        }
    }

    fn begin_windows(
        &mut self,
        rules: WindowRules,
        purpose: Purpose,
        reads: WindowReads,
        task: Task,
        around: &mut Surroundings<'_>,
    ) {
        let scope = WindowScope::new(AtEnd::CloseUpTo(reads.last_window), around.windows_written, around.cx);
        let windows = Windows::new(WindowRules { late_fails: false, ..rules }, scope);
        self.begin(purpose, Holding::Windows(Box::new(windows)), reads.reads, task, around.cx);
        if let Some(windows) = self.step.as_mut().and_then(|step| step.pass.windows()) {
            reads.cut_short.into_iter().for_each(|(read, _, clock)| windows.note_deleted(read, clock));
        }
    }

    fn begin(&mut self, purpose: Purpose, holding: Holding, reads: Vec<Read>, task: Task, cx: &mut Context) {
        let deletions = matches!(task, Task::Fill { .. }).then_some(Irreparable::TrimmedDuringRepair);
        let mut pass = Pass::new(cx.new_pass(), holding, deletions);
        cx.act(Action::OpenPass { pass: pass.id, purpose });
        pass.start(reads, cx);
        self.step = Some(RepairStep { pass, task });
    }
}

/// `is_cut_short` where some windows can't be made, since the source has deleted records of them.
fn begin_records(reads: &[Read], is_cut_short: bool, around: &mut Surroundings<'_>) {
    for read in reads {
        if let Some(active) = around.partitions.active_mut(&read.partition) {
            active.begin_repair(read, is_cut_short, around.cx);
        }
    }
}

fn report_deleted(partition: &Partition, around: &mut Surroundings<'_>) {
    if let Some((records, reason)) = around.partitions.active(partition).and_then(reads::deleted) {
        around.partitions.lose(partition, records, reason, around.cx);
    }
}

/// What the source no longer has is reported, and leaves the gaps. A window's repair must see it, to know what to discard.
fn give_up_deleted(around: &mut Surroundings<'_>) {
    let reaches_deleted = |active: &Active| {
        active.checkpointed().is_some() && active.all_gaps().any(|gap| gap.from.offset < active.extent().first.offset)
    };
    let affected =
        around.partitions.each_active().filter(|(_, active)| !around.cx.rules.has_windows() && reaches_deleted(active));
    for partition in Vec::from_iter(affected.map(|(partition, _)| partition.clone())) {
        report_deleted(&partition, around);
        if let Some(active) = around.partitions.active_mut(&partition) {
            let first = active.extent().first;
            active.change_gaps(|_, gaps| gaps.fill(0, first));
        }
    }
}

/// A key whose renewal was lost may have expired, with elements from long before the gap.
fn reach_back_for_expired_keys(around: &mut Surroundings<'_>) {
    let shards = around.watches.iter().flat_map(Watch::shards).map(|shard| shard.id);
    let has_loss =
        |shard: &_| around.partitions.actives().any(|active| active.gaps_on(*shard).iter().any(Gap::is_loss));
    let rolled_back: Vec<_> = shards.filter(has_loss).collect();
    if !rolled_back.is_empty() {
        around.partitions.each_active_mut().for_each(|(_, active)| active.reach_back_on(&rolled_back));
    }
    give_up_deleted(around);
}
