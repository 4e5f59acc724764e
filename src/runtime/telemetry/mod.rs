//! What a running job tells its operators: metrics, health and logs.

mod backoff;
pub mod endpoints;
pub mod logs;
mod metrics;
mod pulse;

pub use backoff::Backoff;
pub use metrics::{Metrics, Service, Skip, Skips, Waiting};
