//! The table of functions, which drives checking, evaluation, "did you mean" and the reference page.

mod calendar;
mod collection;
mod conditional;
mod encoding;
mod json;
mod numeric;
mod pattern;
mod printf;
mod string;
mod temporal;
mod url;

use std::sync::{Arc, Mutex};

pub use calendar::overlaps;
pub use json::is_json;

use super::{CompileError, Typed, parse_type};
use crate::record::value::{Context, Fault, Type, Value};
use crate::runtime::suggest::did_you_mean;

type Built = Result<Typed, CompileError>;
type Computed<'a> = Result<Value<'a>, Fault>;
type Apply = for<'a> fn(&[Value<'a>], Context<'a>) -> Computed<'a>;

/// The signature, what it gives, and its body.
///
/// A signature has the names, the parameters and, unless the body builds its own node, the result's type:
/// `LEFT(s, n) STRING`. Optional parameters are in brackets, and `...` repeats the one before. A parameter's name
/// says what it accepts: see [`accepts`]. What follows a `;` is the SQL syntax, where that is not a plain call.
pub struct Function(
    &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the page"))] &'static str,
    Body,
);

#[derive(Clone, Copy)]
enum Body {
    /// NULL if any argument is.
    Plain(Apply),
    WithNulls(Apply),
    /// Reads the clock or a random number.
    Volatile(Apply),
    /// For a result whose type varies, or work that can be done once.
    Build(fn(Vec<Typed>) -> Built),
}

const GROUPS: &[(&str, &[&[Function]])] = &[
    ("Conditions", &[conditional::FUNCTIONS]),
    ("Numbers", &[numeric::FUNCTIONS]),
    ("Text", &[string::FUNCTIONS, printf::FUNCTIONS]),
    ("Regular expressions", &[pattern::FUNCTIONS]),
    ("URLs, encodings and hashes", &[url::FUNCTIONS, encoding::FUNCTIONS]),
    ("Dates and times", &[temporal::FUNCTIONS, calendar::FUNCTIONS]),
    ("Arrays, maps and rows", &[collection::FUNCTIONS]),
    ("JSON", &[json::FUNCTIONS]),
];

fn all() -> impl Iterator<Item = &'static Function> {
    GROUPS.iter().flat_map(|(_, tables)| tables.iter().copied().flatten())
}

pub fn find(name: &str) -> Result<&'static Function, CompileError> {
    all().find(|function| function.names().any(|known| known.eq_ignore_ascii_case(name))).ok_or_else(|| {
        let hint = match name.to_uppercase().as_str() {
            "COUNT" | "APPROX_COUNT_DISTINCT" | "SUM" | "MIN" | "MAX" | "AVG" => {
                "; an aggregate goes in the SELECT or HAVING of a SQL script".into()
            }
            _ => did_you_mean(name, all().flat_map(Function::names)),
        };
        format!("unknown function `{name}`{hint}").into()
    })
}

/// What a parameter's name asks of a declared type. Text may stand for a number or a time.
fn accepts(parameter: &str) -> (&'static str, fn(&Type) -> bool) {
    match parameter {
        "x" | "y" | "base" | "epoch" => ("a number", |ty| ty.is_number() || ty.is_text()),
        "n" | "start" | "end" | "length" | "index" | "digits" | "group" | "seed" | "precision" => {
            ("an integer", |ty| ty.is_integer() || ty.is_text() || matches!(ty, Type::Decimal(..)))
        }
        "t" | "from" | "to" => ("a date or time; TO_TIMESTAMP_LTZ(x, precision) makes one from a number", |ty| {
            ty.is_temporal() || ty.is_text()
        }),
        "array" | "keys" | "values" => ("an array", |ty| matches!(ty, Type::Array(_))),
        "map" => ("a map", |ty| matches!(ty, Type::Map(..))),
        "condition" | "ascending" | "nulls_first" => ("a boolean", |ty| *ty == Type::Boolean),
        "value" | "otherwise" => ("a value", |_| true),
        _ => ("text", |ty| !ty.is_composite()),
    }
}

impl Function {
    /// The names, the parameters, and the result's type.
    fn parts(&self) -> (&'static str, &'static str, &'static str) {
        let (names, rest) = self.0.split(';').next().and_then(|call| call.split_once('(')).unwrap_or_default();
        let (parameters, result) = rest.split_once(')').unwrap_or_default();
        (names, parameters, result.trim())
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.parts().0.split('|')
    }

