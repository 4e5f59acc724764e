//! Sizes fetches by what they take up once decompressed.
//!
//! librdkafka decompresses a whole fetch at once, and topics compress anywhere from not at all to a thousandfold.
//! So reading starts with small fetches, and goes on with those that the measured ratio allows.

use std::collections::HashMap;

use serde::Deserialize;

pub const SMALLEST: u64 = 32 << 10;
const LARGEST: u64 = 1 << 20;
/// For one fetch from each broker.
const MEMORY: u64 = 16 << 20;
const OVERHEAD_PER_MESSAGE: u64 = 400;
/// A new size takes a new client, so a small change is not worth it.
const LEAST_CHANGE: u64 = 3;

/// What a client has received so far, from librdkafka's statistics.
#[derive(Default, Deserialize)]
pub struct Received {
    rx_bytes: u64,
    rxmsgs: u64,
    rxmsg_bytes: u64,
    brokers: HashMap<String, Broker>,
}

#[derive(Deserialize)]
struct Broker {
    rxbytes: u64,
}

impl Received {
    /// The size to change to, going by what came since `earlier`. A client that is not busy tells nothing.
    pub fn better_size(&self, earlier: &Self, size: u64) -> Option<u64> {
        let memory = |all: &Self| all.rxmsg_bytes + all.rxmsgs * OVERHEAD_PER_MESSAGE;
        let (wire, memory) = (self.rx_bytes.checked_sub(earlier.rx_bytes)?, memory(self).checked_sub(memory(earlier))?);
        let brokers = self.brokers.values().filter(|broker| broker.rxbytes > SMALLEST).count().max(1) as u64;
        let fitting = (MEMORY / brokers * wire).checked_div(memory)?.clamp(SMALLEST, LARGEST);
        (memory > MEMORY / 4 && fitting.max(size) / fitting.min(size) >= LEAST_CHANGE).then_some(fitting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_follows_the_ratio_of_a_busy_client() {
        let after = |wire: u64, plain: u64, size| {
            Received { rx_bytes: wire, rxmsg_bytes: plain, ..Received::default() }
                .better_size(&Received::default(), size)
        };
        assert_eq!(after(8 << 20, 32 << 20, SMALLEST), Some(LARGEST));
        assert_eq!(after(1 << 20, 128 << 20, LARGEST), Some(128 << 10));
        assert_eq!([after(1 << 20, 1 << 30, SMALLEST), after(1000, 1000, SMALLEST), after(0, 0, SMALLEST)], [None; 3]);
    }
}
