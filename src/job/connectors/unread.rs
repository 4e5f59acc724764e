//! A source that will not be read. Whoever only asks for counts needs none of its addresses, logins or schema files.

use crate::job::options::Options;
use crate::runtime::error::Result;

/// They name the job, or decide what a field's name refers to.
const KEPT: &[&str] =
    &["connector", "properties.group.id", "group", "key.fields", "key.fields-prefix", "value.fields-include"];

/// Options for a source whose records have the same fields, and which leads nowhere.
pub fn stand_in(options: &Options) -> Result<Options> {
    let mut added = match options.text("connector")?.unwrap_or_default().trim().to_lowercase().as_str() {
        "kafka" => vec![("topic", "unread"), ("properties.bootstrap.servers", "unread.invalid:9092")],
        "redis-stream" => vec![("stream", "unread"), ("host", "unread.invalid"), ("payload-field", "unread")],
        "redis-keys" => vec![("host", "unread.invalid")],
        "filesystem" => vec![("path", "unread")],
        _ => return Ok(options.clone()),
    };
    // Only the formats of changes give a record `$` fields of their own.
    let format = options.text("format")?.or(options.text("value.format")?).unwrap_or_default().to_lowercase();
    let changes = ["debezium-json", "canal-json", "maxwell-json"].into_iter();
    added
        .extend(changes.filter(|name| format.split('-').next() == name.split('-').next()).map(|name| ("format", name)));
    added.extend(options.node("key.format").map(|_| ("key.format", "json")));
    let mut kept = options.clone();
    kept.retain(|key| KEPT.contains(&key));
    kept.with(&options.at, added)
}
