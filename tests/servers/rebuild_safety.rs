//! `pfpipe rebuild` takes away only what it can explain. Each test has a count whose records the input no longer shows.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::*;

const DAILY: &str = "element: uid, time: ts, every: [day]";
const MONTHLY: &str = "element: uid, time: ts, every: [day, month]";

pub fn rebuild(job: &Job, first: i64, last: i64, more: &[&str]) -> Finished {
    let range = [format!("--from=2026-12-{first:02}"), format!("--to=2026-12-{last:02}")];
    job.command("rebuild", &[&["visitors", &range[0], &range[1]], more].concat())
}

/// The words of the line about a bucket.
fn row_of(text: &str, bucket: &str) -> Vec<String> {
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(bucket));
    line.unwrap_or_else(|| panic!("{bucket} is not in:\n{text}")).split_whitespace().map(String::from).collect()
}

impl Archive {
    /// The rebuild must list the day with its counts, and leave it as it is.
    #[track_caller]
    fn assert_refused(&self, job: &Job, day: i64, more: &[&str]) -> Finished {
        let bucket = format!("2026-12-{day:02}");
        let before = self.count(&bucket);
        let refused = rebuild(job, day, day, more).exits(2).says("nothing is changed").hides("widen").hides("--force");
        assert!(before > 0 && self.count(&bucket) == before);
        assert_eq!(row_of(&refused.stderr, &bucket)[1], before.to_string());
        refused
    }
}

#[test]
fn a_day_from_before_a_rename_is_kept_and_only_force_empties_it() {
    let archive = Archive::new();
    archive.day(10, 0..100);
    archive.deployed(DAILY);
    archive.send(11, (0..100).map(|uid| json!({"account": uid, "ts": view(uid, 11)["ts"]})));
    let job = archive.deployed("element: account, was: uid, time: ts, every: [day]");
    let refused = archive.assert_refused(&job, 10, &[]);
    assert_eq!(row_of(&refused.stderr, "2026-12-10")[2], "0");

    let dry = rebuild(&job, 10, 10, &["--dry-run"]).exits(0).prints("would be refused");
    assert_eq!(row_of(&dry.stdout, "2026-12-10"), row_of(&refused.stderr, "2026-12-10"));
    rebuild(&job, 10, 10, &["--dry-run", "--force"]).exits(0).prints("would go ahead");
    rebuild(&job, 11, 11, &["--dry-run"]).exits(0).prints("no bucket would shrink");
    assert!(archive.count("2026-12-10") > 0);
    rebuild(&job, 10, 10, &["--force"]).exits(0);
    assert_eq!(archive.count("2026-12-10"), 0);
}

#[test]
fn a_day_whose_times_the_job_can_no_longer_read_is_kept() {
    let (archive, skip) = (Archive::new(), "on-error: skip");
    let topic = format!("topic: {}", archive.topic.name);
    archive.day(10, 0..100);
    archive.job_on(&topic, DAILY, skip).run_to_the_end();
    archive.send(11, (0..100).map(|uid| json!({"uid": uid, "ts": december(11)})));
    let job = archive.job_on(&topic, "element: uid, time: 'TO_TIMESTAMP_LTZ(ts, 3)', every: [day]", skip);
    job.run_to_the_end();
    archive.assert_refused(&job, 10, &[]);
}

#[test]
fn a_day_whose_filter_reads_a_renamed_field_is_kept() {
    let archive = Archive::new();
    archive.send(10, (0..100).map(|uid| with(view(uid, 10), "event", "view")));
    archive.deployed(&format!("{DAILY}, where: event = 'view'"));
    archive.send(11, (0..100).map(|uid| with(view(uid, 11), "kind", "view")));
    archive.assert_refused(&archive.deployed(&format!("{DAILY}, where: kind = 'view'")), 10, &[]);
}

#[test]
fn a_day_that_compaction_has_emptied_is_kept() {
    let archive = Archive::compacted();
    archive.day(10, 0..100);
    let job = archive.deployed(DAILY);
    archive.day(11, 0..100);
    archive.wait_until_compacted_up_to(100);
    archive.assert_refused(&job, 10, &[]);
}

