//! Finds the streams that match a pattern. On a large Redis the scan is spread over time, so that it stays a small load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Names;
use super::server::Server;
use crate::clients::redis::Scan;
use crate::runtime::error::Result;

/// A page is a thousand keys, and about a millisecond of Redis's time.
const PAGE_INTERVAL: Duration = Duration::from_millis(100);
/// A small Redis is done within these.
const PAGES_AT_ONCE: usize = 10;

pub type Found = BTreeSet<Arc<str>>;

pub struct Discovery {
    under_way: Option<(Scan, Found)>,
    not_before: Instant,
}

impl Discovery {
    pub fn new(server: &Server) -> Self {
        Self { under_way: None, not_before: Instant::now() + server.config.discovery }
    }

    /// For a start, which can't go on without them.
    pub fn all_at_once(server: &Server) -> Result<Vec<Arc<str>>> {
        let mut discovery = Self::new(server);
        loop {
            if let Some(found) = discovery.go_on(server)? {
                return Ok(found.into_iter().collect());
            }
        }
    }

    /// Gives all the streams whenever a scan ends.
    pub fn keep_up(&mut self, server: &Server) -> Result<Option<Found>> {
        if Instant::now() < self.not_before {
            return Ok(None);
        }
        let outcome = self.go_on(server);
        let pause = if let Ok(None) = outcome { PAGE_INTERVAL * PAGES_AT_ONCE as u32 } else { server.config.discovery };
        self.not_before = Instant::now() + pause;
        outcome
    }

    /// After an error it starts over.
    fn go_on(&mut self, server: &Server) -> Result<Option<Found>> {
        let (mut scan, mut found) = match (&server.config.names, self.under_way.take()) {
            (Names::Listed(listed), _) => return Ok(Some(listed.iter().map(|name| name.as_str().into()).collect())),
            (Names::Pattern(_), Some(under_way)) => under_way,
            (Names::Pattern(glob), None) => {
                (Scan::new(server.redis.link()?, glob.as_bytes(), Some("stream")), Found::new())
            }
        };
        for _ in 0..PAGES_AT_ONCE {
            let Some(keys) = server.redis.wait(scan.next())? else { return Ok(Some(found)) };
            found.extend(keys.into_iter().filter_map(|key| Some(Arc::from(String::from_utf8(key).ok()?))));
        }
        self.under_way = Some((scan, found));
        Ok(None)
    }
}
