//! Functions that take times apart, round them, or count between them.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};

use super::Body::Build;
use super::{Built, Computed, Function};
use crate::record::expr::arithmetic::Arithmetic;
use crate::record::expr::{CompileError, Node, Typed, cast};
use crate::record::value::{Context, Fault, Type, Value, time};
use crate::runtime::suggest::did_you_mean;

const DAY: i64 = 86_400_000_000_000;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("EXTRACT(unit, value); EXTRACT(unit FROM t)", "A part: the units from `MILLENNIUM` to `NANOSECOND`, `DOW`, `DOY`, `ISODOW`, `ISOYEAR` or `EPOCH`.", Build(extract)),
    Function("YEAR(value); YEAR(t)", "The year.", Build(|all| part("YEAR", all))),
    Function("QUARTER(t)", "1 to 4.", Build(|all| part("QUARTER", all))),
    Function("MONTH(value); MONTH(t)", "1 to 12.", Build(|all| part("MONTH", all))),
    Function("WEEK(t)", "The ISO week, 1 to 53.", Build(|all| part("WEEK", all))),
    Function("DAYOFYEAR(t)", "1 to 366.", Build(|all| part("DOY", all))),
    Function("DAYOFMONTH(t)", "1 to 31.", Build(|all| part("DAY", all))),
    Function("DAYOFWEEK(t)", "1 for Sunday to 7.", Build(|all| part("DOW", all))),
    Function("HOUR(value); HOUR(t)", "0 to 23.", Build(|all| part("HOUR", all))),
    Function("MINUTE(value); MINUTE(t)", "0 to 59.", Build(|all| part("MINUTE", all))),
    Function("SECOND(value); SECOND(t)", "0 to 59.", Build(|all| part("SECOND", all))),
    Function("TIMESTAMPADD(unit, n, t)", "`n` units later.", Build(add)),
    Function("TIMESTAMPDIFF(unit, from, to)", "The whole units between them.", Build(difference)),
];

#[derive(Clone, Copy)]
enum Size {
    Months(i64),
    Nanos(i64),
}

const UNITS: &[(&str, Size)] = &[
    ("MILLENNIUM", Size::Months(12_000)),
    ("CENTURY", Size::Months(1200)),
    ("DECADE", Size::Months(120)),
    ("YEAR", Size::Months(12)),
    ("QUARTER", Size::Months(3)),
    ("MONTH", Size::Months(1)),
    ("WEEK", Size::Nanos(7 * DAY)),
    ("DAY", Size::Nanos(DAY)),
    ("HOUR", Size::Nanos(3_600_000_000_000)),
    ("MINUTE", Size::Nanos(60_000_000_000)),
    ("SECOND", Size::Nanos(1_000_000_000)),
    ("MILLISECOND", Size::Nanos(1_000_000)),
    ("MICROSECOND", Size::Nanos(1000)),
    ("NANOSECOND", Size::Nanos(1)),
];

type Part = fn(DateTime) -> i64;

const PARTS: &[(&str, Part)] = &[
    ("MILLENNIUM", |at| (i64::from(at.year()) + 999) / 1000),
    ("CENTURY", |at| (i64::from(at.year()) + 99) / 100),
    ("DECADE", |at| (at.year() / 10).into()),
    ("YEAR", |at| at.year().into()),
    ("ISOYEAR", |at| at.date().iso_week_date().year().into()),
    ("QUARTER", |at| ((at.month() + 2) / 3).into()),
    ("MONTH", |at| at.month().into()),
    ("WEEK", |at| at.date().iso_week_date().week().into()),
    ("DAY", |at| at.day().into()),
    ("DOY", |at| at.day_of_year().into()),
    ("DAYOFYEAR", |at| at.day_of_year().into()),
    ("DOW", |at| at.weekday().to_sunday_one_offset().into()),
    ("DAYOFWEEK", |at| at.weekday().to_sunday_one_offset().into()),
    ("ISODOW", |at| at.weekday().to_monday_one_offset().into()),
    ("HOUR", |at| at.hour().into()),
    ("MINUTE", |at| at.minute().into()),
    ("SECOND", |at| at.second().into()),
    ("MILLISECOND", |at| at.millisecond().into()),
    ("MICROSECOND", |at| (at.subsec_nanosecond() / 1000).into()),
    ("NANOSECOND", |at| at.subsec_nanosecond().into()),
    ("EPOCH", |at| at.duration_since(Date::constant(1970, 1, 1).into()).as_secs()),
];

