//! From a job's description, in YAML, SQL or Rust, to its plan, and from the plan to what the engine runs.

pub mod builder;
pub mod closure;
pub mod connectors;
mod editor_schema;
mod expression;
#[cfg(test)]
mod fuzz;
mod interpolate;
pub mod options;
pub mod plan;
mod planner;
#[cfg(test)]
mod reference;
mod run;
mod scope;
mod settings;
mod sql;
pub mod text;
mod yaml;

pub use editor_schema::editor_schema;
use interpolate::prefer_prefixed;
use options::Options;
pub use run::{Part, Run};
pub use yaml::plan_tree;

use crate::engine::OnError;
use crate::job::plan::Plan;
use crate::runtime::error::{Error, Result};

pub const MAX_FILE_BYTES: usize = 1 << 20;
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// The plan's source is a stand-in.
    ReadCounts,
}

impl Purpose {
    /// Leaves out what this purpose has no need of, and so the variables in it.
    fn narrow(self, job: &mut Options, source: &mut Options) -> Result<()> {
        if self == Self::ReadCounts {
            job.retain(|key| !["on-error", "http."].iter().any(|start| key.starts_with(start)));
            if job.text("window.late")?.is_some() {
                *job = job.clone().with(job.location("window.late"), [("window.late", "drop")])?;
            }
            *source = connectors::unread::stand_in(source)?;
        }
        Ok(())
    }
}

/// What lies over a job's file.
#[derive(Default)]
pub struct Overrides<'o> {
    /// Of `--set`.
    pub arguments: &'o [String],
    /// Its place among the jobs of one command, from 1. `PFPIPE_JOB2_TOPIC` is `TOPIC` for the second alone.
    pub place: usize,
}

pub fn plan(file_name: &str, contents: &[u8], overrides: &Overrides<'_>, purpose: Purpose) -> Result<Plan> {
    if contents.len() > MAX_FILE_BYTES {
        return Err(Error::job(format!("{file_name}: a job file may have at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(contents);
    if malformed {
        return Err(Error::job(format!("{file_name}: not UTF-8 text; save it as UTF-8")));
    }
    let own_prefix = format!("PFPIPE_JOB{}_", overrides.place);
    let text = prefer_prefixed(&text.replace("\r\n", "\n").replace('\r', "\n"), &own_prefix);
    let arguments: Vec<_> = overrides.arguments.iter().map(|argument| prefer_prefixed(argument, &own_prefix)).collect();
    let overrides = &options::overrides(&arguments, &own_prefix)?;
    if file_name.to_lowercase().ends_with(".sql") {
        return sql::plan(file_name, &text, overrides, purpose);
    }
    let text: String = text.split_inclusive('\n').map(with_plain_spaces).collect();
    yaml::plan(file_name, &text, overrides, purpose).map_err(|error| {
        match text.lines().position(|line| line.contains(NO_BREAK_SPACES)) {
            Some(line) => Error::job(format!("{error}\n  line {} has a no-break space; type a plain one", line + 1)),
            None => error,
        }
    })
}

/// A job that is copied from a web page or a chat has no-break spaces. After a quote, one may be meant.
fn with_plain_spaces(line: &str) -> String {
    let (bare, rest) = line.split_at(line.find(['\'', '"', '`']).unwrap_or(line.len()));
    bare.replace(NO_BREAK_SPACES, " ") + rest
}
