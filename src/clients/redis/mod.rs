//! Talking to Redis: one server, a Sentinel's primary or a cluster.
//!
//! A [`Link`] never reconnects. Redis may have lost writes while a socket was down, so whoever holds a link must
//! learn that it broke. A [`Client`] opens links, and keeps a renewed one for work that needs no such care.

mod bare_proxy;
mod blocking;
mod client;
mod connection;
mod endpoint;
mod guard;
mod info;
mod link;
mod login;
mod replies;
pub mod reply;
mod request;
mod scan;
mod tls;
mod topology;

pub use blocking::Blocking;
pub use client::Client;
pub use connection::Connection;
pub use endpoint::{Address, Credentials, Endpoint, RedisUrl, Sentinel};
pub use info::Info;
pub use link::Link;
pub use replies::{Item, Items, is_whole};
pub use request::{Request, push_argument};
pub use scan::{Scan, may_match};
pub use tls::Tls;
pub use topology::Primary;

/// Keys that pfpipe keeps for itself start with this.
pub const RESERVED_PREFIX: &str = "pfpipe:";

/// One of pfpipe's own keys, in the given hash slot.
pub fn own_key(slot: u16, name: impl std::fmt::Display) -> String {
    format!("{RESERVED_PREFIX}{{{}}}:{name}", crate::clients::slots::tag_for(slot))
}
