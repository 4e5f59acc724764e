//! The sink's `counters`.

use super::pipeline::{expression, value_or_text};
use crate::error::Result;
use crate::job::connectors::{SinkConfig, SinkKind, read_ttl};
use crate::job::options::{Kind, Options, Spec};
use crate::job::planner::{Counter, Planner, Stream};
use crate::job::text::Node;

pub const OPTIONS: &[Spec] = &[
    Spec("key", Kind::Text, "An expression for the Redis key."),
    Spec("element", Kind::Text, "An expression for what is counted."),
    Spec("where", Kind::Text, "Counts only the records for which this is TRUE."),
    Spec("ttl", Kind::Duration, "How long a key lives, such as 90d."),
];

pub fn add(planner: &mut Planner, stream: &Stream, sink: &SinkConfig, options: &Options) -> Result<()> {
    let counters =
        options.node("counters").map_or(Ok(&[][..]), |list| list.list("a list of counters, each after a `-`"))?;
    let (SinkKind::Counters { key_field, ttl, .. }, false) = (&sink.kind, counters.is_empty()) else {
        return planner.write(stream, sink);
    };
    if key_field.is_some() {
        return Err(options.error("redis-key-field", "set this or `counters`, not both"));
    }
    for counter in counters {
        let mut options = Options::flatten(counter, "a counter, with `key` and `element`", &|_| true)?;
        options.prefix = "counter.".into();
        options.check(&[OPTIONS])?;
        let given = |key: &str| options.node(key).filter(|node| !matches!(node, Node::Null(_)));
        let required = |key: &str| given(key).ok_or_else(|| options.missing(key));
        let counter = Counter {
            key: value_or_text(planner, &stream.scope, required("key")?)?,
            element: expression(planner, &stream.scope, required("element")?)?,
            condition: given("where").map(|condition| expression(planner, &stream.scope, condition)).transpose()?,
            ttl: read_ttl(&options)?.or(*ttl),
        };
        planner.count(stream, counter, sink)?;
    }
    Ok(())
}
