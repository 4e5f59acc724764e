//! A bounded run ends, and never claims more than it read.

use rdkafka::Message;
use rdkafka::producer::{BaseProducer, Producer};

use crate::support::*;

fn begin_with(producer: &BaseProducer, world: &World, payload: &str) {
    producer.begin_transaction().unwrap();
    producer.send(world.topic.record(0).payload(payload.as_bytes())).unwrap();
    producer.flush(TIMEOUT).unwrap();
}

#[test]
fn an_open_transaction_stops_it_with_the_place_and_aborted_records_are_not_counted() {
    let world = World::new(1);
    world.produce(1);
    let producer = world.topic.transactional_producer();
    begin_with(&producer, &world, r#"{"k":"aborted","e":1}"#);
    world.produce(1);
    world.job("").run(&["--bounded"]).exits(1).says("offset 1, short of the end at 3");
    assert_eq!(world.topic.committed(), [1]);

    producer.abort_transaction(TIMEOUT).unwrap();
    begin_with(&producer, &world, &world.event());
    producer.commit_transaction(TIMEOUT).unwrap();
    eventually("the marker is written", || world.topic.ends() == [6]);
    world.job("").run(&["--bounded"]).exits(0);
    world.assert_matches_once_committed();
}

#[test]
fn an_end_in_a_compacted_gap_is_reached() {
    let mut world = World::new(1);
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.01")];
    world.topic = Topic::named(&world.topic.kafka, "compacted", 1, &settings);
    let send = |key: &str, payload: &str| {
        world.topic.queue(world.topic.record(0).key(key.as_bytes()).payload(payload.as_bytes()));
        world.topic.flush();
    };
    send("survivor", &world.event());
    (0..9).for_each(|_| send("replaced", r#"{"k":"replaced","e":1}"#));
    eventually("the log is compacted", || {
        send("replaced", r#"{"k":"later","e":1}"#);
        world.topic.read_all()[1].offset() > 5
    });
    let end = "source.scan.bounded: {mode: specific-offsets, specific-offsets: 'partition:0,offset:5'}";
    world.job(end).run(&[]).exits(0).says("read 1 records");
    world.assert_matches();
}

#[test]
fn partitions_that_are_empty_or_wholly_deleted_end_at_once() {
    let world = World::new(3);
    world.topic.send(1, &[r#"{"k":"deleted","e":1}"#; 3]);
    world.topic.delete_before(1, 3);
    world.topic.send(2, &[&world.event()]);
    world.job("").run(&["--bounded"]).exits(0);
    assert_eq!(world.redis.ask::<i64>("PFCOUNT k0"), 1);
    world.assert_matches_once_committed();
}

#[test]
fn killed_or_interrupted_halfway_it_resumes_and_then_has_nothing_left() {
    let world = World::new(2);
    world.produce(30_000);
    let proxy = Proxy::to(world.redis.port);
    proxy.delay_replies(100);
    let slowly = [
        &format!("--set=sink.port={}", proxy.port),
        "--set=sink.batch.max-size=200",
        "--set=sink.requests.max-inflight=1",
        "--bounded",
    ];
    let job = world.job("");
    let killed = job.start(&slowly);
    eventually("it has got somewhere", || world.topic.committed().iter().sum::<i64>() > 0);
    drop(killed);
    assert_ne!(world.topic.committed(), world.topic.ends());

    proxy.hold_replies(true);
    let port = free_port();
    let interrupted = job.start(&[&slowly[..], &[&format!("--set=http.listen=127.0.0.1:{port}")]].concat());
    http::wait_until_redis_is_slow(port);
    interrupted.terminate().exits(1).says("interrupted");

    job.run(&["--bounded"]).exits(0).hides("read 30000 records");
    job.run(&["--bounded"]).exits(0).says("read 0 records");
    world.assert_matches_once_committed();
}

#[test]
fn it_refuses_a_group_with_live_members_but_a_backfill_runs_beside_them() {
    let world = World::new(1);
    let day = 86_400_000;
    for (number, millis) in [day - 1, day, 3 * day - 1, 3 * day, day + 5].into_iter().enumerate() {
        let payload = format!(r#"{{"k":"k","e":{number}}}"#);
        world.topic.queue(world.topic.record(0).payload(payload.as_bytes()).timestamp(millis));
    }
    world.topic.flush();
    let job = world.job("source.scan.startup.mode: latest-offset");
    let live = job.start(&[]);
    live.wait_for_log("reading");
    job.run(&["--bounded"]).exits(1).says("--from and --to");
    job.run(&["--reset"]).exits(1).says("live members");

    job.run(&["--from", "1970-01-02", "--to", "1970-01-03"]).exits(0);
    ["1", "2", "4"].into_iter().for_each(|element| world.expected.add("k", element));
    world.assert_matches();
    assert_eq!(world.topic.committed(), [5]);
    assert!(world.redis.ask::<Vec<String>>("KEYS pfpipe:*run:*").is_empty());
    assert_eq!(live.log().matches("reading").count(), 1);
}

#[test]
fn it_starts_where_the_mode_says_each_time_and_never_commits_over_a_gap_or_backwards() {
    let world = World::new(1);
    world.produce(10);
    let job = world.job("");
    let between = |start: u32, end: u32| {
        let set = |side, offset| {
            [
                format!("--set=source.scan.{side}.mode=specific-offsets"),
                format!("--set=source.scan.{side}.specific-offsets=partition:0,offset:{offset}"),
            ]
        };
        let arguments = [set("startup", start), set("bounded", end)].concat();
        job.run(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
            .exits(0)
            .says(&format!("read {} records", end - start));
        world.topic.committed()[0]
    };
    assert_eq!([between(0, 4), between(6, 10), between(1, 2), between(2, 6)], [4, 4, 4, 6]);
    job.run(&["--set=source.scan.startup.mode=earliest-offset", "--set=source.scan.bounded.mode=group-offsets"])
        .exits(0)
        .says("read 6 records");
    world.assert_matches();
}

#[test]
fn timestamps_bound_both_ends_and_a_missing_topic_is_an_error() {
    let world = World::new(1);
    (1..=5).for_each(|second| world.topic.queue(world.topic.record(0).payload(b"{}").timestamp(second * 1000)));
    world.topic.flush();
    let bounds = "source.scan: {startup: {mode: timestamp, timestamp-millis: 2000}, bounded: {mode: timestamp, timestamp-millis: 4001}}";
    let job = world.job(bounds);
    job.run(&[]).exits(0).says("read 3 records");
    job.run(&[&format!("--set=source.topic={}x", world.topic.name)]).exits(1).says("does not exist; did you mean");
}

#[test]
fn a_second_run_of_a_job_with_state_is_refused_until_the_startup_mode_says_what_is_meant() {
    let world = World::new(1);
    let job = world
        .job("pipeline: [count, foreach: {command: SET, args: [\"'seats'\", value]}, map: {k: \"'k'\", e: value}]");
    let seats = || world.redis.ask::<u32>("GET seats");
    world.produce(100);
    job.run(&["--bounded"]).exits(0);
    world.produce(5);
    job.run(&["--bounded"]).exits(2).says("scan.startup.mode");
    assert_eq!(seats(), 100);
    job.run(&["--bounded", "--set=source.scan.startup.mode=group-offsets"]).exits(0);
    assert_eq!(seats(), 5);
    job.run(&["--bounded", "--set=source.scan.startup.mode=earliest-offset"]).exits(0);
    assert_eq!(seats(), 105);
}
