//! Runs a plan: threads for the source and the CPU work, and one tokio thread for Redis, timers and the ledger.
//!
//! ```text
//! reader ─► workers ─► flow ─► sinks ─► Redis
//!    ▲                  │ ticket  │ ack
//! source ◄─ committer ◄─┴─ ledger ◄
//! ```

mod committer;
mod control;
mod field_check;
mod flow;
mod intake;
mod ledger;
mod outlets;
pub mod recovery;
mod session;
mod shard;
mod stages;
mod verdict;
mod windows;
mod workers;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use control::Control;
use field_check::FieldCheck;
use jiff::Timestamp;
use ledger::Ledger;
use outlets::Outlets;
use session::{Outcome, Shared};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::job::Plan;
use crate::sink::Role;
use crate::source::{Bound, Lane, Metadata, Reading};
use crate::telemetry::{Backoff, Metrics, Service};
use crate::threads::tokio_runtime;

/// A bounded job gives up on a source that is away for this long.
const SOURCE_PATIENCE: Duration = Duration::from_secs(60);
const LEAVE_GROUP_LIMIT: Duration = Duration::from_secs(2);
const CLAIM_INTERVAL: Duration = Duration::from_millis(100);

/// How one run differs from the job as it is written.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub bounded: bool,
    pub reset: bool,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub backfill: bool,
    pub message_limit: Option<usize>,
}

impl Options {
    fn times(&self) -> Option<Range<i64>> {
        let millis = |time: Option<Timestamp>, open| time.map_or(open, Timestamp::as_millisecond);
        self.from.or(self.to).map(|_| millis(self.from, i64::MIN)..millis(self.to, i64::MAX))
    }

    pub fn reading(&self, plan: &Plan) -> Reading {
        let names = |wanted| plan.program.metadata.iter().any(|(field, _)| *field == wanted);
        let has_dead_letters = plan.sinks.iter().any(|(_, sink)| sink.role() == Role::DeadLetters);
        Reading {
            commits: plan.writes_to_redis() && plan.has_group && !self.backfill,
            bounded: self.bounded || self.backfill || plan.source.is_bounded(),
            exclusive: plan.program.has_state(),
            reset: self.reset,
            start: self
                .backfill
                .then(|| self.from.map_or(Bound::Earliest, |from| Bound::Timestamp(from.as_millisecond().max(0)))),
            keys: names(Metadata::Key) || has_dead_letters,
            headers: names(Metadata::Headers) || has_dead_letters,
        }
    }
}

/// Asks a running job to drain, commit and return. Clones ask the same job.
#[derive(Debug, Clone, Default)]
pub struct Stop(watch::Sender<Option<Instant>>);

impl Stop {
    /// Returns at once. It may be called from any thread.
    pub fn request(&self) {
        self.0.send_modify(|since| _ = since.get_or_insert_with(Instant::now));
    }

