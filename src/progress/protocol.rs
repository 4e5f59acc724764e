//! What the machine hears, and what it asks for.
//!
//! The source carries out its actions one at a time and in order, and so does Redis. Each is answered by the event
//! that its comment names.

use std::sync::Arc;
use std::time::Duration;

use super::{
    BatchId, Commit, Delivery, Marker, Notice, Offset, Outline, Partition, PassId, Position, Purpose, Read, ReadId,
    Results, Summary, TicketId, Window,
};
use crate::clients::slots::Slots;
use crate::coverage::{Ended, Journal, Others};
use crate::runtime::error::{Error, Result};

#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Since the run began. Deadlines go by it.
    pub elapsed: Duration,
    /// Milliseconds since 1970.
    pub wall: i64,
}

#[derive(Debug, Clone)]
pub enum Event {
    /// Several times a second.
    Tick,
    /// The user asks the job to drain, commit and end.
    Stop,
    /// Something that waiting won't mend. What has been delivered is still counted and committed.
    Failed(Error),
    /// The same, of a sink, so that what has been delivered will never be acknowledged.
    WriteFailed(Error),
    Fields(FieldStatus),
    /// It comes before each link's [`Event::Connected`], and whenever it has changed.
    Journal {
        sink: usize,
        journal: Arc<Journal>,
    },

    Assigned(Vec<Partition>),
    /// They go to another member, which waits for [`Action::Release`].
    Revoked(Vec<Partition>),
    /// Another member may have them already, so a commit could take it back in time.
    Lost(Vec<Partition>),
    /// Their topic or stream is gone.
    Deleted(Vec<Partition>),
    /// Nothing will look for markers of these names again.
    Retired(Vec<Arc<str>>),
    /// One that is left out is out of reach for now.
    Claimed(Vec<(Partition, Claim)>),
    Measured(Vec<(Partition, Extent)>),
    /// None where the source is out of reach.
    Listed(Option<Vec<Listing>>),
    Committed {
        accepted: Vec<Partition>,
        refusal: Option<Error>,
    },

    Connected(Vec<Watch>),
    /// A socket broke, a primary changed or the witness was touched: Redis may have lost writes.
    Disconnected(Error),
    /// What each lookup found, in their order.
    Surveyed(Vec<Option<Marker>>),
    /// No shard has lost anything since the link was made. The watches are as they were before this checkpoint began.
    Checkpointed(Vec<Watch>),

    /// The workers have been through a batch. Nothing of it is written before [`Action::Deliver`].
    Read {
        pass: PassId,
        batch: Outline,
    },
    /// All that was delivered under the ticket is in Redis, and its bad records are dealt with.
    Acknowledged {
        pass: PassId,
        ticket: TicketId,
        summaries: Vec<Summary>,
    },
    /// A record stops the job. `before` is where the reads stand without it, and the ticket covers no more than that.
    BadRecord {
        pass: PassId,
        ticket: TicketId,
        before: Vec<(ReadId, Position)>,
        error: Error,
    },
    /// A repair has met a record so old that only the lives of its keys can tell what to write.
    TooOld {
        pass: PassId,
    },
    /// A limit has all that it wants, so the input counts as ended.
    Satisfied {
        pass: PassId,
    },
}

#[derive(Debug, Clone)]
pub enum Action {
    /// Answered by [`Event::Claimed`].
    Claim(Vec<ClaimRequest>),
    /// Answered by [`Event::Measured`].
    Measure(Vec<Partition>),
    /// All the source's partitions, whoever owns them. Answered by [`Event::Listed`].
    List {
        young_since: i64,
    },
    /// Answered by [`Event::Committed`].
    Commit(Vec<(Partition, Commit)>),
    Release(Vec<Partition>),

    /// Gives up any earlier link. Answered by [`Event::Connected`], however long that takes.
    Connect,
    /// Answered by [`Event::Surveyed`].
    Survey(Vec<MarkerKey>),
    /// Answered by [`Event::Checkpointed`].
    Checkpoint(Checkpoint),
    Forget(Vec<MarkerKey>),
    /// One of several shards has lost keys, so the index of keys must be made again.
    DistrustIndex,
    /// Enters an earlier life of a partition in the sink's journal, unless it is there already.
    EndInput {
        sink: usize,
        ended: Ended,
    },
    /// The sink has lost the journal that a commit tells of. See [`Journal::recall`].
    Recall {
        sink: usize,
        others: Others,
    },

