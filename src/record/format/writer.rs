//! The schema that wrote a message, as a Schema Registry has it, and the fields that its rules encrypt.

use regex::Regex;
use serde_json::Value as Json;

use crate::record::value::Fault;

pub struct Writer {
    /// The registry's `schemaType`.
    pub kind: String,
    pub text: String,
    /// Each with the name that refers to it, and after those that it refers to itself.
    pub references: Vec<(String, String)>,
    pub encryption: Encryption,
}

impl Writer {
    pub fn check_kind(&self, kind: &str) -> Result<(), Fault> {
        if self.kind != kind {
            return Err(Fault::new(format!("it is a schema for {}, not {kind}; check `format`", self.kind)));
        }
        Ok(())
    }
}

/// Each message has other bytes for the same value, so to count them would count messages.
#[derive(Default)]
pub struct Encryption {
    /// The tags of each `ENCRYPT` rule. One with none covers every field.
    rules: Vec<Vec<String>>,
    /// The tags that the registry keeps beside the schema, with the full names that they are for.
    tagged: Vec<(Regex, Vec<String>)>,
}

pub fn texts(list: &Json) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| item.as_str().map(Into::into)).collect()
}

impl Encryption {
    /// From the registry's answer.
    pub fn read(answer: &Json) -> Result<Self, Fault> {
        let rules = |phase: &str| {
            let all = answer["ruleSet"][phase].as_array().into_iter().flatten();
            all.filter(|rule| {
                rule["disabled"] != true && rule["type"].as_str().is_some_and(|ty| ty.starts_with("ENCRYPT"))
            })
        };
        if rules("encodingRules").next().is_some() {
            return Err(Fault::new("an ENCRYPT_PAYLOAD rule encrypts its messages, and pfpipe does not decrypt"));
        }
        let tagged = answer["metadata"]["tags"].as_object().into_iter().flatten().filter_map(|(names, tags)| {
            let pattern = regex::escape(names).replace(r"\*\*", ".*").replace(r"\*", "[^.]*").replace(r"\?", "[^.]");
            Some((Regex::new(&format!("^{pattern}$")).ok()?, texts(tags)))
        });
        Ok(Self { rules: rules("domainRules").map(|rule| texts(&rule["tags"])).collect(), tagged: tagged.collect() })
    }

    /// Why a field of text or bytes can't be read, if a rule covers it.
    pub fn covers(&self, full_name: &str, own_tags: &[String]) -> Option<String> {
        let tagged = self.tagged.iter().filter(|(names, _)| names.is_match(full_name)).flat_map(|(_, tags)| tags);
        let tags: Vec<_> = tagged.chain(own_tags).collect();
        self.rules.iter().any(|rule| rule.is_empty() || rule.iter().any(|tag| tags.contains(&tag))).then(|| {
            format!(
                "the field `{full_name}` is encrypted by an ENCRYPT rule, and pfpipe does not decrypt; count a field \
                 that is not, such as a hash of the id"
            )
        })
    }
}
