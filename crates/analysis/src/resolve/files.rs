//! How a file counts when a script reads, runs, tests or enters it.

use std::borrow::Cow;
use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node, path};

use super::Resolver;
use super::cache::{PathQuery, PathResult};
use super::paths::{Access, inner, inside, tidy};
use crate::collected::{Granularity, RequestKind};
use crate::graph::Level;
use crate::notes::{Note, NoteKind};
use crate::value::{self as symbols, COMPUTED, HOST, OUTSIDE, Text, Truth, WORKSPACE, hole};

/// What running a path may run.
pub enum Target {
    /// A file of the workspace, which is `altered` if the job may have written to it.
    File {
        node: Arc<Node>,
        name: Text,
        altered: bool,
    },
    Missing,
    Unknown(Text),
}

impl Resolver<'_, '_> {
    pub fn request(&mut self, node: &Arc<Node>, granularity: Granularity) {
        let folder = self.home_folder();
        self.collected.request(RequestKind::File(node.path.clone(), granularity), folder);
    }

    pub fn count_node(&mut self, node: &Arc<Node>, text: &str, access: Access) {
        match (node.kind, access) {
            (Kind::Folder, Access::Tested) => self.collected.present(node),
            (Kind::Folder, Access::Read | Access::Measured | Access::Executed) => {}
            (Kind::File, Access::Measured) => self.request(node, Granularity::BytesAlone),
            (Kind::Folder, Access::Named) if node.path.is_empty() || !text.contains('/') => {}
            (Kind::Folder, Access::Environment) if node.path.is_empty() => {}
            (Kind::Folder, _) => self.read_folder(node, Granularity::Bytes),
            (_, Access::Environment) if self.analyzer.is_recipe(node) => {}
            (_, Access::Tested) => self.request(node, Granularity::IfUnused),
            (_, Access::Read | Access::Measured | Access::Searched | Access::Executed) => {
                self.request(node, Granularity::Bytes)
            }
            (_, Access::Argument | Access::Named | Access::Environment) => {
                self.request(node, Granularity::Meaning)
            }
        }
    }

    pub fn read_folder(&mut self, folder: &Arc<Node>, granularity: Granularity) {
        let shown = if folder.path.is_empty() { "the workspace" } else { &folder.path };
        let spared = &self.analyzer.assumed.not_read_whole;
        if spared.iter().any(|listed| ixbuild_core::text::wildcard(&tidy(listed), &folder.path)) {
            self.collected.present(folder);
            return self.collected.assume(format!("no program reads all of {shown}"));
        }
        self.collected
            .note_here(Note::new(NoteKind::Widened, format!("all of {shown}, which a program is given")));
        self.request(folder, granularity);
    }

    pub fn take_workspace(&mut self, why: &str) {
        self.collected.note_here(Note::new(NoteKind::Widened, format!("the whole workspace, because {why}")));
        self.request(self.files.root(), Granularity::Bytes);
    }

    /// Counts a file that is read as text, and gives a hole for that text.
    pub fn read_file(&mut self, field: &Text, access: Access) -> Text {
        let any = self.symbols.any_field(field);
        let mut from_repository = false;
        for option in self.symbols.options(&any) {
            from_repository |= !self.mention(&option, access).is_empty()
                || (option.starts_with(OUTSIDE) && option.ends_with(COMPUTED));
        }
        hole(if from_repository { COMPUTED } else { HOST })
    }

    /// What running or sourcing a path may run. A script that is surely absent is reported if it is `needed`.
    pub fn targets(&mut self, field: &Text, needed: bool) -> Vec<Target> {
        let mut targets = Vec::new();
        let mut absent = Vec::new();
        for option in self.symbols.options(field) {
            let places = self.places(&option);
            let absolutes = &places.texts;
            let exact = absolutes.iter().all(|absolute| {
                absolute.starts_with(WORKSPACE) && self.symbols.known(inner(absolute)).is_some()
            });
            let nodes = self.nodes(&option, Access::Executed);
            let has_changed = |absolute: &str| self.fs.may_have_changed(&tidy(absolute));
            let altered = (exact || !nodes.is_empty())
                && absolutes.iter().any(|absolute| has_changed(&self.symbols.spell(absolute)))
                || nodes
                    .iter()
                    .filter(|node| !absolutes.iter().any(|absolute| inner(absolute) == &*node.path))
                    .any(|node| has_changed(&path::join(WORKSPACE, &node.path)));
            let nodes = nodes.into_iter().filter(|node| node.kind != Kind::Folder);
            let (files, others): (Vec<_>, Vec<_>) = nodes.partition(|node| node.kind == Kind::File);
            others.iter().for_each(|node| self.request(node, Granularity::Bytes));
            let copied = |node: &Arc<Node>| {
                !absolutes.iter().any(|absolute| tidy(inner(absolute)) == *node.path)
                    && !self.fs.copies.is_empty()
            };
            let surely = exact && others.is_empty() && !files.iter().all(copied);
            let is_absent = exact && files.is_empty() && others.is_empty() && !altered;
            for node in files {
                let name = if exact { option.clone() } else { format!("{WORKSPACE}/{}", node.path).into() };
                if !targets.iter().any(
                    |target| matches!(target, Target::File { node: known, .. } if Arc::ptr_eq(known, &node)),
                ) {
                    let altered = altered || self.was_given(path::name(&node.path));
                    targets.push(Target::File { node, name, altered });
                }
            }
            if is_absent {
                absent.extend(
                    absolutes.iter().map(|absolute| self.symbols.spell(inner(absolute)).into_owned()),
                );
            }
            match surely {
                true => {}
                false if is_absent && !self.fs.has_unknown_writes && option.contains(['/', '.']) => {
                    targets.push(Target::Missing)
                }
                false => targets.push(Target::Unknown(option)),
            }
        }
        if absent.len() >= targets.len() && !absent.iter().any(|path| self.may_be_made(path)) {
            for path in absent.into_iter().rev().take(1).filter(|path| needed || path.ends_with(".sh")) {
                self.miss(&path, !self.may_fail);
            }
        }
        targets
    }

