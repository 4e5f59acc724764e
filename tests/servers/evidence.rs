//! Ordinary histories that end with a low count. Each is repaired, or its answer is not called complete.

use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::json;

use crate::rebuild_safety::rebuild;
use crate::support::*;

const DAILY: &str = "element: uid, time: ts, every: [day]";

pub fn add_day(redis: &Redis, stream: &str, day: i64, people: std::ops::Range<u32>) {
    let mut all = redis::pipe();
    for uid in people {
        all.cmd("XADD").arg(stream).arg("*").arg(("uid", uid)).arg(("ts", format!("2026-12-{day:02}T12:00:00Z")));
    }
    all.exec(&mut redis.connect()).unwrap();
}

pub fn stream_job(source: &Redis, streams: &str, sink: &Redis, counters: &str) -> Job {
    Job::yaml(format!(
        "name: job
source: {{connector: redis-stream, host: 127.0.0.1, port: {}, {streams}, claim-after: 2s, scan.discovery.interval: 1s}}
sink: {{connector: redis-hyperloglog, host: 127.0.0.1, port: {}, counters: [{counters}]}}",
        source.port, sink.port
    ))
}

#[test]
fn what_a_replica_of_the_old_job_read_in_a_rollback_that_was_called_off_is_counted() {
    let (source, sink) = (Redis::start(), Redis::start());
    let old = stream_job(&source, "stream: views", &sink, "{name: other, element: uid}");
    let new = stream_job(
        &source,
        "stream: views",
        &sink,
        &format!("{{name: other, element: uid}}, {{name: visitors, {EXACT}}}"),
    );
    add_day(&source, "views", 10, 0..10);
    let first = new.start(&[]);
    eventually("it counts", || new.visitors_on(10..=10) == (10, true));
    let rolled_back = old.start(&[]);
    rolled_back.wait_for_log("standing by");
    first.terminate().exits(0);
    add_day(&source, "views", 10, 10..200);
    eventually("the old job has read them", || sink.ask::<u64>("PFCOUNT other") > 190);
    sink.wait_for_checkpoints(2);
    let _second = new.start(&[]);
    assert_eq!(new.visitors_on(10..=10), (10, false));
    rolled_back.terminate().exits(0);
    eventually("they are counted", || new.visitors_on(10..=10) == (200, true));
}

#[test]
fn a_declared_type_that_changes_an_ids_text_is_another_meaning() {
    let archive = Archive::new();
    archive.send(10, (0..100).map(|uid| with(view(uid, 10), "uid", format!("{uid:05}"))));
    archive.deployed(EXACT);
    let typed = archive.job_and(EXACT, "schema: {uid: BIGINT}");
    typed.run(&["--bounded"]).exits(2).says("uid as an integer").says("`version`").says("`was: uid`");
    typed.run(&["--only=visitors"]).exits(2);
    assert_eq!(archive.job(EXACT).visitors_on(10..=10), (100, true));
}

#[test]
fn a_fresh_record_at_the_head_of_a_backlog_says_nothing_of_those_behind_it() {
    let archive = Archive::new();
    let send = |payload: &str, arrival| {
        archive.topic.queue(archive.topic.record(0).timestamp(arrival).payload(payload.as_bytes()))
    };
    send(&view(0, 11).to_string(), now_ms());
    // The job gets no further than this one.
    send("{broken", now_ms() - 3_600_000);
    (0..1000).for_each(|uid| send(&view(uid, 10).to_string(), now_ms() - 3_600_000));
    archive.topic.flush();
    let job = archive.job(EXACT);
    job.run(&[]).exits(3);
    assert_eq!((job.visitors_on(10..=10), job.visitors_on(11..=11)), ((0, false), (1, false)));
    assert_eq!(job.ask("visitors")["as_of"], json!(null));
}

#[test]
fn a_new_counter_gets_the_records_that_are_dated_tomorrow() {
    let archive = Archive::new();
    archive.send(9, (0..100).map(|uid| view(uid, 10)));
    archive.job(EXACT).run(&["--bounded", "--set=sink.counters[0].name=other"]).exits(0);
    archive.day(10, 100..101);
    assert_eq!(archive.deployed(&format!("{EXACT}, backfill: false")).visitors_on(10..=10), (1, false));
    assert_eq!(archive.deployed(EXACT).visitors_on(10..=10), (101, true));
}

