//! JSON paths, such as `lax $.items[*].sku`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::record::value::Value;

#[derive(Debug, Clone)]
enum Selector {
    Names(Vec<String>),
    /// From the end where negative.
    Indexes(Vec<i64>),
    Slice(Option<i64>, Option<i64>),
    All,
    /// `..`: this value and all inside it.
    Descend,
    /// `[?(...)]`: the items for which all the tests of any one alternative hold.
    Filter(Vec<Vec<Test>>),
    Length,
}

/// A path from `@`, and the orders against a literal that pass. With none, the path need only lead somewhere.
#[derive(Debug, Clone)]
struct Test(JsonPath, Option<(&'static [Option<Ordering>], serde_json::Value)>);

const COMPARISONS: [(&str, &[Option<Ordering>]); 6] = [
    ("==", &[Some(Equal)]),
    ("!=", &[Some(Less), Some(Greater), None]),
    ("<=", &[Some(Less), Some(Equal)]),
    (">=", &[Some(Greater), Some(Equal)]),
    ("<", &[Some(Less)]),
    (">", &[Some(Greater)]),
];

impl Test {
    fn compile(text: &str) -> Option<Self> {
        let text = text.trim().strip_prefix('@').filter(|text| !text.contains("[?"))?;
        let (path, rest) = text.split_at(text.find(['=', '!', '<', '>']).unwrap_or(text.len()));
        let path = JsonPath { steps: steps(path.trim())?, lax: true };
        if rest.is_empty() {
            return Some(Self(path, None));
        }
        let (literal, passing) =
            COMPARISONS.iter().find_map(|(sign, passing)| Some((rest.strip_prefix(sign)?.trim(), *passing)))?;
        let quoted = literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        Some(Self(path, Some((passing, quoted.map(Into::into).or_else(|| literal.parse().ok())?))))
    }

    fn holds(&self, item: Value<'_>) -> bool {
        let found = self.0.find(item).and_then(|all| all.first().copied());
        let Some((passing, literal)) = &self.1 else { return found.is_some() };
        passing.contains(&found.and_then(|found| match (found, literal) {
            (Value::Text(text), serde_json::Value::String(other)) => Some(text.cmp(other)),
            (Value::Bool(truth), serde_json::Value::Bool(other)) => Some(truth.cmp(other)),
            (Value::Null, serde_json::Value::Null) => Some(Equal),
            _ => found.as_number()?.to_f64().partial_cmp(&literal.as_f64()?),
        }))
    }
}

#[derive(Debug, Clone)]
pub struct JsonPath {
    steps: Vec<Selector>,
    /// Whether something missing is merely empty, rather than an error.
    pub lax: bool,
}

impl JsonPath {
    pub fn compile(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (mode, path) = text
            .split_once(' ')
            .filter(|(mode, _)| mode.eq_ignore_ascii_case("lax") || mode.eq_ignore_ascii_case("strict"))
            .unwrap_or(("", text));
        let path = path.trim_start();
        let path = path.strip_prefix('$').map_or_else(|| format!(".{path}"), Into::into);
        let steps = steps(&path).ok_or(
            "not a supported JSON path; expected names, indexes, slices, filters, `*` and `..`, as in $.items[0].sku",
        )?;
        Ok(Self { steps, lax: mode.eq_ignore_ascii_case("lax") })
    }

    /// Whether it leads to at most one value. Any other path gives an array of all that it finds.
    pub fn is_definite(&self) -> bool {
        self.steps.iter().all(Selector::is_definite)
    }

    /// None where a step that names one thing does not find it.
    pub fn find<'a>(&self, document: Value<'a>) -> Option<Vec<Value<'a>>> {
        let (mut found, mut definite) = (vec![document], true);
        for step in &self.steps {
            let mut next = Vec::new();
            found.iter().for_each(|value| step.apply(*value, &mut next));
            let is_past_the_end = matches!((step, found.first()), (Selector::Indexes(_), Some(Value::Array(_))));
            definite &= step.is_definite();
            if definite && next.is_empty() {
                return is_past_the_end.then_some(next);
            }
            // Repeated `..` would multiply without end.
            next.truncate(1 << 20);
            found = next;
        }
        Some(found)
    }
}

