//! A Redis Cluster of three primaries, with or without a replica each.

use super::{Commands, Flavor, Redis, eventually, free_port, sleep_ms};

const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10_922), (10_923, 16_383)];

pub struct Cluster {
    /// A node and the one three places on hold the same slots.
    pub nodes: Vec<Redis>,
    primaries: usize,
}

fn start_node(flavor: Flavor, bus: u16) -> Redis {
    let settings = "cluster-enabled yes\ncluster-node-timeout 8000\ncluster-allow-replica-migration no";
    Redis::with(flavor, &format!("{settings}\ncluster-port {bus}"), &[])
}

fn id(node: &Redis) -> String {
    node.ask("CLUSTER MYID")
}

impl Cluster {
    pub fn start(flavor: Flavor, replicas: bool) -> Self {
        let buses: Vec<_> = (0..if replicas { 6 } else { 3 }).map(|_| free_port()).collect();
        let nodes = buses.iter().map(|bus| start_node(flavor, *bus)).collect();
        let cluster = Self { nodes, primaries: SLOTS.len() };
        for (epoch, (node, (first, last))) in cluster.nodes.iter().zip(SLOTS).enumerate() {
            node.tell(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {}", epoch + 1));
        }
        for (place, (other, bus)) in cluster.nodes.iter().zip(buses).enumerate() {
            cluster.nodes[..place]
                .iter()
                .for_each(|node| node.tell(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port)));
        }
        for (primary, replica) in cluster.nodes.iter().zip(&cluster.nodes[3..]) {
            eventually("it replicates", || replica.try_words::<()>(&["CLUSTER", "REPLICATE", &id(primary)]).is_ok());
        }
        cluster.wait_until_settled();
        cluster
    }

    /// It has no slots yet.
    pub fn add_primary(&mut self, flavor: Flavor) {
        let bus = free_port();
        let new = start_node(flavor, bus);
        self.nodes.iter().for_each(|node| node.tell(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", new.port)));
        self.nodes.push(new);
        self.primaries += 1;
        self.wait_until_settled();
    }

    pub fn wait_until_settled(&self) {
        let is_up = |node: &Redis| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
        // Each line has a node's id, and the role that it is thought to have in its third word.
        let primaries = |node: &Redis| {
            let lines: String = node.ask("CLUSTER NODES");
            lines
                .lines()
                .filter(|line| line.contains("master"))
                .map(|line| line[..40].to_owned())
                .collect::<std::collections::BTreeSet<_>>()
        };
        eventually("the cluster agrees", || {
            let first = primaries(&self.nodes[0]);
            first.len() == self.primaries
                && self
                    .nodes
                    .iter()
                    .all(|node| is_up(node) && primaries(node) == first && (node.is_primary() || node.is_in_sync()))
        });
    }

    /// The primary of a shard, and its replica.
    pub fn pair(&self, shard: usize) -> (&Redis, &Redis) {
        let (one, other) = (&self.nodes[shard], &self.nodes[shard + 3]);
        if one.is_primary() { (one, other) } else { (other, one) }
    }

    pub fn primaries(&self) -> Vec<&Redis> {
        self.nodes.iter().filter(|node| node.is_primary()).collect()
    }

    pub fn owner(&self, key: &str) -> &Redis {
        self.primaries().into_iter().find(|node| node.try_words::<u8>(&["EXISTS", key]).is_ok()).unwrap()
    }

    /// The replica takes over without the writes of the last moments.
    pub fn fail_over(&self, shard: usize) {
        let (primary, replica) = self.pair(shard);
        super::sentinel::kill_ahead_of(primary, replica);
        replica.tell("CLUSTER FAILOVER TAKEOVER");
        primary.restart();
        self.wait_until_settled();
    }

    /// Moves the slot of `key` to the next primary, slowly enough for clients to meet it halfway.
    pub fn move_slot_of(&self, key: &str) {
        let (primaries, from) = (self.primaries(), self.owner(key));
        let to = primaries[(primaries.iter().position(|node| node.port == from.port).unwrap() + 1) % primaries.len()];
        let slot: u16 = from.try_words(&["CLUSTER", "KEYSLOT", key]).unwrap();
        to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        while let Some(key) = from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
            from.tell(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000 REPLACE", to.port));
            sleep_ms(5);
        }
        sleep_ms(300);
        [to, from]
            .iter()
            .chain(&primaries)
            .for_each(|node| node.tell(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to))));
    }
}
