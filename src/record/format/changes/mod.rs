//! The formats of change data capture. Each gives the row after an insert or an update, and skips all else.

mod canal;
mod debezium;
mod mongo;

use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;
pub use canal::Included;

use super::frame::Framing;
use super::writer::Writer;
use super::{Decoded, Each, Fields, Format, OnParseError, each_row, json};
use crate::record::value::{Context, Fault, Record, Value};
use crate::runtime::telemetry::Skip;

#[derive(Clone)]
pub enum Tool {
    Debezium,
    Canal(Included),
    Maxwell,
}

/// What a message tells.
enum Event<'a> {
    /// With what holds their `$` fields.
    Rows(&'a [Value<'a>], Value<'a>),
    Skipped(Skip),
}

#[derive(Clone)]
pub struct Changes {
    pub tool: Tool,
    /// Otherwise the messages are JSON.
    pub avro: Option<Arc<dyn Format>>,
    pub on_parse_error: OnParseError,
    /// To read a whole Avro record.
    pub survey: Fields,
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.tool {
            Tool::Debezium if self.avro.is_some() => "debezium-avro-confluent",
            Tool::Debezium => "debezium-json",
            Tool::Canal(_) => "canal-json",
            Tool::Maxwell => "maxwell-json",
        })
    }
}

fn one_row<'a>(row: Value<'a>, about: Value<'a>, arena: &'a Bump) -> Event<'a> {
    Event::Rows(arena.alloc([row]), about)
}

impl Changes {
    fn event<'a>(&'a self, payload: &'a [u8], cx: Context<'a>) -> Result<Event<'a>, Fault> {
        let mut message = Value::Null;
        match &self.avro {
            Some(avro) => _ = each_row(&**avro, payload, &self.survey, cx, &mut |row| message = row)?,
            None => {
                let text = json::text(payload, cx.arena)?;
                if text.trim_ascii().is_empty() {
                    return Ok(Event::Skipped(Skip::Empty));
                }
                message = crate::record::json::parse_with(text, cx.arena, json::flaws(self.on_parse_error))?;
            }
        }
        match &self.tool {
            _ if message.is_null() => Ok(Event::Skipped(Skip::Tombstone)),
            Tool::Debezium => debezium::event(message, cx.arena),
            Tool::Canal(included) => canal::canal(message, included, cx.arena),
            Tool::Maxwell => canal::maxwell(message, cx.arena),
        }
    }
}

impl Format for Changes {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        let (rows, about) = match self.event(payload, record.cx) {
            Ok(Event::Rows(rows, about)) => (rows, about),
            Ok(Event::Skipped(reason)) => return Ok(Some(reason)),
            Err(fault) => return self.on_parse_error.refuse(fault),
        };
        for row in rows {
            fields.fill(*row, self.on_parse_error, record)?;
            for field in self.metadata().iter().filter_map(|name| fields.find(name)) {
                record.slots[field.slot] = about.field(&field.name[1..]);
            }
            each(record)?;
        }
        Ok(rows.is_empty().then_some(Skip::Empty))
    }

    fn metadata(&self) -> &'static [&'static str] {
        match self.tool {
            Tool::Debezium => &["$op", "$ts_ms", "$source", "$before"],
            Tool::Canal(_) | Tool::Maxwell => &["$op", "$ts_ms", "$source"],
        }
    }

    fn framing(&self) -> Option<Framing> {
        self.avro.as_ref()?.framing()
    }

    fn written_by(&self, writer: Option<&Writer>, path: &[usize]) -> Result<Arc<dyn Format>, Fault> {
        let avro = self.avro.as_ref().map(|avro| avro.written_by(writer, path)).transpose()?;
        Ok(Arc::new(Self { avro, ..self.clone() }))
    }
}
