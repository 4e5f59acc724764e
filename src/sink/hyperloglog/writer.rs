//! Sends a flush until Redis has accepted every command of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use redis::Value;

use super::Expiry;
use crate::error::{Error, Result};
use crate::redis::reply::{self, Refusal};
use crate::redis::{Client, Link, RESERVED_PREFIX, Request, push_argument, slot_of, tag_for};
use crate::telemetry::{Backoff, Service};

const WAIT_MILLIS: u32 = 1000;
/// Commands and replies take far more memory than their elements, so those of a whole flush are never held.
const PIPELINE_BYTES: usize = 512 * 1024;
const COMMAND_BYTES: usize = 160;

pub struct Write {
    pub key: Vec<u8>,
    pub elements: Elements,
}

#[derive(Default)]
pub struct Elements {
    pub count: usize,
    /// As a command's arguments.
    pub encoded: Vec<u8>,
    pub expiry: Expiry,
}

impl Write {
    /// With an expiry it is a transaction, so that no crash leaves the key without one.
    fn request(&self) -> Request {
        let (key, Elements { count, encoded, expiry }) = (&self.key[..], &self.elements);
        let (mut request, expire) = (Request::for_key(key), expiry.command());
        request.bytes.reserve(encoded.len() + 3 * key.len() + COMMAND_BYTES);
        if expire.is_some() {
            request.push(&["MULTI"]);
            request.push(&[b"PTTL", key]);
        }
        request.begin(2 + count);
        [b"PFADD", key].iter().for_each(|word| push_argument(word, &mut request.bytes));
        request.bytes.extend_from_slice(encoded);
        if let Some((command, millis)) = expire {
            request.push(&[command.as_bytes(), key, itoa::Buffer::new().format(millis).as_bytes()]);
            request.push(&["EXEC"]);
        }
        request
    }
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
        let mut rest = writes;
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |write: &&Write| {
                let before = bytes;
                bytes += write.elements.encoded.len() + write.key.len() + COMMAND_BYTES;
                before < PIPELINE_BYTES
            };
            let (pipeline, later) = rest.split_at(rest.iter().take_while(fits).count());
            self.send(link, pipeline, backoff).await?;
            rest = later;
        }
        self.wait_for_replicas(link, writes, backoff).await
    }

    async fn send(&self, link: &Link, writes: &[Write], backoff: &mut Backoff) -> Result<()> {
        let mut pending: Vec<&Write> = writes.iter().collect();
        while !pending.is_empty() {
            let requests: Vec<_> = pending.iter().map(|write| write.request()).collect();
            let answers = link.send(&requests.iter().collect::<Vec<_>>()).await?;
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
        Ok(())
    }

    async fn wait_for_replicas(&self, link: &Link, writes: &[Write], backoff: &mut Backoff) -> Result<()> {
        if self.replicas == 0 {
            return Ok(());
        }
        let primaries = link.primaries();
        let owner = |write: &Write| primaries.iter().position(|primary| primary.owns(slot_of(&write.key)));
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
                    Err(error) if error.is_reply("READONLY") => return Err(link.fail(error)),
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