#[test]
fn a_counter_that_was_added_late_stays_marked_when_the_topic_is_made_again() {
    let mut archive = Archive::new();
    archive.day(10, 0..100);
    archive.job(EXACT).run(&["--bounded", "--set=sink.counters[0].name=other"]).exits(0);
    archive.deployed(&format!("{EXACT}, backfill: false"));
    archive.remake(&[]);
    archive.day(11, 0..100);
    let job = archive.deployed(EXACT);
    job.run(&["--only=visitors"]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (0, false));
}

#[test]
fn a_topic_that_is_made_again_may_have_had_records_unread() {
    let mut archive = Archive::new();
    archive.day(10, 0..20);
    archive.deployed(EXACT);
    archive.day(10, 20..100);
    archive.remake(&[]);
    archive.day(11, 0..100);
    let job = archive.deployed(EXACT);
    assert_eq!(job.visitors_on(10..=10), (20, false));
    archive.redis.tell("FLUSHALL");
    job.run_to_the_end();
    assert_eq!(job.visitors_on(10..=10), (0, false));
}

#[test]
fn a_repair_that_cannot_find_the_element_under_its_old_name_leaves_the_day_marked() {
    let archive = Archive::new();
    let second = "}, {name: times, element: ts";
    archive.day(10, 0..100);
    archive.deployed(&format!("{EXACT}{second}"));
    archive.send(11, (0..100).map(|uid| json!({"account": uid, "ts": view(uid, 11)["ts"]})));
    let job = archive.deployed(&format!("element: account, was: uid, time: ts, every: [day], exact: true{second}"));
    assert_eq!(job.visitors_on(10..=11), (100, true));
    archive.redis.tell("FLUSHALL");
    job.run_to_the_end();
    assert_eq!((job.visitors_on(10..=10), job.visitors_on(11..=11)), ((0, false), (100, true)));
}

#[test]
fn a_repair_after_a_days_stream_was_deleted_leaves_the_day_marked() {
    // The job may or may not have run between the deletion and the loss.
    for has_run_between in [true, false] {
        let (source, sink) = (Redis::start(), Redis::start());
        [10, 11].into_iter().for_each(|day| add_day(&source, &format!("views:{day}"), day, 0..100));
        let job = stream_job(&source, "stream-pattern: 'views:*'", &sink, &format!("{{name: visitors, {EXACT}}}"));
        job.run_to_the_end();
        source.tell("DEL views:10");
        if has_run_between {
            job.run_to_the_end();
            assert_eq!(job.visitors_on(10..=10), (100, true));
        }
        sink.tell("FLUSHALL");
        job.run_to_the_end();
        assert_eq!(job.visitors_on(10..=10), (0, false), "{has_run_between}");
    }
}

#[test]
fn a_shared_counter_is_marked_until_both_jobs_have_repaired_it() {
    let (archive, other) = (Archive::new(), Archive::new());
    archive.day(10, 0..100);
    other.day(10, 100..200);
    let shared = format!("{EXACT}, shared: true");
    let (job, second) = (archive.job(&shared), other.job(&shared));
    let to_first = ["--bounded".to_owned(), format!("--set=sink.port={}", archive.redis.port)];
    let run_second = || _ = second.run(&[&to_first[0], &to_first[1]]).exits(0);
    job.run_to_the_end();
    run_second();
    assert_eq!(job.visitors_on(10..=10), (200, true));
    archive.redis.tell("FLUSHALL");
    job.run_to_the_end();
    assert_eq!(job.visitors_on(10..=10), (100, false));
    run_second();
    assert_eq!(job.visitors_on(10..=10), (200, true));
}

#[test]
fn days_from_files_are_marked_after_a_flush_under_the_live_job() {
    let archive = Archive::new();
    archive.day(20, 0..100);
    let job = archive.job(EXACT).with_file("tenth", lines((0..100).map(|uid| view(uid, 10))));
    let live = job.start(&[]);
    archive.topic.wait_until_committed();
    rebuild(&job, 10, 10, &["--input=tenth"]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (100, true));
    archive.redis.wait_for_checkpoints(3);
    archive.redis.tell("FLUSHALL");
    live.wait_for_log("the repair is done");
    eventually("the topic's day is back", || job.visitors_on(20..=20) == (100, true));
    assert_eq!(job.visitors_on(10..=10), (0, false));
}

#[test]
fn a_flush_of_the_redis_that_has_both_the_stream_and_its_counts_is_marked() {
    let redis = Redis::start();
    add_day(&redis, "views", 10, 0..100);
    let job = stream_job(&redis, "stream: views", &redis, &format!("{{name: visitors, {EXACT}}}"));
    let _live = job.start(&[]);
    eventually("it counts", || job.visitors_on(10..=10) == (100, true));
    redis.tell("FLUSHALL");
    add_day(&redis, "views", 11, 0..100);
    eventually("it counts again", || redis.ask::<u64>("SCARD visitors:2026-12-11") == 100);
    redis.wait_for_checkpoints(3);
    assert_eq!(job.visitors_on(10..=10), (0, false));
}

