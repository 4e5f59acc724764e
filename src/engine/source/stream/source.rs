//! Streams as a [`Source`]. A run that commits reads those that it has leased, and any other run reads them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::assignment::Assignment;
use super::discovery::Discovery;
use super::groups::{Move, Stored, identity};
use super::leases::{Leases, Role};
use super::server::{INFOS_AT_ONCE, Server, StreamInfo, unless_full};
use super::{Names, pace, parse_id};
use crate::engine::source::{Bound, Opening, Partial, Source};
use crate::progress::{
    Claim, ClaimRequest, Commit, Committed, Event, Extent, Listing, Partition, Position, RunMode, State,
};
use crate::runtime::clock::now;
use crate::runtime::error::{Error, Result};
use crate::store::migration::{self, SharedGroup};

/// Of a run that has no leases to renew.
const UPKEEP: Duration = Duration::from_secs(1);

pub struct LeasedStreams {
    server: Server,
    opening: Opening,
    assignment: Assignment,
    discovery: Discovery,
    /// The streams that there were at the start. Any other is read from its beginning. None before the start.
    original: Option<BTreeSet<Arc<str>>>,
    all: BTreeSet<Arc<str>>,
    next_upkeep: Instant,
    markers: MarkerNames,
    /// The names of markers that nothing will look for again.
    retired: Vec<Arc<str>>,
}

/// Of all the streams, whoever reads them, since a question needs every one's marker.
struct MarkerNames {
    by_stream: BTreeMap<Arc<str>, Arc<str>>,
    have_changed: bool,
    /// See [`Source::has_lost_a_partition`].
    has_lost_a_stream: bool,
    next_look: Instant,
}

/// A stream that this replica still has.
struct Seen {
    stream: Arc<str>,
    info: StreamInfo,
    stored: Stored,
}

fn streams_of<'p>(partitions: impl Iterator<Item = &'p Partition>) -> Vec<Arc<str>> {
    partitions
        .filter_map(|partition| if let Partition::Stream(name) = partition { Some(Arc::clone(name)) } else { None })
        .collect()
}

impl LeasedStreams {
    pub fn new(server: Server, opening: &Opening) -> Self {
        let role = match &opening.mode {
            mode if opening.state != State::None || !mode.resumes() => Role::Sole,
            RunMode::Live => Role::Sharing,
            _ => Role::Borrowing,
        };
        let leases = opening.mode.commits().then(|| Leases::new(&server, role, now()));
        Self {
            assignment: Assignment::new(leases, opening.mode.is_bounded()),
            discovery: Discovery::new(&server),
            server,
            opening: opening.clone(),
            original: None,
            all: BTreeSet::new(),
            next_upkeep: Instant::now(),
            markers: MarkerNames {
                by_stream: BTreeMap::new(),
                have_changed: false,
                has_lost_a_stream: false,
                next_look: Instant::now(),
            },
            retired: Vec::new(),
        }
    }

