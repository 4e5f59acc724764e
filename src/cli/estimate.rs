//! Estimates each counter's keys and memory from the source's newest records, for `validate --connect`.

use std::collections::BTreeSet;

use super::dry_run::{Write, dry_run};
use crate::job::Part;
use crate::job::plan::Plan;
use crate::runtime::error::Result;
use crate::runtime::telemetry::Metrics;
use crate::store::layout::{NamedCounter, Period};

const SAMPLE: usize = 2000;
/// With Redis's own overhead. A key with few elements takes less.
const DENSE_KEY_BYTES: u64 = 14_400;
const DAY_SECONDS: u64 = 86_400;

#[derive(Default)]
pub struct Estimate {
    pub doubts: Vec<String>,
    pub sizes: Vec<String>,
}

pub fn estimate(plan: &mut Plan) -> Result<Estimate> {
    let metrics = Metrics::new(&plan.name);
    let (writes, outcome) = dry_run(plan, Part::Newest(SAMPLE), &metrics);
    outcome?;
    let key = |write| if let Write::Element { key, .. } = write { Some(key) } else { None };
    let mut keys: BTreeSet<String> = writes.into_iter().filter_map(key).collect();
    let (records, mut lines) = (metrics.records_in.get(), Vec::new());
    let unseen = metrics.unseen_field_names().into_iter();
    let mut doubts: Vec<_> =
        unseen.map(|name| format!("the field `{name}` is in none of the newest records")).collect();
    if records == 0 || plan.logical.has_state() || plan.counters_redis().is_none() {
        return Ok(Estimate { doubts, sizes: lines });
    }
    if keys.is_empty() {
        doubts.push(format!(
            "the newest {records} records count nothing; `pfpipe try --tail` shows why they are skipped"
        ));
    }
    for counter in plan.logical.named_counters() {
        let own: Vec<_> = keys.extract_if(.., |key| counter.split(key.as_bytes()).is_some()).collect();
        let values = own.iter().filter_map(|key| Some(counter.split(key.as_bytes())?.0)).collect::<BTreeSet<_>>().len();
        let kept = values as u64 * counter.every.iter().map(|period| buckets(&counter, *period)).sum::<u64>().max(1);
        let span =
            if counter.every.iter().any(|period| counter.ttl.of(Some(*period)).is_none()) { " each year" } else { "" };
        let size = match counter.is_exact {
            true => "and about 60 bytes of Redis's memory for each element in each".into(),
            false => format!("in up to {}", memory(kept)),
        };
        let reason = match counter.by.is_empty() {
            true => String::new(),
            false => format!("the newest {records} records have {values} values of its `by`, so "),
        };
        lines.push(format!("{}: {reason}expect {kept} keys or more{span}, {size}", counter.name));
    }
    if (0..plan.sinks.counters.len()).any(|sink| !plan.logical.key_patterns(sink).is_empty()) {
        let count = keys.len() as u64;
        lines.push(format!(
            "the newest {records} records write {count} keys of `key` counters, in up to {}",
            memory(count)
        ));
    }
    Ok(Estimate { doubts, sizes: lines })
}

/// Those that its `ttl` keeps, or else a year's.
fn buckets(counter: &NamedCounter, period: Period) -> u64 {
    let seconds = if period == Period::Month { 30 * DAY_SECONDS } else { period.length().as_secs() };
    counter.ttl.of(Some(period)).map_or(365 * DAY_SECONDS / seconds, |ttl| (ttl as u64).div_ceil(1000 * seconds) + 1)
}

fn memory(keys: u64) -> String {
    format!("{:.1} MB of Redis's memory", (keys * DENSE_KEY_BYTES) as f64 / 1e6)
}
