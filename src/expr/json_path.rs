//! JSON paths, such as `lax $.items[*].sku`.

use super::Value;

#[derive(Debug, Clone)]
enum Step {
    Names(Vec<String>),
    /// From the end where negative.
    Indexes(Vec<i64>),
    Slice(Option<i64>, Option<i64>),
    All,
    /// `..`: this value and all inside it.
    Descend,
}

#[derive(Debug, Clone)]
pub struct JsonPath {
    steps: Vec<Step>,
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
        let steps = steps(&path)
            .ok_or("not a supported JSON path; expected names, indexes, slices, `*` and `..`, as in $.items[0].sku")?;
        Ok(Self { steps, lax: mode.eq_ignore_ascii_case("lax") })
    }

    /// Whether it leads to at most one value. Any other path gives an array of all that it finds.
    pub fn is_definite(&self) -> bool {
        self.steps.iter().all(Step::is_definite)
    }

    /// None where a step that names one thing does not find it.
    pub fn find<'a>(&self, document: Value<'a>) -> Option<Vec<Value<'a>>> {
        let (mut found, mut definite) = (vec![document], true);
        for step in &self.steps {
            let mut next = Vec::new();
            found.iter().for_each(|value| step.apply(*value, &mut next));
            let is_past_the_end = matches!((step, found.first()), (Step::Indexes(_), Some(Value::Array(_))));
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

impl Step {
    fn is_definite(&self) -> bool {
        matches!(self, Self::Names(one) if one.len() == 1) || matches!(self, Self::Indexes(one) if one.len() == 1)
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

fn steps(mut path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !path.is_empty() {
        if path.starts_with("..") {
            steps.push(Step::Descend);
            path = &path[1..];
        }
        if let Some(rest) = path.strip_prefix(".[").or(path.strip_prefix('[')) {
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
            steps.push(if name == "*" { Step::All } else { Step::Names(vec![name.into()]) });
            path = after;
        }
    }
    Some(steps)
}

fn bracketed(inside: &str, quote: Option<char>) -> Option<Step> {
    let bound = |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
    Some(match (quote, inside.split_once(':')) {
        (Some(quote), _) => Step::Names(inside.split(quote).skip(1).step_by(2).map(Into::into).collect()),
        _ if inside == "*" => Step::All,
        (_, Some((start, end))) => Step::Slice(bound(start)?, bound(end)?),
        _ => Step::Indexes(inside.split(',').map(|index| index.trim().parse().ok()).collect::<Option<_>>()?),
    })
}