fn lookup<T: Copy>(table: &[(&'static str, T)], name: &str) -> Result<T, CompileError> {
    let found = table.iter().find(|(known, _)| *known == name).map(|(_, entry)| *entry);
    found.ok_or_else(|| {
        format!("unknown unit `{name}`{}", did_you_mean(name, table.iter().map(|(known, _)| *known))).into()
    })
}

fn size(unit: &Typed) -> Result<Size, CompileError> {
    lookup(UNITS, unit.literal_text().unwrap_or_default())
}

fn local<'a>(value: Value<'a>, cx: Context<'a>) -> Result<DateTime, Fault> {
    if let Value::Time(time, _) = value { Ok(time.on(1970, 1, 1)) } else { value.local(cx.zone) }
}

fn extract(mut arguments: Vec<Typed>) -> Built {
    let unit = arguments.remove(0);
    part(unit.literal_text().unwrap_or_default(), arguments)
}

fn part(unit: &str, mut arguments: Vec<Typed>) -> Built {
    let time = arguments
        .remove(0)
        .expect("a date, time or interval", |ty| ty.is_temporal() || ty.is_text() || ty.is_interval())?;
    let (of_time, size, is_epoch) = (lookup(PARTS, unit)?, lookup(UNITS, unit).ok(), unit == "EPOCH");
    Ok(Typed::call([time], Type::BigInt, move |values, cx| {
        Ok(Value::Int(match (values[0], size) {
            (Value::Months(months), Some(Size::Months(1))) => months % 12,
            (Value::Months(months), Some(Size::Months(size))) => months / size,
            (Value::Millis(millis), Some(Size::Nanos(DAY))) => millis / 86_400_000,
            (Value::Millis(millis), Some(Size::Nanos(..DAY))) => {
                millis.signum()
                    * of_time(DateTime::ZERO.saturating_add(SignedDuration::from_millis((millis % 86_400_000).abs())))
            }
            (time, _) if is_epoch && let Ok(Value::Instant(instant, _)) = time.point_in_time() => instant.as_second(),
            (time, _) => of_time(local(time, cx)?),
        }))
    }))
}

fn floor(at: DateTime, size: Size) -> Result<DateTime, jiff::Error> {
    match size {
        Size::Months(months) => {
            // Centuries and millennia start in a year that ends in 1.
            let first = if months > 120 { 12 } else { 0 };
            let month =
                (i64::from(at.year()) * 12 + i64::from(at.month()) - 1 - first).div_euclid(months) * months + first;
            Ok(Date::new(month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1)?.into())
        }
        Size::Nanos(nanos) => {
            let sunday = DateTime::constant(1970, 1, 4, 0, 0, 0, 0);
            at.checked_sub(SignedDuration::from_nanos(
                at.duration_since(sunday).as_nanos().rem_euclid(nanos.into()) as i64
            ))
        }
    }
}

/// `FLOOR(t TO unit)` and `CEIL(t TO unit)`.
pub fn round(mut arguments: Vec<Typed>, up: bool) -> Built {
    let size = size(&arguments[1])?;
    let time = arguments.remove(0).expect("a date or time", |ty| ty.is_temporal() || ty.is_text())?;
    let ty = if time.ty.is_temporal() { time.ty.clone() } else { Type::Any };
    Ok(Typed::call([time], ty, move |values, cx| {
        let time = if let Value::Time(..) = values[0] { values[0] } else { values[0].point_in_time()? };
        let at = local(time, cx)?;
        let rounded = floor(at, size).and_then(|low| match size {
            _ if !up || low == at => Ok(low),
            Size::Months(months) => low.checked_add(Span::new().months(months)),
            Size::Nanos(nanos) => low.checked_add(SignedDuration::from_nanos(nanos)),
        });
        in_kind_of(time, rounded.map_err(time::out_of_range)?, cx.zone)
    }))
}

/// An instant stays on its side of a repeated hour.
fn in_kind_of<'a>(original: Value<'a>, at: DateTime, zone: &TimeZone) -> Computed<'a> {
    Ok(match original {
        Value::Date(_) => Value::Date(at.date()),
        Value::Time(_, digits) => Value::Time(at.time(), digits),
        Value::Timestamp(_, digits) => Value::Timestamp(at, digits),
        Value::Instant(instant, digits) => {
            let offset = zone.to_offset(instant);
            let same_side = offset.to_timestamp(at).ok().filter(|candidate| zone.to_offset(*candidate) == offset);
            Value::Instant(same_side.map_or_else(|| zone.to_timestamp(at), Ok).map_err(time::out_of_range)?, digits)
        }
        other => other,
    })
}

