//! Java's `String.format`, for text and numbers.

use super::Body::WithNulls;
use super::{Computed, Function, owned};
use crate::record::expr::node::check_length;
use crate::record::value::{Context, Decimal, Value};

pub const FUNCTIONS: &[Function] = &[Function(
    "PRINTF(pattern[, value, ...]) STRING",
    "Java's `String.format`, with `%s %d %f %e %x %o %b %c %n %%`; NULL where the pattern does not fit.",
    WithNulls(printf),
)];

struct Spec<'p> {
    flags: &'p str,
    width: usize,
    precision: Option<usize>,
}

fn printf<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    if values[0].is_null() {
        return Ok(Value::Null);
    }
    format(values[0].text(cx)?, &values[1..], cx).map_or(Ok(Value::Null), |text| owned(&text, cx))
}

fn format<'a>(mut pattern: &str, arguments: &[Value<'a>], cx: Context<'a>) -> Option<String> {
    let (mut out, mut in_order) = (String::new(), arguments.iter());
    while let Some((before, rest)) = pattern.split_once('%') {
        let (spec, rest) = rest.split_at(rest.find(|char: char| char.is_ascii_alphabetic() || char == '%')?);
        let (place, spec) = spec.split_once('$').map_or((None, spec), |(place, spec)| (Some(place), spec));
        let (sizes, conversion) = (spec.trim_start_matches(['-', '+', ' ', '0', ',', '(', '#']), rest.as_bytes()[0]);
        let (width, precision) =
            sizes.split_once('.').map_or((sizes, None), |(width, precision)| (width, Some(precision)));
        let size = |text: &str| text.parse::<u16>().ok().map(usize::from);
        let (width, precision) = (
            if width.is_empty() { 0 } else { size(width)? },
            precision.map_or(Some(None), |text| size(text).map(Some))?,
        );
        let spec = Spec { flags: &spec[..spec.len() - sizes.len()], width, precision };
        let text = match (conversion, place) {
            (b'%', _) => "%".into(),
            (b'n', _) => "\n".into(),
            (_, Some(place)) => spec.convert(conversion, *arguments.get(size(place)?.checked_sub(1)?)?, cx)?,
            (_, None) => spec.convert(conversion, *in_order.next()?, cx)?,
        };
        let text = if conversion.is_ascii_uppercase() { text.to_uppercase() } else { text };
        out += before;
        out += &if spec.flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") };
        check_length(out.len()).ok()?;
        pattern = &rest[1..];
    }
    Some(out + pattern)
}

impl Spec<'_> {
    fn convert<'a>(&self, conversion: u8, value: Value<'a>, cx: Context<'a>) -> Option<String> {
        let cut = |text: &str| text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        let digits = self.precision.unwrap_or(6);
        Some(match (conversion.to_ascii_lowercase(), value) {
            (b'b', _) => cut(if matches!(value, Value::Null | Value::Bool(false)) { "false" } else { "true" }),
            (b's' | b'd' | b'f' | b'e' | b'x' | b'o' | b'c', Value::Null) => cut("null"),
            (b's', _) => cut(value.text(cx).ok()?),
            (b'c', Value::Int(code)) => char::from_u32(code.try_into().ok()?)?.into(),
            (b'd', Value::Int(integer)) if self.precision.is_none() => self.signed(&integer.to_string()),
            (radix @ (b'x' | b'o'), Value::Int(integer)) => {
                let bits = i32::try_from(integer).map_or(integer as u64, |narrow| (narrow as u32).into());
                self.signed(&if radix == b'x' { format!("{bits:x}") } else { format!("{bits:o}") })
            }
            (b'f' | b'e', Value::Int(_) | Value::Text(_)) => return None,
            (b'f', _) => self.signed(&Decimal::parse(value.text(cx).ok()?, Some(digits.try_into().ok()?))?.to_string()),
            (b'e', _) => {
                let scientific = format!("{:.digits$e}", value.number().ok()?.to_f64());
                let (mantissa, exponent) = scientific.split_once('e')?;
                self.signed(&format!("{mantissa}e{:+03}", exponent.parse::<i32>().ok()?))
            }
            _ => return None,
        })
    }

    fn signed(&self, number: &str) -> String {
        let mut digits = number.trim_start_matches('-').to_owned();
        let whole = digits.find('.').unwrap_or(digits.len());
        if self.flags.contains(',') {
            (1..whole).rev().filter(|at| (whole - at).is_multiple_of(3)).for_each(|at| digits.insert(at, ','));
        }
        let (sign, close) = match number.starts_with('-') {
            true if self.flags.contains('(') => ("(", ")"),
            true => ("-", ""),
            false => (["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or_default(), ""),
        };
        let width = if self.flags.contains('0') { self.width.saturating_sub(sign.len() + close.len()) } else { 0 };
        format!("{sign}{digits:0>width$}{close}")
    }
}
