//! Takes this consumer's share of streams: first its own pending entries, then new ones and those left by others.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::server::{Group, Server, State, add_entry, entries, range};
use super::{pace, parse_id, show_id, turns};
use crate::clients::redis::Request;
use crate::engine::source::Batch;
use crate::progress::{Offset, Position, Reach, Read, ReadId};
use crate::runtime::error::Result;

const UPKEEP: Duration = Duration::from_secs(1);
const LOOKS_AT_ONCE: usize = 2000;
/// Of one stream. While acknowledgements are refused, the ids would otherwise pile up here and in Redis.
const MAX_UNACKNOWLEDGED: u64 = 2_000_000;

/// For each stream, what its latest read has passed on and is not acknowledged yet. The reader adds, and commits take.
#[derive(Clone, Default)]
pub struct Receipts(Arc<Mutex<HashMap<Arc<str>, Unacknowledged>>>);

pub struct Unacknowledged {
    read: ReadId,
    /// How many the read had passed on before these.
    pub acknowledged: u64,
    pub ids: VecDeque<Offset>,
}

impl Receipts {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<Arc<str>, Unacknowledged>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// None for a read that a later one has replaced, whose entries are that one's to take again.
    fn with<T>(&self, stream: &str, read: ReadId, work: impl FnOnce(&mut VecDeque<Offset>) -> T) -> Option<T> {
        self.lock().get_mut(stream).filter(|receipts| receipts.read == read).map(|receipts| work(&mut receipts.ids))
    }
}

pub struct Shares {
    shares: BTreeMap<ReadId, Share>,
    receipts: Receipts,
    kept_up: Option<Instant>,
    /// The shares that this round has yet to serve, in order.
    turns: Vec<ReadId>,
    /// Whether the last read served as many streams as it could.
    was_full: bool,
}

struct Share {
    stream: Arc<str>,
    read: Arc<Read>,
    receipts: Receipts,
    taken: u64,
    /// Entries that were found deleted since the last run.
    deleted: u64,
    phase: Phase,
    /// The next id that the group had not delivered, when it was last seen to have nothing new.
    quiet_from: Option<Offset>,
    should_claim: bool,
    /// Not even its first entry fitted beside the other streams'.
    lacked_room: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// After this id.
    OwnPending(Offset),
    New,
    Over(Reach),
}

/// Other consumers' pending entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    Nothing,
    Later,
    Now,
}

impl Shares {
    pub fn new(receipts: &Receipts) -> Self {
        Self { shares: BTreeMap::new(), receipts: receipts.clone(), kept_up: None, turns: Vec::new(), was_full: false }
    }

    pub fn start(&mut self, stream: &Arc<str>, read: &Arc<Read>) {
        let mut all = self.receipts.lock();
        if all.get(stream).is_none_or(|earlier| earlier.read < read.id) {
            all.insert(Arc::clone(stream), Unacknowledged { read: read.id, acknowledged: 0, ids: VecDeque::new() });
        }
        let share = Share {
            stream: Arc::clone(stream),
            read: Arc::clone(read),
            receipts: self.receipts.clone(),
            taken: 0,
            deleted: 0,
            phase: Phase::OwnPending(0),
            quiet_from: None,
            should_claim: true,
            lacked_room: false,
        };
        self.shares.insert(read.id, share);
    }

    pub fn stop(&mut self, read: ReadId) {
        self.shares.remove(&read);
    }

    pub fn len(&self) -> usize {
        self.shares.len()
    }

    pub fn have_turns_left(&self) -> bool {
        !self.turns.is_empty() || self.shares.values().any(|share| matches!(share.phase, Phase::OwnPending(_)))
    }

