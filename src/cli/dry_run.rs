//! Runs a plan with nothing written and nothing committed.

use std::sync::{Arc, Mutex, PoisonError};

use crate::engine::Stop;
use crate::engine::sink::print::Display;
use crate::job::plan::Plan;
use crate::job::{Part, Run};
use crate::runtime::error::Result;
use crate::runtime::telemetry::Metrics;

pub enum Write {
    Element {
        key: String,
        element: String,
    },
    /// JSON.
    Row(String),
}

/// What the job would write, as far as it gets.
pub fn dry_run(plan: &mut Plan, part: Part, metrics: &Metrics) -> (Vec<Write>, Result<()>) {
    let writes = Arc::new(Mutex::new(Vec::new()));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let kept = Arc::clone(&writes);
    let keep = move |write| kept.lock().unwrap_or_else(PoisonError::into_inner).push(write);
    for display in &mut plan.sinks.displays {
        let keep = keep.clone();
        *display = Display::Function(Arc::new(move |row| keep(Write::Row(text(row)))));
    }
    let observer =
        Arc::new(move |key: &[u8], element: &[u8]| keep(Write::Element { key: text(key), element: text(element) }));
    let outcome = Run::Dry { part, observer }.execute(plan, metrics, &Stop::default()).map(drop);
    (std::mem::take(&mut writes.lock().unwrap_or_else(PoisonError::into_inner)), outcome)
}
