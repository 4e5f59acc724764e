//! One of the consumers that share streams through their group.
//!
//! It has a share of each stream. One consumer is also the keeper, and has each stream itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::keeper::Keeper;
use super::server::{GROUP_COMMIT, SHARED, Server, State, Stored, alive};
use super::share::Receipts;
use super::{Names, show_id};
use crate::error::{Error, Result};
use crate::progress::{
    Claim, ClaimRequest, Commit, Committed, Duty, Event, Extent, Listing, Offset, Partition, Position, Witness,
};
use crate::redis::Request;
use crate::source::{Bound, Partial, Source};

const UPKEEP: Duration = Duration::from_secs(1);
const IDS_PER_ACK: usize = 1024;

pub struct Consumer {
    server: Server,
    receipts: Receipts,
    /// None before the start.
    streams: Option<BTreeSet<Arc<str>>>,
    keeper: Keeper,
    /// Whether the job has been given the streams to keep.
    keeps: bool,
    /// False where the user may not write pfpipe's keys. Each process then keeps markers of its own while it runs.
    stores: bool,
    witness: Option<Witness>,
    kept_up: Instant,
    discovered: Instant,
    /// For the next `poll`.
    events: Vec<Event>,
}

/// A Redis that is out of memory takes no new key, but its entries can still be read and acknowledged.
fn unless_full<T: Default>(outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if error.is_reply("OOM") { Ok(T::default()) } else { Err(error) })
}

fn shares<'s>(streams: impl IntoIterator<Item = &'s Arc<str>>) -> impl Iterator<Item = Partition> {
    streams.into_iter().cloned().map(Partition::Share)
}

fn wholes<'s>(streams: impl IntoIterator<Item = &'s Arc<str>>) -> impl Iterator<Item = Partition> {
    streams.into_iter().cloned().map(Partition::Stream)
}

