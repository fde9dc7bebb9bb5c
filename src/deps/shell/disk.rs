//! What a job may have done to its files so far: writes, copies, and scripts that it sought in vain.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Machine;
use super::paths::{Usage, inner, is_distinct, tidy};
use super::pattern::{self, Pattern};
use super::state::mix;
use super::symbols::{self, MANY, Text, Truth, WORKSPACE, bare};
use super::syntax::Token;
use super::views::{Answer, Question};
use crate::deps::found::{How, Missing};
use crate::digest::Digest;
use crate::tree::{Kind, Node, path};

#[derive(Clone)]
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
    pub changed: FxHashSet<Text>,
    /// Those of them that have holes, and still single files out.
    patterns: Vec<Text>,
    /// The arguments of programs, which may have made files of those names.
    pub given: FxHashSet<Text>,
    pub copies: Vec<Copy>,
    /// A digest of them.
    pub copies_token: Token,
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
}

impl Disk {
    /// What tests and lookups of files depend on.
    pub fn files(&self) -> Self {
        Self {
            stirred: self.stirred,
            changed: self.changed.clone(),
            patterns: self.patterns.clone(),
            copies: self.copies.clone(),
            copies_token: self.copies_token,
            ..Self::default()
        }
    }

    pub fn stir(&mut self) {
        self.version += usize::from(!self.stirred);
        self.stirred = true;
    }

    /// The job is sure to fail here, so the last script that it looked for in vain was needed.
    pub fn fail(&mut self) {
        if let Some((_, needed)) = self.missing.last_mut() {
            *needed = true;
        }
    }

    pub(super) fn may_have_changed(&self, absolute: &str) -> bool {
        self.changed.iter().any(|changed| path::below(absolute, changed).is_some())
            || self.patterns.iter().map(|vague| inner(vague)).any(|vague| {
                let is_open = vague.ends_with(symbols::is_symbol) || symbols::is_known(vague);
                let mut above =
                    path::ancestors(inner(absolute)).take_while(|folder| is_open && !folder.is_empty());
                pattern::fits(vague, inner(absolute)) || above.any(|folder| pattern::fits(vague, folder))
            })
    }

    pub(super) fn may_have_written_below(&self, absolute: &str) -> bool {
        let depth = absolute.split('/').count();
        let fits = |vague: &Text| {
            let mut above = path::ancestors(vague).filter(|folder| folder.split('/').count() == depth);
            above.any(|folder| pattern::fits(inner(folder), inner(absolute)))
        };
        self.changed.iter().any(|changed| changed.starts_with(absolute)) || self.patterns.iter().any(fits)
    }

    pub(super) fn change(&mut self, absolute: &Text) {
        if self.changed.insert(absolute.clone()) {
            self.version += 1;
            self.patterns.extend(
                (!absolute.is_plain()
                    && (symbols::is_known(inner(absolute)) || is_distinct(inner(absolute))))
                .then(|| absolute.clone()),
            );
        }
    }
}

impl Machine<'_> {
    /// The job may write or remove this path.
    pub(super) fn write_file(&mut self, field: &Text) {
        let written = self.ask(Question::Written, field, |this| {
            let mut texts = Vec::new();
            for version in this.memory.symbols.versions(&bare(field)) {
                for absolute in this.absolute(&version) {
                    // Its folder must exist in the scratch folder as it does here.
                    if let Some(folder) = path::below(&absolute, WORKSPACE)
                        .map(path::parent)
                        .filter(|folder| !folder.is_empty() && symbols::is_known(folder))
                    {
                        let nodes = this.nodes_at(folder, Usage::Tested).into_iter();
                        this.found.paths.extend(
                            nodes.filter(|node| node.kind == Kind::Folder).map(|node| node.path.clone()),
                        );
                    }
                    texts.extend(Some(tidy(&absolute)).filter(|path| path != WORKSPACE).map(Text::from));
                }
            }
            Answer { texts, ..Answer::default() }
        });
        written.texts.iter().for_each(|absolute| self.disk.change(absolute));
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
                    self.start.is_output(
                        self.analyzer,
                        &path::join(inner(&to), path::below(&file.path, &from.path).unwrap_or_default()),
                    )
                };
                let is_seen = || {
                    to.starts_with(WORKSPACE)
                        && !self.analyzer.tree.files_under(from, false).iter().any(holds_output)
                };
                if !taken && !is_seen() {
                    self.found.probes.watch(&from.path);
                    self.take_copy(from);
                    taken = true;
                }
                if !self.disk.copies.iter().any(|copy| copy.to == to && Arc::ptr_eq(&copy.from, from)) {
                    let token = Digest::of_parts([&*to, &from.path]).as_u128();
                    self.disk.copies_token = mix(self.disk.copies_token, token);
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

    /// Whether a program was told this file's name, and so may have made or edited it.
    pub(super) fn was_given(&self, name: &str) -> bool {
        let starts_name = |char| matches!(char, '/' | '=' | ' ' | MANY);
        let may_end_alike = |field: &&Text| {
            field.bytes().last().is_some_and(|last| !last.is_ascii() || name.bytes().last() == Some(last))
        };
        self.disk.given.iter().filter(may_end_alike).any(|field| {
            if field.is_plain() {
                return field
                    .strip_suffix(name)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with(starts_name));
            }
            let last = field.rsplit(starts_name).next().unwrap_or_default();
            let may_be = symbols::is_known(last) && Pattern::literal(name).matches(last) != Truth::No;
            may_be && self.memory.symbols.spell(last) == name
        })
    }

    /// Whether a program that has run may have made this absent file: with its folder, or by being told its name.
    pub(super) fn may_be_made(&self, path: &str) -> bool {
        let name = path::name(path);
        let in_new_folder =
            self.analyzer.tree.resolve(path).missing.is_some_and(|(_, missing)| missing != name);
        self.disk.stirred && (in_new_folder || self.was_given(name) || !name.contains('.'))
    }

    pub(super) fn miss(&mut self, path: &str, needed: bool) {
        if self.guesses == 0 && !self.may_be_made(path) && !self.disk.has_failed {
            let escapes = self.analyzer.tree.resolve(path).escapes;
            self.disk.missing.push((Missing { path: tidy(path), escapes, at: self.position() }, needed));
        }
    }

    pub(super) fn settle_disk(&mut self) {
        // These would have counted if they had held an output.
        self.disk
            .copies
            .iter()
            .filter(|copy| !copy.taken)
            .for_each(|copy| self.found.probes.watch(&copy.from.path));
        let missing = std::mem::take(&mut self.disk.missing).into_iter().filter(|(_, needed)| *needed);
        self.found.missing.extend(missing.map(|(missing, _)| missing));
    }
}
