//! Decides how far each lane may be committed.
//!
//! Batches finish in any order; the commit point moves only across the unbroken run of finished ones, in the order
//! they were read. A batch is finished when every ticket for it has been acknowledged. Dropping a ticket acknowledges
//! nothing, so the worst that a failure can cause is a replay, which `PFADD` absorbs.
//!
//! There is no I/O and no clock here.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::source::Position;

/// Held by whatever still holds a batch's records.
#[must_use = "a ticket that is dropped holds back the commit for good"]
pub struct Ticket(Arc<AtomicUsize>);

impl Ticket {
    pub fn share(&self) -> Self {
        self.0.fetch_add(1, Ordering::Relaxed);
        Self(Arc::clone(&self.0))
    }

    pub fn acknowledge(self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

struct Entry {
    holders: Arc<AtomicUsize>,
    positions: Vec<(usize, Position)>,
}

pub struct Ledger {
    open: VecDeque<Entry>,
    reached: Vec<Position>,
}

impl Ledger {
    pub fn new(starts: Vec<Position>) -> Self {
        Self { open: VecDeque::new(), reached: starts }
    }

    /// `positions` are where some lanes stand once this batch, and all before it, are finished.
    pub fn open(&mut self, positions: Vec<(usize, Position)>) -> Ticket {
        self.advance();
        let holders = Arc::new(AtomicUsize::new(1));
        self.open.push_back(Entry { holders: Arc::clone(&holders), positions });
        Ticket(holders)
    }

    /// The position of each lane that is safe to commit.
    pub fn reached(&mut self) -> &[Position] {
        self.advance();
        &self.reached
    }

    fn advance(&mut self) {
        while let Some(entry) = self.open.pop_front_if(|entry| entry.holders.load(Ordering::Acquire) == 0) {
            entry.positions.into_iter().for_each(|(lane, position)| self.reached[lane] = position);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANES: usize = 3;

    /// A batch as the test remembers it: its lane, first offset, and the tickets not yet acknowledged.
    struct Model {
        lane: usize,
        first: u128,
        unacknowledged: usize,
    }

    #[test]
    fn no_commit_passes_an_unacknowledged_record_whatever_the_order_of_replies() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let drops_tickets = seed % 2 == 0;
            let mut ledger = Ledger::new(vec![Position::default(); LANES]);
            let (mut next, mut committed) = ([0u128; LANES], [0u128; LANES]);
            let (mut batches, mut held) = (Vec::<Model>::new(), Vec::<(usize, Ticket)>::new());
            for _ in 0..200 {
                let chosen = random.usize(..held.len().max(1));
                match random.u8(..20) {
                    action if action < 6 || held.is_empty() => {
                        let lane = random.usize(..LANES);
                        batches.push(Model { lane, first: next[lane], unacknowledged: 1 });
                        next[lane] += random.u128(1..50);
                        held.push((batches.len() - 1, ledger.open(vec![(lane, Position::at(next[lane]))])));
                    }
                    6..9 => {
                        batches[held[chosen].0].unacknowledged += 1;
                        held.push((held[chosen].0, held[chosen].1.share()));
                    }
                    9 if drops_tickets => drop(held.swap_remove(chosen)),
                    _ => {
                        let (batch, ticket) = held.swap_remove(chosen);
                        batches[batch].unacknowledged -= 1;
                        ticket.acknowledge();
                    }
                }
                for (lane, position) in ledger.reached().iter().enumerate() {
                    let oldest = batches.iter().find(|batch| batch.lane == lane && batch.unacknowledged > 0);
                    assert!(position.offset <= oldest.map_or(next[lane], |batch| batch.first), "seed {seed}");
                    assert!(position.offset >= std::mem::replace(&mut committed[lane], position.offset), "seed {seed}");
                }
            }
            if !drops_tickets {
                held.into_iter().for_each(|(_, ticket)| ticket.acknowledge());
                assert_eq!(ledger.reached(), next.map(Position::at), "seed {seed}: all is committed in the end");
            }
        }
    }
}
