//! A record on its way through a pipeline, and what is needed to work on it.

use std::fmt::{Display, Write};

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use jiff::tz::TimeZone;

use super::{Fault, Value};

/// What evaluation needs besides the record's fields.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub arena: &'a Bump,
    pub zone: &'a TimeZone,
}

impl<'a> Context<'a> {
    pub fn format(self, shown: impl Display) -> &'a str {
        let mut text = ArenaString::new_in(self.arena);
        // Writing to memory can't fail.
        let _ = write!(text, "{shown}");
        text.into_bump_str()
    }

    pub fn collect_text(self, chars: impl Iterator<Item = char>) -> &'a str {
        ArenaString::from_iter_in(chars, self.arena).into_bump_str()
    }

    pub fn try_collect<T>(self, items: impl ExactSizeIterator<Item = Result<T, Fault>>) -> Result<&'a [T], Fault> {
        let mut all = ArenaVec::with_capacity_in(items.len(), self.arena);
        for item in items {
            all.push(item?);
        }
        Ok(all.into_bump_slice())
    }
}

/// A record on its way through a pipeline. Each field that the plan names has a numbered slot.
pub struct Record<'a> {
    pub slots: &'a mut [Value<'a>],
    pub cx: Context<'a>,
}
