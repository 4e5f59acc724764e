//! How far a lane has been counted, and the stored form of that.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const FORMAT_VERSION: u64 = 1;

/// Ordered by progress.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Where reading restarts: a Kafka offset, or both halves of a stream id.
    pub offset: u128,
    /// Entries that this consumer has counted, of a stream that others share. They need not be in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<WindowPosition>,
}

/// What a restart needs to judge records as the first reading did. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowPosition {
    /// Records before this offset have been judged, though open windows still need some of them.
    pub seen: u128,
    /// Windows that end by this time have been emitted.
    pub closed: i64,
    /// The latest time among the records before the restart offset.
    pub clock: i64,
}

impl Position {
    pub fn at(offset: u128) -> Self {
        Self { offset, ..Self::default() }
    }

    /// The first offset that was never processed.
    pub fn fresh(&self) -> u128 {
        self.window.map_or(self.offset, |window| window.seen)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub position: Position,
    /// Changes when someone starts the group over, so that older markers no longer count.
    pub generation: u32,
    /// The offset at which this generation began.
    pub origin: u128,
    /// For each sink, the hash slots that hold a marker of this position or a later one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub markers: Vec<Vec<u16>>,
    /// Digests of the field names that have been checked against records.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fields: Vec<u32>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Commit {
    /// The start of a new generation.
    pub fn starting_at(offset: u128) -> Self {
        Self { position: Position::at(offset), generation: fastrand::u32(..), origin: offset, ..Self::default() }
    }

    pub fn encode(&self) -> String {
        format!(r#"{{"pfpipe":{FORMAT_VERSION},"commit":{}}}"#, serde_json::to_string(self).unwrap_or_default())
    }

    /// None where something else wrote it.
    pub fn decode(stored: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            pfpipe: u64,
        }
        #[derive(Deserialize)]
        struct First {
            commit: Commit,
        }
        match serde_json::from_slice(stored) {
            Ok(Versioned { pfpipe: FORMAT_VERSION }) => {
                Ok(serde_json::from_slice(stored).ok().map(|First { commit }| commit))
            }
            Ok(Versioned { pfpipe: later }) => Err(Error::runtime(format!(
                "the group's position was stored by a later pfpipe (format {later}); upgrade, or start over with --reset"
            ))),
            Err(_) => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        let stored = concat!(
            r#"{"pfpipe":1,"commit":{"position":{"offset":32650000000000000000000000000007,"taken":3,"#,
            r#""window":{"seen":9,"closed":60000,"clock":-5}},"generation":7,"origin":2,"markers":[[16383]],"fields":[1]}}"#
        );
        let commit = Commit::decode(stored.as_bytes()).unwrap().unwrap();
        assert_eq!((commit.position.offset, commit.position.fresh()), (32650000000000000000000000000007, 9));
        assert_eq!(commit.encode(), stored);
    }

    #[test]
    fn foreign_metadata_is_ignored_and_a_later_format_is_refused() {
        assert_eq!(Commit::decode(b"\xffAQAAAX"), Ok(None));
        assert!(Commit::decode(br#"{"pfpipe":2}"#).unwrap_err().to_string().contains("later pfpipe"));
    }
}
