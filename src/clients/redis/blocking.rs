//! A client for threads that are not tokio's.

use std::sync::Arc;

use redis::Value;

use super::{Client, Endpoint, Link, Request};
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;
use crate::runtime::threads::{Cancel, Runtime, tokio_runtime};

/// It must be made and dropped on such a thread too.
pub struct Blocking {
    client: Client,
    cancel: Cancel,
    runtime: Runtime,
}

impl Blocking {
    pub fn new(endpoint: &Endpoint, metrics: &Metrics) -> Result<Self> {
        Self::of(&Client::new(endpoint, metrics), &Cancel::default())
    }

    /// With sockets of its own. Its calls fail at once when `cancel` is set.
    pub fn of(client: &Client, cancel: &Cancel) -> Result<Self> {
        Ok(Self { client: client.unshared(), cancel: cancel.clone(), runtime: tokio_runtime()? })
    }

    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                outcome = work => outcome,
                () = self.cancel.wait() => Err(Error::outage("the job is ending")),
            }
        })
    }

    pub fn link(&self) -> Result<Arc<Link>> {
        self.wait(self.client.link())
    }

    pub fn send(&self, requests: &[Request]) -> Result<Vec<Vec<Value>>> {
        let link = self.link()?;
        self.wait(link.send(&requests.iter().collect::<Vec<_>>()))
    }
}
