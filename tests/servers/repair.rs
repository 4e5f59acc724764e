//! What a repair writes, what it leaves alone, and what it reports.

use crate::support::*;

const MINUTE: i64 = 60_000;

fn metric(port: u16, name: &str) -> f64 {
    http::metric(port, &[name]).iter().sum()
}

#[test]
fn live_records_are_counted_during_a_repair_which_shows_and_keeps_its_progress() {
    let (world, port) = (World::new(2), free_port());
    world.produce(30_000);
    world.job("").run(&["--bounded"]).exits(0);
    world.redis.kill();
    world.redis.restart();
    // Each round trip writes only a few elements, so the repair lasts for as long as the test needs.
    let proxy = Proxy::to(world.redis.port);
    proxy.delay_replies(50);
    let slow = format!("sink.port: {}\nsink.batch.max-size: 20\nsink.requests.max-inflight: 1", proxy.port);
    let process = world.job_for(&format!("{slow}\nhttp.listen: 127.0.0.1:{port}")).start(&[]);
    let left = || metric(port, "pfpipe_repair_records");
    eventually("the repair shows", || left() > 0.0);
    world.topic.send(0, &[r#"{"k":"live","e":"1"}"#]);
    world.expected.add("live", "1");
    world.topic.wait_until_committed();
    assert_eq!(world.redis.ask::<u32>("PFCOUNT live"), 1);
    assert!(left() > 0.0);
    world.job("").command("status", &[]).exits(0).prints("repair");

    eventually("a part is repaired", || left() < 30_000.0);
    process.terminate().exits(0);
    let process = world.job(&format!("http.listen: 127.0.0.1:{port}")).start(&[]);
    process.wait_for_log("the repair is done");
    assert!(metric(port, "pfpipe_repaired_records_total") < 30_000.0);
    world.assert_matches();
}

#[test]
fn keys_with_a_ttl_come_back_as_they_would_be_with_no_fault() {
    let world = World::new(2);
    let send = |minutes_ago: i64, partition: i32, key: &str, element: i64| {
        let event = format!(r#"{{"k":"{key}","e":"{element}"}}"#);
        let record = world.topic.record(partition).timestamp(now_ms() - minutes_ago * MINUTE);
        world.topic.queue(record.payload(event.as_bytes()));
    };
    for number in 0..100 {
        send(180, 0, &format!("expired{number}"), 0);
        send(180, 0, "reused", number);
    }
    for (number, minutes_ago) in [130, 90, 50, 10].into_iter().enumerate() {
        send(minutes_ago, number as i32 % 2, "renewed", number as i64);
        world.expected.add("renewed", number.to_string());
    }
    for number in 100..103 {
        send(10, 0, "reused", number);
        world.expected.add("reused", number.to_string());
    }
    world.topic.flush();
    let job = world.job("sink.ttl: 1h");
    job.run(&["--bounded"]).exits(0);
    world.redis.tell("FLUSHALL");
    job.run(&["--bounded"]).exits(0);
    world.assert_matches();
    for key in ["reused", "renewed"] {
        assert!((45 * MINUTE..=50 * MINUTE).contains(&world.redis.ask(&format!("PTTL {key}"))), "{key}");
    }
}

#[test]
fn a_repair_is_not_charged_to_the_limit_on_new_keys() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
    stream.add(8000);
    let job = stream.job_into(sink.port, "");
    job.run(&["--bounded"]).exits(0);
    sink.tell("FLUSHALL");
    job.run(&["--bounded", "--set=sink.max-new-keys-per-minute=50"]).exits(0);
    stream.expected.assert_matches(&[&sink]);
}

#[test]
fn streams_that_keep_appearing_do_not_start_a_repair_over() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
    stream.add(10_000);
    let proxy = Proxy::to(sink.port);
    let job = stream.job_into(proxy.port, "sink.batch.max-size: 100\nsink.requests.max-inflight: 1");
    let replicas = ["a", "b"].map(|name| {
        let port = free_port();
        let sets = [
            "source.stream-pattern=ev*".into(),
            format!("source.consumer={name}"),
            format!("http.listen=127.0.0.1:{port}"),
        ];
        (job.start(&sets.map(|set| format!("--set={set}")).each_ref().map(String::as_str)), port)
    });
    stream.wait_until_acknowledged();
    proxy.delay_replies(50);
    let appear = || {
        stream.add_to(&format!("ev:{}", now_ms() / 500), 1);
    };
    under_load(appear, || {
        sink.tell("FLUSHALL");
        eventually("the repair ends", || replicas.iter().any(|(process, _)| process.log().contains("repair is done")));
    });
    stream.expected.wait_until_matches(&[&sink]);
    let repaired: f64 = replicas.iter().map(|(_, port)| metric(*port, "pfpipe_repaired_records_total")).sum();
    assert!((9000.0..12_000.0).contains(&repaired), "{repaired}");
}

#[test]
fn records_that_the_edited_job_cannot_read_are_reported_as_lost() {
    let (world, port) = (World::new(1), free_port());
    for number in 0..10 {
        world.topic.send(0, &[&format!(r#"{{"k":"old{number}","e":1,"ts":1700000000000}}"#)]);
    }
    let job = |time: &str| {
        world.job(&format!(
            "http.listen: 127.0.0.1:{port}\npipeline: [filter: \"DATE_FORMAT({time}, 'yyyy') > '2000'\"]"
        ))
    };
    job("TO_TIMESTAMP_LTZ(ts, 3)").run(&["--bounded"]).exits(0);
    world.topic.send(0, &[r#"{"k":"new","e":1,"ts":"2026-01-01 00:00:00"}"#]);
    world.expected.add("new", "1");
    let process = job("TO_TIMESTAMP(ts)").start(&[]);
    world.topic.wait_until_committed();
    assert_eq!(world.redis.keys().len(), 11);
    world.redis.tell("FLUSHALL");
    process.wait_for_log("the repair is done");
    world.assert_matches();
    assert_eq!(metric(port, "pfpipe_records_lost_total"), 10.0);
    process.terminate().exits(0).says("ERROR");
}

#[test]
fn entries_that_are_trimmed_before_a_repair_are_counted_as_lost() {
    let (stream, sink, port) = (Stream::new(Flavor::Redis7), Redis::start(), free_port());
    (0..30).for_each(|number| stream.redis.tell(&format!("XADD events * k trimmed e {number}")));
    stream.add(70);
    let job = stream.job_into(sink.port, &format!("http.listen: 127.0.0.1:{port}"));
    job.run(&["--bounded"]).exits(0);
    stream.redis.tell("XTRIM events MAXLEN 70");
    sink.tell("FLUSHALL");
    let process = job.start(&[]);
    process.wait_for_log("30 entries are trimmed");
    stream.expected.wait_until_matches(&[&sink]);
    assert_eq!(metric(port, "pfpipe_records_lost_total"), 30.0);
}

#[test]
fn runs_whose_state_spanned_their_input_are_reported_and_never_folded_into_one() {
    let world = World::new(1);
    let steps = "pipeline: [countby: user, filter: value > 50, map: {k: \"'heavy'\", e: key}]";
    let job = world.job(&format!("source.scan.startup.mode: group-offsets\n{steps}"));
    let run = |user: &str, views: usize| {
        world.topic.send(0, &vec![format!(r#"{{"user":"{user}"}}"#).as_str(); views]);
        job.run(&["--bounded"]).exits(0)
    };
    run("light", 30);
    run("light", 30);
    world.redis.tell("FLUSHALL");
    run("heavy", 60).says("60 records can't be replayed");
    world.expected.add("heavy", "heavy");
    world.assert_matches();
}

#[test]
fn a_redis_that_may_evict_the_counters_is_refused_at_the_start() {
    let world = World::new(1);
    world.produce(10);
    world.redis.tell("CONFIG SET maxmemory 100mb");
    for (policy, ttl) in [("volatile-lru", "sink.ttl: 1d"), ("allkeys-random", "")] {
        world.redis.tell(&format!("CONFIG SET maxmemory-policy {policy}"));
        world.job(ttl).run(&[]).exits(2).says(policy).says("sink.eviction: allow");
        assert!(world.redis.keys().is_empty());
    }
    world.job("sink.eviction: allow").run(&["--bounded"]).exits(0).says("may delete counters");
    world.redis.tell("CONFIG SET maxmemory-policy volatile-lru");
    world.job("").run(&["--bounded"]).exits(0).hides("WARN");
    world.assert_matches();
}

#[test]
fn where_eviction_is_allowed_an_earlier_one_does_not_hide_a_flush() {
    let world = World::of(
        &Kafka::shared(),
        1,
        Redis::with(Flavor::Redis7, "maxmemory 20mb\nmaxmemory-policy allkeys-lfu", &[]),
    );
    let process = world.job("sink.eviction: allow").start(&[]);
    world.produce(100);
    world.topic.wait_until_committed();
    (0..30).for_each(|number| world.redis.tell(&format!("SETRANGE pfpipe:filler:{number} 1000000 x")));
    assert_ne!(world.redis.info("evicted_keys").unwrap(), "0");
    world.redis.tell("CONFIG SET maxmemory 100mb");
    for _ in 0..2 {
        world.produce(10);
        world.topic.wait_until_committed();
    }
    world.redis.tell("FLUSHALL");
    world.expected.wait_until_matches(&[&world.redis]);
    process.terminate().exits(0);
}
