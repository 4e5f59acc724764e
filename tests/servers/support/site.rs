//! Page views of December 2026 in a topic, and a job with the named counter `visitors`.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::{Commands, Job, Kafka, Redis, Topic, now_ms};

pub const DAY: i64 = 86_400_000;

/// The start of that day, in milliseconds since 1970.
pub fn december(day: i64) -> i64 {
    1_796_083_200_000 + (day - 1) * DAY
}

#[derive(Clone, Copy)]
pub struct View {
    pub user: u32,
    pub country: &'static str,
    pub time: i64,
    /// Its `$timestamp`.
    pub arrival: i64,
    pub produced_at: i64,
}

pub struct Site {
    pub topic: Topic,
    /// The sink, unless a test gives another port.
    pub redis: Redis,
    pub port: u16,
    views: Mutex<Vec<View>>,
}

impl Site {
    pub fn new() -> Self {
        let redis = Redis::start();
        Self { topic: Topic::new(&Kafka::shared(), 2), port: redis.port, redis, views: Mutex::default() }
    }

    pub fn send(&self, views: impl Iterator<Item = (u32, i64, i64)>) {
        let mut all = self.views.lock().unwrap();
        for (user, time, arrival) in views {
            let view =
                View { user, country: ["DE", "JP"][user as usize / 2 % 2], time, arrival, produced_at: now_ms() };
            let ts = jiff::Timestamp::from_millisecond(time).unwrap().to_string();
            let payload = json!({"user": user, "id": user, "country": view.country, "os": "web", "ts": ts}).to_string();
            self.topic.queue(self.topic.record(user as i32 % 2).timestamp(arrival).payload(payload.as_bytes()));
            all.push(view);
        }
        self.topic.flush();
    }

    /// Twenty people at noon of each day, half of them new.
    pub fn days(&self, days: std::ops::RangeInclusive<i64>) {
        let noon = |day| december(day) + DAY / 2;
        self.send(days.flat_map(|day| (0..20).map(move |user| (day as u32 * 10 + user, noon(day), noon(day)))));
    }

    /// `counter` has the counter's options, but for its name.
    pub fn job(&self, counter: &str) -> Job {
        self.job_with(&format!("{{name: visitors, {counter}}}"))
    }

    pub fn job_with(&self, counters: &str) -> Job {
        let (name, brokers) = (&self.topic.name, self.topic.kafka.address());
        Job::yaml(format!(
            "name: {name}
source:
  connector: kafka
  topic: {name}
  properties: {{bootstrap.servers: '{brokers}', session.timeout.ms: 3000, heartbeat.interval.ms: 300}}
sink: {{connector: redis-hyperloglog, host: 127.0.0.1, port: {}, counters: [{counters}]}}
",
            self.port
        ))
    }

    /// What plain `PFADD` and `PFCOUNT` make of some of the views.
    pub fn people(&self, counts: impl Fn(&View) -> bool) -> u64 {
        let users: Vec<_> =
            self.views.lock().unwrap().iter().filter(|view| counts(view)).map(|view| view.user).collect();
        let mut pipe = redis::pipe();
        pipe.cmd("SELECT")
            .arg(9)
            .ignore()
            .del("all")
            .ignore()
            .cmd("PFADD")
            .arg("all")
            .arg(users)
            .ignore()
            .pfcount("all");
        pipe.query::<(u64,)>(&mut self.redis.connect()).unwrap().0
    }

    pub fn people_on(&self, days: std::ops::RangeInclusive<i64>) -> u64 {
        self.people(|view| (december(*days.start())..december(days.end() + 1)).contains(&view.time))
    }
}

impl Job {
    /// The words of `question` are separated by spaces.
    #[track_caller]
    pub fn ask(&self, question: &str) -> Value {
        self.command("count", &question.split(' ').chain(["--json"]).collect::<Vec<_>>()).rows().remove(0)
    }

    /// The total for these days of December, and whether it is complete.
    #[track_caller]
    pub fn visitors_on(&self, days: std::ops::RangeInclusive<i64>) -> (u64, bool) {
        let answer = self.ask(&format!("visitors --from 2026-12-{:02} --to 2026-12-{:02}", days.start(), days.end()));
        assert_eq!(answer["rows"][0]["partial"], !answer["complete"].as_bool().unwrap(), "{answer}");
        (answer["total"].as_u64().unwrap(), answer["complete"] == true)
    }

    #[track_caller]
    pub fn run_to_the_end(&self) {
        self.run(&["--bounded"]).exits(0);
    }
}
