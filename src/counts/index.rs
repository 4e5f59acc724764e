//! The sets that list a named counter's keys, so that a question need not scan Redis.
//!
//! One set lists the buckets, and one for each bucket lists its keys' `by` parts. All are in one slot, and so are lost
//! together with the member that says that they list everything.

use std::collections::{BTreeMap, BTreeSet};

use redis::Cmd;

use super::{Bucket, NamedCounter, Period};
use crate::error::{Error, Result};
use crate::redis::{Link, Request, own_key, reply};
use crate::slots::slot_of;

const TRUSTED: &str = "trusted";
const ALL_TIME: &[u8] = b"all";
const PAGE: usize = 1000;

pub struct Index<'c> {
    counter: &'c NamedCounter,
    /// The set of buckets.
    root: String,
}

impl<'c> Index<'c> {
    pub fn of(counter: &'c NamedCounter) -> Self {
        Self { counter, root: own_key(slot_of(counter.name.as_bytes()), format_args!("index:{}", counter.name)) }
    }

    fn set_of(&self, label: &[u8]) -> Vec<u8> {
        [self.root.as_bytes(), b":", label].concat()
    }

    fn request(&self, command: &Cmd) -> Request {
        Request::for_key(&self.root).with(command)
    }

    async fn ask<T: redis::FromRedisValue>(&self, link: &Link, command: &Cmd) -> Result<T> {
        reply::parse_last(link.send_one(&self.request(command)).await?)
    }

    /// The commands that enter these keys.
    pub fn additions<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> Vec<Request> {
        let mut by_label = BTreeMap::<_, Vec<_>>::new();
        for (parts, label) in keys.filter_map(|key| self.counter.split_label(key)) {
            by_label.entry(label).or_default().push(parts);
        }
        let mut requests = Vec::new();
        for (label, parts) in by_label {
            let bucket = Period::parse_label(label);
            let label = if bucket.is_some() { label } else { ALL_TIME };
            let set = self.set_of(label);
            requests.extend(parts.chunks(PAGE).map(|parts| self.request(redis::cmd("SADD").arg(&set).arg(parts))));
            requests.push(match bucket.and_then(|(period, start)| self.counter.expiry(period, start)) {
                Some(at) => self.request(redis::cmd("PEXPIREAT").arg(&set).arg(at)),
                None => self.request(redis::cmd("PERSIST").arg(&set)),
            });
            requests.push(self.request(redis::cmd("SADD").arg(&self.root).arg(label)));
        }
        requests
    }

    /// Why the user may not keep an index. It tries each command on a key of its own.
    pub async fn refusal(&self, link: &Link) -> Result<Option<Error>> {
        let probe = self.set_of(b"probe");
        for words in [&["SADD", "1"][..], &["SISMEMBER", "1"], &["PERSIST"], &["PEXPIREAT", "1"], &["SREM", "1"]] {
            match self.ask::<i64>(link, redis::cmd(words[0]).arg(&probe).arg(&words[1..])).await {
                Err(refusal) if refusal.is_reply("NOPERM") || refusal.is_reply("ERR") => return Ok(Some(refusal)),
                outcome => _ = outcome?,
            }
        }
        Ok(None)
    }

    pub async fn is_trusted(&self, link: &Link) -> Result<bool> {
        self.ask(link, redis::cmd("SISMEMBER").arg(&self.root).arg(TRUSTED)).await
    }

    /// Whether the counter is known to have had no key.
    pub async fn is_empty(&self, link: &Link) -> Result<bool> {
        Ok(self.buckets(link).await?.is_some_and(|buckets| buckets.is_empty()))
    }

    pub async fn trust(&self, link: &Link) -> Result<()> {
        self.ask(link, redis::cmd("SADD").arg(&self.root).arg(TRUSTED)).await
    }

    pub async fn distrust(&self, link: &Link) -> Result<()> {
        self.ask(link, redis::cmd("SREM").arg(&self.root).arg(TRUSTED)).await
    }

    /// None where the index may lack keys, or the user may not read it.
    pub async fn buckets(&self, link: &Link) -> Result<Option<BTreeSet<Bucket>>> {
        let labels = match self.members(link, self.root.as_bytes(), usize::MAX).await {
            Err(refusal) if refusal.is_reply("NOPERM") => return Ok(None),
            labels => labels?,
        };
        let bucket =
            |label: &Vec<u8>| if label == ALL_TIME { Some(None) } else { Period::parse_label(label).map(Some) };
        Ok(labels.contains(TRUSTED.as_bytes()).then(|| labels.iter().filter_map(bucket).collect()))
    }

    /// The `by` parts of a bucket's keys. It stops once it has more than `most`.
    pub async fn parts(&self, link: &Link, bucket: Bucket, most: usize) -> Result<BTreeSet<Vec<u8>>> {
        self.members(link, &self.set_for(bucket), most).await
    }

    /// Whether it lists this key of the bucket. None where the bucket's set is gone.
    pub async fn has(&self, link: &Link, bucket: Bucket, parts: &[u8]) -> Result<Option<bool>> {
        let set = self.set_for(bucket);
        if self.ask(link, redis::cmd("SISMEMBER").arg(&set).arg(parts)).await? {
            return Ok(Some(true));
        }
        Ok((!self.members(link, &set, 0).await?.is_empty()).then_some(false))
    }

    fn set_for(&self, bucket: Bucket) -> Vec<u8> {
        bucket.map_or(self.set_of(ALL_TIME), |(period, start)| self.set_of(period.label(start).as_bytes()))
    }

    /// Its own keys.
    pub async fn keys(&self, link: &Link) -> Result<Vec<Vec<u8>>> {
        let labels = self.members(link, self.root.as_bytes(), usize::MAX).await?;
        Ok(labels.iter().map(|label| self.set_of(label)).chain([self.root.clone().into()]).collect())
    }

    async fn members(&self, link: &Link, set: &[u8], most: usize) -> Result<BTreeSet<Vec<u8>>> {
        let (mut members, mut cursor) = (BTreeSet::new(), 0);
        loop {
            let count = most.clamp(1, PAGE);
            let (next, page): (u64, Vec<Vec<u8>>) =
                self.ask(link, redis::cmd("SSCAN").arg(set).arg(cursor).arg("COUNT").arg(count)).await?;
            members.extend(page);
            cursor = next;
            if cursor == 0 || members.len() > most {
                return Ok(members);
            }
        }
    }
}
