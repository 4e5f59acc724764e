//! Avro schemas, from their JSON.

use std::collections::HashMap;

use serde_json::Value as Json;

#[derive(Debug, Clone)]
pub enum Kind {
    Null,
    Boolean,
    Integer(Logical),
    Float,
    Double,
    /// With a fixed size or none, and a decimal's scale.
    Bytes(Option<usize>, Option<u8>),
    Text,
    /// The symbols, and the default among them.
    Enum(Vec<String>, Option<String>),
    Array(Box<Kind>),
    Map(Box<Kind>),
    Union(Vec<Kind>),
    /// Its place among the schema's records, which may hold each other.
    Record(usize),
}

/// Each number is the digits of a second that the integer counts.
#[derive(Debug, Clone, Copy)]
pub enum Logical {
    None,
    Date,
    Time(u8),
    Instant(u8),
    Local(u8),
}

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: Kind,
    /// As JSON text.
    pub default: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Schema {
    pub root: Kind,
    pub records: Vec<Vec<Field>>,
}

impl Schema {
    /// The last text is the schema. Those before it define names that it refers to.
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let mut parser = Parser { records: Vec::new(), named: HashMap::new() };
        let mut root = Kind::Null;
        for text in texts {
            let json = serde_json::from_str(text).map_err(|error| format!("not an Avro schema: {error}"))?;
            root = parser.kind(&json, "").ok_or("not a valid Avro schema")?;
        }
        Ok(Self { root, records: parser.records })
    }
}

struct Parser {
    records: Vec<Vec<Field>>,
    named: HashMap<String, Kind>,
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

fn texts(list: &Json) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| item.as_str().map(Into::into)).collect()
}

impl Parser {
    fn kind(&mut self, json: &Json, namespace: &str) -> Option<Kind> {
        let name = match json {
            Json::Array(branches) => {
                return branches
                    .iter()
                    .map(|branch| self.kind(branch, namespace))
                    .collect::<Option<_>>()
                    .map(Kind::Union);
            }
            Json::Object(_) if !json["type"].is_string() => return self.kind(json.get("type")?, namespace),
            _ => json.as_str().or(json["type"].as_str())?,
        };
        let logical = json["logicalType"].as_str().unwrap_or_default();
        let scale = (logical == "decimal").then(|| json["scale"].as_u64().unwrap_or(0).min(255) as u8);
        Some(match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" | "long" => Kind::Integer(integer_meaning(logical)),
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes(None, scale),
            "string" => Kind::Text,
            "array" => Kind::Array(self.kind(json.get("items")?, namespace)?.into()),
            "map" => Kind::Map(self.kind(json.get("values")?, namespace)?.into()),
            "fixed" => self.define(json, namespace, Kind::Bytes(Some(json["size"].as_u64()? as usize), scale))?.1,
            "enum" => {
                self.define(
                    json,
                    namespace,
                    Kind::Enum(texts(&json["symbols"]), json["default"].as_str().map(Into::into)),
                )?
                .1
            }
            "record" | "error" => self.record(json, namespace)?,
            _ => self.named.get(&full_name(name, namespace)).or(self.named.get(name))?.clone(),
        })
    }

    /// Gives the namespace of what is inside it.
    fn define(&mut self, json: &Json, namespace: &str, kind: Kind) -> Option<(String, Kind)> {
        let name = full_name(json["name"].as_str()?, json["namespace"].as_str().unwrap_or(namespace));
        self.named.insert(name.clone(), kind.clone());
        Some((name.rsplit_once('.').map_or("", |(namespace, _)| namespace).into(), kind))
    }

    fn record(&mut self, json: &Json, namespace: &str) -> Option<Kind> {
        let place = self.records.len();
        self.records.push(Vec::new());
        let (namespace, kind) = self.define(json, namespace, Kind::Record(place))?;
        for field in json["fields"].as_array()? {
            let (name, kind) = (field["name"].as_str()?.into(), self.kind(field.get("type")?, &namespace)?);
            let default = field.get("default").map(Json::to_string);
            self.records[place].push(Field { name, aliases: texts(&field["aliases"]), kind, default });
        }
        Some(kind)
    }
}

fn integer_meaning(logical: &str) -> Logical {
    let (meaning, unit) = logical.rsplit_once('-').unwrap_or((logical, ""));
    let digits =
        ["millis", "micros", "nanos"].iter().zip([3, 6, 9]).find(|(name, _)| **name == unit).map(|(_, digits)| digits);
    match (meaning, digits) {
        ("date", _) => Logical::Date,
        ("time", Some(digits)) => Logical::Time(digits),
        ("timestamp", Some(digits)) => Logical::Instant(digits),
        ("local-timestamp", Some(digits)) => Logical::Local(digits),
        _ => Logical::None,
    }
}
