//! Seeded faults under load, on each kind of Redis. `make chaos` runs many, and `make test` a few.
//!
//! A replay from the origin would hide all earlier damage. So the registers are compared before each loss as well as
//! after it, and some jobs meet outages alone, with recovery off. Questions are asked throughout, and each row that is
//! not marked must be right. Totals must be exact to the cent at each comparison, and never too high.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::support::*;

/// Two outages, a loss, and an outage during its repair.
const FAULTS_A_ROUND: usize = 4;
const CALLS_A_BURST: u64 = 50;
const STORMS: usize = 7;

type Fault<'f> = (&'static str, &'f dyn Fn(&mut fastrand::Rng));

struct Storm<'s> {
    job: Job,
    /// An option that puts the source 20 ms away.
    far_away: Option<String>,
    expected: &'s Expected,
    has_totals: bool,
    produce: &'s (dyn Fn() + Sync),
    /// Makes one key so busy that some of its elements are left out.
    burst: Option<&'s (dyn Fn() + Sync)>,
    primaries: &'s dyn Fn() -> Vec<&'s Redis>,
    /// Those that lose no acknowledged write.
    outages: &'s [Fault<'s>],
    /// Besides a flush. With none at all, the job runs with recovery off.
    losses: Option<&'s [Fault<'s>]>,
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn counters(has_totals: bool) -> String {
    let totals = if has_totals { Ledger::counters() } else { String::new() };
    format!(
        "--set=sink.counters=[{{key: k, element: e}}, {{name: {ASKED}, element: e, by: [k], exact: true}}, {totals}]"
    )
}

/// How many answers were of each kind.
#[derive(Debug, Default)]
struct Answers {
    complete: u64,
    marked: u64,
    failed: u64,
    complete_revenues: u64,
}

fn ask_until(is_over: &AtomicBool, job: &Job, expected: &Expected, has_totals: bool) -> Answers {
    let (mut answers, mut random) = (Answers::default(), fastrand::Rng::with_seed(1));
    while !is_over.load(Ordering::Relaxed) {
        sleep_ms(random.u64(..1000));
        if has_totals && random.bool() {
            let answer = expected.ledger.check_revenue(job, &[&counters(true)], *random.choice(&[5, 31]).unwrap());
            answers.complete_revenues += u64::from(answer.is_some_and(|answer| answer["complete"] == true));
            continue;
        }
        let keys = expected.some_keys(&mut random);
        let mut words = vec![counters(has_totals), ASKED.into(), "--by=k".into(), "--json".into()];
        words.extend(keys.iter().map(|key| format!("--where=k={key}")));
        let asked = job.command("count", &Vec::from_iter(words.iter().map(String::as_str)));
        if asked.code == Some(1) {
            answers.failed += 1;
            continue;
        }
        let answer = asked.rows().remove(0);
        let as_of = json::millis(&answer["as_of"]);
        let is_complete = answer["complete"] == true;
        for key in keys.iter().filter(|_| !answer["complete"].is_null()) {
            let row = json::items(&answer["rows"]).find(|row| row["k"] == **key);
            if row.map_or(is_complete, |row| row["partial"] == false) {
                let (count, right) =
                    (row.map_or(0, |row| row["count"].as_u64().unwrap()), expected.counts_as_of(key, as_of));
                assert!(right.contains(&count), "{key} should have {right:?} in {answer}");
            }
        }
        *if is_complete { &mut answers.complete } else { &mut answers.marked } += 1;
    }
    answers
}

