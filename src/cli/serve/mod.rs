//! `pfpipe serve`: the counts as JSON, and a page of charts.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, HOST, HeaderValue};
use hyper::http::request::Parts;
use openssl::sha::sha256;
use serde_json::{Value as Json, json};
use tokio::sync::Semaphore;

use super::signals::stop_on_signal;
use super::{JobFile, count};
use crate::catalog::{self, Definition};
use crate::counts::{NamedCounter, Question, Reader};
use crate::error::{Error, ErrorKind, Result};
use crate::http::{self, Response};
use crate::redis::Client;
use crate::suggest::did_you_mean;
use crate::threads::tokio_runtime;

const MAX_KEYS: usize = 100_000;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const QUERIES_AT_ONCE: usize = 4;
const TOKEN_VARIABLE: &str = "PFPIPE_TOKEN";
const PARAMETERS: [&str; 10] = ["counter", "from", "to", "last", "every", "by", "where", "limit", "pattern", "union"];
const SCRIPT: &str = include_str!("page.js");

#[derive(clap::Args)]
#[command(
    after_help = "On any address but loopback, set PFPIPE_TOKEN. Clients send it as `Authorization: Bearer TOKEN`."
)]
pub struct Serve {
    #[command(flatten)]
    job: JobFile,
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080", value_parser = http::parse_address)]
    listen: String,
}

struct Site {
    job: String,
    counters: Vec<NamedCounter>,
    definition: Definition,
    /// What the job's other keys start with. Nothing else in Redis is shown.
    key_patterns: Vec<String>,
    client: Client,
    /// Its hash, so that comparing takes the same time whatever is sent.
    token: Option<[u8; 32]>,
    room: Semaphore,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        let token = std::env::var(TOKEN_VARIABLE)
            .ok()
            .filter(|token| !token.trim().is_empty())
            .map(|token| sha256(token.trim().as_bytes()));
        if token.is_none() && !self.listen.rsplit_once(':').is_some_and(|(host, _)| http::is_loopback(host)) {
            return Err(Error::job(format!(
                "{} is not loopback, so it needs a token: set {TOKEN_VARIABLE}",
                self.listen
            )));
        }
        let (client, room) = (count::client(&plan)?, Semaphore::new(QUERIES_AT_ONCE));
        let (stop, _signals) = stop_on_signal()?;
        let site = Arc::new(Site {
            definition: Definition::of(&plan, 0),
            job: plan.name,
            counters: plan.logical.named_counters(),
            key_patterns: plan.logical.key_patterns(),
            client,
            token,
            room,
        });
        let _server = http::start(&self.listen, move |request| Arc::clone(&site).answer(request))?;
        tokio_runtime()?.block_on(stop.requested());
        Ok(())
    }
}

fn as_json(status: StatusCode, body: &Json) -> Response {
    http::respond(status, "application/json", body.to_string())
}

/// It holds no counts, so it is also what asks for the token.
fn page(status: StatusCode) -> Response {
    use base64::Engine;
    let mut response =
        http::respond(status, "text/html; charset=utf-8", include_str!("page.html").replace("{script}", SCRIPT));
    let script = base64::engine::general_purpose::STANDARD.encode(sha256(SCRIPT.as_bytes()));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
    );
    response.headers_mut().extend(HeaderValue::try_from(policy).map(|policy| (CONTENT_SECURITY_POLICY, policy)));
    response
}

impl Site {
    /// Without a token the `Host` must be loopback, or another site could point its own name here and read the counts.
    fn admits(&self, request: &Parts) -> bool {
        let header = |name| request.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        match &self.token {
            Some(token) => header(AUTHORIZATION)
                .and_then(|value| value.strip_prefix("Bearer "))
                .is_some_and(|sent| sha256(sent.as_bytes()) == *token),
            None => header(HOST).is_none_or(|host| {
                host.parse().is_ok_and(|host: hyper::http::uri::Authority| http::is_loopback(host.host()))
            }),
        }
    }

