//! Gives a decoded value its declared type, as Flink's formats do, but never by dropping digits.

use jiff::tz::TimeZone;

use crate::expr::cast::{cast, each_part};
use crate::json;
use crate::value::{Context, Fault, Type, Value, decode_base64, time};

/// What becomes of a value that does not fit its type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnParseError {
    #[default]
    Fails,
    /// `ignore-parse-errors`. To give the same NULLs as Flink, a timestamp must be spelt as its standard says.
    IsNull { iso_8601: bool },
}

#[inline]
pub fn convert<'a>(
    value: Value<'a>,
    to: &Type,
    on_parse_error: OnParseError,
    cx: Context<'a>,
) -> Result<Value<'a>, Fault> {
    match (value, to, on_parse_error) {
        (Value::Null, ..) | (Value::Text(_), Type::String, _) | (Value::Int(_), Type::BigInt, _) => Ok(value),
        (Value::Int(number), Type::Int, _) if i32::try_from(number).is_ok() => Ok(value),
        (.., OnParseError::Fails) => change(value, to, on_parse_error, cx),
        (Value::Text(text), _, OnParseError::IsNull { iso_8601 }) if !is_standard(text, to, iso_8601) => {
            Ok(Value::Null)
        }
        _ => Ok(change(value, to, on_parse_error, cx).unwrap_or(Value::Null)),
    }
}

fn is_standard(text: &str, to: &Type, iso_8601: bool) -> bool {
    let local = match to {
        Type::Timestamp(_) => Some(text),
        Type::TimestampLtz(_) => text.strip_suffix('Z'),
        Type::Date => return text.len() == "2026-03-01".len() && time::is_sql_spelling(text),
        _ => return true,
    };
    let (separator, shortest) = if iso_8601 { ('T', "14:30".len()) } else { (' ', "14:30:00".len()) };
    let parts = local.and_then(|local| local.split_once(separator));
    parts.is_some_and(|(date, time)| time.len() >= shortest && time::is_sql_spelling(&format!("{date} {time}")))
}

fn change<'a>(value: Value<'a>, to: &Type, on_parse_error: OnParseError, cx: Context<'a>) -> Result<Value<'a>, Fault> {
    match (value, to) {
        // Flink reads Protobuf's timestamp as a row, and Avro's as a number or on the UTC clock.
        (Value::Instant(at, _), Type::Row(_)) => {
            let parts = [("seconds", Value::Int(at.as_second())), ("nanos", Value::Int(at.subsec_nanosecond().into()))];
            change(Value::Row(cx.arena.alloc(parts)), to, on_parse_error, cx)
        }
        (Value::Instant(at, digits), Type::BigInt) => {
            Ok(Value::Int((at.as_nanosecond() / 10i128.pow(9 - u32::from(digits))) as i64))
        }
        (Value::Instant(at, digits), Type::Timestamp(_)) => {
            cast(Value::Timestamp(TimeZone::UTC.to_datetime(at), digits), &Type::Any, to, cx)
        }
        _ if to.is_composite() => each_part(value, to, cx, |part, to| convert(part, to, on_parse_error, cx)),
        // A declared length is not enforced on input.
        _ if to.is_text() && value.is_composite() => Ok(Value::Text(json::to_text(value, json::Style::FlinkField, cx))),
        _ if to.is_text() => value.text(cx).map(Value::Text),
        (Value::Bool(_), _) if to.is_number() => Err(value.is_not("a number")),
        (Value::Text(text), _) if to.is_integer() => {
            cast(Value::Int(text.trim_ascii().parse().map_err(|_| value.is_not("an integer"))?), &Type::Any, to, cx)
        }
        _ if to.is_integer() => cast(Value::Int(value.integer()?), &Type::Any, to, cx),
        (Value::Text(text), Type::Bytes) => Ok(Value::Bytes(cx.arena.alloc_slice_copy(&decode_base64(text)?))),
        (Value::Text(text), Type::Boolean) => cast(Value::Text(text.trim_ascii()), &Type::Any, to, cx),
        _ => match cast(value, &Type::Any, to, cx)? {
            Value::Null => Err(Fault::new(format!("found a number that does not fit in {to}"))),
            converted => Ok(converted),
        },
    }
}
