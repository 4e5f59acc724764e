//! Starts threads and runtimes.

use crate::error::{Error, Result};

/// Evaluation recurses through chains, expressions and nested values.
pub const STACK_BYTES: usize = 16 << 20;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work);
    spawned.map(drop).map_err(|error| Error::runtime(format!("can't start a thread: {error}")))
}

pub fn tokio_runtime() -> Result<tokio::runtime::Runtime> {
    let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
    built.map_err(|error| Error::runtime(format!("can't start the runtime: {error}")))
}
