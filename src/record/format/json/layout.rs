//! Reads a message that differs from an earlier one only in its values, as most on a topic do.
//!
//! What lies between the values is compared, not scanned: the same bytes mean the same again. Any other message is
//! left to the scanner, so the result never depends on what came before.

use std::cell::{Cell, RefCell};

use bumpalo::Bump;
use wide::u8x16;

use crate::record::format::Fields;
use crate::record::json::scan::{Flaws, Gap, Scanner};
use crate::record::value::{Record, Value};

/// Where messages vary, learning from each would only add to the work.
const MISSES_BEFORE_RELEARNING: u32 = 256;
const MAX_LEARNT_BYTES: usize = 64 * 1024;

pub struct Layout {
    /// Of the fields that the slots belong to.
    identity: usize,
    steps: Vec<Stretch>,
    /// Whether it has a name that may stand in for one of theirs.
    has_stand_in: bool,
    misses: u32,
}

/// Up to 16 bytes that must match, and the value that follows them, if one does.
struct Stretch {
    bytes: [u8; 16],
    length: usize,
    /// A bit for each of the bytes that count.
    mask: u32,
    gap: Option<Gap>,
}

thread_local! {
    static LAYOUT: RefCell<Layout> = const { RefCell::new(Layout { identity: 0, steps: Vec::new(), has_stand_in: false, misses: 0 }) };
}

/// Fills the slots from a message of one object. Where it gives false, scanning the message sets them all again.
#[inline]
pub fn read<'a>(text: &'a str, fields: &Fields, record: &mut Record<'a>) -> bool {
    let arena = record.cx.arena;
    LAYOUT.with_borrow_mut(|layout| {
        let is_known = layout.identity == fields.identity() && !layout.steps.is_empty();
        if is_known && follow(&layout.steps, text, record.slots, arena).is_some() {
            return !layout.has_stand_in || !fields.any_is_null(record);
        }
        if layout.misses.is_multiple_of(MISSES_BEFORE_RELEARNING) && text.len() <= MAX_LEARNT_BYTES {
            layout.identity = fields.identity();
            (layout.steps, layout.has_stand_in) = learn(text, fields, arena).unwrap_or_default();
        }
        layout.misses = layout.misses.wrapping_add(1);
        false
    })
}

#[inline(never)]
fn follow<'a>(steps: &[Stretch], text: &'a str, slots: &mut [Value<'a>], arena: &'a Bump) -> Option<()> {
    // A message with a flaw is left to the scanner.
    let mut scanner = Scanner::new(text, arena, Flaws::Refused);
    for step in steps {
        let rest = scanner.rest();
        let matches = match rest.first_chunk() {
            Some(bytes) => {
                u8x16::from_array(*bytes).simd_eq(u8x16::from_array(step.bytes)).to_bitmask() & step.mask == step.mask
            }
            None => rest.starts_with(step.bytes.get(..step.length)?),
        };
        matches.then(|| scanner.advance(step.length))?;
        if let Some(gap) = step.gap {
            scanner.fill(gap, slots).ok()?;
        }
    }
    scanner.rest().is_empty().then_some(())
}

#[cold]
fn learn(text: &str, fields: &Fields, arena: &Bump) -> Option<(Vec<Stretch>, bool)> {
    let (mut scanner, mut steps, mut known) = (Scanner::new(text, arena, Flaws::Refused), Vec::new(), 0);
    let mut add = |between: &[u8], gap| {
        for part in between.chunks(16) {
            let mut bytes = [0; 16];
            bytes[..part.len()].copy_from_slice(part);
            steps.push(Stretch { bytes, length: part.len(), mask: (1 << part.len()) - 1, gap: None });
        }
        steps.last_mut().into_iter().for_each(|last| last.gap = gap);
    };
    let mut each = |value: std::ops::Range<usize>, gap| {
        add(&text.as_bytes()[std::mem::replace(&mut known, value.end)..value.start], Some(gap))
    };
    let (has_stand_in, has_field) = (Cell::new(false), Cell::new(fields.named().is_empty()));
    let slot_of = |name: &str| {
        has_stand_in.set(has_stand_in.get() || super::may_stand_in(name, fields));
        fields.slot_of(name).inspect(|_| has_field.set(true))
    };
    scanner.gaps(&slot_of, 0, &mut each).and_then(|()| scanner.end()).ok()?;
    add(&text.as_bytes()[known..], None);
    // An envelope would be followed, and then scanned all the same.
    (has_field.get() || !has_stand_in.get()).then_some((steps, has_stand_in.get()))
}
