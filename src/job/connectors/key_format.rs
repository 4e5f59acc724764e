//! `key.format`: fields that come from a Kafka message's key.

use super::formats::{self, FormatOptions};
use crate::clients::registry::{Schemas, Side};
use crate::engine::operator::decoder::{Decoder, KeyDecoder};
use crate::job::options::{Group, Kind, Options, Spec, choice, ignored, included, list, options, section, text};
use crate::job::scope::{Scope, Slots};
use crate::record::expr::{Form, Node, Typed};
use crate::record::format::names::Names;
use crate::record::format::{self, Field, Fields, OnParseError};
use crate::record::value::Type;
use crate::runtime::error::Result;

options! {
    pub struct KeyOptions {
        /// How the key is written, as for `format`. $key is then its row.
        format: () = ignored("key.format", Kind::Text),
        /// The fields that come from the key.
        fields: Vec<String> = list("key.fields", &[';', ',']),
        /// What those fields start with here, and not in the key.
        prefix: Option<String> = text("key.fields-prefix").optional(),
        /// The key format's options, such as key.csv.field-delimiter.
        all: Options = section("key"),
        /// Whether the value has the key's fields too, and wins.
        also_in_value: bool = choice("value.fields-include", &[("ALL", true), ("EXCEPT_KEY", false)]).or("ALL"),
    }
}

pub struct KeyFormat {
    /// The planner gives it its slot.
    pub decoder: KeyDecoder,
    /// Each field's name here, its name in the key, and its type.
    fields: Vec<(String, String, Type)>,
    also_in_value: bool,
}

impl KeyOptions {
    /// None where the job has no `key.` option.
    pub fn format(self, schema: &[(String, Type)], warnings: &mut Vec<String>) -> Result<Option<KeyFormat>> {
        let mut key = self.all.value;
        if key.is_empty() {
            return Ok(None);
        }
        let own = Self::specs()
            .into_iter()
            .filter_map(|spec| Some(Spec { name: spec.name.strip_prefix("key.")?.into(), ..spec }));
        key.check(&own.chain([included::<FormatOptions>().spec("")]).collect::<Vec<_>>())?;
        if !self.format.is_given() {
            return Err(self.format.missing());
        }
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let field = |name: &String| {
            let inner = name
                .strip_prefix(prefix)
                .ok_or_else(|| self.fields.error(format_args!("`{name}` lacks the prefix")))?;
            let ty = schema.iter().find(|(declared, _)| declared == name).map_or(Type::Any, |(_, ty)| ty.clone());
            Ok((name.clone(), inner.to_owned(), ty))
        };
        let fields: Vec<_> = self.fields.iter().map(field).collect::<Result<_>>()?;
        let in_key: Vec<_> = fields.iter().map(|(_, inner, ty)| (inner.clone(), ty.clone())).collect();
        let (format, registry) = formats::format(&mut key, &in_key, false, warnings)?;
        let mut names = Names::default();
        in_key.iter().for_each(|(name, _)| names.read(std::slice::from_ref(name)));
        // Connect's envelope is opened, and `$key.payload` is what it holds, as for a message's value.
        let mut named = Fields::default();
        for name in ["payload", "value"] {
            named.add(Field { name: name.into(), ty: Type::Any, slot: 0 });
        }
        let decoder = Decoder { schemas: Schemas::of(&format, Side::Key, registry), format };
        let decoder = KeyDecoder { decoder, survey: named.survey(), names, slot: 0 };
        Ok(Some(KeyFormat { decoder, fields, also_in_value: *self.also_in_value }))
    }
}

impl KeyFormat {
    pub fn is_in_value(&self, name: &str) -> bool {
        self.also_in_value || self.fields.iter().all(|(field, ..)| field != name)
    }

    /// The key is decoded only where one of its fields is used.
    pub fn bind(&self, scope: &mut Scope, slots: &mut Slots) {
        let row = Typed::new(Node::Slot(self.decoder.slot), Type::Any).formed("", [&Form::source_field("$key")]);
        for (name, inner, ty) in self.fields.clone() {
            let in_key =
                Typed::part([row.clone()], ty.clone(), move |values, cx| match (values[0].field(&inner), &ty) {
                    (value, Type::Any) => Ok(value),
                    (value, ty) => format::convert(value, ty, OnParseError::Fails, cx),
                });
            let node = if self.also_in_value {
                Node::Coalesce(vec![slots.payload(&name).node, in_key.node])
            } else {
                in_key.node
            };
            scope.bind(&name, Typed { form: row.form.field(&name), ..Typed::new(node, in_key.ty) });
        }
        scope.bind("$key", row);
    }
}
