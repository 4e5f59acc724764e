//! How many records each counter has met, and left out, by their own time.
//!
//! The tallies are in the marker, so they are rolled back with the counts, and a record that is read again is not
//! tallied twice. To stay small they are joined as they age: hours into days, and days into months.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Offset;
use super::times::{Times, hull, includes, is_overlapping};

const MAX_TALLIES: usize = 80;
const NEWEST_KEPT_APART: usize = 24;
/// Of a counter that the job no longer has.
const MAX_REMOVED_TALLIES: usize = 4;
/// A sketch is off by more than one part in this many anyway.
const TOLERANCE: u64 = 1000;
/// So few with no element are a quiet day's strangers, whatever their share.
const FEW_RECORDS: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Bad,
    Late,
    /// Its time is a number in another unit than the job says.
    OtherUnit,
    /// Its element, key or time is NULL. That is usual for some records, so only a jump is a fault.
    NoElement,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut([u64; 4]);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredTally", into = "StoredTally")]
pub struct Tally {
    pub times: Times,
    /// The local date that it starts on, as in 20260301.
    pub day: i32,
    /// With those that are left out.
    pub records: u64,
    pub left_out: LeftOut,
    /// All that are left out lie among these.
    pub offsets: Range<Offset>,
    /// How many records came before the first with no element.
    pub before_first_null: u64,
    /// Its records' own times could not be read, so `times` are their neighbours'.
    pub is_undated: bool,
    /// Another version of the job was the first to read its records.
    pub is_from_before_an_edit: bool,
    pub is_accepted: bool,
}

/// For each counter, in the order of their times.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tallies(Vec<(u32, Vec<Tally>)>);

/// How many of the records that a pass has read had been tallied before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    None,
    Part,
    All,
}

impl Reason {
    pub const ALL: [(Self, &str); 4] =
        [(Self::Bad, "bad"), (Self::Late, "late"), (Self::OtherUnit, "other_unit"), (Self::NoElement, "no_element")];
}

impl LeftOut {
    pub fn of(self, reason: Reason) -> u64 {
        self.0[reason as usize]
    }

    pub fn total(self) -> u64 {
        self.0.iter().sum()
    }

    /// Those that should have been counted, whatever the others.
    pub fn faulty(self) -> u64 {
        self.total() - self.of(Reason::NoElement)
    }

    fn zip(self, other: Self, both: fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|place| both(self.0[place], other.0[place])))
    }
}

impl Tally {
    pub fn note_counted(&mut self, records: u64) {
        self.records += records;
        if self.left_out.of(Reason::NoElement) == 0 {
            self.before_first_null += records;
        }
    }

    pub fn note_left_out(&mut self, reason: Reason, records: u64, offsets: &Range<Offset>) {
        self.records += records;
        self.left_out.0[reason as usize] += records;
        self.offsets = hull(&self.offsets, offsets);
    }

    fn add(&mut self, other: &Tally) {
        if self.left_out.of(Reason::NoElement) == 0 {
            self.before_first_null = self.records + other.before_first_null;
        }
        self.is_accepted = match (self.left_out.total(), other.left_out.total()) {
            (_, 0) => self.is_accepted,
            (0, _) => other.is_accepted,
            _ => self.is_accepted && other.is_accepted,
        };
        self.times = hull(&self.times, &other.times);
        self.records += other.records;
        self.left_out = self.left_out.zip(other.left_out, u64::saturating_add);
        self.offsets = hull(&self.offsets, &other.offsets);
        self.is_undated &= other.is_undated;
        self.is_from_before_an_edit |= other.is_from_before_an_edit;
    }

    /// Of two tallies that may have the same records.
    fn take_greater(&mut self, other: &Tally) {
        let left_out = self.left_out.zip(other.left_out, u64::max);
        self.is_accepted &= left_out == self.left_out;
        self.left_out = left_out;
        self.records = self.records.max(other.records).max(left_out.total());
        self.offsets = hull(&self.offsets, &other.offsets);
    }

