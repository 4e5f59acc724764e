//! Functions of JSON text. An object or array with no declared type serves as its own text.

use super::Body::{Build, Plain, WithNulls};
use super::{Built, Computed, Function, Prepared};
use crate::record::expr::json_path::JsonPath;
use crate::record::expr::{Typed, cast, parse_type};
use crate::record::json::{self, Style};
use crate::record::value::{Context, Fault, Type, Value};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("JSON_VALUE(s, path, ...); JSON_VALUE(s, path [RETURNING type] [NULL|ERROR|DEFAULT value ON EMPTY|ERROR])", "The scalar at the path. Paths are strict unless they start with `lax`.", Build(|all| lookup(all, value))),
    Function("JSON_QUERY(s, path, ...); JSON_QUERY(s, path [RETURNING ARRAY<STRING>] [WITH [CONDITIONAL] ARRAY WRAPPER] [NULL|ERROR|EMPTY ARRAY|EMPTY OBJECT ON EMPTY|ERROR])", "The object or array at the path.", Build(|all| lookup(all, query))),
    Function("JSON_EXISTS(s, path, ...); JSON_EXISTS(s, path [TRUE|FALSE|UNKNOWN|ERROR ON ERROR])", "Whether the path leads to something.", Build(|all| Ok(Typed { ty: Type::Boolean, ..lookup(all, exists)? }))),
    Function("JSON_OBJECT(value, ...) STRING; JSON_OBJECT([KEY] key VALUE value, ... [NULL|ABSENT ON NULL])", "An object, with its keys sorted.", WithNulls(object)),
    Function("JSON_ARRAY(value, ...) STRING; JSON_ARRAY(value, ... [NULL|ABSENT ON NULL])", "An array.", WithNulls(array)),
    Function("JSON(s)", "JSON text, to be nested in one of those two rather than quoted.", Build(|all| Ok(Typed::call(all, Type::Any, nested)))),
    Function("JSON_STRING(value) STRING", "The value as JSON.", Plain(|v, cx| Ok(Value::Text(json::to_text(v[0], Style::FlinkFunction, cx))))),
    Function("JSON_QUOTE(s) STRING", "Text as a JSON string.", Plain(quote)),
    Function("JSON_UNQUOTE(s) STRING", "The text of a JSON string; anything else as it is.", Plain(unquote)),
];

fn document<'a>(value: Value<'a>, cx: Context<'a>) -> Option<Value<'a>> {
    if value.is_composite() { Some(value) } else { json::parse(value.text(cx).ok()?, cx.arena).ok() }
}

/// `s IS JSON [VALUE | OBJECT | ARRAY | SCALAR]`.
pub fn is_json(text: Typed, kind: Option<String>) -> Built {
    Ok(Typed::call_with_nulls([text.scalar()?], Type::Boolean, move |values, cx| {
        Ok(Value::Bool(document(values[0], cx).is_some_and(|document| match kind.as_deref() {
            Some("OBJECT") => matches!(document, Value::Row(_)),
            Some("ARRAY") => matches!(document, Value::Array(_)),
            Some("SCALAR") => !document.is_composite(),
            _ => true,
        })))
    }))
}

/// What a path led to.
enum Found<'a> {
    Value(Value<'a>),
    Empty,
    Error,
}

/// The arguments are those that the parser lays out for all three lookups.
struct Lookup<'l, 'a> {
    found: Found<'a>,
    lax: bool,
    returning: &'l Type,
    arguments: &'l [Value<'a>],
    cx: Context<'a>,
}

fn lookup(arguments: Vec<Typed>, answer: for<'a> fn(Lookup<'_, 'a>) -> Computed<'a>) -> Built {
    let path = Prepared::new(&arguments[1], JsonPath::compile)?;
    let returning = parse_type(arguments.get(2).and_then(Typed::literal_text).unwrap_or_default())?;
    Ok(Typed::call_with_nulls(arguments, returning.clone(), move |arguments, cx| {
        if arguments[..2].iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        path.with(&arguments[1], cx, |path| {
            let found = match document(arguments[0], cx).and_then(|document| path.find(document)) {
                Some(all) if !path.is_definite() => Found::Value(Value::Array(cx.arena.alloc_slice_copy(&all))),
                Some(all) if !all.is_empty() => Found::Value(all[0]),
                _ if path.lax => Found::Empty,
                _ => Found::Error,
            };
            answer(Lookup { found, lax: path.lax, returning: &returning, arguments, cx })
        })
    }))
}

