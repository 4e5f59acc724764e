//! Reads counts back. It only ever sends `SCAN` and `GET`, and merges the registers itself, so it works on a replica
//! and across a cluster's slots, and changes nothing: even `PFCOUNT` would write its result into the key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use jiff::civil::DateTime;
use redis::Value;
use serde_json::{Map, Value as Json, json};

use super::period::cover;
use super::{NamedCounter, Period, Question, decode_part, escape_glob};
use crate::error::{Error, Result};
use crate::hyperloglog::{STANDARD_ERROR, Union};
use crate::redis::reply::{self, Refusal};
use crate::redis::{Link, Request, Scan};

const MAX_BUCKETS: usize = 20_000;
const KEYS_AT_ONCE: usize = 64;
const PIPELINES: usize = 4;

type Key = Vec<u8>;
/// None is NULL.
type Labels = Vec<Option<String>>;

pub struct Answer {
    pub subject: String,
    /// On the job's local clock. The end is not part of it.
    pub range: Option<Range<DateTime>>,
    pub columns: Vec<String>,
    pub rows: Vec<(Labels, u64)>,
    /// The union of all the rows, not their sum.
    pub total: u64,
    pub notes: Vec<String>,
}

impl Answer {
    pub fn to_json(&self) -> Json {
        let row = |(labels, count): &(Labels, u64)| {
            let named = self.columns.iter().zip(labels).map(|(column, label)| (column.clone(), json!(label)));
            named.chain([("count".into(), json!(count))]).collect::<Map<_, _>>()
        };
        json!({
            "counter": self.subject,
            "from": self.range.as_ref().map(|range| range.start.to_string()),
            "to": self.range.as_ref().map(|range| range.end.to_string()),
            "total": self.total,
            "standard_error": STANDARD_ERROR,
            "notes": self.notes,
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
        })
    }
}

pub struct Reader {
    pub link: Arc<Link>,
    pub max_keys: usize,
}

/// A stretch of the range that has rows of its own.
struct Stretch {
    labels: Labels,
    buckets: Vec<(Period, DateTime)>,
}

impl Reader {
    fn too_many(&self) -> Error {
        Error::job(format!(
            "that takes more than {} keys or {MAX_BUCKETS} buckets; ask for a shorter range, or fewer values",
            self.max_keys
        ))
    }

    async fn scan(&self, pattern: &[u8], mut each: impl FnMut(Key) -> usize) -> Result<()> {
        let mut scan = Scan::new(Arc::clone(&self.link), pattern, None);
        while let Some(keys) = scan.next().await? {
            if keys.into_iter().map(&mut each).last().is_some_and(|kept| kept > self.max_keys) {
                return Err(self.too_many());
            }
        }
        Ok(())
    }

    /// A row for each key, or with `union` only their total.
    pub async fn patterns(&self, patterns: &[String], union: bool) -> Result<Answer> {
        let mut keys = BTreeSet::new();
        for pattern in patterns {
            self.scan(pattern.as_bytes(), |key| (keys.insert(key), keys.len()).1).await?;
        }
        let own_row = |key: Key| (vec![Some(String::from_utf8_lossy(&key).into_owned())], vec![key]);
        let notes = keys.is_empty().then(|| "no key matches".into()).into_iter().collect();
        let (columns, rows) = if union {
            (Vec::new(), vec![(Vec::new(), keys.into_iter().collect())])
        } else {
            (vec!["key".into()], keys.into_iter().map(own_row).collect())
        };
        self.fill(Answer { subject: patterns.join(" "), range: None, columns, rows: Vec::new(), total: 0, notes }, rows)
            .await
    }