    fn takes(&self, other: &Tally) -> bool {
        self.is_undated == other.is_undated
            && (self.times == other.times || !self.is_undated && includes(&self.times, &other.times))
    }

    fn is_faulty(&self) -> bool {
        self.left_out.faulty() * TOLERANCE > self.records || self.left_out.total() * 2 > self.records
    }
}

/// The one that takes the other's records, which is made if there is none.
fn entry<'t>(all: &'t mut Vec<Tally>, other: &Tally) -> &'t mut Tally {
    let place = all.iter().rposition(|own| own.takes(other)).unwrap_or_else(|| {
        let place = all.partition_point(|own| own.times.start <= other.times.start);
        let (times, day, is_undated) = (other.times.clone(), other.day, other.is_undated);
        all.insert(place, Tally { times, day, is_undated, ..Tally::default() });
        place
    });
    &mut all[place]
}

/// Joins the oldest neighbours that have the shortest period in common, and keeps a fault apart from what is sound.
fn shorten(all: &mut Vec<Tally>, most: usize) {
    while all.len() > most {
        let distance = |place: &usize| {
            let (a, b) = (&all[*place - 1], &all[*place]);
            let period = [1, 100, 10_000].iter().filter(|unit| a.day / **unit != b.day / **unit).count();
            (a.is_faulty() != b.is_faulty() || a.is_undated != b.is_undated, period)
        };
        let place = (1..all.len() - NEWEST_KEPT_APART.min(most / 2)).min_by_key(distance).unwrap_or(1);
        let later = all.remove(place);
        all[place - 1].add(&later);
    }
}

impl Tallies {
    pub fn of(&self, counter: u32) -> &[Tally] {
        self.0.iter().find(|(own, _)| *own == counter).map_or(&[], |(_, all)| all)
    }

    fn of_mut(&mut self, counter: u32) -> &mut Vec<Tally> {
        let place = self.0.iter().position(|(own, _)| *own == counter).unwrap_or_else(|| {
            self.0.push((counter, Vec::new()));
            self.0.len() - 1
        });
        &mut self.0[place].1
    }

    /// Of records that it does not have yet.
    pub fn push(&mut self, counter: u32, tally: &Tally) {
        let all = self.of_mut(counter);
        entry(all, tally).add(tally);
        if all.len() > 2 * MAX_TALLIES {
            shorten(all, MAX_TALLIES);
        }
    }

    pub fn extend(&mut self, other: &Tallies) {
        for (counter, all) in &other.0 {
            all.iter().for_each(|tally| self.push(*counter, tally));
            shorten(self.of_mut(*counter), MAX_TALLIES);
        }
    }

    /// Takes in a pass's tallies. `has_read` tells whether the pass has read all of some offsets, for a counter and times.
    pub(super) fn add(
        &mut self,
        read: &Tallies,
        is_punctual: bool,
        overlap: impl Fn(u32, &Tally) -> Overlap,
        has_read: impl Fn(&Range<Offset>, u32, &Times) -> bool,
    ) {
        for (counter, tallies) in &read.0 {
            let all = self.of_mut(*counter);
            let (new, again): (Vec<_>, Vec<_>) =
                tallies.iter().partition(|tally| overlap(*counter, tally) == Overlap::None);
            if !again.is_empty() {
                let adds_nothing = again.iter().all(|tally| overlap(*counter, tally) == Overlap::All);
                recount(all, &again, adds_nothing, |own| has_read(&own.offsets, *counter, &own.times));
            }
            for tally in new {
                let mut tally = tally.clone();
                if tally.is_undated && !is_punctual {
                    tally.times.start = last_dated_before(all, tallies, tally.times.start);
                }
                entry(all, &tally).add(&tally);
            }
            shorten(all, MAX_TALLIES);
        }
    }

