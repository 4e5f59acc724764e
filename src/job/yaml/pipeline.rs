//! The operators of `pipeline`.

use crate::error::Result;
use crate::job::expression::{Term, quoting_hint};
use crate::job::planner::{Planner, Stream};
use crate::job::scope::Scope;
use crate::job::text::{Node, Style, Text, unknown};

pub const OPERATORS: &[&str] = &["filter", "map", "set", "flatmap"];

pub fn add(planner: &mut Planner, stream: &mut Stream, step: &Node) -> Result<()> {
    let nothing = Node::Null(step.at().clone());
    let (name, argument) = match step {
        Node::Scalar(name) => (name, &nothing),
        Node::Map(_, entries) if let [(name, argument)] = &entries[..] => (name, argument),
        Node::Map(_, entries) if let [(first, _), (second, _), ..] = &entries[..] => {
            let (first, name) = (&first.raw, &second.raw);
            return Err(second
                .at
                .error(format_args!("start `{name}` with a `-` of its own, or indent it under `{first}`")));
        }
        _ => return Err(step.is_not("an operator")),
    };
    match (name.raw.as_str(), argument) {
        ("filter", _) => {
            let condition = expression(planner, &stream.scope, argument)?;
            planner.filter(stream, condition)
        }
        ("map", Node::Map(_, fields)) => {
            let field =
                |(name, value): &(Text, Node)| Ok((name.raw.clone(), value_or_text(planner, &stream.scope, value)?));
            let fields: Vec<_> = fields.iter().map(field).collect::<Result<_>>()?;
            planner.map_fields(stream, &fields)
        }
        ("map", _) => {
            let value = expression(planner, &stream.scope, argument)?;
            planner.map(stream, value)
        }
        ("set", Node::Map(_, fields)) => fields.iter().try_for_each(|(name, value)| {
            let value = value_or_text(planner, &stream.scope, value)?;
            planner.set(stream, &name.raw, &value)
        }),
        ("set", _) => Err(argument.is_not("fields with their expressions, such as {total: price * n}")),
        ("flatmap", Node::Map(_, fields)) => fields.iter().try_for_each(|(name, list)| {
            let list = expression(planner, &stream.scope, list)?;
            planner.flat_map(stream, Some(&name.raw), list)
        }),
        ("flatmap", _) => {
            let list = expression(planner, &stream.scope, argument)?;
            planner.flat_map(stream, None, list)
        }
        _ => Err(unknown("operator", name, OPERATORS.iter().copied())),
    }
}

pub fn expression(planner: &mut Planner, scope: &Scope, node: &Node) -> Result<Term> {
    planner.compile(scope, node.scalar("a SQL expression")?)
}

/// Where text is as likely meant as a field, `'all'` must not silently become a field that is always NULL.
pub fn value_or_text(planner: &mut Planner, scope: &Scope, node: &Node) -> Result<Term> {
    let Node::Scalar(text) = node else {
        return match node {
            Node::Null(at) => planner.compile(scope, &Text::exact("NULL", at)),
            _ => Err(node.is_not("a SQL expression")),
        };
    };
    let first_name = text.raw.split(['.', '-']).next().unwrap_or_default();
    let is_word = text.raw.chars().all(|char| char.is_alphanumeric() || "_.-".contains(char))
        && text.raw.starts_with(char::is_alphabetic)
        && !["true", "false", "null"].contains(&text.raw.to_lowercase().as_str());
    if text.style == Style::SingleQuoted
        && is_word
        && scope.get(first_name).is_none()
        && planner.slots.declared(first_name).is_none()
    {
        return Err(text.at.error(format_args!(
            "{}, or for the field write {} with no quotes",
            quoting_hint(text),
            text.raw
        )));
    }
    planner.compile(scope, text)
}
