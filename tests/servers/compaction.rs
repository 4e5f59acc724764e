//! Compaction and transactions both leave offsets with no record. Only compaction makes a row partial.

use std::sync::Arc;

use rdkafka::producer::{BaseProducer, Producer};

use crate::rebuild_safety::rebuild;
use crate::support::*;

/// One more person comes on 10 December, in a transaction. That takes two offsets.
fn commit_a_view(archive: &Archive, producer: &BaseProducer, uid: u32) {
    let (end, key, payload) = (archive.topic.ends()[0] + 2, uid.to_string(), view(uid, 10).to_string());
    producer.begin_transaction().unwrap();
    producer.send(archive.topic.record(0).key(key.as_bytes()).payload(payload.as_bytes())).unwrap();
    producer.commit_transaction(TIMEOUT).unwrap();
    eventually("the transaction has ended", || archive.topic.ends() == [end]);
}

/// The job has counted 10 December, whose records compaction has since removed.
fn counted_and_then_compacted() -> (Archive, Job) {
    let archive = Archive::compacted();
    archive.day(10, 0..100);
    archive.deployed(EXACT);
    archive.day(11, 0..100);
    archive.wait_until_compacted_up_to(100);
    let job = archive.deployed(EXACT);
    (archive, job)
}

#[test]
fn a_repair_from_a_compacted_topic_leaves_the_day_marked() {
    let (archive, job) = counted_and_then_compacted();
    assert_eq!(job.visitors_on(10..=10), (100, true));
    archive.redis.tell("FLUSHALL");
    job.run_to_the_end();
    assert_eq!(job.visitors_on(10..=10), (0, false));
}

#[test]
fn a_group_that_was_moved_back_still_notices_compaction_after_a_flush() {
    let (archive, job) = counted_and_then_compacted();
    // So that only the commit can tell.
    archive.topic.set("cleanup.policy", "delete");
    archive.topic.move_group_to(0);
    let nowhere = "--set=source.scan.bounded.specific-offsets=partition:0,offset:0";
    job.run(&["--set=source.scan.bounded.mode=specific-offsets", nowhere]).exits(0);
    assert_eq!(archive.topic.committed(), [0]);
    archive.redis.tell("FLUSHALL");
    job.run_to_the_end();
    assert_eq!(job.visitors_on(10..=10), (0, false));
}

#[test]
fn a_day_that_was_compacted_before_it_was_read_is_marked() {
    // The job is new, was down meanwhile, or starts at the end and is given the past by a backfill.
    for history in ["new", "down", "backfill"] {
        let archive = Archive::compacted();
        let job = archive.job(EXACT);
        if history == "down" {
            archive.day(9, 0..1);
            job.run_to_the_end();
        }
        archive.day(10, 0..100);
        archive.day(11, 0..100);
        archive.wait_until_compacted_up_to(archive.topic.ends()[0] - 100);
        if history == "backfill" {
            job.run(&["--bounded", "--set=source.scan.startup.mode=latest-offset"]).exits(0);
            job.run(&["--only", "visitors"]).exits(0);
        } else {
            job.run_to_the_end();
        }
        assert_eq!(job.visitors_on(10..=10), (0, false), "{history}");
        assert_eq!(job.visitors_on(11..=11).0, 100, "{history}");

        let job = job.with_file("tenth", lines((0..100).map(|uid| view(uid, 10))));
        rebuild(&job, 10, 10, &["--input=tenth"]).exits(0);
        assert_eq!(job.visitors_on(10..=10), (100, true), "{history}");
        job.command("accept", &["--to=2026-12-11"]).exits(0);
        assert_eq!(job.visitors_on(11..=11), (100, true), "{history}");
    }
}

#[test]
fn a_compacted_topic_that_still_has_every_record_marks_nothing() {
    let archive = Archive::compacted();
    archive.day(10, 0..100);
    assert_eq!(archive.deployed(EXACT).visitors_on(10..=10), (100, true));
}

#[test]
fn transactions_on_a_compacted_topic_mark_nothing_once_the_job_has_seen_one_come() {
    let mut archive = Archive::new();
    archive.remake(&[("cleanup.policy", "compact")]);
    let (job, producer) = (archive.job(EXACT), archive.topic.transactional_producer());
    archive.day(10, 0..1);
    let running = job.start(&[]);
    archive.topic.wait_until_committed();
    commit_a_view(&archive, &producer, 1);
    archive.topic.wait_until_committed();
    running.terminate().exits(0);
    (2..4).for_each(|uid| commit_a_view(&archive, &producer, uid));
    job.run_to_the_end();
    assert_eq!(job.visitors_on(10..=10), (4, true));
}

#[test]
fn transactions_mark_nothing_on_a_plain_topic_with_or_without_the_right_to_its_settings() {
    let port = free_port();
    let settings = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
 user_me=\"secret\";";
    let class = std::fs::read(tools::in_repository("target/tools/classes/GrantRead.class")).unwrap();
    let kafka = Arc::new(Kafka::with(&[("SASL_PLAINTEXT", port)], settings, "", &[("/tmp/GrantRead.class", class)]));
    let archive = Archive { topic: Topic::new(&kafka, 1), redis: Redis::start() };
    let (address, name) = (kafka.address(), &archive.topic.name);
    kafka.shell(&format!("java -cp '/opt/kafka/libs/*:/tmp' GrantRead {address} me {name}"));
    let login = [
        format!("bootstrap.servers=127.0.0.1:{port}"),
        "security.protocol=SASL_PLAINTEXT".into(),
        "sasl.mechanism=PLAIN".into(),
        "sasl.username=me".into(),
        "sasl.password=secret".into(),
    ]
    .map(|property| format!("--set=source.properties.{property}"));
    let (job, producer) = (archive.job(EXACT), archive.topic.transactional_producer());
    (0..2).for_each(|uid| commit_a_view(&archive, &producer, uid));
    job.run(&Vec::from_iter(login.iter().map(String::as_str).chain(["--bounded"]))).exits(0);
    assert_eq!(job.visitors_on(10..=10), (2, true));

    let on_open_broker = Archive::new();
    commit_a_view(&on_open_broker, &on_open_broker.topic.transactional_producer(), 0);
    assert_eq!(on_open_broker.deployed(EXACT).visitors_on(10..=10), (1, true));
}
