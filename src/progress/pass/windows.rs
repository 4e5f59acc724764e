//! Decides which records are late, when a window closes, and where a restart must read from to rebuild the rest.
//!
//! A record is judged by its own partition's clock, the latest time before it there, so a replay judges it alike.
//! Partitions are taken in step by event time: one that is a window ahead of another's backlog waits for it. A backlog
//! therefore takes no more state than the same records took as they arrived.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::ledger::Milestone;
use crate::progress::context::Context;
use crate::progress::{
    BatchId, Delivery, Notice, Offset, Outline, Position, Reach, Read, ReadId, Results, RunMode, Segment, Stamp,
    Window, WindowPosition, WindowRules,
};

/// A delivery has a cost of its own, so tiny windows are taken several at a time.
const LEAST_DELIVERY: usize = if cfg!(test) { 2 } else { 64 };

/// Which windows a pass gives results for.
#[derive(Debug, Clone)]
pub struct WindowScope {
    pub at_end: AtEnd,
    /// Of a backfill: the times that it has all the records of.
    pub whole: Option<Range<i64>>,
    /// Windows that end by this time had their results from an earlier pass.
    pub written: i64,
    /// Whether the partitions are read side by side and keep positions. Files come one after another.
    pub is_log: bool,
}

impl WindowScope {
    pub fn new(at_end: AtEnd, written: i64, cx: &Context) -> Self {
        // A backfill must not put the result of part of a window in place of the live job's.
        let whole = match &cx.rules.mode {
            RunMode::Backfill(times) => Some(times.start..times.end.min(cx.began.wall)),
            _ => None,
        };
        Self { at_end, whole, written, is_log: cx.rules.is_log }
    }
}

/// What becomes of the windows that are open when a bounded read ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AtEnd {
    /// A later run has the rest of their records.
    Leave,
    Close,
    /// A repair closes those that end by this time, and takes in no others.
    CloseUpTo(i64),
}

pub enum WindowStep {
    Deliver(Delivery),
    Close(Window, Results),
    /// True once all the steps before it are acknowledged.
    Reach(Vec<Milestone>),
    Drop(BatchId),
    Pause(ReadId, bool),
    Report(Notice),
}

pub struct Windows {
    rules: WindowRules,
    scope: WindowScope,
    partitions: BTreeMap<ReadId, Timeline>,
    /// The partitions that have segments waiting.
    waiting: BTreeSet<ReadId>,
    /// With the number of each one's segments that are waiting.
    batches: BTreeMap<BatchId, (Vec<Stamp>, usize)>,
    /// Those with records and no results yet, by their end.
    open: BTreeMap<i64, Window>,
    /// Windows that end by this time have had their results.
    closed: i64,
    /// Windows that open before this time may have had records that the source deleted.
    incomplete_before: i64,
    steps: Vec<WindowStep>,
}

/// One partition's way through event time.
struct Timeline {
    next: Position,
    /// As the read began with it.
    seen: Offset,
    /// Records before this have met `window.late` in an earlier pass.
    judged: Offset,
    clock: i64,
    reach: Reach,
    segments: VecDeque<(BatchId, Segment)>,
    is_paused: bool,
    /// The latest window that it has given a record to.
    latest: Option<Window>,
    /// For each open window that it has records in, in order: where a restart would find the first.
    needed: VecDeque<Needed>,
    /// The `$timestamp` of its last record.
    arrival: Option<i64>,
    /// What the source last said of its end, and when it was asked.
    end: Option<(Offset, i64)>,
    /// When the source first said that there is nothing after `next`. Silence is not enough: it may be out of reach.
    empty_since: Option<i64>,
    /// Records were deleted just before `next`. None of them had a later time than this.
    deleted_up_to: Option<i64>,
    /// It began from before the closed windows, and has yet to read its records in them. Its position waits for that,
    /// since a repair of those windows would stop there.
    trails: bool,
}

