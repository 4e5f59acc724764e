//! Repairs the counts after Redis loses writes that it had acknowledged.
//!
//! Each primary holds a marker for each lane: a position before which all writes are on that primary. A restart from
//! a snapshot or a failover rolls the marker back with the counts, so replaying from the least marker restores them.
//! For a marker to stay true:
//!
//! - its socket never reconnects, and leads to the same server as the socket that carries the writes;
//! - it is always watched, so that a flush or a reload under a live socket aborts the next checkpoint;
//! - it is written before the first write, since `WATCH` misses the flush of a key that is absent;
//! - there is one checkpoint at a time, and one every second even when idle.

#[cfg(test)]
mod simulation;

use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::Value;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::hyperloglog::hash;
use crate::redis::reply::{self, Refusal};
use crate::redis::{Connection, Link, Primary, RESERVED_PREFIX, Request, tag_for};
use crate::source::{Lane, MarkerName, Position};

const FORMAT_VERSION: u32 = 1;
const TEMPORARY_MARKER_MILLIS: &str = "86400000";

/// Sockets that never reconnect.
pub trait Sockets {
    fn primaries(&self) -> Vec<Primary>;

    /// On a primary's socket for markers. It is not the one for writes, where each `EXEC` would end the watch.
    async fn watching(&self, primary: usize, request: Request) -> Result<Vec<Value>>;

    /// On the sockets for writes.
    async fn writing(&self, request: Request) -> Result<Vec<Value>>;
}

pub struct LinkSockets {
    pub link: Arc<Link>,
    watching: Vec<Connection>,
}

impl LinkSockets {
    pub async fn open(link: Arc<Link>) -> Result<Self> {
        let watching = try_join_all((0..link.primaries().len()).map(|primary| link.connect(primary))).await?;
        Ok(Self { link, watching })
    }
}

impl Sockets for LinkSockets {
    fn primaries(&self) -> Vec<Primary> {
        self.link.primaries()
    }

    async fn watching(&self, primary: usize, request: Request) -> Result<Vec<Value>> {
        self.link.guard(self.watching[primary].send(request)).await
    }

