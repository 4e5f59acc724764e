//! A small read-only HTTP server, and what the clients of other servers share.

use std::convert::Infallible;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{Notify, Semaphore};

use crate::runtime::error::{Error, Result};
use crate::runtime::threads::Background;

const MAX_CONNECTIONS: usize = 512;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that stops reading would otherwise hold its answer's memory for ever.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// As a part of a URL.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Sends a request, and gives the answer's status and body.
pub fn perform(request: &mut curl::easy::Easy) -> Result<(u32, Vec<u8>), curl::Error> {
    let mut body = Vec::new();
    let mut transfer = request.transfer();
    transfer.write_function(|chunk| {
        body.extend_from_slice(chunk);
        Ok(if body.len() > MAX_ANSWER_BYTES { 0 } else { chunk.len() })
    })?;
    transfer.perform()?;
    drop(transfer);
    Ok((request.response_code()?, body))
}

pub type Response = hyper::Response<Full<Bytes>>;

/// `host:port`. A bare port is on loopback, and `:port` on every address.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let (host, port) = text.trim().rsplit_once(':').unwrap_or(("127.0.0.1", text.trim()));
    let port: u16 = port.parse().map_err(|_| "expected host:port, such as 127.0.0.1:9464")?;
    Ok(format!("{}:{port}", if host.is_empty() { "0.0.0.0" } else { host }))
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn text(status: StatusCode, line: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

/// Answers `GET`s on a thread of its own, until the result is dropped.
pub fn start<Answer>(address: &str, answer: impl Fn(Parts) -> Answer + Send + Sync + 'static) -> Result<Background>
where
    Answer: Future<Output = Response> + Send + 'static,
{
    let unable = |error| Error::runtime(format!("can't listen on {address}: {error}"));
    let listener = TcpListener::bind(address)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(unable)?;
    tracing::info!("listening on http://{}", listener.local_addr().map_err(unable)?);
    let runtime = crate::runtime::threads::tokio_runtime()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) }).map_err(unable)?;
    Background::run("http", runtime, accept(listener, Arc::new(answer)))
}

async fn accept<Answer>(
    listener: tokio::net::TcpListener,
    answer: Arc<impl Fn(Parts) -> Answer + Send + Sync + 'static>,
) where
    Answer: Future<Output = Response> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (answer, is_answered) = (Arc::clone(&answer), Arc::new(Notify::new()));
        let answered = Arc::clone(&is_answered);
        let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
            let answer =
                matches!(*request.method(), Method::GET | Method::HEAD).then(|| answer(request.into_parts().0));
            let answered = Arc::clone(&answered);
            async move {
                let response = match answer {
                    Some(answer) => answer.await,
                    None => text(StatusCode::METHOD_NOT_ALLOWED, "this server only reads"),
                };
                answered.notify_one();
                Ok::<_, Infallible>(response)
            }
        });
        tokio::spawn(async move {
            let mut server = hyper::server::conn::http1::Builder::new();
            // With one request to a connection, the time limits bound the connection's life.
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
            let too_slow = async {
                is_answered.notified().await;
                tokio::time::sleep(WRITE_TIMEOUT).await;
            };
            tokio::select! {
                _ = server.serve_connection(TokioIo::new(socket), service) => {}
                () = too_slow => {}
            }
            drop(permit);
        });
    }
}
