//! The options of `on-error.dead-letter`.

use std::sync::Arc;

use super::{SinkConfig, SourceConfig, Target, java_properties, kafka, redis};
use crate::error::Result;
use crate::job::OnError;
use crate::job::options::{Kind, Spec};
use crate::job::settings::Settings;
use crate::operator::count::check_reserved;
use crate::redis::Endpoint;
use crate::sink::dead_letters::DeadLetters;

const OPTIONS: &[Spec] = &[
    Spec("topic", Kind::Text, "A Kafka topic, by default on the source's brokers."),
    Spec("properties", Kind::Prefix, "For other brokers."),
    Spec("stream", Kind::Text, "A Redis stream, by default on the sink's Redis, else the source's."),
];

/// For what names no Redis of its own: the sink's, else the source's.
pub fn default_redis(source: &SourceConfig, sink: Option<&SinkConfig>) -> Option<Endpoint> {
    match sink.map(|sink| &sink.target) {
        Some(Target::Counters(sink)) => Some(sink.endpoint.clone()),
        _ => source.connector.redis().cloned(),
    }
}

pub fn dead_letters(
    settings: &Settings,
    source: &SourceConfig,
    sink: Option<&SinkConfig>,
) -> Result<Option<Arc<DeadLetters>>> {
    if settings.on_error != OnError::DeadLetter {
        return Ok(None);
    }
    let mut options = settings.dead_letter.clone();
    options.check(&[OPTIONS, redis::OPTIONS])?;
    let own_properties = options.take_prefixed("properties.");
    let topic = options.parse("topic", |name| kafka::check_topic(name).map(|()| name.to_owned()))?;
    // Two addresses may be one server, so only the name is compared.
    let (target, key, would_loop) = match (topic, options.text("stream")?) {
        (Some(topic), None) => {
            let own = own_properties
                .keys()
                .next()
                .map(|_| java_properties::translate(&own_properties, &mut Vec::new()))
                .transpose()?;
            let properties =
                own.or(source.connector.kafka().cloned()).ok_or_else(|| own_properties.missing("bootstrap.servers"))?;
            let would_loop = source.connector.kafka().is_some() && source.connector.reads(&topic);
            (DeadLetters::Topic(topic, properties), "topic", would_loop)
        }
        (None, Some(stream)) => {
            check_reserved(stream.as_bytes()).map_err(|fault| options.error("stream", fault))?;
            let endpoint = redis::own_endpoint(&mut options)?
                .or(default_redis(source, sink))
                .ok_or_else(|| options.missing("url"))?;
            let would_loop = source.connector.redis().is_some() && source.connector.reads(&stream);
            (DeadLetters::Stream(stream, endpoint.into()), "stream", would_loop)
        }
        _ => return Err(options.at.error("dead letters go to a `topic` or to a `stream`")),
    };
    if would_loop {
        return Err(options.error(key, "the job's own source reads that, so dead letters would come round again"));
    }
    Ok(Some(Arc::new(target)))
}
