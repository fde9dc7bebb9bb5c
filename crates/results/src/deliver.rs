//! Writes stored files into a folder of the user's, and removes none there that ixbuild did not write.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::manifest::{self, Fingerprint};
use ixbuild_core::tree::{Tree, path};
use ixbuild_store::{Loaded, Namespace, Provenance, Record, Store, Stored};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use ixbuild_validity::steps::Sample;

/// Ends the name of a file that lies beside a job's folder if its outputs are behind.
pub const BEHIND: &str = ".behind";

/// In a folder of jobs' outputs: the file that has the [`Origin`] of each, by job id.
pub const ORIGINS: &str = ".ixbuild.json";

/// What a job's delivered files are a result of. `ixbuild import` reads it, so that a result cannot pass for a later one.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Origin {
    /// The commit that was checked out when the files were written, and the job's fingerprint in that checkout.
    pub commit: Option<String>,
    pub fingerprint: Fingerprint,
    pub fingerprint_version: u32,
    pub is_behind: bool,
    /// The fingerprint of the `process` that made some of the files, and the measurement that it was given.
    pub process: Option<(Fingerprint, u128)>,
    /// The digests of the files.
    pub files: Vec<Digest>,
    pub provenance: Provenance,
}

impl Origin {
    pub fn of(tree: &Tree, fingerprint: Fingerprint, sample: &Sample, is_behind: bool) -> Loaded<Self> {
        let mut records = sample.records()?;
        Ok(Self {
            commit: tree.tip()?.map(|commit| commit.to_string()),
            fingerprint,
            fingerprint_version: manifest::VERSION,
            is_behind,
            process: sample
                .process
                .stored()
                .and_then(Stored::fingerprint)
                .zip(Some(sample.measured.name.measurement())),
            files: records.iter().flat_map(|(_, record)| &record.outputs).map(|file| file.blob).collect(),
            provenance: records.swap_remove(0).1.provenance,
        })
    }
}

pub type Origins = BTreeMap<String, Origin>;

/// A folder that ixbuild did not write has none.
pub fn read_origins(folder: &Path) -> Result<Origins> {
    let file = folder.join(ORIGINS);
    let Ok(bytes) = fs::read(&file) else { return Ok(Origins::new()) };
    let garbled = |why| {
        Error::input(
            format!("{} cannot be read: {why}", file.display()),
            "write the folder again, or remove that file",
        )
    };
    serde_json::from_slice(&bytes).map_err(garbled)
}

/// Files that ixbuild wrote, each by its path and with its content then. One that has been edited is the user's.
pub type Written = HashSet<(String, Digest)>;

/// New files for a folder. Nothing there changes until all of them have been made.
pub struct Delivery<'a> {
    workspace: &'a Tree,
    folder: PathBuf,
    draft: TempDir,
    pub files: BTreeMap<String, Digest>,
    /// Those of the files that the folder has already, and that so need no draft.
    present: HashSet<String>,
}

impl<'a> Delivery<'a> {
    pub fn to(folder: &Path, workspace: &'a Tree) -> Result<Self> {
        let draft = fs::create_dir_all(folder)
            .and_then(|()| tempfile::Builder::new().prefix(".partial-").tempdir_in(folder));
        let draft = draft.context(|| format!("cannot write to {}", folder.display()))?;
        Ok(Self {
            workspace,
            folder: folder.to_owned(),
            draft,
            files: BTreeMap::new(),
            present: HashSet::new(),
        })
    }

    fn writing(&self) -> impl Fn() -> String {
        || format!("cannot write to {}", self.folder.display())
    }

    fn create(&self, path: &str, executable: bool) -> Result<File> {
        let target = self.draft.path().join(path);
        fs::create_dir_all(target.parent().unwrap_or(&target)).context(self.writing())?;
        let mode = if executable { 0o777 } else { 0o666 };
        File::options().write(true).create_new(true).mode(mode).open(target).context(self.writing())
    }

    pub fn add(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        io::Write::write_all(&mut self.create(path, false)?, bytes).context(self.writing())?;
        self.files.insert(path.to_owned(), Digest::of(bytes));
        Ok(())
    }

    pub fn add_origins(&mut self, below: &str, origins: &Origins) -> Result<()> {
        let bytes = serde_json::to_vec(origins).expect("origins are plain data");
        if origins.is_empty() { Ok(()) } else { self.add(&path::join(below, ORIGINS), &bytes) }
    }

