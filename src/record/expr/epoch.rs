//! Notices times since 1970 that are in another unit than the job says.
//!
//! Seconds that are read as milliseconds fall in January 1970, and microseconds fall past the year 9999. One such time
//! may be a stray or a birthday, so the functions give Flink's result. The check of a new job stops it if all are.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Form, Node, Typed};
use crate::record::value::{EpochUnit, Value, as_digits_of_a_date};

/// From 1971 to the end of 9999.
const SOUND_SECONDS: Range<f64> = 31_536_000.0..253_402_300_800.0;

pub struct Epoch {
    function: &'static str,
    number: Form,
    unit: EpochUnit,
    sound: Range<f64>,
    has_had_sound_time: AtomicBool,
    /// The job reads the same number in another unit too, and so chooses between them itself.
    is_one_of_several: AtomicBool,
    /// What was wrong with the first unsound time.
    mistake: OnceLock<String>,
}

impl Epoch {
    pub(super) fn watch(number: &mut Typed, function: &'static str, precision: u8) {
        let unit = EpochUnit(precision);
        let scale = unit.in_a_second() as f64;
        let epoch = Self {
            function,
            number: number.form.clone(),
            unit,
            sound: SOUND_SECONDS.start * scale..SOUND_SECONDS.end * scale,
            has_had_sound_time: AtomicBool::new(false),
            is_one_of_several: AtomicBool::new(false),
            mistake: OnceLock::new(),
        };
        if !matches!(number.node, Node::Constant(_) | Node::Text(_)) {
            number.node = Node::Epoch(number.node.clone().into(), Arc::new(epoch));
        }
    }

    #[inline]
    pub(super) fn note(&self, number: &Value<'_>) {
        let Some(number) = number.as_number().map(|number| number.to_f64()) else { return };
        if !self.sound.contains(&number) {
            self.note_unsound(number);
        } else if !self.is_sound() {
            self.has_had_sound_time.store(true, Ordering::Relaxed);
        }
    }

    #[cold]
    fn note_unsound(&self, number: f64) {
        if self.is_one_of_several.load(Ordering::Relaxed) {
            return;
        }
        match self.explain(number) {
            Some(mistake) if self.is_sound() => tracing::warn!("a record's time is misread: {mistake}"),
            Some(mistake) => _ = self.mistake.set(mistake),
            None => {}
        }
    }

    pub fn is_sound(&self) -> bool {
        self.has_had_sound_time.load(Ordering::Relaxed)
    }

    pub fn compare(&self, other: &Epoch) {
        if self.number == other.number && self.unit != other.unit {
            self.is_one_of_several.store(true, Ordering::Relaxed);
        }
    }

    /// An earlier run has checked it.
    pub fn trust(&self) {
        self.has_had_sound_time.store(true, Ordering::Relaxed);
    }

    /// What to write, if every time so far was in another unit.
    pub fn mistake(&self) -> Option<String> {
        self.mistake.get().filter(|_| !self.is_sound()).cloned()
    }

    pub fn digest(&self) -> u32 {
        Form::call(&format!("epoch {}", self.unit.0), [&self.number]).digest() as u32
    }

    /// None for a number that is no time in any unit, such as zero.
    fn explain(&self, number: f64) -> Option<String> {
        let Self { function, unit, .. } = self;
        let Some(likely) = EpochUnit::likely(number) else {
            let advice = "it looks like seconds that were divided by 1000, so give it the seconds, with no division";
            let is_divided = *unit == EpochUnit(0) && EpochUnit::likely(number * 1000.0) == Some(*unit);
            return is_divided.then(|| format!("the time in {function} lands in 1970; {advice}"));
        };
        let lands = if likely.0 < unit.0 { "in 1970" } else { "past the year 9999" };
        let right = match *function {
            "FROM_UNIXTIME" => format!("divide it by {}", likely.in_a_second()),
            _ => format!("give it the precision {0}, as in {function}(x, {0})", likely.0),
        };
        let or_digits = as_digits_of_a_date(number).map(|way_on| format!("; {way_on}")).unwrap_or_default();
        Some(format!(
            "{function} takes `{}` as {unit} since 1970, which lands {lands}; it looks like {likely}, so {right}{or_digits}",
            self.number
        ))
    }
}
