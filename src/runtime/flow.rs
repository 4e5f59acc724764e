//! Takes the workers' results in the order they were read, and passes them to the sinks under a ticket.

use tokio::sync::mpsc::Receiver;

use super::intake::Arrival;
use super::ledger::Ticket;
use super::outlets::Inlet;
use super::session::Shared;
use super::stages::Stages;
use super::verdict::Verdict;
use super::windows::Windows;
use super::workers::Processed;
use crate::error::{Error, Result};
use crate::operator::{Items, Output, Windowing};
use crate::sink::Role;
use crate::source::{Batch, Position};

/// Past this, a field that looks misspelt is taken to be.
const MAX_HELD_BYTES: usize = 32 << 20;

pub struct Flow<'s> {
    shared: &'s Shared<'s>,
    inlets: Vec<Inlet>,
    /// For the inlet at that place. An element can't be taken back, so these wait while a field looks misspelt.
    held: Vec<(usize, Items, Ticket)>,
    stages: Stages<'s>,
    windows: Option<Windows<'s>>,
    /// Of a bounded job with state, which commits only at its end.
    withheld: Option<Vec<Position>>,
    began: jiff::Timestamp,
}

/// Why no more is read.
pub enum Ending {
    /// All of a bounded input has gone to the sinks.
    Complete,
    Interrupted,
    /// All before the failure has gone to the sinks.
    Failed(Error),
}

impl<'s> Flow<'s> {
    pub fn new(shared: &'s Shared<'s>, inlets: Vec<Inlet>, stages: Stages<'s>) -> Self {
        let (program, starts) = (&*shared.plan.program, shared.ledger.borrow_mut().reached().to_vec());
        let windows = program.windowing.as_ref().map(|windowing| Windows::new(program, windowing, &starts));
        Self {
            shared,
            inlets,
            held: Vec::new(),
            stages,
            windows,
            withheld: (program.has_state() && shared.bounded).then_some(starts),
            began: jiff::Timestamp::now(),
        }
    }

    /// After `interrupt` it still passes on what has been read. The sinks are told to finish when it returns.
    pub async fn run(mut self, mut arrivals: Receiver<Arrival>, interrupt: impl Future<Output = ()>) -> Ending {
        let mut interrupt = std::pin::pin!(interrupt);
        let mut interrupted = false;
        loop {
            let arrival = tokio::select! {
                biased;
                () = &mut interrupt, if !interrupted => {
                    interrupted = true;
                    arrivals.close();
                    continue;
                }
                () = async {}, if self.stages.is_satisfied => Some(Arrival::End(Ok(()))),
                arrival = arrivals.recv() => arrival,
            };
            let handled = match arrival {
                Some(Arrival::Batch(parts)) => self.handle_parts(parts).await,
                Some(Arrival::End(Ok(()))) => {
                    return self.finish().await.map_or_else(Ending::Failed, |()| Ending::Complete);
                }
                Some(Arrival::End(Err(error))) => Err(error),
                None if interrupted => return Ending::Interrupted,
                None => Err(super::crashed("worker")),
            };
            if let Err(error) = handled {
                return Ending::Failed(error);
            }
        }
    }

    async fn handle_parts(&mut self, mut parts: Receiver<Processed>) -> Result<()> {
        loop {
            let Processed { batch, output, spent } = parts.recv().await.ok_or_else(|| super::crashed("worker"))?;
            self.handle(&batch, output).await?;
            if spent.is_some() || self.stages.is_satisfied {
                self.shared.metrics.bytes_in.inc_by(batch.bytes.len() as u64);
                let _ = spent.map(|spent| spent.try_send(batch));
                return Ok(());
            }
        }
    }

