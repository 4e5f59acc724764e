//! The union of some keys, whether they are sketches or sets.

use std::hash::BuildHasher;

use crate::runtime::hash::hash;
use crate::store::hyperloglog::{REGISTERS, Union};

/// It stays a set, and so exact, until a sketch is added.
#[derive(Clone)]
pub enum Tally {
    Set(Members),
    Sketch(Union),
}

/// A digest stands for each member, so that memory does not go by their length. Its low half is Redis's own hash.
/// Two of a billion members have the same one less than once in 10^20 times.
#[derive(Clone, Default)]
pub struct Members {
    digests: Vec<u128>,
    /// So many of the first are in order, with no repeats.
    settled: usize,
}

impl Members {
    fn push(&mut self, digest: u128) {
        if self.digests.len() == self.digests.capacity() {
            if self.digests.len() > self.settled + self.settled / 2 + 4096 {
                self.settle();
            }
            self.digests.reserve_exact(self.digests.len() / 8 + 16);
        }
        self.digests.push(digest);
    }

    pub fn settle(&mut self) -> &[u128] {
        if self.settled < self.digests.len() {
            self.digests.sort_unstable();
            self.digests.dedup();
            self.settled = self.digests.len();
        }
        &self.digests
    }
}

impl Default for Tally {
    fn default() -> Self {
        Self::Set(Members::default())
    }
}

impl Tally {
    pub fn add_member(&mut self, member: &[u8]) {
        let second = foldhash::quality::FixedState::default().hash_one(member);
        self.add_digest(u128::from(second) << 64 | u128::from(hash(member)));
    }

    fn add_digest(&mut self, digest: u128) {
        match self {
            Self::Set(members) => members.push(digest),
            Self::Sketch(union) => union.add_hash(digest as u64),
        }
    }

    /// Makes it a sketch, if it is not one yet.
    pub fn sketch(&mut self) -> &mut Union {
        match self {
            Self::Sketch(union) => union,
            Self::Set(members) => {
                let mut union = Union::default();
                members.digests.iter().for_each(|digest| union.add_hash(*digest as u64));
                *self = Self::Sketch(union);
                self.sketch()
            }
        }
    }

    pub fn merge(&mut self, other: &Tally) {
        match other {
            Self::Set(members) => members.digests.iter().for_each(|digest| self.add_digest(*digest)),
            Self::Sketch(union) => self.sketch().merge(union),
        }
    }

    /// The same, with no copy where this one is empty.
    pub fn absorb(&mut self, other: Tally) {
        match self {
            Self::Set(members) if members.digests.is_empty() => *self = other,
            _ => self.merge(&other),
        }
    }

    pub fn count(&mut self) -> u64 {
        match self {
            Self::Set(members) => members.settle().len() as u64,
            Self::Sketch(union) => union.count(),
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Set(_))
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Set(members) => members.digests.capacity() * size_of::<u128>(),
            Self::Sketch(_) => REGISTERS,
        }
    }
}
