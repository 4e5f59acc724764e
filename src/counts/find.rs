//! Finds a named counter's keys: in its index, or else by scanning Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::{Bucket, Coverage, Index, NamedCounter, escape_glob};
use crate::error::{Error, Result};
use crate::redis::{Link, Scan};

const SETS_AT_ONCE: usize = 32;

pub type Key = Vec<u8>;

#[derive(Default)]
pub struct Found {
    pub keys: BTreeMap<Bucket, BTreeSet<Key>>,
    /// Whether each of those keys was written at some time, so that one which is missing has been lost.
    pub is_listed: bool,
    /// Buckets that were written, and whose part of the index is gone.
    pub unlisted: BTreeSet<Bucket>,
}

pub struct Search<'s> {
    pub link: &'s Arc<Link>,
    pub counter: &'s NamedCounter,
    pub coverage: &'s Coverage,
    /// For each `by`, the values that are wanted, as keys have them. None listed allows all.
    pub allowed: &'s [Vec<Key>],
    pub max_keys: usize,
}

pub fn too_many(max_keys: usize) -> Error {
    Error::job(format!("that takes more than {max_keys} keys; ask for a shorter range, or fewer values"))
}

/// All the keys of some buckets.
pub async fn find_keys(
    link: &Arc<Link>,
    counter: &NamedCounter,
    coverage: &Coverage,
    wanted: &BTreeSet<Bucket>,
) -> Result<BTreeMap<Bucket, BTreeSet<Key>>> {
    let search = Search { link, counter, coverage, allowed: &vec![Vec::new(); counter.by.len()], max_keys: usize::MAX };
    match search.indexed_buckets().await? {
        Some(listed) => match search.in_index(wanted.intersection(&listed).copied()).await? {
            found if found.unlisted.is_empty() => Ok(found.keys),
            _ => Ok(search.by_scanning(Some(wanted)).await?.keys),
        },
        None => Ok(search.by_scanning(Some(wanted)).await?.keys),
    }
}

impl Search<'_> {
    /// The buckets that have keys. None where there is no index to go by.
    pub async fn indexed_buckets(&self) -> Result<Option<BTreeSet<Bucket>>> {
        if !self.coverage.is_indexed {
            return Ok(None);
        }
        let mut buckets = Index::of(self.counter).buckets(self.link).await?;
        let (periods, now) = (self.counter.periods(), jiff::Timestamp::now().as_millisecond());
        let is_kept = |bucket: &Bucket| {
            periods.contains(&bucket.map(|(period, _)| period)) && !self.counter.has_expired(*bucket, now)
        };
        buckets.iter_mut().for_each(|buckets| buckets.retain(is_kept));
        Ok(buckets)
    }

    /// The `by` parts that all wanted keys start with, and whether those are all their parts.
    fn known_parts(&self) -> (Key, bool) {
        let known: Vec<_> =
            self.allowed.iter().map_while(|values| values.first().filter(|_| values.len() == 1)).collect();
        (known.iter().flat_map(|value| [b":", &value[..]].concat()).collect(), known.len() == self.allowed.len())
    }

    fn is_allowed(&self, parts: &[u8]) -> bool {
        let mut values = parts.split(|byte| *byte == b':').skip(1).zip(self.allowed);
        values.all(|(part, allowed)| allowed.is_empty() || allowed.iter().any(|value| value == part))
    }

    pub async fn in_index(&self, buckets: impl Iterator<Item = Bucket>) -> Result<Found> {
        let (index, (known, is_spelt_out)) = (Index::of(self.counter), self.known_parts());
        let (index, known) = (&index, &known);
        let look_up = |bucket: Bucket| async move {
            let parts: Option<Vec<_>> = if is_spelt_out {
                index.has(self.link, bucket, known).await?.map(|has| has.then(|| known.clone()).into_iter().collect())
            } else {
                let most = if self.allowed.iter().all(Vec::is_empty) { self.max_keys } else { usize::MAX };
                let all = Some(index.parts(self.link, bucket, most).await?).filter(|all| !all.is_empty());
                all.map(|all| all.into_iter().filter(|parts| self.is_allowed(parts)).collect())
            };
            Ok::<_, Error>((bucket, parts))
        };
        let lookups: Vec<_> = buckets.map(look_up).collect();
        let mut lookups = stream::iter(lookups).buffer_unordered(SETS_AT_ONCE);
        let (mut found, mut count) = (Found { is_listed: true, ..Found::default() }, 0);
        while let Some((bucket, parts)) = lookups.next().await.transpose()? {
            let Some(parts) = parts else {
                found.unlisted.insert(bucket);
                continue;
            };
            count += parts.len();
            if count > self.max_keys {
                return Err(too_many(self.max_keys));
            }
            found.keys.insert(bucket, parts.iter().map(|parts| self.counter.key(parts, bucket)).collect());
        }
        Ok(found)
    }

    /// Where the question spells all the keys out, nothing is scanned.
    pub async fn by_scanning(&self, wanted: Option<&BTreeSet<Bucket>>) -> Result<Found> {
        let (mut found, (known, is_spelt_out)) = (Found::default(), self.known_parts());
        if let Some(wanted) = wanted.filter(|_| is_spelt_out) {
            found.keys.extend(wanted.iter().map(|bucket| (*bucket, [self.counter.key(&known, *bucket)].into())));
            return Ok(found);
        }
        let prefix = escape_glob(&String::from_utf8_lossy(&self.counter.key(&known, None)));
        let mut scan = Scan::new(Arc::clone(self.link), format!("{prefix}:*").as_bytes(), None);
        let (periods, mut count) = (self.counter.periods(), 0);
        while let Some(keys) = scan.next().await? {
            for key in keys {
                let Some((parts, bucket)) = self.counter.split(&key) else { continue };
                let is_wanted = periods.contains(&bucket.map(|(period, _)| period))
                    && wanted.is_none_or(|wanted| wanted.contains(&bucket));
                if is_wanted && self.is_allowed(parts) {
                    count += usize::from(found.keys.entry(bucket).or_default().insert(key));
                }
            }
            if count > self.max_keys {
                return Err(too_many(self.max_keys));
            }
        }
        Ok(found)
    }
}
