//! Reads a Protobuf message into values that borrow from it, stepping over the fields that are not wanted.

use std::collections::HashMap;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::wire::{self, Encoding, Wire};
use crate::record::format::writer::Encryption;
use crate::record::format::{MAX_DEPTH, OnParseError, logical, signed};
use crate::record::value::Value;

/// A message type, and after it all those that it holds.
pub struct Types(Vec<Type>);

struct Type {
    name: String,
    meaning: Meaning,
    fields: Vec<Field>,
    /// Each field's number and place, in the order of the numbers.
    numbers: Vec<(u32, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Row,
    Timestamp,
    /// `StringValue` and its kin, which only let a value be absent.
    Wrapper,
    Decimal,
}

struct Field {
    name: String,
    holds: Holds,
    shape: Shape,
    /// The place of its `oneof`.
    choice: Option<usize>,
    default: prost_reflect::Value,
}

enum Holds {
    Scalar(Kind),
    /// In the order of their numbers.
    Enum(Vec<(i32, String)>),
    /// Its place among the types.
    Message(usize),
    Encrypted(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// It has its default where it is not sent.
    Plain,
    Optional,
    List,
    Map,
}

impl Types {
    pub fn of(root: &MessageDescriptor, encryption: &Encryption) -> Self {
        let mut found = vec![root.clone()];
        let mut places = HashMap::from([(root.full_name().to_owned(), 0)]);
        let mut types = Vec::new();
        while let Some(message) = found.get(types.len()).cloned() {
            let mut place_of = |held: MessageDescriptor| {
                *places.entry(held.full_name().to_owned()).or_insert_with(|| {
                    found.push(held);
                    found.len() - 1
                })
            };
            let fields = message.fields().map(|field| Field::of(&field, encryption, &mut place_of)).collect();
            let mut numbers: Vec<_> = message.fields().map(|field| field.number()).zip(0..).collect();
            numbers.sort_unstable();
            let meaning = match message.full_name() {
                _ if types.is_empty() => Meaning::Row,
                "google.protobuf.Timestamp" => Meaning::Timestamp,
                "confluent.type.Decimal" => Meaning::Decimal,
                _ if message.parent_file().name() == "google/protobuf/wrappers.proto" => Meaning::Wrapper,
                _ => Meaning::Row,
            };
            types.push(Type { name: message.full_name().into(), meaning, fields, numbers });
        }
        Self(types)
    }

    pub fn name(&self) -> &str {
        &self.0[0].name
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.0[0].fields.iter().map(|field| field.name.as_str())
    }

    /// Whether the bytes hold only fields of the message, each encoded as it should be.
    pub fn fit(&self, mut bytes: &[u8]) -> bool {
        let ty = &self.0[0];
        while !bytes.is_empty() {
            let Some((number, wire)) = wire::field(&mut bytes, 0) else { return false };
            if !ty.place_of(number).is_some_and(|place| ty.fields[place].accepts(wire)) {
                return false;
            }
        }
        true
    }
}

impl Type {
    fn place_of(&self, number: u32) -> Option<usize> {
        Some(self.numbers[self.numbers.binary_search_by_key(&number, |(number, _)| *number).ok()?].1)
    }
}

fn confluent_tags(field: &FieldDescriptor) -> Option<Vec<String>> {
    let extension = field.parent_pool().get_extension_by_name("confluent.field_meta")?;
    let options = field.options();
    let meta = options.get_extension(&extension);
    let tags = meta.as_message()?.get_field_by_name("tags")?;
    Some(tags.as_list()?.iter().filter_map(|tag| tag.as_str().map(Into::into)).collect())
}

impl Field {
    fn of(
        field: &FieldDescriptor,
        encryption: &Encryption,
        place_of: &mut dyn FnMut(MessageDescriptor) -> usize,
    ) -> Self {
        let encrypted = encryption.covers(field.full_name(), &confluent_tags(field).unwrap_or_default());
        let holds = match (field.kind(), encrypted) {
            (Kind::String | Kind::Bytes, Some(cause)) => Holds::Encrypted(cause),
            (Kind::Message(message), Some(cause)) if matches!(message.name(), "StringValue" | "BytesValue") => {
                Holds::Encrypted(cause)
            }
            (Kind::Message(message), _) => Holds::Message(place_of(message)),
            (Kind::Enum(symbols), _) => {
                let named = |number| Some((number, symbols.get_value(number)?.name().to_owned()));
                let mut symbols: Vec<_> = symbols.values().filter_map(|symbol| named(symbol.number())).collect();
                symbols.sort();
                Holds::Enum(symbols)
            }
            (scalar, _) => Holds::Scalar(scalar),
        };
        let shape = match field {
            _ if field.is_map() => Shape::Map,
            _ if field.is_list() => Shape::List,
            _ if field.supports_presence() && !field.parent_message().is_map_entry() => Shape::Optional,
            _ => Shape::Plain,
        };
        let choice =
            field.containing_oneof().and_then(|own| field.parent_message().oneofs().position(|one| one == own));
        Self {
            name: field.name().into(),
            holds,
            shape,
            choice,
            default: prost_reflect::Value::default_value_for_field(field),
        }
    }

