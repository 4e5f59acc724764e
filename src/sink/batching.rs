//! Gathers batches into flushes, under the limits of Flink's async sink, and acknowledges them in order.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc::Receiver;
use tokio::time::Instant;

use super::{Flush, Sink};
use crate::batch::{Parts, Size};
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub batch_items: usize,
    pub batch_bytes: usize,
    pub linger: Duration,
    pub in_flight: usize,
    /// Items that wait to be sent. Past it the sink takes no more, and so reading stops.
    pub buffered_items: usize,
}

impl Limits {
    pub const IN_ORDER: Self =
        Self { batch_items: 8192, batch_bytes: 1 << 20, linger: Duration::ZERO, in_flight: 1, buffered_items: 16_384 };
}

pub enum Parcel<Batch, Receipt> {
    /// It is not empty. The receipt is due once it and all before it are acknowledged.
    Batch(Batch, Receipt),
    /// What has come so far is not to wait for more.
    Flush,
}

/// What one flush holds.
struct Load<Receipt> {
    size: Size,
    receipts: Vec<Receipt>,
}

struct Buffer<S, Receipt> {
    sink: S,
    limits: Limits,
    open: Load<Receipt>,
    deadline: Option<Instant>,
    ready: VecDeque<(Flush, Load<Receipt>)>,
    /// All that is open or ready.
    waiting: Size,
}

/// Runs until `parcels` is closed and all is acknowledged. On an error, the receipts not yet due are dropped.
/// `flushed` hears of each flush: its receipts, the items that it wrote and how long it took.
pub async fn drive<S: Sink, Receipt>(
    sink: S,
    limits: Limits,
    parcels: &mut Receiver<Parcel<S::Batch, Receipt>>,
    mut flushed: impl FnMut(Vec<Receipt>, usize, Duration),
) -> Result<()> {
    let mut buffer =
        Buffer { sink, limits, open: Load::empty(), deadline: None, ready: VecDeque::new(), waiting: Size::default() };
    let mut in_flight = FuturesOrdered::new();
    let mut is_open = true;
    loop {
        while in_flight.len() < limits.in_flight
            && let Some((flush, load)) = buffer.next()
        {
            let began = Instant::now();
            in_flight.push_back(async move { (flush.await, load, began.elapsed()) });
        }
        let deadline = buffer.deadline.filter(|_| in_flight.len() < limits.in_flight);
        tokio::select! {
            biased;
            Some((outcome, load, took)) = in_flight.next() => {
                flushed(load.receipts, load.size.items - outcome?.left_out, took);
            }
            parcel = parcels.recv(), if is_open && buffer.has_room() => match parcel {
                Some(Parcel::Batch(batch, receipt)) => buffer.add(&batch, receipt),
                Some(Parcel::Flush) => buffer.cut(),
                None => {
                    buffer.cut();
                    is_open = false;
                }
            },
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            else => return Ok(()),
        }
    }
}

impl<Receipt> Load<Receipt> {
    fn empty() -> Self {
        Self { size: Size::default(), receipts: Vec::new() }
    }
}

impl<S: Sink, Receipt> Buffer<S, Receipt> {
    fn has_room(&self) -> bool {
        self.waiting.items < self.limits.buffered_items && self.waiting.bytes / 2 < self.limits.batch_bytes
    }

    fn add(&mut self, batch: &S::Batch, receipt: Receipt) {
        for part in 0..batch.parts() {
            let (size, open) = (batch.size(part), self.open.size);
            if open.items + size.items > self.limits.batch_items || open.bytes + size.bytes > self.limits.batch_bytes {
                self.cut();
            }
            self.sink.add(batch, part);
            for total in [&mut self.open.size, &mut self.waiting] {
                total.items += size.items;
                total.bytes += size.bytes;
            }
        }
        self.open.receipts.push(receipt);
        self.deadline.get_or_insert_with(|| Instant::now() + self.limits.linger);
    }

    fn cut(&mut self) {
        if self.open.size.items > 0 {
            self.ready.push_back((self.sink.flush(), std::mem::replace(&mut self.open, Load::empty())));
        }
        self.deadline = None;
    }

    fn next(&mut self) -> Option<(Flush, Load<Receipt>)> {
        let open = self.open.size;
        let is_full = open.items >= self.limits.batch_items || open.bytes >= self.limits.batch_bytes;
        if self.ready.is_empty() && (is_full || self.deadline.is_some_and(|due| due <= Instant::now())) {
            self.cut();
        }
        let (flush, load) = self.ready.pop_front()?;
        self.waiting.items -= load.size.items;
        self.waiting.bytes -= load.size.bytes;
        Some((flush, load))
    }
}
