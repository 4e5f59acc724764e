//! `pfpipe count`.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};

use super::{JobFile, output, printable, say, table};
use crate::catalog::{self, Declared, Definition};
use crate::counts::{Answer, Coverage, Question, Reader, Row, base_of};
use crate::error::{Error, Result};
use crate::hyperloglog::STANDARD_ERROR;
use crate::plan::Plan;
use crate::redis::Client;
use crate::suggest::did_you_mean;
use crate::telemetry::Metrics;
use crate::threads::tokio_runtime;

pub const MAX_KEYS: usize = 2_000_000;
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

/// The named counter of which `name` is any version.
pub fn named<'d>(definition: &'d Definition, name: &str) -> Option<&'d Declared> {
    definition
        .counters
        .iter()
        .find(|declared| declared.layout.as_ref().is_some_and(|layout| layout.base() == base_of(name)))
}

pub fn names(definition: &Definition) -> impl Iterator<Item = &str> {
    definition.counters.iter().filter_map(|declared| Some(declared.layout.as_ref()?.base()))
}

pub fn unknown(definition: &Definition, name: &str) -> Error {
    Error::job(format!("no counter is named `{name}`{}", did_you_mean(name, names(definition))))
}

pub async fn ask(reader: &Reader, definition: &Definition, name: &str, question: &Question) -> Result<Answer> {
    let declared = named(definition, name).ok_or_else(|| unknown(definition, name))?;
    let (counter, coverage) = catalog::of_named(&reader.link, definition, declared, name).await?;
    reader.counter(&counter, &coverage, question, Timestamp::now()).await
}

/// Whether the pattern can match only keys that one of `own` does.
pub fn lies_within(pattern: &str, own: &[String]) -> bool {
    own.iter().any(|own| own.strip_suffix('*').map_or(own == pattern, |stem| pattern.starts_with(stem)))
}

impl Count {
    pub fn run(self) -> Result<()> {
        let plan = self.job.plan()?;
        let (client, definition) = (client(&plan)?, Definition::of(&plan, 0));
        let names = || names(&definition);
        let is_counter = |subject: &&String| named(&definition, subject).is_some();
        let counters: Vec<&str> = match &self.subjects[..] {
            [] => names().collect(),
            given => given.iter().filter(is_counter).map(String::as_str).collect(),
        };
        let asks_of_counters =
            self.question.is_of_time() || !self.question.by.is_empty() || !self.question.conditions.is_empty();
        let patterns = match &self.subjects[..] {
            [] if asks_of_counters && !counters.is_empty() => Vec::new(),
            [] => plan.logical.key_patterns(),
            given => given.iter().filter(|subject| !is_counter(subject)).cloned().collect(),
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
                answers.push(ask(&reader, &definition, counter, &self.question).await?);
            }
            if !patterns.is_empty() {
                let coverage = match patterns.iter().all(|pattern| lies_within(pattern, &plan.logical.key_patterns())) {
                    true => catalog::of_key_counters(&reader.link, &definition).await?,
                    false => Coverage::default(),
                };
                answers.push(reader.patterns(&patterns, self.union, &coverage).await?);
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
    for Row { labels, count, .. } in &answer.rows {
        rows.push(cells(
            shown.iter().map(|column| labels[*column].as_deref().map_or("NULL".into(), printable)).collect(),
            count.to_string(),
        ));
    }
    let most = answer.rows.iter().map(|row| row.count).max().unwrap_or(0).max(1);
    let bars = [String::new()].into_iter().chain(answer.rows.iter().map(|row| {
        "█".repeat((row.count as f64 / most as f64 * BAR_CELLS).ceil() as usize)
            + if row.is_partial { " partial" } else { "" }
    }));
    let table = table::aligned(&rows, 1)
        .into_iter()
        .zip(bars)
        .filter(|_| !shown.is_empty())
        .map(|(row, bar)| format!("{row}  {bar}").trim_end().to_owned());
    let range =
        answer.range.as_ref().map(|range| format!(", {}", show_range(range.start, range.end))).unwrap_or_default();
    let title = format!(
        "{}{range}: {} unique (standard error {:.2}%){}{}",
        printable(&answer.subject),
        answer.total,
        STANDARD_ERROR * 100.0,
        answer.as_of.map(|time| format!(", as of {time:.0}")).unwrap_or_default(),
        if answer.is_complete == Some(false) { ", incomplete" } else { "" },
    );
    [title]
        .into_iter()
        .chain(table)
        .chain(answer.notes.iter().map(|note| format!("note: {}", printable(note))))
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
    let header = format!("{}count,partial\n", answer.columns.iter().map(|column| cell(column)).collect::<String>());
    let line = |Row { labels, count, is_partial, .. }: &Row| {
        format!(
            "{}{count},{is_partial}\n",
            labels.iter().map(|label| label.as_deref().map_or(",".into(), cell)).collect::<String>()
        )
    };
    [header].into_iter().chain(answer.rows.iter().map(line)).collect()
}
