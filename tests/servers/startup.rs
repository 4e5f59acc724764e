//! Where an unbounded job starts, and what it does when the log changes under it.

use crate::support::*;

const UNCOUNTED: &str = r#"{"k":"uncounted","e":1}"#;

#[test]
fn the_startup_mode_serves_only_the_first_start_until_a_reset() {
    let world = World::new(2);
    world.topic.send(0, &[UNCOUNTED]);
    let job = world.job("source.scan.startup.mode: latest-offset");
    // With Redis away nothing is read, and the start is committed all the same.
    world.redis.pause();
    let crashed = job.start(&[]);
    eventually("the start is committed", || world.topic.committed() == [1, 0]);
    drop(crashed);
    world.redis.unpause();
    world.produce(20);
    let process = job.start(&[]);
    world.assert_matches_once_committed();
    process.terminate().exits(0);

    let _process = job.start(&["--reset", "--set=source.scan.startup.mode=earliest-offset"]);
    eventually("it has started over", || world.redis.keys().contains("uncounted"));
}

#[test]
fn partitions_and_topics_that_appear_later_are_read_from_their_beginning() {
    let mut world = World::new(1);
    let job = world.job("source.scan.startup.mode: latest-offset\nsource.scan.topic-partition-discovery.interval: 1s");
    let process = job.start(&[&format!(r"--set=source.topic-pattern={}(-\w+)?", world.topic.name)]);
    process.wait_for_log("reading");
    world.topic.grow_to(2);
    world.produce(20);
    let [matching, other] =
        ["-eu", ".eu"].map(|suffix| Topic::named(&world.topic.kafka, &format!("{}{suffix}", world.topic.name), 1, &[]));
    matching.send(0, &[&world.event()]);
    other.send(0, &[UNCOUNTED]);
    eventually("all is counted", || world.expected.differences(&[&world.redis]).is_empty());
}

#[test]
fn a_topic_that_does_not_exist_yet_is_waited_for() {
    let world = World::new(1);
    let process = world.job("").start(&["--set=source.topic=created-later"]);
    process.wait_for_log("does not exist");
    Topic::named(&world.topic.kafka, "created-later", 1, &[]).send(0, &[&world.event()]);
    eventually("it is counted", || world.expected.differences(&[&world.redis]).is_empty());
}

#[test]
fn records_deleted_before_they_were_read_stop_the_job_unless_it_says_to_go_on() {
    let world = World::new(1);
    world.produce(2);
    let job = world.job("");
    job.run(&["--bounded"]).exits(0);
    world.topic.send(0, &[UNCOUNTED; 3]);
    world.produce(2);
    world.topic.delete_before(0, 5);
    job.run(&[]).exits(1).says("offsets 2 to 4 were deleted");
    job.run(&["--bounded"]).exits(1).says("offsets 2 to 4 were deleted");
    let process = job.start(&["--set=source.fail-on-data-loss=false"]);
    world.assert_matches_once_committed();
    process.terminate().exits(0).says("3 lost");
}

#[test]
fn an_offset_that_an_operator_moves_is_followed() {
    let world = World::new(1);
    world.topic.send(0, &[UNCOUNTED; 3]);
    world.produce(5);
    world.topic.move_group_to(3);
    world.job("").run(&["--bounded"]).exits(0).says("read 5 records");
    world.assert_matches();
}

#[test]
fn a_misspelt_field_exits_2_with_nothing_committed_and_a_checked_one_is_remembered() {
    let world = World::new(1);
    world.topic.send(0, &[r#"{"k":"k","e":1,"userId":7}"#; 1200]);
    let job = world.job("");
    job.run(&["--set=sink.counters[0].element=user_id"]).exits(2).says("`user_id`").says("`userId`");
    assert_eq!(world.topic.committed(), [0]);

    let job = world.job("");
    job.run(&["--bounded", "--set=sink.counters[0].element=userId"]).exits(0);
    world.topic.send(0, &[r#"{"k":"k","userIp":8}"#]);
    job.run(&["--bounded", "--set=sink.counters[0].element=userId"]).exits(0).says("1 skipped (null_element)");
}

#[test]
fn writes_wait_while_a_field_looks_misspelt_and_go_out_if_it_then_appears() {
    let world = World::new(1);
    world.topic.send(0, &[r#"{"k":"k","e":1,"status":404}"#]);
    let (job, typo) = (world.job(""), "--set=pipeline=[filter: 'COALESCE(staus, 200) = 200']");
    job.run(&["--bounded", typo]).exits(2).says("`staus`");
    assert!(world.redis.keys().is_empty());

    let process = job.start(&[typo]);
    process.wait_for_log("reading");
    world.redis.wait_for_checkpoints(3);
    assert!(world.redis.keys().is_empty());
    world.topic.send(0, &[r#"{"k":"k","e":2,"staus":200}"#]);
    world.topic.wait_until_committed();
    assert_eq!(world.redis.ask::<u64>("PFCOUNT k"), 2);
}
