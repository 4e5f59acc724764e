//! Which server holds which keys.

use redis::Value;

use super::reply::{self, Refusal};
use super::{Address, Connection, Request, Sentinel};
use crate::clients::slots::{SLOTS, Slots};
use crate::runtime::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Primary {
    pub address: Address,
    pub slots: Slots,
}

#[derive(Debug, Clone)]
pub struct Topology {
    /// In the order of their addresses.
    pub primaries: Vec<Primary>,
    /// A cluster's nodes, replicas included. Empty for a single server.
    pub nodes: Vec<Address>,
    /// It answered as only Redis itself does when it is no cluster. A proxy says something else.
    pub says_standalone: bool,
}

impl Topology {
    /// Asks the server at `address` whether it is part of a cluster.
    pub async fn discover(connection: &Connection, address: &Address) -> Result<Self> {
        let replies = connection.send(Request::default().with(redis::cmd("CLUSTER").arg("SLOTS"))).await?;
        match reply::first_error(&replies) {
            Some(error) if error.code() == "NOAUTH" || error.code() == "DENIED" => {
                Err(Error::runtime(format!("can't log in to Redis at {address}: {}", reply::describe(error))))
            }
            Some(error) if reply::classify(error) == Refusal::NotNow => Err(reply::to_error(error)),
            Some(error) => {
                let primary = Primary { address: address.clone(), slots: Slots::all() };
                let says_standalone = reply::classify(error) == Refusal::Denied
                    || error.details().is_some_and(|text| text.contains("cluster support disabled"));
                Ok(Self { primaries: vec![primary], nodes: Vec::new(), says_standalone })
            }
            None => Self::of_cluster(reply::parse_last(replies)?, address),
        }
    }

    fn of_cluster(ranges: Vec<Vec<Value>>, asked: &Address) -> Result<Self> {
        let mut topology = Self { primaries: Vec::new(), nodes: Vec::new(), says_standalone: false };
        for range in ranges {
            let mut parts = range.into_iter();
            let mut bound = || reply::parse::<u16>(parts.next().unwrap_or_default());
            let mut slots = Slots::default();
            slots.insert(bound()?, bound()?.min(SLOTS - 1));
            let nodes: Vec<_> = parts.map(|node| node_address(node, asked)).collect::<Result<_>>()?;
            match topology.primaries.iter_mut().find(|primary| Some(&primary.address) == nodes.first()) {
                Some(primary) => primary.slots.extend(&slots),
                None => {
                    topology.primaries.extend(nodes.first().cloned().map(|address| Primary { address, slots }));
                    topology.nodes.extend(nodes);
                }
            }
        }
        topology.primaries.sort_by(|a, b| a.address.cmp(&b.address));
        if topology.primaries.is_empty() {
            return Err(Error::outage(format!("the Redis Cluster at {asked} serves no slots")));
        }
        Ok(topology)
    }

    pub fn is_cluster(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// For each slot, the place of its owner among the primaries. An unserved slot goes to the first, which says so.
    pub fn owners(&self) -> Vec<u16> {
        let mut owners = vec![0; SLOTS.into()];
        for (index, primary) in self.primaries.iter().enumerate() {
            for slot in primary.slots.iter() {
                owners[usize::from(slot)] = index as u16;
            }
        }
        owners
    }
}

/// A node that does not know its own address is reached where we asked.
fn node_address(node: Value, asked: &Address) -> Result<Address> {
    let mut parts = reply::parse::<Vec<Value>>(node)?.into_iter();
    let host: Option<String> = reply::parse(parts.next().unwrap_or_default())?;
    let host = host.filter(|host| !host.is_empty() && host != "?").unwrap_or_else(|| asked.host.clone());
    Ok(Address { host, port: reply::parse(parts.next().unwrap_or_default())? })
}

/// Asks Sentinels for their primary, staying with one for as long as it answers.
pub struct SentinelWatch {
    sentinel: Sentinel,
    next_node: usize,
    connection: Option<Connection>,
}

impl SentinelWatch {
    pub fn new(sentinel: &Sentinel) -> Self {
        // One that is cut off from the rest would otherwise be believed for ever.
        Self { sentinel: sentinel.clone(), next_node: fastrand::usize(..sentinel.nodes.len()), connection: None }
    }

    pub async fn primary(&mut self) -> Result<Address> {
        let mut outcome = self.ask().await;
        for _ in 0..self.sentinel.nodes.len() {
            if outcome.is_err() {
                outcome = self.ask().await;
            }
        }
        outcome
    }

    async fn ask(&mut self) -> Result<Address> {
        let Sentinel { master, nodes, credentials, tls } = &self.sentinel;
        let kept = self.connection.take();
        self.next_node += usize::from(kept.is_none());
        let node = &nodes[self.next_node % nodes.len()];
        let ask = async {
            let connection = match kept {
                Some(connection) => connection,
                None => {
                    let mut connection = Connection::open(node, tls.as_ref(), None).await?;
                    connection.log_in(credentials, 0).await?;
                    connection
                }
            };
            let named = connection.query(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master)).await?;
            Ok((connection, named))
        };
        let answered = tokio::time::timeout(std::time::Duration::from_secs(2), ask).await;
        let (connection, named): (_, Option<(String, u16)>) =
            answered.unwrap_or_else(|_| Err(Error::outage(format!("Sentinel at {node} did not answer"))))?;
        let (host, port) = named.ok_or_else(|| Error::runtime(format!("Sentinel at {node} knows no `{master}`")))?;
        self.connection = Some(connection);
        Ok(Address { host, port })
    }
}
