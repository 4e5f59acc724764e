//! Whether the job runs or ends, and how it ends.
//!
//! What always holds:
//! - it only moves on: running, ending, exited;
//! - the first failure is the one that the job ends with;
//! - it exits well only once every partition that it still has is drained, checkpointed and committed.

use std::time::Duration;

use super::context::Context;
use super::{Ending, Notice};
use crate::runtime::error::{Error, Result};

/// The rest of `shutdown-timeout` is for the commit.
const DRAIN_SHARE: f64 = 0.75;

#[derive(Default)]
pub struct Goal(Aim);

#[derive(Default)]
enum Aim {
    #[default]
    Running,
    End {
        since: Duration,
        failure: Option<Error>,
    },
    Exited,
}

/// How far the partitions are from being done with.
pub enum Remaining<'r> {
    Nothing,
    /// `has_given_up` where the source has refused the last commit too often.
    Commits {
        refusal: Option<&'r Error>,
        has_given_up: bool,
    },
}

impl Goal {
    pub fn is_running(&self) -> bool {
        matches!(self.0, Aim::Running)
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.0, Aim::Exited)
    }

    /// False where the job is ending already.
    pub fn end(&mut self, error: Option<Error>, cx: &Context) -> bool {
        if let Aim::End { failure, .. } = &mut self.0 {
            *failure = failure.take().or(error);
            return false;
        }
        self.0 = Aim::End { since: cx.now.elapsed, failure: error };
        true
    }

    pub fn is_out_of_time_to_drain(&self, cx: &Context) -> bool {
        matches!(self.0, Aim::End { since, .. } if cx.now.elapsed - since >= cx.rules.shutdown_timeout.mul_f64(DRAIN_SHARE))
    }

    /// Of a job that is ending. None while it is worth waiting.
    pub fn outcome(&self, remaining: Remaining<'_>, cx: &mut Context) -> Option<Result<Ending>> {
        let Aim::End { since, failure } = &self.0 else { return None };
        let Remaining::Commits { refusal, has_given_up } = remaining else {
            return Some(failure.clone().map_or(Ok(Ending::Stopped), Err));
        };
        if cx.now.elapsed - *since < cx.rules.shutdown_timeout && !has_given_up {
            return None;
        }
        let uncommitted = last_commit_failed(refusal.unwrap_or(&Error::outage("no answer in time")));
        if failure.is_some() {
            cx.report(Notice::LastCommitFailed(uncommitted.clone()));
        }
        Some(Err(failure.clone().unwrap_or(uncommitted)))
    }

    pub fn exit(&mut self) {
        self.0 = Aim::Exited;
    }
}

pub fn last_commit_failed(cause: &Error) -> Error {
    Error::runtime(format!(
        "the last commit failed: {cause}; nothing is lost, since the next run reads those records again"
    ))
}
