//! The `kafka` source.
//!
//! One client talks to the group and keeps the commits, and another fetches. The member therefore keeps polling
//! however long Redis holds up reading, and the fetcher simply stops when its queue is full.

mod client;
mod cluster;
mod fetch;
mod fetch_size;
mod member;
mod queue;
mod solo;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use client::{Listener, Properties};
use rdkafka::Offset;

use super::{Bound, Commit, Connector, Lane, MarkerName, Metadata, Partition, Reading, Source, Status};
use crate::error::{Error, Result};
use crate::telemetry::Metrics;

#[derive(Clone)]
pub struct Kafka {
    pub topics: Topics,
    pub group: String,
    pub properties: Properties,
    pub start: Option<Bound>,
    /// Where `group-offsets` starts a partition that has no commit. None refuses to.
    pub start_without_commit: Option<Bound>,
    pub end: Option<Bound>,
    pub discovery: Duration,
    pub fail_on_data_loss: bool,
}

#[derive(Clone)]
pub enum Topics {
    Named(Vec<String>),
    /// As it was written, and compiled to match a whole name.
    Pattern(String, fancy_regex::Regex),
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => write!(f, "topic {}", names.join(", ")),
            Self::Pattern(pattern, _) => write!(f, "topics matching {pattern}"),
        }
    }
}

impl Topics {
    pub fn include(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            Self::Pattern(_, regex) => !topic.starts_with("__") && regex.is_match(topic).unwrap_or(false),
        }
    }
}

impl fmt::Display for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka {}, group {}", self.topics, self.group)
    }
}

impl Connector for Kafka {
    fn metadata(&self) -> &'static [(&'static str, Metadata)] {
        &[
            ("$topic", Metadata::Name),
            ("$partition", Metadata::Partition),
            ("$offset", Metadata::Offset),
            ("$timestamp", Metadata::Timestamp),
            ("$key", Metadata::Key),
            ("$headers", Metadata::Headers),
        ]
    }

    fn is_bounded(&self) -> bool {
        self.end.is_some()
    }

    fn is_log(&self) -> bool {
        true
    }

    fn open(&self, reading: &Reading, metrics: &Metrics) -> Result<Box<dyn Source>> {
        let cluster = cluster::Cluster::connect(self, reading, metrics)?;
        if reading.commits && !reading.bounded {
            Ok(Box::new(member::Member::new(cluster)))
        } else {
            Ok(Box::new(solo::Solo::new(cluster)))
        }
    }

    fn kafka(&self) -> Option<&Properties> {
        Some(&self.properties)
    }

    fn reads(&self, name: &str) -> bool {
        self.topics.include(name)
    }

    fn status(&self, metrics: &Metrics) -> Result<Vec<Status>> {
        let cluster = cluster::Cluster::connect(self, &Reading::default(), metrics)?;
        let (places, missing) = cluster.partitions()?;
        if let Some(topic) = missing.first() {
            return Err(Error::runtime(cluster.describe_missing(topic)));
        }
        let (firsts, ends) = (cluster.edge(&places, Offset::Beginning)?, cluster.edge(&places, Offset::End)?);
        let status = |(index, commit): (usize, Option<Commit>)| {
            let lag = ends[index]
                .saturating_sub(commit.as_ref().map_or(0, |commit| commit.position.fresh()).max(firsts[index]));
            Status {
                partition: partition(&places[index]),
                exists: true,
                position: commit.map(|commit| commit.position.offset),
                end: ends[index],
                lag: lag as u64,
            }
        };
        Ok(cluster.committed(&places)?.into_iter().enumerate().map(status).collect())
    }
}

/// A topic and one of its partitions.
type Place = (String, i32);

fn partition(place: &Place) -> Partition {
    Partition::Kafka { topic: place.0.clone(), number: place.1 }
}

fn lane(place: &Place, commit: Commit, marker: MarkerName, end: Option<u128>) -> Lane {
    let size = end.map(|end| end.saturating_sub(commit.position.offset) as u64);
    Lane { partition: Arc::new(partition(place)), commit, marker: Some(marker), size }
}
