//! What a running job tells its operators: metrics, health and logs.

mod backoff;
pub mod endpoints;
mod lags;
pub mod logs;
mod metrics;
mod pulse;

pub use backoff::Backoff;
pub use lags::Lag;
pub use metrics::{Metrics, Service, Skip, Skips, Waiting};
