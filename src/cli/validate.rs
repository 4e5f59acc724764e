//! `pfpipe validate`.

use super::{JobFile, output};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Validate {
    #[command(flatten)]
    job: JobFile,
}

impl Validate {
    pub fn run(self) -> Result<()> {
        output(self.job.plan()?)
    }
}