    fn usage(&self) -> String {
        let plain = || format!("{}({})", self.names().next().unwrap_or_default(), self.parts().1);
        self.0.split_once("; ").map_or_else(plain, |(_, syntax)| syntax.into())
    }

    pub fn bind(&self, arguments: Vec<Typed>) -> Built {
        let (_, parameters, result) = self.parts();
        let split =
            |list: &'static str| list.split([',', '[', ']', ' ']).filter(|name| !name.is_empty() && *name != "...");
        let (names, required) =
            (split(parameters).collect::<Vec<_>>(), parameters.split('[').next().map_or(0, |list| split(list).count()));
        if arguments.len() < required || arguments.len() > names.len() && !parameters.contains("...") {
            return Err(format!("wrong number of arguments; write {}", self.usage()).into());
        }
        let name = self.names().next().unwrap_or_default();
        let checked = arguments.into_iter().enumerate().map(|(index, argument)| {
            let (wanted, is_accepted) = accepts(names[index.min(names.len() - 1)]);
            argument.expect(wanted, is_accepted)
        });
        let built = checked.collect::<Result<Vec<_>, _>>().and_then(|arguments| match self.2 {
            Body::Plain(apply) => Ok(Typed::call(arguments, parse_type(result)?, apply)),
            Body::WithNulls(apply) => Ok(Typed::call_with_nulls(arguments, parse_type(result)?, apply)),
            Body::Volatile(apply) => {
                Ok(Typed { volatile: Some(name), ..Typed::call(arguments, parse_type(result)?, apply) })
            }
            Body::Build(build) => build(arguments),
        });
        built.map_err(|error| CompileError { message: format!("{name}: {error}"), ..error })
    }
}

/// The tables of `docs/functions.md`.
#[cfg(test)]
pub fn reference() -> String {
    let mut page = String::new();
    for (title, tables) in GROUPS {
        page += &format!("\n## {title}\n\n| function | gives |\n|---|---|\n");
        for function in tables.iter().copied().flatten() {
            let aliases: Vec<_> = function.names().skip(1).map(|name| format!("`{name}`")).collect();
            let also = if aliases.is_empty() { String::new() } else { format!(" Also {}.", aliases.join(", ")) };
            page += &format!("| `{}` | {}{also} |\n", function.usage().replace('|', r"\|"), function.1);
        }
    }
    page
}

type Compile<T> = Box<dyn Fn(&str) -> Result<T, String> + Send + Sync>;

/// A pattern or path, compiled once if it is a literal, and otherwise whenever it changes.
enum Prepared<T> {
    Fixed(T),
    Varying(Compile<T>, Mutex<Option<(String, Arc<T>)>>),
}

impl<T> Prepared<T> {
    fn new(
        argument: &Typed,
        compile: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        match argument.literal_text() {
            Some(literal) => compile(literal).map(Self::Fixed),
            None => Ok(Self::Varying(Box::new(compile), Mutex::default())),
        }
    }

    fn fixed(&self) -> Option<&T> {
        if let Self::Fixed(compiled) = self { Some(compiled) } else { None }
    }

    #[inline]
    fn with<'a>(&self, argument: &Value<'a>, cx: Context<'a>, apply: impl FnOnce(&T) -> Computed<'a>) -> Computed<'a> {
        let (compile, latest) = match self {
            Self::Fixed(compiled) => return apply(compiled),
            Self::Varying(compile, latest) => (compile, latest),
        };
        let text = argument.text(cx)?;
        let kept = latest.lock().ok().and_then(|latest| latest.clone()).filter(|(source, _)| source == text);
        let (source, compiled) = match kept {
            Some(kept) => kept,
            None => (text.into(), Arc::new(compile(text).map_err(Fault::new)?)),
        };
        let _ = latest.lock().map(|mut latest| *latest = Some((source, Arc::clone(&compiled))));
        apply(&compiled)
    }
}

fn text_or_null(text: Option<&str>) -> Value<'_> {
    text.map_or(Value::Null, Value::Text)
}

fn owned<'a>(text: &str, cx: Context<'a>) -> Computed<'a> {
    super::node::check_length(text.len())?;
    Ok(Value::Text(cx.arena.alloc_str(text)))
}

fn array<'a>(items: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    Ok(Value::Array(cx.arena.alloc_slice_copy(items)))
}

fn optional_integer(argument: Option<&Value<'_>>, default: i64) -> Result<i64, Fault> {
    argument.map_or(Ok(default), Value::integer)
}
