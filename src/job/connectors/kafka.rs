//! The options of the `kafka` source.

use std::time::Duration;

use super::{bound, java_properties};
use crate::error::Result;
use crate::job::options::{Kind, Options, Spec};
use crate::source::Bound;
use crate::source::kafka::{Kafka, Topics};

const DISCOVERY: &str = "scan.topic-partition-discovery.interval";

pub const OPTIONS: &[Spec] = &[
    Spec("topic", Kind::List, "One topic, a list, or names joined by semicolons."),
    Spec("topic-pattern", Kind::Text, "A regular expression that matches whole topic names."),
    Spec("properties.bootstrap.servers", Kind::List, "Brokers, as host:port."),
    Spec("properties.group.id", Kind::Text, "The consumer group. Default: the job's name."),
    Spec("properties", Kind::Prefix, "Kafka client properties, by librdkafka's or Java's names."),
    Spec("scan.startup.specific-offsets", Kind::Text, "partition:0,offset:10;partition:1,offset:25"),
    Spec("scan.bounded.specific-offsets", Kind::Text, "partition:0,offset:10;partition:1,offset:25"),
    Spec(DISCOVERY, Kind::Duration, "How often to look for new partitions and topics. Default 30s."),
    Spec("scan.parallelism", Kind::Number, "Accepted for Flink's sake; see the job's parallelism."),
    Spec("fail-on-data-loss", Kind::Flag, "Stop when records were deleted before they were read. Default true."),
];

pub fn kafka(options: &mut Options, name: &str, warnings: &mut Vec<String>) -> Result<Kafka> {
    let topics = topics(options)?;
    let (start, end) = (bound(options, "startup")?, bound(options, "bounded")?);
    let is_one_topic = matches!(&topics, Topics::Named(names) if names.len() == 1);
    if !is_one_topic && [&start, &end].iter().any(|bound| matches!(bound, Some(Bound::Offsets(_)))) {
        return Err(options.at.error("`specific-offsets` names no topic, so it needs a source with just one"));
    }
    let properties = options.take_prefixed("properties.");
    let resets = ["earliest", "smallest", "beginning", "latest", "largest", "end", "none", "error"];
    let start_without_commit = match properties.choice("auto.offset.reset", &resets)? {
        Some("latest" | "largest" | "end") => Some(Bound::Latest),
        Some("none" | "error") => None,
        _ => Some(Bound::Earliest),
    };
    let discovery =
        options.duration_or_millis(DISCOVERY)?.or(properties.duration_or_millis("partition.discovery.interval.ms")?);
    Ok(Kafka {
        topics,
        group: properties.text("group.id")?.unwrap_or_else(|| name.into()),
        properties: java_properties::translate(&properties, warnings)?,
        start,
        start_without_commit,
        end,
        discovery: discovery
            .map_or(Duration::from_secs(30), |every| if every.is_zero() { Duration::MAX } else { every }),
        fail_on_data_loss: options.flag("fail-on-data-loss")?.unwrap_or(true),
    })
}

fn topics(options: &mut Options) -> Result<Topics> {
    options.displace("topic", |key| key == "topic-pattern");
    options.displace("topic-pattern", |key| key == "topic");
    let names = options.list("topic", &[';', ','])?;
    names.iter().try_for_each(|name| check_topic(name).map_err(|problem| options.error("topic", problem)))?;
    let pattern = options.parse("topic-pattern", |pattern| {
        fancy_regex::Regex::new(&format!("^(?:{pattern})$")).map(|regex| Topics::Pattern(pattern.into(), regex))
    })?;
    match (names.is_empty(), pattern) {
        (false, None) => Ok(Topics::Named(names)),
        (true, Some(pattern)) => Ok(pattern),
        (true, None) => Err(options.missing("topic")),
        (false, Some(_)) => Err(options.error("topic-pattern", "set this or `topic`, not both")),
    }
}

pub fn check_topic(name: &str) -> Result<(), &'static str> {
    let is_legal = name.len() < 250 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_legal { Ok(()) } else { Err("a topic's name has only letters, digits, `.`, `_` and `-`") }
}

pub fn parse_offsets(text: &str) -> Result<Vec<(i32, i64)>, &'static str> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.strip_prefix("partition:")?.split_once(",offset:")?;
        Some((partition.parse().ok()?, offset.parse().ok().filter(|offset| *offset >= 0)?))
    };
    let pairs: Option<_> = text.replace(' ', "").split_terminator(';').map(pair).collect();
    pairs.ok_or("expected partition:0,offset:10;partition:1,offset:25")
}
