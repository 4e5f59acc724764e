//! Reads keys into tallies. It merges them itself, so it works on a replica and across a cluster's slots, and changes
//! nothing: even `PFCOUNT` would write its result into the key.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use redis::{Cmd, Value};

use super::Allowance;
use super::tally::Tally;
use crate::clients::redis::reply::{self, Refusal};
use crate::clients::redis::{Link, Request};
use crate::runtime::error::{Error, Result};

const SKETCHES_AT_ONCE: usize = 64;
const SETS_AT_ONCE: usize = 16;
const PIPELINES: usize = 4;
/// About a millisecond of Redis's time.
const MEMBERS_PER_PAGE: usize = 2000;

/// What the keys should hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    Sketches,
    Sets,
    Either,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyState {
    Counted,
    Nothing,
    SomethingElse,
}

/// Has the next keys on their way while it reads one.
pub struct Fetcher<'a> {
    link: &'a Link,
    holding: Holding,
    allowance: &'a Allowance,
    keys: std::slice::Iter<'a, &'a [u8]>,
    pages: BoxStream<'a, Result<Vec<Value>>>,
    page: std::vec::IntoIter<Value>,
    /// Keys that held something else.
    pub foreign: usize,
}

fn scan_members(key: &[u8], cursor: u64) -> Cmd {
    redis::cmd("SSCAN").arg(key).arg(cursor).arg("COUNT").arg(MEMBERS_PER_PAGE).clone()
}

/// The reply to `command` for each key. That for a key of another type stays among them, as an error.
pub async fn ask_each(link: &Link, keys: &[&[u8]], command: impl Fn(&[u8]) -> Cmd) -> Result<Vec<Value>> {
    let requests: Vec<_> = keys.iter().map(|key| Request::for_key(key).with(&command(key))).collect();
    let value = |mut replies: Vec<Value>| match reply::first_error(&replies) {
        Some(error) if reply::classify(error) != Refusal::WrongKey => Err(reply::to_error(error)),
        _ => Ok(replies.pop().unwrap_or_default()),
    };
    link.send(&requests.iter().collect::<Vec<_>>()).await?.into_iter().map(value).collect()
}

/// Gives `each` every page of a set's members, some perhaps twice. `first` is the first page, if that is here already.
pub async fn read_set(
    link: &Link,
    key: &[u8],
    mut first: Option<Value>,
    mut each: impl FnMut(Vec<Vec<u8>>) -> Result<()>,
) -> Result<KeyState> {
    let (mut cursor, mut held) = (0, KeyState::Nothing);
    loop {
        let page = match first.take() {
            Some(page) => page,
            None => ask_each(link, &[key], |key| scan_members(key, cursor)).await?.pop().unwrap_or_default(),
        };
        if let Value::ServerError(_) = page {
            return Ok(KeyState::SomethingElse);
        }
        let members: Vec<Vec<u8>>;
        (cursor, members) = reply::parse(page)?;
        if !members.is_empty() {
            held = KeyState::Counted;
        }
        each(members)?;
        if cursor == 0 {
            return Ok(held);
        }
    }
}

impl<'a> Fetcher<'a> {
    pub fn new(link: &'a Link, holding: Holding, keys: &'a [&'a [u8]], allowance: &'a Allowance) -> Self {
        let (at_once, command): (_, fn(&[u8]) -> Cmd) = match holding {
            Holding::Sets => (SETS_AT_ONCE, |key| scan_members(key, 0)),
            Holding::Sketches | Holding::Either => (SKETCHES_AT_ONCE, |key| redis::cmd("GET").arg(key).clone()),
        };
        let pipeline = move |first: usize| ask_each(link, &keys[first..keys.len().min(first + at_once)], command);
        let pages = stream::iter((0..keys.len()).step_by(at_once)).map(pipeline).buffered(PIPELINES).boxed();
        Self { link, holding, allowance, keys: keys.iter(), pages, page: Vec::new().into_iter(), foreign: 0 }
    }

    /// Adds the next key to `tally`. `besides` is the memory of the caller's other tallies.
    pub async fn add_next(&mut self, tally: &mut Tally, besides: usize) -> Result<KeyState> {
        if self.page.len() == 0 {
            // Other queries, and this one's time limit, get their turn.
            tokio::task::yield_now().await;
            self.page = self.pages.next().await.transpose()?.unwrap_or_default().into_iter();
        }
        let Some((key, reply)) = self.keys.next().zip(self.page.next()) else { return Ok(KeyState::Nothing) };
        let held = match (reply, self.holding) {
            (Value::Nil, _) => KeyState::Nothing,
            (Value::BulkString(stored), _) if tally.sketch().add(&stored) => KeyState::Counted,
            (Value::BulkString(_), _) | (_, Holding::Sketches) => KeyState::SomethingElse,
            (reply, holding) => {
                let add = |members: Vec<Vec<u8>>| {
                    members.iter().for_each(|member| tally.add_member(member));
                    self.allowance.need_scratch(besides + tally.bytes())
                };
                read_set(self.link, key, Some(reply).filter(|_| holding == Holding::Sets), add).await?
            }
        };
        if held == KeyState::SomethingElse {
            if self.foreign == 0 && self.holding != Holding::Sets {
                check_server(self.link, key).await?;
            }
            self.foreign += 1;
        }
        Ok(held)
    }
}

/// Redis refuses to count a key that is not one of its sketches, and so writes nothing here.
async fn check_server(link: &Link, key: &[u8]) -> Result<()> {
    match link.send_one(&Request::for_key(key).with(redis::cmd("PFCOUNT").arg(key))).await?[..] {
        [Value::Int(1..)] => Err(Error::runtime(
            "this server does not store HyperLogLogs as Redis does, so pfpipe can't read them; use its own PFCOUNT",
        )),
        _ => Ok(()),
    }
}
