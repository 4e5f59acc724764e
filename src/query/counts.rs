//! Puts a question to one job's counters, for the commands and for `serve`.

use jiff::Timestamp;

use super::{Allowance, Answer, AskedCounter, CountReader, Holding, Question, Selector, Subject};
use crate::clients::redis::{Client, Link};
use crate::coverage::{self, Coverage};
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::store::catalog::{Declared, Definition, Lookup};
use crate::store::layout::NamedCounter;

pub struct Counts {
    pub definition: Definition,
    /// What the keys of its `key` counters start with.
    pub key_patterns: Vec<String>,
    client: Client,
}

/// The counter as Redis has it, and what it lacks. `name` may be an earlier version, such as `visitors@1`.
pub async fn stored_counter(
    link: &Link,
    job: &str,
    declared: &Declared,
    name: &str,
) -> Result<(NamedCounter, Coverage)> {
    let counter = declared.layout.clone().expect("a named counter").at_version(name);
    let lookup = Lookup::read(link, job, &counter.name).await?;
    Ok(coverage::of_named(&lookup, job, declared, counter, now()))
}

impl Counts {
    pub fn new(definition: Definition, key_patterns: Vec<String>, client: Client) -> Self {
        Self { definition, key_patterns, client }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.definition.names()
    }

    async fn coverage_of_key_counters(&self, link: &Link) -> Result<Coverage> {
        let mut lookups = Vec::new();
        for declared in self.definition.counters.iter().filter(|declared| declared.layout.is_none()) {
            lookups.push(Lookup::read(link, &self.definition.job, &declared.id).await?);
        }
        Ok(coverage::of_key_counters(&lookups, now()))
    }

    pub fn has(&self, selector: &Selector) -> bool {
        self.definition.named(&selector.name).is_some()
    }

    /// Whether the pattern can match only keys that start as the job's own do.
    pub fn owns(&self, pattern: &str) -> bool {
        let is_within = |own: &String| match own.strip_suffix('*') {
            Some(stem) => !stem.is_empty() && pattern.starts_with(stem),
            None => own == pattern,
        };
        self.key_patterns.iter().any(is_within)
    }

    pub async fn reader<'a>(&self, allowance: &'a Allowance) -> Result<CountReader<'a>> {
        Ok(CountReader { link: self.client.link().await?, allowance, now: Timestamp::now() })
    }

    fn declared(&self, selector: &Selector) -> Result<&Declared> {
        self.definition.named(&selector.name).ok_or_else(|| self.definition.unknown(&selector.name))
    }

    pub async fn source(&self, reader: &CountReader<'_>, selector: &Selector) -> Result<AskedCounter> {
        let (counter, coverage) =
            stored_counter(&reader.link, &self.definition.job, self.declared(selector)?, &selector.name).await?;
        Ok(AskedCounter { counter, coverage, selector: selector.clone() })
    }

    pub async fn answer(&self, question: &Question, allowance: &Allowance) -> Result<Answer> {
        let Question { subject, scope } = question;
        // A misspelt name is reported even where Redis is away.
        subject.selectors().into_iter().try_for_each(|selector| self.declared(selector).map(drop))?;
        let reader = self.reader(allowance).await?;
        match subject {
            Subject::Count(selector) => reader.count(&self.source(&reader, selector).await?, scope).await,
            Subject::Retention(selector) => reader.retention(&self.source(&reader, selector).await?, scope).await,
            Subject::Overlap(first, second) => {
                let sources = [&self.source(&reader, first).await?, &self.source(&reader, second).await?];
                let mut answer = reader.overlap(sources, scope).await?;
                if !self.declared(first)?.meaning.shares_element(&self.declared(second)?.meaning) {
                    answer.note("the two have different `element`s, so only those with equal text are in both".into());
                }
                Ok(answer)
            }
            Subject::Patterns { patterns, union } => {
                let coverage = match patterns.iter().all(|pattern| self.owns(pattern)) {
                    true => self.coverage_of_key_counters(&reader.link).await?,
                    false => Coverage::default(),
                };
                let has_sets = self.definition.counters.iter().any(|declared| declared.meaning.is_exact);
                let holding = if has_sets { Holding::Either } else { Holding::Sketches };
                reader.patterns((patterns, *union), holding, &coverage, scope).await
            }
        }
    }
}
