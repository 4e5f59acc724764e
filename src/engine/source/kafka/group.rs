//! A live job's place in its consumer group.

use std::collections::BTreeSet;
use std::sync::Arc;

use rdkafka::consumer::Consumer;

use super::cluster::Cluster;
use crate::clients::kafka::{self, Rebalance, TopicPartition};
use crate::runtime::error::Result;

#[derive(Default)]
pub struct Membership {
    topics: BTreeSet<Arc<str>>,
    /// None until the group first answers.
    owned: Option<BTreeSet<TopicPartition>>,
    /// A revocation that waits for the job to drain and commit.
    revoking: Option<Rebalance>,
}

impl Membership {
    /// By name, since librdkafka's patterns are not Java's.
    pub fn subscribe(&mut self, cluster: &Cluster, all: &[TopicPartition]) -> Result<()> {
        let topics: BTreeSet<_> = all.iter().map(|(topic, _)| Arc::clone(topic)).collect();
        // A topic that is deleted stays subscribed: dropping it would take every partition from every member.
        if !topics.is_subset(&self.topics) {
            let names: Vec<_> = topics.iter().map(|topic| &**topic).collect();
            cluster.explain("subscribe", cluster.consumer.subscribe(&names))?;
            self.topics = topics;
        }
        Ok(())
    }

    /// Takes in what the group has said. True where it has given the revoked partitions to others already.
    pub fn hear(&mut self, cluster: &Cluster) -> Result<bool> {
        let Some(rebalance) = cluster.consumer.context().take_rebalance() else { return Ok(false) };
        match &rebalance {
            Rebalance::Assign(assigned) => {
                cluster.explain("rebalance", kafka::answer(&cluster.consumer, &rebalance))?;
                self.owned.get_or_insert_default().extend(assigned.iter().cloned());
                Ok(false)
            }
            Rebalance::Revoke(revoked) => {
                self.owned.get_or_insert_default().retain(|one| !revoked.contains(one));
                self.revoking = Some(rebalance);
                Ok(cluster.consumer.assignment_lost())
            }
        }
    }

    /// Where one process must read everything, it is the owner of the first partition.
    pub fn wanted(&self, all: &[TopicPartition], is_exclusive: bool) -> Option<BTreeSet<TopicPartition>> {
        let owned = self.owned.as_ref()?;
        Some(match is_exclusive {
            true if all.first().is_some_and(|first| owned.contains(first)) => all.iter().cloned().collect(),
            true => BTreeSet::new(),
            false => owned.clone(),
        })
    }

    pub fn finish_revoking(&mut self, cluster: &Cluster) -> Result<()> {
        let Some(rebalance) = self.revoking.take() else { return Ok(()) };
        cluster.explain("rebalance", kafka::answer(&cluster.consumer, &rebalance))
    }

    /// Leaving waits for every rebalance to be answered.
    pub fn prepare_to_leave(&mut self, cluster: &Cluster) {
        for rebalance in self.revoking.take().into_iter().chain(cluster.consumer.context().take_rebalance()) {
            let _ = kafka::answer(&cluster.consumer, &rebalance);
        }
    }
}
