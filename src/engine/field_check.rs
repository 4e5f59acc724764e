//! Keeps a job that does not fit its input from becoming a silent zero. In a new job's first records, it looks for each
//! field that the job reads, and for a sound time from each number that it takes as one.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;

use crate::engine::operator::Program;
use crate::engine::source::Batch;
use crate::progress::FieldStatus;
use crate::record::expr::{Epoch, FieldPath};
use crate::record::format::names::{Names, StandIn, entries, is_json_with};
use crate::record::value::{Context, Value};
use crate::runtime::error::{Error, Result};
use crate::runtime::hash::hash;
use crate::runtime::telemetry::Metrics;

const RECORDS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(60);
/// A commit's metadata is limited to 4 KiB. Fields past this are checked at every start.
const MAX_REMEMBERED: usize = 128;

/// A whole record can take a hundred times its message's size.
const MAX_SURVEYED_BYTES: usize = 512 << 10;
/// Past this, a field that looks misspelt is taken to be.
const MAX_HELD_BYTES: usize = 32 << 20;

pub struct FieldCheck {
    /// Of all the fields, and of the times that are settled.
    digests: Vec<u32>,
    missing: Vec<Missing>,
    /// Those that have had no sound time yet.
    epochs: Vec<Arc<Epoch>>,
    records: usize,
    first_record: Option<Instant>,
    /// Of the batches that wait while the job looks wrong.
    held_bytes: usize,
    metrics: Metrics,
}

/// A field that no record has had yet.
struct Missing {
    path: FieldPath,
    /// The surest that a record has had.
    stand_in: Option<StandIn>,
}

fn digest(path: &FieldPath) -> u32 {
    hash(path.join("\0").as_bytes()) as u32
}

impl FieldCheck {
    pub fn new(paths: &[FieldPath], epochs: &[Arc<Epoch>], metrics: &Metrics) -> Self {
        Self {
            digests: paths.iter().map(digest).collect(),
            missing: paths.iter().map(|path| Missing { path: path.clone(), stand_in: None }).collect(),
            epochs: epochs.to_vec(),
            records: 0,
            first_record: None,
            held_bytes: 0,
            metrics: metrics.clone(),
        }
    }

    /// Leaves out what an earlier run has checked.
    pub fn recall(&mut self, checked: &[u32]) {
        let is_checked = |digest: u32| checked.contains(&digest) || checked.contains(&(digest & u32::from(u16::MAX)));
        self.missing.retain(|missing| !is_checked(digest(&missing.path)));
        for epoch in self.epochs.iter().filter(|epoch| is_checked(epoch.digest())) {
            epoch.trust();
        }
        self.settle_epochs();
    }

    fn settle_epochs(&mut self) {
        let settled = self.epochs.extract_if(.., |epoch| epoch.is_sound());
        self.digests.extend(settled.map(|epoch| epoch.digest()));
    }

    pub fn status(&self) -> FieldStatus {
        let digests = || self.digests.iter().take(MAX_REMEMBERED).copied().collect();
        match self.refuse_misfit() {
            Err(misfit) => FieldStatus::Suspect(misfit),
            Ok(()) if self.missing.is_empty() => FieldStatus::Checked(digests()),
            Ok(()) if self.records == 0 => FieldStatus::Unknown,
            Ok(()) => FieldStatus::Awaited(digests()),
        }
    }

    pub fn is_done(&self) -> bool {
        self.missing.is_empty() && self.epochs.is_empty()
    }

    /// Concludes once enough records, time or held writes have gone by.
    pub fn conclude_if_due(&mut self) -> Result<()> {
        let is_overdue = self.first_record.is_some_and(|first| first.elapsed() > PATIENCE);
        if self.records >= RECORDS || is_overdue || self.held_bytes > MAX_HELD_BYTES { self.conclude() } else { Ok(()) }
    }

    pub fn observe(&mut self, batch: &Batch, output_bytes: usize, program: &Program) {
        let (whole, named) = (LazyCell::new(|| program.fields.survey()), LazyCell::new(|| program.fields.glance()));
        let mut arena = Bump::new();
        self.settle_epochs();
        for (index, message) in batch.messages.iter().enumerate() {
            if self.is_done() || self.records >= RECORDS {
                break;
            }
            arena.reset();
            let cx = Context { arena: &arena, zone: &program.zone };
            let partition = &batch.read_of(index).partition;
            let is_large = message.payload.as_ref().is_some_and(|payload| payload.len() > MAX_SURVEYED_BYTES);
            let survey = if is_large { &*named } else { &*whole };
            program
                .decoder
                .survey(batch, message, partition, survey, cx, &mut |row| self.look_at(row, program.fields.names()));
        }
        if self.refuse_misfit().is_err() {
            self.held_bytes += output_bytes + batch.bytes.len();
        }
    }

    fn look_at(&mut self, row: Value<'_>, names: &Names) {
        self.records += 1;
        self.first_record.get_or_insert_with(Instant::now);
        self.missing.retain_mut(|missing| !missing.is_in(row, names));
    }

    pub fn conclude(&mut self) -> Result<()> {
        self.refuse_misfit()?;
        if self.records == 0 {
            return Ok(());
        }
        for Missing { path, .. } in self.missing.drain(..) {
            let name = path.join(".");
            tracing::warn!("the field `{name}` was in none of the first {} records, so it was NULL", self.records);
            self.metrics.unseen_fields.with_label_values(&[name]).set(1);
        }
        // From here on a wrong time is logged. These are checked again at the next start.
        for epoch in self.epochs.drain(..) {
            epoch.trust();
        }
        Ok(())
    }

    fn refuse_misfit(&self) -> Result<()> {
        let misplaced = self.missing.iter().find_map(|missing| {
            let (path, stand_in) = (missing.path.join("."), missing.stand_in.as_ref()?);
            Some(format!("the field `{path}` is in none of the first {} records, but one {stand_in}", self.records))
        });
        match misplaced.or_else(|| self.epochs.iter().find_map(|epoch| epoch.mistake())) {
            Some(misfit) => Err(Error::job(format!("{misfit}\n  these records are neither counted nor committed"))),
            None => Ok(()),
        }
    }
}

impl Missing {
    /// Where it is not, notes what may stand in for it.
    fn is_in(&mut self, record: Value<'_>, names: &Names) -> bool {
        let Some((name, parents)) = self.path.split_last() else { return true };
        let Some(names) = names.at(parents) else { return true };
        let mut is_found = false;
        each_at(record, parents, &mut |row| {
            is_found |= entries(row).any(|(other, _)| other == name) || !row.field(name).is_null();
            let stand_in = match row {
                _ if is_found => None,
                Value::Text(text) if is_json_with(text, name) => {
                    Some(StandIn::InJsonText { parent: parents.join("."), name: name.clone() })
                }
                _ => names.stand_in(name, row),
            };
            self.stand_in = self.stand_in.take().into_iter().chain(stand_in).min();
        });
        is_found
    }
}

/// Whatever `path` leads to, through any arrays.
fn each_at(value: Value<'_>, path: &[String], each: &mut dyn FnMut(Value<'_>)) {
    match (value, path.split_first()) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => items.iter().for_each(|item| each_at(*item, path, each)),
        (_, Some((first, rest))) => each_at(value.field(first), rest, each),
        (_, None) => each(value),
    }
}
