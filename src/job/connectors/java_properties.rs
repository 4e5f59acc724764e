//! Translates the Java client's properties to librdkafka's, or says what to write. No message quotes a value.

use super::kafka_tokens::{self, ENDPOINT};
use crate::clients::kafka::Properties;
use crate::job::options::Options;
use crate::runtime::error::{Error, Result};
use crate::runtime::secret::Secret;
use crate::runtime::suggest::nearest;

const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("client.id.prefix", "client.id"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

/// Read elsewhere, or along with another property.
const HANDLED: &[&str] =
    &["group.id", "auto.offset.reset", "partition.discovery.interval.ms", "ssl.truststore.type", "ssl.keystore.type"];

const WITHOUT_EFFECT: &[&str] = &[
    "ssl.protocol",
    "ssl.enabled.protocols",
    "ssl.truststore.password",
    "default.api.timeout.ms",
    "exclude.internal.topics",
    "interceptor.classes",
    "commit.offsets.on.checkpoint",
    "register.consumer.metrics",
    "max.poll.records",
    "request.timeout.ms",
    "auto.commit.interval.ms",
    "metric.reporters",
    "flink.partition-discovery.interval-millis",
];

/// For "did you mean".
const COMMON: &[&str] = &[
    "bootstrap.servers",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "client.id",
    "client.rack",
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "sasl.jaas.config",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "session.timeout.ms",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "isolation.level",
    "auto.offset.reset",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "max.partition.fetch.bytes",
    "partition.assignment.strategy",
];

const JAAS_OPTIONS: &[(&str, &str)] = &[
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
];

pub fn translate(options: &Options, warnings: &mut Vec<String>) -> Result<Properties> {
    let (options, mut properties) = (&mut options.clone(), Vec::new());
    let token = kafka_tokens::take(options)?;
    for key in options.keys().filter(|key| !HANDLED.contains(key)) {
        if WITHOUT_EFFECT.contains(&key) || key.ends_with(".deserializer") || is_stock_handler(options, key)? {
            warnings.push(options.error(key, "has no effect here").to_string());
            continue;
        }
        for (name, value) in equivalents(options, key).map_err(|error| error.or_at(options, key))? {
            Properties::check(&name, &value.reveal()?).map_err(|error| {
                let nearest = nearest(key, COMMON.iter().copied()).filter(|_| error.to_string().starts_with("unknown"));
                options.error(
                    key,
                    format_args!(
                        "{error}{}",
                        nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
                    ),
                )
            })?;
            properties.push((name, value));
        }
    }
    if options.text(ENDPOINT)?.is_some() {
        properties.insert(0, ("sasl.oauthbearer.method".into(), Secret::fixed("oidc")));
    }
    let properties = Properties { named: properties, token };
    if properties.get("bootstrap.servers").is_none() {
        return Err(options.missing("bootstrap.servers"));
    }
    let uses_sasl =
        properties.get("security.protocol").is_some_and(|protocol| protocol.to_lowercase().starts_with("sasl"));
    match properties.get("sasl.mechanism").or(properties.get("sasl.mechanisms")) {
        None if uses_sasl => Err(options.missing("sasl.mechanism")),
        None if properties.get("sasl.password").is_none() => Ok(properties),
        _ if !uses_sasl && properties.get("security.protocol").is_none() => Err(options.missing("security.protocol")),
        Some(mechanism) if uses_sasl && mechanism.eq_ignore_ascii_case("OAUTHBEARER") && !has_tokens(&properties) => {
            Err(options.error(
                ENDPOINT,
                "OAUTHBEARER needs tokens; give an https:// endpoint here, or a file:// that holds one",
            ))
        }
        _ => Ok(properties),
    }
}

fn has_tokens(properties: &Properties) -> bool {
    let sources = [("sasl.oauthbearer.method", "oidc"), ("enable.sasl.oauthbearer.unsecure.jwt", "true")];
    properties.token.is_some()
        || sources.iter().any(|(name, on)| properties.get(name).is_some_and(|value| value.eq_ignore_ascii_case(on)))
}

/// One that neither client knows, and that is no slip for a common one. Java only warns of those.
pub fn is_leftover(options: &Options, key: &str) -> bool {
    let is_unknown = |(name, _): &(String, Secret)| {
        Properties::check(name, "").is_err_and(|error| error.to_string().starts_with("unknown"))
    };
    !HANDLED.contains(&key)
        && nearest(key, COMMON.iter().copied()).is_none()
        && equivalents(options, key).is_ok_and(|all| all.iter().any(is_unknown))
}

fn is_stock_handler(options: &Options, key: &str) -> Result<bool> {
    Ok(key.ends_with("callback.handler.class")
        && options.text(key)?.is_some_and(|class| class.starts_with("org.apache.kafka.")))
}

enum Refusal {
    Because(&'static str),
    Error(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Refusal {
    fn or_at(self, options: &Options, key: &str) -> Error {
        match self {
            Self::Because(reason) => options.error(key, reason),
            Self::Error(error) => error,
        }
    }
}

fn equivalents(options: &Options, key: &str) -> Result<Vec<(String, Secret)>, Refusal> {
    let one = |name: &str, value: Secret| Ok(vec![(name.to_owned(), value)]);
    if key == "bootstrap.servers" {
        let servers = options.list(key, &[','])?.join(",");
        return if servers.is_empty() { Ok(Vec::new()) } else { one(key, Secret::fixed(servers)) };
    }
    let Some(secret) = options.secret(key)? else {
        let turns_off = key == "ssl.endpoint.identification.algorithm" && options.text_or_empty(key)?.is_some();
        return if turns_off { one(key, Secret::fixed("none")) } else { Ok(Vec::new()) };
    };
    let value = secret.reveal()?;
    let store_is = |store: &str, kind: &str, endings: &[&str]| {
        let declared = options.text(&format!("ssl.{store}.type")).ok().flatten();
        declared.map_or(endings.iter().any(|ending| value.ends_with(ending)), |declared| {
            declared.eq_ignore_ascii_case(kind)
        })
    };
    match key {
        "enable.auto.commit" | "enable.auto.offset.store" if options.flag(key)? == Some(true) => {
            Err(Refusal::Because("it would commit records before Redis has them; remove it"))
        }
        "sasl.jaas.config" => jaas(&secret, &value),
        "sasl.mechanism" | "sasl.mechanisms" if value.eq_ignore_ascii_case("GSSAPI") => Err(Refusal::Because(
            "the mechanisms here are PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER and AWS_MSK_IAM",
        )),
        "ssl.truststore.location" if store_is("truststore", "PEM", &[".pem", ".crt", ".cer"]) => {
            one("ssl.ca.location", secret)
        }
        "ssl.truststore.location" => Err(Refusal::Because(
            "export the certificates as PEM (keytool -exportcert -rfc), and set `ssl.ca.location`",
        )),
        "ssl.keystore.location" if store_is("keystore", "PEM", &[".pem"]) => {
            Ok(["ssl.certificate.location", "ssl.key.location"].map(|name| (name.to_owned(), secret.clone())).into())
        }
        "ssl.keystore.location" if store_is("keystore", "JKS", &[".jks"]) => Err(Refusal::Because(
            "convert it to PKCS#12 (keytool -importkeystore), or set `ssl.certificate.location` and `ssl.key.location`",
        )),
        "partition.assignment.strategy" if value.contains("Assignor") => {
            let classes =
                [("CooperativeSticky", "cooperative-sticky"), ("Range", "range"), ("RoundRobin", "roundrobin")];
            let known = classes.iter().find(|(class, _)| value.contains(class));
            one(key, Secret::fixed(known.ok_or(Refusal::Because("write cooperative-sticky, range or roundrobin"))?.1))
        }
        _ if key.ends_with(".class") => Err(Refusal::Because(
            "pfpipe runs no Java; use `sasl.username` and `sasl.password`, or `sasl.oauthbearer.token.endpoint.url`",
        )),
        _ => one(RENAMED.iter().find(|(java, _)| *java == key).map_or(key, |(_, name)| name), secret),
    }
}

fn jaas(secret: &Secret, line: &str) -> Result<Vec<(String, Secret)>, Refusal> {
    let options = jaas_options(line);
    let mut properties = Vec::new();
    for (option, name) in JAAS_OPTIONS.iter().filter(|(option, _)| options.iter().any(|(name, _)| name == option)) {
        let read = move |line: String| {
            Ok(jaas_options(&line).into_iter().find(|(name, _)| name == option).unwrap_or_default().1)
        };
        properties.push((name.to_string(), secret.map(read)));
    }
    let extensions =
        options.iter().filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("extension_")?)));
    let extensions = extensions.collect::<Vec<_>>().join(",");
    if !extensions.is_empty() {
        properties.push(("sasl.oauthbearer.extensions".into(), Secret::fixed(extensions)));
    }
    if properties.len() < 2 && !line.contains("OAuthBearerLoginModule") {
        return Err(Refusal::Because("it needs a username and a password; or set `sasl.username` and `sasl.password`"));
    }
    Ok(properties)
}

/// The `name="value"` pairs of a login module's line.
pub fn jaas_options(line: &str) -> Vec<(String, String)> {
    let pair = regex::Regex::new(r#"([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))"#)
        .expect("a valid pattern");
    let escape = regex::Regex::new(r"\\(.)").expect("a valid pattern");
    let pairs = pair.captures_iter(line).map(|pair| pair.extract());
    pairs.map(|(_, [name, value])| (name.to_owned(), escape.replace_all(value, "$1").into_owned())).collect()
}