fn streams_of<'p>(partitions: impl Iterator<Item = &'p Partition>) -> Vec<Arc<str>> {
    partitions.map(|partition| Arc::from(partition.name())).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Consumer {
    pub fn new(server: Server, receipts: &Receipts) -> Self {
        Self {
            keeper: Keeper::new(&server.config().names),
            server,
            receipts: receipts.clone(),
            streams: None,
            keeps: false,
            stores: true,
            witness: None,
            kept_up: Instant::now(),
            discovered: Instant::now(),
            events: Vec::new(),
        }
    }

    fn start(&mut self) -> Result<()> {
        match self.renew_leases() {
            Err(error) if error.is_reply("NOPERM") => {
                tracing::warn!(
                    "recovery after a restart is off, since the source's Redis refuses pfpipe's keys: {error}"
                );
                self.stores = false;
            }
            outcome => outcome?,
        }
        let streams = self.server.start_group(&mut self.events)?;
        self.keeps = !self.stores || self.keeper.is_held();
        self.assign(&streams);
        self.streams = Some(streams.into_iter().collect());
        Ok(())
    }

    fn assign(&mut self, streams: &[Arc<str>]) {
        let kept = if self.keeps { streams } else { &[] };
        self.events.push(Event::Assigned(shares(streams).chain(wholes(kept)).collect()));
    }

    fn renew_leases(&mut self) -> Result<()> {
        self.kept_up = Instant::now();
        unless_full(self.server.hold(&alive(self.server.consumer())))?;
        // A bounded run has what it had at its start.
        if self.streams.is_none() || self.keeper.is_held() || !self.server.opening().mode.is_bounded() {
            unless_full(self.keeper.keep_up(&self.server))?;
        }
        Ok(())
    }

    /// Tells the job when it has become the keeper, or has ceased to be.
    fn follow_office(&mut self) {
        if self.stores && self.keeps != self.keeper.is_held() {
            self.keeps = self.keeper.is_held();
            let kept = wholes(self.streams.iter().flatten()).collect();
            self.events.push(if self.keeps { Event::Assigned(kept) } else { Event::Lost(kept) });
        }
    }

    fn discover(&mut self) -> Result<()> {
        self.discovered = Instant::now();
        let known = self.streams.clone().unwrap_or_default();
        if matches!(self.server.config().names, Names::Pattern(_)) {
            let found: BTreeSet<_> = self.server.discover()?.into_iter().collect();
            let gone: Vec<_> = known.difference(&found).cloned().collect();
            let new: Vec<_> = found.difference(&known).cloned().collect();
            if !gone.is_empty() {
                self.events.push(Event::Deleted(shares(&gone).chain(wholes(&gone)).collect()));
            }
            for stream in &gone {
                self.receipts.lock().remove(stream);
                if self.keeps && self.stores {
                    self.server.drop_commits(stream, &mut self.events);
                }
            }
            if !new.is_empty() {
                self.assign(&new);
            }
            self.streams = Some(found);
        }
        if self.keeps && self.stores {
            known.iter().try_for_each(|stream| self.remove_dead_consumers(stream))?;
        }
        Ok(())
    }

    /// A name stays in the group for as long as entries are pending under it.
    fn remove_dead_consumers(&mut self, stream: &str) -> Result<()> {
        let server = &self.server;
        let claim_after = server.config().claim_after.as_millis() as u64;
        let is_dead = |name: &str| Ok::<_, Error>(name != server.consumer() && server.holder(&alive(name))?.is_none());
        for (name, pending, idle) in server.consumers(stream).unwrap_or_default() {
            if pending == 0 && idle >= claim_after && is_dead(&name)? {
                server.query::<Value>(stream, server.on_group("XGROUP DELCONSUMER", stream).arg(name))?;
            }
        }
        // The commits of 0.1.0's consumers have served once the group's own names its markers.
        let mut commits = server.commits(stream)?.commits;
        if commits.remove(GROUP_COMMIT).is_some_and(|commit| !commit.markers.is_empty()) {
            for (name, commit) in commits {
                if name == server.consumer() || is_dead(&name)? {
                    server.query::<Value>(stream, redis::cmd("HDEL").arg(server.key("commits", stream)).arg(&name))?;
                    self.events.push(Event::Retired(vec![server.marker_name(&name, stream, &commit)]));
                }
            }
        }
        Ok(())
    }

    fn stored(&self, streams: &[Arc<str>]) -> Result<Vec<Stored>> {
        if self.stores {
            self.server.all_commits(streams)
        } else {
            Ok(streams.iter().map(|_| Stored::default()).collect())
        }
    }

    fn claim_one(&self, partition: &Partition, state: &State, stored: &Stored) -> Result<Claim> {
        let stream = partition.name();
        let unacknowledged = state.resolve(&Bound::GroupOffsets);
        let mut commit = stored.commits.get(GROUP_COMMIT).cloned();
        // Someone else made the group. Its origin must be known before any entry is acknowledged.
        if commit.is_none() && self.stores {
            let first = commit.insert(Commit::starting_at(unacknowledged, fastrand::u32(..)));
            unless_full(self.server.query::<Value>(stream, &self.server.store(stream, first)))?;
        }
        let mut claim = Claim {
            duty: Duty::Share,
            committed: commit.clone().map_or(Committed::Nothing, Committed::Ours),
            startup: unacknowledged,
            until: self.server.end(state),
            extent: extent(partition, state, commit.as_ref()),
            marker: None,
            since: None,
        };
        let (Partition::Stream(_), Some(group)) = (partition, &state.group) else { return Ok(claim) };
        let mut consumers = Vec::new();
        if let Committed::Ours(commit) = &mut claim.committed {
            claim.marker = Some(self.server.marker_name(GROUP_COMMIT, stream, commit));
            if commit.markers.is_empty() {
                // Under 0.1.0 the group's commit had no position, and each consumer had its own, with its own markers.
                let own = stored
                    .commits
                    .iter()
                    .filter(|(name, own)| *name != GROUP_COMMIT && own.generation == commit.generation);
                consumers.extend(own.map(|(name, own)| (self.server.marker_name(name, stream, own), own.clone())));
                if commit.position.offset == 0 {
                    commit.position = unacknowledged;
                }
            }
        }
        claim.duty = Duty::Keep { frontier: group.delivered + 1, consumers };
        Ok(claim)
    }

    fn acknowledge(&self, stream: &str, position: &Position) -> Result<()> {
        let counted = position.entries.unwrap_or(0);
        let due = |all: &super::share::Unacknowledged| counted.saturating_sub(all.acknowledged) as usize;
        let ids: Vec<Offset> = self
            .receipts
            .lock()
            .get(stream)
            .map_or_else(Vec::new, |all| all.ids.iter().take(due(all)).copied().collect());
        let ack = |ids: &[Offset]| {
            let mut command = self.server.on_group("XACK", stream);
            for id in ids {
                command.arg(show_id(*id));
            }
            Request::for_key(stream).with(&command)
        };
        for replies in self.server.redis.send(&ids.chunks(IDS_PER_ACK).map(ack).collect::<Vec<_>>())? {
            self.server.answer::<u64>(stream, replies)?;
        }
        if let Some(all) = self.receipts.lock().get_mut(stream) {
            all.ids.drain(..ids.len().min(all.ids.len()));
            all.acknowledged += ids.len() as u64;
        }
        Ok(())
    }
}

fn extent(partition: &Partition, state: &State, commit: Option<&Commit>) -> Extent {
    match partition {
        Partition::Share(_) => Extent { lag: Some(state.lag()), ..state.extent() },
        _ => Extent {
            log: commit.map(|commit| commit.generation),
            unacknowledged: state.group.as_ref().map(|group| group.oldest_unacknowledged()),
            ..state.extent()
        },
    }
}

impl Source for Consumer {
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let mut keep_up = || {
            if self.streams.is_none() {
                return self.start();
            }
            self.follow_office();
            if self.stores && self.kept_up.elapsed() > UPKEEP {
                self.renew_leases()?;
                self.follow_office();
            }
            let is_due = self.discovered.elapsed() > self.server.config().discovery;
            if is_due && !self.server.opening().mode.is_bounded() { self.discover() } else { Ok(()) }
        };
        let outcome = keep_up();
        events.append(&mut self.events);
        outcome
    }

    fn claim(&mut self, requests: &[ClaimRequest], witness: &Witness) -> Result<Partial<(Partition, Claim)>> {
        let mut claims = Partial::default();
        let mut partitions: Vec<_> = requests.iter().map(|request| &request.partition).collect();
        let is_kept = |partition: &&Partition| matches!(partition, Partition::Stream(_));
        if self.stores
            && partitions.iter().any(is_kept)
            && let Err(error) = self.keeper.publish(&self.server, witness)
        {
            claims.push(Err(error))?;
            partitions.retain(|partition| !is_kept(partition));
        }
        let asked = streams_of(partitions.iter().copied());
        let (streams, states): (Vec<_>, Vec<_>) =
            self.server.with_groups(&asked, &Bound::Earliest, &mut self.events)?.into_iter().unzip();
        let mut stored = self.stored(&streams)?;
        for partition in partitions {
            let Ok(place) = streams.binary_search_by(|stream| (**stream).cmp(partition.name())) else {
                if self.server.opening().mode.is_bounded() {
                    return Err(Error::runtime(format!("the {partition} was deleted before the run had read it")));
                }
                continue;
            };
            let claim = self.claim_one(partition, &states[place], &stored[place]);
            if let Ok(Claim { committed: Committed::Ours(commit), .. }) = &claim {
                stored[place].commits.entry(GROUP_COMMIT.into()).or_insert_with(|| commit.clone());
            }
            claims.push(claim.map(|claim| (partition.clone(), claim)))?;
        }
        Ok(claims)
    }

    fn measure(&mut self, partitions: &[Partition]) -> Result<Partial<(Partition, Extent)>> {
        let streams = streams_of(partitions.iter());
        let states = self.server.sample(&streams)?;
        let mut keeps = partitions.iter().any(|partition| matches!(partition, Partition::Stream(_)));
        let stored = if keeps { self.stored(&streams)? } else { Vec::new() };
        let mut extents = Partial::default();
        if self.stores {
            // After the sample, so that all which it shows as acknowledged was acknowledged under this witness.
            if keeps && let Err(error) = self.keeper.confirm(&self.server) {
                extents.push(Err(error))?;
                keeps = false;
            }
            self.witness = self.keeper.witness(&self.server)?;
        }
        for partition in partitions.iter().filter(|partition| keeps || matches!(partition, Partition::Share(_))) {
            let Ok(place) = streams.binary_search_by(|stream| (**stream).cmp(partition.name())) else { continue };
            let commit = stored.get(place).and_then(|stored| stored.commits.get(GROUP_COMMIT));
            extents.each.push((partition.clone(), extent(partition, &states[place], commit)));
        }
        Ok(extents)
    }

    fn keeper(&self) -> Option<Witness> {
        self.witness.clone()
    }

    fn list(&mut self, young_since: i64) -> Result<Vec<Listing>> {
        self.server.list(young_since)
    }

    fn commit(&mut self, commits: &[(Partition, Commit)], seen: Option<&Witness>) -> Result<Partial<Partition>> {
        let published = if self.stores { self.keeper.witness(&self.server)? } else { None };
        let may_acknowledge = published.is_none() || published.as_ref() == seen;
        let kept = streams_of(commits.iter().map(|(one, _)| one).filter(|one| matches!(one, Partition::Stream(_))));
        let stored = self.stored(&kept)?;
        let mut accepted = Partial::default();
        for (partition, commit) in commits {
            let stream = partition.name();
            let stored = kept.binary_search_by(|kept| (**kept).cmp(stream)).ok().map(|place| &stored[place]);
            let generation = stored.and_then(|stored| stored.commits.get(GROUP_COMMIT)).map(|stored| stored.generation);
            let outcome = match partition {
                Partition::Share(_) if may_acknowledge => self.acknowledge(stream, &commit.position),
                // The next measure brings the new keeper's witness, and the next checkpoint looks for it.
                Partition::Share(_) => continue,
                _ if !self.stores => Ok(()),
                // The group has been made again, which the next measure shows.
                _ if generation.is_some_and(|generation| generation != commit.generation) => continue,
                _ => unless_full(
                    self.server.query::<Value>(stream, self.server.store(stream, commit).arg(SHARED).arg(1)),
                )
                .map(drop),
            };
            accepted.push(outcome.map(|()| partition.clone()))?;
        }
        Ok(accepted)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if self.streams.is_some() && self.stores {
            self.keeper.resign(&self.server);
            self.server.release(&alive(self.server.consumer()), self.server.consumer());
        }
    }
}
