//! A job's counters as the catalog sees them.

use super::meaning::{Meaning, StoredExpression};
use crate::runtime::error::Error;
use crate::runtime::hash::hash;
use crate::runtime::suggest::did_you_mean;
use crate::store::layout::{NamedCounter, Series, base_of};

/// The counters that go to one sink.
#[derive(Clone)]
pub struct Definition {
    /// Its group.
    pub job: String,
    pub digest: u32,
    pub input: u32,
    pub sink: usize,
    pub counters: Vec<Declared>,
}

#[derive(Clone)]
pub struct Declared {
    /// What a named counter's keys start with. Any other is known by its job and its key expression.
    pub id: String,
    /// For messages.
    pub label: String,
    pub layout: Option<NamedCounter>,
    pub meaning: Meaning,
    pub was: Vec<StoredExpression>,
    pub is_shared: bool,
    /// A digest of all that decides which records count, and in which bucket.
    pub selection: u32,
    /// A digest of each condition that a record must meet. `a AND b` is two.
    pub conditions: Vec<u64>,
}

impl Definition {
    /// The named counter of which `name` is any version.
    pub fn named(&self, name: &str) -> Option<&Declared> {
        let is_it =
            |declared: &&Declared| declared.layout.as_ref().is_some_and(|layout| layout.base() == base_of(name));
        self.counters.iter().find(is_it)
    }

    /// Of its named counters, with no version.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.counters.iter().filter_map(|declared| Some(declared.layout.as_ref()?.base()))
    }

    pub fn unknown(&self, name: &str) -> Error {
        Error::job(format!("no counter is named `{name}`{}", did_you_mean(name, self.names())))
    }

    pub fn feeds(&self) -> Vec<u32> {
        self.counters.iter().flat_map(Declared::feeds).collect()
    }
}

impl Declared {
    /// With its version, or without.
    pub fn is_called(&self, name: &str) -> bool {
        self.layout
            .as_ref()
            .is_some_and(|layout| layout.clone().at_version(name).name == self.id && layout.base() == base_of(name))
    }

    pub fn series(&self) -> Vec<Series> {
        self.layout.as_ref().map_or(vec![Series::ALL_TIME], NamedCounter::series)
    }

    pub fn feeds(&self) -> Vec<u32> {
        self.series().into_iter().map(|series| feed(&self.id, series, self.selection)).collect()
    }
}

/// A feed is one series of one counter, under one selection of records. It is what has, or lacks, a stretch of the source.
pub fn feed(counter: &str, series: Series, selection: u32) -> u32 {
    hash(format!("{counter} {} {selection}", series.name()).as_bytes()) as u32
}
