//! Lets serde read the settings from YAML nodes, and points its complaints at their lines.

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::yaml::{Document, Kind, Node};
use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde_path_to_error::Segment;

#[derive(Debug, thiserror::Error)]
pub enum Complaint {
    #[error("unknown {what} `{word}` in the settings")]
    Unknown { what: &'static str, word: String, known: &'static [&'static str] },
    #[error("{0}")]
    Other(String),
}

impl de::Error for Complaint {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn unknown_field(word: &str, known: &'static [&'static str]) -> Self {
        Self::Unknown { what: "field", word: word.to_owned(), known }
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::Unknown { what: "value", word: word.to_owned(), known }
    }
}

/// A node whose scalars are all text as it was typed, so that `RATIO: 0.80` and `RATIO: "0.80"` agree.
pub struct Typed<'a>(&'a Node);

/// A mapping's fields. An empty field is left out, unless its name starts with a capital, as a variable's does.
pub fn fields(node: &Node) -> impl Iterator<Item = (&str, Typed<'_>)> {
    let is_empty = |node: &Node| matches!(&node.kind, Kind::Plain(text) if text.is_empty());
    let given = node
        .fields()
        .iter()
        .filter(move |field| !is_empty(&field.value) || field.name.starts_with(char::is_uppercase));
    given.map(|field| (field.name.as_str(), Typed(&field.value)))
}

impl<'de> IntoDeserializer<'de, Complaint> for Typed<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Typed<'_> {
    type Error = Complaint;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Complaint> {
        match &self.0.kind {
            Kind::List(items) => SeqDeserializer::new(items.iter().map(Typed)).deserialize_any(visitor),
            Kind::Map(_) => MapDeserializer::new(fields(self.0)).deserialize_any(visitor),
            Kind::Plain(text) | Kind::Text(text) => visitor.visit_str(text),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Complaint> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Complaint> {
        match &self.0.kind {
            Kind::Plain(text) | Kind::Text(text) => visitor.visit_enum(StrDeserializer::new(text)),
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// Deserialises `fields`. Errors point into `document`, the last of the files that the fields came from.
pub fn read<'a, T: DeserializeOwned>(
    fields: impl IntoIterator<Item = (&'a str, Typed<'a>)>,
    document: &Document,
) -> Result<T, Diagnostic> {
    serde_path_to_error::deserialize(MapDeserializer::<_, Complaint>::new(fields.into_iter())).map_err(
        |error| {
            let (mut node, mut span) = (&document.root, document.at(&document.root));
            for segment in error.path() {
                let next = match segment {
                    Segment::Seq { index } => node.items().get(*index).map(|item| (item, document.at(item))),
                    Segment::Map { key } => {
                        let field = node.fields().iter().find(|field| field.name == *key);
                        field.map(|field| (&field.value, document.at_name(field)))
                    }
                    _ => None,
                };
                (node, span) = next.unwrap_or((node, span));
            }
            match error.inner() {
                unknown @ Complaint::Unknown { word, known, .. } => {
                    let all = format!("expected one of `{}`", known.join("`, `"));
                    Diagnostic::new(unknown.to_string()).at(span).suggest(word, known.iter().copied(), &all)
                }
                other => Diagnostic::new(format!("`{}`: {other}", error.path()))
                    .at(span)
                    .hint("see docs/reference/settings.md"),
            }
        },
    )
}
