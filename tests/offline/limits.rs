//! Past a stated limit, the refusal is clear; just below it, the job runs.

use crate::process::Job;
use crate::{job_on, on};

#[test]
fn a_message_may_have_16_mib_and_128_levels() {
    let sized = |size: usize| on(&format!("{{\"a\":\"{}\"}}\n{{}}", "x".repeat(size - 8)), "sink.connector: blackhole");
    sized(16 << 20).exits(0).says("read 2 records");
    sized((16 << 20) + 1).exits(3).says("larger than 16 MiB");
    for steps in ["", "pipeline: [map: 1]"] {
        let nested = |depth: usize| on(&format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1)), steps);
        nested(128).exits(0);
        [129, 1_000_000].into_iter().for_each(|depth| _ = nested(depth).exits(3).says("128 deep"));
    }
}

#[test]
fn a_key_may_have_4_kib() {
    let counter = "sink: {connector: redis-hyperloglog, counters: [{key: k, element: 1}]}";
    let sized = |size| job_on(&format!("{{\"k\":\"{}\"}}", "x".repeat(size)), counter).command("try", &[]);
    sized(4096).exits(0);
    sized(4097).exits(3).says("4 KiB");
}

#[test]
fn a_long_or_deep_expression_is_refused() {
    let run = |sql: String| on("{\"a\":1}", &format!("pipeline:\n  - map: \"{sql}\""));
    run(format!("a IN ({})", vec!["1"; 4000].join(","))).exits(0);
    run(vec!["a = 2"; 1000].join(" OR ")).exits(0);
    run(vec!["a"; 50_000].join("+")).exits(2).says("8192");
    for (open, close) in [
        ("(", ")"),
        ("NOT ", ""),
        ("ABS(", ")"),
        ("CAST(", " AS INT)"),
        ("CASE WHEN TRUE THEN ", " END"),
        ("ARRAY[", "]"),
    ] {
        run(format!("{}a{}", open.repeat(1000), close.repeat(1000))).exits(2).says("deep");
    }
}

#[test]
fn a_job_that_is_huge_deep_or_multiplies_is_refused() {
    Job::yaml("#".repeat((1 << 20) + 1)).run(&[]).exits(2).says("1 MiB");
    Job::yaml(format!("a: {}{}", "[".repeat(200), "]".repeat(200))).run(&[]).exits(2).says("128 deep");
    let aliases: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    Job::yaml(format!("a0: &a0 x\n{aliases}")).run(&[]).exits(2).says("aliases");
    Job::named("job.sql", format!("SELECT * FROM {}t{}", "(SELECT * FROM ".repeat(5000), ")".repeat(5000)))
        .run(&[])
        .exits(2)
        .says("deep");
}

#[test]
fn one_record_cannot_take_all_the_memory() {
    on("{}", "pipeline:\n  - map: REPEAT('xx', 2000000000)").exits(3).says("16 MiB");
    let list = format!("{{\"a\":[{}]}}", vec!["1"; 2000].join(","));
    on(&list, "pipeline: [flatmap: {x: a, y: a}, map: 1]").exits(3).says("writes");
}
