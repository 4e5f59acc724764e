//! How the run stands as a whole. It is worked out from the machines for each step, and never stored.

use super::live::Live;
use super::partitions::{Active, Partitions};
use super::pass::Pass;
use super::{FieldStatus, Front, Position, Rules, RunMode};

pub struct Situation<'s> {
    /// False once the job has been asked to stop, or has failed.
    pub is_running: bool,
    /// Whether all of a bounded input has been read and acknowledged.
    pub has_counted_all: bool,
    pub fields: &'s FieldStatus,
    /// Whether no live record is on its way to Redis, or still to come.
    is_live_over: bool,
    has_windows: bool,
    is_endless: bool,
}

impl<'s> Situation<'s> {
    pub fn of(is_running: bool, live: &'s Live, partitions: &Partitions, rules: &Rules) -> Self {
        let has_read_all = rules.mode.is_bounded() && live.pass().is_some_and(Pass::is_finished);
        Self {
            is_running,
            has_counted_all: is_running && has_read_all && partitions.are_all_staying(),
            fields: live.fields(),
            is_live_over: live.pass().is_none_or(Pass::is_finished),
            has_windows: rules.has_windows(),
            is_endless: rules.mode == RunMode::Live,
        }
    }

    pub fn is_ending(&self) -> bool {
        !self.is_running || self.has_counted_all
    }

    pub fn is_drained(&self, active: &Active) -> bool {
        active.read().is_none() || self.is_live_over
    }

    /// What a marker at `counted` tells those who read the counts.
    pub fn front(&self, active: &Active, counted: &Position, now: i64) -> Front {
        let own = active.front(counted);
        let is_behind = own.is_behind && !self.has_counted_all;
        Front {
            // A run whose end is set leaves the later records to the next one.
            read_up_to: match (own.read_up_to, counted.latest_time()) {
                (0, Some(latest)) if self.has_counted_all => latest.min(now),
                (caught_up_at, _) => caught_up_at,
            },
            is_in_backlog: own.is_in_backlog && is_behind,
            closed: self.has_windows.then(|| counted.closed().max(0)),
            is_behind,
            is_stopped: !self.is_running && (is_behind || self.is_endless),
            ..own
        }
    }
}
