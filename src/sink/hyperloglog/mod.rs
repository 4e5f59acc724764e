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
use writer::{Write, Writer};

use super::{Connected, Flush, Limits, Role, Sink, Target};
use crate::error::Result;
use crate::operator::Item;
use crate::redis::{Endpoint, Request, push_argument};

/// Redis serves nobody else during a command.
const ELEMENTS_PER_COMMAND: usize = 1024;

pub const DEFAULT_LIMITS: Limits = Limits {
    batch_items: 100_000,
    batch_bytes: 4 << 20,
    linger: Duration::from_millis(100),
    in_flight: 4,
    buffered_items: 200_000,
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

#[derive(Default)]
struct Elements {
    count: usize,
    /// As a command's arguments.
    encoded: Vec<u8>,
    expiry: Expiry,
}

impl Sink for Buffer {
    fn add(&mut self, item: &Item, bytes: &[u8]) {
        let (key, element) = bytes.split_at(item.mark as usize);
        let elements = self.keys.entry_ref(key).or_default();
        if elements.count == ELEMENTS_PER_COMMAND {
            self.writes.push(elements.take(key.to_vec()));
        }
        elements.expiry = elements.expiry.later(Expiry(item.time));
        elements.count += 1;
        push_argument(element, &mut elements.encoded);
    }

    fn flush(&mut self) -> Flush {
        let admitted = self.key_rate.lock().map_or(Ok(()), |mut rate| rate.admit(self.keys.keys()));
        let mut writes = std::mem::take(&mut self.writes);
        writes.extend(self.keys.drain().map(|(key, mut elements)| elements.take(key)));
        let writer = Arc::clone(&self.writer);
        Box::pin(async move {
            admitted?;
            writer.write(&writes).await
        })
    }
}

impl Elements {
    /// With an expiry it is a transaction, so that no crash leaves the key without one.
    fn take(&mut self, key: Vec<u8>) -> Write {
        let mut request = Request::for_key(&key);
        let expire = self.expiry.command();
        request.bytes.reserve(self.encoded.len() + if expire.is_some() { 3 * key.len() + 160 } else { key.len() + 32 });
        if expire.is_some() {
            request.push(&["MULTI"]);
            request.push(&[b"PTTL", &key[..]]);
        }
        request.begin(2 + std::mem::take(&mut self.count));
        [b"PFADD", &key[..]].iter().for_each(|word| push_argument(word, &mut request.bytes));
        request.bytes.append(&mut self.encoded);
        if let Some((command, millis)) = expire {
            request.push(&[command.as_bytes(), &key, itoa::Buffer::new().format(millis).as_bytes()]);
            request.push(&["EXEC"]);
        }
        Write { key, request }
    }
}
