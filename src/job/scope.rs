//! The names that an expression can see at one point of a pipeline, and the slots behind them.

use crate::engine::source::Metadata;
use crate::job::plan::logical::Slot;
use crate::record::expr::{self, CompileError, FieldPath, Form, Names, Node, Typed};
use crate::record::format::{Field, Fields};
use crate::record::value::Type;
use crate::runtime::suggest::did_you_mean;

#[derive(Clone, Default)]
pub struct Scope {
    /// The record's fields, in order. Those that start with `$` are not part of it.
    pub named: Vec<(String, Typed)>,
    pub rest: Rest,
    /// False for a result of many records, which has none of the source's `$` fields.
    pub has_message: bool,
    /// In a reducer. It is no field of the record, so `$record` lacks it.
    pub acc: Option<Typed>,
}

/// Where the fields that are not named come from.
#[derive(Clone, Default)]
pub enum Rest {
    #[default]
    Nowhere,
    Payload,
    /// A row whose fields only the data knows.
    Row(Typed),
}

impl Scope {
    pub fn bind(&mut self, name: &str, value: Typed) {
        match self.named.iter_mut().find(|(existing, _)| existing == name) {
            Some((_, existing)) => *existing = value,
            None => self.named.push((name.into(), value)),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Typed> {
        self.named.iter().find(|(existing, _)| existing == name).map(|(_, value)| value)
    }

    /// A new record, which keeps only this one's `$` fields.
    pub fn emptied(&self) -> Self {
        Self {
            named: self.named.iter().filter(|(name, _)| name.starts_with('$')).cloned().collect(),
            rest: Rest::Nowhere,
            has_message: self.has_message,
            acc: None,
        }
    }

    pub fn visible(&self) -> impl Iterator<Item = &(String, Typed)> {
        self.named.iter().filter(|(name, _)| !name.starts_with('$'))
    }
}

/// Hands out slots. A field of the source gets one when it is first named, so only those are decoded.
pub struct Slots {
    pub all: Vec<Slot>,
    pub schema: Vec<(String, Type)>,
    pub fields: Fields,
    available: &'static [(&'static str, Metadata)],
    /// The `$` fields that the format adds.
    pub from_format: &'static [&'static str],
    pub metadata: Vec<(Metadata, usize)>,
    pub paths: Vec<FieldPath>,
    /// From the expression that was compiled last.
    pub warnings: Vec<String>,
    /// The small parts of a script's expressions, by their digests, as they were last compiled.
    pub parts: std::collections::HashMap<u64, Typed>,
}

impl Slots {
    pub fn new(schema: Vec<(String, Type)>, available: &'static [(&'static str, Metadata)]) -> Self {
        let fields = Fields::default();
        Self {
            all: Vec::new(),
            schema,
            fields,
            available,
            from_format: &[],
            metadata: Vec::new(),
            paths: Vec::new(),
            warnings: Vec::new(),
            parts: Default::default(),
        }
    }

    pub fn fresh(&mut self, name: &str, stage: usize) -> usize {
        self.all.push(Slot { name: name.into(), filled: stage });
        self.all.len() - 1
    }

    pub fn declared(&self, name: &str) -> Option<&Type> {
        self.schema.iter().find(|(declared, _)| declared == name).map(|(_, ty)| ty)
    }

    pub fn payload(&mut self, name: &str) -> Typed {
        let declared = self.declared(name).cloned();
        let origin = (!self.from_format.contains(&name)).then(|| vec![name.to_owned()]);
        let ty = declared.unwrap_or(Type::Any);
        let slot = self.fields.find(name).map(|field| field.slot).unwrap_or_else(|| {
            let slot = self.fresh(name, 0);
            self.fields.add(Field { name: name.into(), ty: ty.clone(), slot });
            slot
        });
        Typed { origin, form: Form::source_field(name), ..Typed::new(Node::Slot(slot), ty) }
    }

    /// An expression names the field.
    pub fn reach(&mut self, path: &FieldPath) {
        if !self.paths.contains(path) {
            self.paths.push(path.clone());
        }
    }

    pub fn metadata(&mut self, name: &str) -> Option<Typed> {
        if self.from_format.contains(&name) {
            return Some(self.payload(name));
        }
        let (_, wanted) = *self.available.iter().find(|(available, _)| *available == name)?;
        let slot =
            self.metadata.iter().find(|(field, _)| *field == wanted).map(|(_, slot)| *slot).unwrap_or_else(|| {
                let slot = self.fresh(name, 0);
                self.metadata.push((wanted, slot));
                slot
            });
        Some(Typed { form: Form::source_field(name), ..Typed::new(Node::Slot(slot), wanted.ty()) })
    }

    /// `$record`: all of the scope's fields as a row.
    pub fn record(&mut self, scope: &Scope) -> Typed {
        let mut named = Scope::default();
        let base = match &scope.rest {
            Rest::Nowhere => None,
            Rest::Row(row) => Some(row.node.clone()),
            Rest::Payload => {
                for (name, _) in self.schema.clone() {
                    named.bind(&name, scope.get(&name).cloned().unwrap_or_else(|| self.payload(&name)));
                }
                let slot = self.fields.whole.unwrap_or_else(|| self.fresh("record", 0));
                Some(Node::Slot(*self.fields.whole.insert(slot)))
            }
        };
        scope.visible().for_each(|(name, value)| named.bind(name, value.clone()));
        let types = named.named.iter().map(|(name, value)| (name.clone(), value.ty.clone())).collect();
        let form = Form::call("$record", named.named.iter().map(|(_, value)| &value.form));
        let fields: Vec<_> = named.named.into_iter().map(|(name, value)| (name.into(), value.node)).collect();
        let record = match base {
            Some(base) if fields.is_empty() => Typed::new(base, Type::Any),
            Some(base) => Typed::new(Node::Row(Some(base.into()), fields), Type::Any),
            None => Typed::new(Node::Row(None, fields), Type::Row(types)),
        };
        Typed { form, ..record }
    }
}

