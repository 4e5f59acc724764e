//! Why a job stopped.

/// A failure, with a message that is safe to show: it holds no secret and no record's contents.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The first word of the error from Redis that caused it.
    reply: Option<Box<str>>,
}

/// What kind of failure an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Something failed while the job ran.
    Runtime,
    /// The job's description, or the command line, is wrong.
    Job,
    /// A record could not be processed, under `on-error: fail`.
    BadRecord,
    /// A server is away or busy. Trying again may work.
    Outage,
    /// Whatever read the job's output, such as `head`, has had enough.
    OutputClosed,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn runtime(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Runtime, message: message.into(), reply: None }
    }

    pub(crate) fn job(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Job, message: message.into(), reply: None }
    }

    pub(crate) fn bad_record(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::BadRecord, message: message.into(), reply: None }
    }

    pub(crate) fn outage(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Outage, message: message.into(), reply: None }
    }

    pub(crate) fn from_output(error: std::io::Error) -> Self {
        let closed = error.kind() == std::io::ErrorKind::BrokenPipe;
        let kind = if closed { ErrorKind::OutputClosed } else { ErrorKind::Runtime };
        Self { kind, message: format!("can't write the output: {error}"), reply: None }
    }

    pub(crate) fn with_reply(self, code: &str) -> Self {
        Self { reply: Some(code.into()), ..self }
    }

    pub(crate) fn is_reply(&self, code: &str) -> bool {
        self.reply.as_deref() == Some(code)
    }

    pub(crate) fn into_outage(self) -> Self {
        Self { kind: ErrorKind::Outage, ..self }
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.kind == ErrorKind::Outage
    }

    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {self}"), ..self }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::OutputClosed => 0,
            ErrorKind::Runtime | ErrorKind::Outage => 1,
            ErrorKind::Job => 2,
            ErrorKind::BadRecord => 3,
        }
    }
}
