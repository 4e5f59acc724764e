//! Java's date patterns, such as `yyyy-MM-dd`, in the `en_US` locale.

use bumpalo::collections::String as ArenaString;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use crate::record::value::time::MONTHS;
use crate::record::value::{Context, Fault, Value};

pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const QUARTERS: [&str; 4] = ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"];

/// Flink formats a timestamp with one Java class and a `STRING` with another, and a few letters differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Letters {
    DateTimeFormatter,
    SimpleDateFormat,
}

pub enum Part {
    Literal(String),
    /// A letter and how often it is repeated.
    Field(u8, usize),
}

pub struct DatePattern {
    pub(super) parts: Vec<Part>,
    pub(super) letters: Letters,
}

impl Letters {
    fn most_repeats(self, letter: char) -> usize {
        match (self, letter) {
            (Self::SimpleDateFormat, 'X') => 3,
            (Self::SimpleDateFormat, _) if "GyYMLwWDdFEuaHkKhmsSzZ".contains(letter) => 19,
            (Self::SimpleDateFormat, _) => 0,
            (_, 'y' | 'u' | 'Y' | 'n' | 'N' | 'A') => 19,
            (_, 'S') => 9,
            (_, 'G' | 'M' | 'L' | 'E' | 'e' | 'c' | 'Q' | 'q' | 'X' | 'x') => 5,
            (_, 'D' | 'Z' | 'z') => 3,
            (_, 'd' | 'H' | 'h' | 'k' | 'K' | 'm' | 's' | 'w' | 'V') => 2,
            (_, 'a' | 'W' | 'F') => 1,
            _ => 0,
        }
    }
}

impl DatePattern {
    pub fn compile(pattern: &str, letters: Letters) -> Result<Self, String> {
        if pattern.contains("%Y") || pattern.contains("%d") {
            return Err("date patterns are Java's, not strftime's: write 'yyyy-MM-dd'".into());
        }
        let mut parts = Vec::new();
        let mut chars = pattern.chars().peekable();
        let mut quoted = false;
        while let Some(char) = chars.next() {
            if char == '\'' && chars.next_if_eq(&'\'').is_none() {
                quoted = !quoted;
            } else if !quoted && char.is_ascii_alphabetic() {
                let repeats = 1 + std::iter::from_fn(|| chars.next_if_eq(&char)).count();
                match letters.most_repeats(char) {
                    0 => return Err(format!("`{char}` is not a date pattern letter; quote text, as in ''{char}''")),
                    most if repeats > most => return Err(format!("too many `{char}` in the date pattern")),
                    _ => parts.push(Part::Field(char as u8, repeats)),
                }
            } else if !quoted && letters == Letters::DateTimeFormatter && matches!(char, '[' | ']') {
                // An optional section is always printed, since a timestamp has every field.
            } else if let Some(Part::Literal(text)) = parts.last_mut() {
                text.push(char);
            } else {
                parts.push(Part::Literal(char.into()));
            }
        }
        if quoted { Err("a quote in the date pattern is not closed".into()) } else { Ok(Self { parts, letters }) }
    }

    /// For letters that mean something else in other languages' patterns.
    pub fn warning(&self) -> Option<String> {
        let has = |wanted| self.parts.iter().any(|part| matches!(part, Part::Field(letter, _) if *letter == wanted));
        let has_hour = b"HhKk".iter().any(|letter| has(*letter));
        let mistakes = [
            (has(b'Y') && !has(b'w'), "`YYYY` without `ww` is wrong around New Year; write `yyyy`"),
            (
                has(b'm') && !has_hour && (has(b'y') || has(b'Y') || has(b'd')),
                "`mm` is the minute; write `MM` for the month",
            ),
            (has(b'D') && has(b'M'), "`DD` is the day of the year; write `dd`"),
            (has(b'h') && !has(b'a') && !has(b'B'), "`hh` is the same before and after noon; write `HH`"),
        ];
        let found: Vec<_> = mistakes.iter().filter(|(is_made, _)| *is_made).map(|(_, advice)| *advice).collect();
        (!found.is_empty()).then(|| found.join("; "))
    }

    /// Whether the text stays the same all through a minute. A local time's zone does not, where the clocks change.
    pub fn is_by_minute(&self) -> bool {
        !self.parts.iter().any(|part| matches!(part, Part::Field(letter, _) if b"sSnNAXxZzV".contains(letter)))
    }

    pub fn format<'a>(&self, time: Value<'_>, cx: Context<'a>) -> Result<&'a str, Fault> {
        let local = time.local(cx.zone)?;
        let mut out = ArenaString::with_capacity_in(32, cx.arena);
        for part in &self.parts {
            match *part {
                Part::Literal(ref text) => text.chars().for_each(|char| out.push(char)),
                Part::Field(letter @ (b'X' | b'x' | b'Z' | b'z' | b'V'), repeats) => {
                    push_zone(&mut out, letter, repeats, time, cx.zone)?;
                }
                Part::Field(letter, repeats) => self.push_field(&mut out, letter, repeats, local),
            }
        }
        Ok(out.into_bump_str())
    }

