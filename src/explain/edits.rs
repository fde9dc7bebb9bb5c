//! The edits of a file that a job reaches.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use serde::Serialize;
use similar::{DiffOp, DiffTag, TextDiff};

use crate::deps::Reach;
use crate::tree::Tree;

/// One line that changed. A side that it lacks is empty.
#[derive(Debug, Serialize)]
pub struct Edit {
    pub file: String,
    pub line: usize,
    pub was: String,
    pub now: String,
}

/// The files of two trees, each compared once.
pub struct Edits<'a> {
    trees: [&'a Tree; 2],
    files: HashMap<String, Option<Compared<'a>>>,
}

struct Compared<'a> {
    lines: [Vec<&'a str>; 2],
    edits: Vec<DiffOp>,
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
    pub fn new(before: &'a Tree, after: &'a Tree) -> Self {
        Self { trees: [before, after], files: HashMap::new() }
    }

    /// The first line of code that changed and, in a script, that the job reaches.
    pub fn first(&mut self, path: &str, reach: &Reach) -> Option<Edit> {
        let compare = || {
            let (old, new) = (text(self.trees[0], path)?, text(self.trees[1], path)?);
            let edits =
                diff(old, new).ops().iter().filter(|op| op.tag() != DiffTag::Equal).copied().collect();
            Some(Compared { lines: [old, new].map(|text| text.lines().map(str::trim).collect()), edits })
        };
        let Compared { lines: [old, new], edits } =
            self.files.entry(path.to_owned()).or_insert_with(compare).as_ref()?;
        let is_code = |line: &&&str| !line.is_empty() && !line.starts_with('#');
        let reached = reach.lines.get(path);
        edits.iter().find_map(|edit| {
            let (removed, added) = (old.get(edit.old_range())?, new.get(edit.new_range())?);
            let counts = |&(at, line): &(usize, &&str)| {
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
                Some((_, now)) => gone
                    .rev()
                    .max_by_key(|was| was.bytes().zip(now.bytes()).take_while(|(a, b)| a == b).count()),
                None => Some(gone.next().filter(|_| is_deletion())?),
            };
            let (at, now) = now.unwrap_or((edit.new_range().start, &""));
            Some(Edit {
                file: path.to_owned(),
                line: at + 1,
                was: was.copied().unwrap_or_default().to_owned(),
                now: (*now).to_owned(),
            })
        })
    }
}
