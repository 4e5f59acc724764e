//! Enters a run in one sink's catalog and journal before it writes, and keeps the entries up while it runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Definition;
use super::entry::{Entry, Role, is_disputed_by, is_off};
use super::files;
use super::inputs::{Inputs, MarkerNames};
use super::job_progress::JobProgress;
use super::outcome::{self, InputRead, Run};
use super::records::{CatalogKey, CounterRecord, JobRecord, Tracking};
use super::upkeep::Upkeep;
use crate::clients::redis::Link;
use crate::coverage::Journal;
use crate::progress::{Record, Shard};
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::runtime::telemetry::Metrics;
use crate::store::closed::{self, Closed};
use crate::store::index::Index;
use crate::store::journal::JournalKeys;
use crate::store::layout::NamedCounter;
use crate::store::migration::Migration;
use crate::store::watch::{self, Watcher};

/// A rolling update may take longer, and is then reported too.
const DISPUTE_PATIENCE: i64 = 10_000;
/// A change stays in the journal for this long, since a run that began before it must know of it when it ends.
const CHANGES_KEPT_FOR: i64 = 300_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// It commits for the job's group.
    Member {
        resets: bool,
    },
    /// It reads files or keys.
    OneOff,
    Backfill {
        is_log: bool,
    },
    /// It merges counts in, and enters itself what they hold. `is_log` is of the job's own source.
    Import {
        is_log: bool,
    },
}

/// What the rest of the run has learnt.
#[derive(Clone, Default)]
pub struct Facts {
    /// Of all the source's partitions, whoever reads them.
    pub marker_names: Option<MarkerNames>,
    /// One was deleted while no replica ran.
    pub has_lost_a_partition: bool,
}

pub struct Registration {
    definition: Definition,
    kind: RunKind,
    /// Of a run over files or an import: the buckets that it leaves alone.
    pub closed: Closed,
    /// See [`crate::coverage::Change::Lost`].
    run: u64,
    metrics: Metrics,
    /// None where the user may not use the catalog.
    entered: Option<Entered>,
    inputs: Inputs,
    /// The journal's version when the run first entered it, and the journal as it was last read.
    first_version: Option<i64>,
    journal: Option<Arc<Journal>>,
    has_warned: bool,
    /// The counters whose records this run has made, and whether the job had one before.
    created: Vec<String>,
    had_record: bool,
    /// When another definition was first, and last, found in the job's record.
    dispute: Option<(i64, i64)>,
}

struct Entered {
    /// Its markers' slots. None with recovery off.
    slots: Option<Vec<u16>>,
    role: Role,
    upkeep: Upkeep,
    /// When it last looked for changes that the journal no longer needs, and for other jobs that share a counter.
    tidied_at: i64,
    shared_at: i64,
}

impl Registration {
    pub fn new(definition: Definition, kind: RunKind, run: u64, metrics: &Metrics) -> Self {
        let mut inputs = Inputs::default();
        inputs.resets = kind == RunKind::Member { resets: true };
        Self {
            definition,
            kind,
            closed: Closed::new(),
            run,
            metrics: metrics.clone(),
            entered: None,
            inputs,
            first_version: None,
            journal: None,
            has_warned: false,
            created: Vec::new(),
            had_record: false,
            dispute: None,
        }
    }

    pub fn has_entered(&self) -> bool {
        self.entered.is_some()
    }

    pub fn has_sets(&self) -> bool {
        self.definition.counters.iter().any(|declared| declared.meaning.has_sets())
    }

    /// Whether the sink is to list the keys that it writes.
    pub fn is_indexed(&self) -> bool {
        self.entered.as_ref().is_some_and(|entered| entered.role.is_indexed)
    }

    /// The named counters that have an index.
    pub fn indexed(&self) -> Vec<NamedCounter> {
        let layouts = self.definition.counters.iter().filter_map(|declared| declared.layout.clone());
        layouts.filter(|layout| self.is_indexed() && layout.can_be_indexed()).collect()
    }

    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.as_ref().filter(|_| self.has_entered())
    }

    fn is_member(&self) -> bool {
        matches!(self.kind, RunKind::Member { .. })
    }

    fn is_import(&self) -> bool {
        matches!(self.kind, RunKind::Import { .. })
    }

    /// Whether the job's own runs end, so that its record says if the last one did.
    fn is_one_off(&self) -> bool {
        matches!(self.kind, RunKind::OneOff | RunKind::Import { is_log: false })
    }

    fn reads_files(&self) -> bool {
        matches!(self.kind, RunKind::OneOff | RunKind::Backfill { is_log: false })
    }

    fn is_disputed(&self) -> bool {
        self.dispute.is_some_and(|(first, last)| last - first > DISPUTE_PATIENCE)
    }

    fn warn_once(&mut self, warning: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{warning}");
        }
    }
}

// Entering.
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
        super::check(link, &self.definition).await?;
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

    async fn register(&mut self, link: &Link, entered: &Entered, job: Option<JobRecord>) -> Result<()> {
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

    fn job_record(&self, earlier: Option<JobRecord>, entered: &Entered) -> JobRecord {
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

// While it runs.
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

    async fn count_sharers(&mut self, link: &Link) -> Result<()> {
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
    async fn drop_old_changes(&mut self, link: &Link) -> Result<()> {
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

    async fn publish(&mut self, link: &Link, entered: &mut Entered, facts: &Facts) -> Result<()> {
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

// Its end.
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
