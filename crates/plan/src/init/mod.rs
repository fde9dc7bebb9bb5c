//! The files that `init` writes.

mod github;
mod proposal;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use ixbuild_config::{changelog, settings};
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::tree::Tree;
use ixbuild_sweep::{load, preset};

pub use self::github::{Workflows, workflows};

const SAMPLE: [(&str, &str); 4] = [
    (settings::IN_CONFIGS, include_str!("sweep/ixbuild.yaml")),
    ("configs/sweep-master.yaml", include_str!("sweep/sweep-master.yaml")),
    ("benchmarks/compress.sh", include_str!("sweep/compress.sh")),
    (changelog::PATH, "# Each change appends an entry: `ixbuild changelog add -m 'What changed'`.\n"),
];

/// Each file's path and text.
pub type Files = Vec<(PathBuf, String)>;

/// How a folder becomes a workspace.
pub enum Start {
    /// One settings file, for the project's own benchmarks.
    Proposed(PathBuf, String),
    /// A preset's settings, or a sample sweep. Nothing, if the folder is a workspace already.
    Other(Files),
}

/// Settings that time `command` or, if that is empty, that run the benchmarks which the folder has.
pub fn workspace(folder: &Path, command: &[String]) -> Result<Start> {
    if let Ok(workspace) = load::find_workspace(folder) {
        let tree = Tree::open(&workspace)?;
        settings::PATHS.into_iter().try_for_each(|path| load::refuse_yml(&tree, path))?;
        let preset = preset::of(&tree).settings(&tree);
        if preset.is_some() || workspace == folder {
            let path =
                if tree.node(settings::AT_TOP).is_some() { settings::AT_TOP } else { settings::IN_CONFIGS };
            if !command.is_empty() {
                let message = format!("{} is a workspace already", workspace.display());
                return Err(Error::input(message, format!("set `command` in {path}")));
            }
            return Ok(Start::Other(vec![(workspace.join(path), preset.unwrap_or_default().to_owned())]));
        }
    }
    let tree = Tree::open(folder)?;
    let proposed = if command.is_empty() {
        proposal::of_project(&tree)?
    } else {
        Some(proposal::of_command(&tree, command))
    };
    if let Some(text) = proposed {
        if folder.join(settings::AT_TOP).ends_with(settings::IN_CONFIGS) {
            let message = format!("{} holds the settings of the folder above", settings::IN_CONFIGS);
            return Err(Error::input(message, "run `ixbuild init` there"));
        }
        return Ok(Start::Proposed(folder.join(settings::AT_TOP), text));
    }
    let is_code = |name: &str| {
        !name.starts_with('.')
            && !name.starts_with("LICEN")
            && !ixbuild_analysis::is_prose(name)
            && name != changelog::PATH
    };
    if tree.children(tree.root()).keys().any(|name| is_code(name)) {
        return Err(Error::input(
            "found no Cargo, Go or pytest-benchmark benchmarks here",
            "give the command to time, as in `ixbuild init -- python3 bench.py`",
        ));
    }
    Ok(Start::Other(SAMPLE.iter().map(|(path, text)| (folder.join(path), (*text).to_owned())).collect()))
}

/// Writes a file unless there is one, and says whether it did.
pub fn create(file: &Path, text: &str) -> Result<bool> {
    let writing = || format!("cannot write {}", file.display());
    fs::create_dir_all(file.parent().expect("a file lies in a folder")).context(writing)?;
    match File::create_new(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => {
            created.and_then(|mut file| file.write_all(text.as_bytes())).context(writing).map(|()| true)
        }
    }
}
