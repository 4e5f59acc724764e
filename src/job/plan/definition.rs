//! Describes a plan's counters for the catalog.

use super::Plan;
use super::logical::Key;
use super::selection::Selection;
use crate::runtime::hash::hash;
use crate::store::catalog::{Declared, Definition, Meaning, StoredExpression};
use crate::store::layout::NamedCounter;

impl Plan {
    /// The counters that go to one sink.
    pub fn definition(&self, sink: usize) -> Definition {
        let job = self.source.group().unwrap_or(&self.name).to_owned();
        let mut counters: Vec<Declared> = Vec::new();
        for selection in self.logical.selections().into_iter().filter(|selection| selection.counter.sink == sink) {
            let Selection { counter, digest: selection, conditions } = selection;
            let mut meaning = Meaning {
                elements: vec![StoredExpression::of(&counter.element.form)],
                is_exact: counter.is_exact,
                ..Meaning::default()
            };
            let (id, label, layout) = match &counter.key {
                Key::Computed(key) => {
                    (format!("key:{:016x}:{job}", key.form.digest()), format!("the key {}", key.form), None)
                }
                Key::Named { layout, by, .. } => {
                    meaning.by = by.iter().map(|part| StoredExpression::of(&part.form)).collect();
                    meaning.by_names.clone_from(&layout.by);
                    meaning.zone = (!layout.every.is_empty()).then(|| zone_name(&layout.zone));
                    let layout = NamedCounter { ttl: counter.ttl, ..(**layout).clone() };
                    (layout.name.clone(), format!("the counter {}", layout.name), Some(layout))
                }
            };
            let was = counter.was.iter().map(StoredExpression::of).collect();
            let declared =
                Declared { id, label, layout, meaning, was, is_shared: counter.is_shared, selection, conditions };
            match counters.iter_mut().find(|other| other.id == declared.id) {
                Some(same_key) => {
                    same_key.meaning.elements.extend(declared.meaning.elements);
                    same_key.was.extend(declared.was);
                    same_key.conditions.extend(declared.conditions);
                    same_key.selection = same_key.selection.wrapping_add(selection);
                }
                None => counters.push(declared),
            }
        }
        Definition {
            job,
            digest: self.logical.digest(),
            input: hash(self.source.to_string().as_bytes()) as u32,
            sink,
            counters,
        }
    }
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
        let definition = crate::job::plan("job.yaml", job.as_bytes(), &Default::default(), crate::job::Purpose::Run)
            .unwrap()
            .definition(0);
        let [named, keyed] = &definition.counters[..] else { panic!("two counters") };
        let elements = serde_json::to_string(&named.meaning.elements).unwrap();
        assert_eq!(
            format!("{elements} {} {:?} {}", keyed.id, definition.feeds(), definition.digest),
            r#"[{"digest":12889734548353591304,"text":"LOWER(user.id)"}] key:60d74c5ddcbdfafd:site [1654358004, 3350767565] 3359251583"#
        );
    }

    /// Each line is an expression, and the digests that 0.2.0 stores for a job with that key: the key's, and the job's.
    #[test]
    fn every_spelling_has_the_digest_that_0_2_0_gave_it() {
        for line in include_str!("../../../tests/fixtures/digests-0.2.0.tsv").lines() {
            let (key, stored) = line.split_once('\t').unwrap();
            let job = serde_json::json!({
                "name": "site",
                "source": {"connector": "kafka", "topic": "t", "properties.bootstrap.servers": "localhost:9092"},
                "sink": {"connector": "redis-hyperloglog", "host": "localhost", "counters": [
                    {"key": key, "element": "e"},
                    {"name": "n", "element": "e", "by": ["x", "y"], "rollups": [[], ["x"]], "every": ["minute", "week", "year"]},
                ]},
            });
            let plan =
                crate::job::plan("job.yaml", job.to_string().as_bytes(), &Default::default(), crate::job::Purpose::Run);
            let definition = plan.unwrap().definition(0);
            assert_eq!(format!("{} {}", definition.counters[0].id, definition.digest), stored, "{key}");
        }
    }
}