    pub async fn counter(&self, counter: &NamedCounter, question: &Question, now: Timestamp) -> Result<Answer> {
        let (groups, allowed) = (question.groups(counter)?, question.allowed(counter)?);
        let has_both_ends = question.last.is_some() || question.from.is_some() && question.to.is_some();
        let known = question
            .range(counter, now, None)?
            .filter(|_| has_both_ends)
            .map(|range| stretches(counter, question, Some(&range)))
            .transpose()?;
        let wanted: Option<BTreeSet<_>> =
            known.as_ref().map(|stretches| stretches.iter().flat_map(|stretch| stretch.buckets.clone()).collect());
        let found = self.find(counter, &allowed, wanted.as_ref()).await?;
        let finest = |time| counter.every.first().map_or(time, |finest| finest.start(time));
        let first = found.keys().flatten().map(|(_, start)| finest(*start)).min();
        let stored = first
            .zip(found.keys().flatten().map(|(period, start)| period.next(*start)).max())
            .map(|(start, end)| start..end);
        let range = question.range(counter, now, stored.map(|stored| narrowed(counter, stored, &found, question)))?;
        let stretches = match known.map_or_else(|| stretches(counter, question, range.as_ref()), Ok) {
            // One record with a stray time can stretch all time over centuries of empty buckets.
            Err(_) if !question.is_of_time() => {
                vec![Stretch { labels: Vec::new(), buckets: found.keys().flatten().copied().collect() }]
            }
            stretches => stretches?,
        };
        let mut rows = Vec::new();
        for stretch in &stretches {
            let mut by_group: BTreeMap<Labels, Vec<Key>> =
                groups.is_empty().then(Default::default).into_iter().collect();
            let buckets = stretch.buckets.iter().copied().map(Some).chain(range.is_none().then_some(None));
            for key in buckets.filter_map(|bucket| found.get(&bucket)).flatten() {
                let parts: Vec<_> = key[counter.name.len()..].split(|byte| *byte == b':').skip(1).collect();
                by_group
                    .entry(groups.iter().map(|place| decode_part(parts[*place])).collect())
                    .or_default()
                    .push(key.clone());
            }
            rows.extend(by_group.into_iter().map(|(group, keys)| ([stretch.labels.clone(), group].concat(), keys)));
        }
        let time_columns = question.every.into_iter().flat_map(|period| [period.name(), "start"]).map(String::from);
        let columns = time_columns.chain(groups.iter().map(|place| counter.by[*place].clone())).collect();
        let notes = expired(counter, &stretches, now).into_iter().collect();
        let mut answer = self
            .fill(Answer { subject: counter.name.clone(), range, columns, rows: Vec::new(), total: 0, notes }, rows)
            .await?;
        if answer.total == 0 && !question.conditions.is_empty() {
            answer.notes.push("no key matches; `where` takes one exact value, and may be repeated".into());
        }
        let time_labels = 2 * usize::from(question.every.is_some());
        answer
            .rows
            .sort_by(|(a, count_a), (b, count_b)| a[..time_labels].cmp(&b[..time_labels]).then(count_b.cmp(count_a)));
        Ok(answer)
    }

    /// The counter's keys, by bucket. Where the question spells them all out, nothing is scanned.
    async fn find(
        &self,
        counter: &NamedCounter,
        allowed: &[Vec<Key>],
        wanted: Option<&BTreeSet<(Period, DateTime)>>,
    ) -> Result<Found> {
        let mut found = Found::new();
        let prefix = allowed.iter().map_while(|values| values.first().filter(|_| values.len() == 1));
        let prefix: Vec<_> = [counter.name.as_bytes()].into_iter().chain(prefix.map(Vec::as_slice)).collect();
        if prefix.len() > allowed.len() && (wanted.is_some() || counter.every.is_empty()) {
            let key = |(period, start): &(Period, DateTime)| {
                [&prefix.join(&b':')[..], period.label(*start).as_bytes()].join(&b':')
            };
            found.extend(wanted.into_iter().flatten().map(|bucket| (Some(*bucket), [key(bucket)].into())));
            found.extend(counter.every.is_empty().then(|| (None, [prefix.join(&b':')].into())));
            return Ok(found);
        }
        let mut kept = 0;
        let keep = |key: Key| {
            let mut parts: Vec<_> = key[counter.name.len() + 1..].split(|byte| *byte == b':').collect();
            let bucket =
                if counter.every.is_empty() { Some(None) } else { parts.pop().and_then(Period::parse_label).map(Some) };
            let is_wanted = |bucket: &(Period, DateTime)| {
                counter.every.contains(&bucket.0) && wanted.is_none_or(|wanted| wanted.contains(bucket))
            };
            let is_allowed = parts.len() == allowed.len()
                && parts
                    .iter()
                    .zip(allowed)
                    .all(|(part, values)| values.is_empty() || values.iter().any(|value| value == part));
            if let Some(bucket) = bucket.filter(|bucket| is_allowed && bucket.as_ref().is_none_or(is_wanted)) {
                kept += usize::from(found.entry(bucket).or_default().insert(key));
            }
            kept
        };
        let prefix = escape_glob(&String::from_utf8_lossy(&prefix.join(&b':')));
        self.scan(format!("{prefix}:*").as_bytes(), keep).await.map(|()| found)
    }

