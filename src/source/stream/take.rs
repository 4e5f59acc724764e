//! Takes a consumer's entries: first any replay, then its own pending ones, then new ones and those left by others.

use std::ops::Range;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use redis::Value;

use super::consumer::Receipts;
use super::server::{Group, Server, State, add_entry, entries, range};
use super::{ENTRIES_AT_ONCE, Idle, parse_id, show_id};
use crate::error::{Error, Result};
use crate::redis::Request;
use crate::source::{Batch, Position, Reach, Reader};

const UPKEEP: Duration = Duration::from_secs(1);

pub struct Share {
    stream: String,
    position: Position,
    committed: Position,
    end: Option<u128>,
    /// None for an adopted consumer, which is only replayed.
    receipts: Option<Receipts>,
    phase: Phase,
    /// The next id that the group had not delivered, when it was last seen to have nothing new.
    quiet_from: Option<u128>,
    should_claim: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// From this id, up to what the group had delivered when the replay began.
    Replay(u128, Option<u128>),
    /// After this id.
    OwnPending(u128),
    New,
    Done,
}

impl Share {
    pub fn new(
        stream: &str,
        start: Position,
        committed: Position,
        end: Option<u128>,
        receipts: Option<Receipts>,
    ) -> Self {
        let phase = Phase::Replay(start.offset, (start >= committed).then_some(0));
        Self {
            stream: stream.into(),
            position: start,
            committed,
            end,
            receipts,
            phase,
            quiet_from: None,
            should_claim: false,
        }
    }

    fn take(&mut self, server: &Server, reply: &Value, batch: &mut Batch) -> Result<Option<u128>> {
        let (mut last, mut deleted) = (None, Vec::new());
        if let Some(receipts) = &self.receipts {
            let mut receipts = receipts.lock().unwrap_or_else(PoisonError::into_inner);
            for (id, fields) in entries(reply) {
                last = Some(id);
                let Some(fields) = fields else {
                    deleted.push(show_id(id));
                    continue;
                };
                add_entry(batch, id, fields);
                receipts.push_back(id);
                self.position.taken += 1;
            }
        }
        if !deleted.is_empty() {
            server.report_lost(
                &self.stream,
                server.query(&self.stream, server.on_group("XACK", &self.stream).arg(deleted))?,
            );
        }
        Ok(last)
    }

    /// How many entries it may have pending. None while it has yet to take those that are.
    fn unacknowledged(&self) -> Option<u64> {
        let receipts = self.receipts.as_ref().filter(|_| self.phase == Phase::New)?;
        Some(receipts.lock().unwrap_or_else(PoisonError::into_inner).len() as u64)
    }

    /// One step of its phase.
    fn read(&mut self, server: &Server, state: &State, count: usize, batch: &mut Batch) -> Result<()> {
        let group = state
            .group
            .as_ref()
            .ok_or_else(|| Error::outage(format!("the group on the stream {} has gone", self.stream)))?;
        match self.phase {
            Phase::Replay(from, until) => {
                self.replay(server, state, from..until.unwrap_or(group.delivered + 1), count, batch)?
            }
            Phase::OwnPending(after) => {
                self.phase =
                    self.read_group(server, &show_id(after), count, batch)?.map_or(Phase::New, Phase::OwnPending);
            }
            Phase::New => {
                self.position.offset = self.position.offset.max(group.oldest_unacknowledged());
                self.notice_trimming(server, state, group)?;
                let found = self.read_new(server, state, group, count, batch)?;
                let awaited = if self.should_claim || self.end.is_some() && !found {
                    self.claim(server, group, count, batch)?
                } else {
                    Awaited::Later
                };
                self.should_claim = awaited == Awaited::Now;
                self.quiet_from = (!found && !self.should_claim).then_some(group.delivered + 1);
                if self.end.is_some() && !found && awaited == Awaited::Nothing {
                    self.phase = Phase::Done;
                }
            }
            Phase::Done => {}
        }
        Ok(())
    }

