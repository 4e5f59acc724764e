//! Reads every partition without joining the group: a bounded job, a backfill or a query.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::cluster::Cluster;
use super::fetch::Fetcher;
use super::{Place, lane, partition};
use crate::error::{Error, Result};
use crate::source::{Bound, Commit, Lane, MarkerName, Position, Reader, Source};

pub struct Solo {
    cluster: Cluster,
    /// None before the first claim. The commits here are this run's, whether or not the group is told.
    claimed: Option<Claimed>,
    discovered: Instant,
    appeared: Vec<Place>,
}

#[derive(Default)]
struct Claimed {
    places: Vec<Place>,
    commits: Vec<Commit>,
    markers: Vec<MarkerName>,
    /// The least offset that the group may be moved to. None where it may not be moved at all.
    floors: Vec<Option<u128>>,
    ends: Option<Vec<u128>>,
}

impl Solo {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, claimed: None, discovered: Instant::now(), appeared: Vec::new() }
    }

    fn start(&self) -> Result<Claimed> {
        let cluster = &self.cluster;
        let reading = &cluster.reading;
        let (places, missing) = cluster.partitions()?;
        match missing.first().map(|topic| cluster.describe_missing(topic)) {
            Some(missing) if reading.bounded => return Err(Error::runtime(missing)),
            Some(missing) => tracing::warn!("{missing}; waiting for it"),
            None if places.is_empty() && reading.bounded => {
                return Err(Error::runtime(format!("there are no {}", cluster.config.topics)));
            }
            None => {}
        }
        let start = reading.start(cluster.config.start.as_ref());
        let needs_group =
            !reading.reset && (reading.commits || matches!(start, Bound::GroupOffsets | Bound::Offsets(_)));
        let stored = if needs_group { cluster.committed(&places)? } else { vec![None; places.len()] };
        let starts = cluster.starts(&places, &stored)?;
        let ends = reading.bounded.then(|| self.ends(&places, &starts)).transpose()?;
        if reading.commits {
            self.refuse_live_members(&places, &stored, &starts)?;
        }
        let mut claimed = Claimed { ends, ..Claimed::default() };
        for (index, (start, stored)) in starts.into_iter().zip(stored).enumerate() {
            let behind = stored.as_ref().map(|stored| stored.position.offset).filter(|offset| *offset < start);
            if let (true, Some(offset)) = (reading.commits, behind) {
                let place = partition(&places[index]);
                tracing::warn!("{place}: starting at {start} skips records, so the group's commit stays at {offset}");
            }
            let commits = reading.commits && behind.is_none();
            let end = claimed.ends.as_ref().map_or(u128::MAX, |ends| ends[index]);
            // A run that got nowhere leaves no commit behind.
            let floor = stored.as_ref().map_or(end.min(start + 1), |stored| stored.position.offset);
            claimed.floors.push(commits.then_some(floor));
            claimed.markers.push(if commits { cluster.marker(&places[index])? } else { MarkerName::temporary() });
            claimed.commits.push(match stored.filter(|_| commits) {
                Some(stored) if stored.position.offset == start && self.resumes() => stored,
                Some(stored) => Commit { position: Position::at(start), origin: stored.origin.min(start), ..stored },
                None => Commit::starting_at(start),
            });
        }
        Ok(Claimed { places, ..claimed })
    }

    fn resumes(&self) -> bool {
        self.cluster.reading.start(self.cluster.config.start.as_ref()) == Bound::GroupOffsets
    }

    /// A partition that the bound says nothing of is not read.
    fn ends(&self, places: &[Place], starts: &[u128]) -> Result<Vec<u128>> {
        let ends = self.cluster.resolve(places, self.cluster.config.end.as_ref().unwrap_or(&Bound::Latest))?;
        Ok(ends.into_iter().zip(starts).map(|(end, start)| end.unwrap_or(*start)).collect())
    }

    /// Only a commit tells reliably, under either group protocol, whether anyone is a member.
    fn refuse_live_members(&self, places: &[Place], stored: &[Option<Commit>], starts: &[u128]) -> Result<()> {
        let cluster = &self.cluster;
        let unchanged = places.iter().zip(stored).find_map(|(place, commit)| Some((place, commit.as_ref()?)));
        let is_free = if cluster.reading.reset {
            let commits: Vec<_> = starts.iter().copied().map(Commit::starting_at).collect();
            cluster.commit(places.iter().zip(&commits))?
        } else if unchanged.is_some() {
            cluster.commit(unchanged)?
        } else {
            let groups = cluster.consumer.fetch_group_list(Some(&cluster.config.group), Duration::from_secs(5));
            groups.iter().flat_map(|list| list.groups()).all(|group| group.state() != "Stable")
        };
        if is_free { Ok(()) } else { Err(self.has_members()) }
    }

    fn has_members(&self) -> Error {
        Error::runtime(format!(
            "the group {} has live members, whose position a bounded run would move; \
             stop them, or run a backfill beside them with --from and --to",
            self.cluster.config.group
        ))
    }
}

