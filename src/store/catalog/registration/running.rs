//! Keeps a run's entries up, and reads what others have put in the journal.

use std::sync::Arc;

use super::{Entered, Facts, Registration};
use crate::clients::redis::Link;
use crate::coverage::Journal;
use crate::progress::Record;
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::store::catalog::entry::is_disputed_by;
use crate::store::catalog::upkeep::Upkeep;
use crate::store::catalog::{CatalogKey, CounterRecord, JobProgress, JobRecord, Tracking};
use crate::store::index::Index;
use crate::store::journal::JournalKeys;

/// A change stays in the journal for this long, since a run that began before it must know of it when it ends.
const CHANGES_KEPT_FOR: i64 = 300_000;

impl Registration {
    /// Gives the journal's version.
    pub async fn change_journal(&mut self, link: &Link, change: impl FnMut(&mut Journal) + Send) -> Result<i64> {
        let journal = JournalKeys::of(link, &self.definition.job).update(change).await?;
        Ok(self.journal.insert(Arc::new(journal)).version)
    }

    /// About once a second.
    pub async fn keep_up(&mut self, link: &Arc<Link>, facts: &Facts) -> Result<()> {
        let Some(mut entered) = self.entered.take_if(|entered| entered.role.leads) else { return Ok(()) };
        let outcome = self.keep_entries_up(link, &mut entered, facts).await;
        self.entered = Some(entered);
        outcome
    }

    async fn keep_entries_up(&mut self, link: &Arc<Link>, entered: &mut Entered, facts: &Facts) -> Result<()> {
        self.publish(link, entered, facts).await?;
        entered.upkeep.go_on(link, &self.definition, entered.role.is_indexed).await?;
        if now() - entered.shared_at > JobRecord::HEARTBEAT / 5 {
            entered.shared_at = now();
            self.count_sharers(link).await?;
        }
        if now() - entered.tidied_at > CHANGES_KEPT_FOR {
            entered.tidied_at = now();
            self.drop_old_changes(link).await?;
        }
        self.read_journal(link).await
    }

    async fn read_journal(&mut self, link: &Link) -> Result<()> {
        let version = JournalKeys::of(link, &self.definition.job).version().await?;
        // One that is gone, or has gone back, breaks the link, and entering again mends it.
        if version > self.journal.as_ref().map(|journal| journal.version) {
            self.change_journal(link, |_| {}).await?;
        }
        Ok(())
    }

    pub(super) async fn count_sharers(&mut self, link: &Link) -> Result<()> {
        for declared in self.definition.counters.clone().iter().filter(|declared| declared.is_shared) {
            let jobs = CounterRecord::of(link, &declared.id).await?.map_or(0, |record| record.owners.len() as u32);
            let is_more = |journal: &Journal| jobs > journal.sharers.get(&declared.digest()).copied().unwrap_or(1);
            if self.journal.as_deref().is_some_and(is_more) {
                let change = |journal: &mut Journal| {
                    if is_more(journal) {
                        journal.note_sharers(declared.digest(), jobs);
                    }
                };
                self.change_journal(link, change).await?;
            }
        }
        Ok(())
    }

    /// Those that every marker has taken in.
    pub(super) async fn drop_old_changes(&mut self, link: &Link) -> Result<()> {
        let oldest = self.journal.as_ref().and_then(|journal| journal.changes_after(0).next().map(|(id, _)| id));
        if oldest.is_none_or(|oldest| now() - oldest < CHANGES_KEPT_FOR) {
            return Ok(());
        }
        let Some(progress) = JobProgress::of(link, &self.definition.job).await? else { return Ok(()) };
        let mut taken_in = now() - CHANGES_KEPT_FOR;
        match &progress.markers {
            Some(markers) if markers.values().all(Option::is_some) => {}
            _ if progress.record.tracking == Tracking::Markers => return Ok(()),
            _ => {}
        }
        for (_, marker) in progress.each_marker() {
            taken_in = taken_in.min(if let Record::Own(counted) = &marker.record { counted.journal } else { 0 });
        }
        let evidence = progress.evidence(now());
        let change = |journal: &mut Journal| {
            journal.drop_changes_up_to(taken_in);
            evidence.place_imported_inputs(journal);
        };
        self.change_journal(link, change).await.map(drop)
    }

    pub(super) async fn publish(&mut self, link: &Link, entered: &mut Entered, facts: &Facts) -> Result<()> {
        let (name, now) = (self.definition.job.clone(), now());
        let job: Option<JobRecord> = CatalogKey::Job(&name).get(link).await?;
        let is_own = job.as_ref().is_some_and(|job| job.definition == self.definition.digest);
        let was_disputed = self.is_disputed();
        self.dispute = self.dispute.filter(|(_, last)| now - last < JobRecord::HEARTBEAT);
        if !is_own && job.is_some() {
            self.dispute = Some((self.dispute.map_or(now, |(first, _)| first), now));
        }
        let is_disputed = self.is_disputed();
        if is_disputed && !was_disputed {
            tracing::warn!("{}", is_disputed_by(&name));
        }
        self.metrics.group_disputed.set(is_disputed.into());
        match job {
            // The catalog has been lost, so the link is about to break, and entering again does all in its order.
            None if entered.slots.is_some() => return Ok(()),
            Some(job) if is_own && job.is_running && now - job.seen_at < JobRecord::HEARTBEAT => {}
            Some(_) if is_own => {
                _ = CatalogKey::Job(&name)
                    .update(link, |job| Ok(job.map(|job| self.job_record(Some(job), entered))))
                    .await?
            }
            job => {
                entered.upkeep = Upkeep::default();
                self.register(link, entered, job).await?;
            }
        }
        match facts.marker_names.as_ref().zip(entered.slots.as_ref()) {
            Some((names, slots)) => {
                if facts.has_lost_a_partition {
                    self.inputs.end_unlisted(link, &name).await?;
                }
                self.inputs.publish(link, &self.definition, names, slots).await
            }
            None => Ok(()),
        }
    }

    /// The index may lack keys, so questions scan until it has been made again.
    pub async fn distrust_index(&mut self, link: &Link) -> Result<()> {
        for layout in self.indexed() {
            Index::of(&layout).distrust(link).await?;
        }
        if let Some(entered) = &mut self.entered {
            entered.upkeep = Upkeep::default();
        }
        Ok(())
    }
}
