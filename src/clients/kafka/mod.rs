//! The Kafka clients that the source and the dead letters share.

mod client;
#[allow(unsafe_code, reason = "this is librdkafka's wrapper")]
mod native;

pub use client::{Listener, Properties, Rebalance, answer};
pub use native::{CompactedTopics, Consumer, Fetch, Fetched, Record, metadata};

/// A topic and one of its partitions.
pub type TopicPartition = (std::sync::Arc<str>, i32);
