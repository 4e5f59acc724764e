//! Turns signals into a request to stop.

use tokio::signal::unix::{SignalKind, signal};

use super::say;
use crate::engine::Stop;
use crate::runtime::error::{Error, Result};
use crate::runtime::threads::{Background, tokio_runtime};

/// Until the second result is dropped, the first SIGTERM or SIGINT drains the job, and a second ends the process.
pub fn stop_on_signal() -> Result<(Stop, Background)> {
    let (stop, runtime) = (Stop::default(), tokio_runtime()?);
    let signals = runtime
        .block_on(async { std::io::Result::Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)) });
    let (mut terminate, mut interrupt) =
        signals.map_err(|error| Error::runtime(format!("can't listen for signals: {error}")))?;
    let requester = stop.clone();
    let listen = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        requester.request();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        say("error: stopped before the last commit; the next run reads those records again");
        std::process::exit(1);
    };
    Ok((stop, Background::run("signals", runtime, listen)?))
}
