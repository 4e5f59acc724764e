//! Remembers how the last message spelt its names, since a topic's messages mostly list them in one order.
//!
//! Bytes that were scanned once mean the same again, so a match only saves time.

use std::cell::RefCell;

use wide::u8x16;

use crate::format::Fields;

const REMEMBERED: usize = 64;

/// From the start of a member to its value, as in `"user_id":`.
#[derive(Clone, Copy)]
pub struct Spelling {
    bytes: [u8; 16],
    pub length: usize,
    pub slot: Option<usize>,
}

pub struct Names {
    /// Of the fields that the slots belong to.
    identity: usize,
    spellings: [Spelling; REMEMBERED],
}

const UNKNOWN: [Spelling; REMEMBERED] = [Spelling { bytes: [0; 16], length: usize::MAX, slot: None }; REMEMBERED];

thread_local! {
    static NAMES: RefCell<Names> = const { RefCell::new(Names { identity: 0, spellings: UNKNOWN }) };
}

impl Names {
    /// Lends out this thread's.
    #[inline(always)]
    pub fn with<T>(fields: &Fields, scan: impl FnOnce(&mut Self) -> T) -> T {
        NAMES.with_borrow_mut(|names| {
            if names.identity != fields.identity() {
                *names = Self { identity: fields.identity(), spellings: UNKNOWN };
            }
            scan(names)
        })
    }

    #[inline(always)]
    pub fn recognize(&self, member: usize, text: &[u8]) -> Option<&Spelling> {
        let known = &self.spellings[member % REMEMBERED];
        let same = u8x16::from_array(*text.first_chunk()?).simd_eq(u8x16::from_array(known.bytes)).to_bitmask();
        (same.trailing_ones() as usize >= known.length).then_some(known)
    }

    /// One that is longer than the bytes kept is never recognized.
    #[inline(always)]
    pub fn remember(&mut self, member: usize, text: &[u8], length: usize, slot: Option<usize>) {
        if let Some(bytes) = text.first_chunk() {
            self.spellings[member % REMEMBERED] = Spelling { bytes: *bytes, length, slot };
        }
    }
}
