//! The options of a Schema Registry, which follow the name of the format that uses it.

use crate::clients::registry::{ClientCredentials, Registry};
use crate::job::options::{Group, Kind, Options, Setting, ignored, list, options, secret, section, text};
use crate::runtime::error::Result;
use crate::runtime::secret::Secret;

options! {
    pub struct RegistryOptions {
        /// The Schema Registry, or several to try in turn.
        url: Vec<String> = list("url", &[',']),
        /// Finds the schemas' context. Without it: TOPIC-value, or TOPIC-key.
        subject: Option<String> = text("subject").optional(),
        /// The older spelling of url.
        older_url: Vec<String> = list("schema-registry.url", &[',']),
        /// The older spelling of subject.
        older_subject: Option<String> = text("schema-registry.subject").optional(),
        /// Not needed.
        basic_source: () = ignored("basic-auth.credentials-source", Kind::Text),
        /// user:password
        user_info: Option<Secret> = secret("basic-auth.user-info").optional(),
        /// Not needed.
        bearer_source: () = ignored("bearer-auth.credentials-source", Kind::Text),
        /// A bearer token.
        token: Option<Secret> = secret("bearer-auth.token").optional(),
        /// PEM authorities to trust.
        truststore: Option<String> = text("ssl.truststore.location").optional(),
        /// Not needed for PEM.
        truststore_password: () = ignored("ssl.truststore.password", Kind::Text),
        /// The client's certificate and key, as .pem or PKCS#12.
        keystore: Option<String> = text("ssl.keystore.location").optional(),
        /// Of that file.
        keystore_password: Option<Secret> = secret("ssl.keystore.password").optional(),
        /// The Java client's properties: those of [OAuth](#a-schema-registrys-properties), and its names for the above.
        properties: Options = section("properties"),
    }

    pub struct RegistryProperties {
        /// An OAuth token endpoint, which is asked with the client's id and secret.
        issuer: Option<String> = text("bearer.auth.issuer.endpoint.url").optional(),
        /// For that endpoint.
        client_id: Option<String> = text("bearer.auth.client.id").optional(),
        /// For that endpoint.
        client_secret: Option<Secret> = secret("bearer.auth.client.secret").optional(),
        /// For that endpoint.
        scope: Option<String> = text("bearer.auth.scope").optional(),
        /// Confluent Cloud's id of the registry, sent as `target-sr-cluster`.
        cluster: Option<String> = text("bearer.auth.logical.cluster").optional(),
        /// Sent as `Confluent-Identity-Pool-Id`.
        identity_pool: Option<String> = text("bearer.auth.identity.pool.id").optional(),
        /// As bearer-auth.token.
        token: Option<Secret> = secret("bearer.auth.token").optional(),
        /// Not needed.
        bearer_source: () = ignored("bearer.auth.credentials.source", Kind::Text),
        /// As basic-auth.user-info.
        user_info: Option<Secret> = secret("basic.auth.user.info").optional(),
        /// Not needed.
        basic_source: () = ignored("basic.auth.credentials.source", Kind::Text),
        /// As ssl.truststore.location.
        truststore: Option<String> = text("schema.registry.ssl.truststore.location").optional(),
        /// As ssl.keystore.location.
        keystore: Option<String> = text("schema.registry.ssl.keystore.location").optional(),
        /// As ssl.keystore.password.
        keystore_password: Option<Secret> = secret("schema.registry.ssl.keystore.password").optional(),
    }
}

fn either<'s, T>(own: &'s Setting<Option<T>>, java: &'s Setting<Option<T>>) -> &'s Setting<Option<T>> {
    if own.is_some() { own } else { java }
}

fn is_http(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

impl RegistryOptions {
    /// None where it has no `url`.
    pub fn registry(&self, warnings: &mut Vec<String>) -> Result<Option<Registry>> {
        let java = RegistryProperties::read(&mut self.properties.value.clone())?;
        let (truststore, keystore) =
            (either(&self.truststore, &java.truststore), either(&self.keystore, &java.keystore));
        if truststore.iter().any(|path| [".jks", ".p12", ".pfx"].iter().any(|ending| path.ends_with(ending))) {
            return Err(truststore.error("export the certificates as PEM (keytool -exportcert -rfc)"));
        }
        if keystore.iter().any(|path| path.ends_with(".jks")) {
            return Err(keystore.error("convert it to PKCS#12 (keytool -importkeystore)"));
        }
        let urls = [&self.url[..], &self.older_url[..]].concat();
        if urls.is_empty() {
            return Ok(None);
        }
        if !urls.iter().all(|url| is_http(url)) {
            return Err(self.url.error("expected a URL such as https://registry:8081"));
        }
        let known = RegistryProperties::specs();
        for key in self.properties.keys().filter(|key| !known.iter().any(|spec| spec.matches(key))) {
            warnings.push(self.properties.value.error(key, "has no effect here").to_string());
        }
        let keystore_password = either(&self.keystore_password, &java.keystore_password).value.clone();
        let mut headers = Vec::new();
        for (name, setting) in
            [("target-sr-cluster", &java.cluster), ("Confluent-Identity-Pool-Id", &java.identity_pool)]
        {
            if setting.iter().any(|value| value.contains(char::is_control)) {
                return Err(setting.error("it must be one line"));
            }
            headers.extend(setting.iter().map(|value| format!("{name}: {value}")));
        }
        Ok(Some(Registry {
            urls,
            subject: either(&self.subject, &self.older_subject).value.clone(),
            basic_auth: either(&self.user_info, &java.user_info).value.clone(),
            bearer_token: either(&self.token, &java.token).value.clone(),
            oauth: java.oauth()?,
            headers,
            ca_file: truststore.value.clone(),
            keystore: keystore.value.clone().map(|path| (path, keystore_password)),
            ..Registry::default()
        }))
    }
}

impl RegistryProperties {
    fn oauth(&self) -> Result<Option<ClientCredentials>> {
        let Some(url) = self.issuer.value.clone() else { return Ok(None) };
        if !is_http(&url) {
            return Err(self.issuer.error("expected a URL such as https://login.example.com/token"));
        }
        let (id, secret) = (self.client_id.required()?.clone(), self.client_secret.required()?.clone());
        Ok(Some(ClientCredentials { url, id, secret, scope: self.scope.value.clone() }))
    }
}
