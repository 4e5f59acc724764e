//! The `protobuf` format, plain or in Confluent's framing. No plain message starts with a zero byte.

use std::fmt;
use std::path::Path;

use bumpalo::Bump;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, ReflectMessage,
};

use super::{Decoded, Each, Fields, Format, OnParseError, zigzag};
use crate::suggest::did_you_mean;
use crate::value::{Fault, Record, Value};

pub struct Protobuf {
    file: FileDescriptor,
    /// Otherwise the frame says which, or it is the file's first.
    message: Option<MessageDescriptor>,
    pub read_default_values: bool,
    pub on_parse_error: OnParseError,
}

impl fmt::Display for Protobuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("protobuf")
    }
}

impl Protobuf {
    /// `path` is a `.proto`, whose imports are found beside it or in `includes`, or a descriptor set.
    pub fn load(path: &Path, includes: &[String], message: Option<&str>) -> Result<Self, String> {
        let pool = if path.extension().is_some_and(|extension| extension == "proto") {
            let beside = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
            let compiler = protox::Compiler::new(includes.iter().map(Path::new).chain([beside]));
            compiler
                .and_then(|mut compiler| Ok(compiler.open_file(path)?.descriptor_pool()))
                .map_err(|error| format!("{error:?}"))?
        } else {
            let bytes = std::fs::read(path).map_err(|error| format!("can't read {}: {error}", path.display()))?;
            DescriptorPool::decode(&bytes[..])
                .map_err(|error| format!("neither a .proto nor a whole descriptor set: {error}"))?
        };
        let file = pool.files().last().filter(|file| file.messages().len() > 0).ok_or("the file defines no message")?;
        let find = |name: &str| {
            // A Java class's name ends with the message's own.
            let short = name.rsplit(['.', '$']).next();
            let by_short_name = || pool.all_messages().filter(|message| Some(message.name()) == short).last();
            pool.get_message_by_name(name).or_else(by_short_name).ok_or_else(|| {
                let known: Vec<_> = file.messages().collect();
                format!(
                    "the file has no message `{name}`{}",
                    did_you_mean(name, known.iter().map(MessageDescriptor::full_name))
                )
            })
        };
        Ok(Self {
            message: message.map(find).transpose()?,
            file,
            read_default_values: false,
            on_parse_error: OnParseError::Fails,
        })
    }

    /// Takes Confluent's frame off, if there is one: a zero, a schema's id, and the path to a message in the file.
    fn message_type(&self, payload: &mut &[u8]) -> Option<MessageDescriptor> {
        let mut path = Vec::new();
        if payload.first() == Some(&0) {
            payload.split_off(..5)?;
            for _ in 0..zigzag(payload).filter(|length| *length < 100)? {
                path.push(usize::try_from(zigzag(payload)?).ok()?);
            }
        }
        let outermost = self.file.messages().nth(path.first().copied().unwrap_or(0));
        let framed = || path.iter().skip(1).try_fold(outermost?, |message, place| message.child_messages().nth(*place));
        self.message.clone().or_else(framed)
    }

    fn read<'a>(&self, mut payload: &[u8], fields: &Fields, record: &mut Record<'a>) -> Result<(), Fault> {
        let ty = self
            .message_type(&mut payload)
            .ok_or_else(|| Fault::new("its Confluent frame names no message of the file"))?;
        let message = DynamicMessage::decode(ty.clone(), payload)
            .map_err(|_| Fault::new(format!("not a Protobuf {}", ty.full_name())))?;
        let row = self.row(&message, &|name| fields.whole.is_some() || fields.find(name).is_some(), record.cx.arena);
        fields.fill(row, self.on_parse_error, record)
    }

    fn row<'a>(&self, message: &DynamicMessage, is_wanted: &dyn Fn(&str) -> bool, arena: &'a Bump) -> Value<'a> {
        let descriptor = message.descriptor();
        let fields = descriptor.fields().filter(|field| is_wanted(field.name())).map(|field| {
            // A message's default may hold itself, without end.
            let has_default = self.read_default_values && field.kind().as_message().is_none();
            let is_null = field.supports_presence() && !message.has_field(&field) && !has_default;
            (
                &*arena.alloc_str(field.name()),
                if is_null { Value::Null } else { self.value(&message.get_field(&field), &field, arena) },
            )
        });
        Value::Row(bumpalo::collections::Vec::from_iter_in(fields, arena).into_bump_slice())
    }

    fn value<'a>(&self, value: &prost_reflect::Value, field: &FieldDescriptor, arena: &'a Bump) -> Value<'a> {
        use prost_reflect::Value as Proto;
        match (value, field.kind()) {
            (Proto::Bool(truth), _) => Value::Bool(*truth),
            (Proto::I32(number), _) => Value::Int((*number).into()),
            (Proto::I64(number), _) => Value::Int(*number),
            (Proto::U32(number), _) => Value::Int((*number).into()),
            (Proto::U64(number), _) => {
                i64::try_from(*number).map_or_else(|_| Value::Number(arena.alloc_str(&number.to_string())), Value::Int)
            }
            (Proto::F32(number), _) => Value::Float(*number),
            (Proto::F64(number), _) => Value::Double(*number),
            (Proto::String(text), _) => Value::Text(arena.alloc_str(text)),
            (Proto::Bytes(bytes), _) => Value::Bytes(arena.alloc_slice_copy(bytes)),
            (Proto::EnumNumber(number), kind) => {
                let symbol = kind.as_enum().and_then(|symbols| symbols.get_value(*number));
                symbol.map_or(Value::Int((*number).into()), |symbol| Value::Text(arena.alloc_str(symbol.name())))
            }
            (Proto::Message(message), _) => instant(message).unwrap_or_else(|| self.row(message, &|_| true, arena)),
            (Proto::List(items), _) => {
                Value::Array(arena.alloc_slice_fill_iter(items.iter().map(|item| self.value(item, field, arena))))
            }
            (Proto::Map(entries), Kind::Message(entry)) => {
                let (keys, values) = (entry.map_entry_key_field(), entry.map_entry_value_field());
                // In the order of their keys, so that a replay gives the same.
                let sorted: std::collections::BTreeMap<_, _> = entries.iter().collect();
                let entries = sorted.into_iter().map(|(key, value)| {
                    (self.value(&key.clone().into(), &keys, arena), self.value(value, &values, arena))
                });
                Value::Map(arena.alloc_slice_fill_iter(entries))
            }
            (Proto::Map(_), _) => Value::Null,
        }
    }
}

fn instant(message: &DynamicMessage) -> Option<Value<'static>> {
    let part = |name| {
        message.get_field_by_name(name).filter(|_| message.descriptor().full_name() == "google.protobuf.Timestamp")
    };
    let nanos = part("nanos")?.as_i32()?;
    let digits =
        [(3, 1_000_000), (6, 1000)].into_iter().find(|(_, unit)| nanos % unit == 0).map_or(9, |(digits, _)| digits);
    Some(Value::Instant(jiff::Timestamp::new(part("seconds")?.as_i64()?, nanos).ok()?, digits))
}

impl Format for Protobuf {
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded {
        match self.read(payload, fields, record) {
            Ok(()) => each(record).map(|()| None),
            Err(fault) => self.on_parse_error.refuse(fault),
        }
    }
}