    fn is_requested(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub(crate) async fn requested(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// `limit` after the request, or after now if there is none.
    fn deadline(&self, limit: Duration) -> Instant {
        self.0.borrow().unwrap_or_else(Instant::now) + limit
    }
}

/// Blocks until the job ends.
pub fn run(plan: &Plan, options: &Options, metrics: &Metrics, stop: &Stop) -> Result<()> {
    let reading = options.reading(plan);
    plan.check_extent(reading.bounded)?;
    let (runtime, source) = (tokio_runtime()?, plan.source.open(&reading, metrics)?);
    let outcome = runtime.block_on(async {
        let control = Control::start(source, metrics)?;
        let check = RefCell::new(FieldCheck::new(&plan.undeclared, metrics));
        let job = Running { plan, options, metrics, stop, control: &control, check: &check, bounded: reading.bounded };
        let outcome = tokio::select! {
         outcome = job.sessions() => outcome,
         outcome = keep_beating(metrics) => outcome,
        };
        control.close(LEAVE_GROUP_LIMIT).await;
        outcome
    });
    // A write to a full pipe may never return.
    runtime.shutdown_background();
    match outcome? {
        Outcome::Stopped if reading.bounded => Err(Error::runtime("interrupted before the end of the input")),
        _ => Ok(()),
    }
}

/// Shows that this thread is not wedged, for as long as it is polled.
async fn keep_beating<Never>(metrics: &Metrics) -> Never {
    let pulse = metrics.pulses.add();
    loop {
        pulse.beat();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

struct Running<'r> {
    plan: &'r Plan,
    options: &'r Options,
    metrics: &'r Metrics,
    stop: &'r Stop,
    control: &'r Control,
    check: &'r RefCell<FieldCheck>,
    bounded: bool,
}

impl Running<'_> {
    async fn sessions(&self) -> Result<Outcome> {
        let mut outlets = Outlets::new(&self.plan.sinks, self.metrics);
        let mut backoffs = [Service::Source, Service::Redis].map(|service| Backoff::new(self.metrics, service));
        let mut announced = None;
        loop {
            let read_before = self.metrics.records_in.get();
            let outcome = tokio::select! {
                opened = self.open(&mut outlets, &mut announced) => opened,
                () = self.stop.requested() => Err(Outcome::Stopped),
            };
            let outcome = match outcome {
                Ok((lanes, opened)) => {
                    backoffs.iter_mut().for_each(Backoff::rest);
                    self.metrics.has_started.store(true, Ordering::Relaxed);
                    let Self { plan, options, metrics, stop, control, check, bounded } = *self;
                    let emptiness = RefCell::new(vec![None; lanes.len()]);
                    let ledger = RefCell::new(Ledger::new(opened.starts.clone()));
                    session::run(
                        &Shared { plan, options, metrics, stop, control, check, bounded, lanes, ledger, emptiness },
                        opened,
                    )
                    .await
                }
                Err(outcome) => outcome,
            };
            let [source, redis] = &mut backoffs;
            if self.metrics.records_in.get() > read_before {
                source.reset();
                redis.reset();
            }
            let delay = match outcome {
                Outcome::Complete | Outcome::Stopped => return Ok(outcome),
                Outcome::LanesChanged => continue,
                Outcome::Failed(_, error) if !error.is_outage() || self.stop.is_requested() => return Err(error),
                Outcome::Failed(Service::Source, error) if self.bounded && source.waited() > SOURCE_PATIENCE => {
                    return Err(error);
                }
                Outcome::Failed(Service::Source, error) => source.failed(&error),
                Outcome::Failed(_, error) => redis.failed(&error),
            };
            let _ = tokio::time::timeout(delay, self.stop.requested()).await;
        }
    }

    async fn open(
        &self,
        outlets: &mut Outlets,
        announced: &mut Option<String>,
    ) -> Result<(Arc<[Lane]>, outlets::Opened), Outcome> {
        let lanes = loop {
            match self.control.claim().await.map_err(|error| Outcome::Failed(Service::Source, error))? {
                Some(lanes) => break lanes,
                None => tokio::time::sleep(CLAIM_INTERVAL).await,
            }
        };
        self.announce(&lanes, announced);
        self.check.borrow_mut().recall(&lanes);
        tokio::select! {
            opened = outlets.open(&lanes) => Ok((lanes.into(), opened.map_err(|error| Outcome::Failed(Service::Redis, error))?)),
            changed = self.control.interruption() => {
                Err(changed.map_or_else(|error| Outcome::Failed(Service::Source, error), |()| Outcome::LanesChanged))
            }
        }
    }

    fn announce(&self, lanes: &[Lane], announced: &mut Option<String>) {
        let mut partitions: Vec<_> = lanes.iter().map(|lane| lane.partition.to_string()).collect();
        partitions.dedup();
        let names = partitions.join(", ");
        if announced.is_none() {
            self.metrics.records_to_read.set(lanes.iter().filter_map(|lane| lane.size).sum::<u64>() as i64);
        }
        if announced.replace(names.clone()).as_ref() != Some(&names) {
            self.metrics.lag.reset();
            self.metrics.partitions.set(partitions.len() as i64);
            match (self.bounded, partitions.len()) {
                (true, _) => {}
                (false, 0) => tracing::info!("standing by, with nothing to read"),
                (false, 1..=16) => tracing::info!("reading {names}"),
                (false, many) => tracing::info!("reading {many} partitions"),
            }
        }
    }
}

fn crashed(thread: &str) -> Error {
    Error::runtime(format!("the {thread} thread crashed; nothing that it held is committed"))
}
