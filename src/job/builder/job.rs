//! The builder.

use std::fmt::Display;
use std::sync::Arc;

use super::parts::{Entries, Expr, Reducer, Sink, Source, entry, list, map, set, text};
use crate::engine::Stop;
use crate::engine::sink::print;
use crate::job::Run;
use crate::job::plan::Plan;
use crate::job::text::{Location, Node};
use crate::job::{Purpose, plan_tree};
use crate::runtime::error::Result;
use crate::runtime::telemetry::{Metrics, Skip};

/// A pipeline from a source to a sink. Its operators, options and guarantee are those of a job file.
///
/// Mistakes are reported by [`Job::run`] and [`Job::explain`].
///
/// ```
/// use pfpipe::{Job, Sink, Source};
/// use serde_json::{Value, json};
///
/// let file = tempfile::NamedTempFile::new()?;
/// std::fs::write(&file, "{\"page\": \"/a\"}\n{\"page\": \"/b\"}\n{\"page\": \"/a\"}\n")?;
/// let (sender, results) = std::sync::mpsc::channel();
/// Job::new("pages", Source::filesystem(&file))
///     .filter(|view: &Value| view["page"].is_string())
///     .count_by("page")
///     .sort("value DESC")
///     .limit(0, 1)
///     .sink(Sink::each(move |row| sender.send(row).unwrap()))
///     .run()?;
/// assert_eq!(results.try_iter().collect::<Vec<_>>(), [json!({"key": "/a", "value": 2})]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    options: Entries,
    schema: Entries,
    steps: Vec<Node>,
    sink: Sink,
    bounded: bool,
}

/// What a run did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Messages, entries, keys or lines.
    pub read: u64,
    /// Elements or rows that the sink acknowledged.
    pub written: u64,
    /// Bad records that were skipped or made dead letters.
    pub bad: u64,
}

impl Job {
    /// `name` is the default consumer group. The sink is `print` until one is given.
    pub fn new(name: &str, source: Source) -> Self {
        let options = vec![entry("name", text(name)), entry("source", map(source.0))];
        Self { options, schema: Vec::new(), steps: Vec::new(), sink: Sink::new("print"), bounded: false }
    }

    /// Any top-level option of a job file, such as `on-error` or `window.size`.
    pub fn option(mut self, key: &str, value: impl Display) -> Self {
        set(&mut self.options, key, text(value));
        self
    }

    /// Gives a field of the payload a Flink type.
    pub fn declare(mut self, field: &str, flink_type: &str) -> Self {
        set(&mut self.schema, field, text(flink_type));
        self
    }

    /// Stops at the source's present end.
    pub fn bounded(self) -> Self {
        Self { bounded: true, ..self }
    }

    /// Sets where results go.
    pub fn sink(self, sink: Sink) -> Self {
        Self { sink, ..self }
    }

    fn step(mut self, operator: &str, argument: Node) -> Self {
        self.steps.push(map(vec![entry(operator, argument)]));
        self
    }

    fn with<const N: usize>(self, operator: &str, arguments: [(&str, Node); N]) -> Self {
        self.step(operator, map(arguments.into_iter().map(|(name, value)| entry(name, value)).collect()))
    }

    /// Keeps the records for which the condition is true.
    pub fn filter(self, condition: impl Into<Expr>) -> Self {
        self.step("filter", condition.into().0)
    }

    /// Replaces each record with the result. One that is not a row becomes `{value}`.
    pub fn map(self, result: impl Into<Expr>) -> Self {
        self.step("map", result.into().0)
    }

    /// Adds a field to each record.
    pub fn set(self, field: &str, value: impl Into<Expr>) -> Self {
        self.with("set", [(field, value.into().0)])
    }

    /// Makes a record of each element.
    pub fn flat_map(self, elements: impl Into<Expr>) -> Self {
        self.step("flatmap", elements.into().0)
    }

    /// Copies the record for each element, which it gains as `field`.
    pub fn flat_map_as(self, field: &str, elements: impl Into<Expr>) -> Self {
        self.with("flatmap", [(field, elements.into().0)])
    }

    /// Keeps `count` records of the whole input, after the first `offset`.
    pub fn limit(self, offset: u64, count: u64) -> Self {
        self.with("limit", [("offset", text(offset)), ("count", text(count))])
    }

    /// Sends a command for each record, at least once, to the sink's Redis or else the source's.
    pub fn for_each(self, command: &str, arguments: impl IntoIterator<Item = impl Into<Expr>>) -> Self {
        self.with(
            "foreach",
            [("command", text(command)), ("args", list(arguments.into_iter().map(|argument| argument.into().0)))],
        )
    }

