//! A job that an earlier release was running goes on. The keys and commits here are what 0.1.0 (commit 63dfba9) and
//! 0.2.0 (commit 313237e) wrote.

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

/// Of two replicas of 0.2.0 that shared a stream, and were killed with entries pending.
const SHARED_COMMITS: [&str; 5] = [
    "pfpipe:{484}:commits:job:events",
    "\0shared",
    "1",
    "",
    r#"{"pfpipe":1,"commit":{"position":{"offset":1844674407370955161601,"taken":100},"generation":145517522,"origin":1,"markers":[[16383]],"fields":[3507893157,167607093],"past":{"log":145517522,"entries":0,"job":[3604939838,1]}}}"#,
];
const SHARED_MARKER: [&str; 2] = [
    "pfpipe:{39296}:marker:0:08ac6bd2:all:job:events",
    r#"{"pfpipe":1,"generation":145517522,"position":{"offset":1844674407370955161601,"taken":100},"slots":3385200890,"nonce":0,"details":{"slots":[[0,16383]],"owned_at":1798892072777,"origin":1,"past":{"log":145517522,"entries":0,"job":[3604939838,1]},"front":{"read_up_to":1798892072777,"closed":null,"is_behind":false,"is_stopped":false}}}"#,
];
const SHARED_CATALOG: [&str; 8] = [
    "pfpipe:{catalog}:markers:job",
    r#"{"pfpipe":1,"record":{"sink":0,"slots":[16383],"is_behind_proxy":false,"names":{"stream events":"08ac6bd2:all:job:events"}}}"#,
    "pfpipe:{catalog}:job:job",
    r#"{"pfpipe":1,"record":{"definition":3604939838,"counters":["key:6367c8015cf5d7bb:job"],"all_counters":["key:6367c8015cf5d7bb:job"],"definitions":[3604939838],"tracking":"markers","input":523662033,"seen_at":1798892069279,"is_running":true,"lost":null,"disputed_at":null}}"#,
    "pfpipe:{catalog}:definition:d6df043e:job",
    r#"{"pfpipe":1,"record":[570438774]}"#,
    "pfpipe:{catalog}:counter:key:6367c8015cf5d7bb:job",
    r#"{"pfpipe":1,"record":{"meaning":{"elements":[{"digest":6575092464914806452,"text":"e"}],"by":[],"by_names":[],"zone":null,"is_exact":false},"owners":{"job":{"is_shared":false,"ttls":[null,null,null,null,null,null,null],"selection":2596884848,"periods":{"all":null}}},"ttls":[null,null,null,null,null,null,null],"has_new_ttl":false,"earlier_ttls":[null,null,null,null,null,null,null],"has_all_time":true,"expired_before":[null,null,null,null,null,null,null],"expired_at":0,"emptied":null,"changed":null,"is_indexed":true}}"#,
];

fn store(redis: &Redis, command: &str, arguments: &[&str]) {
    redis.try_words::<()>(&[&[command], arguments].concat()).unwrap();
}

/// Counts the next 100 events as the earlier release did, unless Redis is to have lost them since.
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

#[test]
fn a_stream_that_0_2_0_shared_is_taken_over_with_its_pending_entries_once_its_replicas_are_gone() {
    const OLD_LEASE: &str = "pfpipe:{1536}:lease:job:alive:pod-1";
    for is_lost in [false, true] {
        let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
        let mut events = counted(&stream.expected, &sink, SHARED_MARKER, is_lost);
        events.extend((0..25).map(|_| stream.expected.next()));
        for (number, (key, element)) in events.iter().enumerate() {
            stream.redis.tell(&format!("XADD events {}-0 k {key} e {element}", number + 1));
        }
        stream.redis.tell("XGROUP CREATE events job 100-0 ENTRIESREAD 100");
        stream.redis.tell("XREADGROUP GROUP job pod-1 COUNT 20 STREAMS events >");
        store(&stream.redis, "HSET", &SHARED_COMMITS);
        store(&stream.redis, "SET", &[OLD_LEASE, "pod-1"]);
        store(&sink, "MSET", &SHARED_CATALOG);

        let process = stream.job_into(sink.port, "").start(&[]);
        process.wait_for_log("standing by");
        store(&stream.redis, "DEL", &[OLD_LEASE]);
        stream.wait_until_acknowledged();
        stream.expected.wait_until_matches(&[&sink]);
        assert_eq!(process.log().contains("replaying"), is_lost);
        sink.tell("FLUSHALL");
        stream.expected.wait_until_matches(&[&sink]);
        process.terminate().exits(0).says("read 25 records").hides("trimmed");
    }
}
