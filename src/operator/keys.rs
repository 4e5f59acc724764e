//! A set of byte strings, numbered in the order they came, with no allocation for each.

use std::hash::BuildHasher;

use hashbrown::HashTable;

#[derive(Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Each key's number, and enough of its hash to grow the table without reading the keys again.
    table: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Keys {
    /// The number of the key that `write` appends, and whether it is new.
    pub fn insert(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> (usize, bool) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let (key, ends) = (&self.bytes[start..], &self.ends);
        let hash = self.hasher.hash_one(key) as u32;
        let key_of = |number: usize| &self.bytes[number.checked_sub(1).map_or(0, |before| ends[before])..ends[number]];
        if let Some((number, _)) =
            self.table.find(spread(hash), |(number, known)| *known == hash && key_of(*number as usize) == key)
        {
            self.bytes.truncate(start);
            return (*number as usize, false);
        }
        self.table.insert_unique(spread(hash), (self.ends.len() as u32, hash), |(_, hash)| spread(*hash));
        self.ends.push(self.bytes.len());
        (self.ends.len() - 1, true)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len() + self.ends.len() * size_of::<usize>() + self.table.allocation_size()
    }
}
