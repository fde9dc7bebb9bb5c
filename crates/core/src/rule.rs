//! The names of the faults that ixbuild knows. Loading tags what it finds with them, settings weigh them,
//! and `check` reports them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Problem;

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
            Self::TwinDrift
            | Self::ImageMismatch
            | Self::UnknownRunner
            | Self::UnusedFile
            | Self::UnusedPattern
            | Self::OutdatedEntry => Severity::Warning,
            Self::Refresh | Self::Waiver | Self::Deferral => Severity::Note,
            _ => Severity::Error,
        }
    }

    pub fn broken(self, problem: Problem) -> Fault {
        Fault { rule: self, problem }
    }
}

/// A problem that loading survives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub rule: Rule,
    pub problem: Problem,
}
