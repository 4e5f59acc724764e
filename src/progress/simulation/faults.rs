//! What can go wrong in a schedule.

use super::redis::Data;
use super::scenario::{Source, TTL};
use super::schedule::Schedule;
use crate::progress::{Commit, Committed, Event, Offset, Position};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Crash,
    Stop,
    /// One driver of one replica does nothing for a while.
    Stall,
    /// A whole replica does nothing for a while, and its leases run out.
    Freeze,
    Rebalance,
    /// The group gives a replica's work to others, and it hears of that only later.
    Expulsion,
    LogAway,
    CommitsRefused,
    SocketCut,
    Restart,
    Reload,
    Failover,
    Reshard,
    Save,
    Retention,
    Truncation,
    TopicRemade,
    OffsetsExpire,
    GroupMovedBack,
    /// More than half of the `ttl` goes by.
    Leap,
    AddOrRemoveCounter,
    ChangeFilter,
    ChangeTtl,
    Rename,
    RollBack,
    Backfill,
    KillBackfill,
    Rebuild,
    DeleteKey,
    Compaction,
    BadRecords,
    /// The job that shares a counter has a run.
    Partner,
}

impl Schedule {
    pub fn choose_faults(&mut self) -> Vec<Fault> {
        use Fault::*;
        let world = &mut self.world;
        let mut faults = vec![Crash, Stop, Stall, Freeze, Rebalance, Expulsion, LogAway, CommitsRefused, SocketCut];
        faults.extend([Restart, Reload, Failover, Reshard]);
        if world.scenario.is_plain() {
            faults.push(Retention);
        }
        if world.scenario.is_plain() && world.scenario.source == Source::Kafka {
            faults.extend([Truncation, TopicRemade, OffsetsExpire, GroupMovedBack]);
        }
        world.random.shuffle(&mut faults);
        faults.truncate(world.random.usize(2..8));
        faults.push(Save);
        faults.extend(world.scenario.has_ttl.then_some(Leap));
        if !world.scenario.is_edited {
            return faults;
        }
        let mut edits = vec![AddOrRemoveCounter, ChangeFilter, ChangeTtl, Rename, RollBack, Backfill, Rebuild];
        edits.extend([DeleteKey, BadRecords, Partner]);
        edits.extend((world.scenario.source == Source::Kafka).then_some(Compaction));
        world.random.shuffle(&mut edits);
        edits.truncate(world.random.usize(2..6));
        edits.extend(edits.contains(&Backfill).then_some(KillBackfill));
        edits.extend(edits.contains(&Rebuild).then_some(Rebuild));
        // The guarantee leaves out a replica of another filter that goes on writing after it has lost its partitions.
        if edits.contains(&ChangeFilter) {
            let has_leases = world.scenario.source == Source::Streams;
            faults.retain(|fault| *fault != Expulsion && !(has_leases && matches!(fault, Freeze | Stall)));
        }
        world.is_shared = edits.contains(&Partner);
        faults.extend(edits);
        faults
    }

