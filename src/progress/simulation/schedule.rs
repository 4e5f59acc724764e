//! One seed's run, from empty servers to a job that has caught up.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::faults::Fault;
use super::job::{COUNTERS, Job, bucket_of};
use super::log::{Log, Record};
use super::operator::Rebuild;
use super::oracle::Oracle;
use super::process::{DRIVERS, Process};
use super::redis::Cluster;
use super::scenario::{KEYS, Safeguard, Scenario, Source};
use super::{kafka, stream};
use crate::coverage::{ALWAYS, HAS_GIVEN_UP_DETAIL};
use crate::progress::{Committed, Ending, Event, JobEvidence, Marker, Pace, Record as MarkerRecord};

const TICK: i64 = 250;
/// Of simulated time with faults.
const TICKS: u32 = 60;
/// Long enough for a measure, a checkpoint and a look at the topology.
const QUIET_TICKS: u32 = 10;
const TICKS_TO_CATCH_UP: u32 = 600;
const TICKS_TO_RENEW: u32 = 130;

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
    /// Every record that the source has ever had, and those of the job that shares a counter.
    pub produced: Vec<Record>,
    pub partner: Vec<Record>,
    pub is_shared: bool,
    /// Whether the producer gives the element its later name.
    pub is_renamed: bool,
    /// The job file, its earlier versions, the last one to enter the catalog, and the one that each process runs.
    pub job: Job,
    pub jobs: Vec<Job>,
    pub entered: Option<Job>,
    pub running: Vec<Option<Job>>,
    /// The counters and buckets of keys that have been deleted.
    pub deleted: BTreeSet<(u32, i64)>,
    is_traced: bool,
}

