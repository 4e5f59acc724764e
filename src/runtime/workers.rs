//! The threads that read, decode and run the operators up to the first stage.
//!
//! Each works on the batch that it has read itself, which is then still in its core's cache.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bumpalo::Bump;
use crossbeam_channel::Sender;
use jiff::Timestamp;

use super::intake::Intake;
use crate::error::Result;
use crate::expr::{Blame, Context, Record, Value, pack};
use crate::format::{self, Decoded};
use crate::operator::{Output, Program, Rest};
use crate::source::{Batch, Lane, Message, Metadata, Partition};
use crate::telemetry::{Backoff, Metrics, Service, Skip};

/// An arena that one large message has grown is not kept.
pub const KEPT_ARENA_BYTES: usize = 1 << 20;
/// A `flatmap` can make a great deal of a small batch, which is then done in parts.
const OUTPUT_BYTES: usize = 4 << 20;
const SPARE_BATCHES: usize = 2;

/// A batch, or a part of one.
pub struct Processed {
    pub batch: Batch,
    pub output: Output,
    /// With the last part: where the batch goes to be filled again.
    pub spent: Option<Sender<Batch>>,
}

/// What all the workers of a session share.
pub struct Work {
    pub program: Arc<Program>,
    pub lanes: Arc<[Lane]>,
    /// Of a backfill: the `$timestamp`s to process.
    pub times: Option<Range<i64>>,
    pub metrics: Metrics,
}

impl Work {
    /// The threads end with the input, or when nothing takes their results any more.
    pub fn start(self, intake: Intake, workers: usize) -> Result<()> {
        let shared = Arc::new((self, Mutex::new(intake)));
        (0..workers).try_for_each(|number| {
            let shared = Arc::clone(&shared);
            crate::threads::spawn("worker", move || _ = shared.0.serve(&shared.1, number))
        })
    }

    fn serve(&self, intake: &Mutex<Intake>, number: usize) -> Option<()> {
        let (mut arena, mut sizes, pulse) = (Bump::new(), Vec::new(), self.metrics.pulses.add());
        let (spent, spare) = crossbeam_channel::bounded::<Batch>(SPARE_BATCHES);
        loop {
            let mut whole = spare.try_recv().unwrap_or_default();
            whole.clear();
            let results = intake.lock().ok()?.next(&mut whole)?;
            let is_abandoned = || {
                pulse.beat();
                results.is_closed()
            };
            let mut rest = Some(whole);
            while let Some(mut batch) = rest {
                let busy = pulse.busy();
                let mut output = Output::new(self.program.outlets, number).with_room(&sizes);
                let done = self.process(&batch, &mut output, &mut arena, is_abandoned)?;
                rest = (done < batch.messages.len()).then(|| batch.split_off(done));
                sizes = output.sizes();
                // Waiting for room is waiting for Redis, and must not look like being wedged.
                drop(busy);
                results
                    .blocking_send(Processed { batch, output, spent: rest.is_none().then(|| spent.clone()) })
                    .ok()?;
            }
            if arena.allocated_bytes() > KEPT_ARENA_BYTES {
                arena = Bump::new();
            }
        }
    }

    /// How many of the messages are done. None where the batch was abandoned during an outage.
    fn process(
        &self,
        batch: &Batch,
        out: &mut Output,
        arena: &mut Bump,
        is_abandoned: impl Fn() -> bool,
    ) -> Option<usize> {
        let mut backoff = None;
        for run in &batch.runs {
            let partition = &*self.lanes[run.lane].partition;
            let mut indexes = run.messages.clone().peekable();
            while let Some(&index) = indexes.peek() {
                if out.bytes() > OUTPUT_BYTES && index > 0 {
                    return Some(index);
                }
                arena.reset();
                out.begin(index as u64, index as u32);
                match self.message(batch, &batch.messages[index], partition, arena, out) {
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
        Some(batch.messages.len())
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
