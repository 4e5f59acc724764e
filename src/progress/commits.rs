//! Takes what is checkpointed to the source.
//!
//! What always holds:
//! - only a checkpointed position is committed, so a commit is never ahead of the markers that it names, unless Redis
//!   has rolled them back;
//! - one request is in flight at a time, so a later commit can't be overtaken by an earlier one.

use std::time::Duration;

use super::context::Context;
use super::partitions::{Partitions, Then};
use super::situation::Situation;
use super::{Action, Commit, Partition};
use crate::runtime::error::Error;

const RETRY: Duration = Duration::from_millis(500);
/// A rebalance or a change of coordinator refuses commits for a moment.
pub const LAST_COMMIT_ATTEMPTS: u32 = 4;

#[derive(Default)]
pub struct Commits {
    in_flight: Option<Vec<(Partition, Commit)>>,
    not_before: Duration,
    /// The first partition that the last request had no room for.
    goes_on_from: Option<Partition>,
    /// Of the latest request.
    refusal: Option<Error>,
}

impl Commits {
    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    pub fn advance(&mut self, partitions: &Partitions, situation: &Situation<'_>, cx: &mut Context) {
        if self.is_in_flight() || cx.now.elapsed < self.not_before {
            return;
        }
        let mut due = Vec::new();
        for (partition, active) in
            partitions.each_active().filter(|(_, one)| !one.is_committed(situation.has_counted_all))
        {
            let is_claimed_again = active.leaving().is_some_and(|leaving| leaving.then == Then::ClaimAgain);
            if let Some(checkpointed) = active.checkpointed().filter(|_| !is_claimed_again) {
                due.push((partition, &checkpointed.commit));
            }
        }
        let most = cx.rules.partitions_at_once;
        let had_their_turn = due.partition_point(|(partition, _)| Some(*partition) < self.goes_on_from.as_ref());
        due.rotate_left(had_their_turn);
        self.goes_on_from = due.get(most).map(|(partition, _)| (*partition).clone());
        due.truncate(most);
        let commits = Vec::from_iter(due.into_iter().map(|(partition, commit)| (partition.clone(), commit.clone())));
        if !commits.is_empty() {
            cx.act(Action::Commit(commits.clone()));
            self.in_flight = Some(commits);
        }
    }

    pub fn on_committed(
        &mut self,
        mut accepted: Vec<Partition>,
        refusal: Option<Error>,
        partitions: &mut Partitions,
        situation: &Situation<'_>,
        cx: &mut Context,
    ) {
        accepted.sort();
        for (partition, commit) in self.in_flight.take().unwrap_or_default() {
            let Some(active) = partitions.active_mut(&partition) else { continue };
            if accepted.binary_search(&partition).is_err() {
                self.not_before = cx.now.elapsed + RETRY;
                if situation.is_ending() || active.leaving().is_some() {
                    active.note_refusal();
                }
            } else if let superseded @ [_, ..] = &active.note_committed(commit)[..] {
                cx.act(Action::Forget(superseded.to_vec()));
            }
        }
        self.refusal = refusal;
    }
}
