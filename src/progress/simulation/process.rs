//! One replica: the real machine, and drivers that carry out its actions a step at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::job::Job;
use super::pass::{Delivered, Pass, TooOld};
use super::redis::Link;
use super::scenario::{Safeguard, Source, log_of};
use super::schedule::World;
use super::stream::Lessee;
use super::totals::Tidying;
use crate::clients::slots::Slots;
use crate::coverage::{ALWAYS, Amount, Holds, Journal};
use crate::progress::{
    Action, BatchId, Checkpoint, Claim, ClaimRequest, Commit, Committed, Ending, Event, Extent, Listing, Lives, Notice,
    Now, Offset, Partition, PassId, Progress, Record, RunMode, TicketId,
};
use crate::runtime::error::{Error, Result};

/// How long a link goes without asking for the topology.
const TOPOLOGY_REFRESH: i64 = 1500;
const SLOWEST_BATCH: i64 = 2500;

#[derive(Clone, Copy)]
pub enum Driver {
    Source,
    Links,
    Reader,
    Sink,
}

pub const DRIVERS: [Driver; 4] = [Driver::Source, Driver::Links, Driver::Reader, Driver::Sink];

pub struct Process {
    member: usize,
    pub job: Job,
    mode: RunMode,
    /// The journal as it was last read, and its version before the run wrote anything.
    journal: Option<Journal>,
    first_version: Option<i64>,
    kept_up_at: i64,
    progress: Progress,
    elapsed: Duration,
    pub inbox: VecDeque<Event>,
    /// What the group has decided, and the source has yet to hear.
    pub news: Vec<Event>,
    to_source: VecDeque<Action>,
    to_redis: VecDeque<Action>,
    pub link: Option<Link>,
    /// Since it made that link.
    pub has_missed_a_loss: bool,
    /// Of the checkpoint under way: the event that will answer it, and the shards that have had it.
    checkpoint: Option<(Event, usize)>,
    passes: BTreeMap<PassId, Pass>,
    lives: Lives,
    lessee: Lessee,
    tidying: Tidying,
    /// Of streams: the commits whose leases have been checked, and that are yet to be written.
    checked: Option<Vec<(Partition, Commit)>>,
    batches: u64,
    /// For each driver.
    pub stalled_until: [i64; 4],
    pub frozen_until: i64,
    pub outcome: Option<Result<Ending>>,
}

impl Process {
    pub fn start(member: usize, mode: RunMode, world: &mut World) -> Self {
        world.running[member] = Some(world.job);
        let first = match world.scenario.source {
            _ if !mode.commits() => {
                Some(Event::Assigned((0..world.logs.len()).map(|log| world.scenario.partition(log)).collect()))
            }
            Source::Kafka => {
                let assigned = world.kafka.rebalance(&world.scenario, &world.members, member).pop();
                Some(assigned.unwrap_or(Event::Assigned(Vec::new())))
            }
            Source::Streams => None,
        };
        let now = Now { elapsed: Duration::ZERO, wall: world.now };
        Self {
            member,
            job: world.job,
            journal: None,
            first_version: None,
            kept_up_at: world.now,
            mode: mode.clone(),
            progress: Progress::new(world.scenario.rules(&world.job, mode), now, world.random.u64(..)),
            elapsed: Duration::ZERO,
            inbox: VecDeque::new(),
            news: Vec::from_iter(first),
            has_missed_a_loss: false,
            to_source: VecDeque::new(),
            to_redis: VecDeque::new(),
            link: None,
            checkpoint: None,
            passes: BTreeMap::new(),
            lives: Lives::default(),
            lessee: Lessee::default(),
            tidying: Tidying::Idle,
            checked: None,
            frozen_until: 0,
            batches: 0,
            stalled_until: [0; 4],
            outcome: None,
        }
    }

    pub fn tick(&mut self, time: Duration, world: &mut World) {
        self.elapsed += time;
        self.inbox.push_back(Event::Tick);
        if let Some(link) = self.link.as_mut().filter(|link| world.now - link.refreshed_at > TOPOLOGY_REFRESH) {
            link.refresh(&world.redis, world.now);
        }
    }

