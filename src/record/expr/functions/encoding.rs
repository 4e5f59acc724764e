//! Functions that turn text and bytes into each other, and hashes.

use base64::Engine;
use openssl::hash::{MessageDigest, hash};

use super::Body::{Build, Plain};
use super::{Built, Computed, Function, owned};
use crate::record::expr::Typed;
use crate::record::expr::charset::Charset;
use crate::record::expr::node::check_length;
use crate::record::value::{Context, Fault, Type, Value, decode_base64};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    Function("TO_BASE64(s) STRING", "In Base64.", Plain(|v, cx| owned(&base64::engine::general_purpose::STANDARD.encode(bytes(v[0], cx)?), cx))),
    Function("FROM_BASE64(s) STRING", "From Base64.", Plain(|v, cx| Ok(Value::text_or_bytes(cx.arena.alloc_slice_copy(&decode_base64(v[0].text(cx)?)?))))),
    Function("HEX(s) STRING", "An integer, or the bytes of text, in hexadecimal.", Plain(to_hex)),
    Function("UNHEX(s) BYTES", "From hexadecimal; NULL for anything else.", Plain(from_hex)),
    Function("ENCODE(s, charset) BYTES", "Text as bytes, in `US-ASCII`, `ISO-8859-1`, `UTF-8`, `UTF-16BE`, `UTF-16LE` or `UTF-16`.", Plain(encode)),
    Function("DECODE(bytes, charset) STRING", "Bytes as text.", Plain(|v, cx| owned(&charset(v[1], cx)?.decode(bytes(v[0], cx)?), cx))),
    Function("MD5(s) STRING", "The hash, in hexadecimal.", Plain(|v, cx| digest(v[0], MessageDigest::md5(), cx))),
    Function("SHA1(s) STRING", "The hash, in hexadecimal.", Plain(|v, cx| digest(v[0], MessageDigest::sha1(), cx))),
    Function("SHA224(s) STRING", "The hash, in hexadecimal.", Plain(|v, cx| digest(v[0], MessageDigest::sha224(), cx))),
    Function("SHA256(s) STRING", "The hash, in hexadecimal.", Plain(|v, cx| digest(v[0], MessageDigest::sha256(), cx))),
    Function("SHA384(s) STRING", "The hash, in hexadecimal.", Plain(|v, cx| digest(v[0], MessageDigest::sha384(), cx))),
    Function("SHA512(s) STRING", "The hash, in hexadecimal.", Plain(|v, cx| digest(v[0], MessageDigest::sha512(), cx))),
    Function("SHA2(s, length) STRING", "The SHA-2 hash of 224, 256, 384 or 512 bits.", Plain(sha2)),
    Function("HASH_CODE(s)", "Java's hash code; of text, without its sign.", Build(hash_code)),
];

fn bytes<'a>(value: Value<'a>, cx: Context<'a>) -> Result<&'a [u8], Fault> {
    if let Value::Bytes(bytes) = value { Ok(bytes) } else { value.text(cx).map(str::as_bytes) }
}

fn hex<'a>(bytes: &[u8], digits: &[u8; 16], cx: Context<'a>) -> Computed<'a> {
    check_length(2 * bytes.len())?;
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    Ok(Value::Text(cx.collect_text(nibbles.map(|nibble| digits[usize::from(nibble)].into()))))
}

fn to_hex<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    match values[0] {
        Value::Int(integer) => owned(&format!("{integer:X}"), cx),
        other => hex(bytes(other, cx)?, b"0123456789ABCDEF", cx),
    }
}

/// As in Flink, an odd first digit becomes a zero byte.
fn from_hex<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let nibbles: Option<Vec<_>> = values[0].text(cx)?.chars().map(|digit| digit.to_digit(16)).collect();
    let byte = |pair: &[u32]| if let [high, low] = pair { (high << 4 | low) as u8 } else { 0 };
    Ok(nibbles.map_or(Value::Null, |nibbles| {
        Value::Bytes(cx.arena.alloc_slice_fill_iter(nibbles.rchunks(2).rev().map(byte)))
    }))
}

fn charset<'a>(name: Value<'a>, cx: Context<'a>) -> Result<Charset, Fault> {
    Charset::named(name.text(cx)?).map_err(Fault::new)
}

fn encode<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let encoded = charset(values[1], cx)?.encode(values[0].text(cx)?);
    check_length(encoded.len())?;
    Ok(Value::Bytes(cx.arena.alloc_slice_copy(&encoded)))
}

fn digest<'a>(value: Value<'a>, kind: MessageDigest, cx: Context<'a>) -> Computed<'a> {
    let digest = hash(kind, bytes(value, cx)?).map_err(|_| Fault::new("this system's OpenSSL lacks that hash"))?;
    hex(&digest, b"0123456789abcdef", cx)
}

fn sha2<'a>(values: &[Value<'a>], cx: Context<'a>) -> Computed<'a> {
    let kind = match values[1].integer()? {
        224 => MessageDigest::sha224(),
        256 => MessageDigest::sha256(),
        384 => MessageDigest::sha384(),
        512 => MessageDigest::sha512(),
        _ => return Err(Fault::new("the length is 224, 256, 384 or 512")),
    };
    digest(values[0], kind, cx)
}

fn hash_code(arguments: Vec<Typed>) -> Built {
    let is_long = arguments[0].ty == Type::BigInt;
    Ok(Typed::call(arguments, Type::Int, move |values, cx| {
        let folded = |bits: u64| (bits ^ bits >> 32) as i32;
        let code = match values[0] {
            Value::Int(integer) => i32::try_from(integer).ok().filter(|_| !is_long).unwrap_or(folded(integer as u64)),
            Value::Bool(truth) => {
                if truth {
                    1231
                } else {
                    1237
                }
            }
            Value::Decimal(decimal) if let Ok(size) = u64::try_from(decimal.unscaled().unsigned_abs()) => {
                let digits = ((size >> 32) as i32).wrapping_mul(31).wrapping_add(size as i32);
                digits.wrapping_mul(31 * decimal.unscaled().signum() as i32).wrapping_add(decimal.scale().into())
            }
            Value::Float(float) => float.to_bits() as i32,
            Value::Double(double) => folded(double.to_bits()),
            other => other
                .text(cx)?
                .encode_utf16()
                .fold(0i32, |code, unit| code.wrapping_mul(31).wrapping_add(unit.into()))
                .wrapping_abs(),
        };
        Ok(Value::Int(code.into()))
    }))
}
