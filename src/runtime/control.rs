//! The thread that owns the source, whose calls block and whose group must be polled whatever else is stuck.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::{oneshot, watch};

use crate::error::{Error, Result};
use crate::source::{Lane, Source};
use crate::telemetry::{Metrics, Service};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A source that takes this long over a call counts as away.
const SLOW_CALL: Duration = Duration::from_secs(3);

/// Whether the lanes are out of date, or why the source failed.
type Notice = Result<bool>;
type Call = Box<dyn FnOnce(&mut dyn Source, &watch::Sender<Notice>) + Send>;

pub struct Control {
    calls: Sender<Call>,
    notices: watch::Receiver<Notice>,
    metrics: Metrics,
}

impl Control {
    pub fn start(source: Box<dyn Source>, metrics: &Metrics) -> Result<Self> {
        let (calls, queue) = crossbeam_channel::unbounded();
        let (notify, notices) = watch::channel(Ok(false));
        crate::threads::spawn("source", move || serve(source, &queue, &notify))?;
        Ok(Self { calls, notices, metrics: metrics.clone() })
    }

    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut dyn Source) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(|source, _| call(source)).await
    }

    pub async fn claim(&self) -> Result<Option<Vec<Lane>>> {
        self.send(|source, notify| {
            notify.borrow().clone()?;
            source.claim().inspect(|_| _ = notify.send(Ok(false)))
        })
        .await
    }

    async fn send<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut dyn Source, &watch::Sender<Notice>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, mut answered) = oneshot::channel();
        let _ = self.calls.send(Box::new(move |source, notify| {
            if !answer.is_closed() {
                let _ = answer.send(call(source, notify));
            }
        }));
        let outcome = match tokio::time::timeout(SLOW_CALL, &mut answered).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let _waiting = self.metrics.wait_for(Service::Source);
                answered.await
            }
        };
        outcome.unwrap_or_else(|_| Err(super::crashed("source")))
    }

    /// Resolves once the lanes are out of date, or the source has failed.
    pub async fn interruption(&self) -> Result<()> {
        let mut notices = self.notices.clone();
        let notice = notices.wait_for(|notice| *notice != Ok(false)).await.map_err(|_| super::crashed("source"))?;
        notice.clone().map(drop)
    }

    /// Lets the source leave its group, which it may never manage while the brokers are away.
    pub async fn close(self, limit: Duration) {
        let Self { calls, mut notices, .. } = self;
        drop(calls);
        let _ = tokio::time::timeout(limit, notices.wait_for(|_| false)).await;
    }
}

fn serve(mut source: Box<dyn Source>, calls: &Receiver<Call>, notify: &watch::Sender<Notice>) {
    let mut next_watch = Instant::now();
    loop {
        match calls.recv_deadline(next_watch) {
            Ok(call) => call(&mut *source, notify),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if Instant::now() >= next_watch {
            match source.watch() {
                Ok(false) => {}
                Err(error) if error.is_outage() => tracing::debug!("{error}"),
                notice => {
                    _ = notify.send_if_modified(|current| {
                        current.is_ok() && std::mem::replace(current, notice.clone()) != notice
                    })
                }
            }
            next_watch = Instant::now() + WATCH_INTERVAL;
        }
    }
}

impl From<oneshot::error::RecvError> for Error {
    fn from(_: oneshot::error::RecvError) -> Self {
        super::crashed("worker")
    }
}
