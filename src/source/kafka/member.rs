//! An unbounded job's place in its consumer group.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::client::{self, Rebalance};
use super::cluster::Cluster;
use super::fetch::Fetcher;
use super::{Place, lane};
use crate::error::{Error, Result};
use crate::source::{Commit, Lane, Position, Reader, Source};

/// A job that has nothing to read yet looks more often.
const FIRST_DISCOVERY: Duration = Duration::from_secs(2);

pub struct Member {
    cluster: Cluster,
    /// Every partition of the subscribed topics. None before subscribing.
    all: Option<Vec<Place>>,
    discovered: Instant,
    /// None until the group first answers.
    owned: Option<BTreeSet<Place>>,
    /// A revocation that waits for the job to drain and commit.
    revoking: Option<Rebalance>,
    places: Vec<Place>,
    commits: Vec<Commit>,
    changed: bool,
    /// The startup mode's choice, in case the group's other members kept it from being committed.
    first_starts: HashMap<Place, Commit>,
}

impl Member {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            all: None,
            discovered: Instant::now(),
            owned: None,
            revoking: None,
            places: Vec::new(),
            commits: Vec::new(),
            changed: false,
            first_starts: HashMap::new(),
        }
    }

    /// The start is committed for all partitions before joining, so that every replica sees the same one.
    fn start(&mut self) -> Result<()> {
        let cluster = &self.cluster;
        let (places, missing) = cluster.partitions()?;
        missing.iter().for_each(|topic| tracing::warn!("{}; waiting for it", cluster.describe_missing(topic)));
        if places.is_empty() && missing.is_empty() {
            tracing::warn!("there are no {} yet; waiting for one", cluster.config.topics);
        }
        let committed = if cluster.reading.reset { vec![None; places.len()] } else { cluster.committed(&places)? };
        if committed.iter().all(Option::is_none) {
            let starts = cluster.starts(&places, &committed)?.into_iter().map(Commit::starting_at);
            self.first_starts = places.iter().cloned().zip(starts).collect();
            if !cluster.commit(&self.first_starts)? && cluster.reading.reset {
                let group = &cluster.config.group;
                return Err(Error::runtime(format!("the group {group} has live members; stop them before --reset")));
            }
        }
        tracing::info!(
            "joining the group {}, which first waits for any crashed member to time out",
            cluster.config.group
        );
        self.cluster.reading.reset = false;
        self.subscribe(places)
    }

    /// By name, since librdkafka's patterns are not Java's.
    fn subscribe(&mut self, places: Vec<Place>) -> Result<()> {
        fn topics(places: &[Place]) -> Vec<&str> {
            places.iter().map(|place| place.0.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
        }
        let wanted = topics(&places);
        if !wanted.is_empty() && self.all.as_deref().map(topics).as_ref() != Some(&wanted) {
            self.cluster.explain("subscribe", self.cluster.consumer.subscribe(&wanted))?;
        }
        (self.all, self.discovered) = (Some(places), Instant::now());
        Ok(())
    }

    fn discover(&mut self) -> Result<()> {
        let Some(all) = &self.all else { return Ok(()) };
        let interval = if all.is_empty() { FIRST_DISCOVERY } else { self.cluster.config.discovery };
        if self.discovered.elapsed() < interval {
            return Ok(());
        }
        self.discovered = Instant::now();
        let (places, _) = self.cluster.partitions()?;
        self.subscribe(places)
    }

    fn finish_revoking(&mut self) -> Result<()> {
        let Some(rebalance) = self.revoking.take() else { return Ok(()) };
        if let (Rebalance::Revoke(places), Some(owned)) = (&rebalance, &mut self.owned) {
            places.iter().for_each(|place| _ = owned.remove(place));
        }
        self.cluster.explain("rebalance", client::answer(&self.cluster.consumer, &rebalance))
    }

    /// Where one process must read everything, it is the owner of the first partition.
    fn wanted(&self) -> Option<Vec<Place>> {
        let (all, owned) = (self.all.as_ref()?, self.owned.as_ref()?);
        Some(match self.cluster.reading.exclusive {
            true if all.first().is_some_and(|first| owned.contains(first)) => all.clone(),
            true => Vec::new(),
            false => owned.iter().cloned().collect(),
        })
    }
}

