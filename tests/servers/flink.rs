//! Beside a real Flink job.

use crate::support::*;

#[test]
fn rows_of_flinks_exactly_once_sink_are_counted_and_its_aborted_ones_are_not() {
    let world = World::new(1);
    let (brokers, topic) = (world.topic.kafka.address(), &world.topic.name);
    let job = Job::yaml(include_str!("../../conf/flink-sidecar.yaml"));
    let job = job
        .with_variable("KAFKA_BROKERS", &brokers)
        .with_variable("TOPIC", topic)
        .with_variable("REDIS_PORT", world.redis.port);
    let _process = job.start(&[&format!("--set=name={topic}")]);
    let classes = "target/tools/flink/*:target/tools/classes";
    tools::run("java", &["-Xmx768m", "-XX:TieredStopAtLevel=1", "-cp", classes, "ExactlyOnce", &brokers, topic])
        .exits(0);
    (0..400).for_each(|number| world.expected.add(format!("k{}", number % 20), format!("u{number}")));
    world.assert_matches_once_committed();
    assert!(world.topic.ends()[0] >= 700, "the aborted rows are in the topic");
}
