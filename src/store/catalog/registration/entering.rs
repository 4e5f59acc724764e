//! Enters a run in the catalog and the journal, before it writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Entered, Registration, RunKind};
use crate::clients::redis::Link;
use crate::coverage::Journal;
use crate::progress::Shard;
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::store::catalog::entry::{Entry, Role, check, is_off};
use crate::store::catalog::upkeep::Upkeep;
use crate::store::catalog::{CatalogKey, Definition, JobRecord, Tracking, files};
use crate::store::closed;
use crate::store::index::Index;
use crate::store::journal::JournalKeys;
use crate::store::migration::Migration;
use crate::store::watch::{self, Watcher};

impl Registration {
    /// On each new link, since Redis may have lost the catalog.
    pub async fn enter(&mut self, link: &Link, watcher: Option<&Watcher>) -> Result<()> {
        self.entered = None;
        match self.try_entering(link, watcher).await {
            Err(refusal) if refusal.is_reply("NOPERM") => {
                self.warn_once(is_off(&refusal));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn try_entering(&mut self, link: &Link, watcher: Option<&Watcher>) -> Result<()> {
        check(link, &self.definition).await?;
        let job: Option<JobRecord> = CatalogKey::Job(&self.definition.job).get(link).await?;
        self.had_record |= job.is_some();
        let reads_files = |job: &JobRecord| matches!(job.tracking, Tracking::Unfinished | Tracking::Finished);
        let leads = match self.kind {
            RunKind::Member { .. } => true,
            RunKind::OneOff | RunKind::Import { is_log: false } => job.as_ref().is_none_or(reads_files),
            RunKind::Import { is_log: true } => job.is_none(),
            RunKind::Backfill { .. } => false,
        };
        // With recovery off, nothing would mend an index that Redis had lost a part of.
        let mut is_indexed = watcher.is_some() || self.reads_files() || self.is_import();
        if is_indexed && let Some(refusal) = Index::refusal(link).await? {
            if self.definition.names().next().is_some() {
                self.warn_once(format!("questions will scan Redis, since the index can't be written: {refusal}"));
            }
            is_indexed = false;
        }
        let slots = watcher.map(|watcher| watcher.shards().iter().map(|shard| shard.id.slot).collect());
        let role = Role { leads, is_indexed };
        let entered = Entered { slots, role, upkeep: Upkeep::default(), tidied_at: now(), shared_at: 0 };
        self.copy_journal(link, watcher, job.as_ref()).await?;
        self.inputs.enter(link, &self.definition.job).await?;
        self.register(link, &entered, job).await?;
        self.entered = Some(entered);
        Ok(())
    }

    /// Begins the journal if there is none, and sees that every shard has a copy.
    async fn copy_journal(&mut self, link: &Link, watcher: Option<&Watcher>, job: Option<&JobRecord>) -> Result<()> {
        let Definition { job: name, sink, .. } = &self.definition;
        let shards = watcher.map_or_else(|| watch::shards_named(link, *sink, &[]), Watcher::shards);
        let shards = if shards.len() > 1 { shards } else { Vec::new() };
        let slots = Vec::from_iter(shards.iter().map(|shard| shard.id.slot));
        let keys = JournalKeys::of(link, name).also_in(&slots);
        let migration = match keys.read().await? {
            Some(_) => None,
            None => Some(Migration::read(link, name, &self.definition.series()).await?),
        };
        let (remembered, shared) = (self.journal.as_ref().map(|journal| journal.others()), self.definition.shared());
        let epoch = watcher.and_then(|watcher| watcher.epoch);
        // Keys may have moved to it, and been lost there, since the job last saw all its shards.
        let may_have_lost = |shard: &Shard| {
            let is_steady = shard.steady_since.zip(job).is_some_and(|(since, job)| since < job.seen_at);
            watcher.is_some() && !shard.is_behind_proxy && !is_steady
        };
        let change = |journal: &mut Journal| {
            let is_new = journal.is_new();
            migration.iter().for_each(|migration| migration.fill(journal));
            let uncopied = shards.iter().filter(|shard| !journal.slots.iter().any(|slot| shard.holds(*slot)));
            let uncopied = Vec::from_iter(uncopied);
            let has_new_epoch = journal.epoch.zip(epoch).is_some_and(|(earlier, present)| earlier != present);
            if has_new_epoch || !is_new && uncopied.iter().copied().any(may_have_lost) {
                journal.withdraw_after(0);
            }
            journal.slots.extend(uncopied.iter().map(|shard| shard.id.slot));
            journal.epoch = epoch.or(journal.epoch);
            remembered.iter().for_each(|others| journal.recall(others, &shared));
        };
        let journal = keys.update(change).await?;
        if let Some(migration) = migration {
            migration.clear(link).await;
        }
        self.journal = Some(Arc::new(journal));
        Ok(())
    }

    pub(super) async fn register(&mut self, link: &Link, entered: &Entered, job: Option<JobRecord>) -> Result<()> {
        let definition = self.definition.clone();
        let mut entries = Vec::new();
        for declared in &definition.counters {
            entries.push(Entry::read(link, &definition.job, declared).await?);
        }
        // Writing a shared counter's record drops what an earlier release kept there for its other jobs.
        let owners = entries.iter().flat_map(|entry| &entry.stored).flat_map(|record| record.owners.keys());
        for other in BTreeSet::from_iter(owners.filter(|owner| **owner != definition.job)) {
            Migration::run(link, other).await?;
        }
        let (is_first, reads_files) = (self.first_version.is_none(), self.reads_files());
        let keeps_record = self.is_member() || self.is_import();
        let closed = (reads_files || self.is_import()).then(|| self.closed.clone());
        let announce = |journal: &mut Journal| {
            entries.iter().for_each(|entry| entry.announce(journal, job.as_ref(), entered.role, keeps_record));
            closed.iter().for_each(|closed| closed::enter(journal, &definition, closed));
            if is_first && reads_files {
                files::note_begun(journal, &definition);
            }
        };
        let version = self.change_journal(link, announce).await?;
        self.first_version.get_or_insert(version);
        for entry in &entries {
            let (_, is_new) = entry.write(link, entered.role).await?;
            self.created.extend(is_new.then(|| entry.declared.id.clone()));
        }
        if entered.role.leads {
            CatalogKey::Job(&definition.job).update(link, |job| Ok(Some(self.job_record(job, entered)))).await?;
        }
        self.count_sharers(link).await
    }

    pub(super) fn job_record(&self, earlier: Option<JobRecord>, entered: &Entered) -> JobRecord {
        let counters: Vec<_> = self.definition.counters.iter().map(|declared| declared.id.clone()).collect();
        let mut job = JobRecord {
            definition: self.definition.digest,
            all_counters: counters.clone(),
            counters,
            definitions: Vec::new(),
            tracking: match &entered.slots {
                _ if self.is_one_off() => Tracking::Unfinished,
                Some(_) => Tracking::Markers,
                None => Tracking::RecoveryOff,
            },
            input: self.definition.input,
            seen_at: now(),
            is_running: true,
            disputed_at: self.dispute.filter(|_| self.is_disputed()).map(|(_, last)| last),
        };
        if let Some(earlier) = earlier {
            job.all_counters.extend(earlier.all_counters.into_iter().filter(|id| !job.counters.contains(id)));
            job.disputed_at = job.disputed_at.max(earlier.disputed_at);
        }
        job
    }
}
