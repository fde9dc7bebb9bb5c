//! Faults in what people have written: what, where, under which rule, and how to mend it.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    UndeclaredChange,
    ChangelogEdited,
    UnknownKey,
    Schema,
    DuplicateKey,
    MissingFile,
    DeprecatedRevived,
    GeneratorDrift,
    TwinDrift,
    ImageMismatch,
    UnknownRunner,
    UnusedFile,
    UnusedPattern,
    OutdatedEntry,
    Refresh,
    Waiver,
    Deferral,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Note,
    Off,
}

impl Rule {
    pub fn severity(self) -> Severity {
        match self {
            Self::GeneratorDrift
            | Self::TwinDrift
            | Self::ImageMismatch
            | Self::UnknownRunner
            | Self::UnusedFile
            | Self::UnusedPattern
            | Self::OutdatedEntry => Severity::Warning,
            Self::Refresh | Self::Waiver | Self::Deferral => Severity::Note,
            Self::UndeclaredChange
            | Self::ChangelogEdited
            | Self::UnknownKey
            | Self::Schema
            | Self::DuplicateKey
            | Self::MissingFile
            | Self::DeprecatedRevived => Severity::Error,
        }
    }
}

/// A text file that messages can point into.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub path: String,
    pub text: String,
}

impl Source {
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { path: path.into(), text: text.into() })
    }

    /// Lines and columns count from 1; column 0 stands for the whole line.
    pub fn at(self: &Arc<Self>, line: u32, column: u32) -> Span {
        Span { source: self.clone(), line, column }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub source: Arc<Source>,
    pub line: u32,
    pub column: u32,
}

impl Span {
    pub fn line_text(&self) -> Option<&str> {
        self.source.text.lines().nth(self.line.checked_sub(1)? as usize)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.source.path, self.line)?;
        if self.column > 0 { write!(out, ":{}", self.column) } else { Ok(()) }
    }
}

/// A fault in the user's input: what, where, and how to mend it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// The rule that is broken: `schema`, unless another is given.
    pub rule: Rule,
    pub message: String,
    /// Identifies the fault across trees, if its message may vary, as with a line or a count.
    pub subject: Option<String>,
    pub span: Option<Span>,
    pub hint: Option<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self { rule: Rule::Schema, message: message.into(), subject: None, span: None, hint: None }
    }

    pub fn at(self, span: Span) -> Self {
        Self { span: Some(span), ..self }
    }

    pub fn under(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    pub fn about(self, subject: &str) -> Self {
        Self { subject: Some(subject.to_owned()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Hints at the known name nearest to a misspelt one, or gives `otherwise`.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> Self {
        match meant_by(word, known) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None => self.hint(otherwise),
        }
    }
}

/// The known name that a word looks like a misspelling of.
pub fn meant_by<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let nearest = known.into_iter().map(|name| (strsim::damerau_levenshtein(word, name), name)).min();
    nearest.filter(|&(distance, _)| distance <= (word.len() / 3).clamp(1, 4)).map(|(_, name)| name)
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.span {
            Some(span) => write!(out, "{} ({span})", self.message),
            None => out.write_str(&self.message),
        }
    }
}
