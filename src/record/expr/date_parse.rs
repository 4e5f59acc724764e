//! Reads text by a Java date pattern. A date that does not exist is refused, where Java would move it.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use super::date_pattern::{DatePattern, Letters, Part, WEEKDAYS};
use crate::record::value::time::{self, MONTHS};

#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour: i64,
    half_day_hour: Option<i64>,
    afternoon: Option<bool>,
    minute: i64,
    second: i64,
    nanos: i64,
    zone: Option<TimeZone>,
}

fn is_numeric(part: &Part) -> bool {
    matches!(part, Part::Field(letter, repeats) if b"yuYdDHkKhmsSnwWF".contains(letter) || b"ML".contains(letter) && *repeats < 3)
}

impl DatePattern {
    /// The local time, and the zone if the text has one. What the pattern lacks is taken from 1970-01-01 00:00.
    pub fn parse(&self, mut text: &str) -> Option<(DateTime, Option<TimeZone>)> {
        let lenient = self.letters == Letters::SimpleDateFormat;
        let mut fields = Fields::default();
        for (index, part) in self.parts.iter().enumerate() {
            text = match part {
                Part::Literal(literal) => text.strip_prefix(literal.as_str())?,
                Part::Field(letter, repeats) if is_numeric(part) => {
                    let text = if lenient { text.trim_start_matches(' ') } else { text };
                    let available = text.bytes().take_while(u8::is_ascii_digit).count();
                    let is_fixed = self.parts.get(index + 1).is_some_and(is_numeric)
                        || !lenient && *repeats > 1 && *letter != b'D';
                    let width = if is_fixed { *repeats } else { available };
                    let number = text
                        .get(..width)
                        .filter(|_| width <= available && (lenient || width >= *repeats))?
                        .parse()
                        .ok()?;
                    fields.set(*letter, number, *repeats == 2 && width == 2, width, lenient)?;
                    &text[width..]
                }
                Part::Field(letter, _) => fields.read_word(*letter, text)?,
            };
        }
        Some((fields.local().filter(|_| lenient || text.is_empty())?, fields.zone))
    }
}

impl Fields {
    fn set(&mut self, letter: u8, number: i64, two_digits: bool, width: usize, lenient: bool) -> Option<()> {
        match letter {
            b'u' if lenient => {}
            // Java's lenient century moves with today's date, which a replay must not depend on.
            b'y' | b'u' | b'Y' if two_digits => {
                self.year = Some(number + if lenient && number >= 50 { 1900 } else { 2000 })
            }
            b'y' | b'u' | b'Y' => self.year = Some(number),
            b'M' | b'L' => self.month = Some(number),
            b'd' => self.day = Some(number),
            b'D' => self.day_of_year = Some(number),
            b'H' => self.hour = number,
            b'k' => self.hour = if number == 24 { 0 } else { number },
            b'h' | b'K' => self.half_day_hour = Some(Some(number).filter(|hour| *hour <= 12)? % 12),
            b'm' => self.minute = number,
            b's' => self.second = number,
            b'S' if lenient => self.nanos = number.checked_mul(1_000_000)?,
            b'S' => self.nanos = number * 10i64.pow(9u32.checked_sub(width as u32)?),
            b'n' => self.nanos = number,
            _ => {}
        }
        Some(())
    }

    fn read_word<'t>(&mut self, letter: u8, text: &'t str) -> Option<&'t str> {
        let named = |names: &[&str]| {
            let starts_with = |word: &str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            let length = |name: &str| {
                [name, &name[..name.len().min(3)]].into_iter().find(|word| starts_with(word)).map(str::len)
            };
            names.iter().zip(0..).find_map(|(name, index): (_, i64)| Some((index, &text[length(name)?..])))
        };
        match letter {
            b'M' | b'L' => named(&MONTHS).map(|(index, rest)| (self.month = Some(index + 1), rest).1),
            b'a' => named(&["AM", "PM"]).map(|(index, rest)| (self.afternoon = Some(index == 1), rest).1),
            b'E' | b'e' | b'c' => named(&WEEKDAYS).map(|(_, rest)| rest),
            b'G' => named(&["AD"]).map(|(_, rest)| rest),
            b'X' | b'x' | b'Z' | b'z' | b'V' => {
                let end = text
                    .find(|char: char| !char.is_ascii_alphanumeric() && !"+-:/_".contains(char))
                    .unwrap_or(text.len());
                self.zone = Some(time::zone(&text[..end])?);
                Some(&text[end..])
            }
            _ => None,
        }
    }

    fn local(&self) -> Option<DateTime> {
        let small = |number: i64| i8::try_from(number).ok();
        let date = Date::new(
            self.year.unwrap_or(1970).try_into().ok()?,
            small(self.month.unwrap_or(1))?,
            small(self.day.unwrap_or(1))?,
        );
        let date = match self.day_of_year.filter(|_| self.day.is_none()) {
            Some(day) => date.ok()?.with().day_of_year(day.try_into().ok()?).build(),
            None => date,
        };
        let hour =
            self.half_day_hour.map_or(self.hour, |hour| hour + if self.afternoon == Some(true) { 12 } else { 0 });
        let time = Time::new(small(hour)?, small(self.minute)?, small(self.second)?, self.nanos.try_into().ok()?);
        Some(date.ok()?.to_datetime(time.ok()?))
    }
}
