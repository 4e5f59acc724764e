//! Flink's statements and queries, most of which sqlparser does not read.

use std::rc::Rc;

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::tree::{Aliased, Body, Column, Item, Origin, Query, Select, Statement, Table, Unnest, View};
use crate::error::Result;
use crate::job::text::{Node, Text};

const MAX_DEPTH: usize = 64;
const NO_JOINS: &str = "pfpipe does no joins or lookups; do them upstream in Flink";
const NOT_AN_ALIAS: &str = "FROM WHERE GROUP HAVING ORDER LIMIT OFFSET FETCH UNION INTERSECT EXCEPT CROSS JOIN LEFT RIGHT \
    FULL INNER NATURAL ON FOR WINDOW QUALIFY MATCH_RECOGNIZE END INSERT CREATE";

pub fn script(cursor: &mut Cursor<'_>) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    while !cursor.is(&Token::EOF) {
        // All of a script's inserts are one job anyway.
        let is_frame = cursor
            .one_of(&["EXECUTE STATEMENT SET BEGIN", "STATEMENT SET BEGIN", "BEGIN STATEMENT SET", "END", "EXECUTE"])
            .is_some();
        if is_frame || cursor.take(&Token::SemiColon) {
            continue;
        }
        statements.extend(statement(cursor)?);
        if !cursor.is(&Token::EOF) {
            cursor.require(&Token::SemiColon)?;
        }
    }
    Ok(statements)
}

fn statement(cursor: &mut Cursor<'_>) -> Result<Option<Statement>> {
    let functions =
        ["CREATE FUNCTION", "CREATE TEMPORARY FUNCTION", "CREATE TEMPORARY SYSTEM FUNCTION", "ADD JAR", "LOAD MODULE"];
    cursor.refuse(&functions, "pfpipe runs no user-defined functions")?;
    cursor.refuse(
        &["CREATE CATALOG", "CREATE DATABASE", "USE"],
        "pfpipe has no catalogs; create the tables in the script",
    )?;
    cursor.refuse(&["INSERT OVERWRITE", "UPDATE", "DELETE"], "a HyperLogLog can only be added to")?;
    let at = cursor.here();
    let kinds = [
        "SET",
        "CREATE TABLE",
        "CREATE TEMPORARY TABLE",
        "CREATE VIEW",
        "CREATE TEMPORARY VIEW",
        "INSERT INTO",
        "DROP",
    ];
    Ok(Some(match cursor.one_of(&kinds) {
        Some("SET") => cursor
            .string()
            .and_then(|key| Ok(Statement::Set(key, cursor.require(&Token::Eq).and_then(|()| cursor.string())?)))?,
        Some("DROP") => {
            cursor.words("TEMPORARY");
            let is_harmless = cursor.one_of(&["TABLE IF EXISTS", "VIEW IF EXISTS"]).is_some();
            return if is_harmless { cursor.table_name().map(|_| None) } else { cursor.expected("TABLE IF EXISTS") };
        }
        Some("INSERT INTO") => {
            let table = Some(cursor.table_name()?);
            let starts_query = |cursor: &Cursor<'_>| matches!(&cursor.parser.peek_nth_token_ref(1).token, Token::Word(word) if ["SELECT", "WITH"].contains(&&*word.value.to_uppercase()));
            let columns = if starts_query(cursor) { Vec::new() } else { column_names(cursor)? };
            Statement::Insert { table, columns, query: query(cursor, 0)? }
        }
        Some(create) => {
            cursor.words("IF NOT EXISTS");
            if create.ends_with("TABLE") {
                Statement::Table(table(cursor)?.into())
            } else {
                Statement::View(view(cursor, 0)?)
            }
        }
        None if ["SELECT", "WITH"].contains(&&*cursor.peek_word()) => {
            Statement::Insert { table: None, columns: Vec::new(), query: query(cursor, 0)? }
        }
        None => return Err(at.error("expected CREATE TABLE, CREATE VIEW, SET, INSERT INTO or SELECT")),
    }))
}

fn column_names(cursor: &mut Cursor<'_>) -> Result<Vec<Text>> {
    if cursor.is(&Token::LParen) { cursor.in_parentheses(|cursor| cursor.list(Cursor::name)) } else { Ok(Vec::new()) }
}

fn comment(cursor: &mut Cursor<'_>) -> Result<()> {
    if cursor.words("COMMENT") { cursor.string().map(drop) } else { Ok(()) }
}

fn table(cursor: &mut Cursor<'_>) -> Result<Table> {
    let mut table = Table { name: cursor.table_name()?, columns: Vec::new(), watermark: None, options: Vec::new() };
    if cursor.is(&Token::LParen) {
        cursor.in_parentheses(|cursor| cursor.list(|cursor| column(cursor, &mut table)))?;
    }
    comment(cursor)?;
    cursor.refuse(&["PARTITIONED BY", "LIKE", "AS"], "list the table's columns and options")?;
    cursor.require_words("WITH")?;
    let option = |cursor: &mut Cursor<'_>| {
        Ok((cursor.string()?, Node::Scalar(cursor.require(&Token::Eq).and_then(|()| cursor.string())?)))
    };
    table.options = cursor.in_parentheses(|cursor| cursor.list(option))?;
    cursor.refuse(&["LIKE", "AS"], "list the table's columns and options")?;
    Ok(table)
}

