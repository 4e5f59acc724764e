//! Redis Cluster, as the sink and as both sources.

use crate::support::*;

fn job_on(world: &World, cluster: &Cluster, more: &str) -> Job {
    world.job_for(&format!("sink.port: {}\n{more}", cluster.nodes[0].port))
}

#[test]
fn batches_of_a_hundred_keys_match_while_slots_move() {
    for (flavor, more) in Flavor::ALL.into_iter().zip(["sink.ttl: 1d", "sink.recovery: off", ""]) {
        let (world, cluster) = (World::new(2), Cluster::start(flavor, false));
        let process = job_on(&world, &cluster, more).start(&[]);
        let round = std::sync::atomic::AtomicU32::new(0);
        let produce = || {
            let element = round.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            for key in (0..100).map(|number| format!("{{tag{}}}:{number}", number % 20)) {
                world.expected.add(&key, element.to_string());
                world
                    .topic
                    .queue(world.topic.record(0).payload(format!(r#"{{"k":"{key}","e":{element}}}"#).as_bytes()));
            }
        };
        under_load(produce, || {
            eventually("it counts", || cluster.primaries().iter().all(|node| !node.keys().is_empty()));
            (0..6).for_each(|tag| cluster.move_slot_of(&format!("tag{tag}")));
            // Where a marker lives.
            let marker: Vec<String> = cluster.nodes[0].ask("KEYS pfpipe:*marker*");
            marker.iter().take(1).for_each(|key| cluster.move_slot_of(key));
        });
        world.topic.flush();
        world.topic.wait_until_committed();
        world.expected.assert_matches(&cluster.primaries());
        process.terminate().exits(0);
    }
}

#[test]
fn a_failover_to_a_lagging_replica_matches_even_of_the_node_that_the_job_names() {
    let (world, cluster) = (World::new(2), Cluster::start(Flavor::Redis7, true));
    let process = job_on(&world, &cluster, "").start(&[]);
    world.produce(100);
    world.topic.wait_until_committed();
    world.under_load(|| cluster.fail_over(0));
    world.topic.wait_until_committed();
    world.expected.wait_until_matches(&cluster.primaries());
    process.terminate().exits(0).says("replaying");
}

#[test]
fn a_hash_tag_survives_so_that_two_days_can_be_counted_together() {
    let (world, cluster) = (World::new(1), Cluster::start(Flavor::Redis8, false));
    world.topic.send(0, &[r#"{"k":1,"e":"a"}"#, r#"{"k":2,"e":"a"}"#, r#"{"k":2,"e":"b"}"#]);
    job_on(&world, &cluster, "").run(&["--bounded", "--set=sink.counters[0].key=CONCAT('{site}:day', k)"]).exits(0);
    assert_eq!(cluster.owner("site").ask::<u8>("PFCOUNT {site}:day1 {site}:day2"), 2);
}

#[test]
fn keys_and_streams_are_read_from_every_node() {
    let (cluster, expected) = (Cluster::start(Flavor::Valkey, false), Expected::default());
    let address = format!("host: 127.0.0.1, port: {}", cluster.nodes[1].port);
    let add = || {
        for stream in (0..12).map(|number| format!("ev:{number}")) {
            let (key, element) = expected.next();
            cluster.owner(&stream).tell(&format!("XADD {stream} * k {key} e {element}"));
        }
    };
    add();
    let keys = format!("name: keys\nsource: {{connector: redis-keys, {address}}}\npipeline: [count]");
    Job::yaml(keys).run(&[]).exits(0).prints(r#"{"value":12}"#);
    let job = Job::yaml(format!(
        "name: streams\nsource: {{connector: redis-stream, stream-pattern: 'ev:*', {address}}}
sink: {{connector: redis-hyperloglog, {address}, counters: [{{key: k, element: e}}]}}"
    ));
    let _process = job.start(&[]);
    expected.wait_until_matches(&cluster.primaries());
    cluster.move_slot_of("ev:3");
    add();
    expected.wait_until_matches(&cluster.primaries());
}

#[test]
fn slots_that_a_primary_took_in_after_its_snapshot_are_repaired_for_a_quiet_partition_too() {
    let (world, cluster) = (World::new(2), Cluster::start(Flavor::Redis7, false));
    let _process = world.job_for(&format!("sink.port: {}", cluster.nodes[0].port)).start(&[]);
    world.produce(2000);
    world.topic.wait_until_committed();
    cluster.nodes[1].tell("SAVE");
    cluster.nodes[0].keys().iter().take(4).for_each(|key| cluster.move_slot_of(key));
    world.topic.send(0, &[&world.event()]);
    world.topic.wait_until_committed();
    cluster.nodes[1].kill();
    cluster.nodes[1].restart();
    cluster.wait_until_settled();
    world.expected.wait_until_matches(&cluster.primaries());
}

#[test]
fn a_primary_that_is_added_between_two_runs_and_restarts_empty_is_repaired() {
    let (world, mut cluster) = (World::new(2), Cluster::start(Flavor::Redis7, false));
    let job = world.job_for(&format!("sink.port: {}", cluster.nodes[0].port));
    world.produce(2000);
    job.run(&["--bounded"]).exits(0);
    cluster.add_primary(Flavor::Redis7);
    cluster.nodes[2].keys().iter().take(4).for_each(|key| cluster.move_slot_of(key));
    cluster.nodes[3].kill();
    cluster.nodes[3].restart();
    cluster.wait_until_settled();
    assert_eq!(world.expected.differences(&cluster.primaries()).len(), 4);
    let writes = || cluster.nodes[0].info("cmdstat_pfadd");
    let before = writes();
    job.run(&["--bounded"]).exits(0).says("replaying");
    world.expected.assert_matches(&cluster.primaries());
    assert_eq!(writes(), before, "a primary that lost nothing gets nothing");
}
