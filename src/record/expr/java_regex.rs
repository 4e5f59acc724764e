//! Java's regular expressions, whose classes are ASCII and whose `$` also matches before a final line break.

use fancy_regex::{Captures, Regex};

use crate::record::value::Fault;

const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl", "XDigit",
    "Space",
];

pub struct JavaRegex {
    plain: Regex,
    /// Looking ahead needs the slower engine, so it is kept for text that ends in a line break.
    before_line_break: Option<Regex>,
}

impl JavaRegex {
    /// The error does not quote the pattern, which may come from a record.
    pub fn compile(pattern: &str) -> Result<Self, String> {
        let build = |end| Regex::new(&translate(pattern, end)).map_err(|_| "not a valid regular expression".to_owned());
        let has_end = pattern.contains('$') || pattern.contains(r"\Z");
        let before_line_break = has_end.then(|| build(r"(?=(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z)")).transpose()?;
        Ok(Self { plain: build(r"\z")?, before_line_break })
    }

    fn suited_to(&self, text: &str) -> &Regex {
        self.before_line_break.as_ref().filter(|_| text.ends_with(LINE_BREAKS)).unwrap_or(&self.plain)
    }

    /// Counting the whole match as group 0.
    pub fn groups(&self) -> usize {
        self.plain.captures_len()
    }

    /// In Flink an empty pattern matches nothing.
    pub fn is_match(&self, text: &str) -> Result<bool, Fault> {
        Ok(!self.plain.as_str().is_empty() && self.suited_to(text).is_match(text).map_err(gave_up)?)
    }

    /// Unlike Rust's, Java's search also finds an empty match right after another match.
    pub fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = Result<Match<'t>, Fault>> {
        let mut from = Some(0);
        std::iter::from_fn(move || {
            let found = self.suited_to(text).captures_from_pos(text, from.take()?).map_err(gave_up).transpose()?;
            Some(found.map(|groups| {
                let place = groups.get(0).map_or(0..0, |whole| whole.range());
                let step =
                    if place.is_empty() { text[place.end..].chars().next().map(char::len_utf8) } else { Some(0) };
                from = step.map(|step| place.end + step);
                Match { place, groups }
            }))
        })
    }

    /// As Java's `split`, with at most `limit` parts if that is not zero.
    pub fn split<'t>(&self, text: &'t str, limit: usize) -> Result<Vec<&'t str>, Fault> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for found in self.matches(text) {
            let place = found?.place;
            if parts.len() + 1 == limit {
                break;
            }
            if place.end > 0 {
                parts.push(&text[start..place.start]);
                start = place.end;
            }
        }
        parts.push(&text[start..]);
        while limit == 0 && !text.is_empty() && parts.pop_if(|last| last.is_empty()).is_some() {}
        Ok(parts)
    }
}

pub struct Match<'t> {
    pub place: std::ops::Range<usize>,
    groups: Captures<'t, str>,
}

impl<'t> Match<'t> {
    pub fn group(&self, number: usize) -> Option<&'t str> {
        self.groups.get(number).map(|group| group.as_str())
    }
}

fn gave_up(_: fancy_regex::Error) -> Fault {
    Fault::new("the regular expression takes too many steps on this text")
}

fn translate(pattern: &str, end: &str) -> String {
    let has_flag = |flag| {
        pattern
            .split("(?")
            .skip(1)
            .any(|rest| rest.chars().take_while(char::is_ascii_alphabetic).any(|char| char == flag))
    };
    let (dot_is_all, end_is_line, unicode) = (has_flag('s'), has_flag('m'), has_flag('U'));
    let (mut out, mut rest, mut classes) =
        (String::new(), pattern.replace("(?U)", "").chars().collect::<Vec<_>>().into_iter(), 0);
    let literal = |char: char| format!(r"\x{{{:x}}}", u32::from(char));
    while let Some(char) = rest.next() {
        match char {
            '\\' => match rest.next() {
                Some(class @ ('d' | 'D' | 'w' | 'W' | 's' | 'S' | 'h' | 'H')) if !unicode => {
                    let members = match class.to_ascii_lowercase() {
                        'd' => "0-9",
                        'w' => "0-9A-Za-z_",
                        's' => r"\x20\t-\r",
                        _ => r"\t\p{Zs}",
                    };
                    out += &format!("[{}{members}]", if class.is_uppercase() { "^" } else { "" });
                }
                Some('Q') => {
                    let all: String = rest.as_slice().iter().collect();
                    let quoted = all.split(r"\E").next().unwrap_or_default();
                    out.extend(quoted.chars().map(literal));
                    rest.nth(quoted.chars().count() + 1);
                }
                Some('Z') => out += end,
                Some(kind @ ('p' | 'P')) => {
                    let braced: String = rest.as_slice().iter().take_while(|char| **char != '}').take(64).collect();
                    let name = braced.trim_start_matches('{');
                    if POSIX_CLASSES.contains(&name) {
                        out += &format!("[[:{}{}:]]", if kind == 'P' { "^" } else { "" }, name.to_lowercase());
                        rest.nth(braced.len());
                    } else {
                        out.extend(['\\', kind]);
                    }
                }
                Some(other) if !other.is_ascii_alphanumeric() => out += &literal(other),
                other => out.extend(['\\'].into_iter().chain(other)),
            },
            '.' if classes == 0 && !dot_is_all => out += r"[^\n\r\x{85}\x{2028}\x{2029}]",
            '$' if classes == 0 && !end_is_line => out += end,
            // Java refuses these, where this engine would take them as text.
            '{' if classes == 0
                && !out.ends_with(['p', 'P', 'x'])
                && !rest.as_slice().first().is_some_and(char::is_ascii_digit) =>
            {
                return "(".into();
            }
            '~' if classes > 0 => out += &literal(char),
            _ => {
                classes += i32::from(char == '[') - i32::from(char == ']' && classes > 0);
                out.push(char);
            }
        }
    }
    out
}
