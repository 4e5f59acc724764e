//! Functions of arrays, maps and rows. A JSON object with no declared type serves as a map.

use std::cmp::Ordering;

use foldhash::{HashMap, HashSet};

use super::Body::{Build, Plain};
use super::conditional::furthest;
use super::{Apply, Built, Computed, Function, array, optional_integer, string};
use crate::record::expr::typed::nodes;
use crate::record::expr::{CompileError, Node, Typed, compare, operators};
use crate::record::value::{Context, Fault, Type, Value, ordering};

type MapPair<'a> = (Value<'a>, Value<'a>);

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("ROW(value, ...)", "A row. `ARRAY[value, ...]` is an array.", Build(|values| Ok(operators::row(values)))),
    Function("MAP(value, otherwise, ...); MAP[key, value, ...]", "A map.", Build(map)),
    Function("CARDINALITY(value) INT", "The number of elements or entries.", Plain(|v, cx| Ok(Value::Int(v[0].items().map(<[_]>::len).or_else(|_| entries(v[0], cx).map(<[_]>::len)).map_err(|_| v[0].is_not("an array or a map"))? as i64)))),
    Function("ELEMENT(array)", "Its only element; NULL if it has none.", Build(|all| of_element(all, only))),
    Function("ARRAY_CONTAINS(array, value)", "Whether it holds the value, which may be NULL.", Build(|all| with_element(all, |_| Type::Boolean, |v, cx| Ok(Value::Bool(position(v, cx)? > 0))))),
    Function("ARRAY_POSITION(array, value)", "Where the value first is, or 0.", Build(|all| with_element(all, |_| Type::Int, |v, cx| if v[1].is_null() { Ok(Value::Null) } else { position(v, cx).map(Value::Int) }))),
    Function("ARRAY_REMOVE(array, value)", "Without the value.", Build(|all| with_element(all, Type::clone, remove))),
    Function("ARRAY_APPEND(array, value)", "With the value at its end.", Build(|mut all| concat(vec![all.remove(0), operators::array(all)?]))),
    Function("ARRAY_PREPEND(array, value)", "With the value at its start.", Build(|mut all| concat(vec![operators::array(all.split_off(1))?, all.remove(0)]))),
    Function("ARRAY_CONCAT(array, ...)", "All their elements.", Build(concat)),
    Function("ARRAY_DISTINCT(array)", "The first of each value.", Build(|all| of_arrays(all, distinct))),
    Function("ARRAY_UNION(array, values)", "The first of each value in either.", Build(|all| of_arrays(vec![concat(all)?], distinct))),
    Function("ARRAY_EXCEPT(array, values)", "The first of each value that `values` lacks.", Build(|all| of_arrays(all, |v, cx| matched(v, cx, false)))),
    Function("ARRAY_INTERSECT(array, values)", "The first of each value that `values` has too.", Build(|all| of_arrays(all, |v, cx| matched(v, cx, true)))),
    Function("ARRAY_REVERSE(array)", "Backwards.", Build(|all| of_arrays(all, |v, cx| Ok(Value::Array(cx.arena.alloc_slice_fill_iter(v[0].items()?.iter().rev().copied())))))),
    Function("ARRAY_SLICE(array, start[, end])", "From `start` through `end`; negative places count from the end.", Build(|all| Ok(like_first(all, slice)))),
    Function("ARRAY_SORT(array[, ascending[, nulls_first]])", "In order, by default ascending with NULL first.", Build(|all| Ok(like_first(all, sort)))),
    Function("ARRAY_MAX(array)", "The largest element.", Build(|all| of_element(all, |v, cx| furthest(v[0].items()?, Ordering::Greater, cx)))),
    Function("ARRAY_MIN(array)", "The smallest element.", Build(|all| of_element(all, |v, cx| furthest(v[0].items()?, Ordering::Less, cx)))),
    Function("ARRAY_JOIN(array, separator[, for_null]) STRING", "The elements as one text.", Plain(|v, cx| string::join(v[0].items()?, v[1], v.get(2).copied().unwrap_or(Value::Null), cx))),
    Function("MAP_KEYS(map)", "Its keys.", Build(|all| of_entries(all, |key, _| key, |(key, _), _| key))),
    Function("MAP_VALUES(map)", "Its values.", Build(|all| of_entries(all, |_, value| value, |(_, value), _| value))),
    Function("MAP_ENTRIES(map)", "Its entries, as rows of `key` and `value`.", Build(|all| of_entries(all, |key, value| Type::Row(vec![("key".into(), key), ("value".into(), value)]), |(key, value), cx| Value::Row(cx.arena.alloc([("key", key), ("value", value)]))))),
    Function("MAP_UNION(map, ...)", "All their entries; the last of a key wins.", Build(union)),
    Function("MAP_FROM_ARRAYS(keys, values)", "A map from two arrays of one length.", Build(from_arrays)),
];

