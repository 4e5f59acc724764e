//! Reads streams in order by `XRANGE`, which leaves their groups alone.
//!
//! It polls, since a blocking read would hide what is trimmed while it waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::server::{INFOS_AT_ONCE, Server, StreamInfo};
use super::{pace, parse_id, show_id};
use crate::clients::redis::{Item, Items, Request, reply};
use crate::engine::source::{Batch, Reader, reply_room};
use crate::progress::{Offset, Position, Reach, Read, ReadId};
use crate::record::value::{self, pack};
use crate::runtime::error::{Error, Result};
use crate::runtime::threads::Cancel;

const ENTRIES_AT_ONCE: usize = 2048;
const BATCHES_AT_ONCE: usize = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// Between two polls of a stream that has long been quiet. Each further stream adds a little.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_PER_STREAM: Duration = Duration::from_micros(250);
/// A poll for the next entry does not show one that was trimmed at once.
const INFO_INTERVAL: Duration = Duration::from_secs(1);

pub struct StreamReader {
    server: Server,
    cursors: BTreeMap<ReadId, Cursor>,
    /// How many entries fill a batch.
    count: usize,
    /// Whether the last read served as many streams as it could.
    was_full: bool,
    cancel: Cancel,
}

struct Cursor {
    stream: Arc<str>,
    read: Arc<Read>,
    next: Position,
    reach: Reach,
    is_paused: bool,
    /// The last read gave nothing, though `XINFO` before it had entries.
    was_empty: bool,
    inspected_at: Instant,
    /// When it is to be looked at next. Those that have waited longest come first.
    due_at: Instant,
    /// It grows while the stream is quiet. Zero where there is reason to expect entries.
    pause: Duration,
}

impl Reader for StreamReader {
    fn start(&mut self, reads: &[Arc<Read>]) {
        let now = Instant::now();
        for read in reads {
            let cursor = Cursor {
                stream: read.partition.name().into(),
                read: Arc::clone(read),
                next: Position { window: None, ..read.from },
                reach: Reach::Behind,
                is_paused: false,
                was_empty: false,
                inspected_at: now,
                due_at: now,
                pause: Duration::ZERO,
            };
            self.cursors.insert(read.id, cursor);
        }
    }

    fn stop(&mut self, read: ReadId) {
        self.cursors.remove(&read);
    }

    fn pause(&mut self, read: ReadId, is_paused: bool) {
        if let Some(cursor) = self.cursors.get_mut(&read) {
            cursor.is_paused = is_paused;
        }
    }

    fn read(&mut self, batch: &mut Batch) -> Result<()> {
        self.poll_quiet_streams()?;
        let outcome = self.read_due_streams(batch);
        self.cursors.retain(|_, cursor| !cursor.reach.is_final());
        self.count =
            batch.messages_to_fill().map_or(self.count, |count| count.min(ENTRIES_AT_ONCE).min(16 * self.count));
        if batch.segments.is_empty() && outcome.is_ok() {
            // A stream that is paused may be resumed at any moment.
            let wait = |cursor: &Cursor| match cursor.is_paused {
                true => SHORTEST_PAUSE,
                false => cursor.due_at.saturating_duration_since(Instant::now()),
            };
            self.cancel.sleep(self.cursors.values().map(wait).fold(LONGEST_PAUSE, Duration::min));
        }
        outcome
    }
}

impl StreamReader {
    pub fn new(server: Server, cancel: &Cancel) -> Self {
        Self { server, cursors: BTreeMap::new(), count: 8, was_full: false, cancel: cancel.clone() }
    }

    fn longest_pause(&self) -> Duration {
        LONGEST_PAUSE + PAUSE_PER_STREAM * self.cursors.len() as u32
    }

    /// One cheap command tells whether a quiet stream has anything new.
    fn poll_quiet_streams(&mut self) -> Result<()> {
        let (now, longest) = (Instant::now(), self.longest_pause());
        let info_interval = INFO_INTERVAL.max(pace(self.cursors.len()));
        let mut quiet: Vec<_> =
            self.cursors.values_mut().filter(|one| one.is_due(now) && !one.pause.is_zero()).collect();
        quiet.retain(|cursor| now - cursor.inspected_at < info_interval);
        for cursors in quiet.chunks_mut(4 * INFOS_AT_ONCE) {
            let poll = |cursor: &&mut Cursor| {
                Request::for_key(&*cursor.stream)
                    .with(&range(&cursor.stream, cursor.next.offset, Offset::MAX, 1))
                    .within(0)
            };
            let replies = self.server.redis.send(&cursors.iter().map(poll).collect::<Vec<_>>())?;
            for (cursor, reply) in cursors.iter_mut().zip(replies) {
                match reply == [Value::Array(Vec::new())] {
                    true => cursor.rest(now, longest),
                    false => cursor.pause = Duration::ZERO,
                }
            }
        }
        Ok(())
    }

