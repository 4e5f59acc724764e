//! What is stored of a partition's progress: its commit at the source, and its marker on each shard of Redis.
//!
//! Both are format 1. A field that is added must be optional, so that what earlier releases stored still reads.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{LogLife, Offset};
use crate::clients::slots::Slots;
use crate::coverage::{ALWAYS, Arrivals, Counted, Journal, Others, Skew, is_default};
use crate::runtime::error::{Error, Result};

pub const FORMAT_VERSION: u32 = 1;
/// What Azure's Event Hubs allows a commit. Kafka allows four times that.
const MAX_METADATA_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Where reading restarts.
    pub offset: Offset,
    /// How many entries come before it, since a stream's ids don't tell.
    #[serde(default, skip_serializing_if = "is_default", rename = "taken")]
    pub entries: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<WindowPosition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last: Option<Fingerprint>,
}

/// What a restart needs to judge records as the first reading did. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowPosition {
    /// Records before this offset have been judged, though open windows still need some of them.
    pub seen: Offset,
    /// Windows that end by this time have been emitted.
    pub closed: i64,
    /// The latest time among the records before the restart offset.
    pub clock: i64,
}

/// The last record that was read. If another stands at its offset later, the log was cut and written again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub offset: u64,
    pub timestamp: i64,
    pub digest: u32,
    /// The latest `$timestamp` of all the records so far.
    pub latest: i64,
}

impl Position {
    pub fn at(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }

    /// The first offset that was never processed.
    pub fn fresh(&self) -> Offset {
        self.window.map_or(self.offset, |window| window.seen)
    }

    pub fn closed(&self) -> i64 {
        self.window.map_or(i64::MIN, |window| window.closed)
    }

    /// The latest `$timestamp` before it, where that is known. A stream's id has one in its upper half.
    pub fn latest_time(&self) -> Option<i64> {
        self.last.map(|last| last.latest).or(Some((self.fresh() >> 64) as i64).filter(|time| *time > 0))
    }

    /// Orders the positions of one history.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.offset, self.fresh(), self.closed(), self.entries)
    }

    pub fn is_behind(&self, other: &Position) -> bool {
        self.rank() < other.rank()
    }
}

/// A position, and the history that leads to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub position: Position,
    /// Changes with `--reset`, and when the log is replaced, so that older markers no longer count.
    pub generation: u32,
    /// The first offset that this history counted.
    pub origin: Offset,
    /// For each sink, the hash slots that hold a marker of this position or a later one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub markers: Vec<Vec<u16>>,
    /// Digests of the field names that have been checked against records, or where space is short, their low 16 bits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fields: Vec<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: Past,
    /// The startup mode chose it for a group with no offsets. They may only have expired, so a marker wins over it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provisional: bool,
}

/// What a repair must know of the records before a position. Markers carry it too, in case the commit is lost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    /// Tells a topic or a stream from an earlier one of the same name.
    #[serde(skip_serializing_if = "is_default")]
    pub log: Option<u32>,
    /// The entries of a stream that come before the origin.
    #[serde(skip_serializing_if = "is_default")]
    pub entries: Option<u64>,
    /// The records that were counted from earlier logs of this name, which nothing can read again.
    #[serde(skip_serializing_if = "is_default")]
    pub forgone: u64,
    /// What an operator has moved the group past, and so a repair must not count either.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: Vec<Range<Offset>>,
    /// The digest of the job, and the offset from which it has been that job.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<(u32, Offset)>,
    /// See [`Counted::absent`]. A repair that meets more has lost records to compaction.
    #[serde(skip_serializing_if = "is_default")]
    pub absent: u64,
    /// While the position is behind where it once was: the records before this one have been read before.
    #[serde(skip_serializing_if = "is_default")]
    pub read_before: Offset,
    #[serde(skip_serializing_if = "is_default")]
    pub skew: Skew,
    /// When the log was last found to have been cut, so that new records have the offsets of old ones.
    #[serde(skip_serializing_if = "is_default")]
    pub rewritten_at: i64,
    /// For each sink, what else has fed the job's counters there.
    #[serde(skip_serializing_if = "is_default")]
    pub others: Vec<Others>,
}