    /// Gives each share that is worth a closer look a turn. One command tells whether a quiet stream has anything new.
    fn start_round(&mut self, server: &Server) -> Result<()> {
        let interval = UPKEEP.min(server.config().claim_after).max(pace(self.shares.len()));
        if self.kept_up.is_none_or(|last| last.elapsed() > interval) {
            self.kept_up = Some(Instant::now());
            self.shares.values_mut().for_each(|share| (share.should_claim, share.quiet_from) = (true, None));
        }
        let peek = |share: &Share| {
            Some(
                Request::for_key(&*share.stream)
                    .with(&range(&share.stream, share.quiet_from?, Offset::MAX, 1))
                    .within(0),
            )
        };
        let mut peeked = server.redis.send(&self.shares.values().filter_map(peek).collect::<Vec<_>>())?.into_iter();
        let busy = self
            .shares
            .values()
            .filter(|share| share.quiet_from.is_none() || peeked.next() != Some(vec![Value::Array(Vec::new())]));
        self.turns = busy.map(|share| share.read.id).collect();
        Ok(())
    }

    pub fn read(&mut self, server: &Server, count: usize, batch: &mut Batch) -> Result<()> {
        self.shares.retain(|_, share| !matches!(share.phase, Phase::Over(_)));
        if self.turns.is_empty() && !self.shares.is_empty() {
            self.start_round(server)?;
        }
        let (streams, count) = turns(count, self.turns.len());
        // Streams that have nothing cost no room, so more are looked at than are served.
        let looked_at = if self.was_full { streams } else { streams.max(LOOKS_AT_ONCE) };
        // Only with all the room to itself can an entry turn out to be too large.
        let cramped =
            self.shares.values_mut().find_map(|share| std::mem::take(&mut share.lacked_room).then_some(share.read.id));
        let next: Vec<_> =
            cramped.map_or_else(|| self.turns.iter().take(looked_at).copied().collect(), |read| vec![read]);
        let mut busy: Vec<_> =
            self.shares.values_mut().filter(|share| next.binary_search(&share.read.id).is_ok()).collect();
        let known: Vec<_> = busy.iter().map(|share| share.unacknowledged()).collect();
        let states = server.sample(&busy.iter().map(|share| Arc::clone(&share.stream)).collect::<Vec<_>>())?;
        let (mut outcomes, mut reads) = (Vec::new(), Vec::new());
        for ((share, state), known) in busy.iter_mut().zip(&states).zip(known) {
            if reads.len() == streams {
                break;
            }
            let outcome = share.prepare(server, state, known, count);
            reads.extend(outcome.iter().flatten().map(|command| (Arc::clone(&share.stream), command.clone())));
            outcomes.push(outcome.map(|command| command.is_some()));
        }
        self.was_full = reads.len() == streams;
        let last_served = if outcomes.len() < busy.len() {
            outcomes.len().checked_sub(1).map(|last| busy[last].read.id)
        } else {
            next.last().copied()
        };
        self.turns.retain(|read| cramped.is_some() || Some(*read) > last_served);

        let is_alone = reads.len() == 1;
        let mut replies = server.query_each(reads.into_iter())?.into_iter();
        let mut failure = Ok(());
        for ((share, state), outcome) in busy.iter_mut().zip(&states).zip(outcomes) {
            let taken = share.taken;
            let reply = outcome.and_then(|has_read| has_read.then(|| replies.next()).flatten().transpose());
            match reply.and_then(|reply| share.finish(server, state, reply, (count, is_alone), batch)) {
                Err(error) if error.is_reply("NOGROUP") => share.phase = Phase::Over(Reach::Dislodged),
                outcome => failure = failure.and(outcome),
            }
            let reach = if let Phase::Over(reach) = share.phase { reach } else { Reach::Behind };
            if share.taken > taken || share.deleted > 0 || reach.is_final() {
                let after = Position { entries: Some(share.taken), ..Position::default() };
                batch.end_run(&share.read, after, reach).deleted = std::mem::take(&mut share.deleted);
            }
        }
        failure
    }
}

