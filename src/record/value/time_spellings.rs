//! The ways that Java, Jackson, Gson, JavaScript, .NET and people write a time, besides ISO 8601.

use std::sync::LazyLock;

use jiff::{Timestamp, civil};
use regex::{Captures, Regex};

use super::Value;
use super::time::{self, MONTHS};

/// Each has one meaning. CST, IST, BST and PST each have several, and so have no place here.
const ZONES: &[(&str, &str)] = &[
    ("Z", "Z"),
    ("UTC", "Z"),
    ("GMT", "Z"),
    ("WET", "Z"),
    ("WEST", "+01"),
    ("CET", "+01"),
    ("CEST", "+02"),
    ("EET", "+02"),
    ("EEST", "+03"),
    ("HKT", "+08"),
    ("SGT", "+08"),
    ("JST", "+09"),
    ("KST", "+09"),
    ("AEST", "+10"),
    ("AEDT", "+11"),
    ("EST", "-05"),
    ("EDT", "-04"),
    ("MST", "-07"),
    ("MDT", "-06"),
    ("PDT", "-07"),
];

const WEEKDAY: &str = r"(?:[A-Za-z]+, |(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]* )?";
const CLOCK: &str = r"(?<hour>\d\d?)(?<minutes>:\d\d(?::\d\d(?:[.,]\d+)?)?)(?: ?(?<half>[AaPp])[Mm])?";
/// JavaScript adds the zone's name in brackets, in any language.
const ZONE: &str = r"(?: ?(?<zone>[A-Z]{1,5})?(?<offset>[+-]\d\d?(?::?\d\d)?)?(?u: \(.*\))?)";

static SPELLINGS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    // Anything else after the date is tried as ISO 8601 has it.
    let time = format!("(?:,?[ :](?:at )?{CLOCK}{ZONE}|,?[ :]?(?<iso>[ -~]*))");
    let spellings = [
        // 1 Mar 2026 14:30, mail's Sun, 01 Mar 2026 14:30:00 GMT, and a web server's 01/Mar/2026:14:30:00 +0000
        format!(r"(?<day>\d\d?)[ /-](?<month>[A-Za-z]{{3,9}}),?[ /-](?<year>\d{{4}}){time}"),
        // Gson's Mar 1, 2026 2:30:00 PM, and JavaScript's Sun Mar 01 2026 15:30:00 GMT+0100
        format!(r"(?<month>[A-Za-z]{{3,9}}) (?<day>\d\d?),?[ /-](?<year>\d{{4}}){time}"),
        // Java's Sun Mar 01 14:30:00 UTC 2026
        format!(r"(?<month>[A-Za-z]{{3}})  ?(?<day>\d\d?) {CLOCK}{ZONE} (?<year>\d{{4}})"),
        // 2026-03-01 2:30:00 PM
        format!(r"(?<year>\d{{4}})[/-](?<month>\d\d?)[/-](?<day>\d\d?){time}"),
    ];
    let compile = |spelling: &String| Regex::new(&format!("(?-u)^{WEEKDAY}{spelling}$")).expect("a valid pattern");
    spellings.iter().map(compile).collect()
});

#[cold]
pub fn read(value: &Value<'_>) -> Option<Value<'static>> {
    match value {
        Value::Text(text) => from_dot_net(text).or_else(|| in_words(text)),
        Value::Array(parts) => from_parts(parts),
        Value::Row(_) => from_object(value),
        _ => None,
    }
}

/// The abbreviation that keeps a time from being read.
pub fn unknown_zone(text: &str) -> Option<String> {
    with_parts(text, |parts| Some(parts.name("zone")?.as_str().to_owned()).filter(|zone| offset_of(zone).is_none()))
}

fn offset_of(zone: &str) -> Option<&'static str> {
    ZONES.iter().find(|(known, _)| *known == zone).map(|(_, offset)| *offset)
}

