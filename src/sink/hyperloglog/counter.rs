//! Computes a counter's key and element for each record.

use std::time::Duration;

use crate::expr::{Expression, Fault, Record};
use crate::operator::{Operator, Output, Rest};
use crate::redis::RESERVED_PREFIX;
use crate::telemetry::Skip;

const MAX_KEY_BYTES: usize = 4096;

/// Milliseconds: from each write if positive, since 1970 if negative. Zero is never.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Expiry(pub i64);

impl Expiry {
    pub fn after(ttl: Option<Duration>) -> Self {
        Self(ttl.map_or(0, |ttl| ttl.as_millis() as i64))
    }

    /// Of two counters that write one key, the one that keeps it longer. Any expiry wins over none.
    #[inline]
    pub fn later(self, other: Self) -> Self {
        if other.0.abs() > self.0.abs() { other } else { self }
    }

    pub fn command(self) -> Option<(&'static str, i64)> {
        match self.0 {
            0 => None,
            1.. => Some(("PEXPIRE", self.0)),
            _ => Some(("PEXPIREAT", -self.0)),
        }
    }
}

/// Its items are the key and then the element. `mark` is the key's length, and `time` the expiry.
pub struct Count {
    pub condition: Option<Expression>,
    pub key: Expression,
    pub element: Expression,
    pub expiry: Expiry,
    pub outlet: usize,
}

impl Count {
    #[inline(always)]
    fn count<'a>(&'a self, record: &Record<'a>, out: &mut Output) -> Result<Option<Skip>, Fault> {
        let bytes = &mut out.outlets[self.outlet].bytes;
        let start = bytes.len();
        let has_key = self.key.append_bytes(record, bytes)?;
        let key = &bytes[start..];
        match self.element.bytes(record)? {
            _ if !has_key || key.is_empty() => Ok(Some(Skip::NullKey)),
            None => Ok(Some(Skip::NullElement)),
            Some(element) => {
                check_key(key).map_err(|fault| self.key.blame(fault))?;
                emit(out, self.outlet, start, element, self.expiry).map(|()| None)
            }
        }
    }
}

impl Operator for Count {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        if self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(record))?
            && let Some(reason) = self.count(record, out)?
        {
            out.skips[reason] += 1;
            out.outlets[self.outlet].drop_unfinished();
        }
        rest.run(record, out)
    }
}

/// The key is already among the outlet's bytes, from `start` on.
#[inline(always)]
pub fn emit(out: &mut Output, outlet: usize, start: usize, element: &[u8], expiry: Expiry) -> Result<(), Fault> {
    let bytes = &mut out.outlets[outlet].bytes;
    let key_length = bytes.len() - start;
    bytes.extend_from_slice(element);
    out.finish_item(outlet, start, key_length as u32, expiry.0)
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
