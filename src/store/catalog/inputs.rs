//! Keeps the list of a job's partitions, and moves the record of one that is gone into the job's journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Definition;
use super::job_progress::{marker_keys, read_markers};
use super::records::{CatalogKey, JobRecord, MarkerList};
use crate::clients::redis::Link;
use crate::coverage::{Ended, Holds, Journal};
use crate::progress::JobEvidence;
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::store::journal::JournalKeys;
use crate::store::watch::{self, marker_key};

/// The choices of slots that the list keeps.
const SLOT_SETS: usize = 4;

/// By partition.
pub type MarkerNames = Arc<BTreeMap<String, String>>;

/// It outlasts any one link.
#[derive(Default)]
pub struct Inputs {
    /// The markers' names that this replica can tell to be gone: those listed when it began, and those that it has seen.
    /// Any other is of a partition that another replica has heard of first.
    known: Option<BTreeSet<String>>,
    /// What it last published, and when.
    listed: Option<(MarkerNames, i64)>,
    /// Whether Redis had no list when this replica began.
    had_no_list: bool,
    /// The run has begun new groups on the same streams.
    pub resets: bool,
}

impl Inputs {
    /// On each new link, since Redis may have lost the list.
    pub async fn enter(&mut self, link: &Link, job: &str) -> Result<()> {
        if self.known.is_none() {
            let list: MarkerList = CatalogKey::Markers(job).get(link).await?.unwrap_or_default();
            self.had_no_list = list.names.is_empty();
            self.known = Some(list.names.into_values().collect());
        }
        self.listed.iter_mut().for_each(|(_, at)| *at = 0);
        Ok(())
    }

    /// A partition is gone. If Redis has lost the list too, nothing tells which records it had.
    pub async fn end_unlisted(&mut self, link: &Link, job: &str) -> Result<()> {
        if self.had_no_list {
            let (name, parts) = (fastrand::u32(..), vec![(i64::MIN..now(), Holds::default())]);
            let ended = Ended { name, parts, is_lead_unknown: true, ..Ended::default() };
            JournalKeys::of(link, job).update(|journal| journal.end(ended.clone())).await?;
            self.had_no_list = false;
        }
        Ok(())
    }

    /// `slots` are those of this replica's markers.
    pub async fn publish(
        &mut self,
        link: &Link,
        definition: &Definition,
        names: &MarkerNames,
        slots: &[u16],
    ) -> Result<()> {
        if self.listed.as_ref().is_some_and(|(listed, at)| listed == names && now() - at <= JobRecord::HEARTBEAT) {
            return Ok(());
        }
        let entry = CatalogKey::Markers(&definition.job);
        let is_behind_proxy = slots.len() > link.primaries().len();
        let mut gone = match (entry.get::<MarkerList>(link).await?, &self.listed) {
            (Some(stored), _) => stored,
            (None, listed) => MarkerList {
                names: listed.as_ref().map(|(names, _)| (**names).clone()).unwrap_or_default(),
                slots: slots.to_vec(),
                sink: definition.sink,
                ..MarkerList::default()
            },
        };
        let known = self.known.get_or_insert_default();
        gone.names.retain(|partition, name| names.get(partition) != Some(name) && known.contains(name));
        self.end(link, definition, &gone, names).await?;
        let is_stream = |partition: &String| partition.starts_with("stream ");
        let change = |stored: Option<MarkerList>| {
            let stored = stored.unwrap_or_default();
            let mut list = MarkerList { is_behind_proxy, sink: definition.sink, ..stored.clone() };
            list.slots.retain(|slot| slots.contains(slot) || !is_behind_proxy && !stored.is_behind_proxy);
            list.slots.extend(slots.iter().filter(|slot| !stored.slots.contains(slot)));
            list.slots.drain(..list.slots.len().saturating_sub(SLOT_SETS * slots.len()));
            list.names.retain(|partition, name| gone.names.get(partition) != Some(name));
            list.earlier_names
                .extend(gone.names.iter().filter(|(one, _)| !is_stream(one)).map(|(_, name)| name.clone()));
            // One that this replica has listed before, and that is not there now, was ended by another that knows better.
            let was_listed = |partition, name| {
                self.listed.as_ref().is_some_and(|(own, at)| *at > 0 && own.get(partition) == Some(name))
            };
            for (partition, name) in
                names.iter().filter(|(one, name)| !was_listed(*one, *name) || stored.names.is_empty())
            {
                list.names.entry(partition.clone()).or_insert(name.clone());
                list.earlier_names.remove(name);
            }
            Ok(Some(list))
        };
        let list = entry.update(link, change).await?.unwrap_or_default();
        gone.names.retain(|partition, _| is_stream(partition));
        watch::delete(link, marker_keys(&gone).iter().map(marker_key)).await;
        let known = self.known.get_or_insert_default();
        let listed = BTreeSet::from_iter(list.names.values());
        known.retain(|name| listed.contains(name));
        known.extend(names.values().cloned());
        self.listed = Some((Arc::clone(names), now()));
        Ok(())
    }

    async fn end(&self, link: &Link, definition: &Definition, gone: &MarkerList, present: &MarkerNames) -> Result<()> {
        if gone.names.is_empty() {
            return Ok(());
        }
        let (markers, series) = (read_markers(link, gone).await?, definition.series());
        let has_other_filters = |holds: &Holds| {
            series
                .iter()
                .any(|one| holds.pieces(one.id).any(|(_, holding)| holding.selection.has_other_than(one.selection)))
        };
        let journal = JournalKeys::of(link, &definition.job);
        let change = |journal: &mut Journal| {
            for (partition, name) in &gone.names {
                let (own, is_made_again) = (markers[partition].as_deref(), present.contains_key(partition));
                let log = own.and_then(|own| own[0].past.log);
                let mut ended = JobEvidence::ended(journal, partition, own, is_made_again, now());
                // The new group reads the same entries, but can't take back what another filter has counted.
                if self.resets && is_made_again {
                    ended.parts.retain(|(_, holds)| has_other_filters(holds));
                    ended.tallies = Default::default();
                }
                let name = if partition.starts_with("stream ") {
                    Ended::name_of(name, None)
                } else {
                    Ended::name_of(partition, log)
                };
                journal.end_unless_known(Ended { name, ..ended });
            }
        };
        journal.update(change).await.map(drop)
    }
}
