//! The conditions on a `ROW_NUMBER()` that make it a de-duplication.

use sqlparser::ast::{BinaryOperator, Expr};

use crate::record::expr::Form;

/// The operands of `a AND b AND ...`.
pub fn conjuncts(whole: &Expr) -> Vec<&Expr> {
    let (mut open, mut found) = (vec![whole], Vec::new());
    while let Some(expr) = open.pop() {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => open.extend([&**right, left]),
            Expr::Nested(inner) => open.push(inner),
            _ => found.push(expr),
        }
    }
    found
}

/// How many of each partition's first rows the condition keeps. None where it is no such condition, as `rank = 2` is not.
pub fn rows_kept(condition: &Form, rank: &Form) -> Option<u64> {
    let number = |form: &Form| form.operation().parse::<u64>().ok();
    let rows = match (condition.operation(), condition.parts()) {
        ("=", [own, one] | [one, own]) if own == rank => number(one).filter(|one| *one == 1),
        ("<=", [own, most]) | (">=", [most, own]) if own == rank => number(most),
        ("<", [own, above]) | (">", [above, own]) if own == rank => number(above)?.checked_sub(1),
        _ => None,
    };
    rows.filter(|rows| *rows > 0)
}
