//! The edits of a file that a job reaches.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::Difference;
use ixbuild_core::text::{change, clip, count};
use ixbuild_core::tree::Tree;
use serde::Serialize;
use similar::{DiffOp, DiffTag, TextDiff};

use ixbuild_sweep::snapshot::Resolved;
use ixbuild_validity::upgrade::StoredInputs;

const MOST_SHOWN_LINES: usize = 12;

/// One line that changed. `was` is empty for a new line, and `now` for a deleted one.
#[derive(Debug, Serialize)]
pub struct LineEdit {
    pub file: String,
    pub line: usize,
    pub was: String,
    pub now: String,
}

impl fmt::Display for LineEdit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.was.as_str(), self.now.as_str()) {
            ("", now) => write!(out, "line {} is new: {}", self.line, clip(now, 90)),
            (was, "") => write!(out, "line {} is gone: {}", self.line, clip(was, 90)),
            (was, now) => write!(out, "line {}: {}", self.line, change(Some(was), Some(now))),
        }
    }
}

/// Where a file's earlier text is.
#[derive(Clone, Copy)]
pub enum Earlier<'a> {
    Tree(&'a Tree),
    Result(&'a StoredInputs),
}

impl Earlier<'_> {
    /// The digest of the file's earlier version.
    fn digest(self, path: &str) -> Option<Digest> {
        match self {
            Self::Tree(tree) => Some(tree.summary(tree.node(path)?).ok()?.digest),
            Self::Result(stored_inputs) => stored_inputs.kept(path),
        }
    }

    /// The file's earlier text, unless it is missing, large or not text.
    pub(super) fn text(self, path: &str) -> Option<String> {
        match self {
            Self::Tree(tree) => text(tree, path).map(str::to_owned),
            Self::Result(stored_inputs) => {
                String::from_utf8(stored_inputs.namespace.blob(stored_inputs.kept(path)?).ok()?).ok()
            }
        }
    }
}

/// A tree's files, each compared once with each of its earlier versions.
pub struct Edits<'a> {
    tree: &'a Tree,
    files: HashMap<(String, Digest), Option<Compared>>,
}

struct Compared {
    lines: [Vec<String>; 2],
    edits: Vec<DiffOp>,
}

fn is_code(line: &&String) -> bool {
    !line.is_empty() && !line.starts_with('#')
}

impl Compared {
    fn reached<'c>(&'c self, path: &'c str, job: [&'c Resolved; 2]) -> impl Iterator<Item = &'c DiffOp> {
        self.edits.iter().filter(move |edit| {
            [edit.old_range(), edit.new_range()].into_iter().enumerate().any(|(side, mut range)| {
                let (lines, reached) = (&self.lines[side], job[side].analysis_of(path).lines.get(path));
                // A command counts at its first line, and may go on over several.
                let first_line = |at: usize| {
                    at + 1 - lines[..at].iter().rev().take_while(|line| line.ends_with('\\')).count()
                };
                range.any(|at| {
                    lines.get(at).is_some_and(|line| is_code(&line))
                        && reached.is_none_or(|reached| {
                            reached.contains(at + 1) || reached.contains(first_line(at))
                        })
                })
            })
        })
    }
}

pub(super) fn diff<'a>(old: &'a str, new: &'a str) -> TextDiff<'a, 'a, str> {
    TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new)
}

/// A file's text, unless it is missing, large or not text.
pub(super) fn text<'a>(tree: &'a Tree, path: &str) -> Option<&'a str> {
    str::from_utf8(tree.content(tree.node(path)?).ok()?.bytes.as_deref()?).ok()
}

/// The first line of an edit that is reached. A deletion has no line of its own, so the lines around it count.
pub(super) fn first_reached(edit: Range<usize>, reached: &FixedBitSet) -> Option<usize> {
    let mut lines = if edit.is_empty() { edit.start..=edit.end + 1 } else { edit.start + 1..=edit.end };
    lines.find(|&line| reached.contains(line))
}

