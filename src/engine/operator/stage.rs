//! Where records meet: the operator that sends them to a shard, and the state that waits for them there.

use std::sync::Arc;

use super::{Chain, Operator, Output, Rest};
use crate::clients::slots::slot_of;
use crate::engine::batch;
use crate::record::value::{Fault, Record, Value, ordering, pack};

pub struct Stage {
    /// Whether its records come straight from the source.
    pub is_entry: bool,
    /// The slots that each record holds.
    pub carried: Vec<usize>,
    /// With none, records pass straight on.
    pub state: Option<Arc<dyn Stateful>>,
    pub chain: Chain,
}

pub trait Stateful: Send + Sync {
    /// For one window on one shard.
    fn start(self: Arc<Self>) -> Box<dyn State>;

    /// The slots that its results fill. None where they are records as they arrived.
    fn results(&self) -> Option<Vec<usize>> {
        None
    }

    /// Whether it has a result even for no input.
    fn always_emits(&self) -> bool {
        false
    }
}

pub trait State {
    /// `packed` is the record as it arrived. A record that fails changes nothing.
    fn feed<'a>(&mut self, record: &Record<'a>, order: u64, packed: &[u8]) -> Result<(), Fault>;

    fn bytes(&self) -> usize;

    /// Whether no further record could change the results.
    fn is_satisfied(&self) -> bool {
        false
    }

    /// Gives each result, packed, with its place among all the shards' results.
    fn close(self: Box<Self>, emit: &mut dyn FnMut(u64, &[u8]));
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Route {
    Stay,
    First,
    /// By the Redis hash slot of the value in this slot.
    Key(usize),
}

pub struct Exchange {
    pub stage: usize,
    pub route: Route,
    pub carried: Vec<usize>,
}

impl Operator for Exchange {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, _: Rest<'a>) -> Result<(), Fault> {
        for slot in &self.carried {
            // State compares values without looking into them.
            if matches!(record.slots[*slot], Value::Unreadable(_)) || self.route == Route::Key(*slot) {
                record.slots[*slot].check_readable()?;
            }
        }
        let shard = match self.route {
            Route::Stay => out.shard,
            Route::First => 0,
            Route::Key(slot) => match record.slots[slot] {
                Value::Bytes(bytes) => slot_of(bytes),
                key @ (Value::Null | Value::Instant(..) | Value::Array(_) | Value::Row(_) | Value::Map(_)) => {
                    let mut identity = Vec::new();
                    ordering::identify(key, record.cx, &mut identity);
                    slot_of(&identity)
                }
                key => slot_of(key.text(record.cx)?.as_bytes()),
            }
            .into(),
        };
        let route = batch::Route { shard, window: out.window.clone()? };
        out.input.emit(&mut out.records[self.stage], route, |bytes| {
            for slot in &self.carried {
                pack::pack(record.slots[*slot], bytes);
            }
        })
    }
}
