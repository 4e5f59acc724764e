//! The real twemproxy, in front of some Redis servers.

use super::{Process, eventually, free_port, tools};

pub struct Twemproxy {
    pub port: u16,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Twemproxy {
    pub fn to(ports: &[u16]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        // Named servers get the same keys in every run, whatever their ports.
        let server = |(number, port)| format!("   - 127.0.0.1:{port}:1 shard{number}\n");
        let servers: String = ports.iter().enumerate().map(server).collect();
        let pool =
            format!("pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash_tag: '{{}}'\n  servers:\n{servers}");
        std::fs::write(folder.path().join("pool.yml"), pool).unwrap();
        let mut proxy = tools::command("twemproxy/usr/sbin/nutcracker");
        proxy.arg("-c").arg(folder.path().join("pool.yml"));
        proxy.args(["-o", "/dev/stderr", "-a", "127.0.0.1", "-s", &free_port().to_string()]);
        let process = Process::spawn(&mut proxy);
        eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, _process: process, _folder: folder }
    }
}
