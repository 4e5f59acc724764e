//! The Rust API's closures, which see records as `serde_json` values.

use std::fmt;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::engine::operator::reducer::{Accumulated, Reducer};
use crate::record::expr::{Expression, Typed};
use crate::record::json;
use crate::record::value::{Context, Fault, Record, Type, Value, pack};

/// It is given the accumulator, which is null outside a reducer, and the record.
type Function = dyn Fn(Json, &Json) -> Result<Json, String> + Send + Sync;

#[derive(Clone)]
pub struct Closure(pub Arc<Function>);

impl fmt::Debug for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("closure")
    }
}

pub fn to_json<'a>(value: Value<'a>, cx: Context<'a>) -> Result<Json, Fault> {
    serde_json::from_str(json::to_text(value, json::Style::Plain, cx)).map_err(|error| Fault::new(error.to_string()))
}

impl Closure {
    pub fn applied_to(&self, record: Typed) -> Typed {
        let closure = Arc::clone(&self.0);
        Typed::call([record], Type::Any, move |values, cx| {
            let result = closure(Json::Null, &to_json(values[0], cx)?).map_err(Fault::new)?;
            json::parse(cx.format(result), cx.arena)
        })
    }
}

/// The accumulator is moved through the closure, so adding to it copies nothing.
pub struct ClosureReducer {
    pub closure: Closure,
    pub record: Expression,
    pub zero: Json,
}

/// With the records folded into it. It is measured only when their number doubles.
type Held = (Json, usize);

impl Reducer for ClosureReducer {
    fn reduce(&self, accumulated: &mut Accumulated, record: &Record<'_>) -> Result<(), Fault> {
        let record = Record { slots: record.cx.arena.alloc_slice_copy(record.slots), cx: record.cx };
        let input = to_json(self.record.eval(&record)?, record.cx)?;
        let mut bytes = accumulated.bytes();
        let (acc, folded) = self.take(std::mem::replace(accumulated, Accumulated::Zero));
        let acc = self.closure.0(acc, &input).map_err(Fault::new)?;
        if (folded + 1).is_power_of_two() {
            bytes = 2 * (size_of::<Json>() + acc.to_string().len());
        }
        *accumulated = Accumulated::Native(Box::new((acc, folded + 1)), bytes);
        Ok(())
    }

    fn finish(&self, accumulated: Accumulated, out: &mut Vec<u8>) {
        let (text, arena) = (self.take(accumulated).0.to_string(), bumpalo::Bump::new());
        pack::pack(json::parse(&text, &arena).unwrap_or(Value::Null), out);
    }
}

impl ClosureReducer {
    fn take(&self, accumulated: Accumulated) -> Held {
        match accumulated {
            Accumulated::Native(held, _) if held.is::<Held>() => held.downcast().map(|held| *held).unwrap_or_default(),
            _ => (self.zero.clone(), 0),
        }
    }
}
