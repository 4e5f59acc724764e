//! From a shard's record, decides which records are read again, and for which counters.

use std::ops::Range;

use super::gaps::Gaps;
use crate::coverage::{Amount, Arrivals, Counted, Holds, JobSeries, Stretch, overlap};
use crate::progress::{Commit, Extent, Gap, GapCause, Offset, Position};

/// The series that a repair writes, of a stretch that starts at `start`.
///
/// After a loss that is all of them. Otherwise it is those of each counter that the stretch is missing from.
pub fn series_to_write(counted: &Counted, start: Offset, series: &[JobSeries], cause: GapCause) -> Vec<JobSeries> {
    let nothing = Stretch::default();
    let holds = &counted.at(start).unwrap_or(&nothing).holds;
    let is_due = |one: &JobSeries| {
        holds.is_short(one.id) && (one.backfills || counted.beginning_of(one.id).is_some_and(|first| first <= start))
    };
    let mut written = Vec::new();
    for counter in series.chunk_by(|a, b| a.id.counter == b.id.counter) {
        let is_wanted = cause != GapCause::Missing || counter.iter().any(is_due);
        if is_wanted && !counter.iter().any(|one| holds.is_whole_under_another(*one)) {
            written.extend(counter);
        }
    }
    written
}

/// Adds a gap wherever a series lacks records that the job has read, and the source still has.
pub fn add_gaps(counted: &Counted, series: &[JobSeries], history: &Commit, extent: &Extent, gaps: &mut Gaps) {
    let readable = history.origin.max(extent.first.offset)..history.position.offset;
    for (offsets, stretch) in counted.stretches() {
        if stretch.arrivals.is_none() || series_to_write(counted, offsets.start, series, GapCause::Missing).is_empty() {
            continue;
        }
        let Range { mut start, end } = overlap(&offsets, &readable);
        for skipped in history.past.skipped.iter().chain([&(end..end)]) {
            if start < skipped.start.min(end) {
                let from = if start == extent.first.offset { extent.first } else { Position::at(start) };
                gaps.add(Gap { from, to: Position::at(skipped.start.min(end)), cause: GapCause::Missing });
            }
            start = start.max(skipped.end);
        }
    }
}

/// A window needs all of its records, so its job is read again from the origin or not at all, and for every counter.
pub fn add_window_gap(counted: &Counted, series: &[JobSeries], history: &Commit, extent: &Extent, gaps: &mut Gaps) {
    let gap = Gap { from: history.origin(), to: history.position, cause: GapCause::Missing };
    let read =
        || counted.stretches().filter(|(own, one)| !overlap(own, &gap.offsets()).is_empty() && !one.arrivals.is_none());
    let is_short = read().any(|(own, _)| !series_to_write(counted, own.start, series, GapCause::Missing).is_empty());
    let would_spoil = read().any(|(_, stretch)| series.iter().any(|one| stretch.holds.is_whole_under_another(*one)));
    if is_short && !would_spoil && gaps.is_empty() && history.past.skipped.is_empty() && extent.deleted_from(&gap) == 0
    {
        gaps.add(gap);
    }
}

/// Enters the selections that a repair of the gaps will write under, so that a checkpoint has them before it does.
pub fn announce(counted: &mut Counted, series: &[JobSeries], gaps: &Gaps, has_windows: bool) {
    for gap in gaps.all() {
        let stretches = Vec::from_iter(counted.stretches().map(|(own, _)| overlap(&own, &gap.offsets())));
        for offsets in stretches.into_iter().filter(|offsets| !offsets.is_empty()) {
            let written =
                if has_windows { series.to_vec() } else { series_to_write(counted, offsets.start, series, gap.cause) };
            counted.hold(&offsets, &Holds::of(written, Amount::Part));
        }
    }
}

/// A stream's ids leave room before its first entry, which is no deletion.
pub fn note_empty_start(counted: &mut Counted, history: &Commit, extent: &Extent) {
    let history_start = Gap { from: history.origin(), to: extent.first, cause: GapCause::Missing };
    if extent.first.entries.is_some() && extent.deleted_from(&history_start) == 0 {
        let start = if extent.first.entries == Some(0) { 0 } else { history.origin };
        let offsets = start..extent.first.offset.min(history.position.offset);
        counted.within(&offsets).iter_mut().for_each(|stretch| stretch.arrivals = Arrivals::NONE);
    }
}
