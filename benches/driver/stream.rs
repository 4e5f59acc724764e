//! The stream source beside a loop that only reads and acknowledges.

use std::time::Instant;

use redis::{Connection, Value};

use crate::events::View;
use crate::measure::{self, Cost, goal, in_turns};
use crate::rig::Rig;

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
    let costs = in_turns(rig.rounds, 2, |contender| {
        redis::cmd("FLUSHDB").exec(&mut rig.connect()).unwrap();
        match contender {
            0 => measure::run(rig.pfpipe("run", "stream.yaml", &[]).arg("--bounded")),
            _ => bare_loop(&mut redis, records),
        }
    });
    let [pfpipe, bare] = [0, 1].map(|contender| records as f64 / costs[contender].wall);
    println!("\n## A stream, {records} entries\n\n- entries a second: {pfpipe:.0}, and {bare:.0} for the bare loop");
    goal("rate against the bare loop", pfpipe / bare, 0.8..=f64::MAX);
}

fn bare_loop(redis: &mut Connection, records: u64) -> Cost {
    let (began, group, mut seen) = (Instant::now(), format!("bare-{}", fastrand::u64(..)), 0);
    redis::cmd("XGROUP").arg(&["CREATE", "views", &group, "0"]).exec(redis).unwrap();
    let mut read = redis::cmd("XREADGROUP");
    read.arg(&["GROUP", &group, "bare", "COUNT"]).arg(ENTRIES_AT_ONCE).arg(&["STREAMS", "views", ">"]);
    while seen < records {
        let reply: Value = read.query(redis).unwrap();
        let entries = items(&items(&items(&reply)[0])[1]);
        let mut acknowledge = redis::cmd("XACK");
        acknowledge.arg("views").arg(&group);
        for entry in entries {
            let Value::BulkString(id) = &items(entry)[0] else { panic!("an entry starts with its id") };
            acknowledge.arg(id);
        }
        acknowledge.exec(redis).unwrap();
        seen += entries.len() as u64;
    }
    Cost { wall: began.elapsed().as_secs_f64(), ..Cost::default() }
}

fn items(value: &Value) -> &[Value] {
    value.as_sequence().unwrap()
}
