//! A MongoDB document in Extended JSON, which Debezium sends as text.

use bumpalo::Bump;

use crate::record::format::logical::{self, Counts};
use crate::record::json::{self, scan::Flaws};
use crate::record::value::{Fault, Value, decode_base64};

pub fn document<'a>(text: &'a str, arena: &'a Bump) -> Result<Value<'a>, Fault> {
    match json::parse_with(text, arena, Flaws::Unreadable) {
        Ok(document @ Value::Row(_)) => Ok(plain(document, arena)),
        _ => Err(Fault::new("`after` is text, but not a MongoDB document")),
    }
}

/// With `{"$oid": "65e1"}` and its kin as the values that they stand for.
fn plain<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::Row([("$oid" | "$uuid", id)]) => *id,
        Value::Row([("$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal", Value::Text(number))]) => {
            json::parse_with(number, arena, Flaws::Unreadable).unwrap_or(Value::Text(number))
        }
        Value::Row([("$date", date)]) => match plain(*date, arena) {
            Value::Int(millis) => Counts::Instant(3).value(millis),
            text => text.point_in_time().unwrap_or(logical::OUT_OF_RANGE),
        },
        Value::Row([("$binary", base64), ("$type", subtype)]) => binary(*base64, *subtype, arena).unwrap_or(value),
        Value::Row([("$binary", parts)]) => {
            binary(parts.field("base64"), parts.field("subType"), arena).unwrap_or(value)
        }
        Value::Row(fields) => {
            Value::Row(arena.alloc_slice_fill_iter(fields.iter().map(|(name, value)| (*name, plain(*value, arena)))))
        }
        Value::Array(items) => Value::Array(arena.alloc_slice_fill_iter(items.iter().map(|item| plain(*item, arena)))),
        _ => value,
    }
}

fn binary<'a>(base64: Value<'a>, subtype: Value<'a>, arena: &'a Bump) -> Option<Value<'a>> {
    let Value::Text(base64) = base64 else { return None };
    let bytes = decode_base64(base64).ok()?;
    Some(match bytes[..].try_into() {
        Ok(uuid) if subtype == Value::Text("04") => Value::Text(arena.alloc_str(&logical::uuid(uuid))),
        _ => Value::Bytes(arena.alloc_slice_copy(&bytes)),
    })
}
