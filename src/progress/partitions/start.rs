//! Decides where a claimed partition is read from, and which history that continues.
//!
//! Only `--reset` and a replaced log begin a new history. An offset that has expired or been moved keeps the old one,
//! which the markers remember, so that a later loss is still repaired from the true origin.

use super::activation::Findings;
use super::survey::{Found, shortfall};
use crate::coverage::EARLIEST_TIME;
use crate::progress::notice::Irreparable;
use crate::progress::{
    BatchStart, Claim, Commit, Committed, Gap, Notice, Offset, Partition, Position, Rules, RunMode, Shard, State,
    WindowPosition,
};
use crate::runtime::error::{Error, Result};

/// Commit metadata is small. A repair counts the records of any older skip after all.
const MAX_SKIPS: usize = 4;

/// What a partition keeps when it is claimed again by the same process.
#[derive(Debug, Default)]
pub struct Carryover {
    /// From the first claim, so that a run's bounds stay fixed.
    pub bounds: Option<(Position, Option<Offset>)>,
    /// As of the last checkpoint, which may be ahead of what the source has accepted.
    pub restart: Option<Box<Start>>,
    pub claimed_at: i64,
    /// Records before this have had their `foreach` and dead letter.
    pub fresh: Offset,
    /// The log was cut behind the position, some time after the record with this `$timestamp`.
    pub rewritten_after: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Start {
    /// The commit never moves back from this one.
    pub history: Commit,
    pub from: Position,
    pub commits: CommitPolicy,
    /// Records that every shard may lack. Few partitions have any.
    pub doubt: Option<Box<Gap>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitPolicy {
    Always,
    /// A bounded run that gets nowhere must not use up the startup mode's one turn.
    OnceMoved,
    /// Its markers serve this run alone.
    Never,
}

pub enum Decision {
    Start(Box<Start>),
    /// The log was cut, so the claim must be made again with a question.
    ClaimAgain,
}

pub struct Starting<'s> {
    pub rules: &'s Rules,
    pub partition: &'s Partition,
    pub claim: &'s Claim,
    pub found: &'s [Found],
    /// Those that are watched, and so can be repaired.
    pub shards: &'s [Shard],
    /// For a new history.
    pub generation: u32,
    pub now: i64,
    pub findings: &'s mut Findings,
}

impl Starting<'_> {
    pub fn decide(mut self, carryover: &mut Carryover) -> Result<Decision> {
        let mut start = match carryover.restart.clone().filter(|restart| self.still_holds(restart)) {
            Some(restart) => *restart,
            None => self.first_start()?,
        };
        let extent = &self.claim.extent;
        if self.is_of_another_log(&start.history) {
            self.remake(&mut start);
            *carryover = Carryover { bounds: carryover.bounds, ..Carryover::default() };
        } else if carryover.rewritten_after.is_some() || self.is_past_the_end(&start)? {
            let Some(newer) = self.claim.since else {
                carryover.rewritten_after = Some(start.from.last.map_or(0, |last| last.timestamp));
                return Ok(Decision::ClaimAgain);
            };
            self.report_rollback(&start.history);
            self.rewrite(&mut start, newer);
            *carryover =
                Carryover { bounds: carryover.bounds, restart: Some(start.clone().into()), ..Carryover::default() };
        } else {
            self.report_rollback(&start.history);
        }
        self.pass_deleted_records(&mut start)?;
        let history = &mut start.history;
        history.past.log = extent.log.or(history.past.log);
        self.note_job(history);
        Ok(Decision::Start(Box::new(start)))
    }

    /// Where one Redis holds a stream and its counts, an old snapshot takes both back, and so leaves nothing to repair from.
    fn report_rollback(&mut self, history: &Commit) {
        let extent = &self.claim.extent;
        let added = extent.first.entries.map(|removed| removed + extent.records);
        let records = history.position.entries.zip(added).map_or(0, |(counted, added)| counted.saturating_sub(added));
        if records > 0
            && self.shards.iter().any(|shard| shortfall(shard, self.shards, history, self.found).new_loss.is_some())
        {
            self.findings.lost.push((records, Irreparable::RolledBack));
        }
    }

    /// Enters in the history from where on the job has been as it is now.
    fn note_job(&mut self, history: &mut Commit) {
        let since = match history.past.job {
            Some((earlier, since)) if earlier == self.rules.job => since,
            Some(_) => history.position.fresh(),
            None => {
                self.findings.is_adopted = history.position.offset > history.origin && history.markers.is_empty();
                history.origin
            }
        };
        history.past.job = Some((self.rules.job, since));
    }

    /// A stream's group that is made again begins its own history.
    fn still_holds(&self, restart: &Start) -> bool {
        !(self.is_of_another_log(&restart.history) && matches!(self.claim.committed, Committed::Ours(_)))
    }

