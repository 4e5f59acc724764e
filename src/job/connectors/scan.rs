//! Where a log's reading starts and ends.

use crate::engine::source::Bound;
use crate::job::options::{Setting, choice, number, options};
use crate::runtime::error::Result;

pub type Offsets = Vec<(i32, i64)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Unbounded,
    GroupOffsets,
    Earliest,
    Latest,
    Timestamp,
    SpecificOffsets,
}

const STARTS: &[(&str, Mode)] = &[
    ("group-offsets", Mode::GroupOffsets),
    ("earliest-offset", Mode::Earliest),
    ("latest-offset", Mode::Latest),
    ("timestamp", Mode::Timestamp),
    ("specific-offsets", Mode::SpecificOffsets),
];
const ENDS: &[(&str, Mode)] = &[
    ("unbounded", Mode::Unbounded),
    ("latest-offset", Mode::Latest),
    ("group-offsets", Mode::GroupOffsets),
    ("timestamp", Mode::Timestamp),
    ("specific-offsets", Mode::SpecificOffsets),
];

/// Read only where its mode is chosen.
type OfMode<T> = Setting<Result<Option<T>>>;

options! {
    pub struct ScanOptions {
        /// Where reading starts.
        start: Mode = choice("scan.startup.mode", STARTS).or("group-offsets"),
        /// The start, for the mode timestamp.
        start_millis: Result<Option<i64>> = number("scan.startup.timestamp-millis", 0..=i64::MAX).deferred(),
        /// Where reading ends.
        end: Mode = choice("scan.bounded.mode", ENDS).or("unbounded"),
        /// The end, for the mode timestamp.
        end_millis: Result<Option<i64>> = number("scan.bounded.timestamp-millis", 0..=i64::MAX).deferred(),
    }
}

impl ScanOptions {
    /// None where the job does not say. `offsets` is for a source that has them.
    pub fn start(&self, offsets: Option<&OfMode<Offsets>>) -> Result<Option<Bound>> {
        bound(&self.start, "scan.startup.mode", &self.start_millis, offsets)
    }

    pub fn end(&self, offsets: Option<&OfMode<Offsets>>) -> Result<Option<Bound>> {
        bound(&self.end, "scan.bounded.mode", &self.end_millis, offsets)
    }
}

fn bound(
    mode: &Setting<Mode>,
    name: &str,
    millis: &OfMode<i64>,
    offsets: Option<&OfMode<Offsets>>,
) -> Result<Option<Bound>> {
    if !mode.is_given() {
        if millis.value.clone()?.is_some() {
            return Err(millis.error(format_args!("it needs `{name}: timestamp`")));
        }
        return match offsets {
            Some(offsets) if offsets.value.clone()?.is_some() => {
                Err(offsets.error(format_args!("it needs `{name}: specific-offsets`")))
            }
            _ => Ok(None),
        };
    }
    Ok(Some(match mode.value {
        Mode::Unbounded => return Ok(None),
        Mode::GroupOffsets => Bound::GroupOffsets,
        Mode::Earliest => Bound::Earliest,
        Mode::Latest => Bound::Latest,
        Mode::Timestamp => Bound::Timestamp(millis.value.clone()?.ok_or_else(|| millis.missing())?),
        Mode::SpecificOffsets => {
            let offsets = offsets.ok_or_else(|| mode.error("a stream has no offsets; use `timestamp`"))?;
            Bound::Offsets(offsets.value.clone()?.ok_or_else(|| offsets.missing())?)
        }
    }))
}
