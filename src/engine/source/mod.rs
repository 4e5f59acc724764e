//! Where records come from, and where their commits are kept.
//!
//! A [`Source`] tells which partitions this process has, answers questions about them and stores their commits. A
//! [`Reader`] reads them from the positions that it is given. Neither decides anything: that is for `progress`.

mod batch;
pub mod files;
pub mod kafka;
pub mod keys;
pub mod sample;
pub mod stream;

use std::fmt;
use std::sync::Arc;

pub use batch::{Batch, Message};

use crate::clients::kafka::Properties;
use crate::clients::redis::Endpoint;
use crate::progress::{
    Claim, ClaimRequest, Commit, Committed, Event, Extent, Listing, Offset, Partition, Position, Read, ReadId, RunMode,
    State,
};
use crate::record::format::Fields;
use crate::record::value::Type;
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;
use crate::runtime::threads::Cancel;
use crate::store::migration::ConsumerMarkers;

/// A source as a job describes it, with nothing connected yet.
pub trait Connector: fmt::Display + Send + Sync {
    /// The `$` fields of its records.
    fn metadata(&self) -> &'static [(&'static str, Metadata)];

    /// Whether it ends by itself.
    fn is_bounded(&self) -> bool {
        true
    }

    /// Whether it keeps a position, and so can be given a time range.
    fn is_log(&self) -> bool {
        false
    }

    /// Whether a record that is read again has the offset that it had.
    fn has_positions(&self) -> bool {
        true
    }

    fn group(&self) -> Option<&str> {
        None
    }

    /// `scan.startup.mode`, where the job names one.
    fn startup(&self) -> Option<&Bound> {
        None
    }

    fn fails_on_data_loss(&self) -> bool {
        false
    }

    fn redis(&self) -> Option<&Endpoint> {
        None
    }

    fn kafka(&self) -> Option<&Properties> {
        None
    }

    /// Whether a topic or stream of this name would be part of its input.
    fn reads(&self, _name: &str) -> bool {
        false
    }

    /// Called on the thread that the source then stays on.
    fn open(&self, opening: &Opening) -> Result<(Box<dyn Source>, OpenReader)>;

    /// Looks without changing anything, and fails if the source can't be read. Only a log has rows.
    fn status(&self, metrics: &Metrics) -> Result<Vec<Status>>;
}

/// For the replies to one read from Redis. The largest message that may be read fits.
fn reply_room() -> usize {
    crate::runtime::memory::Share::Replies.bytes().max(crate::record::format::MAX_MESSAGE_BYTES)
}

/// Makes a reader, which gives up whatever it waits for once the flag is set.
pub type OpenReader = Arc<dyn Fn(&Cancel) -> Result<Box<dyn Reader>> + Send + Sync>;

pub struct Status {
    pub partition: Partition,
    /// A stream may be named before its producer has made it.
    pub exists: bool,
    /// None where the group has no position yet.
    pub position: Option<Offset>,
    pub extent: Extent,
    pub lag: u64,
    /// What its markers are called, and the commit that they are compared with.
    pub marked: Option<(Arc<str>, Commit)>,
}

/// How a run uses its source.
#[derive(Clone)]
pub struct Opening {
    pub mode: RunMode,
    /// With any, one process reads all the input, in order.
    pub state: State,
    /// Where a partition starts that does not go on from its commit.
    pub start: Bound,
    /// The group's history is to be forgotten first.
    pub resets: bool,
    /// Whether keys and headers are worth copying.
    pub keys: bool,
    pub headers: bool,
    /// Whether the job reads the name of a record's file, topic or stream.
    pub names: bool,
    /// Of the payload. A file that names its columns is checked for them, or read for them alone.
    pub fields: Fields,
    /// The job has totals, so a record must never pass for one of another file or topic.
    pub identifies_inputs: bool,
    pub consumer_markers: ConsumerMarkers,
    pub metrics: Metrics,
    pub cancel: Cancel,
}

