//! `pfpipe validate`.

use std::collections::HashMap;

use super::{JobFile, output};
use crate::error::{Error, Result};
use crate::job::Plan;
use crate::redis::reply::{self, Refusal};
use crate::redis::{Blocking, Endpoint, Request};
use crate::runtime::recovery::{LinkSockets, Markers};
use crate::sink::{Role, Target};
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Validate {
    #[command(flatten)]
    job: JobFile,
    /// Also check the servers: brokers, topics, Redis, rights, eviction policy and recovery
    #[arg(long)]
    connect: bool,
    /// Check it as `run --bounded` would
    #[arg(long)]
    bounded: bool,
}

enum Finding {
    Good(String),
    Warning(String),
}

impl Validate {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        plan.check_extent(self.bounded || plan.source.is_bounded())?;
        output(&plan)?;
        if !self.connect {
            return Ok(());
        }
        let metrics = Metrics::new(&plan.name);
        let mut findings = vec![source(&plan, &metrics)];
        plan.sinks.iter().for_each(|(_, sink)| self::sink(&plan, &**sink, &metrics, &mut findings));
        for finding in &findings {
            match finding {
                Ok(Finding::Good(text)) => output(format_args!("ok        {text}\n")),
                Ok(Finding::Warning(text)) => output(format_args!("warning   {text}\n")),
                Err(error) => output(format_args!("FAILED    {error}\n")),
            }?;
        }
        findings.into_iter().find_map(Result::err).map_or(Ok(()), Err)
    }
}

fn source(plan: &Plan, metrics: &Metrics) -> Result<Finding> {
    let rows = plan.source.status(metrics)?;
    if let Some(endpoint) = plan.source.redis().filter(|_| plan.writes_to_redis()) {
        let commands = rows.iter().map(|row| row.partition.name()).flat_map(|stream| {
            let read = vec!["XREADGROUP", "GROUP", "g", "c", "STREAMS", stream, ">"];
            [read, vec!["XACK", stream, "g", "0-1"], vec!["XGROUP", "CREATE", stream, "g", "0"]]
                .map(|words| (stream, words))
        });
        rehearse(&Blocking::new(endpoint, metrics)?, commands)?;
    }
    if let Some(row) = rows.iter().find(|row| !row.exists) {
        return Ok(Finding::Warning(format!("the {} does not exist; check its name", row.partition)));
    }
    Ok(match (plan.source.is_log(), rows.len()) {
        (true, 0) => Finding::Warning("the source has no partition or stream yet".into()),
        (true, count) => Finding::Good(format!(
            "the source has {count} partitions, with {} records to read",
            rows.iter().map(|row| row.lag).sum::<u64>()
        )),
        (false, _) => Finding::Good("the source can be read".into()),
    })
}

fn sink(plan: &Plan, sink: &dyn Target, metrics: &Metrics, findings: &mut Vec<Result<Finding>>) {
    let Some(endpoint) = sink.redis() else {
        return findings.extend(sink.check().transpose().map(|checked| checked.map(Finding::Good)));
    };
    let redis = match Blocking::new(endpoint, metrics).and_then(|redis| redis.link().map(|_| redis)) {
        Ok(redis) => redis,
        Err(error) => return findings.push(Err(error)),
    };
    let Role::Counters { recovers } = sink.role() else {
        return findings.push(Ok(Finding::Good(format!("{sink}: connected"))));
    };
    let stems = plan.counters.iter().map(|counter| {
        format!("{}{}", counter.name, if counter.by.len() + counter.every.len() > 0 { ":x" } else { "" })
    });
    let keys: Vec<_> = stems
        .chain(plan.key_patterns.iter().filter(|pattern| *pattern != "*").map(|pattern| pattern.replace('\\', "")))
        .collect();
    let commands = keys.iter().flat_map(|key| {
        let expiry = [vec!["PTTL", key], vec!["PEXPIRE", key, "1"], vec!["PEXPIREAT", key, "1"]];
        [vec!["PFADD", key]]
            .into_iter()
            .chain(expiry.into_iter().filter(|_| plan.has_ttl))
            .map(move |words| (key.as_str(), words))
    });
    findings.push(rehearse(&redis, commands).and_then(|checked| match checked {
        true => Ok(Finding::Good(format!("Redis at {endpoint} accepts the job's writes"))),
        false if plan.has_ttl => Err(Error::runtime("the user may not use MULTI, which a `ttl` needs")),
        false => Ok(Finding::Warning("the user's rights are unknown, since it may not use MULTI".into())),
    }));
    findings.push(eviction(&redis, plan.has_ttl));
    findings.push(recovery(&redis, endpoint, recovers && plan.source.is_log()));
}

/// Redis checks a transaction's commands as they are queued, so they can be tried on a socket that is then closed.
fn rehearse<'c>(redis: &Blocking, commands: impl Iterator<Item = (&'c str, Vec<&'c str>)>) -> Result<bool> {
    let link = redis.link()?;
    let primaries = link.primaries();
    for (key, words) in commands {
        let socket = redis.wait(link.connect(
            primaries.iter().position(|primary| primary.owns(crate::redis::slot_of(key.as_bytes()))).unwrap_or(0),
        ))?;
        if redis.wait(socket.query::<()>(&redis::cmd("MULTI"))).is_err() {
            return Ok(false);
        }
        let mut request = Request::default();
        request.push(&words);
        if let Some(error) = reply::first_error(&redis.wait(socket.send(request))?)
            .filter(|error| reply::classify(error) != Refusal::Other)
        {
            return Err(Error::runtime(format!(
                "Redis would refuse {} on {key}: {}",
                words[0],
                reply::describe(error)
            )));
        }
    }
    Ok(true)
}

fn eviction(redis: &Blocking, has_ttl: bool) -> Result<Finding> {
    let link = redis.link()?;
    for primary in 0..link.primaries().len() {
        let replies = redis.wait(link.send_to(primary, Request::default().with(redis::cmd("INFO").arg("memory"))))?;
        let Ok(info) = reply::parse_last::<String>(replies) else {
            return Ok(Finding::Warning("the eviction policy is unknown, since the user may not use INFO".into()));
        };
        let facts: HashMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
        let policy = facts.get("maxmemory_policy").copied().unwrap_or_default();
        if policy.starts_with("allkeys") || policy.starts_with("volatile") && has_ttl {
            return Ok(Finding::Warning(format!(
                "the eviction policy {policy} may delete counters, which nothing repairs; use noeviction"
            )));
        }
    }
    Ok(Finding::Good("the eviction policy leaves the counters alone".into()))
}

fn recovery(redis: &Blocking, endpoint: &Endpoint, is_wanted: bool) -> Result<Finding> {
    if !is_wanted {
        return Ok(Finding::Warning("recovery is off for this job, so writes that Redis loses stay lost".into()));
    }
    let link = redis.link()?;
    let refusal = redis.wait(async { Markers::new(LinkSockets::open(link).await?, 0, &[], 0).refusal().await })?;
    Ok(match refusal {
        Some(refusal) => Finding::Warning(format!("recovery is off, since Redis at {endpoint} answers {refusal}")),
        None => Finding::Good("recovery is available".into()),
    })
}