pub struct Schedule {
    pub world: World,
    /// The last is for a backfill.
    pub replicas: Vec<Option<Process>>,
    pub rebuild: Option<Rebuild>,
    /// What a question has read, whose keys it has yet to.
    asking: Option<JobEvidence>,
    pub has_bad_records: bool,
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
        HAS_GIVEN_UP_DETAIL.set(false);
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
            produced: Vec::new(),
            partner: Vec::new(),
            is_shared: false,
            is_renamed: false,
            job: Job::FIRST,
            jobs: Vec::new(),
            entered: None,
            running: vec![None; scenario.replicas + 1],
            deleted: BTreeSet::new(),
            is_traced,
            scenario,
        };
        let replicas = (0..=world.scenario.replicas).map(|_| None).collect();
        Self {
            world,
            replicas,
            rebuild: None,
            asking: None,
            has_bad_records: false,
            records: 0,
            completions: 0,
            moved: Vec::new(),
            is_rewritten: false,
        }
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
                log.records.push(Record {
                    id: 0,
                    key: 0,
                    arrival: self.world.now,
                    time: 100 * self.world.now,
                    kind: 1,
                    ..Record::default()
                });
            }
        }
        self.catch_up()?;
        let World { scenario, logs, redis, oracle, now, .. } = &self.world;
        if !scenario.is_edited {
            oracle.check(scenario, logs, redis, *now)?;
        }
        let has_doubt = redis.keys().any(|key| redis.guard(key, *now).is_some_and(|guard| guard.doubt.is_some()));
        if has_doubt && !self.is_rewritten && self.world.jobs.is_empty() {
            return Err("a total is in doubt, though neither the job nor a log has changed".into());
        }
        self.check_that_marks_clear()
    }

    /// People do what the notes advise. Then each bucket is complete unless the source has lost records as late as it.
    fn check_that_marks_clear(&mut self) -> Result<(), String> {
        if self.world.is_shared {
            self.world.run_partner();
        }
        if self.world.job.selection(COUNTERS - 1).is_some() {
            self.start_backfill(ALWAYS);
            self.catch_up()?;
        }
        let has_other_filters = |world: &World, counter| {
            world
                .jobs
                .iter()
                .any(|job| job.selection(counter).is_some_and(|own| Some(own) != world.job.selection(counter)))
        };
        let (world, mut unmendable) = (&mut self.world, BTreeSet::new());
        for counter in world.job.clone().counters() {
            for bucket in world.buckets() {
                let is_damaged =
                    world.deleted.contains(&(counter, bucket.start)) || world.is_in_doubt(counter, &bucket);
                if has_other_filters(world, counter) || is_damaged {
                    match world.read_for_rebuild(counter, bucket.clone()) {
                        Some(rebuild) => world.swap(rebuild),
                        None => _ = unmendable.insert((counter, bucket.start)),
                    }
                }
            }
        }
        if !world.jobs.is_empty() || world.is_shared || !world.deleted.is_empty() {
            self.catch_up()?;
        }
        self.wait_for_markers_to_be_renewed()?;
        let world = &self.world;
        let evidence = world.evidence().ok_or("there is no journal")?;
        let is_undamaged =
            |log: &Log| log.cuts.is_empty() && log.identity == 0 && log.records.iter().all(|one| !one.is_compacted);
        let deleted_up_to = |log: &Log| match log.records.get(log.first) {
            _ if log.first == 0 => i64::MIN,
            Some(oldest) => oldest.arrival + world.scenario.lead,
            None => world.now + world.scenario.lead,
        };
        let since = world.logs.iter().map(deleted_up_to).max().filter(|_| world.logs.iter().all(is_undamaged));
        let is_dated = since == Some(i64::MIN) || world.logs.iter().all(|log| log.first < log.end());
        let since = since.filter(|_| is_dated && !HAS_GIVEN_UP_DETAIL.get()).unwrap_or(i64::MAX);
        for counter in world.job.counters() {
            // While a counter is out of the job, its tallies are joined, and so a bad record marks other buckets too.
            let was_removed = world.jobs.iter().any(|job| job.selection(counter).is_none());
            if was_removed && world.produced.iter().any(|record| record.is_bad) {
                continue;
            }
            let asked = world.ask(&evidence, counter);
            for bucket in world.buckets().filter(|bucket| bucket.start > since) {
                // A bad record's time can't be read, so it may be charged to the bucket before its own.
                let is_unreadable = |one: &Record| {
                    bucket_of(one.time) == bucket && (one.is_bad || world.is_renamed)
                        || one.is_bad && bucket_of(one.time).start == bucket.end
                };
                let is_excused = unmendable.contains(&(counter, bucket.start))
                    || world.produced.iter().any(is_unreadable)
                    || world.job.has_expired(counter, &bucket, world.now)
                    || !world.scenario.is_plain() && bucket.end > evidence.as_of.unwrap_or(0);
                if let Some(why) = world.why_partial(&asked, &bucket).filter(|_| !is_excused) {
                    return Err(format!("counter {counter} stays partial for {bucket:?}: {why}"));
                }
            }
        }
        Ok(())
    }

    /// A replica that was thought dead may have written the last marker of a quiet partition.
    fn wait_for_markers_to_be_renewed(&mut self) -> Result<(), String> {
        let is_current = |evidence: JobEvidence| {
            let mut markers = (0..self.world.logs.len()).flat_map(|log| self.world.markers_of(log)).flatten();
            let knows_the_journal = |marker: Marker| match marker.record {
                MarkerRecord::Own(counted) => counted.journal == evidence.journal.version,
                MarkerRecord::Inherited { .. } => false,
            };
            evidence.pace == Pace::KeepsUp
                && evidence.inputs.iter().all(|input| input.gaps.is_empty())
                && markers.all(knows_the_journal)
        };
        let keeps_up = self.world.evidence().is_some_and(is_current);
        if keeps_up || self.world.scenario.mode.is_bounded() {
            return Ok(());
        }
        for _ in 0..TICKS_TO_RENEW {
            self.step()?;
            self.tick();
        }
        self.catch_up()
    }

    pub fn produce(&mut self, log: usize) {
        let world = &mut self.world;
        self.records += 1;
        world.now += 1;
        // Where idleness closes windows, what is late depends on the timing, so no record is.
        let is_punctual = world.scenario.windows.is_none_or(|rules| rules.idle_timeout.is_some());
        let delay = if is_punctual || world.random.bool() { 0 } else { world.random.i64(0..3000) };
        let mut record = Record {
            id: self.records,
            key: world.random.u16(..KEYS),
            arrival: world.now,
            kind: 1,
            ..Record::default()
        };
        record.time = world.now + world.scenario.lead - delay;
        if world.scenario.is_edited {
            // Some producers keep the old name, so records that a total leaves out lie among those that it counts.
            let is_renamed = world.is_renamed && (!world.scenario.has_totals || world.random.bool());
            (record.kind, record.is_renamed) = (world.random.u8(1..3), is_renamed);
            record.is_bad = self.has_bad_records && world.random.u8(..10) == 0;
        }
        world.produced.push(record);
        world.oracle.unnoticed.extend(world.oracle.rewritten.contains(&log).then_some(record.id));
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
            let (is_complete, is_backfill) = (outcome == Ok(Ending::Complete), member == self.world.scenario.replicas);
            let is_current = process.job == self.world.job;
            if is_complete && is_backfill {
                process.claim_backfill(&mut self.world);
            }
            self.kill(member);
            if is_complete && !is_backfill {
                self.completions += u32::from(is_current);
                self.check_completion()?;
            }
        }
        self.check_answers()
    }

    fn check_answers(&mut self) -> Result<(), String> {
        if let Some(id) = self.world.oracle.counted_twice {
            return Err(format!("a total has record {id} twice"));
        }
        if self.world.scenario.is_plain() {
            let evidence = self.world.check_answers(self.asking.as_ref())?;
            // Most questions are quick, and some take a second.
            if self.asking.is_none() || (self.world.now / TICK) % 4 == 0 {
                self.asking = evidence;
            }
        }
        Ok(())
    }

    fn check_completion(&self) -> Result<(), String> {
        let world = &self.world;
        for (seat, log) in world.kafka.seats.iter().zip(&world.logs) {
            if let (Committed::Ours(commit), true) =
                (&seat.committed, world.scenario.is_plain() && !world.scenario.is_edited && !self.is_rewritten)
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
                Some(process) => {
                    process.tick(Duration::from_millis(TICK as u64), &mut self.world);
                    // A rolling update.
                    if process.job != self.world.job
                        && member < self.world.scenario.replicas
                        && self.world.random.u8(..6) == 0
                    {
                        process.inbox.push_back(Event::Stop);
                    }
                }
                None if member < self.world.scenario.replicas && self.world.random.u8(..3) == 0 => {
                    self.world.trace(format_args!("{member} starts"));
                    self.world.members.push(member);
                    self.replicas[member] =
                        Some(Process::start(member, self.world.scenario.mode.clone(), &mut self.world));
                }
                None => {}
            }
        }
    }

    pub fn kill(&mut self, member: usize) {
        self.world.trace(format_args!("{member} is gone"));
        (self.replicas[member], self.world.running[member]) = (None, None);
        self.world.members.retain(|other| *other != member);
        self.world.kafka.expel(member);
        self.world.streams.expel(member);
    }

    /// Goes on with no new fault or record, until nothing is left to do.
    pub fn catch_up(&mut self) -> Result<(), String> {
        let (mut completions, mut quiet) = (self.completions, 0);
        for _ in 0..TICKS_TO_CATCH_UP {
            for _ in 0..3 {
                self.step()?;
            }
            self.tick();
            quiet = if self.is_at_rest() { quiet + 1 } else { 0 };
            if self.replicas[self.world.scenario.replicas].is_some() {
                (completions, quiet) = (self.completions, 0);
            }
            // The first may have fixed its end before the last record came.
            if quiet == QUIET_TICKS || self.completions >= completions + 2 {
                self.asking = None;
                self.world.oracle.note_rest();
                return self.check_answers();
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
            && self.replicas[..world.scenario.replicas]
                .iter()
                .all(|one| one.as_ref().is_some_and(|one| one.is_at_rest(world) && !is_stalled(one)))
    }
}
