//! Functions of dates and times.

use jiff::Timestamp;

use super::Built;
use crate::expr::date_pattern::{DatePattern, Letters};
use crate::expr::decimal::Decimal;
use crate::expr::number::Number;
use crate::expr::{Context, Fault, Node, Type, Typed, Value, time};

/// The first second of the year 0. Flink gives NULL before it, and after the year 9999.
const FIRST_SECOND: i64 = -62_167_219_200;

pub fn date_format(mut arguments: Vec<Typed>) -> Built {
    let pattern = arguments.remove(1).expect("a pattern", Type::is_text)?;
    let wanted = "a timestamp; TO_TIMESTAMP_LTZ(x, precision) makes one from a number";
    let time = arguments.remove(0).expect(wanted, |ty| ty.is_point_in_time() || ty.is_text())?;
    let declared_text = time.ty.is_text();
    let letters = if declared_text { Letters::SimpleDateFormat } else { Letters::DateTimeFormatter };
    if let Some(pattern) = pattern.literal_text() {
        let pattern = DatePattern::compile(pattern, letters)?;
        return Ok(Typed::call([time], Type::String, move |values, cx| format(values[0], &pattern, declared_text, cx)));
    }
    Ok(Typed::call([time, pattern], Type::String, move |values, cx| {
        let pattern = DatePattern::compile(values[1].text(cx)?, letters).map_err(Fault::new)?;
        format(values[0], &pattern, declared_text, cx)
    }))
}

fn format<'a>(
    time: Value<'a>,
    pattern: &DatePattern,
    declared_text: bool,
    cx: Context<'a>,
) -> Result<Value<'a>, Fault> {
    match pattern.format(time, cx) {
        // Flink gives NULL for a STRING that is not a time.
        Err(_) if declared_text => Ok(Value::Null),
        formatted => formatted.map(Value::Text),
    }
}

pub fn to_timestamp_ltz(mut arguments: Vec<Typed>) -> Built {
    let epoch = arguments.remove(0).expect("a number or a timestamp's text", |ty| ty.is_number() || ty.is_text())?;
    let Some(precision) = arguments.pop() else {
        return Ok(Typed::call([epoch], Type::TimestampLtz(3), |values, cx| match values[0].as_number() {
            Some(number) => Ok(from_epoch(number, 3, 3)),
            None => Ok(Value::Instant(time::truncate_instant(values[0].instant(cx.zone)?, 3)?, 3)),
        }));
    };
    let Node::Constant(Value::Int(precision @ 0..=9)) = precision.node else {
        return Err("the precision is 0 for seconds, 3 for milliseconds, 6 for micro- or 9 for nanoseconds".into());
    };
    let (precision, shown) = (precision as u8, precision.max(3) as u8);
    Ok(Typed::call([epoch], Type::TimestampLtz(shown), move |v, _| Ok(from_epoch(v[0].number()?, precision, shown))))
}

fn from_epoch(epoch: Number, precision: u8, shown: u8) -> Value<'static> {
    let nanos_a_unit = 10i64.pow((9 - precision).into());
    let nanos = match epoch {
        Number::Int(units) => Some(i128::from(units) * i128::from(nanos_a_unit)),
        Number::Decimal(units) => units.times(nanos_a_unit.into(), 0).map(Decimal::truncated),
        Number::Double(units) => Decimal::parse(&units.to_string(), Some(9 - precision))
            .and_then(|units| units.times(nanos_a_unit.into(), 0))
            .map(Decimal::truncated),
    };
    let instant =
        nanos.and_then(|nanos| Timestamp::from_nanosecond(nanos).ok()).filter(|at| at.as_second() >= FIRST_SECOND);
    instant.and_then(|at| time::truncate_instant(at, shown).ok()).map_or(Value::Null, |at| Value::Instant(at, shown))
}
