//! Where results go. Each sink has an operator, which makes items on the workers, and a [`Sink`], which sends them.

mod batching;
pub mod commands;
pub mod dead_letters;
pub mod hyperloglog;
pub mod observer;
pub mod print;

use std::fmt;
use std::sync::Arc;

pub use batching::{Limits, drive};
use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::operator::Item;
use crate::redis::{Client, Endpoint, Link};
use crate::telemetry::Metrics;

/// It resolves once all that it holds is acknowledged, and waits out any outage that it can.
pub type Flush = BoxFuture<'static, Result<()>>;

pub trait Sink: Send {
    fn add(&mut self, item: &Item, bytes: &[u8]);

    /// Takes all that was added since the last flush.
    fn flush(&mut self) -> Flush;
}

/// A sink as a job describes it, with nothing connected yet.
pub trait Target: fmt::Display + Send + Sync {
    fn role(&self) -> Role;

    fn limits(&self) -> Limits {
        Limits::IN_ORDER
    }

    fn redis(&self) -> Option<&Endpoint> {
        None
    }

    /// For `validate --connect`, of a target that is not in Redis: what was found, if there was anything to look at.
    fn check(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn open(&self, connected: Connected) -> Result<Box<dyn Sink>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its writes can be repeated without harm, and are if Redis loses them and `recovers` is set.
    Counters {
        recovers: bool,
    },
    /// Its writes are not repeated below the commit.
    Commands,
    DeadLetters,
    /// It writes nothing that lasts.
    Display,
}

pub struct Connected {
    pub metrics: Metrics,
    /// There for a target that names a Redis.
    pub client: Option<Client>,
    /// Under recovery, the one link that the sink may use.
    pub link: Option<Arc<Link>>,
}

impl Connected {
    fn client(&self, endpoint: &Endpoint) -> Client {
        self.client.clone().unwrap_or_else(|| Client::new(endpoint, &self.metrics))
    }
}
