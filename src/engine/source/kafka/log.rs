//! Kafka as a [`Source`]: a live job has what its group gives it, and any other run has every partition.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::cluster::{Cluster, Refused, Stored};
use super::group::Membership;
use super::{partition, topic_partition};
use crate::clients::kafka::{CompactedTopics, TopicPartition};
use crate::engine::source::{Bound, Partial, Source};
use crate::progress::{
    Claim, ClaimRequest, Commit, Committed, Event, Extent, Listing, Offset, Partition, Position, RunMode, State,
};
use crate::runtime::error::{Error, Result};

/// A job that lacks a topic looks more often.
const EAGER_DISCOVERY: Duration = Duration::from_secs(2);
const ROTATION_CHECK: Duration = Duration::from_secs(1);

pub struct Log {
    cluster: Cluster,
    /// Only of a live job.
    membership: Membership,
    /// The partitions that there were at the start. Any other is read from its beginning. None before the start.
    original: Option<BTreeSet<TopicPartition>>,
    all: Vec<TopicPartition>,
    /// Those whose markers' names the job has been told.
    named: Vec<TopicPartition>,
    lacks_a_topic: bool,
    discovered: Instant,
    rotation_checked: Instant,
    /// What the job has been given. None before it has been told.
    assigned: Option<BTreeSet<TopicPartition>>,
    /// What it has been asked to give back.
    draining: BTreeSet<TopicPartition>,
    /// The startup mode's choice, where the group's other members kept it from being committed.
    first_starts: HashMap<TopicPartition, Stored>,
}

type Extents = [(TopicPartition, Extent)];

