//! A Kafka consumer group: who owns each partition, and what is committed.

use super::log::Log;
use super::scenario::{Scenario, log_of};
use crate::progress::{Claim, ClaimRequest, Commit, Committed, Event, Offset, Partition, Position};

#[derive(Clone)]
pub struct Seat {
    pub committed: Committed,
    pub owner: Option<usize>,
    pub is_revoked: bool,
    /// Who is to have it.
    pub target: usize,
}

pub struct Group {
    pub seats: Vec<Seat>,
}

impl Group {
    pub fn new(partitions: usize) -> Self {
        Self {
            seats: vec![Seat { committed: Committed::Nothing, owner: None, is_revoked: false, target: 0 }; partitions],
        }
    }

    /// The cooperative protocol. A job with state has all its partitions or none.
    pub fn rebalance(&mut self, scenario: &Scenario, members: &[usize], member: usize) -> Vec<Event> {
        let is_all_or_none = scenario.windows.is_some();
        let may_assign = !is_all_or_none || self.seats.iter().all(|seat| seat.owner.is_none());
        let first_target = self.seats[0].target;
        let (mut assigned, mut revoked) = (Vec::new(), Vec::new());
        for (log, seat) in self.seats.iter_mut().enumerate() {
            let target = members[if is_all_or_none { first_target } else { seat.target } % members.len()];
            if seat.owner.is_none() && target == member && may_assign {
                *seat = Seat { owner: Some(member), is_revoked: false, ..seat.clone() };
                assigned.push(scenario.partition(log));
            } else if seat.owner == Some(member) && target != member && !seat.is_revoked {
                seat.is_revoked = true;
                revoked.push(scenario.partition(log));
            }
        }
        let revoked = (!revoked.is_empty()).then_some(Event::Revoked(revoked));
        revoked.into_iter().chain((!assigned.is_empty()).then_some(Event::Assigned(assigned))).collect()
    }

    /// The partitions that the member had.
    pub fn expel(&mut self, member: usize) -> Vec<usize> {
        let held: Vec<_> = (0..self.seats.len()).filter(|log| self.seats[*log].owner == Some(member)).collect();
        for log in &held {
            self.seats[*log].owner = None;
        }
        held
    }

    pub fn release(&mut self, member: usize, partition: &Partition) {
        let seat = &mut self.seats[log_of(partition)];
        if seat.owner == Some(member) && seat.is_revoked {
            seat.owner = None;
        }
    }

    pub fn claim(&self, request: &ClaimRequest, log: &Log, is_bounded: bool) -> Claim {
        let number = log_of(&request.partition);
        Claim {
            committed: self.seats[number].committed.clone(),
            startup: Position::at(log.first as Offset),
            until: is_bounded.then_some(log.end() as Offset),
            extent: log.extent(),
            is_compacted: !log.is_stream,
            marker: Some(number.to_string().into()),
            since: request.since.map(|time| log.first_since(time)),
        }
    }

    pub fn commit(&mut self, member: usize, partition: &Partition, commit: Commit) -> bool {
        let seat = &mut self.seats[log_of(partition)];
        if seat.owner == Some(member) {
            seat.committed = Committed::Ours(commit);
        }
        seat.owner == Some(member)
    }

    pub fn has_committed(&self, logs: &[Log]) -> bool {
        self.seats.iter().zip(logs).all(|(seat, log)| match &seat.committed {
            Committed::Ours(commit) => {
                seat.owner.is_some() && !seat.is_revoked && commit.position.fresh() == log.end() as Offset
            }
            _ => false,
        })
    }
}
