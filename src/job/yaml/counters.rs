//! The sink's `counters`.

use super::pipeline::{arguments, expression, value_or_text};
use crate::counts::Period;
use crate::error::Result;
use crate::job::connectors::{SinkConfig, SinkKind, read_ttl};
use crate::job::expression::Term;
use crate::job::options::{Kind, Options, Spec};
use crate::job::planner::{Counter, Named, Planner, Stream};
use crate::job::text::{Node, Text};
use crate::operator::count::check_reserved;

pub const OPTIONS: &[Spec] = &[
    Spec("name", Kind::Text, "With no key, pfpipe lays out the keys and can read them back."),
    Spec("key", Kind::Text, "An expression for the Redis key."),
    Spec("element", Kind::Text, "An expression for what is counted."),
    Spec("was", Kind::List, "Earlier elements that give the same value for the same person."),
    Spec("where", Kind::Text, "Counts only the records for which this is TRUE."),
    Spec("ttl", Kind::Duration, "How long a key lives: after each write, or after a bucket's end."),
    Spec("by", Kind::List, "Of a named counter: expressions to count separately for."),
    Spec("time", Kind::Text, "Of a named counter: the record's time. Default $timestamp."),
    Spec("every", Kind::List, "Of a named counter: hour, day, week, month or year. Default: all time."),
    Spec("version", Kind::Number, "Of a named counter: raise it to count in new keys, such as visitors@2. Default 1."),
    Spec("shared", Kind::Flag, "Of a named counter: lets other jobs feed it too, if they say the same."),
];

pub fn add(planner: &mut Planner, stream: &Stream, sink: &SinkConfig, options: &Options) -> Result<()> {
    let listed =
        options.node("counters").map_or(Ok(&[][..]), |list| list.list("a list of counters, each after a `-`"))?;
    let counters: Vec<_> =
        listed.iter().map(|counter| arguments("counter", counter, &[OPTIONS])).collect::<Result<_>>()?;
    check_names(&counters)?;
    let (SinkKind::Counters { key_field, ttl, .. }, false) = (&sink.kind, counters.is_empty()) else {
        return planner.write(stream, sink);
    };
    if key_field.is_some() {
        return Err(options.error("redis-key-field", "set this or `counters`, not both"));
    }
    let laid_out: Vec<_> = counters
        .iter()
        .filter(|counter| given(counter, "key").is_none())
        .filter_map(|counter| counter.text("name").ok()?)
        .collect();
    for options in &counters {
        let name = options.text("name")?;
        let key = given(options, "key").map(|key| value_or_text(planner, &stream.scope, key)).transpose()?;
        let element =
            expression(planner, &stream.scope, given(options, "element").ok_or_else(|| options.missing("element"))?)?;
        let condition =
            given(options, "where").map(|condition| expression(planner, &stream.scope, condition)).transpose()?;
        let ttl = read_ttl(options)?.or(*ttl);
        let was = expressions(planner, stream, options, "was")?;
        match (key, name) {
            (Some(_), _)
                if let Some(option) = ["by", "time", "every", "version", "shared"]
                    .into_iter()
                    .find(|option| given(options, option).is_some()) =>
            {
                return Err(options.error(option, "it is for a counter with a `name` and no `key`"));
            }
            (Some(key), _)
                if let Some(name) = laid_out.iter().find(|name| is_within(key.typed.node.prefix(), name)) =>
            {
                return Err(key.at.error(format_args!("its keys could be those of the counter `{name}`")));
            }
            (Some(key), name) => planner.count(stream, name, Counter { key, element, condition, ttl, was }, sink)?,
            (None, Some(name)) => {
                let key = named(planner, stream, name, options)?;
                planner.count_named(stream, Counter { key, element, condition, ttl, was }, sink)?;
            }
            (None, None) => return Err(options.at.error("a counter needs a `key`, or a `name`")),
        }
    }
    Ok(())
}

fn given<'o>(options: &'o Options, key: &str) -> Option<&'o Node> {
    options.node(key).filter(|node| !matches!(node, Node::Null(_)))
}

fn is_within(key: &str, name: &str) -> bool {
    key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

/// No two may be able to make the same key.
fn check_names(counters: &[Options]) -> Result<()> {
    let mut names: Vec<String> = Vec::new();
    for options in counters {
        let Some(name) = options.text("name")? else { continue };
        check_reserved(format!("{name}:").as_bytes()).map_err(|fault| options.error("name", fault))?;
        if let Some(other) = names.iter().find(|other| is_within(&name, other) || is_within(other, &name)) {
            return Err(options.error("name", format_args!("its keys could be those of the counter `{other}`")));
        }
        names.push(name);
    }
    Ok(())
}

/// One, or a list.
fn expressions(planner: &mut Planner, stream: &Stream, options: &Options, key: &str) -> Result<Vec<Term>> {
    let nodes = match given(options, key) {
        Some(Node::List(_, parts)) => &parts[..],
        one => one.map(std::slice::from_ref).unwrap_or_default(),
    };
    nodes.iter().map(|node| expression(planner, &stream.scope, node)).collect()
}

fn named(planner: &mut Planner, stream: &Stream, name: String, options: &Options) -> Result<Named> {
    let by = expressions(planner, stream, options, "by")?;
    let period = |name: &String| name.parse::<Period>().map_err(|problem| options.error("every", problem));
    let mut every: Vec<_> = options.list("every", &[',', ';'])?.iter().map(period).collect::<Result<_>>()?;
    every.sort();
    every.dedup();
    let default = if stream.scope.has_message { "$timestamp" } else { "$window_start" };
    let time = match given(options, "time") {
        Some(_) if every.is_empty() => return Err(options.error("time", "it needs `every`")),
        Some(time) => Some(expression(planner, &stream.scope, time)?),
        None if every.is_empty() => None,
        None => Some(
            planner.compile(&stream.scope, &Text::exact(default, &options.at)).map_err(|_| options.missing("time"))?,
        ),
    };
    let name = match options.number("version", 1..=u32::MAX)? {
        None | Some(1) => name,
        Some(version) => format!("{name}@{version}"),
    };
    Ok(Named { name, by, time, every, is_shared: options.flag("shared")?.unwrap_or(false) })
}
