//! Reads RESP2 replies from a socket. The crate's own parser costs more than all the rest of counting a stream.

use std::io::{self, ErrorKind};

use redis::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES: usize = 64 * 1024;
const MAX_DEPTH: usize = 64;
/// Room is made for this many of an array's items at most, before they have come.
const TRUSTED_ITEMS: usize = 4096;

#[derive(Default)]
pub struct Replies {
    buffer: Vec<u8>,
    parsed: usize,
    /// Unfinished arrays, outermost first, each with its length.
    open: Vec<(Vec<Value>, usize)>,
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not speak RESP")
}

impl Replies {
    pub async fn next(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Value> {
        loop {
            if let Some(reply) = self.parse()? {
                return Ok(reply);
            }
            if self.parsed > 0 {
                self.buffer.drain(..std::mem::take(&mut self.parsed));
                self.buffer.shrink_to(4 * READ_BYTES);
            }
            self.buffer.reserve(READ_BYTES);
            if socket.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "closed by the server"));
            }
        }
    }

    /// None where more bytes are needed.
    fn parse(&mut self) -> io::Result<Option<Value>> {
        'parts: loop {
            let rest = &self.buffer[self.parsed..];
            let Some(newline) = rest.iter().position(|byte| *byte == b'\n') else {
                return if rest.len() > READ_BYTES { Err(malformed()) } else { Ok(None) };
            };
            let (line, after) = rest.split_at(newline + 1);
            let [kind, text @ .., b'\r', b'\n'] = line else { return Err(malformed()) };
            let size = || size(text).ok_or_else(malformed);
            let mut value = match (kind, text) {
                (b'$' | b'*', b"-1") => Value::Nil,
                (b'$', _) => {
                    let size = size()?;
                    let Some(bytes) = after.get(..size + 2) else { return Ok(None) };
                    self.parsed += bytes.len();
                    Value::BulkString(bytes[..size].to_vec())
                }
                (b'*', b"0") => Value::Array(Vec::new()),
                (b'*', _) if self.open.len() < MAX_DEPTH => {
                    let size = size()?;
                    self.open.push((Vec::with_capacity(size.min(TRUSTED_ITEMS)), size));
                    self.parsed += line.len();
                    continue;
                }
                (b':', _) => {
                    Value::Int(str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)?)
                }
                (b'+', b"OK") => Value::Okay,
                (b'+', _) => Value::SimpleString(String::from_utf8_lossy(text).into_owned()),
                (b'-', _) => {
                    redis::parse_redis_value(String::from_utf8_lossy(line).as_bytes()).map_err(|_| malformed())?
                }
                _ => return Err(malformed()),
            };
            self.parsed += line.len();
            while let Some((items, size)) = self.open.last_mut() {
                items.push(value);
                if items.len() < *size {
                    continue 'parts;
                }
                value = Value::Array(std::mem::take(items));
                self.open.pop();
            }
            return Ok(Some(value));
        }
    }
}

fn size(digits: &[u8]) -> Option<usize> {
    let add = |size: u32, digit: &u8| size.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?);
    Some(digits.iter().try_fold(0, add)? as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLIES: [&str; 6] = [
        "+OK\r\n",
        "-MOVED 1 127.0.0.1:1\r\n",
        "$-1\r\n",
        "$4\r\n\r\n\r\n\r\n",
        "*4\r\n:-7\r\n*0\r\n*-1\r\n-WRONGTYPE no\r\n",
        "*2\r\n*2\r\n$0\r\n\r\n*1\r\n+QUEUED\r\n$2\r\né\r\n",
    ];

    #[test]
    fn it_agrees_with_the_crate_however_the_bytes_arrive() {
        let expected = REPLIES.map(|reply| redis::parse_redis_value(reply.as_bytes()).unwrap());
        for size in 1..50 {
            let (mut replies, mut parsed) = (Replies::default(), Vec::new());
            for part in REPLIES.concat().as_bytes().chunks(size) {
                replies.buffer.extend(part);
                parsed.extend(std::iter::from_fn(|| replies.parse().unwrap()));
            }
            assert_eq!(parsed, expected);
        }
    }

    #[test]
    fn another_protocol_is_refused() {
        let parse = |bytes: &[u8]| Replies { buffer: bytes.into(), ..Replies::default() }.parse();
        crate::fuzz::mutations(&REPLIES.map(Vec::from), 5000, |input| _ = parse(input));
        assert!(parse(b"HTTP/1.1 400 Bad Request\r\n").is_err() && parse(&b"*1\r\n".repeat(100)).is_err());
    }
}
