//! Streams with their leases and commits, and what one replica believes of them.
//!
//! Unlike Kafka, Redis does not fence a commit. A replica checks its lease, and may be frozen before it writes.

use std::collections::BTreeMap;

use super::log::Log;
use super::scenario::{Safeguard, log_of};
use super::schedule::World;
use crate::progress::{Claim, Commit, Committed, Event, Offset, Partition, Position};

const LEASE: i64 = 1500;

pub struct Streams {
    holders: Vec<Option<usize>>,
    commits: Vec<Commit>,
    /// When each replica's leases end.
    alive_until: BTreeMap<usize, i64>,
}

#[derive(Default)]
pub struct Lessee {
    held: BTreeMap<usize, Held>,
    has_told: bool,
    /// For the next poll.
    events: Vec<Event>,
}

#[derive(Default)]
struct Held {
    is_draining: bool,
    group_at: Option<Offset>,
}

impl Streams {
    pub fn new(streams: usize) -> Self {
        let start = Commit::starting_at(Position { entries: Some(0), ..Position::default() }, 0);
        Self { holders: vec![None; streams], commits: vec![start; streams], alive_until: BTreeMap::new() }
    }

    /// A replica that starts again has a new name, so its old leases are nobody's.
    pub fn expel(&mut self, member: usize) {
        self.alive_until.remove(&member);
        self.holders.iter_mut().for_each(|holder| *holder = holder.filter(|holder| *holder != member));
    }

    fn is_taken_from(&self, member: usize, log: usize, now: i64) -> bool {
        self.holders[log].is_some_and(|holder| holder != member && self.alive_until.get(&holder) > Some(&now))
    }

    pub fn has_committed(&self, logs: &[Log]) -> bool {
        self.holders.iter().all(Option::is_some)
            && self.commits.iter().zip(logs).all(|(commit, log)| commit.position.fresh() == log.end() as Offset)
    }
}

impl Lessee {
    pub fn poll(&mut self, member: usize, world: &mut World) -> Vec<Event> {
        let (now, count, needs_all) = (world.now, world.logs.len(), world.scenario.windows.is_some());
        world.streams.alive_until.insert(member, now + LEASE);
        let alive =
            Vec::from_iter(world.streams.alive_until.iter().filter(|(_, end)| **end > now).map(|(one, _)| *one));
        let place = alive.iter().position(|other| *other == member).unwrap();
        let kept = Vec::from_iter(self.held.iter().filter(|(_, held)| !held.is_draining).map(|(log, _)| *log));
        let quota = match needs_all {
            true => count * usize::from(place == 0 || !kept.is_empty()),
            false => count / alive.len() + usize::from(place < count % alive.len()),
        };
        if let Some(extra @ [_, ..]) = kept.get(quota..) {
            extra.iter().for_each(|log| self.held.get_mut(log).unwrap().is_draining = true);
            self.events.push(Event::Revoked(extra.iter().map(|log| world.scenario.partition(*log)).collect()));
        }
        let is_free = |log: &usize| !self.held.contains_key(log) && !world.streams.is_taken_from(member, *log, now);
        let mut taken = Vec::from_iter((0..count).filter(is_free).take(quota.saturating_sub(kept.len())));
        if needs_all && taken.len() + kept.len() < count {
            taken.clear();
        }
        for log in &taken {
            world.streams.holders[*log] = Some(member);
            self.held.insert(*log, Held::default());
        }
        if !std::mem::replace(&mut self.has_told, true) || !taken.is_empty() {
            self.events.push(Event::Assigned(taken.iter().map(|log| world.scenario.partition(*log)).collect()));
        }
        std::mem::take(&mut self.events)
    }

    pub fn release(&mut self, member: usize, partition: &Partition, world: &mut World) {
        let log = log_of(partition);
        if self.held.get(&log).is_some_and(|held| held.is_draining) {
            self.give_up(member, log, world);
        }
    }

    fn give_up(&mut self, member: usize, log: usize, world: &mut World) {
        self.held.remove(&log);
        world.streams.holders[log].take_if(|holder| *holder == member);
    }

    /// False where the stream is no longer this replica's.
    fn check_lease(&mut self, member: usize, log: usize, world: &mut World) -> bool {
        if self.held.contains_key(&log) && world.streams.is_taken_from(member, log, world.now) {
            let lost = if world.scenario.windows.is_some() { self.held.keys().copied().collect() } else { vec![log] };
            lost.iter().for_each(|log| self.give_up(member, *log, world));
            self.events.push(Event::Lost(lost.iter().map(|log| world.scenario.partition(*log)).collect()));
        }
        if self.held.contains_key(&log) {
            world.streams.holders[log] = Some(member);
        }
        self.held.contains_key(&log)
    }

    /// Before a measure or a commit. False also where another replica's late commit has moved the group.
    pub fn check(&mut self, member: usize, partition: &Partition, world: &mut World) -> bool {
        let log = log_of(partition);
        if !self.check_lease(member, log, world) {
            return false;
        }
        let (held, at) = (self.held.get_mut(&log).unwrap(), world.streams.commits[log].position.offset);
        let has_moved = !held.is_draining && held.group_at.is_some_and(|expected| expected != at);
        if has_moved && world.has(Safeguard::FollowMovedGroup) {
            *held = Held::default();
            self.events.extend([Event::Lost(vec![partition.clone()]), Event::Assigned(vec![partition.clone()])]);
            return false;
        }
        true
    }

    pub fn claim(&mut self, member: usize, partition: &Partition, world: &mut World) -> Option<Claim> {
        let number = Some(log_of(partition)).filter(|log| self.check_lease(member, *log, world))?;
        let (commit, log) = (world.streams.commits[number].clone(), &world.logs[number]);
        self.held.get_mut(&number)?.group_at = Some(commit.position.offset);
        Some(Claim {
            startup: log.position(log.first),
            until: None,
            extent: log.extent(),
            is_compacted: false,
            marker: Some(partition.name().into()),
            since: Some(commit.position.offset),
            committed: Committed::Ours(commit),
        })
    }

    /// Whoever has the lease by now.
    pub fn commit(&mut self, partition: &Partition, commit: Commit, world: &mut World) {
        let log = log_of(partition);
        self.held.entry(log).and_modify(|held| held.group_at = Some(commit.position.offset));
        world.streams.commits[log] = commit;
    }
}
