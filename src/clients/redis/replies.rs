//! Reads RESP2 replies from a socket. The crate's own parser costs more than all the rest of counting a stream.

use std::io::{self, ErrorKind};

use redis::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES: usize = 64 * 1024;
const MAX_DEPTH: usize = 64;
/// Room is made for this many of an array's items at most, before they have come.
const TRUSTED_ITEMS: usize = 4096;
/// A string up to this size, such as a name or an id, is never left out.
const SMALL_BYTES: usize = 1024;
/// Stands for a string that there was no room for. RESP2 has no booleans of its own.
const LEFT_OUT: Value = Value::Boolean(false);

pub fn is_whole(reply: &Value) -> bool {
    *reply != LEFT_OUT && reply.as_sequence().is_none_or(|parts| parts.iter().all(is_whole))
}

#[derive(Default)]
pub struct Replies {
    buffer: Vec<u8>,
    parsed: usize,
    /// Unfinished arrays, outermost first, each with its length.
    open: Vec<(Vec<Value>, usize)>,
    /// The bytes that large strings may still take. None is any number.
    pub room: Option<usize>,
    /// The bytes still to come of a string that is left out.
    unwanted: usize,
    /// See [`super::Request::unparsed`].
    pub keeps_arrays_unparsed: bool,
    /// Such an array so far, and how many of its items are still to come.
    unparsed: Vec<u8>,
    unparsed_items: usize,
}

/// The items of an array that was kept unparsed, in order. An inner array is followed by its own items.
pub struct Items<'r>(pub &'r [u8]);

pub enum Item<'r> {
    Array(usize),
    String(&'r [u8]),
    /// Nil, a number, or a string that there was no room for.
    Other,
}

impl<'r> Iterator for Items<'r> {
    type Item = Item<'r>;

    #[inline]
    fn next(&mut self) -> Option<Item<'r>> {
        let (kind, size, length) = header(self.0)?;
        self.0 = &self.0[length..];
        Some(match (kind, size) {
            (b'*', Some(size)) => Item::Array(size),
            (b'$', Some(size)) => Item::String(&self.0.split_off(..size + 2)?[..size]),
            _ => Item::Other,
        })
    }
}

