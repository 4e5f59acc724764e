//! Keeps a misspelt field from becoming a silent zero, by looking for each undeclared field in the first records.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::expr::FieldPath;
use crate::format;
use crate::hyperloglog::hash;
use crate::operator::Program;
use crate::progress::Fields;
use crate::source::Batch;
use crate::suggest::distance;
use crate::telemetry::Metrics;
use crate::value::Value;

const RECORDS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(60);
/// A commit's metadata is limited to 4 KiB. Fields past this are checked at every start.
const MAX_REMEMBERED: usize = 128;

/// Past this, a field that looks misspelt is taken to be.
const MAX_HELD_BYTES: usize = 32 << 20;

pub struct FieldCheck {
    all: Vec<FieldPath>,
    /// Not seen yet, each with the nearest spelling that was, and its distance.
    missing: Vec<(FieldPath, Option<(usize, String)>)>,
    records: usize,
    first_record: Option<Instant>,
    /// Of the writes that wait while a field looks misspelt.
    held_bytes: usize,
    metrics: Metrics,
}

fn digest(path: &FieldPath) -> u32 {
    hash(path.join("\0").as_bytes()) as u32
}

impl FieldCheck {
    pub fn new(paths: &[FieldPath], metrics: &Metrics) -> Self {
        let missing = paths.iter().map(|path| (path.clone(), None)).collect();
        Self { all: paths.to_vec(), missing, records: 0, first_record: None, held_bytes: 0, metrics: metrics.clone() }
    }

    /// Leaves out what an earlier run has checked.
    pub fn recall(&mut self, checked: &[u32]) {
        self.missing.retain(|(path, _)| !checked.contains(&digest(path)));
    }

    pub fn status(&self) -> Fields {
        let digests = || self.all.iter().take(MAX_REMEMBERED).map(digest).collect();
        match self.refuse_misspelling() {
            Err(misspelt) => Fields::Suspect(misspelt),
            Ok(()) if self.missing.is_empty() => Fields::Checked(digests()),
            Ok(()) if self.records == 0 => Fields::Unknown,
            Ok(()) => Fields::Awaited(digests()),
        }
    }

    pub fn is_done(&self) -> bool {
        self.missing.is_empty()
    }

    /// Concludes once enough records, time or held writes have gone by.
    pub fn conclude_if_due(&mut self) -> Result<()> {
        let is_overdue = self.first_record.is_some_and(|first| first.elapsed() > PATIENCE);
        if self.records >= RECORDS || is_overdue || self.held_bytes > MAX_HELD_BYTES { self.conclude() } else { Ok(()) }
    }

    pub fn observe(&mut self, batch: &Batch, output_bytes: usize, program: &Program) {
        let format = batch.format.as_ref().unwrap_or(&program.format);
        for payload in batch.messages.iter().filter_map(|message| batch.part(&message.payload)) {
            if self.missing.is_empty() || self.records >= RECORDS {
                break;
            }
            // The workers report whatever is wrong with the message.
            let _ = format::each_row(&**format, payload, &program.zone, &mut |row| self.look_at(row));
        }
        if self.refuse_misspelling().is_err() {
            self.held_bytes += output_bytes;
        }
    }

    fn look_at(&mut self, row: Value<'_>) {
        self.records += 1;
        self.first_record.get_or_insert_with(Instant::now);
        let all = &self.all;
        self.missing.retain_mut(|(path, nearest)| {
            let Some((name, parents)) = path.split_last() else { return false };
            let mut found = false;
            names_at(row, parents, &mut |other| {
                found |= other == name;
                // A job that names both spellings means both.
                let is_named = || {
                    all.iter()
                        .any(|path| path.split_last().is_some_and(|(last, rest)| last == other && rest == parents))
                };
                if let Some(edits) = distance(name, other)
                    && nearest.as_ref().is_none_or(|(least, _)| edits < *least)
                    && !is_named()
                {
                    *nearest = Some((edits, other.to_owned()));
                }
            });
            !found
        });
    }

    pub fn conclude(&mut self) -> Result<()> {
        self.refuse_misspelling()?;
        if self.records == 0 {
            return Ok(());
        }
        for (path, _) in self.missing.drain(..) {
            let name = path.join(".");
            tracing::warn!("the field `{name}` was in none of the first {} records, so it was NULL", self.records);
            self.metrics.unseen_fields.with_label_values(&[name]).set(1);
        }
        Ok(())
    }

    fn refuse_misspelling(&self) -> Result<()> {
        let misspelt = self.missing.iter().find_map(|(path, nearest)| Some((path, &nearest.as_ref()?.1)));
        let Some((path, nearest)) = misspelt else { return Ok(()) };
        Err(Error::job(format!(
            "the field `{}` was in none of the first {} records, but `{}` was; fix the spelling, or declare the field \
             in `schema` if it is meant; the records with that spelling are neither counted nor committed",
            path.join("."),
            self.records,
            nearest.escape_debug()
        )))
    }
}

/// The names in whatever rows `parents` leads to, through any arrays.
fn names_at(value: Value<'_>, parents: &[String], each: &mut dyn FnMut(&str)) {
    match (value, parents.split_first()) {
        (Value::Array(items), _) => items.iter().for_each(|item| names_at(*item, parents, each)),
        (Value::Row(_) | Value::Map(_), Some((parent, rest))) => names_at(value.field(parent), rest, each),
        (Value::Row(fields), None) => fields.iter().for_each(|(name, _)| each(name)),
        (Value::Map(entries), None) => {
            entries.iter().for_each(|(key, _)| {
                if let Value::Text(name) = key {
                    each(name)
                }
            });
        }
        _ => {}
    }
}
