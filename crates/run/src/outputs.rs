//! Finds the files that a job has left.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use ixbuild_core::digest::Digest;
use ixbuild_core::limits;
use ixbuild_core::tree::checkout::Contents;
use ixbuild_core::tree::{STORE_FOLDER, digests, path};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// Enough of a file's metadata to tell that nothing has written to it.
type Stamp = (u64, u64, i64, i64);

/// Paths in a job's folder, each with the file that holds it.
pub type Files = BTreeMap<String, PathBuf>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outputs {
    pub required: Vec<String>,
    pub optional: Vec<String>,
    /// Files that were there before the job. Unless it writes them, they are not its results.
    earlier: BTreeMap<String, Stamp>,
    /// The file that says what else was there, if the folder is the job's alone.
    #[serde(default)]
    contents: Option<PathBuf>,
}

fn stamp(file: &Path) -> Option<Stamp> {
    file.metadata()
        .ok()
        .map(|metadata| (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

/// It changes if any of the files is written to, replaced or removed.
pub fn stamps(files: &Files) -> Digest {
    Digest::of_parts(files.iter().map(|(path, file)| format!("{path} {:?}", stamp(file))))
}

/// Whether any of these files holds this folder's path. One that cannot be read may.
pub fn any_holds(files: &Files, folder: &Path) -> bool {
    let search =
        AhoCorasick::new([folder.as_os_str().as_encoded_bytes()]).expect("one path is a valid pattern");
    files
        .values()
        .any(|file| !File::open(file).is_ok_and(|opened| search.stream_find_iter(opened).next().is_none()))
}

/// The regular files below a folder.
pub fn all_files(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let files = WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(move |file| {
        Some((path::from_os(file.path().strip_prefix(folder).ok()?), file.into_path()))
    })
}

impl Outputs {
    /// Notes which of the files that the globs match are in `folder` before the job starts, and those that an
    /// earlier step has `given` it.
    pub fn new<'a>(
        required: Vec<String>,
        optional: Vec<String>,
        folder: &Path,
        contents: Option<PathBuf>,
        given: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut outputs = Self { required, optional, earlier: BTreeMap::new(), contents };
        let given = given.map(|name| (name.to_owned(), path::on_disk(folder, name)));
        let found = outputs.declared(folder).into_iter().chain(given);
        outputs.earlier = found.filter_map(|(path, file)| Some((path, stamp(&file)?))).collect();
        outputs
    }

    pub fn contents(&self) -> Option<Contents> {
        Contents::read(self.contents.as_ref()?)
    }

    /// Every file that the job has made or written to, where that can be told.
    pub fn all_written(&self, folder: &Path) -> Files {
        let Some(contents) = self.contents() else { return Files::new() };
        let is_written = |(path, file): &(String, PathBuf)| {
            let (then, now) = (contents.get(path), file.metadata().ok());
            then.zip(now).is_none_or(|(then, now)| !then.stamp.has_content_of(&digests::Stamp::of(&now)))
        };
        let files = all_files(folder).filter(|(path, _)| !path.split('/').any(|name| name == ".git"));
        files.filter(is_written).filter(|(path, file)| self.is_written(path, file)).collect()
    }

    /// The files that were there before the job, and that it has written to or removed.
    pub fn rewritten<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a String> {
        self.earlier.keys().filter(|name| self.is_written(name, &path::on_disk(folder, name)))
    }

    fn is_written(&self, path: &str, file: &Path) -> bool {
        self.earlier.get(path).copied() != stamp(file)
    }

    /// What each glob of a list finds that the job wrote, less what later ones take away.
    fn find<'a>(
        &'a self,
        globs: &'a [String],
        folder: &'a Path,
    ) -> impl Iterator<Item = (&'a String, Result<Files, String>)> {
        globs.iter().enumerate().filter(|(_, glob)| !glob.starts_with('!')).map(move |(position, glob)| {
            let exceptions = path::Globs::negative(&globs[position..]);
            let found = matches(folder, glob, &exceptions);
            (
                glob,
                found.map(|found| {
                    found.into_iter().filter(|(path, file)| self.is_written(path, file)).collect()
                }),
            )
        })
    }

    pub fn declared(&self, folder: &Path) -> Files {
        let found = self.find(&self.required, folder).chain(self.find(&self.optional, folder));
        found.flat_map(|(_, files)| files.unwrap_or_default()).collect()
    }

    /// The job's outputs, or why it has failed.
    pub fn gather(&self, folder: &Path) -> Result<Files, String> {
        let mut files: Files =
            self.find(&self.optional, folder).flat_map(|(_, files)| files.unwrap_or_default()).collect();
        for (glob, found) in self.find(&self.required, folder) {
            let found = found?;
            lack(glob, &found).map_or(Ok(()), Err)?;
            files.extend(found);
        }
        Ok(files)
    }

    /// What a failed attempt wrote: the files to keep, and those past the limits.
    ///
    /// Outputs come first, and those of a command that `has_finished` are kept whatever their size. Of other
    /// files the hidden ones are left out, since tools put credentials there.
    pub fn salvage(&self, folder: &Path, has_finished: bool) -> (Files, Files) {
        let declared = self.declared(folder);
        let is_other = |(path, _): &(String, PathBuf)| {
            let exceptions = |globs: &[String]| {
                globs.iter().any(|glob| glob.starts_with('!')) && path::Globs::new(globs).excludes(path)
            };
            !declared.contains_key(path)
                && !path.split('/').any(|name| name.starts_with('.') || name == "__pycache__")
                && !exceptions(&self.required)
                && !exceptions(&self.optional)
        };
        let others: Vec<_> = self.all_written(folder).into_iter().filter(is_other).collect();
        let sized = |is_other| {
            move |(path, file): (String, PathBuf)| {
                (is_other, file.metadata().map_or(0, |metadata| metadata.len()), path, file)
            }
        };
        let mut all: Vec<_> =
            declared.into_iter().map(sized(false)).chain(others.into_iter().map(sized(true))).collect();
        all.sort();
        let (mut kept, mut left_out, mut bytes, mut count) = (Files::new(), Files::new(), 0, 0);
        for (is_other, size, path, file) in all {
            if is_other || !has_finished {
                if bytes + size > limits::FAILURE_BYTES || count == limits::FAILURE_FILES {
                    left_out.insert(path, file);
                    continue;
                }
                bytes += size;
                count += 1;
            }
            kept.insert(path, file);
        }
        (kept, left_out)
    }
}

/// Why the files that a required glob matches are not enough, if they are not.
fn lack(glob: &str, found: &Files) -> Option<String> {
    let is_empty = |file: &PathBuf| file.metadata().is_ok_and(|metadata| metadata.len() == 0);
    match found.is_empty() {
        true => Some(format!("it wrote no {glob}")),
        false => found
            .values()
            .all(is_empty)
            .then(|| format!("its output {} is empty", ixbuild_core::text::some_of(found.keys(), 3))),
    }
}

/// The outputs among files that were made elsewhere, and what they lack.
pub fn select(files: &Files, required: &[String], optional: &[String]) -> (Files, Option<String>) {
    let matching = |globs: &[String]| {
        let globs = path::Globs::new(&Vec::from_iter(globs.iter().map(|glob| normal(glob).to_owned())));
        Files::from_iter(
            files
                .iter()
                .filter(|(path, _)| globs.covers(path))
                .map(|(path, file)| (path.clone(), file.clone())),
        )
    };
    let mut outputs = matching(required);
    let lack = required.iter().filter(|glob| !glob.starts_with('!')).find_map(|glob| {
        let mut found = matching(std::slice::from_ref(glob));
        found.retain(|path, _| outputs.contains_key(path));
        lack(glob, &found)
    });
    outputs.extend(matching(optional));
    (outputs, lack)
}

fn normal(glob: &str) -> &str {
    glob.trim_start_matches("./").trim_end_matches('/')
}

/// The files that a glob matches, and those below the folders that it matches.
fn matches(folder: &Path, glob: &str, exceptions: &path::Globs) -> Result<Vec<(String, PathBuf)>, String> {
    let glob = normal(glob);
    let wanted = path::Globs::new([&glob.to_owned()]);
    let is_wanted = |relative: &str| wanted.covers(relative);
    let start = glob.split('/').take_while(|name| !path::is_glob(name)).collect::<Vec<_>>().join("/");
    let depth = if glob.contains("**") || glob.contains('{') { usize::MAX } else { glob.split('/').count() };
    if folder.join(&start).symlink_metadata().is_err() {
        return Ok(Vec::new());
    }
    let root = folder.canonicalize().map_err(|error| format!("its folder cannot be read: {error}"))?;
    let relative =
        |entry: &walkdir::DirEntry| path::from_os(entry.path().strip_prefix(folder).unwrap_or(entry.path()));
    let may_hold = |entry: &walkdir::DirEntry| {
        let path = relative(entry);
        ![".git", STORE_FOLDER].contains(&path.as_str())
            && (path.split('/').count() < depth || path.is_empty() || is_wanted(&path))
    };
    let mut found = Vec::new();
    for entry in WalkDir::new(folder.join(&start)).into_iter().filter_entry(may_hold) {
        let entry = entry.map_err(|error| format!("its outputs cannot be read: {error}"))?;
        let path = relative(&entry);
        if entry.file_type().is_dir() || !is_wanted(&path) || exceptions.excludes(&path) {
            continue;
        }
        match entry.path().canonicalize() {
            Ok(file) if !file.starts_with(&root) => {
                return Err(format!("its output {path} is a link out of its folder"));
            }
            Ok(file) if file.is_file() => found.push((path, file)),
            // A link to a folder is stored as a copy of it.
            Ok(linked) if linked.is_dir() && linked != root => {
                let files = all_files(&linked).map(|(inner, file)| (path::join(&path, &inner), file));
                found.extend(files.filter(|(path, _)| !exceptions.excludes(path)));
            }
            _ => {}
        }
    }
    Ok(found)
}
