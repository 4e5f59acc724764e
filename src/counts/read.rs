//! Reads counts back. It merges the registers itself, so it works on a replica and across a cluster's slots, and changes
//! nothing: even `PFCOUNT` would write its result into the key.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use jiff::civil::DateTime;
use redis::Value;

use super::answer::{Answer, Labels, Row};
use super::find::{Found, Key, Search, too_many};
use super::period::cover;
use super::{Bucket, Coverage, LOST_KEYS, NamedCounter, Period, Question, decode_part};
use crate::error::{Error, Result};
use crate::hyperloglog::Union;
use crate::redis::reply::{self, Refusal};
use crate::redis::{Link, Request, Scan};

const MAX_BUCKETS: usize = 20_000;
const KEYS_AT_ONCE: usize = 64;
const PIPELINES: usize = 4;

pub struct Reader {
    pub link: Arc<Link>,
    pub max_keys: usize,
}

/// A stretch of the range that has rows of its own.
struct Stretch {
    row: Row,
    buckets: Vec<Bucket>,
}

/// One question of one counter.
struct Asked<'a> {
    counter: &'a NamedCounter,
    coverage: &'a Coverage,
    question: &'a Question,
    now: Timestamp,
}

fn begin(subject: String, coverage: &Coverage) -> Answer {
    Answer {
        subject,
        is_complete: coverage.is_known.then_some(true),
        as_of: coverage.as_of.and_then(|millis| Timestamp::from_millisecond(millis).ok()),
        notes: coverage.notes.clone(),
        ..Answer::default()
    }
}

impl Reader {
    /// A row for each key, or with `union` only their total.
    pub async fn patterns(&self, patterns: &[String], union: bool, coverage: &Coverage) -> Result<Answer> {
        let mut keys = BTreeSet::new();
        for pattern in patterns {
            let mut scan = Scan::new(Arc::clone(&self.link), pattern.as_bytes(), None);
            while let Some(page) = scan.next().await? {
                keys.extend(page);
                if keys.len() > self.max_keys {
                    return Err(too_many(self.max_keys));
                }
            }
        }
        let mut answer = begin(patterns.join(" "), coverage);
        coverage.lacks(None, i64::MIN..i64::MAX).for_each(|lack| answer.lacks(&lack.why));
        answer.notes.extend(keys.is_empty().then(|| "no key matches".into()));
        let row = Row { is_partial: answer.is_complete == Some(false), ..Row::default() };
        let rows = if union {
            vec![(row, keys.into_iter().collect())]
        } else {
            answer.columns.push("key".into());
            let own_row =
                |key: Key| (Row { labels: vec![Some(String::from_utf8_lossy(&key).into())], ..row.clone() }, vec![key]);
            keys.into_iter().map(own_row).collect()
        };
        self.fill(answer, rows, false).await
    }

    pub async fn counter(
        &self,
        counter: &NamedCounter,
        coverage: &Coverage,
        question: &Question,
        now: Timestamp,
    ) -> Result<Answer> {
        let asked = Asked { counter, coverage, question, now };
        let (groups, allowed) = (question.groups(counter)?, question.allowed(counter)?);
        let search = Search { link: &self.link, counter, coverage, allowed: &allowed, max_keys: self.max_keys };
        let mut answer = begin(counter.name.clone(), coverage);
        let (stretches, found) = asked.find(&search, &mut answer).await?;
        let mut rows = Vec::new();
        for Stretch { mut row, buckets } in stretches {
            row.is_partial |= asked.note_lacks(&buckets, &found, &mut answer);
            let mut by_group: BTreeMap<Labels, Vec<Key>> =
                groups.is_empty().then(Default::default).into_iter().collect();
            for key in buckets.iter().filter_map(|bucket| found.keys.get(bucket)).flatten() {
                let parts: Vec<_> = key[counter.name.len()..].split(|byte| *byte == b':').skip(1).collect();
                by_group
                    .entry(groups.iter().map(|place| decode_part(parts[*place])).collect())
                    .or_default()
                    .push(key.clone());
            }
            rows.extend(
                by_group
                    .into_iter()
                    .map(|(group, keys)| (Row { labels: [row.labels.clone(), group].concat(), ..row.clone() }, keys)),
            );
        }
        let time_columns = question.every.into_iter().flat_map(|period| [period.name(), "start"]).map(String::from);
        answer.columns = time_columns.chain(groups.iter().map(|place| counter.by[*place].clone())).collect();
        let mut answer = self.fill(answer, rows, found.is_listed).await?;
        // A rebuild leaves an empty key for a value that no record has any more.
        answer.rows.retain(|row| groups.is_empty() || row.count > 0 || row.is_partial);
        if answer.total == 0 && !question.conditions.is_empty() {
            answer.notes.push("no key matches; `where` takes one exact value, and may be repeated".into());
        }
        let time_labels = 2 * usize::from(question.every.is_some());
        answer.rows.sort_by(|a, b| a.labels[..time_labels].cmp(&b.labels[..time_labels]).then(b.count.cmp(&a.count)));
        Ok(answer)
    }

