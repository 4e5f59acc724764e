//! One of the consumers that share streams through their group.
//!
//! Its position on a stream is the group's oldest unacknowledged id, with a count of the entries that it has taken.
//! Each consumer has markers of its own. A consumer that has gone is adopted as one more lane: if its markers show
//! that Redis lost its writes they are replayed, and only then is it forgotten.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use redis::Value;

use super::server::{GROUP_COMMIT, Server, State, alive};
use super::take::{Share, Taker};
use super::{Names, show_id};
use crate::error::Result;
use crate::redis::Request;
use crate::source::{Commit, Lane, MarkerName, Partition, Position, Reader, Source};

const UPKEEP: Duration = Duration::from_secs(1);
const IDS_PER_ACK: usize = 1024;

/// The ids that the reader has passed on and that are not acknowledged yet, in the order it did.
pub type Receipts = Arc<Mutex<VecDeque<u128>>>;

pub struct Consumer {
    server: Server,
    /// None before the first claim.
    streams: Option<Vec<String>>,
    lanes: Vec<Claimed>,
    ends: HashMap<String, u128>,
    /// False where the user may not write pfpipe's keys. Commits then last only as long as the process.
    stores: bool,
    kept_up: Instant,
    discovered: Instant,
    changed: bool,
}

struct Claimed {
    stream: String,
    /// This consumer, or one that it has adopted.
    owner: String,
    commit: Commit,
    receipts: Receipts,
}

impl Consumer {
    pub fn new(server: Server) -> Self {
        let now = Instant::now();
        Self {
            server,
            streams: None,
            lanes: Vec::new(),
            ends: HashMap::new(),
            stores: true,
            kept_up: now,
            discovered: now,
            changed: false,
        }
    }

    fn stay_alive(&mut self) -> Result<()> {
        match self.stores.then(|| self.server.hold(&alive(&self.server.consumer))) {
            Some(Err(error)) if self.streams.is_none() && error.is_reply("NOPERM") => {
                tracing::warn!(
                    "recovery after a restart is off, since the source's Redis refuses pfpipe's keys: {error}"
                );
                self.stores = false;
                Ok(())
            }
            outcome => outcome.transpose().map(drop),
        }
    }

    fn commits(&self, stream: &str) -> Result<HashMap<String, Commit>> {
        let in_memory = self
            .lanes
            .iter()
            .filter(|lane| lane.stream == stream)
            .map(|lane| (lane.owner.clone(), lane.commit.clone()));
        if self.stores { self.server.commits(stream) } else { Ok(in_memory.collect()) }
    }

    /// Consumers that have gone, and that no other has begun to adopt.
    fn orphans(&self, commits: HashMap<String, Commit>) -> Result<Vec<(String, Commit)>> {
        let mut orphans = Vec::new();
        for (name, commit) in
            commits.into_iter().filter(|(name, _)| name != GROUP_COMMIT && *name != self.server.consumer)
        {
            if self.server.holder(&alive(&name))?.is_none() && self.server.hold(&format!("adopted:{name}"))? {
                orphans.push((name, commit));
            }
        }
        Ok(orphans)
    }

    fn claim_stream(&self, stream: &str, state: &State) -> Result<Vec<Claimed>> {
        let oldest = state.group.as_ref().map_or(1, |group| group.oldest_unacknowledged());
        let mut commits = self.commits(stream)?;
        let group = commits.remove(GROUP_COMMIT).unwrap_or_else(|| Commit::starting_at(oldest));
        // A position past the group's means that someone has moved the group back.
        let own = commits
            .remove(&self.server.consumer)
            .filter(|own| own.position.offset <= oldest && own.position.window.is_none());
        let own = own.unwrap_or(Commit {
            position: Position::at(oldest),
            origin: group.origin.min(oldest),
            markers: Vec::new(),
            ..group
        });
        let owners = [(self.server.consumer.clone(), own)].into_iter().chain(self.orphans(commits)?);
        Ok(owners
            .map(|(owner, commit)| Claimed { stream: stream.into(), owner, commit, receipts: Receipts::default() })
            .collect())
    }

    fn acknowledge(&mut self, lane: usize, commit: &Commit) -> Result<()> {
        let (server, Claimed { stream, owner, commit: last, receipts }) = (&self.server, &mut self.lanes[lane]);
        if self.stores {
            let for_newcomers = Commit { position: Position::at(0), markers: Vec::new(), ..commit.clone() };
            server.query::<Value>(
                stream,
                server.store(stream, owner, commit).arg(GROUP_COMMIT).arg(for_newcomers.encode()),
            )?;
        }
        let counted = commit.position.taken.saturating_sub(last.position.taken) as usize;
        let ids: Vec<_> =
            receipts.lock().unwrap_or_else(PoisonError::into_inner).iter().take(counted).copied().collect();
        let ack = |ids: &[u128]| {
            let mut command = server.on_group("XACK", stream);
            ids.iter().for_each(|id| _ = command.arg(show_id(*id)));
            Request::for_key(&*stream).with(&command)
        };
        let replies = server.redis.send(&ids.chunks(IDS_PER_ACK).map(ack).collect::<Vec<_>>())?;
        replies.into_iter().try_for_each(|replies| server.answer::<u64>(stream, replies).map(drop))?;
        receipts.lock().unwrap_or_else(PoisonError::into_inner).drain(..ids.len());
        last.clone_from(commit);
        Ok(())
    }

