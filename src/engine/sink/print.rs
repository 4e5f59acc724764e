//! The sinks that show rows and keep nothing: `print`, `blackhole`, and a function of the Rust API.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use super::{Flush, Flushed, Sink};
use crate::engine::batch::{Lines, Parts};
use crate::runtime::error::Error;
use crate::runtime::pipes::Pipe;
use crate::runtime::threads::Cancel;

/// It is given each row as JSON.
pub type EachRow = Arc<dyn Fn(&[u8]) + Send + Sync>;

#[derive(Clone)]
pub enum Display {
    Print { prefix: String, standard_error: bool },
    Blackhole,
    Function(EachRow),
}

impl fmt::Display for Display {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Print { .. } => "print",
            Self::Blackhole => "blackhole",
            Self::Function(_) => "a function",
        })
    }
}

pub struct Printer {
    display: Display,
    text: Vec<u8>,
    cancel: Cancel,
}

impl Printer {
    pub fn new(display: &Display, cancel: &Cancel) -> Self {
        Self { display: display.clone(), text: Vec::new(), cancel: cancel.clone() }
    }
}

impl Sink for Printer {
    type Batch = Lines;

    fn add(&mut self, lines: &Lines, part: usize) -> usize {
        let (_, line) = lines.get(part);
        match &self.display {
            Display::Print { prefix, .. } => {
                self.text.extend_from_slice(prefix.as_bytes());
                self.text.extend_from_slice(line);
                self.text.push(b'\n');
            }
            Display::Blackhole => {}
            Display::Function(each) => each(line),
        }
        lines.size(part).bytes
    }

    /// On another thread, since a full pipe blocks.
    fn flush(&mut self) -> Flush {
        let Display::Print { standard_error, .. } = self.display else {
            return Box::pin(async { Ok(Flushed::default()) });
        };
        let (text, cancel) = (std::mem::take(&mut self.text), self.cancel.clone());
        let write = move || match standard_error {
            true => Pipe::standard(io::stderr(), &cancel)?.write_all(&text),
            false => Pipe::standard(io::stdout(), &cancel)?.write_all(&text),
        };
        Box::pin(async move {
            let written = tokio::task::spawn_blocking(write).await.map_err(io::Error::other).flatten();
            written.map(|()| Flushed::default()).map_err(Error::from_output)
        })
    }
}