    /// Every key of every period, and all that any of them lacks.
    pub async fn all_keys(&self, counter: &NamedCounter, coverage: &Coverage) -> Result<Answer> {
        let allowed = vec![Vec::new(); counter.by.len()];
        let search = Search { link: &self.link, counter, coverage, allowed: &allowed, max_keys: self.max_keys };
        let found = match search.indexed_buckets().await? {
            Some(listed) => search.in_index(listed.into_iter()).await?,
            None => search.by_scanning(None).await?,
        };
        let mut answer = begin(counter.name.clone(), coverage);
        coverage.lacks.iter().for_each(|lack| answer.lacks(&lack.why));
        self.fill(answer, vec![(Row::default(), found.keys.into_values().flatten().collect())], found.is_listed).await
    }

    /// One row's registers are in memory at a time. With `are_listed`, a key that is missing has been lost.
    async fn fill(&self, mut answer: Answer, rows: Vec<(Row, Vec<Key>)>, are_listed: bool) -> Result<Answer> {
        let keys: Vec<_> = rows.iter().flat_map(|(_, keys)| keys).collect();
        if keys.len() > self.max_keys {
            return Err(too_many(self.max_keys));
        }
        let pipelines: Vec<_> = keys.chunks(KEYS_AT_ONCE).map(|keys| self.get(keys)).collect();
        let mut pages = stream::iter(pipelines).buffered(PIPELINES);
        let (mut page, mut total, mut foreign) = (Vec::new().into_iter(), Union::default(), 0);
        for (row, keys) in &rows {
            let (mut union, foreign_before, mut has_lost) = (Union::default(), foreign, false);
            for _ in keys {
                if page.len() == 0 {
                    page = pages.next().await.transpose()?.unwrap_or_default().into_iter();
                }
                match page.next() {
                    Some(Value::BulkString(stored)) if union.add(&stored) => {
                        answer.keys += 1;
                        answer.bytes += stored.len();
                    }
                    Some(Value::Nil) => has_lost |= are_listed,
                    _ => foreign += 1,
                }
            }
            total.merge(&union);
            let is_partial = row.is_partial || has_lost || are_listed && foreign > foreign_before;
            if has_lost {
                answer.lacks(LOST_KEYS);
            }
            if keys.len() != 1 || foreign == foreign_before || are_listed {
                answer.rows.push(Row { count: union.count(), is_partial, ..row.clone() });
            }
        }
        if foreign > 0 {
            answer.notes.push(format!("{foreign} matching keys are not HyperLogLogs, and are left out"));
            answer.is_complete = answer.is_complete.map(|is_complete| is_complete && !are_listed);
        }
        Ok(Answer { total: total.count(), ..answer })
    }

    async fn get(&self, keys: &[&Key]) -> Result<Vec<Value>> {
        let requests: Vec<_> = keys.iter().map(|key| Request::for_key(key).with(redis::cmd("GET").arg(key))).collect();
        let value = |mut replies: Vec<Value>| match reply::first_error(&replies) {
            Some(error) if reply::classify(error) != Refusal::WrongKey => Err(reply::to_error(error)),
            _ => Ok(replies.pop().unwrap_or_default()),
        };
        self.link.send(&requests.iter().collect::<Vec<_>>()).await?.into_iter().map(value).collect()
    }
}

