//! Each partition's lag. A stored gauge takes 500 bytes, and a job may have ten thousand streams, so the series are made
//! only for a scrape.

use std::sync::{Arc, Mutex, PoisonError};

use prometheus::Opts;
use prometheus::core::{Collector, Desc, Describer};
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};

pub struct Lag {
    /// The topic or the stream.
    pub source: Box<str>,
    pub partition: i32,
    pub value: i64,
}

/// Clones share their values.
#[derive(Clone)]
pub struct Lags {
    description: Desc,
    all: Arc<Mutex<Vec<Lag>>>,
}

impl Lags {
    pub fn new(opts: Opts) -> prometheus::Result<Self> {
        let description = opts.variable_label("source").variable_label("partition").describe()?;
        Ok(Self { description, all: Arc::default() })
    }

    /// In place of all the earlier ones.
    pub fn set(&self, all: Vec<Lag>) {
        *self.all.lock().unwrap_or_else(PoisonError::into_inner) = all;
    }

    fn series(&self, lag: &Lag) -> Metric {
        let own = [label("partition", lag.partition.to_string()), label("source", lag.source.to_string())];
        let mut labels = [&own[..], &self.description.const_label_pairs].concat();
        labels.sort();
        let mut gauge = Gauge::default();
        gauge.set_value(lag.value as f64);
        let mut series = Metric::from_gauge(gauge);
        series.set_label(labels);
        series
    }
}

impl Collector for Lags {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.description]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut family = MetricFamily::default();
        family.set_name(self.description.fq_name.clone());
        family.set_help(self.description.help.clone());
        family.set_field_type(MetricType::GAUGE);
        let all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        family.set_metric(all.iter().map(|lag| self.series(lag)).collect());
        vec![family]
    }
}

fn label(name: &str, value: String) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.to_owned());
    label.set_value(value);
    label
}
