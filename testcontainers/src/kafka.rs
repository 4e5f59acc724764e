//! Apache Kafka as one KRaft node.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::server::{Server, free_port};

/// The same image as in `testcontainers/images`.
const IMAGE: &str = "apache/kafka:4.4.0";
const API_VERSIONS_REQUEST: &[u8] = &[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0];

const SETTINGS: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
log.dirs=/tmp/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=8388608
log.retention.ms=-1
";

pub struct Kafka(Server);

impl Kafka {
    pub fn start() -> Self {
        Self::with(&[], "", "", &[])
    }

    /// One broker for all the tests that don't stop it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Kafka>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let kafka = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *shared = Arc::downgrade(&kafka);
        kafka
    }

    /// `listeners` are protocols with their ports, besides the plain one. `format` goes to `kafka-storage format`.
    pub fn with(listeners: &[(&str, u16)], settings: &str, format: &str, files: &[(&str, Vec<u8>)]) -> Self {
        let (port, controller) = (free_port(), free_port());
        let all = [&[("PLAINTEXT", port), ("CONTROLLER", controller)], listeners].concat();
        let listeners: Vec<_> = all.iter().map(|(name, port)| format!("{name}://127.0.0.1:{port}")).collect();
        let settings = format!(
            "{SETTINGS}listeners={}\ncontroller.quorum.voters=1@127.0.0.1:{controller}\n{settings}\n",
            listeners.join(",")
        );
        let java = "java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp '/opt/kafka/libs/*'";
        let script = format!(
            "test -d /tmp/data || {java} kafka.tools.StorageTool format -t pfpipeTestsAAAAAAAAAAA -c /tmp/server.properties {format} \
             && exec {java} kafka.Kafka /tmp/server.properties"
        );
        let files = [files, &[("/tmp/server.properties", settings.into_bytes())]].concat();
        Self(Server::start(IMAGE, &["/bin/sh".into(), "-c".into(), script], &files, port, API_VERSIONS_REQUEST))
    }
}

impl Deref for Kafka {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
