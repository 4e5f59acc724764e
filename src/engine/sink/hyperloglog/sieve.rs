//! Leaves out of a flush the elements that can change nothing: repeats, and those that raise no register.
//!
//! A busy key's sketch is read first. An element that would not raise it is then as good as added at that moment, so
//! nothing is cached that could go stale. That holds only on these conditions:
//!
//! - The read is `SET NX GET`, which as a write goes to the primary even behind a proxy.
//! - The key can't expire before the flush renews it.
//! - A probe has shown that the server hashes and stores as Redis does.

use foldhash::HashSet;
use redis::Value;

use super::write::{ELEMENTS_PER_COMMAND, EXPIRES_SOON_MILLIS, Elements, Gathered};
use crate::clients::redis::{Link, Request, own_key, push_argument, reply};
use crate::engine::batch::Expiry;
use crate::runtime::error::Result;
use crate::runtime::hash::hash;
use crate::store::hyperloglog::{Sketch, Union, is_stored_as_in_redis, register_of};

/// Fewer elements take fewer bytes than the sketch does.
const WORTH_READING: usize = 512;

/// Makes the key, with its expiry, where it is missing.
fn read(key: &[u8], expiry: Expiry) -> Request {
    let expiry = match expiry {
        Expiry::Never => None,
        Expiry::After(millis) => Some(("PX", millis)),
        Expiry::At(millis) | Expiry::NotBefore(millis) => Some(("PXAT", millis.max(1))),
    };
    Request::for_key(key)
        .with(redis::cmd("SET").arg(key).arg(Sketch::default().encode()).arg("NX").arg("GET").arg(expiry))
}

/// False also where the user lacks a right. None where the server takes no writes for now.
pub async fn probe(link: &Link) -> Result<Option<bool>> {
    let key = own_key(0, format_args!("probe:{:016x}", fastrand::u64(..)));
    let can_read = async {
        if !is_stored_as_in_redis(link).await? {
            return Ok(false);
        }
        let read = read(key.as_bytes(), Expiry::After(EXPIRES_SOON_MILLIS));
        let delete = Request::for_key(&key).with(redis::cmd("DEL").arg(&key));
        let replies = link.send(&[&read, &read, &delete]).await?.concat();
        if let Some(error) = reply::first_error(&replies) {
            return Err(reply::to_error(error));
        }
        Ok(replies[..2] == [Value::Nil, Value::BulkString(Sketch::default().encode())])
    };
    match can_read.await {
        Err(error) if link.is_broken() => Err(error),
        Err(error) if error.is_outage() && !error.is_reply("NOPERM") => Ok(None),
        outcome => Ok(Some(outcome.unwrap_or(false))),
    }
}

pub fn is_worth_reading(key: &Gathered) -> bool {
    !key.is_exact && key.count() >= WORTH_READING
}

/// For each key, the sketch that it may be judged by.
pub async fn read_sketches(link: &Link, keys: &[&Gathered]) -> Result<Vec<Option<Union>>> {
    let life = |key: &Gathered| {
        (key.expiry != Expiry::Never).then(|| Request::for_key(&key.key).with(redis::cmd("PTTL").arg(&key.key)))
    };
    let requests: Vec<_> =
        keys.iter().flat_map(|key| [read(&key.key, key.expiry)].into_iter().chain(life(key))).collect();
    let mut answers = link.send(&requests.iter().collect::<Vec<_>>()).await?.into_iter();
    let sketch = |key: &&Gathered| {
        let stored = answers.next()?.pop();
        let will_last =
            key.expiry == Expiry::Never || matches!(answers.next()?[..], [Value::Int(-1 | EXPIRES_SOON_MILLIS..)]);
        let mut sketch = Union::default();
        match stored? {
            Value::BulkString(stored) if will_last => sketch.add(&stored).then_some(sketch),
            Value::BulkString(_) | Value::Nil => Some(sketch),
            _ => None,
        }
    };
    Ok(keys.iter().map(sketch).collect())
}

/// Of each register that the key's elements raise, the one that raises it most.
pub fn raising(key: &Gathered, stored: &Union) -> Vec<Elements> {
    let (mut highest, mut candidates) = (*stored.registers(), Vec::new());
    for element in key.elements() {
        let (register, rank) = register_of(hash(element));
        if rank > highest[usize::from(register)] {
            highest[usize::from(register)] = rank;
            candidates.push((element, register, rank));
        }
    }
    let best = candidates.into_iter().filter(|(_, register, rank)| highest[usize::from(*register)] == *rank);
    in_commands(best.map(|(element, ..)| element))
}

/// None where it has no repeat. `seen` only lends its room.
pub fn without_repeats<'k>(key: &'k Gathered, seen: &mut HashSet<&'k [u8]>) -> Option<Vec<Elements>> {
    if key.count() < 2 {
        return None;
    }
    // Clearing costs as much as the set is large.
    seen.clear();
    seen.shrink_to(4 * key.count().max(64));
    seen.extend(key.elements());
    (seen.len() < key.count()).then(|| in_commands(seen.iter().copied()))
}

fn in_commands<'k>(elements: impl Iterator<Item = &'k [u8]>) -> Vec<Elements> {
    let mut commands = vec![Elements::default()];
    for (place, element) in elements.enumerate() {
        commands.resize_with(place / ELEMENTS_PER_COMMAND + 1, Elements::default);
        let last = &mut commands[place / ELEMENTS_PER_COMMAND];
        last.count += 1;
        push_argument(element, &mut last.encoded);
    }
    commands
}
