//! One address that stands for several servers.

use std::time::Duration;

use crate::support::*;

fn slot_of(key: &[u8]) -> u16 {
    let tag = key.split(|byte| b"{}".contains(byte)).nth(1);
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % 16_384
}

#[test]
fn either_of_two_shards_behind_one_address_is_repaired() {
    let (world, other) = (World::new(2), Redis::start());
    let shards = [&world.redis, &other];
    let port = route(&shards.map(|shard| shard.port), |_, key| usize::from(slot_of(key) / 8192));
    let job = world.job_for(&format!("sink.port: {port}"));
    let process = job.start(&[]);
    world.produce(1000);
    world.topic.wait_until_committed();
    for shard in shards {
        assert!(!shard.keys().is_empty());
        shard.tell("FLUSHALL");
        world.expected.wait_until_matches(&shards);
    }
    process.terminate().exits(0);
    for shard in shards {
        shard.tell("FLUSHALL");
        job.run(&["--bounded"]).exits(0);
        world.expected.assert_matches(&shards);
    }
}

#[test]
fn a_proxy_that_reads_from_a_replica_20_ms_behind_lets_the_job_count_and_repair() {
    let world = World::new(1);
    let lag = Relay::to(world.redis.port, Duration::from_millis(40));
    let replica = Redis::with(Flavor::Redis7, &format!("replicaof 127.0.0.1 {}", lag.port), &[]);
    eventually("it replicates", || replica.is_in_sync());
    let port = route(&[world.redis.port, replica.port], |command, _| usize::from(command == "GET"));
    let process = world.job_for(&format!("sink.port: {port}")).start(&[]);
    world.produce(100);
    world.assert_matches_once_committed();
    assert!(!process.log().contains("replaying"));
    world.redis.tell("FLUSHALL");
    world.expected.wait_until_matches(&[&world.redis]);
}
