//! What is asked of a named counter.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;

use super::{NamedCounter, Period};
use crate::error::{Error, Result};
use crate::suggest::did_you_mean;
use crate::units::parse_duration;
use crate::value::{Value, time};

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Question {
    /// From this date or time, inclusive
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,
    /// Before this time, or through this date
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,
    /// So many days or hours, counting the present one: 7d, 24h
    #[arg(long, value_name = "DURATION")]
    pub last: Option<String>,
    /// A row for each hour, day, week, month or year
    #[arg(long, value_name = "PERIOD")]
    pub every: Option<Period>,
    /// A row for each value of one of the counter's `by`
    #[arg(long, value_name = "NAME")]
    pub by: Vec<String>,
    /// Only this value of one of them, as in country=DE; repeat it for either of several
    #[arg(long = "where", value_name = "NAME=VALUE")]
    pub conditions: Vec<String>,
}

fn mistake(counter: &NamedCounter, problem: impl std::fmt::Display) -> Error {
    Error::job(format!("{}: {problem}", counter.name))
}

/// A time, or the start of a date, week, month or year. As an end, which is exclusive, such a period is included.
pub fn read_bound(text: &str, is_end: bool) -> Option<Value<'static>> {
    let label = Period::parse_label(text.as_bytes()).filter(|(period, _)| *period != Period::Hour);
    let (period, start) = match (label, time::parse(text)) {
        (Some(label), _) => label,
        (_, Some(Value::Date(date))) => (Period::Day, date.into()),
        (_, time) => return time,
    };
    Some(Value::Timestamp(if is_end { period.next(start) } else { start }, 0))
}

fn place_of(counter: &NamedCounter, name: &str) -> Result<usize> {
    let place = counter.by.iter().position(|known| known == name.trim());
    place.ok_or_else(|| {
        mistake(
            counter,
            format_args!("it is not counted by `{name}`{}", did_you_mean(name, counter.by.iter().map(String::as_str))),
        )
    })
}

impl Question {
    pub fn is_of_time(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.last.is_some() || self.every.is_some()
    }

    /// The places, among the counter's `by`, that rows are told apart by.
    pub fn groups(&self, counter: &NamedCounter) -> Result<Vec<usize>> {
        let names = self.by.iter().flat_map(|names| {
            if counter.by.contains(names) { vec![names.as_str()] } else { names.split(',').collect() }
        });
        names.map(|name| place_of(counter, name)).collect()
    }

    /// For each of the counter's `by`, the values that are allowed, as keys have them. None listed allows all.
    pub fn allowed(&self, counter: &NamedCounter) -> Result<Vec<Vec<Vec<u8>>>> {
        let mut allowed = vec![Vec::new(); counter.by.len()];
        for condition in &self.conditions {
            // A name is an expression, which may itself hold `=`.
            let known = counter.by.iter().find_map(|name| {
                let (gap, value) = condition.strip_prefix(name.as_str())?.split_once('=')?;
                gap.trim().is_empty().then_some((&condition[..name.len() + gap.len()], value))
            });
            let (name, value) = known
                .or(condition.split_once('='))
                .ok_or_else(|| Error::job("`where` takes NAME=VALUE, as in country=DE"))?;
            let value = if name.ends_with(' ') { value.trim() } else { value };
            let quoted =
                value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).map(|text| text.replace("''", "'"));
            let (mut part, bare) = (Vec::new(), Some(value).filter(|value| value.as_bytes() != super::NULL));
            super::push_part(quoted.as_deref().or(bare).map(str::as_bytes), &mut part);
            allowed[place_of(counter, name)?].push(part.split_off(1));
        }
        Ok(allowed)
    }

    /// On the counter's local clock. `stored` spans the buckets that exist, and fills in an end that is not given.
    pub fn range(
        &self,
        counter: &NamedCounter,
        now: Timestamp,
        stored: Option<Range<DateTime>>,
    ) -> Result<Option<Range<DateTime>>> {
        let Some(finest) = counter.every.first().copied() else {
            return if self.is_of_time() {
                Err(mistake(counter, "it counts for all time, since it has no `every`"))
            } else {
                Ok(None)
            };
        };
        if let Some(period) = self.every.filter(|period| *period < finest) {
            return Err(mistake(
                counter,
                format_args!("it is not kept by {}, only by {} and up", period.name(), finest.name()),
            ));
        }
        let now = counter.zone.to_datetime(now);
        if let Some(last) = &self.last {
            if self.from.is_some() || self.to.is_some() {
                return Err(Error::job("give `last`, or `from` and `to`, not both"));
            }
            let length = parse_duration(last).map_err(|problem| Error::job(format!("`last`: {problem}")))?;
            if !length.as_millis().is_multiple_of(3_600_000) {
                return Err(Error::job("`last` takes whole hours or days, such as 24h or 30d; `m` is minutes"));
            }
            let unit = if last.to_lowercase().contains('h') { Period::Hour } else { Period::Day };
            if unit == Period::Hour && finest != unit {
                return Err(mistake(counter, "it is not kept by hour; give `last` in days, as in 1d for today"));
            }
            let end = unit.next(unit.start(now));
            return if length.is_zero() {
                Err(Error::job("`last` must be longer than zero"))
            } else {
                Ok(Some(end.saturating_sub(length)..end))
            };
        }
        let local = |name: &str, text: &String| {
            let time = read_bound(text, name == "to").and_then(|time| time.local(&counter.zone).ok());
            time.ok_or_else(|| {
                Error::job(format!("`{name}` takes a date or a time, such as 2026-03-01 or 2026-03-01T14:00"))
            })
        };
        let (from, to) = (
            self.from.as_ref().map(|text| local("from", text)).transpose()?,
            self.to.as_ref().map(|text| local("to", text)).transpose()?,
        );
        let stored = stored.unwrap_or(finest.start(now)..finest.next(finest.start(now)));
        let start = from.unwrap_or_else(|| {
            to.map_or(stored.start, |to| {
                stored.start.min(finest.start(to.saturating_sub(jiff::SignedDuration::from_secs(1))))
            })
        });
        let end = to.unwrap_or(stored.end.max(finest.next(finest.start(start))));
        if start < end { Ok(Some(start..end)) } else { Err(Error::job("`from` must be before `to`")) }
    }
}
