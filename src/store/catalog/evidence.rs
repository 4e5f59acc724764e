//! Reads all that Redis knows of one counter, from which `coverage` works out what it lacks.

use std::collections::BTreeMap;

use super::job_progress::JobProgress;
use super::receipt::Receipts;
use super::records::{CatalogKey, CounterRecord};
use crate::clients::redis::Link;
use crate::runtime::error::Result;

pub enum Lookup {
    Found(Box<Evidence>),
    /// The catalog has no record of the counter.
    Absent {
        has_job_run: bool,
    },
    /// The user may not read the catalog.
    Forbidden,
}

pub struct Evidence {
    pub id: String,
    pub record: CounterRecord,
    pub receipts: Receipts,
    /// For each owner that has a record: how far it has got, and the feeds of each of its definitions.
    pub jobs: BTreeMap<String, (JobProgress, BTreeMap<u32, Vec<u32>>)>,
}

impl Lookup {
    pub async fn read(link: &Link, job: &str, counter: &str) -> Result<Self> {
        let record: CounterRecord = match CatalogKey::Counter(counter).get(link).await {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(Self::Absent { has_job_run: JobProgress::of(link, job).await?.is_some() }),
            Err(refusal) if refusal.is_reply("NOPERM") => return Ok(Self::Forbidden),
            Err(error) => return Err(error),
        };
        let receipts = Receipts::valid(link, counter).await?;
        let mut jobs = BTreeMap::new();
        for owner in record.owners.keys() {
            if let Some(progress) = JobProgress::of(link, owner).await? {
                let definitions = definitions(link, owner, &progress).await?;
                jobs.insert(owner.clone(), (progress, definitions));
            }
        }
        Ok(Self::Found(Box::new(Evidence { id: counter.into(), record, receipts, jobs })))
    }
}

/// The feeds of each definition that a marker names.
async fn definitions(link: &Link, job: &str, progress: &JobProgress) -> Result<BTreeMap<u32, Vec<u32>>> {
    let mut definitions = BTreeMap::new();
    for past in progress.each_marker().map(|(_, marker)| &marker.past) {
        for digest in past
            .job
            .map(|(digest, _)| digest)
            .into_iter()
            .chain(past.edits.iter().flat_map(|edit| edit.earlier.iter().copied()))
        {
            if let std::collections::btree_map::Entry::Vacant(place) = definitions.entry(digest) {
                place.insert(CatalogKey::Definition(job, digest).get(link).await?.unwrap_or_default());
            }
        }
    }
    Ok(definitions)
}
