//! The oracle: the registers that plain `PFADD` of the expected elements gives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pfpipe_testcontainers::Redis;
use redis::{FromRedisValue, RedisResult};

pub trait Commands {
    fn try_connect(&self) -> RedisResult<redis::Connection>;

    fn connect(&self) -> redis::Connection {
        self.try_connect().unwrap()
    }

    fn try_words<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.try_connect()?)
    }

    /// The words of `line` are separated by spaces.
    #[track_caller]
    fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_words(&line.split(' ').collect::<Vec<_>>()).unwrap()
    }

    #[track_caller]
    fn tell(&self, line: &str) {
        self.ask::<redis::Value>(line);
    }

    /// A line of `INFO`.
    fn info(&self, name: &str) -> Option<String> {
        self.try_words::<redis::InfoDict>(&["INFO", "everything"]).ok()?.get(name)
    }

    fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    fn is_in_sync(&self) -> bool {
        self.info("master_link_status").as_deref() == Some("up")
    }

    /// Until a job has made so many more checkpoints here. A test that expects nothing to happen waits for this, since a
    /// job acts within a checkpoint or two however slow the machine is.
    #[track_caller]
    fn wait_for_checkpoints(&self, count: usize) {
        let witnesses = || -> Vec<Option<String>> {
            let keys: BTreeSet<String> = self.ask("KEYS pfpipe:*:witness:*");
            keys.iter().map(|key| self.ask(&format!("GET {key}"))).collect()
        };
        for _ in 0..count {
            let before = witnesses();
            super::eventually("the job makes a checkpoint", || witnesses() != before);
        }
    }

    /// All but pfpipe's own.
    fn keys(&self) -> BTreeSet<String> {
        self.ask::<Vec<String>>("KEYS *").into_iter().filter(|key| !key.starts_with("pfpipe:")).collect()
    }
}

impl Commands for Redis {
    fn try_connect(&self) -> RedisResult<redis::Connection> {
        let connection = redis::Client::open(format!("redis://{}", self.address()))?
            .get_connection_with_timeout(Duration::from_secs(20))?;
        connection.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(connection)
    }
}

/// One lost element seldom changes a large sketch, so each key stays small.
const ELEMENTS_PER_KEY: usize = 40;

pub struct Expected {
    events: AtomicUsize,
    bursts: AtomicUsize,
    elements: Mutex<BTreeMap<String, BTreeSet<String>>>,
    reference: Arc<Redis>,
}

impl Default for Expected {
    fn default() -> Self {
        static SHARED: Mutex<Weak<Redis>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let reference = shared.upgrade().unwrap_or_else(|| Arc::new(Redis::start()));
        *shared = Arc::downgrade(&reference);
        Self { events: 0.into(), bursts: 0.into(), elements: Mutex::default(), reference }
    }
}

impl Expected {
    /// A new key and element, which are now expected to be counted.
    pub fn next(&self) -> (String, String) {
        let number = self.events.fetch_add(1, Ordering::Relaxed);
        let (key, element) =
            (format!("k{}", number / (10 * ELEMENTS_PER_KEY) * 10 + number % 10), format!("u{number}"));
        self.add(&key, &element);
        (key, element)
    }

    /// Enough elements of one key for its sketch to be read. Most were in the last burst too.
    pub fn next_burst(&self) -> Vec<(String, String)> {
        let burst = self.bursts.fetch_add(1, Ordering::Relaxed);
        let pairs = (0..600).map(|number| (format!("busy{}", burst / 5), format!("u{}", 30 * burst + number)));
        pairs.inspect(|(key, element)| self.add(key, element)).collect()
    }

    pub fn next_event(&self) -> String {
        let (key, element) = self.next();
        format!(r#"{{"k":"{key}","e":"{element}"}}"#)
    }

    #[track_caller]
    pub fn wait_until_matches(&self, servers: &[&Redis]) {
        super::eventually("the registers match", || self.differences(servers).is_empty());
        self.assert_matches(servers);
    }

    pub fn add(&self, key: impl Into<String>, element: impl Into<String>) {
        self.elements.lock().unwrap().entry(key.into()).or_default().insert(element.into());
    }

    /// The keys that are missing, unexpected, or have other registers. `servers` are a Redis or a cluster's primaries.
    pub fn differences(&self, servers: &[&Redis]) -> Vec<String> {
        let mut actual = BTreeMap::new();
        for server in servers {
            let keys = server.keys();
            let mut gets = redis::pipe();
            keys.iter().for_each(|key| _ = gets.cmd("GET").arg(key));
            let values: Vec<RedisResult<Option<Vec<u8>>>> =
                if keys.is_empty() { Vec::new() } else { gets.ignore_errors().query(&mut server.connect()).unwrap() };
            actual.extend(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value.ok()??))));
        }
        let mut reference = self.reference.connect();
        let mut differences = Vec::new();
        for (key, elements) in self.elements.lock().unwrap().iter() {
            let same = actual.remove(key).is_some_and(|stored| {
                // The sparse encoding depends on the order of insertion, and the header caches the count.
                let mut both = redis::pipe();
                both.atomic().del("want").ignore().pfadd("want", elements).ignore().set("have", stored).ignore();
                ["want", "have"]
                    .iter()
                    .for_each(|key| _ = both.cmd("PFDEBUG").arg("TODENSE").arg(key).ignore().get(key));
                let (want, have): (Vec<u8>, Vec<u8>) = both.query(&mut reference).unwrap();
                want[16..] == have[16..]
            });
            differences.extend((!same).then(|| key.clone()));
        }
        differences.into_iter().chain(actual.into_keys()).collect()
    }

    #[track_caller]
    pub fn assert_matches(&self, servers: &[&Redis]) {
        assert!(!self.elements.lock().unwrap().is_empty(), "nothing is expected");
        let differences = self.differences(servers);
        assert!(
            differences.is_empty(),
            "{} keys differ, such as {:?}",
            differences.len(),
            &differences[..differences.len().min(5)]
        );
    }
}
