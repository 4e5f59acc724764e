//! What the brokers know: partitions, their ends, and a group's commits.

use std::cell::Cell;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::{Kafka, Listener, Place, Topics, partition, queue};
use crate::error::{Error, Result};
use crate::source::{Bound, Commit, MarkerName, Reading};
use crate::telemetry::Metrics;

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Cluster {
    pub config: Kafka,
    pub reading: Reading,
    pub metrics: Metrics,
    pub consumer: BaseConsumer<Listener>,
    /// What the client was made with.
    properties: Vec<(String, String)>,
    has_worked: Cell<bool>,
}

impl Cluster {
    pub fn connect(config: &Kafka, reading: &Reading, metrics: &Metrics) -> Result<Self> {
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
        if !reading.commits || reading.bounded {
            properties.0.retain(|(name, _)| name != "group.instance.id");
        }
        Ok(Self {
            consumer: properties.create(&defaults, &fixed, Listener::default())?,
            properties: config.properties.reveal()?,
            config: config.clone(),
            reading: reading.clone(),
            metrics: metrics.clone(),
            has_worked: Cell::new(false),
        })
    }

    /// librdkafka keeps the credentials it was made with, so rotated ones need a new client.
    pub fn has_rotated(&self) -> bool {
        self.config.properties.reveal().is_ok_and(|current| current != self.properties)
    }

    pub fn renewed(&self) -> Result<Self> {
        let renewed = Self::connect(&self.config, &self.reading, &self.metrics)?;
        renewed.has_worked.set(self.has_worked.get());
        Ok(renewed)
    }

    /// Serves the client's events.
    pub fn poll(&self) -> Result<()> {
        while let Some(event) = self.consumer.poll(Duration::ZERO) {
            match event {
                Err(KafkaError::MessageConsumption(code @ Code::GroupAuthorizationFailed)) if self.reading.commits => {
                    return Err(Error::runtime(format!("can't use the group {}: {code}", self.config.group)));
                }
                Err(KafkaError::MessageConsumption(
                    code @ (Code::InconsistentGroupProtocol | Code::InvalidSessionTimeout),
                )) => return Err(Error::runtime(format!("can't join the group {}: {code}", self.config.group))),
                Err(error) => tracing::debug!("{error}"),
                Ok(_) => {}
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
    pub fn partitions(&self) -> Result<(Vec<Place>, Vec<String>)> {
        let asked: Vec<Option<&str>> = match &self.config.topics {
            Topics::Named(names) => names.iter().map(|name| Some(name.as_str())).collect(),
            Topics::Pattern(..) => vec![None],
        };
        let (mut places, mut missing) = (Vec::new(), Vec::new());
        for name in asked {
            let metadata = self.explain("list the topics", self.consumer.fetch_metadata(name, TIMEOUT))?;
            for topic in metadata.topics().iter().filter(|topic| self.config.topics.include(topic.name())) {
                match topic.error() {
                    None => places.extend(topic.partitions().iter().map(|one| (topic.name().to_owned(), one.id()))),
                    Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) => missing.push(topic.name().into()),
                    Some(error) => {
                        let doing = format!("read the topic {}", topic.name());
                        return self.explain(&doing, Err(KafkaError::MetadataFetch(error.into())));
                    }
                }
            }
        }
        places.sort();
        places.dedup();
        Ok((places, missing))
    }

    /// Says which topic is missing, and what the cluster has that is spelt like it.
    pub fn describe_missing(&self, topic: &str) -> String {
        let all = self.consumer.fetch_metadata(None, TIMEOUT).ok();
        let names = all.iter().flat_map(|all| all.topics()).map(|topic| topic.name());
        let nearest = crate::suggest::nearest(topic, names).map(|name| format!("; did you mean `{name}`?"));
        format!("the topic `{topic}` does not exist{}", nearest.unwrap_or_default())
    }

    /// `at` is `Beginning`, `End` or a time. None where no record is that late.
    fn lookup(&self, places: &[Place], at: Offset) -> Result<Vec<Option<u128>>> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let found = list(places.iter().map(|place| (place, at))).and_then(|list| {
            let found = self.consumer.offsets_for_times(list, TIMEOUT)?;
            found.elements().iter().try_for_each(|entry| entry.error())?;
            Ok(found)
        });
        let found = self.explain("look up offsets", found)?;
        self.has_worked.set(true);
        Ok(places.iter().map(|place| offset_in(&found, place)).collect())
    }

    pub fn edge(&self, places: &[Place], edge: Offset) -> Result<Vec<u128>> {
        let offsets: Option<_> = self.lookup(places, edge)?.into_iter().collect();
        offsets.ok_or_else(|| Error::outage("Kafka: a partition has no leader"))
    }

    /// None where the bound says nothing of a partition.
    pub fn resolve(&self, places: &[Place], bound: &Bound) -> Result<Vec<Option<u128>>> {
        let some = |offsets: Vec<u128>| offsets.into_iter().map(Some).collect();
        Ok(match bound {
            Bound::Earliest => some(self.edge(places, Offset::Beginning)?),
            Bound::Latest => some(self.edge(places, Offset::End)?),
            Bound::Timestamp(millis) => {
                // The end comes first, or a record written in between would be passed over.
                let ends = self.edge(places, Offset::End)?;
                let found = self.lookup(places, Offset::Offset(*millis))?;
                found.into_iter().zip(ends).map(|(found, end)| found.or(Some(end))).collect()
            }
            Bound::GroupOffsets => {
                self.committed(places)?.into_iter().map(|commit| commit.map(|commit| commit.position.offset)).collect()
            }
            Bound::Offsets(offsets) => {
                if let Some((number, _)) =
                    offsets.iter().find(|(number, _)| places.iter().all(|place| place.1 != *number))
                {
                    return Err(Error::runtime(format!(
                        "specific-offsets names partition {number}, which does not exist"
                    )));
                }
                let of = |place: &Place| offsets.iter().find(|(number, _)| *number == place.1);
                places.iter().map(|place| of(place).map(|(_, offset)| *offset as u128)).collect()
            }
        })
    }

    /// Where the startup mode puts partitions, given what the group has committed for them.
    pub fn starts(&self, places: &[Place], committed: &[Option<Commit>]) -> Result<Vec<u128>> {
        let start = self.reading.start(self.config.start.as_ref());
        let chosen =
            if start == Bound::GroupOffsets { vec![None; places.len()] } else { self.resolve(places, &start)? };
        let fallback = match self.config.start_without_commit.as_ref() {
            Some(fallback) => self.resolve(places, fallback)?,
            None => vec![None; places.len()],
        };
        let start_of = |index: usize| {
            let committed = committed[index].as_ref().map(|commit| commit.position.offset);
            chosen[index].or(committed).or(fallback[index]).ok_or_else(|| {
                Error::runtime(format!("{} has no commit, and `auto.offset.reset` is none", partition(&places[index])))
            })
        };
        (0..places.len()).map(start_of).collect()
    }

    /// An offset that something else committed begins a new generation.
    pub fn committed(&self, places: &[Place]) -> Result<Vec<Option<Commit>>> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let found = list(places.iter().map(|place| (place, Offset::Invalid))).and_then(|list| {
            let found = self.consumer.committed_offsets(list, TIMEOUT)?;
            found.elements().iter().try_for_each(|entry| entry.error())?;
            Ok(found)
        });
        let found = self.explain("read the group's offsets", found)?;
        let commit_of = |place: &Place| {
            let Some(offset) = offset_in(&found, place) else { return Ok(None) };
            let stored = Commit::decode(queue::metadata(&found, place))?;
            Ok(Some(stored.filter(|commit| commit.position.offset == offset).unwrap_or(Commit::starting_at(offset))))
        };
        places.iter().map(commit_of).collect()
    }