impl Asked<'_> {
    /// Settles the answer's range. Where the question leaves an end open, the buckets that exist fill it in.
    async fn find(&self, search: &Search<'_>, answer: &mut Answer) -> Result<(Vec<Stretch>, Found)> {
        let Self { counter, question, now, .. } = *self;
        let has_both_ends = question.last.is_some() || question.from.is_some() && question.to.is_some();
        answer.range = question.range(counter, now, None)?;
        let is_open = answer.range.is_some() && !has_both_ends;
        let listed = search.indexed_buckets().await?;
        let scanned = match &listed {
            None if is_open => Some(search.by_scanning(None).await?),
            Some(listed) if is_open && !question.conditions.is_empty() => {
                Some(search.in_index(listed.iter().copied()).await?)
            }
            _ => None,
        };
        let stored: Vec<Bucket> = match &scanned {
            Some(found) => found.keys.iter().filter(|(_, keys)| !keys.is_empty()).map(|(bucket, _)| *bucket).collect(),
            None => listed.iter().flatten().copied().collect(),
        };
        if is_open {
            answer.range = question.range(counter, now, self.span(&stored))?;
        }
        let stretches = match self.stretches(answer) {
            // One record with a stray time can stretch all time over centuries of empty buckets.
            Err(_) if !question.is_of_time() => vec![Stretch { row: Row::default(), buckets: stored }],
            stretches => stretches?,
        };
        // All time reaches back past the first bucket that is left.
        if let Some(range) = answer.range.clone().filter(|_| question.last.is_none() && question.from.is_none()) {
            self.note_earlier_lacks(range.start, answer);
        }
        let wanted: BTreeSet<_> = stretches.iter().flat_map(|stretch| &stretch.buckets).copied().collect();
        let found = match (scanned, listed) {
            (Some(found), _) => found,
            (None, Some(listed)) => search.in_index(wanted.intersection(&listed).copied()).await?,
            (None, None) => search.by_scanning(Some(&wanted)).await?,
        };
        Ok((stretches, found))
    }

    fn span(&self, stored: &[Bucket]) -> Option<Range<DateTime>> {
        let finest = *self.counter.every.first()?;
        let span = |only_finest: bool| {
            let buckets = || stored.iter().flatten().filter(move |(period, _)| !only_finest || *period == finest);
            Some(
                buckets().map(|(_, start)| finest.start(*start)).min()?
                    ..buckets().map(|(period, start)| period.next(*start)).max()?,
            )
        };
        // Rows for each period need not run on to the end of the longest bucket.
        span(self.question.every.is_some()).or_else(|| span(false))
    }

    /// How much a bucket lacks. Zero is nothing.
    fn shortfall(&self, period: Period, start: DateTime) -> u64 {
        let bucket = Some((period, start));
        if self.counter.has_expired(bucket, self.now.as_millisecond()) {
            return u64::MAX;
        }
        // What all periods lack alike is no reason to prefer one.
        let own = self.coverage.lacks(Some(period), self.counter.times(bucket)).filter(|lack| lack.period.is_some());
        own.map(|lack| lack.times.end.abs_diff(i64::MIN).min(u64::MAX - 1)).max().unwrap_or(0)
    }

    fn stretches(&self, answer: &mut Answer) -> Result<Vec<Stretch>> {
        let Self { counter, question, now, .. } = *self;
        let Some(range) = answer.range.clone() else {
            return Ok(vec![Stretch { row: Row::default(), buckets: vec![None] }]);
        };
        let (mut stretches, mut start, mut left) = (Vec::new(), range.start, MAX_BUCKETS);
        let mut is_any_clipped = false;
        while start < range.end {
            let whole =
                question.every.map_or(range.clone(), |period| period.start(start)..period.next(period.start(start)));
            let end = whole.end.min(range.end);
            let buckets = cover(&(start..end), &counter.every, left, |period, start| self.shortfall(period, start))
                .map_err(|gap| {
                    let kept: Vec<_> = counter.every.iter().map(|period| period.name()).collect();
                    Error::job(format!(
                        "{} is kept by {}, and no whole one fits at {gap}; ask for whole ones",
                        counter.name,
                        kept.join(" and ")
                    ))
                })?;
            left = left.checked_sub(buckets.len()).ok_or_else(|| {
                Error::job(format!("that takes more than {MAX_BUCKETS} buckets; ask for a shorter range"))
            })?;
            let times = counter
                .zone
                .to_timestamp(start)
                .ok()
                .zip(counter.zone.to_timestamp(end).ok())
                .map(|(start, end)| start..end);
            let labels = question.every.into_iter().flat_map(|period| {
                let label = String::from_utf8_lossy(period.label(start).as_bytes()).into_owned();
                [Some(label), times.as_ref().map(|times| times.start.to_string())]
            });
            let is_clipped = start > whole.start && (question.from.is_some() || question.last.is_some())
                || end < whole.end && question.to.is_some() && end <= counter.zone.to_datetime(now);
            is_any_clipped |= is_clipped;
            let row = Row { labels: labels.collect(), times, count: 0, is_partial: is_clipped };
            stretches.push(Stretch { row, buckets: buckets.into_iter().map(Some).collect() });
            start = end;
        }
        if let Some(period) = question.every.filter(|_| is_any_clipped) {
            answer.notes.push(format!("the range covers only a part of its first or last {}", period.name()));
        }
        Ok(stretches)
    }

    fn note_earlier_lacks(&self, first: DateTime, answer: &mut Answer) {
        let finest = self.counter.every[0];
        let earlier = i64::MIN..self.counter.times(Some((finest, first))).start;
        self.coverage.lacks(Some(finest), earlier).for_each(|lack| answer.lacks(&lack.why));
    }

    /// True where the buckets lack anything.
    fn note_lacks(&self, buckets: &[Bucket], found: &Found, answer: &mut Answer) -> bool {
        let mut is_partial = false;
        for bucket in buckets {
            let mut reasons: Vec<&str> = Vec::new();
            if self.counter.has_expired(*bucket, self.now.as_millisecond()) {
                reasons.push("the range reaches buckets that have expired, so the count leaves them out");
            } else {
                let lacks = self.coverage.lacks(bucket.map(|(period, _)| period), self.counter.times(*bucket));
                reasons.extend(lacks.map(|lack| lack.why.as_str()));
            }
            if reasons.is_empty() && found.unlisted.contains(bucket) {
                reasons.push(LOST_KEYS);
            }
            is_partial |= !reasons.is_empty();
            reasons.into_iter().for_each(|why| answer.lacks(why));
        }
        is_partial
    }
}
