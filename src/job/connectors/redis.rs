//! The options that every Redis connector shares.

use crate::clients::aws;
use crate::clients::redis::{Address, Credentials, Endpoint, RedisUrl, Sentinel, Tls};
use crate::job::options::{Group, Options, choice, flag, list, nested, number, options, parsed, secret, text};
use crate::runtime::error::Result;
use crate::runtime::secret::Secret;

const SENTINEL_PORT: u16 = 26379;
const CACHES: &[(&str, aws::Cache)] = &[
    ("elasticache", aws::Cache::Nodes),
    ("elasticache-serverless", aws::Cache::Serverless),
    ("memorydb", aws::Cache::MemoryDb),
];

options! {
    pub struct RedisOptions {
        /// For a cluster, any of its nodes.
        host: String = parsed("host", host_name).or("localhost"),
        /// Its port.
        port: u16 = number("port", 1..=u16::MAX).or("6379"),
        /// The number of the database.
        database: u32 = number("database", 0..=u32::MAX).or("0"),
        /// redis://user:password@host:port/database, or rediss:// for TLS. An option of its own wins over its part.
        url: Option<Secret> = secret("url").optional().replacing(&[host.name, port.name, database.name]),
        /// An ACL user.
        username: Option<Secret> = secret("username").optional(),
        /// Best given as ${VAR} or ${file:/path}. When the file changes, open sockets log in again.
        password: Option<Secret> = secret("password").optional(),
        /// The same as tls.enabled.
        uses_tls: Option<bool> = flag("tls").optional(),
        tls: TlsOptions = nested("tls"),
        sentinel: SentinelOptions = nested("sentinel"),
        iam: IamOptions = nested("iam"),
    }

    pub struct TlsOptions {
        /// Any other tls option also turns it on.
        enabled: Option<bool> = flag("enabled").optional(),
        /// PEM authorities to trust in place of the system's.
        ca_file: Option<String> = text("ca-file").optional(),
        /// The client's PEM certificate, for mutual TLS.
        cert_file: Option<String> = text("cert-file").optional(),
        /// The client's PEM key.
        key_file: Option<String> = text("key-file").optional(),
        /// The name that certificates must have. Without it: a server's own address, or for a cluster's node, `host`.
        server_name: Option<String> = text("server-name").optional(),
        /// False accepts any certificate.
        verify: bool = flag("verify").or("true"),
    }

    pub struct SentinelOptions {
        /// The primary's name in Sentinel.
        master: Option<String> = text("master").optional(),
        /// Sentinels, as host:port.
        nodes: Vec<String> = list("nodes", &[',', ';']),
        /// For the Sentinels themselves.
        username: Result<Option<Secret>> = secret("username").deferred(),
        /// For the Sentinels themselves.
        password: Result<Option<Secret>> = secret("password").deferred(),
        /// Whether the Sentinels use TLS. Without it, they do as the primary does.
        tls: Option<bool> = flag("tls").optional(),
    }

    pub struct IamOptions {
        /// Logs `username` in to this AWS cache or cluster with IAM, over TLS, in place of a password.
        name: Option<String> = parsed("name", cache_name).optional(),
        /// What kind it is.
        service: aws::Cache = choice("service", CACHES).or("elasticache"),
        /// Its region. Without it: AWS_REGION.
        region: Option<String> = text("region").optional(),
    }
}

fn host_name(host: &str) -> Result<String, &'static str> {
    let host = host.trim();
    if host.contains(['/', '@', ' ']) || host.matches(':').count() == 1 {
        return Err("expected only a host's name; the rest goes in `port` or `url`");
    }
    Ok(host.trim_matches(['[', ']']).to_owned())
}

/// AWS keeps such names in lower case, and a token must have them so.
fn cache_name(name: &str) -> Result<String, &'static str> {
    let is_name = name.trim().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_name { Ok(name.trim().to_lowercase()) } else { Err("expected the cache's name, not its address") }
}