    fn keep_up(&mut self) -> Result<()> {
        if self.original.is_none() {
            self.start()?;
        } else if let Some(leases) = &mut self.assignment.leases {
            leases.renew(&self.server)?;
        }
        if !self.opening.mode.is_bounded() {
            self.discover()?;
        }
        self.assignment.rebalance(&self.server, &self.all)?;
        self.learn_marker_names()?;
        let role = self.assignment.leases.as_ref().map(Leases::role);
        if role == Some(Role::Sole) && !self.assignment.has_begun() {
            return Err(Error::outage(format!(
                "the group {} has a live member; stop it, or run a backfill beside it with --from and --to",
                self.server.config.group
            )));
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        // First, since on a large Redis it takes longer than a lease lasts.
        let mut deleted = match &self.server.config.names {
            Names::Pattern(glob) if self.opening.mode.commits() => self.server.streams_with_commits(glob)?,
            _ => Vec::new(),
        };
        let mut found = Discovery::all_at_once(&self.server)?;
        if self.opening.mode.commits() {
            self.join(&found)?;
            deleted.retain(|stream| found.binary_search(stream).is_err());
            self.markers.has_lost_a_stream |= !deleted.is_empty();
            self.server.drop_commits(&deleted, &mut self.retired);
            // The startup mode serves only a first start: a stream that appears later, or again, is read from its beginning.
            let is_first_start = self.is_first_start(&found)?;
            let start = if is_first_start && self.opening.mode.resumes() {
                self.opening.start.clone()
            } else {
                Bound::Earliest
            };
            found = self.with_groups(&found, &start)?.into_iter().map(|(stream, _)| stream).collect();
            if self.assignment.leases.is_some() {
                unless_full(self.server.note_start())?;
            }
        }
        self.all = found.into_iter().collect();
        self.original = Some(self.all.clone());
        Ok(())
    }

    fn is_first_start(&self, streams: &[Arc<str>]) -> Result<bool> {
        if self.assignment.leases.is_some() && !self.opening.resets && self.server.has_started()? {
            return Ok(false);
        }
        Ok(self.server.info_with_groups(streams)?.iter().all(|info| info.group.is_none())
            && self.stored(streams)?.iter().all(|stored| stored.commit.is_none()))
    }

    fn join(&mut self, streams: &[Arc<str>]) -> Result<()> {
        let renewed = self.assignment.leases.as_mut().map_or(Ok(()), |leases| leases.renew(&self.server));
        match renewed {
            Err(refusal) if refusal.is_reply("NOPERM") => {
                tracing::warn!(
                    "the source's Redis refuses pfpipe's keys, so every replica reads all the streams, and recovery after \
                     a restart is off: {refusal}"
                );
                self.assignment.leases = None;
            }
            outcome => outcome?,
        }
        if !self.opening.resets {
            return Ok(());
        }
        if let Some(leases) = &self.assignment.leases
            && leases.free_among(&self.server, streams)?.len() < streams.len()
        {
            let group = &self.server.config.group;
            return Err(Error::runtime(format!("the group {group} has live members; stop them before --reset")));
        }
        self.server.destroy_groups(streams, &mut self.retired)
    }

    fn discover(&mut self) -> Result<()> {
        let Some(found) = self.discovery.keep_up(&self.server)? else { return Ok(()) };
        self.all = found;
        let deleted = self.assignment.forget_deleted(&self.all);
        if self.assignment.leases.is_some() {
            self.server.drop_commits(&deleted, &mut self.retired);
        }
        let known = self.markers.by_stream.len();
        self.markers.by_stream.retain(|stream, _| self.all.contains(stream));
        self.markers.have_changed |= self.markers.by_stream.len() < known;
        Ok(())
    }

    /// A stream that another replica reads may have got a new group, and with it a new marker.
    fn learn_marker_names(&mut self) -> Result<()> {
        let looks_at_all = self.markers.next_look <= Instant::now();
        let is_due = |stream: &&Arc<str>| {
            !self.markers.by_stream.contains_key(*stream) || looks_at_all && !self.assignment.has(stream)
        };
        let due = Vec::from_iter(self.all.iter().filter(is_due).cloned());
        for streams in due.chunks(INFOS_AT_ONCE).filter(|_| self.assignment.leases.is_some()) {
            for (stream, stored) in streams.iter().zip(self.server.stored(streams)?) {
                stored.commit.inspect(|commit| self.markers.set(stream, self.server.marker_name(stream, commit)));
            }
        }
        if looks_at_all {
            self.markers.next_look = Instant::now() + pace(due.len()).max(self.server.config.discovery);
        }
        Ok(())
    }

    fn stored(&self, streams: &[Arc<str>]) -> Result<Vec<Stored>> {
        match self.assignment.leases {
            Some(_) => self.server.stored(streams),
            None => Ok(streams.iter().map(|_| Stored::default()).collect()),
        }
    }

    /// Makes the group wherever it is missing, and leaves out the streams that are not there to be waited for.
    fn with_groups(&mut self, streams: &[Arc<str>], start: &Bound) -> Result<Vec<(Arc<str>, StreamInfo)>> {
        let is_listed = matches!(self.server.config.names, Names::Listed(_));
        let is_awaited = is_listed && !self.opening.mode.is_bounded();
        let mut infos = self.server.info_with_groups(streams)?;
        let mut starts = Vec::new();
        for (stream, info) in streams.iter().zip(&infos).filter(|(_, info)| info.group.is_none()) {
            if !info.exists && is_listed {
                tracing::warn!(
                    "the stream {stream} does not exist{}",
                    if is_awaited { "; waiting for it" } else { "" }
                );
            }
            if info.exists || is_awaited {
                starts.push((Arc::clone(stream), info.resolve(start)));
            }
        }
        if !starts.is_empty() {
            self.server.create_groups(&starts, &mut self.retired)?;
            infos = self.server.info_with_groups(streams)?;
        }
        Ok(streams.iter().cloned().zip(infos).filter(|(_, info)| info.group.is_some()).collect())
    }

    /// Leaves out those that are gone, or that another replica has taken over. A group that has gone is made again.
    fn look_at(&mut self, streams: &[Arc<str>]) -> Result<Vec<Seen>> {
        let held = Vec::from_iter(streams.iter().filter(|stream| self.assignment.has(stream)).cloned());
        let (streams, infos): (Vec<_>, Vec<_>) = match self.opening.mode.commits() {
            true => self.with_groups(&held, &Bound::Earliest)?.into_iter().unzip(),
            false => held.iter().cloned().zip(self.server.info_with_groups(&held)?).unzip(),
        };
        if streams.len() < held.len() && self.opening.mode.is_bounded() {
            return Err(Error::runtime("a stream was deleted before the run had read it"));
        }
        let stored = self.stored(&streams)?;
        self.assignment.confirm(&self.server, &streams, &stored)?;
        let seen = streams.into_iter().zip(infos).zip(stored);
        let seen = seen.map(|((stream, info), stored)| Seen { stream, info, stored });
        Ok(seen.filter(|seen| self.assignment.has(&seen.stream)).collect())
    }

    fn newest(&self, stream: &str, count: usize) -> Result<Position> {
        let each = count.div_ceil(self.all.len().max(1)).max(1);
        let newest: Vec<Value> =
            self.server.query(stream, redis::cmd("XREVRANGE").arg(stream).arg("+").arg("-").arg("COUNT").arg(each))?;
        let oldest = newest.last().and_then(|entry| match entry.as_sequence()? {
            [Value::BulkString(id), ..] => parse_id(id),
            _ => None,
        });
        Ok(Position::at(oldest.unwrap_or(1)))
    }

    fn claim_one(&mut self, seen: Seen) -> Result<Claim> {
        let Seen { stream, info, stored } = &seen;
        let is_original = self.original.as_ref().is_some_and(|original| original.contains(stream));
        let start = if is_original { &self.opening.start } else { &Bound::Earliest };
        let end = self.server.config.end.as_ref().unwrap_or(&Bound::Latest);
        let mut claim = Claim {
            committed: Committed::Nothing,
            startup: match start {
                Bound::Newest(count) if info.exists => self.newest(stream, *count)?,
                _ => info.resolve(start),
            },
            until: self.opening.mode.is_bounded().then(|| info.resolve(end).offset.min(info.last + 1)),
            extent: info.extent(),
            is_compacted: false,
            marker: None,
            since: Some(info.extent().first.offset),
        };
        let Some(group) = info.group.as_ref().filter(|_| self.opening.mode.commits()) else { return Ok(claim) };
        let at = group.oldest_unacknowledged();
        self.assignment.note_group_at(stream, Position { entries: group.entries_read, ..Position::at(group.next) });
        // A stream that has gone back in time has taken its group along.
        claim.since = Some(at.offset);
        let mut commit = stored.commit.clone().unwrap_or_else(|| Commit::starting_at(at, fastrand::u32(..)));
        if self.assignment.leases.is_some() {
            if stored.commit.is_none() {
                unless_full(self.server.run_each([self.server.store(stream, &commit)].into_iter()))?;
            }
            let marker = self.server.marker_name(stream, &commit);
            self.opening.consumer_markers.note(&marker, self.server.consumer_markers(stream, stored), at.offset);
            self.markers.set(stream, Arc::clone(&marker));
            claim.marker = Some(marker);
            claim.extent.log = Some(identity(&commit));
        }
        let was_shared = group.consumers > 0 || !stored.older.names.is_empty() || commit.position.offset == 0;
        if group.next == 1 && commit.markers.is_empty() && !self.opening.mode.resumes() {
            // A group that nothing has read with has no place to lose.
            commit = Commit::starting_at(claim.startup, identity(&commit));
        } else if was_shared && commit.position.offset <= at.offset {
            let trimmed_pending = self.server.trimmed_pending(stream, info)?;
            let (next, entries_read, first) = (group.next, group.entries_read, info.extent().first);
            let group = SharedGroup { unacknowledged: at, next, entries_read, first, trimmed_pending };
            migration::take_over_stream(&mut commit, &stored.older, &group);
        } else if commit.position.offset != at.offset {
            claim.committed = Committed::Foreign { position: at, earlier: Some(commit) };
            return Ok(claim);
        }
        // A start that passes over no entry skips nothing.
        if claim.startup.offset > commit.position.offset && claim.startup.offset <= claim.extent.first.offset {
            claim.startup = Position { window: None, ..commit.position };
        }
        claim.committed = Committed::Ours(commit);
        Ok(claim)
    }

    fn commit_some(&mut self, commits: &[(Partition, Commit)], accepted: &mut Partial<Partition>) -> Result<()> {
        let by_stream: BTreeMap<_, _> = commits.iter().map(|(partition, commit)| (partition.name(), commit)).collect();
        let mut seen = self.look_at(&streams_of(commits.iter().map(|(partition, _)| partition)))?;
        seen.retain(|Seen { stream, info, stored }| {
            let commit = by_stream[&**stream];
            // The group has been made again, which the next measure shows.
            let is_current = stored.commit.as_ref().is_none_or(|stored| identity(stored) == identity(commit));
            is_current && !self.assignment.follow_move(stream, info)
        });
        for Seen { stream, .. } in &seen {
            self.assignment.note_commit_sent(stream, by_stream[&**stream].position.offset);
        }
        let may_store = self.assignment.leases.is_some();
        let mut moves = Vec::new();
        for Seen { stream, info, stored } in &seen {
            moves.push(Move { stream, commit: by_stream[&**stream], info, stored: may_store.then_some(stored) });
        }
        // A window's position is more than an id.
        let outcomes = self.server.move_groups(&moves, self.opening.state == State::None)?;
        for (Seen { stream, stored, .. }, outcome) in seen.iter().zip(outcomes) {
            if outcome.is_ok() {
                self.assignment.note_group_at(stream, by_stream[&**stream].position);
                self.retired.extend(self.server.consumer_markers(stream, stored).into_iter().map(|(name, _)| name));
            }
            accepted.push(outcome.map(|()| Partition::Stream(Arc::clone(stream))))?;
        }
        Ok(())
    }
}

impl MarkerNames {
    fn set(&mut self, stream: &Arc<str>, name: Arc<str>) {
        self.have_changed |= self.by_stream.insert(Arc::clone(stream), Arc::clone(&name)) != Some(name);
    }
}

impl Source for LeasedStreams {
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let mut outcome = Ok(());
        if self.next_upkeep <= Instant::now() {
            outcome = self.keep_up();
            if outcome.is_ok() {
                self.next_upkeep =
                    Instant::now() + self.assignment.leases.as_ref().map_or(UPKEEP, Leases::renewal_interval);
            }
        }
        events.append(&mut self.assignment.events);
        events.extend((!self.retired.is_empty()).then(|| Event::Retired(std::mem::take(&mut self.retired))));
        outcome
    }

