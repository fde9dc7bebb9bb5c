//! The observed inputs of one job that lie in the workspace, or in the rest of its repository.
//!
//! The job's traced accesses are the main source. In the job's copy of the tree, access times add the reads of
//! containers and other programs that could not be traced. Without access times, every file then counts.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use ixbuild_core::manifest::{ManifestEntry, Section};
use ixbuild_core::text::some_of;
use ixbuild_core::tree::checkout::{self, Contents, Copied};
use ixbuild_core::tree::digests::Stamp;
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_core::tree::{Kind, Node, Tree};
use ixbuild_trace::Reader;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::observer::{Findings, Foreseen, WatchSpec};
use crate::products::Toolchain;
use crate::usage::{Usage, Usages, has_changed, source_of};
use crate::{Mode, NOTHING, UNSETTLED, View};

type Paths = BTreeMap<String, Usage>;

pub struct Inside<'a> {
    pub spec: &'a WatchSpec,
    /// The real work tree.
    pub tree: &'a Tree,
    /// The folder that the job ran in, and the files that it was given there, unless it ran in place.
    pub folder: &'a Path,
    pub contents: Option<&'a Contents>,
    pub started: i64,
    /// Every process of the job was followed.
    pub is_complete: bool,
}

/// Records that an untraced program read a file or listed a folder.
fn add(paths: &mut Paths, path: &str, is_folder: bool) {
    let source = source_of(Path::new(path)).map_or(path.to_owned(), path::from_os);
    let usage = paths.entry(source).or_default();
    *(if is_folder { &mut usage.is_listed } else { &mut usage.is_read }) = true;
    usage.was_read_first |= !usage.is_written;
}

/// Records each file that `is_wanted` picks as read, and the folders above it as listed.
fn add_all(paths: &mut Paths, view: &View, is_wanted: impl Fn(&Node) -> bool) {
    let [nodes, _] = view.nodes(usize::MAX).unwrap_or_default();
    for node in nodes.into_iter().filter(|node| is_wanted(node)) {
        add(paths, &node.path, node.kind == Kind::Folder);
        path::ancestors(&node.path).for_each(|above| add(paths, above, true));
    }
}

