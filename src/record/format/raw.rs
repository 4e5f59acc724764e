//! The `raw` format: the whole message is one field.

use std::fmt;

use super::{Decoded, Each, Fields, Format, OnParseError};
use crate::record::expr::charset::Charset;
use crate::record::value::{Context, Fault, Record, Type, Value};

pub struct Raw {
    pub name: String,
    pub ty: Type,
    pub charset: Charset,
    pub little_endian: bool,
}

impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("raw")
    }
}

impl Raw {
    fn value<'a>(&self, payload: &'a [u8], cx: Context<'a>) -> Result<Value<'a>, Fault> {
        Ok(match self.ty {
            Type::Bytes => Value::Bytes(payload),
            Type::Boolean => Value::Bool(self.big_endian(payload)? != [0]),
            Type::TinyInt => Value::Int(i8::from_be_bytes(self.big_endian(payload)?).into()),
            Type::SmallInt => Value::Int(i16::from_be_bytes(self.big_endian(payload)?).into()),
            Type::Int => Value::Int(i32::from_be_bytes(self.big_endian(payload)?).into()),
            Type::BigInt => Value::Int(i64::from_be_bytes(self.big_endian(payload)?)),
            Type::Float => Value::Float(f32::from_be_bytes(self.big_endian(payload)?)),
            Type::Double => Value::Double(f64::from_be_bytes(self.big_endian(payload)?)),
            _ if self.charset == Charset::Utf8 => Value::text_or_bytes(payload),
            _ => Value::Text(cx.arena.alloc_str(&self.charset.decode(payload))),
        })
    }

    fn big_endian<const N: usize>(&self, payload: &[u8]) -> Result<[u8; N], Fault> {
        let wrong_size =
            |_| Fault::new(format!("a raw {} is {N} bytes of binary; for digits, declare a STRING", self.ty));
        let mut bytes: [u8; N] = payload.try_into().map_err(wrong_size)?;
        if self.little_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }
}

impl Format for Raw {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        let row = record.cx.arena.alloc([(self.name.as_str(), self.value(payload, record.cx)?)]);
        fields.fill(Value::Row(row), OnParseError::Fails, record)?;
        each(record).map(|()| None)
    }
}
