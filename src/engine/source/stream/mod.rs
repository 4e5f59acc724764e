//! The `redis-stream` source. It never trims or deletes an entry.
//!
//! A stream is a partition. One replica at a time has its lease (`leases`, `assignment`), reads it by position
//! (`reader`), and commits by moving its group (`groups`). Sharing one stream's entries would gain nothing: Redis is the
//! limit, and `XREADGROUP` with `XACK` costs it twice what `XRANGE` does.

mod assignment;
mod discovery;
mod groups;
mod leases;
mod reader;
mod server;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use discovery::Discovery;
use reader::StreamReader;
use server::Server;
use source::LeasedStreams;

use super::{Bound, Connector, Metadata, OpenReader, Opening, Reader, Source, Status};
use crate::clients::redis::{Client, Endpoint};
use crate::progress::{Offset, Partition};
use crate::runtime::error::Result;
use crate::runtime::hash::hash;
use crate::runtime::telemetry::Metrics;
use crate::runtime::threads::Cancel;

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
    fn digest(&self) -> u32 {
        match self {
            Self::Listed(streams) => hash(streams.join("\0").as_bytes()) as u32,
            Self::Pattern(glob) => hash(glob.as_bytes()) as u32,
        }
    }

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
        let (config, client) = (Arc::new(self.clone()), Client::new(&self.endpoint, &opening.metrics));
        let source = LeasedStreams::new(Server::connect(&config, &client, &opening.cancel)?, opening);
        let open_reader = move |cancel: &Cancel| {
            Ok(Box::new(StreamReader::new(Server::connect(&config, &client, cancel)?, cancel)) as Box<dyn Reader>)
        };
        Ok((Box::new(source), Arc::new(open_reader)))
    }

    fn status(&self, metrics: &Metrics) -> Result<Vec<Status>> {
        let server =
            Server::connect(&Arc::new(self.clone()), &Client::new(&self.endpoint, metrics), &Cancel::default())?;
        let streams = Discovery::all_at_once(&server)?;
        let mut rows = Vec::new();
        // The user may have no right to pfpipe's keys.
        let mut stored = server.stored(&streams).unwrap_or_default().into_iter();
        for (stream, info) in streams.iter().zip(server.info_with_groups(&streams)?) {
            let commit = stored.next().and_then(|stored| stored.commit);
            rows.push(Status {
                partition: Partition::Stream(Arc::clone(stream)),
                exists: info.exists,
                position: info.group.as_ref().map(|group| group.oldest_unacknowledged().offset),
                extent: info.extent(),
                lag: info.lag(),
                marked: commit.map(|commit| (server.marker_name(stream, &commit), commit)),
            });
        }
        Ok(rows)
    }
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