impl<'a> Edits<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self { tree, files: HashMap::new() }
    }

    fn compared(&mut self, earlier: Earlier, path: &str) -> Option<&Compared> {
        let compare = || {
            let (old, new) = (&*earlier.text(path)?, text(self.tree, path)?);
            let edits =
                diff(old, new).ops().iter().filter(|op| op.tag() != DiffTag::Equal).copied().collect();
            let lines = [old, new].map(|text| text.lines().map(|line| line.trim().to_owned()).collect());
            Some(Compared { lines, edits })
        };
        self.files.entry((path.to_owned(), earlier.digest(path)?)).or_insert_with(compare).as_ref()
    }

    /// The edits of a file's code that a job reaches, before or after them. Each is given by its first line in the new text.
    pub fn reached(&mut self, earlier: Earlier, path: &str, job: [&Resolved; 2]) -> Vec<usize> {
        let Some(file) = self.compared(earlier, path) else { return Vec::new() };
        let first_line = |edit: &DiffOp| {
            let code = edit.new_range().find(|&at| file.lines[1].get(at).is_some_and(|line| is_code(&line)));
            code.unwrap_or(edit.new_range().start) + 1
        };
        file.reached(path, job).map(first_line).collect()
    }

    /// The same edits as a diff: a line for the file, and then the lines that it loses and gains. `None` if there are none.
    pub fn show(&mut self, earlier: Earlier, path: &str, job: [&Resolved; 2]) -> Option<String> {
        let (file, mut shown) = (self.compared(earlier, path)?, Vec::new());
        for edit in file.reached(path, job) {
            for (lines, range, sign) in
                [(&file.lines[0], edit.old_range(), '-'), (&file.lines[1], edit.new_range(), '+')]
            {
                let code = range.filter_map(|at| Some((at + 1, lines.get(at).filter(is_code)?)));
                shown.extend(code.map(|(number, line)| format!("{number:>5} {sign} {}", clip(line, 140))));
            }
        }
        let more = shown.len().saturating_sub(MOST_SHOWN_LINES);
        shown.truncate(MOST_SHOWN_LINES);
        shown.extend((more > 0).then(|| format!("      and {}", count(more, "more line"))));
        (!shown.is_empty()).then(|| format!("{}:\n{}", clip(path, usize::MAX), shown.join("\n")))
    }

    /// The first line of code that changed and, in a script, that the job reaches.
    pub fn first(&mut self, earlier: Earlier, cause: &Difference, job: &Resolved) -> Option<LineEdit> {
        let path = cause.entry.path()?;
        let Compared { lines: [old, new], edits } = self.compared(earlier, path)?;
        let shared = |was: &str, now: &str| was.bytes().zip(now.bytes()).take_while(|(a, b)| a == b).count();
        let reached = job.analysis_of(path).lines.get(path);
        edits.iter().find_map(|edit| {
            let (removed, added) = (old.get(edit.old_range())?, new.get(edit.new_range())?);
            let counts = |&(at, line): &(usize, &String)| {
                is_code(&line)
                    && !removed.contains(line)
                    && reached.is_none_or(|reached| reached.contains(at + 1))
            };
            let now = edit.new_range().zip(added).find(counts);
            let is_deletion = || {
                !added.iter().any(|line| is_code(&line))
                    && reached.is_none_or(|reached| first_reached(edit.new_range(), reached).is_some())
            };
            let mut gone = removed.iter().filter(is_code).filter(|line| !added.contains(line));
            let was = match now {
                Some((_, now)) => gone.rev().max_by_key(|was| shared(was, now)),
                None => Some(gone.next().filter(|_| is_deletion())?),
            };
            Some(LineEdit {
                file: path.to_owned(),
                line: now.map_or(edit.new_range().start, |(at, _)| at) + 1,
                was: was.cloned().unwrap_or_default(),
                now: now.map(|(_, now)| now.clone()).unwrap_or_default(),
            })
        })
    }
}
