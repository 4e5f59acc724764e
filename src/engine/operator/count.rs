//! Computes a counter's key and element for each record.

use super::notes::TIMELESS;
use super::{Operator, Output, Rest};
use crate::clients::redis::RESERVED_PREFIX;
use crate::coverage::Reason;
use crate::engine::batch::{Expiry, Write};
use crate::record::expr::Expression;
use crate::record::value::{Fault, Record};
use crate::runtime::telemetry::Skip;

const MAX_KEY_BYTES: usize = 4096;

pub struct Count {
    pub condition: Option<Expression>,
    pub key: Expression,
    pub element: Expression,
    pub expiry: Expiry,
    /// Among the job's counters.
    pub number: usize,
    pub outlet: usize,
}

impl Count {
    #[inline(always)]
    fn count<'a>(&'a self, record: &Record<'a>, out: &mut Output) -> Result<Option<Skip>, Fault> {
        let bytes = &mut out.elements[self.outlet].bytes;
        let start = bytes.len();
        let has_key = self.key.append_bytes(record, bytes)?;
        let key = &bytes[start..];
        match self.element.bytes(record)? {
            _ if !has_key || key.is_empty() => Ok(Some(Skip::NullKey)),
            None => Ok(Some(Skip::NullElement)),
            Some(element) => {
                check_key(key).map_err(|fault| self.key.blame(fault))?;
                emit(out, self.outlet, self.number, start, element, self.expiry).map(|()| None)
            }
        }
    }
}

impl Operator for Count {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        if selects(self.condition.as_ref(), self.number, record, out)? {
            match self.count(record, out)? {
                None => out.note(self.number, TIMELESS, None),
                Some(reason) => {
                    out.skips.add_for(self.number, reason, 1);
                    out.elements[self.outlet].drop_unfinished();
                    out.note(self.number, TIMELESS, Some(Reason::NoElement));
                }
            }
        }
        rest.run(record, out)
    }

    fn counter(&self) -> Option<usize> {
        Some(self.number)
    }
}

/// Whether the counter's `where` takes the record.
#[inline(always)]
pub fn selects<'a>(
    condition: Option<&'a Expression>,
    counter: usize,
    record: &Record<'a>,
    out: &mut Output,
) -> Result<bool, Fault> {
    let Some(condition) = condition else { return Ok(true) };
    let truth = condition.truth(record)?;
    if truth.is_none() {
        out.note_undecided(counter);
    }
    Ok(truth == Some(true))
}

/// The key is already among the outlet's bytes, from `start` on.
#[inline(always)]
pub fn emit(
    out: &mut Output,
    outlet: usize,
    counter: usize,
    start: usize,
    element: &[u8],
    expiry: Expiry,
) -> Result<(), Fault> {
    let elements = &mut out.elements[outlet];
    let key_length = (elements.bytes.len() - start) as u32;
    elements.bytes.extend_from_slice(element);
    out.input.finish_row(elements, start, Write { key_length, counter: counter as u16, expiry })
}

#[inline]
pub fn check_reserved(key: &[u8]) -> Result<(), Fault> {
    if key.starts_with(RESERVED_PREFIX.as_bytes()) {
        return Err(Fault::new(format!("keys that start with `{RESERVED_PREFIX}` are pfpipe's own")));
    }
    Ok(())
}

#[inline]
pub fn check_key(key: &[u8]) -> Result<(), Fault> {
    check_reserved(key)?;
    if key.len() > MAX_KEY_BYTES {
        return Err(Fault::new(format!("the key is longer than {} KiB", MAX_KEY_BYTES / 1024)));
    }
    Ok(())
}
