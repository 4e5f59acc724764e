//! Connects a job's sinks for each session, with recovery where it can be had.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::ledger::Ticket;
use super::recovery::{LinkSockets, Markers};
use crate::error::{Error, Result};
use crate::operator::Items;
use crate::redis::Client;
use crate::sink::{self, Connected, Role, Target};
use crate::source::{Lane, Position};
use crate::telemetry::Metrics;

/// What lasts from one session to the next.
pub struct Outlets {
    outlets: Vec<Outlet>,
    metrics: Metrics,
    /// Redirects met while placing markers, after each of which other slots are tried.
    redirects: usize,
}

struct Outlet {
    number: usize,
    target: Arc<dyn Target>,
    client: Option<Client>,
    /// Whether the server allows recovery. None before it is asked.
    recovers: Option<bool>,
}

pub struct Inlet {
    /// The outlet of the program whose items go here.
    pub number: usize,
    pub role: Role,
    pub deliveries: mpsc::Sender<(Items, Ticket)>,
}

pub struct Opened {
    pub inlets: Vec<Inlet>,
    pub sinks: JoinSet<Result<()>>,
    /// One for each sink with counters.
    pub recovery: Vec<Recovery>,
    /// Where each lane is to be read from.
    pub starts: Vec<Position>,
}

pub enum Recovery {
    On(Markers<LinkSockets>),
    Off,
    /// Earlier markers stay true, only old, so commits go on naming them.
    Refused,
}

impl Outlets {
    pub fn new(targets: &[(usize, Arc<dyn Target>)], metrics: &Metrics) -> Self {
        let outlet = |(number, target): &(usize, Arc<dyn Target>)| {
            let client = target.redis().map(|endpoint| Client::new(endpoint, metrics));
            Outlet { number: *number, target: Arc::clone(target), client, recovers: None }
        };
        Self { outlets: targets.iter().map(outlet).collect(), metrics: metrics.clone(), redirects: 0 }
    }

    pub async fn open(&mut self, lanes: &[Lane]) -> Result<Opened> {
        let opened = self.try_open(lanes).await;
        self.redirects += usize::from(opened.as_ref().is_err_and(|error| error.is_reply("ASK")));
        opened
    }

    async fn try_open(&mut self, lanes: &[Lane]) -> Result<Opened> {
        let starts = lanes.iter().map(|lane| lane.commit.position).collect();
        let mut opened = Opened { inlets: Vec::new(), sinks: JoinSet::new(), recovery: Vec::new(), starts };
        for outlet in &mut self.outlets {
            let mut link = None;
            if let Role::Counters { .. } = outlet.target.role() {
                let recovery = outlet.recovery(opened.recovery.len(), lanes, self.redirects).await?;
                if let Recovery::On(markers) = &recovery {
                    link = Some(Arc::clone(&markers.sockets.link));
                    let surviving = markers.survey(lanes).await?;
                    opened
                        .starts
                        .iter_mut()
                        .zip(surviving)
                        .for_each(|(start, surviving)| *start = surviving.min(*start));
                }
                opened.recovery.push(recovery);
            }
            if let (Some(client), None) = (&outlet.client, &link) {
                client.link().await?;
            }
            outlet
                .start(Connected { metrics: self.metrics.clone(), client: outlet.client.clone(), link }, &mut opened)?;
        }
        take_over_replays(lanes, &mut opened.starts);
        for recovery in &mut opened.recovery {
            if let Recovery::On(markers) = recovery {
                markers.checkpoint(&opened.starts).await?;
            }
        }
        self.report(lanes, &opened);
        Ok(opened)
    }

