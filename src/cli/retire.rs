//! `pfpipe retire`.

use super::{JobFile, output, printable};
use crate::admin::Retirement;
use crate::clients::redis::Blocking;
use crate::runtime::error::Result;
use crate::runtime::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Retire {
    #[command(flatten)]
    job: JobFile,
    /// A named counter, or an earlier version such as visitors@1. Default: the whole job
    counter: Option<String>,
    /// Delete. Without it, only list what would be deleted
    #[arg(long)]
    yes: bool,
}

impl Retire {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        plan.counters_client(0)?;
        let own_sink = self.counter.as_ref().and_then(|name| plan.definition_with(name).ok()).map(|one| one.sink);
        let mut lines = Vec::new();
        for (number, sink) in
            plan.sinks.counters.iter().enumerate().filter(|(sink, _)| own_sink.is_none_or(|own| own == *sink))
        {
            let definition = plan.definition(number);
            let in_job = |name: &str| definition.counters.iter().find(|declared| declared.is_called(name));
            let id = |name: &String| {
                in_job(name).map_or(name.strip_suffix("@1").unwrap_or(name), |declared| &declared.id).to_owned()
            };
            let redis = Blocking::new(&sink.endpoint, &Metrics::new(&plan.name))?;
            let mut retirement = Retirement::new(redis.link()?, &definition, self.yes);
            redis.wait(retirement.run(self.counter.as_ref().map(id).as_deref()))?;
            // The first version's keys have the bare name, which to the user is now a later version's.
            let as_asked = |line: String| match self.counter.as_ref().filter(|name| name.ends_with("@1")) {
                Some(name) => line.replacen(&id(name), name, 1),
                None => line,
            };
            lines.extend(retirement.report.into_iter().map(as_asked));
        }
        let verb = if self.yes { "deleted" } else { "would delete" };
        output(lines.iter().map(|line| format!("{verb} {}\n", printable(line))).collect::<String>())?;
        if self.yes { Ok(()) } else { output("nothing is deleted without --yes\n") }
    }
}
