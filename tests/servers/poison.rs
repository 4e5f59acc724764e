//! Records and keys that can't be counted.

use crate::support::*;

#[test]
fn a_bad_record_exits_3_with_all_before_it_committed() {
    let world = World::new(1);
    world.topic.send(0, &[&world.event(), r#"{"k":{"private":1},"e":"x"}"#, r#"{"k":"after","e":"x"}"#]);
    for arguments in [&[][..], &["--bounded"]] {
        world.job("").run(arguments).exits(3).says("partition 0 offset 1").says("on-error").hides("private");
        assert_eq!(world.topic.committed(), [1]);
        world.assert_matches();
    }
}

#[test]
fn a_tombstone_is_skipped_tallied_and_committed() {
    let world = World::new(1);
    world.topic.send(0, &[r#"{"k":"k","e":1}"#]);
    world.topic.queue(world.topic.record(0).key(b"gone"));
    world.topic.send(0, &[r#"{"k":"k","e":2}"#]);
    world.job("").run(&["--bounded"]).exits(0).says("1 skipped (tombstone)");
    assert_eq!((world.redis.ask::<i64>("PFCOUNT k"), world.topic.committed()), (2, vec![3]));
}

#[test]
fn more_broken_records_than_fit_in_flight_do_not_stall_a_job_that_skips_them() {
    let world = World::new(1);
    world.topic.send(0, &vec!["{broken"; 50_000]);
    world.produce(1);
    let process = world.job("on-error: skip\nsink.requests.max-buffered: 10").start(&[]);
    world.assert_matches_once_committed();
    let log = process.terminate().exits(0).says("50000 skipped (bad_record)").stderr;
    assert!(log.lines().count() < 50, "repeats are held back");
}

#[test]
fn a_bad_record_writes_to_no_counter_and_none_may_write_pfpipes_keys() {
    let world = World::new(1);
    world.topic.send(0, &[r#"{"k":"half","e":1,"second":[1]}"#, r#"{"k":"pfpipe:x","e":1}"#, &world.event()]);
    let job = world.job("on-error: skip");
    job.run(&["--bounded", "--set=sink.counters[1].key=k", "--set=sink.counters[1].element=second"])
        .exits(0)
        .says("2 skipped (bad_record)");
    world.assert_matches();
    assert_eq!(world.redis.ask::<i64>("EXISTS pfpipe:x"), 0);
}

#[test]
fn a_key_of_another_type_exits_1_naming_it_and_is_left_as_it_was() {
    for setup in ["RPUSH taken item", "SET taken text"] {
        for ttl in ["", "sink.ttl: 1h"] {
            let world = World::new(1);
            world.redis.tell(setup);
            world.topic.send(0, &[r#"{"k":"a","e":1}"#, r#"{"k":"taken","e":1}"#, r#"{"k":"c","e":1}"#]);
            world.job(ttl).run(&[]).exits(1).says("`taken`").says("WRONGTYPE");
            assert!(world.topic.committed()[0] <= 1);
            assert_eq!(world.redis.ask::<i64>("TTL taken"), -1);
        }
    }
}

#[test]
fn under_skip_a_key_of_another_type_is_left_out_counted_and_never_given_a_ttl() {
    let world = World::new(1);
    world.redis.tell("RPUSH taken item");
    for _ in 0..100 {
        world.topic.queue(world.topic.record(0).payload(br#"{"k":"taken","e":1}"#));
        world.topic.queue(world.topic.record(0).payload(world.event().as_bytes()));
    }
    world.topic.flush();
    // Several flushes that name the key are on their way at once.
    let far = Relay::to(world.redis.port, std::time::Duration::from_millis(20));
    let job = world.job_for(&format!("sink.port: {}\nsink.ttl: 1h\nsink.batch.max-size: 4", far.port));
    job.run(&["--bounded"]).exits(1).says("WRONGTYPE");
    assert_eq!(world.redis.ask::<i64>("TTL taken"), -1);
    job.run(&["--bounded", "--set=on-error=skip"]).exits(0).says("skipped (wrong_type)");
    assert_eq!((world.redis.ask::<i64>("TTL taken"), world.redis.ask::<i64>("LLEN taken")), (-1, 1));
    assert!(world.redis.ask::<i64>("TTL k0") > 0);
    world.assert_matches_once_committed();
}

#[test]
fn a_key_expression_that_would_flood_redis_stops_the_job_first() {
    let world = World::new(1);
    world.produce(2000);
    let job = world.job("sink.max-new-keys-per-minute: 500");
    job.run(&["--set=sink.counters[0].key=e"]).exits(1).says("max-new-keys-per-minute");
    assert!(world.redis.keys().len() <= 500);
    job.run(&["--bounded"]).exits(0);
}
