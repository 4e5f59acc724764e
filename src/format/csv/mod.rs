//! The `csv` format.

mod cells;
mod header;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use cells::Broken;
pub use cells::Dialect;

use super::{Decoded, Each, Fields, Fitted, Format, OnParseError, utf8};
use crate::telemetry::Skip;
use crate::value::{Context, Fault, Record, Type, Value};

#[derive(Clone)]
pub struct Csv {
    pub dialect: Dialect,
    /// Otherwise a file's own rows decide it.
    pub is_delimiter_given: bool,
    pub columns: Vec<(String, Type)>,
    /// By `csv.columns`, which a header does not override.
    pub are_columns_given: bool,
    pub null_literal: Option<String>,
    pub element_delimiter: String,
    pub on_parse_error: OnParseError,
    /// Of the file being read. Files that were joined end to end repeat it.
    pub header: Option<String>,
}

impl fmt::Display for Csv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("csv")
    }
}

impl Csv {
    fn value<'a>(&self, cell: &'a str, ty: &'a Type, cx: Context<'a>) -> Value<'a> {
        let parts = || cell.split(&self.element_delimiter).filter(|_| !cell.is_empty());
        match ty {
            _ if self.null_literal.as_deref() == Some(cell) => Value::Null,
            Type::Any if cell.is_empty() => Value::Null,
            Type::Array(element) => Value::Array(
                ArenaVec::from_iter_in(parts().map(|part| self.value(part, element, cx)), cx.arena).into_bump_slice(),
            ),
            Type::Row(fields) => {
                let fields =
                    fields.iter().zip(parts()).map(|((name, ty), part)| (name.as_str(), self.value(part, ty, cx)));
                Value::Row(ArenaVec::from_iter_in(fields, cx.arena).into_bump_slice())
            }
            _ => Value::Text(cell),
        }
    }

    /// False for a row of a file that has nothing in any cell.
    fn read<'a>(&'a self, text: &mut &'a str, fields: &Fields, record: &mut Record<'a>) -> Result<bool, Fault> {
        let cx = record.cx;
        let mut row = ArenaVec::with_capacity_in(self.columns.len(), cx.arena);
        let (mut cells, mut filled) = (0, 0);
        let split = self.dialect.row(text, |cell| {
            let cell = match cell {
                Cow::Borrowed(cell) => cell,
                Cow::Owned(cell) => cx.arena.alloc_str(&cell),
            };
            let column = self.columns.get(cells).filter(|(name, _)| !name.is_empty());
            row.extend(column.map(|(name, ty)| (name.as_str(), self.value(cell, ty, cx))));
            cells += 1;
            filled = if cell.trim_ascii().is_empty() { filled } else { cells };
        });
        split.map_err(|broken| match broken {
            Broken::OpenQuote => Fault::new("a quote is not closed"),
            Broken::TextAfterQuote => Fault::new("a quoted cell is followed by more text; double any quote inside it"),
        })?;
        if filled == 0 && self.header.is_some() {
            return Ok(false);
        }
        let columns = self.columns.len();
        // Spreadsheets pad rows with empty cells.
        let surplus = if self.header.is_some() { filled > columns } else { cells > columns };
        if surplus
            || cells < self.columns.iter().rposition(|(name, _)| !name.is_empty()).map_or(0, |last| last + 1)
                && self.on_parse_error == OnParseError::Fails
        {
            return Err(Fault::new(format!(
                "the row has {cells} cells for {columns} columns; check `csv.field-delimiter` and `csv.columns`"
            )));
        }
        let has_empty_cell = row.iter().any(|(_, value)| *value == Value::Text(""));
        fields.fill(Value::Row(row.into_bump_slice()), self.on_parse_error, record).map(|()| true).map_err(|fault| {
            match has_empty_cell {
                true => Fault::new(format!("{fault}; if an empty cell means NULL, set `csv.null-literal: ''`")),
                false => fault,
            }
        })
    }
}

impl Format for Csv {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        let mut text = match utf8(payload) {
            Ok(text) if Some(text) == self.header.as_deref() => "",
            Ok(text) => text,
            Err(fault) => return self.on_parse_error.refuse(fault),
        };
        let mut found = false;
        while self.dialect.find_row(&mut text) {
            match self.read(&mut text, fields, record) {
                Ok(true) => found = each(record).map(|()| true)?,
                Ok(false) => {}
                Err(fault) => return self.on_parse_error.refuse(fault),
            }
        }
        Ok((!found).then_some(Skip::Empty))
    }

    fn sample_lines(&self) -> usize {
        header::SAMPLE_LINES
    }

    fn fit_to_file(&self, sample: &[u8]) -> Result<Option<Fitted>, String> {
        let text = sample.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if text.len() < sample.len() && !text.contains(['\n', '\r']) {
            return Err("it is not UTF-8 text; save it as UTF-8".into());
        }
        let (csv, skipped) = header::fit(self, text)?;
        Ok(Some((Arc::new(csv), skipped)))
    }

    fn continues(&self, line: &[u8], open: &mut bool) -> bool {
        let may_quote =
            *open || self.dialect.quote.is_some_and(|quote| !quote.is_ascii() || line.contains(&(quote as u8)));
        *open = may_quote && self.dialect.stays_open(&String::from_utf8_lossy(line), *open);
        *open
    }
}
