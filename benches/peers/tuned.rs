//! `tuned` is the job hard-coded by an expert: batches, mimalloc, sonic-rs and a byte buffer for each key.
//! `read` only takes the batches, and so is the limit for anything on librdkafka.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use common::{Setup, View};
use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FLUSH_EVERY: u64 = 20_000;

fn read(setup: &Setup, mut each: impl FnMut(&[u8])) {
    let mut messages = [std::ptr::null_mut(); 2000];
    let mut left = setup.records as usize;
    // SAFETY: the queue and each message are used on this thread only, and destroyed once, before the consumer.
    unsafe {
        let queue = c::rd_kafka_queue_get_consumer(setup.consumer.client().native_ptr());
        while left > 0 {
            let got = c::rd_kafka_consume_batch_queue(queue, 100, messages.as_mut_ptr(), messages.len().min(left));
            for &message in &messages[..got as usize] {
                assert_eq!((*message).err as i32, 0);
                each(std::slice::from_raw_parts((*message).payload.cast(), (*message).len));
                c::rd_kafka_message_destroy(message);
            }
            left -= got as usize;
        }
        c::rd_kafka_queue_destroy(queue);
    }
}

fn main() {
    let setup = common::setup();
    if setup.program == "read" {
        return read(&setup, |payload| _ = std::hint::black_box(payload));
    }
    let mut socket = TcpStream::connect(&setup.redis).unwrap();
    let mut replies = BufReader::new(socket.try_clone().unwrap()).lines();
    let mut batch = foldhash::HashMap::<Vec<u8>, (usize, Vec<u8>)>::default();
    let (mut key, mut seen, mut owed) = (Vec::new(), 0, 0);
    read(&setup, |payload| {
        let view: View = sonic_rs::from_slice(payload).unwrap();
        if view.status == 200 {
            key.clear();
            ["dau:", view.country, ":", &view.ts[..10]].iter().for_each(|part| key.extend(part.as_bytes()));
            if !batch.contains_key(&key) {
                batch.insert(key.clone(), Default::default());
            }
            let (count, bytes) = batch.get_mut(&key).unwrap();
            *count += 1;
            ["$", itoa::Buffer::new().format(view.user_id.len()), "\r\n", view.user_id, "\r\n"]
                .iter()
                .for_each(|part| bytes.extend(part.as_bytes()));
        }
        seen += 1;
        if seen % FLUSH_EVERY == 0 || seen == setup.records {
            replies.by_ref().take(std::mem::take(&mut owed)).for_each(|reply| assert!(reply.unwrap().starts_with(':')));
            let mut out = Vec::new();
            for (key, (count, bytes)) in batch.iter_mut().filter(|(_, (count, _))| *count > 0) {
                let (words, name) = (std::mem::take(count) + 2, str::from_utf8(key).unwrap());
                write!(out, "*{words}\r\n$5\r\nPFADD\r\n${}\r\n{name}\r\n", key.len()).unwrap();
                out.append(bytes);
                owed += 1;
            }
            socket.write_all(&out).unwrap();
        }
    });
    replies.take(owed).for_each(|reply| assert!(reply.unwrap().starts_with(':')));
}