impl Share {
    /// How many entries it may have pending. None while it has yet to take those that are.
    fn unacknowledged(&self) -> Option<u64> {
        self.receipts.with(&self.stream, self.read.id, |ids| ids.len() as u64).filter(|_| self.phase == Phase::New)
    }

    /// The `XREADGROUP` to send, if any. `known` is what was unacknowledged before the sample.
    fn prepare(&mut self, server: &Server, state: &State, known: Option<u64>, mut count: usize) -> Result<Option<Cmd>> {
        let Some(group) = &state.group else {
            self.phase = Phase::Over(Reach::Dislodged);
            return Ok(None);
        };
        let pending = group.pending.iter().find(|(name, _)| name == server.consumer()).map_or(0, |(_, count)| *count);
        // A read on a socket that was given up can still reach Redis, and leave entries pending unseen.
        if known.is_some_and(|known| pending > known) {
            self.phase = Phase::OwnPending(0);
        } else if pending == 0 && matches!(self.phase, Phase::OwnPending(_)) {
            self.phase = Phase::New;
        }
        let after = match self.phase {
            Phase::OwnPending(after) => show_id(after),
            Phase::New if self.unacknowledged() > Some(MAX_UNACKNOWLEDGED) => return Ok(None),
            Phase::New => {
                self.notice_trimming(server, state, group)?;
                let end = self.read.until.unwrap_or(Offset::MAX).min(state.last + 1);
                if group.delivered + 1 >= end {
                    return Ok(None);
                }
                // The group would deliver past a bounded run's end.
                if end <= state.last {
                    count =
                        entries(&server.query(&self.stream, &range(&self.stream, group.delivered + 1, end, count))?)
                            .count();
                }
                ">".into()
            }
            Phase::Over(_) => return Ok(None),
        };
        let mut command = redis::cmd("XREADGROUP");
        command.arg("GROUP").arg(&server.config().group).arg(server.consumer()).arg("COUNT").arg(count);
        Ok((count > 0).then(|| command.arg("STREAMS").arg(&*self.stream).arg(after).clone()))
    }

