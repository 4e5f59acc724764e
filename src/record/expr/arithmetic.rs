//! `+ - * / %` on numbers, times and intervals.

use jiff::{SignedDuration, Span};

use crate::record::value::decimal::{Decimal, MAX_PRECISION};
use crate::record::value::number::Number;
use crate::record::value::{Fault, Type, Value, time};

const MILLIS_A_DAY: i64 = 86_400_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

use Arithmetic::*;

impl Arithmetic {
    /// None where the operator does not apply to these types.
    pub fn result_type(self, left: &Type, right: &Type) -> Option<Type> {
        let numeric = |ty: &Type| ty.is_number() || ty.is_open();
        let temporal = |ty: &Type| ty.is_temporal() || ty.is_open();
        match self {
            Add | Subtract if right.is_interval() && (temporal(left) || left == right) => Some(left.clone()),
            Add if left.is_interval() && temporal(right) => Some(right.clone()),
            Multiply | Divide if left.is_interval() && numeric(right) => Some(left.clone()),
            Multiply if right.is_interval() && numeric(left) => Some(right.clone()),
            _ if !numeric(left) || !numeric(right) => None,
            _ => match (left.common(right)?, left.exact_digits(), right.exact_digits()) {
                (Type::Decimal(..), Some(left), Some(right)) => Some(self.decimal_type(left, right)),
                (common, ..) => Some(common),
            },
        }
    }

    /// Flink's rules, under which a result past 38 digits gives up its fraction down to six digits.
    fn decimal_type(self, (p1, s1): (u8, u8), (p2, s2): (u8, u8)) -> Type {
        let (whole, scale) = match self {
            Add | Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
            Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
            Remainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        };
        if whole + scale <= MAX_PRECISION {
            return Type::Decimal(whole + scale, scale);
        }
        Type::Decimal(MAX_PRECISION, MAX_PRECISION.saturating_sub(whole).max(scale.min(6)))
    }

    /// Neither operand is NULL. `result` is what [`Self::result_type`] gave.
    pub fn apply<'a>(self, left: Value<'a>, right: Value<'a>, result: &Type) -> Result<Value<'a>, Fault> {
        let is_interval = |value| matches!(value, Value::Months(_) | Value::Millis(_));
        if is_interval(left) || is_interval(right) {
            return self.on_interval(left, right);
        }
        let (left, right) = (left.number()?, right.number()?);
        match (left, right, left.exact().zip(right.exact()), result) {
            (Number::Int(a), Number::Int(b), ..) => self.on_integers(a, b).map(Value::Int),
            (.., Some((a, b)), Type::Decimal(_, scale)) => {
                Ok(self.on_decimals(a, b, *scale)?.map_or(Value::Null, Value::Decimal))
            }
            // With no declared type the result is exact where it can be, and a DOUBLE where it can't.
            (.., Some((a, b)), _) if self != Divide || b.is_zero() => {
                let scale = if self == Multiply { a.scale() + b.scale() } else { a.scale().max(b.scale()) };
                let exact = self.on_decimals(a, b, scale)?;
                Ok(exact.map_or_else(|| Value::Double(self.on_doubles(a.to_f64(), b.to_f64())), Value::Decimal))
            }
            (.., Type::Float) => Ok(Value::Float(self.on_doubles(left.to_f64(), right.to_f64()) as f32)),
            _ => Ok(Value::Double(self.on_doubles(left.to_f64(), right.to_f64()))),
        }
    }

    fn on_integers(self, a: i64, b: i64) -> Result<i64, Fault> {
        let result = match self {
            Add => a.checked_add(b),
            Subtract => a.checked_sub(b),
            Multiply => a.checked_mul(b),
            Divide | Remainder if b == 0 => return Err(Fault::new("division by zero")),
            Divide => a.checked_div(b),
            Remainder => Some(a.wrapping_rem(b)),
        };
        result.ok_or_else(|| Fault::new("the result does not fit in BIGINT"))
    }

