//! What a counter means, whose it is, and its index.

use crate::support::*;

const DAILY: &str = "element: user, by: [country, os], time: ts, every: [day]";

fn counted_site() -> Site {
    let site = Site::new();
    site.days(1..=24);
    site.job(DAILY).run_to_the_end();
    site.days(25..=31);
    site
}

#[test]
fn an_edit_that_would_mix_two_meanings_is_refused_before_it_writes() {
    let site = counted_site();
    let (keys, answer) = (site.redis.keys(), site.job(DAILY).ask("visitors --by country --every day"));
    for (edit, shown) in [
        ("sink.counters[0].by=[country, os, user]", "by [country, os, user] in the job"),
        ("sink.counters[0].by=[country, id]", "by [country, id] in the job"),
        ("sink.counters[0].by=[os, country]", "by [country, os] in Redis"),
        ("sink.counters[0].element=country", "user in Redis, and country in the job"),
        ("pipeline=[set: {user: id}]", "user in Redis, and id in the job"),
        ("time-zone=Asia/Tokyo", "UTC in Redis, and in Asia/Tokyo"),
    ] {
        let (job, edit) = (site.job(DAILY), format!("--set={edit}"));
        for mode in ["--bounded", "--only=visitors"] {
            job.run(&[&edit, mode]).exits(2).says(shown).says("`version`");
        }
        job.command("validate", &[&edit, "--connect"]).exits(2).says(shown);
        assert_eq!(site.redis.keys(), keys);
        let mut by_stored_meaning =
            job.command("count", &[&edit, "visitors", "--by=country", "--every=day", "--json"]).rows();
        assert_eq!(by_stored_meaning[0]["rows"].take(), answer["rows"], "{edit}");
    }
    site.job("element: ( user ), by: [country, os], time: ts, every: [day]").run_to_the_end();
    assert_eq!(site.job(DAILY).visitors_on(1..=31), (site.people_on(1..=31), true));
}

#[test]
fn was_and_version_are_the_ways_on_and_a_rollback_works() {
    let site = counted_site();
    let renamed = site.job("element: 'COALESCE(id, user)', was: user, by: [country, os], time: ts, every: [day]");
    renamed.run_to_the_end();
    site.job(DAILY).run_to_the_end();
    assert_eq!(renamed.visitors_on(1..=31), (site.people_on(1..=31), true));

    let second = site.job("version: 2, element: country, time: ts, every: [day]");
    second.run_to_the_end();
    assert_eq!(second.visitors_on(1..=31), (2, true));
    assert!(site.redis.keys().contains("visitors@2:2026-12-01"));
    let first = second.ask("visitors@1 --by country");
    assert_eq!((first["total"].as_u64(), first["rows"].as_array().unwrap().len()), (Some(site.people_on(1..=31)), 2));
}

#[test]
fn a_key_counter_and_a_script_keep_their_element() {
    let site = Site::new();
    site.days(1..=1);
    let job = |element: &str| site.job_with(&format!("{{key: \"CONCAT('dau:', country)\", element: {element}}}"));
    job("user").run_to_the_end();
    job("os").run(&["--bounded"]).exits(2).says("change its key");
    job("id, was: user").run_to_the_end();
    assert_eq!(job("id").ask("dau:*")["complete"], true);

    let script = |element: &str| {
        Job::named(
            "job.sql",
            format!(
                "SET 'pipeline.name' = 'script';
             CREATE TABLE views (id BIGINT, os STRING, country STRING) WITH ('connector' = 'kafka', 'topic' = '{}',
               'properties.bootstrap.servers' = '{}', 'format' = 'json');
             CREATE TABLE counts (k STRING, e STRING) WITH ('connector' = 'redis-hyperloglog', 'host' = '127.0.0.1',
               'port' = '{}', 'redis-key-field' = 'k');
             INSERT INTO counts SELECT CONCAT('sql:', country), {element} FROM views;",
                site.topic.name,
                site.topic.kafka.address(),
                site.port
            ),
        )
    };
    script("CAST(id AS STRING)").run_to_the_end();
    script("os").run(&["--bounded"]).exits(2).says("os in the job");
}

#[test]
fn another_jobs_counter_is_refused_unless_both_share_it() {
    let site = counted_site();
    let (shared, other) = (site.job(&format!("{DAILY}, shared: true")), ["--bounded", "--set=name=other"]);
    site.job(DAILY).run(&other).exits(2).says("belongs to the job");
    shared.run(&other).exits(2).says("shared: true");
    shared.run_to_the_end();
    shared.run(&other).exits(0);
    assert_eq!(shared.visitors_on(1..=31), (site.people_on(1..=31), true));
}

#[test]
fn two_jobs_with_one_name_are_reported_and_their_answers_marked() {
    let (site, port) = (Site::new(), free_port());
    let (one, other) = (site.job(DAILY), site.job_with("{name: buyers, element: user}"));
    let replicas = [one.start(&[&format!("--set=http.listen=127.0.0.1:{port}")]), other.start(&[])];
    replicas.iter().for_each(|replica| replica.wait_for_log("run different jobs"));
    site.days(1..=5);
    site.topic.wait_until_committed();
    assert_eq!(http::metric(port, &["pfpipe_group_disputed"]), [1.0]);
    one.command("validate", &["--connect"]).exits(0).prints("run different jobs");
    assert!(!one.visitors_on(1..=5).1);
}

