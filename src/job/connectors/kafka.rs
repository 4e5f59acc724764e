//! The options of the `kafka` source.

use std::time::Duration;

use super::java_properties;
use super::scan::{Offsets, ScanOptions};
use crate::engine::source::Bound;
use crate::engine::source::kafka::{Kafka, Topics};
use crate::job::options::{
    Kind, Options, choice, duration_or_millis, flag, ignored, included, list, options, parsed, section, text,
};
use crate::runtime::error::Result;

const RESETS: &[(&str, Option<Bound>)] = &[
    ("earliest", Some(Bound::Earliest)),
    ("smallest", Some(Bound::Earliest)),
    ("beginning", Some(Bound::Earliest)),
    ("latest", Some(Bound::Latest)),
    ("largest", Some(Bound::Latest)),
    ("end", Some(Bound::Latest)),
    ("none", None),
    ("error", None),
];

options! {
    pub struct KafkaOptions {
        /// One topic, a list, or names joined by semicolons.
        topic: Vec<String> = list("topic", &[';', ',']),
        /// A regular expression that matches whole topic names.
        pattern: Option<Topics> = parsed("topic-pattern", topic_pattern).optional().instead_of(topic.name),
        /// Brokers, as host:port.
        servers: () = ignored("properties.bootstrap.servers", Kind::List),
        /// The consumer group. Without it: the job's name.
        group: Option<String> = text("properties.group.id").optional(),
        /// Where a group with no offset starts.
        reset: Option<Bound> = choice("properties.auto.offset.reset", RESETS).or("earliest"),
        /// Flink's older name for the interval of discovery.
        older_discovery: Option<Duration> = duration_or_millis("properties.partition.discovery.interval.ms").optional(),
        /// Kafka client properties, by librdkafka's or Java's names.
        properties: Options = section("properties"),
        scan: ScanOptions = included(),
        /// partition:0,offset:10;partition:1,offset:25
        start_offsets: Result<Option<Offsets>> = parsed("scan.startup.specific-offsets", offsets).deferred(),
        /// partition:0,offset:10;partition:1,offset:25
        end_offsets: Result<Option<Offsets>> = parsed("scan.bounded.specific-offsets", offsets).deferred(),
        /// How often to look for new partitions and topics. 0 is never.
        discovery: Duration = duration_or_millis("scan.topic-partition-discovery.interval").or("30s"),
        /// Accepted for Flink's sake; see the job's parallelism.
        parallelism: () = ignored("scan.parallelism", Kind::Number),
        /// Stop when records were deleted before they were read.
        fail_on_data_loss: bool = flag("fail-on-data-loss").or("true"),
    }
}

impl KafkaOptions {
    /// `job` is the job's name.
    pub fn source(self, job: &str, warnings: &mut Vec<String>) -> Result<Kafka> {
        for name in self.topic.iter() {
            topic_name(name).map_err(|problem| self.topic.error(problem))?;
        }
        let (start, end) = (self.scan.start(Some(&self.start_offsets))?, self.scan.end(Some(&self.end_offsets))?);
        let topics = match (self.topic.is_empty(), self.pattern.value.clone()) {
            (false, None) => Topics::Named(self.topic.value.clone()),
            (true, Some(pattern)) => pattern,
            (true, None) => return Err(self.topic.missing()),
            (false, Some(_)) => return Err(self.pattern.error("set this or `topic`, not both")),
        };
        for (bound, option) in [(&start, &self.start_offsets), (&end, &self.end_offsets)] {
            if self.topic.len() != 1 && matches!(bound, Some(Bound::Offsets(_))) {
                return Err(option.error("it names no topic, so it needs a source with just one"));
            }
        }
        let discovery = self.older_discovery.filter(|_| !self.discovery.is_given()).unwrap_or(*self.discovery);
        Ok(Kafka {
            topics,
            group: self.group.value.unwrap_or_else(|| job.into()),
            properties: java_properties::translate(&self.properties, warnings)?,
            start,
            start_without_commit: self.reset.value,
            end,
            discovery: if discovery.is_zero() { Duration::MAX } else { discovery },
            fail_on_data_loss: *self.fail_on_data_loss,
        })
    }
}

fn topic_pattern(pattern: &str) -> Result<Topics, String> {
    let whole = fancy_regex::Regex::new(&format!("^(?:{pattern})$")).map_err(|error| error.to_string())?;
    Ok(Topics::Pattern(pattern.into(), whole))
}

pub fn topic_name(name: &str) -> Result<String, &'static str> {
    let is_legal = name.len() < 250 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_legal { Ok(name.into()) } else { Err("a topic's name has only letters, digits, `.`, `_` and `-`") }
}

fn offsets(text: &str) -> Result<Offsets, &'static str> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.strip_prefix("partition:")?.split_once(",offset:")?;
        Some((partition.parse().ok()?, offset.parse().ok().filter(|offset| *offset >= 0)?))
    };
    let pairs: Option<_> = text.replace(' ', "").split_terminator(';').map(pair).collect();
    pairs.ok_or("expected partition:0,offset:10;partition:1,offset:25")
}
