//! The Flink SQL front end.

mod counters;
mod counting;
mod cursor;
mod cut;
mod distinct;
mod group;
mod parse;
mod project;
mod query;
mod rank;
mod relation;
mod script;
mod statements;
mod tables;
mod tree;
mod window;

use std::collections::BTreeSet;

use counting::{Counting, Level};
use cursor::Cursor;
use query::Queries;
use script::{MODE, Script};
use sqlparser::tokenizer::Token;

use super::connectors::{self, SinkConfig, SinkKind};
use super::options::{KeyAndValue, Kind, Options, choice, ignored};
use super::planner::Planner;
use super::settings::{self, Settings};
use super::text::{Location, Node, Text};
use super::{Plan, Purpose};
use crate::record::value::ordering::Direction;
use crate::runtime::error::Result;

/// With whether each ends a log that has no end of its own.
const MODES: &[(&str, bool)] = &[("streaming", false), ("batch", true), ("automatic", false)];

/// The keys of a YAML `sort`.
pub fn sort_keys(text: &Text) -> Result<Vec<(Text, Direction)>> {
    let mut cursor = Cursor::new(&text.filled()?, &text.at)?;
    let keys =
        cursor.sort_keys()?.into_iter().map(|(key, direction)| (Text::exact(key.raw, &key.at), direction)).collect();
    if cursor.is(&Token::EOF) { Ok(keys) } else { cursor.expected("ASC, DESC or a comma") }
}

/// A table's options, with the `--set` arguments for its `side`.
fn table_options(own: &[(Text, Node)], at: &Location, side: &str, overrides: &[(Text, Node)]) -> Result<Options> {
    let in_full = |(key, value): &(Text, Node)| {
        (Text::exact(super::options::canonical(&format!("{side}.{}", key.raw)), &key.at), value.clone())
    };
    Options::new(at, own.iter().map(in_full).collect())?.overridden(overrides)?.take_section(side)
}

pub fn plan(file_name: &str, text: &str, overrides: &[KeyAndValue], purpose: Purpose) -> Result<Plan> {
    let start = Location::File(file_name.into(), 1, 1);
    let script = Script::read(text, &start)?;
    // Each attempt that gives no plan has found more groupings that need their state after all.
    let mut stateful = vec![BTreeSet::new(); script.inserts.len()];
    loop {
        if let Some(plan) = attempt(&script, &start, overrides, purpose, &mut stateful)? {
            return Ok(plan);
        }
    }
}

fn attempt(
    script: &Script,
    start: &Location,
    overrides: &[(Text, Node)],
    purpose: Purpose,
    stateful: &mut [BTreeSet<Level>],
) -> Result<Option<Plan>> {
    let table = script.source(start)?;
    let mut source = table_options(&table.options, &table.name.at, "source", overrides)?;
    // Flink can also write to a table that a script reads.
    source.retain(|key| !key.starts_with("sink."));
    let mut options = Options::new(start, Vec::new())?.overridden(&script.settings)?.overridden(overrides)?;
    let mode = || choice(MODE, MODES).or("streaming");
    let sections = ["source", "sink"].map(|name| ignored(name, Kind::Prefix).spec(""));
    options.check(&[&settings::specs()[..], &sections, &[mode().spec("")]].concat())?;
    let is_log = matches!(source.text("connector")?.as_deref(), Some("kafka" | "redis-stream"));
    if is_log && *mode().read(&mut options)? && source.node("scan.bounded.mode").is_none() {
        source = source.with(start, [("scan.bounded.mode", "latest-offset")])?;
    }
    purpose.narrow(&mut options, &mut source)?;
    let warnings = [script.warnings.clone(), drop_leftover_properties(&mut source)].concat();
    let name = options.text("name")?.or(source.text("properties.group.id")?).or(source.text("group")?);
    let window_options = options.take_prefixed("window.");
    let settings = Settings::read(&mut options.with(start, [("name", name.as_deref().unwrap_or("script"))])?)?;
    let schema = tables::physical(table);
    let mut source = connectors::source(source, &settings.name, &schema)?;
    source.warnings.extend(warnings);
    let mut planner = Planner::new(settings, source, schema);
    let windows = window::Windows::new(window_options, table.watermark.clone());
    let mut queries =
        Queries { planner: &mut planner, source: table, windows, counting: None, counters: Vec::new(), selects: 0 };
    let Some(sinks) = inserts(script, &mut queries, overrides, stateful)? else { return Ok(None) };
    let plan = planner.finish(sinks.first())?;
    if name.is_none() && !plan.source.is_bounded() && plan.sinks.write_to_redis() && purpose == Purpose::Run {
        return Err(table
            .name
            .at
            .error("an unbounded script needs a group: SET 'pipeline.name', or set 'properties.group.id'"));
    }
    Ok(Some(Plan { has_group: name.is_some(), ..plan }))
}

/// Gives a warning for each.
fn drop_leftover_properties(source: &mut Options) -> Vec<String> {
    let properties = source.under("properties");
    let leftovers: Vec<_> = properties.keys().filter(|key| connectors::is_leftover(&properties, key)).collect();
    source.retain(|key| key.strip_prefix("properties.").is_none_or(|key| !leftovers.contains(&key)));
    leftovers.iter().map(|key| properties.error(key, "has no effect here").to_string()).collect()
}

/// Gives the sinks, or none where it has added to `stateful`. Tables that differ only in their columns share one.
fn inserts(
    script: &Script,
    queries: &mut Queries<'_>,
    overrides: &[(Text, Node)],
    stateful: &mut [BTreeSet<Level>],
) -> Result<Option<Vec<SinkConfig>>> {
    let (mut sinks, mut is_settled) = (Vec::<(Vec<String>, SinkConfig)>::new(), true);
    for ((name, columns, query), stateful) in script.inserts.iter().zip(stateful) {
        let table = name.as_ref().map(|name| script.table(name)).transpose()?;
        let (own, at) = table.map_or((&[][..], &query.at), |table| (&table.options, &table.name.at));
        let mut options = table_options(own, at, "sink", overrides)?;
        let (mut sink, _) = connectors::sink(&mut options)?;
        let is_own =
            |key: &str| ["redis-key-field", "redis-value-field", "exact"].contains(&key) || key.starts_with("ttl");
        let shared = options.keys().filter(|key| !is_own(key));
        let mut identity: Vec<_> =
            shared.map(|key| Ok(format!("{key}={:?}", options.text(key)?))).collect::<Result<_>>()?;
        identity.sort();
        match sinks.iter().find(|(known, _)| *known == identity) {
            Some((_, known)) => sink.target = known.target.clone(),
            None => sinks.push((identity, sink.clone())),
        }
        queries.counting = match &sink.kind {
            SinkKind::Counters { key_field, .. } => Some(Counting::new(key_field.is_none(), stateful.clone())),
            SinkKind::Print | SinkKind::Blackhole => None,
        };
        loop {
            let mut rows = queries.query(query, &script.catalog)?;
            if let Some(table) = table {
                tables::assign(&mut rows, table, columns, &sink, &query.at)?;
            }
            queries.write(rows, &sink, &query.at)?;
            if !queries.counting.as_mut().is_some_and(Counting::next_choices) {
                break;
            }
        }
        for level in queries.counting.iter().flat_map(Counting::needing_state) {
            is_settled &= !stateful.insert(level);
        }
    }
    Ok(is_settled.then(|| sinks.into_iter().map(|(_, sink)| sink).collect()))
}
