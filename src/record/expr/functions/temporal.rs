//! Functions that read the clock, or turn times into text and numbers and back.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::Body::{Build, Plain, Volatile};
use super::{Built, Computed, Function, Prepared};
use crate::record::expr::date_pattern::{DatePattern, Letters};
use crate::record::expr::minute::ByMinute;
use crate::record::expr::{Epoch, Node, Typed, cast};
use crate::record::value::decimal::Decimal;
use crate::record::value::number::Number;
use crate::record::value::{Context, EpochUnit, Fault, Type, Value, time};
use crate::runtime::clock;

/// The first second of the year 0. Flink gives NULL before it, and after the year 9999.
const FIRST_SECOND: i64 = -62_167_219_200;
const SQL_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("DATE_FORMAT(t, pattern)", "The time as text, by a Java pattern such as `yyyy-MM-dd`.", Build(date_format)),
    Function("TO_TIMESTAMP_LTZ(epoch[, value[, zone]]); TO_TIMESTAMP_LTZ(epoch[, precision]), TO_TIMESTAMP_LTZ(s[, pattern[, zone]])", "An instant. The precision is 0 for seconds, 3 (the default) for milliseconds, 6 or 9.", Build(to_instant)),
    Function("TO_TIMESTAMP(s[, pattern])", "A timestamp from text; NULL where it does not fit.", Build(|all| from_text(all, Type::Timestamp(3)))),
    Function("TO_DATE(s[, pattern])", "A date from text; NULL where it does not fit.", Build(|all| from_text(all, Type::Date))),
    Function("FROM_UNIXTIME(epoch[, pattern])", "Seconds since 1970 as text.", Build(from_unix_time)),
    Function("UNIX_TIMESTAMP([s[, pattern]])", "Text as seconds since 1970; with no argument, now.", Build(unix_timestamp)),
    Function("CONVERT_TZ(s, zone, other_zone) STRING", "A time in one zone, as the other shows it.", Plain(convert_zone)),
    Function("NOW|CURRENT_TIMESTAMP|CURRENT_ROW_TIMESTAMP|PROCTIME() TIMESTAMP_LTZ(3)", "The present instant.", Volatile(|_, cx| now(Type::TimestampLtz(3), cx))),
    Function("LOCALTIMESTAMP() TIMESTAMP(3); LOCALTIMESTAMP", "The present local time.", Volatile(|_, cx| now(Type::Timestamp(3), cx))),
    Function("CURRENT_DATE() DATE; CURRENT_DATE", "Today.", Volatile(|_, cx| now(Type::Date, cx))),
    Function("CURRENT_TIME|LOCALTIME() TIME(0); CURRENT_TIME", "The time of day.", Volatile(|_, cx| now(Type::Time(0), cx))),
];

fn now<'a>(ty: Type, cx: Context<'a>) -> Computed<'a> {
    cast::cast(Value::Instant(clock::for_expressions(), 9), &Type::Any, &ty, cx)
}

fn pattern(argument: &Typed, letters: Letters) -> Result<Prepared<DatePattern>, String> {
    Prepared::new(argument, move |text| DatePattern::compile(text, letters))
}

fn with_default_pattern(mut arguments: Vec<Typed>) -> Vec<Typed> {
    arguments.resize(2, Typed::new(Node::Text(SQL_PATTERN.into()), Type::String));
    arguments
}

fn date_format(arguments: Vec<Typed>) -> Built {
    let strict = arguments[0].is_strict_text();
    let pattern = pattern(&arguments[1], if strict { Letters::SimpleDateFormat } else { Letters::DateTimeFormatter })?;
    let warning = pattern.fixed().and_then(DatePattern::warning);
    let sql = DatePattern::compile(SQL_PATTERN, Letters::SimpleDateFormat)?;
    let is_by_minute = pattern.fixed().is_some_and(DatePattern::is_by_minute);
    let call = Typed::call(arguments, Type::String, move |values, cx| {
        let time = match values[0] {
            Value::Text(text) if strict => match sql.parse(text) {
                Some((local, _)) => Value::Timestamp(local, 0),
                None => return Ok(Value::Null),
            },
            time @ Value::Time(..) => cast::cast(time, &Type::Any, &Type::Timestamp(9), cx)?,
            time => time,
        };
        static UTC: TimeZone = TimeZone::UTC;
        let cx = if strict { Context { zone: &UTC, ..cx } } else { cx };
        pattern.with(values.get(1).unwrap_or(&Value::Null), cx, |pattern| pattern.format(time, cx).map(Value::Text))
    });
    let node = match call.node {
        Node::Call(mut arguments, apply) if is_by_minute && !strict => {
            Node::ByMinute(arguments.swap_remove(0).into(), ByMinute::new(apply))
        }
        node => node,
    };
    Ok(Typed { warning, node, ..call })
}

