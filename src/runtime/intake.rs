//! Reads batches for the workers, which take turns at it, and queues their results in the order of reading.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::workers::Processed;
use crate::error::Result;
use crate::source::{Batch, Reader};

/// An idle source still gives an empty batch this often, for what goes by the clock.
const HEARTBEAT: Duration = Duration::from_millis(500);

pub enum Arrival {
    /// Its parts come as they are done.
    Batch(mpsc::Receiver<Processed>),
    /// The end of the input, or why there is no more.
    End(Result<()>),
}

pub struct Intake {
    reader: Box<dyn Reader>,
    /// None once the end is in it.
    queue: Option<mpsc::Sender<Arrival>>,
    messages_left: usize,
    more: Result<bool>,
    last_batch: Instant,
}

impl Intake {
    /// Reading stops while `depth` batches wait, so memory stays flat. It ends early after `limit` messages.
    pub fn new(reader: Box<dyn Reader>, depth: usize, limit: usize) -> (Self, mpsc::Receiver<Arrival>) {
        let (queue, arrivals) = mpsc::channel(depth);
        let (more, last_batch) = (Ok(true), Instant::now());
        (Self { reader, queue: Some(queue), messages_left: limit, more, last_batch }, arrivals)
    }

    /// Fills an empty batch, and gives the place for its results. None when no more is to be read.
    pub fn next(&mut self, batch: &mut Batch) -> Option<mpsc::Sender<Processed>> {
        while self.more == Ok(true) && self.messages_left > 0 {
            let queue = self.queue.as_ref().filter(|queue| !queue.is_closed())?;
            self.more = self.reader.read(batch);
            batch.truncate(self.messages_left);
            self.messages_left -= batch.messages.len();
            if !batch.runs.is_empty() || self.last_batch.elapsed() > HEARTBEAT {
                let (results, parts) = mpsc::channel(1);
                queue.blocking_send(Arrival::Batch(parts)).ok()?;
                self.last_batch = Instant::now();
                return Some(results);
            }
        }
        let _ = self.queue.take()?.blocking_send(Arrival::End(self.more.clone().map(drop)));
        None
    }
}
