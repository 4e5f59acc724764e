//! What the Redis sources read: a row that is packed already, or one field of it in another format.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;
use jiff::tz::TimeZone;

use super::{Decoded, Each, Fields, Format, OnParseError, check_size};
use crate::json;
use crate::value::{Context, Fault, Record, pack};

/// With `payload-field` and its format, if the job names them.
pub struct Entry(pub Option<(String, Arc<dyn Format>)>);

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some((field, format)) => write!(f, "{format} in the field {field}"),
            None => f.write_str("fields"),
        }
    }
}

impl Format for Entry {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        let row = pack::unpack(payload, record.cx.arena);
        let Some((name, format)) = &self.0 else {
            fields.fill(row, OnParseError::Fails, record)?;
            return each(record).map(|()| None);
        };
        let payload =
            row.field(name).as_bytes().ok_or_else(|| Fault::new(format!("the entry has no field `{name}`")))?;
        format.decode(payload, fields, record, each)
    }

    fn metadata(&self) -> &'static [&'static str] {
        self.0.as_ref().map_or(&[], |(_, format)| format.metadata())
    }

    /// The payload's field, or else the whole entry as JSON.
    fn original<'p>(&self, payload: &'p [u8]) -> Cow<'p, [u8]> {
        let (arena, mut original) = (Bump::new(), Vec::new());
        // One that is too large was cut short when it was read.
        if check_size(payload).is_ok() {
            let row = pack::unpack(payload, &arena);
            match self.0.as_ref().and_then(|(name, _)| row.field(name).as_bytes()) {
                Some(bytes) => original.extend_from_slice(bytes),
                None => {
                    json::write(row, json::Style::Plain, Context { arena: &arena, zone: &TimeZone::UTC }, &mut original)
                }
            }
        }
        original.into()
    }
}
