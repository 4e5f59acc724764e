//! Enters a run's counters in one sink's catalog before it writes, and keeps the entries up while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::meaning::admit;
use super::receipt::{self, InputRead};
use super::records::{CatalogKey, CounterRecord, JobRecord, MarkerList};
use super::upkeep::Upkeep;
use super::{Declared, Definition, records::Tracking};
use crate::clients::redis::Link;
use crate::progress::{Hole, Refill};
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;
use crate::store::index::Index;
use crate::store::layout::{NamedCounter, Series, Ttls};
use crate::store::watch::{self, Watcher};

/// A rolling update may take longer, and is then reported too.
const DISPUTE_PATIENCE: i64 = 10_000;
/// The choices of slots that the list of markers keeps.
const SLOT_SETS: usize = 4;

/// By partition.
type MarkerNames = Arc<BTreeMap<String, String>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// It commits for the job's group.
    Member,
    /// It reads files or keys.
    OneOff,
    Backfill,
}

/// What the rest of the run has learnt.
#[derive(Clone, Default)]
pub struct Facts {
    /// Of all the source's partitions, whoever reads them.
    pub marker_names: Option<MarkerNames>,
    /// When records were last lost whose partition's markers don't say so.
    pub lost_at: Option<i64>,
}

pub struct Registration {
    definition: Definition,
    role: RunKind,
    metrics: Metrics,
    /// None where the user may not use the catalog.
    entered: Option<Entered>,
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
    /// Whether the job's record is this run's to write.
    leads: bool,
    is_indexed: bool,
    upkeep: Upkeep,
    /// The markers' names that it last published, and when.
    listed: Option<(MarkerNames, i64)>,
}

/// Refuses what a run would refuse, and writes nothing. Gives any warning.
pub async fn check(link: &Link, definition: &Definition) -> Result<Option<String>> {
    for declared in &definition.counters {
        match binding_record(link, declared).await {
            Ok(Some(stored)) => admit(&definition.job, declared, &stored)?,
            Ok(None) => {}
            Err(refusal) if refusal.is_reply("NOPERM") => return Ok(Some(is_off(&refusal))),
            Err(error) => return Err(error),
        }
    }
    let Some(job) = CatalogKey::Job(&definition.job).get::<JobRecord>(link).await? else { return Ok(None) };
    let is_disputed = job.disputed_at.is_some_and(|at| now() - at < 3 * JobRecord::HEARTBEAT);
    Ok(is_disputed.then(|| is_disputed_by(&definition.job)))
}

/// A counter that has no key yet, as after a misspelt field, may still take any meaning.
async fn binding_record(link: &Link, declared: &Declared) -> Result<Option<CounterRecord>> {
    let mut record: Option<CounterRecord> = CatalogKey::Counter(&declared.id).get(link).await?;
    if let Some((record, layout)) = record.as_mut().zip(declared.layout.as_ref())
        && record.meaning.difference(declared).is_some()
        && record.is_indexed
        && (record.ttls.of(None).is_none() || !record.has_all_time)
        && Index::of(layout).is_empty(link).await?
    {
        record.meaning = Default::default();
        record.emptied = Some(Hole::until(now(), now()));
    }
    Ok(record)
}

fn is_off(refusal: &Error) -> String {
    format!("the catalog is off, so no edit to a counter is checked and no answer says what it lacks: {refusal}")
}

fn is_disputed_by(job: &str) -> String {
    format!(
        "members of the group {job} run different jobs, so each counts only a part of the records; unless this is a \
         rolling update, give each job its own `name`"
    )
}

impl Registration {
    pub fn new(definition: Definition, role: RunKind, metrics: &Metrics) -> Self {
        Self {
            definition,
            role,
            metrics: metrics.clone(),
            entered: None,
            has_warned: false,
            created: Vec::new(),
            had_record: false,
            dispute: None,
        }
    }

    pub fn has_entered(&self) -> bool {
        self.entered.is_some()
    }

