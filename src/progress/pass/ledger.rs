//! Decides how far each read has been counted.
//!
//! Tickets are acknowledged in any order, but positions move only across the unbroken run of acknowledged ones, in the
//! order they were issued. A ticket that is never acknowledged holds them back for good, so the worst that a failure
//! can cause is a replay, which `PFADD` absorbs.

use std::collections::VecDeque;

use crate::progress::{Offset, Position, Reach, ReadId, Summary, TicketId};

/// What is true once a ticket, and all before it, are acknowledged.
#[derive(Debug, Clone)]
pub enum Milestone {
    /// The source had deleted records among the read's offsets before this one.
    Deleted {
        read: ReadId,
        before: Offset,
        is_thinned: bool,
    },
    Summarized(Box<Summary>),
    Reached(ReadId, Position),
    Finished(ReadId, Reach),
}

impl Milestone {
    pub fn read(&self) -> ReadId {
        match self {
            Self::Summarized(summary) => summary.read,
            Self::Deleted { read, .. } | Self::Reached(read, _) | Self::Finished(read, _) => *read,
        }
    }
}

struct Issued {
    ticket: TicketId,
    is_acknowledged: bool,
    milestones: Vec<Milestone>,
}

#[derive(Default)]
pub struct Ledger {
    open: VecDeque<Issued>,
    issued: u64,
}

impl Ledger {
    pub fn issue(&mut self, milestones: Vec<Milestone>) -> TicketId {
        self.issued += 1;
        let ticket = TicketId(self.issued);
        self.open.push_back(Issued { ticket, is_acknowledged: false, milestones });
        ticket
    }

    /// Milestones that wait only for the tickets issued so far.
    pub fn append(&mut self, milestones: Vec<Milestone>) {
        let ticket = self.issue(milestones);
        self.acknowledge(ticket, Vec::new());
    }

    pub fn acknowledge(&mut self, ticket: TicketId, summaries: Vec<Summary>) {
        if let Ok(place) = self.open.binary_search_by_key(&ticket, |issued| issued.ticket) {
            assert!(!self.open[place].is_acknowledged, "a ticket is acknowledged once");
            let issued = &mut self.open[place];
            issued.is_acknowledged = true;
            // What was read must be known before the position that follows it.
            let deletions = issued.milestones.iter().take_while(|one| matches!(one, Milestone::Deleted { .. })).count();
            issued
                .milestones
                .splice(deletions..deletions, summaries.into_iter().map(Box::new).map(Milestone::Summarized));
        }
    }

    /// Nothing after the ticket will be written, and it stands for `milestones` alone.
    pub fn cut_at(&mut self, ticket: TicketId, milestones: Vec<Milestone>) {
        self.open.retain(|issued| issued.ticket <= ticket);
        if let Some(issued) = self.open.back_mut().filter(|issued| issued.ticket == ticket) {
            issued.milestones.retain(|milestone| matches!(milestone, Milestone::Deleted { .. }));
            issued.milestones.extend(milestones);
        }
    }

    pub fn take_due(&mut self) -> Vec<Milestone> {
        let mut due = Vec::new();
        while let Some(issued) = self.open.pop_front_if(|issued| issued.is_acknowledged) {
            due.extend(issued.milestones);
        }
        due
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
