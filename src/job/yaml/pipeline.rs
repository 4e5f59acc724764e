//! The operators of `pipeline`.

use super::reducers;
use crate::engine::operator::foreach::check_command;
use crate::job::connectors::redis::RedisOptions;
use crate::job::connectors::{SinkConfig, default_redis};
use crate::job::expression::{Term, quoting_hint};
use crate::job::options::{Group, Kind, Options, Spec, included, number, options, text, tree};
use crate::job::planner::{Planner, Stream};
use crate::job::scope::Scope;
use crate::job::sql;
use crate::job::text::{Location, Node, Style, Text, unknown};
use crate::record::value::ordering::Direction;
use crate::runtime::error::Result;

pub const OPERATORS: &[(&str, &str)] = &[
    ("filter", "Keeps the records for which the expression is TRUE."),
    ("map", "Replaces the record with these fields, or with the expression's result."),
    ("set", "Adds fields, each seeing the ones above it."),
    ("flatmap", "Makes a record of each element."),
    ("limit", "Keeps so many records of the whole input."),
    ("foreach", "Sends a Redis command for each record."),
    ("repartition", "Moves each record to the shard of its key's hash slot."),
    ("collect", "Moves all records to one shard."),
    ("groupby", "Reduces the records of each key."),
    ("batchgroupby", "Gives each key's records to one expression."),
    ("accumulate", "Reduces all records."),
    ("aggregate", "Reduces on each shard, and then the shards' results."),
    ("aggregateby", "The same for each key."),
    ("count", "Counts the records."),
    ("countby", "Counts the records of each key."),
    ("avg", "Averages the expression."),
    ("sort", "Orders the records."),
    ("distinct", "Keeps the first record of each value."),
];

options! {
    pub struct LimitOptions {
        /// Records to pass over.
        offset: u64 = number("offset", 0..=u64::MAX / 2).or("0"),
        /// Records to keep.
        count: u64 = number("count", 0..=u64::MAX / 2),
    }

    pub struct ForeachOptions {
        /// A Redis command.
        command: String = text("command"),
        /// A list of expressions.
        args: Option<Node> = tree("args", Kind::Tree).optional(),
        redis: RedisOptions = included(),
    }
}

pub struct StepPlanner<'s> {
    pub planner: &'s mut Planner,
    pub stream: &'s mut Stream,
    pub sink: &'s SinkConfig,
}

