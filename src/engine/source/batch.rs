//! Messages copied side by side, so that any thread can work on them and the source's buffers are let go.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::sink::Urgency;
use crate::progress::totals::{FileIdentity, Input};
use crate::progress::{self, Offset, Position, Reach, Read, ReadId};
use crate::record::format::{Format, MAX_MESSAGE_BYTES};

/// Large enough that handing it between threads costs nothing, and small enough to stay in a core's cache.
const TARGET_BYTES: usize = 512 * 1024;
const TARGET_MESSAGES: usize = 4096;
const BULK_MESSAGES: usize = 128;
const BACKLOG_AGE_MILLIS: i64 = 2000;

#[derive(Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    pub messages: Vec<Message>,
    pub segments: Vec<ReadSegment>,
    /// In place of the job's, where a file's header has made it more exact.
    pub format: Option<Arc<dyn Format>>,
    /// Of the file that its messages are from, where the job has totals.
    pub file: Option<Arc<FileIdentity>>,
    pub mark: FileMark,
}

/// What tells a file from others, besides its messages.
#[derive(Clone, Copy, Default)]
pub struct FileMark {
    /// A digest of the fields in its folders' names.
    pub folders: u32,
    /// A digest of the file, which stands for messages that change with what the job reads.
    pub whole: Option<u32>,
}

/// Its parts are places in the batch's bytes.
#[derive(Clone, Default)]
pub struct Message {
    pub offset: Offset,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub payload: Option<Range<u32>>,
    pub key: Option<Range<u32>>,
    /// A packed row.
    pub headers: Option<Range<u32>>,
    /// It could not be taken in whole, and so is a bad record. Its payload is at most its beginning.
    pub is_too_large: bool,
}

impl Message {
    pub const EMPTY: Self =
        Self { offset: 0, timestamp: None, payload: None, key: None, headers: None, is_too_large: false };
}

/// Consecutive messages of one read.
#[derive(Clone)]
pub struct ReadSegment {
    pub read: Arc<Read>,
    pub span: progress::Segment,
}

impl Batch {
    /// How many messages like these would fill a batch.
    pub fn messages_to_fill(&self) -> Option<usize> {
        let size = self.bytes.len().checked_div(self.messages.len())?;
        Some((TARGET_BYTES / size.max(1)).clamp(1, TARGET_MESSAGES))
    }

    /// How many bytes of messages like these would.
    pub fn bytes_to_fill(&self) -> Option<usize> {
        Some((self.bytes.len().checked_div(self.messages.len())? * TARGET_MESSAGES).min(TARGET_BYTES))
    }

    /// `now` is in milliseconds since 1970.
    pub fn urgency(&self, now: i64) -> Urgency {
        let newest = self
            .segments
            .iter()
            .filter_map(|segment| self.messages[segment.span.messages.clone()].last()?.timestamp)
            .max();
        if newest.is_some_and(|newest| newest >= now - BACKLOG_AGE_MILLIS) {
            Urgency::Live
        } else if self.messages.len() >= BULK_MESSAGES {
            Urgency::Backlog
        } else {
            Urgency::Unclear
        }
    }

    /// Whether more is likely to be waiting.
    pub fn is_bulk(&self) -> bool {
        self.messages.len() >= BULK_MESSAGES || self.bytes.len() >= TARGET_BYTES / 2
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(4 * TARGET_BYTES);
        self.messages.clear();
        self.segments.clear();
    }

    #[inline]
    pub fn store(&mut self, part: &[u8]) -> Range<u32> {
        self.store_with(|bytes| bytes.extend_from_slice(part))
    }

    #[inline]
    pub fn store_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<u32> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        start as u32..self.bytes.len() as u32
    }

    /// Adds a message whose payload is a packed row. Of one that is too large, it keeps enough for it to be refused.
    pub fn add_packed(&mut self, offset: Offset, timestamp: Option<i64>, write: impl FnOnce(&mut Vec<u8>)) {
        let most = self.bytes.len() + MAX_MESSAGE_BYTES + 1;
        let payload = self.store_with(|bytes| {
            write(bytes);
            bytes.truncate(most);
        });
        self.messages.push(Message { offset, timestamp, payload: Some(payload), ..Message::default() });
    }

    pub fn add_too_large(&mut self, offset: Offset, timestamp: Option<i64>, beginning: &[u8]) {
        let payload = Some(self.store(&beginning[..beginning.len().min(TARGET_BYTES)]));
        self.messages.push(Message { offset, timestamp, payload, is_too_large: true, ..Message::default() });
    }

    #[inline]
    pub fn part(&self, place: &Option<Range<u32>>) -> Option<&[u8]> {
        place.as_ref().map(|place| &self.bytes[place.start as usize..place.end as usize])
    }

    /// Gives the messages added since the last segment to `read`.
    pub fn end_segment(&mut self, read: &Arc<Read>, after: Position, reach: Reach) -> &mut progress::Segment {
        let first = self.segments.last().map_or(0, |segment| segment.span.messages.end);
        let (messages, first) = (first..self.messages.len(), self.messages.get(first));
        let first = first.map(|message| message.offset);
        let span = progress::Segment { read: read.id, messages, first, after, reach, deleted: 0, is_thinned: false };
        &mut self.segments.push_mut(ReadSegment { read: Arc::clone(read), span }).span
    }

    /// Keeps the first `count` messages.
    pub fn truncate(&mut self, count: usize) {
        let Some(cut) = self.messages.get(count) else { return };
        let place = self.segments.partition_point(|segment| segment.span.messages.end <= count);
        self.segments.truncate(place + 1);
        let span = &mut self.segments[place].span;
        span.after = span.before(count, cut.offset);
        span.messages.end = count;
        span.reach = Reach::Behind;
        self.messages.truncate(count);
    }

    /// Keeps the first `count` messages, and gives the others.
    pub fn split_off(&mut self, count: usize) -> Self {
        let place = self.segments.partition_point(|segment| segment.span.messages.end <= count);
        let mut segments = self.segments[place..].to_vec();
        for ReadSegment { span, .. } in &mut segments {
            span.messages = span.messages.start.saturating_sub(count)..span.messages.end - count;
        }
        // The first part has told of them.
        segments[0].span.deleted = 0;
        let messages = self.messages[count..].to_vec();
        self.truncate(count);
        Self {
            bytes: self.bytes.clone(),
            messages,
            segments,
            format: self.format.clone(),
            file: self.file.clone(),
            mark: self.mark,
        }
    }

    pub fn read_of(&self, message: usize) -> &Read {
        &self.segments[self.segments.partition_point(|segment| segment.span.messages.end <= message)].read
    }

    /// What the guards of a job's totals know one of its reads by.
    pub fn input_of(&self, job: &str, read: &Read) -> Input {
        match &self.file {
            Some(file) => Input::of_file(job, file),
            None => Input::of_log(job, &read.partition.to_string(), read.life),
        }
    }

    /// Where each read stands, counting only the messages before `end`.
    pub fn positions_before(&self, end: usize) -> Vec<(ReadId, Position)> {
        let mut positions = Vec::new();
        for ReadSegment { span, .. } in &self.segments {
            if span.messages.end > end {
                positions.push((span.read, span.before(end, self.messages[end].offset)));
                break;
            }
            positions.push((span.read, span.after));
        }
        positions
    }
}
