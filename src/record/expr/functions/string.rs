//! Functions of text. Positions count characters, from 1.

use super::Body::{Build, Plain, WithNulls};
use super::{Built, Computed, Function, optional_integer, owned, text_or_null};
use crate::record::expr::node::check_length;
use crate::record::expr::{Typed, operators};
use crate::record::value::{Context, Fault, Value};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("CONCAT(s, ...)", "All of them joined; NULL if any is NULL.", Build(operators::concat)),
    Function("CONCAT_WS(separator[, s, ...]) STRING", "Those that are not NULL, joined by the separator.", WithNulls(|v, cx| join(&v[1..], v[0], Value::Null, cx))),
    Function("CHAR_LENGTH|CHARACTER_LENGTH|LENGTH(s) INT", "The number of characters.", Plain(|v, cx| Ok(Value::Int(length(v[0].text(cx)?))))),
    Function("UPPER(s) STRING", "In capitals.", Plain(|v, cx| recase(v[0], cx, str::make_ascii_uppercase, str::to_uppercase))),
    Function("LOWER(s) STRING", "In small letters.", Plain(|v, cx| recase(v[0], cx, str::make_ascii_lowercase, str::to_lowercase))),
    Function("INITCAP(s) STRING", "With each word capitalised.", Plain(capitalise)),
    Function("TRIM|BTRIM(s[, characters]) STRING; TRIM([BOTH|LEADING|TRAILING] [characters FROM] s)", "Without spaces, or those characters, at its ends.", Plain(|v, cx| trim(v, cx, true, true))),
    Function("LTRIM(s[, characters]) STRING", "The same at its start.", Plain(|v, cx| trim(v, cx, true, false))),
    Function("RTRIM(s[, characters]) STRING", "The same at its end.", Plain(|v, cx| trim(v, cx, false, true))),
    Function("SUBSTRING|SUBSTR(s, start[, length]) STRING", "A part; a negative start counts from the end. `FROM` and `FOR` may replace the commas.", Plain(substring)),
    Function("LEFT(s, n) STRING", "The first `n` characters.", Plain(|v, cx| Ok(Value::Text(split_at(v[0].text(cx)?, v[1].integer()?).0)))),
    Function("RIGHT(s, n) STRING", "The last `n` characters.", Plain(right)),
    Function("OVERLAY(s, other, start[, length]) STRING; OVERLAY(s PLACING other FROM start [FOR length])", "With a part replaced.", Plain(overlay)),
    Function("LOCATE|POSITION(part, s[, start]) INT", "Where `part` first is, or 0. `POSITION(part IN s [FROM start])` is the same.", Plain(locate)),
    Function("INSTR(s, part[, start[, n]]) INT", "Where `part` is for the `n`th time, or 0; backwards from a negative start.", Plain(instr)),
    Function("STARTSWITH(s, part) BOOLEAN", "Whether it starts so.", Plain(|v, cx| Ok(Value::Bool(v[0].text(cx)?.starts_with(v[1].text(cx)?))))),
    Function("ENDSWITH(s, part) BOOLEAN", "Whether it ends so.", Plain(|v, cx| Ok(Value::Bool(v[0].text(cx)?.ends_with(v[1].text(cx)?))))),
    Function("REPLACE(s, part, other) STRING", "With each `part` replaced.", Plain(replace)),
    Function("TRANSLATE|TRANSLATE3(s, characters, others) STRING", "With each character replaced by the one at the same place in `others`, or removed.", WithNulls(translate)),
    Function("LPAD(s, length, pad) STRING", "Padded on the left, or cut, to that length.", Plain(|v, cx| pad(v, cx, true))),
    Function("RPAD(s, length, pad) STRING", "Padded on the right, or cut, to that length.", Plain(|v, cx| pad(v, cx, false))),
    Function("REPEAT(s, n) STRING", "`n` times over.", Plain(repeat)),
    Function("REVERSE(s) STRING", "Backwards.", Plain(|v, cx| Ok(Value::Text(cx.collect_text(v[0].text(cx)?.chars().rev()))))),
    Function("SPLIT(s, separator) ARRAY<STRING>", "The parts; with an empty separator, the characters.", Plain(split)),
    Function("SPLIT_INDEX(s, separator, index) STRING", "One part, counting from 0.", Plain(split_index)),
    Function("ASCII(s) INT", "The first byte, signed as in Java.", Plain(|v, cx| Ok(Value::Int(v[0].text(cx)?.bytes().next().map_or(0, |byte| (byte as i8).into()))))),
    Function("CHR(n) STRING", "The character with that code, modulo 256.", Plain(|v, cx| Ok(Value::Text(cx.collect_text(Some(v[0].integer()?).filter(|code| *code >= 0).map(|code| char::from(code as u8)).into_iter()))))),
    Function("ELT(index, s, ...)", "The argument at that place, from 1.", Build(pick)),
];

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// After that many characters, or as near as there is.
fn split_at(text: &str, chars: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(chars.max(0) as usize).map_or(text.len(), |(at, _)| at))
}

