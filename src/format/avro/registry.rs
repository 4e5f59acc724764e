//! Fetches schemas from a Confluent Schema Registry, once each.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use curl::easy::{Easy, List};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use super::schema::Schema;
use crate::format::MAX_MESSAGE_BYTES;
use crate::secret::Secret;
use crate::value::{Blame, Fault};

const TIMEOUT: Duration = Duration::from_secs(10);
const SCHEMA_NOT_FOUND: u64 = 40403;
/// A replica of the registry may be a moment behind the one that the producer used.
const NOT_FOUND_PATIENCE: Duration = Duration::from_secs(2);
const MAX_CACHED: usize = 10_000;
const MAX_REFERENCES: usize = 100;

#[derive(Default)]
pub struct Registry {
    /// Tried in turn. They may hold a password.
    pub urls: Vec<String>,
    /// `user:password`.
    pub basic_auth: Option<Secret>,
    pub bearer_token: Option<Secret>,
    pub ca_file: Option<String>,
    /// A `.pem` or PKCS#12 file, and its password.
    pub keystore: Option<(String, Option<Secret>)>,
    pub cache: Cache,
}

/// A schema, or when and why there was none.
type Cached = Result<Arc<Schema>, (Instant, Fault)>;

#[derive(Default)]
pub struct Cache {
    schemas: RwLock<foldhash::HashMap<u32, Cached>>,
    has_worked: AtomicBool,
}

impl Registry {
    #[cfg(test)]
    pub fn holding(id: u32, schema: Schema) -> Self {
        let schemas = RwLock::new([(id, Ok(Arc::new(schema)))].into_iter().collect());
        Self { cache: Cache { schemas, ..Cache::default() }, ..Self::default() }
    }

    pub fn schema(&self, id: u32) -> Result<Arc<Schema>, Fault> {
        let cached = self.cache.schemas.read().unwrap_or_else(PoisonError::into_inner).get(&id).cloned();
        let is_confirmed = match cached {
            Some(Ok(schema)) => return Ok(schema),
            Some(Err((when, fault))) if when.elapsed() < 5 * NOT_FOUND_PATIENCE => return Err(fault),
            other => other.is_some(),
        };
        let mut fetched = self.fetch(id);
        // Messages with no end of wrong ids must not each cost a wait.
        let is_recent =
            |cached: &Cached| cached.as_ref().is_err_and(|(when, _)| when.elapsed() < 5 * NOT_FOUND_PATIENCE);
        let is_new_trouble = !is_confirmed && self.cache.schemas.read().is_ok_and(|all| !all.values().any(is_recent));
        if is_new_trouble && fetched.as_ref().is_err_and(|fault| fault.blame() == Blame::Record) {
            std::thread::sleep(NOT_FOUND_PATIENCE);
            fetched = self.fetch(id);
        }
        if fetched.as_ref().err().is_none_or(|fault| fault.blame() == Blame::Record) {
            let mut schemas = self.cache.schemas.write().unwrap_or_else(PoisonError::into_inner);
            if schemas.len() >= MAX_CACHED {
                schemas.clear();
            }
            schemas.insert(id, fetched.clone().map_err(|fault| (Instant::now(), fault)));
        }
        fetched
    }

    fn fetch(&self, id: u32) -> Result<Arc<Schema>, Fault> {
        let (mut texts, mut budget) = (Vec::new(), MAX_REFERENCES);
        let schema = self
            .collect(&format!("/schemas/ids/{id}"), &mut texts, &mut budget)
            .and_then(|()| Schema::parse(&texts).map_err(Fault::new));
        schema.map(Arc::new).map_err(|fault| fault.within(format_args!("schema {id}")))
    }

    /// Adds the schemas that the one at `path` refers to, and then its own text.
    fn collect(&self, path: &str, texts: &mut Vec<String>, budget: &mut usize) -> Result<(), Fault> {
        *budget = budget.checked_sub(1).ok_or_else(|| Fault::new("it has too many references"))?;
        let answer = self.get(path)?;
        if answer["schemaType"].as_str().is_some_and(|kind| kind != "AVRO") {
            return Err(Fault::new("it is not an Avro schema; check `format`"));
        }
        for reference in answer["references"].as_array().into_iter().flatten() {
            let subject = utf8_percent_encode(reference["subject"].as_str().unwrap_or_default(), SUBJECT_ESCAPED);
            self.collect(
                &format!("/subjects/{subject}/versions/{}", reference["version"].as_i64().unwrap_or(-1)),
                texts,
                budget,
            )?;
        }
        texts.push(answer["schema"].as_str().unwrap_or_default().into());
        Ok(())
    }

    /// A refused login or certificate is a mistake at first. Once the registry has worked, it is an outage.
    fn get(&self, path: &str) -> Result<Json, Fault> {
        let mut failure = (false, String::new());
        for url in &self.urls {
            failure = match self.request(&format!("{}{path}", url.trim_end_matches('/'))) {
                Ok((200, answer)) if answer["schema"].is_string() => {
                    self.cache.has_worked.store(true, Ordering::Relaxed);
                    return Ok(answer);
                }
                Ok((404, answer)) if answer["error_code"] == SCHEMA_NOT_FOUND => {
                    return Err(Fault::new("the registry does not have it"));
                }
                Ok((status, _)) => (matches!(status, 401 | 403 | 404), format!("it answered HTTP {status}")),
                Err(error) => (
                    error.is_peer_failed_verification() || error.is_ssl_cacert_badfile() || error.is_ssl_certproblem(),
                    error.description().into(),
                ),
            };
        }
        let blame =
            if failure.0 && !self.cache.has_worked.load(Ordering::Relaxed) { Blame::Job } else { Blame::Outage };
        Err(Fault::blaming(blame, format!("can't use the Schema Registry: {}", failure.1)))
    }

    fn request(&self, url: &str) -> Result<(u32, Json), curl::Error> {
        let reveal = |secret: &Option<Secret>| secret.as_ref().and_then(|secret| secret.reveal().ok());
        let (mut easy, mut headers, mut body) = (Easy::new(), List::new(), Vec::new());
        easy.url(url)?;
        easy.timeout(TIMEOUT)?;
        if let Some((user, password)) = reveal(&self.basic_auth).as_ref().and_then(|both| both.split_once(':')) {
            easy.username(user).and_then(|()| easy.password(password))?;
        }
        if let Some(token) = reveal(&self.bearer_token) {
            headers.append(&format!("Authorization: Bearer {}", token.trim()))?;
        }
        easy.http_headers(headers)?;
        self.ca_file.iter().try_for_each(|file| easy.cainfo(file))?;
        if let Some((file, password)) = &self.keystore {
            easy.ssl_cert_type(if file.ends_with(".pem") { "PEM" } else { "P12" })
                .and_then(|()| easy.ssl_cert(file))?;
            reveal(password).iter().try_for_each(|password| easy.key_password(password))?;
        }
        {
            let mut transfer = easy.transfer();
            transfer.write_function(|chunk| {
                body.extend_from_slice(chunk);
                Ok(if body.len() > MAX_MESSAGE_BYTES { 0 } else { chunk.len() })
            })?;
            transfer.perform()?;
        }
        Ok((easy.response_code()?, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

const SUBJECT_ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
