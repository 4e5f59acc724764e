//! What one key holds, in memory: a sketch's registers, or an exact counter's members.

use crate::clients::redis::{Link, Request, own_key};
use crate::clients::slots::slot_of;
use crate::query::{KeyState, ask_each, read_set};
use crate::runtime::error::{Error, Result};
use crate::runtime::hash::hash;
use crate::store::hyperloglog::{Sketch, register_of};
use crate::store::layout::NamedCounter;

const MEMBERS_PER_COMMAND: usize = 1024;
/// What a member takes beyond its bytes, here and in Redis's time.
const MEMBER_BYTES: usize = 64;
/// A killed rebuild's half-made set goes by itself.
const ASIDE_MILLIS: i64 = 3_600_000;

#[derive(Clone)]
pub enum Contents {
    Sketch(Sketch),
    /// With the memory that its members take.
    Set(foldhash::HashSet<Box<[u8]>>, usize),
}

impl Contents {
    pub fn empty(counter: &NamedCounter) -> Self {
        if counter.is_exact { Self::Set(Default::default(), 0) } else { Self::Sketch(Sketch::default()) }
    }

    /// What Redis holds in each key. None for one that does not exist.
    pub async fn read(link: &Link, counter: &NamedCounter, keys: &[Vec<u8>]) -> Result<Vec<Option<Self>>> {
        let is_no_count = |key: &[u8]| {
            let key = String::from_utf8_lossy(key);
            Error::runtime(format!(
                "the key {} holds something other than a count, so nothing is changed",
                key.escape_debug()
            ))
        };
        let mut all = Vec::new();
        if counter.is_exact {
            for key in keys {
                let mut set = Self::empty(counter);
                let add = |members: Vec<Vec<u8>>| {
                    members.iter().for_each(|member| set.add(member));
                    Ok(())
                };
                all.push(match read_set(link, key, None, add).await? {
                    KeyState::Counted => Some(set),
                    KeyState::Nothing => None,
                    KeyState::SomethingElse => return Err(is_no_count(key)),
                });
            }
            return Ok(all);
        }
        let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
        for (key, reply) in keys.iter().zip(ask_each(link, &keys, |key| redis::cmd("GET").arg(key).clone()).await?) {
            all.push(match reply {
                redis::Value::Nil => None,
                redis::Value::BulkString(stored) if let Some(sketch) = Sketch::decode(&stored) => {
                    Some(Self::Sketch(sketch))
                }
                _ => return Err(is_no_count(key)),
            });
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Sketch(sketch) => sketch.registers().next().is_none(),
            Self::Set(members, _) => members.is_empty(),
        }
    }

    /// Roughly, both here and on the way to Redis.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Sketch(sketch) => sketch.memory(),
            Self::Set(_, bytes) => *bytes,
        }
    }

    pub fn add(&mut self, element: &[u8]) {
        match self {
            Self::Sketch(sketch) => sketch.add(element),
            Self::Set(members, _) if members.contains(element) => {}
            Self::Set(members, bytes) => {
                members.insert(element.into());
                *bytes += element.len() + MEMBER_BYTES;
            }
        }
    }

    /// Takes out the member, or the register that this element may have set.
    pub fn remove(&mut self, element: &[u8]) {
        match self {
            Self::Sketch(sketch) => {
                let (register, rank) = register_of(hash(element));
                if sketch.rank(register) == rank {
                    sketch.clear(register);
                }
            }
            Self::Set(members, bytes) => {
                if members.remove(element) {
                    *bytes -= element.len() + MEMBER_BYTES;
                }
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Sketch(sketch), other) => other.add_to(sketch),
            (set, Self::Set(members, _)) => members.iter().for_each(|member| set.add(member)),
            (Self::Set(..), Self::Sketch(_)) => unreachable!("a counter's keys are all of one kind"),
        }
    }

    /// Keeps only what merging it into `other` would add there.
    pub fn subtract(&mut self, other: &Self) {
        match (self, other) {
            (Self::Sketch(sketch), Self::Sketch(other)) => {
                let held: Vec<_> =
                    sketch.registers().filter(|(register, rank)| other.rank(*register) >= *rank).collect();
                held.into_iter().for_each(|(register, _)| sketch.clear(register));
            }
            (Self::Set(members, bytes), Self::Set(others, _)) => {
                members.retain(|member| !others.contains(member));
                *bytes = members.iter().map(|member| member.len() + MEMBER_BYTES).sum();
            }
            _ => unreachable!("a counter's keys are all of one kind"),
        }
    }

    pub fn add_to(&self, union: &mut Sketch) {
        match self {
            Self::Sketch(sketch) => sketch.registers().for_each(|(register, rank)| union.raise(register, rank)),
            Self::Set(members, _) => members.iter().for_each(|member| union.add(member)),
        }
    }

    /// The count of several keys together, as a question would give it.
    pub fn count<'c>(keys: impl Iterator<Item = &'c Self>) -> u64 {
        let (mut union, mut distinct) = (Sketch::default(), foldhash::HashSet::<&[u8]>::default());
        for contents in keys {
            match contents {
                Self::Sketch(_) => contents.add_to(&mut union),
                Self::Set(members, _) => distinct.extend(members.iter().map(|member| &**member)),
            }
        }
        union.count() + distinct.len() as u64
    }

    /// The commands that put it in the key's place. Outside a transaction, a set is made aside and then renamed.
    pub fn writes(&self, key: &[u8], expires_at: Option<i64>, is_in_transaction: bool) -> Vec<Request> {
        let request = |command: &redis::Cmd| Request::for_key(key).with(command);
        let members = match self {
            Self::Sketch(sketch) => {
                return vec![request(
                    redis::cmd("SET").arg(key).arg(sketch.encode()).arg(expires_at.map(|at| ("PXAT", at))),
                )];
            }
            Self::Set(members, _) => members.iter().map(|member| &**member).collect::<Vec<_>>(),
        };
        let aside = own_key(slot_of(key), format_args!("rebuild:{:016x}", fastrand::u64(..)));
        let is_in_place = is_in_transaction || members.is_empty();
        let made = if is_in_place { key } else { aside.as_bytes() };
        let mut writes = vec![request(redis::cmd("UNLINK").arg(made))];
        for members in members.chunks(MEMBERS_PER_COMMAND) {
            writes.push(request(redis::cmd("SADD").arg(made).arg(members)));
            writes.extend((!is_in_place).then(|| request(redis::cmd("PEXPIRE").arg(made).arg(ASIDE_MILLIS))));
        }
        let mut expire = redis::cmd(if expires_at.is_some() { "PEXPIREAT" } else { "PERSIST" });
        expire.arg(key).arg(expires_at);
        if is_in_place {
            writes.push(request(&expire));
        } else {
            // RENAME would free the old set while all others wait.
            let swap = request(&redis::cmd("MULTI")).with(redis::cmd("UNLINK").arg(key));
            writes.push(swap.with(redis::cmd("RENAME").arg(made).arg(key)).with(&expire).with(&redis::cmd("EXEC")));
        }
        writes
    }
}
