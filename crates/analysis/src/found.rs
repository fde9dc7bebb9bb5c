//! What analysis has found so far: manifest entries, the files behind them, and notes for `why`.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::probes::{Changed, Probes};
use super::shell::symbols::{COMPUTED, HOST, WORD, is_symbol};
use super::{Analyzer, unpinned};
use ixbuild_core::error::Error;
use ixbuild_core::manifest::{Entry, Section};
use ixbuild_core::tree::{Content, Kind, Node, Summary, Tree};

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
    /// The file and line.
    pub at: Option<(Arc<str>, u32)>,
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.what)?;
        self.at.as_ref().map_or(Ok(()), |(file, line)| write!(out, " ({file}:{line})"))
    }
}

/// The note of a job that asks git where the workspace is.
pub const GIT_TOP: &str = "`git rev-parse --show-toplevel` may give the workspace";

/// The note of a job that asks git for its list of files.
pub const GIT_FILES: &str = "git's list of files is all that it does not ignore";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Lack {
    Absent,
    /// It lies outside the workspace, so a scratch folder cannot hold it.
    Outside,
    /// A Git LFS pointer, or the like, stands in its place.
    StandIn,
}

/// A file that the job needs and the workspace lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    pub path: String,
    pub why: Lack,
    pub at: Option<(Arc<str>, u32)>,
}

/// How a file counts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum How {
    /// By its bytes; a folder, by all of its files'.
    Bytes,
    /// Python and YAML by what they mean, anything else by its bytes.
    Meaning,
    /// As [`How::Meaning`], unless it is followed as a script or counts in some other way.
    IfUnused,
    /// By its bytes, as one file of a folder that counts whole. Only the code that it brings in is followed.
    Member,
    /// As a script that some program starts.
    Started,
    /// A folder that was copied: all of its files but the recipes.
    Copied,
    /// As Python, with these folders to import from.
    Python(Vec<Arc<str>>),
    Recipe {
        selector: Option<String>,
        commands_followed: bool,
    },
}

/// Something that counts together with all that it leads to. Many jobs make the same request.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub what: Wanted,
    /// The folder that relative paths in it start from.
    pub folder: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Wanted {
    File(Arc<str>, How),
    Module(String, Vec<Arc<str>>),
    /// Whatever some shell code names.
    Named(String),
}

