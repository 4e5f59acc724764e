//! The oracle: the registers that plain `PFADD` of the expected elements gives.

use std::collections::{BTreeMap, BTreeSet};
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

pub struct Expected {
    elements: Mutex<BTreeMap<String, BTreeSet<String>>>,
    reference: Arc<Redis>,
}

impl Default for Expected {
    fn default() -> Self {
        static SHARED: Mutex<Weak<Redis>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let reference = shared.upgrade().unwrap_or_else(|| Arc::new(Redis::start()));
        *shared = Arc::downgrade(&reference);
        Self { elements: Mutex::default(), reference }
    }
}

impl Expected {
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
