//! The ends of a pipeline: counters, printing and `foreach`.

use std::sync::Arc;
use std::time::Duration;

use super::{Planner, Stream};
use crate::counts::{NamedCounter, Period, escape_glob};
use crate::error::Result;
use crate::expr::{Fault, Type, Typed, Value};
use crate::job::connectors::{SinkConfig, SinkKind};
use crate::job::expression::Term;
use crate::job::scope::{Rest, Scope};
use crate::job::text::{Location, Text};
use crate::job::units::show_duration;
use crate::redis::Endpoint;
use crate::sink::Target;
use crate::sink::commands::{Commands, Foreach};
use crate::sink::hyperloglog::{Count, CountNamed, Expiry, check_reserved};
use crate::sink::print::WriteLine;

pub struct Counter<Key = Term> {
    pub key: Key,
    pub element: Term,
    pub condition: Option<Term>,
    pub ttl: Option<Duration>,
}

/// What the keys of a named counter are made of.
pub struct Named {
    pub name: String,
    pub by: Vec<Term>,
    pub time: Option<Term>,
    pub every: Vec<Period>,
}

impl<Key> Counter<Key> {
    fn checked(self) -> Result<Self> {
        let condition = self.condition.map(|condition| condition.checked(Typed::boolean)).transpose()?;
        Ok(Self { element: self.element.checked(Typed::scalar)?, condition, ..self })
    }

    fn describe(&self, key: &str) -> String {
        let when = self.condition.as_ref().map(|condition| format!(" where {}", condition.text)).unwrap_or_default();
        let ttl = self.ttl.map(|ttl| format!(", ttl {}", show_duration(ttl))).unwrap_or_default();
        format!("{} to {key}{when}{ttl}", self.element.text)
    }
}

fn check_prefix(key: &Term) -> Result<()> {
    check_reserved(key.typed.node.prefix().as_bytes()).map_err(|fault| key.at.error(fault))
}

impl Planner {
    /// The outlet that feeds the target.
    pub fn outlet(&mut self, target: &Arc<dyn Target>) -> usize {
        if let Some((outlet, _)) = self.sinks.iter().find(|(_, known)| Arc::ptr_eq(known, target)) {
            return *outlet;
        }
        let outlet = self.new_outlet();
        self.sinks.push((outlet, Arc::clone(target)));
        outlet
    }

    pub fn count(&mut self, stream: &Stream, counter: Counter, sink: &SinkConfig) -> Result<()> {
        let counter = counter.checked()?;
        let (key, element) = (counter.key.clone().checked(Typed::scalar)?, &counter.element);
        check_prefix(&key)?;
        [&key, element].into_iter().for_each(|term| self.warn_if_volatile(term));
        self.describe("pfadd", counter.describe(&key.text));
        let pattern = escape_glob(key.typed.node.prefix()) + if key.typed.literal_text().is_some() { "" } else { "*" };
        if !self.key_patterns.contains(&pattern) {
            self.key_patterns.push(pattern);
        }
        self.has_ttl |= counter.ttl.is_some();
        let count = Count {
            condition: counter.condition.as_ref().map(|condition| self.expression(stream, condition)),
            key: self.expression(stream, &key),
            element: self.expression(stream, element),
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
        let declared = self.slots.schema.iter().filter(|_| matches!(scope.rest, Rest::Payload));
        let mut others: Vec<_> =
            scope.visible().map(|(name, _)| name.clone()).chain(declared.map(|(name, _)| name.clone())).collect();
        others.retain(|name| name != key);
        others.dedup();
        let is_known =
            matches!(scope.rest, Rest::Nowhere) || self.slots.schema.iter().any(|(name, _)| others.contains(name));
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

    pub fn count_named(&mut self, stream: &Stream, counter: Counter<Named>, sink: &SinkConfig) -> Result<()> {
        let counter = counter.checked()?;
        let Named { name, by, time, every } = &counter.key;
        let by: Vec<_> = by.iter().map(|part| part.clone().checked(Typed::scalar)).collect::<Result<_>>()?;
        let time = time.clone().map(|time| time.checked(Typed::point_in_time)).transpose()?;
        by.iter().chain(&time).chain([&counter.element]).for_each(|term| self.warn_if_volatile(term));
        let buckets = time.iter().map(|time| {
            format!("<{} of {}>", every.iter().map(|period| period.name()).collect::<Vec<_>>().join("|"), time.text)
        });
        let key: Vec<_> =
            [name.clone()].into_iter().chain(by.iter().map(|part| format!("<{}>", part.text))).chain(buckets).collect();
        self.describe("pfadd", counter.describe(&key.join(":")));
        let layout = NamedCounter {
            name: name.clone(),
            by: by.iter().map(|part| part.text.clone()).collect(),
            every: every.clone(),
            ttl: counter.ttl,
            zone: self.settings.zone.clone(),
        };
        let count = CountNamed {
            condition: counter.condition.as_ref().map(|condition| self.expression(stream, condition)),
            by: by.iter().map(|part| self.expression(stream, part)).collect(),
            time: time.map(|time| self.expression(stream, &time)),
            element: self.expression(stream, &counter.element),
            layout: layout.clone(),
            number: self.counters.len(),
            outlet: self.outlet(&sink.target),
        };
        self.counters.push(layout);
        self.has_ttl |= counter.ttl.is_some();
        self.push(stream, count, &counter.element.at)
    }

    /// Commands for one Redis share a pipeline, and so keep their order.
    pub fn foreach(
        &mut self,
        stream: &Stream,
        command: Vec<String>,
        arguments: Vec<Term>,
        redis: Endpoint,
        at: &Location,
    ) -> Result<()> {
        let arguments: Vec<_> =
            arguments.into_iter().map(|argument| argument.checked(Typed::scalar)).collect::<Result<_>>()?;
        arguments.iter().try_for_each(check_prefix)?;
        let shown: Vec<_> = arguments.iter().map(|argument| argument.text.as_str()).collect();
        self.describe("foreach", format_args!("{} {} at {redis}", command.join(" "), shown.join(", ")));
        let user = |endpoint: &Endpoint| endpoint.credentials.username.as_ref().map(|name| name.reveal());
        let is_same = |known: &&Arc<dyn Target>| {
            known.to_string() == Commands(redis.clone()).to_string() && known.redis().map(user) == Some(user(&redis))
        };
        let known = self.sinks.iter().map(|(_, known)| known).find(is_same).cloned();
        let outlet = self.outlet(&known.unwrap_or_else(|| Arc::new(Commands(redis))));
        let arguments = arguments.iter().map(|argument| self.expression(stream, argument)).collect();
        self.push(stream, Foreach::new(command, arguments, outlet), at)
    }
}