impl StepPlanner<'_> {
    pub fn add(&mut self, step: &Node) -> Result<()> {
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
        let is_bare =
            matches!(argument, Node::Null(_)) || matches!(argument, Node::Map(_, entries) if entries.is_empty());
        let at = &name.at;
        match name.raw.as_str() {
            "filter" => self.term(argument).and_then(|condition| self.planner.filter(self.stream, condition)),
            "map" | "set" | "flatmap" => self.reshape(&name.raw, argument),
            "limit" => self.limit(argument, at),
            "foreach" => self.foreach(argument, at),
            "repartition" => self.term(argument).and_then(|key| self.planner.repartition(self.stream, Some(&key), at)),
            "collect" | "count" if !is_bare => {
                Err(argument.at().error(format_args!("`{}` takes no argument", name.raw)))
            }
            "collect" => self.planner.repartition(self.stream, None, at),
            "sort" => self.sort(argument, at),
            "distinct" => {
                let key = if is_bare { self.planner.record(&self.stream.scope, at) } else { self.key(argument)? };
                self.planner.distinct(self.stream, &key)
            }
            _ if OPERATORS.iter().any(|(known, _)| *known == name.raw) => reducers::add(self, name, argument),
            _ => Err(unknown("operator", name, OPERATORS.iter().map(|(name, _)| *name))),
        }
    }

    pub fn term(&mut self, node: &Node) -> Result<Term> {
        expression(self.planner, &self.stream.scope, node)
    }

    /// A list of expressions is one key, as a row.
    pub fn key(&mut self, node: &Node) -> Result<Term> {
        let Node::List(at, parts) = node else { return self.term(node) };
        let parts: Vec<_> = parts.iter().map(|part| self.term(part)).collect::<Result<_>>()?;
        Ok(Term::row(&parts, at))
    }

    fn reshape(&mut self, operator: &str, argument: &Node) -> Result<()> {
        let Self { planner, stream, .. } = self;
        match (operator, argument) {
            ("map", Node::Map(_, fields)) => {
                let field = |(name, value): &(Text, Node)| {
                    Ok((name.raw.clone(), value_or_text(planner, &stream.scope, value)?))
                };
                let fields: Vec<_> = fields.iter().map(field).collect::<Result<_>>()?;
                planner.map_fields(stream, &fields)
            }
            ("map", _) => expression(planner, &stream.scope, argument).and_then(|value| planner.map(stream, value)),
            ("set", Node::Map(_, fields)) => fields.iter().try_for_each(|(name, value)| {
                value_or_text(planner, &stream.scope, value).and_then(|value| planner.set(stream, &name.raw, &value))
            }),
            ("set", _) => Err(argument.is_not("fields with their expressions, such as {total: price * n}")),
            (_, Node::Map(_, fields)) => fields.iter().try_for_each(|(name, list)| {
                expression(planner, &stream.scope, list)
                    .and_then(|list| planner.flat_map(stream, Some(&name.raw), list))
            }),
            _ => expression(planner, &stream.scope, argument).and_then(|list| planner.flat_map(stream, None, list)),
        }
    }

    fn limit(&mut self, argument: &Node, at: &Location) -> Result<()> {
        let in_full = Node::Map(at.clone(), vec![(Text::exact("count", at), argument.clone())]);
        let argument = if let Node::Map(..) = argument { argument } else { &in_full };
        let LimitOptions { offset, count } =
            LimitOptions::read(&mut arguments("limit", argument, &LimitOptions::specs())?)?;
        self.planner.limit(self.stream, *offset..*offset + *count, at)
    }

    fn sort(&mut self, argument: &Node, at: &Location) -> Result<()> {
        let mut keys = Vec::new();
        for part in if let Node::List(_, parts) = argument { parts } else { std::slice::from_ref(argument) } {
            match part {
                Node::Null(_) => keys.push((self.planner.record(&self.stream.scope, at), Direction::ASCENDING)),
                Node::Scalar(text) => {
                    for (key, direction) in sql::sort_keys(text)? {
                        keys.push((self.planner.compile(&self.stream.scope, &key)?, direction));
                    }
                }
                _ => keys.push((self.term(part)?, Direction::ASCENDING)),
            }
        }
        self.planner.sort(self.stream, &keys, at)
    }

    fn foreach(&mut self, argument: &Node, at: &Location) -> Result<()> {
        let mut options = arguments("foreach", argument, &ForeachOptions::specs())?;
        let own = ForeachOptions::read(&mut options)?;
        let command: Vec<_> = own.command.split_whitespace().map(String::from).collect();
        check_command(&command).map_err(|problem| own.command.error(problem))?;
        let listed = own.args.as_ref().map_or(Ok(&[][..]), |list| list.list("a list of expressions"))?;
        let arguments =
            listed.iter().map(|node| value_or_text(self.planner, &self.stream.scope, node)).collect::<Result<_>>()?;
        let redis = own.redis.endpoint_or(&options, default_redis(&self.planner.source, Some(self.sink)))?;
        self.planner.foreach(self.stream, command, arguments, redis, at)
    }
}

/// A mapping's options, checked against `specs`. Those outside any group keep their own mappings whole.
pub fn arguments(operator: &str, argument: &Node, specs: &[Spec]) -> Result<Options> {
    let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).filter(|name| !name.is_empty()).collect();
    let wanted = format!("a mapping with {}", names.join(", "));
    let mut options = Options::flatten(argument, &wanted, &|key| names.contains(&key))?;
    options.prefix = format!("{operator}.");
    options.check(specs).map(|()| options)
}

pub fn expression(planner: &mut Planner, scope: &Scope, node: &Node) -> Result<Term> {
    match node {
        Node::Closure(closure) => {
            Ok(Term::new(closure.applied_to(planner.record(scope, node.at()).typed), "closure", node.at()))
        }
        _ => planner.compile(scope, node.scalar("a SQL expression")?),
    }
}

/// Where text is as likely meant as a field, `'all'` must not silently become a field that is always NULL.
pub fn value_or_text(planner: &mut Planner, scope: &Scope, node: &Node) -> Result<Term> {
    let Node::Scalar(text) = node else {
        return match node {
            Node::Null(at) => planner.compile(scope, &Text::exact("NULL", at)),
            _ => expression(planner, scope, node),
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
