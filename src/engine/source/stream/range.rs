//! Reads streams in order by `XRANGE`, which leaves their groups alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::server::{Server, State, add_entry, entries, range};
use super::turns;
use crate::engine::source::Batch;
use crate::progress::{Offset, Position, Reach, Read, ReadId};
use crate::runtime::error::Result;

#[derive(Default)]
pub struct Ranges(BTreeMap<ReadId, Cursor>);

struct Cursor {
    stream: Arc<str>,
    read: Arc<Read>,
    next: Position,
    reach: Reach,
    is_paused: bool,
    /// The last read gave nothing, though the sample before it had entries.
    was_empty: bool,
    served: Instant,
}

impl Ranges {
    pub fn start(&mut self, stream: Arc<str>, read: &Arc<Read>) {
        let next = Position { window: None, ..read.from };
        self.0.insert(
            read.id,
            Cursor {
                stream,
                read: Arc::clone(read),
                next,
                reach: Reach::Behind,
                is_paused: false,
                was_empty: false,
                served: Instant::now(),
            },
        );
    }

    pub fn stop(&mut self, read: ReadId) {
        self.0.remove(&read);
    }

    pub fn pause(&mut self, read: ReadId, is_paused: bool) {
        if let Some(cursor) = self.0.get_mut(&read) {
            cursor.is_paused = is_paused;
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn read(&mut self, server: &Server, count: usize, batch: &mut Batch) -> Result<()> {
        let mut open: Vec<_> = self.0.values_mut().filter(|cursor| !cursor.is_paused).collect();
        if open.is_empty() {
            return Ok(());
        }
        // Those that have waited longest come first. One that is behind needs no wider look for work.
        open.sort_by_key(|cursor| cursor.served);
        let (streams, each) = turns(count, open.iter().filter(|cursor| cursor.reach == Reach::Behind).count());
        if let Some((last, _)) =
            open.iter().enumerate().filter(|(_, cursor)| cursor.reach == Reach::Behind).nth(streams)
        {
            open.truncate(last);
        }
        let states = server.sample(&open.iter().map(|cursor| Arc::clone(&cursor.stream)).collect::<Vec<_>>())?;
        let request = |(cursor, state): (&&mut Cursor, &State)| {
            cursor.has_more(state).then(|| {
                (Arc::clone(&cursor.stream), range(&cursor.stream, cursor.next.offset, cursor.end(state), each))
            })
        };
        let mut replies = server.query_each(open.iter().zip(&states).filter_map(request).take(streams))?.into_iter();
        let mut is_first = true;
        for (cursor, state) in open.iter_mut().zip(&states) {
            let reply = if cursor.has_more(state) { replies.next().transpose()? } else { Some(redis::Value::Nil) };
            let had_all_the_room = cursor.has_more(state) && std::mem::take(&mut is_first);
            match reply {
                Some(reply) if cursor.take(state, &reply, each, had_all_the_room, batch) => {
                    cursor.served = Instant::now()
                }
                _ => cursor.reach = Reach::Behind,
            }
        }
        self.0.retain(|_, cursor| !cursor.reach.is_final());
        Ok(())
    }
}

impl Cursor {
    fn end(&self, state: &State) -> Offset {
        self.read.until.unwrap_or(Offset::MAX).min(state.last + 1)
    }

    fn has_more(&self, state: &State) -> bool {
        !self.reach.is_final() && self.next.offset < self.end(state)
    }

    /// False where there was no room for any of the entries. `is_first` is for the first reply of its round trip.
    fn take(&mut self, state: &State, reply: &redis::Value, count: usize, is_first: bool, batch: &mut Batch) -> bool {
        if self.reach.is_final() {
            return true;
        }
        // It was deleted or rolled back, which must not pass for the end of the read.
        if self.read.until.is_some_and(|until| until > state.last + 1) {
            self.reach = Reach::Dislodged;
            batch.end_run(&self.read, self.next, self.reach);
            return true;
        }
        // Only another sample tells whether the stream was deleted since this one.
        self.was_empty = self.has_more(state) && entries(reply).next().is_none() && !self.was_empty;
        if self.was_empty {
            return true;
        }
        let before = (self.next, self.reach);
        let mut deleted = self.notice_trimming(state);
        let (mut taken, mut has_room) = (0, true);
        for (id, fields) in entries(reply) {
            has_room = add_entry(batch, id, fields.unwrap_or_default(), is_first && taken == 0);
            if !has_room {
                break;
            }
            self.next.offset = id + 1;
            taken += 1;
        }
        self.next.entries = self.next.entries.map(|entries| entries + taken as u64);
        self.reach = Reach::Behind;
        if taken < count && has_room {
            self.next.offset = self.next.offset.max(self.end(state));
        }
        if self.next.offset >= self.end(state) {
            self.reach = if self.read.until.is_some() { Reach::Ended } else { Reach::CaughtUp };
        }
        if self.next.offset == state.last + 1 {
            // These went from the middle, or were trimmed just before they were asked for.
            deleted += self.next.entries.replace(state.added).map_or(0, |read| state.added.saturating_sub(read));
        }
        if (self.next, self.reach) != before || deleted > 0 {
            batch.end_run(&self.read, self.next, self.reach).deleted = deleted;
        }
        has_room || taken > 0
    }

    /// Redis says nothing when entries are trimmed. Only their count tells, once the stream starts after the cursor.
    fn notice_trimming(&mut self, state: &State) -> u64 {
        if !self.has_more(state) || state.first.is_some_and(|first| first <= self.next.offset) {
            return 0;
        }
        let counted = self.next.entries.replace(state.removed());
        // A repair may start in mid-stream, at no known count. The stream reached further back when it was planned.
        let is_repair = self.read.fresh == Offset::MAX;
        counted.map_or(u64::from(is_repair && state.removed() > 0), |counted| state.removed().saturating_sub(counted))
    }
}