fn column(cursor: &mut Cursor<'_>, table: &mut Table) -> Result<()> {
    if cursor.words("WATERMARK FOR") {
        table.watermark = Some((cursor.name()?, cursor.require_words("AS").and_then(|()| cursor.expression())?));
        return Ok(());
    }
    if cursor.words("CONSTRAINT") {
        cursor.name()?;
    }
    if cursor.words("PRIMARY KEY") {
        return column_names(cursor).map(|_| _ = cursor.words("NOT ENFORCED"));
    }
    let name = cursor.name()?;
    if table.columns.iter().any(|(known, _)| known.raw == name.raw) || table.columns.len() == 2000 {
        return Err(name.at.error(format_args!("`{}` is declared twice, or there are too many columns", name.raw)));
    }
    let column = match if cursor.words("AS") { None } else { Some(cursor.data_type()?) } {
        None => Column::Computed(cursor.expression()?),
        Some(ty) if cursor.words("METADATA") => {
            Column::Metadata(ty, if cursor.words("FROM") { cursor.string()?.raw } else { name.raw.clone() })
        }
        Some(ty) => Column::Physical(ty),
    };
    cursor.one_of(&["VIRTUAL", "PRIMARY KEY NOT ENFORCED"]);
    table.columns.push((name, column));
    comment(cursor)
}

fn view(cursor: &mut Cursor<'_>, depth: usize) -> Result<Rc<View>> {
    let (name, columns) = (cursor.table_name()?, column_names(cursor)?);
    comment(cursor).and_then(|()| cursor.require_words("AS"))?;
    // In a WITH, the query that follows must not be read as more of this one.
    let query = if depth > 0 { cursor.in_parentheses(|cursor| query(cursor, depth))? } else { query(cursor, depth)? };
    Ok(Rc::new(View { name, columns, query }))
}

fn query(cursor: &mut Cursor<'_>, depth: usize) -> Result<Query> {
    let at = cursor.here();
    if depth > MAX_DEPTH {
        return Err(at.error(format_args!("queries are nested more than {MAX_DEPTH} deep")));
    }
    let with = if cursor.words("WITH") { cursor.list(|cursor| view(cursor, depth + 1))? } else { Vec::new() };
    let (mut body, mut changes) = (term(cursor, depth)?, depth);
    while let Some(union) = cursor.one_of(&["UNION ALL", "UNION DISTINCT", "UNION"]) {
        let (next, is_distinct) = (term(cursor, depth)?, union != "UNION ALL");
        match &mut body {
            Body::Union { branches, distinct } if *distinct == is_distinct => branches.push(next),
            _ if changes > MAX_DEPTH => return Err(at.error("UNION and UNION ALL alternate too often")),
            _ => (body, changes) = (Body::Union { branches: vec![body, next], distinct: is_distinct }, changes + 1),
        }
    }
    cursor.refuse(&["INTERSECT", "EXCEPT"], NO_JOINS)?;
    let order = if cursor.words("ORDER BY") { cursor.sort_keys()? } else { Vec::new() };
    let mut count = cursor.words("LIMIT").then(|| cursor.number()).transpose()?;
    let offset = cursor.words("OFFSET").then(|| cursor.number()).transpose()?;
    cursor.one_of(&["ROWS", "ROW"]);
    if cursor.one_of(&["FETCH FIRST", "FETCH NEXT"]).is_some() {
        count = Some(cursor.number()?);
        cursor.one_of(&["ROWS ONLY", "ROW ONLY"]);
    }
    let limit = count.or(offset).map(|_| offset.unwrap_or(0)..offset.unwrap_or(0) + count.unwrap_or(u64::MAX / 2));
    Ok(Query { at, with, body, order, limit })
}

fn term(cursor: &mut Cursor<'_>, depth: usize) -> Result<Body> {
    if cursor.is(&Token::LParen) {
        return cursor.in_parentheses(|cursor| query(cursor, depth + 1)).map(|query| Body::Nested(query.into()));
    }
    cursor.refuse(&["VALUES"], "a job reads from a source table")?;
    let at = cursor.here();
    cursor.require_words("SELECT")?;
    let distinct = cursor.one_of(&["DISTINCT", "ALL"]) == Some("DISTINCT");
    let items = cursor.list(item)?;
    cursor.require_words("FROM")?;
    let from = origin(cursor, depth).and_then(|from| aliased(cursor, from))?;
    let unnests = unnests(cursor)?;
    let filter = cursor.words("WHERE").then(|| cursor.expression()).transpose()?;
    let mut group = Vec::new();
    if cursor.words("GROUP BY") {
        cursor.refuse(&["GROUPING SETS", "ROLLUP", "CUBE"], "write a UNION ALL of the groupings")?;
        group = cursor.list(Cursor::expression)?;
    }
    let having = cursor.words("HAVING").then(|| cursor.expression()).transpose()?;
    cursor.refuse(&["WINDOW", "QUALIFY"], "pfpipe has only tumbling windows")?;
    Ok(Body::Select(Box::new(Select { at, distinct, items, from, unnests, filter, group, having })))
}

