//! twemproxy closes the socket for a command that it lacks. This answers those as a server that lacks them would.

use redis::Value;

use super::Request;

const LACKED: &[&str] = &[
    "CLUSTER",
    "INFO",
    "CONFIG",
    "TIME",
    "ROLE",
    "MEMORY",
    "CLIENT",
    "SCAN",
    "DBSIZE",
    "WAIT",
    "MULTI",
    "EXEC",
    "WATCH",
    "UNWATCH",
    "RENAME",
    "PEXPIRETIME",
    "SINTERCARD",
];

/// The commands that can be sent, and for each of the request's, its refusal where it can't.
pub fn sift(request: &Request) -> (Request, Vec<Option<Value>>) {
    let mut known = Request { most_bytes: request.most_bytes, ..Request::default() };
    let (mut parser, mut rest, mut refusals) = (redis::Parser::new(), &request.bytes[..], Vec::new());
    for _ in 0..request.replies {
        let words: Vec<Vec<u8>> =
            parser.parse_value(&mut rest).ok().and_then(|all| super::reply::parse(all).ok()).unwrap_or_default();
        let name = words.first().map(|name| String::from_utf8_lossy(name).to_uppercase()).unwrap_or_default();
        // All of the commands of streams start so.
        if LACKED.contains(&name.as_str()) || name.starts_with('X') {
            let refusal = format!("-ERR unknown command '{name}', which this proxy lacks\r\n");
            refusals.push(Some(redis::parse_redis_value(refusal.as_bytes()).unwrap_or_default()));
        } else {
            known.push(&words);
            refusals.push(None);
        }
    }
    (known, refusals)
}
