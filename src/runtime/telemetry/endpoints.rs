//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::StatusCode;

use super::{Metrics, Service};
use crate::runtime::error::Result;
use crate::runtime::http::{self, Response};
use crate::runtime::threads::Background;

/// No batch takes this long. An outage does not count, since a restart would not end it.
const WEDGED_AFTER: Duration = Duration::from_secs(120);

pub fn start(address: &str, metrics: &Metrics) -> Result<Background> {
    let metrics = metrics.clone();
    http::start(address, move |request| std::future::ready(answer(request.uri.path(), &metrics, WEDGED_AFTER)))
}

fn answer(path: &str, metrics: &Metrics, wedged_after: Duration) -> Response {
    let trouble = match path {
        "/metrics" => {
            return http::respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics.render());
        }
        "/healthz" => (metrics.pulses.longest_silence() > wedged_after).then(|| "a thread is wedged".into()),
        "/readyz" => match Service::ALL.into_iter().find(|service| metrics.is_waiting_for(*service)) {
            Some(service) => Some(format!("waiting for: {}", service.label())),
            None => (!metrics.has_started.load(Ordering::Relaxed)).then(|| "starting".into()),
        },
        _ => return http::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    };
    trouble.map_or_else(
        || http::text(StatusCode::OK, "ok"),
        |trouble| http::text(StatusCode::SERVICE_UNAVAILABLE, trouble),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_stays_busy_fails_liveness_and_an_idle_one_or_an_outage_does_not() {
        let metrics = Metrics::new("job");
        let is_live = || {
            std::thread::sleep(Duration::from_millis(5));
            answer("/healthz", &metrics, Duration::from_millis(1)).status() == StatusCode::OK
        };
        let (pulse, _outage) = (metrics.pulses.add(), metrics.wait_for(Service::Redis));
        assert!(is_live());
        let busy = pulse.busy();
        assert!(!is_live());
        drop(busy);
        assert!(is_live());
    }
}