impl Inside<'_> {
    pub fn find(
        &self,
        Usages { mut copied, mut real, reads_history, lists_tracked, .. }: Usages,
        findings: &mut Findings,
    ) {
        let (spec, outputs) = (self.spec, &self.spec.outputs);
        let had = self.contents.map(|contents| contents.as_tree(self.tree));
        let at_tip = spec.tip.as_ref().and_then(|tip| self.tree.at(self.tree.repo()?.try_resolve(tip)?).ok());
        let [copy, committed] =
            [&had, &at_tip].map(|tree| tree.as_ref().map(|tree| View::new(tree, outputs)));
        let work_tree = View::new(self.tree, outputs);
        let planned = committed.as_ref().filter(|_| spec.is_of_commit).unwrap_or(&work_tree);
        match (spec.mode, &copy) {
            (Mode::WholeTree, Some(copy)) if !self.is_complete && !spec.has_access_times => {
                add_all(&mut copied, copy, |_| true)
            }
            (Mode::WholeTree, _) => self.add_accessed(&mut copied),
            (Mode::InPlace, _) if !self.is_complete => {
                add_all(&mut real, &work_tree, |node| !self.has_changed(&node.path))
            }
            _ => {}
        }
        if lists_tracked {
            let (paths, view) =
                if let Some(copy) = &copy { (&mut copied, copy) } else { (&mut real, &work_tree) };
            let [nodes, _] = view.nodes(usize::MAX).unwrap_or_default();
            let folders =
                nodes.into_iter().filter(|node| !node.ignored).flat_map(|node| path::ancestors(&node.path));
            folders.for_each(|folder| add(paths, folder, true));
        }
        let exempt = Globs::new(&spec.exempt);
        for paths in [&mut copied, &mut real] {
            paths.retain(|path, _| !exempt.covers(path) || spec.guessed.contains(&**path));
        }

        if let Some(copy) = &copy {
            self.refuse_leftovers(&copied, findings);
            let mut entries = self.entries(copy, &copied, false, findings);
            if spec.mode == Mode::HashedInputs {
                self.compare_with_whole_tree(&mut entries, planned, findings);
            }
            findings.entries.extend(entries);
        }
        real.retain(|_, usage| usage.was_read_first || !usage.is_written);
        let mut entries = self.entries(&work_tree, &real, true, findings);
        if spec.mode != Mode::InPlace {
            let given = copy.as_ref().filter(|_| spec.mode == Mode::WholeTree).unwrap_or(planned);
            self.refuse_unplanned(&real, [given, planned, &work_tree], findings);
            // The job only passed through the work tree, and saw there what the planned tree may not have.
            entries.retain(|entry| {
                entry.section == Section::Observed
                    || entry.section.is_remark()
                    || planned.value(entry.section, &entry.name).as_ref() == Some(&entry.value)
            });
        }
        findings.entries.extend(entries);
        if let Some(committed) = committed.as_ref().filter(|_| reads_history) {
            let mut all = Paths::new();
            add_all(&mut all, committed, |node| !node.ignored && !exempt.covers(&node.path));
            all.values_mut().for_each(|usage| usage.readers.push(Reader::Other));
            let entries = self.entries(committed, &all, false, findings);
            findings.entries.extend(entries);
        }
        self.add_unseen(findings);
    }

    fn has_changed(&self, path: &str) -> bool {
        has_changed(&path::on_disk(self.tree.folder(), path), self.started)
    }

    /// Whether a file is a compiler's product that git does not hold, and that the job has left as it was.
    fn is_prebuilt(&self, path: &str, is_live: bool) -> bool {
        let file = path::on_disk(if is_live { self.tree.folder() } else { self.folder }, path);
        self.tree.node(path).is_some_and(|node| self.tree.is_untracked(node))
            && Toolchain::of_product(&file).is_some()
            && !has_changed(&file, self.started)
            && !self.tree.is_installed(path)
    }

    /// Adds what the access times in the job's folder show.
    fn add_accessed(&self, paths: &mut Paths) {
        // Python has said which names it sought in the folders that it listed.
        let sought = paths.iter().filter(|(_, usage)| usage.was_imported.is_some());
        let searched: FxHashSet<_> = sought.map(|(path, _)| path::parent(path).to_owned()).collect();
        let all = self.contents.map_or(&[][..], |contents| &contents.0);
        for copied in all.par_iter().filter(|copied| self.is_accessed(copied)).collect::<Vec<_>>() {
            if !(copied.is_folder() && self.is_complete && searched.contains(&*copied.path)) {
                add(paths, &copied.path, copied.is_folder());
            }
        }
    }

    /// Whether the job may have read a file. One that was moved, linked, replaced or removed may have been read first.
    fn is_accessed(&self, copied: &Copied) -> bool {
        let Ok(found) = path::on_disk(self.folder, &copied.path).symlink_metadata() else { return true };
        let now = Stamp::of(&found);
        let is_moved =
            now.inode != copied.stamp.inode || now != copied.stamp && now.modified == copied.stamp.modified;
        // A hard link shares its access time with the work tree's file, which anyone may read.
        let shows_reads = !(copied.is_linked && self.is_complete);
        shows_reads && checkout::is_read(&found) || !copied.is_folder() && is_moved
    }

    /// The entries for some paths of one tree. `is_live` says that the tree could change while the job ran.
    fn entries(
        &self,
        view: &View,
        paths: &Paths,
        is_live: bool,
        findings: &mut Findings,
    ) -> Vec<ManifestEntry> {
        let (mut entries, mut submodules) = (Vec::new(), HashMap::new());
        for (path, usage) in paths {
            let mut push = |section, name: &str, value: Option<Arc<str>>| {
                entries.extend(value.map(|value| ManifestEntry::new(section, name, value)))
            };
            let (shown, node) = (if path.is_empty() { "." } else { path }, view.node(path));
            let is_in_submodule = node.is_some_and(|node| *node.path != **path);
            if usage.was_imported.is_some() && !is_in_submodule {
                push(Section::Module, shown, view.value(Section::Module, shown));
            }
            let is_above = path.starts_with("..");
            let is_file = node.is_some_and(|node| node.kind != Kind::Folder)
                || is_above && view.value(Section::Observed, path).is_some();
            if !is_file {
                if usage.is_listed {
                    push(Section::Listing, shown, view.value(Section::Listing, shown));
                } else if let Some(was_found) = usage.was_found
                    && !(usage.is_written || path.is_empty() || path.ends_with(".."))
                {
                    let is_unseen = is_live && !was_found;
                    let value =
                        if is_unseen { Some(NOTHING.into()) } else { view.value(Section::Exists, shown) };
                    push(Section::Exists, shown, value);
                }
                continue;
            }
            // A submodule counts whole, but for what its own git ignores.
            let mut name = node.map_or(&**path, |node| &node.path);
            if let Some(submodule) = node.filter(|_| is_in_submodule) {
                let inner =
                    submodules.entry(name).or_insert_with(|| Tree::open(&self.tree.on_disk(submodule)).ok());
                let file = inner.as_ref().and_then(|inner| inner.node(path::below(path, name)?));
                if file.is_some_and(|file| file.ignored && file.kind != Kind::Folder) {
                    name = path;
                }
            }
            let foreseen = self.spec.foreseen.get(name);
            // A program that asked for a file's status may have used its size. Of a document, test runners and build
            // tools only ask whether it is a folder.
            let is_opened = usage.is_read || usage.is_listed;
            let is_measured =
                usage.version.is_some() && !usage.is_written && !ixbuild_analysis::is_prose(path);
            let is_used = is_opened || is_measured;
            if is_used && self.spec.guessed.contains(name) {
                push(Section::Used, name, Some("".into()));
            }
            if usage.is_read && self.is_prebuilt(path, is_live) {
                push(Section::Prebuilt, path, Some("".into()));
            }
            let counts = match foreseen {
                _ if !is_used => false,
                Some(Foreseen::Whole) => false,
                Some(Foreseen::AsScript) => usage.readers.iter().any(|reader| *reader != Reader::Shell),
                Some(Foreseen::AsModule) => usage.readers.iter().any(|reader| *reader != Reader::Python),
                Some(Foreseen::Present) => usage.is_read,
                None => true,
            };
            findings.reads_ignored |= usage.is_read && node.is_some_and(|node| node.ignored);
            if !counts {
                let is_uncertain = foreseen.is_none() || self.spec.guessed.contains(name);
                if usage.was_found.is_some() && !is_used && is_uncertain {
                    push(Section::Exists, shown, view.value(Section::Exists, shown));
                }
                continue;
            }
            let is_stand_in = |node: &Arc<_>| self.tree.summary(node).is_ok_and(|file| file.is_stand_in);
            if usage.is_read && node.is_some_and(is_stand_in) {
                findings.failure =
                    Some(format!("it read {path}, which only stands for the real file: run `git lfs pull`"));
            }
            let is_from_disk = is_live || is_in_submodule && name == path;
            let settled =
                |value| if is_from_disk && self.has_changed(path) { UNSETTLED.into() } else { value };
            push(Section::Observed, name, view.value(Section::Observed, name).map(settled));
        }
        entries
    }

    /// Drops the listings and look-ups that would differ in the whole planned tree, since a job that gets only its
    /// hashed inputs sees less. Notes the files that the job looked for and was not given.
    fn compare_with_whole_tree(
        &self,
        entries: &mut Vec<ManifestEntry>,
        planned: &View,
        findings: &mut Findings,
    ) {
        let mut lacking = Vec::new();
        entries.retain(|entry| {
            if entry.section == Section::Observed || entry.section.is_remark() {
                return true;
            }
            let whole = planned.value(entry.section, &entry.name);
            if *entry.value == *NOTHING && matches!(whole.as_deref(), Some("file" | ".py")) {
                lacking.push(entry.name.clone());
            }
            entry.section != Section::Listing && whole.as_ref() == Some(&entry.value)
        });
        if !lacking.is_empty() {
            findings.notes.push(format!(
                "it looked for {} in vain, since it gets only its hashed inputs; `inputs` gives it more",
                some_of(lacking, 3)
            ));
        }
    }

    /// Fails a job that read the real work tree's version of a file in place of the planned one.
    fn refuse_unplanned(
        &self,
        real: &Paths,
        [given, planned, work_tree]: [&View; 3],
        findings: &mut Findings,
    ) {
        let differs = |path: &&String| {
            let expected = if given.node(path).is_some() { given } else { planned };
            expected.value(Section::Observed, path) != work_tree.value(Section::Observed, path)
        };
        if let Some(path) = real.iter().filter(|(_, usage)| usage.is_read).map(|(path, _)| path).find(differs)
        {
            let hint = "; if an editable install leads there, set PYTHONPATH to the folder that holds the package, as in `env: { PYTHONPATH: src }`";
            let hint = if path.ends_with(".py") { hint } else { "" };
            findings.failure = Some(format!(
                "it read {path} from the work tree, where that is not the file that was planned{hint}"
            ));
        }
    }

    /// Fails a job that read an old product of its build.
    fn refuse_leftovers(&self, copied: &Paths, findings: &mut Findings) {
        let is_read_as_given = |path: &&String| {
            let now = path::on_disk(self.folder, path).symlink_metadata().ok().map(|found| Stamp::of(&found));
            let then = self.contents.and_then(|contents| contents.get(path));
            copied.get(*path).is_some_and(|usage| usage.is_read)
                && then.zip(now).is_some_and(|(then, now)| then.stamp.has_content_of(&now))
        };
        if let Some(path) = self.spec.leftovers.iter().find(is_read_as_given) {
            findings.failure = Some(super::read_leftover(path));
        }
    }

    /// Adds the inputs that no access shows: files that the job was not given, and ignored ones that changed under it.
    fn add_unseen(&self, findings: &mut Findings) {
        let unmade = self.spec.withheld.iter().filter(|path| !path::on_disk(self.folder, path).exists());
        findings.entries.extend(unmade.map(|path| ManifestEntry::new(Section::Withheld, path.clone(), "")));
        // The run itself checks that inputs which git does not ignore are unchanged.
        let rewritten = self.spec.foreseen.iter().filter(|&(path, foreseen)| {
            self.spec.mode == Mode::InPlace
                && *foreseen != Foreseen::Present
                && self.has_changed(path)
                && self.tree.node(path).is_none_or(|node| node.ignored)
        });
        for (path, _) in rewritten {
            findings.entries.push(ManifestEntry::new(Section::Observed, path.clone(), UNSETTLED));
        }
    }
}
