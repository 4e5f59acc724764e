//! The wall clock.

use std::cell::Cell;

use jiff::Timestamp;

/// Milliseconds since 1970.
pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

thread_local! {
    static RECORD_TIME: Cell<Option<i64>> = const { Cell::new(None) };
}

/// What `NOW()` and `CURRENT_DATE` go by.
pub fn for_expressions() -> Timestamp {
    RECORD_TIME.get().and_then(|millis| Timestamp::from_millisecond(millis).ok()).unwrap_or_else(Timestamp::now)
}

/// Has expressions on this thread take a record's `$timestamp` for the present, as when the record is read again.
pub fn at_record_time<T>(millis: Option<i64>, work: impl FnOnce() -> T) -> T {
    RECORD_TIME.set(millis);
    let outcome = work();
    RECORD_TIME.set(None);
    outcome
}