    /// Starts a reader, workers and sinks, with no state.
    OpenPass {
        pass: PassId,
        purpose: Purpose,
    },
    /// Drops all that the pass holds.
    ClosePass(PassId),
    StartReads {
        pass: PassId,
        reads: Vec<Arc<Read>>,
    },
    /// The reader answers with a segment that is [`Reach::Stopped`].
    StopRead {
        pass: PassId,
        read: ReadId,
    },
    /// A read that is paused gives no records until it is resumed.
    PauseRead {
        pass: PassId,
        read: ReadId,
        is_paused: bool,
    },
    /// Passes messages on to the operators with state and the sinks. Answered by [`Event::Acknowledged`].
    Deliver {
        pass: PassId,
        ticket: TicketId,
        delivery: Delivery,
    },
    /// Ends a window, or with none the state of a whole run. Answered by [`Event::Acknowledged`].
    CloseWindow {
        pass: PassId,
        ticket: TicketId,
        window: Option<Window>,
        results: Results,
    },
    /// No further message of the batch will be delivered.
    DropBatch {
        pass: PassId,
        batch: BatchId,
    },
    /// The sinks are not to wait for more before they send what they hold.
    Flush(PassId),
    /// What repairs have learnt of the lives of keys is no longer needed.
    DropLives,

    Report(Notice),
    Exit(Result<Ending>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// All of a bounded input is counted and committed.
    Complete,
    Stopped,
}

/// What is known of the fields that the job names.
#[derive(Debug, Clone, PartialEq)]
pub enum FieldStatus {
    /// No record has come yet.
    Unknown,
    /// Some have not appeared so far. Commits wait, since a misspelt field must not be committed as a zero.
    Awaited(Vec<u32>),
    /// A near spelling has come instead. Writes wait too, since an element can't be taken back.
    Suspect(Error),
    /// With their digests, for the commit.
    Checked(Vec<u32>),
}

#[derive(Debug, Clone)]
pub struct ClaimRequest {
    pub partition: Partition,
    /// The claim is to say where the records from this `$timestamp` on begin.
    pub since: Option<i64>,
}

/// What the source knows of a partition that this process is about to work on.
#[derive(Debug, Clone)]
pub struct Claim {
    pub committed: Committed,
    /// Where the startup mode puts it.
    pub startup: Position,
    /// The end of a bounded run.
    pub until: Option<Offset>,
    pub extent: Extent,
    /// Whether the source may remove records from the middle of it, and leave no sign but their offsets.
    pub is_compacted: bool,
    /// What its markers are called. None where its commits last no longer than this process.
    pub marker: Option<Arc<str>>,
    /// The answer to [`ClaimRequest::since`].
    pub since: Option<Offset>,
}

#[derive(Debug, Clone)]
pub enum Committed {
    Nothing,
    /// An offset that an operator or another program put there. Most leave nothing of our `earlier` commit.
    Foreign {
        position: Position,
        earlier: Option<Commit>,
    },
    Ours(Commit),
}

/// What a log holds at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    pub first: Position,
    pub end: Offset,
    pub records: u64,
    /// See [`super::Past::log`].
    pub log: Option<u32>,
    /// Entries before this one may have been deleted from the middle of a stream.
    pub thinned_up_to: Offset,
}

#[derive(Debug, Clone)]
pub struct Listing {
    pub partition: Partition,
    pub first: Position,
    /// Where the records from `young_since` on begin.
    pub young: Offset,
    pub end: Offset,
}

/// Whether a sink with counters is watched for losses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Watch {
    On(Vec<Shard>),
    Off,
    /// By the server or its ACL. Earlier markers stay true, only old, so commits go on naming them.
    Refused,
}

impl Watch {
    pub fn shards(&self) -> &[Shard] {
        if let Self::On(shards) = self { shards } else { &[] }
    }

    pub fn all_shards(watches: &[Watch]) -> Vec<Shard> {
        watches.iter().flat_map(Self::shards).cloned().collect()
    }
}

/// A part of a sink's Redis that can lose its writes by itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shard {
    pub id: ShardId,
    /// The slots whose keys it holds. Behind a proxy that may be any.
    pub slots: Slots,
    pub is_behind_proxy: bool,
    /// The server has not restarted, been a replica or been flushed since then.
    pub steady_since: Option<i64>,
    /// It has evicted keys, and may evict a marker, whose absence then proves nothing.
    pub evicts: bool,
}

impl Shard {
    /// Whether a marker in that slot is on this shard.
    pub fn holds(&self, slot: u16) -> bool {
        if self.is_behind_proxy { self.id.slot == slot } else { self.slots.contains(slot) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId {
    /// Among the sinks with counters.
    pub sink: usize,
    /// The slot that its markers are in.
    pub slot: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MarkerKey {
    pub shard: ShardId,
    pub name: MarkerName,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum MarkerName {
    Lasting(Arc<str>),
    /// It serves this run alone, and expires if the run crashes.
    Temporary(u64),
}

#[derive(Debug, Clone)]
pub struct Checkpoint {
    /// Those that have changed. The witness is checked even with none.
    pub markers: Vec<(MarkerKey, Marker)>,
    /// Nobody may be left to notice a failover afterwards, so the primaries are confirmed once more.
    pub is_last: bool,
}
