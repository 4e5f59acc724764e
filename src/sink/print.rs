//! The `print` and `blackhole` sinks.

use std::fmt;
use std::io::{self, Write};

use super::{Connected, Flush, Role, Sink, Target};
use crate::error::{Error, Result};
use crate::expr::{Expression, Fault, Record};
use crate::format::json;
use crate::operator::{Item, Operator, Output, Rest};

/// Makes a JSON line of each record.
pub struct WriteLine {
    pub row: Expression,
    pub outlet: usize,
}

impl Operator for WriteLine {
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault> {
        let row = self.row.eval(record)?;
        out.emit(self.outlet, 0, 0, |line| json::write(row, json::Style::Plain, record.cx, line))?;
        rest.run(record, out)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Print {
    /// Starts each line.
    pub prefix: String,
    pub standard_error: bool,
}

impl fmt::Display for Print {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("print")
    }
}

impl Target for Print {
    fn role(&self) -> Role {
        Role::Display
    }

    fn open(&self, _: Connected) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Lines { config: self.clone(), text: Vec::new() }))
    }
}

struct Lines {
    config: Print,
    text: Vec<u8>,
}

impl Sink for Lines {
    fn add(&mut self, _: &Item, line: &[u8]) {
        [self.config.prefix.as_bytes(), line, b"\n"].iter().for_each(|part| self.text.extend_from_slice(part));
    }

    fn flush(&mut self) -> Flush {
        write_out(std::mem::take(&mut self.text), self.config.standard_error)
    }
}

/// On another thread, since a full pipe blocks.
pub fn write_out(text: Vec<u8>, standard_error: bool) -> Flush {
    let write = move || {
        if standard_error {
            io::stderr().write_all(&text)
        } else {
            io::stdout().write_all(&text).and_then(|()| io::stdout().flush())
        }
    };
    Box::pin(async move {
        let written = tokio::task::spawn_blocking(write).await.map_err(io::Error::other).flatten();
        written.map_err(Error::from_output)
    })
}

pub struct Blackhole;

impl fmt::Display for Blackhole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("blackhole")
    }
}

impl Target for Blackhole {
    fn role(&self) -> Role {
        Role::Display
    }

    fn open(&self, _: Connected) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Self))
    }
}

impl Sink for Blackhole {
    fn add(&mut self, _: &Item, _: &[u8]) {}

    fn flush(&mut self) -> Flush {
        Box::pin(async { Ok(()) })
    }
}
