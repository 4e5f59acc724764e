//! What every question of a named counter begins with: its plan, and its keys.

use std::sync::Arc;

use jiff::Timestamp;

use super::answer::Answer;
use super::fetch::{Fetcher, Holding, KeyState, ask_each};
use super::find::{Found, Key, Search};
use super::plan::{KeyPlan, KeyPlanner};
use super::question::Filter;
use super::range::Times;
use super::tally::Tally;
use super::{Allowance, Selector};
use crate::clients::redis::{Link, reply};
use crate::coverage::{Coverage, LOST_KEYS};
use crate::runtime::error::Result;
use crate::store::index::Index;
use crate::store::layout::NamedCounter;

pub struct CountReader<'a> {
    pub link: Arc<Link>,
    pub allowance: &'a Allowance,
    pub now: Timestamp,
}

/// A counter as Redis has it, and the part of it that is asked about.
pub struct AskedCounter {
    pub counter: NamedCounter,
    pub coverage: Coverage,
    pub selector: Selector,
}

pub struct Located {
    pub plan: KeyPlan,
    /// Each with the place of its segment, in the order of those.
    pub keys: Vec<(usize, Key)>,
    /// See [`Found::is_listed`].
    pub is_listed: bool,
}

impl AskedCounter {
    pub(super) fn holding(&self) -> Holding {
        if self.counter.is_exact { Holding::Sets } else { Holding::Sketches }
    }
}

impl CountReader<'_> {
    pub(super) fn search<'s>(&'s self, source: &'s AskedCounter, filter: &'s Filter) -> Search<'s> {
        let AskedCounter { counter, coverage, .. } = source;
        Search { link: &self.link, counter, coverage, filter, allowance: self.allowance }
    }

    /// Also gives the answer its range, and notes what the buckets are known to lack.
    pub(super) async fn locate(
        &self,
        source: &AskedCounter,
        filter: &Filter,
        times: Option<&Times>,
        answer: &mut Answer,
    ) -> Result<Located> {
        let AskedCounter { counter, coverage, .. } = source;
        answer.rests_on(coverage);
        answer.time_zone = counter.zone.iana_name().map(String::from);
        let best = filter.best_rollup();
        let mut rollups: Vec<_> = counter.all_rollups().filter(|rollup| rollup.includes(best)).collect();
        rollups.sort_by_key(|rollup| std::cmp::Reverse(rollup.left_out()));
        if rollups[0] != best {
            let rollup = best.show(&counter.by);
            self.allowance
                .advise(format!("ask for less, or give {} the roll-up {rollup} in `rollups`", counter.base()));
        }
        let (planner, search) = (KeyPlanner { counter, coverage, rollups, now: self.now }, self.search(source, filter));
        let mut plan = match times {
            Some(times @ Times { stretches: Some(stretches), .. }) => planner.of_times(times, stretches, answer)?,
            Some(times) => {
                let stored = if times.is_open() { search.stored().await? } else { Vec::new() };
                planner.of_times(times, &times.stretches(counter, &stored, self.now), answer)?
            }
            None => planner.all_time(),
        };
        let mut found = search.find(&plan.wanted()).await?;
        planner.note_lacks(&mut plan, &found, answer);
        let mut keys = Vec::new();
        for (place, segment) in plan.segments.iter().enumerate() {
            let own = segment.buckets.iter().filter_map(|(bucket, _)| found.keys.remove(bucket)).flatten();
            keys.extend(own.map(|key| (place, key)));
        }
        Ok(Located { plan, keys, is_listed: found.is_listed })
    }

    /// True, with a note, where a key that was read lacks what its job wrote.
    pub(super) async fn is_lost(
        &self,
        source: &AskedCounter,
        (key, held, is_listed): (&[u8], KeyState, bool),
        answer: &mut Answer,
    ) -> Result<bool> {
        let kind = if source.counter.is_exact { "sets" } else { "HyperLogLogs" };
        match held {
            KeyState::Nothing if is_listed && !Index::of(&source.counter).was_emptied(&self.link, key).await? => {
                answer.lacks(LOST_KEYS);
            }
            KeyState::SomethingElse => answer.lacks(&format!("some of its keys are not {kind}, and are left out")),
            KeyState::Counted | KeyState::Nothing => return Ok(false),
        }
        Ok(true)
    }

    /// The union of each of the plan's rows, which must have no segment in common, and whether it lacks anything.
    /// `besides` is the memory of the caller's other tallies.
    pub(super) async fn tallies(
        &self,
        source: &AskedCounter,
        located: &Located,
        mut besides: usize,
        answer: &mut Answer,
    ) -> Result<Vec<(Tally, bool)>> {
        let keys: Vec<_> = located.keys.iter().map(|(_, key)| &key[..]).collect();
        let mut fetcher = Fetcher::new(&self.link, source.holding(), &keys, self.allowance);
        let (mut rest, mut tallies) = (located.keys.iter().peekable(), Vec::new());
        for frame in &located.plan.frames {
            let mut tally = Tally::default();
            let segments = &located.plan.segments[frame.segments.clone()];
            let mut is_partial = frame.row.is_partial || segments.iter().any(|segment| segment.is_partial);
            while let Some((_, key)) = rest.next_if(|(segment, _)| *segment < frame.segments.end) {
                let held = fetcher.add_next(&mut tally, besides).await?;
                is_partial |= self.is_lost(source, (key, held, located.is_listed), answer).await?;
            }
            besides += tally.bytes();
            self.allowance.need_scratch(besides)?;
            tallies.push((tally, is_partial));
        }
        Ok(tallies)
    }

    /// All that any of its keys lacks, how many it has, and their size: bytes of sketches, or members of sets.
    pub async fn survey(&self, source: &AskedCounter) -> Result<(Answer, usize, u64)> {
        let filter = Filter::all(&source.counter);
        let search = self.search(source, &filter);
        let wanted = search.stored().await?.into_iter().map(|bucket| (bucket, None)).collect();
        let Found { keys, is_listed, unlisted } = search.find(&wanted).await?;
        let mut answer = Answer { is_exact: source.counter.is_exact, ..Answer::begin(source.counter.name.clone()) };
        answer.rests_on(&source.coverage);
        source.coverage.lacks.iter().for_each(|lack| answer.lacks(&lack.why));
        unlisted.iter().for_each(|_| answer.lacks(LOST_KEYS));
        let (mut count, mut size) = (0, 0);
        for keys in keys.values().flatten().map(|key| &key[..]).collect::<Vec<_>>().chunks(256) {
            for (key, (held, own)) in keys.iter().zip(self.sizes(source, keys).await?) {
                self.is_lost(source, (key, held, is_listed), &mut answer).await?;
                (count, size) = (count + usize::from(held == KeyState::Counted), size + own);
            }
        }
        Ok((answer, count, size))
    }

    pub(super) async fn sizes(&self, source: &AskedCounter, keys: &[&[u8]]) -> Result<Vec<(KeyState, u64)>> {
        let command = if source.counter.is_exact { "SCARD" } else { "GET" };
        let replies = ask_each(&self.link, keys, |key| redis::cmd(command).arg(key).clone()).await?;
        let size = |reply| match reply {
            redis::Value::BulkString(stored) => (KeyState::Counted, stored.len() as u64),
            reply => match reply::parse::<Option<u64>>(reply) {
                Ok(None | Some(0)) => (KeyState::Nothing, 0),
                Ok(Some(members)) => (KeyState::Counted, members),
                Err(_) => (KeyState::SomethingElse, 0),
            },
        };
        Ok(replies.into_iter().map(size).collect())
    }
}