/// NULL parts are left out, unless there is a stand-in for them.
pub fn join<'a>(parts: &[Value<'a>], separator: Value<'a>, stand_in: Value<'a>, cx: Context<'a>) -> Computed<'a> {
    if separator.is_null() {
        return Ok(Value::Null);
    }
    let mut joined = bumpalo::collections::String::with_capacity_in(64, cx.arena);
    let present = parts.iter().map(|part| if part.is_null() { stand_in } else { *part }).filter(|part| !part.is_null());
    for (index, part) in present.enumerate() {
        joined.push_str(if index > 0 { separator.text(cx)? } else { "" });
        joined.push_str(part.text(cx)?);
        check_length(joined.len())?;
    }
    Ok(Value::Text(joined.into_bump_str()))
}

fn recase<'a>(value: Value<'a>, cx: Context<'a>, in_place: fn(&mut str), copy: fn(&str) -> String) -> Computed<'a> {
    let text = value.text(cx)?;
    if !text.is_ascii() {
        return owned(&copy(text), cx);
    }
    let text = cx.arena.alloc_str(text);
    in_place(text);
    Ok(Value::Text(text))
}

fn capitalise<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let recased = values[0].text(cx)?.chars().scan(false, |in_word, char| {
        let continues = std::mem::replace(in_word, char.is_ascii_alphanumeric());
        Some(if continues { char.to_ascii_lowercase() } else { char.to_ascii_uppercase() })
    });
    Ok(Value::Text(cx.collect_text(recased)))
}

fn trim<'a>(values: &[Value<'a>], cx: Context<'a>, start: bool, end: bool) -> Computed<'a> {
    let unwanted = values.get(1).map_or(Ok(" "), |characters| characters.text(cx))?;
    let text = values[0].text(cx)?.trim_start_matches(|char| start && unwanted.contains(char));
    Ok(Value::Text(text.trim_end_matches(|char| end && unwanted.contains(char))))
}

fn substring<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (text, start, most) = (values[0].text(cx)?, values[1].integer()?, optional_integer(values.get(2), i64::MAX)?);
    let skipped = if start < 0 { length(text) + start } else { (start - 1).max(0) };
    let part = if skipped < 0 { "" } else { split_at(split_at(text, skipped).1, most).0 };
    Ok(text_or_null(Some(part).filter(|_| most >= 0)))
}

fn right<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let text = values[0].text(cx)?;
    Ok(Value::Text(split_at(text, length(text) - values[1].integer()?.max(0)).1))
}

fn overlay<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (text, other, start) = (values[0].text(cx)?, values[1].text(cx)?, values[2].integer()?);
    let replaced = optional_integer(values.get(3), length(other))?;
    if start <= 0 || start > length(text) {
        return Ok(Value::Text(text));
    }
    let (before, rest) = split_at(text, start - 1);
    owned(&[before, other, if replaced > 0 { split_at(rest, replaced).1 } else { "" }].concat(), cx)
}

fn find_from(text: &str, part: &str, skipped: i64) -> Option<i64> {
    let rest = split_at(text, skipped).1;
    rest.find(part).map(|at| skipped.clamp(0, length(text)) + length(&rest[..at]) + 1)
}

fn locate<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (part, skipped) = (values[0].text(cx)?, optional_integer(values.get(2), 1)?.saturating_sub(1));
    Ok(Value::Int(if part.is_empty() { 1 } else { find_from(values[1].text(cx)?, part, skipped).unwrap_or(0) }))
}

