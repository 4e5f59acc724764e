//! `pfpipe count`.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};

use super::{JobFile, output, printable, say, table};
use crate::counts::{Answer, Question, Reader};
use crate::error::{Error, Result};
use crate::hyperloglog::STANDARD_ERROR;
use crate::plan::Plan;
use crate::redis::Client;
use crate::suggest::did_you_mean;
use crate::telemetry::Metrics;
use crate::threads::tokio_runtime;

const MAX_KEYS: usize = 2_000_000;
const BAR_CELLS: f64 = 30.0;

#[derive(clap::Args)]
pub struct Count {
    #[command(flatten)]
    job: JobFile,
    /// Named counters, or Redis key patterns such as 'dau:2026-03-*'. Default: all that the job writes
    #[arg(value_name = "COUNTER or PATTERN")]
    subjects: Vec<String>,
    #[command(flatten)]
    question: Question,
    /// Count the keys that the patterns match as one
    #[arg(long)]
    union: bool,
    /// Print a JSON line for each counter
    #[arg(long)]
    json: bool,
    /// Print the rows as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn client(plan: &Plan) -> Result<Client> {
    let endpoint =
        plan.counters_redis().ok_or_else(|| Error::job("the job has no redis-hyperloglog sink, and so no counts"))?;
    Ok(Client::new(endpoint, &Metrics::new(&plan.name)))
}

impl Count {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        let counters = plan.logical.named_counters();
        let (client, names) = (client(&plan)?, || counters.iter().map(|counter| counter.name.as_str()));
        let counters: Vec<_> = counters
            .iter()
            .filter(|counter| self.subjects.is_empty() || self.subjects.contains(&counter.name))
            .collect();
        let asks_of_counters =
            self.question.is_of_time() || !self.question.by.is_empty() || !self.question.conditions.is_empty();
        let patterns = match &self.subjects[..] {
            [] if asks_of_counters && !counters.is_empty() => Vec::new(),
            [] => plan.logical.key_patterns(),
            given => given.iter().filter(|subject| !names().any(|name| name == *subject)).cloned().collect(),
        };
        let is_misspelt = |pattern: &&String| {
            asks_of_counters
                || !pattern.contains(['*', '?', '[', ':'])
                    && names().any(|name| crate::suggest::distance(name, pattern).is_some())
        };
        if let Some(pattern) = patterns.iter().find(is_misspelt) {
            let hint = did_you_mean(pattern, names());
            let why = if asks_of_counters { ", and only those have a range or a `by`" } else { "" };
            return Err(Error::job(format!("`{pattern}` is not a named counter{why}{hint}")));
        }
        if self.union && counters.len() + usize::from(!patterns.is_empty()) > 1 {
            return Err(Error::job(
                "--union joins key patterns, such as 'visitors:*'; a named counter has its own total",
            ));
        }
        let answers = tokio_runtime()?.block_on(async {
            let (reader, mut answers) = (Reader { link: client.open().await?, max_keys: MAX_KEYS }, Vec::new());
            for counter in counters {
                answers.push(reader.counter(counter, &self.question, Timestamp::now()).await?);
            }
            if !patterns.is_empty() {
                answers.push(reader.patterns(&patterns, self.union).await?);
            }
            Ok::<_, Error>(answers)
        })?;
        if self.csv {
            answers.iter().flat_map(|answer| &answer.notes).for_each(|note| say(format_args!("note: {note}")));
        }
        let shown = answers.iter().map(|answer| match self {
            Self { json: true, .. } => format!("{}\n", answer.to_json()),
            Self { csv: true, .. } => csv(answer),
            _ => with_bars(answer),
        });
        output(shown.collect::<Vec<_>>().join(if self.json { "" } else { "\n" }))
    }
}

fn with_bars(answer: &Answer) -> String {
    let shown: Vec<_> =
        (0..answer.columns.len()).filter(|column| *column != 1 || answer.columns[1] != "start").collect();
    let cells = |labels: Vec<String>, count: String| labels.into_iter().chain([count]).collect::<Vec<_>>();
    let mut rows =
        vec![cells(shown.iter().map(|column| printable(&answer.columns[*column])).collect(), "count".into())];
    for (labels, count) in &answer.rows {
        rows.push(cells(
            shown.iter().map(|column| labels[*column].as_deref().map_or("NULL".into(), printable)).collect(),
            count.to_string(),
        ));
    }
    let most = answer.rows.iter().map(|(_, count)| *count).max().unwrap_or(0).max(1);
    let bars = [String::new()].into_iter().chain(
        answer.rows.iter().map(|(_, count)| "█".repeat((*count as f64 / most as f64 * BAR_CELLS).ceil() as usize)),
    );
    let table = table::aligned(&rows, 1)
        .into_iter()
        .zip(bars)
        .filter(|_| !shown.is_empty())
        .map(|(row, bar)| format!("{row}  {bar}").trim_end().to_owned());
    let range =
        answer.range.as_ref().map(|range| format!(", {}", show_range(range.start, range.end))).unwrap_or_default();
    let title = format!(
        "{}{range}: {} unique (standard error {:.2}%)",
        printable(&answer.subject),
        answer.total,
        STANDARD_ERROR * 100.0
    );
    [title]
        .into_iter()
        .chain(table)
        .chain(answer.notes.iter().map(|note| format!("note: {note}")))
        .map(|line| line + "\n")
        .collect()
}

fn show_range(start: DateTime, end: DateTime) -> String {
    match end.date().yesterday() {
        Ok(last) if start.time() == Time::midnight() && end.time() == Time::midnight() => {
            format!("{} through {last}", start.date())
        }
        _ => format!("{} until {}", start.strftime("%F %R"), end.strftime("%F %R")),
    }
}

fn csv(answer: &Answer) -> String {
    let cell = |text: &str| {
        // A spreadsheet would run it as a formula.
        let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
        let text = if is_formula { format!("'{text}") } else { text.into() };
        if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
            format!("\"{}\",", text.replace('"', "\"\""))
        } else {
            text + ","
        }
    };
    let header = format!("{}count\n", answer.columns.iter().map(|column| cell(column)).collect::<String>());
    let line = |(labels, count): &(Vec<Option<String>>, u64)| {
        format!("{}{count}\n", labels.iter().map(|label| label.as_deref().map_or(",".into(), cell)).collect::<String>())
    };
    [header].into_iter().chain(answer.rows.iter().map(line)).collect()
}
