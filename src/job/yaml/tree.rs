//! YAML as a tree that keeps each scalar as it was typed, and where.

use std::collections::HashMap;
use std::sync::Arc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use crate::job::text::{Location, Node, Style, Text};
use crate::runtime::error::Result;

const MAX_DEPTH: usize = 128;
/// Aliases of aliases multiply. Each value counts for its text and a little more.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const BYTES_PER_VALUE: usize = 32;

/// `place` turns a line and column into a location.
pub fn parse(text: &str, place: &dyn Fn(usize, usize) -> Location) -> Result<Node> {
    let mut reader =
        Reader { text, events: Parser::new_from_str(text), place, anchors: HashMap::new(), bytes: 0, deepest: 0 };
    let mut root = Node::Null(place(1, 1));
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => match (reader.node(event, at, 0)?, &root) {
                (Node::Null(_), _) => {}
                (document, Node::Null(_)) => root = document,
                (second, _) => return Err(second.at().error("a job file holds one YAML document")),
            },
        }
    }
}

pub fn parse_file(name: &str, text: &str) -> Result<Node> {
    let name: Arc<str> = name.into();
    parse(text, &|line, column| Location::File(Arc::clone(&name), line, column))
}

struct Reader<'t> {
    text: &'t str,
    events: Parser<'t, StrInput<'t>>,
    place: &'t dyn Fn(usize, usize) -> Location,
    /// Each with its size and height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    bytes: usize,
    deepest: usize,
}

impl<'t> Reader<'t> {
    fn locate(&self, marker: &Marker) -> Location {
        (self.place)(marker.line(), marker.col() + 1)
    }

    fn next(&mut self) -> Result<(Event<'t>, Location)> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, self.locate(&span.start))),
            Some(Err(error)) => {
                let mut lines = self.text.lines().skip(error.marker().line().saturating_sub(1));
                let (line, next) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
                // The parser blames a tab on the value before it.
                let (at, line) = match error.info().contains("tab") && !line.contains('\t') && next.contains('\t') {
                    true => ((self.place)(error.marker().line() + 1, 1), next),
                    false => (self.locate(error.marker()), line),
                };
                Err(at.error(format_args!("not valid YAML: {}{}", error.info(), hint(line))))
            }
            None => Ok((Event::StreamEnd, (self.place)(1, 1))),
        }
    }

    fn grow(&mut self, bytes: usize, depth: usize, at: &Location) -> Result<()> {
        (self.bytes, self.deepest) = (self.bytes + bytes, self.deepest.max(depth));
        match (self.bytes > MAX_EXPANDED_BYTES, depth > MAX_DEPTH) {
            (true, _) => Err(at.error("the file is too large once its aliases are expanded")),
            (_, true) => Err(at.error(format_args!("the file is nested more than {MAX_DEPTH} deep"))),
            _ => Ok(()),
        }
    }

    fn node(&mut self, event: Event<'t>, at: Location, depth: usize) -> Result<Node> {
        let before = self.bytes;
        self.grow(BYTES_PER_VALUE, depth, &at)?;
        let (node, anchor) = match event {
            Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return Err(
                    at.error("a value that starts with `!` is a YAML tag, which is not supported; put it in quotes")
                );
            }
            Event::Scalar(text, style, anchor, _) => {
                self.grow(text.len(), depth, &at)?;
                (scalar(text.into_owned(), style, at), anchor)
            }
            Event::SequenceStart(anchor, _) => (Node::List(at, self.children(depth)?), anchor),
            Event::MappingStart(anchor, _) => (Node::Map(at, pairs(self.children(depth)?)?), anchor),
            Event::Alias(anchor) if let Some(&(_, bytes, height)) = self.anchors.get(&anchor) => {
                self.grow(bytes, depth + height, &at)?;
                return Ok(self.anchors[&anchor].0.clone());
            }
            _ => return Err(at.error("not valid YAML: an alias can't be used inside its own anchor")),
        };
        if anchor != 0 {
            let bytes = self.bytes - before;
            self.grow(bytes, depth, node.at())?;
            self.anchors.insert(anchor, (node.clone(), bytes, self.deepest - depth));
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, at) => children.push(self.node(event, at, depth + 1)?),
            }
        }
    }
}

fn scalar(raw: String, style: ScalarStyle, at: Location) -> Node {
    let style = match style {
        ScalarStyle::Plain if matches!(raw.as_str(), "" | "~" | "null" | "Null" | "NULL") => return Node::Null(at),
        ScalarStyle::Plain => Style::Plain,
        ScalarStyle::SingleQuoted => Style::SingleQuoted,
        _ => Style::Quoted,
    };
    Node::Scalar(Text { raw, at, style })
}

/// Keys and values alternate. What `<<` merges in gives way to the mapping's own keys.
fn pairs(children: Vec<Node>) -> Result<Vec<(Text, Node)>> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    let mut children = children.into_iter();
    while let Some((key, value)) = children.next().zip(children.next()) {
        let key = key.scalar("a key")?.clone();
        match value {
            Node::List(_, maps) if key.raw == "<<" => merged.extend(maps),
            map if key.raw == "<<" => merged.push(map),
            _ if let Some(first) = seen.insert(key.raw.clone(), key.at.clone()) => {
                return Err(key.at.error(format_args!("`{}` is set twice; it is also at {first}", key.raw)));
            }
            value => entries.push((key, value)),
        }
    }
    for map in merged {
        let inherited = map.entries("a mapping to merge")?.iter();
        entries.extend(inherited.filter(|(key, _)| seen.insert(key.raw.clone(), key.at.clone()).is_none()).cloned());
    }
    Ok(entries)
}

fn hint(line: &str) -> &'static str {
    let indent = &line[..line.len() - line.trim_start().len()];
    match () {
        () if indent.contains('\t') => "\n  indent with spaces, not tabs",
        () if line.contains("${") && line.contains([',', '[']) => {
            "\n  inside {...} or [...], put \"${VAR}\" in double quotes"
        }
        () if line.contains(['\'', '`', '*', '[']) => {
            "\n  an expression that starts with a quote or a backtick, or holds `: `, goes in double quotes: \
             key: \"'dau:' || day\""
        }
        () => "",
    }
}
