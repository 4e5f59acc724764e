//! The character sets that every Java has.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Ascii,
    Latin1,
    Utf8,
    /// Big-endian, with a byte-order mark.
    Utf16,
    Utf16Be,
    Utf16Le,
}

impl Charset {
    pub fn named(name: &str) -> Result<Self, &'static str> {
        Ok(match name.to_uppercase().replace(['-', '_'], "").as_str() {
            "USASCII" | "ASCII" => Self::Ascii,
            "ISO88591" | "LATIN1" => Self::Latin1,
            "UTF8" => Self::Utf8,
            "UTF16" => Self::Utf16,
            "UTF16BE" => Self::Utf16Be,
            "UTF16LE" => Self::Utf16Le,
            _ => return Err("the character sets are US-ASCII, ISO-8859-1, UTF-8, UTF-16BE, UTF-16LE and UTF-16"),
        })
    }

    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Ascii => {
                bytes.iter().map(|byte| if byte.is_ascii() { char::from(*byte) } else { '\u{fffd}' }).collect()
            }
            Self::Latin1 => encoding_rs::mem::decode_latin1(bytes),
            Self::Utf8 => String::from_utf8_lossy(bytes),
            Self::Utf16 => encoding_rs::UTF_16BE.decode(bytes).0,
            Self::Utf16Be => encoding_rs::UTF_16BE.decode_without_bom_handling(bytes).0,
            Self::Utf16Le => encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0,
        }
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let narrow = |most: u8| {
            text.chars().map(|char| u8::try_from(char).ok().filter(|byte| *byte <= most).unwrap_or(b'?')).collect()
        };
        match self {
            Self::Ascii => narrow(127),
            Self::Latin1 => narrow(255),
            Self::Utf8 => text.into(),
            Self::Utf16 if !text.is_empty() => Self::Utf16Be.encode(&format!("\u{feff}{text}")),
            Self::Utf16 | Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        }
    }
}
