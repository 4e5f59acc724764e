//! The fields that a plan wants from each record, and their slots.

use super::convert::{Misfit, convert};
use crate::expr::{Fault, Record, Type, Value};

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub slot: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Fields {
    named: Vec<Field>,
    /// A bit for each length of name, which turns most other names away at once.
    lengths: u64,
    /// The slot for the whole record as a row.
    pub whole: Option<usize>,
}

impl Fields {
    pub fn add(&mut self, field: Field) {
        self.lengths |= 1 << (field.name.len() % 64);
        self.named.push(field);
    }

    pub fn named(&self) -> &[Field] {
        &self.named
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<&Field> {
        if self.lengths >> (name.len() % 64) & 1 == 0 {
            return None;
        }
        self.named.iter().find(|field| field.name == name)
    }

    pub fn clear(&self, record: &mut Record<'_>) {
        self.named.iter().for_each(|field| record.slots[field.slot] = Value::Null);
    }

    /// Takes the fields from a row that is decoded already.
    pub fn fill<'a>(&self, row: Value<'a>, misfit: Misfit, record: &mut Record<'a>) -> Result<(), Fault> {
        self.named.iter().for_each(|field| record.slots[field.slot] = row.field(&field.name));
        if let Some(slot) = self.whole {
            record.slots[slot] = row;
        }
        self.convert(misfit, record)
    }

    /// Gives each declared field its type.
    #[inline]
    pub fn convert(&self, misfit: Misfit, record: &mut Record<'_>) -> Result<(), Fault> {
        for field in self.named.iter().filter(|field| !matches!(field.ty, Type::Any)) {
            record.slots[field.slot] = convert(record.slots[field.slot], &field.ty, misfit, record.cx)
                .map_err(|fault| fault.within(format_args!("field `{}`", field.name)))?;
        }
        Ok(())
    }
}
