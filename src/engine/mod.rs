//! Runs a job. One loop gives `progress` each event, and hands each of its actions to a driver that decides nothing.
//!
//! | driver | is | does |
//! |---|---|---|
//! | `source_thread` | a thread | claims, measures and commits partitions, and keeps the group's membership |
//! | `links` | a task | connects to Redis, and reads and writes markers |
//! | `pass` | threads and tasks | reads, decodes, runs the operators and writes: one for the live job, one for a repair |

mod bad_records;
pub mod batch;
mod field_check;
mod flow;
mod intake;
mod job;
mod links;
pub mod operator;
mod orders;
mod outlets;
mod pass;
mod reading;
mod sifter;
pub mod sink;
pub mod source;
mod source_thread;
mod spare_worker;
mod stages;
mod state_thread;
mod summary;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use batch::Addends;
use field_check::FieldCheck;
use intake::Instruction;
pub use job::{CounterInfo, Observed, Observer, OnError, RunningJob, Setup};
use links::{Connections, LinkRequest, Links};
use orders::{Closing, Order};
use pass::{Materials, PassThreads};
use sifter::SharedLives;
use source_thread::SourceThread;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::MissedTickBehavior;
use workers::Processed;

use crate::coverage::{Amount, includes};
use crate::engine::source::OpenReader;
use crate::progress::{
    self, Action, BatchId, Committed, Ending, Event, Notice, Now, Offset, Partition, PassId, Progress, RunMode,
};
use crate::runtime::clock;
use crate::runtime::error::{Error, ErrorKind, Result};
use crate::runtime::telemetry::{Lag, Service, Waiting, endpoints};
use crate::runtime::threads::{Cancel, Thread, tokio_runtime};
use crate::store::catalog::InputRead;

const TICK: Duration = Duration::from_millis(250);
/// A bounded job gives up on a source that is away for this long.
const SOURCE_PATIENCE: Duration = Duration::from_secs(60);
/// For deleting the run's own keys from a Redis that may be away.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(1);

/// Asks a running job to drain, commit and return. Clones ask the same job.
#[derive(Debug, Clone, Default)]
pub struct Stop(Cancel);

impl Stop {
    /// Returns at once. It may be called from any thread.
    pub fn request(&self) {
        self.0.set();
    }

    pub(crate) async fn requested(&self) {
        self.0.wait().await;
    }
}

/// Blocks until the job has ended, and every thread that it started has too. Gives what a bounded run has read.
pub fn run(setup: Setup, stop: &Stop) -> Result<InputRead> {
    let Setup { job, rules, source, opening, listen, checks_fields } = setup;
    let metrics = &job.metrics.clone();
    // Before librdkafka can, since this way OpenSSL frees nothing at exit under a program's other threads.
    openssl::init();
    let _endpoints = match listen.map(|address| endpoints::start(&address, metrics)).transpose() {
        // A backfill runs beside its live job, which may have the port.
        Err(error) if !job.mode.commits() => {
            tracing::warn!("{error}; this run has no metrics");
            None
        }
        started => started?,
    };
    let job = Arc::new(job);
    let (sender, inputs) = mpsc::unbounded_channel();
    let (links, requests) = mpsc::unbounded_channel();
    let sender = Inputs(sender);
    let mut threads = Vec::new();
    // The threads are joined after the runtime is dropped, since its tasks hold the channels that they wait on.
    let runtime = tokio_runtime()?;
    let began = Instant::now();
    let times = job.times.clone().unwrap_or(i64::MIN..i64::MAX);
    let mut read = InputRead { began: now(began).wall, times, ..InputRead::default() };
    let consumer_markers = opening.consumer_markers.clone();
    let mut source = SourceThread::start(&source, opening, &sender)?;
    let outcome = runtime.block_on(async {
        let linking = tokio::spawn(Links::new(&job, &sender, consumer_markers).serve(requests));
        let engine = Engine {
            progress: Progress::new(rules, now(began), fastrand::u64(..)),
            check: match checks_fields {
                true => FieldCheck::new(&job.program.paths, &job.program.epochs, metrics),
                false => FieldCheck::new(&[], &[], metrics),
            },
            job: Arc::clone(&job),
            inputs: sender,
            began,
            source: &source,
            open_reader: None,
            links,
            connections: Connections::default(),
            link_failure: None,
            passes: BTreeMap::new(),
            lives: SharedLives::default(),
            threads: &mut threads,
            batches: 0,
            read: &mut read,
            reading: None,
            source_is_slow: None,
            outcome: None,
        };
        let outcome = engine.run(inputs, stop).await;
        let _ = tokio::join!(source.close(), tokio::time::timeout(CLEAN_UP_LIMIT, linking));
        outcome
    });
    drop(runtime);
    match outcome? {
        Ending::Stopped if job.mode.is_bounded() => Err(Error::runtime("interrupted before the end of the input")),
        Ending::Stopped | Ending::Complete => Ok(read),
    }
}

