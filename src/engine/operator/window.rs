//! Tumbling windows of event time. As in Flink they follow the local clock, so a day is a day on the calendar.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Operator, Output, Rest};
use crate::record::expr::Expression;
use crate::record::value::time::EPOCH;
use crate::record::value::{Fault, Record, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Late {
    Drop,
    DeadLetter,
    Fail,
}

#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub size: Duration,
    pub lateness: Duration,
    pub late: Late,
    /// None is never.
    pub idle_timeout: Option<Duration>,
    pub max_ahead: Duration,
}

/// A window is known by its start, in milliseconds on the local clock.
impl Window {
    pub fn containing(&self, local: DateTime) -> i64 {
        let millis = local.duration_since(EPOCH).as_nanos().div_euclid(1_000_000) as i64;
        millis - millis.rem_euclid(self.size.as_millis() as i64)
    }

    pub fn start(&self, window: i64) -> DateTime {
        EPOCH.saturating_add(SignedDuration::from_millis(window))
    }

    pub fn end(&self, window: i64) -> DateTime {
        self.start(window).saturating_add(self.size)
    }

    /// In milliseconds since 1970. Where the clock shows a time twice, the window lasts through both.
    pub fn closes_at(&self, window: i64, zone: &TimeZone) -> i64 {
        let last = zone.to_ambiguous_timestamp(self.end(window).saturating_sub(SignedDuration::from_millis(1))).later();
        last.unwrap_or(Timestamp::MAX).as_millisecond() + 1
    }
}

/// Reads each record's time, whether or not a later filter keeps it, since all of them move the clock.
pub struct Clock {
    pub window: Window,
    pub time: Expression,
    /// The slot of `$timestamp`, where the source has one.
    pub arrival: Option<usize>,
}

impl Clock {
    fn read<'a>(&'a self, record: &Record<'a>) -> Result<Timestamp, Fault> {
        let time = self.time.eval(record)?.instant(record.cx.zone).map_err(|fault| self.time.blame(fault))?;
        match self.arrival.map(|slot| record.slots[slot]) {
            Some(Value::Instant(arrival, _))
                if arrival.checked_add(self.window.max_ahead).is_ok_and(|limit| time > limit) =>
            {
                Err(self
                    .time
                    .blame(Fault::new("the time is more than `window.max-ahead` past the record's $timestamp")))
            }
            _ => Ok(time),
        }
    }
}

impl Operator for Clock {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        let time = self.read(record);
        if let Ok(time) = time {
            out.input.time = out.input.time.max(Some(time.as_millisecond()));
        }
        // A record with no time is bad only if it gets as far as a window.
        out.window = time.map(|time| self.window.containing(record.cx.zone.to_datetime(time)));
        rest.run(record, out)
    }
}