    /// Adds all of a record's files below a folder, or none of them.
    pub fn add_outputs(&mut self, below: &str, namespace: &Namespace, record: &Record) -> Loaded<()> {
        for output in &record.outputs {
            let path = path::join(below, &output.path);
            if self.content(&path) == Some((output.blob, output.executable)) {
                self.present.insert(path);
            } else {
                namespace.copy_blob(
                    output.blob,
                    &output.path,
                    &mut self.create(&path, output.executable)?,
                )?;
            }
        }
        self.files.extend(outputs(below, record));
        Ok(())
    }

    /// Adds what a job measured, and what was made of that.
    pub fn add_sample(&mut self, below: &str, sample: &Sample) -> Loaded<()> {
        let records = sample.records()?;
        records.iter().try_for_each(|(namespace, record)| self.add_outputs(below, namespace, record))
    }

    /// Puts the new files in place of the `earlier` ones. A file of the user's that stands in the way is renamed,
    /// and its new path is given.
    pub fn finish(self, earlier: &Written) -> Result<Vec<PathBuf>> {
        let earlier_paths: HashSet<_> =
            earlier.iter().map(|(path, _)| path).filter(|path| path::is_contained(path)).collect();
        // What has nothing in its way is moved whole, which is far quicker than file by file.
        let top = |file: &String| file.split('/').next().unwrap_or_default().to_owned();
        let mut whole: HashSet<_> = self.files.keys().map(top).collect();
        whole.retain(|name| self.folder.join(name).symlink_metadata().is_err());
        let one_by_one =
            || self.files.keys().filter(|file| !self.present.contains(*file) && !whole.contains(&top(file)));
        if let Some(link) =
            one_by_one().flat_map(|file| self.folders_above(file)).find(|path| path.is_symlink())
        {
            let message = format!("{} is a symbolic link", link.display());
            return Err(Error::input(message, "remove the link, or pick another --out"));
        }
        let is_ours = |path: &str| {
            self.content(path).is_some_and(|(digest, _)| {
                earlier.contains(&(path.to_owned(), digest)) || self.files.get(path) == Some(&digest)
            })
        };
        for gone in earlier_paths.into_iter().filter(|path| !self.files.contains_key(*path) && is_ours(path))
        {
            fs::remove_file(self.folder.join(gone)).context(self.writing())?;
            // Only an empty folder can be removed.
            _ = self.folders_above(gone).try_for_each(fs::remove_dir);
        }
        let mut moved = Vec::new();
        for name in &whole {
            fs::rename(self.draft.path().join(name), self.folder.join(name)).context(self.writing())?;
        }
        for file in one_by_one() {
            let is_file = |above: &&str| {
                !above.is_empty()
                    && self.folder.join(above).symlink_metadata().is_ok_and(|found| !found.is_dir())
            };
            let target = self.folder.join(file);
            let is_taken = target.symlink_metadata().is_ok() && !is_ours(file);
            if let Some(obstacle) = path::ancestors(file).find(is_file).or(is_taken.then_some(file)) {
                moved.push(self.move_aside(obstacle)?);
            }
            fs::create_dir_all(target.parent().unwrap_or(&target)).context(self.writing())?;
            fs::rename(self.draft.path().join(file), target).context(self.writing())?;
        }
        Store::local(self.workspace)?
            .note_written(self.workspace, self.files.keys().map(|file| self.folder.join(file)));
        Ok(moved)
    }

    /// The digest of a plain file in the folder, and whether it is executable. No link is followed.
    fn content(&self, path: &str) -> Option<(Digest, bool)> {
        let file = self.folder.join(path);
        let is_direct = || !self.folders_above(path).any(|above| above.is_symlink());
        let metadata = file.symlink_metadata().ok().filter(|metadata| metadata.is_file() && is_direct())?;
        Some((File::open(file).and_then(Digest::of_reader).ok()?, metadata.permissions().mode() & 0o100 != 0))
    }

    /// The folders between a file and the delivery's own, nearest first.
    fn folders_above(&self, file: &str) -> impl Iterator<Item = PathBuf> {
        path::ancestors(file).filter(|above| !above.is_empty()).map(|above| self.folder.join(above))
    }

    /// Renames a file as `mv --backup=numbered` would.
    fn move_aside(&self, path: &str) -> Result<PathBuf> {
        let mut names = (1..).map(|number| self.folder.join(format!("{path}.~{number}~")));
        let free = names.find(|name| name.symlink_metadata().is_err()).expect("some number is free");
        fs::rename(self.folder.join(path), &free).context(self.writing())?;
        Ok(free)
    }
}

/// A record's files, as they lie below a folder.
pub fn outputs<'a>(below: &'a str, record: &'a Record) -> impl Iterator<Item = (String, Digest)> {
    record.outputs.iter().map(move |output| (path::join(below, &output.path), output.blob))
}