    pub fn is_at_rest(&self, world: &World) -> bool {
        self.link.as_ref().is_some_and(|link| link.is_sound(&world.redis))
            && self.job == world.job
            && self.journal == world.read_journal()
            && self.news.is_empty()
            && self.checked.is_none()
            && self.progress.goal.is_running()
            && self.progress.partitions.are_all_staying()
            && self
                .progress
                .partitions
                .actives()
                .all(|one| one.all_gaps().next().is_none() && one.checkpointed().is_some())
            && self.passes.values().all(|pass| pass.tickets.is_empty() && pass.in_work.is_empty())
    }

    pub fn hear(&mut self, world: &mut World) {
        let Some(event) = self.inbox.pop_front() else { return };
        world.trace(format_args!("{} hears {event:?}", self.member));
        for action in self.progress.on(event, Now { elapsed: self.elapsed, wall: world.now }) {
            world.trace(format_args!("{} does {action:?}", self.member));
            self.carry_out(action, world);
        }
    }

    pub fn drive(&mut self, driver: Driver, world: &mut World) {
        if let Some(link) = &mut self.link {
            if !world.has(Safeguard::NoReconnect) {
                link.follow_restarts(&world.redis);
            }
            if !world.has(Safeguard::Watch) {
                link.overlook_reloads(&world.redis);
            }
        }
        match driver {
            _ if self.stalled_until[driver as usize] > world.now => {}
            Driver::Source => self.drive_source(world),
            Driver::Links => self.drive_links(world),
            Driver::Reader => self.read(world),
            Driver::Sink => self.write(world),
        }
    }

    fn carry_out(&mut self, action: Action, world: &mut World) {
        match action {
            Action::Claim(_) | Action::Measure(_) | Action::List { .. } | Action::Commit(_) | Action::Release(_) => {
                self.to_source.push_back(action);
            }
            Action::EndInput { .. } if !world.has(Safeguard::EndedInputs) => {}
            Action::Connect
            | Action::Survey(_)
            | Action::Checkpoint(_)
            | Action::Forget(_)
            | Action::EndInput { .. }
            | Action::Recall { .. } => self.to_redis.push_back(action),
            Action::OpenPass { pass, purpose } => {
                let times = if let RunMode::Backfill(times) = &self.mode { times.clone() } else { ALWAYS };
                self.passes.insert(pass, Pass::new(purpose, self.job, times, &mut self.lives));
            }
            Action::ClosePass(pass) => _ = self.passes.remove(&pass).expect("an open pass"),
            Action::StartReads { pass, reads } => {
                for read in reads {
                    self.pass(pass).start(read, world);
                }
            }
            Action::StopRead { pass, read } => {
                _ = self.pass(pass).cursors.entry(read).and_modify(|it| it.is_stopped = true)
            }
            Action::PauseRead { pass, read, is_paused } => {
                self.pass(pass).cursors.entry(read).and_modify(|cursor| cursor.is_paused = is_paused);
            }
            Action::Deliver { pass, ticket, mut delivery } => {
                if !world.has(Safeguard::EveryBatch) && self.progress.partitions.actives().next().is_none() {
                    delivery.messages = 0..0;
                }
                match self.passes.get_mut(&pass).expect("an open pass").deliver(&delivery, &mut self.lives, world) {
                    Ok(writes) => self.send(pass, ticket, writes, world),
                    Err(TooOld) => self.inbox.push_back(Event::TooOld { pass }),
                }
            }
            Action::CloseWindow { pass, ticket, window, results } => {
                let writes = self.pass(pass).close(window.expect("a window"), results);
                self.send(pass, ticket, writes, world);
            }
            Action::DropBatch { pass, batch } => _ = self.pass(pass).batches.remove(&batch).expect("a kept batch"),
            Action::Report(Notice::RecordsLost { partition, .. } | Notice::Rewritten { partition, .. }) => {
                world.oracle.note_report(log_of(&partition))
            }
            Action::DropLives => self.lives = Lives::default(),
            Action::Flush(_) | Action::DistrustIndex | Action::Report(_) => {}
            Action::Exit(outcome) => self.outcome = Some(outcome),
        }
    }

