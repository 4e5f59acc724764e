//! Reads and writes that can be given up. A pipe may have nothing to give, or no room, for ever.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::runtime::threads::{CANCEL_DELAY, Cancel};

pub struct Pipe {
    file: File,
    /// A plain file never makes anyone wait.
    is_plain: bool,
    cancel: Cancel,
}

impl Pipe {
    pub fn open(path: &Path, cancel: &Cancel) -> io::Result<Self> {
        // Opening a named pipe would wait for its writer.
        let nonblocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        Self::new(File::options().read(true).custom_flags(nonblocking).open(path)?, cancel)
    }

    /// Of standard input, output or error.
    pub fn standard(stream: impl AsFd, cancel: &Cancel) -> io::Result<Self> {
        Self::new(stream.as_fd().try_clone_to_owned()?.into(), cancel)
    }

    fn new(file: File, cancel: &Cancel) -> io::Result<Self> {
        Ok(Self { is_plain: file.metadata()?.is_file(), file, cancel: cancel.clone() })
    }

    fn wait_until(&self, ready: PollFlags) -> io::Result<()> {
        let patience = Timespec::try_from(CANCEL_DELAY).unwrap_or_default();
        if self.is_plain {
            return Ok(());
        }
        loop {
            self.cancel.check().map_err(io::Error::other)?;
            match poll(&mut [PollFd::new(&self.file, ready)], Some(&patience)) {
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait_until(PollFlags::IN)?;
        self.file.read(buffer)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_until(PollFlags::OUT)?;
        // A pipe that has room takes this much without waiting.
        let most = if self.is_plain { bytes.len() } else { rustix::pipe::PIPE_BUF };
        self.file.write(&bytes[..bytes.len().min(most)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
