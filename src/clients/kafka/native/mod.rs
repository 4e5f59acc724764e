//! The parts of librdkafka that the crate does not wrap. All of pfpipe's `unsafe` is in this module, behind safe types.

mod topics;

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_void};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;

pub use topics::CompactedTopics;

use super::{Listener, TopicPartition};
use crate::runtime::threads::{self, Thread};

/// Leaving a group may never succeed while the brokers are away.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
const DESTROY_LIMIT: Duration = Duration::from_secs(1);
const ATTEND_INTERVAL: Duration = Duration::from_secs(1);

/// A consumer whose every call, and whose closing, ends in a bounded time.
pub struct Consumer(ManuallyDrop<BaseConsumer<Listener>>);

impl Deref for Consumer {
    type Target = BaseConsumer<Listener>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Consumer {
    pub fn new(consumer: BaseConsumer<Listener>) -> Self {
        let consumer = Self(ManuallyDrop::new(consumer));
        // It asks for its first token with an event, and connects to nothing until then.
        consumer.serve_events();
        consumer
    }

    /// Serves all that are waiting, and gives the errors among them. A poll serves only one, and does not say whether
    /// it did.
    pub fn serve_events(&self) -> Vec<KafkaError> {
        // SAFETY: the client is alive, and the handle of its queue is used only here.
        let waiting = unsafe {
            NonNull::new(c::rd_kafka_queue_get_consumer(self.client())).map_or(0, |queue| {
                let waiting = c::rd_kafka_queue_length(queue.as_ptr());
                c::rd_kafka_queue_destroy(queue.as_ptr());
                waiting
            })
        };
        (0..waiting).filter_map(|_| self.0.poll(Duration::ZERO)?.err()).collect()
    }

    /// It hears of that before it gets any message from the next connection.
    pub fn has_lost_a_broker(&self) -> bool {
        self.serve_events();
        self.0.context().has_lost_a_broker()
    }

    fn client(&self) -> *mut c::rd_kafka_t {
        self.0.client().native_ptr()
    }

    /// The crate's own commit may wait a whole session for a coordinator, and does not say which partitions failed.
    /// Gives the refusal of each one that did.
    pub fn commit_within(
        &self,
        offsets: &TopicPartitionList,
        limit: Duration,
    ) -> Result<Vec<(String, i32, Code)>, Code> {
        let answers = Queue::new(self);
        // SAFETY: the client, the list and the queue are alive, and the list is copied.
        let sent =
            unsafe { c::rd_kafka_commit_queue(self.client(), offsets.ptr(), answers.raw(), None, ptr::null_mut()) };
        as_result(sent)?;
        let answer = answers.next_event(limit)?;
        // SAFETY: the event is alive and owns its list, which has `cnt` entries, each with a topic's name.
        let refusals = unsafe {
            let list = c::rd_kafka_event_topic_partition_list(answer.0.as_ptr()).as_ref();
            let entries = list.map_or(&[][..], |list| slice(list.elems, list.cnt as usize));
            let refusal = |entry: &c::rd_kafka_topic_partition_t| {
                Some((
                    CStr::from_ptr(entry.topic).to_string_lossy().into(),
                    entry.partition,
                    as_result(entry.err).err()?,
                ))
            };
            entries.iter().filter_map(refusal).collect::<Vec<_>>()
        };
        if refusals.is_empty() { answer.outcome().map(|()| refusals) } else { Ok(refusals) }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.close();
        // SAFETY: it is not used again.
        let consumer = unsafe { ManuallyDrop::take(&mut self.0) };
        if consumer.closed() {
            return;
        }
        // A commit that found no broker holds the client's end up for the whole session timeout.
        let (alive, ended) = mpsc::channel::<()>();
        let _detached = std::thread::Builder::new().name("closing".into()).spawn(move || drop((consumer, alive)));
        let _ = ended.recv_timeout(DESTROY_LIMIT);
    }
}

impl Consumer {
    /// The crate's own way of closing has no deadline, and always waits a tenth of a second.
    fn close(&self) {
        let began = Instant::now();
        self.0.context().close();
        if self.0.close_queue().is_err() {
            return;
        }
        while !self.0.closed() && began.elapsed() < CLOSE_LIMIT {
            self.0.poll(Duration::from_millis(2));
        }
        if !self.0.closed() {
            // A client with a fatal error is destroyed without waiting for its group.
            let gave_up = RDKafkaRespErr::RD_KAFKA_RESP_ERR__TIMED_OUT;
            // SAFETY: the client is alive, and the reason is a C string.
            unsafe { c::rd_kafka_test_fatal_error(self.client(), gave_up, c"could not leave the group".as_ptr()) };
        }
    }
}

/// Its holder must drop it before the consumer that it was made for.
struct Queue(NonNull<c::rd_kafka_queue_t>);

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}