    fn pass(&mut self, pass: PassId) -> &mut Pass {
        self.passes.get_mut(&pass).expect("an open pass")
    }

    fn send(&mut self, pass: PassId, ticket: TicketId, delivered: Delivered, world: &mut World) {
        world.oracle.note_writes(&delivered.writes);
        if !world.has(Safeguard::AcknowledgeAfterWrite) {
            self.inbox.push_back(Event::Acknowledged { pass, ticket, summaries: delivered.summaries.clone() });
        }
        self.pass(pass).tickets.push((ticket, delivered));
    }

    fn read(&mut self, world: &mut World) {
        for (id, pass) in self.passes.iter_mut().filter(|(_, pass)| pass.tickets.len() < 6) {
            self.batches += 1;
            if let Some(batch) = pass.read(BatchId(self.batches), world) {
                let delay = if world.scenario.has_slow_workers { world.random.i64(0..SLOWEST_BATCH) } else { 0 };
                pass.in_work.push_back((world.now + delay, batch));
            }
            while let Some((_, batch)) = pass.in_work.pop_front_if(|(done_at, _)| *done_at <= world.now) {
                self.inbox.push_back(Event::Read { pass: *id, batch });
            }
        }
    }

    /// Tickets are answered in any order, and one may be half written.
    fn write(&mut self, world: &mut World) {
        let Some(link) = &mut self.link else { return };
        for (id, pass) in self.passes.iter_mut().filter(|(_, pass)| !pass.tickets.is_empty()) {
            let place = world.random.usize(..pass.tickets.len());
            let writes = &mut pass.tickets[place].1.writes;
            for _ in 0..world.random.usize(1..6) {
                let Some(write) = writes.last().copied() else { break };
                let Some(was_deleted) = link.write(&mut world.redis, write, world.now) else { break };
                writes.pop();
                world.oracle.unannounced.extend(self.has_missed_a_loss.then_some(write.element));
                if was_deleted {
                    world.note_lost(write.key);
                }
            }
            let Delivered { writes, additions, .. } = &mut pass.tickets[place].1;
            if !additions.is_empty() {
                pass.totals.write(additions, link, self.has_missed_a_loss, world);
            }
            if !writes.is_empty() || !additions.is_empty() {
                continue;
            }
            let first = if world.has(Safeguard::LedgerOrder) { place } else { 0 };
            for (ticket, Delivered { summaries, .. }) in pass.tickets.drain(first..=place) {
                let event = Event::Acknowledged { pass: *id, ticket, summaries };
                self.inbox.extend(world.has(Safeguard::AcknowledgeAfterWrite).then_some(event));
            }
        }
    }

    fn drive_links(&mut self, world: &mut World) {
        let is_sound = self.link.as_ref().is_some_and(|link| link.is_sound(&world.redis));
        if is_sound && self.mode.commits() && world.now - self.kept_up_at >= 1000 {
            self.kept_up_at = world.now;
            let journal = world.keep_up(&self.job);
            self.tell(journal, world);
        }
        if let Some(link) = self.link.as_mut().filter(|_| world.scenario.has_totals && self.mode.commits()) {
            self.tidying.go_on(&self.job, link, world);
        }
        let Some(action) = self.to_redis.pop_front() else { return };
        let answer = match (&action, &mut self.link) {
            (Action::Connect, link) => {
                *link = world.redis.connect(world.now);
                let Some(link) = link else { return self.to_redis.push_front(action) };
                (self.has_missed_a_loss, self.tidying) = (false, Tidying::Idle);
                let connected = Event::Connected(link.watches());
                let journal = world.enter(&self.job, !self.mode.commits(), self.journal.as_ref());
                self.first_version.get_or_insert(journal.version);
                if self.mode.commits() {
                    world.entered = Some(self.job);
                }
                self.tell(journal, world);
                Some(connected)
            }
            (Action::EndInput { .. } | Action::Recall { .. }, Some(link)) if !is_sound => {
                link.is_broken = true;
                None
            }
            (Action::EndInput { ended, .. }, _) => {
                let journal = world.change_journal(|journal| journal.end_unless_known(ended.clone()));
                return self.tell(journal, world);
            }
            (Action::Recall { others, .. }, _) => {
                let shared = world.shared_counters();
                let journal = world.change_journal(|journal| journal.recall(others, &shared));
                return self.tell(journal, world);
            }
            (Action::Survey(keys), Some(link)) => {
                keys.iter().map(|key| link.marker(&mut world.redis, key)).collect::<Option<_>>().map(Event::Surveyed)
            }
            (Action::Forget(keys), Some(link)) => {
                return keys.iter().for_each(|key| link.forget(&mut world.redis, key));
            }
            (Action::Checkpoint(checkpoint), Some(_)) => match self.mark_next_shard(checkpoint, world) {
                Some(true) => self.checkpoint.take().map(|(answer, _)| answer),
                Some(false) => return self.to_redis.push_front(action),
                None => None,
            },
            _ => panic!("nothing is asked of Redis before there is a link"),
        };
        self.checkpoint = None;
        self.inbox.push_back(answer.unwrap_or_else(|| Event::Disconnected(Error::outage("the link broke"))));
    }