    /// One row's registers are in memory at a time.
    async fn fill(&self, mut answer: Answer, rows: Vec<(Labels, Vec<Key>)>) -> Result<Answer> {
        let keys: Vec<_> = rows.iter().flat_map(|(_, keys)| keys).collect();
        if keys.len() > self.max_keys {
            return Err(self.too_many());
        }
        let pipelines: Vec<_> = keys.chunks(KEYS_AT_ONCE).map(|keys| self.get(keys)).collect();
        let mut pages = stream::iter(pipelines).buffered(PIPELINES);
        let (mut page, mut total, mut foreign) = (Vec::new().into_iter(), Union::default(), 0);
        for (labels, keys) in &rows {
            let (mut row, foreign_before) = (Union::default(), foreign);
            for _ in keys {
                if page.len() == 0 {
                    page = pages.next().await.transpose()?.unwrap_or_default().into_iter();
                }
                foreign += match page.next() {
                    Some(Value::BulkString(stored)) => usize::from(!row.add(&stored)),
                    other => usize::from(other != Some(Value::Nil)),
                };
            }
            total.merge(&row);
            if keys.len() != 1 || foreign == foreign_before {
                answer.rows.push((labels.clone(), row.count()));
            }
        }
        answer
            .notes
            .extend((foreign > 0).then(|| format!("{foreign} matching keys are not HyperLogLogs, and are left out")));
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

type Found = HashMap<Option<(Period, DateTime)>, BTreeSet<Key>>;

/// Rows for each period need not run on to the end of the longest bucket.
fn narrowed(counter: &NamedCounter, stored: Range<DateTime>, found: &Found, question: &Question) -> Range<DateTime> {
    let finest = || found.keys().flatten().filter(|(period, _)| Some(period) == counter.every.first());
    let span = finest().map(|(_, start)| *start).min().zip(finest().map(|(period, start)| period.next(*start)).max());
    span.filter(|_| question.every.is_some()).map_or(stored, |(start, end)| start..end)
}

fn stretches(counter: &NamedCounter, question: &Question, range: Option<&Range<DateTime>>) -> Result<Vec<Stretch>> {
    let Some(range) = range else { return Ok(vec![Stretch { labels: Vec::new(), buckets: Vec::new() }]) };
    let (mut stretches, mut start, mut left) = (Vec::new(), range.start, MAX_BUCKETS);
    while start < range.end {
        let end = question.every.map_or(range.end, |period| period.next(period.start(start)).min(range.end));
        let buckets = cover(&(start..end), &counter.every, left).map_err(|gap| {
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
        let labels = question.every.into_iter().flat_map(|period| {
            let instant = counter.zone.to_timestamp(start).map(|instant| instant.to_string()).ok();
            [Some(String::from_utf8_lossy(period.label(start).as_bytes()).into_owned()), instant]
        });
        stretches.push(Stretch { labels: labels.collect(), buckets });
        start = end;
    }
    Ok(stretches)
}

fn expired(counter: &NamedCounter, stretches: &[Stretch], now: Timestamp) -> Option<String> {
    let buckets = stretches.iter().flat_map(|stretch| &stretch.buckets);
    let (period, start) = buckets
        .filter(|(period, start)| counter.expiry(*period, *start).is_some_and(|at| at <= now.as_millisecond()))
        .max_by_key(|(_, start)| *start)?;
    Some(format!(
        "the range reaches buckets that have expired, up to {}, so the count leaves them out",
        String::from_utf8_lossy(period.label(*start).as_bytes())
    ))
}
