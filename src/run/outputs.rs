//! Finds the files that a job has left.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::tree::{STORE_FOLDER, path};

/// Enough of a file's metadata to tell that nothing has written to it.
type Stamp = (u64, u64, i64, i64);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outputs {
    pub required: Vec<String>,
    pub optional: Vec<String>,
    /// Matching files that were there before the job. Unless it writes them, they are not its results.
    earlier: BTreeMap<String, Stamp>,
}

fn stamp(file: &Path) -> Option<Stamp> {
    file.metadata()
        .ok()
        .map(|metadata| (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

impl Outputs {
    /// Notes what `folder` holds before the job starts.
    pub fn new(required: Vec<String>, optional: Vec<String>, folder: &Path) -> Self {
        let found =
            required.iter().chain(&optional).flat_map(|glob| matches(folder, glob).unwrap_or_default());
        Self {
            earlier: found.filter_map(|(path, file)| Some((path, stamp(&file)?))).collect(),
            required,
            optional,
        }
    }

    /// Each output's path and the file that holds it, or why the job has failed.
    pub fn gather(&self, folder: &Path) -> Result<BTreeMap<String, PathBuf>, String> {
        let mut files = BTreeMap::new();
        for (glob, required) in self
            .required
            .iter()
            .map(|glob| (glob, true))
            .chain(self.optional.iter().map(|glob| (glob, false)))
        {
            let mut found =
                matches(folder, glob).or_else(|why| if required { Err(why) } else { Ok(Vec::new()) })?;
            found.retain(|(path, file)| self.earlier.get(path).copied() != stamp(file));
            if found.is_empty() && required {
                return Err(format!("it wrote no {glob}"));
            }
            files.extend(found);
        }
        Ok(files)
    }
}

/// The files that a glob matches, and those below the folders that it matches.
fn matches(folder: &Path, glob: &str) -> Result<Vec<(String, PathBuf)>, String> {
    let glob = glob.trim_start_matches("./").trim_end_matches('/');
    let matcher =
        path::is_glob(glob).then(|| path::glob(glob)).transpose().map_err(|error| error.to_string())?;
    let is_match =
        |relative: &str| matcher.as_ref().map_or(relative == glob, |matcher| matcher.is_match(relative));
    let is_wanted = |relative: &str| {
        [relative].into_iter().chain(path::ancestors(relative)).any(|path| !path.is_empty() && is_match(path))
    };
    let start = glob.split('/').take_while(|name| !path::is_glob(name)).collect::<Vec<_>>().join("/");
    let depth = if glob.contains("**") || glob.contains('{') { usize::MAX } else { glob.split('/').count() };
    if folder.join(&start).symlink_metadata().is_err() {
        return Ok(Vec::new());
    }
    let root = folder.canonicalize().map_err(|error| format!("its folder cannot be read: {error}"))?;
    let relative = |entry: &walkdir::DirEntry| {
        entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy().into_owned()
    };
    let may_hold = |entry: &walkdir::DirEntry| {
        let path = relative(entry);
        ![".git", STORE_FOLDER].contains(&path.as_str())
            && (path.split('/').count() < depth || path.is_empty() || is_wanted(&path))
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(folder.join(&start)).into_iter().filter_entry(may_hold) {
        let entry = entry.map_err(|error| format!("its outputs cannot be read: {error}"))?;
        let path = relative(&entry);
        if entry.file_type().is_dir() || !is_wanted(&path) {
            continue;
        }
        match entry.path().canonicalize() {
            Ok(file) if !file.starts_with(&root) => {
                return Err(format!("its output {path} is a link out of its folder"));
            }
            Ok(file) if file.is_file() => found.push((path, file)),
            _ => {}
        }
    }
    Ok(found)
}
