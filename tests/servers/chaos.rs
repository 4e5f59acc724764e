//! Seeded faults under load, on each kind of Redis. `make chaos` runs many, and `make test` a few.
//!
//! The registers are compared after every few faults, since a replay from the origin would hide all earlier damage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::support::*;

const FAULTS_A_ROUND: usize = 5;
const KINDS_OF_REDIS: usize = 4;

type Fault<'f> = (&'static str, &'f dyn Fn(&mut fastrand::Rng));

struct Storm<'s> {
    job: Job,
    expected: &'s Expected,
    produce: &'s (dyn Fn() + Sync),
    primaries: &'s dyn Fn() -> Vec<&'s Redis>,
    /// Those that lose no acknowledged write.
    outages: &'s [Fault<'s>],
    losses: &'s [Fault<'s>],
    /// Recovery does not cover a loss during these, so they have rounds of their own.
    apart: &'s [Fault<'s>],
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Storm<'_> {
    /// Gives the first round after which the registers stay wrong.
    fn run(&self, faults: usize, sets: &[&str]) -> Result<(), String> {
        let seed = setting("SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(seed);
        let replicas = std::cell::RefCell::new([(); 3].map(|()| self.job.start(sets)));
        let common: [Fault<'_>; 4] = [
            ("kill -9", &|random| replicas.borrow_mut()[random.usize(..3)] = self.job.start(sets)),
            ("SIGSTOP", &|random| {
                let frozen = &replicas.borrow()[random.usize(..3)];
                frozen.signal(libc::SIGSTOP);
                sleep_ms(random.u64(500..7000));
                frozen.signal(libc::SIGCONT);
            }),
            ("OOM", &|random| {
                let primary = random.choice((self.primaries)()).unwrap();
                primary.tell("CONFIG SET maxmemory 1");
                sleep_ms(random.u64(200..2000));
                primary.tell("CONFIG SET maxmemory 0");
            }),
            ("FLUSHALL", &|random| random.choice((self.primaries)()).unwrap().tell("FLUSHALL")),
        ];
        (self.produce)();
        self.calm(&replicas.borrow()[..]).map_err(|differences| format!("before any fault, {differences}"))?;
        for round in 0..faults.div_ceil(FAULTS_A_ROUND) {
            let special = if round % 3 == 2 && !self.apart.is_empty() {
                self.apart.to_vec()
            } else {
                [&common[3..], self.losses].concat()
            };
            let usual = [&common[..3], self.outages].concat();
            let draw = |place| random.choice(if place % 2 == 0 { &special } else { &usual }).copied().unwrap();
            let drawn: Vec<_> = (0..FAULTS_A_ROUND).map(draw).collect();
            under_load(self.produce, || {
                for (_, inject) in &drawn {
                    sleep_ms(random.u64(..2500));
                    inject(&mut random);
                }
            });
            let names: Vec<_> = drawn.iter().map(|(name, _)| name).collect();
            println!("seed {seed}, round {round}: {names:?}");
            self.calm(&replicas.borrow()[..])
                .map_err(|differences| format!("SEED={seed}: after {names:?}, {differences}"))?;
            assert!(replicas.borrow_mut().iter_mut().all(Process::is_running), "SEED={seed}: a replica has exited");
        }
        Ok(())
    }

    fn calm(&self, replicas: &[Process]) -> Result<(), String> {
        let began = Instant::now();
        loop {
            match self.expected.differences(&(self.primaries)()).len() {
                0 => return Ok(()),
                keys if began.elapsed() > Duration::from_secs(75) => {
                    return Err(format!(
                        "{keys} keys differ\n{}",
                        replicas.iter().map(Process::log).collect::<Vec<_>>().join("\n")
                    ));
                }
                _ => sleep_ms(1000),
            }
        }
    }

    fn must_match(&self) {
        let faults =
            setting("FAULTS").map_or(FAULTS_A_ROUND, |all| all.parse::<usize>().unwrap().div_ceil(KINDS_OF_REDIS));
        let recovery = format!("--set=sink.recovery={}", setting("RECOVERY").unwrap_or("on".into()));
        self.run(faults, &[&recovery]).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

/// It loses all since its last snapshot, or everything.
fn restart(redis: &Redis, random: &mut fastrand::Rng, empty: bool) {
    if empty {
        redis.tell(&format!("CONFIG SET dbfilename {}.rdb", random.u64(..)));
        redis.tell("CONFIG REWRITE");
    } else {
        redis.tell("SAVE");
        sleep_ms(random.u64(1000..3000));
    }
    redis.kill();
    redis.restart();
}

fn restartable(flavor: Flavor) -> Redis {
    Redis::with(flavor, "enable-protected-configs yes", &[])
}

#[test]
fn kafka_to_one_redis() {
    let world = World::of(&Arc::new(Kafka::start()), 6, restartable(Flavor::Redis7));
    let proxy = Proxy::to(world.redis.port);
    Storm {
        job: world.job_for(&format!("sink.port: {}", proxy.port)),
        expected: &world.expected,
        produce: &|| world.produce(12),
        primaries: &|| vec![&world.redis],
        outages: &[
            ("silent connection", &|_| proxy.silence_connections()),
            ("broker restart", &|_| {
                world.topic.kafka.kill();
                world.topic.kafka.restart();
            }),
        ],
        losses: &[
            ("empty restart", &|random| restart(&world.redis, random, true)),
            ("old snapshot", &|random| restart(&world.redis, random, false)),
        ],
        apart: &[],
    }
    .must_match();
}

#[test]
fn kafka_to_sentinel() {
    let (world, monitored) = (World::new(6), Monitored::start(Flavor::Redis8));
    Storm {
        job: world.job_for(&monitored.options()),
        expected: &world.expected,
        produce: &|| world.produce(12),
        primaries: &|| vec![monitored.pair().0],
        outages: &[],
        losses: &[
            ("failover to a lagging replica", &|_| monitored.lose_primary()),
            ("manual failover", &|_| monitored.fail_over_by_hand()),
        ],
        apart: &[],
    }
    .must_match();
}

#[test]
fn kafka_to_a_cluster() {
    let (world, cluster) = (World::new(6), Cluster::start(Flavor::Redis7, true));
    let reshard = |random: &mut fastrand::Rng| {
        let keys: Vec<String> = random.choice(cluster.primaries()).unwrap().ask("KEYS *");
        (0..4).for_each(|_| cluster.move_slot_of(random.choice(&keys).unwrap()));
    };
    let fail_over = |random: &mut fastrand::Rng| cluster.fail_over(random.usize(..3));
    Storm {
        job: world.job_for(&format!("sink.port: {}", cluster.nodes[0].port)),
        expected: &world.expected,
        produce: &|| world.produce(12),
        primaries: &|| cluster.primaries(),
        outages: &[],
        losses: &[("failover to a lagging replica", &fail_over)],
        apart: &[("resharding", &reshard)],
    }
    .must_match();
}

#[test]
fn a_stream_to_another_redis() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), restartable(Flavor::Valkey));
    Storm {
        job: stream.job_into(sink.port, ""),
        expected: &stream.expected,
        produce: &|| stream.add(12),
        primaries: &|| vec![&sink],
        outages: &[("source paused", &|random| stream.redis.tell(&format!("CLIENT PAUSE {}", random.u32(500..8000))))],
        losses: &[
            ("empty restart", &|random| restart(&sink, random, true)),
            ("old snapshot", &|random| restart(&sink, random, false)),
        ],
        apart: &[],
    }
    .must_match();
}
