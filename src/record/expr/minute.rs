//! Tells cheaply that two times lie in the same minute, so that what was computed for one serves the other.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::node::Apply;
use crate::record::value::{Context, Fault, Value};

/// Until then some zones were off by seconds, so their minutes were not UTC's.
const FIRST_YEAR: u32 = u32::from_be_bytes(*b"1973");
const FIRST_SECOND: i64 = 94_694_400;

/// Times with equal ones show the same minute on any zone's clock, or are all malformed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Minute([u8; 16], u64);

impl Minute {
    /// None where only reading the whole time can tell.
    #[inline(always)]
    pub fn of(time: &Value<'_>) -> Option<Self> {
        // No text starts like these.
        let numbered = |kind: u8, number: i64| Self([kind; 16], number as u64);
        match time {
            Value::Text(text) => Self::of_text(text.as_bytes()),
            Value::Instant(at, _) => (at.as_second() >= FIRST_SECOND).then(|| numbered(0xfe, at.as_second() / 60)),
            Value::Timestamp(at, _) => {
                let parts = [at.month(), at.day(), at.hour(), at.minute()];
                Some(numbered(0xff, parts.iter().fold(at.year().into(), |all, part| all << 8 | i64::from(*part))))
            }
            _ => None,
        }
    }

    /// It is the text without its seconds and their fraction.
    #[inline(always)]
    fn of_text(text: &[u8]) -> Option<Self> {
        let (head, rest) = text.split_first_chunk()?;
        let [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _] = head else { return None };
        let zone = match rest {
            [b':', b'0'..=b'5', b'0'..=b'9', b'.', b'0'..=b'9', rest @ ..] => {
                &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..]
            }
            [b':', b'0'..=b'5', b'0'..=b'9', zone @ ..] => zone,
            _ => return None,
        };
        let is_plain = matches!(zone, [] | [b'Z'] | [b'+' | b'-', ..]) && zone.len() < 8;
        (is_plain && u32::from_be_bytes(*head.first_chunk()?) >= FIRST_YEAR)
            .then(|| Self(*head, zone.iter().fold(1, |all, byte| all << 8 | u64::from(*byte))))
    }
}

/// A function from a time to text that is the same all through a minute. Each thread keeps its latest result.
#[derive(Clone)]
pub struct ByMinute {
    apply: Apply,
    number: usize,
}

/// A function's number, its input and its result.
type Latest = (usize, Option<Minute>, String);

thread_local! {
    static LATEST: RefCell<[Latest; 64]> = const { RefCell::new([const { (0, None, String::new()) }; 64]) };
}

impl ByMinute {
    pub fn new(apply: Apply) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self { apply, number: MADE.fetch_add(1, Ordering::Relaxed) }
    }

    /// Gives `take` the text, unless it is NULL.
    #[inline(always)]
    pub fn with<'a, T>(
        &self,
        time: &Value<'a>,
        cx: Context<'a>,
        take: impl FnOnce(&str) -> T,
    ) -> Result<Option<T>, Fault> {
        let minute = Minute::of(time);
        LATEST.with_borrow_mut(|all| {
            let (number, known, text) = &mut all[self.number % all.len()];
            if minute.is_none() || *known != minute || *number != self.number {
                let fresh = if time.is_null() { Value::Null } else { (self.apply)(std::slice::from_ref(time), cx)? };
                let Value::Text(fresh) = fresh else { return Ok(None) };
                (*number, *known) = (self.number, minute);
                fresh.clone_into(text);
            }
            Ok(Some(take(text)))
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn texts_with_equal_minutes_read_alike() {
        let spellings =
            ["2026-03-29T00:59:59.999Z", "2026-03-01 14:30:07", "1972-01-07T00:44:10Z", "2026-12-31T23:59:30.1+05:30"];
        let (zone, seen) = (TimeZone::get("Africa/Monrovia").unwrap(), RefCell::new(std::collections::HashMap::new()));
        crate::runtime::fuzz::mutations(&spellings.map(|text| text.as_bytes().to_vec()), 100_000, |input| {
            let time = Value::text_or_bytes(input);
            let Some(Minute(head, tail)) = Minute::of(&time) else { return };
            let read = time.local(&zone).ok().map(|local| (local.date(), local.hour(), local.minute()));
            assert_eq!(*seen.borrow_mut().entry((head, tail)).or_insert(read), read, "{time:?}");
        });
        assert!(seen.borrow().len() > 100);
    }
}
