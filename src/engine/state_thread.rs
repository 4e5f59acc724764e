//! One thread's part of the stages: its state, and the records and results that pass through it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use bumpalo::Bump;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::workers::trim;
use crate::engine::batch::{NO_MESSAGE, Records};
use crate::engine::operator::stage::State;
use crate::engine::operator::{Output, Program, Rest};
use crate::record::json;
use crate::record::value::pack::Unpacker;
use crate::record::value::{Blame, Context, Fault, Record, Value};
use crate::runtime::telemetry::Metrics;
use crate::runtime::threads::Thread;

#[derive(Clone)]
pub enum StageWork {
    /// Each shard takes the records that are routed to it.
    Feed(Arc<Records>),
    Close(i64),
}

/// A stage's number, and what to do in it.
pub type StepTask = (usize, StageWork, oneshot::Sender<Stepped>);

pub struct StateThread {
    program: Arc<Program>,
    number: usize,
    of: usize,
    /// By stage and window.
    states: HashMap<(usize, i64), Box<dyn State>>,
    bytes: usize,
}

pub struct Stepped {
    pub output: Output,
    pub state_bytes: usize,
    pub is_satisfied: bool,
}

pub fn too_much_state(limit: usize) -> String {
    format!(
        "the operators hold more than `state.max-bytes` ({limit} bytes); raise it, or use a smaller window or fewer keys"
    )
}

impl StateThread {
    /// The thread ends when the sender is dropped.
    ///
    /// Each delivery waits for it. So its channel must park at once: one that first yields the core, as
    /// crossbeam's does, makes windows several times slower on a busy machine.
    pub fn start(
        program: &Arc<Program>,
        number: usize,
        of: usize,
        metrics: &Metrics,
    ) -> crate::runtime::error::Result<(Sender<StepTask>, Thread)> {
        let (program, metrics, (sender, steps)) = (Arc::clone(program), metrics.clone(), std::sync::mpsc::channel());
        let serve = move || Self { program, number, of, states: HashMap::default(), bytes: 0 }.serve(&steps, &metrics);
        crate::runtime::threads::spawn("shard", serve).map(|thread| (sender, thread))
    }

    fn serve(mut self, steps: &Receiver<StepTask>, metrics: &Metrics) {
        let (mut arena, pulse) = (Bump::new(), metrics.pulses.add());
        for (stage, step, reply) in steps {
            let _busy = pulse.busy();
            let _ = reply.send(self.step(stage, &step, &mut arena));
            trim(&mut arena);
        }
    }

    fn step(&mut self, stage: usize, step: &StageWork, arena: &mut Bump) -> Stepped {
        let mut output = Output::new(self.program.outlets, self.number);
        match step {
            StageWork::Feed(records) => self.feed(stage, records, arena, &mut output),
            StageWork::Close(window) => self.close(stage, *window, arena, &mut output),
        }
        let is_satisfied = self.states.get(&(stage, 0)).is_some_and(|state| state.is_satisfied());
        Stepped { output, state_bytes: self.bytes, is_satisfied }
    }

    fn feed(&mut self, index: usize, records: &Records, arena: &mut Bump, out: &mut Output) {
        let (program, stage) = (&*self.program, &self.program.stages[index]);
        for (row, packed) in records.iter().filter(|(row, _)| row.tag.shard as usize % self.of == self.number) {
            arena.reset();
            out.begin(row.order, row.origin);
            let mut record = unpack(program, &stage.carried, packed, row.tag.window, arena, out);
            let outcome = match &stage.state {
                None => Rest(&stage.chain).run(&mut record, out),
                Some(stateful) => {
                    let state =
                        self.states.entry((index, row.tag.window)).or_insert_with(|| Arc::clone(stateful).start());
                    let before = state.bytes();
                    let outcome = state.feed(&record, row.order, packed);
                    self.bytes = self.bytes + state.bytes() - before;
                    outcome
                }
            };
            if let Err(fault) = outcome {
                out.reject(fault, show(program, &stage.carried, &record));
            }
            if self.bytes > program.state_limit {
                out.begin(u64::MAX, NO_MESSAGE);
                return out.reject(Fault::blaming(Blame::Job, too_much_state(program.state_limit)), Vec::new());
            }
        }
    }

    fn close(&mut self, index: usize, window: i64, arena: &mut Bump, out: &mut Output) {
        let (program, stage) = (&*self.program, &self.program.stages[index]);
        let Some(stateful) = &stage.state else { return };
        let empty = || (stateful.always_emits() && self.number == 0).then(|| Arc::clone(stateful).start());
        let Some(state) = self.states.remove(&(index, window)).or_else(empty) else { return };
        self.bytes -= state.bytes();
        let slots = stateful.results().unwrap_or_else(|| stage.carried.clone());
        state.close(&mut |order, packed| {
            arena.reset();
            out.begin(order, NO_MESSAGE);
            let mut record = unpack(program, &slots, packed, window, arena, out);
            if let Err(fault) = Rest(&stage.chain).run(&mut record, out) {
                out.reject(fault, show(program, &slots, &record));
            }
        });
    }
}

fn unpack<'a>(
    program: &'a Program,
    slots: &[usize],
    packed: &'a [u8],
    window: i64,
    arena: &'a Bump,
    out: &mut Output,
) -> Record<'a> {
    let record = Record {
        slots: arena.alloc_slice_fill_copy(program.slots.len(), Value::Null),
        cx: Context { arena, zone: &program.zone },
    };
    let mut values = Unpacker(packed);
    slots.iter().for_each(|slot| record.slots[*slot] = values.value(arena));
    if let Some(windowing) = &program.windowing {
        record.slots[windowing.start_slot] = Value::Timestamp(windowing.window.start(window), 3);
        record.slots[windowing.end_slot] = Value::Timestamp(windowing.window.end(window), 3);
    }
    out.window = Ok(window);
    record
}

/// For a dead letter that has no message behind it.
fn show<'a>(program: &'a Program, slots: &[usize], record: &Record<'a>) -> Vec<u8> {
    let fields = record
        .cx
        .arena
        .alloc_slice_fill_iter(slots.iter().map(|slot| (program.slots[*slot].as_str(), record.slots[*slot])));
    let mut text = Vec::new();
    json::write(Value::Row(fields), json::Style::Plain, record.cx, &mut text);
    text
}
