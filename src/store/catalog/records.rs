//! The catalog's records. Each is JSON in a key of its own, and all are in one slot, so they are lost together.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::meaning::Meaning;
use crate::clients::redis::{Link, RESERVED_PREFIX, Request, reply};
use crate::progress::Hole;
use crate::runtime::error::{Error, Result};
use crate::store::layout::Ttls;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub enum CatalogKey<'e> {
    /// A [`CounterRecord`].
    Counter(&'e str),
    /// A counter's [`super::receipt::Receipts`].
    Receipts(&'e str),
    /// A [`JobRecord`].
    Job(&'e str),
    /// A job's [`MarkerList`].
    Markers(&'e str),
    /// A job's [`crate::progress::Refill`].
    Refill(&'e str),
    /// The feeds of one definition of a job, by its digest.
    Definition(&'e str, u32),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CounterRecord {
    pub meaning: Meaning,
    /// By the job's group.
    pub owners: BTreeMap<String, Owner>,
    pub ttls: Ttls,
    /// Whether the keys that exist have yet to get that `ttl`.
    pub has_new_ttl: bool,
    /// Until they have, the shortest that any of them may have.
    pub earlier_ttls: Ttls,
    /// Whether it has ever had keys with no bucket.
    pub has_all_time: bool,
    /// For each period, the time before which its buckets expired under a shorter one; and when that ended.
    pub expired_before: Ttls,
    pub expired_at: i64,
    /// It was retired and has come back, or was corrected before it had any key.
    pub emptied: Option<Hole>,
    /// The last change in which records count. Earlier buckets may hold elements that no longer would.
    pub changed: Option<Hole>,
    /// Whether its writers keep its index.
    pub is_indexed: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub is_shared: bool,
    pub ttls: Ttls,
    /// See [`super::Declared::selection`].
    pub selection: u32,
    /// By digest, since when each of the counter's conditions has been in force without a break.
    pub conditions: BTreeMap<u64, i64>,
    /// The series that it feeds, each with when it was added. Markers tell that better, where the job has them.
    pub periods: BTreeMap<String, Option<Hole>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    /// The digest of the definition that runs, or last ran.
    pub definition: u32,
    /// The counters of that definition, and all that the job has ever had.
    pub counters: Vec<String>,
    pub all_counters: Vec<String>,
    pub definitions: Vec<u32>,
    pub tracking: Tracking,
    /// A digest of its source's address.
    pub input: u32,
    pub seen_at: i64,
    /// False after an exit.
    pub is_running: bool,
    /// Records that were lost where no marker could say so.
    pub lost: Option<Hole>,
    /// When members of its group were last found to go on running different definitions.
    pub disputed_at: Option<i64>,
}

/// What tells how far the job has got.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracking {
    Markers,
    RecoveryOff,
    /// It reads files or keys, and its last run has not ended well.
    Unfinished,
    Finished,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MarkerList {
    pub sink: usize,
    /// On a cluster, replicas may keep their markers in different ones.
    pub slots: Vec<u16>,
    /// Each slot then stands for a shard that is hidden.
    pub is_behind_proxy: bool,
    /// By partition, as users see it named.
    pub names: BTreeMap<String, String>,
}

impl CounterRecord {
    /// Of a condition that the job has now. One that is not listed is at least as old as the last change of any.
    pub fn in_force_since(&self, job: &str, condition: u64) -> i64 {
        let listed = self.owners.get(job).and_then(|owner| owner.conditions.get(&condition));
        listed.copied().or(self.changed.map(|change| change.at)).unwrap_or(i64::MIN)
    }
}

impl JobRecord {
    /// A running job says so this often.
    pub const HEARTBEAT: i64 = 5000;

    pub fn is_alive(&self, now: i64) -> bool {
        self.is_running && now - self.seen_at < 3 * Self::HEARTBEAT
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    pfpipe: u32,
    record: T,
}

impl CatalogKey<'_> {
    pub fn key(self) -> String {
        let name = match self {
            Self::Counter(counter) => format!("counter:{counter}"),
            Self::Receipts(counter) => format!("receipts:{counter}"),
            Self::Job(job) => format!("job:{job}"),
            Self::Markers(job) => format!("markers:{job}"),
            Self::Refill(job) => format!("refill:{job}"),
            Self::Definition(job, digest) => format!("definition:{digest:08x}:{job}"),
        };
        format!("{RESERVED_PREFIX}{{catalog}}:{name}")
    }

    pub async fn get<T: DeserializeOwned>(self, link: &Link) -> Result<Option<T>> {
        self.decode(self.ask(link, redis::cmd("GET").arg(self.key())).await?)
    }

    pub async fn set<T: Serialize>(self, link: &Link, record: &T) -> Result<()> {
        self.ask::<()>(link, &self.set_command(record)).await
    }

    /// Gives the record that is there already, if another job was quicker.
    pub async fn create<T: Serialize + DeserializeOwned>(self, link: &Link, record: &T) -> Result<Option<T>> {
        let created: Option<String> = self.ask(link, self.set_command(record).arg("NX")).await?;
        if created.is_some() { Ok(None) } else { self.get(link).await }
    }

    pub fn set_command<T: Serialize>(self, record: &T) -> redis::Cmd {
        let stored = serde_json::to_string(&Stored { pfpipe: FORMAT_VERSION, record }).unwrap_or_default();
        redis::cmd("SET").arg(self.key()).arg(stored).clone()
    }

    async fn ask<T: redis::FromRedisValue>(self, link: &Link, command: &redis::Cmd) -> Result<T> {
        reply::parse_last(link.send_one(&Request::for_key(self.key()).with(command)).await?)
    }

    fn decode<T: DeserializeOwned>(self, stored: Option<Vec<u8>>) -> Result<Option<T>> {
        match stored.map(|stored| serde_json::from_slice(&stored)) {
            None => Ok(None),
            Some(Ok(Stored { pfpipe: FORMAT_VERSION, record })) => Ok(Some(record)),
            Some(_) => Err(Error::runtime(format!(
                "the key {} is damaged, or was stored by a later pfpipe; upgrade pfpipe, or restore the key from a backup",
                self.key().escape_debug()
            ))),
        }
    }
}

/// Sends commands that may be for any slots, and fails if one is refused.
pub async fn send_all(link: &Link, requests: &[Request]) -> Result<()> {
    for pipeline in requests.chunks(1000) {
        for replies in link.send(&pipeline.iter().collect::<Vec<_>>()).await? {
            reply::parse_last::<redis::Value>(replies)?;
        }
    }
    Ok(())
}