    /// The counters whose index the sink is to write.
    pub fn indexed(&self) -> Vec<NamedCounter> {
        let is_indexed = self.entered.as_ref().is_some_and(|entered| entered.is_indexed);
        let layouts = self.definition.counters.iter().filter_map(|declared| declared.layout.clone());
        layouts.filter(|layout| is_indexed && layout.can_be_indexed()).collect()
    }

    /// On each new link, since Redis may have lost the catalog.
    pub async fn enter(&mut self, link: &Link, slots: Option<Vec<u16>>) -> Result<Option<Refill>> {
        self.entered = None;
        match self.try_entering(link, slots).await {
            Err(refusal) if refusal.is_reply("NOPERM") => {
                self.warn_once(is_off(&refusal));
                Ok(None)
            }
            outcome => outcome,
        }
    }

    fn is_disputed(&self) -> bool {
        self.dispute.is_some_and(|(first, last)| last - first > DISPUTE_PATIENCE)
    }

    fn warn_once(&mut self, warning: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{warning}");
        }
    }

    async fn try_entering(&mut self, link: &Link, slots: Option<Vec<u16>>) -> Result<Option<Refill>> {
        check(link, &self.definition).await?;
        let job: Option<JobRecord> = CatalogKey::Job(&self.definition.job).get(link).await?;
        self.had_record |= job.is_some();
        let reads_files = |job: &JobRecord| matches!(job.tracking, Tracking::Unfinished | Tracking::Finished);
        let leads =
            self.role == RunKind::Member || self.role == RunKind::OneOff && job.as_ref().is_none_or(reads_files);
        // With recovery off, nothing would mend an index that Redis had lost a part of.
        let mut is_indexed = slots.is_some() || self.role == RunKind::OneOff;
        if let Some(layout) = self.definition.counters.iter().find_map(|declared| declared.layout.clone())
            && let Some(refusal) = Index::of(&layout).refusal(link).await?
        {
            self.warn_once(format!("questions will scan Redis, since the index can't be written: {refusal}"));
            is_indexed = false;
        }
        let entered = Entered { slots, leads, is_indexed, upkeep: Upkeep::default(), listed: None };
        self.register(link, &entered, job, None).await?;
        for declared in self.definition.counters.iter().filter(|_| self.role == RunKind::Backfill && is_indexed) {
            match receipt::note_deleted_keys(link, declared).await {
                Err(refusal) if refusal.is_reply("NOPERM") => break,
                outcome => outcome?,
            }
        }
        self.entered = Some(entered);
        CatalogKey::Refill(&self.definition.job).get(link).await
    }

    async fn register(
        &mut self,
        link: &Link,
        entered: &Entered,
        job: Option<JobRecord>,
        lost_at: Option<i64>,
    ) -> Result<()> {
        for declared in &self.definition.counters {
            let entry = CatalogKey::Counter(&declared.id);
            let mut stored = binding_record(link, declared).await?;
            if stored.is_none() {
                stored = entry.create(link, &self.updated(declared, None, entered, job.as_ref())).await?;
            }
            let Some(stored) = stored else {
                self.created.push(declared.id.clone());
                continue;
            };
            admit(&self.definition.job, declared, &stored)?;
            let updated = self.updated(declared, Some(stored.clone()), entered, job.as_ref());
            if let Some(layout) = declared.layout.as_ref().filter(|_| updated.is_indexed && !stored.is_indexed) {
                Index::of(layout).distrust(link).await?;
            }
            if updated != stored {
                entry.set(link, &updated).await?;
            }
        }
        if entered.leads {
            let Definition { job: name, digest, .. } = &self.definition;
            CatalogKey::Definition(name, *digest).set(link, &self.definition.feeds()).await?;
            CatalogKey::Job(name).set(link, &self.job_record(job, entered, lost_at)).await?;
        }
        Ok(())
    }

    fn updated(
        &self,
        declared: &Declared,
        stored: Option<CounterRecord>,
        entered: &Entered,
        job: Option<&JobRecord>,
    ) -> CounterRecord {
        let (now, ttls) = (now(), declared.layout.as_ref().map(|layout| layout.ttl).unwrap_or_default());
        let emptied = job.filter(|job| job.all_counters.contains(&declared.id)).map(|_| Hole::until(now, now));
        let mut record = stored.unwrap_or(CounterRecord { ttls, emptied, ..CounterRecord::default() });
        record.has_all_time |= declared.series().contains(&Series::ALL_TIME);
        record.meaning.take_in(&declared.meaning);
        if record.owners.get(&self.definition.job).is_some_and(|owner| owner.selection != declared.selection) {
            record.changed = Some(Hole::until(now, now));
        }
        let with_age = |condition: &u64| (*condition, record.in_force_since(&self.definition.job, *condition));
        let conditions = declared.conditions.iter().map(with_age).collect();
        let owner = record.owners.entry(self.definition.job.clone()).or_default();
        owner.conditions = conditions;
        owner.selection = declared.selection;
        owner.is_shared = declared.is_shared;
        record.is_indexed = entered.is_indexed && (entered.leads || record.is_indexed);
        if !entered.leads {
            return record;
        }
        let earlier = std::mem::take(&mut owner.periods);
        for series in declared.series().into_iter().map(Series::name) {
            let added = match (job, earlier.get(&series)) {
                (None, _) => None,
                (Some(job), Some(added)) if job.counters.contains(&declared.id) => *added,
                (Some(_), _) => Some(Hole::until(now, now)),
            };
            owner.periods.insert(series, added);
        }
        owner.ttls = ttls;
        // The keys of a shared counter have the `ttl` of whoever wrote them last.
        let ttls = record.owners.values().fold(Ttls::default(), |least, owner| least.least(owner.ttls));
        if record.ttls != ttls {
            record.earlier_ttls = record.earlier_ttls.least(record.ttls);
            record.ttls = ttls;
            record.has_new_ttl = true;
        }
        record.has_new_ttl &= record.owners.len() == 1;
        record
    }

    fn job_record(&self, earlier: Option<JobRecord>, entered: &Entered, lost_at: Option<i64>) -> JobRecord {
        let counters: Vec<_> = self.definition.counters.iter().map(|declared| declared.id.clone()).collect();
        let mut job = JobRecord {
            definition: self.definition.digest,
            all_counters: counters.clone(),
            counters,
            definitions: vec![self.definition.digest],
            tracking: match (self.role, &entered.slots) {
                (RunKind::OneOff, _) => Tracking::Unfinished,
                (_, Some(_)) => Tracking::Markers,
                (_, None) => Tracking::RecoveryOff,
            },
            input: self.definition.input,
            seen_at: now(),
            is_running: true,
            lost: lost_at.map(|at| Hole::until(at, at)),
            disputed_at: self.dispute.filter(|_| self.is_disputed()).map(|(_, last)| last),
        };
        if let Some(earlier) = earlier {
            job.all_counters.extend(earlier.all_counters.into_iter().filter(|id| !job.counters.contains(id)));
            job.definitions.extend(earlier.definitions.into_iter().filter(|digest| *digest != job.definition));
            let is_abandoned = earlier.tracking == Tracking::Unfinished && earlier.input != job.input;
            let abandoned = is_abandoned.then(|| Hole::until(job.seen_at, job.seen_at));
            job.lost = job.lost.into_iter().chain(earlier.lost).chain(abandoned).max_by_key(|hole| hole.at);
            job.disputed_at = job.disputed_at.max(earlier.disputed_at);
        }
        job
    }

    /// About once a second. Gives what a rebuild has asked the job to count again.
    pub async fn keep_up(&mut self, link: &Arc<Link>, facts: &Facts) -> Result<Option<Refill>> {
        let Some(mut entered) = self.entered.take_if(|entered| entered.leads) else { return Ok(None) };
        let outcome = async {
            self.publish(link, &mut entered, facts).await?;
            entered.upkeep.go_on(link, &self.definition, entered.is_indexed).await?;
            CatalogKey::Refill(&self.definition.job).get(link).await
        };
        let outcome = outcome.await;
        self.entered = Some(entered);
        outcome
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
        let is_fresh = |job: &JobRecord| {
            job.is_running && now - job.seen_at < JobRecord::HEARTBEAT && facts.lost_at <= job.lost.map(|hole| hole.at)
        };
        if !is_own {
            entered.listed = None;
            entered.upkeep = Upkeep::default();
            self.register(link, entered, job, facts.lost_at).await?;
        } else if !job.as_ref().is_some_and(is_fresh) {
            CatalogKey::Job(&name).set(link, &self.job_record(job, entered, facts.lost_at)).await?;
        }
        let is_due = entered
            .listed
            .as_ref()
            .is_none_or(|(names, at)| Some(names) != facts.marker_names.as_ref() || now - at > JobRecord::HEARTBEAT);
        if let (Some(names), Some(slots), true) = (&facts.marker_names, &entered.slots, is_due) {
            let stored: MarkerList = CatalogKey::Markers(&name).get(link).await?.unwrap_or_default();
            let is_behind_proxy = slots.len() > link.primaries().len();
            let mut list = MarkerList { is_behind_proxy, sink: self.definition.sink, ..stored.clone() };
            list.slots.retain(|slot| slots.contains(slot) || !is_behind_proxy && !stored.is_behind_proxy);
            list.slots.extend(slots.iter().filter(|slot| !stored.slots.contains(slot)));
            list.slots.drain(..list.slots.len().saturating_sub(SLOT_SETS * slots.len()));
            // Another replica may have heard of new partitions first.
            if stored.names.is_empty() || entered.listed.as_ref().is_none_or(|(listed, _)| listed != names) {
                list.names = (**names).clone();
            }
            if list != stored {
                CatalogKey::Markers(&name).set(link, &list).await?;
            }
            entered.listed = Some((Arc::clone(names), now));
        }
        Ok(())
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

    /// After a bounded run has counted all its input. `reading` is there where it has read records again.
    pub async fn finish(
        &mut self,
        link: &Arc<Link>,
        watcher: Option<&mut Watcher>,
        reading: Option<&InputRead>,
    ) -> Result<()> {
        let Some(entered) = &mut self.entered else { return Ok(()) };
        while entered.leads && !entered.upkeep.go_on(link, &self.definition, entered.is_indexed).await? {}
        match reading {
            Some(reading) => receipt::for_backfill(link, watcher, &self.definition, reading).await,
            None => Ok(()),
        }
    }

    /// The run has failed before it wrote anything, as on a misspelt field, and must not bind the corrected job.
    pub async fn withdraw(&mut self, link: &Link) -> Result<()> {
        let name = &self.definition.job;
        watch::delete(link, self.created.iter().map(|id| CatalogKey::Counter(id).key())).await;
        let Some(mut job) = CatalogKey::Job(name).get::<JobRecord>(link).await?.filter(|_| !self.created.is_empty())
        else {
            return Ok(());
        };
        job.all_counters.retain(|id| !self.created.contains(id));
        job.counters.retain(|id| !self.created.contains(id));
        // Any other replica then enters them again.
        job.definition = 0;
        if self.had_record {
            return CatalogKey::Job(name).set(link, &job).await;
        }
        watch::delete(link, [CatalogKey::Job(name).key()].into_iter()).await;
        Ok(())
    }

    pub async fn leave(&mut self, link: &Link, facts: &Facts, is_complete: bool) -> Result<()> {
        let Some(mut entered) = self.entered.take().filter(|entered| entered.leads) else { return Ok(()) };
        let name = self.definition.job.clone();
        // A later definition has taken over.
        if CatalogKey::Job(&name)
            .get::<JobRecord>(link)
            .await?
            .is_some_and(|job| job.definition != self.definition.digest)
        {
            return Ok(());
        }
        self.publish(link, &mut entered, facts).await?;
        let mut job = self.job_record(CatalogKey::Job(&name).get(link).await?, &entered, facts.lost_at);
        job.is_running = false;
        if is_complete && self.role == RunKind::OneOff {
            job.tracking = Tracking::Finished;
        }
        CatalogKey::Job(&name).set(link, &job).await
    }
}
