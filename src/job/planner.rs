//! Builds a plan, one operator at a time, for every front end.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::Plan;
use super::connectors::{SinkConfig, SinkKind, SourceConfig};
use super::expression::Term;
use super::scope::{Resolver, Rest, Scope, Slots};
use super::settings::Settings;
use super::text::{Location, Text};
use super::units::show_duration;
use crate::error::Result;
use crate::expr::{self, Expression, Fault, Node, Type, Typed, Value};
use crate::operator::stateless::{Assign, Filter, FlatMap};
use crate::operator::{Chain, Operator, Program};
use crate::redis::RESERVED_PREFIX;
use crate::sink::Target;
use crate::sink::hyperloglog::{Count, Expiry};
use crate::sink::print::WriteLine;

/// Each operator calls the next, so a chain's length is a depth of the stack.
const MAX_OPERATORS: usize = 2000;

pub struct Planner {
    settings: Settings,
    source: SourceConfig,
    pub slots: Slots,
    chains: Vec<Chain>,
    operators: usize,
    outlets: usize,
    sinks: Vec<(usize, Arc<dyn Target>)>,
    steps: Vec<String>,
}

/// The records at one point of a pipeline.
#[derive(Clone)]
pub struct Stream {
    pub scope: Scope,
    /// The chains that end here: more than one after a union.
    tails: Vec<usize>,
}