/// A date or time in whichever spelling the argument allows: SQL's alone if it is a declared `STRING`.
fn spelt(value: Value<'_>, strict: bool) -> Result<Option<Value<'static>>, Fault> {
    match value {
        Value::Text(text) if strict && (!time::is_sql_spelling(text) || text.matches(':').count() == 1) => Ok(None),
        Value::Text(text) if strict => Ok(time::parse(text)),
        Value::Text(_) if value.as_number().is_none() => Ok(value.point_in_time().ok()),
        _ => value.point_in_time().map(Some),
    }
}

/// With a zone in the text it is an instant. Flink falls back on SQL's spelling, and so does this.
fn by_pattern<'a>(value: Value<'a>, pattern: &DatePattern, cx: Context<'a>) -> Computed<'a> {
    let text = value.text(cx)?;
    Ok(match pattern.parse(text) {
        Some((local, None)) => Value::Timestamp(local, 9),
        Some((local, Some(zone))) => Value::Instant(zone.to_timestamp(local).map_err(time::out_of_range)?, 9),
        None => spelt(Value::Text(text), true)?.unwrap_or(Value::Null),
    })
}

/// The text, as a time that has not been given a type yet.
fn parsed(arguments: Vec<Typed>) -> Built {
    let strict = arguments[0].is_strict_text();
    let Some(pattern) = arguments.get(1).map(|argument| pattern(argument, Letters::DateTimeFormatter)).transpose()?
    else {
        return Ok(Typed::call(arguments, Type::Any, move |values, _| {
            Ok(spelt(values[0], strict)?.unwrap_or(Value::Null))
        }));
    };
    Ok(Typed::call(arguments, Type::Any, move |v, cx| pattern.with(&v[1], cx, |pattern| by_pattern(v[0], pattern, cx))))
}

fn from_text(arguments: Vec<Typed>, ty: Type) -> Built {
    if arguments.len() == 1 && arguments[0].is_strict_text() && ty == Type::Date {
        let date = Typed::call(arguments, Type::Any, |values, _| {
            Ok(time::start_of_period(values[0]).or(spelt(values[0], true)?).unwrap_or(Value::Null))
        });
        return Ok(date.cast_to(ty));
    }
    Ok(parsed(arguments)?.cast_to(ty))
}

fn to_instant(mut arguments: Vec<Typed>) -> Built {
    let is_text = arguments.get(1).map_or(arguments[0].is_strict_text(), |second| second.ty.is_text());
    if is_text {
        let zone = arguments.split_off(arguments.len().min(2));
        return Ok(Typed::call([vec![parsed(arguments)?], zone].concat(), Type::TimestampLtz(3), |values, cx| {
            let zone = values.get(1).map(|name| zone_named(*name, cx)).transpose()?;
            Ok(Value::Instant(time::truncate_instant(values[0].instant(&zone.unwrap_or(TimeZone::UTC))?, 3)?, 3))
        }));
    }
    let shown = arguments.get(1).and_then(Typed::literal_integer).map_or(3, |precision| precision.clamp(3, 9) as u8);
    let wrong = "the precision is 0 for seconds, 3 for milliseconds, 6 for micro- or 9 for nanoseconds";
    if arguments.len() > 2
        || arguments.get(1).and_then(Typed::literal_integer).is_some_and(|precision| !(0..=9).contains(&precision))
    {
        return Err(wrong.into());
    }
    if let Some(precision) = arguments.get(1).map_or(Some(3), Typed::literal_integer) {
        Epoch::watch(&mut arguments[0], "TO_TIMESTAMP_LTZ", precision as u8);
    }
    Ok(Typed::call(arguments, Type::TimestampLtz(shown), move |values, cx| {
        match super::optional_integer(values.get(1), 3)? {
            // A number that its schema has made a time already. Its count from 1970 was on the UTC clock.
            0..=9 if values.len() == 2 && matches!(values[0], Value::Timestamp(..) | Value::Instant(..)) => {
                Ok(Value::Instant(time::truncate_instant(values[0].instant(&TimeZone::UTC)?, shown)?, shown))
            }
            _ if values.len() == 1 && values[0].as_number().is_none() => {
                cast::cast(values[0], &Type::Any, &Type::TimestampLtz(3), cx)
            }
            precision @ 0..=9 => Ok(from_epoch(values[0].number()?, precision as u8, shown)),
            _ => Err(Fault::new(wrong)),
        }
    }))
}

fn from_epoch(epoch: Number, precision: u8, shown: u8) -> Value<'static> {
    let nanos_a_unit = 10i64.pow((9 - precision).into());
    let instant = match (epoch, precision) {
        (Number::Int(seconds), 0) => Timestamp::from_second(seconds).ok(),
        (Number::Int(millis), 3) => Timestamp::from_millisecond(millis).ok(),
        _ => {
            let units = epoch.exact().or_else(|| Decimal::parse(&epoch.to_f64().to_string(), Some(9 - precision)));
            let nanos = units.and_then(|units| units.times(nanos_a_unit.into(), 0)).map(Decimal::truncated);
            let nanos =
                nanos.filter(|nanos| (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond()).contains(nanos));
            nanos.and_then(|nanos| time::truncate_instant(Timestamp::from_nanosecond(nanos).ok()?, shown).ok())
        }
    };
    instant.filter(|at| at.as_second() >= FIRST_SECOND).map_or(Value::Null, |at| Value::Instant(at, shown))
}

