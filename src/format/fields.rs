//! The fields that a plan wants from each record, and their slots.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::convert::{OnParseError, convert};
use crate::value::{Fault, Record, Type, Value};

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub slot: usize,
}

#[derive(Debug, Clone)]
pub struct Fields {
    named: Vec<Field>,
    /// For each digest of a name, where to start looking: past the end for most that are not wanted.
    first_alike: [u32; 256],
    has_types: bool,
    identity: usize,
    /// The slot for the whole record as a row.
    pub whole: Option<usize>,
}

impl Default for Fields {
    fn default() -> Self {
        Self { named: Vec::new(), first_alike: [u32::MAX; 256], has_types: false, identity: 0, whole: None }
    }
}

#[inline(always)]
fn digest(name: &[u8]) -> usize {
    (name.len() * 32 + usize::from(name.first().copied().unwrap_or(0))) % 256
}

impl Fields {
    pub fn add(&mut self, field: Field) {
        let first = &mut self.first_alike[digest(field.name.as_bytes())];
        *first = (self.named.len() as u32).min(*first);
        self.has_types |= field.ty != Type::Any;
        self.named.push(field);
        static MADE: AtomicUsize = AtomicUsize::new(1);
        self.identity = MADE.fetch_add(1, Ordering::Relaxed);
    }

    /// The same only where the names and slots are.
    pub fn identity(&self) -> usize {
        self.identity
    }

    pub fn named(&self) -> &[Field] {
        &self.named
    }

    #[inline(always)]
    pub fn find(&self, name: &str) -> Option<&Field> {
        let name = name.as_bytes();
        self.named.get(self.first_alike[digest(name)] as usize..)?.iter().find(|field| field.name.as_bytes() == name)
    }

    #[inline(always)]
    pub fn slot_of(&self, name: &str) -> Option<usize> {
        self.find(name).map(|field| field.slot)
    }

    pub fn clear(&self, record: &mut Record<'_>) {
        self.named.iter().for_each(|field| record.slots[field.slot] = Value::Null);
    }

    /// Takes the fields from a row that is decoded already.
    pub fn fill<'a>(&self, row: Value<'a>, on_parse_error: OnParseError, record: &mut Record<'a>) -> Result<(), Fault> {
        self.named.iter().for_each(|field| record.slots[field.slot] = row.field(&field.name));
        if let Some(slot) = self.whole {
            record.slots[slot] = row;
        }
        self.convert(on_parse_error, record)
    }

    /// Gives each declared field its type.
    #[inline]
    pub fn convert(&self, on_parse_error: OnParseError, record: &mut Record<'_>) -> Result<(), Fault> {
        if self.has_types { self.convert_declared(on_parse_error, record) } else { Ok(()) }
    }

    fn convert_declared(&self, on_parse_error: OnParseError, record: &mut Record<'_>) -> Result<(), Fault> {
        for field in self.named.iter().filter(|field| !matches!(field.ty, Type::Any)) {
            record.slots[field.slot] = convert(record.slots[field.slot], &field.ty, on_parse_error, record.cx)
                .map_err(|fault| fault.within(format_args!("field `{}`", field.name)))?;
        }
        Ok(())
    }
}
