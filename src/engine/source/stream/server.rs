//! What Redis knows of the streams and their group, and the keys that pfpipe keeps beside them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value};

use super::discovery::Discovery;
use super::{Names, Streams, parse_id, show_id};
use crate::clients::redis::{Blocking, Client, Request, is_whole, own_key, reply};
use crate::clients::slots::slot_of;
use crate::engine::source::{Batch, Bound, Opening, reply_room};
use crate::progress::{Commit, Event, Extent, Listing, Offset, Partition, Position};
use crate::runtime::error::{Error, Result};
use crate::runtime::threads::Cancel;

/// How long a process that has stopped renewing still counts as alive.
const LEASE: Duration = Duration::from_secs(6);
/// The replies take about 5 KB for each.
const SAMPLES_AT_ONCE: usize = 1000;
/// The field, among a stream's commits, that is the group's own. Under 0.1.0 each consumer had one too.
pub const GROUP_COMMIT: &str = "";
/// The field that is there while consumers share the stream, so that its group moves ahead of its commit.
pub const SHARED: &str = "\0shared";
/// The field in which 0.1.0 counted the entries that a job with state had read.
pub const ENTRIES_READ: &str = "\0read";
/// In a marker's name, where 0.1.0's consumers had their own.
pub const WHOLE_STREAM: &str = "all";

/// What all of a run's connections to the streams have in common.
#[derive(Clone)]
pub struct Identity {
    config: Streams,
    opening: Opening,
    client: Client,
    consumer: String,
}

pub struct Server {
    pub identity: Identity,
    pub redis: Blocking,
}

/// What pfpipe keeps beside a stream.
#[derive(Default)]
pub struct Stored {
    pub commits: HashMap<String, Commit>,
    pub is_shared: bool,
    pub entries_read: Option<u64>,
}

#[derive(Default)]
pub struct State {
    pub exists: bool,
    pub first: Option<Offset>,
    /// The last id ever given out.
    pub last: Offset,
    pub added: u64,
    pub length: u64,
    pub group: Option<Group>,
}

pub struct Group {
    pub delivered: Offset,
    pub entries_read: Option<u64>,
    undelivered: Option<u64>,
    pub oldest_pending: Option<Offset>,
    /// By consumer.
    pub pending: Vec<(String, u64)>,
}

impl Group {
    pub fn oldest_unacknowledged(&self) -> Position {
        let offset = self.oldest_pending.unwrap_or(Offset::MAX).min(self.delivered + 1);
        let pending: u64 = self.pending.iter().map(|(_, count)| count).sum();
        Position { entries: self.entries_read.map(|read| read.saturating_sub(pending)), ..Position::at(offset) }
    }
}

impl State {
    pub fn removed(&self) -> u64 {
        self.added.saturating_sub(self.length)
    }

    pub fn extent(&self) -> Extent {
        let end = self.last + 1;
        let first = Position { entries: Some(self.removed()), ..Position::at(self.first.unwrap_or(end)) };
        Extent { first, end, records: self.length, ..Extent::default() }
    }

    /// The first id that a bound includes or, as an end, leaves out.
    pub fn resolve(&self, bound: &Bound) -> Position {
        let position = match (bound, &self.group) {
            (Bound::Latest, _) => Position::at(self.last + 1),
            (Bound::Timestamp(millis), _) => Position::at(((*millis as Offset) << 64).max(1)),
            (Bound::GroupOffsets, Some(group)) => return group.oldest_unacknowledged(),
            _ => Position::at(1),
        };
        let entries = if position.offset > self.last {
            Some(self.added)
        } else {
            self.first.is_none_or(|first| position.offset <= first).then(|| self.removed())
        };
        Position { entries, ..position }
    }

    /// Where Redis can't tell what is undelivered, all of the stream may be.
    pub fn lag(&self) -> u64 {
        let Some(group) = &self.group else { return self.length };
        let undelivered =
            if group.delivered >= self.last { 0 } else { group.undelivered.unwrap_or(self.length).min(self.length) };
        undelivered + group.pending.iter().map(|(_, count)| count).sum::<u64>()
    }
}

impl Identity {
    pub fn connect(&self, cancel: &Cancel) -> Result<Server> {
        Ok(Server { identity: self.clone(), redis: Blocking::of(&self.client, cancel)? })
    }
}

