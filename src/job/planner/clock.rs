//! Where in a pipeline a window's time is read.
//!
//! As early as it can be, so that records which a filter drops still move the clock, and so that a `map` need not
//! keep the field. That is at the source, or else after the last operator that makes a field of the time's expression.

use super::{Planner, Stream};
use crate::engine::operator::Windowing;
use crate::job::expression::Term;
use crate::job::plan::logical::Step;
use crate::job::scope::{Rest, Scope};
use crate::job::settings::WindowSettings;
use crate::job::text::{Location, Text};
use crate::record::expr::{Node, Typed};
use crate::record::value::Type;
use crate::runtime::error::Result;
use crate::runtime::units::show_duration;

#[derive(Clone)]
pub struct Point {
    operators: usize,
    scope: Scope,
}

#[derive(Clone)]
pub struct Reading {
    chain: usize,
    /// Those of the chain that come before it.
    operators: usize,
    time: Term,
}

/// Tells two values apart by the slots that they read.
fn slots_of(typed: Option<&Typed>) -> Vec<usize> {
    let mut slots = Vec::new();
    typed.inspect(|typed| {
        typed.node.visit(&mut |node| slots.extend(if let Node::Slot(slot) = node { Some(*slot) } else { None }))
    });
    slots
}

fn open_row(scope: &Scope) -> Option<&Typed> {
    if let Rest::Row(row) = &scope.rest { Some(row) } else { None }
}

impl Planner {
    pub(super) fn note_change(&self, stream: &mut Stream) {
        if self.settings.window.is_some() && self.stages.is_empty() {
            stream.history.push(Point { operators: self.chains[stream.tails[0]].1.len(), scope: stream.scope.clone() });
        }
    }

    /// SQL's `TUMBLE` says where.
    pub fn read_time_here(&self, stream: &mut Stream, time: &Term) {
        let here =
            |chain: &usize| Reading { chain: *chain, operators: self.chains[*chain].1.len(), time: time.clone() };
        stream.clocks = stream.tails.iter().map(here).collect();
    }

    fn place(&mut self, history: &[Point], time: &Text) -> Result<(usize, Term)> {
        let filled = time.filled()?;
        let names: Vec<_> = filled
            .split(|char: char| !char.is_alphanumeric() && !"_$".contains(char))
            .filter(|word| !word.is_empty())
            .collect();
        let [.., before, here] = history else { return Ok((0, self.compile(&history[0].scope, time)?)) };
        let is_made = |name: &&str| {
            here.scope.get(name).is_some() && slots_of(here.scope.get(name)) != slots_of(before.scope.get(name))
        };
        if names.iter().any(is_made) {
            return Ok((here.operators, self.compile(&here.scope, time)?));
        }
        let is_new_row =
            open_row(&here.scope).is_some() && slots_of(open_row(&here.scope)) != slots_of(open_row(&before.scope));
        if !is_new_row || filled.starts_with('$') {
            return self.place(&history[..history.len() - 1], time);
        }
        // Only the data knows whether the time is in the new record or was in the one that it came from.
        let checked = self.slots.paths.len();
        let (inner, outer) = (self.compile(&here.scope, time)?, self.place(&history[..history.len() - 1], time).ok());
        self.slots.paths.truncate(checked);
        let either =
            [inner.clone()].into_iter().chain(outer.map(|(_, outer)| outer)).map(|term| term.typed.node).collect();
        Ok((
            here.operators,
            Term {
                typed: Typed { form: inner.typed.form.clone(), ..Typed::new(Node::Coalesce(either), Type::Any) },
                ..inner
            },
        ))
    }

    /// Before the first exchange of a job with a window.
    pub(super) fn start_clock(&mut self, stream: &Stream, settings: &WindowSettings, at: &Location) -> Result<()> {
        let mut readings = stream.clocks.clone();
        if let Some(time) = &settings.time {
            let (operators, time) = self.place(&stream.history, time)?;
            readings.push(Reading { chain: stream.tails[0], operators, time });
        }
        if readings.len() != stream.tails.len() || self.stages_of(stream).any(|stage| stage > 0) {
            return Err(at.error("where one query of a script has a TUMBLE, all that group or sort need one"));
        }
        let window = settings.window;
        if self.windowing.is_none() {
            // No stage is sent them: each fills them for itself.
            let [start_slot, end_slot] = ["window_start", "window_end"].map(|name| self.slots.fresh(name, usize::MAX));
            self.windowing = Some(Windowing { window, start_slot, end_slot });
            let (size, lateness) = (show_duration(window.size), show_duration(window.lateness));
            self.describe("window", format_args!("{size} of {}, lateness {lateness}", readings[0].time.text));
        }
        let arrival = slots_of(self.slots.metadata("$timestamp").as_ref()).pop();
        for Reading { chain, operators, time } in readings {
            let time = time.checked(Typed::point_in_time)?;
            self.warn_if_volatile(&time);
            self.chains[chain].1.insert(operators, Step::Clock { time: time.operand(), arrival });
        }
        Ok(())
    }

    pub(super) fn bind_window(&self, scope: &mut Scope) {
        if let Some(windowing) = &self.windowing {
            for (name, slot) in [("$window_start", windowing.start_slot), ("$window_end", windowing.end_slot)] {
                scope.bind(name, Typed::new(Node::Slot(slot), Type::Timestamp(3)).formed(name, []));
            }
        }
    }
}
