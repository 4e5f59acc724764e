//! The `redis-stream` source. It never trims or deletes an entry.
//!
//! Replicas of a job without state share each stream through its consumer group, and acknowledge an entry only once
//! it is counted. A job with state, a query and a backfill read every entry in order instead.

mod consumer;
mod in_order;
mod range;
mod server;
mod take;

use std::fmt;
use std::time::Duration;

use server::Server;

use super::{Bound, Connector, Metadata, Partition, Reading, Source, Status};
use crate::error::Result;
use crate::redis::{Blocking, Endpoint};
use crate::telemetry::Metrics;

const ENTRIES_AT_ONCE: usize = 2048;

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
            Self::Pattern(glob) => crate::redis::may_match(glob, stream),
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

    fn is_log(&self) -> bool {
        true
    }

    fn redis(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn reads(&self, name: &str) -> bool {
        self.names.may_include(name)
    }

    fn open(&self, reading: &Reading, metrics: &Metrics) -> Result<Box<dyn Source>> {
        let server = Server::new(self, reading, Blocking::new(&self.endpoint, metrics)?, metrics);
        // A bounded run that is told where to start reads from there, whoever has had those entries.
        let resumes = !reading.bounded || reading.start(self.start.as_ref()) == Bound::GroupOffsets;
        if reading.commits && !reading.exclusive && resumes {
            Ok(Box::new(consumer::Consumer::new(server)))
        } else {
            Ok(Box::new(in_order::InOrder::new(server)))
        }
    }

    fn status(&self, metrics: &Metrics) -> Result<Vec<Status>> {
        let server = Server::new(self, &Reading::default(), Blocking::new(&self.endpoint, metrics)?, metrics);
        let streams = server.discover()?;
        let status = |(stream, state): (&String, server::State)| Status {
            partition: Partition::Stream(stream.clone()),
            exists: state.exists,
            position: state.group.as_ref().map(server::Group::oldest_unacknowledged),
            end: state.last + 1,
            lag: state.lag(),
        };
        Ok(streams.iter().zip(server.sample(&streams)?).map(status).collect())
    }
}

fn parse_id(id: &[u8]) -> Option<u128> {
    let (millis, sequence) = str::from_utf8(id).ok()?.split_once('-')?;
    Some(u128::from(millis.parse::<u64>().ok()?) << 64 | u128::from(sequence.parse::<u64>().ok()?))
}

fn show_id(id: u128) -> String {
    let (mut millis, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
    [millis.format((id >> 64) as u64), "-", sequence.format(id as u64)].concat()
}

/// Waits longer the longer a source has had nothing. A blocking read would hide what is trimmed while it waits.
#[derive(Default)]
struct Idle(Duration);

impl Idle {
    fn after(&mut self, found_any: bool, streams: usize) {
        let longest = Duration::from_millis(100 + streams as u64);
        self.0 = if found_any { Duration::ZERO } else { (self.0 * 2).clamp(Duration::from_millis(5), longest) };
        std::thread::sleep(self.0);
    }
}
