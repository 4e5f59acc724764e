//! A job that 0.1.0 was running goes on. The commits and markers here are what commit 63dfba9 wrote: format 1.

use crate::support::*;

const KAFKA_COMMIT: &str = r#"{"pfpipe":1,"commit":{"position":{"offset":100},"generation":3233951019,"origin":0,"markers":[[16383]],"fields":[3507893157,167607093]}}"#;
const KAFKA_MARKER: [&str; 2] = [
    "pfpipe:{39296}:marker:0:upgraded:pfpipeTestsAAAAAAAAAAA:upgraded:0",
    r#"{"pfpipe":1,"generation":3233951019,"position":{"offset":100},"slots":3385200890,"nonce":236765628}"#,
];
/// The group's commit, and its one consumer's.
const STREAM_COMMITS: [&str; 5] = [
    "pfpipe:{484}:commits:job:events",
    "",
    r#"{"pfpipe":1,"commit":{"position":{"offset":0},"generation":3828460887,"origin":1,"fields":[3507893157,167607093]}}"#,
    "pod-0",
    r#"{"pfpipe":1,"commit":{"position":{"offset":18446744073709551616,"taken":100},"generation":3828460887,"origin":1,"markers":[[16383]],"fields":[3507893157,167607093]}}"#,
];
const STREAM_MARKER: [&str; 2] = [
    "pfpipe:{39296}:marker:0:e431ad57:pod-0:job:events",
    r#"{"pfpipe":1,"generation":3828460887,"position":{"offset":18446744073709551616,"taken":100},"slots":3385200890,"nonce":2909858138}"#,
];

fn store(redis: &Redis, command: &str, arguments: &[&str]) {
    redis.try_words::<()>(&[&[command], arguments].concat()).unwrap();
}

/// Counts the next 100 events as 0.1.0 did, unless Redis is to have lost them since.
fn counted(expected: &Expected, redis: &Redis, marker: [&str; 2], is_lost: bool) -> Vec<(String, String)> {
    let events: Vec<_> = (0..100).map(|_| expected.next()).collect();
    if !is_lost {
        events.iter().for_each(|(key, element)| store(redis, "PFADD", &[key, element]));
        store(redis, "SET", &marker);
    }
    events
}

#[test]
fn a_kafka_job_goes_on_from_its_commit_and_its_history_is_still_repaired() {
    let kafka = Kafka::shared();
    for is_lost in [false, true] {
        let topic = Topic::named(&kafka, "upgraded", 1, &[]);
        let world = World { topic, redis: Redis::start(), expected: Expected::default() };
        for (key, element) in counted(&world.expected, &world.redis, KAFKA_MARKER, is_lost) {
            world.topic.send(0, &[&format!(r#"{{"k":"{key}","e":"{element}"}}"#)]);
        }
        world.topic.commit(100, KAFKA_COMMIT);
        world.produce(5);
        let first = world.job("").run(&["--bounded"]).exits(0).says("read 5 records");
        assert_eq!(first.stderr.contains("replaying"), is_lost);
        world.assert_matches();
        assert!(world.topic.commit_metadata().contains(r#""generation":3233951019,"origin":0"#));
        world.redis.tell("FLUSHALL");
        world.job("").run(&["--bounded"]).exits(0);
        world.assert_matches();
        world.topic.delete();
    }
}

#[test]
fn a_stream_job_goes_on_from_its_group_and_its_history_is_still_repaired() {
    for is_lost in [false, true] {
        let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
        for (number, (key, element)) in counted(&stream.expected, &sink, STREAM_MARKER, is_lost).iter().enumerate() {
            stream.redis.tell(&format!("XADD events {}-0 k {key} e {element}", number + 1));
        }
        stream.redis.tell("XGROUP CREATE events job $ ENTRIESREAD 100");
        store(&stream.redis, "HSET", &STREAM_COMMITS);
        stream.add(5);
        let job = stream.job_into(sink.port, "source.consumer: pod-1");
        let first = job.run(&["--bounded"]).exits(0).says("read 5 records").hides("trimmed");
        assert_eq!(first.stderr.contains("replaying"), is_lost);
        stream.expected.assert_matches(&[&sink]);
        sink.tell("FLUSHALL");
        job.run(&["--bounded"]).exits(0).hides("trimmed");
        stream.expected.assert_matches(&[&sink]);
    }
}
