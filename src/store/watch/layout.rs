//! Finds where a sink's markers must go, so that every shard has some.

use redis::Value;

use super::{delete, get_all};
use crate::clients::redis::reply::{self, Refusal};
use crate::clients::redis::{Link, Primary, Request, own_key};
use crate::clients::slots::{SLOTS, Slots};
use crate::progress::{Shard, ShardId};
use crate::runtime::error::Result;

/// Each of up to this many equal shards gets at least one.
const SPREAD: u16 = 32;

pub enum Layout {
    /// A slot on each primary, in their order.
    Direct(Vec<u16>),
    /// One address may stand for several shards.
    Spread(Vec<u16>),
}

impl Layout {
    pub async fn discover(link: &Link, attempt: usize, id: u64) -> Result<Self> {
        let primaries = link.primaries();
        let spread: Vec<_> = (1..=SPREAD).map(|part| part * (SLOTS / SPREAD) - 1).collect();
        // A serverless cache shows itself as a cluster of one.
        let is_direct = primaries.len() > 1 || link.says_standalone() && is_one_keyspace(link, &spread, id).await?;
        Ok(if is_direct { Self::on_each(&primaries, attempt) } else { Self::Spread(spread) })
    }

    /// Resharding tools move a node's lowest slots first.
    pub fn on_each(primaries: &[Primary], attempt: usize) -> Self {
        Self::Direct(
            primaries.iter().map(|primary| primary.slots.iter().rev().cycle().nth(attempt).unwrap_or(0)).collect(),
        )
    }

    pub fn slots(&self) -> &[u16] {
        let (Self::Direct(slots) | Self::Spread(slots)) = self;
        slots
    }

    pub fn shards(&self, sink: usize, primaries: &[Primary]) -> Vec<Shard> {
        let is_behind_proxy = matches!(self, Self::Spread(_));
        let shard = |(place, slot): (usize, &u16)| Shard {
            id: ShardId { sink, slot: *slot },
            slots: if is_behind_proxy { Slots::all() } else { primaries[place].slots.clone() },
            is_behind_proxy,
            steady_since: None,
            evicts: false,
        };
        self.slots().iter().enumerate().map(shard).collect()
    }
}

/// A proxy may pass on one shard's word that it is no cluster. But only a single server can run a transaction over keys
/// in all the slots, and then find each of them.
async fn is_one_keyspace(link: &Link, slots: &[u16], id: u64) -> Result<bool> {
    let keys: Vec<_> = slots.iter().map(|slot| own_key(*slot, format_args!("probe:{id:016x}"))).collect();
    let mut request = Request::default();
    request.push(&["MULTI"]);
    for key in &keys {
        request.push(&["SET", key, "", "PX", "60000"]);
    }
    request.push(&["EXEC"]);
    let replies = link.send_to(0, request).await?;
    match reply::first_error(&replies).map(|error| (reply::classify(error), error)) {
        Some((Refusal::NotNow | Refusal::WrongServer, error)) => return Err(reply::to_error(error)),
        // The watch is about to be refused as well.
        Some((Refusal::Denied, _)) => return Ok(true),
        _ => {}
    }
    let is_one = matches!(replies.last(), Some(Value::Array(_)))
        && reply::first_error(&replies).is_none()
        && get_all(link, keys.iter().cloned()).await.is_ok_and(|found| found.iter().all(Option::is_some));
    delete(link, keys.into_iter()).await;
    Ok(is_one)
}
