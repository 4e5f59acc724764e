//! The one memory budget. Each part of a job that holds records has a share of it.

use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};

use crate::runtime::threads::{CANCEL_DELAY, Cancel};
use crate::runtime::units::parse_size;

const MIB: usize = 1 << 20;
/// More would make no job faster.
const FULL_BUDGET: usize = 256 * MIB;
const LEAST_BUDGET: usize = 64 * MIB;
const MOST_STATE: usize = 1024 * MIB;

/// The container's, by cgroup 2 or 1, unless the variable says.
static LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let said =
        std::env::var("PFPIPE_MEMORY_LIMIT").into_iter().chain(files.into_iter().flat_map(std::fs::read_to_string));
    said.filter_map(|text| parse_size(&text).ok()).next().unwrap_or(usize::MAX)
});

/// With the MiB that each has of the full budget.
#[derive(Clone, Copy)]
pub enum Share {
    /// What librdkafka has fetched ahead.
    FetchedAhead = 6,
    /// One fetch from each broker, once it is decompressed.
    NearFetch = 8,
    FarFetch = 64,
    /// The replies to one read of streams or keys.
    Replies = 16,
    /// Batches that are read and not yet delivered.
    Batches = 24,
    /// The members that have lately been added to exact counters.
    SentMembers = 20,
    /// The most that a flush may grow to under a backlog. With many keys, the larger it is the less Redis has to do. It
    /// takes about three times its size before it is acknowledged.
    GrownFlush = 48,
}

impl Share {
    pub fn bytes(self) -> usize {
        // The two largest only buy speed, and the rest of the job needs most of the least budget.
        let of_the_spare = self as usize * ((budget() - LEAST_BUDGET) / ((FULL_BUDGET - LEAST_BUDGET) / MIB));
        match self {
            Self::FarFetch => of_the_spare.max(8 * MIB),
            Self::GrownFlush => of_the_spare.max(2 * MIB),
            _ => self as usize * (budget() / (FULL_BUDGET / MIB)),
        }
    }
}

fn budget() -> usize {
    LIMIT.clamp(LEAST_BUDGET, FULL_BUDGET)
}

/// What the limit leaves for operators with state.
pub fn default_state() -> usize {
    (*LIMIT - LIMIT.min(FULL_BUDGET) / 2).min(MOST_STATE)
}

/// Counts the bytes of one share that are in use. Clones share the count.
#[derive(Clone, Default)]
pub struct Gauge(Arc<(Mutex<usize>, Condvar)>);

/// Its bytes count until it is dropped.
pub struct Held(Gauge, usize);

impl Gauge {
    pub fn wait_until_below(&self, share: Share, cancel: &Cancel) {
        let (used, freed) = &*self.0;
        let mut used = used.lock().unwrap_or_else(PoisonError::into_inner);
        while *used >= share.bytes() && !cancel.is_set() {
            used = freed.wait_timeout(used, CANCEL_DELAY).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn has_room(&self, share: Share, bytes: usize) -> bool {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) + bytes < share.bytes()
    }

    pub fn hold(&self, bytes: usize) -> Held {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) += bytes;
        Held(self.clone(), bytes)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (used, freed) = &*self.0.0;
        *used.lock().unwrap_or_else(PoisonError::into_inner) -= self.1;
        freed.notify_all();
    }
}
