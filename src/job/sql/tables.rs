//! Reading from a script's source table, and inserting into its sinks.

use super::relation::Relation;
use super::tree::{Column, Table};
use crate::job::connectors::{SinkConfig, SinkKind};
use crate::job::expression::Term;
use crate::job::planner::Planner;
use crate::job::text::{Location, Text, unknown};
use crate::record::expr::cast;
use crate::record::value::Type;
use crate::runtime::error::Result;

/// Flink's metadata keys, as expressions.
const METADATA: &[(&str, &str)] = &[
    ("topic", "$topic"),
    ("partition", "$partition"),
    ("offset", "$offset"),
    ("timestamp", "$timestamp"),
    ("headers", "$headers"),
    ("stream", "$stream"),
    ("id", "$id"),
    ("file.path", "$file"),
    ("file.name", "REGEXP_EXTRACT($file, '[^/]*$')"),
    ("op", "$op"),
    ("ingestion-timestamp", "TO_TIMESTAMP_LTZ($ts_ms, 3)"),
    ("source.timestamp", "TO_TIMESTAMP_LTZ($source.ts_ms, 3)"),
    ("source.database", "$source.db"),
    ("source.schema", "$source.schema"),
    ("source.table", "$source.table"),
    ("source.properties", "$source"),
    ("database", "$source.db"),
    ("table", "$source.table"),
    ("event-timestamp", "TO_TIMESTAMP_LTZ($source.ts_ms, 3)"),
];

pub fn physical(table: &Table) -> Vec<(String, Type)> {
    let typed = |(name, column): &(Text, Column)| {
        if let Column::Physical(ty) = column { Some((name.raw.clone(), ty.clone())) } else { None }
    };
    table.columns.iter().filter_map(typed).collect()
}

pub fn scan(planner: &mut Planner, table: &Table) -> Result<Relation> {
    let mut relation = Relation::of(planner.source(), Vec::new());
    let scope = relation.stream.scope.clone();
    for (name, column) in &table.columns {
        let term = match column {
            Column::Physical(_) => Term::new(
                scope.get(&name.raw).cloned().unwrap_or_else(|| planner.slots.payload(&name.raw)),
                &name.raw,
                &name.at,
            ),
            Column::Metadata(ty, key) => {
                let Some((_, sql)) = METADATA.iter().find(|(known, _)| *known == key.trim_start_matches("value."))
                else {
                    return Err(unknown(
                        "metadata",
                        &Text::exact(key, &name.at),
                        METADATA.iter().map(|(known, _)| *known),
                    ));
                };
                planner.compile(&scope, &Text::exact(*sql, &name.at)).and_then(|term| assigned(term, ty))?
            }
            Column::Computed(_) => continue,
        };
        relation.add(None, &name.raw, term);
    }
    // A computed column may use one that is declared after it.
    for (place, (name, column)) in table.columns.iter().enumerate() {
        if let Column::Computed(text) = column {
            let term = relation.compile(planner, text)?;
            relation.add(
                None,
                &name.raw,
                if term.typed.volatile.is_some() { term } else { relation.settle(planner, term)? },
            );
            relation.columns[place..].rotate_right(1);
        }
    }
    if let Some((column, _)) =
        table.watermark.as_ref().filter(|(name, _)| relation.columns.iter().all(|column| column.name != name.raw))
    {
        return Err(unknown("column", column, relation.columns.iter().map(|column| column.name.as_str())));
    }
    Ok(relation)
}

/// As a column of that type would hold it. Any scalar will do for text, and any integer for another.
fn assigned(term: Term, ty: &Type) -> Result<Term> {
    term.checked(|value| match &value.ty {
        own if own == ty
            || own.is_integer() && ty.is_integer()
            || ty.is_text() && !own.is_composite() && !own.is_open() =>
        {
            Ok(value)
        }
        own if cast::is_possible(own, ty) && !ty.is_text() || own.is_open() => Ok(value.cast_to(ty.clone())),
        own => Err(format!("found {own}, expected {ty}").into()),
    })
}

/// Columns go by position, whatever they are called, unless the `INSERT` lists them.
pub fn assign(rows: &mut Relation, table: &Table, listed: &[Text], sink: &SinkConfig, at: &Location) -> Result<()> {
    let mut columns = physical(table);
    // FLIP-404 leaves the key out of the table, and names it in the SELECT.
    let mut named = Vec::new();
    if let SinkKind::Counters { key_field: Some(key), .. } = &sink.kind
        && columns.iter().all(|(name, _)| name != key)
    {
        let place = listed
            .iter()
            .position(|name| name.raw == *key)
            .or(rows.columns.iter().position(|column| column.name == *key));
        let place = place.filter(|place| *place < rows.columns.len());
        let place = place
            .ok_or_else(|| at.error(format_args!("neither the table nor the SELECT has the key's column, `{key}`")))?;
        named.push((key.clone(), rows.columns.remove(place).term));
    }
    if !listed.is_empty() {
        let declared = |name: &Text| {
            let found = columns.iter().find(|(known, _)| *known == name.raw).cloned();
            found.ok_or_else(|| unknown("column", name, columns.iter().map(|(known, _)| known.as_str())))
        };
        columns = listed
            .iter()
            .filter(|name| named.iter().all(|(key, _)| *key != name.raw))
            .map(declared)
            .collect::<Result<_>>()?;
    } else if columns.is_empty() {
        columns = rows.columns.iter().map(|column| (column.name.clone(), column.term.typed.ty.clone())).collect();
    }
    if columns.len() != rows.columns.len() {
        return Err(at.error(format_args!(
            "the query has {} columns, and `{}` takes {}",
            rows.columns.len(),
            table.name.raw,
            columns.len()
        )));
    }
    for ((name, ty), column) in columns.into_iter().zip(std::mem::take(&mut rows.columns)) {
        named.push((name, assigned(column.term, &ty)?));
    }
    named.into_iter().for_each(|(name, term)| rows.add(None, &name, term));
    Ok(())
}