impl RedisOptions {
    /// `default`, where `given` does not say where a Redis is.
    pub fn endpoint_or(&self, given: &Options, default: Option<Endpoint>) -> Result<Endpoint> {
        if given.has_any_of(&Self::specs()) { self.endpoint() } else { default.ok_or_else(|| self.url.missing()) }
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let url = self.url.as_ref().map(|url| RedisUrl::parse(&url.reveal()?));
        let url = url.transpose().map_err(|problem| self.url.error(problem))?;
        let from_url = |part: fn(&RedisUrl) -> Option<String>| {
            let whole = self.url.as_ref().filter(|_| url.as_ref().and_then(part).is_some())?;
            Some(whole.map(move |whole| Ok(part(&RedisUrl::parse(&whole)?).unwrap_or_default())))
        };
        let mut address = Address { host: self.host.value.clone(), port: *self.port };
        let mut database = *self.database;
        if let Some(url) = &url {
            address.host = if self.host.is_given() { address.host } else { url.address.host.clone() };
            address.port = if self.port.is_given() { address.port } else { url.address.port };
            database = url.database.filter(|_| !self.database.is_given()).unwrap_or(database);
        }
        let mut credentials = Credentials {
            username: self.username.value.clone().or(from_url(|url| url.username.clone())),
            password: self.password.value.clone().or(from_url(|url| url.password.clone())),
        };
        if let Some(name) = &*self.iam.name {
            credentials.password = Some(self.iam_token(name, &credentials)?);
        } else if self.iam.service.is_given() || self.iam.region.is_some() {
            return Err(self.iam.name.missing());
        }
        let tls = self.tls(self.iam.name.is_some() || url.is_some_and(|url| url.tls))?;
        Ok(Endpoint { address, credentials, database, sentinel: self.sentinel.read(tls.as_ref())?, tls })
    }

    fn iam_token(&self, name: &str, credentials: &Credentials) -> Result<Secret> {
        if credentials.password.is_some() {
            return Err(self.iam.name.error("set this or a password, not both"));
        }
        let user = credentials.username.as_ref().ok_or_else(|| self.username.missing())?.reveal()?;
        let login = aws::Login::Cache { kind: *self.iam.service, name: name.into(), user };
        Ok(aws::tokens(login, self.iam.region.value.clone(), aws::Identity::default()))
    }

    fn tls(&self, is_needed: bool) -> Result<Option<Tls>> {
        let TlsOptions { enabled, ca_file, cert_file, key_file, server_name, verify } = &*self.tls;
        if key_file.is_some() {
            cert_file.required()?;
        }
        let is_implied = verify.is_given() || [ca_file, cert_file, server_name].iter().any(|part| part.is_some());
        let is_enabled = enabled.or(*self.uses_tls).unwrap_or(is_implied);
        Ok((is_enabled || is_needed).then(|| Tls {
            ca_file: ca_file.value.clone(),
            cert_file: cert_file.value.clone(),
            key_file: key_file.value.clone(),
            server_name: server_name.value.clone(),
            skip_verify: !verify.value,
        }))
    }
}

impl SentinelOptions {
    fn read(&self, tls: Option<&Tls>) -> Result<Option<Sentinel>> {
        if self.master.is_none() && self.nodes.is_empty() {
            return Ok(None);
        }
        let master = self.master.required()?.clone();
        if self.nodes.is_empty() {
            return Err(self.nodes.missing());
        }
        let address =
            |node: &String| Address::parse(node).unwrap_or(Address { host: node.clone(), port: SENTINEL_PORT });
        Ok(Some(Sentinel {
            master,
            nodes: self.nodes.iter().map(address).collect(),
            credentials: Credentials { username: self.username.value.clone()?, password: self.password.value.clone()? },
            tls: self.tls.unwrap_or(tls.is_some()).then(|| tls.cloned().unwrap_or_default()),
        }))
    }
}