fn item(cursor: &mut Cursor<'_>) -> Result<Item> {
    if cursor.take(&Token::Mul) {
        return Ok(Item::All(None));
    }
    if let [Token::Word(_), Token::Period, Token::Mul] = cursor.parser.peek_tokens() {
        let table = cursor.name()?;
        (0..2).for_each(|_| cursor.parser.advance_token());
        return Ok(Item::All(Some(table)));
    }
    if cursor.peek_word() == "FROM" {
        return cursor.expected("an expression");
    }
    Ok(Item::One(cursor.expression()?, alias(cursor)?))
}

fn alias(cursor: &mut Cursor<'_>) -> Result<Option<String>> {
    let word = cursor.peek_word();
    let is_name = matches!(cursor.parser.peek_token_ref().token, Token::Word(_))
        && !NOT_AN_ALIAS.split_whitespace().any(|keyword| keyword == word);
    (cursor.words("AS") || is_name).then(|| cursor.name().map(|name| name.raw)).transpose()
}

fn aliased<T>(cursor: &mut Cursor<'_>, inner: T) -> Result<Aliased<T>> {
    let alias = alias(cursor)?;
    let columns = if alias.is_some() { column_names(cursor)? } else { Vec::new() };
    Ok(Aliased { inner, alias, columns })
}

fn origin(cursor: &mut Cursor<'_>, depth: usize) -> Result<Origin> {
    if cursor.is(&Token::LParen) {
        return cursor.in_parentheses(|cursor| query(cursor, depth + 1)).map(|query| Origin::Query(query.into()));
    }
    let is_call = cursor.parser.peek_nth_token_ref(1).token == Token::LParen;
    match cursor.peek_word().as_str() {
        "TABLE" if is_call => {
            cursor.require_words("TABLE").and_then(|()| cursor.in_parentheses(|cursor| tumble(cursor, depth)))
        }
        _ if is_call => tumble(cursor, depth),
        _ => cursor.table_name().map(Origin::Named),
    }
}

fn tumble(cursor: &mut Cursor<'_>, depth: usize) -> Result<Origin> {
    cursor.refuse(&["HOP", "CUMULATE", "SESSION"], "pfpipe has only tumbling windows")?;
    cursor.require_words("TUMBLE")?;
    let next_argument = |cursor: &mut Cursor<'_>, name: &str| {
        if cursor.parser.peek_nth_token_ref(1).token == Token::RArrow && cursor.words(name) {
            cursor.parser.advance_token();
        }
    };
    cursor.in_parentheses(|cursor| {
        next_argument(cursor, "DATA");
        let input = if cursor.words("TABLE") {
            Origin::Named(cursor.table_name()?)
        } else {
            Origin::Query(cursor.in_parentheses(|cursor| query(cursor, depth + 1))?.into())
        };
        cursor.require(&Token::Comma)?;
        next_argument(cursor, "TIMECOL");
        let time = cursor.require_words("DESCRIPTOR").and_then(|()| cursor.in_parentheses(Cursor::expression))?;
        cursor.require(&Token::Comma)?;
        next_argument(cursor, "SIZE");
        let size = cursor.expression()?;
        if cursor.is(&Token::Comma) {
            return Err(cursor.here().error("a window's offset is not supported; set 'table.local-time-zone'"));
        }
        Ok(Origin::Tumble { input: input.into(), time, size })
    })
}

fn unnests(cursor: &mut Cursor<'_>) -> Result<Vec<Aliased<Unnest>>> {
    let mut all = Vec::new();
    loop {
        cursor.refuse(&["MATCH_RECOGNIZE", "FOR SYSTEM_TIME", "RIGHT", "FULL", "NATURAL"], NO_JOINS)?;
        let at = cursor.here();
        let joins = ["CROSS JOIN", "LEFT OUTER JOIN", "LEFT JOIN", "INNER JOIN", "JOIN"];
        let Some(join) = cursor.one_of(&joins).or_else(|| cursor.take(&Token::Comma).then_some(",")) else {
            return Ok(all);
        };
        cursor.refuse(&["LATERAL TABLE"], "pfpipe runs no user-defined functions; UNNEST takes an array apart")?;
        cursor.words("LATERAL");
        if !cursor.words("UNNEST") {
            return Err(at.error(format_args!("a join is not supported: {NO_JOINS}")));
        }
        let unnest = Unnest { list: cursor.in_parentheses(Cursor::expression)?, keeps_empty: join.starts_with("LEFT") };
        cursor.refuse(&["WITH ORDINALITY"], "index the array instead")?;
        all.push(aliased(cursor, unnest)?);
        if !matches!(join, "," | "CROSS JOIN") {
            cursor.require_words("ON TRUE")?;
        }
    }
}
