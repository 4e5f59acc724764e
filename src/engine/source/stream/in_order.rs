//! Reads every entry of the streams in order: for a job with state, a query, a backfill or a run with its own start.
//!
//! A run that commits holds a lease, which makes the other replicas standbys, and moves the group along behind it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::discovery::Discovery;
use super::server::{ENTRIES_READ, GROUP_COMMIT, SHARED, Server, State, Stored};
use super::show_id;
use crate::clients::redis::Request;
use crate::engine::source::{Bound, Partial, Source};
use crate::progress::{
    Claim, ClaimRequest, Commit, Committed, Duty, Event, Extent, Listing, Partition, Position, Witness,
};
use crate::runtime::error::{Error, Result};

const LEADER: &str = "leader";
const UPKEEP: Duration = Duration::from_secs(1);

pub struct InOrder {
    server: Server,
    /// The streams that there were at the start. Any other is read from its beginning. None before the start.
    original: Option<BTreeSet<Arc<str>>>,
    /// What the job has been given. None before it has been told.
    assigned: Option<BTreeSet<Arc<str>>>,
    is_leader: bool,
    kept_up: Option<Instant>,
    discovery: Discovery,
    /// For the next `poll`.
    events: Vec<Event>,
}

fn names(partitions: impl Iterator<Item = impl std::borrow::Borrow<Partition>>) -> Vec<Arc<str>> {
    partitions.map(|partition| partition.borrow().name().into()).collect()
}

impl InOrder {
    pub fn new(server: Server) -> Self {
        let discovery = Discovery::new(&server);
        Self { server, original: None, assigned: None, is_leader: false, kept_up: None, discovery, events: Vec::new() }
    }

    fn commits(&self) -> bool {
        self.server.opening().mode.commits()
    }

    fn keep_up(&mut self) -> Result<()> {
        let was_leader = self.is_leader;
        // Before the lease is taken, since on a large Redis it takes longer than a lease lasts.
        let may_take_over = !was_leader || self.assigned.is_none();
        let is_vacant = !self.commits()
            || !may_take_over
            || self.server.holder(LEADER)?.is_none_or(|holder| holder == self.server.consumer());
        let found = (may_take_over && is_vacant).then(|| self.server.discover()).transpose()?;
        self.is_leader = !self.commits() || is_vacant && self.server.hold(LEADER)?;
        let opening = self.server.opening();
        if self.original.is_none() && self.commits() && (opening.mode.is_bounded() || opening.resets) {
            let would_move_others =
                opening.mode.is_bounded() && self.server.has_live_members(found.as_deref().unwrap_or_default())?;
            if would_move_others || !self.is_leader {
                return Err(Error::outage(format!(
                    "the group {} has a live member; stop it, or run a backfill beside it with --from and --to",
                    self.server.config().group
                )));
            }
        }
        if !self.is_leader && opening.mode.is_bounded() {
            return Err(Error::runtime("another replica has taken over the streams"));
        }
        let is_settled = self.is_leader && was_leader && self.assigned.is_some();
        let streams = match (self.is_leader, found) {
            (false, _) => Vec::new(),
            (true, Some(found)) if self.commits() && self.original.is_none() => {
                self.server.start_group(&found, &mut self.events)?
            }
            (true, Some(found)) if !is_settled => found,
            (true, _) if opening.mode.is_bounded() => return Ok(()),
            (true, _) => match self.discovery.keep_up(&self.server)? {
                Some(found) => found.into_iter().collect(),
                None => return Ok(()),
            },
        };
        self.assign(streams.into_iter().collect());
        Ok(())
    }

    fn assign(&mut self, wanted: BTreeSet<Arc<str>>) {
        if self.is_leader {
            self.original.get_or_insert_with(|| wanted.clone());
        }
        let is_first = self.assigned.is_none();
        let had = self.assigned.replace(wanted.clone()).unwrap_or_default();
        let taken: Vec<_> = had.difference(&wanted).cloned().map(Partition::Stream).collect();
        let given: Vec<_> = wanted.difference(&had).cloned().map(Partition::Stream).collect();
        if !taken.is_empty() {
            self.events.push(if self.is_leader { Event::Deleted(taken) } else { Event::Lost(taken) });
        }
        if is_first || !given.is_empty() {
            self.events.push(Event::Assigned(given));
        }
    }

