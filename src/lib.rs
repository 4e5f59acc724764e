//! Keeps unique counts in Redis, and commits a source's position only after Redis has acknowledged all before it.
//!
//! [`Job`] builds and runs a pipeline. [`HyperLogLogSink`] is its sink alone, for a program with its own source.
//! For the speed of the `pfpipe` binary, use `mimalloc` with its `override` feature as the global allocator.
#![warn(missing_docs)]

mod api;
#[doc(hidden)]
pub mod cli;
mod counts;
mod error;
mod expr;
mod format;
#[cfg(test)]
mod fuzz;
mod http;
mod hyperloglog;
mod job;
mod operator;
mod redis;
#[cfg(test)]
mod reference;
mod runtime;
mod secret;
mod sink;
mod source;
mod suggest;
mod telemetry;
mod threads;

pub use api::{Counter, Expr, HyperLogLogSink, Job, Reducer, Sink, Source, Summary};
pub use error::{Error, ErrorKind};
pub use runtime::Stop;