    fn read_due_streams(&mut self, batch: &mut Batch) -> Result<()> {
        let (now, longest) = (Instant::now(), self.longest_pause());
        let info_interval = INFO_INTERVAL.max(pace(self.cursors.len()));
        let mut due: Vec<_> = self.cursors.values_mut().filter(|cursor| cursor.is_due(now)).collect();
        due.retain(|cursor| cursor.pause.is_zero() || now - cursor.inspected_at >= info_interval);
        due.sort_by_key(|cursor| cursor.due_at);
        let (served, each) = turns(self.count, due.len());
        // Streams that have nothing cost no room, so more are looked at than are served.
        due.truncate(if self.was_full { served } else { served.max(INFOS_AT_ONCE) });
        let infos = self.server.info(&due.iter().map(|cursor| Arc::clone(&cursor.stream)).collect::<Vec<_>>())?;
        let with_entries = due.iter().zip(&infos).filter(|(cursor, info)| cursor.has_more(info)).take(served);
        let request = |(cursor, info): (&&mut Cursor, &StreamInfo)| {
            let command = range(&cursor.stream, cursor.next.offset, cursor.end(info), each);
            Request { unparsed: true, ..Request::for_key(&*cursor.stream).with(&command).within(reply_room()) }
        };
        let requests: Vec<_> = with_entries.map(request).collect();
        self.was_full = requests.len() == served;
        let mut replies = self.server.redis.send(&requests)?.into_iter();
        let mut is_first = true;
        for (cursor, info) in due.into_iter().zip(&infos) {
            let has_more = cursor.has_more(info);
            let had_all_the_room = has_more && std::mem::take(&mut is_first);
            let was_served = match has_more.then(|| replies.next()) {
                None => cursor.take(info, &[], each, false, batch)?,
                Some(None) => false,
                Some(Some(reply)) => {
                    let reply: Vec<u8> = self.server.answer(&cursor.stream, reply)?;
                    cursor.take(info, &reply, each, had_all_the_room, batch)?
                }
            };
            // One that got no turn, or no room, stays at the front.
            if !was_served {
                cursor.pause = Duration::ZERO;
                continue;
            }
            cursor.inspected_at = now;
            if has_more {
                (cursor.due_at, cursor.pause) = (now, Duration::ZERO);
            } else {
                cursor.rest(now, longest);
            }
        }
        Ok(())
    }
}

/// How many of the busy streams one read serves, and how many entries it takes of each. `count` entries fill a batch.
///
/// Many streams get several batches' worth, so that round trips are shared and each stream's segment is worth its cost.
fn turns(count: usize, streams: usize) -> (usize, usize) {
    let each = count.div_ceil(streams.max(1)).max(count.min(64));
    ((BATCHES_AT_ONCE * count / each.max(1)).max(1), each)
}

impl Cursor {
    fn is_due(&self, now: Instant) -> bool {
        !self.is_paused && self.due_at <= now
    }

    fn rest(&mut self, now: Instant, longest: Duration) {
        self.pause = (2 * self.pause).clamp(SHORTEST_PAUSE.max(longest / 20), longest);
        self.due_at = now + self.pause;
    }

    fn end(&self, info: &StreamInfo) -> Offset {
        self.read.until.unwrap_or(Offset::MAX).min(info.last + 1)
    }

    fn has_more(&self, info: &StreamInfo) -> bool {
        !self.reach.is_final() && self.next.offset < self.end(info)
    }

