//! What an expression means, in a form that can be compared.
//!
//! Spacing, brackets and the case of keywords don't count, and each name is followed back through the pipeline to the
//! source's own fields. So `lower( id )` after `set: {id: user.id}` has the form of `LOWER(user.id)`.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use crate::runtime::hash::hash;

/// Fields that are each made of the last one twice would otherwise grow without end.
const SHOWN_CHARS: usize = 300;
/// Forms are searched and dropped by recursion.
const MAX_DEPTH: usize = 300;

#[derive(Debug, Clone, Default)]
pub struct Form(Arc<Tree>);

#[derive(Debug, Default)]
struct Tree {
    digest: u64,
    text: String,
    operation: String,
    /// None for a field of the source, and where they are nested too deeply to keep.
    parts: Option<Vec<Form>>,
    depth: usize,
}

impl Form {
    pub fn source_field(name: &str) -> Self {
        Self(Tree { parts: None, ..Tree::new(name.into(), &format!("`{name}"), &[]) }.into())
    }

    pub fn field(&self, name: &str) -> Self {
        Self(Tree::new(format!("{self}.{name}"), &format!(".{name}"), &[self]).into())
    }

    /// With no parts it is a literal, or a function of nothing.
    pub fn call<'f>(operation: &str, parts: impl IntoIterator<Item = &'f Form>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let shown: Vec<_> = parts.iter().map(|part| &*part.0.text).collect();
        let text = if parts.is_empty() { operation.into() } else { format!("{operation}({})", shown.join(", ")) };
        Self(Tree::new(text, operation, &parts).into())
    }

    pub fn digest(&self) -> u64 {
        self.0.digest
    }

    /// A function's name in capitals, an operator, or a literal as SQL.
    pub fn operation(&self) -> &str {
        &self.0.operation
    }

    pub fn parts(&self) -> &[Form] {
        self.0.parts.as_deref().unwrap_or_default()
    }

    /// True also where it is too deep to tell.
    pub fn contains(&self, part: &Form) -> bool {
        let (mut open, mut seen) = (vec![self], HashSet::new());
        while let Some(form) = open.pop() {
            if form == part || form.0.depth > MAX_DEPTH {
                return true;
            }
            open.extend(form.parts().iter().filter(|inner| seen.insert(inner.0.digest)));
        }
        false
    }

    /// The paths of the source's fields that it is made from, such as `user.id`.
    pub fn source_fields(&self) -> Vec<Vec<String>> {
        let (mut open, mut seen, mut paths) = (vec![self], HashSet::new(), Vec::new());
        while let Some(form) = open.pop() {
            let (mut root, mut inner) = (form, Vec::new());
            while let (Some(name), [outer]) = (root.operation().strip_prefix('.'), root.parts()) {
                inner.insert(0, name.to_owned());
                root = outer;
            }
            match root.operation().strip_prefix('`') {
                Some(name) => paths.push([vec![name.to_owned()], inner].concat()),
                None => open.extend(root.parts().iter().filter(|part| seen.insert(part.0.digest))),
            }
        }
        paths
    }

    /// Whether it is NULL for some records by design, and not only where a field is.
    pub fn chooses_nulls(&self) -> bool {
        let (mut open, mut seen) = (vec![self], HashSet::new());
        while let Some(form) = open.pop() {
            if ["CASE", "CASE WHEN", "IF", "NULLIF"].contains(&form.operation()) {
                return true;
            }
            open.extend(form.parts().iter().filter(|part| seen.insert(part.0.digest)));
        }
        false
    }

    /// A part that may differ between two records whose `is_known` forms are the same. None where there is none.
    pub fn free_part(&self, is_known: impl Fn(&Form) -> bool) -> Option<&Form> {
        let (mut open, mut seen) = (vec![self], HashSet::new());
        while let Some(form) = open.pop() {
            let is_word = form.0.operation.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
            match form.0.parts.as_deref() {
                _ if is_known(form) => {}
                // A function of nothing is a clock or is random. The others pick one of several values for each record.
                Some([]) if is_word && form.operation() != "NULL" => return Some(form),
                Some(_) if matches!(form.operation(), "UNION" | "UNNEST") => return Some(form),
                Some(parts) => open.extend(parts.iter().filter(|inner| seen.insert(inner.0.digest))),
                None => return Some(form),
            }
        }
        None
    }
}

impl Tree {
    fn new(mut text: String, label: &str, parts: &[&Form]) -> Self {
        if let Some((end, _)) = text.char_indices().nth(SHOWN_CHARS) {
            text.replace_range(end.., "...");
        }
        let digests = [hash(label.as_bytes())].into_iter().chain(parts.iter().map(|part| part.0.digest));
        let depth = parts.iter().map(|part| part.0.depth + 1).max().unwrap_or(0);
        Self {
            digest: hash(&digests.flat_map(u64::to_le_bytes).collect::<Vec<_>>()),
            text,
            operation: label.into(),
            parts: (depth <= MAX_DEPTH).then(|| parts.iter().copied().cloned().collect()),
            depth,
        }
    }
}

impl PartialEq for Form {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}