    fn newest(&self, stream: &str, count: usize) -> Result<Position> {
        let each = count.div_ceil(self.original.as_ref().map_or(1, |streams| streams.len().max(1))).max(1);
        let newest: Value =
            self.server.query(stream, redis::cmd("XREVRANGE").arg(stream).arg("+").arg("-").arg("COUNT").arg(each))?;
        Ok(Position::at(super::server::entries(&newest).last().map_or(1, |(id, _)| id)))
    }

    fn claim_one(&self, stream: &Arc<str>, state: &State, mut stored: Stored) -> Result<Claim> {
        let is_original = self.original.as_ref().is_some_and(|original| original.contains(stream));
        let start = if is_original { &self.server.opening().start } else { &Bound::Earliest };
        let mut claim = Claim {
            duty: Duty::Own,
            committed: Committed::Nothing,
            startup: match start {
                Bound::Newest(count) if state.exists => self.newest(stream, *count)?,
                _ => state.resolve(start),
            },
            until: self.server.end(state),
            extent: state.extent(),
            marker: None,
            since: Some(state.extent().first.offset),
        };
        let Some(group) = state.group.as_ref().filter(|_| self.commits()) else { return Ok(claim) };
        let at = group.oldest_unacknowledged();
        let was_shared = stored.is_shared || stored.commits.len() > 1;
        let mut commit = match stored.commits.remove(GROUP_COMMIT) {
            Some(commit) => commit,
            None => {
                let commit = Commit::starting_at(at, fastrand::u32(..));
                self.server.query::<Value>(stream, &self.server.store(stream, &commit))?;
                commit
            }
        };
        claim.marker = Some(self.server.marker_name(GROUP_COMMIT, stream, &commit));
        claim.extent.log = Some(commit.generation);
        let is_unread = group.delivered == 0 && commit.markers.is_empty();
        if is_unread && !self.server.opening().mode.resumes() {
            // A group that nothing has read with has no place to lose.
            commit = Commit::starting_at(claim.startup, commit.generation);
        } else if commit.position.offset == 0 || was_shared && commit.position.offset < at.offset {
            commit.position = at;
        } else if commit.position.offset != at.offset {
            claim.committed = Committed::Foreign { position: at, earlier: Some(commit) };
            return Ok(claim);
        }
        commit.position.entries =
            commit.position.entries.or(stored.entries_read.filter(|_| commit.position.window.is_none()));
        // A start that passes over no entry skips nothing.
        if claim.startup.offset > commit.position.offset && claim.startup.offset <= claim.extent.first.offset {
            claim.startup = Position { window: None, ..commit.position };
        }
        claim.committed = Committed::Ours(commit);
        Ok(claim)
    }

    /// The outcome for each stream.
    fn move_groups(&self, commits: &[(Arc<str>, &Commit)]) -> Result<Vec<Result<()>>> {
        let (server, last) = (&self.server, |commit: &Commit| show_id(commit.position.offset - 1));
        let pending = |(stream, commit): &(Arc<str>, &Commit)| {
            (Arc::clone(stream), server.on_group("XPENDING", stream).arg("-").arg(last(commit)).arg(1024).clone())
        };
        // Entries that earlier consumers left pending are counted now, and would hold the group back.
        loop {
            let mut acks = Vec::new();
            let all = server.query_each::<Vec<(String, Value, Value, Value)>>(commits.iter().map(pending))?;
            for ((stream, _), pending) in commits.iter().zip(all) {
                let ids: Vec<_> = pending.into_iter().flatten().map(|(id, ..)| id).collect();
                acks.extend(
                    (!ids.is_empty()).then(|| (Arc::clone(stream), server.on_group("XACK", stream).arg(ids).clone())),
                );
            }
            if acks.is_empty() {
                break;
            }
            server.query_each::<u64>(acks.into_iter())?.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        }
        let request = |(stream, commit): &(Arc<str>, &Commit)| {
            let entries = commit.position.entries.map(|entries| ("ENTRIESREAD", entries));
            Request::for_key(&**stream)
                .with(&redis::cmd("MULTI"))
                .with(server.on_group("XGROUP SETID", stream).arg(last(commit)).arg(entries))
                .with(&server.store(stream, commit))
                .with(redis::cmd("HDEL").arg(server.key("commits", stream)).arg(&[SHARED, ENTRIES_READ]))
                .with(&redis::cmd("EXEC"))
        };
        let answers = commits.iter().zip(server.redis.send(&commits.iter().map(request).collect::<Vec<_>>())?);
        Ok(answers
            .map(|((stream, _), replies)| server.answer::<Value>(stream, replies).map(drop).map_err(Error::into_outage))
            .collect())
    }

