//! `SCAN` across every primary.

use std::sync::Arc;

use super::{Link, RESERVED_PREFIX, Request, reply};
use crate::runtime::error::Result;

const PAGE: usize = 1000;

/// It may give a key more than once.
pub struct Scan {
    link: Arc<Link>,
    pattern: Vec<u8>,
    kind: Option<&'static str>,
    is_of_own_keys: bool,
    /// The primaries that are not done, with their cursors.
    cursors: Vec<(usize, u64)>,
}

impl Scan {
    /// It gives none of pfpipe's own keys.
    pub fn new(link: Arc<Link>, pattern: &[u8], kind: Option<&'static str>) -> Self {
        let cursors = (0..link.primaries().len()).map(|primary| (primary, 0)).collect();
        Self { link, pattern: pattern.into(), kind, is_of_own_keys: false, cursors }
    }

    /// It gives only pfpipe's own keys.
    pub fn of_own_keys(link: Arc<Link>, pattern: &[u8]) -> Self {
        Self { is_of_own_keys: true, ..Self::new(link, pattern, None) }
    }

    /// None at the end. A page may be empty before that.
    pub async fn next(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let page = async |(primary, cursor): (usize, u64)| {
            let mut command = redis::cmd("SCAN");
            command
                .arg(cursor)
                .arg("MATCH")
                .arg(&self.pattern)
                .arg("COUNT")
                .arg(PAGE)
                .arg(self.kind.map(|kind| ("TYPE", kind)));
            let (next, keys): (u64, Vec<Vec<u8>>) =
                reply::parse_last(self.link.send_to(primary, Request::default().with(&command)).await?)?;
            Ok::<_, crate::Error>(((primary, next), keys))
        };
        let pages = futures_util::future::try_join_all(self.cursors.iter().copied().map(page)).await?;
        self.cursors = pages.iter().map(|(cursor, _)| *cursor).filter(|(_, next)| *next != 0).collect();
        let is_end = pages.is_empty();
        let is_wanted = |key: &Vec<u8>| key.starts_with(RESERVED_PREFIX.as_bytes()) == self.is_of_own_keys;
        let keys = pages.into_iter().flat_map(|(_, keys)| keys).filter(is_wanted);
        Ok((!is_end).then(|| keys.collect()))
    }
}

/// Whether Redis's glob could match the name. A class in brackets is taken to match any character.
pub fn may_match(glob: &str, name: &str) -> bool {
    let (mut pattern, mut chars) = (String::from("(?s)^"), glob.chars());
    while let Some(char) = chars.next() {
        match char {
            '*' => pattern += ".*",
            '?' => pattern += ".",
            '[' => pattern += chars.find(|char| *char == ']').map_or("", |_| "."),
            '\\' => pattern += &regex::escape(&chars.next().unwrap_or(char).to_string()),
            _ => pattern += &regex::escape(&char.to_string()),
        }
    }
    regex::Regex::new(&(pattern + "$")).map_or(true, |pattern| pattern.is_match(name))
}
