//! Values as numbers, which includes text that spells one.

use std::cmp::Ordering;

use super::decimal::Decimal;
use super::{Fault, Value};

#[derive(Debug, Clone, Copy)]
pub enum Number {
    Int(i64),
    Decimal(Decimal),
    Double(f64),
}

impl Number {
    /// Exact unless it has an exponent or more than 38 digits.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(integer) = text.parse() {
            return Some(Self::Int(integer));
        }
        // Rust also reads `inf` and `nan`, which are words.
        if !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E')) {
            return None;
        }
        let exact = if text.contains(['e', 'E']) { None } else { Decimal::parse(text, None) };
        exact.map(Self::Decimal).or_else(|| text.parse().ok().map(Self::Double))
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(integer) => integer as f64,
            Self::Decimal(decimal) => decimal.to_f64(),
            Self::Double(double) => double,
        }
    }

    pub fn exact(self) -> Option<Decimal> {
        match self {
            Self::Int(integer) => Some(integer.into()),
            Self::Decimal(decimal) => Some(decimal),
            Self::Double(_) => None,
        }
    }

    /// The whole part, where 64 bits hold it.
    pub fn truncated(self) -> Option<i64> {
        match self {
            Self::Int(integer) => Some(integer),
            Self::Decimal(decimal) => decimal.truncated().try_into().ok(),
            Self::Double(double) if double.is_nan() => None,
            Self::Double(double) => (double as i128).try_into().ok(),
        }
    }

    /// None where either is NaN.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self.exact(), other.exact()) {
            (Some(a), Some(b)) => Some(a.compare(b)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }
}

impl From<Number> for Value<'_> {
    fn from(number: Number) -> Self {
        match number {
            Number::Int(integer) => Self::Int(integer),
            Number::Decimal(decimal) => Self::Decimal(decimal),
            Number::Double(double) => Self::Double(double),
        }
    }
}

impl Value<'_> {
    pub fn as_number(&self) -> Option<Number> {
        match *self {
            Self::Int(integer) => Some(Number::Int(integer)),
            Self::Enum(_, number) => Some(Number::Int(number.into())),
            Self::Float(float) => Some(Number::Double(float.into())),
            Self::Double(double) => Some(Number::Double(double)),
            Self::Decimal(decimal) => Some(Number::Decimal(decimal)),
            Self::Number(text) | Self::Text(text) => Number::parse(text),
            _ => None,
        }
    }

    pub fn number(&self) -> Result<Number, Fault> {
        self.as_number().ok_or_else(|| self.is_not("a number"))
    }

    /// A number with no fraction.
    pub fn integer(&self) -> Result<i64, Fault> {
        if let Self::Int(integer) = *self {
            return Ok(integer);
        }
        let number = self.number()?;
        let whole = number.truncated().filter(|whole| number.compare(Number::Int(*whole)) == Some(Ordering::Equal));
        whole.ok_or_else(|| Fault::new("found a number that is not a 64-bit integer"))
    }
}