    fn is_of_another_log(&self, commit: &Commit) -> bool {
        commit.past.log.zip(self.claim.extent.log).is_some_and(|(was, is)| was != is)
    }

    fn anew(&self, from: Position, commits: CommitPolicy) -> Start {
        Start { history: Commit::starting_at(from, self.generation), from, commits, doubt: None }
    }

    fn first_start(&mut self) -> Result<Start> {
        let Claim { committed, startup, .. } = self.claim;
        let mode = &self.rules.mode;
        if !mode.commits() {
            return Ok(self.anew(*startup, CommitPolicy::Never));
        }
        let resume = |history: &Commit| Start {
            history: Commit { provisional: false, ..history.clone() },
            from: history.position,
            commits: CommitPolicy::Always,
            doubt: None,
        };
        let mut start = match committed {
            Committed::Ours(commit) if !commit.provisional => resume(commit),
            Committed::Ours(commit) => self.remembered(commit.position).unwrap_or_else(|| resume(commit)),
            Committed::Foreign { position, earlier } => resume(&self.moved_to(*position, earlier.clone())),
            Committed::Nothing => match self.remembered(*startup) {
                Some(start) => start,
                None if mode.is_bounded() => return Ok(self.anew(*startup, CommitPolicy::OnceMoved)),
                None => self.anew(*startup, CommitPolicy::Always),
            },
        };
        let commit = start.history.position;
        match mode {
            RunMode::Batch(BatchStart::Fixed) if self.is_of_another_log(&start.history) => {
                start = self.anew(*startup, CommitPolicy::Always);
            }
            RunMode::Batch(BatchStart::Fixed) if startup.offset > commit.offset => {
                let partition = self.partition.clone();
                self.findings.notices.push(Notice::StartSkips {
                    partition,
                    start: startup.offset,
                    commit: commit.offset,
                });
                start = self.anew(*startup, CommitPolicy::Never);
            }
            RunMode::Batch(BatchStart::Fixed) => start.from = *startup,
            RunMode::Batch(BatchStart::Unsaid)
                if self.rules.state == State::WholeRun && commit.offset > start.history.origin =>
            {
                return Err(Error::job(format!(
                    "the job holds state over its whole input, and an earlier run has read {} up to {}; set \
                     `scan.startup.mode` to `earliest-offset` for results over all the records, or to `group-offsets` \
                     for results over only the new ones",
                    self.partition,
                    self.partition.show(commit.offset)
                )));
            }
            _ => {}
        }
        Ok(start)
    }

    /// The history that the furthest marker tells of.
    fn history_in_markers(&self) -> Option<Commit> {
        let moved = self.found.iter().filter(|(_, marker)| marker.front.is_none_or(|front| !front.is_unmoved));
        let (_, marker) = moved.max_by_key(|(_, marker)| marker.end.rank())?;
        let mut history = Commit::starting_at(self.claim.extent.first, marker.generation);
        history.position = marker.end;
        if let Some(origin) = marker.origin {
            history.origin = origin;
            history.past = marker.past.clone();
        }
        for (at, _) in self.found {
            history.markers.resize(history.markers.len().max(at.sink + 1), Vec::new());
            history.markers[at.sink].push(at.slot);
        }
        Some(history)
    }

    /// The group has no offset of its own, so either it is new, or its offsets have expired or been deleted.
    fn remembered(&mut self, startup: Position) -> Option<Start> {
        let mut history = self.history_in_markers().filter(|_| self.rules.mode.resumes())?;
        let from = history.position;
        if !self.is_of_another_log(&history) && startup.offset != from.offset {
            self.findings.notices.push(Notice::Remembered { partition: self.partition.clone(), offset: from.offset });
        }
        // Whoever deletes a group expects what the startup mode covers to be counted again.
        history.reach_back_to(&startup);
        let doubt = (startup.offset < from.offset).then(|| Gap::doubt(startup, from).into());
        Some(Start { history, from, commits: CommitPolicy::Always, doubt })
    }

    fn moved_to(&mut self, position: Position, earlier: Option<Commit>) -> Commit {
        let history = earlier.or_else(|| self.history_in_markers());
        let Some(mut history) = history.filter(|history| !self.is_of_another_log(history)) else {
            return Commit::starting_at(position, self.generation);
        };
        // A commit may have moved the group though there was no room to store the rest of it.
        let markers = self.found.iter().filter(|(_, marker)| marker.generation == history.generation);
        let counted = markers.map(|(_, marker)| marker.end.fresh()).fold(history.position.fresh(), Offset::max);
        let skipped = counted..position.offset;
        let past = &mut history.past;
        past.skipped.retain_mut(|earlier| {
            earlier.end = earlier.end.min(position.offset);
            !earlier.is_empty()
        });
        if !skipped.is_empty() {
            past.skipped.drain(..past.skipped.len().saturating_sub(MAX_SKIPS - 1));
            past.skipped.push(skipped.clone());
            self.findings.has_skipped = true;
            self.findings.notices.push(Notice::MovedPast { partition: self.partition.clone(), offsets: skipped });
        }
        if position.offset != history.position.offset {
            history.move_to(position);
        }
        history.reach_back_to(&position);
        history
    }

