//! Builds a plan, one operator at a time, for every front end.

mod clock;
mod stateful;
mod writes;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

pub use stateful::{Aggregate, FoldKind, Reduction};
pub use writes::{Counter, Named};

use super::Plan;
use super::connectors::{self, SinkConfig, SourceConfig};
use super::expression::Term;
use super::scope::{Resolver, Rest, Scope, Slots};
use super::settings::Settings;
use super::text::{Location, Text};
use crate::counts::NamedCounter;
use crate::error::Result;
use crate::expr::{self, Expression, Node, Type, Typed, Value};
use crate::operator::stage::Stage;
use crate::operator::stateless::{Assign, Filter, FlatMap};
use crate::operator::{Chain, Operator, Program, Windowing};
use crate::sink::Target;

/// Each operator calls the next, so a chain's length is a depth of the stack.
const MAX_OPERATORS: usize = 2000;

pub struct Planner {
    pub settings: Settings,
    pub source: SourceConfig,
    pub slots: Slots,
    /// Each with its stage, where 0 is the source's.
    chains: Vec<(usize, Chain)>,
    /// Each with the list of slots that its exchange sends.
    stages: Vec<(Stage, Arc<OnceLock<Vec<usize>>>)>,
    windowing: Option<Windowing>,
    ends_with_stage: Option<usize>,
    first_state: Option<(String, Location)>,
    operators: usize,
    outlets: usize,
    sinks: Vec<(usize, Arc<dyn Target>)>,
    counters: Vec<NamedCounter>,
    key_patterns: Vec<String>,
    has_ttl: bool,
    steps: Vec<String>,
}

/// The records at one point of a pipeline.
#[derive(Clone)]
pub struct Stream {
    pub scope: Scope,
    /// The chains that end here: more than one after a union.
    tails: Vec<usize>,
    /// The points at which a window's time could be read.
    history: Vec<clock::Point>,
    /// For each tail, where it is read and how, once that is settled.
    clocks: Vec<clock::Reading>,
}

impl Planner {
    pub fn new(settings: Settings, source: SourceConfig, schema: Vec<(String, Type)>) -> Self {
        let mut slots = Slots::new(schema, source.connector.metadata());
        slots.from_format = source.format.metadata();
        Self {
            settings,
            source,
            slots,
            chains: Vec::new(),
            stages: Vec::new(),
            windowing: None,
            ends_with_stage: None,
            first_state: None,
            operators: 0,
            outlets: 0,
            sinks: Vec::new(),
            counters: Vec::new(),
            key_patterns: Vec::new(),
            has_ttl: false,
            steps: Vec::new(),
        }
    }

    /// A new branch from the source, which is still read once.
    pub fn source(&mut self) -> Stream {
        self.chains.push((0, Chain::new()));
        let mut scope = Scope { named: Vec::new(), rest: Rest::Payload, has_message: true };
        if let Some(key) = &self.source.key {
            key.bind(&mut scope, &mut self.slots);
        }
        let mut stream = Stream { scope, tails: vec![self.chains.len() - 1], history: Vec::new(), clocks: Vec::new() };
        self.note_change(&mut stream);
        stream
    }

    /// Each branch puts its columns in the same slots, and what follows is added to all of them.
    pub fn union(&mut self, branches: Vec<(Stream, Vec<Term>)>, at: &Location) -> Result<(Stream, Vec<Typed>)> {
        let mut joined = Stream { scope: Scope::default(), tails: Vec::new(), history: Vec::new(), clocks: Vec::new() };
        for (branch, _) in &branches {
            joined.tails.extend(&branch.tails);
            joined.clocks.extend(branch.clocks.iter().cloned());
        }
        let mut columns = Vec::new();
        for column in 0..branches[0].1.len() {
            let alternatives = branches.iter().map(|(_, terms)| terms[column].typed.clone()).collect();
            let (alternatives, ty) = Typed::unify(alternatives).map_err(|error| at.error(error))?;
            let (slot, volatile) =
                (self.fresh(&joined, &branches[0].1[column].text), alternatives.iter().find_map(|one| one.volatile));
            for ((branch, terms), typed) in branches.iter().zip(alternatives) {
                let value = self.expression(branch, &Term { typed, ..terms[column].clone() });
                self.push(branch, Assign { slot, value }, at)?;
            }
            columns.push(Typed { volatile, ..Typed::new(Node::Slot(slot), ty) });
        }
        Ok((joined, columns))
    }