fn element_type(array: &Type) -> Type {
    if let Type::Array(element) = array { (**element).clone() } else { Type::Any }
}

fn like_first(arguments: Vec<Typed>, apply: Apply) -> Typed {
    let ty = arguments[0].ty.clone();
    Typed::call(arguments, ty, apply)
}

fn of_element(arguments: Vec<Typed>, apply: Apply) -> Built {
    let ty = element_type(&arguments[0].ty);
    Ok(Typed::call(arguments, ty, apply))
}

fn of_arrays(arrays: Vec<Typed>, apply: Apply) -> Built {
    Ok(like_first(Typed::unify(arrays)?.0, apply))
}

/// The value may be NULL, but not the array.
fn with_element(arguments: Vec<Typed>, result: fn(&Type) -> Type, apply: Apply) -> Built {
    compare::Comparison::Equal.check(&element_type(&arguments[0].ty), &arguments[1].ty)?;
    let ty = result(&arguments[0].ty);
    Ok(Typed::call_with_nulls(arguments, ty, move |v, cx| if v[0].is_null() { Ok(Value::Null) } else { apply(v, cx) }))
}

fn concat(arrays: Vec<Typed>) -> Built {
    let (arrays, ty) = Typed::unify(arrays)?;
    Ok(Typed::new(Node::Chain(nodes(arrays)), ty))
}

fn only<'a>(values: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    match values[0].items()? {
        [] => Ok(Value::Null),
        [only] => Ok(*only),
        _ => Err(Fault::new("the array has more than one element")),
    }
}

fn position<'a>(values: &[Value<'a>], cx: Context<'a>) -> Result<i64, Fault> {
    for (item, place) in values[0].items()?.iter().zip(1..) {
        if compare::same(*item, values[1], cx)? {
            return Ok(place);
        }
    }
    Ok(0)
}

fn kept<'a>(items: &[Value<'a>], cx: Context<'a>, keep: impl FnMut(&Value<'a>) -> bool) -> Computed<'a> {
    array(&items.iter().copied().filter(keep).collect::<Vec<_>>(), cx)
}

fn remove<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    kept(values[0].items()?, cx, |item| compare::same(*item, values[1], cx) != Ok(true))
}

fn identity<'a>(value: Value<'a>, cx: Context<'a>) -> Vec<u8> {
    let mut bytes = Vec::new();
    ordering::identify(value, cx, &mut bytes);
    bytes
}

fn distinct<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let mut seen = HashSet::default();
    kept(values[0].items()?, cx, |item| seen.insert(identity(*item, cx)))
}

fn matched<'a>(values: &[Value<'a>], cx: Context<'a>, wanted: bool) -> Computed<'a> {
    let others: HashSet<_> = values[1].items()?.iter().map(|item| identity(*item, cx)).collect();
    distinct(&[kept(values[0].items()?, cx, |item| others.contains(&identity(*item, cx)) == wanted)?], cx)
}

fn slice<'a>(values: &[Value<'a>], _: Context<'a>) -> Computed<'a> {
    let items = values[0].items()?;
    let length = items.len() as i64;
    let place = |place: i64| if place < 0 { place + length + 1 } else { place.max(1) };
    let (start, end) =
        (place(values[1].integer()?).max(1), place(optional_integer(values.get(2), length)?).clamp(0, length));
    Ok(Value::Array(items.get(start as usize - 1..end as usize).unwrap_or_default()))
}

