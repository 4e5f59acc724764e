//! Runs a plan with nothing written and nothing committed.

use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Result;
use crate::job::{OnError, Plan};
use crate::operator::Item;
use crate::runtime::{self, Options, Stop};
use crate::sink::Role;
use crate::sink::observer::Observer;
use crate::sink::print::Blackhole;
use crate::telemetry::Metrics;

pub enum Write {
    Element {
        key: String,
        element: String,
    },
    /// JSON.
    Row(String),
}

/// What the job would write, as far as it gets.
pub fn dry_run(plan: &mut Plan, message_limit: Option<usize>, metrics: &Metrics) -> (Vec<Write>, Result<()>) {
    let writes = Arc::new(Mutex::new(Vec::new()));
    let real = plan.sinks.clone();
    for (_, target) in &mut plan.sinks {
        let (writes, role) = (Arc::clone(&writes), target.role());
        let observe = move |item: &Item, bytes: &[u8]| {
            let (key, rest) = bytes.split_at(item.mark as usize);
            let [key, rest] = [key, rest].map(|part| String::from_utf8_lossy(part).into_owned());
            let write = if role == Role::Display { Write::Row(rest) } else { Write::Element { key, element: rest } };
            writes.lock().unwrap_or_else(PoisonError::into_inner).push(write);
        };
        *target = if matches!(role, Role::Commands | Role::DeadLetters) {
            Arc::new(Blackhole)
        } else {
            Arc::new(Observer(Arc::new(observe)))
        };
    }
    if plan.on_error == OnError::DeadLetter {
        plan.on_error = OnError::Skip;
    }
    let outcome =
        runtime::run(plan, &Options { backfill: true, message_limit, ..Options::default() }, metrics, &Stop::default());
    plan.sinks = real;
    (std::mem::take(&mut writes.lock().unwrap_or_else(PoisonError::into_inner)), outcome)
}
