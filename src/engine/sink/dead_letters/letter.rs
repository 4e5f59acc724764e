//! What a dead letter holds, packed for its way from the flow to a sink.

use bumpalo::Bump;

use crate::engine::source::Message;
use crate::progress::Partition;
use crate::record::value::Value;
use crate::record::value::pack::{self, Unpacker};

const FORMAT_VERSION: &str = "1";

pub struct Letter<'l> {
    pub job: &'l str,
    /// None for a result of the pipeline.
    pub place: Option<(&'l Partition, &'l Message)>,
    pub cause: &'l str,
    pub payload: &'l [u8],
    pub key: Option<&'l [u8]>,
    /// A packed row.
    pub headers: Option<&'l [u8]>,
}

impl Letter<'_> {
    pub fn pack(&self, out: &mut Vec<u8>) {
        let mut facts = vec![("format", FORMAT_VERSION.into()), ("job", self.job.into()), ("cause", self.cause.into())];
        if let Some((partition, message)) = self.place {
            facts.push(("source", partition.name().into()));
            facts.extend(
                matches!(partition, Partition::Kafka { .. }).then(|| ("partition", partition.number().to_string())),
            );
            facts.push(("offset", partition.show(message.offset)));
            facts.extend(message.timestamp.map(|millis| ("timestamp", millis.to_string())));
        }
        [Some(self.payload), self.key]
            .into_iter()
            .for_each(|part| pack::pack(part.map_or(Value::Null, Value::Bytes), out));
        pack::begin_row(facts.len(), out);
        facts.iter().for_each(|(name, fact): &(_, String)| pack::field(name, Value::Text(fact), out));
        out.extend_from_slice(self.headers.unwrap_or(&pack::packed(Value::Row(&[]))));
    }
}

type Fields<'a> = Vec<(&'a str, Option<&'a [u8]>)>;

/// The payload, the key, the facts and the headers.
pub fn unpack<'a>(packed: &'a [u8], arena: &'a Bump) -> (Option<&'a [u8]>, Option<&'a [u8]>, Fields<'a>, Fields<'a>) {
    let mut parts = Unpacker(packed);
    let [payload, key, facts, headers] = std::array::from_fn(|_| parts.value(arena));
    let fields = |row| {
        if let Value::Row(fields) = row {
            fields.iter().map(|(name, value)| (*name, value.as_bytes())).collect()
        } else {
            Vec::new()
        }
    };
    (payload.as_bytes(), key.as_bytes(), fields(facts), fields(headers))
}
