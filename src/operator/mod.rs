//! The steps of a pipeline, as workers run them.
//!
//! A [`Program`] is cut into stages wherever records must meet: at an operator with state, or a move between shards.
//! Within a stage a record goes down chains of operators, each of which calls the next.

pub mod fold;
pub mod hold;
mod keys;
mod output;
pub mod reducer;
pub mod stage;
pub mod stateless;
pub mod window;

use std::sync::Arc;

use jiff::tz::TimeZone;
pub use output::{Bad, Item, Items, NO_MESSAGE, Output};

use crate::expr::{Fault, Record};
use crate::format::{Fields, Format};
use crate::source::Metadata;

pub type Chain = Vec<Arc<dyn Operator>>;

pub trait Operator: Send + Sync {
    /// Passes the record to `rest` any number of times.
    fn apply<'a>(&'a self, record: &mut Record<'a>, out: &mut Output, rest: Rest<'a>) -> Result<(), Fault>;
}

/// The operators that follow one.
#[derive(Clone, Copy)]
pub struct Rest<'a>(pub &'a [Arc<dyn Operator>]);

impl<'a> Rest<'a> {
    #[inline]
    pub fn run(self, record: &mut Record<'a>, out: &mut Output) -> Result<(), Fault> {
        match self.0.split_first() {
            Some((next, rest)) => next.apply(record, out, Rest(rest)),
            None => Ok(()),
        }
    }
}

pub struct Program {
    pub format: Arc<dyn Format>,
    pub fields: Fields,
    /// The `$` fields that are named, with their slots.
    pub metadata: Vec<(Metadata, usize)>,
    /// What each decoded record goes through.
    pub chains: Vec<Chain>,
    /// Each feeds only later ones.
    pub stages: Vec<stage::Stage>,
    pub windowing: Option<Windowing>,
    /// The stage of a `limit` after which no more input is needed.
    pub ends_with_stage: Option<usize>,
    pub state_limit: usize,
    /// Their names.
    pub slots: Vec<String>,
    pub outlets: usize,
    pub zone: TimeZone,
}

pub struct Windowing {
    pub window: window::Window,
    /// The outlet that has each record's time.
    pub clock: usize,
    pub start_slot: usize,
    pub end_slot: usize,
}

impl Program {
    pub fn has_state(&self) -> bool {
        self.stages.iter().any(|stage| stage.state.is_some())
    }
}
