//! Finds the jobs whose two sides share the changed code, so that comparing them cannot show the change.
//!
//! Take `command: target/release/bench` with no `build`, and a change that edits `src/lib.rs`. Git ignores the program, so
//! both sides get the work tree's copy, and the job looks unchanged however much slower the edit is. The same holds for a
//! copy of the project that pip has installed, and for code that the change has moved into a file which the base is lent.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ixbuild_core::job::Job;
use ixbuild_core::lazy::SharedCache;
use ixbuild_core::manifest::{Part, Section};
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_core::tree::{Kind, Tree};
use ixbuild_observe::products::{NATIVE, Toolchain};
use ixbuild_store::Stored;
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns};

const PACKAGE_FOLDERS: [&str; 3] = ["site-packages/", "dist-packages/", "node_modules/"];

/// The path of an installed file, split into the folder of packages and the path below that.
fn installed(path: &str) -> Option<(&str, &str)> {
    let (_, below) = PACKAGE_FOLDERS.iter().find_map(|folder| path.rsplit_once(folder))?;
    Some((&path[..path.len() - below.len()], below))
}

/// The lists of files of the Python packages that were installed from a folder or wheel in `project`, as PEP 610 records it.
fn installed_from(project: &Path, packages: &Path) -> String {
    let source = format!("\"file://{}", project.display());
    let own_record = |package: fs::DirEntry| {
        let read = |name| fs::read_to_string(package.path().join(name)).ok();
        let origin = read("direct_url.json")?;
        read("RECORD")
            .filter(|_| origin.split_once(&source).is_some_and(|(_, rest)| rest.starts_with(['"', '/'])))
    };
    fs::read_dir(packages).into_iter().flatten().flatten().filter_map(own_record).collect()
}

fn is_package(tree: &Tree, folder: &str) -> bool {
    tree.node(&path::join(folder, "__init__.py")).is_some()
}

fn names(observed: &Part, section: Section) -> impl Iterator<Item = &str> {
    observed.section(section).iter().map(|entry| &*entry.name)
}

pub struct BlindSpots<'a> {
    head: &'a Snapshot<'a>,
    /// The files and folders that the base has taken from the head.
    lent: &'a [String],
    /// The edited files by their names, and the toolchains that they are sources of.
    edited: HashMap<String, Vec<Arc<str>>>,
    toolchains: Vec<&'static Toolchain>,
    /// A file that the change deletes, and so may have moved into one that is lent.
    deleted: Option<Arc<str>>,
    /// What [`installed_from`] gives for each folder of packages.
    own_records: SharedCache<String, Arc<String>>,
}

impl<'a> BlindSpots<'a> {
    pub fn new(head: &'a Snapshot<'a>, lent: &'a [String], edited: &[Arc<str>]) -> Self {
        let (mut by_name, mut toolchains) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for path in edited {
            by_name.entry(path::name(path).to_owned()).or_default().push(path.clone());
            for toolchain in Toolchain::of_source(path) {
                toolchains.extend((!toolchains.contains(&toolchain)).then_some(toolchain));
            }
        }
        let deleted =
            edited.iter().find(|path| !lent.is_empty() && head.tree.version(path).is_none()).cloned();
        Self { head, lent, edited: by_name, toolchains, deleted, own_records: SharedCache::default() }
    }

    /// Why comparing a job may not show the change, and what to do about it. `result` is a valid one of the head.
    pub fn of(&self, job: &Job, resolved: &Resolved, result: Option<&Stored>) -> Option<String> {
        let observed = result.and_then(|stored| stored.observed().ok()?).unwrap_or_default();
        // The files that the job is sure to use, in the workspace and outside it.
        let used = || {
            let certain = resolved.manifest.files.entries().iter().filter(|entry| !entry.is_guess);
            let seen = [Section::Used, Section::Observed, Section::Code, Section::Data];
            certain
                .filter_map(|entry| entry.path())
                .chain(seen.into_iter().flat_map(|section| names(&observed, section)))
        };
        let exempt = LazyCell::new(|| self.exempt(job, resolved));
        let is_suspect = |path: &&str| !exempt.covers(path);

        if let Some(deleted) = &self.deleted
            && let Some(lent) = used().filter(|path| self.is_lent(path)).find(is_suspect)
        {
            return Some(format!(
                "both sides run the change's {lent}, and the change deletes {deleted}; if code has moved, commit the move alone and pass that commit to --base"
            ));
        }
        // A build may look at every file below it, installed ones included, so then only an import is a use.
        let is_imported = |path: &&str| {
            let module =
                path::join(path::parent(path), path::name(path).split('.').next().unwrap_or_default());
            let module = module.trim_end_matches("/__init__");
            [Section::Module, Section::Modules].iter().any(|&section| observed.get(section, module).is_some())
        };
        let loaded = || used().filter(|path| resolved.build.is_none() || is_imported(path));
        let mut copies = loaded().filter_map(|path| Some((path, self.original(path)?)));
        if let Some((copy, edited)) = copies.find(|(copy, _)| is_suspect(copy)) {
            let remedy =
                if copy.contains("node_modules/") { "link it" } else { "set PYTHONPATH under `env`" };
            return Some(format!(
                "both sides use {copy}, an installed copy of {edited}; {remedy}, or install it in a `build`"
            ));
        }
        if self.toolchains.is_empty() {
            return None;
        }
        // Only observation can tell that a job makes a program anew, and does not run the one that it was given.
        let is_complete = names(&observed, Section::Complete).next().is_some();
        let given = names(&observed, Section::Prebuilt).chain(used().filter(|_| !is_complete));
        let links = Vec::from_iter(used().filter_map(|path| self.link_target(path)));
        let is_linked = |path: &&str| {
            links.iter().any(|target| Path::new(path).starts_with(target))
                && self.is_edited_product(Path::new(path))
        };
        let program = given
            .filter(|path| self.is_built_by_hand(path))
            .chain(names(&observed, Section::Code).filter(is_linked))
            .chain(loaded().filter(|path| self.is_own_extension(path)))
            .find(is_suspect)?;
        Some(format!(
            "the change edits code that is compiled, but {program} is not built for each side; make it in a `build`, list it in `ignore` if it is left over, or list it in `inputs` if the change cannot affect it"
        ))
    }

