//! Values as bytes that can be hashed and sorted, for grouping and ordering.

use jiff::civil::DateTime;

use super::number::Number;
use super::{Context, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

impl Direction {
    pub const ASCENDING: Self = Self { descending: false, nulls_first: true };
}

/// Appends bytes that are the same for values that count as one. As for elements, `42` and `"42"` do.
pub fn identify<'a>(value: Value<'a>, cx: Context<'a>, out: &mut Vec<u8>) {
    let mut sized = |tag: u8, bytes: &[u8]| {
        out.push(tag);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    };
    match value {
        Value::Null => out.push(0),
        Value::Bytes(bytes) => sized(1, bytes),
        Value::Instant(instant, _) => sized(2, &instant.as_nanosecond().to_le_bytes()),
        Value::Array(items) => {
            sized(3, &items.len().to_le_bytes());
            items.iter().for_each(|item| identify(*item, cx, out));
        }
        Value::Row(fields) => identify_entries(fields.iter().map(|(name, value)| (Value::Text(name), *value)), cx, out),
        Value::Map(entries) => identify_entries(entries.iter().copied(), cx, out),
        _ => sized(1, value.text(cx).unwrap_or_default().as_bytes()),
    }
}

/// In whatever order they come.
fn identify_entries<'a>(entries: impl Iterator<Item = (Value<'a>, Value<'a>)>, cx: Context<'a>, out: &mut Vec<u8>) {
    let identity = |(key, value)| {
        let mut bytes = Vec::new();
        [key, value].into_iter().for_each(|part| identify(part, cx, &mut bytes));
        bytes
    };
    let mut all: Vec<_> = entries.map(identity).collect();
    all.sort_unstable();
    out.extend([&[4], &all.concat()[..], &[5]].concat());
}

/// Appends bytes that sort as the value does. Across kinds: booleans, numbers, text, times, then arrays and rows.
pub fn sort_key<'a>(value: Value<'a>, direction: Direction, cx: Context<'a>, out: &mut Vec<u8>) {
    if value.is_null() {
        return out.push(if direction.nulls_first { 0 } else { u8::MAX });
    }
    let start = out.len();
    ascending(value, cx, out);
    if direction.descending {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn ascending<'a>(value: Value<'a>, cx: Context<'a>, out: &mut Vec<u8>) {
    let signed = |tag: u8, number: i128, out: &mut Vec<u8>| {
        out.push(tag);
        out.extend((number ^ i128::MIN).to_be_bytes());
    };
    let since_zero = |local: DateTime| local.duration_since(DateTime::ZERO).as_nanos();
    match value {
        Value::Null => out.push(2),
        Value::Bool(truth) => out.extend([3, truth.into()]),
        Value::Text(text) | Value::Enum(text, _) => terminated(text.as_bytes(), out),
        Value::Bytes(bytes) => terminated(bytes, out),
        Value::Date(date) => signed(6, since_zero(date.into()), out),
        Value::Timestamp(local, _) => signed(6, since_zero(local), out),
        Value::Time(time, _) => signed(6, since_zero(time.on(0, 1, 1)), out),
        Value::Instant(instant, _) => signed(7, instant.as_nanosecond(), out),
        Value::Months(size) | Value::Millis(size) => signed(8, size.into(), out),
        Value::Array(items) => sequence(items.iter().copied(), cx, out),
        Value::Row(fields) => sequence(fields.iter().map(|(_, value)| *value), cx, out),
        Value::Map(entries) => sequence(entries.iter().flat_map(|(key, value)| [*key, *value]), cx, out),
        _ => number(value.as_number().unwrap_or(Number::Int(0)), out),
    }
}

/// The nearest double orders most numbers, and what it leaves out orders long integers.
fn number(number: Number, out: &mut Vec<u8>) {
    let nearest = number.to_f64() + 0.0;
    let bits = nearest.to_bits();
    let left_out = number.exact().map_or(0, |exact| exact.truncated().saturating_sub(nearest as i128));
    out.push(4);
    out.extend((if nearest.is_sign_negative() { !bits } else { bits | 1 << 63 }).to_be_bytes());
    out.extend((left_out.clamp(i64::MIN.into(), i64::MAX.into()) as i64 ^ i64::MIN).to_be_bytes());
}

fn terminated(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(5);
    for part in bytes.split_inclusive(|byte| *byte == 0) {
        out.extend_from_slice(part);
        out.extend(part.ends_with(&[0]).then_some(1));
    }
    out.extend([0, 0]);
}

fn sequence<'a>(items: impl Iterator<Item = Value<'a>>, cx: Context<'a>, out: &mut Vec<u8>) {
    out.push(9);
    items.for_each(|item| ascending(item, cx, out));
    out.push(1);
}
