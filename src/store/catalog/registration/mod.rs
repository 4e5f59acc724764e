//! Enters a run in one sink's catalog and journal before it writes, and keeps the entries up while it runs.

mod ending;
mod entering;
mod running;

use std::sync::Arc;

use super::Definition;
use super::entry::Role;
use super::inputs::{Inputs, MarkerNames};
use super::upkeep::Upkeep;
use crate::coverage::Journal;
use crate::runtime::telemetry::Metrics;
use crate::store::closed::Closed;
use crate::store::layout::NamedCounter;

/// A rolling update may take longer, and is then reported too.
const DISPUTE_PATIENCE: i64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// It commits for the job's group.
    Member {
        resets: bool,
    },
    /// It reads files or keys.
    OneOff,
    Backfill {
        is_log: bool,
    },
    /// It merges counts in, and enters itself what they hold. `is_log` is of the job's own source.
    Import {
        is_log: bool,
    },
}

/// What the rest of the run has learnt.
#[derive(Clone, Default)]
pub struct Facts {
    /// Of all the source's partitions, whoever reads them.
    pub marker_names: Option<MarkerNames>,
    /// One was deleted while no replica ran.
    pub has_lost_a_partition: bool,
}

pub struct Registration {
    definition: Definition,
    kind: RunKind,
    /// Of a run over files or an import: the buckets that it leaves alone.
    pub closed: Closed,
    /// See [`crate::coverage::Change::Lost`].
    run: u64,
    metrics: Metrics,
    /// None where the user may not use the catalog.
    entered: Option<Entered>,
    inputs: Inputs,
    /// The journal's version when the run first entered it, and the journal as it was last read.
    first_version: Option<i64>,
    journal: Option<Arc<Journal>>,
    has_warned: bool,
    /// The counters whose records this run has made, and whether the job had one before.
    created: Vec<String>,
    had_record: bool,
    /// When another definition was first, and last, found in the job's record.
    dispute: Option<(i64, i64)>,
}

struct Entered {
    /// Its markers' slots. None with recovery off.
    slots: Option<Vec<u16>>,
    role: Role,
    upkeep: Upkeep,
    /// When it last looked for changes that the journal no longer needs, and for other jobs that share a counter.
    tidied_at: i64,
    shared_at: i64,
}

impl Registration {
    pub fn new(definition: Definition, kind: RunKind, run: u64, metrics: &Metrics) -> Self {
        let mut inputs = Inputs::default();
        inputs.resets = kind == RunKind::Member { resets: true };
        Self {
            definition,
            kind,
            closed: Closed::new(),
            run,
            metrics: metrics.clone(),
            entered: None,
            inputs,
            first_version: None,
            journal: None,
            has_warned: false,
            created: Vec::new(),
            had_record: false,
            dispute: None,
        }
    }

    pub fn has_entered(&self) -> bool {
        self.entered.is_some()
    }

    pub fn has_sets(&self) -> bool {
        self.definition.counters.iter().any(|declared| declared.meaning.has_sets())
    }

    /// Whether the sink is to list the keys that it writes.
    pub fn is_indexed(&self) -> bool {
        self.entered.as_ref().is_some_and(|entered| entered.role.is_indexed)
    }

    /// The named counters that have an index.
    pub fn indexed(&self) -> Vec<NamedCounter> {
        let layouts = self.definition.counters.iter().filter_map(|declared| declared.layout.clone());
        layouts.filter(|layout| self.is_indexed() && layout.can_be_indexed()).collect()
    }

    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.as_ref().filter(|_| self.has_entered())
    }

    fn is_member(&self) -> bool {
        matches!(self.kind, RunKind::Member { .. })
    }

    fn is_import(&self) -> bool {
        matches!(self.kind, RunKind::Import { .. })
    }

    /// Whether the job's own runs end, so that its record says if the last one did.
    fn is_one_off(&self) -> bool {
        matches!(self.kind, RunKind::OneOff | RunKind::Import { is_log: false })
    }

    fn reads_files(&self) -> bool {
        matches!(self.kind, RunKind::OneOff | RunKind::Backfill { is_log: false })
    }

    fn is_disputed(&self) -> bool {
        self.dispute.is_some_and(|(first, last)| last - first > DISPUTE_PATIENCE)
    }

    fn warn_once(&mut self, warning: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{warning}");
        }
    }
}
