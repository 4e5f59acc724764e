//! One server in one container.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use testcontainers::core::{CmdWaitFor, ExecCommand};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

const STARTUP_LIMIT: Duration = Duration::from_secs(120);

pub struct Server {
    container: Container<GenericImage>,
    pub port: u16,
    /// Something that a server which is ready answers.
    greeting: &'static [u8],
}

/// Below the ephemeral range, so that no client socket takes it while its server is down.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = (std::process::id() % 20) as u16 * 1000;
    let candidates = std::iter::repeat_with(|| 10_000 + (first + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates.take(20_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

impl Server {
    /// `files` are paths in the container, with their contents.
    pub(crate) fn start(
        image: &str,
        command: &[String],
        files: &[(&str, Vec<u8>)],
        port: u16,
        greeting: &'static [u8],
    ) -> Self {
        let prefix = std::env::var("PFPIPE_IMAGE_PREFIX").unwrap_or_default();
        let (name, tag) = image.split_once(':').expect("an image with a tag");
        let image = GenericImage::new(format!("{prefix}{name}"), tag.into()).with_entrypoint(&command[0]);
        let request = image.with_cmd(&command[1..]).with_network("host").with_user("0");
        let request =
            files.iter().fold(request, |request, (path, contents)| request.with_copy_to(*path, contents.clone()));
        let container = request.start().expect("a container; run the tests through testcontainers/with-docker");
        let server = Self { container, port, greeting };
        server.wait_until_ready();
        server
    }

    /// Its sockets stay open, and nothing answers.
    pub fn pause(&self) {
        self.container.pause().expect("the container pauses");
    }

    pub fn unpause(&self) {
        self.container.unpause().expect("the container unpauses");
    }

    pub fn kill(&self) {
        self.container.stop_with_timeout(Some(0)).expect("the container stops");
    }

    /// After a kill. Its files are as it left them.
    pub fn restart(&self) {
        self.container.start().expect("the container starts");
        self.wait_until_ready();
    }

    /// Runs a shell command beside the server, such as one that damages its files.
    pub fn shell(&self, command: &str) {
        let command = ExecCommand::new(["/bin/sh", "-c", command]).with_cmd_ready_condition(CmdWaitFor::exit_code(0));
        self.container.exec(command).expect("the command succeeds");
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn wait_until_ready(&self) {
        let began = Instant::now();
        while self.greet().is_err() {
            if began.elapsed() > STARTUP_LIMIT || !self.container.is_running().unwrap_or(true) {
                let log =
                    [self.container.stdout_to_vec(), self.container.stderr_to_vec()].map(Result::unwrap_or_default);
                panic!("the server did not start:\n{}", String::from_utf8_lossy(&log.concat()));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn greet(&self) -> std::io::Result<()> {
        let mut socket = TcpStream::connect(self.address())?;
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.write_all(self.greeting)?;
        let mut answer = [0; 5];
        socket.read_exact(&mut answer)?;
        if &answer == b"-LOAD" { Err(std::io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }
}
