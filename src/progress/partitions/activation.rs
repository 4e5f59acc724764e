//! Makes a claimed and surveyed partition ready to be read: where it starts, and what each shard lacks of its past.

use std::collections::BTreeMap;

use super::active::{Active, Beginning};
use super::gaps::Gaps;
use super::start::{Carryover, CommitPolicy, Decision, Start, Starting};
use super::survey::{Found, shortfall};
use crate::progress::context::Context;
use crate::progress::notice::Irreparable;
use crate::progress::{
    Claim, Gap, MarkerKey, MarkerName, Notice, Offset, Partition, Position, Read, Refill, Shard, ShardId, State,
};
use crate::runtime::error::Result;

pub struct Activation<'a> {
    pub partition: &'a Partition,
    pub claim: &'a Claim,
    pub found: &'a BTreeMap<MarkerName, Vec<Found>>,
    pub shards: &'a [Shard],
    pub temporary: &'a MarkerName,
    pub refill: Option<&'a Refill>,
}

/// What has happened to a partition since it was last read. It counts only if the partition then becomes active.
#[derive(Default)]
pub struct Findings {
    pub notices: Vec<Notice>,
    /// Whether a shard has lost writes that no marker knew of.
    pub has_loss: bool,
    /// An operator has moved the group past the records before this offset.
    pub skipped_up_to: Option<Offset>,
    /// How many records can never be counted, and why.
    pub lost: Vec<(u64, Irreparable)>,
}

type ShardGaps = BTreeMap<ShardId, Gaps>;

pub fn marker_name(claim: &Claim, commits: CommitPolicy, temporary: &MarkerName) -> MarkerName {
    match &claim.marker {
        Some(name) if commits != CommitPolicy::Never => MarkerName::Lasting(name.clone()),
        _ => temporary.clone(),
    }
}

impl Activation<'_> {
    /// None where the claim must be made again.
    pub fn begin(
        &self,
        carryover: &mut Carryover,
        findings: &mut Findings,
        cx: &mut Context,
    ) -> Result<Option<(Active, Read)>> {
        let Self { partition, claim, shards, .. } = *self;
        let measured_at = carryover.claimed_at;
        let found = claim.marker.clone().map_or(&[][..], |name| self.markers(&MarkerName::Lasting(name)));
        let generation = cx.random.u32(..);
        let starting =
            Starting { rules: &cx.rules, partition, claim, found, shards, generation, now: cx.now.wall, findings };
        let Decision::Start(start) = starting.decide(carryover)? else { return Ok(None) };
        let mut start = *start;
        let marker = marker_name(claim, start.commits, self.temporary);
        let found = self.markers(&marker);

        let (mut gaps, loss) = self.find_gaps(&start, found, findings);
        if let Some(refill) = self.refill.filter(|_| cx.rules.state == State::None) {
            self.add_refill(refill, &mut start, found, &mut gaps);
        }
        // Today's job is about to write all of history, on every shard.
        let lacks_all =
            |gaps: &Gaps| gaps.all().iter().any(|gap| gap.is_loss() && gap.from.offset <= start.history.origin);
        if found.is_empty() && !gaps.is_empty() && gaps.values().all(lacks_all) {
            start.history.past.edits.clear();
        }
        if cx.rules.state == State::WholeRun {
            self.give_up_gaps(&start, &mut gaps, findings);
            // Its results come from all of its input, so after any loss it starts over.
            carryover.restart = Some(start.clone().into());
        } else if let Some(loss) = loss {
            findings.has_loss = true;
            findings.notices.push(loss);
        }

        // A record that the log has deleted can't be compared.
        let last = start.from.last.filter(|last| Offset::from(last.offset) >= claim.extent.first.offset);
        let read = Read {
            id: cx.new_read(),
            partition: partition.clone(),
            from: Position { last, ..start.from },
            until: claim.until,
            fresh: carryover.fresh.max(start.from.fresh()),
            edited: 0,
            skipped: Vec::new(),
        };
        let superseded = found.iter().filter(|(at, _)| shards.iter().all(|shard| shard.id != *at));
        let superseded = superseded.map(|(at, _)| MarkerKey { shard: *at, name: marker.clone() }).collect();
        let caught_up_at = found.iter().filter_map(|(_, marker)| Some(marker.front?.read_up_to)).min().unwrap_or(0);
        let beginning = Beginning {
            read: read.id,
            start,
            marker,
            extent: claim.extent,
            measured_at,
            caught_up_at,
            gaps,
            superseded,
        };
        Ok(Some((Active::new(beginning), read)))
    }

    fn markers(&self, name: &MarkerName) -> &[Found] {
        self.found.get(name).map_or(&[], Vec::as_slice)
    }

    /// Also gives the notice of a loss that is new.
    fn find_gaps(&self, start: &Start, found: &[Found], findings: &mut Findings) -> (ShardGaps, Option<Notice>) {
        let history = &start.history;
        let (mut all, mut new_losses) = (ShardGaps::new(), Vec::new());
        for shard in self.shards {
            let shortfall = shortfall(shard, self.shards, history, found);
            new_losses.extend(shortfall.new_loss.map(|from| from.offset));
            let gaps = all.entry(shard.id).or_insert(shortfall.gaps);
            start.doubt.iter().for_each(|doubt| gaps.add(**doubt));
        }
        let Some(from) = new_losses.into_iter().min() else { return (all, None) };
        let is_skipped =
            |from| history.past.skipped.iter().any(|skip| skip.start <= from && history.position.offset <= skip.end);
        if is_skipped(from) {
            all.values_mut().for_each(|gaps| gaps.retain(|gap| !is_skipped(gap.from.offset)));
            return (all, None);
        }
        let is_from_origin = from <= history.origin;
        if is_from_origin && history.past.forgone > 0 {
            findings.lost.push((history.past.forgone, Irreparable::EarlierLog));
        }
        (
            all,
            Some(Notice::Loss {
                partition: self.partition.clone(),
                offsets: from..history.position.fresh(),
                is_from_origin,
            }),
        )
    }

    /// Redis may have gone back to between a rebuild and its refill, so the markers say whether that is done.
    fn add_refill(&self, refill: &Refill, start: &mut Start, found: &[Found], gaps: &mut ShardGaps) {
        let history = &mut start.history;
        if found.iter().map(|(_, marker)| marker.past.refilled).fold(history.past.refilled, i64::min) >= refill.id {
            return;
        }
        history.past.refilled = refill.id;
        let from = Position::at(refill.from.get(&self.partition.to_string()).copied().unwrap_or(0).max(history.origin));
        gaps.values_mut().for_each(|gaps| gaps.add(Gap::doubt(from, history.position)));
    }

    /// Reading several runs' records as one would give results that no run gave.
    fn give_up_gaps(&self, start: &Start, gaps: &mut ShardGaps, findings: &mut Findings) {
        let Claim { until, extent, .. } = self.claim;
        let mut lost = Gaps::default();
        for gaps in gaps.values_mut() {
            lost.extend(&std::mem::take(gaps));
        }
        lost.retain(Gap::is_loss);
        lost.fill(start.from.offset, Position::at(until.unwrap_or(0).max(start.from.offset)));
        let records =
            lost.all().iter().map(|gap| extent.records_among(&gap.offsets()) + extent.deleted_from(gap)).sum();
        if records > 0 {
            findings.lost.push((records, Irreparable::WholeRunState));
        }
    }
}
