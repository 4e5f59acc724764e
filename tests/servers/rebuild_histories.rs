//! A seeded test that no rebuild takes away what it can't explain, whatever came before it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Value, json};

use crate::rebuild_safety::rebuild;
use crate::support::*;

/// A counter, and every record that it has been given, by any way.
struct History {
    archive: Archive,
    earlier_topics: Vec<Topic>,
    random: fastrand::Rng,
    is_exact: bool,
    field: &'static str,
    erased: Vec<u32>,
    leaves_bots_out: bool,
    /// For each day, the people who are known to have been counted.
    counted: BTreeMap<i64, BTreeSet<u32>>,
    steps: Vec<String>,
}

impl History {
    const DAYS: Range<i64> = 10..16;

    fn keeps(&self, uid: u32) -> bool {
        !(self.erased.contains(&uid) || self.leaves_bots_out && uid.is_multiple_of(5))
    }

    fn job(&self) -> Job {
        let field = self.field;
        let mut conditions = vec!["status = 200".to_owned()];
        conditions.extend(self.leaves_bots_out.then(|| "NOT bot".into()));
        conditions.extend(self.erased.iter().map(|uid| format!("{field} <> {uid}")));
        let counter = format!(
            "element: {field}, was: uid, time: ts, every: [day, week, month], exact: {}, where: {}",
            self.is_exact,
            conditions.join(" AND ")
        );
        let group = &self.earlier_topics.first().unwrap_or(&self.archive.topic).name;
        let source =
            format!("topic: {}, properties.group.id: {group}, fail-on-data-loss: false", self.archive.topic.name);
        self.archive.job_on(&source, &counter, "")
    }

    /// Some of them fail the filter that the job has always had.
    fn views(&mut self, day: i64) -> Vec<(u32, Value)> {
        let view = |_| {
            let (uid, status) = (self.random.u32(..60), if self.random.u8(..4) == 0 { 404 } else { 200 });
            let view =
                json!({self.field: uid, "ts": view(uid, day)["ts"], "bot": uid.is_multiple_of(5), "status": status});
            (uid, view)
        };
        (0..25).map(view).collect()
    }

    fn note_counted(&mut self, day: i64, views: &[(u32, Value)]) {
        let kept: Vec<_> = views.iter().filter(|(uid, view)| self.keeps(*uid) && view["status"] == 200).collect();
        self.counted.entry(day).or_default().extend(kept.into_iter().map(|(uid, _)| *uid));
    }

    fn produce(&mut self) {
        for _ in 0..3 {
            let (day, arrival) = (self.random.i64(Self::DAYS), self.random.i64(5..16));
            let views = self.views(day);
            self.archive.send(arrival, views.iter().map(|(_, view)| view.clone()));
            self.note_counted(day, &views);
        }
        self.job().run_to_the_end();
    }

    /// Gives the rebuild's exit code, if the step is one.
    fn step(&mut self) -> Option<i32> {
        let kinds =
            ["trim", "rename", "import", "new source", "erase", "erase", "bots", "rebuild", "rebuild", "rebuild"];
        let kind = *self.random.choice(&kinds).unwrap();
        let first = self.random.i64(Self::DAYS);
        let last = self.random.i64(first..Self::DAYS.end);
        self.steps.push(format!("{kind} {first} {last}"));
        match kind {
            "trim" => self.archive.topic.delete_before(0, self.random.i64(0..=self.archive.topic.ends()[0])),
            "rename" => self.field = if self.field == "uid" { "account" } else { "uid" },
            "new source" => {
                let topic = Topic::new(&self.archive.topic.kafka, 1);
                self.earlier_topics.push(std::mem::replace(&mut self.archive.topic, topic));
            }
            "erase" => self.erased.push(self.random.u32(..60)),
            "bots" => self.leaves_bots_out = true,
            "import" => {
                let views = self.views(first);
                let job = self.job().with_file("import", lines(views.iter().map(|(_, view)| view.clone())));
                let code = rebuild(&job, first, first, &["--input=import"]).code;
                if code == Some(0) {
                    self.note_counted(first, &views);
                }
                return code;
            }
            _ => return rebuild(&self.job(), first, last, &[]).code,
        }
        self.produce();
        None
    }

    #[track_caller]
    fn assert_nothing_is_lost(&self, seed: u64) {
        for (day, people) in &self.counted {
            let kept: Vec<_> = people.iter().filter(|uid| self.keeps(**uid)).collect();
            for bucket in [&*format!("2026-12-{day}"), if *day < 14 { "2026-W50" } else { "2026-W51" }, "2026-12"] {
                // Adding them to a copy must change nothing.
                let mut check = redis::pipe();
                check
                    .cmd("DEL")
                    .arg("copy")
                    .ignore()
                    .cmd("COPY")
                    .arg(format!("visitors:{bucket}"))
                    .arg("copy")
                    .ignore();
                check.cmd(if self.is_exact { "SADD" } else { "PFADD" }).arg("copy").arg(&kept);
                let (added,): (u64,) = check.query(&mut self.archive.redis.connect()).unwrap();
                assert_eq!(added, 0, "seed {seed}: {bucket} has lost people of day {day} after {:#?}", self.steps);
            }
        }
    }
}

#[test]
fn after_any_history_no_rebuild_takes_out_anyone_whom_the_filters_keep() {
    let histories = std::env::var("HISTORIES").map_or(4, |count| count.parse().unwrap());
    let mut outcomes = BTreeMap::<i32, usize>::new();
    for seed in 0..histories {
        let mut history = History {
            archive: Archive::new(),
            earlier_topics: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            is_exact: seed % 2 == 1,
            field: "uid",
            erased: Vec::new(),
            leaves_bots_out: false,
            counted: BTreeMap::new(),
            steps: Vec::new(),
        };
        history.produce();
        for _ in 0..16 {
            history.step().into_iter().for_each(|code| *outcomes.entry(code).or_default() += 1);
            history.assert_nothing_is_lost(seed);
        }
    }
    println!("rebuilds by exit code: {outcomes:?}");
    assert_eq!(Vec::from_iter(outcomes.into_keys()), [0, 2], "some rebuilds go ahead, and some are refused");
}
