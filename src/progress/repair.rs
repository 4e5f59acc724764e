//! Fills the gaps, beside the live job.
//!
//! A repair goes in steps, each a pass of its own. With no window a step takes the newest part of each partition's
//! gaps, so recent counts come back first. With one it goes forward through all the partitions together. Either way
//! what is acknowledged leaves the gaps at once, and the next checkpoint keeps that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::commit::INTERVAL;
use super::gaps::Gaps;
use super::ledger::Milestone;
use super::notice::Irreparable;
use super::owned::Active;
use super::pass::{Holding, Pass};
use super::windows::{AtEnd, Windows};
use super::{
    Action, Cause, Gap, Listing, Notice, Offset, Outline, Partition, PassId, Position, Progress, Purpose, Reach, Read,
    ReadId, Shard, State, WindowRules,
};
use crate::clients::slots::Slots;

/// Each step has a cost of its own, so each is this many times the one before.
const GROWTH: u64 = 4;

#[derive(Default)]
pub struct Repair {
    step: Option<Step>,
    /// The records that the last step read of each partition.
    chunk: u64,
    is_announced: bool,
    not_before: Duration,
    listing: Ask,
    lives: Knowledge,
    /// Whether old records lie among the young ones.
    needs_lives: bool,
}

struct Step {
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

/// Of the lives of keys that have a `ttl`. See [`super::Lives`].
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

impl Repair {
    pub fn pass(&mut self, id: PassId) -> Option<&mut Pass> {
        self.step.as_mut().map(|step| &mut step.pass).filter(|pass| pass.id == id)
    }

    pub fn is_step_finished(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.pass.is_finished())
    }

    /// The gaps stay as they are, for a later step.
    pub fn interrupt(&mut self, actions: &mut Vec<Action>) {
        if let Some(step) = self.step.take() {
            actions.push(Action::ClosePass(step.pass.id));
        }
        self.lives = Knowledge::Nothing;
        self.chunk = 0;
    }

    pub fn start_over_with_lives(&mut self, pass: PassId, actions: &mut Vec<Action>) {
        if self.pass(pass).is_some() {
            self.interrupt(actions);
            self.needs_lives = true;
        }
    }

    /// The partition is no longer this process's to repair.
    pub fn abandon(&mut self, partition: &Partition, has_windows: bool, actions: &mut Vec<Action>) {
        match &mut self.step {
            Some(_) if has_windows => self.interrupt(actions),
            Some(Step { pass, task: Task::Fill { reads, .. } }) => {
                if let Some(read) = reads.keys().copied().find(|read| pass.partition(*read) == Some(partition)) {
                    pass.abandon(read, actions);
                    actions.push(Action::Flush(pass.id));
                }
            }
            _ => {}
        }
    }
}

impl Progress {
    pub(super) fn is_repairing(&self) -> bool {
        self.repair.step.is_some() || self.actives().any(|active| self.open_gaps(active).next().is_some())
    }

    /// The records that are still to be read again after a loss. Of a stream it is an estimate.
    pub fn repair_records(&self) -> u64 {
        self.actives().map(|active| records_in(active.all_gaps(), &active.extent)).sum()
    }

