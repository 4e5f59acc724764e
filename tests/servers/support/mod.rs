//! What the tests share.

#[path = "../../common/process.rs"]
mod process;
mod proxy;
mod registers;
mod topic;
mod world;

pub use pfpipe_testcontainers::{Flavor, Kafka, Redis};
pub use process::{Job, eventually};
pub use proxy::Proxy;
pub use registers::{Commands, Expected};
pub use topic::Topic;
pub use world::World;

pub fn sleep_ms(millis: u64) {
    std::thread::sleep(std::time::Duration::from_millis(millis));
}
