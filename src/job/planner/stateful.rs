//! The operators that hold state or move records, each of which starts a new stage.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bumpalo::Bump;

use super::{Planner, Stream};
use crate::error::Result;
use crate::expr::ordering::Direction;
use crate::expr::{Context, Expression, Node, Record, Type, Typed, Value, pack};
use crate::job::closure::{Closure, ClosureReducer, to_json};
use crate::job::expression::Term;
use crate::job::scope::Scope;
use crate::job::text::{Location, Text};
use crate::operator::Chain;
use crate::operator::fold::{Accumulator, Fold};
use crate::operator::hold::Hold;
use crate::operator::reducer::{Reduce, Reducer};
use crate::operator::stage::{Exchange, Route, Stage, Stateful};
use crate::operator::stateless::Assign;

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
        let slot = match term.typed.node {
            Node::Slot(slot) if self.slots.all[slot].filled != usize::MAX => slot,
            _ => {
                let (slot, value) = (self.fresh(stream, &term.text), self.expression(stream, term));
                self.push(stream, Assign { slot, value }, &term.at).map(|()| slot)?
            }
        };
        self.slots.read(slot, self.stages.len() + 1);
        Ok(slot)
    }

    fn exchange(
        &mut self,
        stream: &mut Stream,
        route: Route,
        state: Option<Arc<dyn Stateful>>,
        at: &Location,
    ) -> Result<()> {
        if self.stages.len() == MAX_STAGES {
            return Err(at.error(format_args!("the job has more than {MAX_STAGES} operators with state")));
        }
        let is_entry = self.stages_of(stream).any(|stage| stage == 0);
        if let Some(settings) = self.settings.window.clone().filter(|_| is_entry) {
            self.start_clock(stream, &settings, at)?;
        }
        let (outlet, carried) = (self.new_outlet(), Arc::new(OnceLock::new()));
        self.push(stream, Exchange { outlet, route, carried: Arc::clone(&carried) }, at)?;
        self.stages.push((Stage { inlet: outlet, is_entry, carried: Vec::new(), state, chain: Chain::new() }, carried));
        self.chains.push((self.stages.len(), Chain::new()));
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
        self.exchange(stream, Route::Key(slot), Some(Arc::new(Hold::Distinct(slot))), &key.at)
    }

    pub fn sort(&mut self, stream: &mut Stream, keys: &[(Term, Direction)], at: &Location) -> Result<()> {
        let shown: Vec<_> = keys
            .iter()
            .map(|(key, direction)| format!("{}{}", key.text, if direction.descending { " DESC" } else { "" }))
            .collect();
        self.describe_state("sort", shown.join(", "), at);
        let keys =
            keys.iter().map(|(key, direction)| Ok((self.carry(stream, key)?, *direction))).collect::<Result<_>>()?;
        self.exchange(stream, Route::First, Some(Arc::new(Hold::Sort(keys))), at)
    }

    pub fn limit(&mut self, stream: &mut Stream, wanted: Range<u64>, at: &Location) -> Result<()> {
        self.describe_state("limit", format_args!("{} after {}", wanted.end - wanted.start, wanted.start), at);
        if self.sinks.is_empty() && self.ends_with_stage.is_none() {
            self.ends_with_stage = Some(self.stages.len());
        }
        self.exchange(stream, Route::First, Some(Arc::new(Hold::Limit(wanted))), at)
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
        let accumulators =
            aggregates.into_iter().map(|aggregate| self.accumulator(stream, aggregate, at)).collect::<Result<_>>()?;
        let route = if kind == FoldKind::Local { Route::Stay } else { key_slot.map_or(Route::First, Route::Key) };
        let fold = Fold { key: key_slot, accumulators, always_emits: kind == FoldKind::AlwaysEmits && key.is_none() };
        stream.scope = Scope::default();
        self.exchange(stream, route, Some(Arc::new(fold)), at)?;
        Ok(key.zip(key_slot).map(|(key, slot)| Typed { node: Node::Slot(slot), origin: None, ..key.typed.clone() }))
    }

    fn accumulator(&mut self, stream: &Stream, aggregate: Aggregate, at: &Location) -> Result<Accumulator> {
        let Aggregate { mut scope, reduction, zero, only_with, distinct, result } = aggregate;
        let (arena, zone) = (Bump::new(), self.settings.zone.clone());
        let nothing = Record { slots: &mut [], cx: Context { arena: &arena, zone: &zone } };
        let start = zero.as_ref().map(|zero| zero.typed.node.eval(&nothing).map_err(|fault| zero.at.error(fault)));
        let start = start.transpose()?.unwrap_or(Value::Null);
        let acc = self.slots.fresh("acc", usize::MAX);
        let term = match &reduction {
            Reduction::Closure(_) => self.record(&scope, at),
            Reduction::Expression(text) => {
                scope.bind("acc", Typed::new(Node::Slot(acc), Type::Any));
                self.compile(&scope, text)?
            }
        };
        let stage = self.stages.len() + 1;
        term.typed.node.visit(&mut |node| {
            if let Node::Slot(slot) = node {
                self.slots.read(*slot, stage);
            }
        });
        let expression = Expression::new(term.typed.node.clone(), term.label());
        let reducer: Arc<dyn Reducer> = match reduction {
            Reduction::Expression(_) => Arc::new(Reduce::new(expression, acc, pack::packed(start))),
            Reduction::Closure(closure) => Arc::new(ClosureReducer {
                closure,
                record: expression,
                zero: to_json(start, nothing.cx).map_err(|fault| at.error(fault))?,
            }),
        };
        let only_with = only_with.map(|term| self.carry(stream, &term)).transpose()?;
        Ok(Accumulator { reducer, only_with, distinct, result })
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
