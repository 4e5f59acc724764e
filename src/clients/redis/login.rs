//! Logs a socket in, and again whenever its password changes, since a cloud closes a socket whose token has expired.

use std::time::Duration;

use tokio::sync::oneshot;

use super::connection::Requests;
use super::{Credentials, Request, reply};
use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Credentials {
    pub(super) fn may_change(&self) -> bool {
        [&self.username, &self.password].into_iter().flatten().any(Secret::may_change)
    }

    /// The `AUTH` command, or no command.
    pub(super) async fn request(&self) -> Result<Request> {
        if !self.may_change() {
            return self.request_now();
        }
        // A token may have to be fetched.
        let credentials = self.clone();
        let request = tokio::task::spawn_blocking(move || credentials.request_now()).await;
        request.map_err(|_| Error::outage("the job is ending"))?
    }

    fn request_now(&self) -> Result<Request> {
        let mut request = Request::default();
        let [username, password] = [&self.username, &self.password].map(|part| part.as_ref().map(Secret::reveal));
        match (username.transpose()?, password.transpose()?) {
            (Some(username), password) => request.push(&["AUTH", &username, &password.unwrap_or_default()]),
            (None, Some(password)) => request.push(&["AUTH", &password]),
            (None, None) => {}
        }
        Ok(request)
    }
}

/// Each transaction of a job is one request, so this never lands inside one. A refused `AUTH` leaves the earlier login.
pub(super) async fn renew(credentials: Credentials, mut accepted: Request, socket: Requests) {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let outcome = match credentials.request().await {
            Ok(request) if request.bytes == accepted.bytes => continue,
            Ok(request) => {
                let (caller, replies) = oneshot::channel();
                let _ = socket.send((request.clone(), caller));
                let Ok(replies) = replies.await else { return };
                reply::parse_last::<()>(replies).map(|()| accepted = request)
            }
            Err(error) => Err(error),
        };
        if let (Err(error), false) = (&outcome, has_warned) {
            tracing::warn!("can't renew the login to Redis, and will try again: {error}");
        }
        has_warned = outcome.is_err();
    }
}