    fn encoding(&self) -> Encoding {
        match &self.holds {
            Holds::Scalar(Kind::Double | Kind::Fixed64 | Kind::Sfixed64) => Encoding::Fixed64,
            Holds::Scalar(Kind::Float | Kind::Fixed32 | Kind::Sfixed32) => Encoding::Fixed32,
            Holds::Scalar(Kind::String | Kind::Bytes) | Holds::Message(_) | Holds::Encrypted(_) => Encoding::Sized,
            Holds::Scalar(_) | Holds::Enum(_) => Encoding::Varint,
        }
    }

    fn accepts(&self, wire: Wire<'_>) -> bool {
        wire.encoding() == self.encoding() || self.shape == Shape::List && wire.encoding() == Encoding::Sized
    }
}

/// Its methods give None where the message is malformed, or is of another type.
pub struct Reader<'a> {
    pub types: &'a Types,
    pub arena: &'a Bump,
    pub read_default_values: bool,
    pub on_parse_error: OnParseError,
}

impl<'a> Reader<'a> {
    /// `wanted` is in the order of [`Types::field_names`].
    pub fn message(&self, bytes: &'a [u8], wanted: &[bool]) -> Option<Value<'a>> {
        self.row(&self.types.0[0], &[(0, Wire::Bytes(bytes))], &|place| wanted[place], 0).map(Value::Row)
    }

    /// A message that is sent in several parts is their merger.
    fn row(
        &self,
        ty: &'a Type,
        parts: &[(usize, Wire<'a>)],
        is_wanted: &dyn Fn(usize) -> bool,
        depth: usize,
    ) -> Option<&'a [(&'a str, Value<'a>)]> {
        let mut sent: ArenaVec<(usize, Wire<'a>)> = ArenaVec::new_in(self.arena);
        // For each `oneof` that is set: the field that holds it, and how many were sent before it took it.
        let mut chosen: ArenaVec<(usize, usize, usize)> = ArenaVec::new_in(self.arena);
        for (_, part) in parts {
            let Wire::Bytes(mut bytes) = *part else { return None };
            while !bytes.is_empty() {
                let (number, wire) = wire::field(&mut bytes, depth)?;
                let Some(place) = ty.place_of(number) else { continue };
                ty.fields[place].accepts(wire).then_some(())?;
                if let Some(choice) = ty.fields[place].choice {
                    match chosen.iter_mut().find(|(known, ..)| *known == choice) {
                        Some((_, holder, _)) if *holder == place => {}
                        Some(known) => *known = (choice, place, sent.len()),
                        None => chosen.push((choice, place, 0)),
                    }
                }
                if is_wanted(place) {
                    sent.push((place, wire));
                }
            }
        }
        if !chosen.is_empty() {
            let mut order = 0..;
            sent.retain(|(place, _)| {
                let (order, choice) = (order.next(), ty.fields[*place].choice);
                let holds = |(own, holder, since): &_| Some(*own) == choice && holder == place && order >= Some(*since);
                choice.is_none() || chosen.iter().any(holds)
            });
        }
        sent.sort_by_key(|(place, _)| *place);
        let (mut row, mut rest) = (ArenaVec::new_in(self.arena), &sent[..]);
        for (place, field) in ty.fields.iter().enumerate().filter(|(place, _)| is_wanted(*place)) {
            let own = rest.split_off(..rest.iter().take_while(|(owner, _)| *owner == place).count())?;
            row.push((field.name.as_str(), self.field(field, own, depth + 1)?));
        }
        Some(row.into_bump_slice())
    }

    fn field(&self, field: &'a Field, sent: &[(usize, Wire<'a>)], depth: usize) -> Option<Value<'a>> {
        match (field.shape, &field.holds) {
            (Shape::List, _) => self.list(field, sent, depth).map(Value::Array),
            (Shape::Map, _) => self.map(field, sent, depth).map(Value::Map),
            // A message's default may hold itself, without end.
            (_, Holds::Message(_)) if sent.is_empty() => Some(Value::Null),
            (Shape::Optional, _) if sent.is_empty() && !self.read_default_values => Some(Value::Null),
            _ if sent.is_empty() => Some(self.default(field)),
            _ => self.single(field, sent, depth),
        }
    }

