//! The threads and tasks of one pass.
//!
//! ```text
//! workers, which read in turn ─► engine's loop ─► flow ─► shards ─► sinks ─► Redis
//!                                  │      ▲                           │ ticket
//!                                  ▼      └───────────────────────────┘
//!                                 progress
//! ```

use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::flow::Flow;
use super::intake::{Arrival, Instruction, Intake};
use super::links::Connections;
use super::orders::{Order, Orders};
use super::outlets::Starter;
use super::sifter::{SharedLives, Sifter};
use super::stages::Stages;
use super::workers::Work;
use super::{Input, Inputs, RunningJob, crashed};
use crate::engine::source::OpenReader;
use crate::progress::{Event, PassId, Purpose};
use crate::runtime::error::Result;
use crate::runtime::threads::{Cancel, Thread};

/// Batches that may be on their way from the workers to the sinks.
const BATCHES_IN_FLOW: usize = 2;

/// Dropping it ends its tasks at once, and tells its threads to end.
pub struct PassThreads {
    pub is_live: bool,
    instructions: std::sync::mpsc::Sender<Instruction>,
    orders: mpsc::UnboundedSender<Order>,
    cancel: Cancel,
    tasks: JoinSet<()>,
}

/// What every pass of a run is made from.
pub struct Materials<'m> {
    pub job: &'m Arc<RunningJob>,
    pub open_reader: &'m OpenReader,
    pub connections: &'m Connections,
    pub lives: &'m SharedLives,
    pub inputs: &'m Inputs,
    pub threads: &'m mut Vec<Thread>,
}

impl PassThreads {
    pub fn open(id: PassId, purpose: Purpose, materials: Materials<'_>) -> Result<Self> {
        let Materials { job, open_reader, connections, lives, inputs, threads } = materials;
        let is_live = purpose == Purpose::Live;
        // The live job comes first.
        let parallelism = if is_live { job.parallelism } else { job.parallelism.div_ceil(2) };
        let (instructions, instructed) = std::sync::mpsc::channel();
        let (orders, ordered) = mpsc::unbounded_channel();
        let (arrivals, arrived) = mpsc::channel(2 * parallelism);
        let mut pass = Self { is_live, instructions, orders, cancel: Cancel::default(), tasks: JoinSet::new() };

        let outlets = Starter { job, connections, inputs, cancel: &pass.cancel, tasks: &mut pass.tasks }.open(&purpose);
        let sifter = Arc::new(Sifter::new(job, purpose, lives));
        let flow = Flow {
            job: Arc::clone(job),
            pass: id,
            sifter: Arc::clone(&sifter),
            stages: Stages::start(job, parallelism, threads)?,
            outlets,
            inputs: inputs.clone(),
            latest_arrival: i64::MIN,
            trails: Vec::new(),
        };
        pass.tasks.spawn(flow.run(Orders::new(ordered)));
        pass.tasks.spawn(forward(id, arrived, inputs.clone()));
        let intake = Mutex::new(Intake::new(job, open_reader, instructed, arrivals, &pass.cancel));
        Work { job: Arc::clone(job), sifter, intake, cancel: pass.cancel.clone() }.start(parallelism, threads)?;
        Ok(pass)
    }

    pub fn instruct(&self, instruction: Instruction) {
        let _ = self.instructions.send(instruction);
    }

    pub fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub fn has_crashed(&mut self) -> bool {
        std::iter::from_fn(|| self.tasks.try_join_next()).any(|ended| ended.is_err())
    }
}

impl Drop for PassThreads {
    fn drop(&mut self) {
        self.cancel.set();
    }
}

/// Passes the workers' results to the engine in the order they were read, as fast as the flow takes them.
async fn forward(pass: PassId, mut arrivals: mpsc::Receiver<Arrival>, inputs: Inputs) {
    let room = Arc::new(Semaphore::new(BATCHES_IN_FLOW));
    loop {
        let (mut parts, _held) = match arrivals.recv().await {
            Some(Arrival::Batch(parts, held)) => (parts, held),
            Some(Arrival::Enough) => return inputs.tell(Event::Satisfied { pass }),
            Some(Arrival::Failed(error)) => return inputs.tell(Event::Failed(error)),
            None => return inputs.tell(Event::Failed(crashed("worker"))),
        };
        loop {
            let (Ok(permit), Some(processed)) = (Arc::clone(&room).acquire_owned().await, parts.recv().await) else {
                return inputs.tell(Event::Failed(crashed("worker")));
            };
            let is_last = processed.spent.is_some();
            inputs.send(Input::Processed { pass, processed: Box::new(processed), permit });
            if is_last {
                break;
            }
        }
    }
}
