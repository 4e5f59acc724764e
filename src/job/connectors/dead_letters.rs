//! The options of `on-error.dead-letter`.

use std::sync::Arc;

use super::redis::RedisOptions;
use super::{SinkConfig, SourceConfig, Target, java_properties, kafka};
use crate::clients::redis::Endpoint;
use crate::engine::operator::count::check_reserved;
use crate::engine::sink::dead_letters::DeadLetters;
use crate::job::OnError;
use crate::job::options::{Group, Options, included, options, parsed, section, text};
use crate::job::settings::Settings;
use crate::runtime::error::Result;

options! {
    pub struct DeadLetterOptions {
        /// A Kafka topic, by default on the source's brokers.
        topic: Option<String> = parsed("topic", kafka::topic_name).optional(),
        /// For other brokers.
        properties: Options = section("properties"),
        /// A Redis stream, by default on the sink's Redis, else the source's.
        stream: Option<String> = text("stream").optional(),
        redis: RedisOptions = included(),
    }
}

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
    let DeadLetterOptions { topic, properties, stream, redis } = DeadLetterOptions::read_all(&mut options)?;
    // Two addresses may be one server, so only the name is compared.
    let (target, setting, would_loop) = match (topic.value.clone(), stream.value.clone()) {
        (Some(name), None) => {
            let properties = match source.connector.kafka() {
                Some(of_source) if properties.is_empty() => of_source.clone(),
                _ => java_properties::translate(&properties, &mut Vec::new())?,
            };
            let would_loop = source.connector.kafka().is_some() && source.connector.reads(&name);
            (DeadLetters::Topic(name, properties), topic, would_loop)
        }
        (None, Some(name)) => {
            check_reserved(name.as_bytes()).map_err(|fault| stream.error(fault))?;
            let would_loop = source.connector.redis().is_some() && source.connector.reads(&name);
            let endpoint = redis.endpoint_or(&options, default_redis(source, sink))?;
            (DeadLetters::Stream(name, endpoint.into()), stream, would_loop)
        }
        _ => return Err(options.at.error("dead letters go to a `topic` or to a `stream`")),
    };
    if would_loop {
        return Err(setting.error("the job's own source reads that, so dead letters would come round again"));
    }
    Ok(Some(Arc::new(target)))
}