/// The kind of the first line, its size if it has one, and its length. None where it is not whole.
#[inline]
fn header(bytes: &[u8]) -> Option<(u8, Option<usize>, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *bytes {
        [kind, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Some((kind, Some(digit(ones)), 4)),
        [kind, tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Some((kind, Some(10 * digit(tens) + digit(ones)), 5))
        }
        _ => {
            let length = memchr::memchr(b'\n', bytes)? + 1;
            Some((bytes[0], bytes.get(1..length.saturating_sub(2)).and_then(size), length))
        }
    }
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
            self.skip_unwanted();
            if self.unparsed_items > 0 || self.keeps_arrays_unparsed && self.buffer.get(self.parsed) == Some(&b'*') {
                return self.copy_array();
            }
            let rest = &self.buffer[self.parsed..];
            let Some(newline) = rest.iter().position(|byte| *byte == b'\n') else {
                return if rest.len() > READ_BYTES { Err(malformed()) } else { Ok(None) };
            };
            let (line, after) = rest.split_at(newline + 1);
            let [kind, text @ .., b'\r', b'\n'] = line else { return Err(malformed()) };
            let size = || size(text).ok_or_else(malformed);
            let mut value = match (kind, text) {
                (b'$' | b'*', b"-1") => Value::Nil,
                (b'$', _) if !self.has_room_for(size()?) => {
                    (self.room, self.unwanted) = (Some(0), size()? + 2);
                    LEFT_OUT
                }
                (b'$', _) => {
                    let size = size()?;
                    let Some(bytes) = after.get(..size + 2) else { return Ok(None) };
                    self.parsed += bytes.len();
                    self.room = self.room.map(|room| room.saturating_sub(size));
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

    /// Only finds the array's end. A string that there is no room for becomes nil.
    fn copy_array(&mut self) -> io::Result<Option<Value>> {
        self.unparsed_items = self.unparsed_items.max(1);
        let mut from = self.parsed;
        while self.unparsed_items > 0 {
            let rest = &self.buffer[self.parsed..];
            let length = match header(rest) {
                None if rest.len() > READ_BYTES => return Err(malformed()),
                None => break,
                Some((b'$', Some(size), length)) if !self.has_room_for(size) => {
                    self.unparsed.extend_from_slice(&self.buffer[from..self.parsed]);
                    self.unparsed.extend_from_slice(b"$-1\r\n");
                    (self.room, self.unwanted) = (Some(0), length + size + 2);
                    self.skip_unwanted();
                    from = self.parsed;
                    0
                }
                Some((b'$', Some(size), length)) if rest.len() < length + size + 2 => break,
                Some((b'$', Some(size), length)) => {
                    self.room = self.room.map(|room| room.saturating_sub(size));
                    length + size + 2
                }
                Some((kind, size, length)) => {
                    self.unparsed_items += size.filter(|_| kind == b'*').unwrap_or(0);
                    length
                }
            };
            self.parsed += length;
            self.unparsed_items -= 1;
        }
        self.unparsed.extend_from_slice(&self.buffer[from..self.parsed]);
        Ok((self.unparsed_items == 0).then(|| Value::BulkString(std::mem::take(&mut self.unparsed))))
    }

    #[inline]
    fn has_room_for(&self, size: usize) -> bool {
        size < SMALL_BYTES || self.room.is_none_or(|room| size <= room)
    }

    #[inline]
    fn skip_unwanted(&mut self) {
        let here = self.unwanted.min(self.buffer.len() - self.parsed);
        (self.parsed, self.unwanted) = (self.parsed + here, self.unwanted - here);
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
    fn large_strings_past_the_room_are_left_out_however_the_bytes_arrive() {
        let large = format!("$2000\r\n{}\r\n", "\n".repeat(2000));
        for size in [1, 7, 3000, 9000] {
            let (mut replies, mut parsed) = (Replies { room: Some(3000), ..Replies::default() }, Vec::new());
            for part in format!("{large}{large}$1\r\nx\r\n{large}:1\r\n").as_bytes().chunks(size) {
                replies.buffer.extend(part);
                parsed.extend(std::iter::from_fn(|| replies.parse().unwrap()));
            }
            assert_eq!(parsed.iter().map(is_whole).collect::<Vec<_>>(), [true, false, true, false, true]);
        }
    }

    #[test]
    fn an_unparsed_array_has_the_same_items_however_the_bytes_arrive() {
        let large = format!("$2000\r\n{}\r\n", "\n".repeat(2000));
        let bytes = format!("*4\r\n*2\r\n$0\r\n\r\n:7\r\n{large}{large}$2\r\n\r\n\r\n*1\r\n{large}+OK\r\n*0\r\n");
        for size in [1, 7, 3000, 9000] {
            let mut replies = Replies { room: Some(3000), keeps_arrays_unparsed: true, ..Replies::default() };
            let mut parsed = Vec::new();
            for part in bytes.as_bytes().chunks(size) {
                replies.buffer.extend(part);
                parsed.extend(std::iter::from_fn(|| replies.parse().unwrap()));
            }
            let show = |item: Item<'_>| match item {
                Item::Array(size) => format!("*{size} "),
                Item::String(text) => format!("${} ", text.len()),
                Item::Other => "? ".into(),
            };
            let show = |reply: &Value| match reply {
                Value::BulkString(array) => Items(array).map(&show).collect(),
                other => format!("{other:?}"),
            };
            assert_eq!(parsed.iter().map(show).collect::<Vec<_>>(), ["*4 *2 $0 ? $2000 ? $2 ", "*1 ? ", "ok", "*0 "]);
        }
    }

    #[test]
    fn another_protocol_is_refused() {
        let parse = |bytes: &[u8]| Replies { buffer: bytes.into(), ..Replies::default() }.parse();
        crate::runtime::fuzz::mutations(&REPLIES.map(Vec::from), 5000, |input| {
            _ = parse(input);
            _ = Replies { buffer: input.into(), keeps_arrays_unparsed: true, ..Replies::default() }.parse();
            _ = Items(input).count();
        });
        assert!(parse(b"HTTP/1.1 400 Bad Request\r\n").is_err() && parse(&b"*1\r\n".repeat(100)).is_err());
    }
}
