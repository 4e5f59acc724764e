//! Apache Kafka as one KRaft node.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use crate::relay::Relay;
use crate::server::{Server, free_port};

/// The same image as in `testcontainers/images`.
const IMAGE: &str = "apache/kafka:4.4.0";
const API_VERSIONS_REQUEST: &[u8] = &[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0];

const SETTINGS: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,\
SASL_PLAINTEXT:SASL_PLAINTEXT,FAR:PLAINTEXT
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

/// The round trip to [`Kafka::far_address`].
const DISTANCE: Duration = Duration::from_millis(20);

pub struct Kafka {
    server: Server,
    controller: u16,
    relay: Option<Relay>,
}

impl Kafka {
    pub fn start() -> Self {
        let far = free_port();
        Self::launch(&[("FAR", far)], Some(Relay::to(far, DISTANCE)), "", "", &[])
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
        Self::launch(listeners, None, settings, format, files)
    }

    /// Clients that start from this address are 20 ms away from the broker.
    pub fn far_address(&self) -> String {
        format!("127.0.0.1:{}", self.relay.as_ref().expect("a broker from `start`").port)
    }

    /// Another broker of the same cluster. The first has the id 1.
    pub fn add_broker(&self, id: u8) -> Server {
        let (port, controller) = (free_port(), self.controller);
        let settings = format!(
            "process.roles=broker\nnode.id={id}\nlisteners=PLAINTEXT://127.0.0.1:{port}\n\
             controller.quorum.voters=1@127.0.0.1:{controller}"
        );
        start_node(port, &settings, "", &[])
    }

    fn launch(
        listeners: &[(&str, u16)],
        relay: Option<Relay>,
        settings: &str,
        format: &str,
        files: &[(&str, Vec<u8>)],
    ) -> Self {
        let (port, controller) = (free_port(), free_port());
        let (mut bound, mut advertised) = (Vec::new(), Vec::new());
        for (name, port) in [&[("PLAINTEXT", port), ("CONTROLLER", controller)], listeners].concat() {
            bound.push(format!("{name}://127.0.0.1:{port}"));
            let port = relay.as_ref().filter(|_| name == "FAR").map_or(port, |relay| relay.port);
            advertised.push(format!("{name}://127.0.0.1:{port}"));
        }
        let settings = format!(
            "listeners={}\nadvertised.listeners={}\ncontroller.quorum.voters=1@127.0.0.1:{controller}\n{settings}",
            bound.join(","),
            advertised.join(",")
        );
        Self { server: start_node(port, &settings, format, files), controller, relay }
    }
}

fn start_node(port: u16, settings: &str, format: &str, files: &[(&str, Vec<u8>)]) -> Server {
    let java = "java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp '/opt/kafka/libs/*:/tmp'";
    let script = format!(
        "test -d /tmp/data || {java} kafka.tools.StorageTool format -t pfpipeTestsAAAAAAAAAAA -c /tmp/server.properties {format} \
         && exec {java} kafka.Kafka /tmp/server.properties"
    );
    let files = [files, &[("/tmp/server.properties", format!("{SETTINGS}{settings}\n").into_bytes())]].concat();
    Server::start(IMAGE, &["/bin/sh".into(), "-c".into(), script], &files, port, API_VERSIONS_REQUEST)
}

impl Deref for Kafka {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
