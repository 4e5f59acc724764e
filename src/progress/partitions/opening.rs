//! Makes the record that each shard begins with, from a partition's markers, its commit and the job's journal.

use super::activation::{Activation, Findings};
use super::missing;
use super::records::OnShard;
use super::start::{CommitPolicy, Start};
use super::survey::{Found, Witnesses, witnesses};
use crate::coverage::{ALWAYS, Arrivals, Counted, Ended, Holds, Journal};
use crate::progress::context::Context;
use crate::progress::notice::Irreparable;
use crate::progress::stored::inherit;
use crate::progress::{Commit, Marker, Offset, Partition, RunMode, Shard};

pub struct Opening<'o> {
    pub activation: &'o Activation<'o>,
    pub start: &'o Start,
    pub found: &'o [Found],
    pub cx: &'o Context,
}

/// A marker of another generation still tells what was counted, as long as the offsets are those of the same log.
fn is_of_life(marker: &Marker, commit: &Commit) -> bool {
    marker.past.log.zip(commit.past.log).map_or(marker.generation == commit.generation, |(own, other)| own == other)
}

impl Opening<'_> {
    pub fn records(&self, findings: &Findings, has_loss: bool) -> Vec<OnShard> {
        let mut records = Vec::new();
        for (sink, series) in self.cx.rules.series.iter().enumerate() {
            let mut shards = self.shards_of(sink).peekable();
            if shards.peek().is_none() {
                let ((id, slots), mut counted) = (OnShard::unwatched(sink), Counted::default());
                self.extend(&mut counted);
                records.push(OnShard { id, slots, counted });
            }
            for shard in shards {
                let mut counted = self.found_on(shard, &self.start.history, findings.rewritten_from);
                if counted.end() == 0 && findings.is_adopted {
                    counted = self.adopted(sink);
                }
                if has_loss {
                    counted.lost_at = self.cx.now.wall;
                }
                let unrecorded =
                    self.found.iter().map(|(_, marker)| marker.end.offset).fold(counted.end(), Offset::min);
                self.extend(&mut counted);
                counted.begin_writing(series, &(unrecorded..self.activation.claim.extent.end), self.cx.now.wall);
                records.push(OnShard { id: shard.id, slots: shard.slots.clone(), counted });
            }
        }
        records
    }

    fn shards_of(&self, sink: usize) -> impl Iterator<Item = &Shard> {
        self.activation.shards.iter().filter(move |shard| shard.id.sink == sink)
    }

    fn with_journal<T>(&self, sink: usize, work: impl FnOnce(&Journal, &str) -> T) -> T {
        let journal = self.activation.journals.get(&sink).filter(|_| self.start.commits != CommitPolicy::Never);
        work(journal.map_or(&Journal::default(), |journal| journal), &self.activation.partition.to_string())
    }

    /// What the markers say that the shard holds of the commit's log.
    fn found_on(&self, shard: &Shard, commit: &Commit, rewritten_from: Option<Offset>) -> Counted {
        let now = self.cx.now.wall;
        let own = self.found.iter().filter(|(_, marker)| is_of_life(marker, commit));
        let Witnesses { markers, are_all } = witnesses(shard, self.activation.shards, commit, own);
        self.with_journal(shard.id.sink, |journal, input| {
            let each = markers.into_iter().map(|(marker, may_be_older_than_move)| {
                let mut counted = marker.counted(journal, input, now);
                if marker.generation != commit.generation {
                    let is_latest = self.found.iter().all(|(_, other)| other.generation == marker.generation);
                    counted.doubt_from(rewritten_from.filter(|_| is_latest).unwrap_or(commit.origin), now);
                    if commit.generation == self.start.history.generation {
                        counted.cut_at(self.activation.claim.extent.end);
                    }
                }
                if may_be_older_than_move || !are_all {
                    counted.lose(&(0..Offset::MAX), &ALWAYS);
                }
                counted
            });
            each.reduce(|least, other| least.least(&other)).unwrap_or_else(|| {
                let read = (!commit.markers.is_empty())
                    .then(|| commit.origin..commit.position.fresh().max(commit.read_before()));
                Counted::recalled(read, commit.past.absent, |counted| {
                    journal.apply(counted, input, commit.past.log, now)
                })
            })
        })
    }

    fn adopted(&self, sink: usize) -> Counted {
        let Commit { position, past, .. } = &self.start.history;
        self.with_journal(sink, |journal, input| {
            let mut counted = inherit(journal, 0, position.fresh(), self.cx.now.wall);
            journal.apply(&mut counted, input, past.log, self.cx.now.wall);
            counted
        })
    }

    /// Enters the records up to the start that the shard holds nothing of.
    fn extend(&self, counted: &mut Counted) {
        let (Start { history, from, .. }, extent) = (self.start, &self.activation.claim.extent);
        let unknown = Arrivals::by(self.cx.now.wall);
        let is_stream = matches!(self.activation.partition, Partition::Stream(_));
        let before_origin = match &self.cx.rules.mode {
            _ if !history.began_late(is_stream) => Arrivals::NONE,
            // The source has said that this is the first record from that time on.
            RunMode::Backfill(times) if history.origin > extent.first.offset => {
                Arrivals::by(times.start.saturating_sub(1))
            }
            _ => unknown,
        };
        counted.extend_to(history.origin, before_origin);
        counted.extend_to(history.position.fresh().max(from.fresh()), unknown);
        missing::note_empty_start(counted, history, extent);
    }

    /// Nothing can read an earlier topic of this name, and nothing tells what it held unread.
    pub fn end_earlier_lives(&self, findings: &mut Findings) {
        let (history, now) = (&self.start.history, self.cx.now.wall);
        let is_kafka = matches!(self.activation.partition, Partition::Kafka { .. });
        let marked = self.found.iter().map(|(_, marker)| marker).filter(|marker| !is_of_life(marker, history));
        let marked = marked.filter(|marker| marker.past.log.is_some() && history.past.log.is_some());
        let mut lives = Vec::from_iter(findings.earlier_life.take().filter(|_| is_kafka));
        for Marker { generation, past, .. } in marked {
            if lives.iter().all(|life| life.past.log != past.log) {
                lives.push(Commit { generation: *generation, past: past.clone(), ..history.clone() });
            }
        }
        // An earlier release has left no word of its lives but this.
        let is_unrecorded = |reason: &Irreparable| match reason {
            Irreparable::EarlierLog => history.past.others.iter().all(|others| others.times.is_empty()),
            Irreparable::RolledBack => true,
            _ => false,
        };
        let has_lost_more = findings.lost.iter().any(|(_, reason)| is_unrecorded(reason));
        for sink in (0..self.cx.rules.series.len()).filter(|_| self.start.commits != CommitPolicy::Never) {
            let name = |life: Option<u32>| Ended::name_of(&self.activation.partition.to_string(), life);
            for life in &lives {
                let each = self.shards_of(sink).map(|shard| self.found_on(shard, life, None));
                let counted = each.reduce(|least, other| least.least(&other)).unwrap_or_default();
                findings.ended.push((sink, Ended::of(name(life.past.log), &counted, &life.past.skew, Some(now))));
            }
            if has_lost_more {
                let parts = vec![(history.past.skew.times(Arrivals::by(now), None), Holds::default())];
                findings.ended.push((
                    sink,
                    Ended { name: name(Some(now as u32)), parts, is_lead_unknown: true, ..Ended::default() },
                ));
            }
        }
    }
}
