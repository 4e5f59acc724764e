//! URLs as Java's `URL` class reads them: nothing is decoded or changed in case.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Body::Plain;
use super::{Computed, Function, owned, text_or_null};
use crate::record::value::{Context, Value};

const SCHEMES: [&str; 6] = ["http", "https", "ftp", "file", "jar", "mailto"];
const FORM_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_').remove(b' ');

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("PARSE_URL(s, part[, key]) STRING", "`HOST`, `PATH`, `QUERY`, `REF`, `PROTOCOL`, `FILE`, `AUTHORITY` or `USERINFO`, or one key of the query.", Plain(parse_url)),
    Function("URL_ENCODE(s) STRING", "Encoded as in a form.", Plain(|v, cx| owned(&utf8_percent_encode(v[0].text(cx)?, FORM_ESCAPED).to_string().replace(' ', "+"), cx))),
    Function("URL_DECODE(s) STRING", "Decoded; NULL for a broken escape.", Plain(decode)),
];

fn parse_url<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let (wanted, key) = (values[1].text(cx)?, values.get(2).map(|key| key.text(cx)).transpose()?);
    let part = part(values[0].text(cx)?, wanted);
    Ok(text_or_null(match key {
        Some(key) => part
            .filter(|_| wanted == "QUERY")
            .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))),
        None => part,
    }))
}

fn part<'u>(url: &'u str, wanted: &str) -> Option<&'u str> {
    let split =
        |text: &'u str, at: char| text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)));
    let (url, fragment) = split(url.trim_matches(|char| char <= ' '), '#');
    let (scheme, rest) = url.split_once(':')?;
    let scheme = SCHEMES.into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
    let (authority, file) = rest.strip_prefix("//").map_or((None, rest), |rest| {
        let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        (Some(authority), file)
    });
    let (user, server) = match authority.unwrap_or_default().split_once('@') {
        Some((_, server)) if server.contains('@') => (None, ""),
        Some((user, server)) => (Some(user), server),
        None => (None, authority.unwrap_or_default()),
    };
    let (host, port) = server.split_at(if server.starts_with('[') {
        server.find(']')? + 1
    } else {
        server.find(':').unwrap_or(server.len())
    });
    if port.len() > 1 && port.strip_prefix(':')?.parse::<i32>().ok()? < -1 {
        return None;
    }
    let (path, query) = split(file, '?');
    match wanted {
        "PROTOCOL" => Some(scheme),
        "HOST" => Some(host),
        "PATH" => Some(path),
        "FILE" => Some(file),
        "QUERY" => query,
        "REF" => fragment,
        "AUTHORITY" => authority,
        "USERINFO" => user,
        _ => None,
    }
}

fn decode<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let text = values[0].text(cx)?;
    if text.split('%').skip(1).any(|escaped| escaped.bytes().take(2).filter(u8::is_ascii_hexdigit).count() < 2) {
        return Ok(Value::Null);
    }
    owned(&percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy(), cx)
}
