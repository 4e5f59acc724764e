//! Questions about topics. Each is sent at once and waited for later, so that it overlaps with other calls.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Answer, Consumer, Queue, as_result, slice};

const CLEANUP_POLICY: &CStr = c"cleanup.policy";

struct Asked<'c> {
    answers: Queue,
    deadline: Instant,
    consumer: PhantomData<&'c Consumer>,
}

pub struct TopicIds<'c>(Asked<'c>);

pub struct CompactedTopics<'c> {
    asked: Asked<'c>,
    topics: BTreeSet<String>,
}

fn c_names(topics: &[&str]) -> Vec<CString> {
    topics.iter().filter_map(|topic| CString::new(*topic).ok()).collect()
}

impl Consumer {
    /// `send` is given the request's options and the queue for its answer, which are alive while it runs.
    fn ask(
        &self,
        limit: Duration,
        send: impl FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> Asked<'_> {
        let answers = Queue::new(self);
        // SAFETY: the client is alive. A request copies its options, which are destroyed once, here.
        unsafe {
            let options = c::rd_kafka_AdminOptions_new(self.client(), c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            c::rd_kafka_AdminOptions_set_request_timeout(options, limit.as_millis() as i32, ptr::null_mut(), 0);
            send(options, answers.raw());
            c::rd_kafka_AdminOptions_destroy(options);
        }
        Asked { answers, deadline: Instant::now() + limit, consumer: PhantomData }
    }

    /// Asks for the topics' ids, which change when a topic is deleted and made again.
    pub fn ask_topic_ids(&self, topics: &[&str], limit: Duration) -> TopicIds<'_> {
        let names = c_names(topics);
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names live through the calls, which copy them. The collection is destroyed once, here.
        TopicIds(self.ask(limit, |options, answers| unsafe {
            let collection = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            c::rd_kafka_DescribeTopics(self.client(), collection, options, answers);
            c::rd_kafka_TopicCollection_destroy(collection);
        }))
    }

    /// There must be at least one topic, and none twice.
    pub fn ask_which_are_compacted(&self, topics: &[&str], limit: Duration) -> CompactedTopics<'_> {
        // SAFETY: each call copies what it is given. The resources are destroyed once, here.
        let asked = self.ask(limit, |options, answers| unsafe {
            let mut resources = Vec::new();
            for name in c_names(topics) {
                let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
                let resource = c::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                // The answer then has this setting alone. The value is not sent.
                c::rd_kafka_ConfigResource_set_config(resource, CLEANUP_POLICY.as_ptr(), c"".as_ptr());
                resources.push(resource);
            }
            c::rd_kafka_DescribeConfigs(self.client(), resources.as_mut_ptr(), resources.len(), options, answers);
            c::rd_kafka_ConfigResource_destroy_array(resources.as_mut_ptr(), resources.len());
        });
        CompactedTopics { asked, topics: topics.iter().map(|topic| topic.to_string()).collect() }
    }
}

impl Asked<'_> {
    fn wait(self) -> Result<Answer, Code> {
        let answer = self.answers.next_event(self.deadline.saturating_duration_since(Instant::now()))?;
        answer.outcome().map(|()| answer)
    }
}

impl TopicIds<'_> {
    /// Lacks a topic that is missing, and all of them where the brokers are away or give topics no ids.
    pub fn wait(self) -> HashMap<String, u64> {
        let mut ids = HashMap::new();
        let Ok(answer) = self.0.wait() else { return ids };
        // SAFETY: the event is alive, and owns its result and each description's name and id.
        unsafe {
            let result = c::rd_kafka_event_DescribeTopics_result(answer.0.as_ptr());
            if result.is_null() {
                return ids;
            }
            let mut count = 0;
            let topics = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            for topic in slice(topics, count) {
                let (name, id) =
                    (c::rd_kafka_TopicDescription_name(*topic), c::rd_kafka_TopicDescription_topic_id(*topic));
                let id = if id.is_null() { 0 } else { c::rd_kafka_Uuid_least_significant_bits(id) as u64 };
                if id != 0 && !name.is_null() {
                    ids.insert(CStr::from_ptr(name).to_string_lossy().into_owned(), id);
                }
            }
        }
        ids
    }
}

impl CompactedTopics<'_> {
    /// Where no answer comes, any topic may be. Where brokers will never say, as to a user without the right, none is
    /// taken to be, or every topic with transactions would have partial rows for good.
    pub fn wait(self) -> BTreeSet<String> {
        let mut compacted = self.topics;
        let answer = match self.asked.wait() {
            Ok(answer) => answer,
            Err(Code::UnsupportedFeature) => return BTreeSet::new(),
            Err(_) => return compacted,
        };
        // SAFETY: the event is alive, and owns its result and each resource, which has a name.
        unsafe {
            let result = c::rd_kafka_event_DescribeConfigs_result(answer.0.as_ptr());
            if result.is_null() {
                return compacted;
            }
            let mut count = 0;
            let resources = c::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
            for resource in slice(resources, count).iter().filter(|resource| !may_be_compacted(**resource)) {
                compacted.remove(&*CStr::from_ptr(c::rd_kafka_ConfigResource_name(*resource)).to_string_lossy());
            }
        }
        compacted
    }
}

/// # Safety
/// The resource is alive.
unsafe fn may_be_compacted(resource: *const c::rd_kafka_ConfigResource_t) -> bool {
    // SAFETY: the resource owns its entries. Each has a name, and a value that is null or a C string.
    unsafe {
        // A broker that has yet to hear of a new topic says so. Any other refusal lasts.
        if let Err(code) = as_result(c::rd_kafka_ConfigResource_error(resource)) {
            return code == Code::UnknownTopicOrPartition;
        }
        let mut count = 0;
        let entries = c::rd_kafka_ConfigResource_configs(resource, &mut count);
        slice(entries, count).iter().any(|entry| {
            let value = c::rd_kafka_ConfigEntry_value(*entry);
            CStr::from_ptr(c::rd_kafka_ConfigEntry_name(*entry)) == CLEANUP_POLICY
                && !value.is_null()
                && CStr::from_ptr(value).to_string_lossy().contains("compact")
        })
    }
}
