//! `pfpipe accept`.

use super::{JobFile, output, printable};
use crate::admin;
use crate::clients::redis::Blocking;
use crate::query::{Selector, read_bound};
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Accept {
    #[command(flatten)]
    job: JobFile,
    /// A named counter, or an earlier version such as visitors@1. Default: all that the job has
    counter: Option<String>,
    /// The rows before this time, or through this date. A counter with no time is accepted whole
    #[arg(long, value_name = "TIME")]
    to: String,
}

impl Accept {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        let until = read_bound(&self.to, true).and_then(|time| time.instant(&plan.logical.zone).ok());
        let until = until.ok_or_else(|| Error::job("--to takes a date or a time, such as 2026-03-01"))?;
        plan.counters_client(0)?;
        let definitions = match &self.counter {
            Some(name) => vec![plan.definition_with(name)?],
            None => (0..plan.sinks.counters.len()).map(|sink| plan.definition(sink)).collect(),
        };
        for definition in definitions {
            let redis = Blocking::new(&plan.sinks.counters[definition.sink].endpoint, &Metrics::new(&plan.name))?;
            let named = self
                .counter
                .as_ref()
                .and_then(|name| definition.named(name)?.layout.clone().map(|one| one.at_version(name)));
            let counters = match named {
                Some(counter) => vec![(format!("the counter {}", counter.name), counter.name)],
                None => definition.counters.iter().map(|one| (one.label.clone(), one.id.clone())).collect(),
            };
            for (label, id) in counters {
                if definition.named(&id).is_some() {
                    let name = if id.contains('@') { id.clone() } else { format!("{id}@1") };
                    let counts = plan.counts()?;
                    redis.wait(async {
                        admin::note_deleted_keys(&counts.source(&Selector::parse(&name)).await?, until.as_millisecond())
                            .await
                    })?;
                }
                redis.wait(admin::accept(&*redis.link()?, &definition.job, &id, until.as_millisecond()))?;
                output(format_args!(
                    "{}: the rows before {until} are taken as they are, and keep a note\n",
                    printable(&label)
                ))?;
            }
        }
        Ok(())
    }
}
