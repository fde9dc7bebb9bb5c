//! Checks a YAML mapping against a table of fields, collecting every fault and keeping what it can.

use ixbuild_core::diagnostic::{Diagnostic, Span, meant_by};
use ixbuild_core::job::Params;
use ixbuild_core::text::List;
use ixbuild_core::yaml::{Document, Kind, Node};
use serde_json::Value;

#[derive(Debug, Clone, Copy)]
pub enum Type {
    Text,
    Texts,
    Flag,
    /// A whole number, at least this large.
    Number(i64),
    /// Whole numbers above 0.
    Counts,
    /// Above 0 and at most 1.
    Share,
    OneOf(&'static [&'static str]),
    Mapping(&'static [Spec]),
    /// Left to the caller.
    Nested,
}

#[derive(Debug, Clone, Copy)]
pub struct Spec {
    pub name: &'static str,
    of: Type,
    required: bool,
}

pub const fn required(name: &'static str, of: Type) -> Spec {
    Spec { name, of, required: true }
}

pub const fn optional(name: &'static str, of: Type) -> Spec {
    Spec { name, of, required: false }
}

/// The fields of one mapping that passed.
#[derive(Debug, Default)]
pub struct Checked {
    pub known: Params,
    /// Fields that no table names. They still become parameters.
    pub other: Params,
}

pub struct Checker<'a> {
    pub document: &'a Document,
    /// What messages call the thing being read, as in "key `a`".
    pub subject: String,
    /// Fields that the settings allow on top of the tables, where they can.
    pub allowed: Option<&'a List>,
    /// If given, a new field is allowed unless it is one of these names or looks like a misspelt known one.
    pub reserved: Option<&'a [&'a str]>,
    pub faults: Vec<Diagnostic>,
}

impl Checker<'_> {
    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.faults.push(diagnostic);
    }

    pub fn diagnostic(&self, span: Span, message: &str) -> Diagnostic {
        Diagnostic::new(format!("{message} in {}", self.subject)).at(span)
    }

    pub fn fault(&mut self, node: &Node, message: &str, hint: &str) {
        self.report(self.diagnostic(self.document.at(node), message).hint(hint));
    }

    pub fn mapping(&mut self, node: &Node, tables: &[&[Spec]]) -> Checked {
        let mut checked = Checked::default();
        if !node.is_map() {
            self.fault(
                node,
                &format!("expected a mapping, found {}", node.describe()),
                "write it as `name: value`",
            );
            return checked;
        }
        let specs = || tables.iter().flat_map(|table| table.iter());
        for field in node.fields() {
            let name = field.name.as_str();
            match specs().find(|spec| spec.name == name) {
                Some(_) if field.value.is_null() => {}
                Some(spec) => {
                    checked.known.extend(self.value(spec, &field.value).map(|value| (name.to_owned(), value)))
                }
                None => {
                    let is_new = |reserved: &[&str]| {
                        !reserved.contains(&name) && meant_by(name, specs().map(|spec| spec.name)).is_none()
                    };
                    if !self.allowed.is_some_and(|allowed| allowed.matches(name))
                        && !self.reserved.is_some_and(is_new)
                    {
                        let diagnostic =
                            self.diagnostic(self.document.at_name(field), &format!("unknown field `{name}`"));
                        let otherwise = match self.allowed {
                            Some(_) => "remove it, or list it under `fields` in ixbuild.yaml",
                            None => "remove it; the manual lists the fields",
                        };
                        self.report(diagnostic.suggest(name, specs().map(|spec| spec.name), otherwise));
                    }
                    checked.other.insert(name.to_owned(), field.value.value_as_typed());
                }
            }
        }
        for spec in specs().filter(|spec| spec.required && node.get(spec.name).is_none_or(Node::is_null)) {
            self.fault(node, &format!("`{}` is missing", spec.name), &format!("add `{}: ...`", spec.name));
        }
        checked
    }

    fn value(&mut self, spec: &Spec, node: &Node) -> Option<Value> {
        let all = |read: fn(&Node) -> Option<Value>| node.items().iter().map(read).collect::<Option<Value>>();
        let (value, expected) = match spec.of {
            Type::Nested => return None,
            Type::Mapping(table) => {
                let Checked { mut known, other } = self.mapping(node, &[table]);
                known.extend(other);
                return node.is_map().then_some(known.into());
            }
            Type::Text => (node.text().filter(|text| !text.is_empty()).map(Value::from), "text".to_owned()),
            Type::Texts => (all(|item| item.text().map(Value::from)), "a list of texts".to_owned()),
            Type::Flag => (node.boolean().map(Value::from), "`true` or `false`".to_owned()),
            Type::Number(least) => {
                let number = node.integer().filter(|number| (least..=LARGEST).contains(number));
                (number.map(Value::from), format!("a whole number from {least} to {LARGEST}"))
            }
            Type::Counts => {
                let counts =
                    all(|item| item.integer().filter(|count| (1..=LARGEST).contains(count)).map(Value::from));
                (counts, "a list of whole numbers above 0".to_owned())
            }
            Type::Share => {
                let share = node.text().and_then(|text| text.parse::<f64>().ok());
                (
                    share.filter(|&share| share > 0.0 && share <= 1.0).map(Value::from),
                    "above 0 and at most 1".to_owned(),
                )
            }
            Type::OneOf(words) => {
                let word = node.text().filter(|text| words.contains(text));
                (word.map(Value::from), format!("one of `{}`", words.join("`, `")))
            }
        };
        if value.is_none() {
            let hint = match (&node.kind, spec.of) {
                (Kind::List(items), Type::Texts) if items.iter().any(Node::is_map) => {
                    "quote a line that holds `: `".to_owned()
                }
                _ => format!("`{}` must be {expected}", spec.name),
            };
            self.fault(node, &format!("`{}` cannot be {}", spec.name, node.describe()), &hint);
        }
        value
    }
}

/// Keeps sums and products of a few numbers far from overflow.
const LARGEST: i64 = 1_000_000_000;
