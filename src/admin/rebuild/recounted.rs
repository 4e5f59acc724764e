//! One key of a rebuild, in memory: a sketch, or an exact counter's set.

use std::collections::HashMap;

use crate::clients::redis::{Link, Request, own_key};
use crate::clients::slots::slot_of;
use crate::query::{Held, read_set};
use crate::runtime::error::Result;
use crate::store::hyperloglog::Sketch;
use crate::store::index::Index;
use crate::store::layout::NamedCounter;
use crate::store::watch;

const MEMBERS_PER_COMMAND: usize = 1024;
/// What a member takes beyond its bytes, here and in Redis's time.
const MEMBER_BYTES: usize = 64;
/// A killed rebuild's half-made set goes by itself.
const ASIDE_MILLIS: i64 = 3_600_000;

pub enum Recounted {
    Sketch(Sketch),
    /// With the memory that its members take.
    Set(foldhash::HashSet<Box<[u8]>>, usize),
}

impl Recounted {
    pub fn empty(counter: &NamedCounter) -> Self {
        if counter.is_exact { Self::Set(Default::default(), 0) } else { Self::Sketch(Sketch::default()) }
    }

    /// Gives how many bytes it has grown by, roughly.
    pub fn add(&mut self, element: &[u8]) -> usize {
        match self {
            Self::Sketch(sketch) => sketch.add(element),
            Self::Set(members, _) if members.contains(element) => 0,
            Self::Set(members, bytes) => {
                members.insert(element.into());
                *bytes += element.len() + MEMBER_BYTES;
                element.len() + MEMBER_BYTES
            }
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Sketch(sketch) => sketch.bytes(),
            Self::Set(_, bytes) => *bytes,
        }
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

/// Adds what each key holds in Redis to the one with the same `by` parts. False where one of them is lost.
pub async fn add_stored(
    link: &Link,
    counter: &NamedCounter,
    keys: &[Vec<u8>],
    all: &mut HashMap<Vec<u8>, Recounted>,
) -> Result<bool> {
    let parts_of = |key: &[u8]| counter.split(key).map(|(parts, _)| parts.to_vec()).unwrap_or_default();
    for keys in keys.chunks(256) {
        let sketches =
            if counter.is_exact { vec![None; keys.len()] } else { watch::get_all(link, keys.iter()).await? };
        for (key, stored) in keys.iter().zip(sketches) {
            let is_there = match all.entry(parts_of(key)).or_insert(Recounted::empty(counter)) {
                Recounted::Sketch(sketch) => stored.is_some_and(|stored| sketch.merge(&stored)),
                set => {
                    let add = |members: Vec<Vec<u8>>| {
                        members.iter().for_each(|member| _ = set.add(member));
                        Ok(())
                    };
                    read_set(link, key, None, add).await? == Held::Counted
                        || Index::of(counter).was_emptied(link, key).await?
                }
            };
            if !is_there {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
