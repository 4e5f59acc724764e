//! Why a record can't be processed.

use std::fmt;

/// It never quotes the record, whose values are often people's ids. Boxed, to keep results small.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault(Box<(String, Blame)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// `on-error` decides what happens.
    Record,
    /// A service is away, so the record is tried again.
    Outage,
    /// The job can't go on, whatever `on-error` says.
    Job,
}

impl Fault {
    #[cold]
    pub fn new(cause: impl Into<String>) -> Self {
        Self::blaming(Blame::Record, cause)
    }

    #[cold]
    pub fn blaming(blame: Blame, cause: impl Into<String>) -> Self {
        Self(Box::new((cause.into(), blame)))
    }

    #[cold]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::blaming(self.blame(), format!("{place}: {self}"))
    }

    pub fn blame(&self) -> Blame {
        self.0.1
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.0)
    }
}