    fn claim(&mut self, requests: &[ClaimRequest]) -> Result<Partial<(Partition, Claim)>> {
        let mut claims = Partial::default();
        for streams in streams_of(requests.iter().map(|request| &request.partition)).chunks(INFOS_AT_ONCE) {
            for seen in self.look_at(streams)? {
                let partition = Partition::Stream(Arc::clone(&seen.stream));
                claims.push(self.claim_one(seen).map(|claim| (partition, claim)))?;
            }
        }
        Ok(claims)
    }

    fn measure(&mut self, partitions: &[Partition]) -> Result<Partial<(Partition, Extent)>> {
        let mut extents = Vec::with_capacity(partitions.len());
        for streams in streams_of(partitions.iter()).chunks(INFOS_AT_ONCE) {
            for Seen { stream, info, stored } in self.look_at(streams)? {
                if !self.assignment.follow_move(&stream, &info) {
                    let log = stored.commit.as_ref().map(identity);
                    extents.push((Partition::Stream(stream), Extent { log, ..info.extent() }));
                }
            }
        }
        Ok(extents.into())
    }

    fn marker_names(&mut self) -> Option<Vec<(Partition, Arc<str>)>> {
        let named = |(stream, name): (&Arc<str>, &Arc<str>)| (Partition::Stream(Arc::clone(stream)), Arc::clone(name));
        std::mem::take(&mut self.markers.have_changed).then(|| self.markers.by_stream.iter().map(named).collect())
    }

