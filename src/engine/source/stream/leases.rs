//! Which replicas are alive, and how many of the job's streams each is to have.
//!
//! A stream's lease is a replica's name, stored beside the stream. It holds for as long as that replica renews one key
//! of its own, so ten thousand leases cost no more to keep than one.
//!
//! A lease only saves work. A frozen replica may go on for a moment after its streams were taken over, and two may take
//! a free one at once. Each then counts from a position that was committed, and commits only what it has counted.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use serde::{Deserialize, Serialize};

use super::server::{Server, unless_full};
use crate::runtime::error::Result;
use crate::store::migration::older_leases;

const SHORTEST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A live job with no state. It takes an even part of the streams.
    Sharing,
    /// It needs all the streams, and waits until nobody else has any: a job with state, or a run with its own start.
    Sole,
    /// A bounded run that goes on from the commits. The sharing replicas lend it all their streams until it ends.
    Borrowing,
}

/// In the order of seniority.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Member {
    joined_at: i64,
    name: String,
    role: Role,
}

pub struct Leases {
    own: Member,
    length: Duration,
    /// Those that were alive at the last renewal, in order.
    members: Vec<Member>,
}

fn alive(name: &str) -> String {
    format!("alive:{name}")
}

impl Leases {
    pub fn new(server: &Server, role: Role, now: i64) -> Self {
        let config = &server.config;
        let label = config.consumer.clone().or_else(|| std::env::var("HOSTNAME").ok()).unwrap_or("pfpipe".into());
        let own = Member { joined_at: now, name: format!("{label}-{:08x}", fastrand::u32(..)), role };
        // The rest of `claim-after` is for another replica to notice.
        let length = (config.claim_after * 2 / 3).clamp(SHORTEST, LONGEST);
        Self { members: vec![own.clone()], own, length }
    }

    pub fn name(&self) -> &str {
        &self.own.name
    }

    pub fn role(&self) -> Role {
        self.own.role
    }

    pub fn renewal_interval(&self) -> Duration {
        self.length / 6
    }

    /// Jobs that share a group's name and read other streams each have their own list.
    fn list(server: &Server) -> String {
        format!("members:{:08x}", server.config.names.digest())
    }

    /// Keeps all of this replica's leases, and learns who else is alive.
    pub fn renew(&mut self, server: &Server) -> Result<()> {
        let (own, list, millis) = (alive(self.name()), Self::list(server), self.length.as_millis() as u64);
        let entry = serde_json::to_string(&self.own).unwrap_or_default();
        let commands = [
            // Unlike `SET`, this is allowed when Redis is out of memory.
            on_key(server, "PEXPIRE", &own, millis),
            on_key(server, "SET", &own, (self.name(), "PX", millis)),
            on_key(server, "HSET", &list, (self.name(), entry)),
            on_key(server, "PEXPIRE", &list, LONGEST.as_millis() as u64),
            on_key(server, "HGETALL", &list, None::<u8>),
        ];
        let mut replies = server.query_each::<Value>(commands.into_iter())?.into_iter().map(unless_full);
        let listed = replies.try_fold(Value::Nil, |_, reply| reply)?;
        let listed: Vec<(String, String)> = crate::clients::redis::reply::parse(listed)?;
        let alive = are_alive(server, listed.iter().map(|(name, _)| name).filter(|name| *name != self.name()))?;
        let dead: Vec<_> = alive.iter().filter(|(_, is_alive)| !**is_alive).map(|(name, _)| *name).collect();
        if !dead.is_empty() {
            server.run_each([on_key(server, "HDEL", &list, dead)].into_iter())?;
        }
        let others = listed.iter().filter(|(name, _)| alive.get(name) == Some(&true));
        self.members = others.filter_map(|(_, entry)| serde_json::from_str(entry).ok()).collect();
        self.members.push(self.own.clone());
        self.members.sort();
        Ok(())
    }

    /// Ends all of its leases at once.
    pub fn leave(&self, server: &Server) {
        let leave = [
            on_key(server, "DEL", &alive(self.name()), None::<u8>),
            on_key(server, "HDEL", &Self::list(server), self.name()),
        ];
        let _ = server.run_each(leave.into_iter());
    }

    /// Its place among the members of its role, and how many those are.
    pub fn place(&self) -> (usize, usize) {
        let alike = || self.members.iter().filter(|member| member.role == self.own.role);
        (alike().position(|member| *member == self.own).unwrap_or(0), alike().count())
    }