    fn open_gaps<'a>(&self, active: &'a Active) -> impl Iterator<Item = &'a Gap> + use<'a> {
        let limit = if self.rules.has_windows() { Offset::MAX } else { active.repair_limit() };
        let has_windows = self.rules.has_windows();
        active.all_gaps().filter(move |gap| has_windows || gap.from.offset < gap.to.offset.min(limit))
    }

    pub(super) fn on_listed(&mut self, listings: Option<Vec<Listing>>) {
        if listings.is_none() {
            self.repair.not_before = self.now.elapsed + INTERVAL;
        }
        self.repair.listing = listings.map_or(Ask::Nothing, |mut listings| {
            listings.sort_by(|a, b| a.partition.cmp(&b.partition));
            Ask::Answered(listings)
        });
    }

    pub(super) fn on_repair_read(&mut self, mut batch: Outline) {
        let Some(Step { pass, task }) = &mut self.repair.step else { return };
        let is_dislodged = |reach| matches!(reach, Reach::Dislodged | Reach::Rewritten);
        if batch.runs.iter().any(|run| is_dislodged(run.reach)) {
            // The next measure tells what the log holds now.
            self.repair.not_before = self.now.elapsed + 2 * INTERVAL;
            return self.repair.interrupt(&mut self.actions);
        }
        if matches!(task, Task::Learn(_)) && !self.rules.has_windows() {
            // What lies behind an open transaction has not been written either.
            for run in batch.runs.iter_mut().filter(|run| run.reach == Reach::CaughtUp) {
                run.reach = Reach::Ended;
                self.actions.push(Action::StopRead { pass: pass.id, read: run.read });
            }
        }
        pass.receive(batch, &mut self.actions);
    }

    /// Takes what has been acknowledged out of the gaps.
    pub(super) fn credit_repair(&mut self) {
        let Some(Step { pass, task }) = &mut self.repair.step else { return };
        let milestones = pass.take_due();
        if milestones.is_empty() && !pass.is_finished() {
            return;
        }
        let (Task::Fill { slots, reads }, Some(link)) = (task, self.link.up()) else { return };
        // A shard that has taken in slots since the step began got only a part of its writes.
        let is_written = |shard: &&Shard| slots[shard.id.sink].includes(&shard.slots);
        let written: Vec<_> = link.shards().filter(is_written).map(|shard| shard.id).collect();
        for milestone in milestones {
            let (read, reached) = match milestone {
                Milestone::Reached(read, position) => (read, position),
                Milestone::Finished(read, Reach::Ended) => (read, Position::at(reads[&read].end)),
                Milestone::Finished(..) => continue,
            };
            let owned = pass.partition(read).and_then(|partition| self.partitions.get_mut(partition));
            let Some(active) = owned.and_then(|owned| owned.active_mut()) else { continue };
            active.change_gaps(|shard, gaps| match self.rules.state {
                _ if !written.contains(&shard) => {}
                State::Windows(_) => gaps.fill_windows_up_to(reached),
                _ => gaps.fill(reads[&read].start, reached),
            });
        }
        if self.rules.has_windows() && pass.is_finished() {
            for active in self.partitions.values_mut().filter_map(|owned| owned.active_mut()) {
                active.change_gaps(|shard, gaps| gaps.retain(|_| !written.contains(&shard)));
            }
        }
    }

    pub(super) fn repair(&mut self) {
        if let Some(Step { pass, task }) = self.repair.step.take_if(|step| step.pass.is_finished()) {
            self.actions.push(Action::ClosePass(pass.id));
            if let Task::Learn(knowledge) = task {
                self.repair.lives = knowledge;
            }
        }
        if self.repair.step.is_some() || self.now.elapsed < self.repair.not_before {
            return;
        }
        let is_ready = |active: &Active| active.vouched.is_some() && active.leaving.is_none();
        let are_all_ready = self.has_all_partitions && self.actives().all(is_ready);
        if self.rules.has_windows() && !are_all_ready {
            return;
        }
        self.announce(are_all_ready);
        if !self.rules.has_windows() {
            self.give_up_deleted();
        }
        if !self.is_repairing() {
            self.announce(are_all_ready);
            self.repair.interrupt(&mut self.actions);
            self.repair.needs_lives = false;
            if matches!(self.repair.listing, Ask::Answered(_)) {
                self.repair.listing = Ask::Nothing;
            }
            return;
        }
        let Some(ttl) = self.rules.renewed_ttl else { return self.fill(&[]) };
        match std::mem::replace(&mut self.repair.listing, Ask::Asked) {
            // With half of the `ttl` to spare, a young record's key can't expire while the step runs.
            Ask::Nothing => self.actions.push(Action::List { young_since: self.now.wall - ttl / 2 }),
            Ask::Asked => {}
            Ask::Answered(listings) => {
                self.repair.listing = Ask::Nothing;
                self.step_with_ttl(ttl, &listings);
            }
        }
    }

    fn announce(&mut self, are_all_ready: bool) {
        let has_losses = self.actives().any(|active| self.open_gaps(active).any(Gap::is_loss));
        if has_losses && !self.repair.is_announced {
            self.repair.is_announced = true;
            self.actions.push(Action::Report(Notice::RepairStarted { records: self.repair_records() }));
        } else if self.repair.is_announced && are_all_ready && !self.is_repairing() {
            self.repair.is_announced = false;
            self.actions.push(Action::Report(Notice::RepairEnded));
        }
    }

    /// What the source no longer has is reported, and leaves the gaps.
    fn give_up_deleted(&mut self) {
        for (partition, owned) in &mut self.partitions {
            let Some(active) = owned.active_mut().filter(|active| active.vouched.is_some()) else { continue };
            let first = active.extent.first;
            if active.all_gaps().any(|gap| gap.from.offset < first.offset) {
                self.actions.extend(deleted(partition, active).map(Action::Report));
                active.change_gaps(|_, gaps| gaps.fill(0, first));
            }
        }
    }

    /// A record that is older than the `ttl` belongs in its key only if later ones have kept that key alive.
    fn step_with_ttl(&mut self, ttl: i64, listings: &[Listing]) {
        let needs_lives = self.repair.needs_lives;
        if !needs_lives && listings.iter().all(|listing| listing.young <= listing.first.offset) {
            return self.fill(&[]);
        }
        self.reach_back_for_expired_keys();
        let young = |partition: &Partition| young_in(listings, partition);
        let mut has_young = false;
        let mut has_old = false;
        for (partition, owned) in &self.partitions {
            let Some(active) = owned.active() else { continue };
            for gap in self.open_gaps(active) {
                has_young |= gap.to.offset.min(active.repair_limit()) > young(partition);
                has_old |= gap.from.offset < young(partition);
            }
        }
        if !needs_lives && (!has_old || has_young && !self.rules.has_windows()) {
            return self.fill(listings);
        }
        let as_of = self.now.wall;
        let ends = listings.iter().map(|listing| (listing.partition.clone(), listing.end)).collect();
        let scanned = Scanned { as_of, ends, is_used: false };
        match self.repair.lives.clone() {
            Knowledge::Nothing => {
                let purpose = Purpose::FindLiving { as_of, forgets_earlier: true };
                self.learn(purpose, Knowledge::Living(scanned), listings, &BTreeMap::new());
            }
            Knowledge::Living(living) => {
                self.learn(Purpose::TraceLives, Knowledge::Lives(living), listings, &BTreeMap::new());
            }
            Knowledge::Lives(known) if known.is_used && as_of - known.as_of > ttl / 2 && !self.rules.has_windows() => {
                let purpose = Purpose::FindLiving { as_of, forgets_earlier: false };
                self.learn(purpose, Knowledge::Lives(scanned), listings, &known.ends);
            }
            Knowledge::Lives(known) => {
                self.repair.lives = Knowledge::Lives(Scanned { is_used: true, ..known });
                self.fill(&[]);
            }
        }
    }

    /// A key whose renewal was lost may have expired, with elements from long before the gap.
    fn reach_back_for_expired_keys(&mut self) {
        let mut rolled_back = Vec::new();
        for (shard, gaps) in self.actives().flat_map(|active| &active.gaps) {
            if gaps.all().iter().any(Gap::is_loss) && !rolled_back.contains(shard) {
                rolled_back.push(*shard);
            }
        }
        for active in self.partitions.values_mut().filter_map(|owned| owned.active_mut()) {
            if rolled_back.is_empty() || std::mem::replace(&mut active.has_reached_back, true) {
                continue;
            }
            let history = &active.start.history;
            let doubt = Gap { from: history.origin(), to: history.position, cause: Cause::Doubt };
            active.change_gaps(|shard, gaps| {
                if rolled_back.contains(&shard) {
                    gaps.add(doubt);
                }
            });
        }
        if !self.rules.has_windows() {
            self.give_up_deleted();
        }
    }

    /// Reads every partition of the source, from where `scanned` says or else from its start.
    fn learn(
        &mut self,
        purpose: Purpose,
        known: Knowledge,
        listings: &[Listing],
        scanned: &BTreeMap<Partition, Offset>,
    ) {
        if let State::Windows(rules) = self.rules.state {
            return self.replay_windows(rules, purpose, |_| Task::Learn(known));
        }
        let mut reads = Vec::new();
        for Listing { partition, first, end, .. } in listings {
            let from = Position::at(first.offset.max(scanned.get(partition).copied().unwrap_or(0)));
            let active = self.partitions.get(partition).and_then(|owned| owned.active());
            let mut read = again(ReadId(self.ids.next()), partition, active, from, *end);
            read.edited = 0;
            reads.push(read);
        }
        self.begin_step(purpose, Holding::Nothing, reads, Task::Learn(known));
    }

    /// Begins a step that writes. With `listings`, it keeps to the young records.
    fn fill(&mut self, listings: &[Listing]) {
        let knows_lives = matches!(self.repair.lives, Knowledge::Lives(_));
        if let State::Windows(rules) = self.rules.state {
            let slots = self.slots_of(|shard| self.actives().any(|active| !active.gaps[&shard.id].is_empty()));
            let purpose = Purpose::Repair { slots: slots.clone(), knows_lives };
            return self.replay_windows(rules, purpose, |reads| Task::Fill { slots, reads });
        }
        self.repair.chunk = self.repair.chunk.saturating_mul(GROWTH).max(self.rules.first_chunk);
        let mut reads = Vec::new();
        for (partition, owned) in &self.partitions {
            let Some(active) = owned.active() else { continue };
            let top = |gap: &Gap| gap.to.offset.min(active.repair_limit());
            let Some(newest) = self.open_gaps(active).max_by_key(|gap| top(gap)) else { continue };
            let width = active.extent.offsets_per_record().saturating_mul(self.repair.chunk.into());
            let until = top(newest);
            let bottom = until.saturating_sub(width).max(young_in(listings, partition));
            let from = if bottom > newest.from.offset { Position::at(bottom) } else { newest.from };
            if from.offset < until {
                let from = Position { window: None, ..from };
                reads.push(again(ReadId(self.ids.next()), partition, Some(active), from, until));
            }
        }
        let lacks = |shard: &Shard, read: &Read| {
            let gaps = self.partitions[&read.partition].active().map_or(&[][..], |active| active.gaps[&shard.id].all());
            gaps.iter().any(|gap| Some(gap.from.offset) < read.until && read.from.offset < gap.to.offset)
        };
        let slots = self.slots_of(|shard| reads.iter().any(|read| lacks(shard, read)));
        let task = Task::Fill { slots: slots.clone(), reads: covered(&reads) };
        if !reads.is_empty() {
            self.begin_step(Purpose::Repair { slots, knows_lives }, Holding::Nothing, reads, task);
        }
    }

    /// For each sink, the slots of its shards that need writes.
    fn slots_of(&self, needs_writes: impl Fn(&Shard) -> bool) -> Vec<Slots> {
        let Some(link) = self.link.up() else { return Vec::new() };
        let mut slots = vec![Slots::default(); link.watches.len()];
        for shard in link.shards().filter(|shard| needs_writes(shard)) {
            slots[shard.id.sink].extend(&shard.slots);
        }
        slots
    }

    /// A window needs all the partitions, so even one that lacks nothing is read.
    fn replay_windows(
        &mut self,
        rules: WindowRules,
        purpose: Purpose,
        task: impl FnOnce(BTreeMap<ReadId, Range<Offset>>) -> Task,
    ) {
        let last_window =
            self.actives().flat_map(Active::all_gaps).map(|gap| gap.to.closed()).max().unwrap_or(i64::MIN);
        let mut reads = Vec::new();
        let mut deletions = Vec::new();
        for (partition, owned) in &self.partitions {
            let Some(active) = owned.active() else { continue };
            let history = &active.start.history;
            let from = active.all_gaps().map(|gap| gap.from).min_by_key(Position::rank).unwrap_or(history.origin());
            let to = active.all_gaps().map(|gap| gap.to).max_by_key(Position::rank).unwrap_or(history.position);
            // A commit that reached only other partitions does not say where this one's last windows end.
            let until = if to.closed() >= last_window { to.fresh() } else { active.extent.end };
            let (id, first) = (ReadId(self.ids.next()), active.extent.first);
            if active.extent.deleted_from(&Gap { from, to: Position::at(until), cause: Cause::Loss }) > 0 {
                let clock = to.window.filter(|_| first.offset <= to.offset).map_or(i64::MAX, |window| window.clock);
                deletions.push((id, clock));
                if matches!(purpose, Purpose::Repair { .. }) {
                    self.actions.extend(deleted(partition, active).map(Action::Report));
                }
            }
            let from = if from.offset < first.offset { Position { window: from.window, ..first } } else { from };
            reads.push(again(id, partition, Some(active), from, until));
        }
        let windows =
            Windows::new(WindowRules { late_fails: false, ..rules }, self.scope(AtEnd::CloseUpTo(last_window)));
        let task = task(covered(&reads));
        self.begin_step(purpose, Holding::Windows(Box::new(windows)), reads, task);
        if let Some(windows) = self.repair.step.as_mut().and_then(|step| step.pass.windows()) {
            for (read, clock) in deletions {
                windows.note_deleted(read, clock);
            }
        }
    }

    fn begin_step(&mut self, purpose: Purpose, holding: Holding, reads: Vec<Read>, task: Task) {
        let deletions = matches!(task, Task::Fill { .. }).then_some(Irreparable::TrimmedDuringRepair);
        let mut pass = Pass::new(self.ids.pass(), holding, deletions);
        self.actions.push(Action::OpenPass { pass: pass.id, purpose });
        pass.start(reads, &mut self.actions);
        self.repair.step = Some(Step { pass, task });
    }
}

