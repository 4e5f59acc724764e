//! Turns a message's bytes into records, decoding only the fields that the plan names.

mod convert;
mod fields;
pub mod json;

use std::fmt;

pub use fields::{Field, Fields};

use crate::expr::{Fault, Record};
use crate::telemetry::Skip;

pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;
pub const MAX_DEPTH: usize = 128;

/// Takes each record of a message in turn.
pub type Each<'e, 'a> = &'e mut dyn FnMut(&mut Record<'a>) -> Result<(), Fault>;

/// Gives the reason where the message is left out. Whatever its records wrote is then taken back.
pub type Decoded = Result<Option<Skip>, Fault>;

pub trait Format: fmt::Display + Send + Sync {
    /// Fills the slots of `fields` and calls `each`, once for every record in the payload.
    fn decode<'a>(
        &'a self,
        payload: &'a [u8],
        fields: &'a Fields,
        record: &mut Record<'a>,
        each: Each<'_, 'a>,
    ) -> Decoded;

    /// In a file: whether `message`, whose latest line starts at `line`, goes on in the next line.
    /// `state` starts at zero for each message.
    fn continues(&self, _message: &[u8], _line: usize, _state: &mut usize) -> bool {
        false
    }
}

#[cold]
fn too_deep() -> Fault {
    Fault::new(format!("the message is nested more than {MAX_DEPTH} deep"))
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
