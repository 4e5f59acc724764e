//! Operators that look at one record at a time. `map` and `set` are both assignments: only their scope differs.

use super::{Operator, Output, Rest};
use crate::engine::batch::Line;
use crate::record::expr::Expression;
use crate::record::json;
use crate::record::value::{Fault, Record, Value};
use crate::runtime::telemetry::Skip;

pub struct Filter(pub Expression);

impl Operator for Filter {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        match self.0.truth(record)? {
            Some(true) => return rest.run(record, out),
            Some(false) => {}
            None => rest.note_undecided(out),
        }
        out.skips[Skip::Filtered] += 1;
        Ok(())
    }
}

pub struct Assign {
    pub slot: usize,
    pub value: Expression,
}

impl Operator for Assign {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        record.slots[self.slot] = self.value.eval(record)?;
        rest.run(record, out)
    }
}

pub struct FlatMap {
    pub slot: usize,
    pub list: Expression,
}

impl Operator for FlatMap {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        let list = self.list.eval(record)?;
        let elements = match &list {
            Value::Null => {
                rest.note_undecided(out);
                &[]
            }
            Value::Array(elements) => *elements,
            one => std::slice::from_ref(one),
        };
        elements.iter().try_for_each(|element| {
            record.slots[self.slot] = *element;
            rest.run(record, out)
        })
    }
}

/// Makes a JSON line of each record.
pub struct WriteLine {
    pub row: Expression,
    pub outlet: usize,
}

impl Operator for WriteLine {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        let row = self.row.eval(record)?;
        row.check_readable()?;
        out.input
            .emit(&mut out.lines[self.outlet], Line, |line| json::write(row, json::Style::Plain, record.cx, line))?;
        rest.run(record, out)
    }
}
