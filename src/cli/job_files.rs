//! The arguments that name a job, or several.

use std::io::Read;
use std::path::PathBuf;

use clap::Args;

use super::{output, say};
use crate::job::plan::Plan;
use crate::job::{self, Purpose};
use crate::runtime::error::{Error, ErrorKind, Result};

#[derive(Args)]
pub struct JobFile {
    /// A YAML job, or a Flink SQL script
    #[arg(value_name = "JOB", value_hint = clap::ValueHint::FilePath)]
    pub path: PathBuf,
    /// Override an option, as in --set source.topic=clicks
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    #[arg(skip = 1usize)]
    place: usize,
}

impl JobFile {
    pub fn plan(&self) -> Result<Plan> {
        self.plan_to(Purpose::Run)
    }

    pub fn plan_to(&self, purpose: Purpose) -> Result<Plan> {
        let (name, mut contents) = (self.path.display().to_string(), Vec::new());
        let read = std::fs::File::open(&self.path)
            .and_then(|file| file.take(job::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents));
        read.map_err(|error| Error::job(format!("can't read {name}: {error}")))?;
        let plan =
            job::plan(&name, &contents, &job::Overrides { arguments: &self.overrides, place: self.place }, purpose)?;
        plan.warnings.iter().filter(|_| purpose == Purpose::Run).for_each(|warning| tracing::warn!("{warning}"));
        Ok(plan)
    }
}

#[derive(Args)]
pub struct JobFiles {
    /// YAML jobs, Flink SQL scripts, or folders of them
    #[arg(value_name = "JOB", required = true, value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Override an option of every job, as in --set sink.host=replica, or of only the second, as in --set 2:sink.host=replica
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl JobFiles {
    /// Of a folder, the `.yaml`, `.yml` and `.sql` files that are right in it.
    pub fn list(&self) -> Result<Vec<JobFile>> {
        let mut paths = Vec::new();
        for path in &self.paths {
            let Ok(entries) = std::fs::read_dir(path) else {
                paths.push(path.clone());
                continue;
            };
            let is_job = |path: &PathBuf| {
                let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
                !name.starts_with('.') && [".yaml", ".yml", ".sql"].iter().any(|ending| name.ends_with(ending))
            };
            let mut found: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_job).collect();
            if found.is_empty() {
                return Err(Error::job(format!("{} holds no .yaml, .yml or .sql file", path.display())));
            }
            found.sort();
            paths.append(&mut found);
        }
        let mut jobs: Vec<_> =
            paths.into_iter().zip(1..).map(|(path, place)| JobFile { path, overrides: Vec::new(), place }).collect();
        for argument in &self.overrides {
            match argument.split_once(':').and_then(|(place, rest)| Some((place.parse::<usize>().ok()?, rest))) {
                Some((place, rest)) => {
                    let job = jobs.iter_mut().find(|job| job.place == place);
                    job.ok_or_else(|| Error::job(format!("--set {place}: there is no job at that place")))?
                        .overrides
                        .push(rest.into());
                }
                None => jobs.iter_mut().for_each(|job| job.overrides.push(argument.clone())),
            }
        }
        Ok(jobs)
    }

    /// One that fails does not keep the others from being checked.
    pub fn check_each(&self, mut check: impl FnMut(&JobFile, bool) -> Result<()>) -> Result<()> {
        let (jobs, mut failures) = (self.list()?, Vec::new());
        if let [only] = &jobs[..] {
            return check(only, true);
        }
        for job in &jobs {
            output(format_args!("== {}\n", job.path.display()))?;
            if let Err(error) = check(job, false) {
                say(format_args!("error: {error}"));
                failures.push((job.path.display().to_string(), error.kind()));
            }
            output("\n")?;
        }
        let Some((_, kind)) = failures.first() else { return Ok(()) };
        let names: Vec<_> = failures.iter().map(|(name, _)| name.as_str()).collect();
        let message = format!("{} of {} jobs failed: {}", names.len(), jobs.len(), names.join(", "));
        Err(if *kind == ErrorKind::Job { Error::job(message) } else { Error::runtime(message) })
    }
}
