//! An answer is right, or says what it lacks.

use crate::support::*;

const DAILY: &str = "element: user, by: [country], time: ts, every: [day]";

#[test]
fn adding_month_changes_no_answer() {
    let site = Site::new();
    site.days(1..=24);
    site.job(DAILY).run_to_the_end();
    site.days(25..=31);
    let job = site.job("element: user, by: [country], time: ts, every: [day, month]");
    job.run_to_the_end();
    assert_eq!(job.visitors_on(1..=31), (site.people_on(1..=31), true));
    assert_eq!(job.ask("visitors --every month")["rows"][0]["count"], site.people_on(1..=31));
}

#[test]
fn a_new_counter_fills_in_its_own_past_and_a_key_counter_begins_when_it_is_added() {
    let site = Site::new();
    site.days(1..=24);
    site.job_with("{name: other, element: user}").run_to_the_end();
    let job = site.job_with(&format!("{{name: visitors, {DAILY}}}, {{key: \"'all'\", element: user}}"));
    let _live = job.start(&[]);
    eventually("it is filled in", || job.visitors_on(1..=24) == (site.people_on(1..=24), true));
    assert_eq!(site.redis.ask::<u64>("PFCOUNT all"), 0);
}

#[test]
fn a_new_counter_that_is_not_to_fill_itself_is_marked_until_a_backfill_has() {
    let site = Site::new();
    site.days(1..=24);
    site.job_with("{name: other, element: user}").run_to_the_end();
    site.days(25..=31);
    let job = site.job(&format!("{DAILY}, backfill: false"));
    assert_eq!(job.visitors_on(1..=31), (0, false));
    job.run_to_the_end();
    assert_eq!(job.visitors_on(25..=31), (site.people_on(25..=31), true));
    assert!(!job.visitors_on(24..=31).1);
    let series = ["visitors", "--every=day", "--from=2026-12-24", "--to=2026-12-25"];
    job.command("count", &series).prints("incomplete").prints("partial").prints("--only");
    job.command("count", &[&series[..], &["--csv"]].concat()).prints(",0,true\n").prints(",20,false\n");
    job.run(&["--only=visitors", "--from=2026-12-10"]).exits(0);
    assert_eq!(job.visitors_on(10..=31), (site.people_on(10..=31), true));
    assert!(!job.visitors_on(9..=31).1);
    job.run(&["--only=visitors"]).exits(0);
    assert_eq!(job.visitors_on(1..=31), (site.people_on(1..=31), true));
}

#[test]
fn a_job_that_is_stopped_behind_its_source_says_so() {
    let site = Site::new();
    site.days(1..=10);
    site.topic.send(0, &["{broken"]);
    site.days(11..=31);
    let job = site.job(DAILY);
    job.run(&[]).exits(3);
    let answer = job.ask("visitors");
    assert_eq!(answer["complete"], false);
    assert!(answer["notes"][0].as_str().unwrap().contains("behind"), "{answer}");
    let _live = job.start(&["--set=on-error=skip"]);
    eventually("it is complete", || job.visitors_on(1..=31) == (site.people_on(1..=31), true));
    let as_of: jiff::Timestamp = job.ask("visitors")["as_of"].as_str().unwrap().parse().unwrap();
    assert!(as_of.as_millisecond() >= december(31));
}

#[test]
fn a_longer_ttl_reaches_the_keys_and_what_had_expired_is_read_again() {
    let site = Site::new();
    let days_ago = |days: i64| now_ms() - days * DAY;
    site.send([(1, days_ago(20), days_ago(20)), (2, days_ago(2), days_ago(2))].into_iter());
    site.job(&format!("{DAILY}, ttl: 7d")).run_to_the_end();
    let job = site.job(&format!("{DAILY}, ttl: 400d"));
    job.run_to_the_end();
    let key = site.redis.keys().pop_first().unwrap();
    assert!(site.redis.ask::<i64>(&format!("PTTL {key}")) > 370 * DAY);
    let total = |question: &str| (job.ask(question)["total"].as_u64().unwrap(), job.ask(question)["complete"] == true);
    assert_eq!((total("visitors --last 30d"), total("visitors --last 5d")), ((2, true), (1, true)));
}

#[test]
fn a_deleted_key_a_late_start_and_a_clipped_week_are_marked() {
    let site = Site::new();
    site.days(1..=31);
    (0..2).for_each(|partition| site.topic.delete_before(partition, 35));
    let job = site.job(DAILY);
    job.run_to_the_end();
    assert!(!job.visitors_on(4..=31).1);
    assert_eq!(job.visitors_on(5..=31), (site.people_on(5..=31), true));
    job.run(&["--only=visitors"]).exits(0).says("has deleted records");
    assert!(!job.visitors_on(4..=31).1);

    let partial = |question: &str| -> Vec<_> {
        job.ask(question)["rows"].as_array().unwrap().iter().map(|row| row["partial"] == true).collect()
    };
    assert_eq!(partial("visitors --from 2026-12-09 --to 2026-12-27 --every week"), [true, false, false]);
    site.redis.tell("DEL visitors:DE:2026-12-20");
    assert_eq!(partial("visitors --from 2026-12-19 --to 2026-12-21 --every day"), [false, true, false]);
    assert_eq!(partial("visitors --from 2026-12-20 --to 2026-12-20 --where country=JP"), [false]);
}

