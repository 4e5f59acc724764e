//! `pfpipe count` beside Redis's own `PFCOUNT`s.

use std::time::Instant;

use crate::measure::{self, Cost, goal, in_turns};
use crate::rig::Rig;

const COUNTRIES: usize = 200;
const DAYS: usize = 30;
/// Enough for Redis to store each key densely.
const USERS_A_KEY: usize = 3000;

pub fn compare(rig: &Rig) {
    let mut redis = rig.connect();
    rig.flush_redis();
    redis::cmd("CONFIG").arg(&["SET", "hll-sparse-max-bytes", "0"]).exec(&mut redis).unwrap();
    let mut unions = redis::pipe();
    for country in 0..COUNTRIES {
        let keys: Vec<_> = (1..=DAYS).map(|day| format!("dau:C{country}:2026-03-{day:02}")).collect();
        for key in &keys {
            let users: Vec<_> = (0..USERS_A_KEY).map(|_| fastrand::u32(..1_000_000)).collect();
            redis::cmd("PFADD").arg(key).arg(users).exec(&mut redis).unwrap();
        }
        unions.cmd("PFCOUNT").arg(keys);
    }
    redis::cmd("CONFIG").arg(&["SET", "hll-sparse-max-bytes", "3000"]).exec(&mut redis).unwrap();
    let question = ["dau", "--from", "2026-03-01", "--to", "2026-03-30", "--by", "country", "--json"];
    let costs = in_turns(rig.rounds, 2, |contender| {
        if contender == 0 {
            return measure::run(rig.pfpipe("count", "named.yaml", &[]).args(question));
        }
        let began = Instant::now();
        unions.exec(&mut redis).unwrap();
        Cost { wall: began.elapsed().as_secs_f64(), ..Cost::default() }
    });
    let [pfpipe, pfcount] = [costs[0].wall * 1e3, costs[1].wall * 1e3];
    println!(
        "\n## {DAYS} days by {COUNTRIES} countries\n\n- ms: {pfpipe:.0}, and {pfcount:.0} for pipelined `PFCOUNT`s"
    );
    goal("time against PFCOUNT", pfpipe / pfcount, 0.0..=2.0);
}
