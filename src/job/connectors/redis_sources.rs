//! The options of the `redis-stream` and `redis-keys` sources.

use std::time::Duration;

use super::redis::RedisOptions;
use super::scan::ScanOptions;
use crate::engine::source::keys::Keys;
use crate::engine::source::stream::{Names, Streams};
use crate::job::options::{duration, duration_or_millis, flag, included, list, options, text};
use crate::runtime::error::Result;

options! {
    pub struct StreamOptions {
        /// One stream, or a list.
        stream: Vec<String> = list("stream", &[';']),
        /// A Redis glob that matches streams.
        pattern: Option<String> = text("stream-pattern").optional().instead_of(stream.name),
        /// The consumer group. Without it: the job's name.
        group: Option<String> = text("group").optional(),
        /// What this process's name in its leases starts with. Without it: the host's name.
        consumer: Option<String> = text("consumer").optional(),
        /// The entry's field that holds a message in `format`.
        payload_field: Option<String> = text("payload-field").optional(),
        /// The longest that a dead replica's streams wait for another. They never wait over 7 s.
        claim_after: Duration = duration_or_millis("claim-after").or("30s"),
        /// How often to look for new streams.
        discovery: Duration = duration("scan.discovery.interval").or("5s"),
        scan: ScanOptions = included(),
        redis: RedisOptions = included(),
    }

    pub struct KeysOptions {
        /// A Redis glob.
        pattern: String = text("pattern").or("*"),
        /// Read only the names.
        keys_only: bool = flag("keys-only").or("false"),
        redis: RedisOptions = included(),
    }
}

impl StreamOptions {
    /// `job` is the job's name.
    pub fn source(self, job: &str) -> Result<Streams> {
        let names = match (self.stream.is_empty(), &*self.pattern) {
            (false, None) => Names::Listed(self.stream.value),
            (true, Some(glob)) => Names::Pattern(glob.clone()),
            (true, None) => return Err(self.stream.missing()),
            (false, Some(_)) => return Err(self.pattern.error("set this or `stream`, not both")),
        };
        Ok(Streams {
            endpoint: self.redis.endpoint()?,
            names,
            group: self.group.value.unwrap_or_else(|| job.into()),
            consumer: self.consumer.value,
            start: self.scan.start(None)?,
            end: self.scan.end(None)?,
            claim_after: *self.claim_after,
            discovery: *self.discovery,
        })
    }
}

impl KeysOptions {
    pub fn source(self) -> Result<Keys> {
        Ok(Keys { endpoint: self.redis.endpoint()?, pattern: self.pattern.value, keys_only: *self.keys_only })
    }
}
