//! From libyaml's events to nodes: aliases copied out, merge keys applied, and the limits kept.

use std::sync::Arc;

use libyaml_safer::{EventData as Event, Mark, Parser, ScalarStyle};
use rustc_hash::FxHashMap;

use super::{Duplicate, Field, Kind, Node, is_typed};
use crate::diagnostic::{Diagnostic, Source};
use crate::limits;

/// The tags that PyYAML's safe loader knows.
const TAGS: [&str; 12] =
    ["str", "int", "float", "bool", "null", "seq", "map", "set", "omap", "pairs", "binary", "timestamp"];

pub fn read(source: &Arc<Source>) -> Result<(Node, Vec<Duplicate>), Diagnostic> {
    let mut events = Parser::new();
    // The parser panics on a block scalar that ends the input without a line break.
    let text = format!("{}{}", source.text, if source.text.ends_with('\n') { "" } else { "\n" });
    events.set_input(text.as_bytes());
    let mut reader = Reader {
        source,
        events,
        anchors: FxHashMap::default(),
        duplicates: Vec::new(),
        size: Size::default(),
    };
    Ok((reader.document()?, reader.duplicates))
}

/// What a document holds once its aliases are copied out.
#[derive(Default, Clone, Copy)]
struct Size {
    nodes: usize,
    bytes: usize,
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    events: Parser<&'a [u8]>,
    anchors: FxHashMap<String, (Node, Size)>,
    duplicates: Vec<Duplicate>,
    size: Size,
}

