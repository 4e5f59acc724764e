//! What a job over files knows of what it has counted.

use crate::rebuild_safety::rebuild;
use crate::support::*;

const VISITORS: &str = "{name: visitors, element: uid, time: ts, every: [day], exact: true}";
const OTHER: &str = "{name: other, element: uid}";

fn job(redis: &Redis) -> Job {
    Job::yaml(format!(
        "name: job\nsource: {{connector: filesystem, path: in}}
sink: {{connector: redis-hyperloglog, host: 127.0.0.1, port: {}, counters: [{VISITORS}]}}",
        redis.port
    ))
}

fn day(day: i64, people: std::ops::Range<u32>) -> String {
    lines(people.map(|uid| view(uid, day)))
}

fn counters(all: &[&str]) -> String {
    format!("--set=sink.counters=[{}]", all.join(", "))
}

#[test]
fn only_the_same_file_makes_up_for_a_run_that_failed() {
    let redis = Redis::start();
    let job = job(&redis).with_file("in/today", format!("{}{{broken\n{}", day(10, 0..10), day(10, 10..11)));
    job.run(&[]).exits(3);
    let job = job.with_file("in/today", day(11, 0..7));
    job.run(&[]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (10, false));
    let job = job.with_file("in/mended", day(10, 0..11));
    job.run(&[]).exits(0);
    assert_eq!(job.visitors_on(10..=11), (11, true));
}

#[test]
fn another_file_in_the_same_place_does_not_stand_for_one_that_a_new_counter_lacks() {
    let redis = Redis::start();
    let job = job(&redis).with_file("in/today", day(10, 0..10));
    job.run(&[&counters(&[OTHER])]).exits(0);
    let job = job.with_file("in/today", day(10, 10..17));
    job.run(&[]).exits(0);
    job.run(&["--only=visitors"]).exits(0);
    rebuild(&job, 10, 10, &[]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (7, false));
    let job = job.with_file("in/yesterday", day(10, 0..10));
    job.run(&[]).exits(0);
    assert_eq!(job.visitors_on(10..=10), (17, true));
}

#[test]
fn a_folder_that_grows_is_tallied_once_and_fills_a_new_counter() {
    let redis = Redis::start();
    let mut job = job(&redis);
    let both = counters(&[VISITORS, OTHER]);
    for number in 0..20 {
        job = job.with_file(&format!("in/{number}"), day(10, 10 * number..10 * number + 10));
        job.run(&[&counters(&[VISITORS, OTHER][..1 + number as usize / 10])]).exits(0);
    }
    let assert_whole = || {
        let answer = job.ask("visitors");
        assert_eq!((&answer["rows"][0]["records"], &answer["complete"]), (&200.into(), &true.into()), "{answer}");
        assert_eq!(job.command("count", &[&both, "other", "--json"]).rows()[0]["complete"], true);
    };
    assert_whole();
    job.run(&[&both, "--only=other", "--set=source.path=in/3"]).exits(0);
    assert_whole();
}

#[test]
fn a_skipped_line_marks_its_day_until_the_mended_files_are_given_to_a_rebuild() {
    let redis = Redis::start();
    let job = job(&redis).with_file("in/9", day(9, 0..10)).with_file("in/10", format!("{}{{broken\n", day(10, 0..10)));
    job.run(&["--set=on-error=skip"]).exits(0);
    assert_eq!((job.visitors_on(9..=9), job.visitors_on(10..=10)), ((10, true), (10, false)));
    let job = job.with_file("in/10", day(10, 0..11));
    rebuild(&job, 10, 10, &["--input=in"]).exits(0);
    assert_eq!(job.visitors_on(9..=10), (11, true));
}
