//! Names, keys and ids are a few bytes long, and calling `memcmp` for them costs more than the work.

#[inline(always)]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    /// The two may overlap.
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => same_ends::<2>(a, b),
            4..8 => same_ends::<4>(a, b),
            8..=16 => same_ends::<8>(a, b),
            17..=32 => same_ends::<16>(a, b),
            _ => a == b,
        }
}
