//! What analysis has collected so far: uses of files, the files that it has yet to follow, and notes for `why`.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_core::error::Error;
use ixbuild_core::tree::{Kind, Node};
use rustc_hash::FxBuildHasher;

use crate::graph::{Level, Location, Use, Vertex};
use crate::notes::{Missing, Note, NoteKind, Topic};
use crate::value::{WORKSPACE, is_symbol};

/// How a file counts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Granularity {
    /// By its bytes; a folder, by all of its files'.
    Bytes,
    /// By its bytes, and nothing that it names counts.
    BytesAlone,
    /// A folder to import from: its Python by meaning, and the rest as members.
    Importable,
    /// Python and YAML by what they mean, anything else by its bytes.
    Meaning,
    /// As [`Granularity::Meaning`], unless it is followed as a script or counts in some other way.
    IfUnused,
    /// By its bytes, as one file of a folder that counts whole. Only the code that it brings in is followed.
    Member,
    /// A shell script that is sourced by one which is only read as text.
    Library,
    /// As a script that some program starts.
    Started,
    /// A folder that was copied: all of its files but the recipes.
    Copied,
    /// As Python, with these folders to import from.
    Python(Vec<Arc<str>>),
    /// As [`Granularity::Python`], for a module that is run with this first argument.
    Subcommand(Vec<Arc<str>>, String),
    Recipe {
        selector: Option<String>,
        commands_followed: bool,
    },
}

/// A file, module or piece of code that counts together with all that it leads to. Jobs share most requests.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub what: RequestKind,
    /// The folder that relative paths start from.
    pub folder: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RequestKind {
    File(Arc<str>, Granularity),
    Module {
        name: String,
        roots: Vec<Arc<str>>,
        caller: Caller,
    },
    /// A shell script, and the code that sources it but is not followed.
    Library(Arc<str>, String),
    /// Whatever some shell code names.
    Named(String),
}

/// What uses a Python module from outside the workspace's files.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Caller {
    /// The module is run, as by `-m`. Holds its first argument, if that is known.
    Main(Option<String>),
    Unknown,
}

#[derive(Debug, Default, Clone)]
pub struct Collected {
    /// The code being analysed. New uses, requests and notes are attributed to it.
    pub location: Location,
    pub uses: Vec<Use>,
    /// What the job's folder must hold.
    pub paths: Vec<Arc<str>>,
    pub notes: Vec<Note>,
    pub missing: Vec<Missing>,
    /// Each request, with where it was first made.
    pub requests: IndexMap<Request, Location, FxBuildHasher>,
    /// Some of the files are not in git, and so may be left over from an earlier run.
    pub has_untracked: bool,
    /// A file that could not be read.
    pub failure: Option<Error>,
}

/// What one file's text names. Many requests lead to the same few scripts.
pub struct Scanned {
    pub named: Vec<(Arc<str>, Granularity)>,
    pub unresolved: BTreeMap<String, Vec<Arc<str>>>,
    pub collected: Collected,
}

impl Collected {
    pub fn is_empty(&self) -> bool {
        self.uses.is_empty()
            && self.paths.is_empty()
            && self.notes.is_empty()
            && self.requests.is_empty()
            && self.failure.is_none()
    }

    /// Adds what a lookup collected, attributed to the current location.
    pub fn absorb(&mut self, other: &Self) {
        self.uses.extend(other.uses.iter().map(|usage| Use { from: self.location.clone(), ..usage.clone() }));
        self.paths.extend_from_slice(&other.paths);
        for request in other.requests.keys() {
            if !self.requests.contains_key(request) {
                self.requests.insert(request.clone(), self.location.clone());
            }
        }
        for note in &other.notes {
            self.note(Note { at: note.at.as_ref().and(self.location.clone()), ..note.clone() });
        }
        self.failure = self.failure.take().or_else(|| other.failure.clone());
    }

    pub fn add(&mut self, path: impl Into<Arc<str>>, level: Level) {
        self.uses.push(Use::new(self.location.clone(), Vertex::Path(path.into()), level));
    }

    /// Counts that a file or folder exists, but not what it holds.
    pub fn present(&mut self, node: &Node) {
        if node.path.is_empty() {
            return self.add("", Level::Passed);
        }
        self.paths.push(node.path.clone());
        self.add(node.path.clone(), Level::Exists);
    }

    /// Has the job's folder hold a node, if that is a folder of the workspace. The job may write there.
    pub fn need_folder(&mut self, node: &Node) {
        if node.kind == Kind::Folder && !node.path.is_empty() {
            self.paths.push(node.path.clone());
        }
    }

    pub fn request(&mut self, what: RequestKind, folder: Arc<str>) {
        self.requests.entry(Request { what, folder }).or_insert_with(|| self.location.clone());
    }

    pub fn note(&mut self, note: Note) {
        if !self.notes.iter().any(|known| known.what == note.what) {
            self.notes.push(note);
        }
    }

    /// Adds a note at the current location. Symbols in its text are shown as `*`.
    pub fn note_here(&mut self, note: Note) {
        let what = note.what.replace(WORKSPACE, ".").replace(is_symbol, "*");
        self.note(Note { what, at: self.location.clone(), ..note });
    }

    pub fn assume(&mut self, what: String) {
        self.note(Note::new(NoteKind::Assumed, what));
    }

    /// `git checkout` moves the last clone to a revision, which pins it if that is a commit.
    pub fn check_out(&mut self, revision: &str) {
        let is_commit = revision.len() == 40 && revision.chars().all(|char| char.is_ascii_hexdigit());
        if let Some(index) = self.notes.iter().rposition(|note| matches!(note.topic, Some(Topic::Clone(_))))
            && let Note { topic: Some(Topic::Clone(address)), at, .. } = self.notes.remove(index)
            && !is_commit
        {
            let moved = Note::of_clone(&address, revision);
            self.note(Note { at, what: moved.what.replace(is_symbol, "*"), ..moved });
        }
    }
}