impl Selector {
    fn is_definite(&self) -> bool {
        matches!(self, Self::Length)
            || matches!(self, Self::Names(one) if one.len() == 1)
            || matches!(self, Self::Indexes(one) if one.len() == 1)
    }

    fn apply<'a>(&self, value: Value<'a>, found: &mut Vec<Value<'a>>) {
        let from_start = |index: i64, length: usize| if index < 0 { index + length as i64 } else { index };
        match (self, value) {
            (Self::Names(names), Value::Row(fields)) => {
                found.extend(
                    names
                        .iter()
                        .filter_map(|name| fields.iter().rfind(|(key, _)| key == name))
                        .map(|(_, value)| *value),
                );
            }
            (Self::Indexes(indexes), Value::Array(items)) => {
                found.extend(
                    indexes
                        .iter()
                        .filter_map(|index| items.get(usize::try_from(from_start(*index, items.len())).ok()?)),
                );
            }
            (Self::Slice(start, end), Value::Array(items)) => {
                let place = |bound: i64| from_start(bound, items.len()).clamp(0, items.len() as i64) as usize;
                found.extend(items.get(start.map_or(0, place)..end.map_or(items.len(), place)).unwrap_or_default());
            }
            (Self::Filter(alternatives), _) => {
                let passes =
                    |item: &&Value<'_>| alternatives.iter().any(|tests| tests.iter().all(|test| test.holds(**item)));
                found.extend(value.items().unwrap_or(std::slice::from_ref(&value)).iter().filter(passes));
            }
            (Self::Length, Value::Array(items)) => found.push(Value::Int(items.len() as i64)),
            (Self::Length, Value::Row(fields)) => found.push(Value::Int(fields.len() as i64)),
            (Self::All, Value::Array(items)) => found.extend(items),
            (Self::All, Value::Row(fields)) => found.extend(fields.iter().map(|(_, value)| *value)),
            (Self::Descend, _) if value.is_composite() && found.len() < 1 << 20 => {
                found.push(value);
                let mut inside = Vec::new();
                Self::All.apply(value, &mut inside);
                inside.into_iter().for_each(|inner| self.apply(inner, found));
            }
            _ => {}
        }
    }
}

fn steps(mut path: &str) -> Option<Vec<Selector>> {
    let mut steps = Vec::new();
    while !path.is_empty() {
        if path.starts_with("..") {
            steps.push(Selector::Descend);
            path = &path[1..];
        }
        if let Some(rest) = path.strip_prefix(".length()").or(path.strip_prefix(".size()")) {
            steps.push(Selector::Length);
            path = rest;
        } else if let Some((filter, rest)) = path.strip_prefix("[?(").and_then(|rest| rest.split_once(")]")) {
            let tests = |alternative: &str| alternative.split("&&").map(Test::compile).collect();
            steps.push(Selector::Filter(filter.split("||").map(tests).collect::<Option<_>>()?));
            path = rest;
        } else if let Some(rest) = path.strip_prefix(".[").or(path.strip_prefix('[')) {
            let quote = rest.trim_start().chars().next().filter(|char| matches!(char, '\'' | '"'));
            let end =
                quote.map_or_else(|| rest.find(']'), |quote| rest.find(&format!("{quote}]")).map(|end| end + 1))?;
            steps.push(bracketed(rest[..end].trim(), quote)?);
            path = &rest[end + 1..];
        } else {
            let rest = path.strip_prefix('.')?;
            let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            if name.is_empty() || name.contains([' ', '(']) {
                return None;
            }
            steps.push(if name == "*" { Selector::All } else { Selector::Names(vec![name.into()]) });
            path = after;
        }
    }
    Some(steps)
}

fn bracketed(inside: &str, quote: Option<char>) -> Option<Selector> {
    let bound = |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
    Some(match (quote, inside.split_once(':')) {
        (Some(quote), _) => Selector::Names(inside.split(quote).skip(1).step_by(2).map(Into::into).collect()),
        _ if inside == "*" => Selector::All,
        (_, Some((start, end))) => Selector::Slice(bound(start)?, bound(end)?),
        _ => Selector::Indexes(inside.split(',').map(|index| index.trim().parse().ok()).collect::<Option<_>>()?),
    })
}
