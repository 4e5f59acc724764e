//! Answers after an upgrade. Each fixture has all that an earlier release left in Redis and in its commits after one
//! history, and what it answered then.
//!
//! With `EARLIER_PFPIPE` set to a release's binary, the tests of that release write their fixtures anew.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

const DAILY: &str = "element: user, by: [country], time: ts, every: [day]";
const QUESTION: &str = "visitors --from 2026-12-01 --to 2026-12-10 --every day";

/// The records are sent in every test. What the earlier release did in between is in the fixture.
struct Past {
    site: Site,
    fixture: PathBuf,
    /// While the fixture is being written.
    release: Option<PathBuf>,
}

/// For each day, its count and whether it is partial.
type Days = Vec<(u64, bool)>;

fn days_of(answer: &Value) -> Days {
    json::items(&answer["rows"]).map(|row| (row["count"].as_u64().unwrap(), row["partial"] == true)).collect()
}

impl Past {
    fn new(version: &str, name: &str) -> Self {
        let is_of_version = |binary: &PathBuf| {
            Process::spawn(std::process::Command::new(binary).arg("--version")).wait().stdout.contains(version)
        };
        let mut site = Site::new();
        site.topic = Topic::named(&site.topic.kafka, &format!("{version}-{name}"), 2, &[]);
        let fixture = tools::in_repository(&format!("tests/fixtures/{version}/{name}.json"));
        Self { site, fixture, release: std::env::var_os("EARLIER_PFPIPE").map(PathBuf::from).filter(is_of_version) }
    }

    fn did(&self, job: Job, command: &str, arguments: &[&str]) {
        if let Some(release) = &self.release {
            job.with_binary(release).command(command, arguments).exits(0);
        }
    }

    fn ran(&self, counter: &str) {
        self.did(self.site.job(counter), "run", &["--bounded"]);
    }

    fn ran_without_the_counter(&self) {
        self.did(self.site.job_with("{name: other, element: user}"), "run", &["--bounded"]);
    }

    fn keep_days_from(&self, day: i64) {
        (0..2).for_each(|partition| self.site.topic.delete_before(partition, 10 * (day - 1)));
    }

