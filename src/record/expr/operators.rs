//! Checks the operands of each SQL operator and builds its node.

use super::arithmetic::{self, Arithmetic};
use super::compare::{self, Comparison};
use super::like::Matching;
use super::typed::nodes;
use super::{CompileError, Node, Typed, cast};
use crate::record::value::{Fault, Type, Value, time};
use crate::runtime::suggest::did_you_mean;

type Built = Result<Typed, CompileError>;

pub fn not(operand: Typed) -> Built {
    Ok(Typed::call([operand.boolean()?], Type::Boolean, |values, _| Ok(values[0].truth()?.map(|truth| !truth).into())))
}

pub fn negate(operand: Typed) -> Built {
    let operand = operand.expect("a number", |ty| ty.is_number() || ty.is_interval())?;
    let ty = operand.ty.clone();
    if let Node::Constant(value) = operand.node
        && let Ok(negated) = arithmetic::negate(value)
    {
        return Ok(Typed::constant(negated, ty));
    }
    Ok(Typed::call([operand], ty, |values, _| arithmetic::negate(values[0])))
}

pub fn is_null(operand: Typed) -> Typed {
    Typed::new(Node::IsNull(operand.node.into()), Type::Boolean)
}

pub fn has_truth(operand: Typed, truth: Option<bool>) -> Built {
    let operand = operand.boolean()?;
    Ok(Typed::call_with_nulls([operand], Type::Boolean, move |values, _| Ok(Value::Bool(values[0].truth()? == truth))))
}

pub fn logic(join: fn(Vec<Node>) -> Node, terms: Vec<Typed>) -> Built {
    let terms: Vec<_> = terms.into_iter().map(Typed::boolean).collect::<Result<_, _>>()?;
    Ok(Typed::new(join(nodes(terms)), Type::Boolean))
}

pub fn concat(parts: Vec<Typed>) -> Built {
    let parts: Vec<_> = parts.into_iter().map(Typed::scalar).collect::<Result<_, _>>()?;
    Ok(Typed::new(Node::Concat(nodes(parts)), Type::String))
}

pub fn compare(comparison: Comparison, left: Typed, right: Typed) -> Built {
    comparison.check(&left.ty, &right.ty)?;
    Ok(Typed::new(Node::Compare(comparison, Box::new([left.node, right.node])), Type::Boolean))
}

pub fn is_same(left: Typed, right: Typed) -> Built {
    Comparison::Equal.check(&left.ty, &right.ty)?;
    Ok(Typed::call_with_nulls([left, right], Type::Boolean, |v, cx| compare::same(v[0], v[1], cx).map(Value::Bool)))
}

pub fn between(operand: Typed, low: Typed, high: Typed) -> Built {
    [&low, &high].iter().try_for_each(|bound| Comparison::Less.check(&operand.ty, &bound.ty))?;
    Ok(Typed::call_with_nulls([operand, low, high], Type::Boolean, |values, cx| {
        let above = Comparison::GreaterOrEqual.apply(&values[0], &values[1], cx)?;
        let below = Comparison::LessOrEqual.apply(&values[0], &values[2], cx)?;
        Ok(if above == Some(false) || below == Some(false) { Some(false) } else { above.and(below) }.into())
    }))
}

pub fn is_in(operand: Typed, list: Vec<Typed>) -> Built {
    // Flink reads text as a number here, as it does for `<`.
    let check = |item: &Type| Comparison::Less.check(&operand.ty, item).or(Comparison::Equal.check(&operand.ty, item));
    list.iter().try_for_each(|item| check(&item.ty))?;
    Ok(Typed::new(Node::In(operand.node.into(), nodes(list)), Type::Boolean))
}

pub fn arithmetic(operator: Arithmetic, symbol: impl std::fmt::Display, left: Typed, right: Typed) -> Built {
    let Some(ty) = operator.result_type(&left.ty, &right.ty) else {
        let joins = operator == Arithmetic::Add && (left.ty.is_text() || right.ty.is_text());
        let hint = if joins { "; join text with || or CONCAT" } else { "" };
        return Err(format!("`{symbol}` does not apply to {} and {}{hint}", left.ty, right.ty).into());
    };
    Ok(Typed::call([left, right], ty.clone(), move |values, _| operator.apply(values[0], values[1], &ty)))
}

pub fn matches(matching: Matching, text: Typed, pattern: Typed, escape: Option<Typed>) -> Built {
    let escape = escape.map(|escape| escape.literal_text().and_then(|text| text.parse::<char>().ok()));
    let escape = escape.map(|char| char.ok_or("ESCAPE takes one character in quotes")).transpose()?;
    let (text, pattern) = (text.scalar()?, pattern.scalar()?);
    if let Some(pattern) = pattern.literal_text() {
        let regex = matching.compile(pattern, escape)?;
        return Ok(Typed::call([text], Type::Boolean, move |v, cx| Ok(Value::Bool(regex.is_match(v[0].text(cx)?)))));
    }
    Ok(Typed::call([text, pattern], Type::Boolean, move |values, cx| {
        let regex = matching.compile(values[1].text(cx)?, escape).map_err(Fault::new)?;
        Ok(Value::Bool(regex.is_match(values[0].text(cx)?)))
    }))
}

