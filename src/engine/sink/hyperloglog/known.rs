//! The keys with a `ttl` that this job has lately written. Writing one again needs no look at it first.

use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::write::{EXPIRES_SOON_MILLIS, Gathered};
use crate::engine::batch::Expiry;
use crate::runtime::hash::hash;

/// Past it they are forgotten, and each is looked at once more.
const REMEMBERED_KEYS: usize = 400_000;

/// By each key's digest, when it expires.
#[derive(Default)]
pub struct Known(Mutex<HashMap<u64, i64>>);

impl Known {
    fn keys(&self) -> MutexGuard<'_, HashMap<u64, i64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has(&self, key: &Gathered, now: i64) -> bool {
        key.expiry != Expiry::Never
            && self.keys().get(&hash(&key.key)).is_some_and(|at| *at > now + EXPIRES_SOON_MILLIS)
    }

    /// `began` is no later than the writes.
    pub fn add<'k>(&self, written: impl Iterator<Item = &'k Gathered>, began: i64) {
        let mut keys = self.keys();
        if keys.len() > REMEMBERED_KEYS {
            keys.clear();
        }
        keys.extend(written.filter_map(|key| match key.expiry {
            Expiry::After(millis) => Some((hash(&key.key), began + millis)),
            Expiry::At(at) => Some((hash(&key.key), at)),
            // A repair's expiry is conditional, and would not reach a key that has none.
            Expiry::Never | Expiry::NotBefore(_) => None,
        }));
    }
}
