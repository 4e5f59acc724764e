//! What the hand-written peers share. Arguments: PROGRAM BROKER TOPIC RECORDS REDIS_PORT.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

#[derive(serde::Deserialize)]
pub struct View<'a> {
    pub ts: &'a str,
    pub user_id: &'a str,
    pub country: &'a str,
    pub status: u32,
}

pub struct Setup {
    pub program: String,
    pub consumer: BaseConsumer,
    pub records: u64,
    pub redis: String,
}

pub fn setup() -> Setup {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [program, broker, topic, records, port] = &arguments[..] else { panic!("see the top of common.rs") };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker)
        .set("check.crcs", "true")
        .set("group.id", "peer")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "1")
        .set("queued.max.messages.kbytes", "16384")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap();
    let mut all = TopicPartitionList::new();
    for partition in consumer.fetch_metadata(Some(topic), Duration::from_secs(20)).unwrap().topics()[0].partitions() {
        all.add_partition_offset(topic, partition.id(), Offset::Offset(0)).unwrap();
    }
    consumer.assign(&all).unwrap();
    Setup { program: program.clone(), consumer, records: records.parse().unwrap(), redis: format!("127.0.0.1:{port}") }
}