    /// What a job's build makes, which is each side's own, and what `inputs` names as given. An input that also covers an edited
    /// file, as a whole package does, was not meant so.
    fn exempt(&self, job: &Job, resolved: &Resolved) -> Globs {
        let (task, env) = (&resolved.setup.task, self.head.env(job, &resolved.setup.task));
        let mut all = patterns(task.inputs.iter(), &env);
        all.retain(|input| {
            let input = Globs::new(std::slice::from_ref(input));
            !self.edited.values().flatten().any(|file| input.covers(file))
        });
        all.extend(patterns(task.build.iter().flat_map(|build| build.outputs.iter()), &env));
        Globs::new(&all)
    }

    fn is_lent(&self, path: &str) -> bool {
        self.lent.iter().any(|lent| lent == path || path::below(path, lent).is_some())
    }

    /// The edited file of which a path is an installed copy. Both have the same path from the top of their package.
    fn original(&self, copy: &str) -> Option<&Arc<str>> {
        let (tree, namesakes) = (&self.head.tree, self.edited.get(path::name(copy))?);
        let from_package = || {
            let top = path::ancestors(copy).take_while(|folder| is_package(tree, folder)).last()?;
            path::below(copy, path::parent(top)).filter(|_| tree.node(copy).is_some_and(|file| file.ignored))
        };
        let below = installed(copy).map(|(_, below)| below).or_else(from_package)?;
        namesakes.iter().find(|file| {
            let above = file.strip_suffix(below).filter(|above| above.is_empty() || above.ends_with('/'));
            // A module inside another package, such as a vendored one, is not installed under that name.
            let is_nested =
                |above| path::ancestors(above).any(|folder| !folder.is_empty() && is_package(tree, folder));
            ***file != *copy && above.is_some_and(|above| !is_nested(above))
        })
    }

    fn is_edited_product(&self, file: &Path) -> bool {
        Toolchain::of_product(file).is_some_and(|toolchain| self.toolchains.contains(&toolchain))
    }

    /// Whether a file of the workspace is a product that the change can affect, and that both sides get as it is now.
    fn is_built_by_hand(&self, path: &str) -> bool {
        let tree = &self.head.tree;
        tree.node(path).is_some_and(|file| {
            let on_disk = tree.on_disk(file);
            // A script that is lent is the benchmark's source, and no product.
            let is_shared =
                file.ignored || self.is_lent(path) && Toolchain::of_product(&on_disk) == Some(&NATIVE);
            file.kind == Kind::File
                && is_shared
                && !tree.is_installed(path)
                && self.is_edited_product(&on_disk)
        })
    }

    /// The folder that a git-ignored link leads to, as `bazel-bin` leads to what Bazel has built.
    fn link_target(&self, path: &str) -> Option<PathBuf> {
        let tree = &self.head.tree;
        let link = tree
            .node(path)
            .filter(|node| node.kind == Kind::Link && node.ignored && !tree.is_installed(path))?;
        tree.on_disk(link).canonicalize().ok()
    }

    /// Whether a path is a compiled Python module that the change can affect, and that pip has installed from this repository.
    fn is_own_extension(&self, path: &str) -> bool {
        let (tree, folder) = (&self.head.tree, self.head.tree.folder());
        let is_compiled = self.toolchains.contains(&&NATIVE) && path::name(path).contains(".so");
        installed(path).filter(|_| is_compiled).is_some_and(|(packages, below)| {
            let project = tree.repo().map_or(folder, |repo| repo.folder());
            self.own_records
                .get(packages, || Arc::new(installed_from(project, &folder.join(packages))))
                .contains(below)
        })
    }
}