#[test]
fn days_that_expired_under_an_earlier_ttl_stay_marked_when_only_the_catalogs_primary_is_flushed() {
    let (mut site, cluster) = (Site::new(), Cluster::start(Flavor::Redis7, false));
    site.port = cluster.nodes[0].port;
    let now = now_ms();
    site.send((0..12).rev().flat_map(|age| (0..4).map(move |user| (user, now - age * DAY, now - age * DAY))));
    let job = |ttl: &str| site.job(&format!("element: user, time: ts, every: [day], ttl: {ttl}"));
    job("4d").run_to_the_end();
    (0..2).for_each(|partition| site.topic.delete_before(partition, 14));
    let job = job("400d");
    job.run_to_the_end();
    cluster.owner("pfpipe:{catalog}:job").tell("FLUSHALL");
    job.run_to_the_end();
    let answer = job.ask("visitors --last 12d --every day");
    let is_low = |row: &&serde_json::Value| row["count"] != 4;
    assert!(json::items(&answer["rows"]).filter(is_low).count() >= 7, "{answer}");
    assert!(json::items(&answer["rows"]).filter(is_low).all(|row| row["partial"] == true), "{answer}");
}

#[test]
fn a_flush_between_a_questions_first_reading_and_its_keys_is_noticed() {
    static TO_FLUSH: AtomicU16 = AtomicU16::new(0);
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.deployed(DAILY);
    TO_FLUSH.store(archive.redis.port, Ordering::SeqCst);
    let port = route(&[archive.redis.port], |_, key| {
        if key.starts_with(b"visitors:")
            && let port @ 1.. = TO_FLUSH.swap(0, Ordering::SeqCst)
        {
            redis::cmd("FLUSHALL").exec(&mut redis::Client::open(("127.0.0.1", port)).unwrap()).unwrap();
        }
        0
    });
    let answer = job.ask(&format!("visitors --from 2026-12-10 --to 2026-12-10 --set=sink.port={port}"));
    assert_eq!((&answer["total"], &answer["complete"]), (&json!(0), &json!(false)));
}

#[test]
fn a_deleted_key_that_the_live_job_writes_again_is_repaired_or_else_marked() {
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.job(EXACT);
    let _live = job.start(&[]);
    eventually("it counts", || job.visitors_on(10..=10) == (100, true));
    archive.redis.tell("DEL visitors:2026-12-10");
    archive.day(10, 100..101);
    archive.topic.wait_until_committed();
    eventually("it is repaired", || {
        let (count, is_complete) = job.visitors_on(10..=10);
        assert!(count == 101 || !is_complete, "{count} is called complete");
        is_complete
    });

    archive.topic.delete_before(0, 101);
    archive.redis.tell("DEL visitors:2026-12-10");
    archive.day(10, 101..102);
    archive.topic.wait_until_committed();
    archive.redis.wait_for_checkpoints(3);
    assert_eq!(job.visitors_on(10..=10), (1, false));
}

#[test]
fn a_deleted_key_is_marked_though_it_is_made_again_by_reading_it() {
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.job("element: user, time: ts, every: day");
    job.run_to_the_end();
    archive.topic.delete_before(0, 100);
    archive.redis.tell("DEL visitors:2026-12-10");
    // So many in one flush that the key's sketch is read first.
    archive.day(10, 100..5000);
    job.run(&["--bounded"]);
    assert!(!job.visitors_on(10..=10).1);
}

