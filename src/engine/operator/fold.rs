//! Reduces each group of records to a few values. `groupby`, `aggregate`, `count` and SQL's `GROUP BY` are all folds.

use std::sync::Arc;

use super::keys::Keys;
use super::reducer::{Accumulated, Reducer};
use super::stage::{State, Stateful};
use crate::record::value::{Fault, Record, Value, ordering, pack};

pub struct Fold {
    /// The slot of the group's key, which its result keeps. With none, all records are one group.
    pub key: Option<usize>,
    pub accumulators: Vec<Accumulator>,
    pub always_emits: bool,
}

pub struct Accumulator {
    pub reducer: Arc<dyn Reducer>,
    /// A slot: records where it is NULL are passed over.
    pub only_with: Option<usize>,
    /// Of those, so are repeats of its value in a group.
    pub distinct: bool,
    pub result: usize,
}

impl Stateful for Fold {
    fn start(self: Arc<Self>) -> Box<dyn State> {
        let (keys, seen) = (Keys::default(), Keys::default());
        Box::new(Groups {
            fold: self,
            keys,
            seen,
            groups: Vec::new(),
            packed_keys: Vec::new(),
            values: Vec::new(),
            value_bytes: 0,
            without_order: 0,
        })
    }

    fn results(&self) -> Option<Vec<usize>> {
        Some(self.key.into_iter().chain(self.accumulators.iter().map(|accumulator| accumulator.result)).collect())
    }

    fn always_emits(&self) -> bool {
        self.always_emits
    }
}

struct Groups {
    fold: Arc<Fold>,
    keys: Keys,
    seen: Keys,
    groups: Vec<Group>,
    packed_keys: Vec<u8>,
    /// Each group's accumulators, side by side.
    values: Vec<Accumulated>,
    value_bytes: usize,
    /// So many groups have none. It saves looking at each, which is a cache miss.
    without_order: usize,
}

struct Group {
    /// Of its first record. None while all of them have failed.
    order: Option<u64>,
    key_end: usize,
}

impl State for Groups {
    fn feed<'a>(&mut self, record: &Record<'a>, order: u64, _: &[u8]) -> Result<(), Fault> {
        let Fold { key, accumulators, .. } = &*self.fold;
        let key = key.map(|slot| record.slots[slot]);
        let (group, is_new) =
            self.keys.insert(|bytes| ordering::identify(key.unwrap_or(Value::Null), record.cx, bytes));
        if is_new {
            key.inspect(|key| pack::pack(*key, &mut self.packed_keys));
            self.groups.push(Group { order: None, key_end: self.packed_keys.len() });
            self.without_order += 1;
            self.values.extend(accumulators.iter().map(|_| Accumulated::Zero));
        }
        for (place, accumulator) in (group * accumulators.len()..).zip(accumulators) {
            let argument = accumulator.only_with.map(|slot| record.slots[slot]);
            let mut is_repeat = |argument| {
                let identity = |bytes: &mut Vec<u8>| {
                    bytes.extend(place.to_le_bytes());
                    ordering::identify(argument, record.cx, bytes);
                };
                accumulator.distinct && !self.seen.insert(identity).1
            };
            if argument.is_none_or(|argument| !argument.is_null() && !is_repeat(argument)) {
                let value = &mut self.values[place];
                let before = value.bytes();
                accumulator.reducer.reduce(value, record)?;
                self.value_bytes = self.value_bytes + value.bytes() - before;
            }
        }
        if self.without_order > 0 && self.groups[group].order.is_none() {
            (self.groups[group].order, self.without_order) = (Some(order), self.without_order - 1);
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let tables = self.groups.len() * size_of::<Group>() + self.values.len() * size_of::<Accumulated>();
        tables + self.keys.bytes() + self.seen.bytes() + self.packed_keys.len() + self.value_bytes
    }

    fn close(mut self: Box<Self>, emit: &mut dyn FnMut(u64, &[u8])) {
        if self.fold.always_emits {
            self.groups = vec![Group { order: Some(0), key_end: 0 }];
        }
        let (mut values, mut key_start, mut packed) = (self.values.into_iter(), 0, Vec::new());
        for Group { order, key_end } in self.groups {
            packed.clear();
            packed.extend_from_slice(&self.packed_keys[std::mem::replace(&mut key_start, key_end)..key_end]);
            for accumulator in &self.fold.accumulators {
                accumulator.reducer.finish(values.next().unwrap_or(Accumulated::Zero), &mut packed);
            }
            order.inspect(|order| emit(*order, &packed));
        }
    }
}
