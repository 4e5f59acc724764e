//! The plan that every front end makes and the runtime runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::expr::FieldPath;
use crate::operator::Program;
use crate::sink::{Role, Target};
use crate::source::Connector;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    Skip,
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
    /// The payload's fields that are named but not declared.
    pub undeclared: Vec<FieldPath>,
    /// What the program does, for people.
    pub steps: Vec<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// A job that does not is a query.
    pub fn writes_to_redis(&self) -> bool {
        self.sinks.iter().any(|(_, sink)| matches!(sink.role(), Role::Counters { .. } | Role::Commands))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extent = if self.source.is_bounded() { "bounded" } else { "unbounded" };
        let commits = match (self.source.is_log(), self.writes_to_redis()) {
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
        writeln!(f, "on-error  {}", format!("{:?}", self.on_error).to_lowercase())
    }
}