#[test]
fn a_shard_with_no_marker_among_16_behind_twemproxy_is_repaired() {
    let (archive, shards) = (Archive::new(), Vec::from_iter((0..16).map(|_| Redis::start())));
    let proxy = Twemproxy::to(&Vec::from_iter(shards.iter().map(|shard| shard.port)));
    archive.day(10, 0..1000);
    let job = archive.job("element: uid, by: [uid], time: ts, every: [day]");
    let job = job.with_variable("PFPIPE__SINK__PORT", proxy.port);
    job.run_to_the_end();
    let keys = || shards.iter().map(|shard| shard.keys().len()).sum::<usize>();
    let mut unmarked = shards.iter().filter(|shard| shard.ask::<Vec<String>>("KEYS pfpipe:*:marker:*").is_empty());
    let unmarked = unmarked.find(|shard| !shard.keys().is_empty()).expect("a shard has counts and no marker");
    // With no SCAN, a question must name its keys.
    let uid = unmarked.keys().pop_first().unwrap().split(':').nth(1).unwrap().to_owned();
    let ask = || {
        let answer = job.ask(&format!("visitors --from 2026-12-10 --to 2026-12-10 --where uid={uid}"));
        (answer["total"].as_u64().unwrap(), answer["complete"] == true)
    };
    assert_eq!(ask(), (1, true));

    unmarked.tell("FLUSHALL");
    assert_eq!(ask(), (0, false));
    job.run_to_the_end();
    assert_eq!((keys(), ask()), (1000, (1, true)));

    let live = job.start(&[]);
    live.wait_for_log("reading");
    unmarked.tell("FLUSHALL");
    eventually("the live job repairs it", || keys() == 1000 && ask() == (1, true));
    rebuild(&job, 10, 10, &[]).exits(1).says("SCAN");
    assert_eq!((keys(), ask()), (1000, (1, true)));
}

#[test]
fn a_filter_that_is_removed_before_any_record_marks_nothing() {
    let archive = Archive::new();
    archive.day(10, 0..100);
    archive.deployed(EXACT);
    assert!(!archive.deployed(&format!("{EXACT}, where: uid > 5")).visitors_on(10..=10).1);
    assert_eq!(archive.deployed(EXACT).visitors_on(10..=10), (100, true));
}

#[test]
fn a_repair_goes_by_a_records_timestamp_where_the_key_has_todays_date() {
    let archive = Archive::new();
    archive.day(10, 0..10);
    archive.day(11, 0..20);
    let job = archive.job(DAILY);
    let dated =
        ["--bounded", "--set=sink.counters=[{key: \"CONCAT('dau:', CAST(CURRENT_DATE AS STRING))\", element: uid}]"];
    job.run(&dated).exits(0);
    archive.redis.tell("FLUSHALL");
    job.run(&dated).exits(0);
    assert_eq!(Vec::from_iter(archive.redis.keys()), ["dau:2026-12-10", "dau:2026-12-11"]);
    assert_eq!(archive.redis.ask::<u64>("PFCOUNT dau:2026-12-10"), 10);
}

#[test]
fn a_flush_with_the_job_stopped_says_that_counts_are_missing() {
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.deployed(DAILY);
    archive.redis.tell("FLUSHALL");
    assert_eq!(job.visitors_on(10..=10), (0, false));
    job.command("count", &["visitors"]).exits(0).prints("counts are missing");
}

#[test]
fn retention_in_a_terminal_marks_the_week_in_progress() {
    let site = Site::new();
    site.send([14, 7, 0].into_iter().map(|age| (1, now_ms() - age * DAY, now_ms() - age * DAY)));
    let job = site.job("element: user, time: ts, every: [week], exact: true");
    let _live = job.start(&[]);
    eventually("it has caught up", || job.ask("visitors")["complete"] == true);
    let table = job.command("retention", &["visitors", "--last=3w", "--every=week"]).exits(0).stdout;
    let marks = Vec::from_iter(table.lines().filter(|line| line.starts_with("20")).map(|line| line.ends_with('+')));
    assert_eq!(marks, [true; 3], "each row ends in this week:\n{table}");
    assert!(table.contains("not over"), "{table}");
}

#[test]
fn questions_and_rebuilds_reach_a_scripts_second_sink() {
    let (archive, second) = (Archive::new(), Redis::start());
    archive.day(10, 0..20);
    let insert = |table: &str, name: &str, port: u16| {
        format!(
            "CREATE TABLE {table} (d STRING, {name} BIGINT)
             WITH ('connector' = 'redis-hyperloglog', 'host' = '127.0.0.1', 'port' = '{port}');
             INSERT INTO {table} SELECT DATE_FORMAT(ts, 'yyyy-MM-dd'), COUNT(DISTINCT uid) FROM views
             GROUP BY DATE_FORMAT(ts, 'yyyy-MM-dd');"
        )
    };
    let script = format!(
        "SET 'pipeline.name' = '{0}';
         CREATE TABLE views (uid BIGINT, ts TIMESTAMP_LTZ(3)) WITH ('connector' = 'kafka', 'topic' = '{0}',
           'properties.bootstrap.servers' = '{1}', 'format' = 'json');
         {2} {3}",
        archive.topic.name,
        archive.topic.kafka.address(),
        insert("one", "buyers", archive.redis.port),
        insert("two", "visitors", second.port),
    );
    let job = Job::named("job.sql", script);
    job.run_to_the_end();
    assert_eq!(job.visitors_on(10..=10), (20, true));
    second.tell("DEL visitors:2026-12-10");
    assert_eq!(job.visitors_on(10..=10), (0, false));
    rebuild(&job, 10, 10, &[]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (20, true));
}

