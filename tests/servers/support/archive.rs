//! A topic with one partition, whose records a test writes out itself, and a job with the named counter `visitors`.

use std::ops::Range;

use serde_json::{Value, json};

use super::{Commands, DAY, Job, Kafka, Redis, Topic, december, eventually};

/// The settings of a counter whose answers have no error.
pub const EXACT: &str = "element: uid, time: ts, every: [day], exact: true";

pub struct Archive {
    pub topic: Topic,
    pub redis: Redis,
}

pub fn view(uid: u32, day: i64) -> Value {
    json!({"uid": uid, "ts": jiff::Timestamp::from_millisecond(december(day) + DAY / 2).unwrap().to_string()})
}

pub fn with(mut view: Value, field: &str, value: impl Into<Value>) -> Value {
    view[field] = value.into();
    view
}

pub fn lines(views: impl Iterator<Item = Value>) -> String {
    views.map(|view| format!("{view}\n")).collect()
}

impl Archive {
    pub fn new() -> Self {
        Self { topic: Topic::new(&Kafka::shared(), 1), redis: Redis::start() }
    }

    /// They all arrive at noon of that day.
    pub fn send(&self, arrival_day: i64, views: impl Iterator<Item = Value>) {
        for view in views {
            let (key, payload) = (view["uid"].to_string(), view.to_string());
            let record = self.topic.record(0).timestamp(december(arrival_day) + DAY / 2);
            self.topic.queue(record.key(key.as_bytes()).payload(payload.as_bytes()));
        }
        self.topic.flush();
    }

    pub fn day(&self, day: i64, people: Range<u32>) {
        self.send(day, people.map(|uid| view(uid, day)));
    }

    pub fn job(&self, counter: &str) -> Job {
        self.job_and(counter, "")
    }

    /// `more` has further top-level lines.
    pub fn job_and(&self, counter: &str, more: &str) -> Job {
        self.job_on(&format!("topic: {}", self.topic.name), counter, more)
    }

    pub fn job_on(&self, topic: &str, counter: &str, more: &str) -> Job {
        Job::yaml(format!(
            "name: {}
source: {{connector: kafka, {topic}, properties: {{bootstrap.servers: '{}', session.timeout.ms: 3000, heartbeat.interval.ms: 300}}}}
sink: {{connector: redis-hyperloglog, host: 127.0.0.1, port: {}, counters: [{{name: visitors, {counter}}}]}}
{more}",
            self.topic.name,
            self.topic.kafka.address(),
            self.redis.port
        ))
    }

    pub fn deployed(&self, counter: &str) -> Job {
        let job = self.job(counter);
        job.run_to_the_end();
        job
    }

    pub fn count(&self, bucket: &str) -> u64 {
        self.redis.ask(&format!("PFCOUNT visitors:{bucket}"))
    }

    /// The topic is deleted, and made again with these settings.
    pub fn remake(&mut self, settings: &[(&str, &str)]) {
        self.topic.delete();
        self.topic = Topic::named(&self.topic.kafka, &self.topic.name, 1, settings);
    }

    pub fn compacted() -> Self {
        let mut archive = Self::new();
        let settings = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.01")];
        archive.remake(&settings);
        archive
    }

    /// A segment is closed, and so can be compacted, once a record's timestamp is later than its first.
    pub fn wait_until_compacted_up_to(&self, offset: i64) {
        let mut later = 12..;
        eventually("the log is compacted", || {
            self.send(later.next().unwrap().min(31), [view(1000, 12)].into_iter());
            rdkafka::Message::offset(&self.topic.read_all()[0]) >= offset
        });
    }
}
