//! Keeps unique counts in Redis, and commits a source's position only after Redis has acknowledged all before it.

#[doc(hidden)]
pub mod cli;
mod error;
mod expr;
mod format;
mod hyperloglog;
mod job;
mod operator;
mod redis;
mod runtime;
mod secret;
mod sink;
mod source;
mod suggest;
mod telemetry;

pub use error::{Error, ErrorKind};