    fn write_fixture(&self, job: Job) {
        let (Site { redis, topic, .. }, mut keys) = (&self.site, serde_json::Map::new());
        for key in redis.ask::<std::collections::BTreeSet<String>>("KEYS *") {
            let value = match redis.try_words::<Vec<u8>>(&["GET", &key]) {
                Ok(bytes) if bytes.starts_with(b"HYLL") => {
                    json!({"hex": String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))})
                }
                Ok(bytes) => String::from_utf8(bytes).unwrap().into(),
                Err(_) => redis.try_words::<Vec<String>>(&["SMEMBERS", &key]).unwrap().into(),
            };
            keys.insert(key, value);
        }
        let fixture = json!({"days": days_of(&job.ask(QUESTION)), "commits": topic.commits(), "keys": keys});
        std::fs::create_dir_all(self.fixture.parent().unwrap()).unwrap();
        std::fs::write(&self.fixture, format!("{fixture:#}\n")).unwrap();
    }

    /// A topic gets another id each time that it is made, so that is the one thing which is not as it was stored.
    fn fixture_for_this_topic(&self) -> Value {
        let (id, elsewhere) = (regex::Regex::new(r#"\\?"log\\?":(\d+)"#).unwrap(), Redis::start());
        let (name, port) =
            (format!("--set=name=not-{}", self.site.topic.name), format!("--set=sink.port={}", elsewhere.port));
        self.site.job(DAILY).run(&["--bounded", &name, &port]).exits(0);
        let marker: String = elsewhere.ask(&format!("GET {}", elsewhere.ask::<Vec<String>>("KEYS *:marker:*")[0]));
        let stored = std::fs::read_to_string(&self.fixture).unwrap();
        let earlier = id.captures(&stored).map(|found| found[1].to_owned());
        earlier
            .map_or(stored.clone(), |earlier| stored.replace(&earlier, &id.captures(&marker).unwrap()[1]))
            .parse()
            .unwrap()
    }

    /// Gives the days as the earlier release answered them.
    fn load(&self, counter: &str) -> Days {
        if let Some(release) = &self.release {
            self.write_fixture(self.site.job(counter).with_binary(release));
        }
        let (fixture, redis) = (self.fixture_for_this_topic(), &self.site.redis);
        let mut all = redis::pipe();
        all.cmd("FLUSHALL");
        for (key, value) in fixture["keys"].as_object().unwrap() {
            match value {
                Value::String(text) => all.set(key, text),
                Value::Array(members) => all.sadd(key, Vec::from_iter(members.iter().map(json::text))),
                _ => {
                    let hex = json::text(&value["hex"]);
                    let byte = |place| u8::from_str_radix(&hex[place..place + 2], 16).unwrap();
                    all.set(key, Vec::from_iter((0..hex.len()).step_by(2).map(byte)))
                }
            };
        }
        all.exec(&mut redis.connect()).unwrap();
        self.site.topic.commit_each(&serde_json::from_value::<Vec<_>>(fixture["commits"].clone()).unwrap());
        serde_json::from_value(fixture["days"].clone()).unwrap()
    }

    /// Gives the days before and after, and whether any record was read again.
    fn upgrade(&self, counter: &str) -> (Days, Days, bool) {
        let (before, job) = (self.load(counter), self.site.job(counter));
        assert_eq!(days_of(&job.ask(QUESTION)), before, "before the job has run");
        self.site.redis.tell("CONFIG RESETSTAT");
        job.run(&["--bounded"]).exits(0).says("read 0 records");
        let (after, has_read) = (days_of(&job.ask(QUESTION)), self.has_counted());
        self.site.redis.tell("CONFIG RESETSTAT");
        job.run_to_the_end();
        assert_eq!((days_of(&job.ask(QUESTION)), self.has_counted()), (after.clone(), false), "it is migrated once");
        assert_eq!(self.site.redis.ask::<Vec<String>>("KEYS pfpipe:*receipt*"), [""; 0]);
        (before, after, has_read)
    }

    /// Each run adds to one sketch of its own, to see how the server hashes.
    fn has_counted(&self) -> bool {
        let calls = self.site.redis.info("cmdstat_pfadd").unwrap_or_default();
        !calls.is_empty() && !calls.starts_with("calls=1,")
    }

    fn whole(&self) -> Days {
        (1..=10).map(|day| (self.site.people_on(day..=day), false)).collect()
    }
}

fn partial_days(days: &Days) -> Vec<usize> {
    (1..=days.len()).filter(|day| days[day - 1].1).collect()
}

#[test]
fn what_was_whole_stays_whole_and_nothing_is_read_again() {
    for version in ["0.1.0", "0.2.0"] {
        let past = Past::new(version, "whole");
        past.site.days(1..=10);
        past.ran(DAILY);
        assert_eq!(past.upgrade(DAILY), (past.whole(), past.whole(), false), "{version}");

        past.keep_days_from(4);
        past.site.redis.tell("FLUSHALL");
        past.site.job(DAILY).run_to_the_end();
        let repaired = days_of(&past.site.job(DAILY).ask(QUESTION));
        assert_eq!((partial_days(&repaired), &repaired[4..]), (vec![1, 2, 3, 4], &past.whole()[4..]), "{version}");
    }
}

#[test]
fn a_counter_that_was_added_late_is_filled_in() {
    let past = Past::new("0.2.0", "added-late");
    past.site.days(1..=6);
    past.ran_without_the_counter();
    past.site.days(7..=10);
    past.ran(DAILY);
    let (before, after, _) = past.upgrade(DAILY);
    assert_eq!((partial_days(&before), after), (Vec::from_iter(1..=6), past.whole()));
}

#[test]
fn days_that_a_backfill_had_filled_stay_whole_though_the_topic_has_lost_them() {
    let past = Past::new("0.2.0", "backfilled");
    past.site.days(1..=6);
    past.ran_without_the_counter();
    past.site.days(7..=10);
    past.ran(DAILY);
    past.did(past.site.job(DAILY), "run", &["--only=visitors", "--from=2026-12-04"]);
    past.keep_days_from(9);
    let (before, after, _) = past.upgrade(DAILY);
    assert_eq!((partial_days(&before), &after), (vec![1, 2, 3], &before));
}

#[test]
fn days_under_another_filter_stay_marked_but_for_those_that_were_rebuilt() {
    let (past, filtered) = (Past::new("0.2.0", "filtered"), format!("{DAILY}, where: user % 5 > 0"));
    past.site.days(1..=10);
    past.ran(DAILY);
    past.ran(&filtered);
    past.did(past.site.job(&filtered), "rebuild", &["visitors", "--from=2026-12-03", "--to=2026-12-05"]);
    let (before, after, _) = past.upgrade(&filtered);
    assert_eq!((partial_days(&before), &after), (vec![1, 2, 6, 7, 8, 9, 10], &before));
}

#[test]
fn two_jobs_that_shared_a_counter_with_different_schemas_go_on() {
    let (past, shared) = (Past::new("0.2.0", "shared"), format!("{DAILY}, shared: true"));
    let other = ["--bounded", "--set=name=other-0.2.0-shared", "--set=schema={user: BIGINT}"];
    past.site.days(1..=10);
    past.ran(&shared);
    past.did(past.site.job(&shared), "run", &other);
    assert_eq!(past.upgrade(&shared).1, past.whole());
    past.site.job(&shared).run(&other).exits(0);
}

#[test]
fn days_that_were_lost_stay_marked() {
    let past = Past::new("0.2.0", "lost");
    past.site.days(1..=10);
    past.ran(DAILY);
    past.keep_days_from(4);
    past.site.redis.tell("FLUSHALL");
    past.ran(DAILY);
    past.site.redis.tell("DEL visitors:DE:2026-12-08");
    let (before, after, _) = past.upgrade(DAILY);
    assert_eq!((partial_days(&before), &after), (vec![1, 2, 3, 4, 8], &before));
}

#[test]
fn a_day_from_files_stays_whole_and_is_marked_after_a_later_flush() {
    let past = Past::new("0.2.0", "from-files");
    past.site.days(5..=10);
    past.ran(DAILY);
    let second = lines((0..20).map(|user| json!({"user": user, "country": "DE", "ts": view(0, 2)["ts"]})));
    let range = ["visitors", "--from=2026-12-02", "--to=2026-12-02", "--input=second"];
    past.did(past.site.job(DAILY).with_file("second", second), "rebuild", &range);
    let (before, after, has_read) = past.upgrade(DAILY);
    assert_eq!((before[1], &after, has_read), ((20, false), &before, false));
    past.site.redis.tell("FLUSHALL");
    past.site.job(DAILY).run_to_the_end();
    assert_eq!(partial_days(&days_of(&past.site.job(DAILY).ask(QUESTION))), [2]);
}
