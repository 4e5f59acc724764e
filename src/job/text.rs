//! What a job file says, and where. Errors give the place but never quote the line, which may hold a password.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::closure::Closure;
use super::interpolate;
use crate::runtime::error::{Error, Result};
use crate::runtime::suggest::did_you_mean;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// Line and column count from 1.
    File(Arc<str>, usize, usize),
    /// A `PFPIPE__` variable, by its name.
    Variable(Arc<str>),
    /// A `--set` argument, by its key.
    Override(Arc<str>),
    /// The Rust API.
    Code,
}

impl Location {
    pub fn error(&self, message: impl Display) -> Error {
        Error::job(format!("{self}: {message}"))
    }

    /// An option in a higher layer wins.
    pub fn layer(&self) -> u8 {
        match self {
            Self::File(..) | Self::Code => 0,
            Self::Variable(_) => 1,
            Self::Override(_) => 2,
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(name, line, column) => write!(f, "{name}:{line}:{column}"),
            Self::Variable(name) => f.write_str(name),
            Self::Override(key) => write!(f, "--set {key}"),
            Self::Code => f.write_str("the job"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    SingleQuoted,
    /// Double quotes or a block.
    Quoted,
    /// Not from YAML, and with no `${...}` to fill in.
    Exact,
}

#[derive(Debug, Clone)]
pub struct Text {
    /// As typed, with any `${...}` still in it.
    pub raw: String,
    pub at: Location,
    pub style: Style,
}

impl Text {
    pub fn exact(raw: impl Into<String>, at: &Location) -> Self {
        Self { raw: raw.into(), at: at.clone(), style: Style::Exact }
    }

    pub fn filled(&self) -> Result<String> {
        match self.style {
            Style::Exact => Ok(self.raw.clone()),
            _ => interpolate::fill(&self.raw, &mut |_, _| {}).map_err(|problem| self.at.error(problem)),
        }
    }

    /// `message` with each filled-in value put back as its `${...}`.
    pub fn redact(&self, message: &str) -> String {
        let mut message = message.to_owned();
        let _ = interpolate::fill(&self.raw, &mut |placeholder, value| {
            if value.len() > 3 {
                message = message.replace(value, placeholder);
            }
        });
        message
    }
}

#[derive(Debug, Clone)]
pub enum Node {
    Null(Location),
    Scalar(Text),
    List(Location, Vec<Node>),
    Map(Location, Vec<(Text, Node)>),
    /// From the Rust API, where an expression may stand.
    Closure(Closure),
}

impl Node {
    pub fn at(&self) -> &Location {
        match self {
            Self::Null(at) | Self::Scalar(Text { at, .. }) | Self::List(at, _) | Self::Map(at, _) => at,
            Self::Closure(_) => &Location::Code,
        }
    }

    pub fn is_not(&self, wanted: &str) -> Error {
        let found = match self {
            Self::Null(_) => "nothing",
            Self::Scalar(_) => "a single value",
            Self::List(..) => "a list",
            Self::Map(..) => "a mapping",
            Self::Closure(_) => "a closure",
        };
        self.at().error(format_args!("expected {wanted}, found {found}"))
    }

    pub fn scalar(&self, wanted: &str) -> Result<&Text> {
        if let Self::Scalar(text) = self { Ok(text) } else { Err(self.is_not(wanted)) }
    }

    pub fn list(&self, wanted: &str) -> Result<&[Node]> {
        match self {
            Self::List(_, items) => Ok(items),
            Self::Null(_) => Ok(&[]),
            _ => Err(self.is_not(wanted)),
        }
    }

    pub fn entries(&self, wanted: &str) -> Result<&[(Text, Node)]> {
        match self {
            Self::Map(_, entries) => Ok(entries),
            Self::Null(_) => Ok(&[]),
            _ => Err(self.is_not(wanted)),
        }
    }
}

pub fn unknown<'a>(what: &str, name: &Text, known: impl IntoIterator<Item = &'a str>) -> Error {
    // With no space after the colon, YAML reads the value as part of the key.
    if let Some((key, _)) = name.raw.split_once([':', '=']) {
        return name.at.error(format_args!("unknown {what}; write `{key}: ...`, with a colon and a space"));
    }
    let hint = match name.raw.contains([')', ']']) {
        true => "; inside {...} or [...] YAML ends a value at a comma, so put the expression in double quotes".into(),
        false => did_you_mean(&name.raw, known),
    };
    name.at.error(format_args!("unknown {what} `{}`{hint}", name.raw.escape_debug()))
}
