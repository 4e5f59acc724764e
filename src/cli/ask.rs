//! Puts a question to one job's counters, for the commands and for `serve`.

use jiff::Timestamp;

use crate::catalog::{self, Declared, Definition};
use crate::clients::redis::Client;
use crate::counts::{Allowance, Answer, Coverage, Holding, Question, Reader, Selector, Source, Subject, base_of};
use crate::plan::Plan;
use crate::runtime::error::{Error, Result};
use crate::runtime::suggest::did_you_mean;
use crate::runtime::telemetry::Metrics;

/// For one command's answer.
pub const MAX_BYTES: usize = 2 << 30;

pub struct Counts {
    pub definition: Definition,
    /// What the keys of its `key` counters start with.
    pub key_patterns: Vec<String>,
    client: Client,
}

pub fn client(plan: &Plan) -> Result<Client> {
    let endpoint =
        plan.counters_redis().ok_or_else(|| Error::job("the job has no redis-hyperloglog sink, and so no counts"))?;
    Ok(Client::new(endpoint, &Metrics::new(&plan.name)))
}

/// The named counter of which `name` is any version.
pub fn named<'d>(definition: &'d Definition, name: &str) -> Option<&'d Declared> {
    let is_it = |declared: &&Declared| declared.layout.as_ref().is_some_and(|layout| layout.base() == base_of(name));
    definition.counters.iter().find(is_it)
}

fn names(definition: &Definition) -> impl Iterator<Item = &str> {
    definition.counters.iter().filter_map(|declared| Some(declared.layout.as_ref()?.base()))
}

pub fn unknown(definition: &Definition, name: &str) -> Error {
    Error::job(format!("no counter is named `{name}`{}", did_you_mean(name, names(definition))))
}

impl Counts {
    pub fn of(plan: &Plan) -> Result<Self> {
        Ok(Self {
            client: client(plan)?,
            definition: Definition::of(plan, 0),
            key_patterns: plan.logical.key_patterns(),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        names(&self.definition)
    }

    pub fn has(&self, selector: &Selector) -> bool {
        named(&self.definition, &selector.name).is_some()
    }

    /// Whether the pattern can match only keys that start as the job's own do.
    pub fn owns(&self, pattern: &str) -> bool {
        let is_within = |own: &String| match own.strip_suffix('*') {
            Some(stem) => !stem.is_empty() && pattern.starts_with(stem),
            None => own == pattern,
        };
        self.key_patterns.iter().any(is_within)
    }

    pub async fn reader<'a>(&self, allowance: &'a Allowance) -> Result<Reader<'a>> {
        Ok(Reader { link: self.client.link().await?, allowance, now: Timestamp::now() })
    }

    fn declared(&self, selector: &Selector) -> Result<&Declared> {
        named(&self.definition, &selector.name).ok_or_else(|| unknown(&self.definition, &selector.name))
    }

    pub async fn source(&self, reader: &Reader<'_>, selector: &Selector) -> Result<Source> {
        let (counter, coverage) =
            catalog::of_named(&reader.link, &self.definition, self.declared(selector)?, &selector.name).await?;
        Ok(Source { counter, coverage, selector: selector.clone() })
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
                    true => catalog::of_key_counters(&reader.link, &self.definition).await?,
                    false => Coverage::default(),
                };
                let has_sets = self.definition.counters.iter().any(|declared| declared.meaning.is_exact);
                let holding = if has_sets { Holding::Either } else { Holding::Sketches };
                reader.patterns((patterns, *union), holding, &coverage, scope).await
            }
        }
    }
}