impl Log {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            membership: Membership::default(),
            original: None,
            all: Vec::new(),
            named: Vec::new(),
            lacks_a_topic: false,
            discovered: Instant::now(),
            rotation_checked: Instant::now(),
            assigned: None,
            draining: BTreeSet::new(),
            first_starts: HashMap::new(),
        }
    }

    fn mode(&self) -> &RunMode {
        &self.cluster.opening.mode
    }

    fn start(&mut self) -> Result<()> {
        let (all, missing) = self.cluster.partitions()?;
        let mut complaints: Vec<_> = missing.iter().map(|topic| self.cluster.describe_missing(topic)).collect();
        if all.is_empty() && missing.is_empty() {
            complaints.push(format!("there are no {}", self.cluster.config.topics));
        }
        for complaint in complaints {
            if self.mode().is_bounded() {
                return Err(Error::runtime(complaint));
            }
            tracing::warn!("{complaint}; waiting for it");
        }
        self.check_offsets_name_partitions(&all)?;
        match self.mode() {
            _ if self.cluster.opening.resets => self.commit_startup(&all)?,
            // For all partitions and before joining, so that every replica sees the same start.
            RunMode::Live if self.cluster.stored(&all)?.iter().all(Option::is_none) => self.commit_startup(&all)?,
            RunMode::Batch(_) => self.refuse_live_members(&all)?,
            _ => {}
        }
        if *self.mode() == RunMode::Live {
            let group = &self.cluster.config.group;
            tracing::info!("joining the group {group}, which first waits for any crashed member to time out");
        }
        // Until this succeeds, an outage must not leave the job with no partitions to read.
        self.discover()?;
        self.original = Some(all.into_iter().collect());
        Ok(())
    }

    fn check_offsets_name_partitions(&self, all: &[TopicPartition]) -> Result<()> {
        for bound in [Some(&self.cluster.opening.start), self.cluster.config.end.as_ref()] {
            let Some(Bound::Offsets(offsets)) = bound.filter(|_| !all.is_empty()) else { continue };
            if let Some((number, _)) = offsets.iter().find(|(number, _)| all.iter().all(|one| one.1 != *number)) {
                return Err(Error::runtime(format!("specific-offsets names partition {number}, which does not exist")));
            }
        }
        Ok(())
    }

    fn commit_startup(&mut self, all: &[TopicPartition]) -> Result<()> {
        let resets = self.cluster.opening.resets;
        let extents = self.cluster.extents(all)?.whole()?;
        let mut starts = Vec::new();
        for ((one, extent), start) in extents.iter().zip(self.startups(&extents, &vec![None; extents.len()])?) {
            let mut commit = Commit::starting_at(Position::at(start), fastrand::u32(..));
            commit.provisional = !resets;
            commit.past.log = extent.log;
            starts.push((one.clone(), Stored::of(&commit)));
        }
        match self.cluster.commit(&starts)? {
            None => Ok(()),
            Some(Refused::Partitions(mut refused)) => Err(refused.swap_remove(0).1),
            Some(Refused::NotAMember) if resets => {
                let group = &self.cluster.config.group;
                Err(Error::runtime(format!("the group {group} has live members; stop them before --reset")))
            }
            Some(Refused::NotAMember) => {
                self.first_starts.extend(starts);
                Ok(())
            }
        }
    }

    /// Only a commit tells reliably, under either group protocol, whether anyone is a member.
    fn refuse_live_members(&self, all: &[TopicPartition]) -> Result<()> {
        let cluster = &self.cluster;
        let unchanged = all.iter().zip(cluster.stored(all)?).find_map(|(one, stored)| Some((one.clone(), stored?)));
        let has_members = match unchanged {
            Some(unchanged) => matches!(cluster.commit(&[unchanged])?, Some(Refused::NotAMember)),
            None => {
                let groups = cluster.consumer.fetch_group_list(Some(&cluster.config.group), Duration::from_secs(5));
                groups.iter().flat_map(|list| list.groups()).any(|group| group.state() == "Stable")
            }
        };
        if has_members { Err(self.has_members()) } else { Ok(()) }
    }

    fn has_members(&self) -> Error {
        Error::runtime(format!(
            "the group {} has live members, whose position a bounded run would move; \
             stop them, or run a backfill beside them with --from and --to",
            self.cluster.config.group
        ))
    }

    fn discover(&mut self) -> Result<()> {
        self.discovered = Instant::now();
        let (all, missing) = self.cluster.partitions()?;
        self.lacks_a_topic = all.is_empty() || !missing.is_empty();
        if *self.mode() == RunMode::Live {
            self.membership.subscribe(&self.cluster, &all)?;
        }
        self.all = all;
        Ok(())
    }

    /// Tells the job how what it is to read differs from what it has.
    fn reassign(&mut self, is_lost: bool, events: &mut Vec<Event>) -> Result<()> {
        let opening = &self.cluster.opening;
        let wanted = match opening.mode {
            RunMode::Live => self.membership.wanted(&self.all, opening.state != State::None),
            _ => Some(self.all.iter().cloned().collect()),
        };
        let Some(mut wanted) = wanted else { return Ok(()) };
        // A bounded run must not end as if it had read a topic that is gone.
        let is_deleted = |one: &TopicPartition| !opening.mode.is_bounded() && !self.cluster.exists(one);
        wanted.retain(|one| !is_deleted(one));
        let is_first = self.assigned.is_none();
        let assigned = self.assigned.get_or_insert_default();
        let (deleted, taken): (Vec<_>, Vec<_>) = assigned.difference(&wanted).cloned().partition(is_deleted);
        let given: Vec<_> = wanted.difference(assigned).filter(|one| !self.draining.contains(one)).cloned().collect();
        assigned.retain(|one| wanted.contains(one));
        assigned.extend(given.iter().cloned());
        let named = |all: &[TopicPartition]| all.iter().map(partition).collect();
        if let Some((topic, _)) = deleted.first() {
            tracing::warn!("the topic {topic} has been deleted; whatever it held unread is not counted");
            self.lacks_a_topic = true;
            events.push(Event::Deleted(named(&deleted)));
        }
        if is_lost {
            let draining = std::mem::take(&mut self.draining);
            events.push(Event::Lost(taken.iter().chain(&draining).map(partition).collect()));
        } else if !taken.is_empty() {
            events.push(Event::Revoked(named(&taken)));
            self.draining.extend(taken);
        }
        if is_first || !given.is_empty() {
            events.push(Event::Assigned(named(&given)));
        }
        self.finish_revoking_once_drained()
    }

    fn finish_revoking_once_drained(&mut self) -> Result<()> {
        if self.draining.is_empty() { self.membership.finish_revoking(&self.cluster) } else { Ok(()) }
    }

    fn renew_client(&mut self, events: &mut Vec<Event>) -> Result<()> {
        self.membership.prepare_to_leave(&self.cluster);
        self.cluster = self.cluster.renewed()?;
        if *self.mode() == RunMode::Live {
            self.membership = Membership::default();
            let held = self.assigned.take().into_iter().flatten().chain(std::mem::take(&mut self.draining));
            events.push(Event::Lost(held.map(|one| partition(&one)).collect()));
            self.all.clear();
            self.lacks_a_topic = true;
        }
        Ok(())
    }

    /// None where the bound says nothing of a partition.
    fn resolve(&self, bound: &Bound, extents: &Extents, stored: &[Option<Stored>]) -> Result<Vec<Option<Offset>>> {
        if let Bound::Timestamp(millis) = bound {
            return Ok(self.cluster.first_since(extents, *millis)?.into_iter().map(Some).collect());
        }
        let with_records = extents.iter().filter(|(_, extent)| extent.records > 0).count().max(1);
        let resolve = |((one, extent), stored): (&(TopicPartition, Extent), &Option<Stored>)| match bound {
            Bound::Earliest | Bound::Timestamp(_) => Some(extent.first.offset),
            Bound::Latest => Some(extent.end),
            Bound::Newest(count) => {
                Some(extent.end.saturating_sub(count.div_ceil(with_records) as Offset).max(extent.first.offset))
            }
            Bound::GroupOffsets => stored.as_ref().map(|stored| stored.offset),
            Bound::Offsets(offsets) => offsets.iter().find(|(number, _)| *number == one.1).map(|(_, at)| *at as Offset),
        };
        Ok(extents.iter().zip(stored).map(resolve).collect())
    }

    /// Where the startup mode puts partitions, given what the group has committed for them.
    fn startups(&self, extents: &Extents, stored: &[Option<Stored>]) -> Result<Vec<Offset>> {
        let mut starts = self.resolve(&self.cluster.opening.start, extents, stored)?;
        for fallback in [Some(&Bound::GroupOffsets), self.cluster.config.start_without_commit.as_ref()] {
            let Some(fallback) = fallback else { continue };
            for (start, other) in starts.iter_mut().zip(self.resolve(fallback, extents, stored)?) {
                *start = start.or(other);
            }
        }
        let required = |(start, (one, _)): (Option<Offset>, &(TopicPartition, Extent))| {
            start.ok_or_else(|| {
                Error::runtime(format!("{} has no commit, and `auto.offset.reset` is none", partition(one)))
            })
        };
        starts.into_iter().zip(extents).map(required).collect()
    }
}

