//! A Kafka topic, and the group of the same name.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pfpipe_testcontainers::Kafka;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{eventually, sleep_ms};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Topic {
    pub name: String,
    pub partitions: i32,
    producer: ThreadedProducer<FirstFailure>,
    watcher: BaseConsumer,
    pub kafka: Arc<Kafka>,
}

fn config(kafka: &Kafka) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.address()).set("reconnect.backoff.max.ms", "500").set("log_level", "0");
    config
}

#[derive(Default)]
struct FirstFailure(OnceLock<String>);

impl rdkafka::ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.to_string());
        }
    }
}

fn producer(kafka: &Kafka, codec: &str) -> ThreadedProducer<FirstFailure> {
    let mut config = config(kafka);
    config.set("enable.idempotence", "true").set("compression.type", codec).set("message.max.bytes", "200000000");
    config.create_with_context(FirstFailure::default()).unwrap()
}

fn admin(kafka: &Kafka) -> AdminClient<DefaultClientContext> {
    config(kafka).create().unwrap()
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

impl Topic {
    pub fn new(kafka: &Arc<Kafka>, partitions: i32) -> Self {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        Self::named(kafka, &format!("topic{}", CREATED.fetch_add(1, Ordering::Relaxed)), partitions, &[])
    }

    pub fn named(kafka: &Arc<Kafka>, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::create(
            kafka,
            &NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) },
        )
    }

    /// Partition 0 is on broker 1, and partition 1 on broker 2.
    pub fn on_two_brokers(kafka: &Arc<Kafka>) -> Self {
        Self::create(kafka, &NewTopic::new("spread", 2, TopicReplication::Variable(&[&[1], &[2]])))
    }

    /// Each partition has a copy on all three, and an acknowledged record is on at least two.
    pub fn on_three_brokers(kafka: &Arc<Kafka>) -> Self {
        let topic = NewTopic::new("replicated", 6, TopicReplication::Fixed(3));
        Self::create(kafka, &topic.set("min.insync.replicas", "2"))
    }

    fn create(kafka: &Arc<Kafka>, topic: &NewTopic<'_>) -> Self {
        let (name, partitions) = (topic.name, topic.num_partitions);
        eventually("the topic is made", || {
            wait(admin(kafka).create_topics([topic], &AdminOptions::new())).unwrap()[0].is_ok()
        });
        let producer = producer(kafka, "lz4");
        let watcher = config(kafka).set("group.id", name).set("isolation.level", "read_uncommitted").create().unwrap();
        let topic = Self { name: name.into(), partitions, producer, watcher, kafka: Arc::clone(kafka) };
        topic.ends();
        topic
    }

    pub fn config(&self) -> ClientConfig {
        config(&self.kafka)
    }

    pub fn transactional_producer(&self) -> BaseProducer {
        let mut config = self.config();
        config.set("transactional.id", &self.name).set("transaction.timeout.ms", "300000");
        let producer: BaseProducer = config.create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        producer
    }

    pub fn compress_with(&mut self, codec: &str) {
        self.producer = producer(&self.kafka, codec);
    }

    pub fn record<'a>(&'a self, partition: i32) -> BaseRecord<'a, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition)
    }

    /// Queues it. `flush` waits for the broker.
    pub fn queue(&self, mut record: BaseRecord<'_, [u8], [u8]>) {
        while let Err((_, refused)) = self.producer.send(record) {
            record = refused;
            sleep_ms(10);
        }
    }

    pub fn flush(&self) {
        eventually("the broker has the records", || self.producer.in_flight_count() == 0);
        assert_eq!(self.producer.context().0.get(), None);
    }

    pub fn send(&self, partition: i32, payloads: &[&str]) {
        payloads.iter().for_each(|payload| self.queue(self.record(partition).payload(payload.as_bytes())));
        self.flush();
    }

    pub fn grow_to(&mut self, partitions: i32) {
        wait(
            admin(&self.kafka)
                .create_partitions([&NewPartitions::new(&self.name, partitions as usize)], &AdminOptions::new()),
        )
        .unwrap();
        self.partitions = partitions;
        // Clients that know the topic would not look again for minutes.
        eventually("the partitions exist", || {
            let metadata = self.watcher.fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
            metadata.topics()[0].partitions().len() == partitions as usize
        });
        self.compress_with("lz4");
        self.ends();
    }

    /// -1 where there is none.
    pub fn leader_of(&self, partition: i32) -> i32 {
        let Ok(metadata) = self.watcher.fetch_metadata(Some(&self.name), Duration::from_secs(5)) else { return 0 };
        metadata.topics()[0].partitions().iter().find(|one| one.id() == partition).unwrap().leader()
    }

    /// Its other settings go back to their defaults.
    pub fn set(&self, setting: &str, value: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(&self.name)).set(setting, value);
        wait(admin(&self.kafka).alter_configs(&[change], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn delete(&self) {
        wait(admin(&self.kafka).delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// As when its offsets expire.
    pub fn delete_group(&self) {
        eventually("the group is deleted", || {
            wait(admin(&self.kafka).delete_groups(&[&self.name], &AdminOptions::new())).unwrap()[0].is_ok()
        });
    }

    pub fn delete_before(&self, partition: i32, offset: i64) {
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        wait(admin(&self.kafka).delete_records(&before, &AdminOptions::new())).unwrap();
    }

    fn all(&self, offset: Offset) -> TopicPartitionList {
        let mut all = TopicPartitionList::new();
        (0..self.partitions).for_each(|partition| all.add_partition(&self.name, partition).set_offset(offset).unwrap());
        all
    }

    fn offsets(ask: impl Fn() -> rdkafka::error::KafkaResult<TopicPartitionList>) -> Vec<i64> {
        let mut answer = None;
        eventually("the broker answers", || {
            answer = ask().ok().filter(|list| list.elements().iter().all(|entry| entry.error().is_ok()));
            answer.is_some()
        });
        answer.unwrap().elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(-1)).collect()
    }

    pub fn ends(&self) -> Vec<i64> {
        Self::offsets(|| self.watcher.offsets_for_times(self.all(Offset::End), Duration::from_secs(5)))
    }

    /// -1 where there is no commit.
    pub fn committed(&self) -> Vec<i64> {
        Self::offsets(|| self.watcher.committed_offsets(self.all(Offset::Invalid), Duration::from_secs(5)))
    }

    /// As an operator would, with no metadata.
    pub fn move_group_to(&self, offset: i64) {
        self.commit(offset, "");
    }

    pub fn commit(&self, offset: i64, metadata: &str) {
        self.commit_each(&vec![(offset, metadata.into()); self.partitions as usize]);
    }

    pub fn commit_each(&self, commits: &[(i64, String)]) {
        let all = self.all(Offset::Invalid);
        for (mut partition, (offset, metadata)) in all.elements().into_iter().zip(commits) {
            partition.set_offset(Offset::Offset(*offset)).unwrap();
            partition.set_metadata(metadata);
        }
        self.watcher.commit(&all, rdkafka::consumer::CommitMode::Sync).unwrap();
    }

    /// Each partition's offset and metadata.
    pub fn commits(&self) -> Vec<(i64, String)> {
        let all = self.watcher.committed_offsets(self.all(Offset::Invalid), TIMEOUT).unwrap();
        all.elements().iter().map(|one| (one.offset().to_raw().unwrap(), one.metadata().into())).collect()
    }

    pub fn commit_metadata(&self) -> String {
        self.commits().remove(0).1
    }

    #[track_caller]
    pub fn wait_until_committed(&self) {
        let ends = self.ends();
        eventually("the group has committed everything", || self.committed() == ends);
    }

    #[track_caller]
    pub fn wait_for_a_commit(&self) {
        let before = self.committed();
        eventually("the group commits", || self.committed() != before);
    }

    pub fn read_all(&self) -> Vec<OwnedMessage> {
        let reader: BaseConsumer =
            self.config().set("group.id", "reader").set("enable.partition.eof", "true").create().unwrap();
        reader.assign(&self.all(Offset::Beginning)).unwrap();
        let (mut messages, mut ended) = (Vec::new(), 0);
        while ended < self.partitions {
            match reader.poll(TIMEOUT).unwrap() {
                Ok(message) => messages.push(message.detach()),
                Err(_) => ended += 1,
            }
        }
        messages
    }
}
