//! A select's own columns, and the keys of its `ORDER BY`.

use sqlparser::ast::Expr;

use super::group::parsed;
use super::relation::{self, Column};
use super::tree::{Item, Select};
use crate::job::expression::Term;
use crate::job::text::Text;
use crate::record::value::ordering::Direction;
use crate::runtime::error::Result;

/// The input's column that holds a select's `ROW_NUMBER()`.
pub const RANK: &str = "ROW_NUMBER() OVER";

/// An `ORDER BY` key that is a selected column's name or number.
pub fn by_output(columns: &[Column], key: &Text) -> Option<Term> {
    let numbered = key.raw.parse::<usize>().ok().and_then(|number| columns.get(number.checked_sub(1)?));
    numbered.or_else(|| relation::named(columns, &parsed(key)?)).map(|column| column.term.clone())
}

type Projected = (Vec<Column>, Vec<(Term, Direction)>);

pub fn project(
    select: &Select,
    order: &[(Text, Direction)],
    input: &[Column],
    compile: &mut dyn FnMut(&Text) -> Result<Term>,
) -> Result<Projected> {
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    let mut columns = Vec::new();
    for item in &select.items {
        let texts: Vec<_> = match item {
            Item::One(text, alias) => vec![(text.clone(), alias.clone())],
            Item::Rank { name, .. } => vec![(Text::exact(quoted(RANK), &name.at), Some(name.raw.clone()))],
            Item::All(table) => {
                let chosen = input
                    .iter()
                    .filter(|column| table.as_ref().is_none_or(|table| column.table.as_ref() == Some(&table.raw)));
                let path = |column: &Column| {
                    column.table.iter().chain([&column.name]).map(|name| quoted(name)).collect::<Vec<_>>().join(".")
                };
                chosen.map(|column| (Text::exact(path(column), &select.at), None)).collect()
            }
        };
        if let (Item::All(Some(table)), true) = (item, texts.is_empty()) {
            return Err(table.at.error(format_args!("unknown table `{}`", table.raw)));
        }
        for (text, alias) in texts {
            let (mut term, expr) = (compile(&text)?, parsed(&text));
            let same = expr.as_ref().and_then(|expr| relation::named(input, expr));
            // So that the plan shows what a column is made of.
            same.inspect(|same| (term.text, term.at) = (same.term.text.clone(), same.term.at.clone()));
            let own_name = match expr.as_ref() {
                Some(Expr::Identifier(name)) => name.value.clone(),
                Some(Expr::CompoundIdentifier(path)) => path.last().map(|name| name.value.clone()).unwrap_or_default(),
                _ => format!("EXPR${}", columns.len()),
            };
            let is_window_bound =
                same.is_some_and(|same| same.is_window_bound) || term.text.to_uppercase().starts_with("TUMBLE_");
            columns.push(Column { table: None, name: alias.unwrap_or(own_name), term, is_window_bound });
        }
    }
    let key = |(key, direction): &(Text, Direction)| {
        Ok((by_output(&columns, key).map_or_else(|| compile(key), Ok)?, *direction))
    };
    order.iter().map(key).collect::<Result<_>>().map(|order| (columns, order))
}
