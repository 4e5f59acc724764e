//! What the brokers know: partitions, their ends, and a group's commits.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset as At, TopicPartitionList};

use super::{Kafka, Topics, partition};
use crate::clients::kafka::{self, CompactedTopics, Consumer, TopicPartition};
use crate::engine::source::{Opening, Partial};
use crate::progress::{Commit, Committed, Extent, Offset, Position, RunMode};
use crate::runtime::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);
/// How long what is known of leaders and of topics' ids serves a measure.
const METADATA_AGE: Duration = Duration::from_secs(3);
/// Several calls in a row need not each ask again.
const JUST_NOW: Duration = Duration::from_millis(200);

pub struct Cluster {
    pub config: Kafka,
    pub opening: Opening,
    pub consumer: Consumer,
    /// What the client was made with.
    properties: Vec<(String, String)>,
    has_worked: Cell<bool>,
    known: Known,
}

#[derive(Default)]
struct Known {
    at: Option<Instant>,
    /// Each partition's leader, if it has one.
    leaders: BTreeMap<TopicPartition, Option<i32>>,
    /// Named topics that don't exist.
    missing: Vec<String>,
    ids: HashMap<String, u64>,
}

/// A group's offset for a partition, with its metadata.
#[derive(Clone)]
pub struct Stored {
    pub offset: Offset,
    pub metadata: String,
}

impl Stored {
    pub fn of(commit: &Commit) -> Self {
        Self { offset: commit.position.offset, metadata: commit.encode_as_metadata() }
    }

    pub fn read(&self) -> Result<Committed> {
        Ok(match Commit::decode(self.metadata.as_bytes())? {
            Some(commit) if commit.position.offset == self.offset => Committed::Ours(commit),
            earlier => Committed::Foreign { position: Position::at(self.offset), earlier },
        })
    }
}

pub enum Refused {
    /// The group has members, and this client is not one of them.
    NotAMember,
    Partitions(Vec<(TopicPartition, Error)>),
}

impl Cluster {
    pub fn connect(config: &Kafka, opening: &Opening) -> Result<Self> {
        let classic = config.properties.get("group.protocol").is_none_or(|protocol| protocol == "classic");
        let refresh = config.discovery.as_millis().clamp(100, 3_600_000).to_string();
        let mut defaults = vec![("group.protocol", "classic"), ("topic.metadata.refresh.interval.ms", &refresh)];
        if classic {
            defaults.push(("partition.assignment.strategy", "cooperative-sticky"));
        }
        let fixed = [
            ("group.id", config.group.as_str()),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            // So that "latest" is the log's true end, not the start of a transaction that is still open.
            ("isolation.level", "read_uncommitted"),
        ];
        let mut properties = config.properties.clone();
        if opening.mode != RunMode::Live {
            properties.named.retain(|(name, _)| name != "group.instance.id");
        }
        Ok(Self {
            consumer: Consumer::new(properties.create(&defaults, &fixed)?),
            properties: config.properties.reveal()?,
            config: config.clone(),
            opening: opening.clone(),
            has_worked: Cell::new(false),
            known: Known::default(),
        })
    }

    /// librdkafka keeps the credentials it was made with, so rotated ones need a new client.
    pub fn has_rotated(&self) -> bool {
        self.config.properties.reveal().is_ok_and(|current| current != self.properties)
    }

    pub fn renewed(&mut self) -> Result<Self> {
        let mut renewed = Self::connect(&self.config, &self.opening)?;
        renewed.known = std::mem::take(&mut self.known);
        renewed.has_worked.set(self.has_worked.get());
        Ok(renewed)
    }

