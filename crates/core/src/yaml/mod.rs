//! YAML as PyYAML reads it (version 1.1, merge keys, the last of two equal keys wins), with the position of
//! every value kept for messages.

mod reader;

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use crate::diagnostic::{Diagnostic, Source, Span};
use crate::limits;

#[derive(Debug, Clone)]
pub struct Node {
    pub kind: Kind,
    /// A standard YAML tag such as `set`, if one was written out.
    pub tag: Option<&'static str>,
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
    /// The key is a number, a truth value or null, and not text.
    pub is_typed: bool,
    /// The field came from a merge key, `<<`.
    pub is_merged: bool,
}

/// A mapping key that stands twice.
#[derive(Debug, Clone)]
pub struct Duplicate {
    pub name: String,
    pub first_line: u32,
    pub span: Span,
}

impl Duplicate {
    pub fn diagnostic(&self) -> Diagnostic {
        let Self { name, first_line, span } = self;
        Diagnostic::new(format!("`{name}` is defined twice, on lines {first_line} and {}", span.line))
            .at(span.clone())
            .under(crate::diagnostic::Rule::DuplicateKey)
            .about(name)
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
    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        Self::of(decode(path, bytes)?)
    }

    pub fn of(source: Arc<Source>) -> Result<Self, Diagnostic> {
        let (root, duplicates) = reader::read(&source)?;
        Ok(Self { source, root, duplicates })
    }

    pub fn at(&self, node: &Node) -> Span {
        self.source.at(node.line, node.column)
    }

    pub fn at_name(&self, field: &Field) -> Span {
        self.source.at(field.line, field.column)
    }

    /// The top-level fields; an empty file has none.
    pub fn fields(&self, holding: &str) -> Result<&[Field], Diagnostic> {
        match &self.root.kind {
            Kind::Map(fields) => Ok(fields),
            _ if self.root.is_null() => Ok(&[]),
            _ => Err(Diagnostic::new(format!(
                "expected a mapping of {holding}, found {}",
                self.root.describe()
            ))
            .at(self.at(&self.root))
            .hint("start each line of the top level with `name:`")),
        }
    }
}

/// A file's text, without its byte-order mark.
pub fn decode(path: &str, bytes: &[u8]) -> Result<Arc<Source>, Diagnostic> {
    let at = |line: usize| Source::new(path, "").at(line as u32, 0);
    if bytes.len() > limits::CONFIG_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", limits::CONFIG_BYTES >> 20);
        return Err(Diagnostic::new(message).at(at(1)).hint("split it"));
    }
    // A NUL is the mark of UTF-16.
    let valid = match std::str::from_utf8(bytes) {
        Ok(text) => text.find('\0').map_or(Ok(text), Err),
        Err(error) => Err(error.valid_up_to()),
    };
    match valid {
        Ok(text) => Ok(Source::new(path, text.trim_start_matches('\u{feff}'))),
        Err(offset) => Err(Diagnostic::new("the file is not UTF-8 text")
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
        self.convert(&as_typed)
    }

    /// As [`Node::value_as_typed`], but `on`, `No` and `True` stay text too.
    pub fn value_for_job(&self) -> Value {
        self.convert(&|text| match as_typed(text) {
            Value::Bool(truth) if truth.to_string() != text => text.into(),
            value => value,
        })
    }

    /// Writes out all that any reader could make of the node: the order of keys, their types, tags, and whether a value
    /// is quoted, which decides its type once a template is filled in.
    pub fn write_meaning(&self, out: &mut String) {
        out.extend(self.tag.into_iter().flat_map(|tag| ["!", tag]));
        match &self.kind {
            Kind::Plain(text) => {
                *out += &unambiguous(text).map_or_else(|| format!("?{text:?}"), |value| value.to_string())
            }
            Kind::Text(text) => *out += &format!("'{text:?}"),
            Kind::List(items) => {
                out.push('[');
                items.iter().for_each(|item| item.write_meaning(out));
                out.push(']');
            }
            Kind::Map(fields) => {
                out.push('{');
                for Field { name, value, is_typed, is_merged, .. } in fields {
                    out.extend(is_merged.then_some('<'));
                    out.extend(is_typed.then_some('?'));
                    *out += &format!("{name:?}");
                    value.write_meaning(out);
                }
                out.push('}');
            }
        }
        out.push(',');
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

fn as_typed(text: &str) -> Value {
    match resolve(text) {
        Value::Number(number) if number.to_string() != text.replace('_', "") => text.into(),
        value => value,
    }
}

/// An unquoted scalar's value, unless readers disagree on it, as YAML 1.1 and 1.2 do on `on`, `010` and `1e3`.
fn unambiguous(text: &str) -> Option<Value> {
    Some(resolve(text)).filter(|value| match value {
        Value::Bool(truth) => text.eq_ignore_ascii_case(&truth.to_string()),
        Value::Number(number) => !number.is_i64() || number.to_string() == text.replace('_', ""),
        // Times, dates, `.inf` and the like.
        Value::String(_) => {
            let unsigned = text.trim_start_matches(['-', '+']);
            let is_time = !unsigned.contains(|char: char| char.is_alphabetic() && !"TZ".contains(char))
                && unsigned.contains([':', '-']);
            !unsigned.starts_with(|char: char| char.is_ascii_digit() || char == '.')
                || !(is_time
                    || unsigned.starts_with("0o")
                    || unsigned.trim_start_matches('.').parse::<f64>().is_ok()
                        && unsigned.matches('.').count() < 2)
        }
        _ => true,
    })
}

fn is_typed(key: &str) -> bool {
    match key.starts_with(char::is_alphabetic) {
        true => boolean(key).is_some() || is_null(key),
        false => unambiguous(key).is_none_or(|value| !value.is_string()),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Document, Diagnostic> {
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
        assert_eq!(document.duplicates[0].diagnostic().message, "`y` is defined twice, on lines 3 and 5");
    }

    #[test]
    fn it_takes_what_pyyaml_takes() {
        let root = read("a:\n  b: [1,\n2]\n  c: \"x\ny\"#note\n  d: !!int \"3\"\n").unwrap().root;
        assert_eq!(root.value(), json!({"a": {"b": [1, 2], "c": "x y", "d": 3}}));
    }

    #[test]
    fn meaning_keeps_order_tags_and_the_types_of_keys() {
        let meaning = |text: &str| {
            let mut out = String::new();
            read(text).unwrap().root.write_meaning(&mut out);
            out
        };
        assert_eq!(meaning("{a: x, b: 0.50}"), meaning("# note\n'a': x\nb: 0.5"));
        for (one, other) in [
            ("{a: 1, b: 2}", "{b: 2, a: 1}"),
            ("n: ${N}", "n: '${N}'"),
            ("1: x", "'1': x"),
            ("on: x", "'on': x"),
            ("a: !!float 1", "a: 1"),
            ("!!set {a}", "{a}"),
            ("a: 2026-01-01", "a: '2026-01-01'"),
            ("a: .inf", "a: '.inf'"),
            ("a: on", "a: true"),
        ] {
            assert_ne!(meaning(one), meaning(other), "{one}");
        }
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
        let diagnostic = Document::parse("x.yaml", b"a: 1\nb: caf\xe9\n").unwrap_err();
        assert_eq!(diagnostic.to_string(), "the file is not UTF-8 text (x.yaml:2)");
        assert!(read("a: 1\n\0b: 2\n").is_err());
    }
}
