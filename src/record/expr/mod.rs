//! Flink SQL scalar expressions, checked and compiled once, then evaluated for each record.
//!
//! Values borrow from the message or from an arena that is reset between messages, so evaluation does not touch the
//! heap. Declared types are checked while compiling; a field with no declared type is checked when it is read.

mod arithmetic;
pub mod cast;
pub mod charset;
pub mod compare;
mod compile;
mod date_parse;
mod date_pattern;
mod epoch;
mod form;
pub mod functions;
mod java_regex;
mod json_path;
mod like;
mod literal;
mod minute;
mod node;
mod operators;
pub mod parse;
mod spelling;
pub mod syntax;
pub mod type_syntax;
mod typed;

pub use compile::{Names, compile};
pub use epoch::Epoch;
pub use form::Form;
pub use minute::Minute;
pub use node::{Node, choose};
pub use operators::{array, field, row};
pub use parse::parse_type;
pub use typed::{FieldPath, Typed};

use crate::record::value::{Fault, Record, Value};

/// Why an expression or a type can't be compiled.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CompileError {
    pub message: String,
    /// Line and column in the expression, from 1.
    pub at: Option<(usize, usize)>,
    /// The text is not SQL at all, as opposed to SQL with a wrong name or type.
    pub syntax: bool,
}

impl CompileError {
    fn or_at(mut self, span: sqlparser::tokenizer::Span) -> Self {
        if self.at.is_none() && span.start.line > 0 {
            self.at = Some((span.start.line as usize, span.start.column as usize));
        }
        self
    }
}

impl<Message: Into<String>> From<Message> for CompileError {
    fn from(message: Message) -> Self {
        Self { message: message.into(), at: None, syntax: false }
    }
}

/// A compiled expression that says where it came from when a record fails it.
#[derive(Clone)]
pub struct Expression {
    node: Node,
    label: String,
}

impl Expression {
    pub fn new(node: Node, label: impl Into<String>) -> Self {
        Self { node, label: label.into() }
    }

    #[inline]
    pub fn eval<'a>(&'a self, record: &Record<'a>) -> Result<Value<'a>, Fault> {
        self.node.eval(record).map_err(|fault| self.blame(fault))
    }

    /// None for NULL.
    #[inline]
    pub fn truth<'a>(&'a self, record: &Record<'a>) -> Result<Option<bool>, Fault> {
        self.node.truth(record).map_err(|fault| self.blame(fault))
    }

    /// See [`Node::eval_in`].
    #[inline(always)]
    pub fn eval_in<'v, 'a>(&'a self, record: &'v Record<'a>, room: &'v mut Value<'a>) -> Result<&'v Value<'a>, Fault> {
        self.node.eval_in(record, room).map_err(|fault| self.blame(fault))
    }

    /// What an application would send to Redis for the result. None for NULL.
    #[inline(always)]
    pub fn bytes<'a>(&'a self, record: &Record<'a>) -> Result<Option<&'a [u8]>, Fault> {
        match self.eval_in(record, &mut Value::Null)? {
            Value::Text(text) => Ok(Some(text.as_bytes())),
            Value::Null => Ok(None),
            Value::Bytes(bytes) => Ok(Some(bytes)),
            value => value.text(record.cx).map(|text| Some(text.as_bytes())).map_err(|fault| self.blame(fault)),
        }
    }

    /// Appends [`Self::bytes`], with no copy in between. False for NULL, of which a part may have been appended.
    #[inline(always)]
    pub fn append_bytes<'a>(&'a self, record: &Record<'a>, out: &mut Vec<u8>) -> Result<bool, Fault> {
        let Node::Concat(parts) = &self.node else {
            return Ok(self.bytes(record)?.map(|bytes| out.extend_from_slice(bytes)).is_some());
        };
        node::join(parts, record, |text| out.extend_from_slice(text.as_bytes())).map_err(|fault| self.blame(fault))
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        fault.within(&self.label)
    }
}
