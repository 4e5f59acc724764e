//! `CAST`: which conversions exist, and what they give.

use crate::record::value::decimal::Decimal;
use crate::record::value::number::Number;
use crate::record::value::{Context, Fault, Type, Value, time};

pub fn is_possible(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        _ if from.is_open() || to.is_text() || from == to => true,
        (Array(from), Array(to)) => is_possible(from, to),
        (Map(key, value), Map(to_key, to_value)) => is_possible(key, to_key) && is_possible(value, to_value),
        (Row(from), Row(to)) => from.len() == to.len() && from.iter().zip(to).all(|(a, b)| is_possible(&a.1, &b.1)),
        _ if from.is_text() => !to.is_composite(),
        (Boolean, other) | (other, Boolean) => other.is_number(),
        (Date, Time(_)) | (Time(_), Date) => false,
        _ => from.is_number() && to.is_number() || from.is_temporal() && to.is_temporal(),
    }
}

/// `from` matters to rows alone: declared ones convert by position, as in Flink, and others by name.
pub fn cast<'a>(value: Value<'a>, from: &Type, to: &Type, cx: Context<'a>) -> Result<Value<'a>, Fault> {
    if value.is_null() {
        return Ok(value);
    }
    Ok(match *to {
        Type::Any | Type::Null | Type::Months | Type::Millis => value,
        Type::Boolean => Value::Bool(to_boolean(value)?),
        Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt => Value::Int(to_integer(value, to)?),
        Type::Decimal(precision, scale) => {
            let decimal = to_decimal(value, scale, cx)?.filter(|decimal| decimal.precision() <= precision);
            decimal.map_or(Value::Null, Value::Decimal)
        }
        Type::Float => Value::Float(to_double(value)? as f32),
        Type::Double => Value::Double(to_double(value)?),
        Type::String => Value::Text(to_text(value, cx)?),
        Type::Varchar(length) => Value::Text(cut(to_text(value, cx)?, length)),
        Type::Char(length) => {
            let text = cut(to_text(value, cx)?, length);
            let padding = std::iter::repeat_n(' ', length as usize - text.chars().count());
            Value::Text(cx.collect_text(text.chars().chain(padding)))
        }
        Type::Bytes => match value {
            Value::Bytes(_) => value,
            _ => Value::Bytes(value.text(cx)?.as_bytes()),
        },
        Type::Date if let Some(first_day) = time::start_of_period(value).filter(|_| from.is_text()) => first_day,
        Type::Date => Value::Date(value.local(cx.zone)?.date()),
        Type::Time(precision) => Value::Time(time::truncate(to_time_of_day(value, cx)?, precision), precision),
        Type::Timestamp(precision) => {
            let local = on_a_date(value).local(cx.zone)?;
            Value::Timestamp(local.date().to_datetime(time::truncate(local.time(), precision)), precision)
        }
        Type::TimestampLtz(precision) => {
            Value::Instant(time::truncate_instant(on_a_date(value).instant(cx.zone)?, precision)?, precision)
        }
        Type::Array(_) | Type::Map(..) | Type::Row(_) => match (value, from, to) {
            (Value::Row(values), Type::Row(from), Type::Row(to)) => {
                Value::Row(cx.try_collect(values.iter().zip(from).zip(to).map(|((value, from), to)| {
                    Ok((&*cx.arena.alloc_str(&to.0), cast(value.1, &from.1, &to.1, cx)?))
                }))?)
            }
            (_, Type::Array(from) | Type::Map(_, from), _) => each_part(value, to, cx, |v, to| cast(v, from, to, cx))?,
            _ => each_part(value, to, cx, |part, to| cast(part, &Type::Any, to, cx))?,
        },
    })
}

