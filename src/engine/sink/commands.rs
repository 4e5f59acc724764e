//! Sends the commands of `foreach`: pipelined, in order for each key, and at least once.

use std::collections::HashMap;

use super::{Flush, Flushed, Sink};
use crate::clients::redis::reply::{self, Refusal};
use crate::clients::redis::{Client, Request};
use crate::engine::batch::{Commands, Parts};
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::{Backoff, Service};

/// A command, and the digest of its key.
pub type Keyed = (u32, Request);

pub struct Pipeline {
    client: Client,
    commands: Vec<Keyed>,
}

impl Pipeline {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), commands: Vec::new() }
    }
}

impl Sink for Pipeline {
    type Batch = Commands;

    fn add(&mut self, commands: &Commands, part: usize) -> usize {
        let (command, bytes) = commands.get(part);
        self.commands
            .push((command.key, Request { slot: command.slot, bytes: bytes.into(), replies: 1, ..Request::default() }));
        commands.size(part).bytes
    }

    fn flush(&mut self) -> Flush {
        let (client, commands) = (self.client.clone(), std::mem::take(&mut self.commands));
        Box::pin(async move { send_in_order(&client, &commands, &describe).await })
    }
}

fn describe(request: &Request) -> String {
    let words: Vec<Vec<u8>> =
        redis::parse_redis_value(&request.bytes).ok().and_then(|words| reply::parse(words).ok()).unwrap_or_default();
    let shown = |word: &Vec<u8>| String::from_utf8_lossy(word).escape_debug().take(200).collect::<String>();
    format!("`{}` of a foreach", words.iter().take(2).map(shown).collect::<Vec<_>>().join(" "))
}

/// A refused command is sent again until it is taken. Only then are the later ones for its key, so that each key still
/// ends with its last command. Other keys' commands are not repeated.
pub async fn send_in_order(
    client: &Client,
    commands: &[Keyed],
    describe: &(dyn Fn(&Request) -> String + Sync),
) -> Result<Flushed> {
    let mut backoff = Backoff::new(client.metrics(), Service::Redis);
    let mut due: Vec<&Keyed> = commands.iter().collect();
    // For each key whose command was refused, those that follow it.
    let mut waiting: HashMap<u32, Vec<&Keyed>> = HashMap::new();
    while !due.is_empty() {
        let requests: Vec<_> = due.iter().map(|(_, request)| request).collect();
        let answers = match async { client.link().await?.send(&requests).await }.await {
            Ok(answers) => answers,
            Err(error) => {
                backoff.wait(error).await?;
                continue;
            }
        };
        let mut blocked: HashMap<u32, Vec<&Keyed>> = HashMap::new();
        let mut next = Vec::new();
        let mut cause = None;
        for (command @ (key, request), replies) in due.into_iter().zip(&answers) {
            let followers = waiting.remove(key).unwrap_or_default();
            match (blocked.get_mut(key), reply::first_error(replies)) {
                (Some(later), _) => later.push(command),
                (None, None) => next.extend(followers),
                (None, Some(error)) if matches!(reply::classify(error), Refusal::NotNow | Refusal::Denied) => {
                    next.push(command);
                    blocked.insert(*key, followers);
                    cause = Some(reply::to_error(error));
                }
                (None, Some(error)) => {
                    let (command, refusal) = (describe(request), reply::describe(error));
                    return Err(Error::runtime(format!("Redis refused {command}: {refusal}")));
                }
            }
        }
        if let Some(cause) = cause {
            backoff.wait(cause).await?;
        }
        due = next;
        waiting = blocked;
    }
    Ok(Flushed::default())
}
