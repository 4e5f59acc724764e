//! Decides what one pass delivers, and when. The live job and a repair are both passes.

mod ledger;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ledger::Ledger;
pub use ledger::Milestone;
use windows::WindowStep;
pub use windows::{AtEnd, WindowScope, Windows};

use super::context::Context;
use super::notice::Irreparable;
use super::partitions::Partitions;
use super::{Action, Delivery, Outline, Partition, PassId, Position, Reach, Read, ReadId, Results, Summary, TicketId};

pub struct Pass {
    pub id: PassId,
    /// Every read whose milestones still matter.
    partitions: BTreeMap<ReadId, Partition>,
    /// Those that may yet give records.
    open: BTreeSet<ReadId>,
    ledger: Ledger,
    holding: Holding,
    /// How to report what the source deletes under it. None where it writes nothing.
    deletions: Option<Irreparable>,
}

/// What keeps a record from being counted as soon as it is read.
pub enum Holding {
    /// Every batch is delivered, even one of an abandoned read. A write to a total also claims the records of the batches
    /// before its own, so those of a dropped batch would never be added.
    Nothing,
    /// State that spans the run. These are due once its results are written.
    WholeRun(BTreeMap<ReadId, Position>),
    Windows(Box<Windows>),
    /// Nothing further is delivered.
    Over,
}

impl Pass {
    pub fn new(id: PassId, holding: Holding, deletions: Option<Irreparable>) -> Self {
        Self { id, partitions: BTreeMap::new(), open: BTreeSet::new(), ledger: Ledger::default(), holding, deletions }
    }

    pub fn windows(&mut self) -> Option<&mut Windows> {
        if let Holding::Windows(windows) = &mut self.holding { Some(windows) } else { None }
    }

    pub fn partition(&self, read: ReadId) -> Option<&Partition> {
        self.partitions.get(&read)
    }

    /// Whether no more records will come.
    pub fn is_read(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.is_read() && self.ledger.is_empty()
    }

    pub fn start(&mut self, reads: Vec<Read>, cx: &mut Context) {
        let reads: Vec<_> = reads.into_iter().map(Arc::new).collect();
        for read in &reads {
            self.partitions.insert(read.id, read.partition.clone());
            self.open.insert(read.id);
        }
        if let Some(windows) = self.windows() {
            windows.add(&reads);
        }
        cx.act(Action::StartReads { pass: self.id, reads });
    }

    /// Lets what has been read be counted, and then finishes the read.
    pub fn drain(&mut self, read: ReadId, cx: &mut Context) {
        match self.holding {
            Holding::Nothing if self.open.contains(&read) => cx.act(Action::StopRead { pass: self.id, read }),
            Holding::Nothing | Holding::Over => {}
            // State needs all of its partitions, and is built again by whoever reads them next.
            Holding::WholeRun(_) | Holding::Windows(_) => self.stop(cx),
        }
    }

    /// Forgets a read at once.
    pub fn abandon(&mut self, read: ReadId, cx: &mut Context) {
        self.partitions.remove(&read);
        if self.open.remove(&read) {
            cx.act(Action::StopRead { pass: self.id, read });
        }
        if let Some(windows) = self.windows() {
            windows.remove(read);
        }
    }

    /// Delivers nothing further, and finishes every read once what it has delivered is acknowledged.
    pub fn stop(&mut self, cx: &mut Context) {
        self.holding = Holding::Over;
        for read in std::mem::take(&mut self.open) {
            cx.act(Action::StopRead { pass: self.id, read });
        }
        self.ledger.append(self.partitions.keys().map(|read| Milestone::Finished(*read, Reach::Stopped)).collect());
        cx.act(Action::Flush(self.id));
    }

    pub fn cut_at(&mut self, ticket: TicketId, before: Vec<(ReadId, Position)>) {
        self.ledger.cut_at(ticket, before.into_iter().map(|(read, at)| Milestone::Reached(read, at)).collect());
    }

    /// Treats every read as ended where it stands.
    pub fn end_early(&mut self, cx: &mut Context) {
        if self.is_read() {
            return;
        }
        for read in std::mem::take(&mut self.open) {
            cx.act(Action::StopRead { pass: self.id, read });
        }
        if let Some(windows) = self.windows() {
            windows.end_all();
        }
        self.close_due(cx);
    }