#[test]
fn a_day_of_an_earlier_source_is_kept() {
    let (archive, other) = (Archive::new(), Archive::new());
    archive.day(10, 0..100);
    archive.deployed(DAILY);
    other.day(11, 0..100);
    let job = archive.job_on(&format!("topic: {}", other.topic.name), DAILY, "");
    job.run_to_the_end();
    archive.assert_refused(&job, 10, &[]);
}

#[test]
fn a_day_whose_stream_was_deleted_is_kept() {
    let redis = Redis::start();
    for (day, uid) in [10, 11].into_iter().flat_map(|day| (0..100).map(move |uid| (day, uid))) {
        redis.tell(&format!("XADD views:{day} * uid {uid} ts 2026-12-{day}T12:00:00Z"));
    }
    let address = format!("host: 127.0.0.1, port: {}", redis.port);
    let job = Job::yaml(format!(
        "name: job\nsource: {{connector: redis-stream, stream-pattern: 'views:*', {address}}}
sink: {{connector: redis-hyperloglog, {address}, counters: [{{name: visitors, {DAILY}}}]}}"
    ));
    job.run_to_the_end();
    let before: u64 = redis.ask("PFCOUNT visitors:2026-12-10");
    redis.tell("DEL views:10");
    rebuild(&job, 10, 10, &[]).exits(2).says("2026-12-10");
    assert!(before > 90 && redis.ask::<u64>("PFCOUNT visitors:2026-12-10") == before);
}

#[test]
fn a_day_is_kept_though_the_oldest_surviving_record_is_older_than_it() {
    let archive = Archive::new();
    archive.day(10, 0..100);
    archive.day(5, 0..1);
    let job = archive.deployed(DAILY);
    archive.topic.delete_before(0, 100);
    archive.assert_refused(&job, 10, &[]);
}

#[test]
fn bookings_that_are_mostly_trimmed_are_kept_even_while_a_user_is_erased() {
    let archive = Archive::new();
    archive.send(1, (0..90).map(|uid| view(uid, 20)));
    archive.send(5, (90..100).map(|uid| view(uid, 20)));
    let job = archive.deployed(DAILY);
    archive.topic.delete_before(0, 90);
    assert_eq!(row_of(&archive.assert_refused(&job, 20, &[]).stderr, "2026-12-20")[2], "10");
    archive.assert_refused(&archive.deployed(&format!("{DAILY}, where: uid <> 95")), 20, &[]);
}

#[test]
fn buyers_whose_purchases_are_trimmed_are_not_explained_by_their_views() {
    let archive = Archive::new();
    let event = |name: &'static str, people: Range<u32>| people.map(move |uid| with(view(uid, 20), "event", name));
    archive.send(1, event("buy", 0..5));
    archive.send(5, event("buy", 5..10).chain(event("view", 0..100)));
    archive.deployed(&format!("{DAILY}, where: event = 'buy'"));
    archive.topic.delete_before(0, 5);
    for filter in ["event = 'buy' AND uid <> 7", "event <> 'view'"] {
        archive.assert_refused(&archive.deployed(&format!("{DAILY}, where: {filter}")), 20, &[]);
    }
}

#[test]
fn a_filter_that_is_new_to_the_month_explains_nothing_on_a_day_that_came_after_it() {
    let archive = Archive::new();
    let event = |name: &'static str, people: Range<u32>| people.map(move |uid| with(view(uid, 20), "event", name));
    archive.deployed(MONTHLY);
    archive.send(1, event("buy", 0..5));
    archive.send(5, event("buy", 5..10).chain(event("view", 0..10)));
    archive.deployed(&format!("{MONTHLY}, where: event = 'buy'"));
    let key: Vec<String> = archive.redis.ask("KEYS pfpipe:*counter:visitors");
    let mut stored: Value = serde_json::from_str(&archive.redis.ask::<String>(&format!("GET {}", key[0]))).unwrap();
    let owner = &mut stored["record"]["owners"][&archive.topic.name];
    owner["conditions"].as_object_mut().unwrap().values_mut().for_each(|since| *since = december(10).into());
    archive.redis.try_words::<()>(&["SET", &key[0], &stored.to_string()]).unwrap();
    archive.topic.delete_before(0, 5);
    archive.assert_refused(&archive.deployed(&format!("{MONTHLY}, where: event = 'buy' AND uid <> 7")), 20, &[]);
}

