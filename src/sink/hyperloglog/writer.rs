//! Sends a flush until Redis has accepted every command of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use redis::Value;

use crate::error::{Error, Result};
use crate::redis::reply::{self, Refusal};
use crate::redis::{Client, Link, RESERVED_PREFIX, Request, tag_for};
use crate::telemetry::{Backoff, Service};

const WAIT_MILLIS: u32 = 1000;

pub struct Write {
    pub key: Vec<u8>,
    pub request: Request,
}

pub struct Writer {
    pub client: Client,
    /// Under recovery a broken link is not replaced: the job goes back to what Redis still holds.
    pub link: Option<Arc<Link>>,
    pub replicas: u32,
}

impl Writer {
    pub async fn write(&self, writes: &[Write]) -> Result<()> {
        let mut backoff = Backoff::new(self.client.metrics(), Service::Redis);
        if let Some(link) = &self.link {
            return self.write_on(link, writes, &mut backoff).await;
        }
        loop {
            match async { self.write_on(&*self.client.link().await?, writes, &mut backoff).await }.await {
                Ok(()) => return Ok(()),
                Err(error) => backoff.wait(error).await?,
            }
        }
    }

    /// An outage here means that the link broke.
    async fn write_on(&self, link: &Link, writes: &[Write], backoff: &mut Backoff) -> Result<()> {
        let mut pending: Vec<&Write> = writes.iter().collect();
        while !pending.is_empty() {
            let answers = link.send(&pending.iter().map(|write| &write.request).collect::<Vec<_>>()).await?;
            let (mut refused, mut wrong_keys, mut cause) = (Vec::new(), Vec::new(), None);
            // Zero is a success too. It means that no register changed, which is what a replay looks like.
            for (write, replies) in pending.into_iter().zip(&answers) {
                match reply::first_error(replies).map(|error| (reply::classify(error), error)) {
                    None => {}
                    Some((Refusal::WrongKey, error)) => wrong_keys.push((write, replies, error)),
                    Some((Refusal::Unknown, error)) => return Err(reply::to_error(error)),
                    Some((_, error)) => {
                        refused.push(write);
                        cause = Some(error);
                    }
                }
            }
            if let Some((write, _, error)) = wrong_keys.first() {
                // Last to first, so that what the first transaction found is what stays.
                for (write, replies, _) in wrong_keys.iter().rev() {
                    restore_expiry(link, write, replies).await;
                }
                return Err(Error::runtime(format!(
                    "Redis refused the key `{}`: {}; delete or rename that key, or change the job's",
                    String::from_utf8_lossy(&write.key).escape_debug(),
                    reply::describe(error)
                )));
            }
            if let Some(cause) = cause {
                tokio::time::sleep(backoff.failed(&reply::to_error(cause))).await;
            }
            pending = refused;
        }
        self.wait_for_replicas(link, writes, backoff).await
    }

    async fn wait_for_replicas(&self, link: &Link, writes: &[Write], backoff: &mut Backoff) -> Result<()> {
        if self.replicas == 0 {
            return Ok(());
        }
        let primaries = link.primaries();
        let owner = |write: &Write| primaries.iter().position(|primary| primary.owns(write.request.slot));
        for primary in writes.iter().filter_map(owner).collect::<BTreeSet<_>>() {
            loop {
                // A repeated `PFADD` replicates nothing, and `WAIT` would then confirm it unseen.
                let slot = link.primaries()[primary].slots.last().map_or(0, |range| *range.end());
                let key = format!("{RESERVED_PREFIX}{{{}}}:wait", tag_for(slot));
                let request = Request::default()
                    .with(redis::cmd("SET").arg(key).arg(1).arg("PX").arg(60_000))
                    .with(redis::cmd("WAIT").arg(self.replicas).arg(WAIT_MILLIS));
                let cause = match reply::parse_last::<u32>(link.send_to(primary, request).await?) {
                    Ok(confirmed) if confirmed >= self.replicas => break,
                    Ok(confirmed) => format!("{confirmed} of {} replicas have confirmed the writes", self.replicas),
                    Err(error) if error.to_string().contains("READONLY") => return Err(link.fail(error)),
                    Err(error) => error.to_string(),
                };
                tokio::time::sleep(backoff.failed(&cause)).await;
            }
        }
        Ok(())
    }
}

/// The transaction gave someone else's key our expiry. Its first reply says what the key had before.
async fn restore_expiry(link: &Link, write: &Write, replies: &[Value]) {
    let Some(Value::Array(results)) = replies.last() else { return };
    let command = match results.first() {
        Some(Value::Int(millis @ 1..)) => redis::cmd("PEXPIRE").arg(&write.key).arg(millis).clone(),
        _ => redis::cmd("PERSIST").arg(&write.key).clone(),
    };
    if let Err(error) =
        link.send_one(&Request::for_key(&write.key).with(&command)).await.and_then(reply::parse_last::<i64>)
    {
        tracing::error!("a key of another type was given the counter's ttl, which could not be undone: {error}");
    }
}