fn instr<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (text, part) = (values[0].text(cx)?, values[1].text(cx)?);
    let (start, wanted) = (optional_integer(values.get(2), 1)?, optional_integer(values.get(3), 1)?);
    if wanted <= 0 {
        return Err(Fault::new("the occurrence must be positive"));
    }
    let places = text
        .char_indices()
        .zip(1..)
        .filter(|((at, _), _)| text[*at..].starts_with(part))
        .map(|(_, place): (_, i64)| place);
    let found = match start {
        0 => None,
        1.. if part.is_empty() => Some(1),
        1.. => places.filter(|place| *place >= start).nth(wanted as usize - 1),
        _ => {
            let last = length(text) + start + 2 - length(part);
            places.take_while(|place| *place <= last).collect::<Vec<_>>().into_iter().nth_back(wanted as usize - 1)
        }
    };
    Ok(Value::Int(found.unwrap_or(0)))
}

fn replace<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (text, part, other) = (values[0].text(cx)?, values[1].text(cx)?, values[2].text(cx)?);
    check_length(text.matches(part).count().saturating_mul(other.len()))?;
    owned(&text.replace(part, other), cx)
}

fn translate<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let text_of = |value: Value<'a>| if value.is_null() { Ok("") } else { value.text(cx) };
    let (characters, mut others) = (text_of(values[1])?, text_of(values[2])?.chars());
    let mut mapping = std::collections::HashMap::new();
    characters.chars().for_each(|char| _ = mapping.entry(char).or_insert(others.next()));
    let translated = text_of(values[0])?.chars().filter_map(|char| mapping.get(&char).copied().unwrap_or(Some(char)));
    Ok(if values[0].is_null() { Value::Null } else { Value::Text(cx.collect_text(translated)) })
}

fn pad<'a>(values: &[Value<'a>], cx: Context<'a>, on_left: bool) -> Computed<'a> {
    let (wanted, filler) = (values[1].integer()?, values[2].text(cx)?);
    if wanted < 0 || filler.is_empty() {
        return Ok(Value::Null);
    }
    check_length(wanted as usize)?;
    let text = split_at(values[0].text(cx)?, wanted).0;
    let padding = filler.chars().cycle().take((wanted - length(text)) as usize);
    Ok(Value::Text(if on_left {
        cx.collect_text(padding.chain(text.chars()))
    } else {
        cx.collect_text(text.chars().chain(padding))
    }))
}

fn repeat<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (text, times) = (values[0].text(cx)?, values[1].integer()?.max(0) as usize);
    check_length(text.len().saturating_mul(times))?;
    owned(&text.repeat(times), cx)
}

fn split<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (text, separator) = (values[0].text(cx)?, values[1].text(cx)?);
    let parts = text.split(separator).filter(|part| !(text.is_empty() || separator.is_empty() && part.is_empty()));
    Ok(Value::Array(bumpalo::collections::Vec::from_iter_in(parts.map(Value::Text), cx.arena).into_bump_slice()))
}

/// An empty separator is any white space, and a number is a character's code.
fn split_index<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let text = values[0].text(cx)?;
    let Some(index) = usize::try_from(values[2].integer()?).ok().filter(|_| !text.is_empty()) else {
        return Ok(Value::Null);
    };
    Ok(text_or_null(match values[1] {
        Value::Int(code @ 1..=255) => text.split(char::from(code as u8)).nth(index),
        Value::Text("") => text.split(char::is_whitespace).nth(index),
        separator => text.split(separator.text(cx)?).nth(index),
    }))
}

fn pick(mut arguments: Vec<Typed>) -> Built {
    let (choices, ty) = Typed::unify(arguments.split_off(1))?;
    Ok(Typed::call_with_nulls(arguments.into_iter().chain(choices), ty, |values, _| {
        let place = if values[0].is_null() { 0 } else { values[0].integer()? };
        Ok(usize::try_from(place)
            .ok()
            .filter(|place| *place > 0)
            .and_then(|place| values.get(place).copied())
            .unwrap_or(Value::Null))
    }))
}
