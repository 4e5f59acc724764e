//! The `avro-confluent` format: a zero byte, a schema's id in the registry, and an Avro record.
//!
//! Each message is read with the schema that wrote it and its fields are found by name, so schemas may evolve.

mod datum;
mod registry;
mod schema;

use std::fmt;

use datum::Datum;
pub use registry::Registry;
pub use schema::Schema;

use super::{Decoded, Each, Fields, Format, OnParseError};
use crate::value::{Fault, Record};

pub struct Avro {
    pub registry: Registry,
    /// Supplies defaults and aliases.
    pub reader: Option<Schema>,
}

impl fmt::Display for Avro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("avro-confluent")
    }
}

impl Format for Avro {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        let Some(([0, id @ ..], bytes)) = payload.split_first_chunk::<5>() else {
            return Err(Fault::new("not Confluent Avro: it does not start with a zero byte and a schema's id"));
        };
        let writer = self.registry.schema(u32::from_be_bytes(*id))?;
        let wanted = Some(fields).filter(|_| fields.whole.is_none() && self.reader.is_none());
        let row = Datum::new(&writer, bytes, record.cx.arena).row(wanted)?;
        let row = self.reader.as_ref().map_or(row, |reader| datum::evolve(row, &reader.root, reader, record.cx.arena));
        fields.fill(row, OnParseError::Fails, record)?;
        each(record).map(|()| None)
    }
}