    fn tell(&mut self, journal: Journal, world: &mut World) {
        if self.mode.commits() && self.job == world.job {
            world.entered = Some(self.job);
        }
        if self.journal.as_ref() != Some(&journal) {
            self.inbox.push_back(Event::Journal { sink: 0, journal: Arc::new(journal.clone()) });
            self.journal = Some(journal);
        }
    }

    /// A backfill has ended well.
    pub fn claim_backfill(&mut self, world: &mut World) {
        if self.link.as_ref().is_some_and(|link| link.is_sound(&world.redis)) {
            let inputs =
                self.progress.written(0).into_iter().map(|one| (one.partition.to_string(), (one.log, one.counted)));
            world.change_journal(|journal| journal.add_backfill(inputs.collect(), self.first_version.unwrap_or(0), 1));
        }
    }

    /// True once all have had it.
    fn mark_next_shard(&mut self, checkpoint: &Checkpoint, world: &mut World) -> Option<bool> {
        let link = self.link.as_mut()?;
        let (_, shard) = self.checkpoint.get_or_insert_with(|| {
            if checkpoint.is_last && self.mode.commits() {
                world.oracle.note_last_check_begins(&world.redis, world.now);
            }
            (Event::Checkpointed(link.watches()), 0)
        });
        let mut markers = checkpoint.markers.clone();
        let is_first = self.progress.partitions.actives().any(|active| active.checkpointed().is_none());
        markers.retain(|_| !is_first || world.has(Safeguard::Announcement));
        for (_, marker) in &mut markers {
            let Record::Own(counted) = &mut marker.record else { unreachable!("it is written by this release") };
            match world.without {
                Some(Safeguard::GapsInMarkers) => {
                    marker
                        .gaps
                        .drain(..)
                        .for_each(|gap| counted.hold(&gap.offsets(), &Holds::of(self.job.series(), Amount::All)));
                }
                Some(Safeguard::RecordInMarkers) => {
                    counted.hold(&(0..marker.end.offset), &Holds::of(self.job.series(), Amount::All))
                }
                Some(Safeguard::UnrecordedWrites) => counted.writing = Holds::default(),
                Some(Safeguard::SlotsInMarkers) => marker.slots = Slots::all(),
                Some(Safeguard::OriginInMarkers) => marker.origin = Some(marker.end.offset),
                _ => {}
            }
        }
        link.mark(&mut world.redis, *shard, &markers)?;
        *shard += 1;
        let is_done = *shard == link.shard_count();
        if is_done && checkpoint.is_last && world.has(Safeguard::LastCheck) {
            link.refresh(&world.redis, world.now);
        }
        if is_done && checkpoint.is_last && !link.is_broken && self.mode.commits() {
            world.oracle.note_last_check_ends();
        }
        (!link.is_broken).then_some(is_done)
    }