struct Needed {
    window_ends: i64,
    position: Position,
    clock: i64,
}

impl Windows {
    pub fn new(rules: WindowRules, scope: WindowScope) -> Self {
        Self {
            rules,
            scope,
            partitions: BTreeMap::new(),
            waiting: BTreeSet::new(),
            batches: BTreeMap::new(),
            open: BTreeMap::new(),
            closed: i64::MIN,
            incomplete_before: i64::MIN,
            steps: Vec::new(),
        }
    }

    pub fn add(&mut self, reads: &[Arc<Read>]) {
        // A commit may have reached only some partitions. The latest is safe: it never emits a window from a part.
        self.closed = reads.iter().map(|read| read.from.closed()).fold(self.closed, i64::max);
        for read in reads {
            let timeline = Timeline {
                next: Position { window: None, ..read.from },
                seen: read.from.fresh(),
                judged: read.fresh,
                clock: read.from.window.map_or(i64::MIN, |window| window.clock),
                reach: Reach::Behind,
                segments: VecDeque::new(),
                is_paused: false,
                latest: None,
                needed: VecDeque::new(),
                arrival: None,
                end: None,
                empty_since: None,
                deleted_up_to: None,
                trails: read.from.closed() < self.closed,
            };
            self.partitions.insert(read.id, timeline);
        }
    }

    pub fn remove(&mut self, read: ReadId) {
        self.waiting.remove(&read);
        for (batch, _) in self.partitions.remove(&read).into_iter().flat_map(|timeline| timeline.segments) {
            self.finish_segment(batch);
        }
    }

    /// The read starts later than it should have. No record that it misses had a later time than `up_to`.
    pub fn note_deleted(&mut self, read: ReadId, up_to: i64) {
        if let Some(timeline) = self.partitions.get_mut(&read) {
            timeline.deleted_up_to = Some(up_to);
        }
    }

    pub fn note_end(&mut self, read: ReadId, end: Offset, asked_at: i64) {
        let Some(timeline) = self.partitions.get_mut(&read) else { return };
        timeline.end = Some((end, asked_at));
        timeline.empty_since = (end <= timeline.next.offset).then(|| timeline.empty_since.unwrap_or(asked_at));
    }