    /// Takes the reply to that. `is_alone` is for a read that had no other in its round trip.
    fn finish(
        &mut self,
        server: &Server,
        state: &State,
        reply: Option<Value>,
        (count, is_alone): (usize, bool),
        batch: &mut Batch,
    ) -> Result<()> {
        let of_stream = reply.as_ref().and_then(|reply| reply.as_sequence()?.first()?.as_sequence()?.get(1));
        let phase = self.phase;
        let last = self.take(server, of_stream.unwrap_or(&Value::Nil), is_alone, batch)?;
        self.quiet_from = None;
        match (phase, &state.group) {
            (Phase::OwnPending(_), _) => self.phase = last.map_or(Phase::New, Phase::OwnPending),
            (Phase::New, Some(group)) if self.phase == phase && self.unacknowledged() <= Some(MAX_UNACKNOWLEDGED) => {
                let is_ending = self.read.until.is_some() && last.is_none();
                let awaited = match (self.should_claim || is_ending, batch.is_full()) {
                    (true, false) => self.claim(server, group, count, batch)?,
                    (true, true) if group.pending.iter().any(|(name, _)| name != server.consumer()) => Awaited::Now,
                    (true, true) => Awaited::Nothing,
                    (false, _) => Awaited::Later,
                };
                self.should_claim = awaited == Awaited::Now;
                self.quiet_from = (last.is_none() && !self.should_claim).then_some(group.delivered + 1);
                if is_ending && awaited == Awaited::Nothing {
                    self.phase = Phase::Over(Reach::Ended);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives the last id that it has dealt with. Entries that there was no room for stay pending, and are read next.
    fn take(&mut self, server: &Server, reply: &Value, is_alone: bool, batch: &mut Batch) -> Result<Option<Offset>> {
        let mut deleted = Vec::new();
        let mut last = reply.as_sequence().and_then(|all| parse_entry_id(all.last()?));
        let is_rereading = matches!(self.phase, Phase::OwnPending(_));
        self.receipts.with(&self.stream, self.read.id, |ids| {
            let passed_on: HashSet<_> = if is_rereading { ids.iter().copied().collect() } else { HashSet::new() };
            let first = entries(reply).next().map(|(id, _)| id);
            for (id, fields) in entries(reply).filter(|(id, _)| passed_on.is_empty() || !passed_on.contains(id)) {
                let Some(fields) = fields else {
                    deleted.push(show_id(id));
                    continue;
                };
                if !add_entry(batch, id, fields, is_alone && first == Some(id)) {
                    (self.phase, last) = (Phase::OwnPending(id - 1), Some(id - 1));
                    self.lacked_room = first == Some(id);
                    break;
                }
                ids.push_back(id);
                self.taken += 1;
            }
        });
        if !deleted.is_empty() {
            self.deleted += server.query::<u64>(&self.stream, server.on_group("XACK", &self.stream).arg(deleted))?;
        }
        Ok(last)
    }

    /// Redis says nothing when unread entries are trimmed, and forgets it with the next read.
    fn notice_trimming(&mut self, server: &Server, state: &State, group: &Group) -> Result<()> {
        let lost = group.entries_read.map_or(0, |read| state.removed().saturating_sub(read));
        if lost > 0 && group.delivered < state.last && state.first.is_none_or(|first| first > group.delivered) {
            let mut correct = server.on_group("XGROUP SETID", &self.stream);
            correct.arg(show_id(group.delivered)).arg("ENTRIESREAD").arg(state.removed());
            server.query::<()>(&self.stream, &correct)?;
            self.deleted += lost;
        }
        Ok(())
    }

    /// `XAUTOCLAIM` would also take this consumer's own entries, and drop those that a live one is still counting.
    fn claim(&mut self, server: &Server, group: &Group, count: usize, batch: &mut Batch) -> Result<Awaited> {
        let (stream, idle) = (Arc::clone(&self.stream), server.config().claim_after.as_millis() as u64);
        let last = self.read.until.map_or("+".into(), |end| show_id(end - 1));
        let mut awaited = Awaited::Nothing;
        for (other, _) in group.pending.iter().filter(|(consumer, _)| consumer != server.consumer()) {
            let mut oldest = server.on_group("XPENDING", &stream);
            let pending: Vec<(String, Value, u64, Value)> =
                server.query(&stream, oldest.arg("-").arg(&last).arg(count).arg(other))?;
            let mut due: Vec<_> =
                pending.iter().filter(|(_, _, waited, _)| *waited >= idle).map(|(id, ..)| id).collect();
            if due.is_empty() {
                awaited = awaited.max(if pending.is_empty() { Awaited::Nothing } else { Awaited::Later });
                continue;
            }
            awaited = Awaited::Now;
            let claimed: Value =
                server.query(&stream, server.on_group("XCLAIM", &stream).arg(server.consumer()).arg(idle).arg(&due))?;
            self.take(server, &claimed, false, batch)?;
            // The rest were either deleted, and so dropped by the claim, or taken by another consumer first.
            let taken: HashSet<_> = entries(&claimed).map(|(id, _)| Some(id)).collect();
            due.retain(|id| !taken.contains(&parse_id(id.as_bytes())));
            let lookup = |id: &&String| {
                Request::for_key(&*stream).with(redis::cmd("XRANGE").arg(&*stream).arg(id).arg(id)).within(0)
            };
            let found = server.redis.send(&due.iter().map(lookup).collect::<Vec<_>>())?;
            self.deleted += found.iter().filter(|found| found[..] == [Value::Array(Vec::new())]).count() as u64;
        }
        Ok(awaited)
    }
}

fn parse_entry_id(entry: &Value) -> Option<Offset> {
    if let Value::BulkString(id) = entry.as_sequence()?.first()? { parse_id(id) } else { None }
}
