//! RedisGears' operators on Redis's keys and streams.

use serde_json::{Value, json};

use crate::support::*;

fn send(redis: &Redis, command: &Value) -> Value {
    fn shown(reply: redis::Value) -> Value {
        match reply {
            redis::Value::Int(number) => json!(number),
            redis::Value::BulkString(bytes) => json!(String::from_utf8(bytes).unwrap()),
            redis::Value::SimpleString(text) => json!(text),
            redis::Value::Array(items) => items.into_iter().map(shown).collect(),
            _ => Value::Null,
        }
    }
    shown(
        redis
            .try_words(&command.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>())
            .unwrap(),
    )
}

/// The same text for values that differ only in the order of their fields or the spelling of their numbers.
fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) => number.as_f64().unwrap().to_string(),
        Value::Array(items) => format!("{:?}", items.iter().map(canonical).collect::<Vec<_>>()),
        Value::Object(fields) => {
            format!(
                "{:?}",
                fields
                    .iter()
                    .map(|(name, value)| (name, canonical(value)))
                    .collect::<std::collections::BTreeMap<_, _>>()
            )
        }
        _ => value.to_string(),
    }
}

#[test]
fn the_corpus_passes_at_parallelism_1_and_4() {
    let (redis, mut wrong) = (Redis::start(), Vec::new());
    for (line, parallelism) in
        include_str!("../gears-corpus/cases.jsonl").lines().flat_map(|line| [(line, 1), (line, 4)])
    {
        let mut case: Value = serde_json::from_str(line).unwrap();
        redis.tell("FLUSHALL");
        case["setup"].as_array().unwrap().iter().for_each(|command| _ = send(&redis, command));
        case["source"]["url"] = json!(format!("redis://{}", redis.address()));
        let job = json!({"name": "gears", "parallelism": parallelism, "source": case["source"], "pipeline": case["pipeline"]});
        let finished = Job::yaml(job.to_string()).run(&["--bounded"]);
        let printed: Value = finished.stdout.lines().map(|line| line.parse::<Value>().unwrap()).collect();
        let [printed, expected] = [&printed, &case["expect"]].map(|rows| {
            let mut rows: Vec<_> = rows.as_array().into_iter().flatten().map(canonical).collect();
            if case["ordered"] != true {
                rows.sort();
            }
            rows
        });
        let afterwards = case["then"].as_array().into_iter().flatten().all(|pair| send(&redis, &pair[0]) == pair[1]);
        let code = case["exit"].as_i64().unwrap_or(0) as i32;
        if finished.code != Some(code) || code == 0 && printed != expected || !afterwards {
            wrong.push(format!("{} at {parallelism}: {finished:?}", case["id"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_type_of_key_has_its_shape() {
    for flavor in Flavor::ALL {
        let redis = Redis::with(flavor, "", &[]);
        ["SET a x", "HSET b f 1", "RPUSH c 2 1", "SADD d m", "ZADD e 1.5 m", "XADD f * n v"]
            .iter()
            .for_each(|line| redis.tell(line));
        let job = format!(
            "name: keys\nsource: {{connector: redis-keys, port: {}}}\npipeline: [sort: key, map: {{v: value}}]",
            redis.port
        );
        let values: Value = Job::yaml(job).run(&[]).rows().iter().map(|row| row["v"].clone()).collect();
        assert_eq!(values, json!(["x", {"f": "1"}, ["2", "1"], ["m"], [{"member": "m", "score": 1.5}], null]));
    }
}

#[test]
fn foreach_keeps_order_holds_the_commit_and_does_not_run_under_try() {
    let (world, other) = (World::new(1), Redis::start());
    let step =
        format!("pipeline: [foreach: {{command: RPUSH, args: [\"'seen'\", e], url: 'redis://{}'}}]", other.address());
    let job = world.job(&step);
    world.produce(5000);
    job.command("try", &[]).exits(0);
    assert!(other.keys().is_empty());
    let process = job.start(&[]);
    world.topic.wait_until_committed();
    other.pause();
    world.produce(10);
    world.redis.wait_for_checkpoints(3);
    assert_eq!(world.topic.committed(), [5000]);
    other.unpause();
    world.assert_matches_once_committed();
    world.redis.tell("FLUSHALL");
    process.wait_for_log("replaying");
    world.expected.wait_until_matches(&[&world.redis]);
    assert!(other.ask::<Vec<String>>("LRANGE seen 0 -1").into_iter().eq((0..5010).map(|number| format!("u{number}"))));
}

#[test]
fn state_past_its_limit_or_interrupted_commits_and_writes_nothing() {
    let world = World::new(1);
    world.produce(20_000);
    let job = world.job("pipeline: [distinct: e]");
    job.run(&["--bounded", "--set=state.max-bytes=100kb"]).exits(1).says("state.max-bytes");
    world.topic.send(0, &["broken"]);
    job.run(&["--bounded"]).exits(3);
    assert!(world.redis.keys().is_empty() && world.topic.committed()[0] <= 0);
    job.run(&["--bounded", "--set=on-error=skip"]).exits(0);
    world.assert_matches_once_committed();
}

#[test]
fn the_rust_api_counts_from_kafka_with_closures_and_its_sink_works_alone() {
    use pfpipe::{Counter, HyperLogLogSink, Sink, Source};
    let world = World::new(2);
    world.produce(500);
    let sink = || Sink::hyperloglog(&format!("redis://{}", world.redis.address()));
    let summary = pfpipe::Job::new(&world.topic.name, Source::kafka(&world.topic.kafka.address(), &world.topic.name))
        .set("id", |event: &Value| event["e"].clone())
        .sink(sink().counter(Counter::new("k", "id")))
        .bounded()
        .run();
    assert_eq!(summary.unwrap().written, 500);
    world.assert_matches_once_committed();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (alone, (key, element)) = (runtime.block_on(HyperLogLogSink::connect(sink())).unwrap(), world.expected.next());
    world.redis.pause();
    let mut added = std::pin::pin!(alone.add(&key, [&element]));
    assert!(
        runtime
            .block_on(async { tokio::time::timeout(std::time::Duration::from_millis(500), &mut added).await })
            .is_err()
    );
    world.redis.unpause();
    runtime.block_on(added).unwrap();
    world.assert_matches();
    world.redis.tell("RPUSH list x");
    assert!(runtime.block_on(alone.add("list", ["x"])).unwrap_err().to_string().contains("WRONGTYPE"));
    runtime.block_on(alone.add(&key, [&element])).unwrap();
}
