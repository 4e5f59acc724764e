//! The sets that list the keys of a `key` counter, by which `retire` tells them from other jobs' and programs' keys.
//!
//! Keys with a `ttl` are not listed: they go by themselves, and a list of them would only grow.

use crate::clients::redis::{Link, Request, reply};
use crate::runtime::error::Result;
use crate::store::catalog::CatalogKey;

const PAGE: usize = 1000;

#[derive(Clone)]
pub struct KeyList(pub Vec<u8>);

impl KeyList {
    /// Those that did not exist until the counter wrote them.
    pub fn made_by(counter: &str) -> Self {
        Self(CatalogKey::MadeKeys(counter).key().into())
    }

    /// All that it has written. `counter` is its id in the catalog.
    pub fn of(counter: &str) -> Self {
        Self(CatalogKey::Keys(counter).key().into())
    }

    fn request(&self, command: &str, arguments: impl redis::ToRedisArgs) -> Request {
        Request::for_key(&self.0).with(redis::cmd(command).arg(&self.0).arg(arguments))
    }

    pub fn additions(&self, keys: &[&[u8]]) -> impl Iterator<Item = Request> {
        keys.chunks(PAGE).map(|keys| self.request("SADD", keys))
    }

    /// With the next cursor, unless it is the last.
    pub async fn page(&self, link: &Link, cursor: u64) -> Result<(Option<u64>, Vec<Vec<u8>>)> {
        let (next, keys): (u64, _) =
            reply::parse_last(link.send_one(&self.request("SSCAN", (cursor, "COUNT", PAGE))).await?)?;
        Ok(((next != 0).then_some(next), keys))
    }

    /// Those of the keys that it does not list.
    pub async fn unlisted(&self, link: &Link, keys: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let requests = Vec::from_iter(keys.iter().map(|key| self.request("SISMEMBER", key)));
        let mut unlisted = Vec::new();
        for (key, replies) in keys.into_iter().zip(link.send(&Vec::from_iter(&requests)).await?) {
            unlisted.extend((!reply::parse_last::<bool>(replies)?).then_some(key));
        }
        Ok(unlisted)
    }
}
