//! SQL's literals: numbers, text, dates and intervals.

use sqlparser::ast::{self, DataType, DateTimeField, Expr, Interval};

use super::{CompileError, Node, Typed};
use crate::record::value::decimal::Decimal;
use crate::record::value::number::Number;
use crate::record::value::{Type, Value, time};

pub fn plain(literal: &ast::Value) -> Result<Typed, CompileError> {
    match literal {
        ast::Value::Null => Ok(Typed::constant(Value::Null, Type::Null)),
        ast::Value::Boolean(truth) => Ok(Typed::constant(Value::Bool(*truth), Type::Boolean)),
        ast::Value::SingleQuotedString(text) | ast::Value::UnicodeStringLiteral(text) => {
            Ok(Typed::new(Node::Text(text.as_str().into()), Type::String))
        }
        ast::Value::Number(digits, false) if let Some(number) = Number::parse(digits) => {
            let ty = match number {
                Number::Int(integer) if i32::try_from(integer).is_ok() => Type::Int,
                Number::Int(_) => Type::BigInt,
                Number::Decimal(decimal) => Type::Decimal(decimal.precision(), decimal.scale()),
                Number::Double(_) => Type::Double,
            };
            Ok(Typed::constant(number.into(), ty))
        }
        ast::Value::DoubleQuotedString(_) => {
            Err("SQL has no double quotes: text goes in 'single quotes', and a field's name in `backticks`".into())
        }
        other => Err(format!("{other} is not a Flink SQL literal").into()),
    }
}

/// `DATE '2026-03-01'`, and the same for `TIME` and `TIMESTAMP`.
pub fn temporal(data_type: &DataType, literal: &ast::Value) -> Result<Typed, CompileError> {
    let text = if let ast::Value::SingleQuotedString(text) = literal { text.as_str() } else { "" };
    let (value, ty) = match (data_type, time::parse(text), time::parse_time_of_day(text)) {
        (DataType::Date, Some(date @ Value::Date(_)), _) => (date, Type::Date),
        (DataType::Time(..), _, Some((time, digits))) => (Value::Time(time, digits), Type::Time(digits)),
        (DataType::Timestamp(..), Some(Value::Date(date)), _) => (Value::Timestamp(date.into(), 0), Type::Timestamp(0)),
        (DataType::Timestamp(..), Some(local @ Value::Timestamp(_, digits)), _) => (local, Type::Timestamp(digits)),
        (DataType::Timestamp(..), Some(instant @ Value::Instant(_, digits)), _) => {
            (instant, Type::TimestampLtz(digits))
        }
        _ => return Err(format!("{literal} is not a valid {data_type}").into()),
    };
    Ok(Typed::constant(value, ty))
}

/// `INTERVAL '2' DAY`, `INTERVAL '1 05:30' DAY TO MINUTE` and the like.
pub fn interval(interval: &Interval) -> Result<Typed, CompileError> {
    interval_value(interval).ok_or_else(|| format!("{interval} is not a valid interval").into())
}

fn interval_value(interval: &Interval) -> Option<Typed> {
    use DateTimeField::*;
    const MONTHS: &[i64] = &[12, 1];
    const MILLIS: &[i64] = &[86_400_000, 3_600_000, 60_000, 1000];
    // The sizes of a unit and of the smaller ones that may follow it.
    let sizes_from = |unit: &DateTimeField| match unit {
        Year | Years => Some((Type::Months, MONTHS)),
        Quarter => Some((Type::Months, &[3][..])),
        Month | Months => Some((Type::Months, &MONTHS[1..])),
        Week(None) | Weeks => Some((Type::Millis, &[604_800_000][..])),
        Day | Days => Some((Type::Millis, MILLIS)),
        Hour | Hours => Some((Type::Millis, &MILLIS[1..])),
        Minute | Minutes => Some((Type::Millis, &MILLIS[2..])),
        Second | Seconds => Some((Type::Millis, &MILLIS[3..])),
        _ => None,
    };
    let Expr::Value(literal) = &*interval.value else { return None };
    let ast::Value::SingleQuotedString(text) = &literal.value else { return None };
    let first = interval.leading_field.as_ref()?;
    let ((ty, sizes), (last_ty, smaller)) =
        (sizes_from(first)?, sizes_from(interval.last_field.as_ref().unwrap_or(first))?);
    let parts: Vec<_> = text.trim().trim_start_matches(['+', '-']).split([' ', ':', '-']).collect();
    if ty != last_ty || parts.len() + smaller.len() != sizes.len() + 1 {
        return None;
    }
    let mut total = 0i64;
    for (part, size) in parts.iter().zip(sizes) {
        let amount = Decimal::parse(part, None).filter(|amount| amount.scale() == 0 || *size == 1000)?;
        total = total.checked_add(amount.times((*size).into(), 0)?.truncated().try_into().ok()?)?;
    }
    let total = if text.trim().starts_with('-') { -total } else { total };
    Some(Typed::constant(if ty == Type::Months { Value::Months(total) } else { Value::Millis(total) }, ty))
}