/// `results` has one more entry than `tests`: the result where none holds.
pub fn case(operand: Option<Typed>, tests: Vec<Typed>, results: Vec<Typed>) -> Built {
    let check = |test: Typed| match &operand {
        Some(operand) => Comparison::Equal.check(&operand.ty, &test.ty).map(|()| test).map_err(CompileError::from),
        None => test.boolean(),
    };
    let tests: Vec<_> = tests.into_iter().map(check).collect::<Result<_, _>>()?;
    let (results, ty) = Typed::unify(results)?;
    let mut results = nodes(results);
    let otherwise = Box::new(results.pop().unwrap_or(Node::Constant(Value::Null)));
    let branches = nodes(tests).into_iter().zip(results).collect();
    let node = match operand {
        Some(operand) => Node::Switch(operand.node.into(), branches, otherwise),
        None => Node::Case(branches, otherwise),
    };
    Ok(Typed::new(node, ty))
}

pub fn cast(operand: Typed, to: Type, null_on_failure: bool) -> Built {
    let from = operand.ty.clone();
    if !cast::is_possible(&from, &to) {
        let hint = if from.is_number() && to.is_point_in_time() { "; use TO_TIMESTAMP_LTZ(x, precision)" } else { "" };
        return Err(format!("{from} can't be cast to {to}{hint}").into());
    }
    if !null_on_failure {
        return Ok(operand.cast_to(to));
    }
    let sql_spelling_only = operand.is_strict_text() && to.is_point_in_time();
    Ok(Typed::call([operand], to.clone(), move |values, cx| match values[0] {
        Value::Text(text) if sql_spelling_only && !time::is_sql_spelling(text) => Ok(Value::Null),
        value => Ok(cast::cast(value, &from, &to, cx).unwrap_or(Value::Null)),
    }))
}

/// `row.name`.
pub fn field(row: Typed, name: &str) -> Built {
    let ty = match &row.ty {
        Type::Any | Type::Null => Type::Any,
        Type::Map(key, value) if key.is_text() => (**value).clone(),
        Type::Row(fields) => match fields.iter().find(|(field, _)| field == name) {
            Some((_, ty)) => ty.clone(),
            None => {
                let nearest = did_you_mean(name, fields.iter().map(|(field, _)| field.as_str()));
                return Err(format!("unknown field `{name}` in {}{nearest}", row.ty).into());
            }
        },
        other => return Err(format!("{other} has no field `{name}`").into()),
    };
    let origin = row.origin.map(|path| [path, vec![name.to_owned()]].concat());
    Ok(Typed {
        origin,
        form: row.form.field(name),
        volatile: row.volatile,
        ..Typed::new(Node::Field(row.node.into(), name.into()), ty)
    })
}

/// `array[1]` and `map['key']`.
pub fn element(collection: Typed, index: Typed) -> Built {
    if let (Type::Any | Type::Row(_), Some(name)) = (&collection.ty, index.literal_text()) {
        return field(collection, name);
    }
    let is_array = matches!(collection.ty, Type::Array(_));
    if matches!(index.node, Node::Constant(Value::Int(..1))) && (is_array || collection.ty == Type::Any) {
        return Err("the first element of an array is [1]".into());
    }
    let ty = match &collection.ty {
        Type::Any | Type::Null => Type::Any,
        Type::Array(element) if index.ty.is_integer() || index.ty.is_open() => (**element).clone(),
        Type::Map(key, value) if key.common(&index.ty).is_some() => (**value).clone(),
        other => return Err(format!("{other} can't be indexed by {}", index.ty).into()),
    };
    let origin = collection.origin.clone().filter(|_| index.ty.is_integer());
    let element = Typed::part([collection, index], ty, |values, cx| match values[0] {
        _ if values.iter().any(Value::is_null) => Ok(Value::Null),
        Value::Array(items) => {
            let position = usize::try_from(values[1].integer()?).ok().and_then(|position| position.checked_sub(1));
            Ok(position.and_then(|position| items.get(position)).copied().unwrap_or(Value::Null))
        }
        Value::Map(entries) => compare::lookup(entries, values[1], cx),
        other => Ok(other.field(values[1].text(cx)?)),
    });
    Ok(Typed { origin, ..element })
}

pub fn array(items: Vec<Typed>) -> Built {
    let (items, ty) = Typed::unify(items)?;
    let ty = Type::Array(ty.into());
    Ok(Typed::call_with_nulls(items, ty, |values, cx| Ok(Value::Array(cx.arena.alloc_slice_copy(values)))))
}

pub fn row(values: Vec<Typed>) -> Typed {
    let named = values.into_iter().enumerate().map(|(index, value)| (format!("EXPR${index}"), value));
    let (types, fields) = named.map(|(name, value)| ((name.clone(), value.ty), (name.into(), value.node))).unzip();
    Typed::new(Node::Row(None, fields), Type::Row(types))
}
