//! The options that every Redis connector shares.

use crate::error::Result;
use crate::job::options::{Kind, Options, Spec};
use crate::redis::{Address, Credentials, Endpoint, RedisUrl, Sentinel, Tls};
use crate::secret::Secret;

pub const OPTIONS: &[Spec] = &[
    Spec("host", Kind::Text, "Default localhost. For a cluster, any of its nodes."),
    Spec("port", Kind::Number, "Default 6379."),
    Spec("url", Kind::Text, "redis://user:password@host:port/database, or rediss:// for TLS."),
    Spec("username", Kind::Text, "An ACL user."),
    Spec("password", Kind::Text, "Best given as ${VAR} or ${file:/path}."),
    Spec("database", Kind::Number, "Default 0."),
    Spec("tls", Kind::Flag, "The same as tls.enabled."),
    Spec("tls.enabled", Kind::Flag, "Any other tls option also turns it on."),
    Spec("tls.ca-file", Kind::Text, "PEM authorities to trust in place of the system's."),
    Spec("tls.cert-file", Kind::Text, "The client's PEM certificate, for mutual TLS."),
    Spec("tls.key-file", Kind::Text, "The client's PEM key."),
    Spec("tls.server-name", Kind::Text, "The name that certificates must have. Default: each server's address."),
    Spec("tls.verify", Kind::Flag, "False accepts any certificate. Default true."),
    Spec("sentinel.master", Kind::Text, "The primary's name in Sentinel."),
    Spec("sentinel.nodes", Kind::List, "Sentinels, as host:port."),
    Spec("sentinel.username", Kind::Text, "For the Sentinels themselves."),
    Spec("sentinel.password", Kind::Text, "For the Sentinels themselves."),
    Spec("sentinel.tls", Kind::Flag, "Whether the Sentinels use TLS. Default: as the primary does."),
];

/// None where the options don't say where a Redis is.
pub fn own_endpoint(options: &mut Options) -> Result<Option<Endpoint>> {
    let has_any = options.keys().any(|key| Options::knows(&[OPTIONS], key));
    has_any.then(|| endpoint(options)).transpose()
}

/// An option of its own wins over that part of the `url`.
pub fn endpoint(options: &mut Options) -> Result<Endpoint> {
    options.displace("url", |key| matches!(key, "host" | "port" | "database"));
    let url = options.parse("url", RedisUrl::parse)?;
    let host = options.parse("host", |host| match host.trim() {
        host if host.contains(['/', '@', ' ']) || host.matches(':').count() == 1 => {
            Err("expected only a host's name; the rest goes in `port` or `url`")
        }
        host => Ok(host.trim_matches(['[', ']']).to_owned()),
    })?;
    let in_url = url.as_ref().map_or(Address { host: "localhost".into(), port: 6379 }, |url| url.address.clone());
    let url_secret = options.secret("url")?;
    let from_url = |part: fn(&RedisUrl) -> Option<String>| {
        let secret = url_secret.clone().filter(|_| url.as_ref().and_then(part).is_some())?;
        Some(Secret::new(move || Ok(part(&RedisUrl::parse(&secret.reveal()?)?).unwrap_or_default())))
    };
    let tls = tls(options, url.as_ref().is_some_and(|url| url.tls))?;
    Ok(Endpoint {
        address: Address {
            host: host.unwrap_or(in_url.host),
            port: options.number("port", 1..=u16::MAX)?.unwrap_or(in_url.port),
        },
        credentials: Credentials {
            username: options.secret("username")?.or(from_url(|url| url.username.clone())),
            password: options.secret("password")?.or(from_url(|url| url.password.clone())),
        },
        database: options.number("database", 0..=u32::MAX)?.or(url.and_then(|url| url.database)).unwrap_or(0),
        sentinel: sentinel(options, tls.as_ref())?,
        tls,
    })
}

fn tls(options: &Options, in_url: bool) -> Result<Option<Tls>> {
    let verify = options.flag("tls.verify")?;
    let tls = Tls {
        ca_file: options.text("tls.ca-file")?,
        cert_file: options.text("tls.cert-file")?,
        key_file: options.text("tls.key-file")?,
        server_name: options.text("tls.server-name")?,
        skip_verify: verify == Some(false),
    };
    if tls.key_file.is_some() && tls.cert_file.is_none() {
        return Err(options.missing("tls.cert-file"));
    }
    let implied =
        verify.is_some() || [&tls.ca_file, &tls.cert_file, &tls.server_name].iter().any(|part| part.is_some());
    let enabled = options.flag("tls.enabled")?.or(options.flag("tls")?).unwrap_or(implied);
    Ok((enabled || in_url).then_some(tls))
}

fn sentinel(options: &Options, tls: Option<&Tls>) -> Result<Option<Sentinel>> {
    let address = |node: String| Address::parse(&node).unwrap_or(Address { host: node, port: 26379 });
    let nodes: Vec<_> = options.list("sentinel.nodes", &[',', ';'])?.into_iter().map(address).collect();
    let master = match (options.text("sentinel.master")?, nodes.is_empty()) {
        (None, true) => return Ok(None),
        (None, false) => return Err(options.missing("sentinel.master")),
        (Some(_), true) => return Err(options.missing("sentinel.nodes")),
        (Some(master), false) => master,
    };
    let credentials =
        Credentials { username: options.secret("sentinel.username")?, password: options.secret("sentinel.password")? };
    let tls = options.flag("sentinel.tls")?.unwrap_or(tls.is_some()).then(|| tls.cloned().unwrap_or_default());
    Ok(Some(Sentinel { master, nodes, credentials, tls }))
}
