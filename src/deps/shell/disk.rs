//! What a job may have done to its files so far: writes, copies, and scripts that it sought in vain.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Machine;
use super::paths::{View, inner, is_distinct, tidy};
use super::pattern::{self};
use super::symbols::{self, Text, WORKSPACE, bare, is_symbol};
use crate::deps::found::{How, Missing};
use crate::tree::{Kind, Node, path};

pub(super) struct Copy {
    pub to: String,
    pub from: Arc<Node>,
    /// Its files count already.
    taken: bool,
}

/// What the job may have done to its files so far. It only grows.
#[derive(Default)]
pub(super) struct Disk {
    /// Rises with every change.
    pub version: usize,
    /// A program has run that could have made any file.
    pub stirred: bool,
    /// Absolute paths that may have been written, or removed.
    pub changed: FxHashSet<String>,
    /// Those with holes that still single files out, each with the text after its last hole.
    changed_like: Vec<(String, String)>,
    /// The last names of paths that programs were given, and may have made.
    named: FxHashSet<Box<str>>,
    pub copies: Vec<Copy>,
    pub views: Vec<View>,
    /// Scripts that are absent, each with whether the job needs it.
    missing: Vec<(Missing, bool)>,
    /// What descriptors other than 0 may read.
    pub opened: Text,
    /// Folders that the shell has left.
    pub visited: Vec<Text>,
    /// The mounts of every container so far.
    pub mounts: Vec<(String, String)>,
}

impl Disk {
    pub fn stir(&mut self) {
        self.version += usize::from(!self.stirred);
        self.stirred = true;
    }

    pub fn copies(&self) -> usize {
        self.copies.len()
    }

    /// The job is sure to fail here, so the last script that it looked for in vain was needed.
    pub fn fail(&mut self) {
        if let Some((_, needed)) = self.missing.last_mut() {
            *needed = true;
        }
    }

    pub(super) fn may_have_changed(&self, absolute: &str) -> bool {
        let name = inner(absolute);
        let covers = |(vague, end): &(String, String)| name.ends_with(end) && pattern::fits(vague, name);
        self.changed.contains(absolute)
            || path::ancestors(absolute).any(|folder| self.changed.contains(folder))
            || self.changed_like.iter().any(covers)
    }
}

impl Machine<'_> {
    /// The job may write or remove this path.
    pub(super) fn write_file(&mut self, field: &Text) {
        for version in self.versions(&bare(field).into()) {
            for absolute in self.absolute(&version) {
                // Its folder must exist in the scratch folder as it does here.
                if let Some(folder) = path::below(&absolute, WORKSPACE)
                    .map(path::parent)
                    .filter(|folder| !folder.is_empty() && symbols::is_plain(folder))
                {
                    self.found.keep_folder(self.analyzer.tree, folder);
                }
                let absolute = tidy(&absolute);
                if absolute != WORKSPACE && !self.disk.changed.contains(&absolute) {
                    let vague = inner(&absolute);
                    if !symbols::is_plain(vague) && is_distinct(vague) {
                        let end = vague.rsplit(is_symbol).next().unwrap_or_default();
                        self.disk.changed_like.push((vague.to_owned(), end.to_owned()));
                    }
                    self.disk.changed.insert(absolute);
                    self.disk.version += 1;
                }
            }
        }
    }

    /// A program was given this, and may make a file of that name.
    pub(super) fn may_make(&mut self, field: &str) {
        let name = field.rsplit(['/', '=', ' ']).next().unwrap_or(field);
        if name.contains('.') && !self.disk.named.contains(name) {
            self.disk.named.insert(name.into());
        }
    }

    /// Records a copy. A file counts at once; a folder's files count as they are named, or once a program runs.
    pub(super) fn copy(&mut self, from: &Arc<Node>, to: &str, into: bool) {
        let mut taken = from.kind != Kind::Folder;
        match from.kind {
            Kind::Folder => self.found.present(from),
            _ if self.analyzer.is_recipe(from) => self.found.present(from),
            _ => self.request(from, How::Meaning),
        }
        for absolute in self.absolute(to) {
            let inside = into.then(|| format!("{absolute}/{}", path::name(&from.path)));
            for to in [Some(absolute), inside].into_iter().flatten().map(|to| tidy(&to)) {
                // A copy outside the workspace, or one that holds an output, has readers that are not seen.
                let holds_output = |file: &&Arc<Node>| {
                    self.start.is_output(&path::join(
                        inner(&to),
                        path::below(&file.path, &from.path).unwrap_or_default(),
                    ))
                };
                let seen = to.starts_with(WORKSPACE)
                    && !self.analyzer.tree.files_under(from, false).iter().any(holds_output);
                if !taken && !seen {
                    self.take_copy(from);
                    taken = true;
                }
                if !self.disk.copies.iter().any(|copy| copy.to == to && Arc::ptr_eq(&copy.from, from)) {
                    self.disk.copies.push(Copy { to, from: from.clone(), taken });
                    self.disk.version += 1;
                }
            }
        }
    }

    fn take_copy(&mut self, folder: &Arc<Node>) {
        if folder.path.is_empty() { self.read_folder(folder) } else { self.request(folder, How::Copied) }
    }

    pub(super) fn take_copies(&mut self) {
        for index in 0..self.disk.copies.len() {
            if !std::mem::replace(&mut self.disk.copies[index].taken, true) {
                self.take_copy(&self.disk.copies[index].from.clone());
            }
        }
    }

    pub(super) fn miss(&mut self, path: &str, needed: bool) {
        let resolved = self.analyzer.tree.resolve(path);
        let name = path::name(path);
        // A program that has run may have made a folder, or a file whose name it was told.
        let in_new_folder = resolved.missing.as_ref().is_some_and(|(_, missing)| missing != name);
        let may_be_made =
            self.disk.stirred && (in_new_folder || self.disk.named.contains(name) || !name.contains('.'));
        if self.guesses == 0 && !may_be_made {
            let missing = Missing { path: tidy(path), escapes: resolved.escapes, at: self.position() };
            self.disk.missing.push((missing, needed));
        }
    }

    pub(super) fn settle_disk(&mut self) {
        let missing = std::mem::take(&mut self.disk.missing).into_iter().filter(|(_, needed)| *needed);
        self.found.missing.extend(missing.map(|(missing, _)| missing));
    }
}
