//! The parts of librdkafka that the crate does not wrap. All of the source's `unsafe` is here.
//!
//! Taking messages in batches costs a third of polling for each. The consumer's own queue also carries events that
//! the crate must see, so the partitions are forwarded to a queue that carries nothing else.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;

use super::{Listener, Place};
use crate::error::{Error, Result};

const IDLE_WAIT_MS: i32 = 100;
/// librdkafka waits for a full batch, so this is how long a record can be held for others to join it.
const FILL_WAIT_MS: i32 = 10;

pub struct Queue {
    merged: *mut c::rd_kafka_queue_t,
    partitions: Vec<*mut c::rd_kafka_queue_t>,
    messages: Vec<*mut c::rd_kafka_message_t>,
    lanes: HashMap<Place, usize>,
    was_idle: bool,
    pub consumer: BaseConsumer<Listener>,
}

// SAFETY: librdkafka's queues may be used from any thread, and `&mut self` keeps that to one at a time.
unsafe impl Send for Queue {}

impl Queue {
    /// Must come before the partitions are assigned.
    pub fn new(consumer: BaseConsumer<Listener>, places: &[Place]) -> Result<Self> {
        let client = consumer.client().native_ptr();
        let lanes = places.iter().cloned().zip(0..).collect();
        // SAFETY: the client is alive, and outlives the queues, which `drop` destroys first.
        let merged = unsafe { c::rd_kafka_queue_new(client) };
        let mut queue = Self { merged, partitions: Vec::new(), messages: Vec::new(), lanes, was_idle: false, consumer };
        for (topic, number) in places {
            let unknown = || Error::outage(format!("Kafka: the client does not know the topic {topic}"));
            let name = CString::new(topic.as_str()).map_err(|_| unknown())?;
            // SAFETY: as above, and the name lives through the call.
            unsafe {
                let partition = c::rd_kafka_queue_get_partition(client, name.as_ptr(), *number);
                if partition.is_null() {
                    return Err(unknown());
                }
                c::rd_kafka_queue_forward(partition, merged);
                queue.partitions.push(partition);
            }
        }
        Ok(queue)
    }

    /// Calls `each` with up to `wanted` messages and their lanes, until it fails.
    pub fn consume(&mut self, wanted: usize, mut each: impl FnMut(usize, Fetched<'_>) -> Result<()>) -> Result<()> {
        let (wanted, wait) = if self.was_idle { (1, IDLE_WAIT_MS) } else { (wanted, FILL_WAIT_MS) };
        self.messages.resize(wanted, ptr::null_mut());
        // SAFETY: the array has room for `wanted` pointers.
        let count = unsafe { c::rd_kafka_consume_batch_queue(self.merged, wait, self.messages.as_mut_ptr(), wanted) };
        self.was_idle = count <= 0;
        let mut outcome = Ok(());
        let mut last = None;
        let taken = &self.messages[..count.max(0) as usize];
        // SAFETY: each pointer is a live message until it is destroyed, once, below. It keeps its topic alive.
        unsafe {
            for message in taken.iter().map(|message| &**message).filter(|message| !message.rkt.is_null()) {
                let source = (message.rkt, message.partition);
                if last.is_none_or(|(known, _)| known != source) {
                    let topic = CStr::from_ptr(c::rd_kafka_topic_name(message.rkt)).to_string_lossy().into_owned();
                    last = self.lanes.get(&(topic, message.partition)).map(|lane| (source, *lane));
                }
                if let (Some((_, lane)), Ok(())) = (last, &outcome) {
                    outcome = each(lane, Fetched(message));
                }
            }
            taken.iter().for_each(|message| c::rd_kafka_message_destroy(*message));
        }
        outcome
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: each handle is ours, and is not used again.
        unsafe {
            for partition in &self.partitions {
                c::rd_kafka_queue_forward(*partition, ptr::null_mut());
                c::rd_kafka_queue_destroy(*partition);
            }
            c::rd_kafka_queue_destroy(self.merged);
        }
    }
}

/// A record, or an error on its partition.
pub struct Fetched<'a>(&'a c::rd_kafka_message_t);

impl<'a> Fetched<'a> {
    #[inline]
    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        (self.0.err as i32 != 0).then(|| self.0.err.into())
    }

    pub fn error_text(&self) -> Cow<'a, str> {
        // SAFETY: the message has an error, for which librdkafka gives a C string that lives as long as it does.
        unsafe { CStr::from_ptr(c::rd_kafka_message_errstr(self.0)) }.to_string_lossy()
    }

    pub fn offset(&self) -> i64 {
        self.0.offset
    }

    pub fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is live, and the second argument may be null.
        Some(unsafe { c::rd_kafka_message_timestamp(self.0, ptr::null_mut()) }).filter(|millis| *millis >= 0)
    }

    pub fn payload(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns that many bytes there.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns that many bytes there.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    pub fn headers(&self) -> Vec<(Cow<'a, str>, Option<&'a [u8]>)> {
        let mut all = Vec::new();
        let (mut headers, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the message owns its headers, and each call sets its outputs when it returns zero.
        unsafe {
            if c::rd_kafka_message_headers(self.0, &mut headers) as i32 == 0 {
                while c::rd_kafka_header_get_all(headers, all.len(), &mut name, &mut value, &mut size) as i32 == 0 {
                    all.push((CStr::from_ptr(name).to_string_lossy(), bytes(value, size)));
                }
            }
        }
        all
    }
}

/// The crate's accessor panics on metadata that is not UTF-8, which another program may have committed.
pub fn metadata<'a>(list: &'a TopicPartitionList, (topic, number): &Place) -> &'a [u8] {
    let Ok(topic) = CString::new(topic.as_str()) else { return &[] };
    // SAFETY: the list is alive, and owns its entries and their metadata.
    unsafe {
        let entry = c::rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), *number).as_ref();
        entry.and_then(|entry| bytes(entry.metadata, entry.metadata_size)).unwrap_or_default()
    }
}

/// # Safety
/// `start` is null, or points to `length` bytes that live for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}
