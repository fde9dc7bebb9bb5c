//! What a job may have done to its files so far: writes, copies, and scripts that it did not find.

use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::FxHashSet;

use super::Resolver;
use super::cache::{PathQuery, PathResult};
use super::paths::{Access, inner, is_distinct, tidy};
use crate::collected::Granularity;
use crate::notes::{Lack, Missing};
use crate::value::{self as symbols, MANY, Text, Truth, WORKSPACE, bare, pattern};

#[derive(Clone)]
pub struct Copy {
    pub to: String,
    pub from: Arc<Node>,
    /// The copied files have been counted.
    taken: bool,
}

/// What the job may have done to its files so far. Nothing is ever removed from it.
#[derive(Default)]
pub struct FileSystem {
    /// Rises with every change.
    pub version: usize,
    /// A program has run that could have made any file.
    pub has_unknown_writes: bool,
    /// Absolute paths that may have been written, or removed.
    pub changed: FxHashSet<Text>,
    /// The changed paths that have symbols but still single files out, each with whether it covers all below it.
    patterns: Vec<(Text, bool)>,
    /// The arguments of programs, which may have made files of those names.
    pub given: FxHashSet<Text>,
    pub copies: Vec<Copy>,
    /// A digest of `copies`.
    pub copies_digest: u128,
    /// Scripts that are absent, each with whether the job needs it.
    missing: Vec<(Missing, bool)>,
    /// Analysis has gone on past a failure, so a script that is absent may never be needed.
    pub has_failed: bool,
    /// What descriptors other than 0 may read.
    pub opened: Text,
    /// Folders that the shell has left.
    pub visited: Vec<Text>,
    /// The mounts of every container so far.
    pub mounts: Vec<(String, String)>,
    /// The folders that those containers start in.
    pub container_folders: Vec<Text>,
}

impl FileSystem {
    pub fn note_unknown_writes(&mut self) {
        self.version += usize::from(!self.has_unknown_writes);
        self.has_unknown_writes = true;
    }

    /// An earlier step has written the files that this glob covers.
    pub fn receive(&mut self, glob: &str) {
        self.note_unknown_writes();
        let names = glob.split('/').take_while(|name| !name.contains("**") && !name.contains('{'));
        let inside = super::globs::abstract_glob(&Vec::from_iter(names).join("/"));
        if !inside.is_empty() {
            self.change(&tidy(&path::join(WORKSPACE, &inside)).into());
        }
    }

    /// The job is sure to fail here, so the last script that it did not find was needed.
    pub fn fail(&mut self) {
        if let Some((_, needed)) = self.missing.last_mut() {
            *needed = true;
        }
    }

    pub fn may_have_changed(&self, absolute: &str) -> bool {
        let relative = inner(absolute);
        self.changed.iter().any(|changed| path::below(absolute, changed).is_some())
            || self.patterns.iter().any(|(inexact, is_open)| {
                let mut above = path::ancestors(relative).take_while(|folder| *is_open && !folder.is_empty());
                pattern::fits(inexact, relative) || above.any(|folder| pattern::fits(inexact, folder))
            })
    }

    /// Whether the job's own writes may have made this path, itself or as a folder on the way to another.
    pub fn may_have_made(&self, absolute: &str) -> bool {
        let fits = |path: &str| pattern::fits(inner(path), inner(absolute));
        self.changed.iter().any(|changed| path::ancestors(changed).chain([&**changed]).any(fits))
    }

    /// Whether a write or removal of a partly known path may have hit this one. A path that is wholly unknown is taken
    /// to lie outside the workspace.
    pub fn may_have_hit(&self, absolute: &str) -> bool {
        let may_hit = |inexact: &str| {
            inexact.contains(char::is_alphanumeric) && pattern::fits(inexact, inner(absolute))
        };
        self.changed.iter().any(|changed| !changed.is_plain() && may_hit(inner(changed)))
    }

    pub fn change(&mut self, absolute: &Text) {
        if self.changed.insert(absolute.clone()) {
            self.version += 1;
            let (inexact, is_known) = (inner(absolute), symbols::is_known(inner(absolute)));
            if !symbols::is_plain(inexact) && (is_known || is_distinct(inexact)) {
                self.patterns.push((inexact.into(), is_known || inexact.ends_with(symbols::is_symbol)));
            }
        }
    }
}

impl Resolver<'_, '_> {
    /// The job may write or remove this path.
    pub fn write_file(&mut self, field: &Text) {
        let written = self.cached(PathQuery::Written, field, |this| {
            let mut texts = Vec::new();
            for version in this.symbols.versions(&bare(field)) {
                for absolute in this.absolute(&version) {
                    texts.extend(this.behind_links(&absolute));
                    texts.extend(Some(tidy(&absolute)).filter(|path| path != WORKSPACE).map(Text::from));
                }
            }
            PathResult { texts, ..PathResult::default() }
        });
        written.texts.iter().for_each(|absolute| self.fs.change(absolute));
    }

    /// A program may have written anything below `folder`, as `tar -x` and `patch` do.
    pub fn overwrite(&mut self, folder: &Text) {
        // After a `cd` that may have failed, marking the old folder too would put every script in doubt.
        if let [place] = &self.places(folder).texts[..] {
            self.fs.change(&tidy(place).into());
        }
    }

