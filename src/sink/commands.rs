//! `foreach`: a Redis command for each record, pipelined, in order, at least once.

use std::fmt;

use super::hyperloglog::check_reserved;
use super::{Connected, Flush, Role, Sink, Target};
use crate::error::{Error, Result};
use crate::expr::{Expression, Fault, Record};
use crate::operator::{Item, Operator, Output, Rest};
use crate::redis::reply::{self, Refusal};
use crate::redis::{Client, Endpoint, Request, slot_of};
use crate::telemetry::{Backoff, Service};

/// These would change what the shared connection is, or never answer.
const REFUSED: &str = "AUTH CLIENT DISCARD EXEC HELLO MONITOR MULTI PSUBSCRIBE PSYNC QUIT RESET SELECT SSUBSCRIBE \
    SUBSCRIBE SYNC UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE WATCH BLPOP BRPOP BLMOVE BLMPOP BRPOPLPUSH BZPOPMIN BZPOPMAX BZMPOP";

/// Only their first argument is a key. Of any other command, each argument may be.
const ONE_KEY: &str = "APPEND GEOADD GETSET HDEL HINCRBY HINCRBYFLOAT HMSET HSET HSETNX JSON.SET LPUSH LREM LSET PFADD \
    PSETEX PUBLISH RPUSH SADD SET SETEX SETNX SETRANGE SREM XADD ZADD ZINCRBY ZREM";

pub fn check_command(words: &[String]) -> Result<(), String> {
    match words.first().map(|name| name.to_uppercase()) {
        Some(name) if REFUSED.split_whitespace().any(|refused| refused == name) => {
            Err(format!("{name} can't be pipelined"))
        }
        Some(_) => Ok(()),
        None => Err("name a Redis command".into()),
    }
}

/// Its items are commands as they go on the wire. `mark` is the hash slot.
pub struct Foreach {
    command: Vec<String>,
    arguments: Vec<Expression>,
    outlet: usize,
    has_one_key: bool,
    is_script: bool,
}

impl Foreach {
    pub fn new(command: Vec<String>, arguments: Vec<Expression>, outlet: usize) -> Self {
        let name = command[0].to_uppercase();
        let has_one_key = ONE_KEY.split_whitespace().any(|known| known == name);
        Self {
            command,
            arguments,
            outlet,
            has_one_key,
            is_script: name.starts_with("EVAL") || name.starts_with("FCALL"),
        }
    }
}

impl Operator for Foreach {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        let mut words: Vec<_> = self.command.iter().map(String::as_bytes).collect();
        for argument in &self.arguments {
            let word =
                argument.bytes(record)?.ok_or_else(|| argument.blame(Fault::new("a command's argument is NULL")))?;
            if words.len() == 1 || !self.has_one_key {
                check_reserved(word).map_err(|fault| argument.blame(fault))?;
            }
            words.push(word);
        }
        let key = words.get(if self.is_script { 3 } else { self.command.len() });
        let mut request = Request::default();
        request.push(&words);
        out.emit(self.outlet, key.map_or(0, |key| slot_of(key)).into(), 0, |bytes| bytes.extend(request.bytes))?;
        rest.run(record, out)
    }
}

pub struct Commands(pub Endpoint);

impl fmt::Display for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "foreach at {}", self.0)
    }
}

impl Target for Commands {
    fn role(&self) -> Role {
        Role::Commands
    }

    fn redis(&self) -> Option<&Endpoint> {
        Some(&self.0)
    }

    fn open(&self, connected: Connected) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Pipeline { client: connected.client(&self.0), requests: Vec::new() }))
    }
}

struct Pipeline {
    client: Client,
    requests: Vec<Request>,
}

impl Sink for Pipeline {
    fn add(&mut self, item: &Item, bytes: &[u8]) {
        self.requests.push(Request { slot: item.mark as u16, bytes: bytes.into(), replies: 1 });
    }

    fn flush(&mut self) -> Flush {
        let (client, requests) = (self.client.clone(), std::mem::take(&mut self.requests));
        let describe = |request: &Request| {
            let words: Vec<Vec<u8>> = redis::parse_redis_value(&request.bytes)
                .ok()
                .and_then(|words| reply::parse(words).ok())
                .unwrap_or_default();
            let shown: Vec<_> = words
                .iter()
                .take(2)
                .map(|word| String::from_utf8_lossy(word).escape_debug().take(200).collect::<String>())
                .collect();
            format!("`{}` of a foreach", shown.join(" "))
        };
        Box::pin(async move { send_in_order(&client, &requests, &describe).await })
    }
}

/// After a refusal, all that followed it is sent again too, so that each key still ends with its last command.
pub async fn send_in_order(
    client: &Client,
    requests: &[Request],
    describe: &(dyn Fn(&Request) -> String + Sync),
) -> Result<()> {
    let mut backoff = Backoff::new(client.metrics(), Service::Redis);
    let mut pending: Vec<_> = requests.iter().collect();
    loop {
        let answers = match async { client.link().await?.send(&pending).await }.await {
            Ok(answers) => answers,
            Err(error) => {
                backoff.wait(error).await?;
                continue;
            }
        };
        let Some((first, error)) =
            answers.iter().enumerate().find_map(|(index, replies)| Some((index, reply::first_error(replies)?)))
        else {
            return Ok(());
        };
        if !matches!(reply::classify(error), Refusal::NotNow | Refusal::Denied) {
            return Err(Error::runtime(format!(
                "Redis refused {}: {}",
                describe(pending[first]),
                reply::describe(error)
            )));
        }
        backoff.wait(reply::to_error(error)).await?;
        pending.drain(..first);
    }
}
