//! Makes a claimed and surveyed partition ready to be read: where it starts, and what each shard lacks of its past.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::absences::Absences;
use super::active::{Active, Beginning};
use super::gaps::Gaps;
use super::missing;
use super::opening::Opening;
use super::records::{OnShard, Records};
use super::start::{Carryover, CommitPolicy, Decision, Start, Starting};
use super::survey::{Found, shortfall};
use crate::coverage::{Ended, Journal};
use crate::progress::context::Context;
use crate::progress::notice::Irreparable;
use crate::progress::{
    Claim, Commit, Gap, Marker, MarkerKey, MarkerName, Notice, Offset, Partition, Position, Read, Shard, ShardId, State,
};
use crate::runtime::error::Result;

pub struct Activation<'a> {
    pub partition: &'a Partition,
    pub claim: &'a Claim,
    pub found: &'a BTreeMap<MarkerName, Vec<Found>>,
    pub shards: &'a [Shard],
    pub temporary: &'a MarkerName,
    /// By sink.
    pub journals: &'a BTreeMap<usize, Arc<Journal>>,
}

/// What has happened to a partition since it was last read. It counts only if the partition then becomes active.
#[derive(Default)]
pub struct Findings {
    pub notices: Vec<Notice>,
    /// Whether a shard has lost writes that no marker knew of.
    pub has_loss: bool,
    /// An operator has moved the group past some records.
    pub has_skipped: bool,
    /// A release that kept no markers has counted it so far, and what that counted is taken as it stands.
    pub is_adopted: bool,
    /// The log was cut, and any offset from this one on may now have another record.
    pub rewritten_from: Option<Offset>,
    /// The last commit of the topic that this one has replaced.
    pub earlier_life: Option<Commit>,
    /// For each sink's journal.
    pub ended: Vec<(usize, Ended)>,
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
        let (generation, now) = (cx.random.u32(..), cx.now.wall);
        let starting = Starting { rules: &cx.rules, partition, claim, found, shards, generation, now, findings };
        let Decision::Start(start) = starting.decide(carryover)? else { return Ok(None) };
        let mut start = *start;
        let marker = marker_name(claim, start.commits, self.temporary);
        let found = self.markers(&marker);

        let (mut gaps, loss) = self.find_gaps(&start, found, findings);
        // After `--reset`, the markers are all that knows what was read before.
        let log = start.history.past.log;
        for (_, marker) in found.iter().filter(|(_, marker)| marker.past.log == log) {
            start.history.note_read_before(marker.end.offset.max(marker.past.read_before));
            start.history.past.absent = start.history.past.absent.max(marker.past.absent);
        }
        let read_before = start.history.read_before();
        let opening = Opening { activation: self, start: &start, found, cx };
        let mut records = opening.records(findings, loss.is_some());
        let read_before = records.iter().map(|record| record.counted.read_up_to()).fold(read_before, Offset::max);
        opening.end_earlier_lives(findings);
        let loss = if found.is_empty() { self.spare_imported(&start, &records, &mut gaps, loss, cx) } else { loss };
        if cx.rules.state == State::WholeRun {
            self.give_up_gaps(&start, &mut gaps, findings);
            // Its results come from all of its input, so after any loss it starts over.
            carryover.restart = Some(start.clone().into());
        } else if let Some(loss) = loss {
            findings.has_loss = true;
            findings.notices.push(loss);
        }

        for shard in shards.iter().filter(|_| cx.rules.state != State::WholeRun) {
            let record = records.iter_mut().find(|record| record.id == shard.id);
            if let Some((record, gaps)) = record.zip(gaps.get_mut(&shard.id)) {
                self.add_missing(shard, record, &start, gaps, cx);
            }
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
            cuts: cuts(&records, &start.from),
            targets: None,
            life: start.history.past.life(cx.now.wall),
        };
        let superseded = found.iter().filter(|(at, _)| shards.iter().all(|shard| shard.id != *at));
        let superseded = superseded.map(|(at, _)| MarkerKey { shard: *at, name: marker.clone() }).collect();
        let is_behind_start = |marker: &&Marker| {
            marker.generation == start.history.generation && marker.end.fresh() <= start.from.fresh()
        };
        let passed = found.iter().map(|(_, marker)| marker).filter(is_behind_start);
        let caught_up_at = passed.filter_map(|marker| Some(marker.front?.read_up_to)).min().unwrap_or(0);
        let absences = Absences::new(claim, read_before, matches!(marker, MarkerName::Lasting(_)));
        let beginning = Beginning {
            read: read.id,
            start,
            marker,
            extent: claim.extent,
            measured_at,
            caught_up_at,
            gaps,
            records: Records::new(records, &read, absences),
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

    /// A Redis with no marker has had an export imported. Only what came after that is lost, and whatever the export
    /// lacks is found missing as usual.
    fn spare_imported(
        &self,
        start: &Start,
        records: &[OnShard],
        gaps: &mut ShardGaps,
        loss: Option<Notice>,
        cx: &Context,
    ) -> Option<Notice> {
        let Some(Notice::Loss { partition, offsets, is_from_origin }) = loss else { return loss };
        let mut first_lost = Offset::MAX;
        for OnShard { id, counted, .. } in records.iter().filter(|record| record.is_watched()) {
            let has_every_series = cx.rules.series[id.sink].iter().all(|one| counted.beginning_of(one.id).is_some());
            let is_plain = cx.rules.state == State::None && cx.rules.renewed_ttl.is_none() && start.doubt.is_none();
            let end = counted.export_end.filter(|end| end.made_at > start.history.past.rewritten_at);
            let end = end.filter(|_| has_every_series && is_plain);
            if let Some((end, gaps)) = end.zip(gaps.get_mut(id)) {
                gaps.fill(0, Position { entries: end.entries, ..Position::at(end.offset) });
            }
            first_lost = first_lost.min(end.map_or(0, |end| end.offset).max(offsets.start));
        }
        let is_from_origin = is_from_origin && first_lost == offsets.start;
        (first_lost < offsets.end || first_lost == offsets.start).then_some(Notice::Loss {
            partition,
            offsets: first_lost..offsets.end,
            is_from_origin,
        })
    }

    fn add_missing(&self, shard: &Shard, record: &mut OnShard, start: &Start, gaps: &mut Gaps, cx: &Context) {
        let (series, has_windows) = (&cx.rules.series[shard.id.sink], cx.rules.has_windows());
        // Filling a Redis that evicts would only evict more.
        if start.commits != CommitPolicy::Never && !shard.evicts {
            let add_gaps = if has_windows { missing::add_window_gap } else { missing::add_gaps };
            add_gaps(&record.counted, series, &start.history, &self.claim.extent, gaps);
        }
        missing::announce(&mut record.counted, series, gaps, has_windows);
        record.counted.tidy(series);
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

/// Where any shard's record changes, after the start of the live read.
fn cuts(records: &[OnShard], from: &Position) -> Vec<Offset> {
    let ends = records.iter().flat_map(|record| record.counted.stretches()).map(|(offsets, _)| offsets.end);
    let mut cuts: Vec<_> = ends.filter(|end| *end > from.offset).collect();
    cuts.sort_unstable();
    cuts.dedup();
    cuts
}
