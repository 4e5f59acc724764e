//! No position is committed before Redis has its writes, whatever fails.

use std::sync::Arc;

use crate::support::*;

/// Recovery would repair a commit that ran ahead, and so hide it.
const BOTH_WAYS: [&str; 2] = ["sink.recovery: off", ""];

#[test]
fn the_example_job_counts_and_sets_its_ttl() {
    let world = World::new(3);
    for number in 0..3000 {
        let (day, country, status) =
            (1 + number % 3, ["DE", "JP"][number % 2], if number % 7 == 0 { 404 } else { 200 });
        let event = if number % 5 == 0 { "purchase" } else { "view" };
        let view = format!(
            r#"{{"ts":"2026-03-0{day}T12:00:00Z","user_id":{number},"country":"{country}","event":"{event}","status":"{status}"}}"#
        );
        world.topic.queue(world.topic.record(number as i32 % 3).payload(view.as_bytes()));
        let keys = [
            Some(format!("dau:2026-03-0{day}")),
            (event == "purchase").then(|| format!("buyers:{country}:2026-03-0{day}")),
        ];
        keys.into_iter()
            .flatten()
            .filter(|_| status == 200)
            .for_each(|key| world.expected.add(key, number.to_string()));
    }
    world.topic.flush();
    let job = Job::yaml(include_str!("../../conf/visitors.yaml"))
        .with_variable("KAFKA_BROKERS", world.topic.kafka.address())
        .with_variable("REDIS_PORT", world.redis.port);
    let [topic, name] = ["source.topic", "name"].map(|key| format!("--set={key}={}", world.topic.name));
    job.run(&["--bounded", &topic, &name]).exits(0).says("read 3000 records").says("429 skipped (filtered)");
    world.assert_matches_once_committed();
    assert!((89 * 86_400..=90 * 86_400).contains(&world.redis.ask::<i64>("TTL dau:2026-03-01")));
    assert_eq!(world.redis.ask::<i64>("TTL buyers:DE:2026-03-01"), -1);
}

#[test]
fn kill_9_at_seeded_moments_loses_nothing() {
    for recovery in BOTH_WAYS {
        let world = World::new(4);
        // A long wait for a full flush leaves most of what was read unwritten at any moment.
        let job = world.job(&format!("{recovery}\nsink.flush-buffer.timeout: 1500"));
        let mut random = fastrand::Rng::with_seed(9);
        world.under_load(|| {
            for _ in 0..5 {
                let process = job.start(&[]);
                process.wait_for_log("reading");
                sleep_ms(random.u64(200..3000));
            }
        });
        let _process = job.start(&[]);
        world.assert_matches_once_committed();
    }
}

#[test]
fn offsets_stand_still_while_redis_is_paused() {
    for recovery in BOTH_WAYS {
        let world = World::new(2);
        let port = free_port();
        let _process = world.job(&format!("{recovery}\nhttp.listen: 127.0.0.1:{port}")).start(&[]);
        world.produce(100);
        world.topic.wait_until_committed();
        let before = world.topic.committed();
        world.redis.pause();
        world.produce(5000);
        http::wait_until_redis_is_slow(port);
        let during = world.topic.committed();
        world.redis.unpause();
        assert_eq!(during, before);
        world.assert_matches_once_committed();
    }
}

#[test]
fn redis_restarted_with_its_data_matches() {
    for recovery in BOTH_WAYS {
        let world =
            World::of(&Kafka::shared(), 2, Redis::with(Flavor::Redis7, "appendonly yes\nappendfsync always", &[]));
        let process = world.job(recovery).start(&[]);
        process.wait_for_log("reading");
        world.under_load(|| {
            for _ in 0..2 {
                world.topic.wait_for_a_commit();
                world.redis.kill();
                world.redis.restart();
            }
        });
        world.assert_matches_once_committed();
        process.terminate().exits(0).hides("replaying");
    }
}

#[test]
fn a_broker_restart_matches() {
    let kafka = Arc::new(Kafka::start());
    let world = World::of(&kafka, 2, Redis::start());
    let _process = world.job("").start(&[]);
    world.produce(10);
    world.topic.wait_until_committed();
    world.under_load(|| {
        kafka.kill();
        kafka.restart();
    });
    world.produce(500);
    world.assert_matches_once_committed();
}

/// A replica whose session has run out has no partitions left, and so rightly exits 0. This one's outlasts the test.
#[test]
fn sigterm_without_a_broker_says_that_the_last_commit_failed() {
    let kafka = Arc::new(Kafka::start());
    let world = World::of(&kafka, 2, Redis::start());
    let process = world.job("shutdown-timeout: 4s").start(&["--set=source.properties.session.timeout.ms=120000"]);
    world.produce(10);
    world.assert_matches_once_committed();
    kafka.kill();
    let began = std::time::Instant::now();
    process.terminate().exits(1).says("the last commit failed");
    assert!(began.elapsed().as_secs() < 15);
}

