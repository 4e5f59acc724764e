//! Reads every entry of the streams in order: for a job with state, a query, a backfill or a run with its own start.
//!
//! A run that commits holds a lease, which makes the other replicas standbys, and moves the group along behind it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use redis::Value;

use super::range::{Cursor, EntriesRead, Ranges};
use super::server::{GROUP_COMMIT, Server, State};
use super::show_id;
use crate::error::{Error, Result};
use crate::redis::Request;
use crate::source::{Bound, Commit, Lane, MarkerName, Partition, Position, Reader, Source};

const LEADER: &str = "leader";
const UPKEEP: Duration = Duration::from_secs(1);
/// The field, among a stream's commits, that counts the entries read, by which trimming is noticed.
const ENTRIES_READ: &str = "\0read";

pub struct InOrder {
    server: Server,
    /// None before the first claim.
    lanes: Option<Vec<Claimed>>,
    is_active: bool,
    kept_up: Instant,
    discovered: Instant,
    /// What the last discovery found.
    streams: Vec<String>,
    changed: bool,
}

struct Claimed {
    stream: String,
    commit: Commit,
    marker: MarkerName,
    end: Option<u128>,
    /// The least id that the group may be moved to. None where it may not be moved at all.
    floor: Option<u128>,
    read: EntriesRead,
}

impl InOrder {
    pub fn new(server: Server) -> Self {
        let now = Instant::now();
        Self {
            server,
            lanes: None,
            is_active: false,
            kept_up: now,
            discovered: now,
            streams: Vec::new(),
            changed: false,
        }
    }

    fn leads(&self) -> Result<bool> {
        Ok(!self.server.reading.commits || self.server.hold(LEADER)?)
    }

    fn claim_stream(&self, stream: String, state: &State) -> Result<Claimed> {
        let Server { reading, config, .. } = &self.server;
        let named_start = reading.start(config.start.as_ref());
        let keeps_own_start = reading.bounded || !reading.commits;
        let start = match self.lanes {
            None if keeps_own_start => named_start,
            _ if reading.commits => Bound::GroupOffsets,
            _ => Bound::Earliest,
        };
        let (first, group) = (Server::resolve(&start, state), Server::resolve(&Bound::GroupOffsets, state));
        let skips = first > group && state.first.is_some_and(|id| id < first) && !self.is_new(&stream)?;
        let commits = reading.commits && !skips;
        let stored = if commits { self.server.commits(&stream)?.remove(GROUP_COMMIT) } else { None };
        let commit = match stored {
            Some(stored) if stored.position.offset == first && start == Bound::GroupOffsets => stored,
            Some(stored) if stored.position.offset == group => {
                Commit { position: Position::at(first), origin: stored.origin.min(first), ..stored }
            }
            _ => Commit::starting_at(first),
        };
        let read = match commits && start == Bound::GroupOffsets {
            true => self
                .server
                .query(&stream, redis::cmd("HGET").arg(self.server.key("commits", &stream)).arg(ENTRIES_READ))?,
            false => None,
        };
        let name = self.server.marker_name("all", &stream, &commit);
        let marker = if commits { MarkerName { name, temporary: false } } else { MarkerName::temporary() };
        let read = Arc::new(read.unwrap_or(u64::MAX).into());
        Ok(Claimed { commit, marker, end: self.server.end(state), floor: commits.then_some(group), read, stream })
    }

    /// A group that nothing has read with yet has no place to lose.
    fn is_new(&self, stream: &str) -> Result<bool> {
        let delivered =
            self.server.sample(&[stream.into()])?.pop().and_then(|state| state.group).map(|group| group.delivered);
        Ok(delivered.is_none_or(|delivered| delivered == 0))
    }

    fn move_group(&self, lane: &Claimed, commit: &Commit) -> Result<()> {
        let (server, stream, last) = (&self.server, &lane.stream, show_id(commit.position.offset - 1));
        let mut store = server.store(stream, GROUP_COMMIT, commit);
        store.arg(ENTRIES_READ).arg(lane.read.load(Ordering::Relaxed));
        let commands = [
            redis::cmd("MULTI"),
            server.on_group("XGROUP SETID", stream).arg(&last).clone(),
            store,
            redis::cmd("EXEC"),
        ];
        // Entries that earlier consumers left pending are counted now, and would hold the group back.
        loop {
            let pending: Vec<(String, Value, Value, Value)> =
                server.query(stream, server.on_group("XPENDING", stream).arg("-").arg(&last).arg(1024))?;
            if pending.is_empty() {
                break;
            }
            server.query::<u64>(
                stream,
                server.on_group("XACK", stream).arg(pending.into_iter().map(|(id, ..)| id).collect::<Vec<_>>()),
            )?;
        }
        let replies = server
            .redis
            .send(&[commands.iter().fold(Request::for_key(stream), Request::with)])?
            .pop()
            .unwrap_or_default();
        server.answer::<Value>(stream, replies).map(drop).map_err(Error::into_outage)
    }
}