#[test]
fn a_set_whose_new_copy_is_refused_or_evicted_is_kept() {
    static ADDS: AtomicUsize = AtomicUsize::new(0);
    let (archive, cluster) = (Archive::new(), Cluster::start(Flavor::Redis7, false));
    archive.day(10, 0..100);
    archive.day(11, 0..5000);
    let on_cluster = format!("--set=sink.port={}", cluster.nodes[0].port);
    let job = archive.job(&format!("{DAILY}, exact: true"));
    job.run(&["--bounded", &on_cluster]).exits(0);
    let size = |day: i64| {
        let key = format!("visitors:2026-12-{day}");
        cluster.owner(&key).ask::<u64>(&format!("SCARD {key}"))
    };
    cluster.nodes.iter().for_each(|node| node.tell("ACL SETUSER default -sadd"));
    for (day, people) in [(10, 100), (11, 5000)] {
        rebuild(&job, day, day, &[&on_cluster]).exits(1);
        assert_eq!(size(day), people);
    }
    cluster.nodes.iter().for_each(|node| node.tell("ACL SETUSER default +sadd"));
    rebuild(&job, 10, 11, &[&on_cluster]).exits(0);
    assert_eq!((size(10), size(11)), (100, 5000));

    // Too large for one transaction. The first part of its copy goes astray, as if it were evicted.
    let archive = Archive::new();
    let long = "x".repeat(10_000);
    archive.send(10, (0..4000).map(|uid| with(view(uid, 10), "uid", format!("{uid}{long}"))));
    let job = archive.deployed(&format!("{DAILY}, exact: true"));
    let elsewhere = Redis::start();
    let port = route(&[archive.redis.port, elsewhere.port], |command, key| {
        let is_copy = command == "SADD" && key.windows(9).any(|part| part == b":rebuild:");
        usize::from(is_copy && ADDS.fetch_add(1, Ordering::Relaxed) == 0)
    });
    rebuild(&job, 10, 10, &[&format!("--set=sink.port={port}")]).exits(1).says("that key is unchanged");
    assert_eq!(archive.redis.ask::<u64>("SCARD visitors:2026-12-10"), 4000);
}

