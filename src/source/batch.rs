//! Messages copied side by side, so that any thread can work on them and the source's buffers are let go.

use std::ops::Range;
use std::sync::Arc;

use super::Position;
use crate::format::{Format, MAX_MESSAGE_BYTES};

/// Large enough that handing it between threads costs nothing, and small enough to stay in a core's cache.
const TARGET_BYTES: usize = 512 * 1024;
const TARGET_MESSAGES: usize = 4096;

#[derive(Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    pub messages: Vec<Message>,
    pub runs: Vec<Run>,
    /// In place of the job's, where a file's header has made it more exact.
    pub format: Option<Arc<dyn Format>>,
}

/// Its parts are places in the batch's bytes.
#[derive(Clone, Default)]
pub struct Message {
    pub offset: u128,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub payload: Option<Range<u32>>,
    pub key: Option<Range<u32>>,
    /// A packed row.
    pub headers: Option<Range<u32>>,
}

/// Consecutive messages of one lane. One with none still says how far the lane has got.
pub struct Run {
    pub lane: usize,
    pub messages: Range<usize>,
    /// The lane's position once these are counted.
    pub after: Position,
    pub reach: Reach,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Behind,
    /// The lane has nothing more for now.
    CaughtUp,
    /// A bounded read of the lane is over.
    Ended,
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

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(4 * TARGET_BYTES);
        self.messages.clear();
        self.runs.clear();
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
    pub fn add_packed(&mut self, offset: u128, timestamp: Option<i64>, write: impl FnOnce(&mut Vec<u8>)) {
        let most = self.bytes.len() + MAX_MESSAGE_BYTES + 1;
        let payload = self.store_with(|bytes| {
            write(bytes);
            bytes.truncate(most);
        });
        self.messages.push(Message { offset, timestamp, payload: Some(payload), ..Message::default() });
    }

    #[inline]
    pub fn part(&self, place: &Option<Range<u32>>) -> Option<&[u8]> {
        place.as_ref().map(|place| &self.bytes[place.start as usize..place.end as usize])
    }

    /// Gives the messages added since the last run to `lane`.
    pub fn end_run(&mut self, lane: usize, after: Position, reach: Reach) {
        let first = self.runs.last().map_or(0, |run| run.messages.end);
        self.runs.push(Run { lane, messages: first..self.messages.len(), after, reach });
    }

    /// Keeps the first `count` messages.
    pub fn truncate(&mut self, count: usize) {
        if count < self.messages.len() {
            let positions = self.positions_before(count);
            self.messages.truncate(count);
            self.runs.truncate(positions.len());
            if let Some((run, (_, after))) = self.runs.last_mut().zip(positions.last()) {
                (run.messages.end, run.after, run.reach) = (count, *after, Reach::Behind);
            }
        }
    }

    /// Keeps the first `count` messages, and gives the others.
    pub fn split_off(&mut self, count: usize) -> Self {
        let later = self.runs.iter().filter(|run| run.messages.end > count);
        let shifted =
            |run: &Run| Run { messages: run.messages.start.saturating_sub(count)..run.messages.end - count, ..*run };
        let rest = Self {
            bytes: self.bytes.clone(),
            messages: self.messages[count..].to_vec(),
            runs: later.map(shifted).collect(),
            format: self.format.clone(),
        };
        self.truncate(count);
        rest
    }

    pub fn run_of(&self, message: usize) -> &Run {
        &self.runs[self.runs.partition_point(|run| run.messages.end <= message)]
    }

    /// Each run's lane and position, counting only the messages before `end`.
    pub fn positions_before(&self, end: usize) -> Vec<(usize, Position)> {
        let mut positions = Vec::with_capacity(self.runs.len());
        for run in &self.runs {
            if run.messages.end > end {
                let offset = self.messages[end].offset.min(run.after.offset);
                let taken = run.after.taken.saturating_sub((run.messages.end - end) as u64);
                positions.push((run.lane, Position { offset, taken, window: None }));
                break;
            }
            positions.push((run.lane, run.after));
        }
        positions
    }
}