    /// Of two shards, which may have been repaired by different jobs.
    pub(super) fn take_worst(&mut self, other: &Tallies) {
        for (counter, tallies) in &other.0 {
            let all = self.of_mut(*counter);
            for tally in in_the_shape_of(all, tallies.iter()) {
                let own = entry(all, &tally);
                let is_accepted = tally.is_accepted && (own.is_accepted || own.left_out.total() == 0);
                own.take_greater(&tally);
                own.is_accepted |= is_accepted;
            }
        }
    }

    /// Drops those that lie within these times, and gives them.
    pub fn take_within(&mut self, counter: u32, times: &Times) -> Vec<Tally> {
        let Some((_, all)) = self.0.iter_mut().find(|(own, _)| *own == counter) else { return Vec::new() };
        all.extract_if(.., |tally| includes(times, &tally.times)).collect()
    }

    /// Puts in place of those within these times what `other` has there.
    pub(super) fn replace(&mut self, counter: u32, times: &Times, other: &Tallies) {
        self.take_within(counter, times);
        let all = self.of_mut(counter);
        let new = other.of(counter).iter().filter(|tally| is_overlapping(times, &tally.times));
        in_the_shape_of(all, new).iter().for_each(|tally| entry(all, tally).take_greater(tally));
    }

    pub(super) fn accept(&mut self, counter: u32, times: &Times) {
        let within = self.of_mut(counter).iter_mut().filter(|tally| includes(times, &tally.times));
        within.for_each(|tally| tally.is_accepted = true);
    }

    pub fn retain_counters(&mut self, is_kept: impl Fn(u32) -> bool, is_in_job: impl Fn(u32) -> bool) {
        self.0.retain(|(counter, _)| is_kept(*counter));
        for (_, all) in self.0.iter_mut().filter(|(counter, _)| !is_in_job(*counter)) {
            shorten(all, MAX_REMOVED_TALLIES);
        }
    }

    /// Of all its records.
    pub fn times(&self) -> Times {
        self.0.iter().flat_map(|(_, all)| all).fold(0..0, |times, tally| hull(&times, &tally.times))
    }
}

/// Where the newest bucket began that has dated records, and starts by this time.
fn last_dated_before(own: &[Tally], read: &[Tally], time: i64) -> i64 {
    let dated = || own.iter().chain(read).filter(|tally| !tally.is_undated).map(|tally| tally.times.start);
    match dated().filter(|start| *start <= time).max() {
        Some(start) => start,
        None if dated().next().is_some() => time,
        None => i64::MIN,
    }
}

/// The tallies, added up wherever one of `shape` takes several.
fn in_the_shape_of<'t>(shape: &[Tally], tallies: impl Iterator<Item = &'t Tally>) -> Vec<Tally> {
    let mut summed = Vec::new();
    for tally in tallies {
        entry(&mut summed, shape.iter().rfind(|own| own.takes(tally)).unwrap_or(tally)).add(tally);
    }
    summed
}

/// Records have been read again, as by a backfill after the job was mended. `is_read_again` tells of a tally whether
/// all its left-out records have been.
fn recount(all: &mut Vec<Tally>, again: &[&Tally], adds_nothing: bool, is_read_again: impl Fn(&Tally) -> bool) {
    let again = in_the_shape_of(all, again.iter().copied());
    let is_settled = |own: &Tally| own.left_out.total() > 0 && !is_read_again(own);
    let before: u64 = all.iter().filter(|own| !is_settled(own)).map(|own| own.left_out.total()).sum();
    let comparable = again.iter().filter(|tally| !all.iter().any(|own| is_settled(own) && own.takes(tally)));
    // A job that can no longer read what was counted has taken nothing away.
    if adds_nothing && comparable.map(|tally| tally.left_out.total()).sum::<u64>() >= before {
        for tally in again.iter().filter(|tally| !tally.is_undated) {
            let own = entry(all, tally);
            own.records = own.records.max(tally.records);
        }
        return;
    }
    all.retain(|own| !own.is_undated || is_settled(own));
    for own in all.iter_mut().filter(|own| !is_settled(own)) {
        (own.left_out, own.offsets) = (LeftOut::default(), 0..0);
    }
    again.iter().for_each(|tally| entry(all, tally).take_greater(tally));
}

