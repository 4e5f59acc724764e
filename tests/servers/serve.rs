//! `pfpipe serve`: its API, its limits and its gauges.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::counts::job;
use crate::support::*;

const COUNTRIES: [&str; 2] = ["DE", "JP"];

/// With its port.
pub fn serve(job: &Job, more: &[&str]) -> (Process, u16) {
    let port = free_port();
    let process = job.spawn("serve", &[more, &[&format!("--listen=127.0.0.1:{port}")]].concat());
    process.wait_for_log("listening");
    (process, port)
}

#[track_caller]
fn api(port: u16, query: &str) -> Value {
    let (status, body) = http::get(port, &format!("/api/{query}"));
    assert_eq!(status, 200, "{body}");
    body.parse().unwrap()
}

#[test]
fn serve_answers_as_count_does_only_reads_and_needs_a_token_off_loopback() {
    let (redis, port) = (Redis::start(), free_port());
    let views = (0..30).map(|user| json!({"ts": "2026-03-01T10:00:00Z", "user": user, "country": COUNTRIES[user % 2]}));
    let job = job(redis.port, "{name: visitors, element: user, by: country, time: ts, every: [hour, day]}", views);
    job.run(&[]).exits(0);
    job.command("serve", &["--listen=192.0.2.1:80"]).exits(2).says("PFPIPE_TOKEN");
    let listen = format!("--listen=127.0.0.1:{port}");
    let open = job.spawn("serve", &[&listen]);
    open.wait_for_log("listening");
    let (status, body) = http::get(port, "/api/count?counter=visitors&by=country&every=day");
    assert_eq!((status, body.parse::<Value>().unwrap()), (200, job.ask("visitors --by country --every day")));
    for refused in ["pattern=*", "counter=other", "from=0001-01-01&to=9000-01-01&every=hour", "lats=7d"] {
        assert_eq!(http::get(port, &format!("/api/count?{refused}")).0, 400, "{refused}");
    }
    assert_eq!(http::request("POST", port, "/api/count", &[], "x").0, 405);
    assert_eq!(http::request("GET", port, "/api/count", &["Host: elsewhere.example"], "").0, 401);
    open.terminate().exits(0);

    let guarded = job.with_variable("PFPIPE_TOKEN", "t0ken").spawn("serve", &[&listen]);
    guarded.wait_for_log("listening");
    let status = |header| http::request("GET", port, "/api/count", &[header], "").0;
    assert_eq!(["X: y", "Authorization: Bearer wrong", "Authorization: Bearer t0ken"].map(status), [401, 401, 200]);
}

#[test]
fn several_jobs_are_served_with_none_of_their_sources_variables_and_take_what_grafana_sends() {
    let redis = Redis::start();
    let views = || (0..40).map(|user| json!({"ts": format!("2026-03-0{}T10:00:00Z", 1 + user % 4), "user": user / 2}));
    let first = job(redis.port, "{name: visitors, element: user, time: ts, every: [hour, day], exact: true}", views());
    first.run(&[]).exits(0);
    let other = format!(
        "name: shop
source: {{connector: kafka, topic: '${{UNSET}}', properties.bootstrap.servers: '${{UNSET}}', format: protobuf,
  protobuf.url: '${{UNSET}}', properties.sasl.password: '${{file:/nowhere}}'}}
on-error: {{dead-letter: {{topic: '${{UNSET}}'}}}}
sink: {{connector: redis-hyperloglog, host: 127.0.0.1, port: {}, counters: [{{name: buyers, element: user}}]}}",
        redis.port
    );
    redis.tell("PFADD buyers a b c");
    let first = first.with_file("shop.yaml", &other);
    assert_eq!(Job::yaml(other).ask("buyers")["total"], 3);
    let (_server, port) = serve(&first, &["shop.yaml"]);
    assert_eq!(api(port, "counters")["jobs"][1]["counters"][0]["name"], "buyers");
    assert_eq!(api(port, "count?counter=buyers")["total"], 3);
    assert_eq!(http::get(port, "/api/count?job=site&counter=buyers").0, 400);

    let millis = |time: &str| time.parse::<Timestamp>().unwrap().as_millisecond();
    let (from, to) = (millis("2026-03-01T17:12:13.456Z"), millis("2026-03-03T09:00:00.001Z"));
    let series = api(port, &format!("count?counter=visitors&from={from}&to={to}&every=day&where="));
    assert_eq!(series["rows"], first.ask("visitors --from 2026-03-01 --to 2026-03-03 --every day")["rows"]);
    assert!(series["notes"][0].as_str().unwrap().contains("widened"));
    let total = api(port, &format!("count?counter=visitors&from={from}&to={to}"));
    assert_eq!([&total["from"], &total["to"]], ["2026-03-01T17:00:00", "2026-03-03T10:00:00"]);

    let asked = |command, words: &[&str]| first.command(command, &[words, &["--json"]].concat()).rows().remove(0);
    assert_eq!(api(port, "overlap?first=visitors&second=visitors"), asked("overlap", &["visitors", "visitors"]));
    assert_eq!(api(port, "retention?counter=visitors&every=day"), asked("retention", &["visitors", "--every=day"]));
    let csv = first.command("count", &["visitors", "--every=day", "--csv"]).stdout;
    assert_eq!(http::get(port, "/api/count?counter=visitors&every=day&format=csv"), (200, csv));
}