    /// False where there was no room for any of the entries. `is_first` is for the first reply of its round trip.
    fn take(
        &mut self,
        info: &StreamInfo,
        reply: &[u8],
        count: usize,
        is_first: bool,
        batch: &mut Batch,
    ) -> Result<bool> {
        if self.reach.is_final() {
            return Ok(true);
        }
        // It was deleted or rolled back, which must not pass for the end of the read.
        if self.read.until.is_some_and(|until| until > info.last + 1) {
            self.reach = Reach::OutOfRange;
            batch.end_segment(&self.read, self.next, self.reach);
            return Ok(true);
        }
        let mut entries = Entries::of(reply);
        // Only another `XINFO` tells whether the stream was deleted since this one.
        self.was_empty = self.has_more(info) && entries.left == 0 && !self.was_empty;
        if self.was_empty {
            return Ok(true);
        }
        let before = (self.next, self.reach);
        let trimmed = self.notice_trimming(info);
        let mut deleted = trimmed;
        let (mut taken, mut has_room) = (0, true);
        let mut failure = Ok(());
        while entries.left > 0 {
            has_room = false;
            let Ok(id) = entries.take().map_err(|error| failure = Err(error)) else { break };
            has_room = entries.add_to(batch, id, is_first && taken == 0);
            if !has_room {
                break;
            }
            self.next.offset = id + 1;
            taken += 1;
        }
        self.next.entries = self.next.entries.map(|entries| entries + taken as u64);
        self.reach = Reach::Behind;
        if taken < count && has_room {
            self.next.offset = self.next.offset.max(self.end(info));
        }
        if self.next.offset >= self.end(info) {
            self.reach = if self.read.until.is_some() { Reach::Ended } else { Reach::CaughtUp };
        }
        if self.next.offset == info.last + 1 {
            // These went from the middle, or were trimmed just before they were asked for.
            deleted += self.next.entries.replace(info.added).map_or(0, |read| info.added.saturating_sub(read));
        }
        if (self.next, self.reach) != before || deleted > 0 {
            let segment = batch.end_segment(&self.read, self.next, self.reach);
            (segment.deleted, segment.is_thinned) = (deleted, deleted > trimmed);
        }
        failure.map(|()| has_room || taken > 0)
    }

    /// Redis says nothing when entries are trimmed. Only their count tells, once the stream starts after the cursor.
    fn notice_trimming(&mut self, info: &StreamInfo) -> u64 {
        if !self.has_more(info) || info.first.is_some_and(|first| first <= self.next.offset) {
            return 0;
        }
        let counted = self.next.entries.replace(info.removed());
        // A repair may start in mid-stream, at no known count. The stream reached further back when it was planned.
        let is_repair = self.read.fresh == Offset::MAX;
        counted.map_or(u64::from(is_repair && info.removed() > 0), |counted| info.removed().saturating_sub(counted))
    }
}

/// The entries in a reply to `XRANGE`.
struct Entries<'r> {
    items: Items<'r>,
    left: usize,
    /// The names and values of the entry that was taken last. None for one that there was no room for.
    parts: Vec<Option<&'r [u8]>>,
}

impl<'r> Entries<'r> {
    fn of(reply: &'r [u8]) -> Self {
        let mut items = Items(reply);
        let left = if let Some(Item::Array(count)) = items.next() { count } else { 0 };
        Self { items, left, parts: Vec::new() }
    }

    /// Gives the entry's id.
    fn take(&mut self) -> Result<Offset> {
        self.left -= 1;
        let malformed = || Error::runtime("Redis sent a stream's entry in an unexpected shape");
        let mut next = || self.items.next();
        let (Some(Item::Array(2)), Some(Item::String(id)), Some(Item::Array(parts))) = (next(), next(), next()) else {
            return Err(malformed());
        };
        self.parts.clear();
        let part = |item| if let Item::String(text) = item { Some(text) } else { None };
        self.parts.extend(self.items.by_ref().take(parts).map(part));
        parse_id(id).ok_or_else(malformed)
    }

    /// False where there was no room for it, and it must be read again. With nothing before it, it is too large instead.
    fn add_to(&self, batch: &mut Batch, id: Offset, had_all_the_room: bool) -> bool {
        let timestamp = i64::try_from(id >> 64).ok();
        let pack = |out: &mut Vec<u8>| {
            pack::begin_row(self.parts.len() / 2, out);
            for [name, value] in self.parts.as_chunks().0 {
                reply::pack_field(
                    name.unwrap_or_default(),
                    value::Value::text_or_bytes(value.unwrap_or_default()),
                    out,
                );
            }
        };
        match (self.parts.iter().all(Option::is_some), had_all_the_room) {
            (true, _) => batch.add_packed(id, timestamp, pack),
            (false, true) => batch.add_too_large(id, timestamp, &[]),
            (false, false) => return false,
        }
        true
    }
}

/// The entries from `first` up to, but not including, `end`.
fn range(stream: &str, first: Offset, end: Offset, count: usize) -> Cmd {
    redis::cmd("XRANGE")
        .arg(stream)
        .arg(show_id(first))
        .arg(show_id(end.saturating_sub(1)))
        .arg("COUNT")
        .arg(count)
        .clone()
}