pub struct Counter {
    pub key: Term,
    pub element: Term,
    pub condition: Option<Term>,
    pub ttl: Option<Duration>,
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
            operators: 0,
            outlets: 0,
            sinks: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// A new branch from the source, which is still read once.
    pub fn source(&mut self) -> Stream {
        self.chains.push(Chain::new());
        let mut scope = Scope { named: Vec::new(), rest: Rest::Payload };
        if let Some(key) = &self.source.key {
            key.bind(&mut scope, &mut self.slots);
        }
        Stream { scope, tails: vec![self.chains.len() - 1] }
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
    pub fn expression(&mut self, _stream: &Stream, term: &Term) -> Expression {
        Expression::new(term.typed.node.clone(), term.label())
    }

    pub fn push(&mut self, stream: &Stream, operator: impl Operator + 'static, at: &Location) -> Result<()> {
        self.operators += stream.tails.len();
        if self.operators > MAX_OPERATORS {
            return Err(at.error(format_args!("the job has more than {MAX_OPERATORS} operators, fields and counters")));
        }
        let operator: Arc<dyn Operator> = Arc::new(operator);
        stream.tails.iter().for_each(|tail| self.chains[*tail].push(Arc::clone(&operator)));
        Ok(())
    }

    /// Computes the term once, here, and gives what reads the result.
    pub fn assign(&mut self, stream: &Stream, term: &Term) -> Result<Typed> {
        if matches!(term.typed.node, Node::Slot(_) | Node::Constant(_) | Node::Text(_)) {
            return Ok(term.typed.clone());
        }
        let (slot, value) = (self.slots.fresh(), self.expression(stream, term));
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
        Ok(())
    }

    /// Goes on once for each element, and gives what reads it.
    pub fn each_element(&mut self, stream: &Stream, list: &Term) -> Result<Typed> {
        self.describe("flatmap", &list.text);
        let slot = self.slots.fresh();
        let flat_map = FlatMap { slot, list: self.expression(stream, list) };
        self.push(stream, flat_map, &list.at)?;
        let ty = if let Type::Array(element) = &list.typed.ty { element } else { &list.typed.ty };
        Ok(Typed { node: Node::Slot(slot), ty: ty.clone(), ..list.typed.clone() })
    }

    /// With a name, the element is added to the record; without, it replaces it.
    pub fn flat_map(&mut self, stream: &mut Stream, name: Option<&str>, list: Term) -> Result<()> {
        let element = self.each_element(stream, &list)?;
        match name {
            Some(name) => stream.scope.bind(name, element),
            None => self.become_record(stream, Term { typed: element, ..list })?,
        }
        Ok(())
    }

    /// The outlet that feeds the target.
    pub fn outlet(&mut self, target: &Arc<dyn Target>) -> usize {
        if let Some((outlet, _)) = self.sinks.iter().find(|(_, known)| Arc::ptr_eq(known, target)) {
            return *outlet;
        }
        self.sinks.push((self.outlets, Arc::clone(target)));
        self.outlets += 1;
        self.outlets - 1
    }

    pub fn count(&mut self, stream: &Stream, counter: Counter, sink: &SinkConfig) -> Result<()> {
        let (key, element) = (counter.key.checked(Typed::scalar)?, counter.element.checked(Typed::scalar)?);
        let condition = counter.condition.map(|condition| condition.checked(Typed::boolean)).transpose()?;
        if key.typed.node.prefix().starts_with(RESERVED_PREFIX) {
            return Err(key.at.error(format_args!("keys that start with `{RESERVED_PREFIX}` are pfpipe's own")));
        }
        [&key, &element].into_iter().for_each(|term| self.warn_if_volatile(term));
        let when = condition.as_ref().map(|condition| format!(" where {}", condition.text)).unwrap_or_default();
        let ttl = counter.ttl.map(|ttl| format!(", ttl {}", show_duration(ttl))).unwrap_or_default();
        self.describe("pfadd", format_args!("{} to {}{when}{ttl}", element.text, key.text));
        let count = Count {
            condition: condition.map(|condition| self.expression(stream, &condition)),
            key: self.expression(stream, &key),
            element: self.expression(stream, &element),
            expiry: Expiry::after(counter.ttl),
            outlet: self.outlet(&sink.target),
        };
        self.push(stream, count, &key.at)
    }

    /// Sends the stream's records to a sink that has no counters of its own.
    pub fn write(&mut self, stream: &Stream, sink: &SinkConfig) -> Result<()> {
        match &sink.kind {
            SinkKind::Blackhole => _ = self.outlet(&sink.target),
            SinkKind::Print => {
                let row = self.record(&stream.scope, &sink.at);
                let line = WriteLine { row: self.expression(stream, &row), outlet: self.outlet(&sink.target) };
                self.push(stream, line, &sink.at)?;
            }
            SinkKind::Counters { key_field, value_field, ttl } => {
                let key_field = key_field
                    .as_ref()
                    .ok_or_else(|| sink.at.error("the sink needs `counters` or `redis-key-field`"))?;
                let key = self.field(&stream.scope, key_field, &sink.at)?;
                let element = match value_field {
                    Some(name) => self.field(&stream.scope, name, &sink.at)?,
                    None => self.only_other_field(&stream.scope, key_field, &sink.at)?,
                };
                self.count(stream, Counter { key, element, condition: None, ttl: *ttl }, sink)?;
            }
        }
        Ok(())
    }

    fn field(&mut self, scope: &Scope, name: &str, at: &Location) -> Result<Term> {
        let quoted = Text::exact(format!("`{}`", name.replace('`', "``")), at);
        Ok(Term { text: name.into(), ..self.compile(scope, &quoted)? })
    }

    fn only_other_field(&mut self, scope: &Scope, key: &str, at: &Location) -> Result<Term> {
        const AMBIGUOUS: &str =
            "the record has several fields besides the key; name the element with `redis-value-field`";
        let declared = self.slots.fields.declared.iter().filter(|_| matches!(scope.rest, Rest::Payload));
        let mut others: Vec<_> =
            scope.visible().map(|(name, _)| name.clone()).chain(declared.map(|(name, _)| name.clone())).collect();
        others.retain(|name| name != key);
        others.dedup();
        let is_known = matches!(scope.rest, Rest::Nowhere)
            || self.slots.fields.declared.iter().any(|(name, _)| others.contains(name));
        match &others[..] {
            [only] if is_known => return self.field(scope, only, at),
            [] if is_known => return Err(at.error("the record has no field besides the key to count")),
            [] | [_] => {}
            _ => return Err(at.error(AMBIGUOUS)),
        }
        let key = key.to_owned();
        let element = Typed::call([self.slots.record(scope)], Type::Any, move |values, _| {
            let Value::Row(fields) = values[0] else { return Ok(Value::Null) };
            let mut others = fields.iter().filter(|(name, _)| *name != key);
            let first = others.next().map_or(Value::Null, |(_, value)| *value);
            if others.next().is_some() { Err(Fault::new(AMBIGUOUS)) } else { Ok(first) }
        });
        Ok(Term::new(element, "the other field", at))
    }

    pub fn finish(self) -> Result<Plan> {
        let Settings { name, zone, on_error, parallelism, shutdown_timeout } = self.settings;
        let Slots { count, fields, metadata, undeclared, .. } = self.slots;
        let SourceConfig { connector, format, warnings, .. } = self.source;
        let program =
            Program { format, fields, metadata, chains: self.chains, slots: count, outlets: self.outlets, zone };
        let (program, sinks, steps) = (Arc::new(program), self.sinks, self.steps);
        Ok(Plan {
            name,
            source: connector,
            program,
            sinks,
            on_error,
            parallelism,
            shutdown_timeout,
            undeclared,
            steps,
            warnings,
        })
    }
}
