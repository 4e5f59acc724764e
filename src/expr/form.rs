//! What an expression means, in a form that can be compared.
//!
//! Spacing, brackets and the case of keywords don't count, and each name is followed back through the pipeline to the
//! source's own fields. So `lower( id )` after `set: {id: user.id}` has the form of `LOWER(user.id)`.

use std::fmt;
use std::sync::Arc;

use sqlparser::ast::{CastKind, Expr};

use crate::hyperloglog::hash;

/// Fields that are each made of the last one twice would otherwise grow without end.
const SHOWN_CHARS: usize = 300;

#[derive(Debug, Clone, Default)]
pub struct Form {
    digest: u64,
    text: Arc<str>,
}

impl Form {
    pub fn source_field(name: &str) -> Self {
        Self::new(name.into(), &format!("`{name}"), [])
    }

    pub fn field(&self, name: &str) -> Self {
        Self::new(format!("{self}.{name}"), &format!(".{name}"), [self.digest])
    }

    /// With no parts it is a literal, or a function of nothing.
    pub fn call<'f>(operation: &str, parts: impl IntoIterator<Item = &'f Form>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let shown: Vec<_> = parts.iter().map(|part| &*part.text).collect();
        let text = if parts.is_empty() { operation.into() } else { format!("{operation}({})", shown.join(", ")) };
        Self::new(text, operation, parts.iter().map(|part| part.digest))
    }

    fn new(mut text: String, label: &str, parts: impl IntoIterator<Item = u64>) -> Self {
        if let Some((end, _)) = text.char_indices().nth(SHOWN_CHARS) {
            text.replace_range(end.., "...");
        }
        let digests = [hash(label.as_bytes())].into_iter().chain(parts);
        Self { digest: hash(&digests.flat_map(u64::to_le_bytes).collect::<Vec<_>>()), text: text.into() }
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }
}

impl PartialEq for Form {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// What an expression does with its parts. None where it only names or brackets something.
pub(super) fn operation(expr: &Expr) -> Option<String> {
    let test = |name: &str, negated: &bool| if *negated { format!("NOT {name}") } else { name.into() };
    Some(match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } | Expr::Nested(_) => {
            return None;
        }
        Expr::Value(_) | Expr::TypedString(_) | Expr::Interval(_) => expr.to_string(),
        Expr::Function(function) => function.name.to_string().to_uppercase(),
        Expr::BinaryOp { op, .. } => op.to_string(),
        Expr::UnaryOp { op, .. } => op.to_string(),
        Expr::Cast { kind: CastKind::TryCast, data_type, .. } => format!("TRY_CAST AS {data_type}").to_uppercase(),
        Expr::Cast { data_type, .. } => format!("CAST AS {data_type}").to_uppercase(),
        Expr::Case { operand: Some(_), .. } => "CASE".into(),
        Expr::Case { .. } => "CASE WHEN".into(),
        Expr::Array(_) => "ARRAY".into(),
        Expr::Tuple(_) => "ROW".into(),
        Expr::IsTrue(_) => "IS TRUE".into(),
        Expr::IsNotTrue(_) => "IS NOT TRUE".into(),
        Expr::IsFalse(_) => "IS FALSE".into(),
        Expr::IsNotFalse(_) => "IS NOT FALSE".into(),
        Expr::IsNull(_) | Expr::IsUnknown(_) => "IS NULL".into(),
        Expr::IsNotNull(_) | Expr::IsNotUnknown(_) => "IS NOT NULL".into(),
        Expr::IsDistinctFrom(..) => "IS DISTINCT FROM".into(),
        Expr::IsNotDistinctFrom(..) => "IS NOT DISTINCT FROM".into(),
        Expr::Between { negated, .. } => test("BETWEEN", negated),
        Expr::In { negated, .. } => test("IN", negated),
        Expr::Like { negated, .. } => test("LIKE", negated),
        Expr::ILike { negated, .. } => test("ILIKE", negated),
        Expr::SimilarTo { negated, .. } => test("SIMILAR TO", negated),
        Expr::RLike { negated, .. } => test("REGEXP", negated),
        Expr::IsJson { kind: Some(kind), negated, .. } => test(&format!("IS JSON {kind}"), negated),
        Expr::IsJson { negated, .. } => test("IS JSON", negated),
        // The compiler refuses the rest.
        _ => String::new(),
    })
}
