//! A client for threads that are not tokio's.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, Value};
use tokio::runtime::Runtime;

use super::{Client, Endpoint, Link, Request, reply};
use crate::error::Result;
use crate::telemetry::Metrics;

pub struct Blocking {
    client: Client,
    /// Taken only when this is dropped.
    runtime: Option<Runtime>,
}

impl Blocking {
    pub fn new(endpoint: &Endpoint, metrics: &Metrics) -> Result<Self> {
        Ok(Self { client: Client::new(endpoint, metrics), runtime: Some(crate::threads::tokio_runtime()?) })
    }

    /// With sockets of its own, for another thread.
    pub fn another(&self) -> Result<Self> {
        Ok(Self { client: self.client.unshared(), runtime: Some(crate::threads::tokio_runtime()?) })
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("not dropped yet").block_on(work)
    }

    pub fn link(&self) -> Result<Arc<Link>> {
        self.wait(self.client.link())
    }

    pub fn send(&self, requests: &[Request]) -> Result<Vec<Vec<Value>>> {
        let link = self.link()?;
        self.wait(link.send(&requests.iter().collect::<Vec<_>>()))
    }

    /// Runs one command on the server that holds `key`.
    pub fn query<T: FromRedisValue>(&self, key: impl AsRef<[u8]>, command: &Cmd) -> Result<T> {
        reply::parse_last(self.send(&[Request::for_key(key).with(command)])?.pop().unwrap_or_default())
    }
}

impl Drop for Blocking {
    /// The usual way would panic on a tokio thread.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