    pub fn strike(&mut self, fault: Fault) -> Result<(), String> {
        let world = &mut self.world;
        let (member, log) = (world.random.usize(..world.scenario.replicas), world.random.usize(..world.logs.len()));
        let (node, until) = (world.random.usize(..world.redis.nodes.len()), world.now + world.random.i64(0..8000));
        let is_empty = world.random.u8(..3) == 0;
        let restored = || if is_empty { Data::default() } else { world.redis.nodes[node].snapshot.clone() };
        world.trace(format_args!("FAULT {fault:?}: replica {member}, log {log}, node {node}, empty {is_empty}"));
        if matches!(fault, Fault::Restart | Fault::Reload | Fault::Failover) {
            world.oracle.note_loss();
            world.oracle.unannounced.extend(world.redis.unmarked_elements(world.now));
            self.replicas.iter_mut().flatten().for_each(|process| process.has_missed_a_loss = true);
        }
        match (fault, &mut self.replicas[member]) {
            (Fault::Crash, _) => self.kill(member),
            (Fault::Stop, Some(process)) => process.inbox.push_back(Event::Stop),
            (Fault::Stall, Some(process)) => process.stalled_until[world.random.usize(..4)] = until,
            (Fault::Freeze, Some(process)) => process.frozen_until = until,
            (Fault::Rebalance, _) => world.kafka.seats[log].target = member,
            (Fault::Expulsion, Some(process))
                if !world.scenario.mode.is_bounded() && world.scenario.source == Source::Kafka =>
            {
                let lost = world.kafka.expel(member).into_iter().map(|log| world.scenario.partition(log));
                process.news.push(Event::Lost(lost.collect()));
                world.kafka.seats[log].target += 1;
            }
            (Fault::LogAway, _) => world.logs[log].away_until = until,
            (Fault::CommitsRefused, _) => world.commits_refused_until = until,
            (Fault::SocketCut, Some(process)) => process.link.iter_mut().for_each(|link| link.is_broken = true),
            (Fault::Restart, _) => {
                world.redis.restart(node, restored(), world.now);
                world.redis.nodes[node].away_until = world.now + world.random.i64(0..1000);
            }
            (Fault::Reload, _) => world.redis.reload(node, restored()),
            (Fault::Failover, _) => world.redis.promote(node, restored(), None),
            (Fault::Reshard, _) => self.reshard(node),
            (Fault::Save, _) => (0..world.redis.nodes.len()).for_each(|node| world.redis.save(node)),
            (Fault::Retention, _) => self.delete_oldest(log)?,
            (Fault::Truncation, _) => self.truncate(log)?,
            (Fault::TopicRemade, _) => self.remake(log),
            (Fault::OffsetsExpire | Fault::GroupMovedBack, _) => self.move_group(fault, log)?,
            (Fault::Leap, _) => self.leap()?,
            (Fault::AddOrRemoveCounter, _) => world.add_or_remove_counter(),
            (Fault::ChangeFilter, _) => world.change_filter(),
            (Fault::ChangeTtl, _) => world.change_ttl(),
            (Fault::Rename, _) => world.rename(),
            (Fault::RollBack, _) => world.roll_back(),
            (Fault::Backfill, _) => {
                let [from, to] = [i64::MIN, i64::MAX]
                    .map(|open| if world.random.bool() { open } else { world.now - world.random.i64(0..9000) });
                self.start_backfill(from.min(to)..to.max(from));
            }
            (Fault::KillBackfill, _) => self.kill(self.replicas.len() - 1),
            (Fault::Rebuild, _) => self.rebuild(),
            (Fault::DeleteKey, _) => world.delete_key(),
            (Fault::Compaction, _) if is_empty && world.scenario.sees_cleanup_policy => self.compact_unread(log)?,
            (Fault::Compaction, _) => self.compact(log)?,
            (Fault::BadRecords, _) => self.has_bad_records ^= true,
            (Fault::Partner, _) if world.partner.is_empty() => self.add_partner()?,
            (Fault::Partner, _) => world.run_partner(),
            (Fault::Stop | Fault::Stall | Fault::Freeze | Fault::Expulsion | Fault::SocketCut, _) => {}
        }
        Ok(())
    }

    /// As the tools do it: a node's lowest slot first, and none twice.
    fn reshard(&mut self, to: usize) {
        let redis = &mut self.world.redis;
        let from = self.world.random.usize(..redis.nodes.len());
        let slots: Vec<_> = redis.nodes[from].slots.iter().filter(|slot| !self.moved.contains(slot)).collect();
        if let ([slot, _, ..], true) = (&slots[..], from != to) {
            self.world.trace(format_args!("slot {slot} moves from {from} to {to}"));
            self.world.redis.move_slot(*slot, to);
            self.moved.push(*slot);
        }
    }

    /// Only the record before the commit shows a cut. The guarantee leaves out its deletion before the next commit.
    fn let_a_cut_be_seen(&mut self, number: usize) -> Result<(), String> {
        if self.world.logs[number].cuts.is_empty() { Ok(()) } else { self.catch_up() }
    }

    fn delete_oldest(&mut self, number: usize) -> Result<(), String> {
        self.let_a_cut_be_seen(number)?;
        let world = &mut self.world;
        // What goes before a history begins was never due to be counted.
        if world.scenario.source == Source::Streams
            || !matches!(world.kafka.seats[number].committed, Committed::Nothing)
        {
            world.logs[number].first = world.random.usize(world.logs[number].first..=world.logs[number].end());
        }
        Ok(())
    }

