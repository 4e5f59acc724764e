//! A Kafka partition or a stream. A record's offset is its place in `records`.

use crate::progress::{Extent, Fingerprint, Offset, Position};

#[derive(Debug, Clone, Copy, Default)]
pub struct Record {
    /// Its element.
    pub id: u64,
    pub key: u16,
    pub arrival: i64,
    pub time: i64,
    /// What a filter goes by.
    pub kind: u8,
    /// No job can read it.
    pub is_bad: bool,
    /// Its element has the later of two names.
    pub is_renamed: bool,
    pub is_compacted: bool,
}

#[derive(Default)]
pub struct Log {
    pub identity: u32,
    pub is_stream: bool,
    pub records: Vec<Record>,
    /// Those before it are deleted.
    pub first: usize,
    /// Where it has been truncated, which a running reader learns from the leader's epoch.
    pub cuts: Vec<usize>,
    pub away_until: i64,
}

impl Log {
    pub fn end(&self) -> usize {
        self.records.len()
    }

    pub fn readable(&self) -> impl Iterator<Item = &Record> {
        self.records[self.first..].iter().filter(|record| !record.is_compacted)
    }

    pub fn position(&self, offset: usize) -> Position {
        Position { entries: self.is_stream.then_some(offset as u64), ..Position::at(offset as Offset) }
    }

    pub fn extent(&self) -> Extent {
        Extent {
            first: self.position(self.first),
            end: self.end() as Offset,
            records: (self.end() - self.first) as u64,
            log: Some(self.identity),
            thinned_up_to: 0,
        }
    }

    pub fn first_since(&self, time: i64) -> Offset {
        self.records.partition_point(|record| record.arrival < time).max(self.first) as Offset
    }

    pub fn fingerprint(&self, offset: usize) -> Option<Fingerprint> {
        let record = self
            .records
            .get(offset)
            .filter(|record| !self.is_stream && offset >= self.first && !record.is_compacted)?;
        Some(Fingerprint {
            offset: offset as u64,
            timestamp: record.arrival,
            digest: record.id as u32,
            latest: record.arrival,
        })
    }
}
