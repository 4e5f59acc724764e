//! Splits CSV text into rows and cells, borrowing each cell that needs no unquoting.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub delimiter: char,
    pub quote: Option<char>,
    pub escape: Option<char>,
    pub comments: bool,
    /// A space follows each separator, as people type it.
    pub is_spaced: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    OpenQuote,
    TextAfterQuote,
}

impl Dialect {
    /// Moves past blank lines and comments. False at the end.
    pub fn find_row(&self, text: &mut &str) -> bool {
        *text = text.trim_start_matches(['\r', '\n']);
        while self.comments && text.starts_with('#') {
            *text = text.trim_start_matches(|char| char != '\n').trim_start_matches(['\r', '\n']);
        }
        !text.is_empty()
    }

    /// Takes one row off the text.
    pub fn row<'t>(&self, text: &mut &'t str, mut each: impl FnMut(Cow<'t, str>)) -> Result<(), Broken> {
        loop {
            if self.is_spaced {
                *text = text.trim_start_matches(' ');
            }
            let quoted = self.quote.and_then(|quote| text.strip_prefix(quote));
            *text = quoted.unwrap_or(text);
            each(self.cell(text, quoted.is_some())?);
            if !self.next_cell(text)? {
                return Ok(());
            }
        }
    }

    /// Whether a quoted cell is still open at the end of the line, given whether one was at its start.
    pub fn stays_open(&self, mut line: &str, is_open: bool) -> bool {
        let more = if is_open {
            self.cell(&mut line, true).and_then(|_| self.next_cell(&mut line))
        } else {
            Ok(self.find_row(&mut line))
        };
        more.and_then(|more| if more { self.row(&mut line, drop) } else { Ok(()) }) == Err(Broken::OpenQuote)
    }

    fn next_cell(&self, text: &mut &str) -> Result<bool, Broken> {
        let rest = text.trim_start_matches(|char| char == ' ' && char != self.delimiter);
        *text = rest
            .strip_prefix(self.delimiter)
            .or(rest.strip_prefix("\r\n"))
            .or(rest.strip_prefix(['\r', '\n']))
            .unwrap_or(rest);
        if text.len() == rest.len() && !rest.is_empty() {
            Err(Broken::TextAfterQuote)
        } else {
            Ok(rest.starts_with(self.delimiter))
        }
    }

    fn cell<'t>(&self, text: &mut &'t str, quoted: bool) -> Result<Cow<'t, str>, Broken> {
        let ends = |char| {
            if quoted { Some(char) == self.quote } else { char == self.delimiter || matches!(char, '\r' | '\n') }
        };
        let mut cell = Cow::Borrowed("");
        loop {
            let (plain, rest) =
                text.split_at(text.find(|char| ends(char) || Some(char) == self.escape).unwrap_or(text.len()));
            cell += plain;
            let mut ahead = rest.chars();
            let literal = match (ahead.next(), ahead.as_str(), ahead.next()) {
                (Some(first), _, Some(second)) if quoted && ends(first) && first == second => first,
                (Some(first), after, _) if quoted && ends(first) => {
                    *text = after;
                    return Ok(cell);
                }
                (Some(first), _, Some(second)) if !ends(first) => match second {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    '0' => '\0',
                    other => other,
                },
                _ if quoted => {
                    *text = "";
                    return Err(Broken::OpenQuote);
                }
                _ => {
                    *text = rest;
                    return Ok(cell);
                }
            };
            cell.to_mut().push(literal);
            *text = ahead.as_str();
        }
    }
}
