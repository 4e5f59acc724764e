//! The Rust API: a builder that makes the same plan as YAML, and the sink by itself.

mod hyperloglog_sink;
mod job;
mod parts;

pub use hyperloglog_sink::HyperLogLogSink;
pub use job::{Job, Summary};
pub use parts::{Counter, Expr, Reducer, Sink, Source};
