//! The events of Canal and Maxwell, which read MySQL's log. Their `$` fields are spelt as Debezium's are.

use bumpalo::Bump;
use regex::Regex;

use super::{Event, one_row};
use crate::record::value::{Fault, Value};
use crate::runtime::telemetry::Skip;

/// What the names of a change's database and table must match.
#[derive(Clone)]
pub struct Included {
    pub database: Option<Regex>,
    pub table: Option<Regex>,
}

fn about<'a>(op: &'a str, sent: Value<'a>, happened: Value<'a>, message: Value<'a>, arena: &'a Bump) -> Value<'a> {
    let source = [("db", message.field("database")), ("table", message.field("table")), ("ts_ms", happened)];
    Value::Row(arena.alloc([("op", Value::Text(op)), ("ts_ms", sent), ("source", Value::Row(arena.alloc(source)))]))
}

pub fn canal<'a>(message: Value<'a>, included: &Included, arena: &'a Bump) -> Result<Event<'a>, Fault> {
    let is_included = |pattern: &Option<Regex>, field| {
        let matches = |pattern: &Regex| matches!(message.field(field), Value::Text(name) if pattern.is_match(name));
        pattern.as_ref().is_none_or(matches)
    };
    let (op, rows) = match (message.field("type"), message.field("data")) {
        (Value::Text(_), _)
            if !is_included(&included.database, "database") || !is_included(&included.table, "table") =>
        {
            return Ok(Event::Skipped(Skip::Filtered));
        }
        (Value::Text("INSERT"), Value::Array(rows)) => ("c", rows),
        (Value::Text("UPDATE"), Value::Array(rows)) => ("u", rows),
        // Alibaba's DTS, for a snapshot.
        (Value::Text("INIT"), Value::Array(rows)) => ("r", rows),
        (Value::Text("DELETE" | "TRUNCATE"), _) => return Ok(Event::Skipped(Skip::Delete)),
        (Value::Text("CREATE" | "QUERY" | "TIDB_WATERMARK"), Value::Null) => return Ok(Event::Skipped(Skip::NoRow)),
        _ if message.field("isDdl") == Value::Bool(true) => return Ok(Event::Skipped(Skip::NoRow)),
        _ => {
            return Err(Fault::new(
                "not a Canal change: expected `type` of INSERT, UPDATE or DELETE, and rows in `data`",
            ));
        }
    };
    if !rows.iter().all(|row| matches!(row, Value::Row(_))) {
        return Err(Fault::new("not a Canal change: `data` holds something that is not a row"));
    }
    Ok(Event::Rows(rows, about(op, message.field("ts"), message.field("es"), message, arena)))
}

pub fn maxwell<'a>(message: Value<'a>, arena: &'a Bump) -> Result<Event<'a>, Fault> {
    let (op, row) = match (message.field("type"), message.field("data")) {
        (Value::Text("insert"), row @ Value::Row(_)) => ("c", row),
        (Value::Text("update"), row @ Value::Row(_)) => ("u", row),
        (Value::Text("bootstrap-insert"), row @ Value::Row(_)) => ("r", row),
        (Value::Text("delete"), _) => return Ok(Event::Skipped(Skip::Delete)),
        (Value::Text("bootstrap-start" | "bootstrap-complete"), _) => return Ok(Event::Skipped(Skip::NoRow)),
        (Value::Text(kind), _) if kind.starts_with("table-") || kind.starts_with("database-") => {
            return Ok(Event::Skipped(Skip::NoRow));
        }
        _ => {
            return Err(Fault::new(
                "not a Maxwell change: expected `type` of insert, update or delete, and a row in `data`",
            ));
        }
    };
    let millis = message.field("ts").integer().map_or(Value::Null, |seconds| Value::Int(seconds.saturating_mul(1000)));
    Ok(one_row(row, about(op, millis, millis, message, arena), arena))
}
