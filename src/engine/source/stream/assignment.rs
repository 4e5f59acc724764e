//! Which streams this process reads: it takes and gives up leases to reach its quota, and tells the job of each change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::groups::Stored;
use super::leases::{Leases, Role};
use super::server::{Server, StreamInfo, unless_full};
use crate::progress::{Event, Offset, Partition, Position};
use crate::runtime::error::{Error, Result};

/// Of each stream, when a look for free ones finds none.
const LOOK_COST: Duration = Duration::from_micros(200);

pub struct Assignment {
    /// None where the run commits nothing, or may not use pfpipe's keys. It then reads every stream.
    pub leases: Option<Leases>,
    is_bounded: bool,
    held: BTreeMap<Arc<str>, Leased>,
    /// Given back by the job, and still leased.
    released: Vec<Arc<str>>,
    has_told: bool,
    next_look: Instant,
    /// For the next `poll`.
    pub events: Vec<Event>,
}

#[derive(Default)]
struct Leased {
    /// The job has been asked to give it back.
    is_draining: bool,
    /// Where this replica found the group or last put it. None before the stream is claimed.
    group_at: Option<Box<Position>>,
    /// Where a commit whose reply was lost may have put it.
    perhaps_at: Option<Offset>,
}

fn partitions<'s>(streams: impl IntoIterator<Item = &'s Arc<str>>) -> Vec<Partition> {
    streams.into_iter().cloned().map(Partition::Stream).collect()
}

impl Assignment {
    pub fn new(leases: Option<Leases>, is_bounded: bool) -> Self {
        let (held, next_look) = (BTreeMap::new(), Instant::now());
        Self { leases, is_bounded, held, released: Vec::new(), has_told: false, next_look, events: Vec::new() }
    }

    pub fn has(&self, stream: &str) -> bool {
        self.held.contains_key(stream)
    }

    pub fn has_begun(&self) -> bool {
        self.has_told
    }

    /// Moves towards this replica's quota of `all`.
    pub fn rebalance(&mut self, server: &Server, all: &BTreeSet<Arc<str>>) -> Result<()> {
        self.give_up_released(server)?;
        let kept =
            Vec::from_iter(self.held.iter().filter(|(_, held)| !held.is_draining).map(|(one, _)| Arc::clone(one)));
        let quota = self.leases.as_ref().map_or(all.len(), |leases| leases.quota(all.len(), kept.len()));
        let mut taken = Vec::new();
        if let Some(extra @ [_, ..]) = kept.get(quota..) {
            extra.iter().for_each(|stream| self.held.entry(Arc::clone(stream)).or_default().is_draining = true);
            self.events.push(Event::Revoked(partitions(extra)));
        } else if kept.len() < quota {
            taken = self.take(server, all, quota - kept.len())?;
        }
        self.held.extend(taken.iter().map(|stream| (Arc::clone(stream), Leased::default())));
        // A bounded run that is given nothing has counted all that there is.
        let may_begin = !self.is_bounded || self.held.len() == all.len();
        if !taken.is_empty() || !self.has_told && may_begin {
            self.has_told = true;
            self.events.push(Event::Assigned(partitions(&taken)));
        }
        Ok(())
    }

    fn take(&mut self, server: &Server, all: &BTreeSet<Arc<str>>, most: usize) -> Result<Vec<Arc<str>>> {
        let others = Vec::from_iter(all.iter().filter(|stream| !self.has(stream)).cloned());
        let Some(leases) = &self.leases else { return Ok(others) };
        if Instant::now() < self.next_look {
            return Ok(Vec::new());
        }
        let (needs_all, mut free) = (leases.role() != Role::Sharing, leases.free_among(server, &others)?);
        if needs_all && free.len() < others.len() {
            free.clear();
        }
        // So that replicas which look at the same moment take different ones.
        let ((place, members), count) = (leases.place(), free.len());
        free.rotate_left(count * place / members);
        free.truncate(most);
        let taken = leases.take(server, free)?;
        if taken.is_empty() {
            self.next_look = Instant::now() + LOOK_COST * others.len() as u32;
        }
        if needs_all && taken.len() < others.len() {
            self.released.extend(taken);
            self.lose(&others)?;
            return Ok(Vec::new());
        }
        Ok(taken)
    }

