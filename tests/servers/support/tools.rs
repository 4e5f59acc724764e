//! The programs that `scripts/setup` installs.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Process;
use super::process::Finished;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `program` is under `target/tools` if it has a slash, and otherwise on the path.
pub fn command(program: &str) -> Command {
    Command::new(if program.contains('/') { in_repository("target/tools").join(program) } else { program.into() })
}

#[track_caller]
pub fn run(program: &str, arguments: &[&str]) -> Finished {
    Process::spawn(command(program).args(arguments)).wait()
}
