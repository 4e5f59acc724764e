//! Exact numbers of up to 38 digits, rounded half away from zero as Flink does.

use std::cmp::Ordering;
use std::fmt;

use ethnum::I256;

pub const MAX_PRECISION: u8 = 38;

/// Packed, so that a [`super::Value`] stays three words long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C, packed)]
pub struct Decimal {
    unscaled: i128,
    scale: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfUp,
    Down,
    Floor,
    Ceiling,
}

fn ten_to(power: u8) -> Option<I256> {
    I256::new(10).checked_pow(power.into())
}

fn divide_rounding(dividend: I256, divisor: I256) -> I256 {
    let away = (dividend % divisor).abs() >= divisor.abs() - (dividend % divisor).abs();
    dividend / divisor + if away { dividend.signum() * divisor.signum() } else { I256::ZERO }
}

impl Decimal {
    /// `wide`, which has the scale `from`, at the scale `to`. None past 38 digits.
    fn narrow(wide: I256, from: u8, to: u8) -> Option<Self> {
        let scaled = match to.checked_sub(from) {
            Some(more) => wide.checked_mul(ten_to(more)?)?,
            None => divide_rounding(wide, ten_to(from - to)?),
        };
        let unscaled = i128::try_from(scaled).ok()?;
        let fits = to <= MAX_PRECISION && unscaled.unsigned_abs() < 10u128.pow(MAX_PRECISION.into());
        fits.then_some(Self { unscaled, scale: to })
    }

    /// Reads `-12.50` or `1.2e3`, at the given scale or else at the one it is written with.
    pub fn parse(text: &str, scale: Option<u8>) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?.into()),
            None => (text, 0i64),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let scale = scale.or_else(|| u8::try_from((fraction.len() as i64 - exponent).max(0)).ok())?;
        // One digit more than the scale decides the rounding.
        let kept = whole.len() as i64 + exponent + i64::from(scale) + 1;
        let mut wide = I256::ZERO;
        for _ in 0..kept.min(text.len() as i64 + 80) {
            wide =
                wide.checked_mul(I256::new(10))?.checked_add(digits.next().map_or(0, |digit| digit - b'0').into())?;
        }
        Self::narrow(if mantissa.starts_with('-') { -wide } else { wide }, scale.checked_add(1)?, scale)
    }

    /// None past 38 digits.
    pub fn new(unscaled: i128, scale: u8) -> Option<Self> {
        Self::narrow(I256::new(unscaled), scale, scale)
    }

    pub fn unscaled(self) -> i128 {
        self.unscaled
    }

    pub fn scale(self) -> u8 {
        self.scale
    }

    pub fn precision(self) -> u8 {
        let digits = { self.unscaled }.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
        digits.max(self.scale)
    }

    pub fn is_zero(self) -> bool {
        let unscaled = self.unscaled;
        unscaled == 0
    }

    /// The whole part.
    pub fn truncated(self) -> i128 {
        self.unscaled / 10i128.pow(self.scale.into())
    }

    pub fn to_f64(self) -> f64 {
        // Both operands are exact here, so the quotient is the nearest double.
        if self.precision() <= 15 {
            return self.unscaled as f64 / 10i64.pow(self.scale.into()) as f64;
        }
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    pub fn with_scale(self, scale: u8) -> Option<Self> {
        Self::narrow(I256::new(self.unscaled), self.scale, scale)
    }

    /// Keeps `digits` after the point, which may be negative. None past 38 digits.
    pub fn rounded(self, digits: i64, rounding: Rounding) -> Option<Self> {
        let dropped = i64::from(self.scale) - digits.max(-39);
        if dropped <= 0 {
            return Some(self);
        }
        let (wide, unit) = (I256::new(self.unscaled), ten_to(dropped.min(40) as u8)?);
        let kept = match rounding {
            Rounding::HalfUp => divide_rounding(wide, unit),
            Rounding::Down => wide / unit,
            Rounding::Floor => wide.div_euclid(unit),
            Rounding::Ceiling => -(-wide).div_euclid(unit),
        };
        Self::narrow(kept.checked_mul(unit)?, self.scale, digits.max(0) as u8)
    }

    pub fn negated(self) -> Self {
        Self { unscaled: -self.unscaled, ..self }
    }

    /// Both numbers at the larger scale. At most 76 digits each, which 256 bits hold.
    fn aligned(self, other: Self) -> (I256, I256, u8) {
        let scale = self.scale.max(other.scale);
        let widen = |n: Self| I256::new(n.unscaled) * I256::new(10i128.pow((scale - n.scale).into()));
        (widen(self), widen(other), scale)
    }

    pub fn compare(self, other: Self) -> Ordering {
        let (a, b, _) = self.aligned(other);
        a.cmp(&b)
    }

    pub fn plus(self, other: Self, scale: u8) -> Option<Self> {
        let (a, b, common) = self.aligned(other);
        Self::narrow(a + b, common, scale)
    }

    pub fn times(self, other: Self, scale: u8) -> Option<Self> {
        Self::narrow(I256::new(self.unscaled) * I256::new(other.unscaled), self.scale + other.scale, scale)
    }

    /// The divisor is not zero.
    pub fn over(self, divisor: Self, scale: u8) -> Option<Self> {
        let (up, down) = (scale + divisor.scale, self.scale);
        let shared = up.min(down);
        let dividend = I256::new(self.unscaled).checked_mul(ten_to(up - shared)?)?;
        Self::narrow(divide_rounding(dividend, I256::new(divisor.unscaled) * ten_to(down - shared)?), scale, scale)
    }

    /// The divisor is not zero.
    pub fn remainder(self, divisor: Self, scale: u8) -> Option<Self> {
        let (a, b, common) = self.aligned(divisor);
        Self::narrow(a % b, common, scale)
    }
}

impl From<i64> for Decimal {
    fn from(integer: i64) -> Self {
        Self { unscaled: integer.into(), scale: 0 }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unscaled, width) = (self.unscaled, usize::from(self.scale));
        let (size, one) = (unscaled.unsigned_abs(), 10u128.pow(self.scale.into()));
        write!(f, "{}{}", if unscaled < 0 { "-" } else { "" }, size / one)?;
        if width > 0 { write!(f, ".{:0width$}", size % one) } else { Ok(()) }
    }
}
