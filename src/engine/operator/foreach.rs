//! `foreach`: makes a Redis command of each record.

use super::count::check_reserved;
use super::{Operator, Output, Rest};
use crate::clients::redis::Request;
use crate::clients::slots::slot_of;
use crate::engine::batch::Command;
use crate::record::expr::Expression;
use crate::record::value::{Fault, Record};
use crate::runtime::hash::hash;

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
        let key = key.copied().unwrap_or_default();
        let command = Command { slot: slot_of(key), key: hash(key) as u32 };
        let mut request = Request::default();
        request.push(&words);
        out.input.emit(&mut out.commands[self.outlet], command, |bytes| bytes.extend(request.bytes))?;
        rest.run(record, out)
    }
}
