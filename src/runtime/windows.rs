//! Decides which records are late, when a window closes, and where a restart must read from to rebuild the rest.
//!
//! A record is judged by its own lane's clock, the latest time before it there, so a replay judges it alike.
//! There is no I/O and no clock of the machine's here.

use std::collections::{BTreeMap, VecDeque};

use crate::operator::{Output, Program, Windowing};
use crate::source::{Batch, Position, Reach, WindowPosition};

pub struct Windows<'p> {
    program: &'p Program,
    windowing: &'p Windowing,
    lanes: Vec<Lane>,
    /// Those with records and no results yet, and when each ends.
    open: BTreeMap<i64, i64>,
    /// Windows that end by this time have had their results.
    emitted: i64,
    /// The same, but for those that only the end of a bounded read closed: the next run must complete them.
    closed: i64,
}

struct Lane {
    next: u128,
    /// Records before this were judged by an earlier run.
    seen: u128,
    clock: i64,
    has_ended: bool,
    /// Each first record that a later window needs: its window's end, its offset, and the clock before it.
    needed: VecDeque<(i64, u128, i64)>,
}

impl<'p> Windows<'p> {
    pub fn new(program: &'p Program, windowing: &'p Windowing, starts: &[Position]) -> Self {
        let lane = |start: &Position| {
            let clock = start.window.map_or(i64::MIN, |window| window.clock);
            Lane { next: start.offset, seen: start.fresh(), clock, has_ended: false, needed: VecDeque::new() }
        };
        // A commit may have reached only some lanes. The latest is safe: it never emits a window from a part.
        let closed = starts.iter().filter_map(|start| Some(start.window?.closed)).max().unwrap_or(i64::MIN);
        Self {
            program,
            windowing,
            lanes: starts.iter().map(lane).collect(),
            open: BTreeMap::new(),
            emitted: closed,
            closed,
        }
    }

    fn end_of(&self, window: i64) -> i64 {
        self.open.get(&window).copied().unwrap_or_else(|| self.windowing.window.closes_at(window, &self.program.zone))
    }

    fn entries(&self) -> impl Iterator<Item = usize> + use<'p> {
        self.program.stages.iter().filter(|stage| stage.is_entry).map(|stage| stage.inlet)
    }

    fn watermark(&self, clock: i64) -> i64 {
        clock.saturating_sub(self.windowing.window.lateness.as_millis() as i64)
    }

    /// Each message's lane's clock before it and after it.
    fn clocks(&self, batch: &Batch, output: &Output) -> Vec<(i64, i64)> {
        let mut latest = vec![i64::MIN; batch.messages.len()];
        output.outlets[self.windowing.clock]
            .index
            .iter()
            .for_each(|tick| latest[tick.origin as usize] = tick.time.max(latest[tick.origin as usize]));
        let mut now: Vec<_> = self.lanes.iter().map(|lane| lane.clock).collect();
        let lanes = batch.runs.iter().flat_map(|run| run.messages.clone().map(|_| run.lane));
        let tick = |(lane, time): (usize, i64)| {
            let after = now[lane].max(time);
            (std::mem::replace(&mut now[lane], after), after)
        };
        lanes.zip(latest).map(tick).collect()
    }

    /// Takes out the records whose window has passed, and gives the messages of those not judged before.
    pub fn take_late(&self, batch: &Batch, output: &mut Output) -> Vec<u32> {
        let (clocks, mut late) = (self.clocks(batch, output), Vec::new());
        for inlet in self.entries() {
            output.outlets[inlet].index.retain(|item| {
                let message = item.origin as usize;
                let is_late = self.end_of(item.time) <= self.emitted.max(self.watermark(clocks[message].0));
                if is_late && batch.messages[message].offset >= self.lanes[batch.run_of(message).lane].seen {
                    late.push(item.origin);
                }
                !is_late
            });
        }
        late
    }

    /// Counts the messages before `end` as read.
    pub fn advance(&mut self, batch: &Batch, output: &Output, end: usize) {
        let clocks = self.clocks(batch, output);
        let mut items: Vec<_> = self.entries().flat_map(|inlet| &output.outlets[inlet].index).collect();
        items.sort_by_key(|item| item.origin);
        for item in items {
            let (message, ends) = (item.origin as usize, self.end_of(item.time));
            self.open.insert(item.time, ends);
            let needed = &mut self.lanes[batch.run_of(message).lane].needed;
            if needed.back().is_none_or(|(latest, ..)| *latest < ends) {
                needed.push_back((ends, batch.messages[message].offset, clocks[message].0));
            }
        }
        for (run, (_, position)) in batch.runs.iter().zip(batch.positions_before(end)) {
            let lane = &mut self.lanes[run.lane];
            (lane.next, lane.has_ended) = (position.offset, run.reach == Reach::Ended && run.messages.end <= end);
            lane.clock =
                (run.messages.start..run.messages.end.min(end)).last().map_or(lane.clock, |last| clocks[last].1);
        }
    }

    /// The oldest window that every lane has passed, if there is one. `is_idle` is given a lane and its next offset.
    pub fn close_next(&mut self, is_idle: impl Fn(usize, u128) -> bool) -> Option<i64> {
        let waited_for =
            self.lanes.iter().enumerate().filter(|(index, lane)| !lane.has_ended && !is_idle(*index, lane.next));
        let passed = waited_for.map(|(_, lane)| self.watermark(lane.clock)).min().unwrap_or(i64::MAX);
        let (window, ends) = self.open.first_entry().filter(|oldest| *oldest.get() <= passed)?.remove_entry();
        self.emitted = self.emitted.max(ends);
        let may_idle = self.windowing.window.idle_timeout.is_some();
        let mut awaited = self.lanes.iter().filter(|lane| lane.has_ended && !(may_idle && lane.needed.is_empty()));
        if awaited.all(|lane| self.watermark(lane.clock) >= ends) {
            self.closed = self.emitted;
        }
        Some(window)
    }

    pub fn end_all_lanes(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.has_ended = true);
    }

    /// True once the results of the windows closed so far are acknowledged.
    pub fn positions(&mut self) -> Vec<(usize, Position)> {
        let closed = self.closed;
        let position = |lane: &mut Lane| {
            while lane.needed.pop_front_if(|(ends, ..)| *ends <= closed).is_some() {}
            let (offset, clock) =
                lane.needed.front().map_or((lane.next, lane.clock), |(_, offset, clock)| (*offset, *clock));
            Position {
                offset,
                taken: 0,
                window: Some(WindowPosition { seen: lane.seen.max(lane.next), closed, clock }),
            }
        };
        self.lanes.iter_mut().map(position).enumerate().collect()
    }
}
