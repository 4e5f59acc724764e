//! The operators that hold state or move records, each of which starts a new stage.

use std::ops::Range;
use std::sync::Arc;

use bumpalo::Bump;

use super::{Planner, Stream};
use crate::engine::operator::hold::Hold;
use crate::engine::operator::reducer::{Reduce, Reducer};
use crate::engine::operator::stage::Route;
use crate::job::closure::{Closure, ClosureReducer, to_json};
use crate::job::expression::Term;
use crate::job::plan::logical::{self, Stage, State, Step};
use crate::job::scope::Scope;
use crate::job::text::{Location, Text};
use crate::record::expr::{Node, Typed};
use crate::record::value::ordering::Direction;
use crate::record::value::{Context, Record, Type, Value, pack};
use crate::runtime::error::Result;

const MAX_STAGES: usize = 200;

#[derive(Clone)]
pub enum Reduction {
    /// Of `acc` and the scope's fields.
    Expression(Text),
    Closure(Closure),
}

/// One value that a fold keeps for each group.
pub struct Aggregate {
    /// What the reduction sees besides `acc`.
    pub scope: Scope,
    pub reduction: Reduction,
    pub zero: Option<Term>,
    /// Records where it is NULL are passed over.
    pub only_with: Option<Term>,
    pub distinct: bool,
    pub result: usize,
}

impl Planner {
    /// Gives the term a slot of its own on this side of an exchange, to be read on the other.
    fn carry(&mut self, stream: &Stream, term: &Term) -> Result<usize> {
        match term.typed.node {
            Node::Slot(slot) if self.slots.all[slot].filled != usize::MAX => Ok(slot),
            _ => {
                let slot = self.fresh(stream, &term.text);
                self.push(stream, Step::Assign { slot, value: term.operand() }, &term.at).map(|()| slot)
            }
        }
    }

    fn exchange(&mut self, stream: &mut Stream, route: Route, state: Option<State>, at: &Location) -> Result<()> {
        if self.stages.len() == MAX_STAGES {
            return Err(at.error(format_args!("the job has more than {MAX_STAGES} operators with state")));
        }
        let is_entry = self.stages_of(stream).any(|stage| stage == 0);
        if let Some(settings) = self.settings.window.clone().filter(|_| is_entry) {
            self.start_clock(stream, &settings, at)?;
        }
        self.push(stream, Step::Exchange { stage: self.stages.len(), route }, at)?;
        self.stages.push(Stage { is_entry, state, steps: Vec::new() });
        self.chains.push((self.stages.len(), Vec::new()));
        (stream.tails, stream.clocks) = (vec![self.chains.len() - 1], Vec::new());
        self.bind_window(&mut stream.scope);
        Ok(())
    }

    /// For the plan, and for the refusal of an unbounded job with no window.
    pub fn describe_state(&mut self, operator: &str, details: impl std::fmt::Display, at: &Location) {
        self.first_state.get_or_insert_with(|| (format!("`{operator}`"), at.clone()));
        self.describe(operator, details);
    }

    /// By a key's hash slot, or with none all to one shard.
    pub fn repartition(&mut self, stream: &mut Stream, key: Option<&Term>, at: &Location) -> Result<()> {
        self.describe(if key.is_some() { "repartition" } else { "collect" }, key.map_or("", |key| &key.text));
        let route = key.map(|key| self.carry(stream, key)).transpose()?.map_or(Route::First, Route::Key);
        self.exchange(stream, route, None, at)
    }

    pub fn distinct(&mut self, stream: &mut Stream, key: &Term) -> Result<()> {
        self.describe_state("distinct", &key.text, &key.at);
        let slot = self.carry(stream, key)?;
        self.exchange(stream, Route::Key(slot), Some(State::Hold(Hold::Distinct(slot))), &key.at)
    }

