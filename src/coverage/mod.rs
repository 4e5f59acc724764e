//! What a counter lacks, in terms of its buckets, and so which rows of an answer are partial. No I/O and no clock.

mod derive;

use std::ops::Range;

pub use derive::{of_key_counters, of_named};

use crate::store::layout::{Series, includes};

pub const LOST_KEYS: &str = "keys that the job wrote have been deleted or evicted; `pfpipe rebuild` makes them again";

#[derive(Debug, Clone, Default)]
pub struct Coverage {
    /// False where nothing tells how far its job has got, so that having no lacks proves nothing.
    pub is_known: bool,
    /// Whether its writers keep its index.
    pub is_indexed: bool,
    /// All records up to this `$timestamp` have been read.
    pub as_of: Option<i64>,
    pub lacks: Vec<Lack>,
    /// For every answer.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Lack {
    /// None where it bears on all of them.
    pub series: Option<Series>,
    /// It bears on the buckets that overlap these times, unless they lie within one of `except`.
    pub times: Range<i64>,
    pub except: Vec<Range<i64>>,
    /// No record belongs to a bucket before this time.
    pub nothing_before: i64,
    pub cause: Cause,
    pub why: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The job is stopped, behind or repairing.
    Progress,
    Added,
    NotFed,
    Lost,
    Expired,
    Deleted,
    /// The buckets may hold too much as well as too little.
    Changed,
}

impl Coverage {
    pub fn lack_in_all(&mut self, times: Range<i64>, why: String) {
        self.lacks.push(Lack {
            series: None,
            times,
            except: Vec::new(),
            nothing_before: i64::MIN,
            cause: Cause::Progress,
            why,
        });
    }

    /// Of buckets that were counted once, and have lost elements in Redis since.
    fn lose(&mut self, series: Series, times: Range<i64>, why: &str) {
        let (series, why) = (Some(series), why.into());
        self.lacks.push(Lack {
            series,
            times,
            except: Vec::new(),
            nothing_before: i64::MIN,
            cause: Cause::Deleted,
            why,
        });
    }

    /// Each partition has a hole of its own for one cause, and the longest stands for them.
    pub fn add(&mut self, lack: Lack) {
        let is_alike =
            |other: &&mut Lack| (other.series, other.cause, &other.except) == (lack.series, lack.cause, &lack.except);
        match self.lacks.iter_mut().find(is_alike) {
            Some(other) if other.times.end < lack.times.end => *other = lack,
            Some(_) => {}
            None => self.lacks.push(lack),
        }
    }

    pub fn hold_back(&mut self, as_of: i64) {
        self.as_of = Some(self.as_of.map_or(as_of, |other| other.min(as_of)));
    }

    /// Those that bear on the bucket with these times.
    pub fn lacks(&self, series: Series, times: Range<i64>) -> impl Iterator<Item = &Lack> {
        self.lacks.iter().filter(move |lack| {
            // The buckets that are left may hold what an earlier selection counted.
            let start = if times.start == i64::MIN { lack.nothing_before } else { times.start };
            lack.series.is_none_or(|own| own == series)
                && lack.times.start < times.end
                && start < lack.times.end.min(times.end)
                && !lack.except.iter().any(|whole| includes(whole, &(start..times.end)))
        })
    }
}
