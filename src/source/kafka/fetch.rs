//! Fetches a fixed set of partitions, and knows when a bounded read of each is over.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Kafka;
use super::cluster::{Cluster, list};
use super::fetch_size::{self, Received};
use super::queue::{Fetched, Queue};
use super::{Listener, Place, partition};
use crate::error::{Error, Result};
use crate::expr::{Value, pack};
use crate::source::{Batch, Message, Position, Reach, Reader};
use crate::telemetry::Metrics;

/// How long a bounded read waits for an end that the broker does not offer yet.
const OPEN_TRANSACTION_WAIT: Duration = Duration::from_secs(30);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

const DEFAULTS: &[(&str, &str)] = &[
    // A corrupt element can't be taken out of a sketch.
    ("check.crcs", "true"),
    ("queued.max.messages.kbytes", "10240"),
    ("queued.min.messages", "30000"),
    ("fetch.queue.backoff.ms", "1"),
    ("fetch.wait.max.ms", "100"),
];

pub struct Fetcher {
    queue: Queue,
    config: Kafka,
    fetch_size: u64,
    received: Received,
    lanes: Vec<Progress>,
    keys: bool,
    headers: bool,
    wanted: usize,
    moved: Instant,
}

struct Progress {
    place: Place,
    next: u128,
    end: u128,
    reach: Reach,
}

impl Fetcher {
    pub fn start(cluster: &Cluster, places: &[Place], starts: &[Position], ends: Option<&[u128]>) -> Result<Self> {
        let firsts = cluster.edge(places, Offset::Beginning)?;
        let progress = |index: usize| {
            let next = first_available(&places[index], starts[index].offset, firsts[index], &cluster.metrics);
            let end = ends.map_or(u128::MAX, |ends| ends[index]);
            Progress { place: places[index].clone(), next, end, reach: Reach::Behind }
        };
        let lanes: Vec<_> = (0..places.len()).map(progress).collect();
        let chosen = cluster.config.properties.get("fetch.max.bytes").and_then(|size| size.parse().ok());
        let (config, fetch_size) =
            (cluster.config.clone(), chosen.map_or(fetch_size::SMALLEST, |size: u64| size.clamp(1000, 1_000_000_000)));
        let (keys, headers, queue) =
            (cluster.reading.keys, cluster.reading.headers, open(&config, &lanes, fetch_size)?);
        let (received, moved) = (Received::default(), Instant::now());
        Ok(Self { queue, config, fetch_size, received, lanes, keys, headers, wanted: 16, moved })
    }

    fn adapt_fetch_size(&mut self) -> Result<()> {
        let Some(received) = self.queue.consumer.context().take_received() else { return Ok(()) };
        let better = received.better_size(&self.received, self.fetch_size);
        self.received = received;
        if let Some(size) = better.filter(|_| self.config.properties.get("fetch.max.bytes").is_none()) {
            tracing::debug!("fetching {size} bytes at a time");
            let old = std::mem::replace(&mut self.queue, open(&self.config, &self.lanes, size)?);
            (self.fetch_size, self.received) = (size, Received::default());
            // Closing a client waits for its threads.
            crate::threads::spawn("closer", move || drop(old))?;
        }
        Ok(())
    }

    /// Stops fetching the partitions that have reached their end.
    fn end_lanes(&mut self, batch: &mut Batch) {
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            if lane.next >= lane.end && lane.reach != Reach::Ended {
                lane.reach = Reach::Ended;
                batch.end_run(index, Position::at(lane.next), Reach::Ended);
                let _ = list([(&lane.place, Offset::Invalid)]).and_then(|one| self.queue.consumer.pause(&one));
            }
        }
    }

    /// A bounded read must not hang, nor claim to have read what it could not.
    fn check_stall(&self) -> Result<()> {
        let mut unfinished = self.lanes.iter().filter(|lane| lane.reach != Reach::Ended && lane.end != u128::MAX);
        let Some(lane) = unfinished.clone().next() else { return Ok(()) };
        if unfinished.all(|lane| lane.reach == Reach::CaughtUp) && self.moved.elapsed() > OPEN_TRANSACTION_WAIT {
            return Err(Error::runtime(format!(
                "stopped at {}, short of the end at {}: a transaction is still open there, or the end does not exist \
                 yet; what came before is counted, so run the job again later",
                partition(&lane.place).at(lane.next),
                lane.end
            )));
        }
        if self.moved.elapsed() > SILENCE_LIMIT + Duration::from_secs(1) {
            return Err(Error::outage(format!("Kafka sent nothing of {} for a while", partition(&lane.place))));
        }
        Ok(())
    }
}

