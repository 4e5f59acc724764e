//! Gathers batches into flushes, under the limits of Flink's async sink, and acknowledges them in order.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc::Receiver;
use tokio::time::Instant;

use super::{Flush, Sink};
use crate::engine::batch::{Parts, Size};
use crate::runtime::error::Result;
use crate::runtime::memory::Share;

/// How far a backlog's flushes may pass the limit of time.
const GROWTH: u32 = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub batch_items: usize,
    pub batch_bytes: usize,
    pub linger: Duration,
    pub in_flight: usize,
    /// Items that wait to be sent. Past it the sink takes no more, and so reading stops.
    pub buffered_items: usize,
    /// Whether a backlog's flushes may pass the limits above.
    pub may_grow: bool,
    /// How many of the job's sinks have flushes that grow. They divide the memory for that.
    pub growing_sinks: usize,
}

impl Limits {
    pub const IN_ORDER: Self = Self {
        batch_items: 8192,
        batch_bytes: 1 << 20,
        linger: Duration::ZERO,
        in_flight: 1,
        buffered_items: 16_384,
        may_grow: false,
        growing_sinks: 1,
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Live,
    /// Nobody waits for any one of these records.
    Backlog,
    /// A few old records, such as the first of a fetch from a far broker. They neither start a backlog nor end one.
    Unclear,
}

pub enum Parcel<Batch, Ack> {
    /// It is not empty. Its ack is due once it and all before it are acknowledged.
    Batch(Batch, Ack, Urgency),
    /// What has come so far is not to wait for more.
    Flush,
}

/// What one flush holds.
struct Load<Ack> {
    size: Size,
    acks: Vec<Ack>,
}

struct Buffer<S, Ack> {
    sink: S,
    limits: Limits,
    open: Load<Ack>,
    /// It moves on with each batch of a backlog, up to `last_deadline`.
    deadline: Option<Instant>,
    last_deadline: Option<Instant>,
    /// Whether the open flush is a backlog's.
    is_growing: bool,
    ready: VecDeque<(Flush, Load<Ack>)>,
    /// All that is open or ready.
    waiting: Size,
}

/// Runs until `parcels` is closed and all is acknowledged. On an error, the acks not yet due are dropped.
/// `flushed` hears of each flush: its acks, the items that it wrote and how long it took.
pub async fn drive<S: Sink, Ack>(
    sink: S,
    limits: Limits,
    parcels: &mut Receiver<Parcel<S::Batch, Ack>>,
    mut flushed: impl FnMut(Vec<Ack>, usize, Duration),
) -> Result<()> {
    let mut buffer = Buffer::new(sink, limits);
    let mut in_flight = FuturesOrdered::new();
    // A flush that has grown counts as several, so that those in flight take no more memory.
    let weight = |load: &Load<Ack>| if limits.may_grow { load.size.bytes.div_ceil(limits.batch_bytes) } else { 1 };
    let (mut is_open, mut weight_in_flight) = (true, 0);
    loop {
        while weight_in_flight < limits.in_flight
            && let Some((flush, load)) = buffer.next()
        {
            let began = Instant::now();
            weight_in_flight += weight(&load);
            in_flight.push_back(async move { (flush.await, load, began.elapsed()) });
        }
        let deadline = buffer.deadline.filter(|_| weight_in_flight < limits.in_flight);
        tokio::select! {
            biased;
            Some((outcome, load, took)) = in_flight.next() => {
                weight_in_flight -= weight(&load);
                flushed(load.acks, load.size.items - outcome?.left_out, took);
            }
            parcel = parcels.recv(), if is_open && buffer.has_room() => match parcel {
                Some(Parcel::Batch(batch, ack, urgency)) => buffer.add(&batch, ack, urgency),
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

impl<Ack> Load<Ack> {
    fn empty() -> Self {
        Self { size: Size::default(), acks: Vec::new() }
    }
}

impl<S: Sink, Ack> Buffer<S, Ack> {
    fn new(sink: S, limits: Limits) -> Self {
        Self {
            sink,
            limits,
            open: Load::empty(),
            deadline: None,
            last_deadline: None,
            is_growing: false,
            ready: VecDeque::new(),
            waiting: Size::default(),
        }
    }

    /// Of the open flush.
    fn limit(&self) -> Size {
        let Limits { batch_items: items, batch_bytes: bytes, .. } = self.limits;
        if !self.is_growing {
            return Size { items, bytes };
        }
        Size {
            items: self.sink.worth_gathering().max(items),
            bytes: bytes.max(Share::GrownFlush.bytes() / self.limits.growing_sinks),
        }
    }

    fn is_full(&self) -> bool {
        let (open, limit) = (self.open.size, self.limit());
        open.items >= limit.items || open.bytes >= limit.bytes
    }

    fn has_room(&self) -> bool {
        self.waiting.items < self.limits.buffered_items && self.waiting.bytes / 2 < self.limits.batch_bytes
            || self.is_growing && self.ready.is_empty() && !self.is_full()
    }

    fn add(&mut self, batch: &S::Batch, ack: Ack, urgency: Urgency) {
        self.is_growing = match urgency {
            Urgency::Live => false,
            Urgency::Backlog => self.limits.may_grow,
            Urgency::Unclear => self.is_growing && self.open.size.items > 0,
        };
        for part in 0..batch.parts() {
            let (size, open, limit) = (batch.size(part), self.open.size, self.limit());
            if open.items + size.items > limit.items || open.bytes + size.bytes > limit.bytes {
                self.cut();
            }
            let bytes = self.sink.add(batch, part);
            for total in [&mut self.open.size, &mut self.waiting] {
                total.items += size.items;
                total.bytes += bytes;
            }
        }
        self.open.acks.push(ack);
        let (now, linger) = (Instant::now(), self.limits.linger);
        let last = self.last_deadline.get_or_insert(now + GROWTH * linger);
        if urgency != Urgency::Unclear || self.deadline.is_none() {
            self.deadline = Some((now + linger).min(*last));
        }
        if !self.is_growing {
            self.last_deadline = self.deadline;
        }
    }

    fn cut(&mut self) {
        if self.open.size.items > 0 {
            self.ready.push_back((self.sink.flush(), std::mem::replace(&mut self.open, Load::empty())));
        }
        (self.deadline, self.last_deadline) = (None, None);
    }

    fn next(&mut self) -> Option<(Flush, Load<Ack>)> {
        if self.ready.is_empty() && (self.is_full() || self.deadline.is_some_and(|due| due <= Instant::now())) {
            self.cut();
        }
        let (flush, load) = self.ready.pop_front()?;
        self.waiting.items -= load.size.items;
        self.waiting.bytes -= load.size.bytes;
        Some((flush, load))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Items(usize);

    impl Parts for Items {
        fn parts(&self) -> usize {
            1
        }

        fn size(&self, _: usize) -> Size {
            Size { items: self.0, bytes: 0 }
        }
    }

    struct Nowhere;

    impl Sink for Nowhere {
        type Batch = Items;

        fn add(&mut self, _: &Items, _: usize) -> usize {
            0
        }

        fn worth_gathering(&self) -> usize {
            1000
        }

        fn flush(&mut self) -> Flush {
            Box::pin(std::future::pending())
        }
    }

    /// The items of each flush that is due at once, where a live flush holds 10.
    fn flushes(batches: &[(usize, Urgency)]) -> Vec<usize> {
        let limits = Limits { batch_items: 10, linger: Duration::from_secs(3600), may_grow: true, ..Limits::IN_ORDER };
        let mut buffer = Buffer::new(Nowhere, limits);
        for (items, urgency) in batches {
            buffer.add(&Items(*items), (), *urgency);
        }
        Vec::from_iter(std::iter::from_fn(|| buffer.next()).map(|(_, load)| load.size.items))
    }

    #[test]
    fn a_few_old_records_neither_start_a_backlog_nor_end_one() {
        use Urgency::{Backlog, Live, Unclear};
        assert_eq!(flushes(&[(500, Backlog), (1, Unclear), (499, Backlog)]), [1000]);
        assert_eq!(flushes(&[(500, Backlog), (1, Live), (499, Backlog)]), [500]);
        assert_eq!(flushes(&[(6, Unclear), (6, Unclear)]), [6]);
    }
}
