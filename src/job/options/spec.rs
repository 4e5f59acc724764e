//! Describes options, for checking their names, for editors and for the reference.

use super::Options;
use crate::runtime::error::Result;

/// A struct of options, as [`super::options!`] makes it.
pub trait Group: Sized {
    fn specs() -> Vec<Spec>;

    /// It passes over options that are not its own.
    fn read(options: &mut Options) -> Result<Self>;

    /// Refuses options that are not its own.
    fn read_all(options: &mut Options) -> Result<Self> {
        options.check(&Self::specs())?;
        Self::read(options)
    }
}

#[derive(Debug, Clone)]
pub struct Spec {
    pub name: String,
    pub kind: Kind,
    pub about: &'static str,
    pub default: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Text,
    Flag,
    Number,
    List,
    Choice(Vec<&'static str>),
    /// Any key that goes on from the name.
    Prefix,
    /// A list or mapping that is not made of options.
    Tree,
    Group(fn() -> Vec<Spec>),
}

impl Spec {
    pub fn matches(&self, key: &str) -> bool {
        let goes_on = || key.strip_prefix(&self.name).is_some_and(|rest| rest.starts_with('.'));
        key == self.name || matches!(self.kind, Kind::Prefix) && goes_on()
    }

    /// Of a group: its own options, by their full names.
    pub fn members(&self) -> Option<Vec<Spec>> {
        let Kind::Group(specs) = self.kind else { return None };
        let full_name = |name: &str| format!("{}.{name}", self.name).trim_matches('.').to_owned();
        Some(specs().into_iter().map(|spec| Spec { name: full_name(&spec.name), ..spec }).collect())
    }
}

/// With each group replaced by its members.
pub fn flat(specs: &[Spec]) -> Vec<Spec> {
    specs.iter().flat_map(|spec| spec.members().map_or_else(|| vec![spec.clone()], |members| flat(&members))).collect()
}
