//! The live pass, which reads each partition on from its start, and moves its `counted` as Redis acknowledges.
//!
//! What always holds:
//! - it never waits for a repair;
//! - it reads a partition only once a checkpoint has said which series it is about to write;
//! - while a field looks misspelt, it delivers nothing, since an element can't be taken back;
//! - a window whose results were acknowledged gets no `foreach` again from a later pass.

use std::collections::BTreeMap;

use super::context::Context;
use super::notice::Irreparable;
use super::partitions::Partitions;
use super::pass::{AtEnd, Holding, Milestone, Pass, WindowScope, Windows};
use super::{Action, FieldStatus, Offset, PassId, Purpose, Read, ReadId, RunMode, State};
use crate::runtime::error::Error;

pub struct Live {
    pass: Option<Pass>,
    fields: FieldStatus,
    /// The pass's deliveries, while a field looks misspelt.
    held: Vec<Action>,
    /// What its reader is to do, while a partition waits for its first checkpoint.
    unannounced: Vec<Action>,
    /// The end of the last window whose results were acknowledged, in any live pass.
    windows_written: i64,
}

impl Live {
    pub fn new() -> Self {
        Self {
            pass: None,
            fields: FieldStatus::Unknown,
            held: Vec::new(),
            unannounced: Vec::new(),
            windows_written: i64::MIN,
        }
    }

    pub fn pass(&self) -> Option<&Pass> {
        self.pass.as_ref()
    }

    pub fn pass_mut(&mut self) -> Option<&mut Pass> {
        self.pass.as_mut()
    }

    /// None for an earlier pass, whose events may still come.
    pub fn pass_with(&mut self, id: PassId) -> Option<&mut Pass> {
        self.pass.as_mut().filter(|pass| pass.id == id)
    }

    pub fn windows_written(&self) -> i64 {
        self.windows_written
    }

    pub fn fields(&self) -> &FieldStatus {
        &self.fields
    }

    pub fn set_fields(&mut self, fields: FieldStatus) {
        self.fields = fields;
    }

    pub fn misspelling(&self) -> Option<Error> {
        if let FieldStatus::Suspect(misspelt) = &self.fields { Some(misspelt.clone()) } else { None }
    }

    pub fn start(&mut self, reads: Vec<Read>, partitions: &Partitions, cx: &mut Context) {
        let written = self.windows_written;
        let pass = self.pass.get_or_insert_with(|| {
            let pass = Pass::new(cx.new_pass(), holding(written, cx), Some(Irreparable::TrimmedUnread));
            cx.act(Action::OpenPass { pass: pass.id, purpose: Purpose::Live });
            pass
        });
        let end_of = |read: &Read| partitions.active(&read.partition).map_or(0, |active| active.extent().end);
        let ends: Vec<_> = reads.iter().map(|read| (read.id, end_of(read))).collect();
        pass.start(reads, cx);
        if let Some(windows) = pass.windows() {
            ends.into_iter().for_each(|(read, end)| windows.note_end(read, end, cx.began.wall));
        }
        pass.close_due(cx);
    }

    /// A partition that has nothing more may let a window close. `asked_at` is when the source was asked for the ends.
    pub fn note_ends(&mut self, ends: &[(ReadId, Offset)], asked_at: i64, cx: &mut Context) {
        let Some(pass) = &mut self.pass else { return };
        let Some(windows) = pass.windows() else { return };
        ends.iter().for_each(|(read, end)| windows.note_end(*read, *end, asked_at));
        if !pass.is_read() {
            pass.close_due(cx);
        }
    }

    /// Moves each partition's `counted` across what has been acknowledged. True where a leaving one has drained.
    pub fn credit(&mut self, partitions: &mut Partitions, cx: &Context) -> bool {
        let Some(pass) = &mut self.pass else { return false };
        let mut has_drained = false;
        for milestone in pass.take_due() {
            let Some(partition) = pass.partition(milestone.read()) else { continue };
            let Some(active) = partitions.active_mut(partition) else { continue };
            active.record(&milestone, cx);
            match milestone {
                Milestone::Reached(_, position) => {
                    partitions.count_up_to(partition, position);
                    self.windows_written = self.windows_written.max(position.closed());
                }
                Milestone::Finished(..) => {
                    active.note_drained();
                    has_drained |= active.leaving().is_some();
                }
                Milestone::Deleted { .. } | Milestone::Summarized(_) => {}
            }
        }
        has_drained
    }

    /// A replica that wrote before its markers named its selections could crash, and leave no trace of them.
    pub fn hold_unannounced_reads(&mut self, partitions: &Partitions, cx: &mut Context) {
        let Some(live) = self.pass.as_ref().map(|pass| pass.id).filter(|_| cx.rules.is_log) else { return };
        let is_for_reader = |action: &mut Action| match action {
            Action::StartReads { pass, .. } | Action::StopRead { pass, .. } | Action::PauseRead { pass, .. } => {
                *pass == live
            }
            _ => false,
        };
        let starts = |action: &Action| matches!(action, Action::StartReads { pass, .. } if *pass == live);
        if self.unannounced.is_empty() && !cx.actions.iter().any(starts) {
            return;
        }
        self.unannounced.extend(cx.actions.extract_if(.., is_for_reader));
        if partitions.actives().all(|active| active.checkpointed().is_some()) {
            cx.actions.append(&mut self.unannounced);
        }
    }

    /// Drops all that is in flight.
    pub fn close(&mut self, cx: &mut Context) {
        self.held.clear();
        self.unannounced.clear();
        if let Some(pass) = self.pass.take() {
            cx.act(Action::ClosePass(pass.id));
        }
    }

    /// Keeps the deliveries among the actions back while a field looks misspelt, and lets them go in order afterwards.
    pub fn hold_suspect_writes(&mut self, cx: &mut Context) {
        let Some(live) = self.pass.as_ref().map(|pass| pass.id) else { return };
        if matches!(self.fields, FieldStatus::Suspect(_)) && cx.rules.mode.writes() {
            let is_write = |action: &mut Action| match action {
                Action::Deliver { pass, .. } | Action::CloseWindow { pass, .. } | Action::DropBatch { pass, .. } => {
                    *pass == live
                }
                _ => false,
            };
            self.held.extend(cx.actions.extract_if(.., is_write));
        } else if !self.held.is_empty() {
            cx.actions.splice(..0, self.held.drain(..));
        }
    }
}

fn holding(windows_written: i64, cx: &Context) -> Holding {
    let at_end = match cx.rules.mode {
        RunMode::Live | RunMode::Batch(_) | RunMode::EndlessQuery => AtEnd::Leave,
        RunMode::Backfill(_) | RunMode::OneOff | RunMode::Query => AtEnd::Close,
    };
    match cx.rules.state {
        State::None => Holding::Nothing,
        State::WholeRun => Holding::WholeRun(BTreeMap::new()),
        State::Windows(rules) => {
            Holding::Windows(Box::new(Windows::new(rules, WindowScope::new(at_end, windows_written, cx))))
        }
    }
}
