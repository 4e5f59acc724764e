//! What is read in order and has one position: a Kafka partition, a stream, a file.

use std::fmt;
use std::sync::Arc;

pub use crate::coverage::Offset;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Partition {
    Kafka { topic: Arc<str>, number: i32 },
    Stream(Arc<str>),
    Keys,
    File(Arc<str>),
}

impl Partition {
    pub fn name(&self) -> &str {
        match self {
            Self::Kafka { topic: name, .. } | Self::Stream(name) | Self::File(name) => name,
            Self::Keys => "keys",
        }
    }

    pub fn number(&self) -> i32 {
        if let Self::Kafka { number, .. } = self { *number } else { 0 }
    }

    /// An offset, an entry's id or a line, as users write it.
    pub fn show(&self, offset: Offset) -> String {
        match self {
            Self::Stream(_) => format!("{}-{}", offset >> 64, offset as u64),
            _ => offset.to_string(),
        }
    }

    pub fn at(&self, offset: Offset) -> String {
        let unit = match self {
            Self::Kafka { .. } => "offset",
            Self::Stream(_) => "entry",
            Self::Keys => "key number",
            Self::File(_) => "line",
        };
        format!("{self} {unit} {}", self.show(offset))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().escape_debug();
        match self {
            Self::Kafka { number, .. } => write!(f, "topic {name} partition {number}"),
            Self::Stream(_) => write!(f, "stream {name}"),
            Self::Keys => f.write_str("the scan's"),
            Self::File(_) => write!(f, "{name}"),
        }
    }
}
