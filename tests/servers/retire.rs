//! What `pfpipe retire` deletes, and what it leaves.

use crate::evidence::{add_day, stream_job};
use crate::support::*;

const DAILY: &str = "element: uid, time: ts, every: [day]";

#[test]
fn retire_leaves_no_marker_of_a_stream_that_is_gone() {
    let (source, sink) = (Redis::start(), Redis::start());
    let job = stream_job(&source, "stream-pattern: 'views:*'", &sink, &format!("{{name: visitors, {DAILY}}}"));
    for day in 1..=10 {
        source.tell(&format!("DEL views:{}", day - 1));
        add_day(&source, &format!("views:{day}"), day, 0..3);
        job.run_to_the_end();
    }
    assert_eq!(job.visitors_on(1..=10), (3, true));
    job.command("retire", &["--yes"]).exits(0);
    assert_eq!(sink.ask::<Vec<String>>("KEYS *"), [""; 0]);
    assert_eq!(source.ask::<Vec<String>>("KEYS pfpipe:*:commits:*").len(), 1);
}

#[test]
fn retire_deletes_the_keys_that_a_key_counter_made_and_no_others() {
    let world = World::new(1);
    world.redis.tell("PFADD k0 by another program");
    world.redis.tell("PFADD kept by another program");
    world.produce(30);
    let job = world.job("");
    job.run_to_the_end();
    job.command("retire", &["--yes"]).exits(0);
    assert_eq!(Vec::from_iter(world.redis.keys()), ["k0", "kept"]);
}

#[test]
fn retire_leaves_a_key_that_another_job_writes_too() {
    for ttl in [&[][..], &["--set=sink.ttl=1d"]] {
        let (world, other) = (World::new(1), World::new(1));
        world.produce(30);
        other.produce(1);
        let job = world.job("");
        job.run_to_the_end();
        other.job_for(&format!("sink.port: {}", world.redis.port)).run(&[&["--bounded"], ttl].concat()).exits(0);
        job.command("retire", &["--yes"]).exits(0).prints("9 keys");
        assert_eq!(Vec::from_iter(world.redis.keys()), ["k0"]);
    }
}
