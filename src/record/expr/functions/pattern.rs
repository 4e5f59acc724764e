//! Functions of regular expressions.

use super::Body::Build;
use super::{Built, Computed, Function, Prepared, array, optional_integer, owned, text_or_null};
use crate::record::expr::java_regex::{JavaRegex, Match};
use crate::record::expr::node::check_length;
use crate::record::expr::{Node, Typed};
use crate::record::value::{Context, Fault, Type, Value};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("REGEXP(s, regex)", "Whether any part matches. `s RLIKE regex` is the same.", Build(|all| strict(all, Type::Boolean, |regex, text, _, _| regex.is_match(text).map(Value::Bool)))),
    Function("REGEXP_REPLACE(s, regex, other)", "With each match replaced; `$1` is a group.", Build(|all| strict(all, Type::String, replace))),
    Function("REGEXP_EXTRACT(s, regex[, group])", "The first match, or a group of it.", Build(|all| lenient(all, Type::String, extract))),
    Function("REGEXP_SUBSTR(s, regex)", "The first match.", Build(|all| lenient(all, Type::String, extract))),
    Function("REGEXP_EXTRACT_ALL(s, regex[, group])", "A group, by default the first, of every match.", Build(|all| lenient(all, Type::Array(Type::String.into()), extract_all))),
    Function("REGEXP_COUNT(s, regex)", "The number of matches.", Build(|all| lenient(all, Type::Int, count))),
    Function("REGEXP_INSTR(s, regex)", "Where the first match is, or 0.", Build(|all| lenient(all, Type::Int, position))),
    Function("STR_TO_MAP(s[, between_pairs, after_key])", "A map from `k=v,k=v`. The separators are regular expressions.", Build(to_map)),
];

/// The regular expression, the text, and any further arguments.
type Search = for<'a> fn(&JavaRegex, &'a str, &[Value<'a>], Context<'a>) -> Computed<'a>;

fn strict(arguments: Vec<Typed>, ty: Type, search: Search) -> Built {
    let regex = Prepared::new(&arguments[1], JavaRegex::compile)?;
    Ok(Typed::call(arguments, ty, move |v, cx| {
        regex.with(&v[1], cx, |regex| search(regex, v[0].text(cx)?, &v[2..], cx))
    }))
}

/// Flink documents NULL for an invalid pattern here.
fn lenient(arguments: Vec<Typed>, ty: Type, search: Search) -> Built {
    let regex = Prepared::new(&arguments[1], |pattern| Ok(JavaRegex::compile(pattern).ok()))?;
    let warning = regex
        .fixed()
        .is_some_and(Option::is_none)
        .then(|| "the regular expression is not valid, so the result is NULL".into());
    let call = Typed::call(arguments, ty, move |v, cx| {
        regex.with(&v[1], cx, |regex| {
            regex.as_ref().map_or(Ok(Value::Null), |regex| search(regex, v[0].text(cx)?, &v[2..], cx))
        })
    });
    Ok(Typed { warning, ..call })
}

fn group_number(regex: &JavaRegex, rest: &[Value<'_>], default: i64) -> Result<Option<usize>, Fault> {
    Ok(usize::try_from(optional_integer(rest.first(), default)?).ok().filter(|group| *group < regex.groups()))
}

fn extract<'a>(regex: &JavaRegex, text: &'a str, rest: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    let found = regex.matches(text).next().transpose()?.zip(group_number(regex, rest, 0)?);
    Ok(text_or_null(found.and_then(|(found, group)| found.group(group))))
}

fn extract_all<'a>(regex: &JavaRegex, text: &'a str, rest: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let Some(group) = group_number(regex, rest, 1)? else { return Ok(Value::Null) };
    let all = regex.matches(text).map(|found| Ok(text_or_null(found?.group(group))));
    array(&all.collect::<Result<Vec<_>, Fault>>()?, cx)
}

fn count<'a>(regex: &JavaRegex, text: &'a str, _: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    regex.matches(text).try_fold(0, |count, found| found.map(|_| count + 1)).map(Value::Int)
}

fn position<'a>(regex: &JavaRegex, text: &'a str, _: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    let found = regex.matches(text).next().transpose()?;
    Ok(Value::Int(found.map_or(0, |found| text[..found.place.start].chars().count() as i64 + 1)))
}

fn replace<'a>(regex: &JavaRegex, text: &'a str, rest: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (replacement, mut out, mut copied) = (rest[0].text(cx)?, String::new(), 0);
    for found in regex.matches(text) {
        let found = found?;
        out += &text[copied..found.place.start];
        expand(replacement, &found, regex.groups(), &mut out)?;
        copied = found.place.end;
    }
    owned(&(out + &text[copied..]), cx)
}

/// Anything but the number of a group that exists is text, as all of it is in Flink.
fn expand(replacement: &str, found: &Match<'_>, groups: usize, out: &mut String) -> Result<(), Fault> {
    for (index, part) in replacement.split('$').enumerate() {
        match part.chars().next().and_then(|digit| digit.to_digit(10)).filter(|group| (*group as usize) < groups) {
            _ if index == 0 => *out += part,
            Some(group) => out.extend([found.group(group as usize).unwrap_or_default(), &part[1..]]),
            None => out.extend(["$", part]),
        }
        check_length(out.len())?;
    }
    Ok(())
}

fn to_map(mut arguments: Vec<Typed>) -> Built {
    let defaults = [",", "="].map(|separator| Typed::new(Node::Text(separator.into()), Type::String));
    arguments.extend(defaults.into_iter().skip(arguments.len() - 1));
    let (between, after) =
        (Prepared::new(&arguments[1], JavaRegex::compile)?, Prepared::new(&arguments[2], JavaRegex::compile)?);
    Ok(Typed::call(arguments, Type::Map(Type::String.into(), Type::String.into()), move |v, cx| {
        between.with(&v[1], cx, |between| {
            after.with(&v[2], cx, |after| {
                let entry = |pair| {
                    let parts = after.split(pair, 2)?;
                    Ok((Value::Text(parts[0]), text_or_null(parts.get(1).copied())))
                };
                let text = v[0].text(cx)?;
                let pairs = if text.is_empty() { Vec::new() } else { between.split(text, 0)? };
                let entries = cx.try_collect(pairs.into_iter().map(entry))?;
                Ok(super::collection::unique_keys(entries, cx))
            })
        })
    }))
}