#[test]
fn keys_that_the_first_release_wrote_give_the_same_numbers_once_they_are_adopted() {
    let site = counted_site();
    let job = site.job(DAILY);
    job.run_to_the_end();
    // It kept no catalog and no index, and its commits and markers say nothing of the job.
    let own: Vec<String> = site.redis.ask("KEYS pfpipe:*");
    own.iter().for_each(|key| site.redis.tell(&format!("DEL {key}")));
    let end = site.topic.ends()[0];
    site.topic.commit(
        end,
        &format!(r#"{{"pfpipe":1,"commit":{{"position":{{"offset":{end}}},"generation":7,"origin":0}}}}"#),
    );
    site.redis.tell("PFADD visitors:FR:web:2026-11-30 older than the topic");
    let questions = [
        "visitors --every day --by country",
        "visitors --where country=FR",
        "visitors --from 2026-12-03 --to 2026-12-09",
    ];
    let before = questions.map(|question| job.ask(question));
    assert!(before.iter().all(|answer| answer["complete"].is_null() && answer["notes"] == serde_json::json!([])));
    job.run(&["--bounded"]).exits(0).says("read 0 records");
    site.redis.tell("CONFIG RESETSTAT");
    for (question, before) in questions.into_iter().zip(before) {
        let after = job.ask(question);
        assert_eq!(
            (&after["rows"], &after["total"], &after["complete"]),
            (&before["rows"], &before["total"], &true.into())
        );
    }
    assert_eq!(site.redis.info("cmdstat_scan"), None);
}

#[test]
fn a_question_sends_the_same_commands_whatever_else_redis_holds() {
    let site = counted_site();
    let commands = || {
        site.redis.tell("CONFIG RESETSTAT");
        site.job(DAILY).ask("visitors --from 2026-12-01 --to 2026-12-05 --by country");
        (site.redis.info("total_commands_processed"), site.redis.info("cmdstat_scan"))
    };
    let alone = commands();
    site.redis.tell("DEBUG POPULATE 200000");
    assert_eq!(commands(), alone);
    assert_eq!(alone.1, None);
}

#[test]
fn a_user_with_the_first_releases_rights_still_counts_and_reads() {
    let site = Site::new();
    site.days(1..=3);
    let rights =
        "+ping +cluster|slots +pfadd +multi +exec +pttl +pexpire +pexpireat +persist +watch +get +set +del +info";
    site.redis.tell(&format!("ACL SETUSER counter on >secret ~visitors* ~pfpipe:* {rights}"));
    site.redis.tell("ACL SETUSER viewer on >secret %R~visitors* +ping +cluster|slots +scan +get");
    let (job, password) = (site.job(DAILY), "--set=sink.password=secret");
    job.run(&["--bounded", "--set=sink.username=counter", password]).exits(0).says("questions will scan");
    assert_eq!(job.visitors_on(1..=3), (site.people_on(1..=3), true));
    let answer = job.ask(&format!("visitors --set=sink.username=viewer {password}"));
    assert_eq!((answer["total"].as_u64(), answer["complete"].is_null()), (Some(site.people_on(1..=3)), true));
}

#[test]
fn retire_deletes_only_the_jobs_own_keys_and_none_that_it_still_writes() {
    let site = counted_site();
    site.redis.tell("SET visitors:DE:web:2026-01-01 text");
    site.redis.tell("PFADD visitors:by:hand 1");
    let job = site.job(DAILY);
    let live = job.start(&[]);
    site.topic.wait_until_committed();
    job.command("retire", &["visitors", "--yes"]).exits(2).says("is running");
    live.terminate().exits(0);
    job.command("retire", &["visitors"]).exits(0).prints("would delete visitors: 62 keys");
    assert_eq!(site.redis.keys().len(), 64);
    job.command("retire", &["visitors", "--yes"]).exits(0);
    assert_eq!(site.redis.keys().len(), 2);
    assert_eq!(job.visitors_on(1..=31), (0, false));
    job.run_to_the_end();
    assert_eq!(job.visitors_on(1..=31), (site.people_on(1..=31), true));
    job.command("retire", &["--yes"]).exits(0).prints("2 markers");
    assert_eq!(site.redis.ask::<Vec<String>>("KEYS pfpipe:*"), [""; 0]);
    assert_eq!(site.redis.keys().len(), 2);
}

#[test]
fn status_validate_and_try_tell_of_each_counter_and_the_newest_records() {
    let site = counted_site();
    let job = site.job(DAILY);
    job.command("status", &[]).exits(0).prints("total lag: 140").prints("visitors  complete");
    assert_eq!(job.command("status", &["--json", "--counters"]).rows()[0]["keys"], 48);
    job.command("validate", &["--connect"]).exits(0).prints("2 values of its `by`, so expect 730 keys each year");
    let newest = job.command("try", &["--tail", "-n4", "--json"]).rows();
    assert!(newest.len() == 4 && newest.iter().all(|write| write["key"].as_str().unwrap().ends_with("12-31")));

    let stream = Stream::new(Flavor::Redis7);
    stream.add(30);
    stream.job("").command("try", &["--tail", "-n2"]).exits(0).prints("PFADD k8 u28\nPFADD k9 u29\n").hides("u27");
}

#[test]
fn a_counter_that_has_counted_nothing_may_still_be_corrected() {
    let site = Site::new();
    site.days(1..=3);
    let job = |element: &str| site.job(&format!("element: {element}, time: ts, every: day"));
    job("usr").run(&["--bounded"]).exits(2).says("`user`");
    job("account_number").run_to_the_end();
    job("user").run_to_the_end();
    assert_eq!(job("user").visitors_on(1..=3), (site.people_on(1..=3), true));
}
