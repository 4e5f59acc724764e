//! Functions of numbers.

use std::f64::consts;

use super::Body::{Build, Plain, Volatile};
use super::{Built, Computed, Function, calendar, optional_integer, owned};
use crate::record::expr::arithmetic::{Arithmetic, negate};
use crate::record::expr::{Typed, operators};
use crate::record::value::decimal::{Decimal, MAX_PRECISION, Rounding};
use crate::record::value::number::Number;
use crate::record::value::{Context, Fault, Type, Value};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("ABS(x)", "`x` without its sign.", Build(|all| same_type(all, abs))),
    Function("SIGN(x)", "-1, 0 or 1.", Build(|all| same_type(all, sign))),
    Function("MOD(x, y)", "The remainder, with the sign of `x`.", Build(|mut all| operators::arithmetic(Arithmetic::Remainder, "MOD", all.remove(0), all.remove(0)))),
    Function("ROUND(x[, digits])", "Rounded half away from zero.", Build(|all| Ok(round(all, Rounding::HalfUp)))),
    Function("TRUNCATE(x[, digits])", "Rounded towards zero.", Build(|all| Ok(round(all, Rounding::Down)))),
    Function("FLOOR(value[, unit]); FLOOR(x), FLOOR(t TO unit)", "Rounded down. Weeks start on Sunday.", Build(|all| whole(all, Rounding::Floor))),
    Function("CEIL|CEILING(value[, unit]); CEIL(x), CEIL(t TO unit)", "Rounded up.", Build(|all| whole(all, Rounding::Ceiling))),
    Function("POWER(x, y) DOUBLE", "`x` to the power `y`.", Plain(|v, _| binary(v, f64::powf))),
    Function("SQRT(x) DOUBLE", "The square root.", Plain(|v, _| unary(v, f64::sqrt))),
    Function("EXP(x) DOUBLE", "e to the power `x`.", Plain(|v, _| unary(v, f64::exp))),
    Function("LN(x) DOUBLE", "The natural logarithm.", Plain(|v, _| unary(v, f64::ln))),
    Function("LOG(x[, y]) DOUBLE; LOG([base, ]x)", "The logarithm, natural by default.", Plain(|v, _| if v.len() == 1 { unary(v, f64::ln) } else { binary(v, |base, x| x.ln() / base.ln()) })),
    Function("LOG2(x) DOUBLE", "The logarithm to base 2.", Plain(|v, _| unary(v, |x| x.ln() / consts::LN_2))),
    Function("LOG10(x) DOUBLE", "The logarithm to base 10.", Plain(|v, _| unary(v, f64::log10))),
    Function("SIN(x) DOUBLE", "The sine.", Plain(|v, _| unary(v, f64::sin))),
    Function("COS(x) DOUBLE", "The cosine.", Plain(|v, _| unary(v, f64::cos))),
    Function("TAN(x) DOUBLE", "The tangent.", Plain(|v, _| unary(v, f64::tan))),
    Function("COT(x) DOUBLE", "The cotangent.", Plain(|v, _| unary(v, |x| 1.0 / x.tan()))),
    Function("ASIN(x) DOUBLE", "The arc sine.", Plain(|v, _| unary(v, f64::asin))),
    Function("ACOS(x) DOUBLE", "The arc cosine.", Plain(|v, _| unary(v, f64::acos))),
    Function("ATAN(x) DOUBLE", "The arc tangent.", Plain(|v, _| unary(v, f64::atan))),
    Function("ATAN2(y, x) DOUBLE", "The angle of a point.", Plain(|v, _| binary(v, f64::atan2))),
    Function("SINH(x) DOUBLE", "The hyperbolic sine.", Plain(|v, _| unary(v, f64::sinh))),
    Function("COSH(x) DOUBLE", "The hyperbolic cosine.", Plain(|v, _| unary(v, f64::cosh))),
    Function("TANH(x) DOUBLE", "The hyperbolic tangent.", Plain(|v, _| unary(v, f64::tanh))),
    Function("DEGREES(x) DOUBLE", "Radians as degrees.", Plain(|v, _| unary(v, f64::to_degrees))),
    Function("RADIANS(x) DOUBLE", "Degrees as radians.", Plain(|v, _| unary(v, f64::to_radians))),
    Function("PI() DOUBLE", "3.14159...", Plain(|_, _| Ok(Value::Double(consts::PI)))),
    Function("E() DOUBLE", "2.71828...", Plain(|_, _| Ok(Value::Double(consts::E)))),
    Function("BIN(n) STRING", "The binary digits.", Plain(|v, cx| owned(&format!("{:b}", v[0].integer()?), cx))),
    Function("RAND([seed]) DOUBLE", "A random number from 0 up to 1. The seed is ignored.", Volatile(|_, _| Ok(Value::Double(fastrand::f64())))),
    Function("RAND_INTEGER(n[, seed]) INT; RAND_INTEGER([seed, ]n)", "A random integer from 0 up to `n`.", Volatile(random_integer)),
    Function("UUID() STRING", "A random UUID.", Volatile(uuid)),
];

