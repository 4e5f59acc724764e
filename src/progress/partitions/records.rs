//! One partition's record on each shard, and what its passes have written that the records have yet to take in.
//!
//! What always holds:
//! - a record claims only what Redis has acknowledged, for the series and shards that the pass was writing;
//! - offsets that a pass has skipped, or whose records the source had deleted, are never claimed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::absences::{Absences, Meeting};
use crate::clients::slots::Slots;
use crate::coverage::{Amount, Arrivals, Counted, Holds, JobSeries, Tallies};
use crate::progress::context::Context;
use crate::progress::pass::Milestone;
use crate::progress::{Offset, Partition, Past, Read, ReadId, Shard, ShardId, State, Summary};

pub struct Records {
    shards: Box<[OnShard]>,
    live: Reading,
    repair: Option<Box<Reading>>,
    absences: Absences,
}

#[derive(Clone)]
pub struct OnShard {
    pub id: ShardId,
    pub slots: Slots,
    pub counted: Counted,
}

/// One read, from the last offset that the records have taken in.
pub struct Reading {
    read: ReadId,
    /// See [`Read::targets`] and [`Read::cuts`].
    targets: Option<BTreeMap<u32, Slots>>,
    cuts: Vec<Offset>,
    /// Whether every offset stands for a record, but for compaction and transactions.
    is_dense: bool,
    /// The source may have deleted any of the records before this one.
    thinned_up_to: Offset,
    /// All before it have been written, or are among `unclaimed`.
    acknowledged: Range<Offset>,
    /// Just after the last message.
    seen: Offset,
    latest_arrival: i64,
    /// Of the messages among `acknowledged`.
    arrivals: Arrivals,
    tallies: Tallies,
    /// The offset and `$timestamp` of the first message, and of the first after each deletion.
    dates: Vec<(Offset, i64)>,
    is_dated: bool,
    /// In order, each with how much was written of it.
    unclaimed: Vec<(Range<Offset>, Arrivals, Option<Amount>)>,
}

impl OnShard {
    /// Stands for a sink that has no markers, so that a backfill or a run over files still knows what it wrote.
    pub fn unwatched(sink: usize) -> (ShardId, Slots) {
        (ShardId { sink, slot: u16::MAX }, Slots::all())
    }

    pub fn is_watched(&self) -> bool {
        self.id.slot != u16::MAX
    }
}

impl Reading {
    pub fn new(read: &Read) -> Self {
        let start = read.from.fresh();
        Self {
            read: read.id,
            targets: read.targets.clone(),
            cuts: read.cuts.clone(),
            is_dense: matches!(read.partition, Partition::Kafka { .. }),
            thinned_up_to: 0,
            acknowledged: start..start,
            seen: read.from.offset,
            latest_arrival: read.from.last.map_or(i64::MIN, |last| last.latest),
            arrivals: Arrivals::NONE,
            tallies: Tallies::default(),
            dates: Vec::new(),
            is_dated: false,
            unclaimed: Vec::new(),
        }
    }

    pub fn again(read: &Read, thinned_up_to: Offset) -> Self {
        Self { thinned_up_to, acknowledged: read.from.offset..read.from.offset, ..Self::new(read) }
    }

    /// It has got to `end`, and met so many messages on the way.
    fn see(&mut self, end: Offset, messages: u64, may_be_compacted: impl FnOnce(Offset, u64) -> bool) {
        let (start, absent) = (self.seen, (end.saturating_sub(self.seen) as u64).saturating_sub(messages));
        self.seen = start.max(end);
        if self.is_dense && absent > 0 && may_be_compacted(start, absent) {
            self.thinned_up_to = self.thinned_up_to.max(self.seen);
        }
    }