impl Past {
    /// For a read that begins now.
    pub fn life(&self, now: i64) -> LogLife {
        LogLife { id: self.log, read_since: now.max(self.rewritten_at), rewritten_at: self.rewritten_at }
    }
}

impl Commit {
    pub fn starting_at(position: Position, generation: u32) -> Self {
        let past = Past { entries: position.entries, ..Past::default() };
        Self { position, generation, origin: position.offset, past, ..Self::default() }
    }

    pub fn origin(&self) -> Position {
        Position { entries: self.past.entries, ..Position::at(self.origin) }
    }

    /// The records before this one have been read at least once.
    pub fn read_before(&self) -> Offset {
        self.past.read_before.max(self.position.offset)
    }

    /// If that is back, it remembers how far it had read, so that a second reading is not taken for the first.
    pub fn move_to(&mut self, position: Position) {
        let read_before = self.read_before();
        self.position = position;
        self.note_read_before(read_before);
    }

    pub fn note_read_before(&mut self, offset: Offset) {
        let read_before = self.past.read_before.max(offset);
        self.past.read_before = if read_before > self.position.offset { read_before } else { 0 };
    }

    /// Whether the source had records before the origin.
    pub fn began_late(&self, is_stream: bool) -> bool {
        self.past.entries.map_or(self.origin > Offset::from(is_stream), |entries| entries > 0)
    }

    /// Makes the history include what is counted from `start` on.
    pub fn reach_back_to(&mut self, start: &Position) {
        if start.offset < self.origin {
            self.origin = start.offset;
            self.past.entries = start.entries;
        }
    }

    pub fn marker_slots(&self, sink: usize) -> &[u16] {
        self.markers.get(sink).map_or(&[], Vec::as_slice)
    }

    pub fn encode(&self) -> String {
        format!(r#"{{"pfpipe":{FORMAT_VERSION},"commit":{}}}"#, serde_json::to_string(self).unwrap_or_default())
    }

    /// It gives up detail until it fits. That only makes more fields be checked again.
    pub fn encode_as_metadata(&self) -> String {
        let mut text = self.encode();
        if text.len() <= MAX_METADATA_BYTES {
            return text;
        }
        let mut short = self.clone();
        while text.len() > MAX_METADATA_BYTES {
            if short.fields.iter().any(|digest| *digest > u16::MAX.into()) {
                short.fields.iter_mut().for_each(|digest| *digest &= u32::from(u16::MAX));
            } else if let Some(others) = short.past.others.iter_mut().find(|others| others.sharers.len() > 4) {
                // A shared counter is then taken to have two jobs.
                others.sharers.pop_last();
            } else if short.fields.pop().is_none() {
                break;
            }
            text = short.encode();
        }
        text
    }

    /// None where something else wrote it.
    pub fn decode(stored: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            pfpipe: u32,
        }
        #[derive(Deserialize)]
        struct First {
            commit: Commit,
        }
        match serde_json::from_slice(stored) {
            Ok(Versioned { pfpipe: FORMAT_VERSION }) => {
                Ok(serde_json::from_slice(stored).ok().map(|First { commit }| commit))
            }
            Ok(Versioned { pfpipe: later }) => Err(Error::runtime(format!(
                "the group's position was stored by a later pfpipe (format {later}); upgrade, or start over with --reset"
            ))),
            Err(_) => Ok(None),
        }
    }
}

/// Records whose writes a shard may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub from: Position,
    pub to: Position,
    pub cause: GapCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GapCause {
    /// Nothing shows a loss, but nothing rules one out. It is filled without a word.
    Doubt,
    /// The marker was behind the commit, or missing.
    Loss,
    /// Some series was not written when these were read, or has lost keys since.
    Missing,
}

/// Says that a shard has the writes of all of a partition's records up to `end`, but for the gaps.
///
/// It lives beside those writes, so whatever rolls them back rolls it back too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    pub generation: u32,
    pub end: Position,
    pub gaps: Vec<Gap>,
    /// It speaks only of the keys in these.
    pub slots: Slots,
    /// When the shard was last known to own them, in milliseconds since 1970.
    pub owned_at: i64,
    /// Where the history began, if the marker says.
    pub origin: Option<Offset>,
    pub past: Past,
    pub front: Option<Front>,
    pub record: Record,
}

