//! One stretch of work on a fixed set of lanes and one link to Redis.
//!
//! Nothing outlives a session but its commits. Whatever goes wrong, or changes, the next one starts from them.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::committer::Committer;
use super::control::Control;
use super::field_check::FieldCheck;
use super::flow::{Ending, Flow};
use super::intake::{Arrival, Intake};
use super::ledger::Ledger;
use super::outlets::Opened;
use super::stages::Stages;
use super::workers::Work;
use super::{Options, Stop};
use crate::error::{Error, Result};
use crate::job::Plan;
use crate::source::Lane;
use crate::telemetry::{Metrics, Service};

/// The rest of the group waits meanwhile.
const REBALANCE_DRAIN: Duration = Duration::from_secs(5);

pub struct Shared<'r> {
    pub plan: &'r Plan,
    pub options: &'r Options,
    pub metrics: &'r Metrics,
    pub control: &'r Control,
    pub stop: &'r Stop,
    pub check: &'r RefCell<FieldCheck>,
    pub bounded: bool,
    pub lanes: Arc<[Lane]>,
    pub ledger: RefCell<Ledger>,
    /// For each lane: what the source last said of its having nothing to read.
    pub emptiness: RefCell<Vec<Option<Emptiness>>>,
}

#[derive(Clone, Copy)]
pub struct Emptiness {
    pub next: u128,
    pub since: Instant,
    pub confirmed: Instant,
}

impl Shared<'_> {
    /// Silence is not enough, since the source may be out of reach: it must say that there is nothing after `next`.
    pub fn is_idle(&self, lane: usize, next: u128) -> bool {
        let timeout = self.plan.program.windowing.as_ref().and_then(|windowing| windowing.window.idle_timeout);
        let is_long =
            |(empty, timeout): (Emptiness, Duration)| empty.next == next && empty.confirmed - empty.since >= timeout;
        !self.bounded && self.emptiness.borrow()[lane].zip(timeout).is_some_and(is_long)
    }
}

pub enum Outcome {
    Complete,
    Stopped,
    LanesChanged,
    /// The job goes on if this is an outage of the service.
    Failed(Service, Error),
}

pub async fn run(shared: &Shared<'_>, opened: Opened) -> Outcome {
    let Opened { inlets, sinks, recovery, starts } = opened;
    let mut committer = Committer::new(shared, recovery);
    let start = async {
        committer.commit(true).await?;
        let reader = shared.control.call(move |source| source.reader(&starts)).await?;
        let Shared { plan, options, .. } = shared;
        let (program, lanes) = (Arc::clone(&plan.program), Arc::clone(&shared.lanes));
        let work = Work { program, lanes, times: options.times(), metrics: shared.metrics.clone() };
        let (intake, arrivals) = Intake::new(reader, 2 * plan.parallelism, options.message_limit.unwrap_or(usize::MAX));
        work.start(intake, plan.parallelism)?;
        Ok((arrivals, Stages::start(shared)?))
    };
    let (arrivals, stages) = tokio::select! {
        started = start => match started {
            Ok(started) => started,
            Err(error) => return Outcome::Failed(Service::Source, error),
        },
        () = shared.stop.requested() => return Outcome::Stopped,
    };
    let flow = Flow::new(shared, inlets, stages);
    match work(shared, flow, arrivals, sinks, &mut committer).await {
        Ok(ending) => finish(shared, ending, &mut committer).await,
        Err(error) => Outcome::Failed(Service::Redis, error),
    }
}

/// How the flow ended, and whether the sinks then drained. An error means that nothing more may be committed.
async fn work(
    shared: &Shared<'_>,
    flow: Flow<'_>,
    arrivals: mpsc::Receiver<Arrival>,
    mut sinks: JoinSet<Result<()>>,
    committer: &mut Committer<'_>,
) -> Result<(Ending, bool)> {
    let (interruption, source_failure) = (Notify::new(), Cell::new(None));
    let listen = async {
        let deadline = tokio::select! {
            () = shared.stop.requested() => shared.stop.deadline(shared.plan.shutdown_timeout.mul_f64(0.75)),
            changed = shared.control.interruption() => {
                source_failure.set(changed.err());
                Instant::now() + REBALANCE_DRAIN
            }
        };
        interruption.notify_one();
        sleep_until(deadline).await;
    };
    let (ending, drained) = (Cell::new(None), Cell::new(false));
    let (done, is_done) = watch::channel(false);
    let count = async {
        let read = async {
            ending.set(Some(flow.run(arrivals, interruption.notified()).await));
            Ok(())
        };
        let write = async {
            while let Some(finished) = sinks.join_next().await {
                finished.map_err(|_| super::crashed("sink"))??;
            }
            Ok::<_, Error>(())
        };
        match tokio::try_join!(read, write) {
            Ok(_) => drained.set(true),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => ending.set(Some(Ending::Failed(error))),
        }
        done.send_replace(true);
        Ok(())
    };
    tokio::select! {
        both = async { tokio::try_join!(count, committer.keep_up(is_done)) } => drop(both?),
        () = listen => {}
    }
    let ending = match (ending.take(), source_failure.take()) {
        (Some(Ending::Failed(error)), _) | (_, Some(error)) => Ending::Failed(error),
        (Some(Ending::Complete), _) if drained.get() => Ending::Complete,
        _ => Ending::Interrupted,
    };
    Ok((ending, drained.get()))
}

async fn finish(shared: &Shared<'_>, (mut ending, drained): (Ending, bool), committer: &mut Committer<'_>) -> Outcome {
    let goes_on = match &ending {
        Ending::Complete => false,
        Ending::Interrupted => !shared.stop.is_requested(),
        Ending::Failed(error) => error.is_outage(),
    };
    if !goes_on && let Err(misspelt) = shared.check.borrow_mut().cut_short() {
        ending = Ending::Failed(misspelt);
    }
    let limit = shared.plan.shutdown_timeout;
    let commit = async {
        committer.last_checkpoint().await.map_err(|error| (Service::Redis, error))?;
        let committed = if goes_on { committer.commit(false).await } else { committer.last_commit().await };
        committed.map_err(|error| (Service::Source, error))
    };
    let out_of_time = async {
        match ending {
            Ending::Complete => shared.stop.requested().await,
            _ if goes_on => return tokio::time::sleep(REBALANCE_DRAIN).await,
            _ => {}
        }
        sleep_until(shared.stop.deadline(limit)).await;
    };
    let committed = tokio::select! {
        committed = commit => committed,
        () = out_of_time => Err((Service::Source, Error::outage("no answer in time"))),
    };
    match (ending, committed) {
        (Ending::Complete, Ok(())) => {
            committer.clean_up().await;
            Outcome::Complete
        }
        (Ending::Complete, Err((service, error))) if !shared.stop.is_requested() => Outcome::Failed(service, error),
        (Ending::Failed(error), committed) => {
            if let (Err((_, cause)), false) = (committed, goes_on) {
                tracing::error!("{}", last_commit_failed(&cause));
            }
            Outcome::Failed(Service::Source, error)
        }
        _ if goes_on => Outcome::LanesChanged,
        (_, Err((service, cause))) => Outcome::Failed(service, last_commit_failed(&cause)),
        _ if drained => Outcome::Stopped,
        _ => Outcome::Failed(
            Service::Redis,
            Error::runtime("could not drain in time; the next run reads the rest again"),
        ),
    }
}

fn last_commit_failed(cause: &Error) -> Error {
    Error::runtime(format!(
        "the last commit failed: {cause}; nothing is lost, since the next run reads those records again"
    ))
}
