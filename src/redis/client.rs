//! Opens links to one Redis.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::topology::{SentinelWatch, Topology};
use super::{Address, Connection, Endpoint, Link};
use crate::error::{Error, Result};
use crate::telemetry::Metrics;

/// Clones share their link.
#[derive(Clone)]
pub struct Client {
    dialer: Arc<Dialer>,
    current: Arc<tokio::sync::Mutex<Option<Arc<Link>>>>,
}

pub(super) struct Dialer {
    pub endpoint: Endpoint,
    pub metrics: Metrics,
    /// Of a cluster, so that it can be found when the configured node is down.
    known_nodes: Mutex<Vec<Address>>,
    has_worked: AtomicBool,
}

impl Client {
    pub fn new(endpoint: &Endpoint, metrics: &Metrics) -> Self {
        let (endpoint, metrics) = (endpoint.clone(), metrics.clone());
        let dialer = Dialer { endpoint, metrics, known_nodes: Mutex::default(), has_worked: AtomicBool::new(false) };
        Self { dialer: Arc::new(dialer), current: Arc::default() }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.dialer.metrics
    }

    pub async fn open(&self) -> Result<Arc<Link>> {
        let link = self.dialer.open().await.map_err(|error| self.dialer.excuse(error))?;
        self.dialer.has_worked.store(true, Ordering::Relaxed);
        Ok(link)
    }

    /// The shared link, replaced first if it has broken.
    pub async fn link(&self) -> Result<Arc<Link>> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|link| !link.is_broken()) {
            Some(link) => Ok(Arc::clone(link)),
            None => Ok(Arc::clone(current.insert(self.open().await?))),
        }
    }

    /// The same Redis, with a link of its own.
    pub fn unshared(&self) -> Self {
        Self { dialer: Arc::clone(&self.dialer), current: Arc::default() }
    }
}

impl Dialer {
    /// A refused login or certificate is a mistake at first. Once the server has worked, it is an outage.
    fn excuse(&self, error: Error) -> Error {
        if self.has_worked.load(Ordering::Relaxed) { error.into_outage() } else { error }
    }

    pub async fn connect(&self, address: &Address) -> Result<Connection> {
        let connect = async {
            let connection = Connection::open(address, self.endpoint.tls.as_ref(), Some(&self.metrics)).await?;
            connection.log_in(&self.endpoint.credentials, self.endpoint.database).await.map(|()| connection)
        };
        connect.await.map_err(|error| self.excuse(error))
    }

    async fn open(self: &Arc<Self>) -> Result<Arc<Link>> {
        let mut sentinels = self.endpoint.sentinel.as_ref().map(SentinelWatch::new);
        let first = match &mut sentinels {
            Some(sentinels) => sentinels.primary().await?,
            None => self.endpoint.address.clone(),
        };
        let mut seeds = self.known_nodes.lock().map(|nodes| nodes.clone()).unwrap_or_default();
        fastrand::shuffle(&mut seeds);
        seeds.push(first);
        // Any node will do, so one that hangs must not hold up the rest.
        let attempts = seeds.iter().rev().take(4).map(|seed| {
            Box::pin(async move {
                let connection = self.connect(seed).await?;
                Topology::discover(&connection, seed).await.map(|topology| (connection, topology))
            })
        });
        let ((seed, topology), _) = futures_util::future::select_ok(attempts).await?;
        if let Ok(mut known) = self.known_nodes.lock() {
            known.clone_from(&topology.nodes);
        }
        let connections = match topology.is_cluster() {
            true => {
                futures_util::future::try_join_all(topology.primaries.iter().map(|node| self.connect(&node.address)))
                    .await?
            }
            false => vec![seed],
        };
        Ok(Link::new(Arc::clone(self), topology, connections, sentinels))
    }
}
