//! The plan that every front end makes and the runtime runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Test;
use super::text::Location;
use crate::counts::NamedCounter;
use crate::error::Result;
use crate::expr::FieldPath;
use crate::format::Format;
use crate::operator::Program;
use crate::redis::Endpoint;
use crate::sink::{Role, Target};
use crate::source::Connector;
use crate::telemetry::{Metrics, endpoints};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    Skip,
    DeadLetter,
}

pub struct Plan {
    pub name: String,
    pub source: Arc<dyn Connector>,
    pub program: Arc<Program>,
    /// Each with the number of the outlet that feeds it.
    pub sinks: Vec<(usize, Arc<dyn Target>)>,
    pub on_error: OnError,
    pub parallelism: usize,
    pub shutdown_timeout: Duration,
    pub listen: Option<String>,
    /// False for a script that names no group: it must not commit under a name that another might share.
    pub has_group: bool,
    /// The first operator that holds state, and where it is.
    pub(super) first_state: Option<(String, Location)>,
    pub counters: Vec<NamedCounter>,
    /// Globs that match the keys of the other counters.
    pub key_patterns: Vec<String>,
    pub has_ttl: bool,
    pub tests: Vec<Test>,
    /// How a line of a sample file is read.
    pub sample_format: Arc<dyn Format>,
    /// The payload's fields that are named but not declared.
    pub undeclared: Vec<FieldPath>,
    /// What the program does, for people.
    pub steps: Vec<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// State needs an end: the input's, or a window's.
    pub fn check_extent(&self, bounded: bool) -> Result<()> {
        match &self.first_state {
            Some((operator, at)) if !bounded && self.program.windowing.is_none() => Err(at.error(format_args!(
                "{operator} holds state, and the input never ends; give the job a `window` (TUMBLE in SQL), or run it \
                 with --bounded"
            ))),
            _ => Ok(()),
        }
    }

    pub fn listen_with(&self, metrics: &Metrics) -> Result<()> {
        self.listen.iter().try_for_each(|address| endpoints::start(address, metrics))
    }

    /// The Redis that holds its counters.
    pub fn counters_redis(&self) -> Option<&Endpoint> {
        self.sinks
            .iter()
            .find(|(_, sink)| matches!(sink.role(), Role::Counters { .. }))
            .and_then(|(_, sink)| sink.redis())
    }

    /// A job that does not is a query.
    pub fn writes_to_redis(&self) -> bool {
        self.sinks.iter().any(|(_, sink)| matches!(sink.role(), Role::Counters { .. } | Role::Commands))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extent = if self.source.is_bounded() { "bounded" } else { "unbounded" };
        let commits = match (self.source.is_log() && self.has_group, self.writes_to_redis()) {
            (true, true) => ", commits after Redis acknowledges",
            (true, false) => ", a query that commits nothing",
            (false, _) => "",
        };
        writeln!(f, "job       {}: {extent}{commits}", self.name)?;
        writeln!(f, "source    {}", self.source)?;
        let fields = &self.program.fields;
        let mut names: Vec<_> = fields.named().iter().map(|field| field.name.as_str()).collect();
        names.sort_unstable();
        let decoded = if fields.whole.is_some() { "every field".into() } else { names.join(", ") };
        writeln!(f, "decode    {}: {decoded}", self.program.format)?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))?;
        for (_, sink) in self.sinks.iter().filter(|(_, sink)| sink.role() != Role::Commands) {
            writeln!(f, "sink      {sink}")?;
        }
        writeln!(f, "on-error  {}", ["fail", "skip", "dead-letter"][self.on_error as usize])
    }
}