pub struct Resolver<'r> {
    pub scope: &'r Scope,
    pub slots: &'r mut Slots,
}

impl Resolver<'_> {
    fn unknown(&self, name: &str) -> CompileError {
        let metadata = self
            .slots
            .available
            .iter()
            .map(|(name, _)| *name)
            .chain(self.slots.from_format.iter().copied())
            .chain(["$record"]);
        let metadata = metadata.filter(|name| self.scope.has_message || *name == "$record");
        let known = self.scope.named.iter().map(|(name, _)| name.as_str()).chain(metadata);
        let known = known.chain(self.scope.acc.as_ref().map(|_| "acc"));
        let known = known.filter(|known| known.starts_with('$') == name.starts_with('$'));
        if name.starts_with("$window_") {
            return format!("`{name}` is only in the results of an operator with state, in a job with a `window`")
                .into();
        }
        let is_open = name.starts_with('$') && !matches!(self.scope.rest, Rest::Nowhere);
        let hint = if is_open { "\n  a field of the record that starts with $ goes in backticks" } else { "" };
        format!("unknown field `{name}`{}{hint}", did_you_mean(name, known)).into()
    }

    /// A bare name that starts with `$` is one of pfpipe's, so that a slip in it is caught at once.
    fn find(&mut self, name: &str, is_quoted: bool) -> Result<Typed, CompileError> {
        if let Some(acc) = self.scope.acc.as_ref().filter(|_| name == "acc") {
            return Ok(acc.clone());
        }
        if let Some(known) =
            self.scope.get(name).cloned().or_else(|| self.scope.has_message.then(|| self.slots.metadata(name))?)
        {
            known.origin.iter().for_each(|path| self.reached(path));
            return Ok(known);
        }
        let may_be_own = is_quoted || !name.starts_with('$');
        let field = match &self.scope.rest {
            _ if name == "$record" => return Ok(self.slots.record(self.scope)),
            Rest::Payload if may_be_own || self.slots.declared(name).is_some() => self.slots.payload(name),
            // `value` may be the row's wrapping, which no payload shows.
            Rest::Row(row) if name == "value" => Typed { origin: None, ..expr::field(row.clone(), name)? },
            Rest::Row(row) if may_be_own => expr::field(row.clone(), name)?,
            _ => return Err(self.unknown(name)),
        };
        field.origin.iter().for_each(|path| self.reached(path));
        Ok(field)
    }
}

impl Names for Resolver<'_> {
    fn resolve(&mut self, name: &str) -> Result<Typed, CompileError> {
        self.find(name, false)
    }

    fn resolve_quoted(&mut self, name: &str) -> Result<Typed, CompileError> {
        self.find(name, true)
    }

    fn warn(&mut self, warning: String) {
        self.slots.warnings.push(warning);
    }

    fn reached(&mut self, path: &FieldPath) {
        self.slots.reach(path);
    }
}