impl<'a> Lookup<'_, 'a> {
    /// The `ON EMPTY` or `ON ERROR` result. What is of the wrong kind is empty in a lax path, and an error in a strict one.
    fn fallback(&self) -> Computed<'a> {
        let is_empty = matches!(self.found, Found::Empty) || self.lax && !matches!(self.found, Found::Error);
        let (behaviour, default) =
            if is_empty { (self.arguments[4], self.arguments[5]) } else { (self.arguments[6], self.arguments[7]) };
        match behaviour.text(self.cx)? {
            "ERROR" => Err(Fault::new("the JSON path leads to nothing of the wanted kind")),
            "EMPTY ARRAY" if self.returning.is_composite() => Ok(Value::Array(&[])),
            "EMPTY ARRAY" => Ok(Value::Text("[]")),
            "EMPTY OBJECT" => Ok(Value::Text("{}")),
            _ => cast::cast(default, &Type::Any, self.returning, self.cx),
        }
    }
}

fn value<'a>(lookup: Lookup<'_, 'a>) -> Computed<'a> {
    let Found::Value(found) = lookup.found else { return lookup.fallback() };
    match found {
        Value::Null | Value::Array(_) | Value::Row(_) | Value::Map(_) => lookup.fallback(),
        _ if lookup.returning.is_text() => scalar_text(found, lookup.cx).map(Value::Text),
        _ => cast::cast(found, &Type::Any, lookup.returning, lookup.cx)
            .or_else(|_| Lookup { found: Found::Error, ..lookup }.fallback()),
    }
}

fn scalar_text<'a>(scalar: Value<'a>, cx: Context<'a>) -> Result<&'a str, Fault> {
    if let Value::Number(_) = scalar { Ok(json::to_text(scalar, Style::FlinkFunction, cx)) } else { scalar.text(cx) }
}

fn query<'a>(lookup: Lookup<'_, 'a>) -> Computed<'a> {
    let (Found::Value(found), cx) = (&lookup.found, lookup.cx) else { return lookup.fallback() };
    let found = match (lookup.arguments[3].text(cx)?, *found) {
        (_, Value::Null) => return lookup.fallback(),
        ("WITHOUT", found) | ("WITH CONDITIONAL", found @ Value::Array(_)) => found,
        (_, found) => Value::Array(cx.arena.alloc([found])),
    };
    let as_text = |item: &Value<'a>| match item {
        Value::Null => Ok(Value::Null),
        _ if item.is_composite() => Ok(Value::Text(json::to_text(*item, Style::FlinkFunction, cx))),
        _ => scalar_text(*item, cx).map(Value::Text),
    };
    match found {
        Value::Array(items) if lookup.returning.is_composite() => {
            cx.try_collect(items.iter().map(as_text)).map(Value::Array)
        }
        _ if found.is_composite() && !lookup.returning.is_composite() => as_text(&found),
        _ => lookup.fallback(),
    }
}

fn exists<'a>(lookup: Lookup<'_, 'a>) -> Computed<'a> {
    Ok(match (&lookup.found, lookup.arguments[6].text(lookup.cx)?) {
        (Found::Value(_), _) | (Found::Error, "TRUE") => Value::Bool(true),
        (Found::Error, "ERROR" | "UNKNOWN") => return lookup.fallback(),
        _ => Value::Bool(false),
    })
}

fn object<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let mut fields = std::collections::BTreeMap::new();
    for pair in values[1..].chunks_exact(2).filter(|pair| values[0] == Value::Bool(true) || !pair[1].is_null()) {
        fields.insert(pair[0].text(cx)?, pair[1]);
    }
    Ok(Value::Text(json::to_text(Value::Row(cx.arena.alloc_slice_fill_iter(fields)), Style::FlinkFunction, cx)))
}

fn array<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let items: Vec<_> =
        values[1..].iter().copied().filter(|item| values[0] == Value::Bool(true) || !item.is_null()).collect();
    Ok(Value::Text(json::to_text(super::array(&items, cx)?, Style::FlinkFunction, cx)))
}

fn nested<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    if values[0].text(cx).is_ok_and(|text| text.trim().is_empty()) {
        return Ok(Value::Null);
    }
    document(values[0], cx).ok_or_else(|| values[0].is_not("JSON"))
}

/// Flink also escapes `/` and all that is not ASCII.
fn quote<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(b'/') => r"\/".into(),
        Ok(ascii @ ..128) => char::from(ascii).to_string(),
        _ => format!(r"\u{unit:04x}"),
    };
    super::owned(
        &json::to_text(Value::Text(values[0].text(cx)?), Style::Plain, cx)
            .encode_utf16()
            .map(escape)
            .collect::<String>(),
        cx,
    )
}

fn unquote<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let text = values[0].text(cx)?;
    Ok(Value::Text(if let Ok(Value::Text(inner)) = json::parse(text, cx.arena) { inner } else { text }))
}
