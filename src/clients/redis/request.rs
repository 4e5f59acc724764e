//! Commands as they go on the wire.

use redis::Cmd;

use crate::clients::slots::slot_of;

/// Commands that are sent together, to the owner of one slot. To follow a redirect, it must be a single command or
/// a single transaction.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub slot: u16,
    pub bytes: Vec<u8>,
    pub replies: usize,
    /// Once the replies of its pipeline hold so many bytes, each further large string is left out. See [`super::is_whole`].
    pub most_bytes: Option<usize>,
    /// Each array among the replies of its pipeline comes as one string of its bytes, for [`super::Items`]. That saves an
    /// allocation for each item.
    pub unparsed: bool,
}

impl Request {
    pub fn for_key(key: impl AsRef<[u8]>) -> Self {
        Self { slot: slot_of(key.as_ref()), ..Self::default() }
    }

    pub fn with(mut self, command: &Cmd) -> Self {
        command.write_packed_command(&mut self.bytes);
        self.replies += 1;
        self
    }

    pub fn within(self, bytes: usize) -> Self {
        Self { most_bytes: Some(bytes), ..self }
    }

    pub fn push<Word: AsRef<[u8]>>(&mut self, words: &[Word]) {
        self.begin(words.len());
        words.iter().for_each(|word| push_argument(word.as_ref(), &mut self.bytes));
    }

    /// Starts a command whose words the caller appends with [`push_argument`].
    pub fn begin(&mut self, words: usize) {
        push_size(b'*', words, &mut self.bytes);
        self.replies += 1;
    }

    pub fn append(&mut self, other: &Request) {
        self.bytes.extend_from_slice(&other.bytes);
        self.replies += other.replies;
        self.most_bytes = self.most_bytes.or(other.most_bytes);
        self.unparsed |= other.unparsed;
    }
}

#[inline(always)]
pub fn push_argument(argument: &[u8], out: &mut Vec<u8>) {
    push_size(b'$', argument.len(), out);
    out.extend_from_slice(argument);
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn push_size(kind: u8, size: usize, out: &mut Vec<u8>) {
    let digit = |number: usize| b'0' + number as u8;
    match size {
        ..10 => out.extend_from_slice(&[kind, digit(size), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(size / 10), digit(size % 10), b'\r', b'\n']),
        _ => [&[kind], itoa::Buffer::new().format(size).as_bytes(), b"\r\n"]
            .iter()
            .for_each(|part| out.extend_from_slice(part)),
    }
}