    /// False where the group has members and this client is not one of them.
    pub fn commit<'a>(&self, commits: impl IntoIterator<Item = (&'a Place, &'a Commit)>) -> Result<bool> {
        let mut offsets = TopicPartitionList::new();
        for ((topic, number), commit) in commits {
            let mut entry = offsets.add_partition(topic, *number);
            self.explain("commit", entry.set_offset(Offset::Offset(commit.position.offset as i64)))?;
            entry.set_metadata(commit.encode());
        }
        if offsets.count() == 0 {
            return Ok(true);
        }
        match self.consumer.commit(&offsets, CommitMode::Sync) {
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Ok(false),
            outcome => self.explain("commit", outcome).map(|()| true),
        }
    }

    /// Stops the job where records are gone before they were read, or else moves their commits to what is left.
    pub fn check_retention(&self, places: &[Place], commits: &mut [Commit]) -> Result<()> {
        let (firsts, ends) = (self.edge(places, Offset::Beginning)?, self.edge(places, Offset::End)?);
        for (index, commit) in commits.iter_mut().enumerate() {
            let (next, first, end) = (commit.position.offset, firsts[index], ends[index]);
            let loss = match next {
                _ if next < first => format!("offsets {next} to {} were deleted before they were counted", first - 1),
                _ if next > end => format!("the position {next} is past the end, {end}: it was truncated or made anew"),
                _ => continue,
            };
            let loss = format!("{}: {loss}", partition(&places[index]));
            if self.config.fail_on_data_loss {
                return Err(Error::runtime(format!(
                    "{loss}; to go on from offset {first}, set `fail-on-data-loss: false`"
                )));
            }
            tracing::warn!("{loss}; going on from offset {first}");
            self.metrics.records_lost.inc_by(first.saturating_sub(next) as u64);
            *commit = Commit::starting_at(first);
        }
        Ok(())
    }

    /// Names the cluster too, since groups in two of them may feed one Redis.
    pub fn marker(&self, (topic, number): &Place) -> Result<MarkerName> {
        let cluster = self.consumer.client().fetch_cluster_id(TIMEOUT);
        let cluster = cluster.ok_or_else(|| Error::outage("Kafka: can't read the cluster's id"))?;
        Ok(MarkerName { name: format!("{}:{cluster}:{topic}:{number}", self.config.group), temporary: false })
    }

    pub fn lags(&self, places: &[Place], commits: &[Commit]) -> Result<Vec<u64>> {
        if places.is_empty() {
            self.partitions()?;
        }
        let lag = |(end, commit): (u128, &Commit)| end.saturating_sub(commit.position.fresh()) as u64;
        Ok(self.edge(places, Offset::End)?.into_iter().zip(commits).map(lag).collect())
    }
}

pub fn list<'a>(offsets: impl IntoIterator<Item = (&'a Place, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    offsets
        .into_iter()
        .try_for_each(|((topic, number), offset)| list.add_partition(topic, *number).set_offset(offset))?;
    Ok(list)
}

fn offset_in(list: &TopicPartitionList, (topic, number): &Place) -> Option<u128> {
    match list.find_partition(topic, *number)?.offset() {
        Offset::Offset(offset) => offset.try_into().ok(),
        _ => None,
    }
}