    fn leave_unclaimed(&mut self, offsets: Range<Offset>, arrivals: Arrivals, written: Option<Amount>) {
        let offsets = offsets.start.max(self.unclaimed.last().map_or(0, |(last, ..)| last.end))..offsets.end;
        match self.unclaimed.last_mut().filter(|last| last.0.end == offsets.start && last.2 == written) {
            Some((own, earlier, _)) => (own.end, *earlier) = (offsets.end.max(own.end), earlier.with(arrivals)),
            None if offsets.is_empty() => {}
            None => self.unclaimed.push((offsets, arrivals, written)),
        }
    }

    fn take_summary(&mut self, summary: &Summary, past: &mut Past, now: i64) {
        past.skew.add(&summary.skew);
        if summary.arrivals.0 > i64::MIN {
            let disorder = self.latest_arrival.min(now).saturating_sub(summary.arrivals.0);
            past.skew.disorder = past.skew.disorder.max(disorder);
            self.latest_arrival = self.latest_arrival.max(summary.arrivals.1);
        }
        if !std::mem::replace(&mut self.is_dated, true) {
            self.dates.push((summary.offsets.start, summary.first_arrival));
        }
        if summary.is_skipped {
            return self.leave_unclaimed(summary.offsets.clone(), summary.arrivals, None);
        }
        self.arrivals = self.arrivals.with(summary.arrivals);
        // The records that a window needs again after a restart have been tallied.
        if summary.offsets.end > self.acknowledged.start {
            self.tallies.extend(&summary.tallies);
        }
    }

    /// What it has written to one shard since it was last settled.
    fn written(&self, shard: &OnShard, series: &[JobSeries], now: i64) -> Counted {
        let is_target = |counter: u32| {
            let slots = self.targets.as_ref().map(|targets| targets.get(&counter));
            slots.is_none_or(|slots| slots.is_some_and(|slots| slots.includes(&shard.slots)))
        };
        let holds = |amount| Holds::of(series.iter().copied().filter(|one| is_target(one.id.counter)), amount);
        let Range { start, end } = self.acknowledged;
        let mut written = Counted::default();
        let mut add = |until: Offset, arrivals, amount: Option<Amount>| {
            let offsets = written.end()..until.min(end);
            written.extend_to(offsets.end, arrivals);
            amount.inspect(|amount| written.hold(&offsets, &holds(*amount)));
        };
        add(start, Arrivals::by(now), None);
        let last = (end..end, Arrivals::NONE, None);
        for (offsets, arrivals, amount) in self.unclaimed.iter().chain([&last]) {
            add(offsets.start.min(self.thinned_up_to), Arrivals::by(now), Some(Amount::Remains));
            add(offsets.start, self.arrivals, Some(Amount::All));
            add(offsets.end, *arrivals, *amount);
        }
        self.dates.iter().for_each(|(offset, arrival)| written.date(*offset, *arrival));
        written.tallies.extend(&self.tallies);
        written.tallies.retain_counters(
            |counter| series.iter().any(|one| one.id.counter == counter) && is_target(counter),
            |_| true,
        );
        written
    }

    fn settle(&mut self, shards: &mut [OnShard], past: &Past, cx: &Context) {
        if self.acknowledged.is_empty() {
            return;
        }
        for shard in shards {
            let series = &cx.rules.series[shard.id.sink];
            shard.counted.add(&self.written(shard, series, cx.now.wall), past.skew.is_punctual());
            shard.counted.tidy(series);
        }
        let end = self.acknowledged.end;
        self.acknowledged.start = end;
        self.unclaimed.retain(|(offsets, ..)| offsets.end > end);
        (self.tallies, self.dates) = Default::default();
        if self.seen <= end {
            self.arrivals = Arrivals::NONE;
        }
    }
}

impl Records {
    pub fn new(shards: Vec<OnShard>, live: &Read, absences: Absences) -> Self {
        Self { shards: shards.into(), live: Reading::new(live), repair: None, absences }
    }

    pub fn each(&self) -> impl Iterator<Item = &OnShard> {
        self.shards.iter()
    }

    pub fn each_mut(&mut self) -> impl Iterator<Item = &mut OnShard> {
        self.shards.iter_mut()
    }

