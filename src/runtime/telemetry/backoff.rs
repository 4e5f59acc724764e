//! Waiting out an outage, visibly.

use std::time::{Duration, Instant};

use super::metrics::{Metrics, Service, Waiting};
use crate::runtime::error::{Error, Result};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// From its first failure until it is reset or dropped, the job is not ready.
pub struct Backoff {
    metrics: Metrics,
    service: Service,
    outage: Option<Outage>,
}

struct Outage {
    began: Instant,
    next_log: Instant,
    delay: Duration,
    waiting: Option<Waiting>,
}

impl Backoff {
    pub fn new(metrics: &Metrics, service: Service) -> Self {
        Self { metrics: metrics.clone(), service, outage: None }
    }

    /// Notes a failure, and says how long to wait before the next attempt.
    pub fn failed(&mut self, cause: &dyn std::fmt::Display) -> Duration {
        let now = Instant::now();
        let outage =
            self.outage.get_or_insert_with(|| Outage { began: now, next_log: now, delay: FIRST_DELAY, waiting: None });
        outage.waiting.get_or_insert_with(|| self.metrics.wait_for(self.service));
        self.metrics.retried(self.service);
        if now >= outage.next_log {
            outage.next_log = now + LOG_INTERVAL;
            tracing::warn!(waited_s = outage.began.elapsed().as_secs(), "{cause}; retrying");
        }
        let delay = outage.delay.mul_f64(0.5 + fastrand::f64() / 2.0);
        outage.delay = (outage.delay * 2).min(LONGEST_DELAY);
        delay
    }

    /// Waits after an outage. Any other error is given back.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        if !error.is_outage() {
            return Err(error);
        }
        tokio::time::sleep(self.failed(&error)).await;
        Ok(())
    }

    pub fn waited(&self) -> Duration {
        self.outage.as_ref().map_or(Duration::ZERO, |outage| outage.began.elapsed())
    }

    /// The service answers again, but may not last: the job is ready, and the delay stays as it is.
    pub fn rest(&mut self) {
        self.outage.iter_mut().for_each(|outage| outage.waiting = None);
    }

    pub fn reset(&mut self) {
        self.outage = None;
    }
}
