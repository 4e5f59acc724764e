//! Flink's own answers. `differences.jsonl` has pfpipe's where they differ, each with a reason that the docs list.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::process::{Finished, Job};

fn lines(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!("tests/flink-corpus/{name}.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `answer` gives `{expect}` or `{error}`, given the case and the answer that is due.
fn check(name: &str, answer: impl Fn(&Value, &Value) -> Value) {
    let (differences, cases) = (lines("differences"), lines(name));
    let outcome = |case: &Value| {
        if case["error"].is_null() { json!({"expect": case["expect"]}) } else { json!({"error": case["error"]}) }
    };
    let wrong = cases.iter().filter_map(|case| {
        let due = outcome(differences.iter().find(|difference| difference["id"] == case["id"]).unwrap_or(case));
        let given = answer(case, &due);
        let input = case.get("expr").or(case.get("payload")).unwrap_or(&case["id"]);
        (given != due).then(|| format!("{} {input} {}: {given}, not {due}", case["id"], case["quirk_id"]))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty() && !cases.is_empty(), "{}", wrong.join("\n"));
}

fn or_error(finished: Finished, answer: impl FnOnce(Finished) -> Value) -> Value {
    match finished.code {
        Some(0) => json!({"expect": answer(finished)}),
        Some(2) => json!({"error": "plan"}),
        Some(3) => json!({"error": "run"}),
        _ => json!({"failure": finished.stdout + &finished.stderr}),
    }
}

fn expression(case: &Value, _: &Value) -> Value {
    let job = json!({
        "name": "corpus",
        "time-zone": case["zone"],
        "schema": case["schema"],
        "source": {"connector": "filesystem", "path": "input"},
        "pipeline": [{"map": {"answer": format!("CAST(({}) AS STRING)", case["expr"].as_str().unwrap())}}],
    });
    let finished = Job::yaml(job.to_string()).with_file("input", case["record"].to_string()).run(&[]);
    or_error(finished, |finished| finished.rows()[0]["answer"].clone())
}

#[test]
fn expressions() {
    check("expressions", expression);
}

#[test]
fn more_expressions() {
    check("more-expressions", expression);
}

/// Through `pfpipe test`, which passes a payload whole, as Kafka would.
#[test]
fn formats() {
    check("formats", |case, due| {
        let mut source = case["options"].clone();
        (source["connector"], source["path"], source["format"]) =
            (json!("filesystem"), json!("unused"), case["format"].clone());
        let columns = case["schema"].as_object().unwrap().keys();
        let casts: BTreeMap<_, _> = columns.map(|column| (column, format!("CAST(`{column}` AS STRING)"))).collect();
        let is_counted = |(place, _): &(usize, &Value)| !matches!(case["kinds"][place].as_str(), Some("-U" | "-D"));
        let test = match due["expect"].as_array() {
            Some(rows) => {
                json!({"input": [case["payload"]], "expect": rows.iter().enumerate().filter(is_counted).map(|(_, row)| row).collect::<Vec<_>>()})
            }
            None => json!({"input": [case["payload"]], "error": "bad record"}),
        };
        let job = json!({"name": "corpus", "schema": case["schema"], "source": source, "pipeline": [{"map": casts}], "tests": [test]});
        let finished = Job::yaml(job.to_string()).command("test", &[]);
        if finished.code == Some(0) { due.clone() } else { json!({"failure": finished.stdout + &finished.stderr}) }
    });
}

#[test]
fn scripts_at_parallelism_1_and_4() {
    for parallelism in ["--set=parallelism=1", "--set=parallelism=4"] {
        check("jobs", |case, _| {
            let script = case["script"]
                .as_str()
                .unwrap()
                .replace("@SOURCE@", "'connector' = 'filesystem', 'path' = 'input', 'format' = 'json'");
            let input: String = case["input"].as_array().unwrap().iter().map(|record| format!("{record}\n")).collect();
            let job = Job::named("job.sql", script.replace("@SINK@", "'connector' = 'redis-hyperloglog'"))
                .with_file("input", input);
            or_error(job.command("try", &["--input=input", "--json", parallelism]), |finished| {
                let mut keys = BTreeMap::<String, BTreeSet<String>>::new();
                for write in finished.rows() {
                    keys.entry(write["key"].as_str().unwrap().into())
                        .or_default()
                        .insert(write["element"].as_str().unwrap().into());
                }
                json!(keys)
            })
        });
    }
}

#[test]
fn every_difference_is_on_the_docs_page() {
    let page = include_str!("../../docs/flink-differences.md");
    for difference in lines("differences") {
        assert!(page.contains(&format!("| `{}` |", difference["why"].as_str().unwrap())), "{difference}");
    }
}
