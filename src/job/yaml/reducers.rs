//! The operators that reduce records, each as one fold or as a local fold and a global one.

use super::pipeline::{StepPlanner, arguments, expression};
use crate::job::expression::Term;
use crate::job::options::{Kind, Options, tree};
use crate::job::planner::{Aggregate, FoldKind, Reduction};
use crate::job::scope::Scope;
use crate::job::text::{Location, Node, Text};
use crate::record::expr::{self, Typed};
use crate::record::value::Type;
use crate::runtime::error::Result;

pub fn add(step: &mut StepPlanner<'_>, name: &Text, argument: &Node) -> Result<()> {
    let (operator, at) = (name.raw.as_str(), &name.at);
    let names: &[&str] = match operator {
        "count" => return count(step, None, at),
        "countby" => return step.key(argument).and_then(|key| count(step, Some(key), at)),
        "avg" => return average(step, argument, at),
        "groupby" => &["key", "zero", "reduce"],
        "batchgroupby" => &["key", "reduce"],
        "accumulate" => &["zero", "reduce"],
        "aggregate" => &["zero", "local", "global"],
        _ => &["key", "zero", "local", "global"],
    };
    let specs: Vec<_> = names.iter().map(|name| tree(name, Kind::Text).spec("")).collect();
    let options = arguments(operator, argument, &specs)?;
    let key = operator.ends_with("by").then(|| step.key(required(&options, "key")?)).transpose()?;
    let shown = names.iter().filter_map(|name| Some(format!("{name} {}", options.raw(name).ok()??.raw.trim())));
    step.planner.describe_state(operator, shown.collect::<Vec<_>>().join(", "), at);
    let zero = options.node("zero").map(|zero| constant(step, zero)).transpose()?.flatten();
    let reduction = |name| match required(&options, name)? {
        Node::Closure(closure) => Ok(Reduction::Closure(closure.clone())),
        node => node.scalar("a SQL expression").cloned().map(Reduction::Expression),
    };
    match operator {
        "batchgroupby" => batch(step, key, required(&options, "reduce")?, at),
        "groupby" | "accumulate" => fold(step, key, zero, reduction("reduce")?, FoldKind::Global, at),
        _ => {
            fold(step, key, zero.clone(), reduction("local")?, FoldKind::Local, at)?;
            fold(step, result_key(step, at), zero, reduction("global")?, FoldKind::Global, at)
        }
    }
}

fn required<'o>(options: &'o Options, key: &str) -> Result<&'o Node> {
    options.given(key).ok_or_else(|| options.missing(key))
}

/// An expression of no field. A YAML list is an array of such.
fn constant(step: &mut StepPlanner<'_>, node: &Node) -> Result<Option<Term>> {
    Ok(Some(match node {
        Node::Null(_) => return Ok(None),
        Node::List(at, items) => {
            let items = items
                .iter()
                .map(|item| Ok(expression(step.planner, &Scope::default(), item)?.typed))
                .collect::<Result<_>>()?;
            Term::new(expr::array(items).map_err(|error| at.error(error))?, "[]", at)
        }
        Node::Scalar(text) if matches!(text.raw.trim(), "[]" | "") => step
            .planner
            .compile(&Scope::default(), &Text::exact(if text.raw.is_empty() { "''" } else { "ARRAY[]" }, &text.at))?,
        _ => expression(step.planner, &Scope::default(), node)?,
    }))
}

fn written(sql: &str, at: &Location) -> Node {
    Node::Scalar(Text::exact(sql, at))
}

fn by_expression(sql: &str, at: &Location) -> Reduction {
    Reduction::Expression(Text::exact(sql, at))
}

fn result_key(step: &StepPlanner<'_>, at: &Location) -> Option<Term> {
    step.stream.scope.get("key").map(|key| Term::new(key.clone(), "key", at))
}

/// The records become `{key, value}`, or `{value}`.
fn fold(
    step: &mut StepPlanner<'_>,
    key: Option<Term>,
    zero: Option<Term>,
    reduction: Reduction,
    kind: FoldKind,
    at: &Location,
) -> Result<()> {
    let (scope, result) = (step.stream.scope.clone(), step.planner.result_slot("value"));
    let how = if let Reduction::Expression(text) = &reduction { text.raw.clone() } else { "closure".into() };
    let value = Typed::new(expr::Node::Slot(result), Type::Any).formed(&how, key.iter().map(|key| &key.typed.form));
    let aggregate = Aggregate { scope, reduction, zero, only_with: None, distinct: false, result };
    let key = step.planner.fold(step.stream, key.as_ref(), vec![aggregate], kind, at)?;
    key.into_iter().for_each(|key| step.stream.scope.bind("key", key));
    step.stream.scope.bind("value", value);
    Ok(())
}

fn count(step: &mut StepPlanner<'_>, key: Option<Term>, at: &Location) -> Result<()> {
    step.planner.describe_state(
        if key.is_some() { "countby" } else { "count" },
        key.as_ref().map_or("", |key| &key.text),
        at,
    );
    let zero = constant(step, &written("0", at))?;
    fold(step, key, zero.clone(), by_expression("acc + 1", at), FoldKind::Local, at)?;
    fold(step, result_key(step, at), zero, by_expression("acc + value", at), FoldKind::AlwaysEmits, at)
}

/// On one shard and in order, since a sum of doubles depends on the order of its terms.
fn average(step: &mut StepPlanner<'_>, argument: &Node, at: &Location) -> Result<()> {
    let value = if let Node::Null(_) = argument { step.term(&written("value", at))? } else { step.term(argument)? };
    let value = value
        .checked(|typed| Ok(typed.expect("a number", |ty| ty.is_number() || ty.is_text())?.cast_to(Type::Double)))?;
    step.planner.describe_state("avg", &value.text, at);
    step.stream.scope = only("x", step.planner.assign(step.stream, &value)?);
    let zero = constant(step, &written("ARRAY[0, 0]", at))?;
    fold(
        step,
        None,
        zero,
        by_expression("IF(x IS NULL, acc, ARRAY[acc[1] + x, acc[2] + 1])", at),
        FoldKind::Global,
        at,
    )?;
    replace_value(step, &written("IF(value[2] > 0, CAST(value[1] AS DOUBLE) / value[2], NULL)", at))
}

fn batch(step: &mut StepPlanner<'_>, key: Option<Term>, reduce: &Node, at: &Location) -> Result<()> {
    let record = step.planner.record(&step.stream.scope, at);
    step.stream.scope = only("x", step.planner.assign(step.stream, &record)?);
    let zero = constant(step, &written("[]", at))?;
    fold(step, key, zero, by_expression("ARRAY_APPEND(acc, x)", at), FoldKind::Global, at)?;
    let results = step.stream.scope.clone();
    step.stream
        .scope
        .named
        .iter_mut()
        .filter(|(name, _)| name == "value")
        .for_each(|(name, _)| *name = "records".into());
    let value = step.term(reduce)?;
    step.stream.scope = results;
    bind_value(step, &value)
}

fn only(name: &str, value: Typed) -> Scope {
    Scope { named: vec![(name.into(), value)], ..Scope::default() }
}

fn replace_value(step: &mut StepPlanner<'_>, value: &Node) -> Result<()> {
    step.term(value).and_then(|value| bind_value(step, &value))
}

fn bind_value(step: &mut StepPlanner<'_>, value: &Term) -> Result<()> {
    let value = step.planner.assign(step.stream, value)?;
    step.stream.scope.bind("value", value);
    Ok(())
}
