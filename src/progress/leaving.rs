//! Takes a partition out of work: drain, checkpoint, commit, let go.

use std::time::Duration;

use super::commits::LAST_COMMIT_ATTEMPTS;
use super::partitions::Then;
use super::{Partition, Progress};

/// The rest of the group waits for a revoked partition: this long for Redis, and as long again for the commit.
const REBALANCE_DRAIN: Duration = Duration::from_secs(5);

impl Progress {
    /// The source has moved under the partition, so its start must be decided again.
    pub(super) fn claim_again(&mut self, partition: &Partition) {
        match self.partitions.active(partition) {
            Some(active) if active.leaving().is_none() && self.has_state() => self.rewind(),
            Some(active) if active.leaving().is_none() => self.begin_leaving(partition, Then::ClaimAgain),
            _ => {}
        }
    }

    pub(super) fn begin_leaving(&mut self, partition: &Partition, then: Then) {
        self.repair.abandon(partition, &mut self.cx);
        let Some(active) = self.partitions.active_mut(partition) else { return };
        active.begin_leaving(then, self.cx.now);
        if let Some((read, pass)) = active.read().zip(self.live.pass_mut()) {
            pass.drain(read, &mut self.cx);
        }
    }

    pub(super) fn finish_leaving(&mut self) {
        let (situation, mut overdue, mut done, mut leaving) = (self.situation(), Vec::new(), Vec::new(), 0);
        for (partition, active) in self.partitions.each_active() {
            let Some(own) = active.leaving() else { continue };
            leaving += 1;
            let (waited, is_drained) = (self.cx.now.elapsed - own.since, situation.is_drained(active));
            let is_safe = match own.then {
                Then::ClaimAgain => self.checkpoints.is_current(active, &situation),
                Then::Release => self.is_saved(active, &situation) || active.refusals() >= LAST_COMMIT_ATTEMPTS,
            };
            if is_drained && is_safe || waited >= 2 * REBALANCE_DRAIN {
                done.push((partition.clone(), own.then));
            } else if !is_drained && waited >= REBALANCE_DRAIN {
                overdue.push(partition.clone());
            }
        }
        overdue.iter().for_each(|partition| self.abandon_reads(partition));
        // State is built from all the partitions together, so it starts over once all that leave have left.
        if self.has_state() {
            if leaving > 0 && done.len() == leaving {
                self.rewind();
            }
            return;
        }
        let mut released = Vec::new();
        for (partition, then) in done {
            self.abandon_reads(&partition);
            match then {
                Then::ClaimAgain => self.partitions.claim_later(&partition, &self.cx),
                Then::Release => released.push(partition),
            }
        }
        self.partitions.release(released, &mut self.cx);
    }

    /// Forgets partitions at once, with no commit.
    pub(super) fn drop_partitions(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            self.abandon_reads(partition);
            self.partitions.remove(partition);
        }
    }

    fn abandon_reads(&mut self, partition: &Partition) {
        self.repair.abandon(partition, &mut self.cx);
        let Some(active) = self.partitions.active_mut(partition) else { return };
        if let Some((read, pass)) = active.read().zip(self.live.pass_mut()) {
            pass.abandon(read, &mut self.cx);
        }
        active.finish_read();
    }

    /// Drops all that is in flight. Each partition is claimed again, and goes on from its last checkpoint.
    pub(super) fn rewind(&mut self) {
        self.live.close(&mut self.cx);
        self.repair.interrupt(&mut self.cx);
        self.partitions.rewind(&mut self.cx);
    }
}