impl Queue {
    fn new(consumer: &Consumer) -> Self {
        // SAFETY: the client is alive.
        Self(
            NonNull::new(unsafe { c::rd_kafka_queue_new(consumer.client()) })
                .expect("librdkafka makes a queue or aborts"),
        )
    }

    fn raw(&self) -> *mut c::rd_kafka_queue_t {
        self.0.as_ptr()
    }

    fn next_event(&self, limit: Duration) -> Result<Answer, Code> {
        // SAFETY: the queue is alive.
        let event = unsafe { c::rd_kafka_queue_poll(self.raw(), limit.as_millis() as i32) };
        NonNull::new(event).map(Answer).ok_or(Code::OperationTimedOut)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe {
            c::rd_kafka_queue_forward(self.raw(), ptr::null_mut());
            c::rd_kafka_queue_destroy(self.raw());
        }
    }
}

struct Answer(NonNull<c::rd_kafka_event_t>);

impl Answer {
    fn outcome(&self) -> Result<(), Code> {
        // SAFETY: the event is alive.
        as_result(unsafe { c::rd_kafka_event_error(self.0.as_ptr()) })
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        unsafe { c::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}

/// A consumer whose messages are taken in batches, which costs a third of polling for each.
///
/// The consumer's own queue also carries events that the crate must see, so partitions are forwarded to queues that
/// carry nothing else.
pub struct Fetch {
    // Fields are dropped in this order, the consumer last.
    partitions: Vec<Queue>,
    queues: Vec<Queue>,
    _attendant: (mpsc::Sender<()>, Thread),
    consumer: Arc<Consumer>,
}

impl Fetch {
    /// While reading is paused nobody else polls. Statistics would pile up, and no token would be renewed.
    pub fn new(consumer: Consumer) -> crate::runtime::error::Result<Self> {
        let (consumer, (alive, ended)) = (Arc::new(consumer), mpsc::channel());
        let attended = Arc::clone(&consumer);
        let attendant = threads::spawn("attendant", move || {
            while ended.recv_timeout(ATTEND_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                attended.serve_events();
            }
        })?;
        Ok(Self { partitions: Vec::new(), queues: Vec::new(), _attendant: (alive, attendant), consumer })
    }

    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Sends a partition's messages to the queue of that number. It must come before the partition is assigned.
    pub fn route(&mut self, (topic, number): &TopicPartition, queue: usize) -> Option<()> {
        while self.queues.len() <= queue {
            self.queues.push(Queue::new(&self.consumer));
        }
        let name = CString::new(&**topic).ok()?;
        // SAFETY: the client and both queues are alive, and the name lives through the call.
        unsafe {
            let partition =
                NonNull::new(c::rd_kafka_queue_get_partition(self.consumer.client(), name.as_ptr(), *number))?;
            c::rd_kafka_queue_forward(partition.as_ptr(), self.queues[queue].raw());
            self.partitions.push(Queue(partition));
        }
        Some(())
    }

    /// librdkafka waits all of `wait` for a full batch.
    pub fn take(&mut self, queue: usize, wanted: usize, wait: Duration) -> Taken<'_> {
        let mut messages = Vec::with_capacity(wanted);
        if let Some(queue) = self.queues.get(queue) {
            // SAFETY: the vector has room for `wanted` pointers, and librdkafka says how many it has written.
            unsafe {
                let millis = wait.as_millis() as i32;
                let count = c::rd_kafka_consume_batch_queue(queue.raw(), millis, messages.as_mut_ptr(), wanted);
                messages.set_len(count.max(0) as usize);
            }
        }
        Taken { messages, fetch: self }
    }
}

pub struct Taken<'f> {
    messages: Vec<*mut c::rd_kafka_message_t>,
    fetch: &'f Fetch,
}

