//! From a job's description to its plan. Nothing here touches a server.

mod connectors;
mod expression;
mod interpolate;
mod options;
mod plan;
mod planner;
mod scope;
mod settings;
mod text;
mod units;
mod yaml;

pub use plan::{OnError, Plan};
pub use units::parse_duration;

use crate::error::{Error, Result};

pub const MAX_FILE_BYTES: usize = 1 << 20;

/// `overrides` are the `key=value` arguments of `--set`.
pub fn plan(file_name: &str, contents: &[u8], overrides: &[String]) -> Result<Plan> {
    if contents.len() > MAX_FILE_BYTES {
        return Err(Error::job(format!("{file_name}: a job file may have at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(contents);
    if malformed {
        return Err(Error::job(format!("{file_name}: not UTF-8 text; save it as UTF-8")));
    }
    yaml::plan(file_name, &text.replace("\r\n", "\n").replace('\r', "\n"), overrides)
}
