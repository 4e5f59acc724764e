//! Compare-and-set: a write that happens only if a key has not changed since it was read.
//!
//! `WATCH` belongs to a socket, so this has one of its own. A proxy that has no `WATCH`, or a user with no right to it,
//! gets a plain write.

use redis::Value;
use tokio::sync::MutexGuard;

use super::reply::{self, Refusal};
use super::{Connection, Link, Request};
use crate::clients::slots::slot_of;
use crate::runtime::error::Result;

#[derive(Default)]
pub(super) enum Guarding {
    #[default]
    Unopened,
    /// To the primary at that place.
    Open(usize, Connection),
    Refused,
}

/// A link has one at a time.
pub struct Guard<'l> {
    link: &'l Link,
    state: MutexGuard<'l, Guarding>,
}

impl Link {
    /// The key is to be read after this, over the link.
    pub async fn watch(&self, key: &str) -> Result<Guard<'_>> {
        let mut state = self.guarding.lock().await;
        let owner = self.primaries().iter().position(|one| one.slots.contains(slot_of(key.as_bytes()))).unwrap_or(0);
        while !matches!(*state, Guarding::Refused) {
            let (is_new, socket) = match std::mem::take(&mut *state) {
                Guarding::Open(primary, socket) if primary == owner => (false, socket),
                _ => (true, self.connect(owner).await?),
            };
            let mut request = Request::default();
            if is_new {
                // A transaction that is refused halfway would have written without its guard.
                request.push(&["MULTI"]);
                request.push(&["EXEC"]);
            }
            request.push(&["WATCH", key]);
            let replies = socket.send(request).await;
            *state = match replies.as_deref().map(reply::first_error) {
                Ok(None) => Guarding::Open(owner, socket),
                Ok(Some(error)) if matches!(reply::classify(error), Refusal::NotNow | Refusal::WrongServer) => {
                    return Err(reply::to_error(error).into_outage());
                }
                // Redis may have closed one that was idle. Some proxies close it on a command that they don't know.
                Err(_) if !is_new => continue,
                _ => Guarding::Refused,
            };
            break;
        }
        Ok(Guard { link: self, state })
    }
}

impl Guard<'_> {
    /// False, with nothing written, where the key has changed. The writes are one transaction where they can be.
    pub async fn write(self, writes: &[&Request]) -> Result<bool> {
        let Guarding::Open(_, socket) = &*self.state else {
            self.link
                .send(writes)
                .await?
                .into_iter()
                .try_for_each(|replies| reply::parse_last::<Value>(replies).map(drop))?;
            return Ok(true);
        };
        let mut transaction = Request::default().with(&redis::cmd("MULTI"));
        writes.iter().for_each(|write| transaction.append(write));
        let replies = self.link.guard(socket.send(transaction.with(&redis::cmd("EXEC")))).await?;
        match reply::first_error(&replies) {
            Some(error) if reply::classify(error) == Refusal::WrongServer => Err(reply::to_error(error).into_outage()),
            _ => Ok(reply::parse_last::<Value>(replies)? != Value::Nil),
        }
    }
}