    fn list(&self, field: &'a Field, sent: &[(usize, Wire<'a>)], depth: usize) -> Option<&'a [Value<'a>]> {
        let mut items = ArenaVec::new_in(self.arena);
        for one in sent {
            match one.1 {
                Wire::Bytes(mut packed) if field.encoding() != Encoding::Sized => {
                    while !packed.is_empty() {
                        items.push(self.single(field, &[(0, wire::value(&mut packed, field.encoding())?)], depth)?);
                    }
                }
                _ => items.push(self.single(field, &[*one], depth)?),
            }
        }
        Some(items.into_bump_slice())
    }

    /// In the order of its keys, so that a replay gives the same. The last of a repeated key wins.
    fn map(&self, field: &'a Field, sent: &[(usize, Wire<'a>)], depth: usize) -> Option<&'a [(Value<'a>, Value<'a>)]> {
        let entries = self.list(field, sent, depth)?.iter().rev();
        let mut entries = ArenaVec::from_iter_in(entries.map(|one| (one.field("key"), one.field("value"))), self.arena);
        entries.sort_by_key(|(key, _)| {
            (key.as_bytes(), key.as_number().and_then(|n| n.truncated()), *key == Value::Bool(true))
        });
        entries.dedup_by(|later, earlier| later.0 == earlier.0);
        Some(entries.into_bump_slice())
    }

    fn single(&self, field: &'a Field, sent: &[(usize, Wire<'a>)], depth: usize) -> Option<Value<'a>> {
        Some(match (&field.holds, sent.last()?.1) {
            (Holds::Message(_), _) if depth >= MAX_DEPTH => return None,
            (Holds::Message(place), _) => {
                let ty = &self.types.0[*place];
                meant(ty.meaning, Value::Row(self.row(ty, sent, &|_| true, depth)?))
            }
            (Holds::Encrypted(cause), _) => Value::Unreadable(cause),
            (Holds::Scalar(Kind::String), Wire::Bytes(bytes)) => {
                str::from_utf8(bytes).map_or(self.on_parse_error.flawed("found text that is not UTF-8"), Value::Text)
            }
            (_, Wire::Bytes(bytes)) => Value::Bytes(bytes),
            (Holds::Enum(symbols), Wire::Bits(_, bits)) => symbol(symbols, bits as i32),
            (Holds::Scalar(kind), Wire::Bits(_, bits)) => match kind {
                Kind::Bool => Value::Bool(bits != 0),
                Kind::Float => Value::Float(f32::from_bits(bits as u32)),
                Kind::Double => Value::Double(f64::from_bits(bits)),
                Kind::Int32 | Kind::Sfixed32 => Value::Int((bits as i32).into()),
                Kind::Uint32 | Kind::Fixed32 => Value::Int((bits as u32).into()),
                Kind::Sint32 | Kind::Sint64 => Value::Int(signed(bits)),
                Kind::Uint64 | Kind::Fixed64 => self.unsigned(bits),
                _ => Value::Int(bits as i64),
            },
        })
    }

    fn unsigned(&self, number: u64) -> Value<'a> {
        i64::try_from(number).map_or_else(|_| Value::Number(self.arena.alloc_str(&number.to_string())), Value::Int)
    }

    fn default(&self, field: &'a Field) -> Value<'a> {
        use prost_reflect::Value as Proto;
        match (&field.default, &field.holds) {
            (Proto::Bool(truth), _) => Value::Bool(*truth),
            (Proto::I32(number), _) => Value::Int((*number).into()),
            (Proto::I64(number), _) => Value::Int(*number),
            (Proto::U32(number), _) => Value::Int((*number).into()),
            (Proto::U64(number), _) => self.unsigned(*number),
            (Proto::F32(number), _) => Value::Float(*number),
            (Proto::F64(number), _) => Value::Double(*number),
            (Proto::String(text), _) => Value::Text(text),
            (Proto::Bytes(bytes), _) => Value::Bytes(bytes),
            (Proto::EnumNumber(number), Holds::Enum(symbols)) => symbol(symbols, *number),
            _ => Value::Null,
        }
    }
}

fn symbol(symbols: &[(i32, String)], number: i32) -> Value<'_> {
    let place = symbols.binary_search_by_key(&number, |(number, _)| *number);
    place.map_or(Value::Int(number.into()), |place| Value::Enum(&symbols[place].1, number))
}

fn meant(meaning: Meaning, row: Value<'_>) -> Value<'_> {
    let integer = |name| row.field(name).integer().unwrap_or(0);
    match meaning {
        Meaning::Row => row,
        Meaning::Wrapper => row.field("value"),
        Meaning::Decimal => logical::decimal(row.field("value").as_bytes().unwrap_or_default(), integer("scale")),
        Meaning::Timestamp => {
            let nanos = integer("nanos") as i32;
            let digits = [(3, 1_000_000), (6, 1000)].into_iter().find(|(_, unit)| nanos % unit == 0);
            let at = jiff::Timestamp::new(integer("seconds"), nanos);
            at.map_or(logical::OUT_OF_RANGE, |at| Value::Instant(at, digits.map_or(9, |(digits, _)| digits)))
        }
    }
}
