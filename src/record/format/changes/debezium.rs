//! Debezium's events.

use bumpalo::Bump;

use super::{Event, mongo, one_row};
use crate::record::format::connect;
use crate::record::format::names::entries;
use crate::record::value::{Fault, Value};
use crate::runtime::telemetry::Skip;

/// What Debezium writes for a large Postgres value that an update left alone.
const PLACEHOLDER: Value<'static> = Value::Text("__debezium_unavailable_value");

pub fn event<'a>(message: Value<'a>, arena: &'a Bump) -> Result<Event<'a>, Fault> {
    let is_wrapped = entries(message).any(|(name, _)| name == "payload") && message.field("op").is_null();
    let change =
        connect::payload(message, arena).unwrap_or(if is_wrapped { message.field("payload") } else { message });
    let row = match (change.field("op"), change.field("after")) {
        _ if change.is_null() => return Ok(Event::Skipped(Skip::Tombstone)),
        (Value::Text("d" | "t"), _) => return Ok(Event::Skipped(Skip::Delete)),
        (Value::Text("c" | "r" | "u"), Value::Row(fields)) => without_placeholders(fields, arena),
        (Value::Text("c" | "r" | "u"), Value::Text(document)) => mongo::document(document, arena)?,
        (Value::Text("u"), Value::Null) => {
            return Err(Fault::new(
                "the update has no row in `after`; for MongoDB, set the connector's \
                 capture.mode=change_streams_update_full",
            ));
        }
        _ if is_about_no_row(change) => return Ok(Event::Skipped(Skip::NoRow)),
        (_, Value::Null) if matches!(change, Value::Row(_)) && change.field("source").field("connector").is_null() => {
            return Err(Fault::new(
                "not a Debezium change: it has no row in `after`; if a transform has flattened it, set `format: json`",
            ));
        }
        _ => return Err(Fault::new("not a Debezium change: expected `op` of c, r, u or d, and the row in `after`")),
    };
    Ok(one_row(row, change, arena))
}

/// A logical message, a heartbeat, a transaction's bounds, or a change of schema.
fn is_about_no_row(change: Value<'_>) -> bool {
    let has = |name| !change.field(name).is_null();
    change.field("op") == Value::Text("m")
        || matches!(change, Value::Row([("ts_ms", _)]))
        || matches!(change.field("status"), Value::Text("BEGIN" | "END"))
            && entries(change).any(|(name, _)| name == "event_count")
        || has("source") && (has("ddl") || has("tableChanges"))
}

fn without_placeholders<'a>(fields: &'a [(&'a str, Value<'a>)], arena: &'a Bump) -> Value<'a> {
    const MISSING: Value<'static> =
        Value::Unreadable("Debezium sent a placeholder for a value that did not change; set REPLICA IDENTITY FULL");
    if fields.iter().all(|(_, value)| *value != PLACEHOLDER) {
        return Value::Row(fields);
    }
    let fields = fields.iter().map(|(name, value)| (*name, if *value == PLACEHOLDER { MISSING } else { *value }));
    Value::Row(arena.alloc_slice_fill_iter(fields))
}
