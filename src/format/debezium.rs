//! The `debezium-json` format: the row after a create, a snapshot's read or an update.

use std::fmt;

use super::{Decoded, Each, Fields, Format, OnParseError, utf8};
use crate::json;
use crate::telemetry::Skip;
use crate::value::{Fault, Record, Value};

const METADATA: &[&str] = &["$op", "$ts_ms", "$source", "$before"];

pub struct Debezium {
    pub on_parse_error: OnParseError,
}

impl fmt::Display for Debezium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("debezium-json")
    }
}

impl Debezium {
    fn read<'a>(&self, payload: &'a [u8], fields: &Fields, record: &mut Record<'a>) -> Decoded {
        if payload.trim_ascii().is_empty() {
            return Ok(Some(Skip::Empty));
        }
        let message = json::parse(utf8(payload)?, record.cx.arena)?;
        let is_wrapped = matches!(message, Value::Row(fields) if fields.iter().any(|(name, _)| *name == "payload"));
        let change = if is_wrapped { message.field("payload") } else { message };
        match (change.field("op"), change.field("after")) {
            _ if change.is_null() => return Ok(Some(Skip::Tombstone)),
            (Value::Text("d" | "t"), _) => return Ok(Some(Skip::Delete)),
            // Flink can't read an update without `before`, and under `ignore-parse-errors` leaves it out.
            (Value::Text("u"), _) if self.on_parse_error != OnParseError::Fails && change.field("before").is_null() => {
                return Ok(Some(Skip::Unparsable));
            }
            (Value::Text("c" | "r" | "u"), after @ Value::Row(_)) => fields.fill(after, self.on_parse_error, record)?,
            _ => {
                return Err(Fault::new("not a Debezium change: expected `op` of c, r, u or d, and the row in `after`"));
            }
        }
        for field in METADATA.iter().filter_map(|name| fields.find(name)) {
            record.slots[field.slot] = change.field(&field.name[1..]);
        }
        Ok(None)
    }
}

impl Format for Debezium {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        match self.read(payload, fields, record) {
            Ok(None) => each(record).map(|()| None),
            Ok(skipped) => Ok(skipped),
            Err(fault) => self.on_parse_error.refuse(fault),
        }
    }

    fn metadata(&self) -> &'static [&'static str] {
        METADATA
    }
}
