//! Values as compact JSON.

use std::io::Write;

use base64::Engine;

use crate::record::value::{Context, Decimal, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    /// An object or array that is read into a `STRING`. Java reads its `1.50` as a double, and so writes `1.5`.
    FlinkField,
    /// What Flink's JSON functions give: sorted names, ISO timestamps, and exponents as `BigDecimal` shows them.
    FlinkFunction,
}

pub fn to_text<'a>(value: Value<'a>, style: Style, cx: Context<'a>) -> &'a str {
    let mut bytes = Vec::new();
    write(value, style, cx, &mut bytes);
    cx.arena.alloc_str(&String::from_utf8_lossy(&bytes))
}

pub fn write<'a>(value: Value<'a>, style: Style, cx: Context<'a>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Text(text) => quote(text, out),
        Value::Bytes(bytes) => quote(&base64::engine::general_purpose::STANDARD.encode(bytes), out),
        Value::Number(text) if style == Style::FlinkField => write(as_double(text), Style::Plain, cx, out),
        Value::Number(text) if let (Style::FlinkFunction, Some(shown)) = (style, with_exponent(text)) => {
            out.extend(shown.bytes())
        }
        Value::Timestamp(local, _) if style == Style::FlinkFunction => quote(cx.format(local), out),
        Value::Instant(instant, _) if style == Style::FlinkFunction => quote(cx.format(instant), out),
        Value::Double(double) if !double.is_finite() => quote(cx.format(value.shown_in(cx.zone)), out),
        Value::Float(float) if !float.is_finite() => quote(cx.format(value.shown_in(cx.zone)), out),
        Value::Bool(truth) => _ = write!(out, "{truth}"),
        _ if value.is_number() => _ = write!(out, "{}", value.shown_in(cx.zone)),
        Value::Array(items) => list(b"[]", items, out, |item, out| write(*item, style, cx, out)),
        Value::Row(fields) => object(fields.to_vec(), style, cx, out),
        Value::Map(entries) => {
            let named = entries.iter().map(|(key, value)| (cx.format(key.shown_in(cx.zone)), *value));
            object(named.collect(), style, cx, out);
        }
        _ => quote(cx.format(value.shown_in(cx.zone)), out),
    }
}

/// Long integers keep their digits.
pub fn as_double(number: &str) -> Value<'_> {
    number.parse().ok().filter(|_| number.contains(['.', 'e', 'E'])).map_or(Value::Number(number), Value::Double)
}

fn with_exponent(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E'])?;
    let (mantissa, exponent) = (Decimal::parse(mantissa, None)?, exponent.parse::<i32>().ok()?);
    let digits = mantissa.unscaled().unsigned_abs().to_string();
    let scale = i64::from(mantissa.scale()) - i64::from(exponent);
    let magnitude = digits.len() as i64 - 1 - scale;
    if let (0.., -6.., Some(plain)) = (scale, magnitude, Decimal::parse(number, None)) {
        return Some(plain.to_string());
    }
    let (sign, point) = (if mantissa.unscaled() < 0 { "-" } else { "" }, if digits.len() > 1 { "." } else { "" });
    Some(format!("{sign}{}{point}{}E{magnitude:+}", &digits[..1], &digits[1..]))
}

fn object<'a>(mut fields: Vec<(&str, Value<'a>)>, style: Style, cx: Context<'a>, out: &mut Vec<u8>) {
    if style == Style::FlinkFunction {
        fields.sort_by_key(|(name, _)| *name);
    }
    list(b"{}", &fields, out, |(name, value), out| {
        quote(name, out);
        out.push(b':');
        write(*value, style, cx, out);
    });
}

fn list<T>([open, close]: &[u8; 2], items: &[T], out: &mut Vec<u8>, write_item: impl Fn(&T, &mut Vec<u8>)) {
    out.push(*open);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(item, out);
    }
    out.push(*close);
}

fn quote(text: &str, out: &mut Vec<u8>) {
    // Writing to memory can't fail.
    let _ = serde_json::to_writer(out, text);
}
