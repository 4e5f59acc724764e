//! Other events and other jobs, since a program that is fast on one input only is not fast.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::events::{AVRO_SCHEMA, Shape};
use crate::measure::{goal, in_turns, table};
use crate::peers::race;
use crate::rig::{Rig, Topic, with_program};

const SCHEMA: [&str; 4] =
    ["schema.ts=TIMESTAMP_LTZ(3)", "schema.user_id=STRING", "schema.country=STRING", "schema.status=INT"];

pub const PROTOBUF: [&str; 2] = ["source.format=protobuf", "source.protobuf.file=benches/jobs/view.proto"];
const CSV: [&str; 2] =
    ["source.format=csv", "source.csv.columns=event_id,ts,user_id,country,path,status,bytes,referrer,browser,os"];

pub fn events(rig: &Rig) {
    let shuffled = rig.topic(Shape::Shuffled, rig.records / 2);
    let [pfpipe, tuned] = race(rig, "Shuffled fields with escapes", &shuffled, ["pfpipe", "tuned"]);
    goal("CPU against tuned", pfpipe.cpu / tuned.cpu, 0.0..=1.0);
    let [pfpipe, tuned] = race(rig, "2 KB events", &rig.topic(Shape::Large, rig.records / 10), ["pfpipe", "tuned"]);
    goal("CPU against tuned", pfpipe.cpu / tuned.cpu, 0.0..=1.0);
}

pub fn jobs(rig: &Rig) {
    let [json, avro, protobuf, csv] =
        [Shape::Plain, Shape::Avro, Shape::Protobuf, Shape::Csv].map(|shape| rig.topic(shape, rig.records));
    let tenth = rig.topic(Shape::Plain, rig.records / 10);
    let registry = format!("source.avro-confluent.url={}", start_registry(AVRO_SCHEMA.into()));
    let jobs: [(&str, &Topic, &str, &[&str]); 12] = [
        ("eight counters", &json, "eight.yaml", &[]),
        ("a key per path and day, with ttl", &json, "paths.yaml", &[]),
        ("a tenth of the input", &tenth, "views.yaml", &[]),
        ("Avro", &avro, "views.yaml", &["source.format=avro-confluent", &registry]),
        ("Protobuf", &protobuf, "views.yaml", &PROTOBUF),
        ("CSV", &csv, "views.yaml", &CSV),
        ("an exact counter", &json, "named.yaml", &["sink.exact=true"]),
        ("SQL with COUNT(DISTINCT)", &json, "distinct.sql", &[]),
        ("SQL", &json, "views.sql", &[]),
        ("YAML with the same declared types", &json, "views.yaml", &SCHEMA),
        ("a named counter", &json, "named.yaml", &[]),
        ("YAML", &json, "views.yaml", &[]),
    ];
    let mut agreed = None;
    let costs = in_turns(rig.rounds, jobs.len() + 1, |index| {
        let Some((name, topic, job, sets)) = jobs.get(index).copied() else {
            return rig.measure(&mut rig.program("tuned", &json));
        };
        let cost = rig.measure(rig.pfpipe_on(topic, job, sets).arg("--bounded"));
        if topic.records == json.records && job != "paths.yaml" && !name.contains("exact") {
            let registers = rig.registers();
            assert!(*agreed.get_or_insert(registers.clone()) == registers, "{name} left other registers");
        }
        cost
    });
    let rows: Vec<_> = jobs.iter().zip(&costs).map(|((name, topic, ..), cost)| (*name, topic.records, *cost)).collect();
    table(&format!("Other jobs, {} records", json.records), &rows);
    let [eight, paths, tenth, .., yaml, tuned] = costs[..] else { unreachable!() };
    goal("CPU of eight counters against one", eight.cpu / yaml.cpu, 0.0..=3.0);
    goal("Redis's CPU for eight counters against tuned's one", eight.redis_cpu / tuned.redis_cpu, 0.0..=2.0);
    goal("Redis's CPU for a key for each path against tuned", paths.redis_cpu / tuned.redis_cpu, 0.0..=7.0);
    goal("time of ten times the input", yaml.wall / tenth.wall, 0.0..=11.0);
}

/// For differences that times are too unsteady to show.
pub fn instructions(rig: &Rig) {
    let topic = rig.topic(Shape::Plain, rig.records / 20);
    // Statistics go by the clock, and under Valgrind they would drown the differences.
    let steady = ["source.properties.statistics.interval.ms=0", "source.properties.fetch.max.bytes=1048576"];
    let count_in = |name: &str, job: Command| {
        let counts = rig.folder.path().join("instructions");
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["--tool=cachegrind", "--cache-sim=no", "--soname-synonyms=somalloc=nothing"]);
        valgrind.arg(format!("--cachegrind-out-file={}", counts.display()));
        valgrind.arg(job.get_program()).args(job.get_args()).arg("--bounded");
        rig.measure(valgrind.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?)))));
        let counts = std::fs::read_to_string(counts).unwrap();
        let each = counts.rsplit_once("summary:").unwrap().1.trim().parse::<f64>().unwrap() / topic.records as f64;
        println!("- {name}: {each:.0}");
        each
    };
    let count =
        |name: &str, job: &str, sets: &[&str]| count_in(name, rig.pfpipe_on(&topic, job, &[&steady, sets].concat()));
    println!("\n## Instructions a record, over {} records\n", topic.records);
    let (sql, declared) = (count("SQL", "views.sql", &[]), count("YAML with the same types", "views.yaml", &SCHEMA));
    let (yaml, named) = (count("YAML", "views.yaml", &[]), count("a named counter", "named.yaml", &[]));
    if let Some(earlier) = std::env::var_os("EARLIER_PFPIPE") {
        let job = with_program(&rig.pfpipe_on(&topic, "views.yaml", &steady), &earlier);
        goal("YAML against EARLIER_PFPIPE", yaml / count_in("YAML with EARLIER_PFPIPE", job), 0.0..=1.03);
    }
    let distinct = count("SQL with COUNT(DISTINCT)", "distinct.sql", &[]);
    goal(
        "COUNT(DISTINCT) against YAML",
        distinct / count("a named counter with the same types", "named.yaml", &SCHEMA),
        0.0..=1.03,
    );
    let unguarded = count("YAML without recovery", "views.yaml", &["sink.recovery=off"]);
    goal("SQL against YAML", sql / declared, 0.0..=1.03);
    goal("a named counter against written keys", named / yaml, 0.0..=1.0);
    goal("with recovery against without", yaml / unguarded, 0.0..=1.03);
}

/// It has one schema, which a run asks for once. Gives its address.
pub fn start_registry(schema: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let body = serde_json::json!({ "schema": schema }).to_string();
        for mut socket in listener.incoming().flatten() {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    address
}
