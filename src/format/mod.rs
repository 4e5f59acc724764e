//! Turns a message's bytes into records, decoding only the fields that the plan names.

pub mod avro;
mod convert;
pub mod csv;
pub mod debezium;
pub mod entry;
mod fields;
pub mod json;
pub mod protobuf;
pub mod raw;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub use convert::{OnParseError, convert};
pub use fields::{Field, Fields};

use jiff::tz::TimeZone;

use crate::telemetry::Skip;
use crate::value::{Context, Fault, MAX_DEPTH, Record, Value, pack, too_deep};

pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

/// Takes each record of a message in turn.
pub type Each<'e, 'a> = &'e mut dyn FnMut(&mut Record<'a>) -> Result<(), Fault>;

/// Gives the reason where the message is left out. Whatever its records wrote is then taken back.
pub type Decoded = Result<Option<Skip>, Fault>;

/// A format, and the bytes of its file that come before the first record.
pub type Fitted = (Arc<dyn Format>, usize);

pub trait Format: fmt::Display + Send + Sync {
    /// Fills the slots of `fields` and calls `each`, once for every record in the payload.
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded;

    /// The `$` fields that it adds, which it fills like any others.
    fn metadata(&self) -> &'static [&'static str] {
        &[]
    }

    /// What a dead letter holds of the message.
    fn original<'p>(&self, payload: &'p [u8]) -> Cow<'p, [u8]> {
        payload.into()
    }

    /// In a file: the lines that [`Self::fit_to_file`] wants to see.
    fn sample_lines(&self) -> usize {
        0
    }

    /// The format for the file that starts with `sample`.
    fn fit_to_file(&self, _sample: &[u8]) -> Result<Option<Fitted>, String> {
        Ok(None)
    }

    /// In a file: whether the message goes on after `line`. `open` starts as false for each message.
    fn continues(&self, _line: &[u8], _open: &mut bool) -> bool {
        false
    }
}

impl OnParseError {
    /// For a message that can't be read at all.
    #[cold]
    fn refuse(self, fault: Fault) -> Decoded {
        if self == Self::Fails { Err(fault) } else { Ok(Some(Skip::Unparsable)) }
    }
}

/// The payload's first record as a row, whatever its fields. NULL if it has none.
pub fn first_row<'a>(format: &dyn Format, payload: &[u8], cx: Context<'a>) -> Result<Value<'a>, Fault> {
    let mut packed = Vec::new();
    each_row(format, payload, cx.zone, &mut |row| {
        if packed.is_empty() {
            pack::pack(row, &mut packed);
        }
    })?;
    Ok(if packed.is_empty() { Value::Null } else { pack::unpack(cx.arena.alloc_slice_copy(&packed), cx.arena) })
}

pub fn each_row(format: &dyn Format, payload: &[u8], zone: &TimeZone, each: &mut dyn FnMut(Value<'_>)) -> Decoded {
    check_size(payload)?;
    let (mut fields, arena) = (Fields::default(), bumpalo::Bump::new());
    fields.whole = Some(0);
    let mut record = Record { slots: arena.alloc([Value::Null]), cx: Context { arena: &arena, zone } };
    format.decode(payload, &fields, &mut record, &mut |record| {
        each(record.slots[0]);
        Ok(())
    })
}

pub fn check_size(payload: &[u8]) -> Result<(), Fault> {
    if payload.len() > MAX_MESSAGE_BYTES {
        return Err(Fault::new(format!("the message is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)));
    }
    Ok(())
}

fn utf8(payload: &[u8]) -> Result<&str, Fault> {
    let text = simdutf8::basic::from_utf8(payload).map_err(|_| Fault::new("the message is not UTF-8 text"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Takes a signed variable-length integer off the bytes, as Avro and Confluent's frames write them.
#[inline]
fn zigzag(bytes: &mut &[u8]) -> Option<i64> {
    let length = 1 + bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    let bits = bytes.split_off(..length)?.iter().rfold(0u64, |bits, byte| bits << 7 | u64::from(byte & 0x7f));
    Some((bits >> 1) as i64 ^ -((bits & 1) as i64))
}
