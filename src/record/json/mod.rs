//! JSON text, read into values and written from them. The `json` format and the JSON functions share it.

pub mod scan;
mod write;

use bumpalo::Bump;
use scan::{Flaws, Malformed, Scanner};
pub use write::{Style, as_double, to_text, write};

use crate::record::value::{Fault, Value, too_deep};

/// One whole JSON value.
pub fn parse<'a>(text: &'a str, arena: &'a Bump) -> Result<Value<'a>, Fault> {
    parse_with(text, arena, Flaws::Refused)
}

pub fn parse_with<'a>(text: &'a str, arena: &'a Bump, flaws: Flaws) -> Result<Value<'a>, Fault> {
    let mut scanner = Scanner::new(text, arena, flaws);
    Ok(scanner.value(0).and_then(|value| scanner.end().map(|()| value))?)
}

impl From<Malformed> for Fault {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        match malformed {
            Malformed::Expected(what, at) => Fault::new(format!("not valid JSON: expected {what} at byte {at}")),
            Malformed::TooDeep => too_deep(),
        }
    }
}