    /// The position stays behind the commit until all is replayed, so that a crash starts the replay again.
    fn replay(
        &mut self,
        server: &Server,
        state: &State,
        ids: Range<u128>,
        count: usize,
        batch: &mut Batch,
    ) -> Result<()> {
        let Range { start: from, end: until } = ids;
        if matches!(self.phase, Phase::Replay(_, None))
            && state.removed() > 0
            && state.first.is_none_or(|first| first > from)
        {
            tracing::error!(
                "stream {}: any entries from {} to its present start are trimmed, and can't be replayed",
                self.stream,
                show_id(from)
            );
        }
        let reply = if from < until {
            server.query(&self.stream, &range(&self.stream, from, until, count))?
        } else {
            Value::Nil
        };
        let mut next = None;
        for (id, fields) in entries(&reply) {
            add_entry(batch, id, fields.unwrap_or_default());
            next = Some(id + 1);
        }
        (self.position, self.phase) = match (next, &self.receipts) {
            (Some(next), _) => (self.position, Phase::Replay(next, Some(until))),
            (None, Some(_)) => (self.committed, Phase::OwnPending(0)),
            (None, None) => (Position { taken: self.committed.taken + 1, ..self.committed }, Phase::Done),
        };
        Ok(())
    }

    fn read_group(&mut self, server: &Server, after: &str, count: usize, batch: &mut Batch) -> Result<Option<u128>> {
        let mut command = redis::cmd("XREADGROUP");
        command.arg("GROUP").arg(&server.config.group).arg(&server.consumer).arg("COUNT").arg(count);
        let reply: Value = server.query(&self.stream, command.arg("STREAMS").arg(&self.stream).arg(after))?;
        let of_stream = reply.as_sequence().and_then(|streams| streams.first()?.as_sequence()?.get(1));
        self.take(server, of_stream.unwrap_or(&Value::Nil), batch)
    }

    fn read_new(
        &mut self,
        server: &Server,
        state: &State,
        group: &Group,
        mut count: usize,
        batch: &mut Batch,
    ) -> Result<bool> {
        let end = self.end.unwrap_or(u128::MAX).min(state.last + 1);
        if group.delivered + 1 >= end {
            return Ok(false);
        }
        // The group would deliver past a bounded run's end.
        if end <= state.last {
            count =
                entries(&server.query(&self.stream, &range(&self.stream, group.delivered + 1, end, count))?).count();
        }
        Ok(count > 0 && self.read_group(server, ">", count, batch)?.is_some())
    }

    /// Redis says nothing when unread entries are trimmed, and forgets it with the next read.
    fn notice_trimming(&self, server: &Server, state: &State, group: &Group) -> Result<()> {
        let lost = group.entries_read.map_or(0, |read| state.removed().saturating_sub(read));
        if lost > 0 && group.delivered < state.last && state.first.is_none_or(|first| first > group.delivered) {
            server.report_lost(&self.stream, lost);
            let mut correct = server.on_group("XGROUP SETID", &self.stream);
            server.query::<()>(
                &self.stream,
                correct.arg(show_id(group.delivered)).arg("ENTRIESREAD").arg(state.removed()),
            )?;
        }
        Ok(())
    }

    /// `XAUTOCLAIM` would also take this consumer's own entries, and drop those that a live one is still counting.
    fn claim(&mut self, server: &Server, group: &Group, count: usize, batch: &mut Batch) -> Result<Awaited> {
        let (stream, idle) = (self.stream.clone(), server.config.claim_after.as_millis() as u64);
        let last = self.end.map_or("+".into(), |end| show_id(end - 1));
        let mut awaited = Awaited::Nothing;
        for (other, _) in group.pending.iter().filter(|(consumer, _)| *consumer != server.consumer) {
            let mut oldest = server.on_group("XPENDING", &stream);
            let pending: Vec<(String, Value, u64, Value)> =
                server.query(&stream, oldest.arg("-").arg(&last).arg(count).arg(other))?;
            let mut due: Vec<_> =
                pending.iter().filter(|(_, _, waited, _)| *waited >= idle).map(|(id, ..)| id).collect();
            awaited = awaited.max(if !due.is_empty() {
                Awaited::Now
            } else if pending.is_empty() {
                Awaited::Nothing
            } else {
                Awaited::Later
            });
            if due.is_empty() {
                continue;
            }
            let claimed: Value =
                server.query(&stream, server.on_group("XCLAIM", &stream).arg(&server.consumer).arg(idle).arg(&due))?;
            self.take(server, &claimed, batch)?;
            // The rest were either deleted, and so dropped by the claim, or taken by another consumer first.
            due.retain(|id| entries(&claimed).all(|(taken, _)| Some(taken) != parse_id(id.as_bytes())));
            let lookups: Vec<_> = due
                .iter()
                .map(|id| Request::for_key(&stream).with(redis::cmd("XRANGE").arg(&stream).arg(id).arg(id)))
                .collect();
            let deleted =
                server.redis.send(&lookups)?.iter().filter(|found| found[..] == [Value::Array(Vec::new())]).count();
            server.report_lost(&stream, deleted as u64);
        }
        Ok(awaited)
    }
}

