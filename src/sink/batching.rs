//! Gathers items into flushes, under the limits of Flink's async sink, and acknowledges them in order.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc::Receiver;
use tokio::time::Instant;

use super::{Flush, Sink};
use crate::error::{Error, Result};
use crate::operator::Items;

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

/// Items on their way, and the receipts that are due once they and all before them are acknowledged.
struct Group<Receipt> {
    items: usize,
    bytes: usize,
    receipts: Vec<Receipt>,
}

struct Buffer<Receipt> {
    sink: Box<dyn Sink>,
    limits: Limits,
    open: Group<Receipt>,
    deadline: Option<Instant>,
    ready: VecDeque<(Flush, Group<Receipt>)>,
    waiting_items: usize,
    waiting_bytes: usize,
}

/// Runs until `deliveries` is closed and all is acknowledged. On an error, the receipts not yet due are dropped.
/// `flushed` hears of each flush: its receipts, its items and how long it took.
pub async fn drive<Receipt>(
    sink: Box<dyn Sink>,
    limits: Limits,
    deliveries: &mut Receiver<(Items, Receipt)>,
    mut flushed: impl FnMut(Vec<Receipt>, usize, Duration),
) -> Result<()> {
    let open = Group::empty();
    let mut buffer =
        Buffer { sink, limits, open, deadline: None, ready: VecDeque::new(), waiting_items: 0, waiting_bytes: 0 };
    let mut in_flight = FuturesOrdered::new();
    let mut accepting = true;
    loop {
        while in_flight.len() < limits.in_flight
            && let Some((flush, group)) = buffer.next(!accepting)
        {
            let began = Instant::now();
            in_flight.push_back(async move { flush.await.map(|()| (group, began.elapsed())) });
        }
        let deadline = buffer.deadline.filter(|_| in_flight.len() < limits.in_flight);
        tokio::select! {
            biased;
            Some(done) = in_flight.next() => {
                let (group, took) = done?;
                flushed(group.receipts, group.items, took);
            }
            delivery = deliveries.recv(), if accepting && buffer.has_room() => match delivery {
                Some((items, receipt)) => buffer.add(&items, receipt),
                None => accepting = false,
            },
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            else => return Ok::<_, Error>(()),
        }
    }
}

impl<Receipt> Group<Receipt> {
    fn empty() -> Self {
        Self { items: 0, bytes: 0, receipts: Vec::new() }
    }
}

impl<Receipt> Buffer<Receipt> {
    fn has_room(&self) -> bool {
        self.waiting_items < self.limits.buffered_items && self.waiting_bytes / 2 < self.limits.batch_bytes
    }

    /// `items` is not empty.
    fn add(&mut self, items: &Items, receipt: Receipt) {
        for (item, bytes) in items.iter() {
            if self.open.items == self.limits.batch_items || self.open.bytes + bytes.len() > self.limits.batch_bytes {
                self.cut();
            }
            self.sink.add(item, bytes);
            self.open.items += 1;
            self.open.bytes += bytes.len();
            self.waiting_bytes += bytes.len();
        }
        self.waiting_items += items.index.len();
        self.open.receipts.push(receipt);
        self.deadline.get_or_insert_with(|| Instant::now() + self.limits.linger);
    }

    fn cut(&mut self) {
        if self.open.items > 0 {
            self.ready.push_back((self.sink.flush(), std::mem::replace(&mut self.open, Group::empty())));
        }
        self.deadline = None;
    }

    fn next(&mut self, at_once: bool) -> Option<(Flush, Group<Receipt>)> {
        let is_full = self.open.items == self.limits.batch_items || self.open.bytes >= self.limits.batch_bytes;
        if self.ready.is_empty() && (at_once || is_full || self.deadline.is_some_and(|due| due <= Instant::now())) {
            self.cut();
        }
        let (flush, group) = self.ready.pop_front()?;
        self.waiting_items -= group.items;
        self.waiting_bytes -= group.bytes;
        Some((flush, group))
    }
}