    fn drive_source(&mut self, world: &mut World) {
        if let Some(commits) = self.checked.take() {
            let accepted = commits.iter().map(|(partition, _)| partition.clone()).collect();
            commits.into_iter().for_each(|(partition, commit)| self.lessee.commit(&partition, commit, world));
            return self.inbox.push_back(Event::Committed { accepted, refusal: None });
        }
        let answer = match self.to_source.pop_front() {
            None => return self.poll(world),
            Some(Action::Claim(requests)) => {
                let claim = |request: &ClaimRequest| Some((request.partition.clone(), self.claim(request, world)?));
                Event::Claimed(requests.iter().filter_map(claim).collect())
            }
            Some(Action::Measure(partitions)) => {
                let extent = |partition: Partition| self.measure(&partition, world).map(|extent| (partition, extent));
                Event::Measured(partitions.into_iter().filter_map(extent).collect())
            }
            Some(Action::List { young_since }) => {
                let listing = |(number, log): (usize, &super::log::Log)| {
                    let (first, young, end) =
                        (log.position(log.first), log.first_since(young_since), log.end() as Offset);
                    (log.away_until <= world.now).then(|| Listing {
                        partition: world.scenario.partition(number),
                        first,
                        young,
                        end,
                    })
                };
                Event::Listed(world.logs.iter().enumerate().map(listing).collect())
            }
            Some(Action::Commit(mut commits)) => {
                commits.retain_mut(|(partition, commit)| self.may_commit(partition, commit, world));
                if world.scenario.source == Source::Streams {
                    self.checked = Some(commits);
                    return;
                }
                commits.retain(|(partition, commit)| world.kafka.commit(self.member, partition, commit.clone()));
                Event::Committed {
                    accepted: commits.into_iter().map(|(partition, _)| partition).collect(),
                    refusal: None,
                }
            }
            Some(Action::Release(partitions)) => {
                for partition in &partitions {
                    match world.scenario.source {
                        Source::Kafka => world.kafka.release(self.member, partition),
                        Source::Streams => self.lessee.release(self.member, partition, world),
                    }
                }
                return;
            }
            Some(other) => panic!("{other:?} is not for the source"),
        };
        self.inbox.push_back(answer);
    }

    fn poll(&mut self, world: &mut World) {
        self.inbox.extend(self.news.drain(..));
        self.inbox.extend(match world.scenario.source {
            _ if !self.mode.commits() => Vec::new(),
            Source::Kafka => world.kafka.rebalance(&world.scenario, &world.members, self.member),
            Source::Streams => self.lessee.poll(self.member, world),
        });
    }

    fn claim(&mut self, request: &ClaimRequest, world: &mut World) -> Option<Claim> {
        let log = Some(&world.logs[log_of(&request.partition)]).filter(|log| log.away_until <= world.now)?;
        let mut claim = match (world.scenario.source, &self.mode) {
            (_, RunMode::Backfill(times)) => Claim {
                committed: Committed::Nothing,
                startup: log.position(log.first_since(times.start) as usize),
                marker: None,
                ..world.kafka.claim(request, log, true)
            },
            (Source::Kafka, _) => world.kafka.claim(request, log, world.scenario.mode.is_bounded()),
            (Source::Streams, _) => self.lessee.claim(self.member, &request.partition, world)?,
        };
        claim.extent.log = claim.extent.log.filter(|_| world.has(Safeguard::LogIdentity));
        claim.is_compacted &= world.scenario.sees_cleanup_policy && world.has(Safeguard::CleanupPolicy);
        Some(claim)
    }

    fn measure(&mut self, partition: &Partition, world: &mut World) -> Option<Extent> {
        if world.scenario.source == Source::Streams
            && self.mode.commits()
            && !self.lessee.check(self.member, partition, world)
        {
            return None;
        }
        let extent = Some(&world.logs[log_of(partition)]).filter(|log| log.away_until <= world.now)?.extent();
        Some(Extent { log: extent.log.filter(|_| world.has(Safeguard::LogIdentity)), ..extent })
    }

    fn may_commit(&mut self, partition: &Partition, commit: &mut Commit, world: &mut World) -> bool {
        match world.without {
            Some(Safeguard::Markers) => commit.markers.clear(),
            Some(Safeguard::OthersInCommit) => commit.past.others.clear(),
            Some(Safeguard::WindowRestart) => commit.position.offset = commit.position.fresh(),
            _ => {}
        }
        world.commits_refused_until <= world.now
            && (world.scenario.source == Source::Kafka || self.lessee.check(self.member, partition, world))
    }
}
