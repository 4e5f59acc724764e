//! Options as flat dotted keys, each with the place where it was given.

mod key;
mod layers;
mod spec;

pub(crate) use key::options;
pub use key::*;
pub use layers::{KeyAndValue, overrides};
pub use spec::{Group, Kind, Spec, flat};

use super::text::{Location, Node, Text, unknown};
use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;

#[derive(Debug, Clone)]
pub struct Options {
    /// What the keys here start with in full, such as `source.`.
    pub prefix: String,
    pub at: Location,
    entries: Vec<(Text, Node)>,
}

impl Options {
    pub fn new(at: &Location, entries: Vec<(Text, Node)>) -> Result<Self> {
        let mut seen = std::collections::HashMap::new();
        for (key, _) in &entries {
            if let Some(first) = seen.insert(&key.raw, &key.at) {
                return Err(key.at.error(format_args!("`{}` is set twice; it is also at {first}", key.raw)));
            }
        }
        Ok(Self { prefix: String::new(), at: at.clone(), entries })
    }

    /// Nested mappings become dotted keys, but for those that `is_tree`.
    pub fn flatten(node: &Node, wanted: &str, is_tree: &dyn Fn(&str) -> bool) -> Result<Self> {
        fn walk(prefix: &str, entries: &[(Text, Node)], is_tree: &dyn Fn(&str) -> bool, out: &mut Vec<(Text, Node)>) {
            for (key, value) in entries {
                let key = Text { raw: canonical(&format!("{prefix}{}", key.raw)), ..key.clone() };
                match value {
                    Node::Map(_, inner) if !is_tree(&key.raw) && key.raw.len() < 256 => {
                        walk(&format!("{}.", key.raw), inner, is_tree, out);
                    }
                    _ => out.push((key, value.clone())),
                }
            }
        }
        let mut entries = Vec::new();
        walk("", node.entries(wanted)?, is_tree, &mut entries);
        Self::new(node.at(), entries)
    }