    /// Of a record that the job has read.
    fn compact(&mut self, number: usize) -> Result<(), String> {
        self.let_a_cut_be_seen(number)?;
        let world = &mut self.world;
        let (Committed::Ours(commit), log) = (&world.kafka.seats[number].committed, &mut world.logs[number]) else {
            return Ok(());
        };
        let read = (commit.position.offset as usize).min(log.end()).saturating_sub(1);
        if commit.past.log == Some(log.identity) && log.first < read {
            log.records[world.random.usize(log.first..read)].is_compacted = true;
        }
        Ok(())
    }

    /// While the job is down. The guarantee leaves out a record that is compacted within seconds of its arrival.
    fn compact_unread(&mut self, number: usize) -> Result<(), String> {
        self.let_a_cut_be_seen(number)?;
        (0..self.replicas.len()).for_each(|member| self.kill(member));
        let offset = self.world.logs[number].end();
        (0..2).for_each(|_| self.produce(number));
        self.world.logs[number].records[offset].is_compacted = true;
        Ok(())
    }

    fn truncate(&mut self, number: usize) -> Result<(), String> {
        self.let_a_cut_be_seen(number)?;
        // The guarantee leaves out a cut among records that a total has and no checkpoint has, if their reader ends first.
        if self.world.scenario.has_totals {
            self.catch_up()?;
        }
        let log = &mut self.world.logs[number];
        let cut = self.world.random.usize(log.first..=log.end());
        self.world.oracle.excused.extend(log.records.drain(cut..).map(|record| record.id));
        self.world.oracle.withdrawn.extend(&self.world.oracle.excused);
        log.cuts.push(cut);
        self.world.trace(format_args!("cut at {cut}"));
        self.refill(number);
        Ok(())
    }

    fn remake(&mut self, number: usize) {
        let log = &mut self.world.logs[number];
        let ids = Vec::from_iter(log.records.drain(..).map(|record| record.id));
        let seat = &self.world.kafka.seats[number];
        if !matches!(&seat.committed, Committed::Ours(commit) if commit.past.log == Some(log.identity)) {
            self.world.oracle.excused.extend(&ids);
        }
        self.world.oracle.unnoticed.extend(&ids);
        self.world.oracle.withdrawn.extend(ids);
        log.identity += 1;
        log.first = 0;
        if self.world.random.bool() {
            self.world.kafka.seats[number].committed = Committed::Nothing;
            self.world.oracle.known_to_markers_alone.extend(&self.world.oracle.unnoticed);
            if self.world.markers_of(number).is_none() {
                self.world.oracle.note_loss();
            }
        }
        self.refill(number);
    }

    fn refill(&mut self, log: usize) {
        self.is_rewritten = true;
        self.world.oracle.rewritten.insert(log);
        for _ in 0..self.world.random.usize(..20) {
            self.produce(log);
        }
    }

    /// The markers are then all that is left of the history, so Redis loses nothing until the job has read them.
    fn move_group(&mut self, fault: Fault, number: usize) -> Result<(), String> {
        self.catch_up()?;
        (0..self.replicas.len()).for_each(|member| self.kill(member));
        let counted = self.world.logs[number].end();
        self.produce(number);
        let (world, log) = (&mut self.world.random, &self.world.logs[number]);
        self.world.kafka.seats[number].committed = match fault {
            Fault::GroupMovedBack => {
                Committed::Foreign { position: log.position(world.usize(log.first..=counted)), earlier: None }
            }
            _ if world.bool() => Committed::Nothing,
            // What a start under `latest-offset` commits for a group with no offsets.
            _ => Committed::Ours(Commit {
                provisional: true,
                ..Commit::starting_at(Position::at(log.end() as Offset), 7)
            }),
        };
        self.catch_up()
    }

    /// A record's arrival stands for the time of its write, so all are written first.
    fn leap(&mut self) -> Result<(), String> {
        self.catch_up()?;
        self.world.now += TTL * 6 / 10;
        // The guarantee leaves out a key that expires in a snapshot while several replicas feed it.
        if self.world.scenario.replicas > 1 {
            (0..self.world.redis.nodes.len()).for_each(|node| self.world.redis.nodes[node].snapshot = Data::default());
        }
        Ok(())
    }
}