/// One counter's tallies from all its inputs.
#[derive(Debug, Clone, Default)]
pub struct TallyReport {
    all: Vec<Tally>,
    /// The days on which the share of records with no element has jumped.
    jumps: Vec<i32>,
}

/// What the tallies say of one row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summed {
    /// None where a tally has records from outside the row too.
    pub records: Option<u64>,
    pub left_out: LeftOut,
    /// So many were bad, late or in another unit that the row is partial.
    pub has_too_many_faults: bool,
    pub has_jump: bool,
    /// Either would hold, had an operator not accepted it.
    pub has_accepted_faults: bool,
}

/// The records of one day, and how many of them had an element.
#[derive(Clone, Copy, Default)]
struct Share {
    records: f64,
    with_element: f64,
    before_first_null: f64,
    is_accepted: bool,
    is_from_before_an_edit: bool,
}

impl Share {
    /// Whether nearly every record has an element.
    fn is_clean(self) -> bool {
        self.with_element > 0.99 * self.records
    }

    /// Whether it is lower than the usual one by more than chance and the weekday explain.
    fn is_far_below(self, usual: Share) -> bool {
        let share = usual.with_element / usual.records;
        let (expected, tolerated) = (share * self.records, if usual.is_clean() { 0.05 } else { 0.25 });
        // A short run of records that all had an element does not show that all do.
        let doubted = (usual.with_element + 1.0) / (usual.records + 2.0);
        let deviation = (self.records * doubted * (1.0 - doubted) * (1.0 + self.records / usual.records)).sqrt();
        expected - self.with_element > (tolerated * expected).max(4.0 * deviation).max(FEW_RECORDS)
    }
}

impl TallyReport {
    /// `notices_jumps` is false for a counter whose element is NULL by design, as under `CASE`.
    pub fn new(tallies: impl Iterator<Item = Tally>, notices_jumps: bool) -> Self {
        // Most inputs have tallies for the same times.
        let mut summed = BTreeMap::new();
        for tally in tallies {
            let key = (tally.times.start, tally.times.end, tally.is_undated, tally.is_accepted);
            summed.entry(key).and_modify(|sum: &mut Tally| sum.add(&tally)).or_insert(tally);
        }
        let all: Vec<_> = summed.into_values().collect();
        Self { jumps: if notices_jumps { jumps(&all) } else { Vec::new() }, all }
    }

    /// `is_exact` is for a counter in which one missing record shows.
    pub fn of(&self, times: &Times, is_exact: bool) -> Summed {
        let mut sum = Summed { records: Some(0), ..Summed::default() };
        let (mut records, mut unaccepted) = (0, 0);
        for tally in self.all.iter().filter(|tally| is_overlapping(&tally.times, times)) {
            records += tally.records;
            sum.left_out = sum.left_out.zip(tally.left_out, u64::saturating_add);
            sum.records = sum.records.filter(|_| tally.is_undated || includes(times, &tally.times)).map(|_| records);
            let is_jump = tally.left_out.of(Reason::NoElement) > 0 && self.jumps.binary_search(&tally.day).is_ok();
            if tally.is_accepted {
                sum.has_accepted_faults |= is_jump;
            } else {
                unaccepted += tally.left_out.faulty();
                sum.has_jump |= is_jump;
            }
        }
        let are_too_many = |faulty: u64| faulty > if is_exact { 0 } else { records / TOLERANCE };
        sum.has_too_many_faults = are_too_many(unaccepted);
        sum.has_accepted_faults |= are_too_many(sum.left_out.faulty()) && !sum.has_too_many_faults;
        sum
    }

