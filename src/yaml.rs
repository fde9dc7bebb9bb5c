//! YAML as PyYAML reads it (version 1.1, merge keys, the last of two equal keys wins), with the position of
//! every value kept for messages.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle};
use serde_json::Value;

use crate::error::{Place, Problem, Source};
use crate::limits;

#[derive(Debug, Clone)]
pub struct Node {
    pub kind: Kind,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Clone)]
pub enum Kind {
    /// Unquoted, so its type follows from its spelling.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Field>),
}

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub line: u32,
    pub column: u32,
    pub value: Node,
}

/// A mapping key that stands twice.
#[derive(Debug, Clone)]
pub struct Duplicate {
    pub name: String,
    pub first_line: u32,
    pub place: Place,
}

impl Duplicate {
    pub fn problem(&self) -> Problem {
        let Self { name, first_line, place } = self;
        Problem::new(format!("`{name}` is defined twice, on lines {first_line} and {}", place.line))
            .at(place.clone())
            .hint("keep one of the two")
    }
}

#[derive(Debug)]
pub struct Document {
    pub source: Arc<Source>,
    pub root: Node,
    pub duplicates: Vec<Duplicate>,
}

impl Document {
    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, Problem> {
        Self::of(decode(path, bytes)?)
    }

    pub fn of(source: Arc<Source>) -> Result<Self, Problem> {
        let mut reader = Reader {
            source: &source,
            events: Parser::new_from_str(&source.text),
            anchors: FxHashMap::default(),
            duplicates: Vec::new(),
            size: Size::default(),
        };
        let root = reader.document()?;
        let duplicates = reader.duplicates;
        Ok(Self { source, root, duplicates })
    }

    pub fn at(&self, node: &Node) -> Place {
        self.source.at(node.line, node.column)
    }

    pub fn at_name(&self, field: &Field) -> Place {
        self.source.at(field.line, field.column)
    }

    /// The top-level fields; an empty file has none.
    pub fn fields(&self, holding: &str) -> Result<&[Field], Problem> {
        match &self.root.kind {
            Kind::Map(fields) => Ok(fields),
            _ if self.root.is_null() => Ok(&[]),
            _ => {
                Err(Problem::new(format!("expected a mapping of {holding}, found {}", self.root.describe()))
                    .at(self.at(&self.root))
                    .hint("start each line of the top level with `name:`"))
            }
        }
    }
}

/// A file's text, less its byte-order mark.
pub fn decode(path: &str, bytes: &[u8]) -> Result<Arc<Source>, Problem> {
    let at = |line: usize| Source::new(path, "").at(line as u32, 0);
    if bytes.len() > limits::CONFIG_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", limits::CONFIG_BYTES >> 20);
        return Err(Problem::new(message).at(at(1)).hint("split it"));
    }
    // The parser takes NUL for the end of the file, and would drop what follows without a word.
    let valid = match std::str::from_utf8(bytes) {
        Ok(text) => text.find('\0').map_or(Ok(text), Err),
        Err(error) => Err(error.valid_up_to()),
    };
    match valid {
        Ok(text) => Ok(Source::new(path, text.trim_start_matches('\u{feff}'))),
        Err(offset) => Err(Problem::new("the file is not UTF-8 text")
            .at(at(bytes[..offset].split(|&byte| byte == b'\n').count()))
            .hint("save it as UTF-8")),
    }
}

impl Node {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.fields().iter().find(|field| field.name == name).map(|field| &field.value)
    }

    pub fn fields(&self) -> &[Field] {
        if let Kind::Map(fields) = &self.kind { fields } else { &[] }
    }

    /// A list's items. A lone value is a list of one, as people mean it.
    pub fn items(&self) -> &[Node] {
        match &self.kind {
            Kind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if is_null(text))
    }

    /// A scalar as it was typed.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Text(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// A whole number, quoted or not.
    pub fn integer(&self) -> Option<i64> {
        match &self.kind {
            Kind::Text(text) => text.parse().ok(),
            _ => integer(self.text()?),
        }
    }

    /// A truth value, quoted or not.
    pub fn boolean(&self) -> Option<bool> {
        boolean(self.text()?)
    }

    pub fn describe(&self) -> String {
        match (&self.kind, self.text()) {
            (Kind::List(_), _) => "a list".to_owned(),
            (Kind::Map(_), _) => "a mapping".to_owned(),
            (_, Some(text)) => format!("`{}`", crate::text::clip(text, 40)),
            (_, None) => "nothing".to_owned(),
        }
    }

    /// The value that PyYAML gives.
    pub fn value(&self) -> Value {
        self.convert(&resolve)
    }

    /// As [`Node::value`], but a number that would not print as it was typed (`3.10`, `007`, `1:30`) stays
    /// text, so that a job is given what its author wrote.
    pub fn value_as_typed(&self) -> Value {
        self.convert(&|text| match resolve(text) {
            Value::Number(number) if number.to_string() != text.replace('_', "") => text.into(),
            value => value,
        })
    }

    /// As [`Node::value`], but whatever YAML 1.1 and 1.2 read differently (`on`, `010`, `1e3`) is kept apart
    /// from every other value, since the file's reader is not known.
    pub fn value_exactly(&self) -> Value {
        self.convert(&|text| match resolve(text) {
            Value::Bool(_) if !text.eq_ignore_ascii_case("true") && !text.eq_ignore_ascii_case("false") => {
                serde_json::json!({ "unquoted": text })
            }
            Value::Number(number) if number.is_i64() && number.to_string() != text.replace('_', "") => {
                serde_json::json!({ "unquoted": text })
            }
            Value::String(_)
                if text.starts_with(|char: char| char.is_ascii_digit() || char == '.')
                    && (text.parse::<f64>().is_ok()
                        || text.contains(':') && !text.contains(char::is_alphabetic)) =>
            {
                serde_json::json!({ "unquoted": text })
            }
            value => value,
        })
    }

    fn convert(&self, plain: &impl Fn(&str) -> Value) -> Value {
        match &self.kind {
            Kind::Plain(text) => plain(text),
            Kind::Text(text) => text.as_str().into(),
            Kind::List(items) => items.iter().map(|item| item.convert(plain)).collect(),
            Kind::Map(fields) => {
                fields.iter().map(|field| (field.name.clone(), field.value.convert(plain))).collect()
            }
        }
    }
}

