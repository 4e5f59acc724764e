//! What a server says of itself.

use std::collections::HashMap;

use super::{Link, Request, reply};
use crate::runtime::error::Result;

/// Empty where the server or its ACL refuses `INFO`.
#[derive(Default)]
pub struct Info(HashMap<String, String>);

impl Info {
    pub async fn of(link: &Link, primary: usize, section: &str) -> Result<Self> {
        let replies = link.send_to(primary, Request::default().with(redis::cmd("INFO").arg(section))).await?;
        let text: String = reply::parse_last(replies).unwrap_or_default();
        let facts = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Self(facts.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.text(name)?.parse().ok()
    }
}
