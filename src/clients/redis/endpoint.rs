//! Where a Redis is, and how to log in.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::Tls;
use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;

#[derive(Debug, Clone)]
pub struct Endpoint {
    pub address: Address,
    pub credentials: Credentials,
    pub database: u32,
    pub tls: Option<Tls>,
    pub sentinel: Option<Sentinel>,
}

#[derive(Debug, Clone, Default)]
pub struct Credentials {
    pub username: Option<Secret>,
    pub password: Option<Secret>,
}

#[derive(Debug, Clone)]
pub struct Sentinel {
    pub master: String,
    pub nodes: Vec<Address>,
    pub credentials: Credentials,
    pub tls: Option<Tls>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// `host:port`, where an IPv6 host may have brackets.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: host.trim_matches(['[', ']']).into(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sentinel {
            Some(sentinel) => write!(f, "Sentinel's primary `{}`", sentinel.master)?,
            None => write!(f, "{}", self.address)?,
        }
        if self.database != 0 {
            write!(f, ", database {}", self.database)?;
        }
        if self.tls.is_some() { f.write_str(", TLS") } else { Ok(()) }
    }
}

/// The parts of `redis://user:password@host:port/database`.
pub struct RedisUrl {
    pub address: Address,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: Option<u32>,
    pub tls: bool,
}

impl RedisUrl {
    /// The error never quotes the URL.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parts(text).ok_or_else(|| {
            Error::job(
                "not a URL such as redis://user:password@host:6379/0 (rediss:// for TLS); \
                 percent-encode any of #/?@% in a password, or give it as `password`",
            )
        })
    }

    fn parts(text: &str) -> Option<Self> {
        let url = url::Url::parse(text.trim()).ok().filter(|url| url.query().is_none() && url.fragment().is_none())?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let database = url.path().trim_matches('/');
        Some(Self {
            address: Address {
                host: url.host_str()?.trim_matches(['[', ']']).into(),
                port: url.port().unwrap_or(6379),
            },
            username: Some(decode(url.username())).filter(|name| !name.is_empty()),
            password: url.password().map(decode),
            database: if database.is_empty() { None } else { Some(database.parse().ok()?) },
            tls: match url.scheme() {
                "redis" | "valkey" => false,
                "rediss" | "valkeys" => true,
                _ => return None,
            },
        })
    }
}