fn resolve(text: &str) -> Value {
    let typed = boolean(text).map(Value::from).or_else(|| integer(text).map(Value::from));
    match typed.or_else(|| float(text).map(Value::from)) {
        Some(value) => value,
        None if is_null(text) => Value::Null,
        None => text.into(),
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|char: char| char.is_ascii_digit()) || unsigned.contains(['-', '+']) {
        return None;
    }
    let digits = if unsigned.contains('_') { Cow::Owned(unsigned.replace('_', "")) } else { unsigned.into() };
    let magnitude = match digits.as_bytes() {
        [b'0', b'x', ..] => i64::from_str_radix(&digits[2..], 16),
        [b'0', b'b', ..] => i64::from_str_radix(&digits[2..], 2),
        [b'0', _, ..] => i64::from_str_radix(&digits[1..], 8),
        _ => digits.parse(),
    };
    magnitude.ok().map(|number| if text.starts_with('-') { -number } else { number })
}

/// YAML 1.1 wants a point, and a sign on any exponent: `1e3` is text.
fn float(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "+0"));
    let plausible = mantissa.contains('.') && !mantissa.starts_with('_') && exponent.starts_with(['-', '+']);
    plausible.then(|| text.replace('_', "").parse().ok()).flatten().filter(|number: &f64| number.is_finite())
}

/// What a document holds once its aliases are copied out.
#[derive(Default, Clone, Copy)]
struct Size {
    nodes: usize,
    bytes: usize,
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: FxHashMap<usize, (Node, Size)>,
    duplicates: Vec<Duplicate>,
    size: Size,
}

impl<'a> Reader<'a> {
    fn problem(&self, mark: &Marker, message: impl Into<String>, hint: &str) -> Problem {
        Problem::new(message).at(self.source.at(mark.line() as u32, mark.col() as u32 + 1)).hint(hint)
    }

