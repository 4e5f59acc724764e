//! Lays `PFPIPE__` variables over a job file's options, and `--set` arguments over both.

use config::{Config, ConfigError, Environment, Map, Source, Value};

use super::canonical;
use crate::job::text::{Location, Node, Style, Text};
use crate::runtime::error::{Error, Result};

const VARIABLE_PREFIX: &str = "PFPIPE";
/// The names in these are the user's own, whose letter case and `_` a variable's name can't tell.
const NOT_BY_VARIABLE: [&str; 3] = ["schema.", "pipeline.", "tests."];

/// An option's key and value.
pub type KeyAndValue = (Text, Node);

/// The variables, and then each `KEY=VALUE` of `--set`. Variables after `own_prefix` are for this job alone.
pub fn overrides(arguments: &[String], own_prefix: &str) -> Result<Vec<KeyAndValue>> {
    let mut entries = [variables(VARIABLE_PREFIX)?, variables(&format!("{own_prefix}{VARIABLE_PREFIX}"))?].concat();
    for argument in arguments {
        let (key, value) =
            argument.split_once('=').ok_or_else(|| Error::job("--set takes KEY=VALUE, as in source.topic=clicks"))?;
        let at = Location::Override(key.into());
        let key = canonical(&key.trim().replace('[', ".").replace(']', ""));
        entries.push((Text::exact(key, &at), Node::Scalar(Text { raw: value.into(), at, style: Style::Plain })));
    }
    Ok(entries)
}

/// `PFPIPE__SINK__FLUSH_BUFFER__SIZE` sets `sink.flush-buffer.size`. Its value may be a password, so it stays as it is.
fn variables(prefix: &str) -> Result<Vec<KeyAndValue>> {
    let environment = Environment::with_prefix(prefix).separator("__").ignore_empty(true);
    let mut found: Vec<_> = environment.collect().map_err(|error| Error::job(error.to_string()))?.into_iter().collect();
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    let mut entries = Vec::new();
    for (key, value) in found {
        let at = Location::Variable(format!("{prefix}__{}", key.replace('.', "__").to_uppercase()).into());
        if NOT_BY_VARIABLE.iter().any(|start| key.starts_with(start)) {
            return Err(at.error("a variable's name can't spell a field's; use --set"));
        }
        let key = canonical(&key.replace('_', "-"));
        entries.push((Text::exact(key, &at), Node::Scalar(Text::exact(value.to_string(), &at))));
    }
    Ok(entries)
}

/// For each key, its entry in the last of the layers that has one.
pub fn merge(layers: &[&[KeyAndValue]]) -> Result<Vec<KeyAndValue>, ConfigError> {
    let (mut builder, mut entries) = (Config::builder(), Vec::new());
    for layer in layers {
        let numbered = (entries.len() as u64..).zip(*layer).map(|(number, (key, _))| (key.raw.clone(), number.into()));
        builder = builder.add_source(Layer(numbered.collect()));
        entries.extend(*layer);
    }
    let winners = builder.build()?.get_table("options")?;
    winners.into_values().map(|number| Ok(entries[number.into_uint()? as usize].clone())).collect()
}

/// It gives each entry by its number, since the crate's values have no line and would turn `007` into 7.
#[derive(Debug, Clone)]
struct Layer(Map<String, Value>);

impl Source for Layer {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        // Inside a table, dotted keys stay whole.
        Ok([("options".to_owned(), Value::from(self.0.clone()))].into_iter().collect())
    }
}
