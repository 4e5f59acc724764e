//! Stands in for a job's source under `try --input` and `test`.

use std::fmt;
use std::sync::Arc;

use super::files::Files;
use super::{
    Batch, Commit, Connector, Lane, Message, Metadata, Partition, Position, Reach, Reader, Reading, Source, Status,
};
use crate::error::Result;
use crate::format::Format;
use crate::format::json::Json;
use crate::telemetry::Metrics;

#[derive(Debug, Clone, Default)]
pub struct Example {
    pub payload: Option<String>,
    /// Otherwise it is in the job's own format.
    pub is_json: bool,
    pub source: Option<String>,
    pub timestamp: Option<i64>,
    pub key: Option<String>,
    /// A packed row.
    pub headers: Option<Vec<u8>>,
}

/// A record with no `$timestamp` of its own has just arrived.
#[derive(Clone)]
pub enum Sample {
    File(Files),
    Examples(Vec<Example>, Arc<dyn Format>),
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sample")
    }
}

impl Connector for Sample {
    fn metadata(&self) -> &'static [(&'static str, Metadata)] {
        &[]
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn is_log(&self) -> bool {
        false
    }

    fn open(&self, reading: &Reading, metrics: &Metrics) -> Result<Box<dyn Source>> {
        Ok(match self {
            Self::File(files) => Box::new(Stamped(files.open(reading, metrics)?)),
            Self::Examples(examples, format) => {
                Box::new(Examples { all: examples.clone(), format: Arc::clone(format), next: 0 })
            }
        })
    }

    fn status(&self, _: &Metrics) -> Result<Vec<Status>> {
        Ok(Vec::new())
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

struct Stamped<Inner>(Inner);

impl Source for Stamped<Box<dyn Source>> {
    fn claim(&mut self) -> Result<Option<Vec<Lane>>> {
        self.0.claim()
    }

    fn reader(&mut self, starts: &[Position]) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Stamped(self.0.reader(starts)?)))
    }
}

impl Reader for Stamped<Box<dyn Reader>> {
    fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        let (more, now) = (self.0.read(batch), now());
        batch.messages.iter_mut().for_each(|message| message.timestamp = Some(now));
        more
    }
}

#[derive(Clone)]
struct Examples {
    all: Vec<Example>,
    format: Arc<dyn Format>,
    next: usize,
}

impl Examples {
    fn sources(&self) -> Vec<Option<&String>> {
        self.all
            .iter()
            .map(|example| example.source.as_ref())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

impl Source for Examples {
    fn claim(&mut self) -> Result<Option<Vec<Lane>>> {
        let partition = |source: Option<&String>| Arc::new(Partition::File(source.cloned().unwrap_or("input".into())));
        let lane = |source| Lane { partition: partition(source), commit: Commit::default(), marker: None, size: None };
        Ok(Some(self.sources().into_iter().map(lane).collect()))
    }

    fn reader(&mut self, _: &[Position]) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }
}

impl Reader for Examples {
    fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        let Some(example) = self.all.get(self.next) else { return Ok(false) };
        self.next += 1;
        let [payload, key] =
            [&example.payload, &example.key].map(|part| part.as_ref().map(|text| batch.store(text.as_bytes())));
        let headers = example.headers.as_ref().map(|packed| batch.store(packed));
        let (offset, timestamp) = (self.next as u128, example.timestamp.or(Some(now())));
        batch.messages.push(Message { offset, timestamp, payload, key, headers });
        batch.format = Some(if example.is_json { Arc::new(Json::default()) } else { Arc::clone(&self.format) });
        let lane = self.sources().iter().position(|source| *source == example.source.as_ref()).unwrap_or(0);
        batch.end_run(lane, Position::at(offset + 1), Reach::Behind);
        Ok(true)
    }
}
