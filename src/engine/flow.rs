//! Carries out a pass's deliveries in order: through the operators with state, and on to the sinks under a ticket.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::bad_records::BadRecords;
use super::orders::{Closing, Order, Orders};
use super::outlets::{Outlets, Ticket};
use super::sifter::{Sifted, Sifter};
use super::stages::Stages;
use super::summary::Summarizer;
use super::workers::Processed;
use super::{Inputs, Observed, RunningJob};
use crate::engine::batch::Addends;
use crate::engine::operator::Output;
use crate::engine::sink::Urgency;
use crate::engine::source::Batch;
use crate::progress::totals::Trail;
use crate::progress::{Delivery, Event, PassId, Position, Purpose, Read, ReadId, Results, Summary, TicketId, Window};
use crate::runtime::error::Error;

pub struct Flow {
    pub job: Arc<RunningJob>,
    pub pass: PassId,
    pub sifter: Arc<Sifter>,
    pub stages: Stages,
    pub outlets: Outlets,
    pub inputs: Inputs,
    /// The latest `$timestamp` so far, which is about when a window that closes now was first written.
    pub latest_arrival: i64,
    /// For each sink with totals.
    pub trails: Vec<Trail>,
}

/// Why the pass can deliver no more.
enum Halt {
    /// With where the reads stand without the record.
    BadRecord(Error, Vec<(ReadId, Position)>),
    TooOld,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::BadRecord(error, Vec::new())
    }
}

impl Flow {
    pub async fn run(mut self, mut orders: Orders) {
        let mut batches = BTreeMap::new();
        let mut has_halted = false;
        while let Some(order) = orders.next().await {
            match order {
                Order::Keep(id, processed) => _ = batches.insert(id, processed),
                Order::Drop(id) => {
                    if let Some(Processed { batch, spent: Some(spent), .. }) = batches.remove(&id).map(|kept| *kept) {
                        let _ = spent.try_send(batch);
                    }
                }
                Order::Flush => self.outlets.flush().await,
                Order::Admit(permit) => drop(permit),
                Order::Deliver(..) | Order::Close(..) if has_halted => {}
                Order::Deliver(id, delivery) => {
                    let summaries = Arc::default();
                    let ticket = self.ticket(id, Arc::clone(&summaries));
                    let processed = batches.get_mut(&delivery.batch).expect("a batch is kept until it is dropped");
                    let outcome = self.deliver(processed, &delivery, &ticket, &summaries).await;
                    has_halted = self.conclude(id, ticket, outcome);
                }
                Order::Close(first) => {
                    let closings = orders.closings_from(first, self.stages.most_windows_at_once());
                    has_halted = self.close(&closings).await;
                }
            }
        }
    }

    /// The summaries are known before it can be due.
    fn ticket(&self, ticket: TicketId, summaries: Arc<OnceLock<Vec<Summary>>>) -> Ticket {
        let (inputs, pass) = (self.inputs.clone(), self.pass);
        let summaries = move || summaries.get().cloned().unwrap_or_default();
        Ticket::new(move || inputs.tell(Event::Acknowledged { pass, ticket, summaries: summaries() }))
    }

    /// True where the pass has halted.
    fn conclude(&self, id: TicketId, ticket: Ticket, outcome: Result<(), Halt>) -> bool {
        let has_halted = outcome.is_err();
        match outcome {
            Ok(()) => {}
            // The machine must know how little the ticket stands for before it hears of it.
            Err(Halt::BadRecord(error, before)) => {
                self.inputs.tell(Event::BadRecord { pass: self.pass, ticket: id, before, error });
            }
            Err(Halt::TooOld) => {
                self.inputs.tell(Event::TooOld { pass: self.pass });
                return true;
            }
        }
        ticket.acknowledge();
        has_halted
    }