fn sort<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let flag = |place: usize, default: bool| {
        values.get(place).map_or(Ok(default), |flag| Ok::<_, Fault>(flag.truth()? == Some(true)))
    };
    let ascending = flag(1, true)?;
    let direction = ordering::Direction { descending: !ascending, nulls_first: flag(2, ascending)? };
    let items = cx.arena.alloc_slice_copy(values[0].items()?);
    items.sort_by_cached_key(|item| {
        let mut key = Vec::new();
        ordering::sort_key(*item, direction, cx, &mut key);
        key
    });
    Ok(Value::Array(items))
}

fn entries<'a>(map: Value<'a>, cx: Context<'a>) -> Result<&'a [MapPair<'a>], Fault> {
    match map {
        Value::Map(entries) => Ok(entries),
        Value::Row(fields) => {
            Ok(cx.arena.alloc_slice_fill_iter(fields.iter().map(|(name, value)| (Value::Text(name), *value))))
        }
        _ => Err(map.is_not("a map")),
    }
}

/// A repeated key keeps its first place and its last value.
pub fn unique_keys<'a>(entries: &[MapPair<'a>], cx: Context<'a>) -> Value<'a> {
    let (mut unique, mut places) = (Vec::new(), HashMap::default());
    for entry in entries {
        match *places.entry(identity(entry.0, cx)).or_insert(unique.len()) {
            place if place < unique.len() => unique[place] = *entry,
            _ => unique.push(*entry),
        }
    }
    Value::Map(cx.arena.alloc_slice_copy(&unique))
}

fn of_entries(
    map: Vec<Typed>,
    ty: fn(Type, Type) -> Type,
    part: for<'a> fn(MapPair<'a>, Context<'a>) -> Value<'a>,
) -> Built {
    let element =
        if let Type::Map(key, value) = map[0].ty.clone() { ty(*key, *value) } else { ty(Type::Any, Type::Any) };
    Ok(Typed::call(map, Type::Array(element.into()), move |v, cx| {
        Ok(Value::Array(cx.arena.alloc_slice_fill_iter(entries(v[0], cx)?.iter().map(|entry| part(*entry, cx)))))
    }))
}

fn union(maps: Vec<Typed>) -> Built {
    let (maps, ty) = Typed::unify(maps)?;
    Ok(Typed::call(maps, ty, |maps, cx| {
        Ok(unique_keys(&cx.try_collect(maps.iter().map(|map| entries(*map, cx)))?.concat(), cx))
    }))
}

fn zip<'a>(keys: &[Value<'a>], values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    if keys.len() != values.len() {
        return Err(Fault::new("the arrays of keys and values differ in length"));
    }
    Ok(unique_keys(&keys.iter().copied().zip(values.iter().copied()).collect::<Vec<_>>(), cx))
}

fn from_arrays(arrays: Vec<Typed>) -> Built {
    let ty = Type::Map(element_type(&arrays[0].ty).into(), element_type(&arrays[1].ty).into());
    Ok(Typed::call(arrays, ty, |v, cx| zip(v[0].items()?, v[1].items()?, cx)))
}

fn map(arguments: Vec<Typed>) -> Built {
    if !arguments.len().is_multiple_of(2) {
        return Err(CompileError::from("the last key has no value"));
    }
    let mut arguments = arguments.into_iter();
    let (keys, values) = std::iter::from_fn(|| arguments.next().zip(arguments.next())).unzip();
    let ((keys, key_type), (values, value_type)) = (Typed::unify(keys)?, Typed::unify(values)?);
    let ty = Type::Map(key_type.into(), value_type.into());
    let distinct_keys = keys.iter().filter_map(Typed::literal_text).collect::<HashSet<_>>().len() == keys.len();
    Ok(Typed::call_with_nulls(keys.into_iter().chain(values), ty, move |parts, cx| {
        match parts.split_at(parts.len() / 2) {
            // The usual lookup table needs no search for repeats.
            (keys, values) if distinct_keys => {
                Ok(Value::Map(cx.arena.alloc_slice_fill_iter(keys.iter().copied().zip(values.iter().copied()))))
            }
            (keys, values) => zip(keys, values, cx),
        }
    }))
}
