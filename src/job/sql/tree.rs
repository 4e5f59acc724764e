//! A script's statements. Expressions stay as text, to be compiled where their names are known.

use std::ops::Range;
use std::rc::Rc;

use crate::job::text::{Location, Node, Text};
use crate::value::Type;
use crate::value::ordering::Direction;

pub enum Statement {
    Set(Text, Text),
    Table(Rc<Table>),
    View(Rc<View>),
    /// With no table, the query is printed.
    Insert {
        table: Option<Text>,
        columns: Vec<Text>,
        query: Query,
    },
}

pub struct Table {
    pub name: Text,
    pub columns: Vec<(Text, Column)>,
    /// The column and its expression.
    pub watermark: Option<(Text, Text)>,
    pub options: Vec<(Text, Node)>,
}

pub enum Column {
    Physical(Type),
    Computed(Text),
    Metadata(Type, String),
}

/// Also an entry of `WITH`.
pub struct View {
    pub name: Text,
    pub columns: Vec<Text>,
    pub query: Query,
}

pub struct Query {
    pub at: Location,
    pub with: Vec<Rc<View>>,
    pub body: Body,
    pub order: Vec<(Text, Direction)>,
    pub limit: Option<Range<u64>>,
}

pub enum Body {
    Select(Box<Select>),
    Nested(Box<Query>),
    Union { branches: Vec<Body>, distinct: bool },
}

pub struct Select {
    pub at: Location,
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Aliased<Origin>,
    pub unnests: Vec<Aliased<Unnest>>,
    pub filter: Option<Text>,
    pub group: Vec<Text>,
    pub having: Option<Text>,
}

pub enum Item {
    /// `*`, or `table.*`.
    All(Option<Text>),
    One(Text, Option<String>),
}

pub struct Aliased<T> {
    pub inner: T,
    pub alias: Option<String>,
    pub columns: Vec<Text>,
}

pub enum Origin {
    Named(Text),
    Query(Box<Query>),
    Tumble { input: Box<Origin>, time: Text, size: Text },
}

pub struct Unnest {
    pub list: Text,
    /// A `LEFT JOIN` keeps a record that has no elements.
    pub keeps_empty: bool,
}