fn add(mut arguments: Vec<Typed>) -> Built {
    let size = size(&arguments.remove(0))?;
    let ty = match (&arguments[1].ty, size) {
        (Type::Date, Size::Nanos(..DAY)) => Type::Timestamp(6),
        (ty, _) if ty.is_temporal() => ty.clone(),
        _ => Type::Any,
    };
    Ok(Typed::call(arguments, ty.clone(), move |values, cx| {
        let (count, too_far) = (values[0].integer()?, || Fault::new("the interval is too long"));
        let interval = match size {
            Size::Months(months) => Value::Months(count.checked_mul(months).ok_or_else(too_far)?),
            Size::Nanos(nanos) => {
                Value::Millis((i128::from(count) * i128::from(nanos) / 1_000_000).try_into().map_err(|_| too_far())?)
            }
        };
        Arithmetic::Add.apply(cast::cast(values[1], &Type::Any, &ty, cx)?, interval, &ty)
    }))
}

fn difference(mut arguments: Vec<Typed>) -> Built {
    let size = size(&arguments.remove(0))?;
    Ok(Typed::call(arguments, Type::BigInt, move |values, cx| {
        let is_instant = |value: &Value<'_>| matches!(value.point_in_time(), Ok(Value::Instant(..)));
        let place = |value: Value<'_>| match (size, value) {
            (Size::Nanos(_), _) if values.iter().any(is_instant) => {
                Ok(TimeZone::UTC.to_datetime(value.instant(cx.zone)?))
            }
            (_, Value::Time(time, _)) => Ok(time.on(1970, 1, 1)),
            _ => value.local(cx.zone),
        };
        let (from, to) = (place(values[0])?, place(values[1])?);
        Ok(Value::Int(match size {
            Size::Months(months) if to < from => -whole_months(to, from) / months,
            Size::Months(months) => whole_months(from, to) / months,
            Size::Nanos(nanos) => (to.duration_since(from).as_nanos() / i128::from(nanos))
                .try_into()
                .map_err(|_| Fault::new("the result does not fit in BIGINT"))?,
        }))
    }))
}

/// The end of a short month counts as any later day of it.
fn whole_months(from: DateTime, to: DateTime) -> i64 {
    let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month() - from.month());
    months - i64::from(from.saturating_add(Span::new().months(months)) > to)
}

/// `(start, end) OVERLAPS (start, end)`, where an end may be an interval.
pub fn overlaps(left: Typed, right: Typed) -> Built {
    let mut bounds = Vec::new();
    for period in [left, right] {
        match period.node {
            Node::Row(None, ends) if ends.len() == 2 => {
                bounds.extend(ends.into_iter().map(|(_, node)| Typed::new(node, Type::Any)))
            }
            _ => return Err("write (start, end) OVERLAPS (start, end)".into()),
        }
    }
    Ok(Typed::call(bounds, Type::Boolean, |values, cx| {
        let period = |ends: &[Value<'_>]| {
            let is_interval = matches!(ends[1], Value::Months(_) | Value::Millis(_));
            let end = if is_interval { Arithmetic::Add.apply(ends[0], ends[1], &Type::Any)? } else { ends[1] };
            let at = |value: Value<'_>| {
                if let Value::Time(time, _) = value { Ok(time.on(1970, 1, 1)) } else { value.local(cx.zone) }
            };
            at(ends[0]).and_then(|start| at(end).map(|end| (start.min(end), start.max(end))))
        };
        let (first, second) = (period(&values[..2])?, period(&values[2..])?);
        Ok(Value::Bool(first.1 >= second.0 && second.1 >= first.0))
    }))
}
