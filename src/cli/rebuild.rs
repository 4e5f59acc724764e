//! `pfpipe rebuild`.

use std::sync::{Arc, Mutex, PoisonError};

use super::progress::Progress;
use super::signals::stop_on_signal;
use super::{JobFile, say};
use crate::admin::Rebuild as Rebuilding;
use crate::clients::redis::Blocking;
use crate::engine::source::files::Files;
use crate::engine::source::sample::Sample;
use crate::job::{Part, Run};
use crate::query::read_bound;
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;
use crate::runtime::threads::Cancel;

#[derive(clap::Args)]
pub struct Rebuild {
    #[command(flatten)]
    job: JobFile,
    /// A named counter
    counter: String,
    /// The first bucket, by the counter's own `time`
    #[arg(long, value_name = "TIME", requires = "to")]
    from: Option<String>,
    /// Before this time, or through this date
    #[arg(long, value_name = "TIME", requires = "from")]
    to: Option<String>,
    /// Read this file or folder in place of the job's source. It must have all the records of those buckets
    #[arg(long, value_name = "PATH")]
    input: Option<String>,
}

impl Rebuild {
    pub fn run(self) -> Result<()> {
        let mut plan = self.job.plan()?;
        let definition = plan.definition(0);
        let declared = definition.named(&self.counter).filter(|declared| declared.is_called(&self.counter));
        let declared = declared.ok_or_else(|| definition.unknown(&self.counter))?.clone();
        if plan.logical.has_state() {
            return Err(Error::job(
                "a job with state can't be rebuilt; give the counter a new `version`, and backfill that",
            ));
        }
        let local = |flag: &str, text: &String| {
            let time = read_bound(text, flag == "--to").and_then(|time| time.local(&plan.logical.zone).ok());
            time.ok_or_else(|| Error::job(format!("{flag} takes a date or a time, such as 2026-03-01")))
        };
        let range = match self.from.as_ref().zip(self.to.as_ref()) {
            Some((from, to)) => Some(local("--from", from)?..local("--to", to)?),
            None => None,
        };
        if range.as_ref().is_some_and(|range| range.start >= range.end) {
            return Err(Error::job("--from must be before --to"));
        }
        let name = declared.id.clone();
        let rebuild = Rebuilding::new(definition, declared, range, self.input.is_some() || !plan.source.is_log())?;
        let recount = Arc::new(Mutex::new(Some(rebuild.recount(plan.state_limit)?)));
        let redis = Blocking::of(&plan.counters_client()?, &Cancel::default())?;
        let marked = redis.wait(rebuild.check(&*redis.link()?))?;

        plan.logical.keep_only(std::slice::from_ref(&name));
        if let Some(path) = self.input {
            if !plan.program().metadata.is_empty() {
                return Err(Error::job(format!(
                    "{name} needs a `$` field such as `$timestamp`, which files lack, so it can't be rebuilt from --input"
                )));
            }
            plan.source =
                Arc::new(Sample::File(Files { path, pattern: None, format: Arc::clone(&plan.sample_format) }));
        }
        let counted = Arc::clone(&recount);
        let observer = Arc::new(move |key: &[u8], element: &[u8]| {
            counted
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter_mut()
                .for_each(|recount| recount.add(key, element));
        });
        let metrics = Metrics::new(&plan.name);
        let (stop, signals) = stop_on_signal()?;
        let progress = Progress::show(&plan, &metrics)?;
        let mut reading = Run::Dry { part: Part::All, observer }.execute(&plan, &metrics, &stop)?;
        drop((progress, signals));
        if metrics.records_lost.get() > 0 {
            return Err(Error::runtime("the source deleted records during the recount, so nothing is changed"));
        }
        if !plan.source.is_log() {
            reading.ends = marked;
        }

        let recount = recount.lock().unwrap_or_else(PoisonError::into_inner).take().expect("it is taken once");
        let (buckets, keys) = redis.wait(rebuild.swap_in(redis.link()?, recount, &reading))?;
        say(format_args!(
            "{name}: read {} records, and replaced {keys} keys in {buckets} buckets",
            metrics.records_in.get()
        ));
        Ok(())
    }
}