    pub fn on(&self, shard: ShardId) -> Option<&Counted> {
        self.each().find(|own| own.id == shard).map(|own| &own.counted)
    }

    /// What every shard of the sink holds.
    pub fn on_all(&self, sink: usize) -> Counted {
        let all = self.each().filter(|shard| shard.id.sink == sink).map(|shard| shard.counted.clone());
        all.reduce(|least, other| least.least(&other)).unwrap_or_default()
    }

    /// The last offset before this one at which any shard's record changes.
    pub fn boundary_before(&self, offset: Offset) -> Offset {
        let starts = self.each().flat_map(|shard| shard.counted.stretches()).map(|(offsets, _)| offsets.start);
        starts.filter(|start| *start < offset).max().unwrap_or(0)
    }

    pub(super) fn begin_repair(&mut self, reading: Reading) {
        self.repair = Some(Box::new(reading));
    }

    pub(super) fn hear(&mut self, milestone: &Milestone, keeps_up: bool, past: &mut Past, cx: &Context) {
        let is_live = self.live.read == milestone.read();
        let reading = if is_live { Some(&mut self.live) } else { self.repair.as_deref_mut() };
        let Some(reading) = reading.filter(|reading| reading.read == milestone.read()) else { return };
        let (now, is_stateless) = (cx.now.wall, cx.rules.state == State::None);
        let mut see = |reading: &mut Reading, end: Offset, messages: u64, past: &mut Past| {
            reading.see(end, messages, |start, absent| {
                self.absences.may_be_compacted(Meeting { start, absent, is_repair: !is_live, keeps_up }, past)
            });
        };
        match milestone {
            Milestone::Deleted { before, is_thinned, .. } => {
                let written = is_thinned.then_some(Amount::Remains);
                reading.leave_unclaimed(reading.acknowledged.end..*before, Arrivals::by(now), written);
                reading.is_dated &= *is_thinned;
            }
            Milestone::Summarized(summary) => {
                let passed = reading.cuts.partition_point(|cut| *cut <= summary.offsets.start);
                let cut = reading.cuts.drain(..passed).next_back();
                if let Some(cut) = cut.filter(|_| is_stateless) {
                    see(reading, cut, 0, past);
                    reading.acknowledged.end = reading.acknowledged.end.max(cut);
                    reading.settle(&mut self.shards, past, cx);
                }
                see(reading, summary.offsets.end, summary.messages, past);
                reading.take_summary(summary, past, now);
            }
            Milestone::Reached(_, position) => {
                // A repair of windows has made only those that no longer need their records.
                let end = if is_live { position.fresh() } else { position.offset };
                reading.acknowledged.end = reading.acknowledged.end.max(end);
                see(reading, end, 0, past);
            }
            Milestone::Finished(..) => {}
        }
        // Its gaps shrink at once, and a slot may move before the next checkpoint.
        if !is_live && matches!(milestone, Milestone::Reached(..)) {
            reading.settle(&mut self.shards, past, cx);
        }
    }

    pub(super) fn settle(&mut self, past: &Past, cx: &Context) {
        self.live.settle(&mut self.shards, past, cx);
    }

    /// Keys that move take their record with them.
    pub(super) fn follow_slots(&mut self, shards: &[Shard]) {
        let is_watched = |own: &&OnShard| shards.iter().any(|shard| shard.id.sink == own.id.sink);
        let mut moved = Vec::from_iter(self.each().filter(|own| !is_watched(own)).cloned());
        for shard in shards {
            let donors =
                self.each().filter(|donor| donor.id.sink == shard.id.sink && donor.slots.overlaps(&shard.slots));
            let counted = donors.map(|donor| donor.counted.clone()).reduce(|least, other| least.least(&other));
            moved.push(OnShard { id: shard.id, slots: shard.slots.clone(), counted: counted.unwrap_or_default() });
        }
        self.shards = moved.into();
    }
}
