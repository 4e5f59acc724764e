//! The tables of `docs/options.md`, made from the structs of the options, and the tests that keep the reference pages
//! equal to the code. `UPDATE_DOCS=1 cargo test --lib` rewrites the pages.

use super::connectors::formats::FormatOptions;
use super::connectors::redis::RedisOptions;
use super::connectors::registry::{RegistryOptions, RegistryProperties};
use super::connectors::{DeadLetterOptions, SINKS, SOURCES};
use super::options::{Group, Kind, Spec};
use super::settings;
use super::yaml::Sections;
use super::yaml::counters::{CounterOptions, ExportOptions};
use super::yaml::examples::TestOptions;

type Section = (String, Vec<Spec>);

fn reference() -> String {
    let mut sections = vec![("The job".into(), [settings::specs(), Sections::specs()].concat())];
    sections.extend(SOURCES.iter().map(|(name, (_, specs))| (format!("`source`: {name}"), specs())));
    sections.extend(SINKS.iter().map(|(name, (_, specs))| (format!("`sink`: {name}"), specs())));
    let shared = [
        ("Each of `sink.counters`", CounterOptions::specs()),
        ("Each of a counter's `export`", ExportOptions::specs()),
        ("Each of `tests`", TestOptions::specs()),
        ("Dead letters", DeadLetterOptions::specs()),
        ("Redis", RedisOptions::specs()),
        ("Formats", FormatOptions::specs()),
        ("A Schema Registry", RegistryOptions::specs()),
        ("A Schema Registry's `properties`", RegistryProperties::specs()),
    ];
    let shared = shared.map(|(title, specs)| (title.to_owned(), specs));
    let table = |(title, specs): &Section| {
        format!("\n## {title}\n\n| option | default | meaning |\n|---|---|---|\n{}", rows(specs, &shared))
    };
    sections.iter().chain(&shared).map(table).collect()
}

/// A group that has a section of its own is a link to it.
fn rows(specs: &[Spec], shared: &[Section]) -> String {
    let names = |specs: &[Spec]| specs.iter().map(|spec| spec.name.clone()).collect::<Vec<_>>();
    let mut text = String::new();
    for spec @ Spec { name, kind, about, default } in specs {
        let default = default.map(|default| format!("`{default}`")).unwrap_or_default();
        text += &match kind {
            Kind::Group(members) => match shared.iter().find(|(_, specs)| names(specs) == names(&members())) {
                Some((title, _)) => {
                    let start = if name.is_empty() { String::new() } else { format!("`{name}.*`") };
                    format!("| {start} | | Those under [{title}](#{}). |\n", title.to_lowercase().replace(' ', "-"))
                }
                None => rows(&spec.members().unwrap_or_default(), shared),
            },
            Kind::Choice(choices) => format!("| `{name}` | {default} | {about} One of `{}`. |\n", choices.join("`, `")),
            Kind::Prefix if name != "ttl" => format!("| `{name}.*` | | {about} |\n"),
            _ => format!("| `{name}` | {default} | {about} |\n"),
        };
    }
    text
}

/// What precedes the page's first section is written by hand.
fn check(path: &str, sections: &str) {
    let page = std::fs::read_to_string(path).unwrap();
    let due = format!("{}{sections}", page.split("\n## ").next().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, due).unwrap();
    }
    assert!(page == due, "{path} is out of date; run: UPDATE_DOCS=1 cargo test --lib");
}

#[test]
fn the_functions_page_is_current() {
    check("docs/functions.md", &crate::record::expr::functions::reference());
}

#[test]
fn the_options_page_is_current() {
    check("docs/options.md", &reference());
}
