//! Enters each key of a named counter in its index, the first time that a pass writes it.

use foldhash::{HashSet, HashSetExt};

use crate::clients::redis::{Link, Request, reply};
use crate::runtime::error::Result;
use crate::runtime::hash::hash;
use crate::runtime::telemetry::Backoff;
use crate::store::index::Index;
use crate::store::layout::NamedCounter;

/// Past it, keys are entered a second time, which does no harm.
const REMEMBERED_KEYS: usize = 500_000;

#[derive(Default)]
pub struct Indexer {
    counters: Vec<NamedCounter>,
    /// The keys' digests.
    entered: HashSet<u64>,
}

impl Indexer {
    pub fn new(counters: Vec<NamedCounter>) -> Self {
        Self { counters, entered: HashSet::new() }
    }

    /// Flushes are acknowledged in order, so the one that enters a key is done before any later one counts.
    pub fn additions<'k>(&mut self, keys: impl Iterator<Item = &'k Vec<u8>>) -> Vec<Request> {
        if self.counters.is_empty() {
            return Vec::new();
        }
        if self.entered.len() > REMEMBERED_KEYS {
            self.entered.clear();
        }
        let new: Vec<&[u8]> = keys.filter(|key| self.entered.insert(hash(key))).map(Vec::as_slice).collect();
        let counters = self.counters.iter().filter(|_| !new.is_empty());
        counters.flat_map(|counter| Index::of(counter).additions(new.iter().copied())).collect()
    }
}

/// After the keys' own writes, so that a key which is listed and missing has been lost.
pub async fn send(link: &Link, additions: &[Request], backoff: &mut Backoff) -> Result<()> {
    while !additions.is_empty() {
        let answers = link.send(&additions.iter().collect::<Vec<_>>()).await?;
        match answers.iter().find_map(|replies| reply::first_error(replies)) {
            Some(refusal) => backoff.wait(reply::to_error(refusal)).await?,
            None => break,
        }
    }
    Ok(())
}