impl Server {
    pub fn new(config: &Streams, opening: &Opening) -> Result<Self> {
        let host = std::env::var("HOSTNAME").unwrap_or("pfpipe".into());
        let consumer = config.consumer.clone().unwrap_or_else(|| format!("{host}-{:08x}", fastrand::u32(..)));
        let client = Client::new(&config.endpoint, &opening.metrics);
        Identity { config: config.clone(), opening: opening.clone(), client, consumer }.connect(&opening.cancel)
    }

    pub fn config(&self) -> &Streams {
        &self.identity.config
    }

    pub fn opening(&self) -> &Opening {
        &self.identity.opening
    }

    /// This process's name in the group.
    pub fn consumer(&self) -> &str {
        &self.identity.consumer
    }

    /// In order.
    pub fn discover(&self) -> Result<Vec<Arc<str>>> {
        Discovery::all_at_once(self)
    }

    /// A command that goes on from the stream and the group.
    pub fn on_group(&self, words: &str, stream: &str) -> Cmd {
        let mut command = Cmd::new();
        words.split(' ').for_each(|word| _ = command.arg(word));
        command.arg(stream).arg(&self.config().group);
        command
    }

    /// A group or a stream that has gone is an outage: claiming makes it again.
    pub fn answer<T: FromRedisValue>(&self, stream: &str, replies: Vec<Value>) -> Result<T> {
        match reply::first_error(&replies) {
            Some(error) if error.code() == "NOGROUP" => {
                Err(Error::outage(format!("the group on the stream {stream} has gone")).with_reply("NOGROUP"))
            }
            _ => reply::parse_last(replies).map_err(|error| error.within(format_args!("stream {stream}"))),
        }
    }

    pub fn query<T: FromRedisValue>(&self, stream: &str, command: &Cmd) -> Result<T> {
        self.answer(
            stream,
            self.redis.send(&[Request::for_key(stream).with(command).within(reply_room())])?.pop().unwrap_or_default(),
        )
    }

    /// A command for each of many streams, in one round trip.
    pub fn query_each<T: FromRedisValue>(
        &self,
        commands: impl Iterator<Item = (Arc<str>, Cmd)>,
    ) -> Result<Vec<Result<T>>> {
        let request = |(stream, command): (Arc<str>, Cmd)| {
            (Request::for_key(&*stream).with(&command).within(reply_room()), stream)
        };
        let (requests, streams): (Vec<_>, Vec<_>) = commands.map(request).unzip();
        Ok(streams
            .iter()
            .zip(self.redis.send(&requests)?)
            .map(|(stream, replies)| self.answer(stream, replies))
            .collect())
    }

    /// What is pending is asked last, so an entry that was delivered and is not pending has been acknowledged.
    pub fn sample(&self, streams: &[Arc<str>]) -> Result<Vec<State>> {
        let commands = |stream: &Arc<str>| {
            let info = |what| redis::cmd("XINFO").arg(what).arg(&**stream).clone();
            [info("STREAM"), info("GROUPS"), self.on_group("XPENDING", stream)]
                .map(|command| Request::for_key(&**stream).with(&command).within(0))
        };
        let mut states = Vec::new();
        for streams in streams.chunks(SAMPLES_AT_ONCE) {
            let mut replies = self.redis.send(&streams.iter().flat_map(commands).collect::<Vec<_>>())?.into_iter();
            let mut next = || replies.next().unwrap_or_default();
            for stream in streams {
                states.push(self.state(stream, next(), next(), next())?);
            }
        }
        Ok(states)
    }

