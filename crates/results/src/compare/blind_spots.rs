//! Finds the jobs that run a program which was built by hand.
//!
//! Git ignores such a program, so both sides of a change get the work tree's copy. Take `command: target/release/bench`
//! with no `build`, and a change that edits `src/lib.rs`: the job looks unchanged, however much slower the edit is.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use ixbuild_core::job::Job;
use ixbuild_core::manifest::Part;
use ixbuild_core::text::is_among;
use ixbuild_core::tree::path::Globs;
use ixbuild_store::Stored;
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns};

const COMPILED_LANGUAGES: &str = "c cc cpp cxx cu cuh h hh hpp hip rs go zig pyx pxd f90 s S";

pub fn is_compiled_source(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| is_among(COMPILED_LANGUAGES, ending))
}

/// A git-ignored program or library that a job uses, if the job compiles nothing itself. One that is part of an installed
/// package, or that `inputs` names, is taken as given.
pub fn program(head: &Snapshot, job: &Job, resolved: &Resolved, result: Option<&Stored>) -> Option<String> {
    let (task, observed) = (&resolved.setup.task, result.and_then(|stored| stored.observed().ok()?));
    let parts = || [&resolved.manifest.files].into_iter().chain(&observed).map(Arc::as_ref);
    let paths = || parts().flat_map(Part::entries).filter_map(|entry| entry.path());
    let files = || paths().filter_map(|path| head.tree.node(path));
    if task.build.is_some() || files().any(|file| !file.ignored && is_compiled_source(&file.path)) {
        return None;
    }
    let given = Globs::new(&patterns(&task.inputs, &head.env(job, task)));
    let is_installed = |path: &str| {
        path.split('/').any(|name| name.starts_with('.') || is_among("site-packages node_modules", name))
    };
    let mut own =
        files().filter(|file| file.ignored && !is_installed(&file.path) && !given.covers(&file.path));
    let program = own.find(|file| {
        let mut magic = [0; 4];
        let read = File::open(head.tree.on_disk(file)).and_then(|mut opened| opened.read_exact(&mut magic));
        file.kind == ixbuild_core::tree::Kind::File && read.is_ok() && magic == *b"\x7fELF"
    });
    program.map(|file| file.path.to_string())
}