fn unary<'a>(values: &[Value<'a>], apply: fn(f64) -> f64) -> Computed<'a> {
    Ok(Value::Double(apply(values[0].number()?.to_f64())))
}

fn binary<'a>(values: &[Value<'a>], apply: fn(f64, f64) -> f64) -> Computed<'a> {
    Ok(Value::Double(apply(values[0].number()?.to_f64(), values[1].number()?.to_f64())))
}

/// Text becomes whichever number it spells.
fn numeric_type(ty: &Type) -> Type {
    if ty.is_number() { ty.clone() } else { Type::Any }
}

fn same_type(all: Vec<Typed>, apply: super::Apply) -> Built {
    let ty = numeric_type(&all[0].ty);
    Ok(Typed::call(all, ty, apply))
}

fn abs<'a>(values: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    match values[0].number()? {
        number if number.to_f64().is_sign_negative() => negate(values[0]),
        _ if matches!(values[0], Value::Float(_)) => Ok(values[0]),
        number => Ok(number.into()),
    }
}

fn sign<'a>(values: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    Ok(match values[0].number()? {
        Number::Int(integer) => Value::Int(integer.signum()),
        Number::Decimal(decimal) => Decimal::from(decimal.unscaled().signum() as i64)
            .with_scale(decimal.scale())
            .map_or(Value::Null, Value::Decimal),
        Number::Double(double) => like(values[0], if double == 0.0 { double } else { double.signum() }),
    })
}

fn like<'a>(original: Value<'a>, double: f64) -> Value<'a> {
    if matches!(original, Value::Float(_)) { Value::Float(double as f32) } else { Value::Double(double) }
}

fn whole(all: Vec<Typed>, rounding: Rounding) -> Built {
    if all.len() == 2 {
        return calendar::round(all, rounding == Rounding::Ceiling);
    }
    all[0].clone().expect("a number, or a time with TO and a unit", |ty| ty.is_number() || ty.is_text())?;
    let ty = if let Type::Decimal(precision, _) = all[0].ty {
        Type::Decimal(precision, 0)
    } else {
        numeric_type(&all[0].ty)
    };
    Ok(Typed::call(all, ty, move |values, cx| match values[0].number()? {
        Number::Double(double) => {
            Ok(like(values[0], if rounding == Rounding::Floor { double.floor() } else { double.ceil() }))
        }
        _ => rounded(values[0], 0, rounding, cx),
    }))
}

fn round(all: Vec<Typed>, rounding: Rounding) -> Typed {
    let ty = match (&all[0].ty, all.get(1).map_or(Some(0), Typed::literal_integer)) {
        (&Type::Decimal(precision, scale), Some(digits)) if digits < scale.into() => {
            let digits = digits.max(0) as u8;
            Type::Decimal((1 + precision - scale + digits).min(MAX_PRECISION), digits)
        }
        (ty, _) => numeric_type(ty),
    };
    Typed::call(all, ty, move |values, cx| rounded(values[0], optional_integer(values.get(1), 0)?, rounding, cx))
}

/// A double is rounded as it is written, so 2.675 goes up.
fn rounded<'a>(value: Value<'a>, digits: i64, rounding: Rounding, cx: Context<'a>) -> Computed<'a> {
    let too_large = || Fault::new("the result does not fit in its type");
    Ok(match value.number()? {
        Number::Int(integer) => {
            let result =
                Decimal::from(integer).rounded(digits, rounding).and_then(|result| result.truncated().try_into().ok());
            Value::Int(result.ok_or_else(too_large)?)
        }
        Number::Decimal(decimal) => Value::Decimal(decimal.rounded(digits, rounding).ok_or_else(too_large)?),
        Number::Double(double) => {
            let written = Decimal::parse(cx.format(format_args!("{double:e}")), None);
            let tiny = (double.abs() < 1e-20 && digits < 20).then_some(0.0);
            like(
                value,
                written
                    .and_then(|exact| exact.rounded(digits, rounding))
                    .map(Decimal::to_f64)
                    .or(tiny)
                    .unwrap_or(double),
            )
        }
    })
}

fn random_integer<'a>(values: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    match values[values.len() - 1].integer()? {
        bound @ 1.. => Ok(Value::Int(fastrand::i64(0..bound))),
        _ => Err(Fault::new("the bound must be positive")),
    }
}

fn uuid<'a>(_: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let hex = format!("{:032x}", fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    owned(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"), cx)
}