    async fn deliver(
        &mut self,
        processed: &mut Processed,
        delivery: &Delivery,
        ticket: &Ticket,
        told: &OnceLock<Vec<Summary>>,
    ) -> Result<(), Halt> {
        if self.stages.is_satisfied {
            return Ok(());
        }
        let (job, sifter) = (Arc::clone(&self.job), Arc::clone(&self.sifter));
        let Processed { batch, output, sifted, addends, times, summaries, payload_bytes, .. } = processed;
        let mut output = match delivery.messages.len() == batch.messages.len() {
            true => std::mem::replace(output, Output::new(Default::default(), 0)),
            false => output.take_messages(&delivery.messages),
        };
        // An earlier delivery has taken the whole output, which happens only to a batch with no messages.
        if output.records.len() < job.program.stages.len() {
            return Ok(());
        }
        self.leave_out(&delivery.left_out, &mut output);
        let mut bad = BadRecords::new(&job, sifter.purpose(), batch, false);
        bad.settle(&mut output)?;
        bad.settle_late(&delivery.late, &mut output)?;
        for stage in 0..job.program.stages.len() {
            self.stages.feed(stage, &mut output).await?;
            bad.settle(&mut output)?;
        }
        let counted = delivery.messages.start..bad.stop.as_ref().map_or(delivery.messages.end, |(message, _)| *message);
        if !job.program.stages.is_empty() {
            bad.left_out.sort_by_key(|(message, _)| *message);
            bad.left_out.dedup_by_key(|(message, _)| *message);
            let mut summarizer = Summarizer::new(&job, batch, output.now);
            let notes = summarizer.notes_by_window(&counted, times, &bad.left_out);
            *summaries = summarizer.summarize(&counted, &notes);
        }
        // A record that stops the job is the first of its batch.
        let summaries = told.get_or_init(|| if counted.is_empty() { Vec::new() } else { std::mem::take(summaries) });
        let addends = addends.take().unwrap_or_else(|| sifter.addends(&mut output, batch, summaries));
        self.send_totals(addends, batch, summaries, batch.urgency(output.now), ticket).await;
        self.measure(batch, delivery, std::mem::take(payload_bytes), &output);
        let sifted = sifted.take();
        self.send(output, sifted, batch, None, &mut bad, ticket).await?;
        if self.stages.is_satisfied {
            self.inputs.tell(Event::Satisfied { pass: self.pass });
            return Ok(());
        }
        bad.stop.map_or(Ok(()), |(message, error)| Err(Halt::BadRecord(error, batch.positions_before(message))))
    }

    async fn send_totals(
        &mut self,
        all: Vec<Addends>,
        batch: &Batch,
        summaries: &[Summary],
        urgency: Urgency,
        ticket: &Ticket,
    ) {
        self.trails.resize_with(all.len(), Trail::default);
        for (sink, mut addends) in all.into_iter().enumerate() {
            let (job, cut) = (&self.job.definitions[sink].job, self.job.program.bounds.times_digest());
            let input = |read: &Read| batch.input_of(job, read).cut_to(cut);
            addends.claim(&mut self.trails[sink], (batch, summaries), &self.job.counters, input);
            self.outlets.totals[sink].send_as(urgency, addends, ticket).await;
        }
    }

    fn leave_out(&self, left_out: &[(usize, i64)], output: &mut Output) {
        if left_out.is_empty() {
            return;
        }
        let left_out: HashSet<_> = left_out.iter().collect();
        for (_, records) in self.job.program.stages.iter().zip(&mut output.records).filter(|(stage, _)| stage.is_entry)
        {
            records.index.retain(|row| !left_out.contains(&(row.origin as usize, row.tag.window)));
        }
    }

