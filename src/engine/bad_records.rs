//! Applies `on-error` and `window.late` to the records of one delivery.

use super::RunningJob;
use crate::coverage::Reason;
use crate::engine::OnError;
use crate::engine::batch::{self, Letters, NO_MESSAGE};
use crate::engine::operator::window::Late;
use crate::engine::operator::{Bad, Output};
use crate::engine::sink::dead_letters::Letter;
use crate::engine::source::Batch;
use crate::progress::Purpose;
use crate::record::value::{Blame, Fault};
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Skip;

pub struct BadRecords<'b> {
    job: &'b RunningJob,
    purpose: &'b Purpose,
    batch: &'b Batch,
    /// The results that are being made were made before.
    repeats_results: bool,
    /// The message at which the job stops, and why.
    pub stop: Option<(usize, Error)>,
    letters: Letters,
    /// The messages that count for nothing, in no order.
    pub left_out: Vec<(u32, Reason)>,
}

impl<'b> BadRecords<'b> {
    pub fn new(job: &'b RunningJob, purpose: &'b Purpose, batch: &'b Batch, repeats_results: bool) -> Self {
        Self { job, purpose, batch, repeats_results, stop: None, letters: Letters::default(), left_out: Vec::new() }
    }

    /// The messages before this one count.
    fn end(&self) -> usize {
        self.stop.as_ref().map_or(self.batch.messages.len(), |(message, _)| *message)
    }

    /// Whether it was dealt with before, and so gets no `foreach` and no dead letter again.
    pub fn is_repeat(&self, origin: u32) -> bool {
        match self.batch.messages.get(origin as usize) {
            Some(message) => message.offset < self.batch.read_of(origin as usize).fresh,
            None => self.repeats_results || *self.purpose != Purpose::Live,
        }
    }

    pub fn take_letters(&mut self) -> Letters {
        let (mut letters, end) = (std::mem::take(&mut self.letters), self.end());
        letters.index.retain(|letter| letter.origin == NO_MESSAGE || (letter.origin as usize) < end);
        letters
    }

    /// Deals with the bad records in `output`, and takes out all that their messages wrote.
    pub fn settle(&mut self, output: &mut Output) -> Result<()> {
        let bad = std::mem::take(&mut output.bad);
        self.left_out.extend(bad.iter().map(|bad| (bad.origin, Reason::Bad)));
        self.apply(self.job.on_error, bad, Skip::BadRecord, output)
    }

    pub fn settle_late(&mut self, messages: &[usize], output: &mut Output) -> Result<()> {
        self.left_out.extend(messages.iter().map(|message| (*message as u32, Reason::Late)));
        let policy = match self.job.program.windowing.as_ref().map(|windowing| windowing.window.late) {
            Some(Late::Fail) => OnError::Fail,
            Some(Late::DeadLetter) => OnError::DeadLetter,
            _ => {
                if let Some(first) = messages.first() {
                    tracing::warn!("dropping late records, from {}; see `window.lateness`", self.place(*first as u32));
                }
                output.skips[Skip::Late] += messages.len() as u64;
                return Ok(());
            }
        };
        let fault = || Fault::new("it is late: its window has passed");
        let late = |message: &usize| Bad { origin: *message as u32, fault: fault(), result: Vec::new() };
        self.apply(policy, messages.iter().map(late).collect(), Skip::Late, output)
    }

    fn apply(&mut self, policy: OnError, mut bad: Vec<Bad>, reason: Skip, output: &mut Output) -> Result<()> {
        if bad.is_empty() {
            return Ok(());
        }
        bad.sort_by_key(|bad| bad.origin);
        bad.dedup_by(|a, b| a.origin == b.origin && a.origin != NO_MESSAGE);
        for bad in &bad {
            if bad.origin != NO_MESSAGE && bad.origin as usize >= self.end() {
                continue;
            }
            match self.purpose {
                _ if bad.fault.blame() == Blame::Job => return Err(Error::runtime(bad.fault.to_string())),
                Purpose::Live if !self.is_repeat(bad.origin) => {
                    output.skips[reason] += u64::from(self.judge(bad, policy, reason)?)
                }
                Purpose::Repair { .. } => self.report_if_lost(bad),
                _ => {}
            }
        }
        let end = self.end();
        let is_good = |origin: u32| bad.binary_search_by_key(&origin, |bad| bad.origin).is_err();
        output.retain(|origin| origin == NO_MESSAGE || (origin as usize) < end && is_good(origin));
        Ok(())
    }

    /// A record that this same job skipped the first time was never counted, and so is not lost.
    fn report_if_lost(&self, bad: &Bad) {
        let message = self.batch.messages.get(bad.origin as usize);
        let is_from_before_an_edit =
            message.is_some_and(|message| message.offset < self.batch.read_of(bad.origin as usize).edited);
        if is_from_before_an_edit || self.job.on_error == OnError::Fail {
            let place = self.place(bad.origin);
            tracing::error!("{place} is lost, since today's job can't read it to replay it: {}", bad.fault);
            self.job.metrics.records_lost.inc();
        }
    }

    /// Whether it is skipped.
    fn judge(&mut self, bad: &Bad, policy: OnError, reason: Skip) -> Result<bool> {
        let Bad { origin, fault, .. } = bad;
        let place = self.place(*origin);
        self.job.metrics.bad_records.inc();
        match policy {
            OnError::Skip => tracing::warn!("skipped a bad record at {place}: {fault}"),
            OnError::DeadLetter => {
                tracing::warn!("a dead letter for {place}: {fault}");
                self.write_letter(bad);
            }
            OnError::Fail => {
                let ways_on = match reason {
                    Skip::Late => "raise `window.lateness`, or set `window.late` to `drop` or `dead-letter`",
                    _ => "change the job to accept it, or set `on-error` to `skip` or `dead-letter`",
                };
                let error = Error::bad_record(format!(
                    "bad record at {place}: {fault}\n  nothing from it on is committed; {ways_on}"
                ));
                if *origin == NO_MESSAGE {
                    return Err(error);
                }
                self.stop = Some((*origin as usize, error));
            }
        }
        Ok(policy != OnError::Fail)
    }

    fn place(&self, origin: u32) -> String {
        match self.batch.messages.get(origin as usize) {
            Some(message) => self.batch.read_of(origin as usize).partition.at(message.offset),
            None => "a result of the pipeline".into(),
        }
    }

    fn write_letter(&mut self, bad: &Bad) {
        let batch = self.batch;
        let message = batch.messages.get(bad.origin as usize);
        let payload = message
            .map(|message| self.job.program.decoder.format.original(batch.part(&message.payload).unwrap_or_default()));
        let letter = Letter {
            job: &self.job.name,
            place: message.map(|message| (&batch.read_of(bad.origin as usize).partition, message)),
            cause: &bad.fault.to_string(),
            payload: payload.as_deref().unwrap_or(&bad.result),
            key: message.and_then(|message| batch.part(&message.key)),
            headers: message.and_then(|message| batch.part(&message.headers)),
        };
        self.letters.push(bad.origin, batch::Letter, |bytes| letter.pack(bytes));
    }
}
