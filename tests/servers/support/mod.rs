//! What the tests share.

mod archive;
mod browser;
mod cluster;
pub mod http;
pub mod json;
mod kubernetes;
mod ledger;
mod pki;
#[path = "../../common/process.rs"]
mod process;
mod proxy;
mod registers;
mod router;
mod sentinel;
mod site;
mod stream;
pub mod tools;
mod topic;
mod twemproxy;
mod world;

use std::sync::atomic::{AtomicBool, Ordering};

pub use archive::{Archive, EXACT, lines, view, with};
pub use browser::{Browser, Engine, Screen, keys};
pub use cluster::Cluster;
pub use kubernetes::Kubernetes;
pub use ledger::Ledger;
pub use pfpipe_testcontainers::{Flavor, Kafka, Redis, Relay, free_port};
pub use pki::Pki;
pub use process::{Finished, Job, Process, binary, eventually};
pub use proxy::Proxy;
pub use registers::{ASKED, Commands, Expected};
pub use router::{refuse, rewrite, route};
pub use sentinel::Monitored;
pub use site::{DAY, Site, View, december};
pub use stream::Stream;
pub use topic::{TIMEOUT, Topic};
pub use twemproxy::Twemproxy;
pub use world::World;

pub fn sleep_ms(millis: u64) {
    std::thread::sleep(std::time::Duration::from_millis(millis));
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Tells another thread to end, after a panic too.
pub struct Finish<'f>(pub &'f AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs `faults` while `produce` is called again and again.
pub fn under_load<T>(produce: impl Fn() + Sync, faults: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                produce();
                sleep_ms(30);
            }
        });
        let _finish = Finish(&done);
        faults()
    })
}