    /// For each stream that has its group: the generation of its history.
    fn generations(&self, streams: &[Arc<str>]) -> Result<Vec<Option<u32>>> {
        let generation = |stored: &Stored| stored.commits.get(GROUP_COMMIT).map(|commit| commit.generation);
        Ok(self.server.all_commits(streams)?.iter().map(generation).collect())
    }
}

impl Source for InOrder {
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let mut outcome = Ok(());
        if self.kept_up.is_none_or(|last| last.elapsed() > UPKEEP) {
            outcome = self.keep_up();
            self.kept_up = outcome.is_ok().then(Instant::now);
        }
        events.append(&mut self.events);
        outcome
    }

    fn claim(&mut self, requests: &[ClaimRequest], _: &Witness) -> Result<Partial<(Partition, Claim)>> {
        let asked = names(requests.iter().map(|request| &request.partition));
        let (streams, states): (Vec<_>, Vec<_>) = match self.commits() {
            true => self.server.with_groups(&asked, &Bound::Earliest, &mut self.events)?.into_iter().unzip(),
            false => (asked.clone(), self.server.sample(&asked)?),
        };
        if streams.len() < asked.len() && self.server.opening().mode.is_bounded() {
            return Err(Error::runtime("a stream was deleted before the run had read it"));
        }
        let mut stored = if self.commits() { self.server.all_commits(&streams)? } else { Vec::new() }.into_iter();
        let mut claims = Partial::default();
        for (stream, state) in streams.iter().zip(&states) {
            let claim = self.claim_one(stream, state, stored.next().unwrap_or_default());
            claims.push(claim.map(|claim| (Partition::Stream(Arc::clone(stream)), claim)))?;
        }
        Ok(claims)
    }

    fn measure(&mut self, partitions: &[Partition]) -> Result<Partial<(Partition, Extent)>> {
        let streams = names(partitions.iter());
        let extents: Vec<_> = match self.commits() {
            false => partitions.iter().cloned().zip(self.server.sample(&streams)?.iter().map(State::extent)).collect(),
            true => {
                // A group that has gone is made again, with a new generation, and the job sees that.
                let (streams, states): (Vec<_>, Vec<_>) =
                    self.server.with_groups(&streams, &Bound::Earliest, &mut self.events)?.into_iter().unzip();
                let extents =
                    states.iter().zip(self.generations(&streams)?).map(|(state, log)| Extent { log, ..state.extent() });
                streams.iter().cloned().map(Partition::Stream).zip(extents).collect()
            }
        };
        Ok(extents.into())
    }

    fn list(&mut self, young_since: i64) -> Result<Vec<Listing>> {
        self.server.list(&self.assigned.iter().flatten().cloned().collect::<Vec<_>>(), young_since)
    }

    fn commit(&mut self, commits: &[(Partition, Commit)], _: Option<&Witness>) -> Result<Partial<Partition>> {
        if !self.server.hold(LEADER)? {
            return Err(Error::outage("another replica has taken over the streams"));
        }
        let generations = self.generations(&names(commits.iter().map(|(partition, _)| partition)))?;
        let mut accepted = Partial::default();
        let current =
            commits.iter().zip(generations).filter(|((_, commit), known)| known.is_none() || *known == commit.past.log);
        let current: Vec<_> = current.map(|((partition, commit), _)| (Arc::from(partition.name()), commit)).collect();
        for ((stream, _), outcome) in current.iter().zip(self.move_groups(&current)?) {
            accepted.push(outcome.map(|()| Partition::Stream(Arc::clone(stream))))?;
        }
        Ok(accepted)
    }
}

impl Drop for InOrder {
    fn drop(&mut self) {
        if self.is_leader && self.commits() {
            self.server.release(LEADER, self.server.consumer());
        }
    }
}