/// Other consumers' pending entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    Nothing,
    Later,
    Now,
}

pub struct Taker {
    server: Server,
    shares: Vec<Share>,
    count: usize,
    kept_up: Option<Instant>,
    idle: Idle,
}

impl Taker {
    pub fn new(server: Server, shares: Vec<Share>) -> Self {
        Self { server, shares, count: 16, kept_up: None, idle: Idle::default() }
    }

    /// The lanes worth a closer look. One command tells whether a quiet stream has anything new.
    fn busy(&self, all: bool) -> Result<Vec<usize>> {
        let open = || self.shares.iter().enumerate().filter(|(_, share)| share.phase != Phase::Done);
        let quiet_from = |share: &Share| share.quiet_from.filter(|_| !all);
        let peek = |(_, share): (usize, &Share)| {
            Some(Request::for_key(&share.stream).with(&range(&share.stream, quiet_from(share)?, u128::MAX, 1)))
        };
        let mut peeked = self.server.redis.send(&open().filter_map(peek).collect::<Vec<_>>())?.into_iter();
        let is_busy = |(_, share): &(usize, &Share)| {
            quiet_from(share).is_none() || peeked.next() != Some(vec![Value::Array(Vec::new())])
        };
        Ok(open().filter(is_busy).map(|(lane, _)| lane).collect())
    }
}

impl Reader for Taker {
    fn read(&mut self, batch: &mut Batch) -> Result<bool> {
        let upkeep = self.kept_up.is_none_or(|last| last.elapsed() > UPKEEP.min(self.server.config.claim_after));
        let lanes = self.busy(upkeep)?;
        let known: Vec<_> = lanes.iter().map(|lane| self.shares[*lane].unacknowledged()).collect();
        let states =
            self.server.sample(&lanes.iter().map(|lane| self.shares[*lane].stream.clone()).collect::<Vec<_>>())?;
        let count = self.count.div_ceil(lanes.len().max(1)).max(self.count.min(64));
        for ((lane, state), known) in lanes.iter().zip(&states).zip(known) {
            let share = &mut self.shares[*lane];
            // A read on a socket that was given up can still reach Redis. The next session takes what it left.
            let mut pending = state.group.iter().flat_map(|group| &group.pending);
            if pending.any(|(name, count)| *name == self.server.consumer && known.is_some_and(|known| *count > known)) {
                return Err(Error::outage(format!("stream {}: entries went to this consumer unseen", share.stream)));
            }
            share.should_claim |= upkeep;
            let outcome = share.read(&self.server, state, count, batch);
            batch.end_run(*lane, share.position, Reach::Behind);
            outcome?;
        }
        if upkeep {
            self.kept_up = Some(Instant::now());
        }
        self.count = batch.messages_to_fill().map_or(self.count, |count| count.min(ENTRIES_AT_ONCE));
        let is_starting = self.shares.iter().any(|share| !matches!(share.phase, Phase::New | Phase::Done));
        self.idle.after(is_starting || !batch.messages.is_empty(), self.shares.len());
        Ok(!self.server.reading.bounded || self.shares.iter().any(|share| share.phase != Phase::Done))
    }
}