#[derive(Debug, Default, Clone)]
pub struct Found {
    pub entries: Vec<Entry>,
    /// What a scratch folder must hold.
    pub paths: Vec<Arc<str>>,
    pub notes: Vec<Note>,
    pub missing: Vec<Missing>,
    pub requests: indexmap::IndexSet<Request, FxBuildHasher>,
    /// What it asked of the tree, and found.
    pub probes: Probes,
    /// What it asked in vain.
    pub misses: Probes,
    /// What scanning files asked of the tree, which many closures share.
    pub scans: Vec<Arc<Found>>,
    /// Some of its files are not in git, and so may be leftovers.
    pub has_untracked: bool,
    /// A file that could not be read.
    pub failure: Option<Error>,
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
            && self.entries.is_empty()
            && self.paths.is_empty()
            && self.notes.is_empty()
            && self.requests.is_empty()
            && self.failure.is_none()
    }

    /// Whether this change could alter a closure.
    pub fn is_touched(self: &Arc<Self>, changed: &mut Changed) -> bool {
        changed.touches_shared(self, 0, |changed, found| {
            changed.touches(&found.probes) || changed.touches(&found.misses)
        })
    }

    /// Adds what a lookup found. Its notes move to where it is asked for now.
    pub fn absorb(&mut self, other: &Self, position: impl Fn() -> Option<(Arc<str>, u32)>) {
        self.extend(other);
        for note in &other.notes {
            self.note(Note { at: note.at.as_ref().and_then(|_| position()), ..note.clone() });
        }
    }

    /// As [`Found::absorb`], but its notes stay where they are.
    pub fn add(&mut self, other: &Self) {
        self.extend(other);
        self.misses.extend(&other.misses);
        other.notes.iter().for_each(|note| self.note(note.clone()));
    }

    fn extend(&mut self, other: &Self) {
        self.probes.extend(&other.probes);
        self.entries.extend_from_slice(&other.entries);
        self.paths.extend_from_slice(&other.paths);
        for request in &other.requests {
            if !self.requests.contains(request) {
                self.requests.insert(request.clone());
            }
        }
        self.failure = self.failure.take().or_else(|| other.failure.clone());
    }

    fn miss(&mut self, folder: &str, name: &str) {
        self.misses.ask_in(folder, name);
        // A link in its place could hold the name.
        if !folder.is_empty() {
            self.probes.ask(folder);
        }
    }

    /// Whether a folder is sure to hold nothing at this path, which the path's first name often tells.
    /// The caller has asked for the folder itself.
    pub fn lacks(&mut self, tree: &Tree, folder: &Node, path: &str) -> bool {
        let first = &path[..path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())];
        let lacks = !matches!(first, "" | "." | "..") && !tree.children(folder).contains_key(first);
        lacks.then(|| self.misses.ask_in(&folder.path, first)).is_some()
    }

    /// Looks a path up. The links on the way to something count.
    pub fn find<'t>(&mut self, tree: &'t Tree, path: &str) -> Option<&'t Arc<Node>> {
        let resolved = tree.resolve(path);
        if let Some((folder, name)) = &resolved.missing {
            self.miss(&folder.path, name);
        }
        resolved.node.iter().chain(&resolved.through).for_each(|node| self.probes.ask(&node.path));
        for node in resolved.through.iter().filter(|_| resolved.node.is_some() || resolved.escapes) {
            self.paths.push(node.path.clone());
            if node.kind == Kind::Link {
                self.entries.push(Entry::new(Section::Link, node.path.clone(), tree.link_target(node)));
                if resolved.escapes {
                    self.note(Note {
                        kind: NoteKind::Unpinned,
                        what: format!("{} leads out of the workspace", node.path),
                        at: None,
                    });
                }
            }
        }
        resolved.node
    }

    /// The files and folders that a path with holes can be, git-ignored ones aside.
    pub fn matching(&mut self, analyzer: &Analyzer, vague: &str) -> Arc<[Arc<Node>]> {
        // A lone word stands for a number, and `Probes::watch_start` covers the names that it can be.
        if vague.chars().all(|char| char == WORD) {
            self.probes.watch_start("", "");
            return analyzer.matching(vague);
        }
        let matches = analyzer.matching(vague);
        let probes = if matches.is_empty() { &mut self.misses } else { &mut self.probes };
        probes.watch(vague);
        // A leading hole and its slash may also stand for the workspace itself.
        if let Some(rest) = vague.strip_prefix([HOST, COMPUTED]).and_then(|rest| rest.strip_prefix('/')) {
            probes.watch(rest);
        }
        matches
    }

    /// Puts a file in the scratch folder, and gives its content.
    pub fn keep<'t>(&mut self, tree: &Tree, node: &'t Node) -> Option<&'t Content> {
        let content = tree.content(node).map_err(|error| self.failure = Some(error)).ok()?;
        self.keep_unread(tree, node).map(|_| content)
    }

    /// As [`Found::keep`], for a file whose bytes are not needed.
    pub fn keep_unread(&mut self, tree: &Tree, node: &Node) -> Option<Summary> {
        self.paths.push(node.path.clone());
        self.probes.ask(&node.path);
        let summary = tree.summary(node).map_err(|error| self.failure = Some(error)).ok()?;
        self.missing.extend(summary.is_stand_in.then(|| Missing {
            path: node.path.to_string(),
            why: Lack::StandIn,
            at: None,
        }));
        Some(summary)
    }

    /// Counts a file by its bytes, and follows nothing that it names.
    pub fn count_bytes(&mut self, tree: &Tree, node: &Node) {
        let value =
            self.keep_unread(tree, node).map(|summary| super::value(summary.digest, summary.executable));
        self.entries.extend(value.map(|value| Entry::new(Section::File, node.path.clone(), value)));
    }

    /// Something that must exist, whatever it holds.
    pub fn present(&mut self, node: &Node) {
        if !node.path.is_empty() {
            self.paths.push(node.path.clone());
            self.entries.push(Entry::new(Section::Present, node.path.clone(), ""));
        }
    }

    pub fn request(&mut self, node: &Node, how: How, folder: Arc<str>) {
        self.requests.insert(Request { what: Wanted::File(node.path.clone(), how), folder });
    }

    pub fn request_module(&mut self, module: String, roots: Vec<Arc<str>>, folder: Arc<str>) {
        self.requests.insert(Request { what: Wanted::Module(module, roots), folder });
    }

    pub fn request_text(&mut self, code: &str, folder: Arc<str>) {
        self.requests.insert(Request { what: Wanted::Named(code.to_owned()), folder });
    }

    pub fn note(&mut self, note: Note) {
        if !self.notes.iter().any(|known| known.what == note.what) {
            self.notes.push(note);
        }
    }

    pub fn assume(&mut self, what: String) {
        self.note(Note { kind: NoteKind::Assumed, what, at: None });
    }

    /// `git checkout` moves the last clone to a revision, which pins it if that is a commit.
    pub fn repin(&mut self, is_commit: bool, revision: &str) {
        let Some(index) = self.notes.iter().rposition(|note| note.what.starts_with(unpinned::CLONE)) else {
            return;
        };
        let clone = self.notes.remove(index);
        if let Some((source, _)) = clone.what.split_once(" at ").filter(|_| !is_commit) {
            self.note(Note { what: format!("{source} at {}", revision.replace(is_symbol, "*")), ..clone });
        }
    }
}
