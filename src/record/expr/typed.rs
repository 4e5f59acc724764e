//! An expression while it is being compiled: its node, and what is known of its result.

use std::sync::Arc;

use super::{CompileError, Form, Node, cast};
use crate::record::value::{Context, Fault, Type, Value};

/// The names that lead from the payload's top to a field, passing through any arrays.
pub type FieldPath = Vec<String>;

#[derive(Clone)]
pub struct Typed {
    pub node: Node,
    pub ty: Type,
    pub form: Form,
    /// Set where the value is a field of the payload, unchanged.
    pub origin: Option<FieldPath>,
    /// Made from something of no declared type, and so not held to Flink's narrow spellings.
    pub loose: bool,
    /// It may differ between two readings of one record: the name of the clock or random function in it.
    pub volatile: Option<&'static str>,
    /// For the job's author. The compiler passes it on.
    pub warning: Option<String>,
}

impl Typed {
    pub fn new(node: Node, ty: Type) -> Self {
        Self { loose: ty == Type::Any, node, ty, form: Form::default(), origin: None, volatile: None, warning: None }
    }

    pub fn constant(value: Value<'static>, ty: Type) -> Self {
        Self::new(Node::Constant(value), ty)
    }

    /// Gives NULL if any argument is NULL.
    pub fn call<F>(arguments: impl IntoIterator<Item = Typed>, ty: Type, apply: F) -> Self
    where
        F: for<'a> Fn(&[Value<'a>], Context<'a>) -> Result<Value<'a>, Fault> + Send + Sync + 'static,
    {
        let (form, nodes) = applied_to(arguments);
        Self { form, ..Self::new(Node::Call(nodes, Arc::new(apply)), ty) }
    }

    pub fn call_with_nulls<F>(arguments: impl IntoIterator<Item = Typed>, ty: Type, apply: F) -> Self
    where
        F: for<'a> Fn(&[Value<'a>], Context<'a>) -> Result<Value<'a>, Fault> + Send + Sync + 'static,
    {
        let (form, nodes) = applied_to(arguments);
        Self { form, ..Self::new(Node::CallWithNulls(nodes, Arc::new(apply)), ty) }
    }

    /// See [`Node::Part`].
    pub fn part<F>(arguments: impl IntoIterator<Item = Typed>, ty: Type, apply: F) -> Self
    where
        F: for<'a> Fn(&[Value<'a>], Context<'a>) -> Result<Value<'a>, Fault> + Send + Sync + 'static,
    {
        let (form, nodes) = applied_to(arguments);
        Self { form, ..Self::new(Node::Part(nodes, Arc::new(apply)), ty) }
    }

    /// Says that it is `operation` of the given parts.
    pub fn formed<'f>(self, operation: &str, parts: impl IntoIterator<Item = &'f Form>) -> Self {
        Self { form: Form::call(operation, parts), ..self }
    }

    pub fn literal_text(&self) -> Option<&str> {
        if let Node::Text(text) = &self.node { Some(text) } else { None }
    }

    pub fn literal_integer(&self) -> Option<i64> {
        if let Node::Constant(Value::Int(integer)) = self.node { Some(integer) } else { None }
    }

    /// A `STRING` by declaration, which Flink's functions read in one spelling only.
    pub(super) fn is_strict_text(&self) -> bool {
        self.ty.is_text() && !self.loose
    }

    /// Refuses a declared type that `accepts` turns down. An undeclared one is checked for each record.
    pub fn expect(self, wanted: &str, accepts: impl Fn(&Type) -> bool) -> Result<Self, CompileError> {
        if self.ty.is_open() || accepts(&self.ty) {
            return Ok(self);
        }
        Err(format!("found {}, expected {wanted}", self.ty).into())
    }

    pub fn boolean(self) -> Result<Self, CompileError> {
        self.expect("a boolean", |ty| *ty == Type::Boolean)
    }

    pub fn point_in_time(self) -> Result<Self, CompileError> {
        self.expect("a timestamp; TO_TIMESTAMP_LTZ(x, precision) makes one from a number", |ty| {
            ty.is_point_in_time() || ty.is_text()
        })
    }

    pub fn scalar(self) -> Result<Self, CompileError> {
        self.expect("text or a number", |ty| !ty.is_composite())
    }

    pub fn cast_to(self, to: Type) -> Self {
        let from = self.ty.clone();
        let (operation, operand) = (format!("CAST AS {to}"), self.form.clone());
        Self::call([self], to.clone(), move |values, cx| cast::cast(values[0], &from, &to, cx))
            .formed(&operation, [&operand])
    }

    /// Brings alternatives, such as the branches of a `CASE`, to one type.
    pub fn unify(alternatives: Vec<Typed>) -> Result<(Vec<Typed>, Type), CompileError> {
        let common = alternatives.iter().try_fold(Type::Null, |common, next| {
            common.common(&next.ty).ok_or_else(|| format!("{common} and {} have no type in common", next.ty))
        })?;
        let is_ready =
            |ty: &Type| *ty == common || ty.is_open() || common.is_open() || ty.is_text() || common.is_integer();
        let convert = |one: Typed| if is_ready(&one.ty) { one } else { one.cast_to(common.clone()) };
        Ok((alternatives.into_iter().map(convert).collect(), common))
    }
}

/// The compiler names the function afterwards. One that the planner adds stays nameless.
fn applied_to(arguments: impl IntoIterator<Item = Typed>) -> (Form, Vec<Node>) {
    let arguments: Vec<_> = arguments.into_iter().collect();
    (Form::call("", arguments.iter().map(|argument| &argument.form)), nodes(arguments))
}

pub(super) fn nodes(expressions: impl IntoIterator<Item = Typed>) -> Vec<Node> {
    expressions.into_iter().map(|typed| typed.node).collect()
}
