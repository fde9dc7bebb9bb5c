//! What analysis tells people, beside what it hashes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::graph::Location;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NoteKind {
    /// More counts than the job may need, because something could not be followed.
    Widened,
    /// The settings vouch for something that analysis cannot see.
    Assumed,
    /// An input that can move outside git.
    Unpinned,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    pub what: String,
    pub at: Location,
    pub topic: Option<Topic>,
}

/// What a note is about, where code has to know.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Topic {
    /// The job asks git where the workspace is.
    GitTop,
    /// The job asks git for its list of files.
    GitFiles,
    /// The job clones from this address.
    Clone(String),
}

impl Note {
    pub(crate) fn new(kind: NoteKind, what: impl Into<String>) -> Self {
        Self { kind, what: what.into(), at: None, topic: None }
    }

    pub(crate) fn about(self, topic: Topic) -> Self {
        Self { topic: Some(topic), ..self }
    }

    pub(crate) fn of_clone(address: &str, revision: &str) -> Self {
        Self::new(NoteKind::Unpinned, format!("git clone {address} at {revision}"))
            .about(Topic::Clone(address.to_owned()))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.what)?;
        self.at.as_ref().map_or(Ok(()), |(file, line)| write!(out, " ({file}:{line})"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Lack {
    Absent,
    /// The file lies outside the workspace, so a scratch folder cannot hold it.
    Outside,
    /// A Git LFS pointer, or the like, stands in its place.
    StandIn,
}

/// A file that the job needs and the workspace lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    pub path: String,
    pub why: Lack,
    pub at: Location,
}