impl Taken<'_> {
    pub fn consumer(&self) -> &Consumer {
        self.fetch.consumer()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Each stretch of one partition's messages, with its topic and number.
    pub fn runs(&self) -> impl Iterator<Item = (Cow<'_, str>, i32, impl Iterator<Item = Fetched<'_>>)> {
        // SAFETY: each pointer is a live message until `self` is dropped.
        let message = |pointer: &*mut c::rd_kafka_message_t| unsafe { &**pointer };
        let source = move |pointer: &*mut c::rd_kafka_message_t| (message(pointer).rkt, message(pointer).partition);
        let runs = self.messages.chunk_by(move |one, next| source(one) == source(next));
        runs.filter(move |run| !message(&run[0]).rkt.is_null()).map(move |run| {
            let first = message(&run[0]);
            // SAFETY: the message has a topic, and keeps it alive.
            let topic = unsafe { CStr::from_ptr(c::rd_kafka_topic_name(first.rkt)) }.to_string_lossy();
            (topic, first.partition, run.iter().map(move |pointer| Fetched::of(message(pointer))))
        })
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        for message in &self.messages {
            // SAFETY: each is ours, and is destroyed once.
            unsafe { c::rd_kafka_message_destroy(*message) }
        }
    }
}

pub enum Fetched<'a> {
    Record(Record<'a>),
    /// The partition has nothing at this offset yet.
    End(i64),
    Error(FetchError<'a>),
}

#[derive(Clone, Copy)]
pub struct FetchError<'a>(&'a c::rd_kafka_message_t);

impl<'a> FetchError<'a> {
    pub fn code(self) -> Code {
        self.0.err.into()
    }

    pub fn offset(self) -> i64 {
        self.0.offset
    }

    pub fn text(self) -> Cow<'a, str> {
        // SAFETY: the message has an error, for which librdkafka gives a C string that lives as long as it does.
        unsafe { CStr::from_ptr(c::rd_kafka_message_errstr(self.0)) }.to_string_lossy()
    }
}

impl<'a> Fetched<'a> {
    #[inline]
    fn of(message: &'a c::rd_kafka_message_t) -> Self {
        match as_result(message.err) {
            Ok(()) => Self::Record(Record(message)),
            Err(Code::PartitionEOF) => Self::End(message.offset),
            Err(_) => Self::Error(FetchError(message)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a>(&'a c::rd_kafka_message_t);

impl<'a> Record<'a> {
    pub fn offset(self) -> i64 {
        self.0.offset
    }

    pub fn timestamp(self) -> Option<i64> {
        // SAFETY: the message is live, and the second argument may be null.
        Some(unsafe { c::rd_kafka_message_timestamp(self.0, ptr::null_mut()) }).filter(|millis| *millis >= 0)
    }

    pub fn payload(self) -> Option<&'a [u8]> {
        // SAFETY: the message owns that many bytes there.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    pub fn key(self) -> Option<&'a [u8]> {
        // SAFETY: the message owns that many bytes there.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    #[inline]
    pub fn has_headers(self) -> bool {
        // SAFETY: the message is live, and the call only writes to the pointer.
        unsafe { c::rd_kafka_message_headers(self.0, &mut ptr::null_mut()) as i32 == 0 }
    }

    pub fn headers(self) -> Vec<(Cow<'a, str>, Option<&'a [u8]>)> {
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
pub fn metadata(list: &TopicPartitionList, (topic, number): &TopicPartition) -> Vec<u8> {
    let Ok(topic) = CString::new(&**topic) else { return Vec::new() };
    // SAFETY: the list is alive, and owns its entries and their metadata.
    unsafe {
        let entry = c::rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), *number).as_ref();
        entry.and_then(|entry| bytes(entry.metadata, entry.metadata_size)).unwrap_or_default().to_vec()
    }
}

#[inline]
fn as_result(code: RDKafkaRespErr) -> Result<(), Code> {
    if code as i32 == 0 { Ok(()) } else { Err(code.into()) }
}

/// # Safety
/// `start` is null, or points to `length` bytes that live for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { slice(start.cast(), length) })
}

/// # Safety
/// `start` is null, or points to `length` items that live for `'a`.
unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}
