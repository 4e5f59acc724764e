//! `pfpipe rebuild`.

use crate::support::*;

const KEPT: &str = "element: user, by: [country], time: ts, every: [day, month]";

fn rebuild(job: &Job, first: u8, last: u8, more: &[&str]) -> Process {
    let range = [format!("--from=2026-12-{first:02}"), format!("--to=2026-12-{last:02}")];
    job.spawn("rebuild", &[&["visitors", &range[0], &range[1]], more].concat())
}

#[test]
fn it_erases_a_user_and_keeps_late_uploads_on_one_redis_and_a_cluster() {
    let cluster = Cluster::start(Flavor::Valkey, false);
    for port in [None, Some(cluster.nodes[0].port)] {
        let mut site = Site::new();
        site.port = port.unwrap_or(site.port);
        site.days(1..=31);
        // Enough for dense keys.
        site.send((1000..5000).map(|user| (user, december(10), december(31) + DAY / 2)));
        site.job(KEPT).run_to_the_end();
        let job = site.job(&format!("{KEPT}, where: user <> 105"));
        job.run_to_the_end();
        job.run(&["--only=visitors"]).exits(0);
        assert!(!job.visitors_on(9..=10).1, "a backfill takes nothing out");
        rebuild(&job, 9, 10, &[]).wait().exits(0).says("6 keys in 3 buckets");
        for days in [9..=9, 10..=10, 1..=31] {
            let times = december(*days.start())..december(days.end() + 1);
            assert_eq!(
                job.visitors_on(days),
                (site.people(|view| times.contains(&view.time) && view.user != 105), true)
            );
        }
        let owner = if port.is_some() { cluster.owner("visitors:DE:2026-12-10") } else { &site.redis };
        let in_germany = site.people(|view| {
            (december(10)..december(11)).contains(&view.time) && view.country == "DE" && view.user != 105
        });
        assert_eq!(owner.ask::<u64>("PFCOUNT visitors:DE:2026-12-10"), in_germany);
    }
}

#[test]
fn it_refuses_days_that_the_source_has_lost_and_takes_a_months_earlier_days_from_redis() {
    let site = Site::new();
    site.days(1..=31);
    let job = site.job(KEPT);
    job.run_to_the_end();
    (0..2).for_each(|partition| site.topic.delete_before(partition, 95));
    site.redis.tell("PFADD visitors:DE:2026-12-20 wrong");
    site.redis.tell("PFADD visitors:DE:2026-12 wrong");
    rebuild(&job, 10, 20, &[]).wait().exits(2).says("does not reach over all of this bucket");
    rebuild(&job, 20, 20, &[]).wait().exits(2).says("records that the input lacks");
    rebuild(&job, 20, 20, &["--force"]).wait().exits(0);
    for days in [10..=10, 20..=20, 1..=31] {
        assert_eq!(job.visitors_on(days.clone()), (site.people_on(days), true));
    }

    site.redis.tell("DEL visitors:DE:2026-12-02 visitors:JP:2026-12-02");
    let view = |user: u32| {
        format!(
            "{{\"user\":{user},\"country\":\"{}\",\"ts\":\"2026-12-02T12:00:00Z\"}}\n",
            ["DE", "JP"][user as usize / 2 % 2]
        )
    };
    let job = job.with_file("archive", (20..40).map(view).collect::<String>());
    job.command("rebuild", &["visitors", "--from=2026-12-02", "--to=2026-12-02", "--input=archive"]).exits(0);
    for days in [2..=2, 1..=31] {
        assert_eq!(job.visitors_on(days.clone()), (site.people_on(days), true));
    }
}

#[test]
fn killed_at_any_moment_it_leaves_each_bucket_old_or_new_and_loses_no_live_record() {
    let site = Site::new();
    site.days(1..=31);
    let job = site.job(KEPT);
    let _live = job.start(&[]);
    // The swaps take long enough to be cut short, and for live records to land among them.
    let far = Relay::to(site.redis.port, std::time::Duration::from_millis(10));
    let far = format!("--set=sink.port={}", far.port);
    let (next_user, mut random) = (std::sync::atomic::AtomicU32::new(1000), fastrand::Rng::with_seed(5));
    let produce = || {
        let user = next_user.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        site.send([(user, december(1 + i64::from(user % 31)), now_ms())].into_iter());
    };
    let keys = |day: i64| ["DE", "JP"].map(|country| format!("visitors:{country}:2026-12-{day:02}"));
    let is_old = |key: &String| site.redis.ask::<u64>(&format!("PFCOUNT {key}")) > 500;
    let mut cut_short = 0;
    for _ in 0..5 {
        site.topic.wait_until_committed();
        let wrong: Vec<_> = (0..600).map(|number| format!("wrong{number}")).collect();
        (1..=31).flat_map(keys).for_each(|key| site.redis.tell(&format!("PFADD {key} {}", wrong.join(" "))));
        under_load(produce, || {
            let rebuild = rebuild(&job, 1, 31, &["--force", &far]);
            eventually("it has begun to swap", || !is_old(&keys(1)[0]));
            sleep_ms(random.u64(..250));
            drop(rebuild);
        });
        sleep_ms(50);
        let old: Vec<_> = (1..=31).map(|day| keys(day).each_ref().map(is_old)).collect();
        assert!(old.iter().all(|[one, other]| one == other), "{old:?}");
        cut_short += usize::from(old[30][0]);
        for day in (1..=31).filter(|day| !old[*day as usize - 1][0]) {
            let count = || site.redis.ask::<u64>(&format!("PFCOUNT {}", keys(day).join(" ")));
            eventually("the day has all its live records", || count() == site.people_on(day..=day));
        }
    }
    assert!(cut_short > 0);
    under_load(produce, || {
        rebuild(&job, 1, 31, &["--force"]).wait().exits(0);
        // What the live job writes meanwhile is no reason to refuse.
        rebuild(&job, 1, 31, &[]).wait().exits(0);
    });
    eventually("all is right", || job.visitors_on(1..=31) == (site.people_on(1..=31), true));
}

#[test]
fn files_that_cannot_stand_for_the_source_change_nothing() {
    let site = Site::new();
    site.days(1..=3);
    let archive = r#"{"user":1,"country":"DE","ts":"2026-11-02T12:00:00Z"}"#;
    let job = site.job_with(&format!("{{name: visitors, {KEPT}}}, {{name: arrivals, element: user, every: day}}"));
    let job = job.with_file("archive", archive);
    job.run_to_the_end();
    for (counter, cause) in [("visitors", "no record that counts"), ("arrivals", "`$timestamp`")] {
        job.command("rebuild", &[counter, "--from=2026-12-02", "--to=2026-12-02", "--input=archive"])
            .exits(2)
            .says(cause);
        assert_eq!(job.ask(counter)["total"], site.people_on(1..=3));
    }
}

#[test]
fn a_changed_filter_must_be_deployed_first_and_is_no_longer_marked_once_all_is_rebuilt() {
    let site = Site::new();
    site.days(3..=5);
    site.job(KEPT).run_to_the_end();
    let job = site.job(&format!("{KEPT}, where: user > 40"));
    rebuild(&job, 1, 31, &[]).wait().exits(2).says("deploy this file first");
    job.run_to_the_end();
    assert_eq!(job.ask("visitors")["complete"], false);
    rebuild(&job, 1, 31, &[]).wait().exits(0);
    let answer = job.ask("visitors");
    assert_eq!(
        (answer["total"].as_u64(), answer["complete"] == true),
        (Some(site.people(|view| view.user > 40)), true)
    );
}