impl Reader<'_> {
    fn diagnostic(&self, mark: &Mark, message: impl Into<String>, hint: &str) -> Diagnostic {
        Diagnostic::new(message).at(self.source.at(mark.line as u32 + 1, mark.column as u32 + 1)).hint(hint)
    }

    fn next(&mut self) -> Result<(Event, Mark), Diagnostic> {
        let unpad = |mut event: libyaml_safer::Event| {
            if let Event::Scalar { value, style: ScalarStyle::Literal | ScalarStyle::Folded, .. } =
                &mut event.data
                && event.end_mark.index > self.source.text.len() as u64
                && value.ends_with('\n')
            {
                value.pop();
            }
            (event.data, event.start_mark)
        };
        self.events.parse().map(unpad).map_err(|error| {
            let context = error.context().zip(error.context_mark());
            let context = context.map(|(doing, start)| format!(" {doing} from line {}", start.line + 1));
            let message = format!("malformed YAML: {}{}", error.problem(), context.unwrap_or_default());
            let hint = "check the indentation, brackets and quotes here and on the line above";
            self.diagnostic(&error.problem_mark().unwrap_or_default(), message, hint)
        })
    }

    fn document(&mut self) -> Result<Node, Diagnostic> {
        let mut root = Node { kind: Kind::Plain(String::new()), tag: None, line: 1, column: 1 };
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root),
                (Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _) => {}
                (event, mark) => match self.node(event, mark, 0)? {
                    node if node.is_null() => {}
                    node if root.is_null() => root = node,
                    _ => {
                        return Err(self.diagnostic(
                            &mark,
                            "the file holds a second document",
                            "remove the `---`",
                        ));
                    }
                },
            }
        }
    }

    fn grow(&mut self, by: Size, mark: &Mark) -> Result<(), Diagnostic> {
        self.size = Size { nodes: self.size.nodes + by.nodes, bytes: self.size.bytes + by.bytes };
        if self.size.nodes > limits::YAML_NODES || self.size.bytes > limits::YAML_ALIAS_BYTES {
            let (nodes, mib) = (limits::YAML_NODES, limits::YAML_ALIAS_BYTES >> 20);
            let message =
                format!("with its aliases, the file exceeds the limit of {nodes} values or {mib} MiB");
            return Err(self.diagnostic(mark, message, "nest fewer aliases, or split the file"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event, mark: Mark, depth: usize) -> Result<Node, Diagnostic> {
        if depth > limits::YAML_DEPTH {
            let message = format!("values nest deeper than the limit of {}", limits::YAML_DEPTH);
            return Err(self.diagnostic(&mark, message, "flatten them"));
        }
        let before = self.size;
        let bytes = if let Event::Scalar { value, .. } = &event { value.len() } else { 0 };
        self.grow(Size { nodes: 1, bytes }, &mark)?;
        let (kind, anchor, tag) = match event {
            Event::Scalar { value, style, anchor, tag, .. } => {
                let typed = tag
                    .as_ref()
                    .map_or(style == ScalarStyle::Plain, |tag| !tag.ends_with(":str") && tag != "!");
                (if typed { Kind::Plain(value) } else { Kind::Text(value) }, anchor, tag)
            }
            Event::SequenceStart { anchor, tag, .. } => (self.list(depth)?, anchor, tag),
            Event::MappingStart { anchor, tag, .. } => (self.map(depth)?, anchor, tag),
            Event::Alias { anchor } => {
                let Some(&(_, size)) = self.anchors.get(&anchor) else {
                    let message = format!("malformed YAML: no anchor `{anchor}` ends before this alias");
                    return Err(self.diagnostic(&mark, message, "quote a value that starts with `*`"));
                };
                self.grow(size, &mark)?;
                return Ok(self.anchors[&anchor].0.clone());
            }
            _ => {
                return Err(self.diagnostic(
                    &mark,
                    "malformed YAML: a value is missing",
                    "complete the line",
                ));
            }
        };
        let known = |tag: String| {
            let short = tag.strip_prefix("tag:yaml.org,2002:").or((tag == "!").then_some("str"));
            TAGS.into_iter().find(|name| Some(*name) == short).ok_or_else(|| {
                self.diagnostic(&mark, format!("unknown tag `{tag}`"), "quote a value that starts with `!`")
            })
        };
        let tag = tag.map(known).transpose()?.filter(|tag| *tag != "str");
        let node = Node { kind, tag, line: mark.line as u32 + 1, column: mark.column as u32 + 1 };
        if let Some(anchor) = anchor {
            let size = Size { nodes: self.size.nodes - before.nodes, bytes: self.size.bytes - before.bytes };
            self.grow(size, &mark)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Kind, Diagnostic> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Kind::List(items)),
                (event, mark) => items.push(self.node(event, mark, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Kind, Diagnostic> {
        let (mut written, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, mark) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let Node { kind: key, line, column, .. } = self.node(event, mark, depth + 1)?;
            let (event, value_mark) = self.next()?;
            let value = self.node(event, value_mark, depth + 1)?;
            let is_typed = matches!(&key, Kind::Plain(name) if is_typed(name));
            match key {
                Kind::Plain(name) if name == "<<" => {
                    if !value.items().iter().all(Node::is_map) {
                        return Err(self.diagnostic(
                            &mark,
                            "`<<` merges only mappings",
                            "give it a mapping's alias",
                        ));
                    }
                    let fields = value.items().iter().flat_map(Node::fields);
                    merged.extend(fields.map(|field| Field { is_merged: true, ..field.clone() }));
                }
                Kind::Plain(name) | Kind::Text(name) => {
                    written.push(Field { name, line, column, value, is_typed, is_merged: false });
                }
                _ => return Err(self.diagnostic(&mark, "a mapping key is not text", "quote the key")),
            }
        }
        let few = written.len() <= 16 && merged.is_empty();
        if few
            && (1..written.len())
                .all(|end| written[..end].iter().all(|field| field.name != written[end].name))
        {
            return Ok(Kind::Map(written));
        }
        let mut fields = indexmap::IndexMap::<String, Field>::new();
        for field in written {
            let (name, span) = (field.name.clone(), self.source.at(field.line, field.column));
            if let Some(first) = fields.insert(name.clone(), field) {
                self.duplicates.push(Duplicate { name, first_line: first.line, span });
            }
        }
        for field in merged {
            fields.entry(field.name.clone()).or_insert(field);
        }
        Ok(Kind::Map(fields.into_values().collect()))
    }
}
