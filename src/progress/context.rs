//! What every machine is given: the rules, the time, and a place for its actions.

use super::{Action, Notice, Now, PassId, ReadId, Rules};

pub struct Context {
    pub rules: Rules,
    pub began: Now,
    pub now: Now,
    pub actions: Vec<Action>,
    /// For the names of new generations and temporary markers.
    pub random: fastrand::Rng,
    last_id: u64,
}

impl Context {
    pub fn new(rules: Rules, now: Now, seed: u64) -> Self {
        Self { rules, began: now, now, actions: Vec::new(), random: fastrand::Rng::with_seed(seed), last_id: 0 }
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn report(&mut self, notice: Notice) {
        self.act(Action::Report(notice));
    }

    pub fn new_pass(&mut self) -> PassId {
        self.last_id += 1;
        PassId(self.last_id)
    }

    pub fn new_read(&mut self) -> ReadId {
        self.last_id += 1;
        ReadId(self.last_id)
    }
}
