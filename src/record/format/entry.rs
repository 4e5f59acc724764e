//! What the Redis sources read: a row that is packed already, or one field of it in another format.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;
use jiff::tz::TimeZone;

use super::frame::Framing;
use super::writer::Writer;
use super::{Decoded, Each, Fields, Format, OnParseError, check_size};
use crate::record::json;
use crate::record::value::{Context, Fault, Record, pack};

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
        let Some((_, format)) = &self.0 else {
            fields.fill(pack::unpack(payload, record.cx.arena), OnParseError::Fails, record)?;
            return each(record).map(|()| None);
        };
        format.decode(self.body(payload, record.cx.arena)?, fields, record, each)
    }

    fn framing(&self) -> Option<Framing> {
        self.0.as_ref()?.1.framing()
    }

    fn body<'p>(&self, payload: &'p [u8], arena: &'p Bump) -> Result<&'p [u8], Fault> {
        let Some((name, _)) = &self.0 else { return Ok(payload) };
        let field = pack::unpack(payload, arena).field(name);
        field.as_bytes().ok_or_else(|| Fault::new(format!("the entry has no field `{name}`")))
    }

    fn written_by(&self, writer: Option<&Writer>, path: &[usize]) -> Result<Arc<dyn Format>, Fault> {
        self.0.as_ref().ok_or_else(|| Fault::new("an entry has no schema"))?.1.written_by(writer, path)
    }

    fn metadata(&self) -> &'static [&'static str] {
        self.0.as_ref().map_or(&[], |(_, format)| format.metadata())
    }

    /// The payload's field, or else the whole entry as JSON.
    fn original<'p>(&self, payload: &'p [u8]) -> Cow<'p, [u8]> {
        let (arena, mut original) = (Bump::new(), Vec::new());
        // One that is too large was cut short when it was read.
        if check_size(payload.len()).is_ok() {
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
