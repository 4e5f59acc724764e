//! The options of the sinks.

use std::sync::Arc;
use std::time::Duration;

use super::redis::RedisOptions;
use super::{Connectors, chosen};
use crate::engine::sink::Limits;
use crate::engine::sink::hyperloglog::HyperLogLog;
use crate::engine::sink::print::Display;
use crate::job::options::{
    Group, Key, Kind, Options, choice, duration_or_millis, flag, ignored, included, number, options, parsed, size,
    text, tree,
};
use crate::job::text::{Location, Node};
use crate::runtime::error::Result;
use crate::runtime::memory::Share;
use crate::runtime::units::parse_duration;
use crate::store::layout::{PERIODS, Ttls};

const MOST: usize = 100_000_000;

#[derive(Clone, Copy)]
pub enum Chosen {
    HyperLogLog,
    Print,
    Blackhole,
}

pub const SINKS: Connectors<Chosen> = &[
    ("redis-hyperloglog", (Chosen::HyperLogLog, HyperLogLogOptions::specs)),
    ("print", (Chosen::Print, PrintOptions::specs)),
    ("blackhole", (Chosen::Blackhole, CommonOptions::specs)),
];

options! {
    pub struct CommonOptions {
        /// Accepted for Flink's sake; see the job's parallelism.
        parallelism: () = ignored("parallelism", Kind::Number),
    }

    pub struct HyperLogLogOptions {
        /// What to count.
        counters: Option<Node> = tree("counters", Kind::Tree).optional(),
        /// Flink's form: the field that holds the key.
        key_field: Option<String> = text("redis-key-field").optional(),
        /// The field that holds the element. Without it: the only other field.
        value_field: Option<String> = text("redis-value-field").optional(),
        keeping: KeepingOptions = included(),
        /// Elements in a flush. Unless it is set, a flush grows past that under a backlog, most where it has many keys.
        batch_items: usize = number("batch.max-size", 1..=MOST).or("50000"),
        /// Bytes in a flush. Unless it is set, a flush grows to at most 48mb under a backlog, and is smaller under a low memory limit.
        batch_bytes: usize = size("flush-buffer.size").or("4mb"),
        /// How long an element waits for others.
        linger: Duration = duration_or_millis("flush-buffer.timeout").or("100ms"),
        /// Flushes sent and not yet answered.
        in_flight: usize = number("requests.max-inflight", 1..=10_000).or("4"),
        /// Elements waiting before reading pauses. Without it: two flushes.
        buffered: Option<usize> = number("requests.max-buffered", 2..=MOST).optional(),
        /// Repair the counts when Redis loses acknowledged writes.
        recovery: bool = flag("recovery").or("on"),
        /// Whether to run on a Redis that may evict the counters.
        allows_eviction: bool = choice("eviction", &[("refuse", false), ("allow", true)]).or("refuse"),
        /// Replicas that must confirm each flush.
        wait_replicas: u32 = number("wait-replicas", 0..=1000).or("0"),
        /// Past this the job stops. 0 is no limit.
        new_keys_per_minute: usize = number("max-new-keys-per-minute", 0..=usize::MAX).or("1000000"),
        common: CommonOptions = included(),
        redis: RedisOptions = included(),
    }

    /// A sink's are for the counters that have none of their own.
    pub struct KeepingOptions {
        /// How long a key lives: after each write, or after a bucket's end. Or one for each period, as in `ttl.day`.
        ttl: Option<Ttls> = Key::new("ttl", Kind::Prefix, read_ttl).optional(),
        /// Keeps a Redis set of the elements in place of a sketch.
        is_exact: bool = flag("exact").or("false"),
        /// Of a named counter with `every`: a record whose $timestamp is so long after a bucket's end is left out of it.
        close_after: Option<Duration> = parsed("close-after", parse_duration).optional(),
    }

    struct PrintOptions {
        /// Starts each line.
        identifier: Option<String> = text("print-identifier").optional(),
        /// Write to stderr.
        standard_error: bool = flag("standard-error").or("false"),
        common: CommonOptions = included(),
    }
}

#[derive(Clone)]
pub struct SinkConfig {
    pub target: Target,
    pub kind: SinkKind,
    pub at: Location,
}

#[derive(Clone)]
pub enum Target {
    Counters(Arc<HyperLogLog>),
    Display(Arc<Display>),
}

#[derive(Clone)]
pub enum SinkKind {
    Counters { key_field: Option<String>, value_field: Option<String>, keeping: Keeping },
    Print,
    Blackhole,
}

/// How a counter's keys are kept.
#[derive(Clone, Copy, Default)]
pub struct Keeping {
    pub ttl: Ttls,
    pub is_exact: bool,
    pub close_after: Option<Duration>,
}