impl Source for InOrder {
    fn watch(&mut self) -> Result<bool> {
        if self.lanes.is_some() && self.kept_up.elapsed() > UPKEEP {
            self.kept_up = Instant::now();
            self.changed |= self.leads()? != self.is_active;
        }
        if self.is_active && !self.server.reading.bounded && self.discovered.elapsed() > self.server.config.discovery {
            self.discovered = Instant::now();
            self.changed |= self.server.discover()? != self.streams;
        }
        Ok(self.changed)
    }

    fn claim(&mut self) -> Result<Option<Vec<Lane>>> {
        (self.is_active, self.changed) = (self.leads()?, false);
        let Server { reading, config, .. } = &self.server;
        self.streams = self.server.discover()?;
        let would_move_others = reading.bounded && reading.commits && self.server.has_live_members(&self.streams)?;
        if would_move_others || !self.is_active && (reading.bounded || reading.reset) {
            return Err(Error::outage(format!(
                "the group {} has a live member; stop it, or run a backfill beside it with --from and --to",
                config.group
            )));
        }
        let keeps_own_commits = reading.bounded || !reading.commits;
        let found = match (self.is_active, reading.commits) {
            (false, _) => Vec::new(),
            (true, true) => self.server.prepare(self.lanes.is_none())?,
            (true, false) => self.streams.iter().cloned().zip(self.server.sample(&self.streams)?).collect(),
        };
        let mut claimed = Vec::new();
        for (stream, state) in &found {
            let is_kept = keeps_own_commits && self.lanes.iter().flatten().any(|lane| lane.stream == *stream);
            if !(is_kept || self.server.reading.bounded && self.lanes.is_some()) {
                claimed.push(self.claim_stream(stream.clone(), state)?);
            }
        }
        let all = self.lanes.get_or_insert_default();
        all.retain(|_| keeps_own_commits);
        all.extend(claimed);
        let lane = |claimed: &Claimed| {
            let size = found.iter().find(|(stream, _)| *stream == claimed.stream).map(|(_, state)| state.length);
            let (partition, marker) =
                (Arc::new(Partition::Stream(claimed.stream.clone())), Some(claimed.marker.clone()));
            Lane { partition, commit: claimed.commit.clone(), marker, size: size.filter(|_| claimed.end.is_some()) }
        };
        Ok(Some(all.iter().map(lane).collect()))
    }

    fn reader(&mut self, starts: &[Position]) -> Result<Box<dyn Reader>> {
        let cursor = |(lane, start): (&Claimed, &Position)| {
            Cursor::new(&lane.stream, start, &lane.commit.position, lane.end, &lane.read)
        };
        Ok(Box::new(Ranges::new(self.server.another()?, self.lanes.iter().flatten().zip(starts).map(cursor).collect())))
    }

    fn commit(&mut self, commits: &[(usize, Commit)]) -> Result<()> {
        if !self.leads()? {
            return Err(Error::outage("another replica has taken over the streams"));
        }
        for (lane, commit) in
            commits.iter().filter_map(|(lane, commit)| Some((self.lanes.as_ref()?.get(*lane)?, commit)))
        {
            if lane.floor.is_some_and(|floor| commit.position.offset >= floor) {
                self.move_group(lane, commit)?;
            }
        }
        let lanes = self.lanes.get_or_insert_default();
        commits.iter().for_each(|(lane, commit)| lanes[*lane].commit.clone_from(commit));
        Ok(())
    }

    fn lags(&mut self) -> Result<Vec<u64>> {
        let lanes = self.lanes.as_deref().unwrap_or_default();
        let states = self.server.sample(&lanes.iter().map(|lane| lane.stream.clone()).collect::<Vec<_>>())?;
        let lag = |(lane, state): (&Claimed, State)| match lane.read.load(Ordering::Relaxed) {
            _ if state.length == 0 || state.last < lane.commit.position.fresh() => 0,
            u64::MAX => state.length,
            read => state.added.saturating_sub(read).clamp(1, state.length),
        };
        Ok(lanes.iter().zip(states).map(lag).collect())
    }
}

impl Drop for InOrder {
    fn drop(&mut self) {
        if self.is_active && self.server.reading.commits {
            self.server.release(LEADER);
        }
    }
}