    pub fn sort(&mut self, stream: &mut Stream, keys: &[(Term, Direction)], at: &Location) -> Result<()> {
        let shown: Vec<_> = keys
            .iter()
            .map(|(key, direction)| format!("{}{}", key.text, if direction.descending { " DESC" } else { "" }))
            .collect();
        self.describe_state("sort", shown.join(", "), at);
        let keys =
            keys.iter().map(|(key, direction)| Ok((self.carry(stream, key)?, *direction))).collect::<Result<_>>()?;
        self.exchange(stream, Route::First, Some(State::Hold(Hold::Sort(keys))), at)
    }

    pub fn limit(&mut self, stream: &mut Stream, wanted: Range<u64>, at: &Location) -> Result<()> {
        self.describe_state("limit", format_args!("{} after {}", wanted.end - wanted.start, wanted.start), at);
        if !self.sinks.write_to_redis() && self.sinks.displays.is_empty() && self.ends_with_stage.is_none() {
            self.ends_with_stage = Some(self.stages.len());
        }
        self.exchange(stream, Route::First, Some(State::Hold(Hold::Limit(wanted))), at)
    }

    /// A slot for a result of the fold that is added next.
    pub fn result_slot(&mut self, name: &str) -> usize {
        self.slots.fresh(name, self.stages.len() + 1)
    }

    /// Afterwards the scope is empty, and the key is read by what this gives.
    pub fn fold(
        &mut self,
        stream: &mut Stream,
        key: Option<&Term>,
        aggregates: Vec<Aggregate>,
        kind: FoldKind,
        at: &Location,
    ) -> Result<Option<Typed>> {
        let key_slot = key.map(|key| self.carry(stream, key)).transpose()?;
        let aggregates =
            aggregates.into_iter().map(|aggregate| self.accumulator(stream, aggregate, at)).collect::<Result<_>>()?;
        let route = if kind == FoldKind::Local { Route::Stay } else { key_slot.map_or(Route::First, Route::Key) };
        let fold =
            State::Fold { key: key_slot, aggregates, always_emits: kind == FoldKind::AlwaysEmits && key.is_none() };
        stream.scope = Scope::default();
        self.exchange(stream, route, Some(fold), at)?;
        Ok(key.zip(key_slot).map(|(key, slot)| Typed { node: Node::Slot(slot), origin: None, ..key.typed.clone() }))
    }

    fn accumulator(&mut self, stream: &Stream, aggregate: Aggregate, at: &Location) -> Result<logical::Aggregate> {
        let Aggregate { mut scope, reduction, zero, only_with, distinct, result } = aggregate;
        let (arena, zone) = (Bump::new(), self.settings.zone.clone());
        let nothing = Record { slots: &mut [], cx: Context { arena: &arena, zone: &zone } };
        let start = zero.as_ref().map(|zero| zero.typed.node.eval(&nothing).map_err(|fault| zero.at.error(fault)));
        let start = start.transpose()?.unwrap_or(Value::Null);
        let acc = self.slots.fresh("acc", usize::MAX);
        let term = match &reduction {
            Reduction::Closure(_) => self.record(&scope, at),
            Reduction::Expression(text) => {
                scope.acc = Some(Typed::new(Node::Slot(acc), Type::Any).formed("acc", []));
                self.compile(&scope, text)?
            }
        };
        let operand = term.operand();
        let expression = operand.expression.clone();
        let reducer: Arc<dyn Reducer> = match reduction {
            Reduction::Expression(_) => Arc::new(Reduce::new(expression, acc, pack::packed(start))),
            Reduction::Closure(closure) => Arc::new(ClosureReducer {
                closure,
                record: expression,
                zero: to_json(start, nothing.cx).map_err(|fault| at.error(fault))?,
            }),
        };
        let only_with = only_with.map(|term| self.carry(stream, &term)).transpose()?;
        Ok(logical::Aggregate { operand, reducer, only_with, distinct, result })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FoldKind {
    /// Each shard folds what it has.
    Local,
    Global,
    /// Global, and with no key it has a result even for no input.
    AlwaysEmits,
}
