//! Functions that choose among values, or test one.

use std::cmp::Ordering;

use super::Body::{Build, WithNulls};
use super::{Built, Computed, Function};
use crate::record::expr::compare::{self, Comparison};
use crate::record::expr::typed::nodes;
use crate::record::expr::{Node, Typed, operators};
use crate::record::value::number::Number;
use crate::record::value::{Context, Fault, Type, Value};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("COALESCE(value, ...)", "The first that is not NULL.", Build(coalesce)),
    Function("IFNULL|NVL(value, otherwise)", "`value`, unless it is NULL.", Build(coalesce)),
    Function("IF(condition, value, otherwise)", "`value` where the condition is TRUE.", Build(|mut all| operators::case(None, vec![all.remove(0)], all))),
    Function("NULLIF(value, otherwise)", "NULL where the two are equal, else `value`.", Build(null_if)),
    Function("GREATEST(value, ...)", "The largest; NULL if any is NULL.", Build(|all| extreme(all, Ordering::Greater))),
    Function("LEAST(value, ...)", "The smallest; NULL if any is NULL.", Build(|all| extreme(all, Ordering::Less))),
    Function("IS_ALPHA(s) BOOLEAN", "Whether it is all letters.", WithNulls(|v, _| Ok(Value::Bool(matches!(v[0], Value::Text(text) if all(text, char::is_alphabetic)))))),
    Function("IS_DIGIT(s) BOOLEAN", "Whether it is all digits.", WithNulls(|v, cx| holds(v[0], cx, |text| all(text, char::is_numeric)))),
    Function("IS_DECIMAL(s) BOOLEAN", "Whether it spells a number.", WithNulls(|v, cx| holds(v[0], cx, |text| Number::parse(text.trim()).is_some()))),
    Function("TYPEOF(value[, condition])", "The declared type, as text.", Build(|all| Ok(Typed::new(Node::Text(all[0].ty.to_string().into()), Type::String)))),
];

fn coalesce(choices: Vec<Typed>) -> Built {
    let (choices, ty) = Typed::unify(choices)?;
    Ok(Typed::new(Node::Coalesce(nodes(choices)), ty))
}

fn null_if(both: Vec<Typed>) -> Built {
    Comparison::Equal.check(&both[0].ty, &both[1].ty)?;
    let ty = both[0].ty.clone();
    Ok(Typed::call_with_nulls(both, ty, |v, cx| {
        Ok(if compare::equal(v[0], v[1], cx)? == Some(true) { Value::Null } else { v[0] })
    }))
}

fn extreme(all: Vec<Typed>, wanted: Ordering) -> Built {
    let (all, ty) = Typed::unify(all)?;
    Comparison::Less.check(&ty, &ty)?;
    Ok(Typed::call(all, ty, move |values, cx| furthest(values, wanted, cx)))
}

/// Of those that are not NULL.
pub fn furthest<'a>(values: &[Value<'a>], wanted: Ordering, cx: Context<'a>) -> Result<Value<'a>, Fault> {
    values.iter().filter(|value| !value.is_null()).try_fold(Value::Null, |best, next| {
        Ok(if best.is_null() || compare::order(*next, best, cx)? == Some(wanted) { *next } else { best })
    })
}

fn all(text: &str, test: fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(test)
}

fn holds<'a>(value: Value<'a>, cx: Context<'a>, test: fn(&str) -> bool) -> Computed<'a> {
    Ok(Value::Bool(value.text(cx).is_ok_and(test)))
}
