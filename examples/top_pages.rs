//! The three pages with the most views, by the Rust API: `cargo run --example top_pages -- views.jsonl`.

use pfpipe::{Error, Job, Sink, Source};
use serde_json::Value;

fn main() -> Result<(), Error> {
    let path = std::env::args().nth(1).unwrap_or("-".into());
    let summary = Job::new("top-pages", Source::filesystem(path))
        .filter("status = 200")
        .count_by(|view: &Value| view["path"].as_str().and_then(|path| path.split('?').next()).map(String::from))
        .sort("value DESC, key")
        .limit(0, 3)
        .sink(Sink::each(|row| println!("{} {}", row["value"], row["key"])))
        .run()?;
    eprintln!("read {} views", summary.read);
    Ok(())
}