    fn has_lost_a_partition(&self) -> bool {
        self.markers.has_lost_a_stream
    }

    fn list(&mut self, young_since: i64) -> Result<Vec<Listing>> {
        let streams = Vec::from_iter(self.all.iter().cloned());
        let listing = |(stream, info): (&Arc<str>, StreamInfo)| {
            let Extent { first, end, .. } = info.extent();
            let young = info.resolve(&Bound::Timestamp(young_since.max(0))).offset.min(end);
            Listing { partition: Partition::Stream(Arc::clone(stream)), first, young, end }
        };
        Ok(streams.iter().zip(self.server.info(&streams)?).map(listing).collect())
    }

    fn commit(&mut self, commits: &[(Partition, Commit)]) -> Result<Partial<Partition>> {
        let mut accepted = Partial::default();
        for commits in commits.chunks(INFOS_AT_ONCE) {
            self.commit_some(commits, &mut accepted)?;
        }
        Ok(accepted)
    }

    fn release(&mut self, partitions: &[Partition]) -> Result<()> {
        self.assignment.release(&self.server, partitions)
    }
}

impl Drop for LeasedStreams {
    fn drop(&mut self) {
        if let Some(leases) = self.assignment.leases.as_ref().filter(|_| self.original.is_some()) {
            leases.leave(&self.server);
        }
    }
}
