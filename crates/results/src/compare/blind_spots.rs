//! Finds the jobs whose two sides share the changed code, so that comparing them cannot show the change.
//!
//! Take `command: target/release/bench` with no `build`, and a change that edits `src/lib.rs`. Git ignores the program, so
//! both sides get the work tree's copy, and the job looks unchanged however much slower the edit is. The same holds for a
//! copy of the project that pip has installed, and for code that the change has moved into a file which the base is lent.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ixbuild_core::job::Job;
use ixbuild_core::lazy::SharedCache;
use ixbuild_core::manifest::Section;
use ixbuild_core::text::is_among;
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_core::tree::{Kind, is_environment};
use ixbuild_store::Stored;
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns};

const COMPILED_LANGUAGES: &str = "c cc cpp cxx cu cuh h hh hpp hip rs go zig pyx pxd f90 s S";
const BUILD_FILES: &str =
    "Makefile makefile GNUmakefile CMakeLists.txt meson.build BUILD Cargo.toml Cargo.lock go.mod setup.py";
const BUILD_FILE_ENDINGS: &str = "mk cmake bazel bzl ac am";

fn has_ending(path: &str, endings: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| is_among(endings, ending))
}

fn shapes_programs(path: &str) -> bool {
    has_ending(path, COMPILED_LANGUAGES)
        || has_ending(path, BUILD_FILE_ENDINGS)
        || is_among(BUILD_FILES, path::name(path))
}

fn is_elf(file: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(file).and_then(|mut opened| opened.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF"
}

/// The path of an installed Python module, split into the folder of packages and the path below that.
fn installed_module(path: &str) -> Option<(&str, &str)> {
    let (_, module) = path.rsplit_once("site-packages/").or_else(|| path.rsplit_once("dist-packages/"))?;
    Some((&path[..path.len() - module.len()], module))
}

/// The lists of files of the packages that were installed from a folder or wheel in `project`. PEP 610 has installers record that.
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

/// The files of the workspace that a job uses, and the outside code. What analysis only guessed is left out once the job was
/// seen to do without it.
fn used_files(resolved: &Resolved, result: Option<&Stored>) -> BTreeSet<String> {
    let observed = result.and_then(|stored| stored.observed().ok()?).unwrap_or_default();
    let is_complete = !observed.section(Section::Complete).is_empty();
    let entries = resolved.manifest.files.entries().iter().chain(observed.entries());
    let paths = entries.filter_map(|entry| match entry.section {
        Section::Code | Section::Used => Some(&*entry.name),
        _ => entry.path().filter(|_| !(entry.is_guess && is_complete)),
    });
    paths.map(str::to_owned).collect()
}

pub struct BlindSpots<'a> {
    head: &'a Snapshot<'a>,
    /// The files and folders that the base has taken from the head.
    lent: &'a [String],
    edits_programs: bool,
    edited_modules: Vec<Arc<str>>,
    /// A file that the change deletes, and so may have moved into one that is lent.
    deleted: Option<Arc<str>>,
    /// What [`installed_from`] gives for each folder of packages.
    own_records: SharedCache<String, Arc<String>>,
}

impl<'a> BlindSpots<'a> {
    pub fn new(head: &'a Snapshot<'a>, lent: &'a [String], edited: &[Arc<str>]) -> Self {
        let is_deleted = |path: &&Arc<str>| !lent.is_empty() && head.tree.version(path).is_none();
        Self {
            head,
            lent,
            edits_programs: edited.iter().any(|path| shapes_programs(path)),
            edited_modules: edited.iter().filter(|path| path.ends_with(".py")).cloned().collect(),
            deleted: edited.iter().find(is_deleted).cloned(),
            own_records: SharedCache::default(),
        }
    }

    /// Whether the change is of a kind that some job could be blind to.
    pub fn are_possible(&self) -> bool {
        self.edits_programs || !self.edited_modules.is_empty() || self.deleted.is_some()
    }

    /// Why comparing a job may not show the change, and what to do about it. `result` is a valid one of the head.
    pub fn of(&self, job: &Job, resolved: &Resolved, result: Option<&Stored>) -> Option<String> {
        let (task, used) = (&resolved.setup.task, used_files(resolved, result));
        // What `inputs` names is taken as given, and what the build makes is each side's own.
        let built = task.build.iter().flat_map(|build| build.outputs.iter());
        let exempt = Globs::new(&patterns(task.inputs.iter().chain(built), &self.head.env(job, task)));
        let suspects = || used.iter().map(String::as_str).filter(|path| !exempt.covers(path));

        let moved = self.deleted.as_ref().zip(suspects().find(|path| self.is_lent(path)));
        if let Some((deleted, lent)) = moved {
            return Some(format!(
                "both sides run the change's {lent}, and the change deletes {deleted}; if code has moved, commit the move alone and pass that commit to --base"
            ));
        }
        if let Some((copy, edited)) = suspects().find_map(|path| Some((path, self.original(path, &used)?))) {
            return Some(format!(
                "both sides import {copy}, an installed copy of {edited}; set PYTHONPATH under `env` to the package's folder in the repository"
            ));
        }
        // A job that reads sources is taken to compile them.
        let is_source = |path: &String| {
            has_ending(path, COMPILED_LANGUAGES)
                && self.head.tree.node(path).is_some_and(|file| !file.ignored)
        };
        if !self.edits_programs || used.iter().any(is_source) {
            return None;
        }
        let program = suspects().find(|path| self.is_built_by_hand(path))?;
        Some(format!(
            "the change edits compiled code, but both sides run the same {program}; make it in a `build` or, if the change cannot affect it, list it in `inputs`"
        ))
    }

    fn is_lent(&self, path: &str) -> bool {
        self.lent.iter().any(|lent| lent == path || path::below(path, lent).is_some())
    }

    /// The edited file of which a path is an installed copy, unless the job uses that file too.
    fn original(&self, path: &str, used: &BTreeSet<String>) -> Option<&Arc<str>> {
        let (_, module) = installed_module(path)?;
        self.edited_modules
            .iter()
            .find(|file| Path::new(&***file).ends_with(module) && !used.contains(&***file))
    }

    /// Whether a path is a program or library of this project, which both sides get as it is now.
    fn is_built_by_hand(&self, path: &str) -> bool {
        let (tree, folder) = (&self.head.tree, self.head.tree.folder());
        if let Some((packages, module)) = installed_module(path) {
            let project = tree.repo().map_or(folder, |repo| repo.folder());
            let own = || Arc::new(installed_from(project, &folder.join(packages)));
            return module.ends_with(".so") && self.own_records.get(packages, own).contains(module);
        }
        tree.node(path).is_some_and(|file| {
            let on_disk = tree.on_disk(file);
            file.kind == Kind::File
                && (file.ignored || self.is_lent(path))
                && !on_disk.ancestors().take_while(|above| *above != folder).any(is_environment)
                && is_elf(&on_disk)
        })
    }
}
