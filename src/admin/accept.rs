//! Takes a counter's rows as they are, where what they lack can't be mended. No count changes.

use crate::clients::redis::Link;
use crate::coverage::{ALWAYS, Ended, Holds, JobSeries, Journal};
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::store::catalog::{CatalogKey, CounterRecord, JobRecord};
use crate::store::journal::JournalKeys;
use crate::store::layout::{Series, counter_digest};

/// For the rows before `until`, and for all of a counter with no time. `counter` is its id in the catalog.
pub async fn accept(link: &Link, job: &str, counter: &str, until: i64) -> Result<()> {
    let record = CounterRecord::of(link, counter).await?.filter(|record| record.owners.contains_key(job));
    let Some(record) = record else {
        return Err(Error::job(format!("Redis has no record of {counter} in the job `{job}`; run the job first")));
    };
    let (digest, jobs) = (counter_digest(counter), record.owners.len() as u32);
    let all =
        Vec::from_iter(record.owners.values().flat_map(|owner| &owner.series).filter_map(|name| Series::named(name)));
    let times = if all.iter().any(|series| series.period.is_some()) { i64::MIN..until } else { ALWAYS };
    for (name, owner) in &record.owners {
        let keys = JournalKeys::of(link, name);
        if keys.version().await?.is_none() || CatalogKey::Job(name).get::<JobRecord>(link).await?.is_none() {
            return Err(Error::job(format!("the job `{name}` has not run with this release yet; run it first")));
        }
        let own = |series: &Series| JobSeries { id: series.id(counter), selection: owner.selection, backfills: false };
        let series = Vec::from_iter(all.iter().map(own));
        let change = |journal: &mut Journal| {
            // The job that is missing is taken to have ended, and may have had records until now.
            if journal.lacks_a_sharer(digest, jobs as usize) {
                let (name, parts) =
                    (Ended::name_of(counter, Some(now() as u32)), vec![(i64::MIN..now(), Holds::default())]);
                journal.end(Ended { name, only: Some(digest), parts, ..Ended::default() });
                journal.note_sharers(digest, jobs);
            }
            journal.accept(&series, &times);
        };
        keys.update(change).await?;
    }
    Ok(())
}
