//! An HTTP client, and a server that stands in for a Schema Registry or a token endpoint. Both stay on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::X509;

/// The status and the body. The status is 0 where nothing answers.
pub fn request(method: &str, port: u16, path: &str, headers: &[&str], body: &str) -> (u32, String) {
    let (mut curl, mut list, mut answer) = (curl::easy::Easy::new(), curl::easy::List::new(), Vec::new());
    headers.iter().for_each(|header| list.append(header).unwrap());
    curl.url(&format!("http://127.0.0.1:{port}{path}")).and(curl.http_headers(list)).and(curl.noproxy("*")).unwrap();
    if !body.is_empty() {
        curl.post_fields_copy(body.as_bytes()).unwrap();
    }
    curl.custom_request(method).unwrap();
    let mut transfer = curl.transfer();
    transfer.write_function(|part| Ok(answer.write(part).unwrap())).unwrap();
    let _ = transfer.perform();
    drop(transfer);
    (curl.response_code().unwrap(), String::from_utf8(answer).unwrap())
}

pub fn get(port: u16, path: &str) -> (u32, String) {
    request("GET", port, path, &[], "")
}

/// The values of the series whose name and labels hold all of `parts`.
pub fn metric(port: u16, parts: &[&str]) -> Vec<f64> {
    let (_, page) = get(port, "/metrics");
    let lines = page.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

/// A job takes three seconds to call Redis slow, in which it would have committed whatever it was going to.
#[track_caller]
pub fn wait_until_redis_is_slow(port: u16) {
    super::eventually("it waits for Redis", || {
        metric(port, &["pfpipe_waiting", "redis"]).iter().any(|count| *count > 0.0)
    });
}

#[track_caller]
pub fn wait_for_retries(port: u16, count: u32) {
    let retries = || metric(port, &["pfpipe_retries_total"]).iter().sum::<f64>();
    super::eventually("it has tried again and again", || retries() >= count.into());
}

/// `answer` is given a request's head. With an `identity`, a key and certificate as PEM, it speaks TLS.
pub fn serve(identity: Option<&[u8]>, answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let tls = identity.map(|pem| {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_private_key(&PKey::private_key_from_pem(pem).unwrap()).unwrap();
        tls.set_certificate(&X509::from_pem(pem).unwrap()).unwrap();
        tls.build()
    });
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let _ = match &tls {
                Some(tls) => tls.accept(socket).map_or(Ok(()), |socket| respond(socket, &answer)),
                None => respond(socket, &answer),
            };
        }
    });
    port
}

fn respond(socket: impl Read + Write, answer: impl Fn(&str) -> (u16, String)) -> std::io::Result<()> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while socket.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    socket.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    let (status, body) = answer(&head);
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    write!(socket.get_mut(), "HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{body}")
}