/// What a marker says that its shard has counted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every marker has its own")]
pub enum Record {
    Own(Counted),
    /// An earlier release wrote the marker, so the job's journal says it. See [`crate::coverage::Inherited`].
    Inherited {
        early_end: Offset,
    },
}

/// How far a partition has been counted, in time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Front {
    /// All that the source had at this time has been counted. Zero before the job has first caught up.
    pub read_up_to: i64,
    /// Under a window, results wait for it to close.
    pub closed: Option<i64>,
    /// The source was known to have more.
    pub is_behind: bool,
    pub is_stopped: bool,
    /// What it has more of may be stamped long before `read_up_to`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_in_backlog: bool,
    /// The source has deleted the records before this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first: Offset,
    /// A group's first run is bounded, and has got nowhere yet. Its marker says what it may write, and sets no position.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unmoved: bool,
}

impl Marker {
    /// With the journal's changes taken in. `input` is its partition's name.
    pub fn counted(&self, journal: &Journal, input: &str, now: i64) -> Counted {
        let mut counted = match &self.record {
            Record::Own(counted) => counted.clone(),
            Record::Inherited { .. } if journal.inherited.is_adopted && self.origin.is_some() => Counted::default(),
            Record::Inherited { early_end } => inherit(journal, *early_end, self.end.fresh(), now),
        };
        if matches!(self.record, Record::Inherited { .. }) {
            self.gaps.iter().filter(|gap| gap.is_loss()).for_each(|gap| counted.lose(&gap.offsets(), &ALWAYS));
        }
        journal.apply(&mut counted, input, self.past.log, now);
        counted
    }
}

/// The record of the offsets up to `end`, which an earlier release has counted.
pub fn inherit(journal: &Journal, early_end: Offset, end: Offset, now: i64) -> Counted {
    let mut counted = Counted::default();
    counted.untallied_until = Some(now);
    counted.extend_to(end, Arrivals::by(now));
    counted.hold(&(0..early_end), &journal.inherited.early);
    counted.hold(&(early_end..end), &journal.inherited.late);
    counted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_of_0_1_0_is_read_and_written_unchanged() {
        let stored = concat!(
            r#"{"pfpipe":1,"commit":{"position":{"offset":32650000000000000000000000000007,"taken":3,"#,
            r#""window":{"seen":9,"closed":60000,"clock":-5}},"generation":7,"origin":2,"markers":[[16383]],"fields":[1]}}"#
        );
        let commit = Commit::decode(stored.as_bytes()).unwrap().unwrap();
        assert_eq!((commit.position.offset, commit.position.fresh()), (32650000000000000000000000000007, 9));
        assert_eq!(commit.encode(), stored);
    }

    #[test]
    fn a_wide_job_with_a_long_past_fits_the_smallest_limit_on_metadata() {
        let (mut commit, now) = (Commit::starting_at(Position::at(1 << 40), u32::MAX), 1_800_000_000_000);
        commit.position.last = Some(Fingerprint { offset: 1 << 40, timestamp: now, digest: u32::MAX, latest: now });
        commit.fields = (0..80).map(|number| u32::MAX - number).collect();
        commit.markers = vec![(16_000..16_032).collect()];
        (commit.past.log, commit.past.job, commit.past.absent) = (Some(u32::MAX), Some((u32::MAX, 1 << 40)), 1 << 30);
        commit.past.read_before = 1 << 41;
        (0..20).for_each(|class| commit.past.skew.note(1 << 36, Arrivals(0, now), &(60_000 << class..now - 1)));
        let sharers = (0..50).map(|counter| (u32::MAX - counter, 3)).collect();
        commit.past.others = vec![Others { id: now, times: i64::MIN..now, sharers }];
        let text = commit.encode_as_metadata();
        let read = Commit::decode(text.as_bytes()).unwrap().unwrap();
        assert!(text.len() <= MAX_METADATA_BYTES);
        assert_eq!((read.position, &read.past.skew), (commit.position, &commit.past.skew));
        assert_eq!(read.past.others[0].times, commit.past.others[0].times);
    }

    #[test]
    fn foreign_metadata_is_ignored_and_a_later_format_is_refused() {
        assert_eq!(Commit::decode(b"\xffAQAAAX"), Ok(None));
        assert!(Commit::decode(br#"{"pfpipe":2}"#).unwrap_err().to_string().contains("later pfpipe"));
    }
}