    fn measure(&mut self, batch: &Batch, delivery: &Delivery, payload_bytes: u64, output: &Output) {
        let metrics = &self.job.metrics;
        let messages = &batch.messages[delivery.messages.clone()];
        let arrival = messages.last().and_then(|message| message.timestamp);
        self.latest_arrival = self.latest_arrival.max(arrival.unwrap_or(i64::MIN));
        match self.sifter.purpose() {
            Purpose::Live => {
                metrics.records_in.inc_by(messages.len() as u64);
                metrics.bytes_in.inc_by(payload_bytes);
                if let Some(arrival) = arrival {
                    metrics.event_time_lag.set(output.now.saturating_sub(arrival).max(0) as f64 / 1000.0);
                }
            }
            Purpose::Repair { .. } => metrics.repaired_records.inc_by(messages.len() as u64),
            Purpose::FindLiving { .. } | Purpose::TraceLives => {}
        }
    }

    /// True where the pass has halted.
    async fn close(&mut self, closings: &[Closing]) -> bool {
        let windows = Vec::from_iter(closings.iter().map(|closing| closing.window.map_or(0, |window| window.id)));
        let outputs = match self.stages.close(&windows).await {
            Ok(outputs) => outputs,
            Err(error) => {
                // The ledger is cut at the first, so none of these windows is committed.
                let first = closings[0].ticket;
                return self.conclude(first, self.ticket(first, Arc::default()), Err(error.into()));
            }
        };
        for (&Closing { ticket: id, window, results }, output) in closings.iter().zip(outputs) {
            let ticket = self.ticket(id, Arc::default());
            let outcome = self.send_results(window, results, output, &ticket).await;
            if self.conclude(id, ticket, outcome) {
                return true;
            }
        }
        false
    }

    async fn send_results(
        &mut self,
        window: Option<Window>,
        results: Results,
        mut output: Output,
        ticket: &Ticket,
    ) -> Result<(), Halt> {
        let (job, sifter, nothing) = (Arc::clone(&self.job), Arc::clone(&self.sifter), Batch::default());
        let mut bad = BadRecords::new(&job, sifter.purpose(), &nothing, results != Results::Write);
        bad.settle(&mut output)?;
        if results == Results::Discard {
            return Ok(());
        }
        let closed_at = window.map(|window| window.ends.max(self.latest_arrival));
        self.send(output, None, &nothing, closed_at, &mut bad, ticket).await
    }

    /// `sifted` is there where a worker has made the elements ready already.
    async fn send(
        &self,
        mut output: Output,
        sifted: Option<Sifted>,
        batch: &Batch,
        closed_at: Option<i64>,
        bad: &mut BadRecords<'_>,
        ticket: &Ticket,
    ) -> Result<(), Halt> {
        if self.sifter.is_live() {
            self.job.metrics.add_skips(&output.skips, &self.job.counter_labels);
        }
        if let Some(observe) = &self.job.observer {
            for (row, bytes) in output.elements.iter().flat_map(|elements| elements.iter()) {
                let (key, element) = row.tag.split(bytes);
                let counter = &self.job.counters[usize::from(row.tag.counter)];
                observe(&Observed { key, element, counter, batch, message: row.origin as usize });
                self.job.metrics.records_out.inc();
            }
        }
        let Sifted::Elements(grouped) = sifted.unwrap_or_else(|| self.sifter.select(&mut output, batch, closed_at))
        else {
            return Err(Halt::TooOld);
        };
        let urgency = batch.urgency(output.now);
        for (outlet, mut commands) in self.outlets.commands.iter().zip(output.commands) {
            commands.index.retain(|command| !bad.is_repeat(command.origin));
            outlet.send(commands, ticket).await;
        }
        for (outlet, grouped) in self.outlets.counters.iter().zip(grouped) {
            outlet.send_as(urgency, grouped, ticket).await;
        }
        for (outlet, lines) in self.outlets.displays.iter().zip(output.lines) {
            outlet.send(lines, ticket).await;
        }
        if let Some(outlet) = &self.outlets.dead_letters {
            outlet.send(bad.take_letters(), ticket).await;
        }
        Ok(())
    }
}