fn with_parts<T>(text: &str, take: impl FnOnce(&Captures<'_>) -> Option<T>) -> Option<T> {
    // Java 20 and later put a narrow space before PM.
    let text = text.trim().replace(['\u{202f}', '\u{a0}'], " ");
    take(&SPELLINGS.iter().find_map(|spelling| spelling.captures(&text))?)
}

fn in_words(text: &str) -> Option<Value<'static>> {
    with_parts(text, |parts| {
        let part = |name| parts.name(name).map(|part| part.as_str());
        let month = &parts["month"];
        let is_named = |name: &&str| name.get(..month.len()).is_some_and(|start| start.eq_ignore_ascii_case(month));
        let month = month.parse().ok().or_else(|| Some(MONTHS.iter().position(is_named)? + 1))?;
        let date = format!("{}-{month}-{}", &parts["year"], &parts["day"]);
        let Some(hour) = part("hour") else { return time::parse(&format!("{date} {}", part("iso")?)) };
        let hour = match (hour.parse::<u8>().ok()?, part("half")) {
            (hour, None) => hour,
            (hour @ 1..=12, Some("A" | "a")) => hour % 12,
            (hour @ 1..=12, Some(_)) => hour % 12 + 12,
            _ => return None,
        };
        let offset = match (part("zone"), part("offset")) {
            (None, None) => String::new(),
            (None | Some("GMT" | "UTC"), Some(offset)) if matches!(offset.find(':').unwrap_or(offset.len()), 2 | 4) => {
                format!("{}0{}", &offset[..1], &offset[1..])
            }
            (None | Some("GMT" | "UTC"), Some(offset)) => offset.into(),
            (Some(zone), None) => offset_of(zone)?.into(),
            (Some(_), Some(_)) => return None,
        };
        time::parse(&format!("{date} {hour}{}{offset}", &parts["minutes"]))
    })
}

/// `/Date(1772375400000+0100)/`. The number is in UTC whatever the offset.
fn from_dot_net(text: &str) -> Option<Value<'static>> {
    let inside = text.strip_prefix("/Date(")?.strip_suffix(")/")?;
    let end = inside.rfind(['+', '-']).filter(|sign| *sign > 0).unwrap_or(inside.len());
    Some(Value::Instant(Timestamp::from_millisecond(inside[..end].parse().ok()?).ok()?, 3))
}

fn small<T: TryFrom<i64>>(part: &Value<'_>) -> Option<T> {
    if let Value::Int(number) = part { T::try_from(*number).ok() } else { None }
}

/// Jackson's `[2026, 3, 1, 14, 30]`, which leaves out seconds and nanoseconds that are zero.
fn from_parts(parts: &[Value<'_>]) -> Option<Value<'static>> {
    let [year @ Value::Int(1000..), month, day, clock @ ..] = parts else { return None };
    let date = civil::Date::new(small(year)?, small(month)?, small(day)?).ok()?;
    let (hour, minute, second, nanos) = match clock {
        [] => return Some(Value::Date(date)),
        [hour, minute] => (hour, minute, 0, 0),
        [hour, minute, second] => (hour, minute, small(second)?, 0),
        [hour, minute, second, nanos] => (hour, minute, small(second)?, small(nanos)?),
        _ => return None,
    };
    let time = civil::Time::new(small(hour)?, small(minute)?, second, nanos).ok()?;
    Some(Value::Timestamp(date.to_datetime(time), if nanos == 0 { 0 } else { 9 }))
}

/// What Jackson and Gson make of `java.time` where they have no adapter for it.
fn from_object(object: &Value<'_>) -> Option<Value<'static>> {
    for (seconds, nanos) in [("epochSecond", "nano"), ("seconds", "nanos")] {
        if let (Some(seconds), Some(nanos)) = (small(&object.field(seconds)), small(&object.field(nanos))) {
            return Some(Value::Instant(Timestamp::new(seconds, nanos).ok()?, 9));
        }
    }
    let date = ["year", "month", "day"].map(|name| object.field("date").field(name));
    let clock = ["hour", "minute", "second", "nano"].map(|name| object.field("time").field(name));
    from_parts(&[&date[..], &clock].concat())
}