impl Storm<'_> {
    fn must_match(&self) {
        let (is_over, job, expected, has_totals) = (AtomicBool::new(false), &self.job, self.expected, self.has_totals);
        let answers = std::thread::scope(|scope| {
            let asker = scope.spawn(|| ask_until(&is_over, job, expected, has_totals));
            let finish = Finish(&is_over);
            self.rage();
            drop(finish);
            asker.join().unwrap()
        });
        println!("{}: {answers:?}", std::thread::current().name().unwrap());
        assert!(answers.complete + answers.complete_revenues > 0 || self.losses.is_none(), "no answer was complete");
    }

    fn rage(&self) {
        let seed = setting("SEED").map_or(1, |seed| seed.parse().unwrap());
        let faults = setting("FAULTS").map_or(1, |all| all.parse::<usize>().unwrap().div_ceil(STORMS));
        let recovery = self.losses.map_or("off".into(), |_| setting("RECOVERY").unwrap_or("on".into()));
        let sets: Vec<_> = self
            .far_away
            .iter()
            .chain([&format!("sink.recovery={recovery}")])
            .map(|set| format!("--set={set}"))
            .chain([counters(self.has_totals)])
            .collect();
        let sets = &sets.iter().map(String::as_str).collect::<Vec<_>>();
        let mut random = fastrand::Rng::with_seed(seed);
        let ports = [(); 3].map(|()| free_port());
        let start =
            |port| self.job.start(&[&sets[..], &[format!("--set=http.listen=127.0.0.1:{port}").as_str()]].concat());
        let replicas = RefCell::new(ports.map(start));
        let (steady, burst, calls) = (self.produce, self.burst, AtomicU64::new(0));
        let expected = self.expected;
        let produce = &|| {
            match burst {
                Some(burst) if calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(CALLS_A_BURST) => burst(),
                _ => steady(),
            }
            expected.note_delivered(now_ms());
        };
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
        let outages = [&common[..3], self.outages].concat();
        let losses = self.losses.map_or(outages.clone(), |losses| [&common[3..], losses].concat());
        let logged = |text: &str| replicas.borrow().iter().map(|one| one.log().matches(text).count()).sum::<usize>();
        let (rounds, mut during_repairs) = (faults.div_ceil(FAULTS_A_ROUND), 0);
        (0..2).for_each(|_| (self.produce)());
        self.compare(&replicas.borrow()[..], "before any fault");
        if let Some(burst) = burst {
            eventually("elements are left out", || {
                burst();
                self.compare(&replicas.borrow()[..], "after a burst");
                ports.iter().flat_map(|port| http::metric(*port, &["pfpipe_elements_spared_total"])).sum::<f64>()
                    > 500.0
            });
        }
        for round in 0..rounds {
            let drawn = [&outages, &outages, &losses, &outages].map(|faults| *random.choice(faults).unwrap());
            let [first, second, loss, meanwhile] = drawn;
            let what = format!("SEED={seed}, round {round}, {:?}", drawn.map(|(name, _)| name));
            under_load(produce, || {
                for (_, inject) in [first, second] {
                    sleep_ms(random.u64(..2000));
                    inject(&mut random);
                }
            });
            self.compare(&replicas.borrow()[..], &format!("{what}, after the outages"));
            under_load(produce, || {
                sleep_ms(random.u64(..2000));
                let (begun, ended) = (logged("repairing about"), logged("the repair is done"));
                loss.1(&mut random);
                // Some losses take only what is not committed yet, and need no repair.
                let lost_at = Instant::now();
                while self.losses.is_some() && logged("repairing about") == begun && lost_at.elapsed().as_secs() < 4 {
                    sleep_ms(10);
                }
                during_repairs += usize::from(logged("repairing about") - begun > logged("the repair is done") - ended);
                meanwhile.1(&mut random);
            });
            self.compare(&replicas.borrow()[..], &format!("{what}, after the loss"));
            let exit = replicas.borrow_mut().iter_mut().find_map(Process::exit_status);
            assert_eq!(exit, None, "{what}: a replica has exited");
        }
        let storm = std::thread::current().name().unwrap().to_owned();
        println!("{storm}: {} faults, {during_repairs} of them during a repair", rounds * FAULTS_A_ROUND);
    }

    /// Waits for the registers and the totals to come right.
    fn compare(&self, replicas: &[Process], when: &str) {
        // Its course tells a job that is slow from one that is stuck.
        let (began, mut differing) = (Instant::now(), Vec::new());
        self.expected.note_delivered(now_ms());
        loop {
            let primaries = (self.primaries)();
            let keys = self.expected.differences(&primaries).len();
            let totals = if self.has_totals { self.expected.ledger.shortfalls(&primaries) } else { 0 };
            differing.push(keys + totals);
            if keys + totals == 0 {
                if began.elapsed() > Duration::from_secs(20) {
                    let storm = std::thread::current().name().unwrap().to_owned();
                    println!("{storm}: {when}: it took {:.0?}, with {differing:?} differing", began.elapsed());
                }
                return;
            }
            let logs = || replicas.iter().map(Process::log).collect::<Vec<_>>().join("\n");
            assert!(
                began.elapsed() < Duration::from_secs(90),
                "{when}: {keys} keys and {totals} totals differ, after {differing:?}\n{}",
                logs()
            );
            sleep_ms(1000);
        }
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

fn restart_broker(world: &World) {
    world.topic.kafka.kill();
    world.topic.kafka.restart();
}

fn far_away(world: &World) -> String {
    format!("source.properties.bootstrap.servers={}", world.topic.kafka.far_address())
}

#[test]
fn a_far_kafka_to_one_redis_with_a_ttl() {
    let world = World::of(&Arc::new(Kafka::start()), 6, restartable(Flavor::Redis7));
    let proxy = Proxy::to(world.redis.port);
    Storm {
        job: world.job_for(&format!("sink.port: {}\nsink.ttl: 1d", proxy.port)),
        far_away: Some(far_away(&world)),
        expected: &world.expected,
        has_totals: true,
        produce: &|| world.produce(12),
        burst: Some(&|| world.produce_burst()),
        primaries: &|| vec![&world.redis],
        outages: &[
            ("silent connection", &|_| proxy.silence_connections()),
            ("broker restart", &|_| restart_broker(&world)),
        ],
        losses: Some(&[
            ("empty restart", &|random| restart(&world.redis, random, true)),
            ("old snapshot", &|random| restart(&world.redis, random, false)),
        ]),
    }
    .must_match();
    assert!(world.redis.keys().iter().all(|key| world.redis.ask::<i64>(&format!("TTL {key}")) > 80_000));
}

/// Each result has its count in its element, so one from a part of a window shows.
#[test]
fn a_far_kafka_through_a_window() {
    const STEPS: &str = "
window: {size: 1s, time: 'TO_TIMESTAMP_LTZ(t, 0)', lateness: 0s, late: fail, idle-timeout: never}
pipeline:
  - countby: user
  - map: {k: \"DATE_FORMAT($window_start, 'ddHHmm')\", e: \"CONCAT(DATE_FORMAT($window_start, 's'), key, value)\"}";
    let (world, seconds) = (World::of(&Kafka::shared(), 6, restartable(Flavor::Redis8)), AtomicU64::new(0));
    let produce = || {
        let second = seconds.fetch_add(1, Ordering::Relaxed);
        for (partition, user) in (0..6).zip(["a", "b"].iter().cycle()) {
            let view = format!(r#"{{"t":{second},"user":"{user}"}}"#);
            world.topic.queue(world.topic.record(partition).payload(view.as_bytes()));
            if let Some(closed) = second.checked_sub(1) {
                let key = format!("{:02}{:02}{:02}", 1 + closed / 86_400, closed / 3600 % 24, closed / 60 % 60);
                world.expected.add(key, format!("{}{user}3", closed % 60));
            }
        }
        world.topic.flush();
        // The answers of a job with a window are as of the end of its last one.
        world.expected.note_delivered(second as i64 * 1000 - 1);
    };
    Storm {
        job: world.job(STEPS).with_variable("RUST_LOG", "info,pfpipe=debug"),
        far_away: Some(far_away(&world)),
        expected: &world.expected,
        has_totals: false,
        produce: &produce,
        burst: None,
        primaries: &|| vec![&world.redis],
        outages: &[],
        losses: Some(&[
            ("empty restart", &|random| restart(&world.redis, random, true)),
            ("old snapshot", &|random| restart(&world.redis, random, false)),
        ]),
    }
    .must_match();
}

#[test]
fn three_brokers_to_sentinel() {
    let (kafka, monitored) = (Arc::new(Kafka::start()), Monitored::start(Flavor::Redis8));
    let brokers = [2, 3].map(|id| kafka.add_broker(id));
    let world = World { topic: Topic::on_three_brokers(&kafka), redis: Redis::start(), expected: Expected::default() };
    // The first broker is also the controller, without which no other leader is chosen.
    let lose_a_broker = |random: &mut fastrand::Rng| {
        let broker = random.choice(&brokers).unwrap();
        broker.kill();
        sleep_ms(random.u64(..12_000));
        broker.restart();
    };
    Storm {
        job: world.job_for(&monitored.options()),
        far_away: None,
        expected: &world.expected,
        has_totals: true,
        produce: &|| world.produce(12),
        burst: Some(&|| world.produce_burst()),
        primaries: &|| vec![monitored.pair().0],
        outages: &[("broker away", &lose_a_broker)],
        losses: Some(&[
            ("failover to a lagging replica", &|_| monitored.lose_primary()),
            ("manual failover", &|_| monitored.fail_over_by_hand()),
        ]),
    }
    .must_match();
}

#[test]
fn kafka_to_a_cluster() {
    let (world, cluster) = (World::new(6), Cluster::start(Flavor::Redis7, true));
    let reshard = |random: &mut fastrand::Rng| {
        let keys: Vec<String> = random.choice(cluster.primaries()).unwrap().ask("KEYS *");
        (0..4).filter_map(|_| random.choice(&keys)).for_each(|key| cluster.move_slot_of(key));
    };
    Storm {
        job: world.job_for(&format!("sink.port: {}", cluster.nodes[0].port)),
        far_away: None,
        expected: &world.expected,
        has_totals: true,
        produce: &|| world.produce(12),
        burst: Some(&|| world.produce_burst()),
        primaries: &|| cluster.primaries(),
        outages: &[("resharding", &reshard)],
        losses: Some(&[("failover to a lagging replica", &|random| cluster.fail_over(random.usize(..3)))]),
    }
    .must_match();
}

/// Each replica leases one stream, and a lease runs out under a SIGSTOP of more than two seconds.
#[test]
fn far_streams_to_another_redis() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), restartable(Flavor::Valkey));
    let far = Relay::to(stream.redis.port, Duration::from_millis(20));
    Storm {
        job: stream.job_on_each(sink.port),
        far_away: Some(format!("source.port={}", far.port)),
        expected: &stream.expected,
        has_totals: true,
        produce: &|| stream.add_to_each(4),
        burst: Some(&|| stream.add_burst()),
        primaries: &|| vec![&sink],
        outages: &[("source paused", &|random| stream.redis.tell(&format!("CLIENT PAUSE {}", random.u32(500..8000))))],
        losses: Some(&[
            ("empty restart", &|random| restart(&sink, random, true)),
            ("old snapshot", &|random| restart(&sink, random, false)),
        ]),
    }
    .must_match();
}

#[test]
fn kafka_with_recovery_off_meets_outages_alone() {
    let world = World::new(6);
    Storm {
        job: world.job(""),
        far_away: None,
        expected: &world.expected,
        has_totals: true,
        produce: &|| world.produce(12),
        burst: Some(&|| world.produce_burst()),
        primaries: &|| vec![&world.redis],
        outages: &[("sockets cut", &|_| world.redis.tell("CLIENT KILL TYPE normal"))],
        losses: None,
    }
    .must_match();
}

#[test]
fn streams_with_recovery_off_meet_outages_alone() {
    let (stream, sink) = (Stream::new(Flavor::Redis8), Redis::start());
    Storm {
        job: stream.job_on_each(sink.port),
        far_away: None,
        expected: &stream.expected,
        has_totals: true,
        produce: &|| stream.add_to_each(4),
        burst: Some(&|| stream.add_burst()),
        primaries: &|| vec![&sink],
        outages: &[
            ("sockets cut", &|_| sink.tell("CLIENT KILL TYPE normal")),
            ("source paused", &|random| stream.redis.tell(&format!("CLIENT PAUSE {}", random.u32(500..8000)))),
        ],
        losses: None,
    }
    .must_match();
}
