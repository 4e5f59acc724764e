//! `LIKE` and `SIMILAR TO` patterns, which match in linear time as regular expressions.

use regex::Regex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matching {
    Like,
    LikeIgnoringCase,
    SimilarTo,
}

impl Matching {
    pub fn compile(self, pattern: &str, escape: Option<char>) -> Result<Regex, String> {
        let mut regex = String::from(if self == Self::LikeIgnoringCase { r"(?si)\A(?:" } else { r"(?s)\A(?:" });
        let literal = |char: char| regex::escape(char.encode_utf8(&mut [0; 4]));
        let mut chars = pattern.chars();
        let mut open_classes = 0usize;
        while let Some(char) = chars.next() {
            match char {
                _ if Some(char) == escape => {
                    regex += &literal(chars.next().ok_or("the pattern ends with its escape character")?);
                }
                '%' if open_classes == 0 => regex += ".*",
                '_' if open_classes == 0 => regex += ".",
                _ if self == Self::SimilarTo && "|*+?{}()[]^-,:.".contains(char) => {
                    open_classes = (open_classes + usize::from(char == '[')).saturating_sub(usize::from(char == ']'));
                    regex.push(char);
                }
                _ => regex += &literal(char),
            }
        }
        // The regex crate's message would quote the pattern, which may come from a record.
        Regex::new(&(regex + r")\z")).map_err(|_| "the pattern is malformed or too large".into())
    }
}
