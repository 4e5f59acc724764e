//! Reads streams by `XRANGE`, which leaves their groups alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::server::{Server, State, add_entry, entries, range};
use super::{ENTRIES_AT_ONCE, Idle, show_id};
use crate::error::{Error, Result};
use crate::redis::Request;
use crate::source::{Batch, Position, Reach, Reader};

/// Of all the entries ever added, how many are behind the furthest one read. `u64::MAX` until that is known.
pub type EntriesRead = Arc<AtomicU64>;

pub struct Cursor {
    stream: String,
    next: u128,
    /// Entries before this are read again, and so are counted already.
    fresh: u128,
    end: Option<u128>,
    read: EntriesRead,
    is_starting: bool,
    has_ended: bool,
}

impl Cursor {
    pub fn new(stream: &str, start: &Position, commit: &Position, end: Option<u128>, read: &EntriesRead) -> Self {
        let (stream, read) = (stream.into(), Arc::clone(read));
        Self { stream, next: start.offset, fresh: commit.fresh(), end, read, is_starting: true, has_ended: false }
    }

    fn notice_trimming(&mut self, server: &Server, state: &State) {
        let is_before_first = state.first.is_none_or(|first| first >= self.next);
        if std::mem::take(&mut self.is_starting)
            && self.next < self.fresh
            && state.removed() > 0
            && state.first.is_none_or(|first| first > self.next)
        {
            let (stream, from) = (&self.stream, show_id(self.next));
            tracing::error!(
                "stream {stream}: any entries from {from} to its present start are trimmed, and can't be read again"
            );
        }
        if is_before_first {
            let read = self.read.load(Ordering::Relaxed);
            server.report_lost(&self.stream, state.removed().saturating_sub(read));
            self.read.store(
                if self.next >= self.fresh || read == u64::MAX { state.removed() } else { read.max(state.removed()) },
                Ordering::Relaxed,
            );
        } else if self.next > state.last {
            self.read.store(state.added, Ordering::Relaxed);
        }
    }
}

pub struct Ranges {
    server: Server,
    cursors: Vec<Cursor>,
    count: usize,
    idle: Idle,
}

impl Ranges {
    pub fn new(server: Server, cursors: Vec<Cursor>) -> Self {
        Self { server, cursors, count: 16, idle: Idle::default() }
    }
}

impl Reader for Ranges {
    fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        let Self { server, cursors, .. } = self;
        let mut open: Vec<_> = cursors.iter_mut().enumerate().filter(|(_, cursor)| !cursor.has_ended).collect();
        let states = server.sample(&open.iter().map(|(_, cursor)| cursor.stream.clone()).collect::<Vec<_>>())?;
        let count = self.count.div_ceil(open.len().max(1)).max(self.count.min(64));
        for ((lane, cursor), state) in open.iter_mut().zip(&states) {
            if server.reading.commits && state.group.is_none() {
                return Err(Error::outage(format!("the group on the stream {} has gone", cursor.stream)));
            }
            cursor.notice_trimming(server, state);
            let (end, before) = (cursor.end.unwrap_or(u128::MAX).min(state.last + 1), batch.messages.len());
            if cursor.next < end {
                let request = Request::for_key(&cursor.stream).with(&range(&cursor.stream, cursor.next, end, count));
                let reply = server.answer(&cursor.stream, server.redis.send(&[request])?.pop().unwrap_or_default())?;
                let mut fresh = 0;
                for (id, fields) in entries(&reply) {
                    add_entry(batch, id, fields.unwrap_or_default());
                    (cursor.next, fresh) = (id + 1, fresh + u64::from(id >= cursor.fresh));
                }
                let _ = cursor
                    .read
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |read| Some(read.saturating_add(fresh)));
                cursor.next = if batch.messages.len() - before < count { end } else { cursor.next };
            }
            cursor.has_ended = cursor.end.is_some() && cursor.next >= end;
            if cursor.has_ended || batch.messages.len() > before {
                batch.end_run(
                    *lane,
                    Position::at(cursor.next),
                    if cursor.has_ended { Reach::Ended } else { Reach::Behind },
                );
            }
        }
        let is_over = server.reading.bounded && cursors.iter().all(|cursor| cursor.has_ended);
        self.count = batch.messages_to_fill().map_or(self.count, |count| count.min(ENTRIES_AT_ONCE));
        self.idle.after(is_over || !batch.messages.is_empty(), self.cursors.len());
        Ok(!is_over)
    }
}
