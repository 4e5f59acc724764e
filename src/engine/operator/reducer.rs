//! Folds one record into an accumulator.

use std::any::Any;

use crate::record::expr::{Expression, Node};
use crate::record::value::{Fault, Record, Value, pack};

pub enum Accumulated {
    /// No record has been folded in yet.
    Zero,
    /// Counts and sums need no allocation.
    Int(i64),
    Packed(Vec<u8>),
    /// A closure's own value, and roughly its size.
    Native(Box<dyn Any>, usize),
}

impl Accumulated {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Zero | Self::Int(_) => 0,
            Self::Packed(packed) => packed.capacity(),
            Self::Native(_, bytes) => *bytes,
        }
    }
}

pub trait Reducer: Send + Sync {
    /// On an error the accumulator is as it was.
    fn reduce(&self, accumulated: &mut Accumulated, record: &Record<'_>) -> Result<(), Fault>;

    /// Appends the result, packed.
    fn finish(&self, accumulated: Accumulated, out: &mut Vec<u8>);
}

pub struct Reduce {
    expression: Expression,
    /// The slot that the expression reads `acc` from.
    acc: usize,
    /// Packed.
    zero: Vec<u8>,
    /// Whether it can add to the end of an array or text without looking inside it.
    appends: bool,
}

impl Reduce {
    pub fn new(expression: Expression, acc: usize, zero: Vec<u8>) -> Self {
        let mut reduce = Self { expression, acc, zero, appends: false };
        reduce.appends = reduce.only_appends(reduce.expression.node());
        reduce
    }

    fn is_acc(&self, node: &Node) -> bool {
        matches!(node, Node::Slot(slot) if *slot == self.acc)
    }

    /// Asking whether `acc` is NULL is not looking inside it.
    fn looks_inside(&self, node: &Node) -> bool {
        let mut looks = 0;
        node.visit(&mut |part| {
            looks += i32::from(self.is_acc(part)) - i32::from(matches!(part, Node::IsNull(inner) if self.is_acc(inner)))
        });
        looks > 0
    }

    fn only_appends(&self, node: &Node) -> bool {
        match node {
            Node::Chain(parts) | Node::Concat(parts) => {
                self.only_appends(&parts[0]) && !parts[1..].iter().any(|part| self.looks_inside(part))
            }
            Node::Coalesce(choices) => self.only_appends(&choices[0]),
            Node::Case(branches, otherwise) => {
                branches.iter().all(|(when, then)| !self.looks_inside(when) && self.only_appends(then))
                    && self.only_appends(otherwise)
            }
            _ => self.is_acc(node) || !self.looks_inside(node),
        }
    }

    /// Gathers what the node adds to an `acc` that is not NULL. False where it gives something else for this record.
    fn additions<'a>(&self, node: &'a Node, record: &Record<'a>, added: &mut Vec<Value<'a>>) -> Result<bool, Fault> {
        match node {
            Node::Chain(parts) | Node::Concat(parts) if self.additions(&parts[0], record, added)? => {
                let is_text = matches!(node, Node::Concat(_));
                for part in &parts[1..] {
                    match part.eval(record)? {
                        Value::Null => return Ok(false),
                        value if is_text => added.push(Value::Text(value.text(record.cx)?)),
                        value => added.push(Value::Array(value.items()?)),
                    }
                }
                Ok(true)
            }
            Node::Coalesce(choices) => self.additions(&choices[0], record, added),
            Node::Case(branches, otherwise) => self.additions(
                crate::record::expr::choose(branches, otherwise, |when| when.truth(record))?,
                record,
                added,
            ),
            _ => Ok(self.is_acc(node)),
        }
    }

    /// Does what evaluating would, without copying the accumulator. False where it can't.
    fn append(&self, packed: &mut Vec<u8>, record: &Record<'_>) -> Result<bool, Fault> {
        let mut added = Vec::new();
        let appends = self.additions(self.expression.node(), &self.with_acc(Value::Array(&[]), record), &mut added);
        Ok(appends.map_err(|fault| self.expression.blame(fault))? && pack::extend(packed, &added))
    }

    fn with_acc<'a, 'r: 'a>(&self, acc: Value<'a>, record: &Record<'r>) -> Record<'a> {
        let slots: &mut [Value<'a>] = record.cx.arena.alloc_slice_copy(record.slots);
        slots[self.acc] = acc;
        Record { slots, cx: record.cx }
    }
}

impl Reducer for Reduce {
    fn reduce(&self, accumulated: &mut Accumulated, record: &Record<'_>) -> Result<(), Fault> {
        if let (Accumulated::Packed(packed), true) = (&mut *accumulated, self.appends)
            && self.append(packed, record)?
        {
            return Ok(());
        }
        let acc = match accumulated {
            Accumulated::Int(integer) => Value::Int(*integer),
            Accumulated::Packed(packed) => pack::unpack(packed, record.cx.arena),
            Accumulated::Zero | Accumulated::Native(..) => pack::unpack(&self.zero, record.cx.arena),
        };
        *accumulated = match self.expression.eval(&self.with_acc(acc, record))? {
            Value::Int(integer) => Accumulated::Int(integer),
            other => Accumulated::Packed(pack::packed(other)),
        };
        Ok(())
    }

    fn finish(&self, accumulated: Accumulated, out: &mut Vec<u8>) {
        match accumulated {
            Accumulated::Int(integer) => pack::pack(Value::Int(integer), out),
            Accumulated::Packed(packed) => out.extend(packed),
            Accumulated::Zero | Accumulated::Native(..) => out.extend_from_slice(&self.zero),
        }
    }
}
