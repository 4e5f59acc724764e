//! Reads Avro's binary encoding into values that borrow from the message.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::schema::{Kind, Logical, Schema};
use crate::format::{Fields, MAX_DEPTH, too_deep};
use crate::json;
use crate::value::{Decimal, Fault, Value, time};

/// A null or an empty record takes no bytes, so a tiny message could otherwise hold any number of them.
const FREE_VALUES: usize = 1 << 16;

pub struct Datum<'s, 'a> {
    schema: &'s Schema,
    bytes: &'a [u8],
    arena: &'a Bump,
    values_left: usize,
}

#[cold]
fn mismatch() -> Fault {
    Fault::new("the Avro message does not fit its schema")
}

impl<'s, 'a> Datum<'s, 'a> {
    pub fn new(schema: &'s Schema, bytes: &'a [u8], arena: &'a Bump) -> Self {
        Self { schema, bytes, arena, values_left: 4 * bytes.len() + FREE_VALUES }
    }

    /// The message as a row, with only the wanted fields. One that is not a record is `{value}`.
    pub fn row(&mut self, wanted: Option<&'a Fields>) -> Result<Value<'a>, Fault> {
        let mut kind = &self.schema.root;
        while let Kind::Union(branches) = kind {
            kind = self.choose(branches)?;
        }
        let (Kind::Record(place), Some(wanted)) = (kind, wanted) else {
            return Ok(match self.value(kind, 0, true)? {
                row @ Value::Row(_) => row,
                other => Value::Row(self.arena.alloc([("value", other)])),
            });
        };
        let mut row = ArenaVec::with_capacity_in(wanted.named().len(), self.arena);
        for field in &self.schema.records[*place] {
            let name = wanted.find(&field.name).map(|found| found.name.as_str());
            let value = self.value(&field.kind, 1, name.is_some())?;
            row.extend(name.map(|name| (name, value)));
        }
        Ok(Value::Row(row.into_bump_slice()))
    }

    /// What is not `kept` is only stepped over.
    fn value(&mut self, kind: &Kind, depth: usize, kept: bool) -> Result<Value<'a>, Fault> {
        self.values_left = self.values_left.checked_sub(1).ok_or_else(mismatch)?;
        Ok(match kind {
            Kind::Null => Value::Null,
            Kind::Boolean => Value::Bool(self.array()? != [0]),
            Kind::Integer(meaning) => {
                self.long().and_then(|number| if kept { logical(number, *meaning) } else { Ok(Value::Null) })?
            }
            Kind::Float => Value::Float(f32::from_le_bytes(self.array()?)),
            Kind::Double => Value::Double(f64::from_le_bytes(self.array()?)),
            Kind::Text if kept => Value::Text(self.text()?),
            Kind::Text => Value::Bytes(self.sized(None)?),
            Kind::Bytes(size, Some(scale)) if kept => decimal(self.sized(*size)?, *scale)?,
            Kind::Bytes(size, _) => Value::Bytes(self.sized(*size)?),
            Kind::Enum(symbols, _) => Value::Text(self.arena.alloc_str(self.choose(symbols)?)),
            Kind::Union(branches) => self.choose(branches).and_then(|branch| self.value(branch, depth, kept))?,
            _ if depth >= MAX_DEPTH => return Err(too_deep()),
            Kind::Array(item) => Value::Array(self.blocks(kept, |datum| datum.value(item, depth + 1, kept))?),
            Kind::Map(item) => Value::Map(
                self.blocks(kept, |datum| Ok((Value::Text(datum.text()?), datum.value(item, depth + 1, kept)?)))?,
            ),
            Kind::Record(place) => {
                let mut row = ArenaVec::new_in(self.arena);
                for field in &self.schema.records[*place] {
                    let value = self.value(&field.kind, depth + 1, kept)?;
                    row.extend(kept.then(|| (&*self.arena.alloc_str(&field.name), value)));
                }
                Value::Row(row.into_bump_slice())
            }
        })
    }

