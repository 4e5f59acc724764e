//! Reads the input again, one edit of the filters at a time, for the records that explain why a bucket shrinks.

use std::collections::BTreeSet;

use super::before::Before;
use super::judge::{Basis, had_other_filters};
use super::left_out::{Finding, LeftOut};
use super::recount::Recount;
use super::totals::{Search, TotalsRecount};
use super::{ReadInput, Rebuild, observe};
use crate::engine::OnError;
use crate::job::plan::Plan;
use crate::runtime::clock::now;
use crate::runtime::error::Result;
use crate::runtime::telemetry::Metrics;
use crate::store::layout::Bucket;

impl Rebuild {
    pub(super) fn find_left_out(
        &mut self,
        recount: &Recount,
        before: &Before,
        read_input: ReadInput<'_>,
    ) -> Result<Vec<LeftOut>> {
        let shrinking = recount.buckets.iter().filter(|(_, own)| own.shrinks()).map(|(bucket, _)| *bucket).collect();
        let (counter, mut searches) = (self.counter.clone(), Vec::new());
        self.for_each_edit(shrinking, before, |plan, open| {
            let mut left_out = LeftOut::new(&counter);
            open.iter().for_each(|bucket| left_out.look_for(*bucket, &recount.buckets[bucket]));
            let (left_out, _) = observe(plan, read_input, &Metrics::new(&plan.name), left_out, LeftOut::add)?;
            open.retain(|bucket| left_out.finding(*bucket, &recount.buckets[bucket]) != Finding::Explained);
            searches.push(left_out);
            Ok(())
        })?;
        Ok(searches)
    }

    pub(super) fn find_left_out_of_total(
        &mut self,
        recount: TotalsRecount,
        before: &Before,
        read_input: ReadInput<'_>,
    ) -> Result<TotalsRecount> {
        let shrinking =
            recount.rebuilt.iter().copied().filter(|bucket| recount.finding(*bucket, Basis::Whole).is_some());
        let (shrinking, mut kept) = (shrinking.collect(), Some(recount));
        self.for_each_edit(shrinking, before, |plan, open| {
            let search = kept.take().expect("it is put back").begin_search(open);
            let recount = observe(plan, read_input, &Metrics::new(&plan.name), search, Search::add)?.0.end();
            open.retain(|bucket| recount.finding(*bucket, Basis::Whole) > Some(Finding::Explained));
            kept = Some(recount);
            Ok(())
        })?;
        Ok(kept.expect("it is put back"))
    }

    /// Gives `search` a plan that counts only the records which new filters leave out, and the buckets that need them.
    ///
    /// First for the conditions of the latest edit alone, since the fewer records are left out, the less they can explain
    /// by chance. Then, for the buckets that need it, with each earlier edit that came during or after their time.
    fn for_each_edit(
        &mut self,
        mut open: Vec<Bucket>,
        before: &Before,
        mut search: impl FnMut(&Plan, &mut Vec<Bucket>) -> Result<()>,
    ) -> Result<()> {
        let now = now();
        open.retain(|bucket| had_other_filters(&self.counter, &before.coverage, *bucket, now));
        let since = |condition: u64| before.record.in_force_since(&self.job, condition);
        let edits = BTreeSet::from_iter(self.declared.conditions.iter().copied().map(since));
        // Records that are dated ahead may be of any age.
        let counted_since =
            |bucket| Some(self.counter.times(bucket).start).filter(|start| *start <= now).unwrap_or(i64::MIN);

        // A filter may have stood before records that the rest of the job can't read.
        self.plan.on_error = OnError::Skip;
        self.plan.checks_fields = false;
        let logical = self.plan.logical.clone();
        for edit in edits.into_iter().rev() {
            open.retain(|bucket| counted_since(*bucket) < edit);
            if open.is_empty() {
                break;
            }
            self.plan.logical = logical.clone();
            self.plan.logical.keep_only_left_out(|condition| since(condition) >= edit);
            search(&self.plan, &mut open)?;
        }
        Ok(())
    }
}
