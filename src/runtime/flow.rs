//! Takes the workers' results in the order they were read, and passes them to the sinks under a ticket.

use super::intake::{Arrival, Intake};
use super::outlets::Inlet;
use super::session::Shared;
use super::verdict::Verdict;
use crate::error::{Error, Result};
use crate::operator::Output;
use crate::source::{Batch, Position};

pub struct Flow<'s> {
    pub shared: &'s Shared<'s>,
    pub inlets: Vec<Inlet>,
}

/// Why no more is read.
pub enum Ending {
    /// All of a bounded input has gone to the sinks.
    Complete,
    Interrupted,
    /// All before the failure has gone to the sinks.
    Failed(Error),
}

impl Flow<'_> {
    /// After `interrupt` it still passes on what has been read. The sinks are told to finish when it returns.
    pub async fn run(mut self, mut intake: Intake, interrupt: impl Future<Output = ()>) -> Ending {
        let mut interrupt = std::pin::pin!(interrupt);
        let mut interrupted = false;
        loop {
            let arrival = tokio::select! {
                biased;
                () = &mut interrupt, if !interrupted => {
                    interrupted = true;
                    intake.arrivals.close();
                    continue;
                }
                arrival = intake.arrivals.recv() => arrival,
            };
            let handled = match arrival {
                Some(Arrival::Batch(result)) => match result.await {
                    Ok((batch, output)) => self.handle(&batch, output).await.map(|()| _ = intake.spent.send(batch)),
                    Err(crash) => Err(crash.into()),
                },
                Some(Arrival::End(Ok(()))) => match self.shared.check.borrow_mut().conclude() {
                    Ok(()) => return Ending::Complete,
                    Err(error) => Err(error),
                },
                Some(Arrival::End(Err(error))) => Err(error),
                None if interrupted => return Ending::Interrupted,
                None => Err(super::crashed("reader")),
            };
            if let Err(error) = handled {
                return Ending::Failed(error);
            }
        }
    }

    async fn handle(&mut self, batch: &Batch, mut output: Output) -> Result<()> {
        self.shared.check.borrow_mut().observe(batch, &self.shared.plan.program)?;
        let mut verdict = Verdict::new(self.shared, batch);
        verdict.settle(&mut output)?;
        self.measure(batch, &output);
        self.deliver(output, batch.positions_before(verdict.end())).await;
        verdict.stop.map_or(Ok(()), |(_, error)| Err(error))
    }

    fn measure(&self, batch: &Batch, output: &Output) {
        let metrics = self.shared.metrics;
        metrics.records_in.inc_by(batch.messages.len() as u64);
        metrics.bytes_in.inc_by(batch.bytes.len() as u64);
        metrics.add_skips(&output.skips);
        if let Some(time) = batch.messages.last().and_then(|message| message.timestamp) {
            metrics.event_time_lag.set(output.now.saturating_sub(time).max(0) as f64 / 1000.0);
        }
    }

    async fn deliver(&self, mut output: Output, positions: Vec<(usize, Position)>) {
        let ticket = self.shared.ledger.borrow_mut().open(positions);
        for inlet in &self.inlets {
            let items = std::mem::take(&mut output.outlets[inlet.number]);
            if !items.index.is_empty() {
                // A sink that has failed drops the ticket, and the session hears why from its task.
                let _ = inlet.deliveries.send((items, ticket.share())).await;
            }
        }
        ticket.acknowledge();
    }
}
