//! A Redis stream named `events`, a job that reads it, and what the job should have counted.

use std::collections::HashMap;

use super::{Commands, Expected, Flavor, Job, Redis, eventually};

pub struct Stream {
    pub redis: Redis,
    pub expected: Expected,
}

impl Stream {
    pub fn new(flavor: Flavor) -> Self {
        Self { redis: Redis::with(flavor, "", &[]), expected: Expected::default() }
    }

    pub fn add(&self, count: usize) {
        self.add_to("events", count);
    }

    pub fn add_to(&self, stream: &str, count: usize) {
        self.add_pairs(stream, (0..count).map(|_| self.expected.next()).collect());
    }

    /// To three streams, which [`Self::job_on_each`] reads.
    pub fn add_to_each(&self, count: usize) {
        ["events", "events1", "events2"].iter().for_each(|stream| self.add_to(stream, count));
    }

    pub fn add_burst(&self) {
        self.add_pairs("events", self.expected.next_burst());
    }

    fn add_pairs(&self, stream: &str, pairs: Vec<(String, String)>) {
        let mut all = redis::pipe();
        all.atomic();
        for (key, element) in pairs {
            all.cmd("XADD").arg(stream).arg("*").arg(("k", key)).arg(("e", element));
        }
        all.exec(&mut self.redis.connect()).unwrap();
    }

    /// It counts into the stream's own Redis.
    pub fn job(&self, more: &str) -> Job {
        self.job_into(self.redis.port, more)
    }

    pub fn job_into(&self, port: u16, more: &str) -> Job {
        self.job_on("events", port, more)
    }

    pub fn job_on_each(&self, port: u16) -> Job {
        self.job_on("[events, events1, events2]", port, "")
    }

    fn job_on(&self, streams: &str, port: u16, more: &str) -> Job {
        Job::yaml(format!(
            "name: job
source: {{connector: redis-stream, host: 127.0.0.1, port: {}, stream: {streams}, claim-after: 2s, scan.discovery.interval: 1s}}
sink: {{connector: redis-hyperloglog, host: 127.0.0.1, port: {port}, counters: [{{key: k, element: e}}]}}
{more}
",
            self.redis.port
        ))
    }

    /// What `XINFO GROUPS` says of the job's group.
    pub fn group<T: redis::FromRedisValue>(&self, fact: &str) -> Option<T> {
        let groups: Vec<HashMap<String, redis::Value>> = self.redis.try_words(&["XINFO", "GROUPS", "events"]).ok()?;
        T::from_redis_value(groups.into_iter().next()?.remove(fact)?).ok()
    }

    #[track_caller]
    pub fn wait_until_acknowledged(&self) {
        let last: Vec<(String, redis::Value)> = self.redis.ask("XREVRANGE events + - COUNT 1");
        eventually("every entry is acknowledged", || {
            self.group("last-delivered-id").as_ref() == Some(&last[0].0) && self.group("pending") == Some(0)
        });
    }

    #[track_caller]
    pub fn assert_matches_once_acknowledged(&self) {
        self.wait_until_acknowledged();
        self.expected.assert_matches(&[&self.redis]);
    }
}
