//! What Redis knows of the streams and their group, and the keys that pfpipe keeps beside them.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value};

use super::{Names, Streams, parse_id, show_id};
use crate::error::{Error, Result};
use crate::redis::{Blocking, RESERVED_PREFIX, Request, Scan, reply, slot_of, tag_for};
use crate::source::{Batch, Bound, Commit, Reading};
use crate::telemetry::Metrics;

/// How long a process that has stopped renewing still counts as alive.
const LEASE: Duration = Duration::from_secs(6);
/// The field, among a stream's commits, that is the group's own. The others are its consumers'.
pub const GROUP_COMMIT: &str = "";

pub struct Server {
    pub config: Streams,
    pub reading: Reading,
    pub redis: Blocking,
    pub metrics: Metrics,
    /// This process's name in the group.
    pub consumer: String,
}

#[derive(Default)]
pub struct State {
    pub exists: bool,
    pub first: Option<u128>,
    /// The last id ever given out.
    pub last: u128,
    pub added: u64,
    pub length: u64,
    pub group: Option<Group>,
}

pub struct Group {
    pub delivered: u128,
    pub entries_read: Option<u64>,
    undelivered: Option<u64>,
    pub oldest_pending: Option<u128>,
    /// By consumer.
    pub pending: Vec<(String, u64)>,
}

impl Group {
    pub fn oldest_unacknowledged(&self) -> u128 {
        self.oldest_pending.unwrap_or(u128::MAX).min(self.delivered + 1)
    }
}

impl State {
    pub fn removed(&self) -> u64 {
        self.added.saturating_sub(self.length)
    }

    /// Where Redis can't tell what is undelivered, all of the stream may be.
    pub fn lag(&self) -> u64 {
        let Some(group) = &self.group else { return self.length };
        let undelivered =
            if group.delivered >= self.last { 0 } else { group.undelivered.unwrap_or(self.length).min(self.length) };
        undelivered + group.pending.iter().map(|(_, count)| count).sum::<u64>()
    }
}

