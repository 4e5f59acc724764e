//! Keeps unique counts in Redis, and commits a source's position only after Redis has acknowledged all before it.
//!
//! [`Job`] builds and runs a pipeline. [`HyperLogLogSink`] is its sink alone, for a program with its own source.
//! For the speed of the `pfpipe` binary, use `mimalloc` with its `override` feature as the global allocator.
// To read the source, start at `progress/mod.rs` for the decisions, and at `engine/mod.rs` for the threads.
#![warn(missing_docs)]
#![deny(unsafe_code)]

mod api;
mod batch;
mod catalog;
#[doc(hidden)]
pub mod cli;
mod clients;
mod counts;
mod engine;
mod hyperloglog;
mod job;
mod operator;
mod plan;
mod progress;
mod record;
mod runtime;
mod sink;
mod source;
mod watch;

pub use api::{Counter, Expr, HyperLogLogSink, Job, Reducer, Sink, Source, Summary};
pub use engine::Stop;
pub use runtime::error::{Error, ErrorKind};