    fn state(&self, stream: &str, info: Vec<Value>, groups: Vec<Value>, pending: Vec<Value>) -> Result<State> {
        let id = |facts: &Facts, name| fact::<Vec<u8>>(facts, name).and_then(|id| parse_id(&id)).unwrap_or(0);
        let is_missing =
            |replies| reply::first_error(replies).is_some_and(|error| error.details() == Some("no such key"));
        if is_missing(&info) || is_missing(&groups) {
            return Ok(State::default());
        }
        let (info, groups): (Facts, Vec<Facts>) = (self.answer(stream, info)?, self.answer(stream, groups)?);
        let group = groups.iter().find(|group| fact::<String>(group, "name").as_ref() == Some(&self.config().group));
        // The group may go between two commands.
        let group = group.filter(|_| reply::first_error(&pending).is_none_or(|error| error.code() != "NOGROUP"));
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

    pub fn end(&self, state: &State) -> Option<Offset> {
        let bound = self.config().end.as_ref().unwrap_or(&Bound::Latest);
        self.opening().mode.is_bounded().then(|| state.resolve(bound).offset.min(state.last + 1))
    }

    /// The first thing that a run which commits does. Gives the streams that there is something to read from.
    ///
    /// The startup mode serves only a first start: a stream that appears later, or again, is read from its beginning.
    pub fn start_group(&self, streams: &[Arc<str>], events: &mut Vec<Event>) -> Result<Vec<Arc<str>>> {
        let Opening { mode, resets, start, .. } = self.opening();
        if *resets {
            if self.has_live_members(streams)? {
                let group = &self.config().group;
                return Err(Error::runtime(format!("the group {group} has live members; stop them before --reset")));
            }
            self.forget(streams, events)?;
        }
        let was_read =
            || self.all_commits(streams).is_ok_and(|all| all.iter().any(|stored| !stored.commits.is_empty()));
        let is_first_start = self.sample(streams)?.iter().all(|state| state.group.is_none()) && !was_read();
        let start = if is_first_start && mode.resumes() { start } else { &Bound::Earliest };
        Ok(self.with_groups(streams, start, events)?.into_iter().map(|(stream, _)| stream).collect())
    }

    /// Makes the group wherever it is missing, and leaves out the streams that are not there to be waited for.
    pub fn with_groups(
        &self,
        streams: &[Arc<str>],
        start: &Bound,
        events: &mut Vec<Event>,
    ) -> Result<Vec<(Arc<str>, State)>> {
        let is_awaited = !self.opening().mode.is_bounded() && matches!(self.config().names, Names::Listed(_));
        let mut states = self.sample(streams)?;
        if states.iter().any(|state| state.group.is_none()) {
            let mut starts = Vec::new();
            for (stream, state) in streams.iter().zip(&states).filter(|(_, state)| state.group.is_none()) {
                if !state.exists && matches!(self.config().names, Names::Listed(_)) {
                    let waiting = if is_awaited { "; waiting for it" } else { "" };
                    tracing::warn!("the stream {stream} does not exist{waiting}");
                }
                if state.exists || is_awaited {
                    starts.push((Arc::clone(stream), state.resolve(start)));
                }
            }
            self.create_groups(&starts, events)?;
            states = self.sample(streams)?;
        }
        Ok(streams.iter().cloned().zip(states).filter(|(_, state)| state.group.is_some()).collect())
    }

    /// Its commit is made with it, so that the origin is known before any consumer has acknowledged an entry.
    fn create_groups(&self, starts: &[(Arc<str>, Position)], events: &mut Vec<Event>) -> Result<()> {
        let create = |(stream, start): &(Arc<str>, Position)| {
            let mut create = self.on_group("XGROUP CREATE", stream);
            // Without the count of entries Redis can't tell how many were trimmed unread.
            create.arg(show_id(start.offset - 1)).arg("MKSTREAM").arg(start.entries.map(|read| ("ENTRIESREAD", read)));
            (Arc::clone(stream), create)
        };
        let (mut made, mut failure) = (Vec::new(), Ok(()));
        for (start, outcome) in starts.iter().zip(self.query_each::<()>(starts.iter().map(create))?) {
            match outcome {
                Ok(()) => made.push(start.clone()),
                Err(error) if error.is_reply("BUSYGROUP") => {}
                Err(error) => failure = Err(error),
            }
        }
        let (streams, starts): (Vec<_>, Vec<_>) = made.into_iter().unzip();
        let mut earlier = self.drop_commits(&streams, events).into_iter();
        let store = |(stream, start): (Arc<str>, Position)| {
            let mut commit = Commit::starting_at(start, fastrand::u32(..));
            if let Some(earlier) = earlier.next().flatten().filter(|_| start.entries == Some(0)) {
                let counted = earlier.position.entries.unwrap_or(0).saturating_sub(earlier.past.entries.unwrap_or(0));
                commit.past.forgone = earlier.past.forgone + counted;
            }
            (Arc::clone(&stream), self.store(&stream, &commit))
        };
        // The user may have no right to pfpipe's keys, and then there are none.
        let _ = self.query_each::<Value>(streams.into_iter().zip(starts).map(store));
        failure
    }

    /// Deletes what is stored of groups that are gone, and gives their commits. After a failure it gives none.
    pub fn drop_commits(&self, streams: &[Arc<str>], events: &mut Vec<Event>) -> Vec<Option<Commit>> {
        let delete =
            |stream: &Arc<str>| (Arc::clone(stream), redis::cmd("DEL").arg(self.key("commits", stream)).clone());
        let stored = self.all_commits(streams).unwrap_or_default();
        let deleted = self.query_each::<Value>(streams.iter().take(stored.len()).map(delete)).unwrap_or_default();
        let (mut retired, mut earlier) = (Vec::new(), Vec::new());
        for ((stream, Stored { mut commits, .. }), deleted) in streams.iter().zip(stored).zip(deleted) {
            commits.retain(|_, _| deleted.is_ok());
            retired.extend(commits.iter().map(|(owner, commit)| self.marker_name(owner, stream, commit)));
            earlier.push(commits.remove(GROUP_COMMIT));
        }
        events.extend((!retired.is_empty()).then_some(Event::Retired(retired)));
        earlier
    }

    pub fn list(&self, streams: &[Arc<str>], young_since: i64) -> Result<Vec<Listing>> {
        let listing = |(stream, state): (&Arc<str>, State)| {
            let Extent { first, end, .. } = state.extent();
            let young = state.resolve(&Bound::Timestamp(young_since.max(0))).offset.min(end);
            Listing { partition: Partition::Stream(Arc::clone(stream)), first, young, end }
        };
        Ok(streams.iter().zip(self.sample(streams)?).map(listing).collect())
    }

    /// Those of each stream, with how many entries each has pending, and for how many milliseconds it has been idle.
    pub fn consumers(&self, streams: &[Arc<str>]) -> Result<Vec<Vec<(String, u64, u64)>>> {
        let ask = |stream: &Arc<str>| (Arc::clone(stream), self.on_group("XINFO CONSUMERS", stream));
        let consumer = |one: &Facts| Some((fact(one, "name")?, fact(one, "pending")?, fact(one, "idle")?));
        let all = self.query_each::<Vec<Facts>>(streams.iter().map(ask))?;
        Ok(all.iter().map(|own| own.iter().flatten().filter_map(consumer).collect()).collect())
    }

    /// Whether other processes share any of the streams through the group.
    pub fn has_live_members(&self, streams: &[Arc<str>]) -> Result<bool> {
        let names: BTreeSet<_> = self.consumers(streams)?.into_iter().flatten().map(|(name, ..)| name).collect();
        for consumer in names {
            let holder = self
                .holder(&alive(&consumer))
                .or_else(|error| if error.is_reply("NOPERM") { Ok(None) } else { Err(error) });
            if consumer != self.consumer() && holder?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn forget(&self, streams: &[Arc<str>], events: &mut Vec<Event>) -> Result<()> {
        self.drop_commits(streams, events);
        let with_group = streams.iter().zip(self.sample(streams)?).filter(|(_, state)| state.group.is_some());
        let destroy = with_group.map(|(stream, _)| (Arc::clone(stream), self.on_group("XGROUP DESTROY", stream)));
        self.query_each::<Value>(destroy)?.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// A key of pfpipe's on the same server as `name`.
    pub fn key(&self, kind: &str, name: &str) -> String {
        let group = self.config().group.replace('%', "%25").replace(':', "%3A");
        own_key(slot_of(name.as_bytes()), format_args!("{kind}:{group}:{name}"))
    }

    /// The generation tells apart the same job on several servers, which may all write to one Redis.
    pub fn marker_name(&self, owner: &str, stream: &str, commit: &Commit) -> Arc<str> {
        let owner = if owner == GROUP_COMMIT { WHOLE_STREAM } else { owner };
        format!("{:08x}:{owner}:{}:{stream}", commit.generation, self.config().group).into()
    }

    pub fn all_commits(&self, streams: &[Arc<str>]) -> Result<Vec<Stored>> {
        let request = |stream: &Arc<str>| {
            Request::for_key(&**stream).with(redis::cmd("HGETALL").arg(self.key("commits", stream)))
        };
        let mut all = Vec::new();
        for (stream, replies) in streams.iter().zip(self.redis.send(&streams.iter().map(request).collect::<Vec<_>>())?)
        {
            let mut stored = Stored::default();
            for (field, value) in self.answer::<Vec<(String, Vec<u8>)>>(stream, replies)? {
                match field.as_str() {
                    SHARED => stored.is_shared = true,
                    ENTRIES_READ => {
                        stored.entries_read =
                            String::from_utf8_lossy(&value).parse().ok().filter(|read| *read < u64::MAX)
                    }
                    _ => stored.commits.extend(Commit::decode(&value)?.map(|commit| (field, commit))),
                }
            }
            all.push(stored);
        }
        Ok(all)
    }

    pub fn store(&self, stream: &str, commit: &Commit) -> Cmd {
        redis::cmd("HSET").arg(self.key("commits", stream)).arg(GROUP_COMMIT).arg(commit.encode()).clone()
    }

    pub fn holder(&self, lease: &str) -> Result<Option<String>> {
        self.redis.query(lease, redis::cmd("GET").arg(self.key("lease", lease)))
    }

    /// Takes or renews a lease. False where another process has it.
    pub fn hold(&self, lease: &str) -> Result<bool> {
        match self.holder(lease)? {
            None => self.redis.query(lease, self.set_lease(lease, self.consumer()).arg("NX")),
            Some(holder) if holder == self.consumer() => self.prolong(lease),
            Some(_) => Ok(false),
        }
    }

    /// False where the lease has lapsed or holds something else.
    pub fn renew(&self, lease: &str, value: &str) -> Result<bool> {
        Ok(self.holder(lease)?.as_deref() == Some(value) && self.prolong(lease)?)
    }

    /// Unlike `SET`, this is allowed when Redis is out of memory.
    fn prolong(&self, lease: &str) -> Result<bool> {
        self.redis.query(lease, redis::cmd("PEXPIRE").arg(self.key("lease", lease)).arg(LEASE.as_millis() as u64))
    }

    pub fn set_lease(&self, lease: &str, value: &str) -> Cmd {
        redis::cmd("SET").arg(self.key("lease", lease)).arg(value).arg("PX").arg(LEASE.as_millis() as u64).clone()
    }

    pub fn release(&self, lease: &str, value: &str) {
        if self.holder(lease).is_ok_and(|holder| holder.as_deref() == Some(value)) {
            let _ = self.redis.query::<Value>(lease, redis::cmd("DEL").arg(self.key("lease", lease)));
        }
    }
}

type Facts = HashMap<String, Value>;

fn fact<T: FromRedisValue>(facts: &Facts, name: &str) -> Option<T> {
    reply::parse(facts.get(name)?.clone()).ok()
}

/// The lease that a consumer renews for as long as it runs.
pub fn alive(consumer: &str) -> String {
    format!("alive:{consumer}")
}

/// The ids and fields in a reply. An entry that has been deleted has no fields.
pub fn entries(reply: &Value) -> impl Iterator<Item = (Offset, Option<&[Value]>)> {
    reply.as_sequence().unwrap_or_default().iter().filter_map(|entry| match entry.as_sequence()? {
        [Value::BulkString(id), Value::Array(fields)] => Some((parse_id(id)?, Some(&fields[..]))),
        [Value::BulkString(id), ..] => Some((parse_id(id)?, None)),
        _ => None,
    })
}

/// False where there was no room for it, and it must be read again. With nothing before it, it is too large instead.
pub fn add_entry(batch: &mut Batch, id: Offset, fields: &[Value], had_all_the_room: bool) -> bool {
    let timestamp = i64::try_from(id >> 64).ok();
    match (fields.iter().all(is_whole), had_all_the_room) {
        (true, _) => batch.add_packed(id, timestamp, |out| reply::pack_fields(fields, out)),
        (false, true) => batch.add_too_large(id, timestamp, &[]),
        (false, false) => return false,
    }
    true
}

/// The entries from `first` up to, but not including, `end`.
pub fn range(stream: &str, first: Offset, end: Offset, count: usize) -> Cmd {
    redis::cmd("XRANGE")
        .arg(stream)
        .arg(show_id(first))
        .arg(show_id(end.saturating_sub(1)))
        .arg("COUNT")
        .arg(count)
        .clone()
}