#[test]
fn a_stream_that_was_never_trimmed_is_whole_after_each_kind_of_repair() {
    let (source, sink) = (Redis::start(), Redis::start());
    add_day(&source, "views", 10, 0..100);
    let job = |counters: &str| stream_job(&source, "stream: views", &sink, counters);
    let both = job(&format!("{{name: visitors, {EXACT}}}, {{name: ever, element: uid}}"));
    let assert_whole = || {
        both.run_to_the_end();
        assert_eq!((both.visitors_on(1..=31), &both.ask("ever")["complete"]), ((100, true), &json!(true)));
    };
    job("{name: other, element: uid}").run_to_the_end();
    assert_whole();
    sink.tell("FLUSHALL");
    assert_whole();
}

#[test]
fn a_backfill_fills_in_what_a_stream_had_before_the_job_began_at_its_end() {
    let (source, sink) = (Redis::start(), Redis::start());
    add_day(&source, "views", 10, 0..100);
    let streams = "stream: views, scan.startup.mode: latest-offset";
    let job = stream_job(&source, streams, &sink, &format!("{{name: visitors, {EXACT}}}"));
    let _live = job.start(&[]);
    eventually("it has begun", || job.ask("visitors")["as_of"].is_string());
    add_day(&source, "views", 11, 0..10);
    eventually("it counts", || job.visitors_on(11..=11).0 == 10);
    assert_eq!(job.visitors_on(10..=10), (0, false));
    job.run(&["--only=visitors"]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (100, true));
}

#[test]
fn neither_a_backfill_nor_a_rebuild_claims_an_entry_that_was_deleted_from_a_stream() {
    let (source, sink) = (Redis::start(), Redis::start());
    add_day(&source, "views", 10, 0..100);
    let job = stream_job(&source, "stream: views", &sink, &format!("{{name: visitors, {EXACT}}}"));
    job.run_to_the_end();
    let entries: Vec<(String, redis::Value)> = source.ask("XRANGE views - +");
    source.tell(&format!("XDEL views {}", entries[50].0));
    sink.tell("FLUSHALL");
    job.run_to_the_end();
    job.run(&["--only=visitors"]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (99, false));
    rebuild(&job, 10, 10, &[]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (99, false));
}

#[test]
fn a_rebuild_of_a_deleted_key_does_not_claim_an_input_that_is_gone() {
    let (source, sink) = (Redis::start(), Redis::start());
    add_day(&source, "views:a", 10, 0..100);
    add_day(&source, "views:b", 10, 100..150);
    let job = stream_job(&source, "stream-pattern: 'views:*'", &sink, &format!("{{name: visitors, {EXACT}}}"));
    job.run_to_the_end();
    source.tell("DEL views:b");
    job.run_to_the_end();
    sink.tell("DEL visitors:2026-12-10");
    rebuild(&job, 10, 10, &[]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (100, false));
}

#[test]
fn a_deleted_key_can_be_accepted() {
    for counter in [DAILY, EXACT] {
        let archive = Archive::new();
        [10, 11].into_iter().for_each(|day| archive.day(day, 0..10));
        let job = archive.deployed(counter);
        archive.topic.delete_before(0, 20);
        archive.redis.tell("DEL visitors:2026-12-10 visitors:2026-12-11");
        job.command("accept", &["--to=2026-12-10"]).exits(0);
        job.run_to_the_end();
        assert_eq!((job.visitors_on(10..=10), job.visitors_on(11..=11)), ((0, true), (0, false)));
    }
}

#[test]
fn a_new_key_counter_marks_only_its_own_keys() {
    let archive = Archive::new();
    archive.day(10, 0..10);
    let (old, new) = ("{key: \"CONCAT('old:', uid)\", element: uid}", "{key: \"CONCAT('new:', uid)\", element: uid}");
    let job = |counters: String| archive.job(DAILY).with_variable("PFPIPE__SINK__COUNTERS", format!("[{counters}]"));
    job(old.into()).run_to_the_end();
    let both = job(format!("{old}, {new}"));
    both.run_to_the_end();
    assert_eq!((&both.ask("old:*")["complete"], &both.ask("new:*")["complete"]), (&json!(true), &json!(false)));
}
