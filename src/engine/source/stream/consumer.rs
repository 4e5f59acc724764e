//! One of the consumers that share streams through their group.
//!
//! It has a share of each stream. One consumer is also the keeper, and has each stream itself.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::discovery::{Discovery, Found};
use super::keeper::Keeper;
use super::server::{GROUP_COMMIT, SHARED, Server, State, Stored, alive};
use super::share::{Receipts, Unacknowledged};
use super::{Names, pace, show_id};
use crate::engine::source::{Bound, Partial, Source};
use crate::progress::{
    Claim, ClaimRequest, Commit, Committed, Duty, Event, Extent, Listing, Offset, Partition, Witness,
};
use crate::runtime::error::{Error, Result};

const UPKEEP: Duration = Duration::from_secs(1);
const COMMITS_AT_ONCE: usize = 1000;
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
    discovery: Discovery,
    tidied: Instant,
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
            discovery: Discovery::new(&server),
            server,
            receipts: receipts.clone(),
            streams: None,
            keeps: false,
            stores: true,
            witness: None,
            kept_up: Instant::now(),
            tidied: Instant::now(),
            events: Vec::new(),
        }
    }

    fn start(&mut self) -> Result<()> {
        // First, since on a large Redis it takes longer than a lease lasts.
        let found = self.server.discover()?;
        match self.renew_leases() {
            Err(error) if error.is_reply("NOPERM") => {
                tracing::warn!(
                    "recovery after a restart is off, since the source's Redis refuses pfpipe's keys: {error}"
                );
                self.stores = false;
            }
            outcome => outcome?,
        }
        let streams = self.server.start_group(&found, &mut self.events)?;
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

    fn follow_streams(&mut self, found: Found) {
        let known = self.streams.clone().unwrap_or_default();
        let gone: Vec<_> = known.difference(&found).cloned().collect();
        let new: Vec<_> = found.difference(&known).cloned().collect();
        if !gone.is_empty() {
            self.events.push(Event::Deleted(shares(&gone).chain(wholes(&gone)).collect()));
            self.receipts.lock().retain(|stream, _| found.contains(stream));
            if self.keeps && self.stores {
                self.server.drop_commits(&gone, &mut self.events);
            }
        }
        if !new.is_empty() {
            self.assign(&new);
        }
        self.streams = Some(found);
    }

    fn discover(&mut self) -> Result<()> {
        let Some(found) = self.discovery.keep_up(&self.server)? else { return Ok(()) };
        if matches!(self.server.config().names, Names::Pattern(_)) {
            self.follow_streams(found);
        }
        let streams = self.known_streams();
        if self.keeps && self.stores && self.tidied.elapsed() > pace(streams.len()) {
            self.tidied = Instant::now();
            self.remove_dead_consumers(&streams)?;
        }
        Ok(())
    }

    fn known_streams(&self) -> Vec<Arc<str>> {
        self.streams.iter().flatten().cloned().collect()
    }

    /// A name stays in the group for as long as entries are pending under it.
    fn remove_dead_consumers(&mut self, streams: &[Arc<str>]) -> Result<()> {
        let server = &self.server;
        let claim_after = server.config().claim_after.as_millis() as u64;
        let mut are_dead = HashMap::new();
        let mut is_dead = |name: &String| match are_dead.entry(name.clone()) {
            Entry::Occupied(known) => Ok::<_, Error>(*known.get()),
            Entry::Vacant(place) => {
                Ok(*place.insert(name != server.consumer() && server.holder(&alive(name))?.is_none()))
            }
        };
        let (mut removals, mut retired) = (Vec::new(), Vec::new());
        for ((stream, consumers), stored) in
            streams.iter().zip(server.consumers(streams)?).zip(server.all_commits(streams)?)
        {
            for (name, pending, idle) in consumers {
                if pending == 0 && idle >= claim_after && is_dead(&name)? {
                    removals
                        .push((Arc::clone(stream), server.on_group("XGROUP DELCONSUMER", stream).arg(name).clone()));
                }
            }
            // The commits of 0.1.0's consumers have served once the group's own names its markers.
            let mut commits = stored.commits;
            if commits.remove(GROUP_COMMIT).is_some_and(|commit| !commit.markers.is_empty()) {
                for (name, commit) in commits {
                    if name == server.consumer() || is_dead(&name)? {
                        let delete = redis::cmd("HDEL").arg(server.key("commits", stream)).arg(&name).clone();
                        removals.push((Arc::clone(stream), delete));
                        retired.push(server.marker_name(&name, stream, &commit));
                    }
                }
            }
        }
        server.query_each::<Value>(removals.into_iter())?.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        self.events.extend((!retired.is_empty()).then_some(Event::Retired(retired)));
        Ok(())
    }

    fn stored(&self, streams: &[Arc<str>]) -> Result<Vec<Stored>> {
        if self.stores {
            self.server.all_commits(streams)
        } else {
            Ok(streams.iter().map(|_| Stored::default()).collect())
        }
    }

    fn claim_one(&self, partition: &Partition, state: &State, stored: &Stored) -> Claim {
        let stream = partition.name();
        let unacknowledged = state.resolve(&Bound::GroupOffsets);
        let commit = stored.commits.get(GROUP_COMMIT).cloned();
        let mut claim = Claim {
            duty: Duty::Share,
            committed: commit.clone().map_or(Committed::Nothing, Committed::Ours),
            startup: unacknowledged,
            until: self.server.end(state),
            extent: extent(partition, state, commit.as_ref()),
            marker: None,
            since: None,
        };
        let (Partition::Stream(_), Some(group)) = (partition, &state.group) else { return claim };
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
        claim
    }

    /// The outcome for each stream.
    fn acknowledge(&self, counted: &[(Arc<str>, u64)]) -> Result<Vec<Result<()>>> {
        let due = |(stream, counted): &(Arc<str>, u64)| {
            let ids = |all: &Unacknowledged| {
                all.ids.iter().take(counted.saturating_sub(all.acknowledged) as usize).copied().collect()
            };
            self.receipts.lock().get(stream).map_or_else(Vec::<Offset>::new, ids)
        };
        let due: Vec<_> = counted.iter().map(due).collect();
        let acks = counted.iter().zip(&due).flat_map(|((stream, _), ids)| {
            ids.chunks(IDS_PER_ACK).map(|ids| {
                let mut command = self.server.on_group("XACK", stream);
                ids.iter().for_each(|id| _ = command.arg(show_id(*id)));
                (Arc::clone(stream), command)
            })
        });
        let mut answers = self.server.query_each::<u64>(acks)?.into_iter();
        let outcome = |((stream, _), ids): (&(Arc<str>, u64), &Vec<Offset>)| {
            let own: Vec<_> = answers.by_ref().take(ids.len().div_ceil(IDS_PER_ACK)).collect();
            own.into_iter().try_for_each(|answer| answer.map(drop))?;
            if let Some(all) = self.receipts.lock().get_mut(stream) {
                all.ids.drain(..ids.len().min(all.ids.len()));
                all.acknowledged += ids.len() as u64;
            }
            Ok(())
        };
        Ok(counted.iter().zip(&due).map(outcome).collect())
    }

    /// Where someone else made a group, its origin must be known before any entry is acknowledged.
    fn store_origins(&self, streams: &[Arc<str>], states: &[State], stored: &mut [Stored]) -> Result<()> {
        let mut stores = Vec::new();
        for ((stream, state), stored) in streams.iter().zip(states).zip(stored).filter(|_| self.stores) {
            if let Entry::Vacant(place) = stored.commits.entry(GROUP_COMMIT.into()) {
                let first = place.insert(Commit::starting_at(state.resolve(&Bound::GroupOffsets), fastrand::u32(..)));
                stores.push((Arc::clone(stream), self.server.store(stream, first)));
            }
        }
        self.server
            .query_each::<Value>(stores.into_iter())?
            .into_iter()
            .try_for_each(|outcome| unless_full(outcome).map(drop))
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
            if self.server.opening().mode.is_bounded() { Ok(()) } else { self.discover() }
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
        self.store_origins(&streams, &states, &mut stored)?;
        for partition in partitions {
            let Ok(place) = streams.binary_search_by(|stream| (**stream).cmp(partition.name())) else {
                if self.server.opening().mode.is_bounded() {
                    return Err(Error::runtime(format!("the {partition} was deleted before the run had read it")));
                }
                continue;
            };
            claims.each.push((partition.clone(), self.claim_one(partition, &states[place], &stored[place])));
        }
        Ok(claims)
    }

    fn measure(&mut self, partitions: &[Partition]) -> Result<Partial<(Partition, Extent)>> {
        let streams = streams_of(partitions.iter());
        let states = self.server.sample(&streams)?;
        let mut keeps = partitions.iter().any(|partition| matches!(partition, Partition::Stream(_)));
        let mut commits = Vec::new();
        for streams in streams.chunks(COMMITS_AT_ONCE).filter(|_| keeps) {
            commits.extend(self.stored(streams)?.into_iter().map(|mut stored| stored.commits.remove(GROUP_COMMIT)));
        }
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
            let commit = commits.get(place).and_then(Option::as_ref);
            extents.each.push((partition.clone(), extent(partition, &states[place], commit)));
        }
        Ok(extents)
    }

    fn keeper(&self) -> Option<Witness> {
        self.witness.clone()
    }

    fn list(&mut self, young_since: i64) -> Result<Vec<Listing>> {
        self.server.list(&self.known_streams(), young_since)
    }

    fn commit(&mut self, commits: &[(Partition, Commit)], seen: Option<&Witness>) -> Result<Partial<Partition>> {
        let published = if self.stores { self.keeper.witness(&self.server)? } else { None };
        let may_acknowledge = published.is_none() || published.as_ref() == seen;
        let kept = streams_of(commits.iter().map(|(one, _)| one).filter(|one| matches!(one, Partition::Stream(_))));
        let stored = self.stored(&kept)?;
        let mut accepted = Partial::default();
        let (mut acknowledged, mut stores) = (Vec::new(), Vec::new());
        for (partition, commit) in commits {
            let stream: Arc<str> = partition.name().into();
            let stored = kept.binary_search(&stream).ok().map(|place| &stored[place]);
            let generation = stored.and_then(|stored| stored.commits.get(GROUP_COMMIT)).map(|stored| stored.generation);
            match partition {
                Partition::Share(_) if may_acknowledge => {
                    acknowledged.push((stream, commit.position.entries.unwrap_or(0)))
                }
                // The next measure brings the new keeper's witness, and the next checkpoint looks for it.
                Partition::Share(_) => {}
                _ if !self.stores => accepted.each.push(partition.clone()),
                // The group has been made again, which the next measure shows.
                _ if generation.is_some_and(|generation| generation != commit.generation) => {}
                _ => stores.push((Arc::clone(&stream), self.server.store(&stream, commit).arg(SHARED).arg(1).clone())),
            }
        }
        for ((stream, _), outcome) in stores.iter().zip(self.server.query_each::<Value>(stores.iter().cloned())?) {
            accepted.push(unless_full(outcome).map(|_| Partition::Stream(Arc::clone(stream))))?;
        }
        for ((stream, _), outcome) in acknowledged.iter().zip(self.acknowledge(&acknowledged)?) {
            accepted.push(outcome.map(|()| Partition::Share(Arc::clone(stream))))?;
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