    pub fn release(&mut self, server: &Server, partitions: &[Partition]) -> Result<()> {
        for partition in partitions {
            // One that was lost meanwhile may have been taken anew.
            if self.held.get(partition.name()).is_some_and(|held| held.is_draining) {
                self.released.extend(self.held.remove_entry(partition.name()).map(|(stream, _)| stream));
            }
        }
        self.give_up_released(server)
    }

    fn give_up_released(&mut self, server: &Server) -> Result<()> {
        if let Some(leases) = self.leases.as_ref().filter(|_| !self.released.is_empty()) {
            leases.give_up(server, &self.released)?;
        }
        self.released.clear();
        Ok(())
    }

    /// Lets go of those that another replica has taken over, and leases anew any that nobody has.
    pub fn confirm(&mut self, server: &Server, streams: &[Arc<str>], stored: &[Stored]) -> Result<()> {
        let Some(leases) = &self.leases else { return Ok(()) };
        let are_taken = leases.are_others(server, stored.iter().map(|stored| stored.holder.as_ref()))?;
        let (mut taken, mut unleased) = (Vec::new(), Vec::new());
        for ((stream, stored), is_taken) in streams.iter().zip(stored).zip(are_taken) {
            if is_taken {
                taken.push(Arc::clone(stream));
            } else if stored.holder.as_deref() != Some(leases.name()) {
                unleased.push(Arc::clone(stream));
            }
        }
        unless_full(server.set_holder(&unleased, Some(leases.name())))?;
        self.lose(&taken)
    }

    /// Another replica has their leases. A job that needs all the streams then has no use for the rest.
    fn lose(&mut self, streams: &[Arc<str>]) -> Result<()> {
        if streams.is_empty() || self.held.is_empty() {
            return Ok(());
        }
        if self.is_bounded {
            return Err(Error::runtime("another replica has taken over the streams"));
        }
        let needs_all = self.leases.as_ref().is_some_and(|leases| leases.role() != Role::Sharing);
        let lost = if needs_all { self.held.keys().cloned().collect() } else { streams.to_vec() };
        lost.iter().for_each(|stream| _ = self.held.remove(stream));
        self.events.push(Event::Lost(partitions(&lost)));
        self.released.extend(lost);
        Ok(())
    }

    /// Gives those that this replica had.
    pub fn forget_deleted(&mut self, all: &BTreeSet<Arc<str>>) -> Vec<Arc<str>> {
        let gone =
            Vec::from_iter(self.held.extract_if(.., |stream, _| !all.contains(stream)).map(|(stream, _)| stream));
        self.events.extend((!gone.is_empty()).then(|| Event::Deleted(partitions(&gone))));
        gone
    }

    pub fn note_group_at(&mut self, stream: &str, position: Position) {
        if let Some(held) = self.held.get_mut(stream) {
            (held.group_at, held.perhaps_at) = (Some(position.into()), None);
        }
    }

    pub fn note_commit_sent(&mut self, stream: &str, offset: Offset) {
        if let Some(held) = self.held.get_mut(stream) {
            held.perhaps_at = Some(offset);
        }
    }

    /// Where an operator, or a replica that had lost the lease, has moved the group, the job starts again from there.
    /// True if so.
    pub fn follow_move(&mut self, stream: &Arc<str>, info: &StreamInfo) -> bool {
        let Some((held, group)) = self.held.get_mut(stream).zip(info.group.as_ref()) else { return false };
        let Some(expected) = held.group_at.as_deref().copied().filter(|_| !self.is_bounded && !held.is_draining) else {
            return false;
        };
        let is_in_place = group.next == expected.offset || held.perhaps_at == Some(group.next);
        // The job must keep its position to tell what went with a rollback, and what consumers take it reads anyway.
        let is_rolled_back = expected.entries.is_some_and(|counted| info.added < counted);
        if is_in_place || is_rolled_back || group.consumers > 0 {
            return false;
        }
        *held = Leased::default();
        self.events.extend([Event::Lost(partitions([stream])), Event::Assigned(partitions([stream]))]);
        true
    }
}
