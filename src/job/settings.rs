//! The options of a job as a whole.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::OnError;
use super::options::{Kind, Options, Spec};
use crate::error::Result;
use crate::expr::time;
use crate::suggest::nearest;

const MAX_DEFAULT_PARALLELISM: usize = 8;
const POLICIES: &[&str] = &["fail", "skip"];

pub const OPTIONS: &[Spec] = &[
    Spec("name", Kind::Text, "The default consumer group, and the label of the metrics."),
    Spec("time-zone", Kind::Text, "Such as Europe/Berlin. Default UTC."),
    Spec("on-error", Kind::Choice(POLICIES), "What a bad record does. Default fail."),
    Spec("parallelism", Kind::Number, "Worker threads. Default: the CPUs, at most 8."),
    Spec("shutdown-timeout", Kind::Duration, "How long SIGTERM waits to drain and commit. Default 20s."),
];

pub struct Settings {
    pub name: String,
    pub zone: TimeZone,
    pub on_error: OnError,
    pub parallelism: usize,
    pub shutdown_timeout: Duration,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            name: options.required("name")?,
            zone: options.parse("time-zone", parse_zone)?.unwrap_or(TimeZone::UTC),
            on_error: if options.choice("on-error", POLICIES)? == Some("skip") { OnError::Skip } else { OnError::Fail },
            parallelism: options.number("parallelism", 1..=256)?.unwrap_or(cpus.min(MAX_DEFAULT_PARALLELISM)),
            shutdown_timeout: options.duration("shutdown-timeout")?.unwrap_or(Duration::from_secs(20)),
        })
    }
}

fn parse_zone(name: &str) -> Result<TimeZone, String> {
    time::zone(name.trim()).ok_or_else(|| {
        let all: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        match nearest(name, all.iter().map(String::as_str)) {
            Some(nearest) => format!("unknown time zone; did you mean `{nearest}`?"),
            None => "unknown time zone; expected a name such as Europe/Berlin, or an offset such as +08:00".into(),
        }
    })
}
