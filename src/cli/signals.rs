//! Turns signals into a request to stop.

use tokio::signal::unix::{SignalKind, signal};

use super::{exit, say};
use crate::error::{Error, Result};
use crate::runtime::Stop;

/// The first SIGTERM or SIGINT drains the job, and a second ends the process.
pub fn stop_on_signal() -> Result<Stop> {
    let (stop, runtime) = (Stop::default(), crate::threads::tokio_runtime()?);
    let signals = runtime
        .block_on(async { std::io::Result::Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)) });
    let (mut terminate, mut interrupt) =
        signals.map_err(|error| Error::runtime(format!("can't listen for signals: {error}")))?;
    let requester = stop.clone();
    crate::threads::spawn("signals", move || {
        let mut next = || {
            runtime.block_on(async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            })
        };
        next();
        tracing::info!("stopping");
        requester.request();
        next();
        say("error: stopped before the last commit; the next run reads those records again");
        exit(1);
    })?;
    Ok(stop)
}
