//! How far a job has got, by its markers alone. Whoever asks needs no access to the job's source.

use std::collections::BTreeMap;

use super::records::{CatalogKey, JobRecord, MarkerList};
use crate::clients::redis::{Link, Primary};
use crate::progress::{Marker, MarkerKey, MarkerName, Refill, ShardId};
use crate::runtime::error::Result;
use crate::store::watch;

pub struct JobProgress {
    pub record: JobRecord,
    /// For each partition, its marker on each shard. None where one is missing, or speaks of other slots.
    pub markers: BTreeMap<String, Option<Vec<Marker>>>,
    pub refill: Option<Refill>,
}

impl JobProgress {
    /// None for a job that has not run since the catalog was empty.
    pub async fn of(link: &Link, job: &str) -> Result<Option<Self>> {
        let (record, list, refill) = tokio::try_join!(
            CatalogKey::Job(job).get(link),
            CatalogKey::Markers(job).get::<MarkerList>(link),
            CatalogKey::Refill(job).get(link)
        )?;
        let Some(record) = record else { return Ok(None) };
        let list = list.unwrap_or_default();
        let keys = marker_keys(&list);
        let mut found = watch::read_markers(link, &keys.iter().collect::<Vec<_>>(), &[]).await?.into_iter();
        let primaries = link.primaries();
        let mut markers = BTreeMap::new();
        for partition in list.names.keys() {
            let own: Vec<_> = found.by_ref().take(list.slots.len()).collect();
            let own = if list.is_behind_proxy {
                own.into_iter().collect()
            } else {
                primaries.iter().map(|primary| freshest(primary, &list.slots, &own)).collect::<Option<Vec<_>>>()
            };
            let agree = |own: &Vec<Marker>| own.iter().all(|marker| marker.generation == own[0].generation);
            markers.insert(partition.clone(), own.filter(agree));
        }
        Ok(Some(Self { record, markers, refill }))
    }

    pub fn each_marker(&self) -> impl Iterator<Item = (&String, &Marker)> {
        self.markers.iter().flat_map(|(partition, own)| own.iter().flatten().map(move |marker| (partition, marker)))
    }

    /// Whether a rebuild may have overwritten live records that the job has yet to count again.
    pub fn awaits_refill(&self) -> bool {
        let Some(refill) = &self.refill else { return false };
        self.each_marker().any(|(partition, marker)| {
            marker.past.refilled < refill.id && marker.end.offset > refill.from.get(partition).copied().unwrap_or(0)
        })
    }
}

/// Among the markers on the primary that speak of all its slots.
fn freshest(primary: &Primary, slots: &[u16], found: &[Option<Marker>]) -> Option<Marker> {
    let here = slots.iter().zip(found).filter(|(slot, _)| primary.slots.contains(**slot));
    let markers = here.filter_map(|(_, marker)| marker.as_ref());
    markers.filter(|marker| marker.slots.includes(&primary.slots)).max_by_key(|marker| marker.owned_at).cloned()
}

/// Partition by partition.
pub fn marker_keys(list: &MarkerList) -> Vec<MarkerKey> {
    let mut keys = Vec::new();
    for name in list.names.values() {
        let key = |slot: &u16| MarkerKey {
            shard: ShardId { sink: list.sink, slot: *slot },
            name: MarkerName::Lasting(name.as_str().into()),
        };
        keys.extend(list.slots.iter().map(key));
    }
    keys
}