#[test]
fn a_job_over_files_knows_what_it_was_fed_too() {
    let redis = Redis::start();
    let job = |every: &str, day: u8| {
        let view = serde_json::json!({"ts": format!("2026-12-{day:02}T12:00:00Z"), "user": day});
        crate::counts::job(
            redis.port,
            &format!("{{name: visitors, element: user, time: ts, every: {every}}}"),
            [view].into_iter(),
        )
    };
    job("day", 1).run(&[]).exits(0);
    job("[day, month]", 25).run(&[]).exits(0);
    assert_eq!(job("[day, month]", 25).visitors_on(1..=31), (2, true));
}

/// What the property test varies of the counter.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Shape {
    version: u8,
    every: &'static str,
    /// It leaves out the users that this divides.
    divisor: u32,
}

struct History<'h> {
    site: &'h Site,
    primaries: Vec<&'h Redis>,
    random: fastrand::Rng,
    /// The last is the job file's.
    shapes: Vec<Shape>,
    day: i64,
    began: i64,
    steps: Vec<String>,
    has_just_run: bool,
    unmarked: usize,
}

impl History<'_> {
    fn shape(&self) -> Shape {
        *self.shapes.last().unwrap()
    }

    fn job(&self) -> Job {
        let Shape { version, every, divisor } = self.shape();
        self.site.job(&format!(
            "version: {version}, element: user, by: [country], time: ts, every: {every}, where: user % {divisor} > 0"
        ))
    }

    /// Some of a day's views are uploaded days late.
    fn produce(&mut self) {
        self.day = (self.day + self.random.i64(1..3)).min(31);
        let (arrival, random) = (december(self.day) + DAY / 2 + self.steps.len() as i64, &mut self.random);
        self.site.send(
            (0..20).map(|_| (random.u32(..300), (arrival - random.i64(-12..4).max(0) * DAY).max(december(1)), arrival)),
        );
    }

    fn range(&mut self) -> (i64, i64, [String; 2]) {
        let first = self.random.i64(1..=self.day.max(1));
        let last = if self.random.bool() { 31 } else { self.random.i64(first..=31) };
        let first = if last == 31 && self.random.bool() { 1 } else { first };
        (first, last, [format!("--from=2026-12-{first:02}"), format!("--to=2026-12-{last:02}")])
    }

    fn step(&mut self) {
        let (job, (.., [from, to])) = (self.job(), self.range());
        let primary = *self.random.choice(&self.primaries).unwrap();
        let kinds = [
            "run",
            "run",
            "run",
            "stop",
            "edit",
            "edit",
            "roll back",
            "backfill",
            "rebuild",
            "save",
            "restore",
            "flush",
        ];
        let kind = self.random.choice(kinds).unwrap();
        self.steps.push(format!("{kind} {from} {to} on day {} with {:?}", self.day, self.shape()));
        self.has_just_run = matches!(kind, "edit" | "roll back" | "run")
            || self.has_just_run && matches!(kind, "backfill" | "rebuild" | "save");
        match kind {
            "stop" => {
                self.produce();
                let run = job.start(&["--bounded"]);
                sleep_ms(self.random.u64(..400));
                drop(run);
            }
            "edit" | "roll back" | "run" => {
                let mut shape = self.shape();
                match (kind, self.random.u8(..5)) {
                    ("edit", 0) => shape.version = 3 - shape.version,
                    ("edit", 1) => shape.divisor = self.random.u32(2..5),
                    ("edit", _) => {
                        shape.every = self.random.choice(["[day]", "[day, month]", "[day, week, month]"]).unwrap()
                    }
                    ("roll back", _) => shape = *self.random.choice(&self.shapes).unwrap(),
                    _ => {}
                }
                self.shapes.push(shape);
                self.produce();
                self.job().run_to_the_end();
            }
            "backfill" if self.random.bool() => _ = job.run(&["--only=visitors"]).exits(0),
            "backfill" => _ = job.run(&[&from, &to]).exits(0),
            // It is refused after some losses.
            "rebuild" => assert_ne!(job.command("rebuild", &["visitors", &from, &to]).code, Some(1)),
            "save" => self.primaries.iter().for_each(|primary| primary.tell("SAVE")),
            "restore" => primary.tell("DEBUG RELOAD NOSAVE"),
            _ => primary.tell("FLUSHALL"),
        }
    }

    /// Whether none of its rows is marked.
    fn ask(&mut self) -> bool {
        let (first, last, [from, to]) = self.range();
        let more = self.random.choice(["", " --every day", " --by country", " --every month --by country"]).unwrap();
        let answer = self.job().ask(&format!("visitors {from} {to}{more}"));
        let millis =
            |time: &serde_json::Value| Some(time.as_str()?.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        let (as_of, divisor) = (millis(&answer["as_of"]).unwrap_or(0), self.shape().divisor);
        let rows = answer["rows"].as_array().unwrap().iter();
        for row in rows.filter(|row| row["partial"] == false && !answer["complete"].is_null()) {
            let times = millis(&row["start"]).unwrap()..millis(&row["end"]).unwrap();
            assert!(december(first) <= times.start && times.end <= december(last + 1));
            let counts = |view: &View| {
                times.contains(&view.time)
                    && !view.user.is_multiple_of(divisor)
                    && row["country"].as_str().is_none_or(|it| it == view.country)
            };
            // These views are dated in the past, so `as_of` is by their `$timestamp`s only while the job is behind.
            let is_promised =
                |view: &View| if as_of > self.began { view.produced_at < as_of - 1000 } else { view.arrival < as_of };
            let least = self.site.people(|view| counts(view) && (self.has_just_run || is_promised(view)));
            let count = row["count"].as_u64().unwrap();
            assert!((least..=self.site.people(counts)).contains(&count), "{row} of {answer}\nafter {:#?}", self.steps);
            self.unmarked += 1;
        }
        answer["complete"] == true
    }
}

