//! The stream source beside a loop that only sends `XRANGE`.

use std::time::Instant;

use pfpipe_testcontainers::{Flavor, Redis};
use redis::{Connection, Value};

use crate::events::View;
use crate::measure::{self, Cost, goal, in_turns};
use crate::rig::{Rig, with_program};

const ENTRIES_AT_ONCE: u64 = 1000;

pub fn compare(rig: &Rig) {
    let (mut redis, records) = (rig.connect(), rig.records / 5);
    rig.flush_redis();
    redis::cmd("SELECT").arg(1).exec(&mut redis).unwrap();
    for first in (0..records).step_by(ENTRIES_AT_ONCE as usize) {
        let mut pipe = redis::pipe();
        for view in (first..records.min(first + ENTRIES_AT_ONCE)).map(|number| View::new(number, records)) {
            let fields = [("ts", &*view.ts), ("user_id", &view.user_id), ("country", view.country)];
            pipe.cmd("XADD").arg("views").arg("*").arg(&fields).arg("status").arg(view.status);
        }
        pipe.exec(&mut redis).unwrap();
    }
    // The counts go elsewhere, so that the time of the stream's Redis is that of reading alone.
    let sink = Redis::with(Flavor::Redis7, "", &[]);
    let to_sink = format!("sink.port={}", sink.port);
    let earlier = std::env::var_os("EARLIER_PFPIPE");
    let costs = in_turns(rig.rounds, 2 + usize::from(earlier.is_some()), |contender| {
        let mut job = rig.pfpipe("run", "stream.yaml", &[&to_sink]);
        job.arg("--bounded");
        let before = rig.redis_cpu();
        let cost = match (contender, &earlier) {
            (0, _) => measure::run(&mut job),
            (2, Some(earlier)) => measure::run(&mut with_program(&job, earlier)),
            _ => bare_loop(&mut redis, records),
        };
        Cost { redis_cpu: rig.redis_cpu() - before, ..cost }
    });
    println!("\n## A stream, {records} entries\n");
    for (name, cost) in ["pfpipe", "a bare XRANGE loop", "EARLIER_PFPIPE"].iter().zip(&costs) {
        let (rate, redis) = (records as f64 / cost.wall, cost.redis_cpu * 1e9 / records as f64);
        println!("- {name}: {rate:.0} entries a second, at {redis:.0} ns each in Redis");
    }
    goal("Redis's time against the bare loop", costs[0].redis_cpu / costs[1].redis_cpu, 0.0..=1.25);
    costs.get(2).inspect(|earlier| println!("- rate against EARLIER_PFPIPE: {:.2}", earlier.wall / costs[0].wall));
}

fn bare_loop(redis: &mut Connection, records: u64) -> Cost {
    let (began, mut from, mut seen) = (Instant::now(), b"-".to_vec(), 0);
    while seen < records {
        let read = redis::cmd("XRANGE").arg("views").arg(&from).arg("+").arg("COUNT").arg(ENTRIES_AT_ONCE).query(redis);
        let reply: Value = read.unwrap();
        let Value::BulkString(id) = &items(items(&reply).last().unwrap())[0] else {
            panic!("an entry starts with its id")
        };
        from = [b"(", &id[..]].concat();
        seen += items(&reply).len() as u64;
    }
    Cost { wall: began.elapsed().as_secs_f64(), ..Cost::default() }
}

fn items(value: &Value) -> &[Value] {
    value.as_sequence().unwrap()
}