enum Input {
    Event(Event),
    Opened(OpenReader),
    MarkerNames { names: Vec<(Partition, Arc<str>)>, has_lost_a_partition: bool },
    Connected(Connections, Event),
    Processed { pass: PassId, processed: Box<Processed>, permit: OwnedSemaphorePermit },
}

/// The way to the loop, from any thread.
#[derive(Clone)]
struct Inputs(mpsc::UnboundedSender<Input>);

impl Inputs {
    fn send(&self, input: Input) {
        // The loop has ended, and nothing is left to hear it.
        let _ = self.0.send(input);
    }

    fn tell(&self, event: Event) {
        self.send(Input::Event(event));
    }
}

struct Engine<'e> {
    progress: Progress,
    check: FieldCheck,
    job: Arc<RunningJob>,
    inputs: Inputs,
    began: Instant,
    source: &'e SourceThread,
    open_reader: Option<OpenReader>,
    links: mpsc::UnboundedSender<LinkRequest>,
    connections: Connections,
    link_failure: Option<Error>,
    passes: BTreeMap<PassId, PassThreads>,
    lives: SharedLives,
    threads: &'e mut Vec<Thread>,
    batches: u64,
    read: &'e mut InputRead,
    /// As operators were last told.
    reading: Option<Vec<Partition>>,
    source_is_slow: Option<Waiting>,
    outcome: Option<Result<Ending>>,
}

fn now(began: Instant) -> Now {
    Now { elapsed: began.elapsed(), wall: clock::now() }
}