    /// How many of so many streams this replica is to have, where it has `held` now.
    pub fn quota(&self, streams: usize, held: usize) -> usize {
        let (place, members) = self.place();
        match self.own.role {
            Role::Sharing if self.members.iter().any(|member| member.role == Role::Borrowing) => 0,
            Role::Sharing => streams / members + usize::from(place < streams % members),
            Role::Sole | Role::Borrowing if held > 0 || place == 0 => streams,
            Role::Sole | Role::Borrowing => 0,
        }
    }

    /// For each of these holders of a lease, whether it is another replica, and alive.
    pub fn are_others<'h>(
        &self,
        server: &Server,
        holders: impl Iterator<Item = Option<&'h String>> + Clone,
    ) -> Result<Vec<bool>> {
        let alive = are_alive(server, holders.clone().flatten().filter(|holder| *holder != self.name()))?;
        Ok(holders.map(|holder| holder.is_some_and(|holder| alive.get(holder) == Some(&true))).collect())
    }

    /// Those that nobody else reads. A replica of an earlier release has no lease on a stream, but is waited for too.
    pub fn free_among(&self, server: &Server, streams: &[Arc<str>]) -> Result<Vec<Arc<str>>> {
        if are_held(server, older_leases(server.config.names.digest()).into_iter())?.contains(&true) {
            return Ok(Vec::new());
        }
        let are_leased = self.are_others(server, server.holders(streams)?.iter().map(Option::as_ref))?;
        let free: Vec<_> = streams
            .iter()
            .zip(are_leased)
            .filter(|(_, is_leased)| !is_leased)
            .map(|(one, _)| Arc::clone(one))
            .collect();
        let consumers = server.consumers(&free)?;
        let alive = are_alive(server, consumers.iter().flatten())?;
        let is_free = |(_, consumers): &(Arc<str>, &Vec<String>)| consumers.iter().all(|name| !alive[name]);
        Ok(free.into_iter().zip(&consumers).filter(is_free).map(|(stream, _)| stream).collect())
    }

    /// Gives those that no other replica has taken in the same moment.
    pub fn take(&self, server: &Server, streams: Vec<Arc<str>>) -> Result<Vec<Arc<str>>> {
        unless_full(server.set_holder(&streams, Some(self.name())))?;
        let are_lost = self.are_others(server, server.holders(&streams)?.iter().map(Option::as_ref))?;
        Ok(streams.into_iter().zip(are_lost).filter(|(_, is_lost)| !is_lost).map(|(stream, _)| stream).collect())
    }

    pub fn give_up(&self, server: &Server, streams: &[Arc<str>]) -> Result<()> {
        let holders = streams.iter().zip(server.holders(streams)?);
        let own = holders.filter(|(_, holder)| holder.as_deref() == Some(self.name()));
        server.set_holder(&own.map(|(stream, _)| Arc::clone(stream)).collect::<Vec<_>>(), None)
    }
}

fn on_key(server: &Server, command: &str, name: &str, arguments: impl redis::ToRedisArgs) -> (Arc<str>, redis::Cmd) {
    (name.into(), redis::cmd(command).arg(server.key("lease", name)).arg(arguments).clone())
}

fn are_held(server: &Server, keys: impl Iterator<Item = String>) -> Result<Vec<bool>> {
    let values = server.query_each::<Option<Vec<u8>>>(keys.map(|key| on_key(server, "GET", &key, None::<u8>)))?;
    values.into_iter().map(|value| Ok(value?.is_some())).collect()
}

fn are_alive<'n>(server: &Server, names: impl Iterator<Item = &'n String>) -> Result<HashMap<&'n String, bool>> {
    let names: BTreeSet<_> = names.collect();
    let are_held = are_held(server, names.iter().map(|name| alive(name)))?;
    Ok(names.into_iter().zip(are_held).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quotas(roles: &[Role], streams: usize) -> Vec<usize> {
        let member = |(joined_at, role): (i64, &Role)| Member { joined_at, name: String::new(), role: *role };
        let members: Vec<_> = (0..).zip(roles).map(member).collect();
        let leases = |own: &Member| Leases { own: own.clone(), length: LONGEST, members: members.clone() };
        members.iter().map(|own| leases(own).quota(streams, 0)).collect()
    }

    #[test]
    fn the_quotas_add_up_to_the_streams_and_a_newcomer_stands_by_first() {
        use Role::*;
        assert_eq!(quotas(&[Sharing; 3], 8), [3, 3, 2]);
        assert_eq!(quotas(&[Sharing; 3], 1), [1, 0, 0]);
        assert_eq!(quotas(&[Sole; 2], 8), [8, 0]);
        assert_eq!(quotas(&[Sharing, Borrowing, Sharing, Borrowing], 8), [0, 8, 0, 0]);
    }
}
