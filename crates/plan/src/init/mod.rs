//! The files that `init` writes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use ixbuild_config::{changelog, settings};
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::tree::Tree;
use ixbuild_sweep::preset;

const SWEEP: [(&str, &str); 4] = [
    (settings::PATH, include_str!("sweep/ixbuild.yaml")),
    ("configs/sweep-master.yaml", include_str!("sweep/sweep-master.yaml")),
    ("benchmarks/compress.sh", include_str!("sweep/compress.sh")),
    (changelog::PATH, "# Each change appends an entry: `ixbuild changelog add -m 'What changed'`.\n"),
];

const GITHUB: [(&str, &str); 11] = [
    ("workflows/ixbuild-check.yml", include_str!("github/check.yml")),
    ("workflows/ixbuild-sweep.yml", include_str!("github/sweep.yml")),
    ("workflows/ixbuild-reuse.yml", include_str!("github/reuse.yml")),
    ("workflows/ixbuild-main.yml", include_str!("github/main.yml")),
    ("workflows/ixbuild-jobs.yml", include_str!("github/jobs.yml")),
    ("workflows/ixbuild-binary.yml", include_str!("github/binary.yml")),
    ("ixbuild/action.yml", include_str!("github/action.yml")),
    ("ixbuild/authorised.sh", include_str!("github/authorised.sh")),
    ("ixbuild/comment.sh", include_str!("github/comment.sh")),
    ("ixbuild/labels.sh", include_str!("github/labels.sh")),
    ("ixbuild/promote.sh", include_str!("github/promote.sh")),
];

/// The files that send results to a preset's dashboard.
const DASHBOARD: [(&str, &str); 2] = [
    ("workflows/ixbuild-publish.yml", include_str!("github/publish.yml")),
    ("ixbuild/dashboard.sh", include_str!("github/dashboard.sh")),
];

/// The settings of the workspace's preset, or a small sweep where there is no workspace.
pub fn workspace(folder: &Path) -> Result<Vec<(PathBuf, String)>> {
    let found = ixbuild_sweep::load::find_workspace(folder).ok();
    if let Some(workspace) = &found {
        let tree = Tree::open(workspace)?;
        let preset = preset::of(&tree).settings(&tree);
        if preset.is_some() || workspace == folder {
            return Ok(vec![(workspace.join(settings::PATH), preset.unwrap_or_default().to_owned())]);
        }
    }
    Ok(SWEEP.iter().map(|(path, text)| (folder.join(path), (*text).to_owned())).collect())
}

/// `source` is the git URL and the commit that they build ixbuild from.
pub fn workflows(tree: &Tree, source: Option<(&str, &str)>) -> Result<Vec<(PathBuf, String)>> {
    let repo =
        tree.repo().ok_or_else(|| Error::input("workflows need a git repository", "run `git init` first"))?;
    let prefix = Some(repo.prefix()).filter(|prefix| !prefix.is_empty()).unwrap_or(".");
    let mut values = vec![("WORKSPACE_FOLDER", ".", prefix)];
    if let Some((url, commit)) = source {
        values.push(("IXBUILD_GIT", "${{ vars.IXBUILD_GIT }}", url));
        values.push(("IXBUILD_REV", "${{ vars.IXBUILD_REV }}", commit));
    }
    if let Some((.., value)) = values.iter().find(|(.., value)| value.contains("${{")) {
        return Err(Error::input(format!("GitHub would read `{value}` as an expression"), "rename it"));
    }
    let preset = preset::of(tree);
    let secret = format!("secrets.{}", preset.hub_token_secret());
    let fill = |text: &str| {
        values.iter().fold(text.replace("secrets.HF_TOKEN", &secret), |text, (name, old, new)| {
            text.replace(&format!("{name}: {old}"), &format!("{name}: {}", serde_json::Value::from(*new)))
        })
    };
    let files = GITHUB.iter().chain(DASHBOARD.iter().filter(|_| preset.has_dashboard()));
    Ok(files.map(|(path, text)| (repo.folder().join(".github").join(path), fill(text))).collect())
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
