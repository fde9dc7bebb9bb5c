//! What the caller states about code that analysis cannot see.

use std::collections::BTreeMap;

use ixbuild_core::text::List;
use ixbuild_core::tree::path;

/// Each assumption narrows what counts, so a wrong one can hide a change.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Assumptions {
    /// Absolute paths at which outside code mounts or copies the workspace, or with `FOLDER:PATH` one of its folders.
    pub mounts: List,
    /// Outside files that jobs source, and that set nothing a job branches on.
    pub outside_includes: List,
    /// Variables that something outside sets.
    pub host_env: List,
    /// Globs of YAML files that count only for a job that names them.
    pub recipes: List,
    /// Globs of files that count only if an input, a command or a YAML file names them, or Python imports them by name.
    pub chosen: List,
    /// Folders and configs that no program reads whole.
    pub not_read_whole: List,
    /// For an outside program, bash that stands for its calls back into the workspace.
    pub calls: BTreeMap<String, String>,
    /// For a script that runs `eval` on a program's output, bash that stands for that output.
    pub evals: BTreeMap<String, String>,
    /// Files that reach jobs as parameters, and that widening therefore leaves out.
    pub configs: Vec<String>,
    pub variants: Variants,
}

impl Assumptions {
    /// Each mounted folder, with where it is mounted.
    pub(crate) fn mount_points(&self) -> impl Iterator<Item = (&str, &str)> {
        self.mounts
            .iter()
            .map(|mount| mount.find(":/").map_or(("", &**mount), |at| (&mount[..at], &mount[at + 1..])))
    }

    /// The workspace path that an absolute one stands for.
    pub(crate) fn mounted(&self, absolute: &str) -> Option<String> {
        self.mount_points().find_map(|(folder, place)| {
            Some(path::join(folder, path::below(absolute, place.trim_end_matches('/'))?))
        })
    }
}

/// The prefixes that mark a YAML file's top-level fields as variants. `file.yaml:NAME` leaves out the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Variants {
    pub plain: &'static [&'static str],
    /// In a zipped variant every list is an axis, and `NAME[INDEX]` picks one point.
    pub zipped: &'static [&'static str],
}
