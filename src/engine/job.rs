//! What the engine is given to run.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::operator::Program;
use super::sink::Sinks;
use super::source::{Connector, Opening};
use crate::progress::{Partition, Rules, RunMode};
use crate::runtime::clock;
use crate::runtime::telemetry::Metrics;
use crate::store::catalog::{Definition, Facts};

/// It is given each key and element.
pub type Observer = Arc<dyn Fn(&[u8], &[u8]) + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    Skip,
    DeadLetter,
}

pub struct Setup {
    pub job: RunningJob,
    pub rules: Rules,
    pub source: Arc<dyn Connector>,
    pub opening: Opening,
    /// The address for health and metrics.
    pub listen: Option<String>,
    /// Whether the first records must have each field that the job reads, and sound times.
    pub checks_fields: bool,
}

/// What all the parts of a running job share. Only its metrics, its facts and two flags change.
pub struct RunningJob {
    pub name: String,
    pub program: Arc<Program>,
    pub sinks: Sinks,
    /// For each sink with counters.
    pub has_ttl: Vec<bool>,
    /// For the metrics, in the order of their numbers.
    pub counter_labels: Vec<String>,
    pub are_exact: Vec<bool>,
    pub definitions: Vec<Definition>,
    pub facts: Mutex<Facts>,
    pub has_checked_fields: AtomicBool,
    /// Whether Redis has acknowledged any element.
    pub has_written: AtomicBool,
    /// Whether it reads from the earliest record of `times`, and so can fill holes.
    pub reads_again: bool,
    pub on_error: OnError,
    pub parallelism: usize,
    pub mode: RunMode,
    pub is_log: bool,
    /// Of a backfill: the `$timestamp`s to process.
    pub times: Option<Range<i64>>,
    pub message_limit: Option<usize>,
    pub observer: Option<Observer>,
    pub metrics: Metrics,
}

impl RunningJob {
    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Of records whose partition's markers can't say so.
    pub fn note_loss(&self) {
        self.facts().lost_at = Some(clock::now());
    }

    pub fn name_markers(&self, names: Vec<(Partition, Arc<str>)>) {
        let names = names.into_iter().map(|(partition, name)| (partition.to_string(), name.to_string()));
        self.facts().marker_names = Some(Arc::new(names.collect()));
    }
}