impl Engine<'_> {
    async fn run(mut self, mut inputs: mpsc::UnboundedReceiver<Input>, stop: &Stop) -> Result<Ending> {
        let pulse = self.job.metrics.pulses.add();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_stopping = false;
        self.tell_fields();
        loop {
            tokio::select! {
                Some(input) = inputs.recv() => self.take(input),
                () = stop.requested(), if !is_stopping => {
                    is_stopping = true;
                    self.feed(Event::Stop);
                }
                _ = ticks.tick() => {
                    pulse.beat();
                    self.tick();
                }
            }
            let outcome = match self.outcome.take() {
                Some(Ok(Ending::Complete)) => self.finish().await.map(|()| Ending::Complete),
                Some(outcome) => outcome,
                None => continue,
            };
            // A failed write may have landed in part.
            if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Runtime)
                && !self.job.has_written.iter().any(|counter| counter.load(Ordering::Relaxed))
            {
                let _ = self.links.send(LinkRequest::Withdraw);
            } else if let Some(file) = self.read.files.values().next().filter(|_| outcome != Ok(Ending::Complete)) {
                let _ = self.links.send(LinkRequest::CutShort(file.first_message));
            }
            return outcome;
        }
    }

    async fn finish(&mut self) -> Result<()> {
        self.check.conclude()?;
        self.read.has_lost_records = self.progress.has_lost_records();
        if let Some(oldest) = self.read.deleted_up_to().filter(|_| matches!(self.job.mode, RunMode::Backfill(_))) {
            let oldest = jiff::Timestamp::from_millisecond(oldest).unwrap_or_default();
            tracing::warn!("the source has deleted records from before {oldest}, so this run has not counted those");
        }
        let sinks = if self.job.mode.commits() { 0 } else { self.job.definitions.len() };
        self.read.written = (0..sinks).map(|sink| self.progress.written(sink)).collect();
        // A window that the range or a deletion cuts is left out, so only all of the source proves anything.
        if self.job.program.windowing.is_some() && !includes(&self.read.whole(), &(0..i64::MAX)) {
            self.read.written.iter_mut().flatten().for_each(|one| one.counted.limit(&(0..Offset::MAX), Amount::Part));
        }
        let (done, outcome) = oneshot::channel();
        let _ = self.links.send(LinkRequest::Finish(self.read.clone(), done));
        let outcome = outcome.await.unwrap_or_else(|_| Err(crashed("link")));
        outcome.map_err(|error| {
            Error::runtime(format!("all is counted, but the catalog was not told: {error}; run it again"))
        })
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Opened(open_reader) => self.open_reader = Some(open_reader),
            Input::MarkerNames { names, has_lost_a_partition } => {
                self.job.facts().has_lost_a_partition = has_lost_a_partition;
                self.job.name_markers(names);
            }
            Input::Connected(connections, event) => {
                self.connections = connections;
                self.link_failure = None;
                self.feed(event);
            }
            Input::Processed { pass, processed, permit } => self.take_batch(pass, processed, permit),
            Input::Event(event) => {
                match &event {
                    Event::Disconnected(cause) => _ = self.link_failure.get_or_insert_with(|| cause.clone()),
                    Event::Claimed(claims) => {
                        for (partition, claim) in claims {
                            if self.job.mode.is_bounded() {
                                reading::note_claim(self.read, partition, claim);
                            }
                            if let Committed::Ours(commit) = &claim.committed {
                                self.check.recall(&commit.fields);
                            }
                        }
                        self.tell_fields();
                    }
                    _ => {}
                }
                let is_measure = matches!(event, Event::Measured(_));
                self.feed(event);
                if is_measure {
                    self.show_lags();
                }
            }
        }
    }

    fn take_batch(&mut self, id: PassId, mut processed: Box<Processed>, permit: OwnedSemaphorePermit) {
        if self.passes.get(&id).is_some_and(|pass| pass.is_live) && !self.check.is_done() {
            let sifted = processed.sifted.as_ref().map_or(0, |sifted| sifted.memory())
                + processed.addends.iter().flatten().map(Addends::memory).sum::<usize>();
            self.check.observe(&processed.batch, processed.output.memory() + sifted, &self.job.program);
            self.tell_fields();
        }
        let Some(pass) = self.passes.get(&id) else { return };
        if pass.is_live && self.job.mode.is_bounded() {
            reading::note_batch(self.read, &processed, self.job.is_log);
        }
        self.batches += 1;
        let batch = progress::Outline {
            id: BatchId(self.batches),
            segments: processed.batch.segments.iter().map(|segment| segment.span.clone()).collect(),
            stamps: std::mem::take(&mut processed.stamps),
        };
        pass.order(Order::Keep(batch.id, processed));
        self.feed(Event::Read { pass: id, batch });
        self.order(id, Order::Admit(permit));
    }

    fn tell_fields(&mut self) {
        let concluded = self.check.conclude_if_due();
        self.job.has_checked_fields.store(self.check.is_done(), Ordering::Relaxed);
        self.feed(Event::Fields(self.check.status()));
        if let Err(misspelt) = concluded {
            self.feed(Event::Failed(misspelt));
        }
    }

    fn tick(&mut self) {
        let metrics = &self.job.metrics;
        let was_slow = self.source_is_slow.take();
        self.source_is_slow =
            self.source.is_slow().then(|| was_slow.unwrap_or_else(|| metrics.wait_for(Service::Source)));
        metrics.repair_records.set(self.progress.repair_records() as i64);
        self.job.is_repairing_a_shard.fetch_and(self.progress.is_repairing_a_shard(), Ordering::Relaxed);
        self.threads.retain(|thread| !thread.is_finished());
        if self.passes.values_mut().any(PassThreads::has_crashed) {
            self.feed(Event::WriteFailed(crashed("sink")));
        }
        if self.source.has_ended() && self.open_reader.is_some() || self.links.is_closed() {
            self.outcome = Some(Err(crashed("source or link")));
        }
        if self.check.is_done() { self.feed(Event::Tick) } else { self.tell_fields() }
    }

    fn feed(&mut self, event: Event) {
        for action in self.progress.on(event, now(self.began)) {
            self.carry_out(action);
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Claim(_) | Action::Measure(_) | Action::List { .. } | Action::Commit(_) | Action::Release(_) => {
                self.source.ask(action);
            }

            Action::Connect => _ = self.links.send(LinkRequest::Connect(self.link_failure.take())),
            Action::Survey(keys) => _ = self.links.send(LinkRequest::Survey(keys)),
            Action::Checkpoint(checkpoint) => _ = self.links.send(LinkRequest::Checkpoint(checkpoint)),
            Action::DistrustIndex => _ = self.links.send(LinkRequest::DistrustIndex),
            Action::EndInput { sink, ended } => _ = self.links.send(LinkRequest::EndInput(sink, ended)),
            Action::Recall { sink, others } => _ = self.links.send(LinkRequest::Recall(sink, others)),
            Action::Forget(keys) => _ = self.links.send(LinkRequest::Forget(keys)),

            Action::OpenPass { pass, purpose } => {
                let materials = Materials {
                    job: &self.job,
                    open_reader: self.open_reader.as_ref().expect("a source is open before it has partitions"),
                    connections: &self.connections,
                    lives: &self.lives,
                    inputs: &self.inputs,
                    threads: self.threads,
                };
                match PassThreads::open(pass, purpose, materials) {
                    Ok(opened) => _ = self.passes.insert(pass, opened),
                    Err(error) => self.inputs.tell(Event::WriteFailed(error)),
                }
            }
            Action::ClosePass(pass) => _ = self.passes.remove(&pass),
            Action::StartReads { pass, reads } => {
                self.job.is_repairing_a_shard.store(self.progress.is_repairing_a_shard(), Ordering::Relaxed);
                self.instruct(pass, Instruction::Start(reads));
            }
            Action::StopRead { pass, read } => self.instruct(pass, Instruction::Stop(read)),
            Action::PauseRead { pass, read, is_paused } => self.instruct(pass, Instruction::Pause(read, is_paused)),
            Action::Deliver { pass, ticket, delivery } => self.order(pass, Order::Deliver(ticket, delivery)),
            Action::CloseWindow { pass, ticket, window, results } => {
                self.order(pass, Order::Close(Closing { ticket, window, results }))
            }
            Action::DropBatch { pass, batch } => self.order(pass, Order::Drop(batch)),
            Action::DropLives => self.lives = SharedLives::default(),
            Action::Flush(pass) => self.order(pass, Order::Flush),

            Action::Report(notice) => self.report(&notice),
            Action::Exit(outcome) => self.outcome = Some(outcome),
        }
    }

    fn instruct(&self, pass: PassId, instruction: Instruction) {
        if let Some(pass) = self.passes.get(&pass) {
            pass.instruct(instruction);
        }
    }

    fn order(&self, pass: PassId, order: Order) {
        if let Some(pass) = self.passes.get(&pass) {
            pass.order(order);
        }
    }

    /// Each kind has a line of its own here, since repeats are held back by the line that logs them.
    fn report(&mut self, notice: &Notice) {
        let metrics = &self.job.metrics;
        match notice {
            Notice::Reading(partitions) if self.reading.as_ref() == Some(partitions) => {}
            Notice::Reading(partitions) => {
                if self.reading.replace(partitions.clone()).is_none() && self.job.mode.is_bounded() {
                    metrics.records_to_read.set(self.progress.lags().map(|(_, lag)| lag).sum::<u64>() as i64);
                }
                if !self.job.mode.is_bounded() {
                    tracing::info!("{notice}");
                }
                metrics.partitions.set(partitions.len() as i64);
                metrics.has_started.store(true, Ordering::Relaxed);
                self.show_lags();
            }
            Notice::Loss { .. } => {
                tracing::warn!("{notice}");
                metrics.replays.inc();
            }
            Notice::RepairStarted { records, .. } => {
                tracing::info!("{notice}");
                metrics.repair_records.set(*records as i64);
            }
            Notice::RepairEnded => {
                tracing::info!("{notice}");
                metrics.repair_records.set(0);
            }
            Notice::RecordsLost { records, .. } => {
                tracing::error!("{notice}");
                metrics.records_lost.inc_by(*records);
            }
            Notice::WindowLost(_) | Notice::LastCommitFailed(_) => tracing::error!("{notice}"),
            Notice::WindowsLeft { .. } => tracing::info!("{notice}"),
            _ => tracing::warn!("{notice}"),
        }
    }

    fn show_lags(&self) {
        if !self.job.is_log {
            return;
        }
        let lag = |partition: &Partition, value| Lag {
            source: partition.name().into(),
            partition: partition.number(),
            value,
        };
        let (metrics, progress) = (&self.job.metrics, &self.progress);
        metrics.lag.set(progress.lags().map(|(partition, records)| lag(partition, records as i64)).collect());
        metrics
            .lag_seconds
            .set(progress.lags_in_seconds().map(|(partition, seconds)| lag(partition, seconds)).collect());
    }
}

fn crashed(thread: &str) -> Error {
    Error::runtime(format!("the {thread} thread crashed; nothing that it held is committed"))
}
