//! Makes the tokens with which AWS's Kafka and Redis log an IAM identity in. Each is a presigned URL.

mod identity;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub use identity::{Identity, Role};
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256, PayloadHash, RequestSigner};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, SignRequest};

use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;

/// The longest that these services allow.
const TOKEN_LIFE: Duration = Duration::from_secs(900);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Cache {
    /// ElastiCache, where it is not serverless.
    Nodes,
    Serverless,
    MemoryDb,
}

pub enum Login {
    Msk,
    Cache { kind: Cache, name: String, user: String },
}

struct Token {
    text: String,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

/// A secret that is renewed a third of the way through its life. Without `region`, the usual variables tell it.
pub fn tokens(login: Login, region: Option<String>, identity: Identity) -> Secret {
    let kept = Mutex::new(None::<Token>);
    Secret::new(move || {
        let (mut kept, now) = (kept.lock().unwrap_or_else(PoisonError::into_inner), SystemTime::now());
        if let Some(token) = kept.as_ref().filter(|token| now < token.renew_at) {
            return Ok(token.text.clone());
        }
        match (new_token(&login, region.as_deref(), &identity), kept.as_mut()) {
            (Ok(token), _) => Ok(kept.insert(token).text.clone()),
            (Err(error), Some(token)) if now < token.expires_at => {
                tracing::warn!("{error}; the last token is still good");
                token.renew_at = token.expires_at.min(now + RETRY);
                Ok(token.text.clone())
            }
            (Err(error), _) => Err(error),
        }
    })
}

fn new_token(login: &Login, region: Option<&str>, identity: &Identity) -> Result<Token> {
    let of_variable = |name| std::env::var(name).ok().filter(|region| !region.is_empty());
    let region = region.map(String::from).or(of_variable("AWS_REGION")).or(of_variable("AWS_DEFAULT_REGION"));
    let region = region.ok_or_else(|| Error::runtime("an AWS login needs its region; set AWS_REGION"))?;
    let (credential, now) = (identity.credential(&region)?, SystemTime::now());
    // A token is void once the credentials that signed it are.
    let left = credential.expires_in.map(|end| end.as_system_time().duration_since(now).unwrap_or_default());
    let life = left.map_or(TOKEN_LIFE, |left| left.min(TOKEN_LIFE));
    // The signer would refuse credentials that end before the token says that it does.
    let text = login.sign(&region, &Credential { expires_in: None, ..credential }, Timestamp::now())?;
    Ok(Token { text, renew_at: now + life / 3, expires_at: now + life })
}

impl Login {
    fn sign(&self, region: &str, credential: &Credential, time: Timestamp) -> Result<String> {
        let presign = |service, url| presign(RequestSigner::new(service, region).with_time(time), url, credential);
        match self {
            Self::Msk => {
                let url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
                // The broker wants an agent's name, which is not signed.
                Ok(URL_SAFE_NO_PAD.encode(presign("kafka-cluster", url)? + "&User-Agent=pfpipe"))
            }
            Self::Cache { kind, name, user } => {
                let user = crate::runtime::http::escaped(user);
                let (service, resource) = match kind {
                    Cache::Nodes => ("elasticache", ""),
                    Cache::Serverless => ("elasticache", "&ResourceType=ServerlessCache"),
                    Cache::MemoryDb => ("memorydb", ""),
                };
                let url = presign(service, format!("https://{name}/?Action=connect&User={user}{resource}"))?;
                Ok(url.trim_start_matches("https://").into())
            }
        }
    }
}

fn presign(signer: RequestSigner, url: String, credential: &Credential) -> Result<String> {
    let unsigned = |error: &dyn std::fmt::Display| Error::runtime(format!("can't sign the AWS login: {error}"));
    let no_body = PayloadHash::new(EMPTY_STRING_SHA256).map_err(|error| unsigned(&error))?;
    let request = hyper::Request::get(url).extension(no_body).body(()).map_err(|error| unsigned(&error))?;
    let (mut request, context) = (request.into_parts().0, Context::new().with_crypto(identity::Crypto::new()));
    let signed = identity::wait(signer.sign_request(&context, &mut request, Some(credential), Some(TOKEN_LIFE)))?;
    signed.map(|()| request.uri.to_string()).map_err(|error| unsigned(&error))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The parameters of a URL may come in any order. Each signer has an agent's name of its own.
    fn parts(login: &Login, token: &str) -> (String, BTreeMap<String, String>) {
        let url = match login {
            Login::Msk => String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap(),
            Login::Cache { .. } => token.into(),
        };
        let (address, query) = url.split_once('?').unwrap();
        let mut parameters: BTreeMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        parameters.entry("User-Agent".into()).and_modify(String::clear);
        (address.into(), parameters)
    }

    #[test]
    fn tokens_equal_those_of_the_signers_of_aws() {
        let recorded = include_str!("../../../tests/clients/aws-tokens.jsonl");
        for case in recorded.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
            let text = |name: &str| case[name].as_str().unwrap_or_default().to_owned();
            let cache = |kind| Login::Cache { kind, name: text("name"), user: text("user") };
            let login = match text("service").as_str() {
                "msk" => Login::Msk,
                "elasticache" => cache(Cache::Nodes),
                "elasticache-serverless" => cache(Cache::Serverless),
                _ => cache(Cache::MemoryDb),
            };
            let credential = Credential {
                access_key_id: text("key"),
                secret_access_key: text("secret"),
                session_token: case["session"].as_str().map(Into::into),
                expires_in: None,
            };
            let token = login.sign(&text("region"), &credential, text("time").parse().unwrap()).unwrap();
            assert_eq!(parts(&login, &token), parts(&login, &text("token")), "{case}");
        }
        assert_eq!(recorded.lines().count(), 8);
    }
}
