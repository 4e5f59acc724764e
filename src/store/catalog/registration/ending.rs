//! Enters how a run has ended: with all its input counted, cut short, or before its first write.

use std::sync::Arc;

use super::{Facts, Registration, RunKind};
use crate::clients::redis::Link;
use crate::coverage::Journal;
use crate::runtime::error::Result;
use crate::store::catalog::outcome::{self, InputRead, Run};
use crate::store::catalog::{CatalogKey, JobRecord, Tracking, files};
use crate::store::closed;
use crate::store::journal::JournalKeys;
use crate::store::watch::{self, Watcher};

impl Registration {
    /// After a bounded run has counted all its input.
    pub async fn finish(&mut self, link: &Arc<Link>, watcher: Option<&mut Watcher>, reading: &InputRead) -> Result<()> {
        if !self.has_entered() {
            return Ok(());
        }
        self.finish_upkeep(link).await?;
        let run = Run { definition: &self.definition, id: self.run, since: self.first_version.unwrap_or(0) };
        let change = |journal: &mut Journal| match self.kind {
            RunKind::Backfill { is_log: true } => run.add_backfill(journal, &reading.written[self.definition.sink]),
            kind => {
                run.add_files(journal, reading, kind != RunKind::OneOff);
                closed::release(journal, &self.definition);
            }
        };
        // With recovery off, nothing proves that a backfill's writes are still there.
        if !self.is_member() && (watcher.is_some() || self.reads_files()) {
            outcome::claim(link, &self.definition.job, watcher, change).await?;
        }
        Ok(())
    }

    pub async fn finish_upkeep(&mut self, link: &Arc<Link>) -> Result<()> {
        let Some(entered) = self.entered.as_mut().filter(|entered| entered.role.leads) else { return Ok(()) };
        while !entered.upkeep.go_on(link, &self.definition, entered.role.is_indexed).await? {}
        self.drop_old_changes(link).await
    }

    /// The run has failed or was stopped, and its first file began with the message that has this digest.
    pub async fn note_cut_short(&self, link: &Link, first_message: u32) -> Result<()> {
        if !self.reads_files() || self.first_version.is_none() {
            return Ok(());
        }
        let change = |journal: &mut Journal| files::note_cut_short(journal, &self.definition, first_message);
        JournalKeys::of(link, &self.definition.job).update(change).await.map(drop)
    }

    /// The run has failed before it wrote anything, as on a misspelt field, and must not bind the corrected job.
    pub async fn withdraw(&mut self, link: &Link) -> Result<()> {
        let name = self.definition.job.clone();
        watch::delete(link, self.created.iter().map(|id| CatalogKey::Counter(id).key())).await;
        if self.reads_files() {
            let unfinished = files::unfinished(&self.definition);
            let is_own = |version| Some(version) == self.first_version;
            let change =
                |journal: &mut Journal| journal.ended.retain(|one| one.name != unfinished || !is_own(one.version));
            JournalKeys::of(link, &name).update(change).await?;
        }
        if self.created.is_empty() {
            return Ok(());
        }
        if !self.had_record {
            watch::delete(link, [CatalogKey::Job(&name).key()].into_iter()).await;
            return Ok(());
        }
        let without_them = |mut job: JobRecord| {
            job.all_counters.retain(|id| !self.created.contains(id));
            job.counters.retain(|id| !self.created.contains(id));
            // Any other replica then enters them again.
            JobRecord { definition: 0, ..job }
        };
        CatalogKey::Job(&name).update(link, |job| Ok(job.map(without_them))).await.map(drop)
    }

    pub async fn leave(&mut self, link: &Link, facts: &Facts, is_complete: bool) -> Result<()> {
        let Some(mut entered) = self.entered.take().filter(|entered| entered.role.leads) else { return Ok(()) };
        let name = self.definition.job.clone();
        // A later definition may have taken over.
        let digest = self.definition.digest;
        if CatalogKey::Job(&name).get::<JobRecord>(link).await?.is_some_and(|job| job.definition != digest) {
            return Ok(());
        }
        self.publish(link, &mut entered, facts).await?;
        let left = |earlier: JobRecord| {
            let job = JobRecord { is_running: false, ..self.job_record(Some(earlier), &entered) };
            if is_complete && self.is_one_off() { JobRecord { tracking: Tracking::Finished, ..job } } else { job }
        };
        let change = |job: Option<JobRecord>| Ok(job.filter(|job| job.definition == digest).map(left));
        CatalogKey::Job(&name).update(link, change).await.map(drop)
    }
}