impl Opening {
    /// For a command that only looks.
    pub fn to_look(metrics: &Metrics) -> Self {
        Self {
            mode: RunMode::Query,
            state: State::None,
            start: Bound::Earliest,
            resets: false,
            keys: false,
            headers: false,
            names: false,
            fields: Fields::default(),
            identifies_inputs: false,
            consumer_markers: ConsumerMarkers::default(),
            metrics: metrics.clone(),
            cancel: Cancel::default(),
        }
    }
}

/// An answer about several partitions, which leaves out those that are out of reach.
pub struct Partial<T> {
    pub each: Vec<T>,
    /// Why, for one that is left out.
    pub trouble: Option<Error>,
}

impl<T> Default for Partial<T> {
    fn default() -> Self {
        Self { each: Vec::new(), trouble: None }
    }
}

impl<T> From<Vec<T>> for Partial<T> {
    fn from(each: Vec<T>) -> Self {
        Self { each, trouble: None }
    }
}

impl<T> Partial<T> {
    /// An outage leaves the item out. Any other error fails the whole answer.
    pub fn push(&mut self, item: Result<T>) -> Result<()> {
        match item {
            Ok(item) => self.each.push(item),
            Err(error) if error.is_outage() => self.trouble = Some(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn whole(self) -> Result<Vec<T>> {
        self.trouble.map_or(Ok(self.each), Err)
    }
}

/// Each call may block. After an outage, which is an error of that kind, it is made again.
///
/// All but `poll` carry out the [`crate::progress::Action`] of the same name. The defaults suit a source that is no log.
pub trait Source {
    /// Upkeep, done several times a second. It tells of partitions that come and go, even if it then fails.
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()>;

    fn claim(&mut self, requests: &[ClaimRequest]) -> Result<Partial<(Partition, Claim)>> {
        let claim = Claim {
            committed: Committed::Nothing,
            startup: Position::default(),
            until: None,
            extent: Extent::default(),
            is_compacted: false,
            marker: None,
            since: None,
        };
        Ok(requests.iter().map(|request| (request.partition.clone(), claim.clone())).collect::<Vec<_>>().into())
    }

    fn measure(&mut self, _partitions: &[Partition]) -> Result<Partial<(Partition, Extent)>> {
        Ok(Partial::default())
    }

    /// The names of all its partitions' markers, if they have changed, where this process may not read them all.
    fn marker_names(&mut self) -> Option<Vec<(Partition, Arc<str>)>> {
        None
    }

    /// Whether one that the job had read was deleted while no replica ran.
    fn has_lost_a_partition(&self) -> bool {
        false
    }

    fn list(&mut self, _young_since: i64) -> Result<Vec<Listing>> {
        Ok(Vec::new())
    }

    /// Gives the partitions whose commits it has accepted.
    fn commit(&mut self, _commits: &[(Partition, Commit)]) -> Result<Partial<Partition>> {
        Ok(Partial::default())
    }

    fn release(&mut self, _partitions: &[Partition]) -> Result<()> {
        Ok(())
    }
}

/// The source of partitions that are all known at the start, and keep no position.
pub struct Fixed(pub Option<Vec<Partition>>);

impl Source for Fixed {
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        events.extend(self.0.take().map(Event::Assigned));
        Ok(())
    }
}

pub trait Reader: Send {
    fn start(&mut self, reads: &[Arc<Read>]);

    /// Forgets a read that has not had its final segment.
    fn stop(&mut self, read: ReadId);

    fn pause(&mut self, _read: ReadId, _is_paused: bool) {}

    /// Adds what arrives within a moment. What was added counts even on an error, and after an outage it is called again.
    fn read(&mut self, batch: &mut Batch) -> Result<()>;

    /// Whether it has heard from its servers since its last outage.
    fn is_connected(&self) -> bool {
        true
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
    /// About this many records before the end, of all the partitions together.
    Newest(usize),
    GroupOffsets,
    /// Milliseconds since 1970.
    Timestamp(i64),
    /// By partition.
    Offsets(Vec<(i32, i64)>),
}