impl Source for Log {
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        self.cluster.poll()?;
        if self.rotation_checked.elapsed() > ROTATION_CHECK {
            self.rotation_checked = Instant::now();
            if self.cluster.has_rotated() {
                self.renew_client(events)?;
            }
        }
        if self.original.is_none() {
            self.start()?;
        }
        let is_lost = self.membership.hear(&self.cluster)?;
        let interval = self.cluster.config.discovery;
        let interval = if self.lacks_a_topic { interval.min(EAGER_DISCOVERY) } else { interval };
        let is_due = self.discovered.elapsed() > interval && !self.mode().is_bounded();
        // The group may have heard of new partitions first.
        let owned = self.membership.wanted(&[], false).unwrap_or_default();
        let has_news = self.discovered.elapsed() > EAGER_DISCOVERY && !owned.iter().all(|one| self.cluster.exists(one));
        let discovered = if is_due || has_news { self.discover() } else { Ok(()) };
        self.reassign(is_lost, events).and(discovered)
    }

    fn claim(&mut self, requests: &[ClaimRequest]) -> Result<Partial<(Partition, Claim)>> {
        let asked: Vec<_> = requests.iter().map(|request| topic_partition(&request.partition)).collect();
        let Partial { each: extents, trouble } = self.cluster.extents(&asked)?;
        let reachable: Vec<_> = extents.iter().map(|(one, _)| one.clone()).collect();
        let compacted = self.cluster.ask_which_are_compacted(&reachable);
        let (mode, start, end) = (self.mode().clone(), &self.cluster.opening.start, self.cluster.config.end.as_ref());
        // A query or a backfill may have no right to the group.
        let needs_group = mode.commits()
            || matches!(start, Bound::GroupOffsets | Bound::Offsets(_))
            || end == Some(&Bound::GroupOffsets);
        let stored = if needs_group { self.cluster.stored(&reachable)? } else { vec![None; reachable.len()] };
        let startups = if mode == RunMode::Live { Vec::new() } else { self.startups(&extents, &stored)? };
        let ends = if mode.is_bounded() {
            self.resolve(end.unwrap_or(&Bound::Latest), &extents, &stored)?
        } else {
            Vec::new()
        };
        let since: HashMap<_, _> =
            requests.iter().filter_map(|request| Some((&request.partition, request.since?))).collect();
        let compacted = compacted.map(CompactedTopics::wait).unwrap_or_default();
        let mut claims = Vec::new();
        for (place, (one, extent)) in extents.iter().enumerate() {
            let is_original = self.original.as_ref().is_some_and(|original| original.contains(one));
            let startup = startups.get(place).copied().filter(|_| is_original).unwrap_or(extent.first.offset);
            let stored = stored[place].as_ref().or(self.first_starts.get(one)).filter(|_| mode.commits());
            let since =
                since.get(&partition(one)).map(|millis| self.cluster.first_since(&extents[place..=place], *millis));
            let claim = Claim {
                committed: stored.map_or(Ok(Committed::Nothing), Stored::read)?,
                startup: Position::at(startup),
                // A partition that the bound says nothing of is not read.
                until: ends.get(place).map(|end| end.unwrap_or(0)),
                extent: *extent,
                is_compacted: compacted.contains(&*one.0),
                marker: mode.commits().then(|| self.cluster.marker(one)).transpose()?,
                since: since.transpose()?.map(|found| found[0]),
            };
            claims.push((partition(one), claim));
        }
        Ok(Partial { each: claims, trouble })
    }

    fn measure(&mut self, partitions: &[Partition]) -> Result<Partial<(Partition, Extent)>> {
        let Partial { each, trouble } =
            self.cluster.measure(&partitions.iter().map(topic_partition).collect::<Vec<_>>())?;
        Ok(Partial { each: each.into_iter().map(|(one, extent)| (partition(&one), extent)).collect(), trouble })
    }

    fn marker_names(&mut self) -> Option<Vec<(Partition, Arc<str>)>> {
        if self.named == self.all || self.all.is_empty() || !self.mode().commits() {
            return None;
        }
        let names =
            self.all.iter().map(|one| Some((partition(one), self.cluster.marker(one).ok()?))).collect::<Option<_>>()?;
        self.named.clone_from(&self.all);
        Some(names)
    }

    fn list(&mut self, young_since: i64) -> Result<Vec<Listing>> {
        let (all, _) = self.cluster.partitions()?;
        let extents = self.cluster.extents(&all)?.whole()?;
        let listing = |((one, extent), young): (&(TopicPartition, Extent), Offset)| Listing {
            partition: partition(one),
            first: extent.first,
            young,
            end: extent.end,
        };
        Ok(extents.iter().zip(self.cluster.first_since(&extents, young_since)?).map(listing).collect())
    }

    fn commit(&mut self, commits: &[(Partition, Commit)]) -> Result<Partial<Partition>> {
        let taken_away = || Error::outage("Kafka: the group has taken this member's partitions away");
        let mut offsets: Vec<_> =
            commits.iter().map(|(one, commit)| (topic_partition(one), Stored::of(commit))).collect();
        // The job may not have heard yet of a partition that is lost.
        let is_held =
            |one: &TopicPartition| self.draining.contains(one) || self.assigned.iter().any(|all| all.contains(one));
        offsets.retain(|(one, _)| is_held(one));
        if *self.mode() == RunMode::Live && self.cluster.consumer.assignment_lost() {
            return Err(taken_away());
        }
        let refused = match self.cluster.commit(&offsets)? {
            None => Vec::new(),
            Some(Refused::Partitions(refused)) => refused,
            Some(Refused::NotAMember) if *self.mode() == RunMode::Live => return Err(taken_away()),
            Some(Refused::NotAMember) => return Err(self.has_members()),
        };
        offsets.retain(|(one, _)| refused.iter().all(|(other, _)| other != one));
        let accepted = offsets.iter().map(|(one, _)| partition(one)).collect();
        Ok(Partial { each: accepted, trouble: refused.into_iter().next().map(|(_, error)| error) })
    }

    fn release(&mut self, partitions: &[Partition]) -> Result<()> {
        for released in partitions {
            self.draining.remove(&topic_partition(released));
        }
        self.finish_revoking_once_drained()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.membership.prepare_to_leave(&self.cluster);
    }
}
