//! Connections to other servers: Kafka, Redis, the Schema Registry and AWS. They know nothing of jobs or counters.

pub mod aws;
pub mod kafka;
pub mod redis;
pub mod registry;
pub mod slots;