    fn report(&self, lanes: &[Lane], opened: &Opened) {
        let counters = self.outlets.iter().filter(|outlet| matches!(outlet.target.role(), Role::Counters { .. }));
        self.metrics
            .recovery_enabled
            .set(counters.map(|outlet| outlet.recovers == Some(true)).min().unwrap_or(false).into());
        for (lane, start) in lanes.iter().zip(&opened.starts).filter(|(lane, start)| **start < lane.commit.position) {
            let from = if *start == Position::at(lane.commit.origin) { "the origin, " } else { "" };
            let (start, commit) = (lane.partition.show(start.offset), lane.partition.show(lane.commit.position.offset));
            let partition = &lane.partition;
            tracing::warn!(
                "Redis lost writes that it had acknowledged: replaying {partition} from {from}{start} to {commit}"
            );
            self.metrics.replays.inc();
        }
    }
}

/// A stream's later lanes are consumers that the first has adopted. Their markers go once they are replayed, so the
/// first one's must not vouch for more than theirs do.
fn take_over_replays(lanes: &[Lane], starts: &mut [Position]) {
    let mut first = 0;
    for (index, lane) in lanes.iter().enumerate() {
        if lane.partition != lanes[first].partition {
            first = index;
        } else if index != first && starts[index] < lane.commit.position {
            starts[first] = starts[first].min(Position::at(starts[index].offset));
        }
    }
}

impl Outlet {
    async fn recovery(&mut self, sink: usize, lanes: &[Lane], redirects: usize) -> Result<Recovery> {
        let wanted = self.target.role() == Role::Counters { recovers: true };
        let Some(client) = self.client.as_ref().filter(|_| wanted && lanes.iter().all(|lane| lane.marker.is_some()))
        else {
            return Ok(Recovery::Off);
        };
        let markers = Markers::new(LinkSockets::open(client.open().await?).await?, sink, lanes, redirects);
        match (markers.refusal().await?, self.recovers) {
            // A right that is withdrawn from a running job is an outage.
            (Some(refusal), Some(true)) => return Err(Error::outage(format!("Redis answered {refusal}"))),
            (Some(refusal), None) => tracing::warn!("recovery is off, so writes that Redis loses stay lost: {refusal}"),
            (Some(_), Some(false)) => {}
            (None, _) => {
                self.recovers = Some(true);
                return Ok(if lanes.is_empty() { Recovery::Off } else { Recovery::On(markers) });
            }
        }
        self.recovers = Some(false);
        Ok(Recovery::Refused)
    }

    fn start(&self, connected: Connected, opened: &mut Opened) -> Result<()> {
        let (role, metrics) = (self.target.role(), connected.metrics.clone());
        let (deliveries, mut queue) = mpsc::channel(2);
        let flushed = move |tickets: Vec<Ticket>, items: usize, took: std::time::Duration| {
            tickets.into_iter().for_each(Ticket::acknowledge);
            match role {
                Role::DeadLetters => metrics.dead_letters.inc_by(items as u64),
                Role::Commands => {}
                Role::Counters { .. } | Role::Display => {
                    metrics.records_out.inc_by(items as u64);
                    metrics.flush_size.observe(items as f64);
                    metrics.flush_seconds.observe(took.as_secs_f64());
                }
            }
        };
        let (sink, limits) = (self.target.open(connected)?, self.target.limits());
        opened.sinks.spawn(async move { sink::drive(sink, limits, &mut queue, flushed).await });
        opened.inlets.push(Inlet { number: self.number, role, deliveries });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Commit, Partition};

    #[test]
    fn a_consumer_replays_from_as_far_back_as_any_that_it_adopts() {
        let lane = |(stream, offset): (&str, u128)| {
            let partition = Arc::new(Partition::Stream(stream.into()));
            Lane { partition, commit: Commit::starting_at(offset), marker: None, size: None }
        };
        let lanes = [("a", 90), ("a", 50), ("a", 10), ("b", 90), ("b", 50)].map(lane);
        let mut starts = [90, 20, 10, 90, 50].map(Position::at);
        take_over_replays(&lanes, &mut starts);
        assert_eq!(starts.map(|start| start.offset), [20, 20, 10, 90, 50]);
    }
}
