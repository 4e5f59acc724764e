//! `pfpipe serve`.

use super::JobFiles;
use super::signals::stop_on_signal;
use crate::job::Purpose;
use crate::runtime::error::{Error, Result};
use crate::runtime::http;
use crate::runtime::threads::tokio_runtime;
use crate::serve::{self, ServedJob};

#[derive(clap::Args)]
#[command(
    after_help = "On any address but loopback, set PFPIPE_TOKEN. Clients send it as `Authorization: Bearer TOKEN`."
)]
pub struct Serve {
    #[command(flatten)]
    files: JobFiles,
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080", value_parser = http::parse_address)]
    listen: String,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let mut jobs: Vec<ServedJob> = Vec::new();
        for file in self.files.list()? {
            let plan = file.plan_to(Purpose::ReadCounts)?;
            if jobs.iter().any(|other| other.name == plan.name) {
                let path = file.path.display();
                return Err(Error::job(format!("{path}: another of the jobs is named `{}` too", plan.name)));
            }
            jobs.push(ServedJob::of(&plan).map_err(|error| error.within(file.path.display()))?);
        }
        let (stop, _signals) = stop_on_signal()?;
        let _server = serve::start(&self.listen, jobs)?;
        tokio_runtime()?.block_on(stop.requested());
        Ok(())
    }
}