    fn blocks<T>(&mut self, kept: bool, item: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<&'a [T], Fault> {
        let mut items = ArenaVec::new_in(self.arena);
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(items.into_bump_slice()),
                // The block's size in bytes follows.
                ..0 => _ = self.long()?,
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                items.extend(Some(item(self)?).filter(|_| kept));
            }
        }
    }

    fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Fault> {
        choices.get(self.long()? as usize).ok_or_else(mismatch)
    }

    #[inline]
    fn long(&mut self) -> Result<i64, Fault> {
        crate::format::zigzag(&mut self.bytes).ok_or_else(mismatch)
    }

    #[inline]
    fn sized(&mut self, fixed: Option<usize>) -> Result<&'a [u8], Fault> {
        let size = fixed.map_or_else(|| self.long().map(|size| size as usize), Ok)?;
        self.bytes.split_off(..size).ok_or_else(mismatch)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.sized(Some(N))?.try_into().map_err(|_| mismatch())
    }

    fn text(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.sized(None)?).map_err(|_| mismatch())
    }
}

fn logical(number: i64, meaning: Logical) -> Result<Value<'static>, Fault> {
    let instant = |digits: u8| {
        let a_second = 10i64.pow(digits.into());
        let since = SignedDuration::new(number / a_second, (number % a_second * (1_000_000_000 / a_second)) as i32);
        Timestamp::from_duration(since).map_err(time::out_of_range)
    };
    Ok(match meaning {
        Logical::None => Value::Int(number),
        Logical::Date => Value::Date(
            Offset::UTC
                .to_datetime(Timestamp::from_second(number.saturating_mul(86_400)).map_err(time::out_of_range)?)
                .date(),
        ),
        Logical::Time(digits) => Value::Time(Offset::UTC.to_datetime(instant(digits)?).time(), digits),
        Logical::Instant(digits) => Value::Instant(instant(digits)?, digits),
        Logical::Local(digits) => Value::Timestamp(Offset::UTC.to_datetime(instant(digits)?), digits),
    })
}

fn decimal(big_endian: &[u8], scale: u8) -> Result<Value<'static>, Fault> {
    let sign = if big_endian.first().is_some_and(|first| *first >= 0x80) { -1i128 } else { 0 };
    let unscaled =
        big_endian.iter().try_fold(sign, |number, byte| number.checked_mul(256)?.checked_add((*byte).into()));
    let decimal = unscaled.and_then(|unscaled| Decimal::new(unscaled, scale));
    decimal.map(Value::Decimal).ok_or_else(|| Fault::new("found a decimal of more than 38 digits"))
}

/// The value as a reader's schema sees it: with its aliases, and its defaults for what the writer did not have.
pub fn evolve<'a>(value: Value<'a>, kind: &'a Kind, reader: &'a Schema, arena: &'a Bump) -> Value<'a> {
    let evolved = |value, kind| evolve(value, kind, reader, arena);
    match (value, kind) {
        (Value::Row(written), Kind::Record(place)) => {
            Value::Row(arena.alloc_slice_fill_iter(reader.records[*place].iter().map(|field| {
                let found = written
                    .iter()
                    .find(|(name, _)| *name == field.name || field.aliases.iter().any(|alias| alias == name));
                let default = || field.default.as_ref().and_then(|default| json::parse(default, arena).ok());
                (
                    field.name.as_str(),
                    found.map(|(_, value)| evolved(*value, &field.kind)).or_else(default).unwrap_or(Value::Null),
                )
            })))
        }
        (Value::Array(items), Kind::Array(item)) => {
            Value::Array(arena.alloc_slice_fill_iter(items.iter().map(|value| evolved(*value, item))))
        }
        (Value::Map(entries), Kind::Map(item)) => {
            Value::Map(arena.alloc_slice_fill_iter(entries.iter().map(|(key, value)| (*key, evolved(*value, item)))))
        }
        (Value::Text(symbol), Kind::Enum(symbols, Some(default))) if symbols.iter().all(|known| known != symbol) => {
            Value::Text(default)
        }
        (_, Kind::Union(branches)) if let [Kind::Null, only] | [only, Kind::Null] = &branches[..] => {
            evolved(value, only)
        }
        _ => value,
    }
}