#[test]
fn a_small_query_is_answered_while_large_ones_wait() {
    let (redis, answered) = (Redis::start(), AtomicUsize::new(0));
    let views = (0..30_000).map(|number| json!({"user": 1, "page": number}));
    let job = job(redis.port, "{name: pages, element: user, by: page}", views);
    job.run(&[]).exits(0);
    let (_server, port) = serve(&job, &[]);
    std::thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| {
                let _ = http::get(port, "/api/count?by=page&limit=1");
                answered.fetch_add(1, Ordering::SeqCst);
            });
        }
        let calls = || redis.info("cmdstat_sscan").unwrap_or_default();
        let before = calls();
        eventually("the large ones have begun", || calls() != before);
        for _ in 0..2 {
            assert_eq!(api(port, "count?where=page=7")["total"], 1);
        }
        assert!(answered.load(Ordering::SeqCst) < 20, "it waited for the large ones");
    });
}

#[test]
fn clients_that_stop_reading_hold_bounded_memory_and_are_dropped() {
    let redis = Redis::start();
    let page = |number: u32| format!("{number}{}", "/long".repeat(400));
    let views = (0..8000).map(|number| json!({"user": 1, "page": page(number)}));
    let job = job(redis.port, "{name: pages, element: user, by: page}", views);
    job.run(&[]).exits(0);
    let (server, port) = serve(&job, &[]);
    let stalled = [(); 14].map(|()| {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.write_all(b"GET /api/count?by=page HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        socket.peek(&mut [0]).map(|_| socket).unwrap()
    });
    assert_eq!(api(port, "count?where=page=none")["total"], 0);
    eventually("their memory is free again", || http::get(port, "/api/count?by=page").0 == 200);
    assert!(server.peak_memory_mib() < 256, "{} MiB", server.peak_memory_mib());
    drop(stalled);
}

#[test]
fn prometheus_scrapes_the_gauges_which_are_computed_once_and_an_alert_on_one_fires() {
    let redis = Redis::start();
    let now = Timestamp::now().to_string();
    let views = (0..30)
        .map(|user| json!({"ts": now, "user": user, "country": (["DE", "DE", "J\"P", "DE", "US", "J\"P"][user % 6])}));
    let export = "[{last: 15min}, {last: 2d, by: [country], limit: 2}]";
    let counter =
        format!("{{name: visitors, element: user, by: country, time: ts, every: [minute, day], export: {export}}}");
    let job = job(redis.port, &counter, views);
    job.run(&[]).exits(0);
    let (_server, port) = serve(&job, &[]);
    redis.tell("CONFIG RESETSTAT");
    let (_, metrics) = http::get(port, "/metrics");
    let reads = redis.info("cmdstat_get");
    std::thread::scope(|threads| {
        (0..8).for_each(|_| _ = threads.spawn(|| assert_eq!(http::get(port, "/metrics").1, metrics)));
    });
    assert_eq!(redis.info("cmdstat_get"), reads);
    assert_eq!(http::metric(port, &["pfpipe_unique{", "2d"]), [15.0, 10.0]);
    assert_eq!(http::metric(port, &["pfpipe_unique_series{", "2d"]), [3.0]);
    assert_eq!(http::metric(port, &["pfpipe_unique_complete{"]), [1.0, 1.0]);
    let dashboard: Value = include_str!("../../helm/pfpipe/files/counts.json").parse().unwrap();
    for name in regex::Regex::new(r"pfpipe_\w+").unwrap().find_iter(&dashboard.to_string()) {
        assert!(metrics.contains(&format!("{}{{", name.as_str())), "{name:?}");
    }

    let prometheus_port = free_port();
    let scraping = format!(
        "scrape_configs: [{{job_name: counts, scrape_interval: 1s, static_configs: [{{targets: ['127.0.0.1:{port}']}}]}}]"
    );
    let docs = include_str!("../../docs/questions.md");
    let rules = docs.split("```yaml\n# rules.yaml").nth(1).unwrap().split("```").next().unwrap();
    let (series, count) =
        metrics.lines().find(|line| line.starts_with("pfpipe_unique{")).unwrap().rsplit_once(' ').unwrap();
    let labels = json!({"pipeline": "site", "counter": "visitors", "last": "15min"});
    let test = json!({"rule_files": ["rules"], "tests": [{
        "interval": "1m",
        "input_series": [{"series": series, "values": format!("500x20 {count}x20")}],
        "alert_rule_test": [
            {"eval_time": "20m", "alertname": "FewVisitors", "exp_alerts": []},
            {"eval_time": "35m", "alertname": "FewVisitors", "exp_alerts": [{"exp_labels": labels}]},
        ],
    }]});
    let files = Job::named("scraping", scraping).with_file("rules", rules).with_file("test", test.to_string());
    let path = |name| files.path(name).display().to_string();
    tools::run("prometheus/usr/bin/promtool", &["test", "rules", &path("test")]).exits(0);
    let _prometheus = Process::spawn(tools::command("prometheus/usr/bin/prometheus").args([
        format!("--config.file={}", path("scraping")),
        format!("--storage.tsdb.path={}", path("data")),
        format!("--web.listen-address=127.0.0.1:{prometheus_port}"),
    ]));
    eventually("Prometheus has the count", || {
        let (_, body) = http::get(prometheus_port, "/api/v1/query?query=pfpipe_unique%7Blast=%2215min%22%7D");
        body.parse::<Value>().is_ok_and(|answer| answer["data"]["result"][0]["value"][1] == "30")
    });

    redis.kill();
    eventually("no count is offered", || http::metric(port, &["pfpipe_unique"]) == [0.0, 0.0]);
}