    fn next(&mut self) -> Result<(Event<'a>, Marker), Problem> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start)),
            Some(Err(error)) => Err(self.problem(
                error.marker(),
                format!("malformed YAML: {}", error.info()),
                "check the indentation, brackets and quotes here and on the line above",
            )),
            None => Ok((Event::StreamEnd, Marker::default())),
        }
    }

    fn document(&mut self) -> Result<Node, Problem> {
        let mut root = Node { kind: Kind::Plain(String::new()), line: 1, column: 1 };
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, mark) => match self.node(event, mark, 0)? {
                    node if node.is_null() => {}
                    node if root.is_null() => root = node,
                    _ => {
                        return Err(self.problem(
                            &mark,
                            "the file holds a second document",
                            "remove the `---`",
                        ));
                    }
                },
            }
        }
    }

    fn grow(&mut self, by: Size, mark: &Marker) -> Result<(), Problem> {
        self.size = Size { nodes: self.size.nodes + by.nodes, bytes: self.size.bytes + by.bytes };
        if self.size.nodes > limits::YAML_NODES || self.size.bytes > limits::YAML_ALIAS_BYTES {
            let (nodes, mib) = (limits::YAML_NODES, limits::YAML_ALIAS_BYTES >> 20);
            let message =
                format!("with its aliases, the file exceeds the limit of {nodes} values or {mib} MiB");
            return Err(self.problem(mark, message, "nest fewer aliases, or split the file"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, mark: Marker, depth: usize) -> Result<Node, Problem> {
        if depth > limits::YAML_DEPTH {
            let message = format!("values nest deeper than the limit of {}", limits::YAML_DEPTH);
            return Err(self.problem(&mark, message, "flatten them"));
        }
        let before = self.size;
        let own_bytes = if let Event::Scalar(text, ..) = &event { text.len() } else { 0 };
        self.grow(Size { nodes: 1, bytes: own_bytes }, &mark)?;
        let (kind, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let typed = style == ScalarStyle::Plain && tag.as_ref().is_none_or(|tag| tag.suffix != "str");
                (if typed { Kind::Plain(text.into()) } else { Kind::Text(text.into()) }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth)?, anchor, tag),
            Event::Alias(anchor) => {
                let Some(&(_, size)) = self.anchors.get(&anchor) else {
                    return Err(self.problem(&mark, "an alias stands inside its own anchor", "write it out"));
                };
                self.grow(size, &mark)?;
                return Ok(self.anchors[&anchor].0.clone());
            }
            _ => return Err(self.problem(&mark, "malformed YAML: a value is missing", "complete the line")),
        };
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!("unknown tag `{}{}`", tag.handle, tag.suffix);
            return Err(self.problem(&mark, message, "quote a value that starts with `!`"));
        }
        let node = Node { kind, line: mark.line() as u32, column: mark.col() as u32 + 1 };
        if anchor != 0 {
            let size = Size { nodes: self.size.nodes - before.nodes, bytes: self.size.bytes - before.bytes };
            self.grow(size, &mark)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Kind, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Kind::List(items)),
                (event, mark) => items.push(self.node(event, mark, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Kind, Problem> {
        let (mut own, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, mark) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let key = self.node(event, mark, depth + 1)?;
            let (event, value_mark) = self.next()?;
            let value = self.node(event, value_mark, depth + 1)?;
            match key.kind {
                Kind::Plain(name) if name == "<<" => {
                    if !value.items().iter().all(Node::is_map) {
                        return Err(self.problem(
                            &mark,
                            "`<<` merges only mappings",
                            "give it a mapping's alias",
                        ));
                    }
                    merged.extend(value.items().iter().flat_map(Node::fields).cloned());
                }
                Kind::Plain(name) | Kind::Text(name) => {
                    own.push(Field { name, line: key.line, column: key.column, value });
                }
                _ => return Err(self.problem(&mark, "a mapping key is not text", "quote the key")),
            }
        }
        let few = own.len() <= 16 && merged.is_empty();
        if few && (1..own.len()).all(|end| own[..end].iter().all(|field| field.name != own[end].name)) {
            return Ok(Kind::Map(own));
        }
        let mut fields = indexmap::IndexMap::<String, Field>::new();
        for field in own {
            let (name, place) = (field.name.clone(), self.source.at(field.line, field.column));
            if let Some(first) = fields.insert(name.clone(), field) {
                self.duplicates.push(Duplicate { name, first_line: first.line, place });
            }
        }
        for field in merged {
            fields.entry(field.name.clone()).or_insert(field);
        }
        Ok(Kind::Map(fields.into_values().collect()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Document, Problem> {
        Document::parse("x.yaml", text.as_bytes())
    }

    #[test]
    fn scalars_have_pyyamls_types() {
        let root = read("[2_063_837, 010, 0x10, 0.80, 1e3, 1.0e+3, yes, 'no', ~, 1.2.3, -4]").unwrap().root;
        assert_eq!(root.value(), json!([2063837, 8, 16, 0.8, "1e3", 1000.0, true, "no", null, "1.2.3", -4]));
    }

    #[test]
    fn numbers_can_stay_as_typed() {
        let root = read("[3.10, 007, 1_000, 0.5]").unwrap().root;
        assert_eq!(root.value_as_typed(), json!(["3.10", "007", 1000, 0.5]));
    }

    #[test]
    fn own_fields_beat_merged_ones_and_the_last_duplicate_wins() {
        let document = read("a: &a {x: 1, y: 1}\nb:\n  y: 2\n  <<: *a\n  y: 3\n").unwrap();
        assert_eq!(document.root.value()["b"], json!({"x": 1, "y": 3}));
        assert_eq!(document.duplicates[0].problem().message, "`y` is defined twice, on lines 3 and 5");
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let mut text = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..12 {
            text += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
        }
        assert!(read(&text).unwrap_err().message.contains("exceeds the limit"));
    }

    #[test]
    fn deep_nesting_and_other_encodings_are_refused() {
        assert!(
            read(&format!("{}{}", "[".repeat(99), "]".repeat(99))).unwrap_err().message.contains("deeper")
        );
        let problem = Document::parse("x.yaml", b"a: 1\nb: caf\xe9\n").unwrap_err();
        assert_eq!(problem.to_string(), "the file is not UTF-8 text (x.yaml:2)");
        assert!(read("a: 1\n\0b: 2\n").is_err());
    }
}