    pub fn receive(&mut self, mut batch: Outline, partitions: &mut Partitions, cx: &mut Context) {
        let messages = 0..batch.segments.last().map_or(0, |segment| segment.messages.end);
        let was_read = self.is_read();
        // A final segment ends its read, even for the rest of this batch.
        batch.segments.retain(|segment| match segment.reach.is_final() {
            true => self.open.remove(&segment.read),
            false => self.open.contains(&segment.read),
        });
        let mut milestones = Vec::new();
        for segment in &batch.segments {
            if let Some(reason) = self.deletions.clone().filter(|_| segment.deleted > 0) {
                partitions.lose(&self.partitions[&segment.read], segment.deleted, reason, cx);
                let before = segment.first.filter(|_| !segment.is_thinned).unwrap_or(segment.after.offset);
                milestones.insert(0, Milestone::Deleted { read: segment.read, before, is_thinned: segment.is_thinned });
            }
            milestones.push(Milestone::Reached(segment.read, segment.after));
            if segment.reach.is_final() {
                milestones.push(Milestone::Finished(segment.read, segment.reach));
            }
        }
        let finishes = batch.segments.iter().any(|segment| segment.reach.is_final() && segment.reach != Reach::Ended);
        match &mut self.holding {
            Holding::WholeRun(_) | Holding::Windows(_) | Holding::Over if was_read => {
                return cx.act(Action::DropBatch { pass: self.id, batch: batch.id });
            }
            Holding::Windows(windows) => windows.queue(batch),
            holding => {
                if let Holding::WholeRun(due) = holding {
                    due.extend(batch.segments.iter().map(|segment| (segment.read, segment.after)));
                    milestones.clear();
                }
                let delivery = Delivery { batch: batch.id, messages, left_out: Vec::new(), late: Vec::new() };
                cx.act(Action::Deliver { pass: self.id, ticket: self.ledger.issue(milestones), delivery });
                cx.act(Action::DropBatch { pass: self.id, batch: batch.id });
            }
        }
        if finishes {
            cx.act(Action::Flush(self.id));
        }
        self.close_due(cx);
    }

    /// Closes the windows that are due, and at the end of the input whatever else is to be closed.
    pub fn close_due(&mut self, cx: &mut Context) {
        let (pass, is_read) = (self.id, self.is_read());
        match &mut self.holding {
            Holding::Over => return,
            Holding::Nothing => {}
            Holding::WholeRun(_) if !is_read => {}
            Holding::WholeRun(due) => {
                let ticket = self.ledger.issue(due.iter().map(|(read, at)| Milestone::Reached(*read, *at)).collect());
                cx.act(Action::CloseWindow { pass, ticket, window: None, results: Results::Write });
                self.holding = Holding::Over;
            }
            Holding::Windows(windows) => {
                for step in windows.step() {
                    match step {
                        WindowStep::Deliver(delivery) => {
                            cx.act(Action::Deliver { pass, ticket: self.ledger.issue(Vec::new()), delivery });
                        }
                        WindowStep::Close(window, results) => {
                            let ticket = self.ledger.issue(Vec::new());
                            cx.act(Action::CloseWindow { pass, ticket, window: Some(window), results });
                        }
                        WindowStep::Reach(positions) => self.ledger.append(positions),
                        WindowStep::Drop(batch) => cx.act(Action::DropBatch { pass, batch }),
                        WindowStep::Pause(read, is_paused) => cx.act(Action::PauseRead { pass, read, is_paused }),
                        WindowStep::Report(notice) => cx.act(Action::Report(notice)),
                    }
                }
            }
        }
        if is_read {
            cx.act(Action::Flush(pass));
        }
    }

    pub fn acknowledge(&mut self, ticket: TicketId, summaries: Vec<Summary>) {
        self.ledger.acknowledge(ticket, summaries);
    }

    pub fn take_due(&mut self) -> Vec<Milestone> {
        self.ledger.take_due()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::progress::{BatchId, LogLife, Now, Rules, RunMode, Segment, State};

    fn context() -> Context {
        let rules = Rules {
            mode: RunMode::Live,
            state: State::None,
            is_log: true,
            fail_on_data_loss: false,
            renewed_ttl: None,
            shutdown_timeout: Duration::ZERO,
            job: 0,
            series: Vec::new(),
            first_chunk: 1,
            partitions_at_once: 1,
        };
        Context::new(rules, Now::default(), 0)
    }

    fn read(id: ReadId) -> Read {
        Read {
            id,
            partition: Partition::Kafka { topic: "events".into(), number: 0 },
            from: Position::default(),
            until: None,
            fresh: 0,
            edited: 0,
            skipped: Vec::new(),
            cuts: Vec::new(),
            targets: None,
            life: LogLife::default(),
        }
    }

    fn batch(id: u64, read: ReadId) -> Outline {
        let (after, reach) = (Position::default(), Reach::Behind);
        let segment = Segment { read, messages: 0..1, first: None, after, reach, deleted: 0, is_thinned: false };
        Outline { id: BatchId(id), segments: vec![segment], stamps: Vec::new() }
    }

    /// A frozen replica wakes, loses its partition and gets it back, while batches of the old read are still on their way.
    #[test]
    fn no_batch_is_left_out_between_two_that_are_delivered() {
        let (cx, partitions, old, new) = (&mut context(), &mut Partitions::default(), ReadId(1), ReadId(2));
        let mut pass = Pass::new(PassId(0), Holding::Nothing, None);
        pass.start(vec![read(old)], cx);
        pass.receive(batch(1, old), partitions, cx);
        pass.abandon(old, cx);
        pass.receive(batch(2, old), partitions, cx);
        pass.start(vec![read(new)], cx);
        pass.receive(batch(3, old), partitions, cx);
        pass.receive(batch(4, new), partitions, cx);
        let delivered = cx.actions.iter().filter_map(|action| match action {
            Action::Deliver { delivery, .. } => Some(delivery.batch.0),
            _ => None,
        });
        assert_eq!(Vec::from_iter(delivered), [1, 2, 3, 4]);
    }
}