/// A client that fetches each lane from its next offset.
fn open(config: &Kafka, lanes: &[Progress], fetch_size: u64) -> Result<Queue> {
    // Frequent statistics find the size sooner, but would be most of what an idle job costs.
    let is_hurried = fetch_size == fetch_size::SMALLEST && lanes.iter().all(|lane| lane.end != u128::MAX);
    let (size, interval) = (fetch_size.to_string(), (if is_hurried { 20 } else { 250 } + 5 * lanes.len()).to_string());
    // librdkafka wants a fetch to be no smaller than a message, but reads larger ones all the same.
    let sizes = [("fetch.max.bytes", &*size), ("message.max.bytes", &size), ("statistics.interval.ms", &interval)];
    let fixed = [
        // It never joins, but librdkafka assigns partitions only to a client that names a group.
        ("group.id", config.group.as_str()),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.offset.reset", "error"),
        // The last offsets may be transaction markers or compacted away, and then only this says that they passed.
        ("enable.partition.eof", "true"),
    ];
    let mut properties = config.properties.clone();
    properties.0.retain(|(name, _)| !matches!(name.as_str(), "group.instance.id" | "message.max.bytes"));
    let places: Vec<_> = lanes.iter().map(|lane| lane.place.clone()).collect();
    let queue = Queue::new(properties.create(&[DEFAULTS, &sizes].concat(), &fixed, Listener::default())?, &places)?;
    let unread = lanes.iter().filter(|lane| lane.next < lane.end);
    let assignment = list(unread.map(|lane| (&lane.place, Offset::Offset(lane.next as i64))));
    let assigned = assignment.and_then(|assignment| queue.consumer.assign(&assignment));
    assigned.map(|()| queue).map_err(|error| Error::outage(format!("Kafka: can't start reading: {error}")))
}

/// Only a replay can start before the log does: a commit is checked when its partition is claimed.
fn first_available(place: &Place, start: u128, first: u128, metrics: &Metrics) -> u128 {
    if start < first {
        tracing::error!("{}: offsets {start} to {} are deleted and can't be replayed", partition(place), first - 1);
        metrics.records_lost.inc_by((first - start) as u64);
    }
    start.max(first)
}

impl Reader for Fetcher {
    fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        self.end_lanes(batch);
        if self.lanes.iter().all(|lane| lane.reach == Reach::Ended) && !self.lanes.is_empty() {
            return Ok(false);
        }
        while self.queue.consumer.poll(Duration::ZERO).is_some() {}
        self.adapt_fetch_size()?;
        let Self { queue, lanes, keys, headers, .. } = self;
        let mut open_run: Option<usize> = None;
        let mut end_run = |batch: &mut Batch, lanes: &[Progress], next: Option<usize>| {
            if let Some(lane) = std::mem::replace(&mut open_run, next).filter(|lane| Some(*lane) != next) {
                batch.end_run(lane, Position::at(lanes[lane].next), lanes[lane].reach);
            }
        };
        let outcome = queue.consume(self.wanted, |index, fetched| {
            end_run(batch, lanes, Some(index));
            let lane = &mut lanes[index];
            let offset = fetched.offset().max(0) as u128;
            match fetched.error() {
                _ if lane.next >= lane.end => {}
                None if offset >= lane.end => lane.next = lane.end,
                None => {
                    (lane.next, lane.reach) = (offset + 1, Reach::Behind);
                    copy(&fetched, batch, *keys, *headers);
                }
                Some(Code::PartitionEOF) => {
                    (lane.next, lane.reach) = (lane.next.max(offset.min(lane.end)), Reach::CaughtUp)
                }
                Some(code) => return Err(failure(code, &fetched, lane)),
            }
            Ok(())
        });
        end_run(batch, lanes, None);
        outcome?;
        if batch.runs.is_empty() {
            self.check_stall()?;
        } else {
            self.moved = Instant::now();
        }
        self.wanted = batch.messages_to_fill().unwrap_or(self.wanted);
        Ok(true)
    }
}

#[inline]
fn copy(fetched: &Fetched<'_>, batch: &mut Batch, keys: bool, headers: bool) {
    let message = Message {
        offset: fetched.offset() as u128,
        timestamp: fetched.timestamp(),
        payload: fetched.payload().map(|payload| batch.store(payload)),
        key: fetched.key().filter(|_| keys).map(|key| batch.store(key)),
        headers: headers.then(|| {
            let all = fetched.headers();
            batch.store_with(|bytes| {
                pack::begin_row(all.len(), bytes);
                all.iter().for_each(|(name, value)| {
                    pack::field(name, value.map_or(Value::Null, Value::text_or_bytes), bytes)
                });
            })
        }),
    };
    batch.messages.push(message);
}

/// After most errors librdkafka would skip records or stall, so reading starts again from the commit.
#[cold]
fn failure(code: Code, fetched: &Fetched<'_>, lane: &Progress) -> Error {
    let message = format!("can't read {}: {}", partition(&lane.place).at(lane.next), fetched.error_text());
    match code {
        Code::TopicAuthorizationFailed | Code::NotImplemented | Code::MessageSizeTooLarge => Error::runtime(message),
        _ => Error::outage(message),
    }
}
