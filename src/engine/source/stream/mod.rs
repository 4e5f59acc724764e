//! The `redis-stream` source. It never trims or deletes an entry.
//!
//! Replicas of a job without state share each stream through its consumer group, and acknowledge an entry only once
//! it is counted. A job with state, a query and a backfill read every entry in order instead.

mod consumer;
mod discovery;
mod in_order;
mod keeper;
mod range;
mod server;
mod share;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use range::Ranges;
use server::{GROUP_COMMIT, Server};
use share::{Receipts, Shares};

use super::{Batch, Bound, Connector, Metadata, OpenReader, Opening, Reader, Source, Status};
use crate::clients::redis::Endpoint;
use crate::progress::{Offset, Partition, Read, ReadId, State};
use crate::runtime::error::Result;
use crate::runtime::telemetry::Metrics;
use crate::runtime::threads::Cancel;

const ENTRIES_AT_ONCE: usize = 2048;
const BATCHES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Streams {
    pub endpoint: Endpoint,
    pub names: Names,
    pub group: String,
    pub consumer: Option<String>,
    pub start: Option<Bound>,
    pub end: Option<Bound>,
    pub claim_after: Duration,
    pub discovery: Duration,
}

#[derive(Clone)]
pub enum Names {
    Listed(Vec<String>),
    Pattern(String),
}

impl Names {
    pub fn may_include(&self, stream: &str) -> bool {
        match self {
            Self::Listed(names) => names.iter().any(|name| name == stream),
            Self::Pattern(glob) => crate::clients::redis::may_match(glob, stream),
        }
    }
}

impl fmt::Display for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.names {
            Names::Listed(names) => write!(f, "redis-stream {}", names.join(", "))?,
            Names::Pattern(glob) => write!(f, "redis-stream matching {glob}")?,
        }
        write!(f, " at {}, group {}", self.endpoint, self.group)
    }
}

impl Connector for Streams {
    fn metadata(&self) -> &'static [(&'static str, Metadata)] {
        &[("$stream", Metadata::Name), ("$id", Metadata::Id), ("$timestamp", Metadata::Timestamp)]
    }

    fn is_bounded(&self) -> bool {
        self.end.is_some()
    }

    fn group(&self) -> Option<&str> {
        Some(&self.group)
    }

    fn is_log(&self) -> bool {
        true
    }

    fn redis(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn reads(&self, name: &str) -> bool {
        self.names.may_include(name)
    }

    fn startup(&self) -> Option<&Bound> {
        self.start.as_ref()
    }

    fn open(&self, opening: &Opening) -> Result<(Box<dyn Source>, OpenReader)> {
        let server = Server::new(self, opening)?;
        let (identity, receipts) = (server.identity.clone(), Receipts::default());
        // A bounded run that is told where to start reads from there, whoever has had those entries.
        let source: Box<dyn Source> = if opening.mode.resumes() && opening.state == State::None {
            Box::new(consumer::Consumer::new(server, &receipts))
        } else {
            Box::new(in_order::InOrder::new(server))
        };
        let open_reader = move |cancel: &Cancel| {
            Ok(Box::new(StreamReader {
                server: identity.connect(cancel)?,
                shares: Shares::new(&receipts),
                ranges: Ranges::default(),
                count: 8,
                idle: Duration::ZERO,
                cancel: cancel.clone(),
            }) as Box<dyn Reader>)
        };
        Ok((source, Arc::new(open_reader)))
    }

    fn status(&self, metrics: &Metrics) -> Result<Vec<Status>> {
        let server = Server::new(self, &Opening::to_look(metrics))?;
        let streams = server.discover()?;
        let mut rows = Vec::new();
        // The user may have no right to pfpipe's keys.
        let mut stored = server.all_commits(&streams).unwrap_or_default().into_iter();
        for (stream, state) in streams.iter().zip(server.sample(&streams)?) {
            let commit = stored.next().and_then(|mut stored| stored.commits.remove(GROUP_COMMIT));
            rows.push(Status {
                partition: Partition::Stream(Arc::clone(stream)),
                exists: state.exists,
                position: state.group.as_ref().map(|group| group.oldest_unacknowledged().offset),
                extent: state.extent(),
                lag: state.lag(),
                marked: commit.map(|commit| (server.marker_name(server::WHOLE_STREAM, stream, &commit), commit)),
            });
        }
        Ok(rows)
    }
}

/// The live job's shares, or whole streams in order.
struct StreamReader {
    server: Server,
    shares: Shares,
    ranges: Ranges,
    /// Entries that fill a batch.
    count: usize,
    /// It grows while there is nothing. A blocking read would hide what is trimmed while it waits.
    idle: Duration,
    cancel: Cancel,
}

impl Reader for StreamReader {
    fn start(&mut self, reads: &[Arc<Read>]) {
        for read in reads {
            match &read.partition {
                Partition::Share(stream) => self.shares.start(stream, read),
                partition => self.ranges.start(partition.name().into(), read),
            }
        }
    }

    fn stop(&mut self, read: ReadId) {
        self.shares.stop(read);
        self.ranges.stop(read);
    }

    fn pause(&mut self, read: ReadId, is_paused: bool) {
        self.ranges.pause(read, is_paused);
    }

    fn read(&mut self, batch: &mut Batch) -> Result<()> {
        self.shares.read(&self.server, self.count, batch)?;
        self.ranges.read(&self.server, self.count, batch)?;
        self.count =
            batch.messages_to_fill().map_or(self.count, |count| count.min(ENTRIES_AT_ONCE).min(16 * self.count));
        let has_ended = batch.runs.iter().any(|run| run.span.reach.is_final());
        let longest = Duration::from_millis(100 + (self.shares.len() + self.ranges.len()) as u64);
        self.idle = match batch.messages.is_empty() && !has_ended && !self.shares.have_turns_left() {
            true => (self.idle * 2).clamp(Duration::from_millis(5), longest),
            false => Duration::ZERO,
        };
        if batch.runs.is_empty() {
            self.cancel.sleep(self.idle);
        }
        Ok(())
    }
}

/// How many of the busy streams one read serves, and how many entries it takes of each. `count` entries fill a batch.
///
/// Many streams get several batches' worth, so that round trips are shared and each stream's run is worth its cost.
fn turns(count: usize, streams: usize) -> (usize, usize) {
    let each = count.div_ceil(streams.max(1)).max(count.min(64));
    ((BATCHES_AT_ONCE * count / each.max(1)).max(1), each)
}

/// How often all of so many streams may be looked at closely.
fn pace(streams: usize) -> Duration {
    Duration::from_millis(2) * streams as u32
}

fn parse_id(id: &[u8]) -> Option<Offset> {
    let (millis, sequence) = str::from_utf8(id).ok()?.split_once('-')?;
    Some(u128::from(millis.parse::<u64>().ok()?) << 64 | u128::from(sequence.parse::<u64>().ok()?))
}

fn show_id(id: Offset) -> String {
    let (mut millis, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
    [millis.format((id >> 64) as u64), "-", sequence.format(id as u64)].concat()
}
