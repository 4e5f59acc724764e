//! What pfpipe says of Redis's memory, and how much its own records take.

use crate::support::*;

const BY_CAMPAIGN: &str = "element: uid, by: [uid], time: ts, every: [day]";

fn memory_of(redis: &Redis, pattern: &str) -> u64 {
    let mut all = redis::pipe();
    redis
        .ask::<Vec<String>>(&format!("KEYS {pattern}"))
        .iter()
        .for_each(|key| _ = all.cmd("MEMORY").arg(("USAGE", key)));
    all.query::<Vec<u64>>(&mut redis.connect()).unwrap().iter().sum()
}

#[test]
fn validate_gives_a_range_that_holds_the_memory_and_warns_of_the_limit_on_new_keys() {
    let megabytes = regex::Regex::new(r"from ([\d.]+) to ([\d.]+) MB").unwrap();
    for (counter, warns) in
        [(BY_CAMPAIGN, true), (&format!("{BY_CAMPAIGN}, exact: true"), true), ("element: uid", false)]
    {
        let archive = Archive::new();
        let mut random = fastrand::Rng::with_seed(1);
        archive.send(10, (0..40_000).map(|_| view(random.u32(..20_000), 10)));
        let job = archive.job(counter);
        let report =
            job.command("validate", &["--connect", "--set=sink.max-new-keys-per-minute=10000"]).exits(0).stdout;
        assert_eq!(report.contains("raise `sink.max-new-keys-per-minute`"), warns, "{report}");
        let range = megabytes.captures(&report).unwrap();
        let [least, most] = [1, 2].map(|place| range[place].parse::<f64>().unwrap() * 1e6);
        job.run_to_the_end();
        let used = (memory_of(&archive.redis, "visitors*") + memory_of(&archive.redis, "pfpipe:*")) as f64;
        assert!(least <= used && used <= most && most < 20.0 * used, "{used} bytes, and {report}");
    }
}

#[test]
fn status_gives_the_true_size_of_every_version() {
    let archive = Archive::new();
    archive.day(10, 0..3000);
    archive.deployed(BY_CAMPAIGN);
    let job = archive.deployed("version: 2, element: uid, time: ts, every: [day], exact: true");
    let counters = job.command("status", &["--json", "--counters"]).rows();
    let [second, first] = &counters[..] else { panic!("{counters:?}") };
    assert_eq!(
        (&first["counter"], &first["keys"], &second["members"]),
        (&"visitors@1".into(), &3000.into(), &3000.into())
    );
    for (counter, pattern) in [(first, "visitors:*"), (second, "visitors@2:*")] {
        let ratio = counter["bytes"].as_f64().unwrap() / memory_of(&archive.redis, pattern) as f64;
        assert!((0.8..1.25).contains(&ratio), "{ratio} for {counter}");
    }
    job.command("status", &[]).exits(0).prints("members").prints("visitors@1");
}

/// `EDITS` sets how many runs there are.
#[test]
fn the_record_stays_small_through_edits_and_restarts_on_100_partitions() {
    let edits = std::env::var("EDITS").map_or(12, |edits| edits.parse().unwrap());
    let world = World::new(100);
    let (mut random, mut most) = (fastrand::Rng::with_seed(1), (0, 0));
    for edit in 0..edits {
        // Every partition gets a record in every run, a day later each time.
        let time = december(31) - (edits - edit) * DAY;
        for partition in 0..100 {
            let view = format!(r#"{{"uid":{partition},"ts":"{}"}}"#, jiff::Timestamp::from_millisecond(time).unwrap());
            world.topic.queue(world.topic.record(partition).timestamp(time).payload(view.as_bytes()));
        }
        world.topic.flush();
        // As retention would.
        if edit % 50 == 49 {
            (0..100).for_each(|partition| world.topic.delete_before(partition, edit - 20));
        }
        let every = random.choice(["[day]", "[day, month]", "[day, week, month]"]).unwrap();
        let counters = format!(
            "--set=sink.counters=[{{name: visitors, element: uid, time: ts, every: {every}, where: uid <> {}}}, \
             {{name: other{}, element: uid, backfill: false}}]",
            random.u32(..1000),
            random.u32(..20),
        );
        world.job("").run(&["--bounded", &counters]).exits(0);
        let stored = memory_of(&world.redis, "pfpipe:*") - memory_of(&world.redis, "pfpipe:*:index:*");
        most = (stored.max(most.0), world.topic.commit_metadata().len().max(most.1));
    }
    println!("after {edits} edits: at most {} bytes in Redis, and {} in a commit", most.0, most.1);
    assert!(most.0 < 1_000_000 && most.1 <= 1024, "{most:?}");
}