    /// The paths in the workspace at which `PATH` finds this name.
    pub fn on_path(&mut self, name: &Text, search: Text) -> Vec<Text> {
        let found = self.cached(PathQuery::OnPath(search.clone()), name, |this| {
            let mut texts = Vec::new();
            for folder in this.symbols.versions(&search).iter().flat_map(|version| version.split(':')) {
                let path = Text::from([folder, "/", name].concat());
                let is_known = !folder.is_empty() && symbols::is_known(folder.trim_start_matches(WORKSPACE));
                if is_known && !texts.contains(&path) && !this.look_up(&path, Access::Argument).is_empty() {
                    texts.push(path);
                }
            }
            PathResult { texts, ..PathResult::default() }
        });
        found.texts.clone()
    }

    /// Evaluates a file test such as `-f` or `-d`.
    pub fn test_file(&mut self, operator: &str, field: &Text) -> Truth {
        let any = self.symbols.any_field(field);
        let options = self.symbols.options(&any);
        Truth::of_all(options.iter().map(|option| self.test_path(operator, option)).collect::<Vec<_>>())
    }

    fn test_path(&mut self, operator: &str, text: &Text) -> Truth {
        let (nodes, places) = (self.mention(text, Access::Tested), self.places(text));
        let [absolute] = &places.texts[..] else { return Truth::Maybe };
        // After a program has run, an absent file may be there whatever the job's numbers are.
        let numbers_matter = (!nodes.is_empty() || !self.fs.has_unknown_writes || absolute.ends_with(".sh"))
            && inside(absolute).is_some_and(symbols::is_known);
        let absolute = &if numbers_matter { self.symbols.spell(absolute) } else { Cow::from(&**absolute) };
        let is_as_planned =
            |inside: &&str| symbols::is_plain(inside) && !self.fs.may_have_changed(&tidy(absolute));
        let Some(inside) = inside(absolute).filter(is_as_planned) else {
            return if text.is_empty() { Truth::No } else { Truth::Maybe };
        };
        let resolved = self.files.resolve(inside);
        let passes_link = resolved.through.iter().any(|node| node.kind == Kind::Link);
        match resolved.node.filter(|node| nodes.iter().any(|entry| Arc::ptr_eq(entry, node))) {
            _ if text.is_empty() => Truth::No,
            _ if resolved.escapes || passes_link && matches!(operator, "-L" | "-h") => Truth::Maybe,
            // Writes are recorded under their real paths, so a path through a link cannot be checked against them.
            _ if passes_link && !self.fs.changed.is_empty() => Truth::Maybe,
            // The `..` may lead out of a folder that the job has made.
            None if inside.contains("..") => Truth::Maybe,
            None => {
                self.collected.add(tidy(inside), Level::Absent);
                if inside.ends_with(".sh") {
                    self.miss(inside, false);
                }
                let may_be_any = self.fs.has_unknown_writes || !self.fs.copies.is_empty();
                if may_be_any || self.fs.may_have_made(&tidy(absolute)) { Truth::Maybe } else { Truth::No }
            }
            Some(_) if self.fs.may_have_hit(&tidy(absolute)) => Truth::Maybe,
            Some(node) if node.kind == Kind::File && self.was_given(path::name(inside)) => Truth::Maybe,
            Some(node) => match (operator, node.kind) {
                (_, Kind::Submodule) => Truth::Maybe,
                ("-e" | "-a" | "-r", _) => Truth::Yes,
                ("-f", kind) => (kind == Kind::File && !inside.ends_with('/')).into(),
                ("-d", kind) => (kind == Kind::Folder).into(),
                ("-x", Kind::File) if !self.fs.has_unknown_writes => {
                    self.files.content(node).ok().map_or(Truth::Maybe, |content| content.executable.into())
                }
                _ => Truth::Maybe,
            },
        }
    }

    /// Where `cd` leads, and whether that exists.
    pub fn folder_at(&mut self, target: &Text) -> (Text, Truth) {
        let exists = self.test_file("-d", target);
        let mut folders = Vec::new();
        for option in self.symbols.options(target) {
            if option.starts_with(['/', HOST, COMPUTED]) {
                folders.push(Text::from(tidy(&option)));
            } else {
                let bases = self.symbols.options(self.folder);
                folders.extend(bases.iter().map(|base| tidy(&path::join(base, &option)).into()));
            }
        }
        // `cd` and `pwd -P` treat a link in the path differently from other commands.
        let versions = self.symbols.versions(target);
        let nodes = versions.iter().flat_map(|option| self.nodes(option, Access::Tested));
        let physical = Vec::from_iter(nodes.map(|node| tidy(&path::join(WORKSPACE, &node.path)).into()));
        if folders.iter().all(|folder| folder.starts_with(WORKSPACE) && symbols::is_plain(inner(folder)))
            && exists == Truth::Yes
        {
            folders.extend(physical);
        }
        (self.symbols.one_of(folders), if target.is_empty() { Truth::Maybe } else { exists })
    }
}
