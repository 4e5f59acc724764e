//! Opens links to one Redis.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::topology::{SentinelWatch, Topology};
use super::{Address, Connection, Endpoint, Link, Request, Tls};
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::Metrics;

const PROXY_CHECK: std::time::Duration = std::time::Duration::from_secs(3);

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
    is_bare_proxy: AtomicBool,
}

impl Client {
    pub fn new(endpoint: &Endpoint, metrics: &Metrics) -> Self {
        let (endpoint, metrics) = (endpoint.clone(), metrics.clone());
        let dialer = Dialer {
            endpoint,
            metrics,
            known_nodes: Mutex::default(),
            has_worked: false.into(),
            is_bare_proxy: false.into(),
        };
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
            let mut connection = self.dial(address).await?;
            connection.is_bare_proxy = self.is_bare_proxy.load(Ordering::Relaxed);
            connection.log_in(&self.endpoint.credentials, self.endpoint.database).await.map(|()| connection)
        };
        connect.await.map_err(|error| self.excuse(error))
    }

    /// A cluster's nodes may announce IP addresses, and show a certificate for the cluster's name, as Azure's do.
    async fn dial(&self, address: &Address) -> Result<Connection> {
        let Endpoint { address: configured, tls, sentinel, .. } = &self.endpoint;
        let outcome = Connection::open(address, tls.as_ref(), Some(&self.metrics)).await;
        let is_announced = sentinel.is_none() && address.host != configured.host;
        match (&outcome, tls) {
            (Err(error), Some(tls)) if is_announced && !error.is_outage() && tls.server_name.is_none() => {
                let by_name = Tls { server_name: Some(configured.host.clone()), ..tls.clone() };
                Connection::open(address, Some(&by_name), Some(&self.metrics)).await
            }
            _ => outcome,
        }
    }

    async fn discover(&self, seed: &Address) -> Result<(Connection, Topology)> {
        let connection = self.connect(seed).await?;
        match Topology::discover(&connection, seed).await {
            Err(_) if !self.has_worked.load(Ordering::Relaxed) && self.closes_on_cluster(seed).await => {
                self.is_bare_proxy.store(true, Ordering::Relaxed);
                let connection = self.connect(seed).await?;
                Topology::discover(&connection, seed).await.map(|topology| (connection, topology))
            }
            outcome => outcome.map(|topology| (connection, topology)),
        }
    }

    /// Whether it answers `PING` before and after it closes a socket on `CLUSTER SLOTS`, and so was not just away.
    async fn closes_on_cluster(&self, seed: &Address) -> bool {
        let ping = redis::cmd("PING");
        let check = async {
            let (first, second) = (self.connect(seed).await?, self.connect(seed).await?);
            first.query::<()>(&ping).await?;
            let is_closed = first.send(Request::default().with(redis::cmd("CLUSTER").arg("SLOTS"))).await.is_err();
            second.query::<()>(&ping).await.map(|()| is_closed)
        };
        matches!(tokio::time::timeout(PROXY_CHECK, check).await, Ok(Ok(true)))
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
        let attempts = seeds.iter().rev().take(4).map(|seed| Box::pin(self.discover(seed)));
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
