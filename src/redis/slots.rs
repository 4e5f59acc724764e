//! Redis Cluster's hash slots.

use std::sync::OnceLock;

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

#[cfg(test)]
mod tests {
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
}
