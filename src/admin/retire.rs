//! Deletes a counter, or all that a job has in Redis. It goes by the catalog, and so takes no other job's keys.

use std::sync::Arc;
use std::time::Duration;

use crate::clients::redis::{Link, Request, Scan};
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::store::catalog::{
    CatalogKey, CounterRecord, Definition, JobRecord, MarkerList, Receipt, Receipts, counts_among, marker_keys,
    send_all,
};
use crate::store::index::Index;
use crate::store::layout::NamedCounter;
use crate::store::watch::marker_key;

/// A replica that exits says that the job has stopped. Any other corrects that within this time.
const EXIT_DOUBT: i64 = 2500;

pub struct Retirement {
    link: Arc<Link>,
    job: String,
    /// Without it, it only says what it would delete.
    deletes: bool,
    pub report: Vec<String>,
}

impl Retirement {
    pub fn new(link: Arc<Link>, definition: &Definition, deletes: bool) -> Self {
        Self { link, job: definition.job.clone(), deletes, report: Vec::new() }
    }

    /// With no counter, the whole job.
    pub async fn run(&mut self, counter: Option<&str>) -> Result<()> {
        let link = Arc::clone(&self.link);
        let (name, mut job) = (self.job.clone(), CatalogKey::Job(&self.job).get::<JobRecord>(&link).await?);
        if let Some(doubt) = job.as_ref().filter(|job| !job.is_running).map(|job| job.seen_at + EXIT_DOUBT - now()) {
            tokio::time::sleep(Duration::from_millis(doubt.clamp(0, EXIT_DOUBT) as u64)).await;
            job = CatalogKey::Job(&name).get(&link).await?;
        }
        let Some(job) = job else {
            return Err(Error::job(format!(
                "Redis has no record of the job `{name}`; run it once, so that it adopts its keys"
            )));
        };
        if job.is_alive(now()) && counter.is_none_or(|counter| job.counters.iter().any(|id| id == counter)) {
            let way = if counter.is_some() { "deploy it without that counter, or stop it" } else { "stop it" };
            return Err(Error::job(format!("the job `{name}` is running and still writes there; {way} first")));
        }
        let Some(counter) = counter else { return self.retire_job(&job).await };
        if !self.retire_counter(counter).await? {
            return Err(Error::job(format!("the job `{name}` has no counter `{counter}` in Redis")));
        }
        Ok(())
    }

    async fn retire_job(&mut self, job: &JobRecord) -> Result<()> {
        for counter in &job.all_counters {
            self.retire_counter(counter).await?;
        }
        let name = &self.job;
        let list: MarkerList = CatalogKey::Markers(name).get(&self.link).await?.unwrap_or_default();
        let markers: Vec<_> = marker_keys(&list).iter().map(marker_key).collect();
        self.report.push(format!("the job {name}: {} markers, and its catalog", markers.len()));
        let definitions = job.definitions.iter().map(|digest| CatalogKey::Definition(name, *digest));
        // The job's record goes last, so that a retirement which is cut short can be run again.
        let entries = definitions.chain([CatalogKey::Markers(name), CatalogKey::Refill(name), CatalogKey::Job(name)]);
        self.unlink(markers.into_iter().chain(entries.map(CatalogKey::key))).await
    }

    /// False where it is not the job's.
    async fn retire_counter(&mut self, id: &str) -> Result<bool> {
        let entry = CatalogKey::Counter(id);
        let Some(mut record) = entry.get::<CounterRecord>(&self.link).await? else { return Ok(false) };
        if record.owners.remove(&self.job).is_none() {
            return Ok(false);
        }
        if !record.owners.is_empty() {
            self.report.push(format!("{id}: only this job's share of it, since another job feeds its keys too"));
            return if self.deletes { entry.set(&self.link, &record).await.map(|()| true) } else { Ok(true) };
        }
        if id.starts_with("key:") && id.ends_with(&format!(":{}", self.job)) {
            self.report.push("a `key` counter: only its record, since its keys can't be told from others".into());
        } else {
            let keys = self.delete_keys(id, &record).await?;
            self.report.push(format!("{id}: {keys} keys, and its index"));
        }
        let receipts: Receipts = CatalogKey::Receipts(id).get(&self.link).await?.unwrap_or_default();
        self.unlink(receipts.all.iter().flat_map(Receipt::stubs).chain([CatalogKey::Receipts(id).key(), entry.key()]))
            .await?;
        Ok(true)
    }

    async fn delete_keys(&self, id: &str, record: &CounterRecord) -> Result<usize> {
        let all_time = NamedCounter {
            name: id.into(),
            by: record.meaning.by_names.clone(),
            every: Vec::new(),
            rollups: Vec::new(),
            ttl: record.ttls,
            is_exact: record.meaning.is_exact,
            zone: jiff::tz::TimeZone::UTC,
        };
        let bucketed = NamedCounter { every: vec![crate::store::layout::Period::Day], ..all_time.clone() };
        let is_own = |key: &Vec<u8>| {
            record.meaning.zone.is_some() && bucketed.split(key).is_some()
                || record.has_all_time && all_time.split(key).is_some()
        };
        let mut scan = Scan::new(Arc::clone(&self.link), all_time.glob().as_bytes(), Some(all_time.key_type()));
        let mut count = 0;
        while let Some(mut keys) = scan.next().await? {
            keys.retain(is_own);
            let own = counts_among(&self.link, &all_time, keys).await?;
            count += own.len();
            self.unlink(own.into_iter()).await?;
        }
        self.unlink(Index::of(&bucketed).keys(&self.link).await?.into_iter()).await?;
        Ok(count)
    }

    async fn unlink(&self, keys: impl Iterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        let unlink = |key: &[u8]| Request::for_key(key).with(redis::cmd("UNLINK").arg(key));
        send_all(&self.link, &keys.filter(|_| self.deletes).map(|key| unlink(key.as_ref())).collect::<Vec<_>>()).await
    }
}
