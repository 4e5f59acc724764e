//! What a question gives.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde_json::{Map, Value as Json, json};

use crate::hyperloglog::STANDARD_ERROR;

/// None is NULL.
pub type Labels = Vec<Option<String>>;

#[derive(Default)]
pub struct Answer {
    pub subject: String,
    /// On the job's local clock. The end is not part of it.
    pub range: Option<Range<DateTime>>,
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
    /// The union of all the rows, not their sum.
    pub total: u64,
    /// None where that is unknown.
    pub is_complete: Option<bool>,
    /// All records up to this `$timestamp` have been read.
    pub as_of: Option<Timestamp>,
    pub notes: Vec<String>,
    /// The keys that it has read, and their size.
    pub keys: usize,
    pub bytes: usize,
}

#[derive(Clone, Default)]
pub struct Row {
    pub labels: Labels,
    pub times: Option<Range<Timestamp>>,
    pub count: u64,
    /// It is for only a part of its period, or lacks records.
    pub is_partial: bool,
}

impl Answer {
    /// Says why it lacks something.
    pub fn lacks(&mut self, why: &str) {
        self.is_complete = Some(false);
        if !self.notes.iter().any(|note| note == why) {
            self.notes.push(why.into());
        }
    }

    pub fn to_json(&self) -> Json {
        let row = |row: &Row| {
            let [start, end] = [row.times.as_ref().map(|times| times.start), row.times.as_ref().map(|times| times.end)];
            let mut fields = Map::new();
            fields.extend(
                [("start", start), ("end", end)]
                    .map(|(name, time)| (name.into(), json!(time.map(|time| time.to_string())))),
            );
            fields.extend(self.columns.iter().zip(&row.labels).map(|(column, label)| (column.clone(), json!(label))));
            fields.extend([("count".into(), json!(row.count)), ("partial".into(), json!(row.is_partial))]);
            fields
        };
        json!({
            "counter": self.subject,
            "from": self.range.as_ref().map(|range| range.start.to_string()),
            "to": self.range.as_ref().map(|range| range.end.to_string()),
            "total": self.total,
            "standard_error": STANDARD_ERROR,
            "complete": self.is_complete,
            "as_of": self.as_of.map(|time| time.to_string()),
            "notes": self.notes,
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
        })
    }
}
