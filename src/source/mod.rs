//! Where records come from, and where progress is kept.
//!
//! A [`Source`] says which partitions this process reads, its lanes, and stores their commits. A [`Reader`] reads one
//! fixed set of lanes from given positions. To rewind, or when the lanes change, the runtime asks for a new reader.

mod batch;
pub mod files;
pub mod kafka;
pub mod keys;
mod position;
pub mod sample;
pub mod stream;

use std::fmt;
use std::sync::Arc;

pub use batch::{Batch, Message, Reach};
pub use position::{Commit, Position, WindowPosition};

use crate::error::Result;
use crate::expr::Type;
use crate::redis::Endpoint;
use crate::telemetry::Metrics;

/// A source as a job describes it, with nothing connected yet.
pub trait Connector: fmt::Display + Send + Sync {
    /// The `$` fields of its records.
    fn metadata(&self) -> &'static [(&'static str, Metadata)];

    /// Whether it ends by itself.
    fn is_bounded(&self) -> bool;

    /// Whether it keeps a position, and so can be given a time range.
    fn is_log(&self) -> bool;

    fn redis(&self) -> Option<&Endpoint> {
        None
    }

    fn kafka(&self) -> Option<&kafka::Properties> {
        None
    }

    /// Whether a topic or stream of this name would be part of its input.
    fn reads(&self, _name: &str) -> bool {
        false
    }

    fn open(&self, reading: &Reading, metrics: &Metrics) -> Result<Box<dyn Source>>;

    /// Looks without changing anything, and fails if the source can't be read. Only a log has rows.
    fn status(&self, metrics: &Metrics) -> Result<Vec<Status>>;
}

pub struct Status {
    pub partition: Partition,
    /// A stream may be named before its producer has made it.
    pub exists: bool,
    /// None where the group has no position yet.
    pub position: Option<u128>,
    pub end: u128,
    pub lag: u64,
}

/// How a run uses its source.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    /// False for a query or a backfill.
    pub commits: bool,
    pub bounded: bool,
    /// One process reads all the input, in order, as windows need.
    pub exclusive: bool,
    pub reset: bool,
    /// Of a backfill, in place of the job's own.
    pub start: Option<Bound>,
    /// Whether keys and headers are worth copying.
    pub keys: bool,
    pub headers: bool,
}

/// Each call may block. An outage is an error of that kind, and the call is then made again.
pub trait Source: Send {
    /// Upkeep, done several times a second. True once the lanes from the last `claim` are out of date.
    fn watch(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Lets go of the old lanes and gives the current ones. None while they are not known yet.
    fn claim(&mut self) -> Result<Option<Vec<Lane>>>;

    /// `starts` has a position for each lane.
    fn reader(&mut self, starts: &[Position]) -> Result<Box<dyn Reader>>;

    /// Each commit comes with its lane's number.
    fn commit(&mut self, _commits: &[(usize, Commit)]) -> Result<()> {
        Ok(())
    }

    /// The records after each lane's commit. Fails if the source is out of reach.
    fn lags(&mut self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }
}

pub trait Reader: Send {
    /// Adds what arrives within a moment. False at the end of a bounded read. What was added counts even on an error.
    fn read(&mut self, batch: &mut Batch) -> Result<bool>;
}

#[derive(Debug, Clone)]
pub struct Lane {
    pub partition: Arc<Partition>,
    /// Where the group stands, or else where it is to start.
    pub commit: Commit,
    /// None where the lane can't be read again.
    pub marker: Option<MarkerName>,
    /// Records to read in a bounded run, roughly.
    pub size: Option<u64>,
}

/// What a lane's marker is called in the sink's Redis.
#[derive(Debug, Clone)]
pub struct MarkerName {
    pub name: String,
    /// It serves this run alone, which commits nothing.
    pub temporary: bool,
}

impl MarkerName {
    pub fn temporary() -> Self {
        Self { name: format!("run:{:016x}", fastrand::u64(..)), temporary: true }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Partition {
    Kafka { topic: String, number: i32 },
    Stream(String),
    Keys,
    File(String),
}

impl Partition {
    pub fn name(&self) -> &str {
        match self {
            Self::Kafka { topic: name, .. } | Self::Stream(name) | Self::File(name) => name,
            Self::Keys => "keys",
        }
    }

    pub fn number(&self) -> i32 {
        if let Self::Kafka { number, .. } = self { *number } else { 0 }
    }

    /// An offset, an entry's id or a line, as users write it.
    pub fn show(&self, offset: u128) -> String {
        match self {
            Self::Stream(_) => format!("{}-{}", offset >> 64, offset as u64),
            _ => offset.to_string(),
        }
    }

    pub fn at(&self, offset: u128) -> String {
        let unit = match self {
            Self::Kafka { .. } => "offset",
            Self::Stream(_) => "entry",
            Self::Keys => "key number",
            Self::File(_) => "line",
        };
        format!("{self} {unit} {}", self.show(offset))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().escape_debug();
        match self {
            Self::Kafka { number, .. } => write!(f, "topic {name} partition {number}"),
            Self::Stream(_) => write!(f, "stream {name}"),
            Self::Keys => f.write_str("the scan's"),
            Self::File(_) => write!(f, "{name}"),
        }
    }
}

/// What a source knows of a record besides its payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metadata {
    Name,
    Partition,
    Offset,
    Id,
    Timestamp,
    Key,
    Headers,
}

impl Metadata {
    pub fn ty(self) -> Type {
        match self {
            Self::Name | Self::Id => Type::String,
            Self::Partition => Type::Int,
            Self::Offset => Type::BigInt,
            Self::Timestamp => Type::TimestampLtz(3),
            Self::Key | Self::Headers => Type::Any,
        }
    }
}

/// A start or an end in a log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bound {
    Earliest,
    Latest,
    GroupOffsets,
    /// Milliseconds since 1970.
    Timestamp(i64),
    /// By partition.
    Offsets(Vec<(i32, i64)>),
}

impl Reading {
    /// The start that applies to this run, given the job's own, if it names one.
    pub fn start(&self, configured: Option<&Bound>) -> Bound {
        match (&self.start, configured) {
            (Some(start), _) => start.clone(),
            (None, Some(Bound::GroupOffsets) | None) if self.reset => Bound::Earliest,
            (None, Some(start)) => start.clone(),
            (None, None) if self.commits => Bound::GroupOffsets,
            (None, None) => Bound::Earliest,
        }
    }
}