#[test]
fn what_another_run_adds_during_the_recount_is_kept() {
    static STEP: AtomicUsize = AtomicUsize::new(0);
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.deployed(DAILY).with_file("tenth", lines((0..200).map(|uid| view(uid, 10))));
    // The catalog is read again once the recount is over.
    let port = route(&[archive.redis.port], |_, key| {
        if key.starts_with(b"visitors:") {
            let _ = STEP.compare_exchange(0, 1, Ordering::SeqCst, Ordering::SeqCst);
        } else if key.ends_with(b"counter:visitors")
            && STEP.compare_exchange(1, 2, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        {
            eventually("the other run has ended", || STEP.load(Ordering::SeqCst) == 3);
        }
        0
    });
    std::thread::scope(|scope| {
        let slow = scope.spawn(|| rebuild(&job, 10, 10, &[&format!("--set=sink.port={port}")]));
        eventually("the recount is over", || STEP.load(Ordering::SeqCst) == 2);
        rebuild(&job, 10, 10, &["--input=tenth"]).exits(0);
        STEP.store(3, Ordering::SeqCst);
        slow.join().unwrap().exits(1).says("another run wrote to visitors");
    });
    assert!(archive.count("2026-12-10") > 190);
}

#[test]
fn days_from_files_outlive_an_erasure_and_stay_in_their_month() {
    let archive = Archive::new();
    archive.day(11, 100..200);
    let job = archive.deployed(MONTHLY).with_file("tenth", lines((0..100).map(|uid| view(uid, 10))));
    rebuild(&job, 10, 10, &["--input=tenth"]).exits(0);
    let month = archive.count("2026-12");
    assert!(month > 190);
    rebuild(&job, 11, 11, &[]).exits(0);
    assert_eq!(job.visitors_on(1..=31), (month, true));

    let job = archive.deployed(&format!("{MONTHLY}, where: uid <> 105"));
    let refused = rebuild(&job, 1, 31, &[]).exits(2);
    assert_eq!(row_of(&refused.stderr, "2026-12")[1], month.to_string());
    archive.assert_refused(&job, 10, &[]);
    rebuild(&job, 11, 11, &[]).exits(0);
    assert_eq!(archive.count("2026-12"), month - 1);
}

#[test]
fn an_archive_that_ends_a_day_early_leaves_the_last_day_alone() {
    let archive = Archive::new();
    archive.day(31, 100..200);
    let job =
        archive.deployed(MONTHLY).with_file("archive", lines((0..90).map(|uid| view(uid, 1 + i64::from(uid % 30)))));
    let last = archive.count("2026-12-31");
    rebuild(&job, 1, 31, &["--input=archive"]).exits(2).says("2026-12-31");
    rebuild(&job, 1, 30, &["--input=archive"]).exits(0);
    assert_eq!((archive.count("2026-12-31"), archive.count("2026-12-30")), (last, 3));
    assert!(archive.count("2026-12") > last + 80);
}

#[test]
fn a_server_that_stores_sketches_otherwise_is_refused_even_with_force() {
    static SKETCHES_SET: AtomicUsize = AtomicUsize::new(0);
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.deployed(DAILY);
    // As on Kvrocks, `GET` does not show what `PFADD` has made.
    let elsewhere = Redis::start();
    let port = route(&[archive.redis.port, elsewhere.port], |command, key| {
        let is_sketch = key.starts_with(b"visitors") || key.windows(7).any(|part| part == b":probe:");
        SKETCHES_SET.fetch_add(usize::from(is_sketch && command == "SET"), Ordering::Relaxed);
        usize::from(is_sketch && command == "GET")
    });
    rebuild(&job, 10, 10, &["--force", &format!("--set=sink.port={port}")]).exits(2).says("as Redis does");
    assert_eq!(SKETCHES_SET.load(Ordering::Relaxed), 0);
}

#[test]
fn a_user_and_bots_are_taken_out_of_a_trimmed_topic_with_no_flag() {
    let archive = Archive::new();
    let event = |uid: u32, day: i64| {
        let agent = if uid >= 1000 { "bot" } else { "browser" };
        with(with(view(uid, day), "agent", agent), "event", if uid.is_multiple_of(10) { "buy" } else { "view" })
    };
    for day in [1, 2, 20] {
        archive.send(day, (0..200).chain(1000..9000).map(|uid| event(uid + day as u32 * 10, day)));
    }
    archive.deployed(&format!("{MONTHLY}, where: event = 'buy'"));
    archive.topic.delete_before(0, 8200);
    let job = archive.deployed(&format!("{MONTHLY}, where: event = 'buy' AND agent <> 'bot'"));
    rebuild(&job, 20, 20, &[]).exits(0).says("a new filter leaves their records out");
    assert_eq!(job.visitors_on(20..=20), (20, true));
    let job = archive.deployed(&format!("{MONTHLY}, where: event = 'buy' AND agent <> 'bot' AND uid <> 300"));
    rebuild(&job, 20, 20, &[]).exits(0);
    assert_eq!(job.visitors_on(20..=20), (19, true));
    assert!(!job.visitors_on(1..=31).1, "the month still has the bots of its first days");
}

#[test]
fn a_day_that_was_forced_or_only_added_to_from_a_trimmed_topic_is_marked() {
    let archive = Archive::new();
    archive.day(9, 0..100);
    archive.day(10, 0..100);
    let job = archive.deployed(DAILY);
    archive.topic.delete_before(0, 150);
    archive.redis.tell("DEL visitors:2026-12-10");
    rebuild(&job, 10, 10, &[]).exits(0).says("marks are not cleared");
    rebuild(&job, 9, 9, &["--force"]).exits(0);
    assert_eq!([job.visitors_on(9..=9), job.visitors_on(10..=10)], [(0, false), (50, false)]);

    let job = job.with_file("copy", lines((0..100).flat_map(|uid| [view(uid, 9), view(uid, 10)])));
    rebuild(&job, 9, 10, &["--input=copy"]).exits(0);
    assert!(job.visitors_on(9..=10).1);
}