    async fn answer(self: Arc<Self>, request: Parts) -> Response {
        match (request.uri.path(), self.admits(&request)) {
            ("/healthz", _) => http::text(StatusCode::OK, "ok"),
            ("/", admitted) => page(if admitted { StatusCode::OK } else { StatusCode::UNAUTHORIZED }),
            (_, false) => {
                as_json(StatusCode::UNAUTHORIZED, &json!({"error": "send the token as `Authorization: Bearer TOKEN`"}))
            }
            ("/api/counters", _) => as_json(StatusCode::OK, &self.describe()),
            ("/api/count", _) => {
                match tokio::time::timeout(TIME_LIMIT, self.count(request.uri.query().unwrap_or_default())).await {
                    Ok(Ok(answer)) => as_json(StatusCode::OK, &answer),
                    Ok(Err(error)) if error.kind() == ErrorKind::Job => {
                        as_json(StatusCode::BAD_REQUEST, &json!({"error": error.to_string()}))
                    }
                    Ok(Err(error)) => as_json(StatusCode::SERVICE_UNAVAILABLE, &json!({"error": error.to_string()})),
                    Err(_) => as_json(
                        StatusCode::GATEWAY_TIMEOUT,
                        &json!({"error": format!("no answer in {} s", TIME_LIMIT.as_secs())}),
                    ),
                }
            }
            _ => as_json(StatusCode::NOT_FOUND, &json!({"error": "try /api/counters or /api/count"})),
        }
    }

    fn describe(&self) -> Json {
        let describe = |counter: &NamedCounter| {
            let every: Vec<_> = counter.every.iter().map(|period| period.name()).collect();
            json!({"name": counter.base(), "by": counter.by, "every": every, "time_zone": counter.zone.iana_name()})
        };
        json!({"job": self.job, "counters": self.counters.iter().map(describe).collect::<Vec<_>>(), "patterns": self.key_patterns})
    }

    async fn count(&self, query: &str) -> Result<Json> {
        let pairs: Vec<(String, String)> =
            url::form_urlencoded::parse(query.as_bytes()).into_owned().filter(|(_, value)| !value.is_empty()).collect();
        if let Some((name, _)) = pairs.iter().find(|(name, _)| !PARAMETERS.contains(&name.as_str())) {
            return Err(Error::job(format!("unknown parameter `{name}`{}", did_you_mean(name, PARAMETERS))));
        }
        let all = |wanted: &str| {
            pairs.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.clone()).collect::<Vec<_>>()
        };
        let one = |wanted: &str| all(wanted).pop();
        let every = one("every").map(|period| period.parse().map_err(Error::job)).transpose()?;
        let limit =
            one("limit").map(|limit| limit.parse().map_err(|_| Error::job("`limit` takes a number"))).transpose()?;
        let question = Question {
            from: one("from"),
            to: one("to"),
            last: one("last"),
            every,
            by: all("by"),
            conditions: all("where"),
        };
        let patterns = all("pattern");
        if !patterns.iter().all(|pattern| count::lies_within(pattern, &self.key_patterns)) {
            return Err(Error::job(format!(
                "a pattern must lie within the job's `key` counters, {:?}; ask for a named one with `counter`",
                self.key_patterns
            )));
        }
        let name = one("counter").or(self.counters.first().map(|first| first.name.clone())).unwrap_or_default();
        if patterns.is_empty() && count::named(&self.definition, &name).is_none() {
            return Err(count::unknown(&self.definition, &name));
        }
        let _turn = self.room.acquire().await;
        let reader = Reader { link: self.client.link().await?, max_keys: MAX_KEYS };
        let mut answer = if patterns.is_empty() {
            count::ask(&reader, &self.definition, &name, &question).await?
        } else {
            let coverage = catalog::of_key_counters(&reader.link, &self.definition).await?;
            reader.patterns(&patterns, one("union").is_some_and(|union| union != "false"), &coverage).await?
        };
        answer.rows.truncate(limit.unwrap_or(usize::MAX));
        Ok(answer.to_json())
    }
}
