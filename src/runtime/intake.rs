//! The thread that reads batches and hands them to the workers, and the queue that keeps their results in order.

use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use tokio::sync::{mpsc, oneshot};

use super::workers::{BatchTask, Processed, submit};
use crate::error::Result;
use crate::source::{Batch, Reader};

/// An idle source still sends an empty batch this often, for what goes by the clock.
const HEARTBEAT: Duration = Duration::from_millis(500);

pub enum Arrival {
    Batch(oneshot::Receiver<Processed>),
    /// The end of the input, or why there is no more.
    End(Result<()>),
}

/// The queue is short, so memory stays flat: when it is full, reading stops.
pub struct Intake {
    pub arrivals: mpsc::Receiver<Arrival>,
    pub spent: Sender<Batch>,
    pub workers: Sender<BatchTask>,
}

impl Intake {
    /// Reading ends early after `limit` messages.
    pub fn start(
        mut reader: Box<dyn Reader>,
        workers: Sender<BatchTask>,
        depth: usize,
        mut limit: usize,
    ) -> Result<Self> {
        let (arrive, arrivals) = mpsc::channel(depth);
        let (spent, spare) = crossbeam_channel::unbounded::<Batch>();
        let intake = Self { arrivals, spent, workers: workers.clone() };
        crate::threads::spawn("reader", move || {
            let (mut batch, mut sent) = (Batch::default(), Instant::now());
            while !arrive.is_closed() {
                let more = reader.read(&mut batch);
                batch.truncate(limit);
                limit -= batch.messages.len();
                if !batch.runs.is_empty() || sent.elapsed() > HEARTBEAT {
                    let mut next = spare.try_recv().unwrap_or_default();
                    next.clear();
                    let result = submit(std::mem::replace(&mut batch, next), &workers);
                    let _ = arrive.blocking_send(Arrival::Batch(result));
                    sent = Instant::now();
                }
                if more != Ok(true) || limit == 0 {
                    let _ = arrive.blocking_send(Arrival::End(more.map(drop)));
                    return;
                }
            }
        })?;
        Ok(intake)
    }
}
