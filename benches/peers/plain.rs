//! `plain` is the job as it is usually written by hand: `poll`, serde_json and redis. `poll` only polls.

mod common;

use std::time::Duration;

use common::{Setup, View};
use rdkafka::Message;

const FLUSH_EVERY: usize = 50_000;

type Batch = foldhash::HashMap<String, Vec<String>>;

fn read(setup: &Setup, mut each: impl FnMut(&[u8])) {
    for _ in 0..setup.records {
        let message = setup.consumer.poll(Duration::from_secs(30)).expect("a message in 30 s").unwrap();
        each(message.payload().unwrap());
    }
}

fn flush(batch: &mut Batch, redis: &mut redis::Connection) {
    let mut pipe = redis::pipe();
    for (key, elements) in batch.drain() {
        pipe.cmd("PFADD").arg(key).arg(elements).ignore();
    }
    if !pipe.is_empty() {
        pipe.exec(redis).unwrap();
    }
}

fn main() {
    let setup = common::setup();
    if setup.program == "poll" {
        return read(&setup, |payload| _ = std::hint::black_box(payload));
    }
    let mut redis = redis::Client::open(format!("redis://{}", setup.redis)).unwrap().get_connection().unwrap();
    let (mut batch, mut key, mut held) = (Batch::default(), String::new(), 0);
    read(&setup, |payload| {
        let view: View = serde_json::from_slice(payload).unwrap();
        if view.status != 200 {
            return;
        }
        key.clear();
        key.extend(["dau:", view.country, ":", &view.ts[..10]]);
        match batch.get_mut(&key) {
            Some(elements) => elements.push(view.user_id.into()),
            None => drop(batch.insert(key.clone(), vec![view.user_id.into()])),
        }
        held += 1;
        if held % FLUSH_EVERY == 0 {
            flush(&mut batch, &mut redis);
        }
    });
    flush(&mut batch, &mut redis);
}
