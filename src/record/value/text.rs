//! Values as text, spelt as Flink spells them.

use std::fmt::{self, Write};

use jiff::civil;
use jiff::tz::TimeZone;

use super::{Context, Decimal, Fault, Value};

impl<'a> Value<'a> {
    /// A scalar where text is wanted: what an application would send, so a boolean is `true`, as in JSON.
    #[inline]
    pub fn text(&self, cx: Context<'a>) -> Result<&'a str, Fault> {
        match *self {
            Self::Text(text) | Self::Enum(text, _) => Ok(text),
            Self::Number(spelling) => Ok(without_fraction(spelling, cx).unwrap_or(spelling)),
            Self::Int(integer) => Ok(cx.arena.alloc_str(itoa::Buffer::new().format(integer))),
            Self::Bool(truth) => Ok(if truth { "true" } else { "false" }),
            Self::Bytes(bytes) => str::from_utf8(bytes).map_err(|_| Fault::new("found bytes that are not UTF-8 text")),
            Self::Null | Self::Array(_) | Self::Row(_) | Self::Map(_) | Self::Unreadable(_) => {
                Err(self.is_not("text or a number"))
            }
            _ => Ok(cx.format(self.shown_in(cx.zone))),
        }
    }

    /// Displays as `CAST(value AS STRING)`.
    pub fn shown_in(self, zone: &'a TimeZone) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| show(self, zone, f))
    }
}

/// `1001` for `1001.0` and `1.001e3`, which are the same id after a pass through a float.
#[cold]
fn without_fraction<'a>(spelling: &str, cx: Context<'a>) -> Option<&'a str> {
    let whole = Decimal::parse(spelling, Some(0))?;
    let (mantissa, exponent) = spelling.split_once(['e', 'E']).unwrap_or((spelling, "0"));
    let (before, after) =
        mantissa.trim_start_matches('-').split_once('.').unwrap_or((mantissa.trim_start_matches('-'), ""));
    let whole_digits = (before.len() as i64 + i64::from(exponent.parse::<i32>().ok()?)).max(0) as usize;
    let is_whole = before.bytes().chain(after.bytes()).skip(whole_digits).all(|digit| digit == b'0');
    is_whole.then(|| cx.format(whole))
}

fn show(value: Value<'_>, zone: &TimeZone, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match value {
        Value::Null => f.write_str("NULL"),
        Value::Bool(truth) => f.write_str(if truth { "TRUE" } else { "FALSE" }),
        Value::Int(integer) => write!(f, "{integer}"),
        Value::Float(float) => show_floating(float, f),
        Value::Double(double) => show_floating(double, f),
        Value::Decimal(decimal) => write!(f, "{decimal}"),
        Value::Number(text) | Value::Text(text) | Value::Enum(text, _) => f.write_str(text),
        Value::Unreadable(_) => f.write_str("<unreadable>"),
        Value::Bytes(bytes) => f.write_str(&String::from_utf8_lossy(bytes)),
        Value::Date(date) => write!(f, "{date}"),
        Value::Time(time, precision) => write!(f, "{time:.*}", precision.into()),
        Value::Timestamp(local, precision) => show_local(local, precision, f),
        Value::Instant(instant, precision) => show_local(zone.to_datetime(instant), precision, f),
        Value::Months(months) => {
            let size = months.unsigned_abs();
            write!(f, "{}{}-{:02}", sign(months), size / 12, size % 12)
        }
        Value::Millis(millis) => {
            let (seconds, fraction) = (millis.unsigned_abs() / 1000, millis.unsigned_abs() % 1000);
            let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
            write!(f, "{}{days} {hours:02}:{minutes:02}:{:02}.{fraction:03}", sign(millis), seconds % 60)
        }
        Value::Array(items) => show_list(items, ['[', ']'], f, |item, f| show(*item, zone, f)),
        Value::Row(fields) => show_list(fields, ['(', ')'], f, |(_, value), f| show(*value, zone, f)),
        Value::Map(entries) => show_list(entries, ['{', '}'], f, |(key, value), f| {
            write!(f, "{}={}", key.shown_in(zone), value.shown_in(zone))
        }),
    }
}

fn sign(number: i64) -> char {
    if number < 0 { '-' } else { '+' }
}

fn show_local(local: civil::DateTime, precision: u8, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "{} {:.*}", local.date(), precision.into(), local.time())
}

/// Java's spelling: `1.0`, and `1.0E7` outside a thousandth to ten million.
fn show_floating<F: Into<f64> + Copy + fmt::Debug + fmt::UpperExp>(n: F, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let wide: f64 = n.into();
    if wide.is_infinite() {
        return f.write_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    }
    if wide == 0.0 || wide.is_nan() || (1e-3..1e7).contains(&wide.abs()) {
        return write!(f, "{n:?}");
    }
    let scientific = format!("{n:E}");
    f.write_str(&if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") })
}

fn show_list<T>(
    items: &[T],
    [open, close]: [char; 2],
    f: &mut fmt::Formatter<'_>,
    show_item: impl Fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    f.write_char(open)?;
    for (index, item) in items.iter().enumerate() {
        f.write_str(if index > 0 { ", " } else { "" })?;
        show_item(item, f)?;
    }
    f.write_char(close)
}

/// Padding is optional, as it is in Java.
pub fn decode_base64(text: &str) -> Result<Vec<u8>, Fault> {
    use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
    let lenient = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, lenient)
        .decode(text)
        .map_err(|_| Value::Text(text).is_not("Base64"))
}
