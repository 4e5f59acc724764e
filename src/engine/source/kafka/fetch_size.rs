//! Sizes fetches by what they take up once decompressed.
//!
//! librdkafka decompresses a whole fetch at once, and topics compress anywhere from not at all to a thousandfold. So
//! reading starts with small fetches, and goes on with those that the measured ratio allows. A broker has one fetch in
//! flight at a time, so when it is far away the size sets the rate, and more memory is worth spending.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::clients::kafka::Properties;
use crate::runtime::memory::Share;

/// A broker then sends one batch at a time.
const SMALLEST: u64 = 1 << 10;
/// A fetch of less memory than this was no backlog's.
const TRICKLE: u64 = 16 << 10;
/// For one fetch from every broker: the bytes on the wire, and the memory that they become.
const NEAR: Budget = Budget { wire: 1 << 20, memory: Share::NearFetch };
const FAR: Budget = Budget { wire: 8 << 20, memory: Share::FarFetch };
/// A small fetch that takes this long was mostly on its way.
const FAR_ROUND_TRIP: Duration = Duration::from_millis(4);
const OVERHEAD_PER_MESSAGE: u64 = 400;
/// The statistics may have counted a fetch's bytes and not yet its messages.
const LEAST_FETCHES: u64 = 3;
/// A new size takes a new client, so a small change is not worth it.
const LEAST_CHANGE: u64 = 3;

struct Budget {
    wire: u64,
    memory: Share,
}

/// Clones share what has been learnt, so that a later reader need not start small.
#[derive(Clone)]
pub struct FetchSize {
    bytes: Arc<AtomicU64>,
    is_chosen: bool,
}

/// What a client has received, in all or over a stretch of time.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub wire: u64,
    pub messages: u64,
    pub message_bytes: u64,
    pub fetches: u64,
    pub brokers: u64,
    /// The least that the slowest broker has taken to answer.
    pub round_trip: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Advice {
    /// Too few fetches to tell.
    Wait,
    Keep,
    Change(u64),
}

impl FetchSize {
    pub fn new(properties: &Properties) -> Self {
        let chosen = properties.get("fetch.max.bytes").and_then(|size| size.parse::<u64>().ok());
        let bytes = chosen.map_or(SMALLEST, |size| size.clamp(1000, 1_000_000_000));
        Self { bytes: Arc::new(bytes.into()), is_chosen: chosen.is_some() }
    }

    pub fn get(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn set(&self, bytes: u64) {
        self.bytes.store(bytes, Ordering::Relaxed);
    }

    /// The user's own `fetch.max.bytes` stays as it is.
    pub fn adapts(&self) -> bool {
        !self.is_chosen
    }

    pub fn is_untried(&self) -> bool {
        self.get() == SMALLEST
    }
}

impl Traffic {
    /// Goes by what came since `earlier`, in fetches of `size`.
    pub fn advise(&self, earlier: &Self, size: u64) -> Advice {
        let fetches = self.fetches.saturating_sub(earlier.fetches);
        let wire = self.wire.saturating_sub(earlier.wire);
        let memory = self.memory().saturating_sub(earlier.memory());
        let brokers = self.brokers.max(1);
        if fetches < LEAST_FETCHES * brokers {
            return Advice::Wait;
        }
        // A trickle of small batches says nothing of how a backlog compresses. Nor do a login and empty fetches.
        if memory == 0 || memory / fetches < TRICKLE && wire / fetches < size / 2 {
            return Advice::Keep;
        }
        let budget = if self.round_trip >= FAR_ROUND_TRIP { FAR } else { NEAR };
        let fitting = u128::from(budget.memory.bytes() as u64 / brokers) * u128::from(wire) / u128::from(memory);
        let fitting = fitting.clamp(SMALLEST.into(), budget.wire.into()) as u64;
        // A size that was chosen for a far broker is no worse for seeming near, as long as its memory fits.
        let is_too_large = size / LEAST_CHANGE >= fitting && memory / fetches * brokers > FAR.memory.bytes() as u64;
        // A new client's first statistics can show several times too few messages for its bytes.
        let is_too_small = fitting / LEAST_CHANGE >= size && (size == SMALLEST || earlier.fetches > 0);
        if is_too_small || is_too_large { Advice::Change(fitting) } else { Advice::Keep }
    }

    fn memory(&self) -> u64 {
        self.message_bytes + self.messages * OVERHEAD_PER_MESSAGE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(fetches: u64, size: u64, ratio: u64, round_trip_ms: u64) -> Advice {
        let (wire, round_trip) = (fetches * size, Duration::from_millis(round_trip_ms));
        Traffic { wire, message_bytes: wire * ratio, fetches, brokers: 1, round_trip, ..Traffic::default() }
            .advise(&Traffic::default(), size)
    }

    #[test]
    fn the_size_follows_the_ratio_after_a_few_full_fetches_however_slowly_they_come() {
        assert_eq!(advice(2, SMALLEST, 4, 0), Advice::Wait);
        assert_eq!(advice(3, SMALLEST, 4, 0), Advice::Change(1 << 20));
        assert_eq!(advice(3, SMALLEST, 12, 20), Advice::Change((64 << 20) / 12));
        assert_eq!(advice(3, 1 << 20, 128, 0), Advice::Change(64 << 10));
        assert_eq!(advice(3, SMALLEST, 10_000, 0), Advice::Keep);
    }

    #[test]
    fn a_measured_size_does_not_grow_on_the_first_statistics_of_a_new_client() {
        let size = 64 << 10;
        let after = |fetches| Traffic {
            wire: fetches * size,
            message_bytes: fetches * size,
            fetches,
            brokers: 1,
            ..Traffic::default()
        };
        assert_eq!(after(3).advise(&after(0), size), Advice::Keep);
        assert_eq!(after(6).advise(&after(3), size), Advice::Change(1 << 20));
    }

    #[test]
    fn bytes_that_hold_no_message_change_nothing() {
        assert_eq!(advice(3, SMALLEST, 0, 0), Advice::Keep);
    }

    #[test]
    fn a_trickle_changes_nothing() {
        let trickle = Traffic { wire: 30_000, message_bytes: 30_000, fetches: 100, brokers: 1, ..Traffic::default() };
        assert_eq!(trickle.advise(&Traffic::default(), SMALLEST), Advice::Keep);
    }
}