    fn push_field(&self, out: &mut ArenaString<'_>, letter: u8, repeats: usize, local: DateTime) {
        let simple = self.letters == Letters::SimpleDateFormat;
        let name = |full: &'static str| match repeats {
            5 if !simple => &full[..1],
            4.. => full,
            _ => &full[..3],
        };
        let year = |year: i16| i64::from(if repeats == 2 { year.rem_euclid(100) } else { year });
        let weekday = || local.weekday().to_sunday_zero_offset();
        let quarter = || (local.month() + 2) / 3;
        let nano_of_day = || local.time().duration_since(jiff::civil::Time::midnight()).as_nanos() as i64;
        let number: i64 = match letter {
            b'y' => year(if local.year() > 0 { local.year() } else { 1 - local.year() }),
            b'M' | b'L' if repeats > 2 => return out.push_str(name(MONTHS[local.month() as usize - 1])),
            b'M' | b'L' => local.month().into(),
            b'd' => local.day().into(),
            b'H' => local.hour().into(),
            b'm' => local.minute().into(),
            b's' => local.second().into(),
            b'S' if simple => local.millisecond().into(),
            b'S' => (local.subsec_nanosecond() / 10i32.pow(9 - repeats as u32)).into(),
            b'u' if simple => local.weekday().to_monday_one_offset().into(),
            b'u' => year(local.year()),
            b'Y' => year(end_of_week(local.date()).year()),
            b'w' => ((end_of_week(local.date()).day_of_year() + 6) / 7).into(),
            b'W' => ((local.day() + 12 - weekday()) / 7).into(),
            b'F' => ((local.day() + 6) / 7).into(),
            b'D' => local.day_of_year().into(),
            b'e' | b'c' if repeats <= 2 => (weekday() + 1).into(),
            b'E' | b'e' | b'c' => return out.push_str(name(WEEKDAYS[weekday() as usize])),
            b'Q' | b'q' if repeats == 4 => return out.push_str(QUARTERS[quarter() as usize - 1]),
            b'Q' | b'q' if repeats > 2 => {
                out.push_str(if repeats == 3 { "Q" } else { "" });
                return push_number(out, quarter().into(), 1);
            }
            b'Q' | b'q' => quarter().into(),
            b'a' => return out.push_str(if local.hour() < 12 { "AM" } else { "PM" }),
            b'h' => ((local.hour() + 11) % 12 + 1).into(),
            b'K' => (local.hour() % 12).into(),
            b'k' => ((local.hour() + 23) % 24 + 1).into(),
            b'n' => local.subsec_nanosecond().into(),
            b'N' => nano_of_day(),
            b'A' => nano_of_day() / 1_000_000,
            _ => {
                let [short, full] = if local.year() > 0 { ["AD", "Anno Domini"] } else { ["BC", "Before Christ"] };
                return out.push_str(if repeats < 4 { short } else { name(full) });
            }
        };
        push_number(out, number, repeats);
    }
}

/// American weeks start on Sunday, and belong to the year that holds their Saturday.
fn end_of_week(date: Date) -> Date {
    date.saturating_add(jiff::Span::new().days(6 - date.weekday().to_sunday_zero_offset()))
}

fn push_number(out: &mut ArenaString<'_>, number: i64, width: usize) {
    if number < 0 {
        out.push('-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unsigned_abs());
    (digits.len()..width).for_each(|_| out.push('0'));
    digits.chars().for_each(|digit| out.push(digit));
}

fn push_zone(
    out: &mut ArenaString<'_>,
    letter: u8,
    repeats: usize,
    time: Value<'_>,
    zone: &TimeZone,
) -> Result<(), Fault> {
    let info = zone.to_offset_info(time.instant(zone)?);
    let minutes = i64::from(info.offset().seconds() / 60);
    match letter {
        b'V' => out.push_str(zone.iana_name().unwrap_or(info.abbreviation())),
        b'z' => out.push_str(info.abbreviation()),
        b'X' if minutes == 0 => out.push('Z'),
        _ => {
            out.push(if minutes < 0 { '-' } else { '+' });
            push_number(out, minutes.abs() / 60, 2);
            if letter == b'Z' || repeats > 1 || minutes % 60 != 0 {
                out.push_str(if letter != b'Z' && matches!(repeats, 3 | 5) { ":" } else { "" });
                push_number(out, minutes.abs() % 60, 2);
            }
        }
    }
    Ok(())
}
