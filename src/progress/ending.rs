//! Ends the job: drains what is read, waits for the last commit, and exits.

use super::commits::LAST_COMMIT_ATTEMPTS;
use super::goal::Remaining;
use super::partitions::Active;
use super::pass::Pass;
use super::{Action, Ending, MarkerName, Notice, Progress};
use crate::runtime::error::{Error, Result};

impl Progress {
    pub(super) fn stop(&mut self) {
        let is_first = self.begin_ending(None);
        let Some(pass) = self.live.pass_mut().filter(|_| is_first) else { return };
        self.partitions.actives().filter_map(Active::read).for_each(|read| pass.drain(read, &mut self.cx));
        // A reader of a pipe may have nothing to say for a long time.
        if !self.cx.rules.is_log {
            pass.stop(&mut self.cx);
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.begin_ending(Some(error));
        if let Some(pass) = self.live.pass_mut() {
            pass.stop(&mut self.cx);
        }
    }

    /// False where the job is ending already.
    fn begin_ending(&mut self, error: Option<Error>) -> bool {
        let misspelt = self.live.misspelling();
        if misspelt.is_some() {
            self.live.close(&mut self.cx);
        }
        let is_first = self.goal.end(misspelt.or(error), &self.cx);
        if is_first {
            self.repair.interrupt(&mut self.cx);
            self.partitions.each_active_mut().for_each(|(_, active)| active.commit_again());
        }
        is_first
    }

    pub(super) fn exit_if_done(&mut self) {
        let situation = self.situation();
        if !situation.is_ending() {
            return;
        }
        let is_drained = self.partitions.actives().all(|active| situation.is_drained(active));
        let is_saved =
            !self.cx.rules.is_log || self.partitions.actives().all(|active| self.is_saved(active, &situation));
        let is_done = is_drained && is_saved && !self.commits.is_in_flight();
        if situation.is_running {
            if is_done && !self.repair.is_under_way(&self.partitions, &self.cx) {
                self.complete();
            }
            return;
        }
        if !is_drained && self.goal.is_out_of_time_to_drain(&self.cx) {
            self.live.close(&mut self.cx);
            self.fail(Error::runtime("could not drain in time; the next run reads the rest again"));
            return self.save_what_is_counted();
        }
        let has_given_up = self.partitions.actives().any(|active| active.refusals() >= LAST_COMMIT_ATTEMPTS);
        let remaining = if is_done {
            Remaining::Nothing
        } else {
            Remaining::Commits { refusal: self.commits.refusal(), has_given_up }
        };
        if let Some(outcome) = self.goal.outcome(remaining, &mut self.cx) {
            self.exit(outcome);
        }
    }

    fn complete(&mut self) {
        if let Some(count @ 1..) = self.live.pass_mut().and_then(Pass::windows).map(|windows| windows.open_count()) {
            self.cx.report(Notice::WindowsLeft { count });
        }
        self.exit(Ok(Ending::Complete));
    }

    fn exit(&mut self, outcome: Result<Ending>) {
        let markers = self.partitions.actives().map(Active::marker);
        self.forget_markers(markers.filter(|name| matches!(name, MarkerName::Temporary(_))).cloned().collect());
        self.live.close(&mut self.cx);
        self.goal.exit();
        self.cx.act(Action::Exit(outcome));
    }
}
