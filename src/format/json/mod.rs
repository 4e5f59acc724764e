//! The `json` format. A message is an object, an array of objects, or several of either.

mod layout;
#[cfg(test)]
mod tests;

use std::fmt;

use super::{Decoded, Each, Fields, Format, OnParseError, utf8};
use crate::json::as_double;
use crate::json::scan::Scanner;
use crate::telemetry::Skip;
use crate::value::{Fault, Record, Value};

#[derive(Debug, Clone, Copy, Default)]
pub struct Json {
    pub fail_on_missing_field: bool,
    pub on_parse_error: OnParseError,
    /// Flink's tree decoder reads a number as a double before a `STRING` field sees it.
    pub respell_numbers: bool,
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("json")
    }
}

impl Json {
    /// Whether the other fields of a record can be passed over.
    #[inline]
    fn needs_only(&self, fields: &Fields) -> bool {
        fields.whole.is_none() && !self.fail_on_missing_field && !self.respell_numbers
    }

    /// Reads the next object into the record's slots.
    fn read<'a>(&self, scanner: &mut Scanner<'a>, fields: &Fields, record: &mut Record<'a>) -> Result<(), Fault> {
        if self.needs_only(fields) {
            scanner.fields(|name| fields.slot_of(name), record.slots)?;
            return fields.convert(self.on_parse_error, record);
        }
        let Value::Row(row) = scanner.value(0)? else { return Err(scanner.expected("an object").into()) };
        let is_missing = |name: &&String| self.fail_on_missing_field && row.iter().all(|(key, _)| key != name);
        if let Some(name) = fields.named().iter().map(|field| &field.name).find(is_missing) {
            return Err(Fault::new(format!("field `{name}` is missing")));
        }
        let respelt = |(name, value): &(&'a str, Value<'a>)| match value {
            Value::Number(text) if fields.find(name).is_some_and(|field| field.ty.is_text()) => {
                (*name, as_double(text))
            }
            _ => (*name, *value),
        };
        let row =
            if self.respell_numbers { record.cx.arena.alloc_slice_fill_iter(row.iter().map(respelt)) } else { row };
        fields.fill(Value::Row(row), self.on_parse_error, record)
    }

    #[inline(never)]
    fn scan<'a>(&self, text: &'a str, fields: &Fields, record: &mut Record<'a>, each: Each<'_, 'a>) -> Decoded {
        let mut scanner = Scanner::new(text, record.cx.arena);
        if text.len() < 8 && matches!(text.trim_ascii(), "{" | "[" | "[{") {
            return self
                .on_parse_error
                .refuse(Fault::new("not valid JSON: only an opening bracket; put an indented file through `jq -c`"));
        }
        let mut found = false;
        loop {
            match scanner.next_object() {
                Ok(true) => {}
                Ok(false) => return Ok((!found).then_some(Skip::Empty)),
                Err(malformed) => return self.on_parse_error.refuse(malformed.into()),
            }
            if std::mem::replace(&mut found, true) {
                fields.clear(record);
            }
            match self.read(&mut scanner, fields, record) {
                Ok(()) => each(record)?,
                Err(fault) => return self.on_parse_error.refuse(fault),
            }
        }
    }
}

impl Format for Json {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        let text = match utf8(payload) {
            Ok(text) => text,
            Err(fault) => return self.on_parse_error.refuse(fault),
        };
        if !self.needs_only(fields) || !layout::read(text, fields, record.slots, record.cx.arena) {
            return self.scan(text, fields, record, each);
        }
        match fields.convert(self.on_parse_error, record) {
            Ok(()) => each(record).map(|()| None),
            Err(fault) => self.on_parse_error.refuse(fault),
        }
    }
}
