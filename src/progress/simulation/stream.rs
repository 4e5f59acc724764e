//! The consumer group of some shared streams, with the keeper's leases.

use std::collections::BTreeMap;

use super::log::Log;
use super::scenario::log_of;
use crate::progress::{Claim, Commit, Committed, Duty, Extent, Offset, Partition, Position, Witness};

pub struct Stream {
    pub delivered: usize,
    /// Each entry with its consumer, or none where that one is gone and anyone may claim it.
    pub pending: BTreeMap<usize, Option<usize>>,
    pub commit: Commit,
}

pub struct Group {
    pub streams: Vec<Stream>,
    pub office: Option<usize>,
    pub witness: Option<Witness>,
}

/// What one consumer believes.
#[derive(Default)]
pub struct Consumer {
    pub is_keeper: bool,
    pub published: Option<Witness>,
    /// For each stream, the entries that its present read has taken, and how many of them it has acknowledged.
    pub receipts: BTreeMap<usize, (Vec<usize>, usize)>,
}

impl Stream {
    pub fn unacknowledged(&self) -> usize {
        self.pending.keys().next().copied().unwrap_or(self.delivered)
    }

    /// What is pending under the consumer or a dead one comes before what is new.
    pub fn give(&mut self, consumer: usize, taken: &[usize], log: &Log) -> Option<usize> {
        let is_due = |(entry, owner): &(&usize, &Option<usize>)| {
            owner.is_none_or(|owner| owner == consumer) && !taken.contains(entry)
        };
        let entry = match self.pending.iter().find(is_due) {
            Some((entry, _)) => *entry,
            None if self.delivered < log.end() => self.delivered,
            None => return None,
        };
        self.delivered = self.delivered.max(entry + 1);
        self.pending.insert(entry, Some(consumer));
        Some(entry)
    }
}

impl Group {
    pub fn new(streams: usize) -> Self {
        let start = Position { entries: Some(0), ..Position::default() };
        let stream = |_| Stream { delivered: 0, pending: BTreeMap::new(), commit: Commit::starting_at(start, 0) };
        Self { streams: (0..streams).map(stream).collect(), office: None, witness: None }
    }

    pub fn expel(&mut self, consumer: usize) {
        for owner in self.streams.iter_mut().flat_map(|stream| stream.pending.values_mut()) {
            *owner = owner.filter(|owner| *owner != consumer);
        }
        if self.office == Some(consumer) {
            (self.office, self.witness) = (None, None);
        }
    }

    /// False where the consumer is not, or no longer, the keeper.
    pub fn publish(&mut self, consumer: &mut Consumer, witness: &Witness) -> bool {
        if consumer.is_keeper && consumer.published.as_ref() != Some(witness) {
            consumer.published = Some(witness.clone());
            self.witness = Some(witness.clone());
        }
        self.confirm(consumer)
    }

    pub fn confirm(&self, consumer: &mut Consumer) -> bool {
        consumer.is_keeper &= consumer.published.is_some() && consumer.published == self.witness;
        consumer.is_keeper
    }

    pub fn extent(&self, partition: &Partition, log: &Log) -> Extent {
        let unacknowledged = log.position(self.streams[log_of(partition)].unacknowledged());
        Extent { unacknowledged: Some(unacknowledged), ..log.extent() }
    }

    pub fn claim(&self, partition: &Partition, log: &Log) -> Claim {
        let stream = &self.streams[log_of(partition)];
        let keep = Duty::Keep { frontier: stream.delivered as Offset, consumers: Vec::new() };
        let is_share = matches!(partition, Partition::Share(_));
        Claim {
            duty: if is_share { Duty::Share } else { keep },
            committed: Committed::Ours(stream.commit.clone()),
            startup: log.position(stream.unacknowledged()),
            until: None,
            extent: self.extent(partition, log),
            marker: (!is_share).then(|| partition.name().into()),
            since: None,
        }
    }

    pub fn commit(&mut self, consumer: &mut Consumer, to: &Partition, commit: Commit, seen: &Option<Witness>) -> bool {
        let stream = &mut self.streams[log_of(to)];
        if !matches!(to, Partition::Share(_)) {
            stream.commit = commit;
            return true;
        }
        if self.witness.is_some() && self.witness != *seen {
            return false;
        }
        let (taken, acknowledged) = consumer.receipts.entry(log_of(to)).or_default();
        while (*acknowledged as u64) < commit.position.entries.unwrap_or(0) {
            stream.pending.remove(&taken[*acknowledged]);
            *acknowledged += 1;
        }
        true
    }

    pub fn has_committed(&self, logs: &[Log]) -> bool {
        let is_done = |(stream, log): (&Stream, &Log)| {
            stream.unacknowledged() == log.end() && stream.commit.position.offset == log.end() as Offset
        };
        self.witness.is_some() && self.streams.iter().zip(logs).all(is_done)
    }
}