    fn stages_of<'s>(&'s self, stream: &'s Stream) -> impl Iterator<Item = usize> + 's {
        stream.tails.iter().map(|tail| self.chains[*tail].0)
    }

    fn fresh(&mut self, stream: &Stream, name: &str) -> usize {
        self.slots.fresh(name, self.stages_of(stream).min().unwrap_or(0))
    }

    pub fn compile(&mut self, scope: &Scope, text: &Text) -> Result<Term> {
        let term = Term::compile(text, &mut Resolver { scope, slots: &mut self.slots })?;
        self.note_warnings(&text.at);
        Ok(term)
    }

    pub fn note_warnings(&mut self, at: &Location) {
        std::mem::take(&mut self.slots.warnings).iter().for_each(|warning| self.warn(at, warning));
    }

    pub fn warn(&mut self, at: &Location, warning: impl Display) {
        let warning = format!("{at}: {warning}");
        if !self.source.warnings.contains(&warning) {
            self.source.warnings.push(warning);
        }
    }

    /// A replay must give the same keys and elements, or it counts a record twice.
    pub fn warn_if_volatile(&mut self, term: &Term) {
        if let Some(function) = term.typed.volatile {
            let advice =
                "so a record that is read again may be counted twice; use a field of the record, or $timestamp";
            self.warn(&term.at, format_args!("{function} gives another value each time, {advice}"));
        }
    }

    pub fn record(&mut self, scope: &Scope, at: &Location) -> Term {
        Term::new(self.slots.record(scope), "$record", at)
    }

    pub fn describe(&mut self, operator: &str, details: impl Display) {
        self.steps.push(format!("{operator:<9} {details}").trim_end().into());
    }

    /// Readies a term for use on `stream`.
    pub fn expression(&mut self, stream: &Stream, term: &Term) -> Expression {
        let stage = self.stages_of(stream).max().unwrap_or(0);
        term.typed.node.visit(&mut |node| {
            if let Node::Slot(slot) = node {
                self.slots.read(*slot, stage);
            }
        });
        Expression::new(term.typed.node.clone(), term.label())
    }

    pub fn push(&mut self, stream: &Stream, operator: impl Operator + 'static, at: &Location) -> Result<()> {
        self.operators += stream.tails.len();
        if self.operators > MAX_OPERATORS {
            return Err(at.error(format_args!("the job has more than {MAX_OPERATORS} operators, fields and counters")));
        }
        let operator: Arc<dyn Operator> = Arc::new(operator);
        stream.tails.iter().for_each(|tail| self.chains[*tail].1.push(Arc::clone(&operator)));
        Ok(())
    }

    /// Computes the term once, here, and gives what reads the result.
    pub fn assign(&mut self, stream: &Stream, term: &Term) -> Result<Typed> {
        if matches!(term.typed.node, Node::Slot(_) | Node::Constant(_) | Node::Text(_)) {
            return Ok(term.typed.clone());
        }
        let (slot, value) = (self.fresh(stream, &term.text), self.expression(stream, term));
        self.push(stream, Assign { slot, value }, &term.at)?;
        Ok(Typed { node: Node::Slot(slot), ..term.typed.clone() })
    }

    pub fn filter(&mut self, stream: &Stream, condition: Term) -> Result<()> {
        let condition = condition.checked(Typed::boolean)?;
        self.describe("filter", &condition.text);
        let filter = Filter(self.expression(stream, &condition));
        self.push(stream, filter, &condition.at)
    }

    pub fn set(&mut self, stream: &mut Stream, name: &str, value: &Term) -> Result<()> {
        self.describe("set", format_args!("{name} = {}", value.text));
        let value = self.assign(stream, value)?;
        stream.scope.bind(name, value);
        self.note_change(stream);
        Ok(())
    }

    pub fn map_fields(&mut self, stream: &mut Stream, fields: &[(String, Term)]) -> Result<()> {
        let shown: Vec<_> = fields.iter().map(|(name, value)| format!("{name} = {}", value.text)).collect();
        self.describe("map", shown.join(", "));
        let mut scope = stream.scope.emptied();
        for (name, value) in fields {
            scope.bind(name, self.assign(stream, value)?);
        }
        stream.scope = scope;
        self.note_change(stream);
        Ok(())
    }