    /// Serves the client's events.
    pub fn poll(&self) -> Result<()> {
        let group = &self.config.group;
        // A member that does not poll is put out of its group, even with nothing waiting.
        let first = self.consumer.poll(Duration::ZERO).and_then(KafkaResult::err);
        for error in first.into_iter().chain(self.consumer.serve_events()) {
            match error {
                KafkaError::MessageConsumption(code @ Code::GroupAuthorizationFailed)
                    if self.opening.mode.commits() =>
                {
                    return Err(Error::runtime(format!("can't use the group {group}: {code}")));
                }
                KafkaError::MessageConsumption(
                    code @ (Code::InconsistentGroupProtocol | Code::InvalidSessionTimeout),
                ) => return Err(Error::runtime(format!("can't join the group {group}: {code}"))),
                error => tracing::debug!("{error}"),
            }
            if let Some((_, reason)) = self.consumer.client().fatal_error() {
                return Err(Error::runtime(format!("the Kafka client failed: {reason}")));
            }
        }
        Ok(())
    }

    /// A refused login, certificate or right is a mistake at first. Once Kafka has worked, it is an outage.
    pub fn explain<T>(&self, doing: &str, outcome: KafkaResult<T>) -> Result<T> {
        let error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        self.poll()?;
        let code = error.rdkafka_error_code();
        let denied = matches!(code, Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed));
        let (cause, refused) = match (self.consumer.context().take_trouble(), code) {
            (Some(trouble), Some(Code::BrokerTransportFailure | Code::OperationTimedOut | Code::AllBrokersDown)) => {
                trouble
            }
            (_, Some(code)) => (code.to_string(), denied),
            (_, None) => (error.to_string(), false),
        };
        let message = format!("Kafka: can't {doing}: {cause}");
        Err(if refused && !self.has_worked.get() { Error::runtime(message) } else { Error::outage(message) })
    }

    /// The partitions to read, in order, and the named topics that don't exist.
    pub fn partitions(&mut self) -> Result<(Vec<TopicPartition>, Vec<String>)> {
        self.refresh(JUST_NOW)?;
        Ok((self.known.leaders.keys().cloned().collect(), self.known.missing.clone()))
    }

    /// Whether its topic was there when the brokers were last asked.
    pub fn exists(&self, one: &TopicPartition) -> bool {
        self.known.leaders.contains_key(one)
    }

    fn refresh(&mut self, tolerated: Duration) -> Result<()> {
        if self.known.at.is_some_and(|at| at.elapsed() < tolerated) {
            return Ok(());
        }
        let named: Vec<&str> = match &self.config.topics {
            Topics::Named(names) => names.iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect(),
            Topics::Pattern(..) => Vec::new(),
        };
        let named_ids = (!named.is_empty()).then(|| self.consumer.ask_topic_ids(&named, TIMEOUT));
        let asked = if named.is_empty() { vec![None] } else { named.iter().copied().map(Some).collect() };
        let mut known = Known::default();
        for name in asked {
            self.opening.cancel.check()?;
            let metadata = self.explain("list the topics", self.consumer.fetch_metadata(name, TIMEOUT))?;
            for topic in metadata.topics().iter().filter(|topic| self.config.topics.include(topic.name())) {
                let name: Arc<str> = topic.name().into();
                match topic.error() {
                    None => {
                        for one in topic.partitions() {
                            known
                                .leaders
                                .insert((Arc::clone(&name), one.id()), Some(one.leader()).filter(|id| *id >= 0));
                        }
                    }
                    Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) => {
                        known.missing.push(name.to_string())
                    }
                    Some(error) => {
                        return self
                            .explain(&format!("read the topic {name}"), Err(KafkaError::MetadataFetch(error.into())));
                    }
                }
            }
        }
        let found: Vec<_> =
            known.leaders.keys().map(|(topic, _)| &**topic).collect::<BTreeSet<_>>().into_iter().collect();
        let ids = named_ids.or_else(|| (!found.is_empty()).then(|| self.consumer.ask_topic_ids(&found, TIMEOUT)));
        let ids = ids.map(|ids| ids.wait()).unwrap_or_default();
        self.known = Known { at: Some(Instant::now()), ids, ..known };
        Ok(())
    }

    /// Of the topics of these partitions. None where there are none.
    pub fn ask_which_are_compacted(&self, asked: &[TopicPartition]) -> Option<CompactedTopics<'_>> {
        let topics = Vec::from_iter(BTreeSet::from_iter(asked.iter().map(|(topic, _)| &**topic)));
        (!topics.is_empty()).then(|| self.consumer.ask_which_are_compacted(&topics, TIMEOUT))
    }

    /// Says which topic is missing, and what the cluster has that is spelt like it.
    pub fn describe_missing(&self, topic: &str) -> String {
        let all = self.consumer.fetch_metadata(None, TIMEOUT).ok();
        let names = all.iter().flat_map(|all| all.topics()).map(|topic| topic.name());
        let nearest = crate::runtime::suggest::nearest(topic, names).map(|name| format!("; did you mean `{name}`?"));
        format!("the topic `{topic}` does not exist{}", nearest.unwrap_or_default())
    }

    /// `at` is `Beginning`, `End` or a time. None where no record is that late.
    pub fn lookup(&self, asked: &[(TopicPartition, At)]) -> Result<Vec<Option<Offset>>> {
        self.opening.cancel.check()?;
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let found = list(asked.iter().map(|(one, at)| (one, *at))).and_then(|list| {
            let found = self.consumer.offsets_for_times(list, TIMEOUT)?;
            found.elements().iter().try_for_each(|entry| entry.error())?;
            Ok(found)
        });
        let found = self.explain("look up offsets", found)?;
        self.has_worked.set(true);
        Ok(asked.iter().map(|(one, _)| offset_in(&found, one)).collect())
    }

    /// Where the records from a time on begin. `extents` come first, or one written in between would be passed over.
    pub fn first_since(&self, extents: &[(TopicPartition, Extent)], millis: i64) -> Result<Vec<Offset>> {
        let asked: Vec<_> = extents.iter().map(|(one, _)| (one.clone(), At::Offset(millis.max(0)))).collect();
        Ok(self
            .lookup(&asked)?
            .into_iter()
            .zip(extents)
            .map(|(found, (_, extent))| found.unwrap_or(extent.end))
            .collect())
    }

    /// For a claim, which must not go by a topic's old id.
    pub fn extents(&mut self, asked: &[TopicPartition]) -> Result<Partial<(TopicPartition, Extent)>> {
        self.refresh(JUST_NOW)?;
        self.measure(asked)
    }

    /// In the order asked. A partition with no leader, or whose leader is away, costs the others nothing but time.
    pub fn measure(&mut self, asked: &[TopicPartition]) -> Result<Partial<(TopicPartition, Extent)>> {
        self.refresh(METADATA_AGE)?;
        let mut extents = Partial::default();
        let mut by_leader: BTreeMap<i32, Vec<TopicPartition>> = BTreeMap::new();
        for one in asked {
            match self.known.leaders.get(one) {
                Some(Some(leader)) => by_leader.entry(*leader).or_default().push(one.clone()),
                Some(None) => extents.trouble = Some(Error::outage(format!("Kafka: {} has no leader", partition(one)))),
                None => extents.trouble = Some(Error::outage(format!("Kafka: {} does not exist", partition(one)))),
            }
        }
        match self.edges(&by_leader.values().flatten().cloned().collect::<Vec<_>>()) {
            Ok(all) => extents.each = all,
            Err(error) if error.is_outage() && by_leader.len() > 1 => {
                let mut answers = Partial::default();
                for led in by_leader.values() {
                    answers.push(self.edges(led))?;
                }
                extents.each = answers.each.into_iter().flatten().collect();
                extents.trouble = answers.trouble.or(extents.trouble);
            }
            Err(error) => extents.push(Err(error))?,
        }
        if extents.trouble.is_some() {
            self.known.at = None;
        }
        let order: HashMap<_, _> = asked.iter().zip(0..).collect();
        extents.each.sort_by_key(|(one, _)| order[one]);
        Ok(extents)
    }

    fn edges(&self, asked: &[TopicPartition]) -> Result<Vec<(TopicPartition, Extent)>> {
        let edge = |at: At| {
            let found = self.lookup(&asked.iter().map(|one| (one.clone(), at)).collect::<Vec<_>>())?;
            found
                .into_iter()
                .collect::<Option<Vec<_>>>()
                .ok_or_else(|| Error::outage("Kafka: a partition has no leader"))
        };
        let (firsts, ends) = (edge(At::Beginning)?, edge(At::End)?);
        let extent = |(one, (first, end)): (&TopicPartition, (Offset, Offset))| {
            let log = self.known.ids.get(&*one.0).map(|id| *id as u32);
            let records = end.saturating_sub(first) as u64;
            (one.clone(), Extent { first: Position::at(first), end, records, log, thinned_up_to: 0 })
        };
        Ok(asked.iter().zip(firsts.into_iter().zip(ends)).map(extent).collect())
    }

    pub fn stored(&self, asked: &[TopicPartition]) -> Result<Vec<Option<Stored>>> {
        self.opening.cancel.check()?;
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let found = list(asked.iter().map(|one| (one, At::Invalid))).and_then(|list| {
            let found = self.consumer.committed_offsets(list, TIMEOUT)?;
            found.elements().iter().try_for_each(|entry| entry.error())?;
            Ok(found)
        });
        let found = self.explain("read the group's offsets", found)?;
        let stored = |one: &TopicPartition| {
            let metadata = String::from_utf8_lossy(&kafka::metadata(&found, one)).into_owned();
            Some(Stored { offset: offset_in(&found, one)?, metadata })
        };
        Ok(asked.iter().map(stored).collect())
    }

    /// None where all are accepted.
    pub fn commit(&self, commits: &[(TopicPartition, Stored)]) -> Result<Option<Refused>> {
        self.opening.cancel.check()?;
        if commits.is_empty() {
            return Ok(None);
        }
        let mut offsets = TopicPartitionList::new();
        for ((topic, number), stored) in commits {
            let mut entry = offsets.add_partition(topic, *number);
            self.explain("commit", entry.set_offset(At::Offset(stored.offset as i64)))?;
            entry.set_metadata(&stored.metadata);
        }
        let refusals = match self.consumer.commit_within(&offsets, TIMEOUT) {
            Err(Code::UnknownMemberId) => return Ok(Some(Refused::NotAMember)),
            outcome => self.explain("commit", outcome.map_err(KafkaError::ConsumerCommit))?,
        };
        let mut refused = Vec::new();
        for (topic, number, code) in refusals {
            match self.explain("commit", Err(KafkaError::ConsumerCommit(code))) {
                _ if code == Code::UnknownMemberId => return Ok(Some(Refused::NotAMember)),
                Err(error) if error.is_outage() => refused.push(((topic.into(), number), error)),
                outcome => outcome?,
            }
        }
        Ok((!refused.is_empty()).then_some(Refused::Partitions(refused)))
    }

    /// Names the cluster too, since groups in two of them may feed one Redis.
    pub fn marker(&self, (topic, number): &TopicPartition) -> Result<Arc<str>> {
        let cluster = self.consumer.client().fetch_cluster_id(TIMEOUT);
        let cluster = cluster.ok_or_else(|| Error::outage("Kafka: can't read the cluster's id"))?;
        Ok(format!("{}:{cluster}:{topic}:{number}", self.config.group).into())
    }
}

pub fn list<'a>(offsets: impl IntoIterator<Item = (&'a TopicPartition, At)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition(topic, *number).set_offset(offset)?;
    }
    Ok(list)
}

fn offset_in(list: &TopicPartitionList, (topic, number): &TopicPartition) -> Option<Offset> {
    match list.find_partition(topic, *number)?.offset() {
        At::Offset(offset) => offset.try_into().ok(),
        _ => None,
    }
}
