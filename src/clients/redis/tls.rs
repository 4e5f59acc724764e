//! TLS for Redis sockets, through the OpenSSL that Kafka's client uses too.

use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::runtime::error::{Error, Result};

/// Files are read for each connection, so renewed certificates are picked up.
#[derive(Debug, Clone, Default)]
pub struct Tls {
    pub ca_file: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

impl Tls {
    pub async fn wrap(&self, socket: TcpStream, host: &str) -> Result<SslStream<TcpStream>> {
        let unusable = |error| Error::runtime(format!("the TLS files can't be used: {error}"));
        let mut stream = self.session(host).and_then(|ssl| SslStream::new(ssl, socket)).map_err(unusable)?;
        match Pin::new(&mut stream).connect().await {
            Ok(()) => Ok(stream),
            Err(_) if !self.skip_verify && stream.ssl().verify_result() != X509VerifyResult::OK => {
                let cause = stream.ssl().verify_result();
                Err(Error::runtime(format!(
                    "its certificate is not trusted: {cause}; check `tls.ca-file` and `tls.server-name`"
                )))
            }
            Err(error) => Err(Error::outage(format!("the TLS handshake failed: {error}"))),
        }
    }

    fn session(&self, host: &str) -> Result<Ssl, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        if let Some(path) = &self.ca_file {
            // A named authority replaces the system's.
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(path)?;
        }
        if let Some(path) = &self.cert_file {
            builder.set_certificate_chain_file(path)?;
            builder.set_private_key_file(self.key_file.as_ref().unwrap_or(path), SslFiletype::PEM)?;
        }
        if self.skip_verify {
            builder.set_verify(SslVerifyMode::NONE);
        }
        builder.build().configure()?.into_ssl(self.server_name.as_deref().unwrap_or(host))
    }
}