    /// Moves each record to the shard of its key's Redis hash slot.
    pub fn repartition(self, key: impl Into<Expr>) -> Self {
        self.step("repartition", key.into().0)
    }

    /// Moves all records to one shard.
    pub fn collect(self) -> Self {
        self.step("collect", Node::Null(Location::Code))
    }

    /// Reduces each key's records to `{key, value}`. Here and below, `zero` is SQL, such as `0`, `NULL` or `[]`.
    pub fn group_by(self, key: impl Into<Expr>, zero: &str, reduce: impl Into<Reducer>) -> Self {
        self.with("groupby", [("key", key.into().0), ("zero", text(zero)), ("reduce", reduce.into().0)])
    }

    /// Gives `{key, records}` to `reduce` for each key, and makes `{key, value}`.
    pub fn batch_group_by(self, key: impl Into<Expr>, reduce: impl Into<Expr>) -> Self {
        self.with("batchgroupby", [("key", key.into().0), ("reduce", reduce.into().0)])
    }

    /// Reduces all records to `{value}`.
    pub fn accumulate(self, zero: &str, reduce: impl Into<Reducer>) -> Self {
        self.with("accumulate", [("zero", text(zero)), ("reduce", reduce.into().0)])
    }

    /// Reduces on each shard with `local`, and then the shards' `{value}`s with `global`.
    pub fn aggregate(self, zero: &str, local: impl Into<Reducer>, global: impl Into<Reducer>) -> Self {
        self.with("aggregate", [("zero", text(zero)), ("local", local.into().0), ("global", global.into().0)])
    }

    /// The same for each key.
    pub fn aggregate_by(
        self,
        key: impl Into<Expr>,
        zero: &str,
        local: impl Into<Reducer>,
        global: impl Into<Reducer>,
    ) -> Self {
        self.with(
            "aggregateby",
            [("key", key.into().0), ("zero", text(zero)), ("local", local.into().0), ("global", global.into().0)],
        )
    }

    /// Counts the records, as `{value}`.
    pub fn count(self) -> Self {
        self.step("count", Node::Null(Location::Code))
    }

    /// Counts each key's records, as `{key, value}`.
    pub fn count_by(self, key: impl Into<Expr>) -> Self {
        self.step("countby", key.into().0)
    }

    /// Averages a number, as `{value}`.
    pub fn avg(self, number: impl Into<Expr>) -> Self {
        self.step("avg", number.into().0)
    }

    /// Orders the records by a closure's result, or by SQL such as `value DESC, key`. `$record` is all their fields.
    pub fn sort(self, keys: impl Into<Expr>) -> Self {
        self.step("sort", keys.into().0)
    }

    /// Keeps the first record of each value. `$record` is all their fields.
    pub fn distinct(self, key: impl Into<Expr>) -> Self {
        self.step("distinct", key.into().0)
    }

    fn plan(&self) -> Result<Plan> {
        let mut sink = self.sink.options.clone();
        sink.extend((!self.sink.counters.is_empty()).then(|| entry("counters", list(self.sink.counters.clone()))));
        let sections = [
            entry("schema", map(self.schema.clone())),
            entry("pipeline", list(self.steps.clone())),
            entry("sink", map(sink)),
        ];
        let mut plan = plan_tree(&map([&self.options[..], &sections].concat()), &[], Purpose::Run)?;
        if let Some(each_row) = &self.sink.each_row {
            plan.sinks.displays.fill(print::Display::Function(Arc::clone(each_row)));
        }
        plan.check_extent(self.bounded || plan.source.is_bounded()).map(|()| plan)
    }

    /// Checks the job, and describes its plan as `pfpipe validate` does.
    pub fn explain(&self) -> Result<String> {
        self.plan().map(|plan| plan.to_string())
    }

    /// Runs the job, and blocks until it ends. From async code, call it in `spawn_blocking`.
    pub fn run(&self) -> Result<Summary> {
        self.run_until(&Stop::default())
    }

    /// The same, but it drains, commits and returns once `stop` is requested.
    pub fn run_until(&self, stop: &Stop) -> Result<Summary> {
        let plan = self.plan()?;
        plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let metrics = Metrics::new(&plan.name);
        // On a thread of its own, since the caller's may belong to another tokio runtime.
        let run = || Run::AsWritten { is_bounded: self.bounded, resets: false }.execute(&plan, &metrics, stop);
        std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(Summary {
            read: metrics.records_in.get(),
            written: metrics.records_out.get(),
            bad: metrics.skipped(Skip::BadRecord),
        })
    }
}