    async fn writing(&self, request: Request) -> Result<Vec<Value>> {
        self.link.send_one(&request).await
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Marker {
    pfpipe: u32,
    generation: u32,
    position: Position,
    /// A digest of the primary's slots.
    slots: u32,
    /// Makes each write differ from all before it.
    nonce: u32,
}

pub struct Markers<S> {
    pub sockets: S,
    /// For each primary, the slot that puts a key on it.
    pub slots: Vec<u16>,
    sink: usize,
    /// Each lane's name and generation.
    lanes: Vec<(MarkerName, u32)>,
}

impl<S: Sockets> Markers<S> {
    /// `attempt` counts failed ones, after which other slots are tried: a slot that is being moved won't do.
    pub fn new(sockets: S, sink: usize, lanes: &[Lane], attempt: usize) -> Self {
        // Resharding tools move a node's lowest slots first.
        let choose =
            |primary: &Primary| primary.slots.iter().cloned().flatten().rev().cycle().nth(attempt).unwrap_or(0);
        let slots = sockets.primaries().iter().map(choose).collect();
        let tracked = |lane: &Lane| (lane.marker.clone().unwrap_or_else(MarkerName::temporary), lane.commit.generation);
        Self { sockets, slots, sink, lanes: lanes.iter().map(tracked).collect() }
    }

    fn key(&self, slot: u16, name: &str) -> String {
        format!("{RESERVED_PREFIX}{{{}}}:marker:{}:{name}", tag_for(slot), self.sink)
    }

    fn keys(&self, slot: u16) -> Vec<String> {
        self.lanes.iter().map(|(marker, _)| self.key(slot, &marker.name)).collect()
    }

    /// Why the server or its ACL rules recovery out, if it does.
    pub async fn refusal(&self) -> Result<Option<String>> {
        let key = self.key(self.slots[0], "probe");
        let mut probe = Request::default();
        let commands: [&[&str]; 5] =
            [&["WATCH", &key], &["GET", &key], &["MULTI"], &["SET", &key, "", "PX", "1"], &["EXEC"]];
        commands.iter().for_each(|command| probe.push(command));
        match reply::first_error(&self.sockets.watching(0, probe).await?) {
            Some(error) if matches!(reply::classify(error), Refusal::NotNow | Refusal::WrongServer) => {
                Err(reply::to_error(error))
            }
            error => Ok(error.map(reply::describe)),
        }
    }

    /// Starts watching, and gives the position that each lane's counts on this Redis have really reached.
    pub async fn survey(&self, lanes: &[Lane]) -> Result<Vec<Position>> {
        for (primary, slot) in self.slots.iter().enumerate() {
            let mut watch = Request::default();
            self.keys(*slot).iter().for_each(|key| watch.push(&["WATCH", key]));
            accepted(self.sockets.watching(primary, watch).await?)?;
        }
        let primaries = self.sockets.primaries();
        let survey_lane = async |(lane, (name, _)): (&Lane, &(MarkerName, u32))| {
            let commit = &lane.commit;
            let mut least = commit.position;
            for slot in commit.markers.get(self.sink).into_iter().flatten() {
                let slots_now = primaries.iter().find(|primary| primary.owns(*slot)).map(digest);
                let marker = self.read(&self.key(*slot, &name.name)).await?;
                let marker = marker.and_then(|stored| serde_json::from_slice::<Marker>(&stored).ok());
                least = least.min(match marker.filter(|marker| marker.generation == commit.generation) {
                    Some(marker) if marker.position >= commit.position || Some(marker.slots) == slots_now => {
                        marker.position
                    }
                    // Redis came back empty, or from before it took in other nodes' keys.
                    _ => Position::at(commit.origin),
                });
            }
            Ok(least)
        };
        try_join_all(lanes.iter().zip(&self.lanes).map(survey_lane)).await
    }

    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let replies = self.sockets.writing(Request::for_key(key).with(redis::cmd("GET").arg(key))).await?;
        reply::parse_last(accepted(replies)?)
    }

    /// `positions` cover only acknowledged writes. After an error these markers must not be used again.
    pub async fn checkpoint(&mut self, positions: &[Position]) -> Result<()> {
        let primaries = self.sockets.primaries();
        let on_each =
            primaries.iter().enumerate().map(|(index, primary)| self.write(index, digest(primary), positions));
        try_join_all(on_each).await.map(drop)
    }

    async fn write(&self, primary: usize, slots: u32, positions: &[Position]) -> Result<()> {
        let keys = self.keys(self.slots[primary]);
        let mut values = Vec::new();
        let mut request = Request::default();
        request.push(&["MULTI"]);
        for ((key, (name, generation)), position) in keys.iter().zip(&self.lanes).zip(positions) {
            let (generation, position, nonce) = (*generation, *position, fastrand::u32(..));
            let marker = Marker { pfpipe: FORMAT_VERSION, generation, position, slots, nonce };
            let value = serde_json::to_string(&marker).unwrap_or_default();
            request.push(&["SET", key, &value, "PX", TEMPORARY_MARKER_MILLIS][..if name.temporary { 5 } else { 3 }]);
            values.push(Value::BulkString(value.into_bytes()));
        }
        request.push(&["EXEC"]);
        keys.iter().for_each(|key| request.push(&["WATCH", key]));
        keys.iter().for_each(|key| request.push(&["GET", key]));
        let replies = accepted(self.sockets.watching(primary, request).await?)?;
        // Behind a balancer, two sockets to one address may lead to two servers.
        let on_writing_socket = async || Ok::<_, Error>(self.read(&keys[0]).await?.map(Value::BulkString));
        if replies.ends_with(&values) && on_writing_socket().await?.as_ref() == values.first() {
            return Ok(());
        }
        Err(Error::outage("a recovery marker changed: Redis was flushed or rolled back, or another replica took over"))
    }

    /// Deletes a lane's markers in slots where no commit looks for them any more.
    pub async fn forget(&self, lane: usize, slots: impl IntoIterator<Item = u16>) {
        for key in slots.into_iter().map(|slot| self.key(slot, &self.lanes[lane].0.name)) {
            let _ = self.sockets.writing(Request::for_key(&key).with(redis::cmd("DEL").arg(&key))).await;
        }
    }
}

/// Any refusal leaves the watch in doubt, so it ends the link like a lost socket.
fn accepted(replies: Vec<Value>) -> Result<Vec<Value>> {
    match reply::first_error(&replies) {
        Some(error) => Err(reply::to_error(error).into_outage()),
        None => Ok(replies),
    }
}

fn digest(primary: &Primary) -> u32 {
    let bounds = primary.slots.iter().flat_map(|range| [*range.start(), *range.end()]);
    hash(&bounds.flat_map(u16::to_le_bytes).collect::<Vec<_>>()) as u32
}
