//! Asks a Confluent Schema Registry for a schema and all that it refers to.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use curl::easy::{Easy, List};
use serde_json::Value as Json;

use crate::record::format::frame::SchemaId;
use crate::record::format::writer::{Encryption, Writer};
use crate::record::value::{Blame, Fault, MAX_DEPTH};
use crate::runtime::http::{self, escaped};
use crate::runtime::secret::Secret;

const TIMEOUT: Duration = Duration::from_secs(10);
/// No such subject, version or schema.
const NOT_FOUND: [u64; 3] = [40401, 40402, 40403];
/// Different ones, for one schema.
const MAX_REFERENCES: usize = 1000;

#[derive(Default)]
pub struct Registry {
    /// Tried in turn. They may hold a password.
    pub urls: Vec<String>,
    /// In place of the one that is named after a message's topic.
    pub subject: Option<String>,
    /// `user:password`.
    pub basic_auth: Option<Secret>,
    pub bearer_token: Option<Secret>,
    pub oauth: Option<ClientCredentials>,
    /// Whole lines.
    pub headers: Vec<String>,
    pub ca_file: Option<String>,
    /// A `.pem` or PKCS#12 file, and its password.
    pub keystore: Option<(String, Option<Secret>)>,
    pub has_worked: AtomicBool,
}

/// For an OAuth token endpoint.
pub struct ClientCredentials {
    pub url: String,
    pub id: String,
    pub secret: Secret,
    pub scope: Option<String>,
}

/// The references of one schema, as they are fetched.
struct References<'r> {
    registry: &'r Registry,
    /// Added to each query.
    format: &'static str,
    seen: HashSet<(String, i64)>,
    texts: Vec<(String, String)>,
}

/// `:.orders:` of `:.orders:views-value`.
fn context_of(subject: &str) -> Option<&str> {
    Some(&subject[..subject.strip_prefix(":.")?.find(':')? + 3])
}

fn is_distrust(error: &curl::Error) -> bool {
    error.is_peer_failed_verification() || error.is_ssl_cacert_badfile() || error.is_ssl_certproblem()
}

fn text_of(answer: &Json) -> String {
    answer["schema"].as_str().unwrap_or_default().into()
}

impl References<'_> {
    /// A reference that names no context is in that of the schema which holds it.
    fn collect(&mut self, answer: &Json, context: &str, depth: usize) -> Result<(), Fault> {
        let context = answer["subject"].as_str().and_then(context_of).unwrap_or(context);
        for reference in answer["references"].as_array().into_iter().flatten() {
            let subject = reference["subject"].as_str().unwrap_or_default();
            let subject = if context_of(subject).is_some() { subject.into() } else { format!("{context}{subject}") };
            let version = reference["version"].as_i64().unwrap_or(-1);
            if !self.seen.insert((subject.clone(), version)) {
                continue;
            }
            if self.seen.len() > MAX_REFERENCES || depth > MAX_DEPTH {
                return Err(Fault::new(format!(
                    "it refers to more than {MAX_REFERENCES} schemas, or more than {MAX_DEPTH} deep"
                )));
            }
            // A version that is deleted still serves the messages that it wrote.
            let path = format!("/subjects/{}/versions/{version}?deleted=true{}", escaped(&subject), self.format);
            let referred = self.registry.get(&path).map_err(|fault| fault.within(format_args!("`{subject}`")))?;
            self.collect(&referred, context_of(&subject).unwrap_or_default(), depth + 1)?;
            self.texts.push((reference["name"].as_str().unwrap_or_default().into(), text_of(&referred)));
        }
        Ok(())
    }
}

impl Registry {
    /// Each context numbers its schemas from 1, and the registry finds the right one by the subject.
    pub fn fetch(&self, id: SchemaId, subject: Option<&str>, is_protobuf: bool) -> Result<Writer, Fault> {
        let subject = self.subject.as_deref().or(subject);
        let format = if is_protobuf { "&format=serialized" } else { "" };
        let (kind, subject_query) = match (id, subject) {
            (SchemaId::Guid(_), _) => ("guids", String::new()),
            (_, Some(subject)) => ("ids", format!("&subject={}", escaped(subject))),
            (_, None) => ("ids", String::new()),
        };
        let query = format!("{subject_query}{format}").replacen('&', "?", 1);
        let answer = self.get(&format!("/schemas/{kind}/{id}{query}"))?;
        let mut references = References { registry: self, format, seen: HashSet::new(), texts: Vec::new() };
        references.collect(&answer, subject.and_then(context_of).unwrap_or_default(), 0)?;
        Ok(Writer {
            kind: answer["schemaType"].as_str().unwrap_or("AVRO").into(),
            text: text_of(&answer),
            references: references.texts,
            encryption: Encryption::read(&answer)?,
        })
    }

