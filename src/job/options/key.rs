//! Declares options. [`options!`] makes a struct of them, and its parsing, defaults, editor schema and reference.

use std::fmt::Display;
use std::ops::{Deref, RangeInclusive};
use std::str::FromStr;
use std::time::Duration;

use super::{Group, Kind, Options, Spec};
use crate::job::text::{Location, Node, Text};
use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;
use crate::runtime::suggest::did_you_mean;
use crate::runtime::units::{parse_duration, parse_size};

/// Each field has its sentence for the reference, its type, and its [`Key`], which may refer to those above it.
macro_rules! options {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident { $($(#[doc = $about:literal])* $field:ident: $ty:ty = $key:expr,)* }
    )*) => {$(
        $(#[$attribute])*
        #[allow(dead_code, reason = "some options are accepted only for Flink's sake")]
        $visibility struct $name { $($(#[doc = $about])* pub $field: $crate::job::options::Setting<$ty>,)* }

        impl $crate::job::options::Group for $name {
            fn specs() -> Vec<$crate::job::options::Spec> {
                $(let $field: $crate::job::options::Key<$ty> = $key;)*
                vec![$($field.spec(concat!($($about),*)),)*]
            }

            fn read(options: &mut $crate::job::options::Options) -> $crate::runtime::error::Result<Self> {
                $(let $field: $crate::job::options::Key<$ty> = $key;)*
                $($field.displace(options);)*
                Ok(Self { $($field: $field.read(options)?,)* })
            }
        }
    )*};
}
pub(crate) use options;

/// An option's value, and where it was given.
#[derive(Clone)]
pub struct Setting<T> {
    pub value: T,
    /// In full, such as `sink.port`.
    name: String,
    pub at: Location,
    is_given: bool,
}

impl<T> Deref for Setting<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Setting<T> {
    pub fn is_given(&self) -> bool {
        self.is_given
    }

    pub fn error(&self, problem: impl Display) -> Error {
        self.at.error(format_args!("`{}`: {problem}", self.name))
    }

    /// An error where it is given.
    pub fn refuse(&self, problem: &str) -> Result<()> {
        if self.is_given { Err(self.error(problem)) } else { Ok(()) }
    }

    pub fn missing(&self) -> Error {
        self.at.error(format_args!("`{}` is required", self.name))
    }
}

impl<T> Setting<Option<T>> {
    pub fn required(&self) -> Result<&T> {
        self.value.as_ref().ok_or_else(|| self.missing())
    }
}

/// None where the option is not given.
type Read<T> = Box<dyn Fn(&mut Options, &str) -> Result<Option<T>>>;

/// How an option is named and read. With neither [`Key::or`] nor [`Key::optional`], it is required.
pub struct Key<T> {
    pub name: &'static str,
    kind: Kind,
    default: Option<&'static str>,
    /// Each option that, given by `--set` or a variable, makes pfpipe forget the other one in the file.
    displaces: Vec<(&'static str, &'static str)>,
    read: Read<T>,
}

impl<T: 'static> Key<T> {
    pub fn new(
        name: &'static str,
        kind: Kind,
        read: impl Fn(&mut Options, &str) -> Result<Option<T>> + 'static,
    ) -> Self {
        Self { name, kind, default: None, displaces: Vec::new(), read: Box::new(read) }
    }

    /// The default, as a user would write it.
    pub fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub fn optional(self) -> Key<Option<T>> {
        self.then(|read| read.map(Some))
    }

    /// For an option that only some jobs use. The others need not have the variables in it.
    pub fn deferred(self) -> Key<Result<Option<T>>> {
        self.then(|read| Ok(Some(read)))
    }

    pub fn replacing(mut self, others: &[&'static str]) -> Self {
        self.displaces.extend(others.iter().map(|other| (self.name, *other)));
        self
    }

    pub fn instead_of(mut self, other: &'static str) -> Self {
        self.displaces.extend([(self.name, other), (other, self.name)]);
        self
    }

    fn then<U>(self, change: fn(Result<Option<T>>) -> Result<Option<U>>) -> Key<U>
    where
        U: 'static,
    {
        let Self { name, kind, default, displaces, read } = self;
        Key { name, kind, default, displaces, read: Box::new(move |options, key| change(read(options, key))) }
    }

    pub fn spec(self, about: &'static str) -> Spec {
        Spec { name: self.name.into(), kind: self.kind, about: about.trim(), default: self.default }
    }

    pub fn displace(&self, options: &mut Options) {
        for (winner, loser) in &self.displaces {
            options.displace(winner, |key| key == *loser);
        }
    }

    pub fn read(&self, options: &mut Options) -> Result<Setting<T>> {
        let value = match ((self.read)(options, self.name)?, self.default) {
            (None, Some(default)) => (self.read)(&mut Options::of(&options.at, [(self.name, default)]), self.name)?,
            (given, _) => given,
        };
        Ok(Setting {
            value: value.ok_or_else(|| options.missing(self.name))?,
            name: format!("{}{}", options.prefix, self.name),
            at: options.location(self.name).clone(),
            is_given: options.given(self.name).is_some() && !matches!(options.text(self.name), Ok(None)),
        })
    }
}

pub fn parsed<T: 'static, Problem: Display + 'static>(
    name: &'static str,
    parse: impl Fn(&str) -> Result<T, Problem> + 'static,
) -> Key<T> {
    Key::new(name, Kind::Text, move |options, key| options.parse(key, &parse))
}

/// Empty text is no value.
pub fn text(name: &'static str) -> Key<String> {
    Key::new(name, Kind::Text, |options, key| options.text(key))
}

pub fn text_or_empty(name: &'static str) -> Key<String> {
    Key::new(name, Kind::Text, |options, key| options.text_or_empty(key))
}

pub fn secret(name: &'static str) -> Key<Secret> {
    Key::new(name, Kind::Text, |options, key| options.secret(key))
}

/// As it was typed, for the planner to compile.
pub fn tree(name: &'static str, kind: Kind) -> Key<Node> {
    Key::new(name, kind, |options, key| Ok(options.given(key).cloned()))
}

/// One, or a list of them.
pub fn trees(name: &'static str) -> Key<Vec<Node>> {
    Key::new(name, Kind::List, |options, key| {
        Ok(Some(match options.given(key) {
            Some(Node::List(_, items)) => items.clone(),
            one => one.into_iter().cloned().collect(),
        }))
    })
}

pub fn raw(name: &'static str) -> Key<Text> {
    Key::new(name, Kind::Text, |options, key| Ok(options.raw(key)?.cloned()))
}

/// A list, or one text with any of `separators` in it.
pub fn list(name: &'static str, separators: &'static [char]) -> Key<Vec<String>> {
    Key::new(name, Kind::List, |options, key| options.list(key, separators).map(Some))
}

pub fn flag(name: &'static str) -> Key<bool> {
    Key::new(name, Kind::Flag, |options, key| options.flag(key))
}

pub fn number<T: FromStr + PartialOrd + Display + 'static>(name: &'static str, range: RangeInclusive<T>) -> Key<T> {
    let parse = move |text: &str| {
        let number = text.trim().replace('_', "").parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    };
    Key { kind: Kind::Number, ..parsed(name, parse) }
}

pub fn duration(name: &'static str) -> Key<Duration> {
    parsed(name, parse_duration)
}

/// A bare number is milliseconds, as in Flink's options and Redis's.
pub fn duration_or_millis(name: &'static str) -> Key<Duration> {
    parsed(name, |text| match text.trim().parse::<u64>() {
        Ok(number) => parse_duration(&format!("{number}ms")),
        Err(_) => parse_duration(text),
    })
}

pub fn size(name: &'static str) -> Key<usize> {
    parsed(name, parse_size)
}

/// Each word, in any letter case, stands for its value.
pub fn choice<T: Clone + 'static>(name: &'static str, choices: &'static [(&'static str, T)]) -> Key<T> {
    let words = || choices.iter().map(|(word, _)| *word);
    Key::new(name, Kind::Choice(words().collect()), move |options, key| {
        // A variable's value is not shown.
        let typed = options.raw(key)?.map_or("", |text| &text.raw);
        options.parse(key, |text| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
            let unknown = || format!("unknown value `{typed}`{}", did_you_mean(text, words()));
            chosen.map(|(_, value)| value.clone()).ok_or_else(unknown)
        })
    })
}

/// Accepted, and never looked at.
pub fn ignored(name: &'static str, kind: Kind) -> Key<()> {
    Key::new(name, kind, |_, _| Ok(Some(())))
}

/// Any options under the name, such as a Kafka client's properties.
pub fn section(name: &'static str) -> Key<Options> {
    Key::new(name, Kind::Prefix, |options, key| Ok(Some(options.under(key))))
}

/// Another struct's options, each after the name and a dot.
pub fn nested<G: Group + 'static>(name: &'static str) -> Key<G> {
    Key::new(name, Kind::Group(G::specs), |options, key| G::read(&mut options.under(key)).map(Some))
}

/// Another struct's options, as if they were this one's.
pub fn included<G: Group + 'static>() -> Key<G> {
    Key::new("", Kind::Group(G::specs), |options, _| G::read(options).map(Some))
}
