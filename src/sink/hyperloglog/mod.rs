//! The `redis-hyperloglog` sink: one `PFADD` for many elements of a key, and many keys in a pipeline.

mod counter;
mod key_rate;
mod named;
mod writer;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use counter::{Count, Expiry, check_key, check_reserved};
use hashbrown::HashMap;
use key_rate::KeyRate;
pub use named::{Buckets, CountNamed};
use writer::{Elements, Write, Writer};

use super::{Connected, Flush, Limits, Role, Sink, Target};
use crate::error::Result;
use crate::operator::Item;
use crate::redis::{Endpoint, push_argument};

/// Redis serves nobody else during a command.
const ELEMENTS_PER_COMMAND: usize = 1024;

pub const DEFAULT_LIMITS: Limits = Limits {
    batch_items: 50_000,
    batch_bytes: 4 << 20,
    linger: Duration::from_millis(100),
    in_flight: 4,
    buffered_items: 100_000,
};
pub const DEFAULT_NEW_KEYS_PER_MINUTE: usize = 1_000_000;

pub struct HyperLogLog {
    pub endpoint: Endpoint,
    pub limits: Limits,
    pub recovery: bool,
    pub wait_replicas: u32,
    /// It outlasts any one connection.
    key_rate: Arc<Mutex<KeyRate>>,
}

impl HyperLogLog {
    pub fn new(endpoint: Endpoint, new_keys_per_minute: usize) -> Self {
        let key_rate = Arc::new(Mutex::new(KeyRate::new(new_keys_per_minute)));
        Self { endpoint, limits: DEFAULT_LIMITS, recovery: true, wait_replicas: 0, key_rate }
    }
}

impl fmt::Display for HyperLogLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "redis-hyperloglog at {}", self.endpoint)
    }
}

impl Target for HyperLogLog {
    fn role(&self) -> Role {
        Role::Counters { recovers: self.recovery }
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn redis(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn open(&self, connected: Connected) -> Result<Box<dyn Sink>> {
        let writer =
            Writer { client: connected.client(&self.endpoint), link: connected.link, replicas: self.wait_replicas };
        let key_rate = Arc::clone(&self.key_rate);
        Ok(Box::new(Buffer { writer: Arc::new(writer), key_rate, keys: HashMap::default(), writes: Vec::new() }))
    }
}

struct Buffer {
    writer: Arc<Writer>,
    key_rate: Arc<Mutex<KeyRate>>,
    keys: HashMap<Vec<u8>, Elements, foldhash::fast::RandomState>,
    writes: Vec<Write>,
}

impl Sink for Buffer {
    fn add(&mut self, item: &Item, bytes: &[u8]) {
        let (key, element) = bytes.split_at(item.mark as usize);
        let elements = self.keys.entry_ref(key).or_default();
        if elements.count == ELEMENTS_PER_COMMAND {
            let room = Elements { encoded: Vec::with_capacity(elements.encoded.len()), count: 0, ..*elements };
            self.writes.push(Write { key: key.to_vec(), elements: std::mem::replace(elements, room) });
        }
        elements.expiry = elements.expiry.later(Expiry(item.time));
        elements.count += 1;
        push_argument(element, &mut elements.encoded);
    }

    fn flush(&mut self) -> Flush {
        let admitted = self.key_rate.lock().map_or(Ok(()), |mut rate| rate.admit(self.keys.keys()));
        let mut writes = std::mem::take(&mut self.writes);
        writes.extend(self.keys.drain().map(|(key, elements)| Write { key, elements }));
        let writer = Arc::clone(&self.writer);
        Box::pin(async move {
            admitted?;
            writer.write(&writes).await
        })
    }
}
