//! Operators on many batches and shards.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{assert_rows, job_on, on};

const RECORDS: i64 = 30_000;

fn input() -> String {
    (0..RECORDS).map(|n| format!("{{\"n\":{n},\"k\":\"k{}\"}}\n", n * n % 101)).collect()
}

#[test]
fn no_result_depends_on_parallelism() {
    let mut groups = BTreeMap::<String, Vec<i64>>::new();
    (0..RECORDS).for_each(|n| groups.entry(format!("k{}", n * n % 101)).or_default().push(n));
    let by_key = |value: fn(&Vec<i64>) -> i64| {
        groups.iter().map(|(key, all)| json!({"key": key, "value": value(all)})).collect::<Value>()
    };
    let cases = [
        ("countby: k, sort", by_key(|all| all.len() as i64)),
        ("aggregateby: {key: k, zero: 0, local: acc + n, global: acc + value}, sort", by_key(|all| all.iter().sum())),
        ("repartition: k, groupby: {key: k, reduce: n}, sort", by_key(|all| *all.last().unwrap())),
        ("distinct: k, map: {key: k, value: n}, sort", by_key(|all| all[0])),
        ("sort: n DESC, limit: {offset: 1, count: 1}, map: n", json!([{"value": RECORDS - 2}])),
        ("avg: n", json!([{"value": 14_999.5}])),
        ("filter: n < 0, count", json!([{"value": 0}])),
        (
            "aggregate: {zero: [], local: 'ARRAY_APPEND(acc, n)', global: 'ARRAY_CONCAT(acc, value)'}, map: CARDINALITY(value)",
            json!([{"value": RECORDS}]),
        ),
        ("map: n", (0..RECORDS).map(|n| json!({"value": n})).collect()),
    ];
    for (steps, expected) in cases {
        let job = job_on(&input(), &format!("pipeline: [{steps}]"));
        ["--set=parallelism=1", "--set=parallelism=4"]
            .into_iter()
            .for_each(|parallelism| assert_rows(job.run(&[parallelism]), expected.clone()));
    }
}

#[test]
fn limit_ends_the_read_early() {
    let finished = on(&format!("{}broken", input().repeat(5)), "pipeline: [limit: 2, map: n]").hides("read 150");
    assert_rows(finished, json!([{"value": 0}, {"value": 1}]));
}

#[test]
fn a_bad_record_emits_no_unfinished_state_and_a_skipped_one_is_in_no_result() {
    let input = "{\"n\":[1]}\n{\"n\":[2,\"x\"]}\n{\"n\":[4]}";
    let steps = "pipeline: [flatmap: n, map: value * 1, accumulate: {zero: 0, reduce: acc + value}]";
    assert_eq!(on(input, steps).exits(3).stdout, "");
    assert_rows(on(input, &format!("{steps}\non-error: skip")), json!([{"value": 5}]));
}

#[test]
fn a_small_input_that_multiplies_is_done_in_parts_and_in_order() {
    let message = |n| json!({"n": n, "all": (0..200).collect::<Vec<_>>()}).to_string() + "\n";
    let steps = "pipeline: [flatmap: {a: all}, flatmap: {b: all}, map: {n: n}, countby: n]";
    let job = job_on("", steps).with_file("input", (0..12).map(message).collect::<String>());
    assert_rows(job.run(&["--set=parallelism=1"]), (0..12).map(|n| json!({"key": n, "value": 40_000})).collect());
}

#[test]
fn a_formatted_time_is_not_taken_from_a_neighbour_with_another_zone_or_a_fault() {
    let times = ["23:59:01Z", "23:59:59.5Z", "23:59:30-01:00", "23:59:30", "23:59:61Z", "23:59:30Zulu", "23:59:02Z"];
    let input = times.map(|time| format!("{{\"t\":\"2026-02-28T{time}\"}}\n")).concat();
    let steps = "time-zone: Europe/Berlin\non-error: skip\npipeline: [map: \"DATE_FORMAT(t, 'dd HH')\"]";
    let shown = ["01 00", "01 00", "01 01", "28 23", "01 00"].map(|value| json!({"value": value}));
    assert_rows(job_on("", steps).with_file("input", input).run(&[]), json!(shown));
}

#[test]
fn in_a_reducer_the_record_does_not_hold_the_accumulator() {
    let input: String = (0..30).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    let steps = "pipeline: [accumulate: {zero: [], reduce: 'ARRAY_APPEND(acc, $record)'}]";
    let records: Vec<_> = (0..30).map(|n| json!({"n": n})).collect();
    assert_rows(on(&input, steps), json!([{"value": records}]));
}