    pub fn map(&mut self, stream: &mut Stream, value: Term) -> Result<()> {
        self.describe("map", &value.text);
        self.become_record(stream, value)
    }

    /// A row's fields become the record's; anything else becomes `{value}`.
    fn become_record(&mut self, stream: &mut Stream, term: Term) -> Result<()> {
        let mut scope = stream.scope.emptied();
        let value = self.assign(stream, &term)?;
        match &value.ty {
            Type::Row(fields) => {
                for (name, _) in fields {
                    scope.bind(name, expr::field(value.clone(), name).map_err(|error| term.at.error(error))?);
                }
            }
            Type::Any => {
                let origin = value.origin.clone();
                let row = Typed::call_with_nulls([value], Type::Any, |values, cx| match values[0] {
                    row @ Value::Row(_) => Ok(row),
                    other => Ok(Value::Row(cx.arena.alloc([("value", other)]))),
                });
                scope.rest = Rest::Row(self.assign(stream, &Term { typed: Typed { origin, ..row }, ..term })?);
            }
            _ => scope.bind("value", value),
        }
        stream.scope = scope;
        self.note_change(stream);
        Ok(())
    }

    /// Goes on once for each element, and gives what reads it.
    pub fn each_element(&mut self, stream: &Stream, list: &Term) -> Result<Typed> {
        self.describe("flatmap", &list.text);
        let slot = self.fresh(stream, &list.text);
        let flat_map = FlatMap { slot, list: self.expression(stream, list) };
        self.push(stream, flat_map, &list.at)?;
        let ty = if let Type::Array(element) = &list.typed.ty { element } else { &list.typed.ty };
        Ok(Typed { node: Node::Slot(slot), ty: ty.clone(), ..list.typed.clone() })
    }

    /// With a name, the element is added to the record; without, it replaces it.
    pub fn flat_map(&mut self, stream: &mut Stream, name: Option<&str>, list: Term) -> Result<()> {
        let element = self.each_element(stream, &list)?;
        match name {
            Some(name) => {
                stream.scope.bind(name, element);
                self.note_change(stream);
            }
            None => self.become_record(stream, Term { typed: element, ..list })?,
        }
        Ok(())
    }

    pub(super) fn new_outlet(&mut self) -> usize {
        self.outlets += 1;
        self.outlets - 1
    }

    pub fn finish(mut self, first_sink: Option<&SinkConfig>) -> Result<Plan> {
        if let Some(target) = connectors::dead_letters(&self.settings, &self.source, first_sink)? {
            self.outlet(&target);
        }
        let has_state = self.stages.iter().any(|(stage, _)| stage.state.is_some());
        if let (Some(window), false) = (&self.settings.window, has_state) {
            return Err(window.at.error("a `window` needs an operator with state, such as `countby`"));
        }
        let (mut chains, mut stages) = (Vec::new(), self.stages);
        for (stage, chain) in self.chains {
            match stage.checked_sub(1) {
                Some(stage) => stages[stage].0.chain = chain,
                None => chains.push(chain),
            }
        }
        for (number, (stage, carried)) in (1..).zip(&mut stages) {
            stage.carried.clone_from(carried.get_or_init(|| self.slots.carried_into(number)));
        }
        self.slots.drop_unread();
        let Settings { name, zone, on_error, parallelism, shutdown_timeout, state_limit, listen, .. } = self.settings;
        let Slots { all, fields, metadata, undeclared, .. } = self.slots;
        let SourceConfig { connector, format, sample_format, warnings, .. } = self.source;
        let program = Program {
            ends_with_stage: self.ends_with_stage.filter(|_| chains.len() == 1 && self.windowing.is_none()),
            stages: stages.into_iter().map(|(stage, _)| stage).collect(),
            slots: all.into_iter().map(|slot| slot.name).collect(),
            windowing: self.windowing,
            outlets: self.outlets,
            format,
            fields,
            metadata,
            chains,
            state_limit,
            zone,
        };
        Ok(Plan {
            source: connector,
            program: Arc::new(program),
            sinks: self.sinks,
            steps: self.steps,
            counters: self.counters,
            first_state: self.first_state,
            key_patterns: self.key_patterns,
            has_ttl: self.has_ttl,
            has_group: true,
            tests: Vec::new(),
            name,
            on_error,
            parallelism,
            shutdown_timeout,
            listen,
            sample_format,
            undeclared,
            warnings,
        })
    }
}
