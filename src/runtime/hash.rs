//! The one hash: of a sketch's elements, and of everything that pfpipe stores a digest of.

/// MurmurHash64A with Redis's seed. Stored digests rely on it too, so it never changes.
#[inline]
pub fn hash(bytes: &[u8]) -> u64 {
    const M: u64 = 0xc6a4_a793_5bd1_e995;
    let stir = |word: u64| word ^ (word >> 47);
    let (words, tail) = bytes.as_chunks::<8>();
    let mut hash = 0xadc8_3b19 ^ (bytes.len() as u64).wrapping_mul(M);
    for word in words {
        hash = (hash ^ stir(u64::from_le_bytes(*word).wrapping_mul(M)).wrapping_mul(M)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte))).wrapping_mul(M);
    }
    stir(stir(hash).wrapping_mul(M))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_as_redis_does() {
        assert_eq!(hash(b""), 0xd8df_ea65_85bc_9732);
        assert_eq!(hash(b"a"), 0x53d2_470a_9b43_b1a7);
        assert_eq!(hash(b"user-123"), 0xd484_ebc9_366a_a539);
        assert_eq!(hash(b"hello world"), 0xa919_bc30_51f6_24b7);
    }
}