    /// A refused login or certificate is a mistake at first. Once the registry has worked, it is an outage.
    fn get(&self, path: &str) -> Result<Json, Fault> {
        let fault = |(is_refusal, cause): (bool, String)| {
            let blame = if is_refusal && !self.has_worked.load(Ordering::Relaxed) { Blame::Job } else { Blame::Outage };
            Fault::blaming(blame, format!("can't use the Schema Registry: {cause}"))
        };
        let token = match &self.oauth {
            Some(oauth) => Some(oauth.token(self.ca_file.as_deref()).map_err(fault)?),
            None => self.bearer_token.as_ref().and_then(|token| token.reveal().ok()),
        };
        let mut failure = (false, String::new());
        for url in &self.urls {
            failure = match self.request(&format!("{}{path}", url.trim_end_matches('/')), token.as_deref()) {
                Ok((200, answer)) if answer["schema"].is_string() => {
                    self.has_worked.store(true, Ordering::Relaxed);
                    return Ok(answer);
                }
                Ok((404, answer)) if NOT_FOUND.iter().any(|code| answer["error_code"] == *code) => {
                    return Err(Fault::new("the registry does not have it"));
                }
                Ok((status, _)) => (matches!(status, 401 | 403 | 404), format!("it answered HTTP {status}")),
                Err(error) => (is_distrust(&error), error.description().into()),
            };
        }
        Err(fault(failure))
    }

    fn request(&self, url: &str, token: Option<&str>) -> Result<(u32, Json), curl::Error> {
        let reveal = |secret: &Option<Secret>| secret.as_ref().and_then(|secret| secret.reveal().ok());
        let (mut easy, mut headers) = (Easy::new(), List::new());
        easy.url(url)?;
        easy.timeout(TIMEOUT)?;
        if let Some((user, password)) = reveal(&self.basic_auth).as_ref().and_then(|both| both.split_once(':')) {
            easy.username(user).and_then(|()| easy.password(password))?;
        }
        if let Some(token) = token {
            headers.append(&format!("Authorization: Bearer {}", token.trim()))?;
        }
        self.headers.iter().try_for_each(|line| headers.append(line))?;
        easy.http_headers(headers)?;
        self.ca_file.iter().try_for_each(|file| easy.cainfo(file))?;
        if let Some((file, password)) = &self.keystore {
            easy.ssl_cert_type(if file.ends_with(".pem") { "PEM" } else { "P12" })
                .and_then(|()| easy.ssl_cert(file))?;
            reveal(password).iter().try_for_each(|password| easy.key_password(password))?;
        }
        let (status, body) = http::perform(&mut easy)?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

impl ClientCredentials {
    /// Schemas are fetched seldom, so each fetch has a new token. The error says whether the login was refused.
    fn token(&self, ca_file: Option<&str>) -> Result<String, (bool, String)> {
        let secret = self.secret.reveal().map_err(|error| (true, error.to_string()))?;
        let ask = || {
            let (mut easy, scope) = (Easy::new(), self.scope.iter().map(|scope| format!("&scope={}", escaped(scope))));
            easy.url(&self.url)?;
            easy.timeout(TIMEOUT)?;
            easy.username(&self.id)?;
            easy.password(&secret)?;
            ca_file.iter().try_for_each(|file| easy.cainfo(file))?;
            easy.post_fields_copy(format!("grant_type=client_credentials{}", scope.collect::<String>()).as_bytes())?;
            http::perform(&mut easy)
        };
        let (status, body) =
            ask().map_err(|error| (is_distrust(&error), format!("its token endpoint: {}", error.description())))?;
        let answer: Json = serde_json::from_slice(&body).unwrap_or_default();
        let refused = (matches!(status, 400..=404), format!("its token endpoint answered HTTP {status}"));
        answer["access_token"].as_str().map(Into::into).ok_or(refused)
    }
}
