//! The options of the `redis-stream` and `redis-keys` sources.

use std::time::Duration;

use super::{bound, redis};
use crate::error::Result;
use crate::job::options::{Kind, Options, Spec};
use crate::source::keys::Keys;
use crate::source::stream::{Names, Streams};

pub const STREAM: &[Spec] = &[
    Spec("stream", Kind::List, "One stream, or a list."),
    Spec("stream-pattern", Kind::Text, "A Redis glob that matches streams."),
    Spec("group", Kind::Text, "The consumer group. Default: the job's name."),
    Spec("consumer", Kind::Text, "This process's name in the group. Default: a new one each time."),
    Spec("payload-field", Kind::Text, "The entry's field that holds a message in `format`."),
    Spec("claim-after", Kind::Duration, "When another consumer's pending entries are taken over. Default 30s."),
    Spec(
        "scan.discovery.interval",
        Kind::Duration,
        "How often to look for new streams and dead consumers. Default 5s.",
    ),
];

pub const KEYS: &[Spec] =
    &[Spec("pattern", Kind::Text, "A Redis glob. Default *."), Spec("keys-only", Kind::Flag, "Read only the names.")];

pub fn stream(options: &mut Options, name: &str) -> Result<Streams> {
    options.displace("stream", |key| key == "stream-pattern");
    options.displace("stream-pattern", |key| key == "stream");
    let listed = options.list("stream", &[';'])?;
    let names = match (listed.is_empty(), options.text("stream-pattern")?) {
        (false, None) => Names::Listed(listed),
        (true, Some(glob)) => Names::Pattern(glob),
        (true, None) => return Err(options.missing("stream")),
        (false, Some(_)) => return Err(options.error("stream-pattern", "set this or `stream`, not both")),
    };
    for mode in ["scan.startup.mode", "scan.bounded.mode"] {
        if options.text(mode)?.is_some_and(|mode| mode == "specific-offsets") {
            return Err(options.error(mode, "a stream has no offsets; use `timestamp`"));
        }
    }
    Ok(Streams {
        endpoint: redis::endpoint(options)?,
        names,
        group: options.text("group")?.unwrap_or_else(|| name.into()),
        consumer: options.text("consumer")?,
        start: bound(options, "startup")?,
        end: bound(options, "bounded")?,
        claim_after: options.duration_or_millis("claim-after")?.unwrap_or(Duration::from_secs(30)),
        discovery: options.duration("scan.discovery.interval")?.unwrap_or(Duration::from_secs(5)),
    })
}

pub fn keys(options: &mut Options) -> Result<Keys> {
    let (pattern, keys_only) =
        (options.text("pattern")?.unwrap_or("*".into()), options.flag("keys-only")? == Some(true));
    Ok(Keys { endpoint: redis::endpoint(options)?, pattern, keys_only })
}