    pub fn end_all(&mut self) {
        for timeline in self.partitions.values_mut() {
            match timeline.segments.back_mut() {
                Some((_, segment)) => segment.reach = Reach::Ended,
                None => timeline.reach = Reach::Ended,
            }
        }
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn queue(&mut self, batch: Outline) {
        if batch.segments.is_empty() {
            return self.steps.push(WindowStep::Drop(batch.id));
        }
        self.batches.insert(batch.id, (batch.stamps, batch.segments.len()));
        for segment in batch.segments {
            self.waiting.insert(segment.read);
            self.partitions.get_mut(&segment.read).expect("an open read").segments.push_back((batch.id, segment));
        }
    }

    pub fn step(&mut self) -> Vec<WindowStep> {
        self.close_passed();
        while let Some(read) = self.next_in_step() {
            self.take_from(read);
            self.close_passed();
        }
        if self.scope.is_log {
            for (read, timeline) in &mut self.partitions {
                let is_ahead = !timeline.segments.is_empty();
                if timeline.is_paused != is_ahead {
                    timeline.is_paused = is_ahead;
                    self.steps.push(WindowStep::Pause(*read, is_ahead));
                }
            }
        }
        std::mem::take(&mut self.steps)
    }

    /// The partition that is furthest behind, unless it is a window ahead of one whose backlog is still to come.
    fn next_in_step(&self) -> Option<ReadId> {
        if !self.scope.is_log {
            return self.waiting.first().copied();
        }
        let awaited =
            self.partitions.values().filter(|other| other.segments.is_empty() && other.reach == Reach::Behind);
        let slowest = awaited.map(|other| other.clock).min().unwrap_or(i64::MAX);
        let is_in_step = |read: &&ReadId| self.partitions[read].latest.is_none_or(|window| window.opens <= slowest);
        self.waiting.iter().filter(is_in_step).min_by_key(|read| self.partitions[read].clock).copied()
    }

    /// Delivers the partition's waiting messages as far as its next window.
    fn take_from(&mut self, read: ReadId) {
        let Self { rules, scope, partitions, batches, open, closed, incomplete_before, .. } = self;
        let timeline = partitions.get_mut(&read).expect("an open read");
        let (batch, mut segment) = timeline.segments.pop_front().expect("a waiting segment");
        let stamps = &batches[&batch].0;
        let last_window = if let AtEnd::CloseUpTo(end) = scope.at_end { end } else { i64::MAX };
        if std::mem::take(&mut segment.deleted) > 0 && last_window < i64::MAX {
            timeline.deleted_up_to = Some(i64::MAX);
        }
        let first = segment.messages.start;
        let began_in = timeline.latest;
        let mut delivery = Delivery { batch, messages: first..first, left_out: Vec::new(), late: Vec::new() };
        for message in segment.messages.clone() {
            let stamp = &stamps[message];
            let passed = (*closed).max(timeline.clock.saturating_sub(rules.lateness));
            let windows = || stamp.window.iter().chain(&stamp.more_windows);
            let is_late = stamp.offset >= timeline.judged && windows().any(|window| window.ends <= passed);
            let has_moved_on = timeline.latest != began_in && message - first >= LEAST_DELIVERY;
            // A record that stops the job is delivered by itself, so that all before it still counts.
            if has_moved_on || is_late && rules.late_fails && message > first {
                break;
            }
            if let Some((time, up_to)) = stamp.time.zip(timeline.deleted_up_to) {
                // This record was in time, so none before it was further ahead than that.
                let ends = stamp.window.map_or(time.saturating_add(rules.size), |window| window.ends);
                let bound = ends.saturating_add(rules.lateness).min(up_to.saturating_add(1));
                *incomplete_before = bound.max(*incomplete_before);
                timeline.deleted_up_to = None;
            }
            for window in windows() {
                // A later repair may begin where this one has got to, and want the windows that this one leaves out.
                if window.ends > passed {
                    timeline.enter(*window, segment.before(message, stamp.offset));
                }
                if window.ends <= passed || window.ends > last_window {
                    delivery.left_out.push((message, window.id));
                } else {
                    open.insert(window.ends, *window);
                }
            }
            if is_late {
                delivery.late.push(message);
            }
            timeline.clock = timeline.clock.max(stamp.time.unwrap_or(i64::MIN));
            timeline.arrival = stamp.arrival;
            delivery.messages.end = message + 1;
        }
        if !delivery.messages.is_empty() {
            timeline.empty_since = None;
        }
        segment.messages.start = delivery.messages.end;
        let is_over = segment.messages.is_empty();
        if is_over {
            timeline.next = segment.after;
            timeline.reach = segment.reach;
        } else {
            let next = segment.before(segment.messages.start, stamps[segment.messages.start].offset);
            timeline.next = Position { last: timeline.next.last, ..next };
            timeline.reach = Reach::Behind;
            timeline.segments.push_front((batch, segment));
        }
        if timeline.reach == Reach::Ended
            && let Some(up_to) = timeline.deleted_up_to.take()
        {
            *incomplete_before = up_to.saturating_add(1).max(*incomplete_before);
        }
        if timeline.segments.is_empty() {
            self.waiting.remove(&read);
        }
        if timeline.reach == Reach::Ended && !scope.is_log {
            partitions.remove(&read);
        }
        if !delivery.messages.is_empty() {
            self.steps.push(WindowStep::Deliver(delivery));
        }
        if is_over {
            self.finish_segment(batch);
        }
    }

    fn finish_segment(&mut self, batch: BatchId) {
        let (_, segments) = self.batches.get_mut(&batch).expect("a waiting batch");
        *segments -= 1;
        if *segments == 0 {
            self.batches.remove(&batch);
            self.steps.push(WindowStep::Drop(batch));
        }
    }

    /// Closes the windows that every partition has passed.
    fn close_passed(&mut self) {
        while let Some(window) = self.open.values().next().copied()
            && self.partitions.values().all(|timeline| self.watermark(timeline) >= window.ends)
        {
            self.open.remove(&window.ends);
            assert!(window.ends > self.closed, "a window closes once");
            self.closed = window.ends;
            let results = self.results_of(window);
            self.steps.push(WindowStep::Close(window, results));
        }
        // A restart from among the incomplete windows would not know that they are.
        let is_past_deletions = || {
            self.closed >= self.incomplete_before
                && self.partitions.values().all(|timeline| timeline.deleted_up_to.is_none())
        };
        if self.scope.is_log && is_past_deletions() {
            let mut reached = Vec::new();
            for (read, timeline) in &mut self.partitions {
                let has_passed = timeline.clock.saturating_sub(self.rules.lateness) >= self.closed;
                timeline.trails &= !has_passed && !matches!(timeline.reach, Reach::CaughtUp | Reach::Ended);
                if !timeline.trails {
                    reached.push(Milestone::Reached(*read, timeline.restart(self.closed)));
                }
            }
            self.steps.push(WindowStep::Reach(reached));
        }
    }

    fn results_of(&mut self, window: Window) -> Results {
        let is_cut = |whole: &Range<i64>| window.opens < whole.start || window.ends + self.rules.lateness > whole.end;
        if self.scope.whole.as_ref().is_some_and(is_cut) {
            self.steps.push(WindowStep::Report(Notice::WindowCut(window)));
            Results::Discard
        } else if window.opens < self.incomplete_before {
            self.steps.push(WindowStep::Report(Notice::WindowLost(window)));
            Results::Discard
        } else if window.ends <= self.scope.written {
            Results::Rewrite
        } else {
            Results::Write
        }
    }

    /// The partition has no more records for the windows that end by this time.
    fn watermark(&self, timeline: &Timeline) -> i64 {
        let own = timeline.clock.saturating_sub(self.rules.lateness);
        if timeline.reach == Reach::Ended && self.scope.at_end != AtEnd::Leave {
            return i64::MAX;
        }
        let Some(timeout) = self.rules.idle_timeout.filter(|_| self.scope.at_end == AtEnd::Leave) else { return own };
        match timeline.empty_during() {
            // Idleness says that nothing has happened lately. It says nothing of what is still to happen.
            Some(empty) if empty.end.saturating_sub(empty.start) >= timeout => own.max(empty.end - self.rules.lateness),
            _ => own,
        }
    }
}

impl Timeline {
    fn enter(&mut self, window: Window, position: Position) {
        if self.latest.is_none_or(|latest| latest.ends < window.ends) {
            self.latest = Some(window);
            self.needed.push_back(Needed { window_ends: window.ends, position, clock: self.clock });
        }
    }

    fn empty_during(&self) -> Option<Range<i64>> {
        let (_, asked_at) = self.end.filter(|(end, _)| *end <= self.next.offset && self.segments.is_empty())?;
        match self.reach {
            // A bounded run can't wait to see, so it goes by the age of the partition's last record.
            Reach::Ended => Some(self.arrival.unwrap_or(i64::MIN)..asked_at),
            _ => Some(self.empty_since?..asked_at),
        }
    }

    /// Where a restart would read from, to rebuild the windows after `closed`.
    fn restart(&mut self, closed: i64) -> Position {
        while self.needed.pop_front_if(|needed| needed.window_ends <= closed).is_some() {}
        let (position, clock) =
            self.needed.front().map_or((self.next, self.clock), |first| (first.position, first.clock));
        let window = WindowPosition { seen: self.seen.max(self.next.offset), closed, clock };
        Position { window: Some(window), last: self.next.last, ..position }
    }
}