    async fn handle(&mut self, batch: &Batch, mut output: Output) -> Result<()> {
        self.shared.check.borrow_mut().observe(batch, &self.shared.plan.program)?;
        let mut verdict = Verdict::new(self.shared, batch);
        verdict.settle(&mut output)?;
        if let Some(windows) = &self.windows {
            verdict.settle_late(windows.take_late(batch, &mut output), &mut output)?;
        }
        let end = verdict.end();
        self.windows.iter_mut().for_each(|windows| windows.advance(batch, &output, end));
        self.stages.pass(&mut output, None, &mut verdict).await?;
        self.measure(batch, &output);
        self.deliver(output, &mut verdict).await?;
        // A record that a window has failed on is already behind the windows' position.
        if self.windows.is_none() || verdict.end() == end {
            self.close_windows(&mut verdict).await?;
            self.reach(batch.positions_before(verdict.end()));
        }
        verdict.stop.filter(|_| !self.stages.is_satisfied).map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn finish(&mut self) -> Result<()> {
        self.shared.check.borrow_mut().conclude()?;
        let nothing = Batch::default();
        let mut verdict = Verdict::new(self.shared, &nothing);
        match &mut self.windows {
            Some(windows) => windows.end_all_lanes(),
            None => self.close(0, &mut verdict).await?,
        }
        self.close_windows(&mut verdict).await?;
        self.reach(Vec::new());
        let withheld = self.withheld.take().unwrap_or_default();
        self.reach_now(withheld.into_iter().enumerate().collect());
        Ok(())
    }

    async fn close_windows(&mut self, verdict: &mut Verdict<'_>) -> Result<()> {
        let shared = self.shared;
        while let Some(window) =
            self.windows.as_mut().and_then(|windows| windows.close_next(|lane, next| shared.is_idle(lane, next)))
        {
            self.close(window, verdict).await?;
        }
        Ok(())
    }

    async fn close(&mut self, window: i64, verdict: &mut Verdict<'_>) -> Result<()> {
        let mut output = Output::new(self.shared.plan.program.outlets, 0);
        verdict.closing(window);
        self.stages.pass(&mut output, Some(window), verdict).await?;
        self.shared.metrics.add_skips(&output.skips);
        if self.is_whole(window) {
            self.deliver(output, verdict).await?;
        }
        Ok(())
    }

    /// A backfill must not put the result of part of a window in place of the live job's.
    fn is_whole(&self, start: i64) -> bool {
        let Shared { plan, options, .. } = self.shared;
        let Some(Windowing { window, .. }) = &plan.program.windowing else { return true };
        let ends = |start| window.closes_at(start, &plan.program.zone);
        let range = options.times().unwrap_or(i64::MIN..i64::MAX);
        let is_inside = range.start <= ends(start - window.size.as_millis() as i64)
            && ends(start) + window.lateness.as_millis() as i64 <= range.end.min(self.began.as_millisecond());
        let is_cut = options.backfill && plan.writes_to_redis() && !is_inside;
        if is_cut {
            tracing::warn!(
                "the window from {} is left out, since the backfill covers only part of it",
                window.start(start)
            );
        }
        !is_cut
    }

    /// The lanes stand at `positions` once all that has been delivered is acknowledged.
    fn reach(&mut self, positions: Vec<(usize, Position)>) {
        let positions = self.windows.as_mut().map_or(positions, Windows::positions);
        match &mut self.withheld {
            Some(withheld) => positions.into_iter().for_each(|(lane, position)| withheld[lane] = position),
            None => self.reach_now(positions),
        }
    }

    fn reach_now(&self, positions: Vec<(usize, Position)>) {
        self.shared.ledger.borrow_mut().open(positions).acknowledge();
    }

    fn measure(&self, batch: &Batch, output: &Output) {
        let metrics = self.shared.metrics;
        metrics.records_in.inc_by(batch.messages.len() as u64);
        metrics.add_skips(&output.skips);
        if let Some(time) = batch.messages.last().and_then(|message| message.timestamp) {
            metrics.event_time_lag.set(output.now.saturating_sub(time).max(0) as f64 / 1000.0);
        }
    }

    async fn deliver(&mut self, mut output: Output, verdict: &mut Verdict<'_>) -> Result<()> {
        let ticket = self.shared.ledger.borrow_mut().open(Vec::new());
        for (place, inlet) in self.inlets.iter().enumerate() {
            let mut items = std::mem::take(&mut output.outlets[inlet.number]);
            match inlet.role {
                Role::Commands => items.index.retain(|item| !verdict.is_replayed(item.origin)),
                Role::DeadLetters => items = verdict.take_dead_letters(),
                _ => {}
            }
            if !items.index.is_empty() {
                self.held.push((place, items, ticket.share()));
            }
        }
        ticket.acknowledge();
        if self.shared.plan.writes_to_redis() && self.shared.check.borrow().holds_writes() {
            let bytes: usize = self.held.iter().map(|(_, items, _)| items.bytes.len()).sum();
            return if bytes > MAX_HELD_BYTES { self.shared.check.borrow_mut().conclude() } else { Ok(()) };
        }
        for (place, items, ticket) in self.held.drain(..) {
            // A sink that has failed drops the ticket, and the session hears why from its task.
            let _ = self.inlets[place].deliveries.send((items, ticket)).await;
        }
        Ok(())
    }
}