    /// A start that was never in the log is a mistake. One that was has been cut off.
    fn is_past_the_end(&self, start: &Start) -> Result<bool> {
        let (next, end) = (start.from.fresh(), self.claim.extent.end);
        let was_read = next > start.history.origin && start.from == start.history.position;
        if !self.rules.is_log || next <= end {
            return Ok(false);
        }
        let is_kafka = matches!(self.partition, Partition::Kafka { .. });
        if is_kafka && !was_read && self.rules.fail_on_data_loss {
            return Err(Error::runtime(format!(
                "{}: the position {next} is past the end, {end}; to read it from its start, set `fail-on-data-loss: \
                 false`",
                self.partition
            )));
        }
        Ok(was_read || is_kafka)
    }

    fn remake(&mut self, start: &mut Start) {
        self.findings.notices.push(Notice::Remade { partition: self.partition.clone() });
        let old = &start.history;
        self.findings.earlier_life = Some(old.clone());
        // So that what the new topic has deleted already is reported.
        let is_kafka = matches!(self.partition, Partition::Kafka { .. });
        let first = if is_kafka { Position::at(0) } else { self.claim.extent.first };
        let counted = match old.position.entries {
            Some(entries) => entries.saturating_sub(old.past.entries.unwrap_or(0)),
            None => u64::try_from(old.position.fresh().saturating_sub(old.origin)).unwrap_or(0),
        };
        let window = old.position.window.map(|old| WindowPosition { seen: first.offset, clock: i64::MIN, ..old });
        let mut anew = self.anew(Position { window, ..first }, start.commits);
        anew.history.past.forgone = old.past.forgone + counted;
        anew.history.fields.clone_from(&old.fields);
        anew.history.past.skew.clone_from(&old.past.skew);
        anew.history.past.others.clone_from(&old.past.others);
        *start = anew;
    }

    /// Nothing tells where the log was cut. Live reading takes the records that look new, and a repair all the others.
    fn rewrite(&mut self, start: &mut Start, newer: Offset) {
        let history = &mut start.history;
        let first = Position::at(history.origin.min(newer).max(self.claim.extent.first.offset));
        // The cut is after any record that is older than the last one that was read.
        self.findings.rewritten_from =
            Some(if newer > first.offset { first.offset } else { history.origin.min(newer) });
        let is_repairable = !self.shards.is_empty() && self.rules.state == State::None;
        // With one record more, so that the next commit has a fingerprint again.
        let newer = if is_repairable { newer.saturating_sub(1) } else { newer };
        let resume = if is_repairable || self.rules.has_windows() { newer.max(first.offset) } else { first.offset };
        let old = start.from;
        let window = old.window.map(|window| WindowPosition {
            seen: window.seen.min(resume),
            clock: if resume < old.offset { i64::MIN } else { window.clock },
            ..window
        });
        start.from = Position { window, ..Position::at(old.offset.min(resume)) };
        start.doubt = is_repairable.then(|| Gap::doubt(first, start.from).into());
        // A stream whose ids are times gives its new entries later ones.
        if old.latest_time().is_none_or(|time| time < EARLIEST_TIME)
            || matches!(self.partition, Partition::Kafka { .. })
        {
            history.past.rewritten_at = self.now;
        }
        // Older markers would speak for offsets that now hold other records.
        history.generation = self.generation;
        history.markers.clear();
        history.move_to(start.from);
        history.reach_back_to(&start.from);
        history.past.skipped.retain(|skipped| skipped.end <= resume);
        self.findings.notices.push(Notice::Rewritten { partition: self.partition.clone(), resume: start.from.offset });
    }

    /// A stream's reader counts what was trimmed, since its ids don't tell.
    fn pass_deleted_records(&mut self, start: &mut Start) -> Result<()> {
        let deleted = start.from.offset..self.claim.extent.first.offset;
        if deleted.is_empty() || !matches!(self.partition, Partition::Kafka { .. }) {
            return Ok(());
        }
        let first = deleted.end;
        let (records, reason) = ((deleted.end - deleted.start) as u64, Irreparable::DeletedUnread(deleted));
        if self.rules.fail_on_data_loss {
            let notice = Notice::RecordsLost { partition: self.partition.clone(), records, reason };
            return Err(Error::runtime(format!(
                "{notice}; to go on from offset {first}, set `fail-on-data-loss: false`"
            )));
        }
        self.findings.lost.push((records, reason));
        start.from.offset = first;
        if let Some(window) = &mut start.from.window {
            window.seen = window.seen.max(first);
        }
        Ok(())
    }
}