impl Keeping {
    /// What the options say, and otherwise the same as this.
    pub fn overridden(self, options: &KeepingOptions) -> Self {
        let is_exact = if options.is_exact.is_given() { *options.is_exact } else { self.is_exact };
        Self { ttl: options.ttl.unwrap_or(self.ttl), is_exact, close_after: options.close_after.or(self.close_after) }
    }
}

/// With the list of its `counters`, where it has one.
pub fn sink(options: &mut Options) -> Result<(SinkConfig, Option<Node>)> {
    options.rename(|key| key.strip_prefix("sink.").map(Into::into));
    let mut counters = None;
    let (target, kind) = match chosen(options, SINKS, Some(Chosen::Print))? {
        Chosen::HyperLogLog => {
            let own = HyperLogLogOptions::read(options)?;
            let (target, keeping) = (own.target()?, Keeping::default().overridden(&own.keeping));
            let has_counters = |node: &Node| !matches!(node, Node::List(_, items) if items.is_empty());
            if own.key_field.is_some() && own.counters.iter().any(has_counters) {
                return Err(own.key_field.error("set this or `counters`, not both"));
            }
            if own.key_field.is_some() {
                own.keeping.close_after.refuse("it is for named counters, which have no `redis-key-field`")?;
            }
            counters = own.counters.value;
            let kind =
                SinkKind::Counters { key_field: own.key_field.value, value_field: own.value_field.value, keeping };
            (Target::Counters(Arc::new(target)), kind)
        }
        Chosen::Print => {
            let PrintOptions { identifier, standard_error, .. } = PrintOptions::read(options)?;
            let prefix = identifier.value.map(|name| format!("{name}> ")).unwrap_or_default();
            (Target::Display(Arc::new(Display::Print { prefix, standard_error: *standard_error })), SinkKind::Print)
        }
        Chosen::Blackhole => (Target::Display(Arc::new(Display::Blackhole)), SinkKind::Blackhole),
    };
    Ok((SinkConfig { target, kind, at: options.at.clone() }, counters))
}

impl HyperLogLogOptions {
    pub fn target(&self) -> Result<HyperLogLog> {
        Ok(HyperLogLog {
            endpoint: self.redis.endpoint()?,
            limits: self.limits()?,
            recovery: *self.recovery,
            allows_eviction: *self.allows_eviction,
            wait_replicas: *self.wait_replicas,
            new_keys_per_minute: *self.new_keys_per_minute,
        })
    }

    fn limits(&self) -> Result<Limits> {
        let batch_items = match *self.buffered {
            Some(buffered) if !self.batch_items.is_given() => (*self.batch_items).min(buffered / 2),
            Some(buffered) if buffered <= *self.batch_items => {
                return Err(self.buffered.error("it must be more than `batch.max-size`"));
            }
            _ => *self.batch_items,
        };
        // By default four flushes may be in flight, and together they get no more memory than one that has grown.
        let most_bytes = if self.batch_bytes.is_given() { usize::MAX } else { Share::GrownFlush.bytes() / 4 };
        Ok(Limits {
            batch_items,
            batch_bytes: most_bytes.min(*self.batch_bytes),
            linger: *self.linger,
            in_flight: *self.in_flight,
            buffered_items: self.buffered.unwrap_or(2 * batch_items),
            may_grow: !self.batch_items.is_given() && !self.batch_bytes.is_given() && self.buffered.is_none(),
            growing_sinks: 1,
        })
    }
}

/// It needs a unit: a bare number could mean seconds or days, and too short a one loses counts.
fn lifetime(name: &'static str) -> Key<Option<Duration>> {
    let parse = |text: &str| match parse_duration(text)? {
        ttl if ttl.as_millis() == 0 => Err("zero would delete the key; leave it out to keep keys".to_owned()),
        ttl => Ok(ttl),
    };
    parsed(name, parse).optional()
}

/// One duration, or one for each period, as in `{minute: 2h, day: 400d}` or `ttl.day`.
fn read_ttl(options: &mut Options, key: &str) -> Result<Option<Ttls>> {
    let mut each = options.under(key);
    if each.is_empty() {
        return Ok(lifetime("ttl").read(options)?.map(|ttl| Ttls::for_all(Some(ttl))));
    }
    if options.given(key).is_some() {
        return Err(options.error(key, "give one duration, or one for each period, not both"));
    }
    each.check(&PERIODS.map(|period| lifetime(period.name()).spec("")))?;
    let mut ttls = Ttls::default();
    for period in PERIODS {
        ttls.set(Some(period), lifetime(period.name()).read(&mut each)?.map(|ttl| ttl.as_millis() as i64));
    }
    Ok(Some(ttls))
}