fn again(id: ReadId, partition: &Partition, active: Option<&Active>, from: Position, until: Offset) -> Read {
    let history = active.map(|active| &active.start.history);
    let mut skipped = history.map_or_else(Vec::new, |history| history.past.skipped.clone());
    skipped.extend(history.filter(|history| history.origin > from.offset).map(|history| 0..history.origin));
    Read {
        id,
        partition: partition.clone(),
        from,
        until: Some(until),
        fresh: Offset::MAX,
        edited: history.and_then(|history| history.past.job).map_or(0, |(_, since)| since),
        skipped,
    }
}

fn covered(reads: &[Read]) -> BTreeMap<ReadId, Range<Offset>> {
    reads.iter().map(|read| (read.id, read.from.offset..read.until.unwrap_or(0))).collect()
}

fn young_in(listings: &[Listing], partition: &Partition) -> Offset {
    listings.binary_search_by(|listing| listing.partition.cmp(partition)).map_or(0, |place| listings[place].young)
}

/// The losses among the gaps, with what several shards lack taken once.
fn losses<'g>(gaps: impl Iterator<Item = &'g Gap>) -> Gaps {
    let mut losses = Gaps::default();
    for gap in gaps.filter(|gap| gap.is_loss()) {
        losses.add(*gap);
    }
    losses
}

pub fn records_in<'g>(gaps: impl Iterator<Item = &'g Gap>, extent: &super::Extent) -> u64 {
    let mut all = Gaps::default();
    let mut has_loss = false;
    for gap in gaps {
        has_loss |= gap.is_loss();
        all.add(Gap { cause: Cause::Loss, ..*gap });
    }
    let records: u64 = all.all().iter().map(|gap| extent.records_among(&gap.offsets())).sum();
    records.max(has_loss.into())
}

fn deleted(partition: &Partition, active: &Active) -> Option<Notice> {
    let losses = losses(active.all_gaps());
    let records = losses.all().iter().map(|gap| active.extent.deleted_from(gap)).sum();
    let offsets = losses.all().first()?.from.offset..losses.all().last()?.to.fresh().min(active.extent.first.offset);
    let reason = Irreparable::DeletedBeforeRepair(offsets);
    (records > 0).then(|| Notice::RecordsLost { partition: partition.clone(), records, reason })
}
