//! A primary and a replica, under a Sentinel.

use super::{Commands, Flavor, Redis, eventually, sleep_ms};

pub struct Monitored {
    pub nodes: [Redis; 2],
    pub sentinel: Redis,
}

/// Kills the primary once it has acknowledged, for longer than a commit takes, writes that its replica lacks.
pub fn kill_ahead_of(primary: &Redis, replica: &Redis) {
    replica.pause();
    primary.tell("CLIENT KILL TYPE replica");
    sleep_ms(2000);
    primary.kill();
    replica.unpause();
}

impl Monitored {
    pub fn start(flavor: Flavor) -> Self {
        let primary = Redis::with(flavor, "", &[]);
        let replica = Redis::with(flavor, &format!("replicaof 127.0.0.1 {}", primary.port), &[]);
        eventually("it replicates", || replica.is_in_sync());
        let monitored = Self { sentinel: Redis::sentinel(flavor, &primary), nodes: [primary, replica] };
        monitored.wait_until_settled();
        monitored
    }

    /// The primary that Sentinel names, and the other.
    pub fn pair(&self) -> (&Redis, &Redis) {
        let (_, port): (String, u16) = self.sentinel.ask("SENTINEL GET-MASTER-ADDR-BY-NAME main");
        let [one, other] = &self.nodes;
        if one.port == port { (one, other) } else { (other, one) }
    }

    /// The job's lines that say where Redis is.
    pub fn options(&self) -> String {
        format!("sink.sentinel: {{master: main, nodes: ['{}']}}", self.sentinel.address())
    }

    fn wait_until_settled(&self) {
        eventually("Sentinel sees a healthy replica", || {
            let replicas: Vec<std::collections::HashMap<String, String>> = self.sentinel.ask("SENTINEL REPLICAS main");
            let is_seen = replicas.iter().any(|seen| seen["flags"] == "slave" && seen["master-link-status"] == "ok");
            is_seen && self.pair().1.is_in_sync()
        });
    }

    /// The old primary goes on acknowledging for seconds.
    pub fn fail_over_by_hand(&self) {
        let (old, _) = self.pair();
        eventually("Sentinel agrees", || self.sentinel.try_words::<()>(&["SENTINEL", "FAILOVER", "main"]).is_ok());
        eventually("there is a new primary", || self.pair().0.port != old.port);
        self.wait_until_settled();
    }

    /// The replica takes over without the writes of the last moments.
    pub fn lose_primary(&self) {
        let (primary, replica) = self.pair();
        kill_ahead_of(primary, replica);
        eventually("there is a new primary", || self.pair().0.port == replica.port);
        primary.restart();
        // Sentinel would do the same, ten seconds later.
        primary.tell(&format!("REPLICAOF 127.0.0.1 {}", replica.port));
        self.wait_until_settled();
    }
}
