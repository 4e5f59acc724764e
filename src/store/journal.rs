//! Reads and changes a job's [`Journal`], of which every shard has a copy.
//!
//! The copy in the catalog's slot is changed by compare-and-set, and the others follow. Where there is one server, that
//! one is all there is.

use std::collections::BTreeSet;
use std::time::Duration;

use super::catalog::CatalogKey;
use super::watch::get_all;
use crate::clients::redis::{Link, Request, own_key, reply};
use crate::coverage::Journal;
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};

/// Copies differ for a moment while another process is writing them.
const READS: usize = 5;
const PAUSE: Duration = Duration::from_millis(40);
const WRITES: usize = 100;

pub struct JournalKeys<'j> {
    link: &'j Link,
    job: &'j str,
    /// Where else a copy may be, should the catalog have lost its own.
    slots: &'j [u16],
}

struct Copies {
    newest: Journal,
    /// The version that the shard which is furthest behind has. Zero where one has none.
    oldest: i64,
}

impl<'j> JournalKeys<'j> {
    pub fn of(link: &'j Link, job: &'j str) -> Self {
        Self { link, job, slots: &[] }
    }

    pub fn also_in(self, slots: &'j [u16]) -> Self {
        Self { slots, ..self }
    }

    fn first(&self) -> CatalogKey<'_> {
        CatalogKey::Journal(self.job)
    }

    fn copy(&self, slot: u16) -> String {
        own_key(slot, format_args!("journal:{}", self.job))
    }

    /// All its keys.
    pub fn keys(&self, journal: &Journal) -> Vec<String> {
        journal.slots.iter().map(|slot| self.copy(*slot)).chain([self.first().key()]).collect()
    }

    /// It is enough to tell whether the journal has changed.
    pub async fn version(&self) -> Result<Option<i64>> {
        Ok(self.first().get::<Version>(self.link).await?.map(|found| found.version))
    }

    /// Without the claims that a shard has lost.
    pub async fn read(&self) -> Result<Option<Journal>> {
        Ok(self.copies().await?.map(|Copies { mut newest, oldest }| {
            if oldest < newest.version {
                newest.withdraw_after(oldest);
            }
            newest
        }))
    }

    async fn copies(&self) -> Result<Option<Copies>> {
        for _ in 1..READS {
            match self.copies_now().await? {
                Some(copies) if copies.oldest < copies.newest.version => tokio::time::sleep(PAUSE).await,
                agreed => return Ok(agreed),
            }
        }
        self.copies_now().await
    }

    async fn copies_now(&self) -> Result<Option<Copies>> {
        let mut newest: Option<Journal> = self.first().get(self.link).await?;
        let mut oldest = newest.as_ref().map_or(0, |first| first.version);
        let mut slots = BTreeSet::from_iter(newest.as_ref().map_or(self.slots, |first| &first.slots).iter().copied());
        let mut versions = Vec::new();
        while !slots.is_empty() {
            for (slot, stored) in slots.iter().zip(get_all(self.link, slots.iter().map(|slot| self.copy(*slot))).await?)
            {
                let version = self.version_of(stored.as_deref())?;
                if version > newest.as_ref().map_or(0, |newest| newest.version) {
                    newest = self.first().decode(stored.as_deref())?;
                }
                versions.push((*slot, version));
            }
            let listed = newest.iter().flat_map(|newest| &newest.slots).copied();
            slots = listed.filter(|slot| versions.iter().all(|(read, _)| read != slot)).collect();
        }
        let Some(newest) = newest else { return Ok(None) };
        for (_, version) in versions.iter().filter(|(slot, _)| newest.slots.contains(slot)) {
            oldest = oldest.min(*version);
        }
        Ok(Some(Copies { newest, oldest }))
    }

    fn version_of(&self, stored: Option<&[u8]>) -> Result<i64> {
        Ok(self.first().decode::<Version>(stored)?.map_or(0, |found| found.version))
    }

    /// `change` may be called again, where another process was quicker. Nothing is written if it changes nothing.
    pub async fn update(&self, mut change: impl FnMut(&mut Journal) + Send) -> Result<Journal> {
        self.write(None, &mut change).await
    }

    /// The same, but it fails if a shard has lost writes since that version, and always makes a new one.
    ///
    /// `writes` go in the same transaction, and so must be for the same server.
    pub async fn update_if_intact(
        &self,
        since: i64,
        writes: &[Request],
        mut change: impl FnMut(&mut Journal) + Send,
    ) -> Result<Journal> {
        self.write(Some((since, writes)), &mut change).await
    }

    async fn write(
        &self,
        with: Option<(i64, &[Request])>,
        change: &mut (dyn FnMut(&mut Journal) + Send),
    ) -> Result<Journal> {
        let (mut journal, mut lost) = self.write_once(with, None, change).await?;
        while lost.is_some() {
            (journal, lost) = self.write_once(None, lost, &mut |_| {}).await?;
        }
        Ok(journal)
    }

    /// Also gives the version that a shard turned out to have gone back to, between the reading and the writing.
    async fn write_once(
        &self,
        with: Option<(i64, &[Request])>,
        lost: Option<i64>,
        change: &mut (dyn FnMut(&mut Journal) + Send),
    ) -> Result<(Journal, Option<i64>)> {
        for _ in 0..WRITES {
            let guard = self.link.watch(&self.first().key()).await?;
            let Copies { newest: stored, oldest } =
                self.copies().await?.unwrap_or(Copies { newest: Journal::default(), oldest: 0 });
            let mut journal = stored.clone();
            journal.next_version(now());
            let intact_up_to = lost.map_or(oldest, |lost| lost.min(oldest));
            if intact_up_to < stored.version {
                journal.withdraw_after(intact_up_to);
            }
            if with.is_some_and(|(since, _)| journal.intact_since > since || stored.version < since) {
                return Err(Error::runtime("Redis has lost writes meanwhile"));
            }
            change(&mut journal);
            if with.is_none() && journal.is_unchanged_from(&stored) {
                return Ok((stored, None));
            }
            let encoded = CatalogKey::encode(&journal);
            let set = |key: String| Request::for_key(&key).with(redis::cmd("SET").arg(&key).arg(&encoded));
            let first = set(self.first().key());
            if !guard.write(&Vec::from_iter(with.into_iter().flat_map(|(_, writes)| writes).chain([&first]))).await? {
                continue;
            }
            let swap = |key: String| Request::for_key(&key).with(redis::cmd("SET").arg(&key).arg(&encoded).arg("GET"));
            let swaps = Vec::from_iter(journal.slots.iter().map(|slot| swap(self.copy(*slot))));
            let mut least = oldest;
            for (slot, replies) in journal.slots.iter().zip(self.link.send(&Vec::from_iter(&swaps)).await?) {
                let earlier = self.version_of(reply::parse_last::<Option<Vec<u8>>>(replies)?.as_deref())?;
                least = if stored.slots.contains(slot) { least.min(earlier) } else { least };
            }
            return Ok((journal, (least < oldest).then_some(least)));
        }
        Err(Error::outage(format!("other processes keep changing {}", self.first().key())))
    }
}

#[derive(serde::Deserialize)]
struct Version {
    version: i64,
}