impl Source for Solo {
    fn watch(&mut self) -> Result<bool> {
        self.cluster.poll()?;
        if let Some(claimed @ Claimed { ends: None, .. }) = &self.claimed
            && self.discovered.elapsed() > self.cluster.config.discovery
        {
            self.discovered = Instant::now();
            self.appeared = self.cluster.partitions()?.0;
            self.appeared.retain(|place| !claimed.places.contains(place));
        }
        Ok(!self.appeared.is_empty())
    }

    fn claim(&mut self) -> Result<Option<Vec<Lane>>> {
        if self.cluster.has_rotated() {
            self.cluster = self.cluster.renewed()?;
        }
        let claimed = match self.claimed.take() {
            Some(claimed) => claimed,
            None => self.start()?,
        };
        let claimed = self.claimed.insert(claimed);
        for first in self.cluster.edge(&self.appeared, Offset::Beginning)? {
            claimed.commits.push(Commit::starting_at(first));
            claimed.markers.push(MarkerName::temporary());
            claimed.floors.push(None);
        }
        claimed.places.append(&mut self.appeared);
        self.cluster.check_retention(&claimed.places, &mut claimed.commits)?;
        let lane_of = |index: usize| {
            let end = claimed.ends.as_ref().map(|ends| ends[index]);
            lane(&claimed.places[index], claimed.commits[index].clone(), claimed.markers[index].clone(), end)
        };
        Ok(Some((0..claimed.places.len()).map(lane_of).collect()))
    }

    fn reader(&mut self, starts: &[Position]) -> Result<Box<dyn Reader>> {
        let claimed = self.claimed.get_or_insert_default();
        Ok(Box::new(Fetcher::start(&self.cluster, &claimed.places, starts, claimed.ends.as_deref())?))
    }

    fn commit(&mut self, commits: &[(usize, Commit)]) -> Result<()> {
        let claimed = self.claimed.get_or_insert_default();
        let due = commits
            .iter()
            .filter(|(lane, commit)| claimed.floors[*lane].is_some_and(|floor| commit.position.offset >= floor));
        let accepted = self.cluster.commit(due.map(|(lane, commit)| (&claimed.places[*lane], commit)))?;
        if !accepted {
            return Err(self.has_members());
        }
        commits.iter().for_each(|(lane, commit)| claimed.commits[*lane].clone_from(commit));
        Ok(())
    }

    fn lags(&mut self) -> Result<Vec<u64>> {
        let claimed = self.claimed.get_or_insert_default();
        self.cluster.lags(&claimed.places, &claimed.commits)
    }
}

impl Drop for Solo {
    /// The crate's own way of closing waits a tenth of a second.
    fn drop(&mut self) {
        let consumer = &self.cluster.consumer;
        if consumer.close_queue().is_ok() {
            while !consumer.closed() {
                consumer.poll(std::time::Duration::from_millis(2));
            }
        }
    }
}
