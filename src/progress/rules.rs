//! How a run uses its source, and what else of the job bears on its progress. Resolved once, before anything connects.

use std::ops::Range;
use std::time::Duration;

use crate::coverage::JobSeries;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunMode {
    /// Reads for ever as a member of its group, and commits as it goes.
    Live,
    /// Reads to a fixed end, and commits for the group.
    Batch(BatchStart),
    /// Counts the records with these `$timestamp`s beside the live job, and leaves the group alone.
    Backfill(Range<i64>),
    /// Writes what an input with no group holds: files, keys, or the topic of a script with no name.
    OneOff,
    /// Writes nothing that lasts, and reads to a fixed end.
    Query,
    /// The same, with no end.
    EndlessQuery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchStart {
    /// The job names no startup mode, so it goes on from the commit.
    Unsaid,
    Commit,
    /// Where the startup mode says, each time.
    Fixed,
}

impl RunMode {
    pub fn is_bounded(&self) -> bool {
        !matches!(self, Self::Live | Self::EndlessQuery)
    }

    pub fn commits(&self) -> bool {
        matches!(self, Self::Live | Self::Batch(_))
    }

    /// Whether it starts at the group's commit, where there is one.
    pub fn resumes(&self) -> bool {
        matches!(self, Self::Live | Self::Batch(BatchStart::Unsaid | BatchStart::Commit))
    }

    pub fn writes(&self) -> bool {
        !matches!(self, Self::Query | Self::EndlessQuery)
    }
}

/// How long the job's operators hold on to a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    None,
    /// Until the input ends, so nothing is committed before then.
    WholeRun,
    Windows(WindowRules),
}

/// In milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WindowRules {
    pub size: i64,
    pub lateness: i64,
    pub idle_timeout: Option<i64>,
    pub late_fails: bool,
}

#[derive(Debug, Clone)]
pub struct Rules {
    pub mode: RunMode,
    pub state: State,
    /// Whether the source keeps its records by offset, and so can be read again from any.
    pub is_log: bool,
    /// Whether records that were deleted unread stop the job.
    pub fail_on_data_loss: bool,
    /// The shortest `ttl` that each write renews, in milliseconds.
    pub renewed_ttl: Option<i64>,
    pub shutdown_timeout: Duration,
    /// The digest of the job's logical plan.
    pub job: u32,
    /// For each sink with counters.
    pub series: Vec<Vec<JobSeries>>,
    /// The records that a repair reads of each partition in its first step.
    pub first_chunk: u64,
    /// The most in one claim or commit. Each takes a few KB there, and a job may have ten thousand.
    pub partitions_at_once: usize,
}

impl Rules {
    pub fn has_windows(&self) -> bool {
        matches!(self.state, State::Windows(_))
    }
}
