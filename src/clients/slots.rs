//! Redis Cluster's hash slots.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

pub const SLOTS: u16 = 16_384;

/// Only the part between the first braces counts, if it is not empty.
pub fn slot_of(key: &[u8]) -> u16 {
    let tag = memchr::memchr(b'{', key).and_then(|open| {
        let rest = &key[open + 1..];
        memchr::memchr(b'}', rest).filter(|length| *length > 0).map(|length| &rest[..length])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

/// The least number whose digits, as a hash tag, put a key in `slot`. Stored keys rely on it.
pub fn tag_for(slot: u16) -> u32 {
    static FIRST_SLOTS: OnceLock<Vec<u32>> = OnceLock::new();
    let tags = FIRST_SLOTS.get_or_init(|| {
        let mut tags = vec![u32::MAX; SLOTS.into()];
        // Every slot has a tag below this.
        for tag in (0..110_000).rev() {
            tags[usize::from(slot_of(itoa::Buffer::new().format(tag).as_bytes()))] = tag;
        }
        tags
    });
    tags[usize::from(slot % SLOTS)]
}

/// A set of slots, as the first and last of each run, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots(Vec<(u16, u16)>);

impl Slots {
    pub fn all() -> Self {
        Self(vec![(0, SLOTS - 1)])
    }

    pub fn insert(&mut self, first: u16, last: u16) {
        self.0.push((first, last));
        self.0.sort_unstable();
        self.0.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1.saturating_add(1);
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
    }

    pub fn extend(&mut self, other: &Slots) {
        for (first, last) in &other.0 {
            self.insert(*first, *last);
        }
    }

    pub fn runs(&self) -> &[(u16, u16)] {
        &self.0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u16> + Clone {
        self.0.iter().flat_map(|(first, last)| *first..=*last)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, slot: u16) -> bool {
        let run = self.0.partition_point(|(_, last)| *last < slot);
        self.0.get(run).is_some_and(|(first, _)| *first <= slot)
    }

    pub fn without(&self, other: &Slots) -> Slots {
        let mut left = Vec::new();
        for &(mut first, last) in &self.0 {
            for &(cut_first, cut_last) in &other.0 {
                if cut_last < first || cut_first > last {
                    continue;
                }
                if cut_first > first {
                    left.push((first, cut_first - 1));
                }
                first = cut_last.saturating_add(1);
            }
            if first <= last {
                left.push((first, last));
            }
        }
        Self(left)
    }

    pub fn overlaps(&self, other: &Slots) -> bool {
        self.without(other) != *self
    }

    pub fn includes(&self, other: &Slots) -> bool {
        other.without(self).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"{user1000}.following"), slot_of(b"user1000"));
        assert_eq!(slot_of(b"foo{{bar}}zap"), slot_of(b"{bar"));
        assert_ne!(slot_of(b"foo{}{bar}"), slot_of(b"bar"));
    }

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(format!("pfpipe:{{{}}}:x", tag_for(slot)).as_bytes()) == slot));
    }

    #[test]
    fn a_set_of_slots_acts_as_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || {
            let (mut slots, mut plain) = (Slots::default(), BTreeSet::new());
            for _ in 0..random.u8(..5) {
                let first = random.u16(..30);
                let last = first + random.u16(..6);
                slots.insert(first, last);
                plain.extend(first..=last);
            }
            (slots, plain)
        };
        for _ in 0..2000 {
            let ((one, plain_one), (other, plain_other)) = (draw(), draw());
            assert!(one.without(&other).iter().eq(plain_one.difference(&plain_other).copied()));
            assert_eq!(one.overlaps(&other), !plain_one.is_disjoint(&plain_other));
            assert!((0..40).all(|slot| one.contains(slot) == plain_one.contains(&slot)));
        }
    }
}