impl Server {
    pub fn new(config: &Streams, reading: &Reading, redis: Blocking, metrics: &Metrics) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or("pfpipe".into());
        let consumer = config.consumer.clone().unwrap_or_else(|| format!("{host}-{:08x}", fastrand::u32(..)));
        Self { config: config.clone(), reading: reading.clone(), redis, metrics: metrics.clone(), consumer }
    }

    pub fn another(&self) -> Result<Self> {
        Ok(Self {
            consumer: self.consumer.clone(),
            ..Self::new(&self.config, &self.reading, self.redis.another()?, &self.metrics)
        })
    }

    pub fn discover(&self) -> Result<Vec<String>> {
        let mut names = BTreeSet::new();
        match &self.config.names {
            Names::Listed(listed) => names.extend(listed.iter().cloned()),
            Names::Pattern(glob) => {
                let mut scan = Scan::new(self.redis.link()?, glob.as_bytes(), Some("stream"));
                while let Some(keys) = self.redis.wait(scan.next())? {
                    names.extend(keys.into_iter().filter_map(|key| String::from_utf8(key).ok()));
                }
            }
        }
        Ok(names.into_iter().collect())
    }

    /// A command that goes on from the stream and the group.
    pub fn on_group(&self, words: &str, stream: &str) -> Cmd {
        let mut command = Cmd::new();
        words.split(' ').for_each(|word| _ = command.arg(word));
        command.arg(stream).arg(&self.config.group);
        command
    }

    /// A group or a stream that has gone is an outage: claiming makes it again.
    pub fn answer<T: FromRedisValue>(&self, stream: &str, replies: Vec<Value>) -> Result<T> {
        match reply::first_error(&replies) {
            Some(error) if error.code() == "NOGROUP" => {
                Err(Error::outage(format!("the group on the stream {stream} has gone")))
            }
            _ => reply::parse_last(replies).map_err(|error| error.within(format_args!("stream {stream}"))),
        }
    }

    pub fn query<T: FromRedisValue>(&self, stream: &str, command: &Cmd) -> Result<T> {
        self.answer(stream, self.redis.send(&[Request::for_key(stream).with(command)])?.pop().unwrap_or_default())
    }

    /// What is pending is asked last, so an entry that was delivered and is not pending has been acknowledged.
    pub fn sample(&self, streams: &[String]) -> Result<Vec<State>> {
        let commands = |stream: &String| {
            let info = |what| redis::cmd("XINFO").arg(what).arg(stream).clone();
            [info("STREAM"), info("GROUPS"), self.on_group("XPENDING", stream)]
                .map(|command| Request::for_key(stream).with(&command))
        };
        let mut replies = self.redis.send(&streams.iter().flat_map(commands).collect::<Vec<_>>())?.into_iter();
        let mut next = || replies.next().unwrap_or_default();
        streams.iter().map(|stream| self.state(stream, next(), next(), next())).collect()
    }

    fn state(&self, stream: &str, info: Vec<Value>, groups: Vec<Value>, pending: Vec<Value>) -> Result<State> {
        type Facts = HashMap<String, Value>;
        fn fact<T: FromRedisValue>(facts: &Facts, name: &str) -> Option<T> {
            reply::parse(facts.get(name)?.clone()).ok()
        }
        let id = |facts: &Facts, name| fact::<Vec<u8>>(facts, name).and_then(|id| parse_id(&id)).unwrap_or(0);
        let is_missing =
            |replies| reply::first_error(replies).is_some_and(|error| error.details() == Some("no such key"));
        if is_missing(&info) || is_missing(&groups) {
            return Ok(State::default());
        }
        let (info, groups): (Facts, Vec<Facts>) = (self.answer(stream, info)?, self.answer(stream, groups)?);
        let group = groups.iter().find(|group| fact::<String>(group, "name").as_ref() == Some(&self.config.group));
        let group = group.map(|group| {
            let (_, oldest, _, pending): (Value, Option<Vec<u8>>, Value, Option<_>) = self.answer(stream, pending)?;
            Ok::<_, Error>(Group {
                delivered: id(group, "last-delivered-id"),
                entries_read: fact(group, "entries-read"),
                undelivered: fact(group, "lag"),
                oldest_pending: oldest.and_then(|id| parse_id(&id)),
                pending: pending.unwrap_or_default(),
            })
        });
        Ok(State {
            exists: true,
            first: fact::<(Vec<u8>, Value)>(&info, "first-entry").and_then(|(id, _)| parse_id(&id)),
            last: id(&info, "last-generated-id"),
            added: fact(&info, "entries-added")
                .ok_or_else(|| Error::runtime("reading streams needs Redis 7.0 or later"))?,
            length: fact(&info, "length").unwrap_or(0),
            group: group.transpose()?,
        })
    }

    /// The first id that a bound includes or, as an end, leaves out.
    pub fn resolve(bound: &Bound, state: &State) -> u128 {
        match (bound, &state.group) {
            (Bound::Latest, _) => state.last + 1,
            (Bound::Timestamp(millis), _) => ((*millis as u128) << 64).max(1),
            (Bound::GroupOffsets, Some(group)) => group.oldest_unacknowledged(),
            _ => 1,
        }
    }

    pub fn end(&self, state: &State) -> Option<u128> {
        self.reading
            .bounded
            .then(|| Self::resolve(self.config.end.as_ref().unwrap_or(&Bound::Latest), state).min(state.last + 1))
    }

    /// Makes the group wherever it is missing, and gives the streams that there is something to read from.
    ///
    /// The startup mode serves only a first start: a stream that appears later, or again, is read from its beginning.
    pub fn prepare(&mut self, is_first_claim: bool) -> Result<Vec<(String, State)>> {
        let streams = self.discover()?;
        if self.reading.reset {
            if self.has_live_members(&streams)? {
                let group = &self.config.group;
                return Err(Error::runtime(format!("the group {group} has live members; stop them before --reset")));
            }
            streams.iter().try_for_each(|stream| self.forget(stream))?;
        }
        let states = self.sample(&streams)?;
        let was_read = |stream: &String| self.commits(stream).is_ok_and(|commits| !commits.is_empty());
        let is_first_start =
            is_first_claim && states.iter().all(|state| state.group.is_none()) && !streams.iter().any(was_read);
        let start = if is_first_start && !self.reading.bounded {
            self.reading.start(self.config.start.as_ref())
        } else {
            Bound::Earliest
        };
        self.reading.reset = false;
        let is_awaited = !self.reading.bounded && matches!(self.config.names, Names::Listed(_));
        for (stream, state) in streams.iter().zip(&states).filter(|(_, state)| state.group.is_none()) {
            if !state.exists {
                tracing::warn!(
                    "the stream {stream} does not exist{}",
                    if is_awaited { "; waiting for it" } else { "" }
                );
            }
            if state.exists || is_awaited {
                self.create_group(stream, state, &start)?;
            }
        }
        let states = self.sample(&streams)?;
        Ok(streams.into_iter().zip(states).filter(|(_, state)| state.group.is_some()).collect())
    }

    fn create_group(&self, stream: &str, state: &State, start: &Bound) -> Result<()> {
        let first = Self::resolve(start, state);
        // Without this count Redis can't tell how many entries were trimmed unread.
        let read = if first > state.last {
            Some(state.added)
        } else {
            state.first.is_none_or(|id| first <= id).then(|| state.removed())
        };
        let mut create = self.on_group("XGROUP CREATE", stream);
        create.arg(show_id(first - 1)).arg("MKSTREAM").arg(read.map(|read| ("ENTRIESREAD", read)));
        // The commits of an earlier group of this name go first. They may be out of reach, and then there are none.
        let _ = self.query::<Value>(stream, redis::cmd("DEL").arg(self.key("commits", stream)));
        match self.query::<()>(stream, &create) {
            Err(error) if error.is_reply("BUSYGROUP") => Ok(()),
            outcome => outcome,
        }
    }

    /// Whether other processes share any of the streams through the group.
    pub fn has_live_members(&self, streams: &[String]) -> Result<bool> {
        for consumer in streams.iter().flat_map(|stream| self.commits(stream).unwrap_or_default().into_keys()) {
            if consumer != self.consumer && self.holder(&alive(&consumer))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn forget(&self, stream: &str) -> Result<()> {
        let _ = self.query::<Value>(stream, redis::cmd("DEL").arg(self.key("commits", stream)));
        match self.sample(&[stream.into()])?.pop().and_then(|state| state.group) {
            Some(_) => self.query::<Value>(stream, &self.on_group("XGROUP DESTROY", stream)).map(drop),
            None => Ok(()),
        }
    }

    /// A key of pfpipe's on the same server as `name`.
    pub fn key(&self, kind: &str, name: &str) -> String {
        let group = self.config.group.replace('%', "%25").replace(':', "%3A");
        format!("{RESERVED_PREFIX}{{{}}}:{kind}:{group}:{name}", tag_for(slot_of(name.as_bytes())))
    }

    /// The generation tells apart the same job on several servers, which may all write to one Redis.
    pub fn marker_name(&self, owner: &str, stream: &str, commit: &Commit) -> String {
        format!("{:08x}:{owner}:{}:{stream}", commit.generation, self.config.group)
    }

    pub fn commits(&self, stream: &str) -> Result<HashMap<String, Commit>> {
        let stored: Vec<(String, Vec<u8>)> =
            self.query(stream, redis::cmd("HGETALL").arg(self.key("commits", stream)))?;
        stored
            .into_iter()
            .filter_map(|(name, commit)| Commit::decode(&commit).transpose().map(|commit| Ok((name, commit?))))
            .collect()
    }

    pub fn store(&self, stream: &str, name: &str, commit: &Commit) -> Cmd {
        redis::cmd("HSET").arg(self.key("commits", stream)).arg(name).arg(commit.encode()).clone()
    }

    pub fn holder(&self, lease: &str) -> Result<Option<String>> {
        self.redis.query(lease, redis::cmd("GET").arg(self.key("lease", lease)))
    }

    /// Takes or renews a lease. False where another process has it.
    pub fn hold(&self, lease: &str) -> Result<bool> {
        let (key, millis) = (self.key("lease", lease), LEASE.as_millis() as u64);
        match self.holder(lease)? {
            None => {
                self.redis.query(lease, redis::cmd("SET").arg(key).arg(&self.consumer).arg("NX").arg("PX").arg(millis))
            }
            Some(holder) if holder == self.consumer => {
                self.redis.query(lease, redis::cmd("PEXPIRE").arg(key).arg(millis))
            }
            Some(_) => Ok(false),
        }
    }

    pub fn release(&self, lease: &str) {
        if self.holder(lease).is_ok_and(|holder| holder.as_ref() == Some(&self.consumer)) {
            let _ = self.redis.query::<Value>(lease, redis::cmd("DEL").arg(self.key("lease", lease)));
        }
    }

    pub fn report_lost(&self, stream: &str, entries: u64) {
        if entries > 0 {
            tracing::error!(
                "stream {stream}: {entries} entries were trimmed or deleted before they were counted, and are lost"
            );
            self.metrics.records_lost.inc_by(entries);
        }
    }
}

/// The lease that a consumer renews for as long as it runs.
pub fn alive(consumer: &str) -> String {
    format!("alive:{consumer}")
}

/// The ids and fields in a reply. An entry that has been deleted has no fields.
pub fn entries(reply: &Value) -> impl Iterator<Item = (u128, Option<&[Value]>)> {
    reply.as_sequence().unwrap_or_default().iter().filter_map(|entry| match entry.as_sequence()? {
        [Value::BulkString(id), Value::Array(fields)] => Some((parse_id(id)?, Some(&fields[..]))),
        [Value::BulkString(id), ..] => Some((parse_id(id)?, None)),
        _ => None,
    })
}

pub fn add_entry(batch: &mut Batch, id: u128, fields: &[Value]) {
    batch.add_packed(id, i64::try_from(id >> 64).ok(), |out| reply::pack_fields(fields, out));
}

/// The entries from `first` up to, but not including, `end`.
pub fn range(stream: &str, first: u128, end: u128, count: usize) -> Cmd {
    redis::cmd("XRANGE")
        .arg(stream)
        .arg(show_id(first))
        .arg(show_id(end.saturating_sub(1)))
        .arg("COUNT")
        .arg(count)
        .clone()
}
