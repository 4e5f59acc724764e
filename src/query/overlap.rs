//! How many people two counters have in common, and how many only one of them has.

use std::ops::Range;

use jiff::civil::DateTime;

use super::answer::{Answer, Kind, Row};
use super::question::Filter;
use super::range::Times;
use super::reader::{AskedCounter, CountReader};
use super::venn::{Part, Venn};
use super::{Scope, question};
use crate::runtime::error::Result;
use crate::store::layout::NamedCounter;

impl CountReader<'_> {
    pub async fn overlap(&self, sources: [&AskedCounter; 2], scope: &Scope) -> Result<Answer> {
        scope.check_for("overlap", false)?;
        let [first, second] = sources.map(|source| source.selector.show(&source.counter));
        let mut answer = Answer::begin(format!("{first} and {second}"));
        if let Some(AskedCounter { counter, .. }) = sources.into_iter().find(|source| source.counter.every.is_empty())
            && sources.iter().any(|source| !source.counter.every.is_empty())
            && scope.is_of_time()
        {
            return Err(question::mistake(counter, "it counts for all time, so the overlap can have no range"));
        }
        // Both must be of the same times, so the counter with the longer buckets says where `last` and `snap` end.
        let coarser = sources.into_iter().max_by_key(|source| source.counter.every.first()).unwrap_or(sources[0]);
        let mut times = Times::read(&coarser.counter, scope, self.now)?;
        if let Some(times) = times.as_mut().filter(|times| times.is_open()) {
            times.stretches = Some(self.shared_stretches(sources, &coarser.counter, times).await?);
        }
        if sources.iter().any(|source| source.counter.every.is_empty()) && coarser.counter.ttl.has_any() {
            answer.lacks("one of the two counts for all time, and the other's keys expire");
        }
        let (mut tallies, mut ranges, mut blank) = (Vec::new(), Vec::new(), Row::default());
        for source in sources {
            let filter = Filter::new(&source.counter, &source.selector, scope)?;
            let times = times.as_ref().filter(|_| !source.counter.every.is_empty());
            let located = self.locate(source, &filter, times, &mut answer).await?;
            if located.keys.is_empty() {
                answer.note(format!("no key matches {}", source.selector.show(&source.counter)));
            }
            let besides = tallies.iter().map(super::tally::Tally::bytes).sum();
            let (tally, is_partial) = self.tallies(source, &located, besides, &mut answer).await?.remove(0);
            let row = &located.plan.frames[0].row;
            blank.times = [blank.times, row.times.clone()].into_iter().flatten().reduce(span);
            (blank.is_partial, blank.is_open) = (blank.is_partial || is_partial, blank.is_open || row.is_open);
            tallies.push(tally);
            ranges.extend(answer.range.take());
        }
        answer.range = ranges.into_iter().reduce(span);
        answer.is_exact = sources.iter().all(|source| source.counter.is_exact);
        answer.columns.push("part".into());
        let (mut second, mut first) = (tallies.remove(1), tallies.remove(0));
        let venn = Venn::of(&mut first, &mut second);
        let parts = [("both", Part::Both), ("only_first", Part::OnlyFirst), ("only_second", Part::OnlySecond)];
        let row = |(name, part): (&str, Part)| venn.row(part, Row { labels: vec![Some(name.into())], ..blank.clone() });
        answer.set_estimates(Kind::Overlap, parts.map(row).into());
        answer.total = match answer.is_exact {
            true => answer.rows.iter().map(|row| row.count).sum(),
            false => {
                first.absorb(second);
                first.count()
            }
        };
        Ok(answer)
    }

    /// Where either has buckets, in whole buckets of the `coarser`.
    async fn shared_stretches(
        &self,
        sources: [&AskedCounter; 2],
        coarser: &NamedCounter,
        times: &Times,
    ) -> Result<Vec<Range<DateTime>>> {
        let (finest, mut stored) = (coarser.every[0], Vec::new());
        for source in sources {
            let own = self.search(source, &Filter::all(&source.counter)).stored().await?.into_iter().flatten();
            stored.extend(own.map(|(period, start)| {
                Some(if period < finest { (finest, finest.start(start)) } else { (period, start) })
            }));
        }
        Ok(times.stretches(coarser, &stored, self.now))
    }
}

fn span<T: Ord>(one: Range<T>, other: Range<T>) -> Range<T> {
    one.start.min(other.start)..one.end.max(other.end)
}
