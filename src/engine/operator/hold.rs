//! `sort`, `distinct` and `limit`, which keep records as they are until their input ends.

use std::ops::Range;
use std::sync::Arc;

use super::keys::Keys;
use super::stage::{State, Stateful};
use crate::record::value::ordering::{self, Direction};
use crate::record::value::{Fault, Record};

/// Each names the slots that it looks at.
#[derive(Debug, Clone)]
pub enum Hold {
    Sort(Vec<(usize, Direction)>),
    Distinct(usize),
    /// The places to keep, from 0.
    Limit(Range<u64>),
}

impl Stateful for Hold {
    fn start(self: Arc<Self>) -> Box<dyn State> {
        Box::new(Held { rule: self, bytes: Vec::new(), records: Vec::new(), seen: Keys::default(), arrived: 0 })
    }
}

struct Held {
    rule: Arc<Hold>,
    /// Each record's sort key, and then the record.
    bytes: Vec<u8>,
    records: Vec<SortRow>,
    seen: Keys,
    arrived: u64,
}

struct SortRow {
    /// The sort key's first bytes, which settle most comparisons without a look elsewhere in memory.
    prefix: u128,
    order: u64,
    start: usize,
    key_length: u32,
    length: u32,
}

impl State for Held {
    fn feed<'a>(&mut self, record: &Record<'a>, order: u64, packed: &[u8]) -> Result<(), Fault> {
        let start = self.bytes.len();
        self.arrived += 1;
        match &*self.rule {
            Hold::Sort(keys) => {
                keys.iter().for_each(|(slot, direction)| {
                    ordering::sort_key(record.slots[*slot], *direction, record.cx, &mut self.bytes)
                });
            }
            Hold::Distinct(slot)
                if !self.seen.insert(|key| ordering::identify(record.slots[*slot], record.cx, key)).1 =>
            {
                return Ok(());
            }
            Hold::Limit(wanted) if !wanted.contains(&(self.arrived - 1)) => return Ok(()),
            _ => {}
        }
        let key = &self.bytes[start..];
        let prefix = u128::from_be_bytes(std::array::from_fn(|place| key.get(place).copied().unwrap_or(0)));
        self.records.push(SortRow { prefix, order, start, key_length: key.len() as u32, length: packed.len() as u32 });
        self.bytes.extend_from_slice(packed);
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.bytes.len() + self.records.len() * size_of::<SortRow>() + self.seen.bytes()
    }

    fn is_satisfied(&self) -> bool {
        matches!(&*self.rule, Hold::Limit(wanted) if self.arrived >= wanted.end)
    }

    fn close(self: Box<Self>, emit: &mut dyn FnMut(u64, &[u8])) {
        let Self { rule, bytes, mut records, .. } = *self;
        if let Hold::Sort(_) = *rule {
            let key = |entry: &SortRow| &bytes[entry.start..][..entry.key_length as usize];
            records.sort_unstable_by(|a, b| {
                a.prefix.cmp(&b.prefix).then_with(|| key(a).cmp(key(b))).then(a.order.cmp(&b.order))
            });
        }
        for entry in records {
            emit(entry.order, &bytes[entry.start + entry.key_length as usize..][..entry.length as usize]);
        }
    }
}
