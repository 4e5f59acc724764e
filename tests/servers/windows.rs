//! Windows on unbounded input. Each result's count is part of its element, so a partial one shows in the registers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::support::*;

const WINDOWED: &str = "
window: {size: 10s, time: 'TO_TIMESTAMP_LTZ(t, 0)', lateness: 5s, late: drop, idle-timeout: never}
pipeline:
  - countby: user
  - map: {k: \"DATE_FORMAT($window_start, 'HH:mm:ss')\", e: \"CONCAT(key, '=', value)\"}";

/// Views whose time goes on by a second with each batch, a little out of order, with a few that are far too late.
struct Views(Mutex<(fastrand::Rng, u64, Counts)>);

/// By window and user.
type Counts = BTreeMap<(u64, u8), u32>;

impl Views {
    fn new() -> Self {
        Self(Mutex::new((fastrand::Rng::with_seed(3), 100, BTreeMap::new())))
    }

    /// The time and the user of each.
    fn batch(&self) -> Vec<(u64, u8)> {
        let (random, now, counts) = &mut *self.0.lock().unwrap();
        *now += 1;
        let mut views: Vec<_> = (0..5).map(|_| (*now - random.u64(..4), random.u8(..12))).collect();
        views.iter().for_each(|(time, user)| *counts.entry((time / 10 * 10, *user)).or_default() += 1);
        views.extend((random.u8(..10) == 0).then_some((*now - 60, 0)));
        views
    }

    /// Gives a time that closes every window so far.
    fn expect(&self, expected: &Expected) -> u64 {
        let (_, now, counts) = &*self.0.lock().unwrap();
        for ((start, user), count) in counts {
            expected.add(
                format!("{:02}:{:02}:{:02}", start / 3600, start / 60 % 60, start % 60),
                format!("{user}={count}"),
            );
        }
        now + 30
    }
}

/// Kills the active replica, the standby or both at seeded moments. Two are running afterwards.
fn disturb(job: &Job, pause: std::ops::Range<u64>) -> [Process; 2] {
    let (mut replicas, mut random) = ([job.start(&[]), job.start(&[])], fastrand::Rng::with_seed(4));
    for round in 0..5 {
        sleep_ms(random.u64(pause.clone()));
        let is_active = |replica: &Process| {
            replica.log().lines().rfind(|line| line.contains("INFO")).is_some_and(|line| line.contains("reading"))
        };
        eventually("one replica is active", || replicas.iter().any(is_active));
        sleep_ms(random.u64(pause.clone()));
        replicas
            .iter_mut()
            .filter(|replica| is_active(replica) || round == 2)
            .for_each(|replica| *replica = job.start(&[]));
    }
    replicas
}

#[test]
fn on_kafka_kills_and_a_standby_change_no_result() {
    let (world, views) = (World::new(3), Views::new());
    let send = |partition, (time, user): (u64, u8)| {
        world.topic.queue(world.topic.record(partition).payload(format!(r#"{{"t":{time},"user":{user}}}"#).as_bytes()));
    };
    let produce = || (0..3).for_each(|partition| views.batch().into_iter().for_each(|view| send(partition, view)));
    let _replicas = under_load(produce, || disturb(&world.job(WINDOWED), 500..1800));
    let end = views.expect(&world.expected);
    (0..3).for_each(|partition| send(partition, (end, 0)));
    world.expected.wait_until_matches(&[&world.redis]);
    world.redis.tell("FLUSHALL");
    world.expected.wait_until_matches(&[&world.redis]);

    let undisturbed = Redis::start();
    let _process = world.job_for(&format!("sink.port: {}{WINDOWED}", undisturbed.port)).start(&["--set=name=calm"]);
    world.expected.wait_until_matches(&[&undisturbed]);
}

#[test]
fn on_a_stream_kills_and_a_standby_change_no_result() {
    let (stream, views) = (Stream::new(Flavor::Redis7), Views::new());
    let send = |(time, user): (u64, u8)| stream.redis.tell(&format!("XADD events * t {time} user {user}"));
    let _replicas =
        under_load(|| views.batch().into_iter().for_each(send), || disturb(&stream.job(WINDOWED), 500..1800));
    send((views.expect(&stream.expected), 0));
    stream.expected.wait_until_matches(&[&stream.redis]);
}

#[test]
fn an_empty_partition_holds_a_window_until_the_idle_timeout_and_a_restart_emits_nothing_twice() {
    let world = World::new(2);
    let steps = format!("{WINDOWED}\n  - foreach: {{command: INCR, args: [\"'emitted'\"]}}");
    world.topic.send(0, &[r#"{"t":1,"user":1}"#, r#"{"t":2,"user":1}"#, r#"{"t":25,"user":2}"#]);
    let waiting = world.job(&steps).start(&[]);
    waiting.wait_for_log("reading");
    world.redis.wait_for_checkpoints(4);
    waiting.terminate().exits(0);
    assert!(world.redis.keys().is_empty());
    for _ in 0..2 {
        let process = world.job(&steps).start(&["--set=window.idle-timeout=1s"]);
        eventually("the windows close", || world.redis.keys().contains("00:00:20"));
        world.redis.wait_for_checkpoints(5);
        process.terminate().exits(0);
    }
    assert_eq!((world.redis.ask::<u8>("GET emitted"), world.topic.committed()[0]), (2, 3));
}

#[test]
fn a_backfill_leaves_out_the_windows_that_its_range_cuts() {
    let stream = Stream::new(Flavor::Redis7);
    (1..50).for_each(|time| stream.redis.tell(&format!("XADD events {time}000 t {time} user 1")));
    let range = ["--from=1970-01-01T00:00:05Z", "--to=1970-01-01T00:00:42Z"];
    stream.job(WINDOWED).run(&range).exits(0).says("only part");
    ["00:00:10", "00:00:20"].iter().for_each(|window| stream.expected.add(window.to_string(), "1=10".to_owned()));
    stream.expected.assert_matches(&[&stream.redis]);
}

#[test]
fn a_repair_waits_for_no_empty_partition_and_takes_no_more_state_than_the_first_run() {
    let world = World::new(3);
    let job = world.job(&format!("{WINDOWED}\nstate.max-bytes: 300kb\nparallelism: 1"));
    // Partition 0 has many users in every window. Partition 1 has more records, and so is slower to read.
    for window in 0..400u64 {
        for (partition, users) in [(0, 0..40), (1, 0..1)] {
            for user in users.flat_map(|user| std::iter::repeat_n(user, 1 + 100 * partition as usize)) {
                let view = format!(r#"{{"t":{},"user":"{partition}-{user}"}}"#, window * 10);
                world.topic.queue(world.topic.record(partition).payload(view.as_bytes()));
                let key = format!("{:02}:{:02}:{:02}", window / 360, window / 6 % 60, window % 6 * 10);
                world.expected.add(key, format!("{partition}-{user}={}", 1 + 100 * partition));
            }
        }
    }
    world.topic.flush();
    job.run(&["--bounded", "--set=window.idle-timeout=1ms"]).exits(0);
    world.assert_matches();
    world.redis.tell("FLUSHALL");
    let process = job.start(&["--set=window.idle-timeout=1h"]);
    world.expected.wait_until_matches(&[&world.redis]);
    process.terminate().exits(0);
}

#[test]
fn idleness_closes_only_windows_that_the_clock_has_passed() {
    let (world, day) = (World::new(1), 86_400);
    let tomorrow = (now_ms() / 1000 / day + 2) * day;
    let view = |time: i64| world.topic.send(0, &[&format!(r#"{{"t":{time},"user":1}}"#)]);
    let process = world.job(WINDOWED).start(&[
        "--set=window.size=1d",
        "--set=window.idle-timeout=1s",
        "--set=window.max-ahead=9d",
    ]);
    view(day);
    world.expected.add("00:00:00", "1=1");
    world.expected.wait_until_matches(&[&world.redis]);
    for second in 0..2 {
        view(tomorrow + second);
        world.redis.wait_for_checkpoints(5);
    }
    view(tomorrow + 2 * day);
    world.expected.add("00:00:00", "1=2");
    world.expected.wait_until_matches(&[&world.redis]);
    process.terminate().exits(0).hides("late");
}

#[test]
fn a_bounded_run_leaves_the_window_that_it_ends_in_for_the_next() {
    let world = World::new(1);
    world.topic.send(0, &[r#"{"t":1,"user":1}"#, r#"{"t":21,"user":1}"#]);
    world.job(WINDOWED).run(&["--bounded"]).exits(0).says("left for the next run");
    world.expected.add("00:00:00", "1=1");
    world.assert_matches();
    world.topic.send(0, &[r#"{"t":22,"user":1}"#, r#"{"t":50,"user":1}"#]);
    world.job(WINDOWED).run(&["--bounded"]).exits(0);
    world.expected.add("00:00:20", "1=2");
    world.assert_matches();
}
