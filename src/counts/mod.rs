//! Named counters: how their keys are laid out, and how counts are read back from them.

mod period;
mod question;
mod read;

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
pub use period::{Label, Period};
pub use question::{Question, read_bound};
pub use read::{Answer, Reader};

const NULL: &[u8] = b"%null";

/// Its keys are the name, each `by` value and a bucket's label, with colons between them.
#[derive(Debug, Clone)]
pub struct NamedCounter {
    pub name: String,
    /// The expressions, as written.
    pub by: Vec<String>,
    /// Shortest first. With none, it counts for all time.
    pub every: Vec<Period>,
    pub ttl: Option<Duration>,
    pub zone: TimeZone,
}

impl NamedCounter {
    /// In milliseconds since 1970. It goes by the bucket's end, so that a replay or a backfill expires alike.
    pub fn expiry(&self, period: Period, start: DateTime) -> Option<i64> {
        let last = period.next(start).saturating_sub(Duration::from_millis(1));
        let end = self.zone.to_ambiguous_timestamp(last).later().unwrap_or(jiff::Timestamp::MAX).as_millisecond() + 1;
        self.ttl.map(|ttl| end + ttl.as_millis() as i64)
    }
}

/// Appends a `by` value so that no other gives the same key, and so that it can't be a hash tag.
#[inline]
pub fn push_part(value: Option<&[u8]>, key: &mut Vec<u8>) {
    key.push(b':');
    let Some(value) = value else { return key.extend(NULL) };
    for byte in value {
        match byte {
            b':' => key.extend(*b"%3A"),
            b'%' => key.extend(*b"%25"),
            b'{' => key.extend(*b"%7B"),
            b'}' => key.extend(*b"%7D"),
            _ => key.push(*byte),
        }
    }
}

fn decode_part(part: &[u8]) -> Option<String> {
    (part != NULL).then(|| percent_encoding::percent_decode(part).decode_utf8_lossy().into_owned())
}

/// Text as a Redis glob that matches only itself.
pub fn escape_glob(text: &str) -> String {
    text.chars().flat_map(|char| "*?[]\\".contains(char).then_some('\\').into_iter().chain([char])).collect()
}