fn from_unix_time(arguments: Vec<Typed>) -> Built {
    let mut arguments = with_default_pattern(arguments);
    Epoch::watch(&mut arguments[0], "FROM_UNIXTIME", 0);
    let pattern = pattern(&arguments[1], Letters::SimpleDateFormat)?;
    let warning = pattern.fixed().and_then(DatePattern::warning);
    let call = Typed::call(arguments, Type::String, move |values, cx| {
        let instant = values[0].number()?.truncated().and_then(|seconds| Timestamp::from_second(seconds).ok());
        let instant = instant.ok_or_else(|| {
            let unit = values[0].as_number().and_then(|number| EpochUnit::likely(number.to_f64()));
            let way_on = unit.map(|unit| format!("; if it is {unit}, divide it by {}", unit.in_a_second()));
            Fault::new(format!("the time is after the year 9999{}", way_on.unwrap_or_default()))
        })?;
        pattern.with(&values[1], cx, |pattern| pattern.format(Value::Instant(instant, 0), cx).map(Value::Text))
    });
    Ok(Typed { warning, ..call })
}

/// Of a local time that happens twice, Java's older classes take the second.
fn later_instant(local: DateTime, zone: &TimeZone) -> Result<Timestamp, Fault> {
    zone.to_ambiguous_timestamp(local).later().map_err(time::out_of_range)
}

fn unix_timestamp(arguments: Vec<Typed>) -> Built {
    if arguments.is_empty() {
        let now = Typed::call([], Type::BigInt, |_, _| Ok(Value::Int(clock::for_expressions().as_second())));
        return Ok(Typed { volatile: Some("UNIX_TIMESTAMP()"), ..now });
    }
    let any_spelling = arguments.len() == 1;
    let arguments = with_default_pattern(arguments);
    let pattern = pattern(&arguments[1], Letters::SimpleDateFormat)?;
    Ok(Typed::call(arguments, Type::BigInt, move |values, cx| {
        pattern.with(&values[1], cx, |pattern| {
            let instant = match (
                spelt(values[0], false).ok().flatten().filter(|_| any_spelling),
                pattern.parse(values[0].text(cx)?),
            ) {
                (Some(Value::Instant(instant, _)), _) => instant,
                (_, Some((local, zone))) => later_instant(local, zone.as_ref().unwrap_or(cx.zone))?,
                (Some(other), _) => later_instant(other.local(cx.zone)?, cx.zone)?,
                (None, None) => return Ok(Value::Null),
            };
            Ok(Value::Int(instant.as_millisecond() / 1000))
        })
    }))
}

fn zone_named<'a>(name: Value<'a>, cx: Context<'a>) -> Result<TimeZone, Fault> {
    time::zone(name.text(cx)?).ok_or_else(|| name.is_not("a time zone"))
}

fn convert_zone<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (from, to) = (zone_named(values[1], cx)?, zone_named(values[2], cx)?);
    let instant = match spelt(values[0], true)? {
        Some(Value::Timestamp(local, _)) => later_instant(local, &from)?,
        Some(Value::Instant(instant, _)) => instant,
        _ => return Ok(Value::Null),
    };
    Value::Timestamp(to.to_datetime(instant), 0).text(cx).map(Value::Text)
}
