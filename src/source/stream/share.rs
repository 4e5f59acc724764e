//! Takes this consumer's share of streams: first its own pending entries, then new ones and those left by others.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::Value;

use super::server::{Group, Server, State, add_entry, entries, range};
use super::{count_each, parse_id, show_id};
use crate::error::Result;
use crate::progress::{Offset, Position, Reach, Read, ReadId};
use crate::redis::Request;
use crate::source::Batch;

const UPKEEP: Duration = Duration::from_secs(1);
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
        Self { shares: BTreeMap::new(), receipts: receipts.clone(), kept_up: None }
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
        };
        self.shares.insert(read.id, share);
    }

    pub fn stop(&mut self, read: ReadId) {
        self.shares.remove(&read);
    }

    pub fn len(&self) -> usize {
        self.shares.len()
    }

    pub fn are_starting(&self) -> bool {
        self.shares.values().any(|share| matches!(share.phase, Phase::OwnPending(_)))
    }

    pub fn read(&mut self, server: &Server, count: usize, batch: &mut Batch) -> Result<()> {
        self.shares.retain(|_, share| !matches!(share.phase, Phase::Over(_)));
        if self.shares.is_empty() {
            return Ok(());
        }
        let upkeep = self.kept_up.is_none_or(|last| last.elapsed() > UPKEEP.min(server.config().claim_after));
        let mut busy = busy(self.shares.values_mut().collect(), server, upkeep)?;
        let known: Vec<_> = busy.iter().map(|share| share.unacknowledged()).collect();
        let states = server.sample(&busy.iter().map(|share| Arc::clone(&share.stream)).collect::<Vec<_>>())?;
        let count = count_each(count, busy.len());
        for ((share, state), known) in busy.iter_mut().zip(&states).zip(known) {
            // A read on a socket that was given up can still reach Redis, and leave entries pending unseen.
            let mut pending = state.group.iter().flat_map(|group| &group.pending);
            if pending.any(|(name, count)| name == server.consumer() && known.is_some_and(|known| *count > known)) {
                share.phase = Phase::OwnPending(0);
            }
            share.should_claim |= upkeep;
            let taken = share.taken;
            let outcome = match share.step(server, state, count, batch) {
                Err(error) if error.is_reply("NOGROUP") => {
                    share.phase = Phase::Over(Reach::Dislodged);
                    Ok(())
                }
                outcome => outcome,
            };
            let reach = if let Phase::Over(reach) = share.phase { reach } else { Reach::Behind };
            if share.taken > taken || share.deleted > 0 || reach.is_final() {
                let after = Position { entries: Some(share.taken), ..Position::default() };
                batch.end_run(&share.read, after, reach).deleted = std::mem::take(&mut share.deleted);
            }
            outcome?;
        }
        if upkeep {
            self.kept_up = Some(Instant::now());
        }
        Ok(())
    }
}

/// The shares that are worth a closer look. One command tells whether a quiet stream has anything new.
fn busy<'s>(mut shares: Vec<&'s mut Share>, server: &Server, all: bool) -> Result<Vec<&'s mut Share>> {
    let quiet_from = |share: &Share| share.quiet_from.filter(|_| !all);
    let peek = |share: &&mut Share| {
        Some(Request::for_key(&*share.stream).with(&range(&share.stream, quiet_from(share)?, Offset::MAX, 1)))
    };
    let mut peeked = server.redis.send(&shares.iter().filter_map(peek).collect::<Vec<_>>())?.into_iter();
    shares.retain(|share| quiet_from(share).is_none() || peeked.next() != Some(vec![Value::Array(Vec::new())]));
    Ok(shares)
}

impl Share {
    /// How many entries it may have pending. None while it has yet to take those that are.
    fn unacknowledged(&self) -> Option<u64> {
        self.receipts.with(&self.stream, self.read.id, |ids| ids.len() as u64).filter(|_| self.phase == Phase::New)
    }

    fn step(&mut self, server: &Server, state: &State, count: usize, batch: &mut Batch) -> Result<()> {
        let Some(group) = &state.group else {
            self.phase = Phase::Over(Reach::Dislodged);
            return Ok(());
        };
        match self.phase {
            Phase::OwnPending(after) => {
                self.quiet_from = None;
                let last = self.read_group(server, &show_id(after), count, batch)?;
                self.phase = last.map_or(Phase::New, Phase::OwnPending);
            }
            Phase::New if self.unacknowledged() > Some(MAX_UNACKNOWLEDGED) => {}
            Phase::New => {
                self.notice_trimming(server, state, group)?;
                let found = self.read_new(server, state, group, count, batch)?;
                let is_ending = self.read.until.is_some() && !found;
                let awaited = if self.should_claim || is_ending {
                    self.claim(server, group, count, batch)?
                } else {
                    Awaited::Later
                };
                self.should_claim = awaited == Awaited::Now;
                self.quiet_from = (!found && !self.should_claim).then_some(group.delivered + 1);
                if is_ending && awaited == Awaited::Nothing {
                    self.phase = Phase::Over(Reach::Ended);
                }
            }
            Phase::Over(_) => {}
        }
        Ok(())
    }

    /// Gives the last id in the reply.
    fn take(&mut self, server: &Server, reply: &Value, batch: &mut Batch) -> Result<Option<Offset>> {
        let mut deleted = Vec::new();
        let is_rereading = matches!(self.phase, Phase::OwnPending(_));
        self.receipts.with(&self.stream, self.read.id, |ids| {
            let passed_on: HashSet<_> = if is_rereading { ids.iter().copied().collect() } else { HashSet::new() };
            for (id, fields) in entries(reply).filter(|(id, _)| passed_on.is_empty() || !passed_on.contains(id)) {
                let Some(fields) = fields else {
                    deleted.push(show_id(id));
                    continue;
                };
                add_entry(batch, id, fields);
                ids.push_back(id);
                self.taken += 1;
            }
        });
        if !deleted.is_empty() {
            self.deleted += server.query::<u64>(&self.stream, server.on_group("XACK", &self.stream).arg(deleted))?;
        }
        let last = reply.as_sequence().and_then(|all| parse_entry_id(all.last()?));
        Ok(last)
    }

    fn read_group(&mut self, server: &Server, after: &str, count: usize, batch: &mut Batch) -> Result<Option<Offset>> {
        let mut command = redis::cmd("XREADGROUP");
        command.arg("GROUP").arg(&server.config().group).arg(server.consumer()).arg("COUNT").arg(count);
        let reply: Value = server.query(&self.stream, command.arg("STREAMS").arg(&*self.stream).arg(after))?;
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
        let end = self.read.until.unwrap_or(Offset::MAX).min(state.last + 1);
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
            self.take(server, &claimed, batch)?;
            // The rest were either deleted, and so dropped by the claim, or taken by another consumer first.
            let taken: HashSet<_> = entries(&claimed).map(|(id, _)| Some(id)).collect();
            due.retain(|id| !taken.contains(&parse_id(id.as_bytes())));
            let lookup =
                |id: &&String| Request::for_key(&*stream).with(redis::cmd("XRANGE").arg(&*stream).arg(id).arg(id));
            let found = server.redis.send(&due.iter().map(lookup).collect::<Vec<_>>())?;
            self.deleted += found.iter().filter(|found| found[..] == [Value::Array(Vec::new())]).count() as u64;
        }
        Ok(awaited)
    }
}

fn parse_entry_id(entry: &Value) -> Option<Offset> {
    if let Value::BulkString(id) = entry.as_sequence()?.first()? { parse_id(id) } else { None }
}
