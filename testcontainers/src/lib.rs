//! Real Redis and Kafka servers in containers, which a test can pause, kill and restart.
//!
//! Run the tests through `testcontainers/with-docker`, which finds an engine and the images. Servers share the
//! host's network and listen on loopback, since Kafka, Sentinel and Cluster announce their own address.

mod kafka;
mod redis;
mod relay;
mod server;

pub use kafka::Kafka;
pub use redis::{Flavor, Redis};
pub use relay::Relay;
pub use server::{Server, free_port};
