//! Decides what a repair writes to a key whose `ttl` is renewed by each write.
//!
//! Such a key holds the elements of its present life: back to the last time that it went unwritten for a whole `ttl`.
//! A record's `$timestamp` stands for the time of its write. Any partition may have kept the key alive, so all are read:
//! once to find the keys that are alive, and once for their past. Memory is thus spent only on keys that Redis holds too.

use std::ops::Range;

use hashbrown::HashMap;

#[derive(Default)]
pub struct Lives {
    as_of: i64,
    /// The times at which each key is known to have existed, in order.
    keys: HashMap<Vec<u8>, Vec<Range<i64>>, foldhash::fast::RandomState>,
}

impl Lives {
    pub fn move_on_to(&mut self, as_of: i64) {
        self.as_of = as_of;
    }

    /// `span` runs from a write to the expiry that it set.
    pub fn find(&mut self, key: &[u8], span: Range<i64>) {
        if span.end > self.as_of {
            self.keys.entry_ref(key).or_default();
        }
        self.trace(key, span);
    }

    pub fn trace(&mut self, key: &[u8], span: Range<i64>) {
        let Some(lives) = self.keys.get_mut(key) else { return };
        let first = lives.partition_point(|life| life.end <= span.start);
        let after = lives.partition_point(|life| life.start < span.end);
        let joined =
            lives[first..after].iter().fold(span, |all, life| all.start.min(life.start)..all.end.max(life.end));
        lives.splice(first..after, [joined]);
    }

    /// When the key expires, if this write belongs to its present life.
    pub fn expiry(&self, key: &[u8], span: Range<i64>) -> Option<i64> {
        let expiry = match self.keys.get(key).and_then(|lives| lives.last()) {
            Some(life) if span.start < life.start => return None,
            Some(life) => life.end.max(span.end),
            None => span.end,
        };
        (expiry > self.as_of).then_some(expiry)
    }
}
