//! Computes a counter's key and element for each record.

use std::time::Duration;

use crate::expr::{Expression, Fault, Record, Value};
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

impl Operator for Count {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        if self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(record))? {
            match (bytes_of(&self.key, record)?, bytes_of(&self.element, record)?) {
                (None | Some([]), _) => out.skips[Skip::NullKey] += 1,
                (_, None) => out.skips[Skip::NullElement] += 1,
                (Some(key), Some(element)) => {
                    check_key(key).map_err(|fault| self.key.blame(fault))?;
                    emit(out, self.outlet, key, element, self.expiry)?;
                }
            }
        }
        rest.run(record, out)
    }
}

#[inline]
pub fn emit(out: &mut Output, outlet: usize, key: &[u8], element: &[u8], expiry: Expiry) -> Result<(), Fault> {
    out.emit(outlet, key.len() as u32, expiry.0, |bytes| {
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(element);
    })
}

/// What an application would send to Redis for the value.
#[inline]
pub fn bytes_of<'a>(expression: &'a Expression, record: &Record<'a>) -> Result<Option<&'a [u8]>, Fault> {
    match expression.eval(record)? {
        Value::Null => Ok(None),
        Value::Bytes(bytes) => Ok(Some(bytes)),
        value => value.text(record.cx).map(|text| Some(text.as_bytes())).map_err(|fault| expression.blame(fault)),
    }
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
