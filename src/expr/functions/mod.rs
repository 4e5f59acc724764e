//! The table of functions.

mod temporal;

use std::ops::RangeInclusive;

use super::typed::nodes;
use super::{CompileError, Node, Type, Typed, Value, operators};
use crate::suggest::did_you_mean;

type Built = Result<Typed, CompileError>;

pub struct Function {
    /// The name, then the parameters as users read them.
    signature: &'static str,
    arguments: RangeInclusive<usize>,
    build: fn(Vec<Typed>) -> Built,
}

const MANY: usize = usize::MAX;

const FUNCTIONS: &[Function] = &[
    Function { signature: "COALESCE(value, ...)", arguments: 1..=MANY, build: coalesce },
    Function { signature: "CONCAT(text, ...)", arguments: 1..=MANY, build: operators::concat },
    Function { signature: "DATE_FORMAT(timestamp, pattern)", arguments: 2..=2, build: temporal::date_format },
    Function { signature: "MAP[key, value, ...]", arguments: 2..=MANY, build: map },
    Function { signature: "ROW(value, ...)", arguments: 1..=MANY, build: |values| Ok(operators::row(values)) },
    Function { signature: "TO_TIMESTAMP_LTZ(epoch[, precision])", arguments: 1..=2, build: temporal::to_timestamp_ltz },
];

pub fn find(name: &str) -> Result<&'static Function, CompileError> {
    FUNCTIONS.iter().find(|function| function.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        format!("unknown function `{name}`{}", did_you_mean(name, FUNCTIONS.iter().map(Function::name))).into()
    })
}

impl Function {
    fn name(&self) -> &'static str {
        self.signature.split(['(', '[']).next().unwrap_or_default()
    }

    pub fn bind(&self, arguments: Vec<Typed>) -> Built {
        if !self.arguments.contains(&arguments.len()) {
            return Err(format!("wrong number of arguments; write {}", self.signature).into());
        }
        (self.build)(arguments).map_err(|error| CompileError { message: format!("{}: {error}", self.name()), ..error })
    }
}

fn coalesce(choices: Vec<Typed>) -> Built {
    let (choices, ty) = Typed::unify(choices)?;
    Ok(Typed::new(Node::Coalesce(nodes(choices)), ty))
}

fn map(arguments: Vec<Typed>) -> Built {
    if !arguments.len().is_multiple_of(2) {
        return Err("the last key has no value".into());
    }
    let mut arguments = arguments.into_iter();
    let (keys, values) = std::iter::from_fn(|| arguments.next().zip(arguments.next())).unzip();
    let ((keys, key_type), (values, value_type)) = (Typed::unify(keys)?, Typed::unify(values)?);
    let ty = Type::Map(key_type.into(), value_type.into());
    Ok(Typed::call_with_nulls(keys.into_iter().chain(values), ty, |parts, cx| {
        let (keys, values) = parts.split_at(parts.len() / 2);
        Ok(Value::Map(cx.arena.alloc_slice_fill_iter(keys.iter().copied().zip(values.iter().copied()))))
    }))
}
