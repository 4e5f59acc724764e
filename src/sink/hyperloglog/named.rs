//! Computes a named counter's keys for each record: one for each of its periods.

use bumpalo::collections::Vec as ArenaVec;
use jiff::civil::DateTime;

use super::counter::{Expiry, bytes_of, check_key, emit};
use crate::counts::{Label, NamedCounter, Period, push_part};
use crate::expr::{Expression, Fault, Record};
use crate::operator::{Operator, Output, Rest};
use crate::telemetry::Skip;

pub struct CountNamed {
    pub layout: NamedCounter,
    pub condition: Option<Expression>,
    pub by: Vec<Expression>,
    pub time: Option<Expression>,
    pub element: Expression,
    /// Among the job's named counters.
    pub number: usize,
    pub outlet: usize,
}

/// The buckets that one of the shortest lies in, which most records share with the one before.
#[derive(Default)]
pub struct Buckets {
    start: Option<DateTime>,
    /// None for one that has expired.
    keys: Vec<Option<(Label, Expiry)>>,
}

impl CountNamed {
    fn count<'a>(&'a self, record: &Record<'a>, out: &mut Output) -> Result<Option<Skip>, Fault> {
        let mut key = ArenaVec::with_capacity_in(self.layout.name.len() + 48, record.cx.arena);
        key.extend_from_slice_copy(self.layout.name.as_bytes());
        for part in &self.by {
            push_part(bytes_of(part, record)?, &mut key);
        }
        let Some(element) = bytes_of(&self.element, record)? else { return Ok(Some(Skip::NullElement)) };
        let Some(expression) = &self.time else {
            check_key(&key)?;
            return emit(out, self.outlet, &key, element, Expiry::after(self.layout.ttl)).map(|()| None);
        };
        let time = expression.eval(record)?;
        if time.is_null() {
            return Ok(Some(Skip::NullKey));
        }
        self.look_up(time.local(record.cx.zone).map_err(|fault| expression.blame(fault))?, out);
        key.push(b':');
        let stem = key.len();
        for period in 0..self.layout.every.len() {
            let Some((label, expiry)) = out.buckets[self.number].keys[period] else {
                out.skips[Skip::Expired] += 1;
                continue;
            };
            key.truncate(stem);
            key.extend_from_slice_copy(label.as_bytes());
            check_key(&key).and_then(|()| emit(out, self.outlet, &key, element, expiry))?;
        }
        Ok(None)
    }

    #[inline]
    fn look_up(&self, local: DateTime, out: &mut Output) {
        // A week may cross the end of a month, but a day crosses nothing.
        let start = self.layout.every[0].min(Period::Day).start(local);
        out.buckets.resize_with(out.buckets.len().max(self.number + 1), Buckets::default);
        let Buckets { start: known, keys } = &mut out.buckets[self.number];
        if known.replace(start) != Some(start) {
            let bucket = |period: &Period| match self.layout.expiry(*period, period.start(start)) {
                Some(millis) if millis <= out.now => None,
                millis => Some((period.label(start), Expiry(-millis.unwrap_or(0)))),
            };
            keys.clear();
            keys.extend(self.layout.every.iter().map(bucket));
        }
    }
}

impl Operator for CountNamed {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        if self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(record))?
            && let Some(reason) = self.count(record, out)?
        {
            out.skips[reason] += 1;
        }
        rest.run(record, out)
    }
}