    /// The paths that a write to `absolute` reaches through links. Adds its folder to the scratch folder.
    fn behind_links(&mut self, absolute: &str) -> Vec<Text> {
        let Some(written) = path::below(absolute, WORKSPACE) else { return Vec::new() };
        let (folder, name) = path::split(written);
        let mut places = Vec::new();
        if !folder.is_empty() && symbols::is_known(folder) {
            for node in self.nodes_at(folder, Access::Tested).iter().filter(|node| node.kind == Kind::Folder)
            {
                self.collected.paths.push(node.path.clone());
                places.push(path::join(&node.path, name));
            }
        }
        if symbols::is_known(written) {
            places.extend(self.nodes_at(written, Access::Tested).iter().map(|node| node.path.to_string()));
        }
        let absolutes = places.iter().map(|place| tidy(&path::join(WORKSPACE, place)));
        absolutes.filter(|place| place != WORKSPACE).map(Text::from).collect()
    }

    /// Records a copy. A file counts at once; a folder's files count as they are named, or once a program runs.
    pub fn copy(&mut self, from: &Arc<Node>, to: &str, into: bool) {
        let mut taken = from.kind != Kind::Folder;
        match from.kind {
            Kind::Folder => self.collected.present(from),
            _ if self.analyzer.is_recipe(from) => self.collected.present(from),
            _ => self.request(from, Granularity::Meaning),
        }
        for absolute in self.absolute(to) {
            let inside = into.then(|| format!("{absolute}/{}", path::name(&from.path)));
            for to in [Some(absolute), inside].into_iter().flatten().map(|to| tidy(&to)) {
                // A copy outside the workspace, or one that holds an output, has readers that are not seen.
                let holds_output = |file: &&Arc<Node>| {
                    let rest = path::below(&file.path, &from.path).unwrap_or_default();
                    self.job.is_output(&path::join(inner(&to), rest))
                };
                let is_seen = || {
                    to.starts_with(WORKSPACE) && !self.files.files_under(from, false).iter().any(holds_output)
                };
                if !taken && !is_seen() {
                    self.take_copy(from);
                    taken = true;
                }
                if !self.fs.copies.iter().any(|copy| copy.to == to && Arc::ptr_eq(&copy.from, from)) {
                    self.fs.copies_digest =
                        Digest::of_value(&(self.fs.copies_digest, &to, &from.path)).as_u128();
                    self.fs.copies.push(Copy { to, from: from.clone(), taken });
                    self.fs.version += 1;
                }
            }
        }
    }

    fn take_copy(&mut self, folder: &Arc<Node>) {
        if folder.path.is_empty() {
            self.read_folder(folder, Granularity::Bytes)
        } else {
            self.request(folder, Granularity::Copied)
        }
    }

    pub fn take_copies(&mut self) {
        for index in 0..self.fs.copies.len() {
            if !std::mem::replace(&mut self.fs.copies[index].taken, true) {
                self.take_copy(&self.fs.copies[index].from.clone());
            }
        }
    }

    /// Whether the job's own commands may have written to this very path.
    pub fn was_written(&mut self, path: &Text) -> bool {
        self.places(path).texts.iter().any(|absolute| self.fs.changed.contains(&tidy(absolute).into()))
    }

    /// Whether a program was told this file's name, and so may have made or edited it.
    pub fn was_given(&self, name: &str) -> bool {
        let starts_name = |char| matches!(char, '=' | ' ' | MANY);
        let spells_name = |end: &str| {
            let may_be = !end.is_ascii() && symbols::is_known(end) && pattern::fits(end, name);
            may_be && {
                let name = name.to_owned();
                self.symbols.test(&end.into(), move |spelt| (spelt == name).into()) == Truth::Yes
            }
        };
        let may_end_alike = |field: &&Text| {
            field.bytes().last().is_some_and(|last| !last.is_ascii() || name.bytes().last() == Some(last))
        };
        self.fs.given.iter().filter(may_end_alike).any(|field| {
            let field = path::name(field);
            let starts = field.match_indices(starts_name).map(|(at, mark)| at + mark.len());
            starts.chain([0]).map(|start| &field[start..]).any(|end| end == name || spells_name(end))
        })
    }

    /// Whether a program that has run may have made this absent file: with its folder, or by being told its name.
    pub fn may_be_made(&self, path: &str) -> bool {
        let name = path::name(path);
        let in_new_folder = self.files.resolve(path).missing.is_some_and(|(_, missing)| missing != name);
        self.fs.has_unknown_writes && (in_new_folder || self.was_given(name) || !name.contains('.'))
    }

    pub fn miss(&mut self, path: &str, needed: bool) {
        if self.is_certain && !self.may_be_made(path) && !self.fs.has_failed {
            let why = if self.files.resolve(path).escapes { Lack::Outside } else { Lack::Absent };
            let missing = Missing { path: tidy(path), why, at: self.collected.location.clone() };
            self.fs.missing.push((missing, needed));
        }
    }

    pub fn report_missing(&mut self) {
        let missing = std::mem::take(&mut self.fs.missing).into_iter().filter(|(_, needed)| *needed);
        self.collected.missing.extend(missing.map(|(missing, _)| missing));
    }
}
