//! Replaces one key's contents, whole or not at all.

use redis::{Cmd, Value};

use super::contents::Contents;
use crate::clients::redis::{Link, Request, own_key, reply};
use crate::clients::slots::slot_of;
use crate::runtime::error::{Error, Result};
use crate::store::catalog::send_all;

const MEMBERS_PER_COMMAND: usize = 1024;
const REQUESTS_AT_ONCE: usize = 64;
/// A killed rebuild's half-made set goes by itself.
const ASIDE_MILLIS: i64 = 3_600_000;

pub struct Replacement<'r> {
    pub key: Vec<u8>,
    pub contents: &'r Contents,
    pub expires_at: Option<i64>,
}

/// Each key in a step of its own, so that Redis serves others in between.
pub async fn replace_each(link: &Link, replacements: &[Replacement<'_>]) -> Result<()> {
    for replacements in replacements.chunks(REQUESTS_AT_ONCE) {
        let mut requests = Vec::new();
        for one in replacements {
            match &one.members()[..] {
                members if members.len() > MEMBERS_PER_COMMAND => one.replace_large_set(link, members).await?,
                _ => requests.push(one.transaction(&one.commands())),
            }
        }
        send_all(link, &requests).await?;
    }
    Ok(())
}

impl Replacement<'_> {
    /// They are for a transaction, since a set's first command deletes the key.
    pub fn commands(&self) -> Vec<Cmd> {
        let key = &self.key;
        if let Contents::Sketch(sketch) = self.contents {
            let expiry = self.expires_at.map(|at| ("PXAT", at));
            return vec![redis::cmd("SET").arg(key).arg(sketch.encode()).arg(expiry).clone()];
        }
        let mut commands = vec![redis::cmd("UNLINK").arg(key).clone()];
        for members in self.members().chunks(MEMBERS_PER_COMMAND) {
            commands.push(redis::cmd("SADD").arg(key).arg(members).clone());
        }
        commands.push(self.expire());
        commands
    }

    /// The set is made in another key, which takes this one's place only if it is whole: a Redis that is short of memory
    /// may refuse a part of it, or evict it.
    async fn replace_large_set(&self, link: &Link, members: &[&[u8]]) -> Result<()> {
        let aside = own_key(slot_of(&self.key), format_args!("rebuild:{:016x}", fastrand::u64(..)));
        let request = |command: &Cmd| Request::for_key(&*self.key).with(command);
        let add = |members: &[&[u8]]| {
            request(redis::cmd("SADD").arg(&aside).arg(members))
                .with(redis::cmd("PEXPIRE").arg(&aside).arg(ASIDE_MILLIS))
        };
        for members in members.chunks(MEMBERS_PER_COMMAND * REQUESTS_AT_ONCE) {
            send_all(link, &Vec::from_iter(members.chunks(MEMBERS_PER_COMMAND).map(add))).await?;
        }
        // A key that was evicted, and made again by a later command, lacks the first member.
        let check = request(redis::cmd("WATCH").arg(&aside)).with(redis::cmd("SISMEMBER").arg(&aside).arg(members[0]));
        let is_whole: bool = reply::parse_last(link.send_one(&check).await?)?;
        // RENAME alone would free the old set while all others wait.
        let unlink = redis::cmd("UNLINK").arg(&self.key).clone();
        let swap = self.transaction(&[unlink, redis::cmd("RENAME").arg(&aside).arg(&self.key).clone(), self.expire()]);
        if is_whole && reply::parse_last::<Value>(link.send_one(&swap).await?)? != Value::Nil {
            return Ok(());
        }
        Err(Error::runtime(format!(
            "Redis dropped the new copy of {} before it was whole, so that key is unchanged; give Redis more memory, \
             and rebuild again",
            String::from_utf8_lossy(&self.key).escape_debug()
        )))
    }

    fn members(&self) -> Vec<&[u8]> {
        match self.contents {
            Contents::Sketch(_) => Vec::new(),
            Contents::Set(members, _) => members.iter().map(|member| &**member).collect(),
        }
    }

    fn expire(&self) -> Cmd {
        let command = if self.expires_at.is_some() { "PEXPIREAT" } else { "PERSIST" };
        redis::cmd(command).arg(&self.key).arg(self.expires_at).clone()
    }

    /// A sketch's one command goes bare, since a proxy may not have `MULTI`.
    fn transaction(&self, commands: &[Cmd]) -> Request {
        if let [only] = commands {
            return Request::for_key(&*self.key).with(only);
        }
        let begun = Request::for_key(&*self.key).with(&redis::cmd("MULTI"));
        commands.iter().fold(begun, Request::with).with(&redis::cmd("EXEC"))
    }
}
