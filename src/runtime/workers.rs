//! The threads that decode messages and run the operators.

use std::ops::Range;
use std::sync::Arc;

use bumpalo::Bump;
use crossbeam_channel::{Receiver, Sender};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::shard::{Shard, Step, Stepped};
use crate::error::Result;
use crate::expr::{Blame, Context, Record, Value, pack};
use crate::format::{self, Decoded};
use crate::operator::{Output, Program, Rest};
use crate::source::{Batch, Lane, Message, Metadata, Partition};
use crate::telemetry::{Backoff, Metrics, Service, Skip};

/// An arena that one large message has grown is not kept.
const KEPT_ARENA_BYTES: usize = 1 << 20;
/// A `flatmap` can make a great deal of a small batch, which is then done in parts.
const OUTPUT_BYTES: usize = 4 << 20;

pub type BatchTask = (Batch, oneshot::Sender<Processed>);

pub struct Processed {
    pub batch: Batch,
    pub output: Output,
    /// The messages that are still to do.
    pub rest: Option<Batch>,
}

pub fn submit(batch: Batch, workers: &Sender<BatchTask>) -> oneshot::Receiver<Processed> {
    let (reply, result) = oneshot::channel();
    let _ = workers.send((batch, reply));
    result
}

/// A stage's number, and what to do in it.
pub type StepTask = (usize, Step, oneshot::Sender<Stepped>);

/// The threads end when `shards` is dropped.
pub struct Workers {
    /// Any worker takes these.
    pub batches: Sender<BatchTask>,
    pub shards: Vec<Sender<StepTask>>,
}

/// What all the workers of a session share.
pub struct Work {
    pub program: Arc<Program>,
    pub lanes: Arc<[Lane]>,
    /// Of a backfill: the `$timestamp`s to process.
    pub times: Option<Range<i64>>,
    pub metrics: Metrics,
}

impl Workers {
    pub fn start(work: Work, count: usize) -> Result<Self> {
        let work = Arc::new(work);
        let (batches, queue) = crossbeam_channel::unbounded::<BatchTask>();
        let start = |number| {
            let (shard, steps) = crossbeam_channel::unbounded();
            let (work, queue) = (Arc::clone(&work), queue.clone());
            crate::threads::spawn("worker", move || {
                work.serve(Shard::new(Arc::clone(&work.program), number, count), number, &steps, queue)
            })?;
            Ok(shard)
        };
        Ok(Self { batches, shards: (0..count).map(start).collect::<Result<_>>()? })
    }
}

impl Work {
    /// Steps come first, since everything else waits for them.
    fn serve(&self, mut shard: Shard, number: usize, steps: &Receiver<StepTask>, mut batches: Receiver<BatchTask>) {
        let (mut arena, mut sizes, pulse) = (Bump::new(), Vec::new(), self.metrics.pulses.add());
        loop {
            crossbeam_channel::select_biased! {
                recv(steps) -> task => {
                    let Ok((stage, step, reply)) = task else { return };
                    let _busy = pulse.busy();
                    let _ = reply.send(shard.step(stage, &step, &mut arena));
                }
                recv(batches) -> task => match task {
                    Ok((batch, reply)) => {
                        let _busy = pulse.busy();
                        let is_abandoned = || {
                            pulse.beat();
                            reply.is_closed()
                        };
                        let out = Output::new(self.program.outlets, number).with_room(&sizes);
                        if let Some(processed) = self.process(batch, out, &mut arena, is_abandoned) {
                            sizes = processed.output.sizes();
                            let _ = reply.send(processed);
                        }
                    }
                    Err(_) => batches = crossbeam_channel::never(),
                },
            }
            if arena.allocated_bytes() > KEPT_ARENA_BYTES {
                arena = Bump::new();
            }
        }
    }

    /// None where the batch was abandoned during an outage.
    fn process(
        &self,
        mut batch: Batch,
        mut out: Output,
        arena: &mut Bump,
        is_abandoned: impl Fn() -> bool,
    ) -> Option<Processed> {
        let mut backoff = None;
        for run in &batch.runs {
            let partition = &*self.lanes[run.lane].partition;
            let mut indexes = run.messages.clone().peekable();
            while let Some(&index) = indexes.peek() {
                if out.bytes() > OUTPUT_BYTES && index > 0 {
                    let rest = Some(batch.split_off(index));
                    return Some(Processed { batch, output: out, rest });
                }
                arena.reset();
                out.begin(index as u64, index as u32);
                match self.message(&batch, &batch.messages[index], partition, arena, &mut out) {
                    Ok(None) => {}
                    Ok(Some(reason)) => {
                        out.take_back();
                        out.skips[reason] += 1;
                    }
                    Err(fault) if fault.blame() == Blame::Outage => {
                        out.take_back();
                        let backoff = backoff.get_or_insert_with(|| Backoff::new(&self.metrics, Service::Registry));
                        std::thread::sleep(backoff.failed(&fault));
                        if is_abandoned() {
                            return None;
                        }
                        continue;
                    }
                    Err(fault) => out.reject(fault, Vec::new()),
                }
                indexes.next();
            }
        }
        Some(Processed { batch, output: out, rest: None })
    }

    #[inline]
    fn message<'a>(
        &'a self,
        batch: &'a Batch,
        message: &Message,
        partition: &'a Partition,
        arena: &'a Bump,
        out: &mut Output,
    ) -> Decoded {
        if self.times.as_ref().is_some_and(|times| message.timestamp.is_none_or(|time| !times.contains(&time))) {
            return Ok(Some(Skip::OutOfRange));
        }
        let Some(payload) = batch.part(&message.payload) else { return Ok(Some(Skip::Tombstone)) };
        format::check_size(payload)?;
        let program = &*self.program;
        let cx = Context { arena, zone: &program.zone };
        let mut record = Record { slots: arena.alloc_slice_fill_copy(program.slots.len(), Value::Null), cx };
        for (field, slot) in &program.metadata {
            record.slots[*slot] = metadata(*field, batch, message, partition, cx);
        }
        batch.format.as_ref().unwrap_or(&program.format).decode(payload, &program.fields, &mut record, &mut |record| {
            program.chains.iter().try_for_each(|chain| Rest(chain).run(record, out))
        })
    }
}

fn metadata<'a>(
    field: Metadata,
    batch: &'a Batch,
    message: &Message,
    partition: &'a Partition,
    cx: Context<'a>,
) -> Value<'a> {
    let value = match field {
        Metadata::Name => Some(Value::Text(partition.name())),
        Metadata::Partition => Some(Value::Int(partition.number().into())),
        Metadata::Offset => Some(Value::Int(message.offset as i64)),
        Metadata::Id => {
            Some(Value::Text(cx.format(format_args!("{}-{}", message.offset >> 64, message.offset as u64))))
        }
        Metadata::Timestamp => message
            .timestamp
            .and_then(|millis| Timestamp::from_millisecond(millis).ok())
            .map(|at| Value::Instant(at, 3)),
        Metadata::Key => batch.part(&message.key).map(Value::text_or_bytes),
        Metadata::Headers => batch.part(&message.headers).map(|packed| pack::unpack(packed, cx.arena)),
    };
    value.unwrap_or(Value::Null)
}