    /// Its name stays in the group for as long as entries are pending under it.
    fn retire(&mut self, lane: usize) -> Result<()> {
        let (server, Claimed { stream, owner, commit, .. }) = (&self.server, &self.lanes[lane]);
        if server.commits(stream)?.get(owner) == Some(commit) && server.holder(&alive(owner))?.is_none() {
            server.query::<Value>(stream, redis::cmd("HDEL").arg(server.key("commits", stream)).arg(owner))?;
            self.remove_if_done(stream, owner)?;
        }
        self.changed = !self.server.reading.bounded;
        Ok(())
    }

    fn remove_if_done(&self, stream: &str, consumer: &str) -> Result<()> {
        let pending: Vec<Value> = self
            .server
            .query(stream, self.server.on_group("XPENDING", stream).arg("-").arg("+").arg(1).arg(consumer))?;
        if pending.is_empty() {
            self.server.query::<Value>(stream, self.server.on_group("XGROUP DELCONSUMER", stream).arg(consumer))?;
        }
        Ok(())
    }
}

impl Source for Consumer {
    fn watch(&mut self) -> Result<bool> {
        let Some(streams) = self.streams.clone().filter(|_| self.kept_up.elapsed() > UPKEEP) else {
            return Ok(self.changed);
        };
        self.kept_up = Instant::now();
        self.stay_alive()?;
        for orphan in self.lanes.iter().filter(|lane| lane.owner != self.server.consumer) {
            self.server.hold(&format!("adopted:{}", orphan.owner))?;
        }
        if self.discovered.elapsed() > self.server.config.discovery && !self.server.reading.bounded {
            self.discovered = Instant::now();
            self.changed |= matches!(self.server.config.names, Names::Pattern(_)) && self.server.discover()? != streams;
            for stream in &streams {
                let is_new = |(name, _): &(String, Commit)| {
                    !self.lanes.iter().any(|lane| lane.stream == *stream && lane.owner == *name)
                };
                self.changed |= self.orphans(self.commits(stream)?)?.iter().any(is_new);
            }
        }
        Ok(self.changed)
    }

    fn claim(&mut self) -> Result<Option<Vec<Lane>>> {
        self.stay_alive()?;
        let mut found = self.server.prepare(self.streams.is_none())?;
        if self.streams.is_none() {
            self.ends =
                found.iter().filter_map(|(stream, state)| Some((stream.clone(), self.server.end(state)?))).collect();
        }
        found.retain(|(stream, _)| !self.server.reading.bounded || self.ends.contains_key(stream));
        let (mut claimed, mut lanes) = (Vec::new(), Vec::new());
        for (stream, state) in &found {
            for one in self.claim_stream(stream, state)? {
                let (is_own, name) =
                    (one.owner == self.server.consumer, self.server.marker_name(&one.owner, stream, &one.commit));
                lanes.push(Lane {
                    partition: Arc::new(Partition::Stream(stream.clone())),
                    commit: one.commit.clone(),
                    marker: Some(MarkerName { name, temporary: !is_own || !self.stores }),
                    size: Some(state.lag()).filter(|_| is_own && self.server.reading.bounded),
                });
                claimed.push(one);
            }
        }
        (self.streams, self.lanes, self.changed) =
            (Some(found.into_iter().map(|(stream, _)| stream).collect()), claimed, false);
        Ok(Some(lanes))
    }

    fn reader(&mut self, starts: &[Position]) -> Result<Box<dyn Reader>> {
        let share = |(lane, start): (&Claimed, &Position)| {
            let receipts = (lane.owner == self.server.consumer).then(|| Arc::clone(&lane.receipts));
            Share::new(&lane.stream, *start, lane.commit.position, self.ends.get(&lane.stream).copied(), receipts)
        };
        Ok(Box::new(Taker::new(self.server.another()?, self.lanes.iter().zip(starts).map(share).collect())))
    }

    fn commit(&mut self, commits: &[(usize, Commit)]) -> Result<()> {
        for (lane, commit) in commits {
            match &self.lanes[*lane] {
                own if own.owner == self.server.consumer => self.acknowledge(*lane, commit)?,
                orphan if commit.position > orphan.commit.position => self.retire(*lane)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn lags(&mut self) -> Result<Vec<u64>> {
        let streams: Vec<_> = self.lanes.iter().map(|lane| lane.stream.clone()).collect();
        Ok(self.server.sample(&streams)?.iter().map(State::lag).collect())
    }
}

impl Drop for Consumer {
    /// Its commit stays for the next consumer to check, which then need not wait for the lease to run out.
    fn drop(&mut self) {
        if self.streams.is_some() && self.stores {
            self.server.release(&alive(&self.server.consumer));
            self.lanes.iter().for_each(|lane| self.server.release(&format!("adopted:{}", lane.owner)));
        }
    }
}