    /// The times of each tally that has records left out.
    pub fn times_with_left_out(&self) -> impl Iterator<Item = &Times> {
        self.all.iter().filter(|tally| tally.left_out.total() > 0).map(|tally| &tally.times)
    }
}

/// Each day is compared with the last sound one before it. After a rename, the old records lack today's element, so a
/// day from before an edit is compared with the first sound one after it too.
fn jumps(tallies: &[Tally]) -> Vec<i32> {
    let mut days = BTreeMap::<i32, Share>::new();
    for tally in tallies {
        let (day, nulls) = (days.entry(tally.day).or_default(), tally.left_out.of(Reason::NoElement));
        let records = tally.records - tally.left_out.faulty();
        day.records += records as f64;
        day.with_element += (records - nulls) as f64;
        day.before_first_null = day.before_first_null.max(tally.before_first_null as f64);
        day.is_accepted |= tally.is_accepted;
        day.is_from_before_an_edit |= tally.is_from_before_an_edit;
    }
    days.retain(|_, share| share.records > 0.0);
    let (mut jumps, mut usual) = (Vec::new(), None);
    for (day, share) in &days {
        let own_start = Share { records: share.before_first_null, with_element: share.before_first_null, ..*share };
        let is_jump = match usual.or(Some(own_start).filter(|start| start.records > 0.0)) {
            Some(usual) => share.is_far_below(usual),
            None => share.with_element == 0.0 && share.records > FEW_RECORDS,
        };
        jumps.extend(is_jump.then_some(*day));
        // Where all records had an element, a rename that is rolled out slowly must not become the usual.
        let is_slipping = usual.is_some_and(Share::is_clean) && !share.is_clean();
        if !is_jump && !is_slipping || share.is_accepted {
            usual = Some(sound_days(usual.filter(|_| !is_jump), *share));
        }
    }
    let mut later = None;
    for (day, share) in days.iter().rev() {
        if share.is_from_before_an_edit && later.is_some_and(|later| share.is_far_below(later)) {
            jumps.push(*day);
        } else {
            later = Some(sound_days(later, *share));
        }
    }
    jumps.sort_unstable();
    jumps
}

/// The usual share follows the latest days, and a day with few records moves it little.
fn sound_days(earlier: Option<Share>, day: Share) -> Share {
    let earlier = earlier.unwrap_or_default();
    Share {
        records: earlier.records / 2.0 + day.records,
        with_element: earlier.with_element / 2.0 + day.with_element,
        ..day
    }
}

/// Its start, length, day and records, and the rest only where it says anything.
#[derive(Serialize, Deserialize)]
struct StoredTally(i64, u64, i32, u64, #[serde(default, skip_serializing_if = "Option::is_none")] Option<Faults>);

#[derive(Serialize, Deserialize)]
struct Faults(LeftOut, Offset, Offset, u64, u8);

impl From<Tally> for StoredTally {
    fn from(tally: Tally) -> Self {
        let flags = [tally.is_undated, tally.is_from_before_an_edit, tally.is_accepted];
        let flags = flags.iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(*flag));
        let faults = Faults(tally.left_out, tally.offsets.start, tally.offsets.end, tally.before_first_null, flags);
        let length = tally.times.end.abs_diff(tally.times.start);
        Self(tally.times.start, length, tally.day, tally.records, (tally.left_out.total() > 0).then_some(faults))
    }
}

impl From<StoredTally> for Tally {
    fn from(StoredTally(start, length, day, records, faults): StoredTally) -> Self {
        let Faults(left_out, first, end, before_first_null, flags) =
            faults.unwrap_or(Faults(LeftOut::default(), 0, 0, records, 0));
        Self {
            times: start..start.saturating_add_unsigned(length),
            day,
            records: records.max(left_out.total()),
            left_out,
            offsets: first..end,
            before_first_null,
            is_undated: flags & 1 > 0,
            is_from_before_an_edit: flags & 2 > 0,
            is_accepted: flags & 4 > 0,
        }
    }
}
