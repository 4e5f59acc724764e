//! `pfpipe run`.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::signals::stop_on_signal;
use super::summary::{ProgressDisplay, Summary};
use super::{JobFile, say};
use crate::job;
use crate::query::read_bound;
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;
use crate::runtime::telemetry::logs::LogFormat;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    job: JobFile,
    /// Read to the present end of the source, then exit
    #[arg(long)]
    bounded: bool,
    /// Forget the group's position, and start where the startup mode says
    #[arg(long, conflicts_with_all = ["from", "to", "only"])]
    reset: bool,
    /// Backfill the records from this date or time, without moving the group
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Backfill the records before this time, or through this date
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Backfill only this counter, by its name
    #[arg(long, value_name = "COUNTER")]
    only: Vec<String>,
}

impl Run {
    pub fn run(self, log_format: LogFormat) -> Result<()> {
        let mut plan = self.job.plan()?;
        if !self.only.is_empty() {
            plan.keep_only(&self.only)?;
        }
        let (from, to) = time_range(self.from.as_deref(), self.to.as_deref(), &plan.logical.zone)?;
        if from.or(to).is_some() && !plan.source.is_log() {
            return Err(Error::job("--from and --to go by `$timestamp`, which this source lacks; use a `filter`"));
        }
        let run = match from.or(to).is_some() || !self.only.is_empty() {
            true => job::Run::Backfill { from, to },
            false => job::Run::AsWritten { is_bounded: self.bounded, resets: self.reset },
        };
        let (metrics, began) = (Metrics::new(&plan.name), std::time::Instant::now());
        let (stop, _signals) = stop_on_signal()?;
        let progress = run.mode(&plan).is_bounded().then(|| ProgressDisplay::show(&plan, &metrics)).transpose()?;
        let outcome = run.execute(&plan, &metrics, &stop).map(drop);
        drop(progress);
        if outcome.is_ok() {
            let summary = Summary { plan: &plan, metrics: &metrics, took: began.elapsed(), verb: "wrote" };
            if log_format == LogFormat::Text { say(summary) } else { tracing::info!("{summary}") }
        }
        outcome
    }
}

fn time_range(from: Option<&str>, to: Option<&str>, zone: &TimeZone) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
    let read = |flag: &str, text: &str| {
        let instant = read_bound(text, flag == "--to").and_then(|time| time.instant(zone).ok());
        instant.ok_or_else(|| {
            Error::job(format!("{flag} takes a date or a time, such as 2026-03-01 or 2026-03-01T14:30:00Z"))
        })
    };
    match (from.map(|text| read("--from", text)).transpose()?, to.map(|text| read("--to", text)).transpose()?) {
        (Some(from), Some(to)) if from >= to => Err(Error::job("--from must be before --to")),
        range => Ok(range),
    }
}