/// Builds an array, map or row of the type `to`, converting each part. A row's fields are found by name.
pub fn each_part<'a>(
    value: Value<'a>,
    to: &Type,
    cx: Context<'a>,
    convert: impl Fn(Value<'a>, &Type) -> Result<Value<'a>, Fault>,
) -> Result<Value<'a>, Fault> {
    Ok(match (value, to) {
        (Value::Array(items), Type::Array(to)) => Value::Array(cx.try_collect(items.iter().map(|v| convert(*v, to)))?),
        (Value::Map(entries), Type::Map(key, to)) => {
            Value::Map(cx.try_collect(entries.iter().map(|(k, v)| Ok((convert(*k, key)?, convert(*v, to)?))))?)
        }
        (Value::Row(fields), Type::Map(key, to)) => Value::Map(
            cx.try_collect(fields.iter().map(|(name, v)| Ok((convert(Value::Text(name), key)?, convert(*v, to)?))))?,
        ),
        (Value::Row(_), Type::Row(fields)) => Value::Row(cx.try_collect(fields.iter().map(|(name, to)| {
            let converted = convert(value.field(name), to).map_err(|fault| fault.within(format_args!("`{name}`")))?;
            Ok((&*cx.arena.alloc_str(name), converted))
        }))?),
        _ => return Err(value.is_not(&to.to_string())),
    })
}

fn to_boolean(value: Value<'_>) -> Result<bool, Fault> {
    let spells = |text: &str, words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match value {
        Value::Bool(truth) => Ok(truth),
        Value::Text(text) if spells(text, ["true", "t", "yes", "y", "1"]) => Ok(true),
        Value::Text(text) if spells(text, ["false", "f", "no", "n", "0"]) => Ok(false),
        _ if value.is_number() => Ok(value.number()?.to_f64() != 0.0),
        _ => Err(value.is_not("a boolean")),
    }
}

fn to_number(value: Value<'_>) -> Result<Number, Fault> {
    match value {
        Value::Bool(truth) => Ok(Number::Int(truth.into())),
        _ if let Some(number) = time::as_written(value) => Ok(Number::Int(number)),
        Value::Text(text) => Value::Text(text.trim_ascii()).number(),
        _ => value.number(),
    }
}

fn to_integer(value: Value<'_>, to: &Type) -> Result<i64, Fault> {
    let bits = match to {
        Type::TinyInt => 8,
        Type::SmallInt => 16,
        Type::Int => 32,
        _ => 64,
    };
    if matches!(value, Value::Text(text) if text.contains(['e', 'E'])) {
        return Err(value.is_not("an integer"));
    }
    let whole = to_number(value)?.truncated().filter(|whole| matches!(whole >> (bits - 1), 0 | -1));
    whole.ok_or_else(|| Fault::new(format!("found a number that does not fit in {to}")))
}

fn to_double(value: Value<'_>) -> Result<f64, Fault> {
    match value {
        Value::Text("NaN") => Ok(f64::NAN),
        Value::Text("Infinity") => Ok(f64::INFINITY),
        Value::Text("-Infinity") => Ok(f64::NEG_INFINITY),
        _ => Ok(to_number(value)?.to_f64()),
    }
}

/// None where it has too many digits.
fn to_decimal<'a>(value: Value<'a>, scale: u8, cx: Context<'a>) -> Result<Option<Decimal>, Fault> {
    Ok(match to_number(value)?.exact() {
        Some(exact) => exact.with_scale(scale),
        None => Decimal::parse(value.text(cx)?.trim_ascii(), Some(scale)),
    })
}

fn to_text<'a>(value: Value<'a>, cx: Context<'a>) -> Result<&'a str, Fault> {
    if value.is_composite() || matches!(value, Value::Bool(_)) {
        return Ok(cx.format(value.shown_in(cx.zone)));
    }
    value.text(cx)
}

fn cut(text: &str, chars: u32) -> &str {
    text.char_indices().nth(chars as usize).map_or(text, |(end, _)| &text[..end])
}

pub(super) fn to_time_of_day(value: Value<'_>, cx: Context<'_>) -> Result<jiff::civil::Time, Fault> {
    match value {
        Value::Time(time, _) => Ok(time),
        Value::Text(text) if let Some((time, _)) = time::parse_time_of_day(text) => Ok(time),
        _ => Ok(value.local(cx.zone)?.time()),
    }
}

/// A time of day falls on the first day of 1970.
fn on_a_date(value: Value<'_>) -> Value<'_> {
    match value {
        Value::Time(time, precision) => Value::Timestamp(time.on(1970, 1, 1), precision),
        _ => value,
    }
}