impl Source for Member {
    fn watch(&mut self) -> Result<bool> {
        self.cluster.poll()?;
        match self.cluster.consumer.context().take_rebalance() {
            Some(rebalance @ Rebalance::Assign(_)) => {
                self.cluster.explain("rebalance", client::answer(&self.cluster.consumer, &rebalance))?;
                let (Rebalance::Assign(places) | Rebalance::Revoke(places)) = rebalance;
                self.owned.get_or_insert_default().extend(places);
            }
            Some(Rebalance::Revoke(places)) => {
                let leader = self.all.as_ref().and_then(|all| all.first());
                let matters = |place| if self.cluster.reading.exclusive { Some(place) == leader } else { true };
                let interrupts = !self.places.is_empty() && places.iter().any(matters);
                self.revoking = Some(Rebalance::Revoke(places));
                self.changed |= interrupts;
                if self.cluster.consumer.assignment_lost() {
                    // Another member may own them already, and a commit could take it back in time.
                    self.places.clear();
                }
                if !interrupts || self.places.is_empty() {
                    self.finish_revoking()?;
                }
            }
            None => {}
        }
        self.discover()?;
        self.changed |= self.wanted().is_some_and(|wanted| wanted != self.places);
        Ok(self.changed)
    }

    fn claim(&mut self) -> Result<Option<Vec<Lane>>> {
        self.places.clear();
        self.finish_revoking()?;
        if self.cluster.has_rotated() {
            *self = Self::new(self.cluster.renewed()?);
        }
        if self.all.is_none() {
            self.start()?;
        }
        let Some(places) = self.wanted() else { return Ok(None) };
        let cluster = &self.cluster;
        let stored = cluster.committed(&places)?.into_iter().zip(cluster.edge(&places, Offset::Beginning)?);
        let or_start = |(place, (commit, first)): (&Place, (Option<Commit>, u128))| {
            commit.or_else(|| self.first_starts.get(place).cloned()).unwrap_or(Commit::starting_at(first))
        };
        let mut commits: Vec<_> = places.iter().zip(stored).map(or_start).collect();
        cluster.check_retention(&places, &mut commits)?;
        let lanes = places
            .iter()
            .zip(&commits)
            .map(|(place, commit)| Ok(lane(place, commit.clone(), cluster.marker(place)?, None)));
        let lanes = lanes.collect::<Result<_>>()?;
        (self.places, self.commits, self.changed) = (places, commits, false);
        Ok(Some(lanes))
    }

    fn reader(&mut self, starts: &[Position]) -> Result<Box<dyn Reader>> {
        if starts.len() != self.places.len() {
            return Err(lost());
        }
        Ok(Box::new(Fetcher::start(&self.cluster, &self.places, starts, None)?))
    }

    fn commit(&mut self, commits: &[(usize, Commit)]) -> Result<()> {
        let owned = !self.places.is_empty() && !self.cluster.consumer.assignment_lost();
        if !owned || !self.cluster.commit(commits.iter().map(|(lane, commit)| (&self.places[*lane], commit)))? {
            return Err(lost());
        }
        commits.iter().for_each(|(lane, commit)| self.commits[*lane].clone_from(commit));
        Ok(())
    }

    fn lags(&mut self) -> Result<Vec<u64>> {
        self.changed |= self.cluster.has_rotated();
        self.cluster.lags(&self.places, &self.commits)
    }
}

fn lost() -> Error {
    Error::outage("Kafka: the group has taken this member's partitions away")
}

impl Drop for Member {
    fn drop(&mut self) {
        // Leaving waits for every rebalance to be answered.
        self.cluster.consumer.context().close();
        for rebalance in self.revoking.take().into_iter().chain(self.cluster.consumer.context().take_rebalance()) {
            let _ = client::answer(&self.cluster.consumer, &rebalance);
        }
    }
}
