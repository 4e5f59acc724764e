//! `pfpipe status`.

use super::{JobFile, output, printable, table};
use crate::error::{Error, Result};
use crate::source::{Partition, Status as Row};
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    job: JobFile,
    /// Print a JSON line for each partition or stream
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        if !plan.source.is_log() {
            return Err(Error::job("this source keeps no position; only Kafka and Redis streams do"));
        }
        let rows = plan.source.status(&Metrics::new(&plan.name))?;
        rows.iter().filter(|row| !row.exists).for_each(|row| tracing::warn!("the {} does not exist", row.partition));
        let number = |row: &Row| matches!(row.partition, Partition::Kafka { .. }).then(|| row.partition.number());
        let position = |row: &Row| row.position.map(|position| row.partition.show(position));
        if self.json {
            let line = |row: &Row| serde_json::json!({"source": row.partition.name(), "partition": number(row), "position": position(row), "end": row.partition.show(row.end), "lag": row.lag});
            return output(rows.iter().map(|row| format!("{}\n", line(row))).collect::<String>());
        }
        let cells = |row: &Row| {
            let [number, position] =
                [number(row).map(|number| number.to_string()), position(row)].map(|cell| cell.unwrap_or("-".into()));
            vec![printable(row.partition.name()), number, position, row.partition.show(row.end), row.lag.to_string()]
        };
        let header = ["source", "partition", "position", "end", "lag"].map(String::from).to_vec();
        let lines = table::aligned(&[header].into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>(), 4);
        output(format_args!("{}\ntotal lag: {}\n", lines.join("\n"), rows.iter().map(|row| row.lag).sum::<u64>()))
    }
}
