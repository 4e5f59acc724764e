//! What a window holds.

use serde_json::json;

use crate::process::Job;
use crate::{assert_rows, job_on, on};

fn at(times: &[&str]) -> String {
    times.iter().map(|time| format!("{{\"ts\":\"{time}\"}}\n")).collect()
}

fn counted(window: &str) -> String {
    format!(
        "window: {{time: ts, idle-timeout: never, {window}}}\npipeline: [count, map: {{start: $window_start, n: value}}]"
    )
}

#[test]
fn a_record_is_late_once_its_window_is_passed_by_the_lateness() {
    let input = at(&[
        "2026-03-01 10:59:00",
        "2026-03-01 11:00:29",
        "2026-03-01 10:59:59",
        "2026-03-01 11:00:30",
        "2026-03-01 10:59:58",
    ]);
    let dropped = on(&input, &counted("size: 1h, lateness: 30s, late: drop"))
        .says("1 skipped (late)")
        .says("dropping late records");
    assert_rows(
        dropped,
        json!([{"start": "2026-03-01 10:00:00.000", "n": 2}, {"start": "2026-03-01 11:00:00.000", "n": 2}]),
    );
    on(&input, &counted("size: 1h, lateness: 30s, late: fail")).exits(3).says("line 5");
}

#[test]
fn a_day_is_the_zones_day_across_a_clock_change() {
    let input = at(&["2026-10-24T22:00:00Z", "2026-10-25T22:59:59Z", "2026-10-25T23:00:00Z"]);
    let days = on(&input, &format!("time-zone: Europe/Berlin\n{}", counted("size: 1d, late: fail")));
    assert_rows(
        days,
        json!([{"start": "2026-10-25 00:00:00.000", "n": 2}, {"start": "2026-10-26 00:00:00.000", "n": 1}]),
    );
}

#[test]
fn a_time_far_past_the_records_own_is_a_bad_record() {
    let job = Job::yaml(include_str!("../../conf/engaged.yaml"))
        .with_file("input", r#"{"ts":"2999-01-01T00:00:00Z","user_id":1}"#);
    job.command("try", &["--input=input"]).exits(3).says("max-ahead");
}

#[test]
fn state_on_unbounded_input_needs_a_window_with_its_choices_made() {
    let job = Job::yaml(include_str!("../../conf/visitors.yaml"));
    job.command("validate", &["--set=pipeline=[distinct, set: {day: 1}]"]).exits(2).says("`window`");
    job_on("", "window: {size: 1h, time: ts, late: drop}\npipeline: [count]").run(&[]).exits(2).says("idle-timeout");
}
