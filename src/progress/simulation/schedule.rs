//! One seed's run, from empty servers to a job that has caught up.

use std::fmt;
use std::time::Duration;

use super::faults::Fault;
use super::log::{Log, Record};
use super::oracle::Oracle;
use super::process::{DRIVERS, Process};
use super::redis::Cluster;
use super::scenario::{KEYS, Safeguard, Scenario, Source};
use super::{kafka, stream};
use crate::progress::{Committed, Ending};

const TICK: i64 = 250;
/// Of simulated time with faults.
const TICKS: u32 = 60;
/// Long enough for a measure, a checkpoint and a look at the topology.
const QUIET_TICKS: u32 = 10;
const TICKS_TO_CATCH_UP: u32 = 600;

/// All but the replicas.
pub struct World {
    pub scenario: Scenario,
    pub without: Option<Safeguard>,
    pub random: fastrand::Rng,
    pub now: i64,
    pub logs: Vec<Log>,
    pub kafka: kafka::Group,
    pub streams: stream::Streams,
    /// The replicas that run.
    pub members: Vec<usize>,
    pub commits_refused_until: i64,
    pub redis: Cluster,
    pub oracle: Oracle,
    is_traced: bool,
}

pub struct Schedule {
    pub world: World,
    pub replicas: Vec<Option<Process>>,
    records: u64,
    /// Bounded runs that have ended well.
    completions: u32,
    /// The slots that have been moved.
    pub moved: Vec<u16>,
    /// Whether any log has been cut or made again.
    pub is_rewritten: bool,
}

impl World {
    pub fn has(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }

    pub fn trace(&self, line: fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{} {line}", self.now);
        }
    }
}

impl Schedule {
    pub fn new(seed: u64, without: Option<Safeguard>, is_traced: bool) -> Self {
        let scenario = Scenario::of(seed);
        let log = |_| Log { is_stream: scenario.source == Source::Streams, ..Log::default() };
        let world = World {
            without,
            random: fastrand::Rng::with_seed(seed),
            now: 1_000_000,
            logs: (0..scenario.partitions).map(log).collect(),
            kafka: kafka::Group::new(scenario.partitions),
            streams: stream::Streams::new(scenario.partitions),
            members: Vec::new(),
            commits_refused_until: 0,
            redis: Cluster::new(scenario.primaries),
            oracle: Oracle::default(),
            is_traced,
            scenario,
        };
        let replicas = (0..world.scenario.replicas).map(|_| None).collect();
        Self { world, replicas, records: 0, completions: 0, moved: Vec::new(), is_rewritten: false }
    }

    pub fn run(mut self) -> Result<(), String> {
        // A few kinds of fault in each schedule meet each other far more often than all of them would.
        let faults = self.choose_faults();
        self.run_with(&faults).map_err(|failure| format!("{failure}; {faults:?}; {:?}", self.world.scenario))
    }

    fn run_with(&mut self, faults: &[Fault]) -> Result<(), String> {
        let rarity = self.world.random.u32(4..40);
        for _ in 0..TICKS {
            for _ in 0..self.world.random.u32(1..5) {
                if self.world.random.u8(..3) == 0 {
                    let log = self.world.random.usize(..self.world.logs.len());
                    self.produce(log);
                }
                if self.world.random.u32(..rarity) == 0 {
                    let fault = faults[self.world.random.usize(..faults.len())];
                    self.strike(fault)?;
                }
                self.step()?;
            }
            self.tick();
        }
        if self.world.scenario.windows.is_some() {
            for log in &mut self.world.logs {
                log.records.push(Record { id: 0, key: 0, arrival: self.world.now, time: 100 * self.world.now });
            }
        }
        self.catch_up()?;
        let World { scenario, logs, redis, oracle, now, .. } = &self.world;
        oracle.check(scenario, logs, redis, *now)
    }

    pub fn produce(&mut self, log: usize) {
        let world = &mut self.world;
        self.records += 1;
        world.now += 1;
        // Where idleness closes windows, what is late depends on the timing, so no record is.
        let is_punctual = world.scenario.windows.is_none_or(|rules| rules.idle_timeout.is_some());
        let delay = if is_punctual || world.random.bool() { 0 } else { world.random.i64(0..3000) };
        let record =
            Record { id: self.records, key: world.random.u16(..KEYS), arrival: world.now, time: world.now - delay };
        world.trace(format_args!("log {log} gets {record:?} at {}", world.logs[log].end()));
        world.logs[log].records.push(record);
    }

    fn step(&mut self) -> Result<(), String> {
        for member in 0..self.replicas.len() {
            let Some(process) = self.replicas[member].as_mut().filter(|one| one.frozen_until <= self.world.now) else {
                continue;
            };
            for driver in DRIVERS {
                if self.world.random.u8(..4) > 0 {
                    process.drive(driver, &mut self.world);
                }
                while !process.inbox.is_empty() && self.world.random.u8(..4) > 0 {
                    process.hear(&mut self.world);
                }
            }
            let Some(outcome) = process.outcome.take() else { continue };
            self.kill(member);
            if outcome == Ok(Ending::Complete) {
                self.completions += 1;
                self.check_completion()?;
            }
        }
        Ok(())
    }

    fn check_completion(&self) -> Result<(), String> {
        let world = &self.world;
        for (seat, log) in world.kafka.seats.iter().zip(&world.logs) {
            if let (Committed::Ours(commit), true) = (&seat.committed, world.scenario.is_plain() && !self.is_rewritten)
            {
                world.oracle.check_completion(log, commit.position.offset as usize)?;
            }
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.world.now += TICK;
        for member in 0..self.replicas.len() {
            match &mut self.replicas[member] {
                Some(process) => process.tick(Duration::from_millis(TICK as u64), &mut self.world),
                None if self.world.random.u8(..3) == 0 => {
                    self.world.trace(format_args!("{member} starts"));
                    self.world.members.push(member);
                    self.replicas[member] = Some(Process::start(member, &mut self.world));
                }
                None => {}
            }
        }
    }

    pub fn kill(&mut self, member: usize) {
        self.world.trace(format_args!("{member} is gone"));
        self.replicas[member] = None;
        self.world.members.retain(|other| *other != member);
        self.world.kafka.expel(member);
        self.world.streams.expel(member);
    }

    /// Goes on with no new fault or record, until nothing is left to do.
    pub fn catch_up(&mut self) -> Result<(), String> {
        let (completions, mut quiet) = (self.completions, 0);
        for _ in 0..TICKS_TO_CATCH_UP {
            for _ in 0..3 {
                self.step()?;
            }
            self.tick();
            quiet = if self.is_at_rest() { quiet + 1 } else { 0 };
            // The first may have fixed its end before the last record came.
            if quiet == QUIET_TICKS || self.completions >= completions + 2 {
                return Ok(());
            }
        }
        Err("the job never catches up".into())
    }

    fn is_at_rest(&self) -> bool {
        let world = &self.world;
        let has_committed = match world.scenario.source {
            Source::Kafka => world.kafka.has_committed(&world.logs),
            Source::Streams => world.streams.has_committed(&world.logs),
        };
        let is_stalled = |process: &Process| {
            process.stalled_until.iter().chain([&process.frozen_until]).any(|until| *until > world.now)
        };
        !world.scenario.mode.is_bounded()
            && has_committed
            && world.logs.iter().all(|log| log.away_until <= world.now)
            && self.replicas.iter().all(|one| one.as_ref().is_some_and(|one| one.is_at_rest(world) && !is_stalled(one)))
    }
}