    fn on_decimals(self, a: Decimal, b: Decimal, scale: u8) -> Result<Option<Decimal>, Fault> {
        Ok(match self {
            Add => a.plus(b, scale),
            Subtract => a.plus(b.negated(), scale),
            Multiply => a.times(b, scale),
            Divide | Remainder if b.is_zero() => return Err(Fault::new("division by zero")),
            Divide => a.over(b, scale),
            Remainder => a.remainder(b, scale),
        })
    }

    fn on_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a / b,
            Remainder => a % b,
        }
    }

    fn on_interval<'a>(self, left: Value<'a>, right: Value<'a>) -> Result<Value<'a>, Fault> {
        let scaled = |size: i64, factor: Value<'_>| match factor.number()? {
            Number::Int(factor) => self.on_integers(size, factor),
            factor => Value::Double(self.on_doubles(size as f64, factor.to_f64()).trunc()).integer(),
        };
        match (self, left, right) {
            (Add | Subtract, Value::Months(a), Value::Months(b)) => self.on_integers(a, b).map(Value::Months),
            (Add | Subtract, Value::Millis(a), Value::Millis(b)) => self.on_integers(a, b).map(Value::Millis),
            (Multiply | Divide, Value::Months(size), by) | (Multiply, by, Value::Months(size)) => {
                scaled(size, by).map(Value::Months)
            }
            (Multiply | Divide, Value::Millis(size), by) | (Multiply, by, Value::Millis(size)) => {
                scaled(size, by).map(Value::Millis)
            }
            (Add, interval @ (Value::Months(_) | Value::Millis(_)), time) | (Add, time, interval) => {
                shift(time, interval)
            }
            (Subtract, time, interval) => shift(time, negate(interval)?),
            _ => Err(Fault::new(format!("this arithmetic does not apply to {} and {}", left.kind(), right.kind()))),
        }
    }
}

pub fn negate(value: Value<'_>) -> Result<Value<'_>, Fault> {
    Ok(match value {
        Value::Months(months) => Value::Months(Subtract.on_integers(0, months)?),
        Value::Millis(millis) => Value::Millis(Subtract.on_integers(0, millis)?),
        Value::Float(float) => Value::Float(-float),
        _ => match value.number()? {
            Number::Int(integer) => Value::Int(Subtract.on_integers(0, integer)?),
            Number::Decimal(decimal) => Value::Decimal(decimal.negated()),
            Number::Double(double) => Value::Double(-double),
        },
    })
}

/// A date moves by whole days. An instant moves by months on the UTC calendar, as in Flink.
fn shift<'a>(time: Value<'a>, interval: Value<'a>) -> Result<Value<'a>, Fault> {
    let (months, millis) = match interval {
        Value::Months(months) => (months, 0),
        Value::Millis(millis) => (0, millis),
        _ => return Err(interval.is_not("an interval")),
    };
    if let Value::Time(time, precision) = time {
        return Ok(Value::Time(time.wrapping_add(SignedDuration::from_millis(millis)), precision));
    }
    let moved = |local: jiff::civil::DateTime, millis| {
        local.checked_add(Span::new().try_months(months)?)?.checked_add(SignedDuration::from_millis(millis))
    };
    let utc = jiff::tz::Offset::UTC;
    let result = match (time, time.point_in_time()?) {
        (Value::Date(date), _) => moved(date.into(), millis - millis % MILLIS_A_DAY).map(|at| Value::Date(at.date())),
        (_, Value::Date(date)) => moved(date.into(), millis).map(|at| Value::Timestamp(at, 0)),
        (_, Value::Timestamp(local, precision)) => moved(local, millis).map(|at| Value::Timestamp(at, precision)),
        (_, Value::Instant(instant, precision)) => moved(utc.to_datetime(instant), millis)
            .and_then(|at| utc.to_timestamp(at))
            .map(|at| Value::Instant(at, precision)),
        (_, other) => return Err(other.is_not("a timestamp")),
    };
    result.map_err(time::out_of_range)
}
