//! Health, metrics, logs and `pfpipe status`.

use std::sync::Arc;

use crate::support::*;

fn start(world: &World, more: &str) -> (Process, u16) {
    let port = free_port();
    let process = world.job(&format!("http.listen: 127.0.0.1:{port}\n{more}")).start(&[]);
    eventually("it is ready", || http::get(port, "/readyz").0 == 200);
    (process, port)
}

#[test]
fn an_outage_of_redis_or_kafka_fails_readiness_and_never_liveness() {
    let world = World::of(&Arc::new(Kafka::start()), 1, Redis::start());
    let (_process, port) = start(&world, "source.properties.max.poll.interval.ms: 10000");
    let outage = |service: &str, begin: &dyn Fn(), end: &dyn Fn()| {
        begin();
        eventually("it is not ready", || http::get(port, "/readyz") == (503, format!("waiting for: {service}\n")));
        assert_eq!(http::get(port, "/healthz").0, 200);
        end();
        eventually("it is ready", || http::get(port, "/readyz").0 == 200);
        world.produce(10);
        world.assert_matches_once_committed();
    };
    outage("redis", &|| world.redis.kill(), &|| world.redis.restart());
    outage("redis", &|| world.redis.pause(), &|| world.redis.unpause());
    outage("source", &|| world.topic.kafka.kill(), &|| world.topic.kafka.restart());
    assert_eq!(http::get(port, "/api/count").0, 404);
}

#[test]
fn the_lag_grows_while_redis_refuses_writes() {
    let world = World::new(1);
    let (_process, port) = start(&world, "");
    world.produce(10);
    world.topic.wait_until_committed();
    world.redis.tell("CONFIG SET maxmemory 1");
    for records in [12_000.0, 24_000.0] {
        world.produce(12_000);
        eventually("the lag has them", || http::metric(port, &["pfpipe_lag_records"]) == [records]);
    }
    eventually("the seconds grow", || http::metric(port, &["pfpipe_lag_seconds"])[0] > 3.0);
    world.redis.tell("CONFIG SET maxmemory 0");
    world.assert_matches_once_committed();
    eventually("it has caught up", || http::metric(port, &["pfpipe_lag_seconds"]) == [0.0]);
}

#[test]
fn each_partitions_lag_comes_from_its_owner_only_and_a_standby_is_ready() {
    let world = World::new(2);
    world.produce(1000);
    let replicas = [(); 3].map(|()| start(&world, ""));
    world.produce(1000);
    world.topic.wait_until_committed();
    let lags = |partition| {
        replicas
            .iter()
            .flat_map(|(_, port)| http::metric(*port, &["pfpipe_lag_records", partition]))
            .collect::<Vec<_>>()
    };
    let owned = || {
        replicas
            .iter()
            .flat_map(|(_, port)| http::metric(*port, &["pfpipe_partitions"]))
            .filter(|count| *count == 1.0)
            .count()
    };
    eventually("each lag is 0, once", || {
        owned() == 2 && ["partition=\"0\"", "partition=\"1\""].map(lags) == [[0.0], [0.0]]
    });
    assert!(replicas.iter().all(|(_, port)| http::get(*port, "/readyz").0 == 200));
    world.job("").command("status", &[]).exits(0).prints("total lag: 0");
}

#[test]
fn records_are_tallied_with_no_key_in_a_label_and_repeats_stay_out_of_the_log() {
    let (world, port) = (World::new(1), free_port());
    world.produce(7);
    world.topic.send(0, &[r#"{"k":"k0"}"#]);
    world.topic.send(0, &["broken"; 500]);
    let job = world.job(&format!("on-error: skip\nhttp.listen: 127.0.0.1:{port}"));
    assert_eq!(job.command("status", &["--json"]).rows()[0]["lag"], 508);
    let process = job.start(&["--log-format=json"]);
    world.assert_matches_once_committed();
    let values = [
        "records_in_total",
        "records_out_total",
        "bad_records_total",
        "reason=\"null_element\"",
        "flush_size_records_sum",
    ];
    assert_eq!(values.map(|name| http::metric(port, &[name]).iter().sum::<f64>()), [508.0, 7.0, 500.0, 1.0, 7.0]);
    let of_the_counter = |name| http::metric(port, &[name, "counter=\"k\""]);
    assert_eq!(["records_out_total", "null_element"].map(of_the_counter), [[7.0], [1.0]]);
    eventually("it is not behind", || http::metric(port, &["pfpipe_lag_seconds"]) == [0.0]);
    let (_, page) = http::get(port, "/metrics");
    assert!(!page.contains("k0") && !page.contains("duplicate"));
    let log = process.terminate().exits(0).stderr;
    assert!(log.lines().count() < 30 && log.lines().all(|line| line.parse::<serde_json::Value>().is_ok()), "{log}");
}
