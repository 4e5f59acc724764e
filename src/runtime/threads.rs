//! Starts threads and runtimes, and sees that they end.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::runtime::error::{Error, Result};

/// Evaluation recurses through chains, expressions and nested values.
pub const STACK_BYTES: usize = 16 << 20;
/// How long a thread that waits may take to notice that it is cancelled.
pub const CANCEL_DELAY: Duration = Duration::from_millis(50);

/// Joined when it is dropped, so whoever holds one must first give it a reason to end.
#[must_use]
pub struct Thread(Option<JoinHandle<()>>);

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let spawned = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work);
    spawned.map(|handle| Thread(Some(handle))).map_err(|error| Error::runtime(format!("can't start a thread: {error}")))
}

impl Thread {
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // A panic has been printed, and whoever waited for the thread's work has failed.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Tells threads to give up whatever they wait for. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Cancel(watch::Sender<bool>);

impl Cancel {
    pub fn set(&self) {
        self.0.send_replace(true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(|is_set| *is_set).await;
    }

    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::outage("the job is ending")) } else { Ok(()) }
    }

    /// Ends early when it is set.
    pub fn sleep(&self, duration: Duration) {
        let end = Instant::now() + duration;
        while !self.is_set()
            && let Some(left) = end.checked_duration_since(Instant::now())
        {
            std::thread::sleep(left.min(CANCEL_DELAY));
        }
    }
}

/// A thread that runs one future until this is dropped.
#[must_use]
pub struct Background {
    cancel: Cancel,
    _thread: Thread,
}

impl Background {
    pub fn run(name: &str, runtime: Runtime, work: impl Future<Output = ()> + Send + 'static) -> Result<Self> {
        let cancel = Cancel::default();
        let cancelled = cancel.clone();
        let thread = spawn(name, move || {
            runtime.block_on(async {
                tokio::select! {
                    () = work => {}
                    () = cancelled.wait() => {}
                }
            });
        })?;
        Ok(Self { cancel, _thread: thread })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.cancel.set();
    }
}

/// Dropping it waits for its helper threads, which resolve names and write the output.
pub type Runtime = tokio::runtime::Runtime;

pub fn tokio_runtime() -> Result<Runtime> {
    let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
    built.map_err(|error| Error::runtime(format!("can't start the runtime: {error}")))
}