/// `HISTORIES` sets how many seeds are run. Every other one is on a Cluster.
#[test]
fn through_any_history_each_answer_is_right_or_marked_and_in_the_end_none_is_marked() {
    let seeds = std::env::var("HISTORIES").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut site, cluster) = (Site::new(), (seed % 2 == 1).then(|| Cluster::start(Flavor::Redis8, false)));
        site.port = cluster.as_ref().map_or(site.port, |cluster| cluster.nodes[0].port);
        let mut history = History {
            site: &site,
            primaries: cluster.as_ref().map_or(vec![&site.redis], Cluster::primaries),
            random: fastrand::Rng::with_seed(seed),
            shapes: vec![Shape { version: 1, every: "[day]", divisor: 5 }],
            day: 0,
            began: now_ms(),
            steps: vec![format!("run first, with seed {seed}")],
            has_just_run: true,
            unmarked: 0,
        };
        history.primaries.iter().for_each(|primary| primary.tell("SAVE"));
        history.produce();
        history.job().run_to_the_end();
        for _ in 0..20 {
            history.step();
            (0..3).for_each(|_| _ = history.ask());
        }
        let job = history.job();
        job.run_to_the_end();
        history.has_just_run = true;
        job.run(&["--only=visitors"]).exits(0);
        if history.shapes.iter().any(|shape| shape.divisor != history.shape().divisor) {
            job.command("rebuild", &["visitors", "--from=2026-12-01", "--to=2026-12-31"]).exits(0);
        }
        assert!(
            (0..6).all(|_| history.ask()),
            "{} after {:#?}",
            job.ask("visitors --from 2026-12-01 --to 2026-12-31"),
            history.steps
        );
        println!("seed {seed}: {} rows were unmarked and right", history.unmarked);
    }
}

#[test]
fn edits_to_other_counters_mark_none_that_they_leave_alone() {
    let site = Site::new();
    for day in 1..=19 {
        site.days(day..=day);
        site.job_with(&format!("{{name: visitors, {DAILY}}}, {{name: other{day}, element: user}}")).run_to_the_end();
    }
    assert_eq!(site.job(DAILY).visitors_on(1..=19), (site.people_on(1..=19), true));
}

#[test]
fn a_deleted_day_that_a_backfill_makes_again_in_part_stays_marked() {
    let site = Site::new();
    site.days(1..=10);
    site.send((1000..1020).map(|user| (user, december(5), december(11))));
    let job = site.job(DAILY);
    job.run_to_the_end();
    let delete_and_backfill = |day: &str, range: &[&str]| {
        site.redis.tell(&format!("DEL visitors:DE:2026-12-{day} visitors:JP:2026-12-{day}"));
        job.run(range).exits(0);
    };
    delete_and_backfill("05", &["--from=2026-12-05", "--to=2026-12-05"]);
    assert_eq!(job.visitors_on(5..=5), (20, false), "it has missed the late uploads");
    job.run(&["--from=2026-12-05"]).exits(0);
    assert_eq!(job.visitors_on(5..=5), (site.people_on(5..=5), true));

    (0..2).for_each(|partition| site.topic.delete_before(partition, 15));
    delete_and_backfill("02", &["--only=visitors"]);
    assert_eq!(job.visitors_on(2..=2), (10, false));
    assert!(job.visitors_on(3..=10).1);
}