    /// Options that pfpipe gives itself.
    pub fn of<'t>(at: &Location, pairs: impl IntoIterator<Item = (&'t str, &'t str)>) -> Self {
        let entry = |(key, value)| (Text::exact(key, at), Node::Scalar(Text::exact(value, at)));
        Self { prefix: String::new(), at: at.clone(), entries: pairs.into_iter().map(entry).collect() }
    }

    /// Later ones win over earlier.
    pub fn overridden(mut self, overrides: &[KeyAndValue]) -> Result<Self> {
        self.entries = layers::merge(&[&self.entries, overrides]).map_err(|error| self.at.error(error))?;
        Ok(self)
    }

    /// With these in place of its own.
    pub fn with<'t>(self, at: &Location, pairs: impl IntoIterator<Item = (&'t str, &'t str)>) -> Result<Self> {
        self.overridden(&Self::of(at, pairs).entries)
    }

    /// A copy of the options under `name`.
    pub fn under(&self, name: &str) -> Self {
        self.clone().take_prefixed(&format!("{name}."))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Takes out the options under `name`.
    pub fn take_section(&mut self, name: &str) -> Result<Self> {
        if let Some(node) = self.entries.extract_if(.., |(key, _)| key.raw == name).next().map(|(_, node)| node) {
            node.entries(&format!("options under `{name}`"))?;
        }
        Ok(self.take_prefixed(&format!("{name}.")))
    }

    pub fn take_prefixed(&mut self, prefix: &str) -> Self {
        let mut entries: Vec<_> = self.entries.extract_if(.., |(key, _)| key.raw.starts_with(prefix)).collect();
        entries.iter_mut().for_each(|(key, _)| key.raw.replace_range(..prefix.len(), ""));
        let at = entries.first().map_or(&self.at, |(key, _)| &key.at).clone();
        Self { prefix: format!("{}{prefix}", self.prefix), at, entries }
    }

    pub fn rename(&mut self, rename: impl Fn(&str) -> Option<String>) {
        for (key, _) in &mut self.entries {
            key.raw = rename(&key.raw).unwrap_or_else(|| std::mem::take(&mut key.raw));
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.entries.retain(|(key, _)| is_kept(&key.raw));
    }

    /// Where a variable or `--set` gives `key`, the options in the layers below that it replaces are forgotten.
    pub fn displace(&mut self, key: &str, replaces: impl Fn(&str) -> bool) {
        if self.node(key).is_some() {
            let layer = self.location(key).layer();
            self.entries.retain(|(other, _)| other.at.layer() >= layer || !replaces(&other.raw));
        }
    }

    pub fn check(&self, specs: &[Spec]) -> Result<()> {
        let specs = flat(specs);
        let is_unknown = |(key, _): &&KeyAndValue| !specs.iter().any(|spec| spec.matches(&key.raw));
        let Some((key, _)) = self.entries.iter().find(is_unknown) else { return Ok(()) };
        let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
        // A misspelt section, such as `sorce`, is nearer to a name than any of its options is.
        let section = key.raw.split('.').next().filter(|first| {
            crate::runtime::suggest::nearest(first, names.iter().copied())
                .is_some_and(|near| !near.contains('.') && near != *first)
        });
        let name = Text { raw: section.unwrap_or(&key.raw).into(), ..key.clone() };
        let what =
            if self.prefix.is_empty() { "key".into() } else { format!("{} option", self.prefix.trim_end_matches('.')) };
        Err(unknown(&what, &name, names))
    }

    pub fn has_any_of(&self, specs: &[Spec]) -> bool {
        flat(specs).iter().any(|spec| self.keys().any(|key| spec.matches(key)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(key, _)| key.raw.as_str())
    }

    pub fn node(&self, key: &str) -> Option<&Node> {
        self.entries.iter().rfind(|(name, _)| name.raw == key).map(|(_, node)| node)
    }

    /// None where it is null.
    pub fn given(&self, key: &str) -> Option<&Node> {
        self.node(key).filter(|node| !matches!(node, Node::Null(_)))
    }

    pub fn node_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.entries.iter_mut().rfind(|(name, _)| name.raw == key).map(|(_, node)| node)
    }

    pub fn location(&self, key: &str) -> &Location {
        self.entries.iter().rfind(|(name, _)| name.raw == key).map_or(&self.at, |(name, _)| &name.at)
    }

    pub fn error(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        self.location(key).error(format_args!("`{}{key}`: {problem}", self.prefix))
    }

    pub fn missing(&self, key: &str) -> Error {
        self.at.error(format_args!("`{}{key}` is required", self.prefix))
    }

    /// As typed, for an expression.
    pub fn raw(&self, key: &str) -> Result<Option<&Text>> {
        match self.node(key) {
            None | Some(Node::Null(_)) => Ok(None),
            Some(node) => node.scalar(&format!("a single value for `{key}`")).map(Some),
        }
    }

    /// Empty text is a value here.
    pub fn text_or_empty(&self, key: &str) -> Result<Option<String>> {
        self.raw(key)?.map(Text::filled).transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        Ok(self.text_or_empty(key)?.filter(|text| !text.is_empty()))
    }

    /// A `${file:}` in it is read again for each use.
    pub fn secret(&self, key: &str) -> Result<Option<Secret>> {
        let (Some(value), Some(text)) = (self.text(key)?, self.raw(key)?.cloned()) else { return Ok(None) };
        Ok(Some(if text.raw.contains("${file:") { Secret::new(move || text.filled()) } else { Secret::fixed(value) }))
    }

    pub fn parse<T, Problem: std::fmt::Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Result<Option<T>> {
        self.text(key)?.map(|text| parse(&text).map_err(|problem| self.error(key, problem))).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parse(key, |text| match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("expected true or false"),
        })
    }

    /// A list, or one text with any of `separators` in it.
    pub fn list(&self, key: &str, separators: &[char]) -> Result<Vec<String>> {
        let items = match self.node(key) {
            Some(Node::List(_, items)) => {
                items.iter().map(|item| item.scalar("a name")?.filled()).collect::<Result<_>>()?
            }
            _ => self
                .text(key)?
                .iter()
                .flat_map(|text| text.split(separators))
                .map(|item| item.trim().to_owned())
                .collect::<Vec<_>>(),
        };
        Ok(items.into_iter().filter(|item| !item.is_empty()).collect())
    }
}

/// Flink's sink options start with `sink.`, which a YAML job need not repeat.
pub fn canonical(key: &str) -> String {
    key.strip_prefix("sink.sink.").map_or_else(|| key.to_owned(), |rest| format!("sink.{rest}"))
}