#[test]
fn a_withdrawn_right_holds_the_offset_at_the_unwritten_record() {
    let world = World::new(1);
    world.redis.tell("ACL SETUSER counter on >secret ~* +@all");
    let process = world.job("sink.username: counter\nsink.password: secret").start(&[]);
    world.produce(1);
    world.topic.wait_until_committed();
    world.redis.tell("ACL SETUSER counter -pfadd");
    world.produce(1);
    process.wait_for_log("NOPERM");
    world.produce(1);
    world.redis.wait_for_checkpoints(3);
    assert_eq!(world.topic.committed(), [1]);
    world.redis.tell("ACL SETUSER counter +pfadd");
    world.assert_matches_once_committed();
}

#[test]
fn out_of_memory_is_waited_out_in_flat_memory() {
    for recovery in BOTH_WAYS {
        let world = World::new(2);
        let port = free_port();
        let process = world.job(&format!("{recovery}\non-error: skip\nhttp.listen: 127.0.0.1:{port}")).start(&[]);
        world.produce(100);
        world.topic.wait_until_committed();
        let before = world.topic.committed();
        world.redis.tell("CONFIG SET maxmemory 1 maxmemory-policy noeviction");
        let repeated = world.event().replace('}', &format!(r#","padding":"{}"}}"#, "x".repeat(400)));
        (0..500_000).for_each(|index| world.topic.queue(world.topic.record(index % 2).payload(repeated.as_bytes())));
        world.produce(2000);
        process.wait_for_log("OOM");
        http::wait_for_retries(port, 6);
        assert_eq!(world.topic.committed(), before);
        assert!(process.peak_memory_mib() < 200, "{} MiB", process.peak_memory_mib());
        world.redis.tell("CONFIG SET maxmemory 0");
        world.assert_matches_once_committed();
        process.terminate().exits(0).hides("bad record");
    }
}

#[test]
fn reading_resumes_unaided_after_redis_is_away_for_longer_than_the_poll_interval() {
    let world = World::new(2);
    let process = world.job("source.properties.max.poll.interval.ms: 10000\nsink.batch.max-size: 10").start(&[]);
    world.produce(100);
    world.topic.wait_until_committed();
    world.redis.pause();
    world.produce(20_000);
    process.wait_for_log("no reply for 30 s");
    world.redis.unpause();
    world.assert_matches_once_committed();
    let log = process.terminate().exits(0).stderr;
    assert_eq!(log.matches("reading").count(), 1, "it kept its partitions throughout: {log}");
}

#[test]
fn sigterm_drains_and_commits() {
    let world = World::new(2);
    world.produce(1000);
    let process = world.job("sink.flush-buffer.timeout: 1h").start(&[]);
    process.wait_for_log("reading");
    world.redis.wait_for_checkpoints(4);
    assert!(world.redis.keys().is_empty(), "the records are waiting for a full flush");
    process.terminate().exits(0);
    assert_eq!(world.topic.committed(), world.topic.ends());
    world.assert_matches();
}

#[test]
fn new_elements_that_change_no_register_are_a_success() {
    let world = World::new(1);
    let mut fill = redis::pipe();
    (0..100).for_each(|chunk| _ = fill.pfadd("big", (chunk * 10_000..(chunk + 1) * 10_000).collect::<Vec<_>>()));
    fill.exec(&mut world.redis.connect()).unwrap();
    world.topic.send(0, &[r#"{"k":"big","e":"new"}"#, r#"{"k":"big","e":"newer"}"#]);
    world.job("").run(&["--bounded"]).exits(0).says("wrote 2 elements").hides("retrying").hides("skipped");
    assert_eq!(world.topic.committed(), [2]);
}

#[test]
fn every_compression_codec_is_read() {
    let mut world = World::new(1);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        world.topic.compress_with(codec);
        world.produce(500);
    }
    world.job("").run(&["--bounded"]).exits(0);
    world.assert_matches();
}

#[test]
fn a_backlog_that_compresses_a_thousandfold_is_read_in_flat_memory() {
    let mut world = World::new(8);
    world.topic.compress_with("zstd");
    let padding = format!(r#","padding":"{}"}}"#, "x".repeat(100_000));
    (0..8000).for_each(|index| {
        world.topic.queue(world.topic.record(index % 8).payload(world.event().replace('}', &padding).as_bytes()))
    });
    world.topic.flush();
    let process = world.job("").start(&[]);
    world.assert_matches_once_committed();
    assert!(process.peak_memory_mib() < 256, "{} MiB", process.peak_memory_mib());
}

#[test]
fn only_the_foreach_commands_that_were_refused_are_sent_again() {
    let world = World::new(1);
    world.redis.tell("ACL SETUSER counter on >secret ~pfpipe:* ~k* ~total:k0 +@all");
    world.produce(100);
    let steps = "pipeline: [foreach: {command: INCRBY, args: [\"CONCAT('total:', k)\", 1]}]";
    let process = world.job(&format!("sink.username: counter\nsink.password: secret\n{steps}")).start(&[]);
    let refusals = || world.redis.info("errorstat_NOPERM").map_or(0, |stat| stat["count=".len()..].parse().unwrap());
    eventually("the refused ones have been tried several times", || refusals() > 120);
    world.redis.tell("ACL SETUSER counter ~total:*");
    world.topic.wait_until_committed();
    process.terminate().exits(0);
    assert_eq!(world.redis.ask::<Vec<u32>>("MGET total:k0 total:k1"), [10, 10]);
}
