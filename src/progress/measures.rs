//! Asks the source, every few seconds, where each partition begins and ends. One request is in flight at a time.

use std::time::Duration;

use super::checkpoints::INTERVAL;
use super::context::Context;
use super::partitions::Partitions;
use super::{Action, Extent, Offset, Partition, ReadId};

/// Many partitions are measured less often, so that idle ones cost next to nothing.
const COST: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Measures {
    /// When the one in flight was asked for.
    asked_at: Option<i64>,
    next: Duration,
}

pub struct Measured {
    pub asked_at: i64,
    /// Of the partitions that are being read.
    pub ends: Vec<(ReadId, Offset)>,
    /// Those whose logs have been cut or made again.
    pub replaced: Vec<Partition>,
}

impl Measures {
    pub fn advance(&mut self, partitions: &Partitions, cx: &mut Context) {
        if self.asked_at.is_some() || cx.now.elapsed < self.next || !cx.rules.is_log || !partitions.is_assigned() {
            return;
        }
        self.asked_at = Some(cx.now.wall);
        self.next = cx.now.elapsed + (COST * partitions.names().len() as u32).clamp(INTERVAL, LONGEST_INTERVAL);
        cx.act(Action::Measure(partitions.names().cloned().collect()));
    }

    pub fn on_measured(
        &mut self,
        extents: Vec<(Partition, Extent)>,
        partitions: &mut Partitions,
        cx: &Context,
    ) -> Measured {
        let asked_at = self.asked_at.take().unwrap_or(cx.now.wall);
        let mut measured = Measured { asked_at, ends: Vec::new(), replaced: Vec::new() };
        for (partition, extent) in extents {
            let Some(active) = partitions.active_mut(&partition) else {
                partitions.measure_waiting(&partition, extent);
                continue;
            };
            match active.measure(extent, asked_at) {
                true => measured.ends.extend(active.read().map(|read| (read, extent.end))),
                false => measured.replaced.push(partition),
            }
        }
        measured
    }
}
