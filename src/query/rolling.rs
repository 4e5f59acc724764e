//! The union of a window that slides over a series of tallies, at a cost that does not go by the window's length.

use std::collections::VecDeque;

use super::tally::Tally;
use crate::store::hyperloglog::REGISTERS;

pub enum Window {
    /// A sketch can't forget, so the window is two stacks. Each of `older` is the union of itself and all that came
    /// after it in that stack, with the oldest on top.
    Sketches { older: Vec<Tally>, newer: Vec<Tally>, all_newer: Tally },
    /// Each member counts for the tally that it was last seen in.
    Sets { last_seen: foldhash::HashMap<u128, usize>, counts: VecDeque<u64>, dropped: usize },
}

impl Window {
    pub fn new(is_exact: bool) -> Self {
        match is_exact {
            true => Self::Sets { last_seen: Default::default(), counts: VecDeque::new(), dropped: 0 },
            false => Self::Sketches { older: Vec::new(), newer: Vec::new(), all_newer: Tally::default() },
        }
    }

    pub fn push(&mut self, tally: Tally) {
        match (self, tally) {
            (Self::Sketches { newer, all_newer, .. }, tally) => {
                all_newer.merge(&tally);
                newer.push(tally);
            }
            (Self::Sets { last_seen, counts, dropped }, Tally::Set(mut members)) => {
                let place = *dropped + counts.len();
                for digest in members.settle() {
                    if let Some(earlier) = last_seen.insert(*digest, place).and_then(|at| at.checked_sub(*dropped)) {
                        counts[earlier] -= 1;
                    }
                }
                counts.push_back(members.settle().len() as u64);
            }
            (Self::Sets { .. }, Tally::Sketch(_)) => unreachable!("an exact counter's keys are read as sets"),
        }
    }

    pub fn drop_oldest(&mut self) {
        match self {
            Self::Sketches { older, newer, all_newer } => {
                if older.is_empty() {
                    *all_newer = Tally::default();
                    while let Some(mut tally) = newer.pop() {
                        older.last().into_iter().for_each(|later| tally.merge(later));
                        older.push(tally);
                    }
                }
                older.pop();
            }
            Self::Sets { counts, dropped, .. } => *dropped += usize::from(counts.pop_front().is_some()),
        }
    }

    pub fn count(&mut self) -> u64 {
        match self {
            Self::Sketches { older, all_newer, .. } => {
                let mut all = older.last().cloned().unwrap_or_default();
                all.merge(all_newer);
                all.count()
            }
            Self::Sets { counts, .. } => counts.iter().sum(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Sketches { older, newer, .. } => (older.len() + newer.len()) * REGISTERS,
            Self::Sets { last_seen, .. } => last_seen.capacity() * 2 * size_of::<(u128, usize)>(),
        }
    }
}
