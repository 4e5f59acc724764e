//! Values as compact JSON.

use std::io::Write;

use base64::Engine;

use crate::expr::{Context, Value};

#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// A payload's `1.50` becomes `1.5`, as it does when Java reads it as a double.
    respell_numbers: bool,
    sort_names: bool,
}

impl Style {
    pub const PLAIN: Self = Self { respell_numbers: false, sort_names: false };
    /// An object or array that is read into a `STRING`.
    pub const FLINK_FIELD: Self = Self { respell_numbers: true, sort_names: false };
    /// What Flink's JSON functions give.
    pub const SORTED: Self = Self { respell_numbers: false, sort_names: true };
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
        Value::Number(text) if style.respell_numbers => write(as_double(text), Style::PLAIN, cx, out),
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

fn object<'a>(mut fields: Vec<(&str, Value<'a>)>, style: Style, cx: Context<'a>, out: &mut Vec<u8>) {
    if style.sort_names {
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
