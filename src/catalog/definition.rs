//! A job's counters as the catalog sees them.

use super::meaning::{Meaning, Term};
use crate::counts::{NamedCounter, Series, base_of};
use crate::plan::Plan;
use crate::plan::logical::Key;
use crate::runtime::hash::hash;

/// The counters that go to one sink.
#[derive(Clone)]
pub struct Definition {
    /// Its group.
    pub job: String,
    pub digest: u32,
    pub input: u32,
    pub sink: usize,
    pub counters: Vec<Declared>,
}

#[derive(Clone)]
pub struct Declared {
    /// What a named counter's keys start with. Any other is known by its job and its key expression.
    pub id: String,
    /// For messages.
    pub label: String,
    pub layout: Option<NamedCounter>,
    pub meaning: Meaning,
    pub was: Vec<Term>,
    pub is_shared: bool,
    /// A digest of all that decides which records count, and in which bucket.
    pub selection: u32,
}

impl Definition {
    pub fn of(plan: &Plan, sink: usize) -> Self {
        let job = plan.source.group().unwrap_or(&plan.name).to_owned();
        let mut counters: Vec<Declared> = Vec::new();
        for (counter, selection) in plan.logical.selections().into_iter().filter(|(counter, _)| counter.sink == sink) {
            let mut meaning = Meaning {
                elements: vec![Term::of(&counter.element.form)],
                is_exact: counter.is_exact,
                ..Meaning::default()
            };
            let (id, label, layout) = match &counter.key {
                Key::Computed(key) => {
                    (format!("key:{:016x}:{job}", key.form.digest()), format!("the key {}", key.form), None)
                }
                Key::Named { layout, by, .. } => {
                    meaning.by = by.iter().map(|part| Term::of(&part.form)).collect();
                    meaning.by_names.clone_from(&layout.by);
                    meaning.zone = (!layout.every.is_empty()).then(|| zone_name(&layout.zone));
                    let layout = NamedCounter { ttl: counter.ttl, ..(**layout).clone() };
                    (layout.name.clone(), format!("the counter {}", layout.name), Some(layout))
                }
            };
            let was = counter.was.iter().map(Term::of).collect();
            let declared = Declared { id, label, layout, meaning, was, is_shared: counter.is_shared, selection };
            match counters.iter_mut().find(|other| other.id == declared.id) {
                Some(same_key) => {
                    same_key.meaning.elements.extend(declared.meaning.elements);
                    same_key.was.extend(declared.was);
                    same_key.selection = same_key.selection.wrapping_add(selection);
                }
                None => counters.push(declared),
            }
        }
        Self {
            job,
            digest: plan.logical.digest(),
            input: hash(plan.source.to_string().as_bytes()) as u32,
            sink,
            counters,
        }
    }

    pub fn feeds(&self) -> Vec<u32> {
        self.counters.iter().flat_map(Declared::feeds).collect()
    }
}

impl Declared {
    /// With its version, or without.
    pub fn is_called(&self, name: &str) -> bool {
        self.layout
            .as_ref()
            .is_some_and(|layout| layout.clone().at_version(name).name == self.id && layout.base() == base_of(name))
    }

    pub fn series(&self) -> Vec<Series> {
        self.layout.as_ref().map_or(vec![Series::ALL_TIME], NamedCounter::series)
    }

    pub fn feeds(&self) -> Vec<u32> {
        self.series().into_iter().map(|series| feed(&self.id, series, self.selection)).collect()
    }
}

/// A feed is one series of one counter, under one selection of records. It is what has, or lacks, a stretch of the source.
pub fn feed(counter: &str, series: Series, selection: u32) -> u32 {
    hash(format!("{counter} {} {selection}", series.name()).as_bytes()) as u32
}

fn zone_name(zone: &jiff::tz::TimeZone) -> String {
    match (zone.to_fixed_offset(), zone.iana_name()) {
        (Ok(offset), _) if offset.is_zero() => "UTC".into(),
        (_, Some("Etc/UTC" | "GMT" | "Etc/GMT")) => "UTC".into(),
        (_, Some(name)) => name.into(),
        (offset, None) => offset.map(|offset| offset.to_string()).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Redis has these digests, so a change in how any of them is made needs a migration.
    #[test]
    fn the_digests_of_format_1_stay_as_they_are() {
        let job = "name: site
source: {connector: kafka, topic: t, properties.bootstrap.servers: 'localhost:9092'}
pipeline: [filter: status = 200]
sink:
  connector: redis-hyperloglog
  host: localhost
  counters: [{name: visitors, element: LOWER(user.id), time: ts, every: day}, {key: \"CONCAT('k', a)\", element: b}]";
        let definition = Definition::of(
            &crate::job::plan("job.yaml", job.as_bytes(), &Default::default(), crate::job::Purpose::Run).unwrap(),
            0,
        );
        let [named, keyed] = &definition.counters[..] else { panic!("two counters") };
        let elements = serde_json::to_string(&named.meaning.elements).unwrap();
        assert_eq!(
            format!("{elements} {} {:?} {}", keyed.id, definition.feeds(), definition.digest),
            r#"[{"digest":12889734548353591304,"text":"LOWER(user.id)"}] key:60d74c5ddcbdfafd:site [1654358004, 3350767565] 3359251583"#
        );
    }
}
