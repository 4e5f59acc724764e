//! Redis, Valkey and Sentinel.

use std::ops::Deref;

use crate::server::{Server, free_port};

const PING: &[u8] = b"PING\r\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Redis7,
    Redis8,
    Valkey,
}

impl Flavor {
    pub const ALL: [Self; 3] = [Self::Redis7, Self::Redis8, Self::Valkey];

    /// The same images as in `testcontainers/images`.
    fn image_and_program(self) -> (&'static str, &'static str) {
        match self {
            Self::Redis7 => ("redis:7.0", "redis-server"),
            Self::Redis8 => ("redis:8", "redis-server"),
            Self::Valkey => ("valkey/valkey:9", "valkey-server"),
        }
    }
}

pub struct Redis(Server);

impl Redis {
    /// It saves nothing unless told to.
    pub fn start() -> Self {
        Self::with(Flavor::Redis7, "", &[])
    }

    /// `settings` are lines of `redis.conf`.
    pub fn with(flavor: Flavor, settings: &str, files: &[(&str, Vec<u8>)]) -> Self {
        let defaults = "save \"\"\nenable-debug-command yes\nrepl-diskless-sync-delay 0";
        Self::launch(flavor, &format!("{defaults}\n{settings}"), files, &[])
    }

    /// One Sentinel, which watches `primary` under the name `main`.
    pub fn sentinel(flavor: Flavor, primary: &Redis) -> Self {
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 3000",
            primary.port
        );
        Self::launch(flavor, &settings, &[], &["--sentinel"])
    }

    fn launch(flavor: Flavor, settings: &str, files: &[(&str, Vec<u8>)], arguments: &[&str]) -> Self {
        let (port, (image, program)) = (free_port(), flavor.image_and_program());
        let settings = format!("port {port}\nbind 127.0.0.1\ndir /tmp\n{settings}\n");
        let command: Vec<_> =
            [program, "/tmp/redis.conf"].iter().chain(arguments).map(|word| word.to_string()).collect();
        let files = [files, &[("/tmp/redis.conf", settings.into_bytes())]].concat();
        Self(Server::start(image, &command, &files, port, PING))
    }
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
