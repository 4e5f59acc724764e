//! Tells a thread that is wedged from one that is idle or waiting for a server.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

type Since = Mutex<Option<Instant>>;

#[derive(Clone, Default)]
pub struct Pulses(Arc<Mutex<Vec<Weak<Since>>>>);

/// One thread's. It holds when its present piece of work began.
pub struct Pulse(Arc<Since>);

/// The work is over when this is dropped.
pub struct Busy<'p>(&'p Pulse);

impl Pulses {
    pub fn add(&self) -> Pulse {
        let (pulse, mut all) = (Arc::default(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&pulse));
        Pulse(pulse)
    }

    pub fn longest_silence(&self) -> Duration {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().filter_map(|pulse| Some(pulse.upgrade()?.lock().ok()?.as_ref()?.elapsed())).max().unwrap_or_default()
    }
}

impl Pulse {
    pub fn busy(&self) -> Busy<'_> {
        self.beat();
        Busy(self)
    }

    pub fn beat(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
