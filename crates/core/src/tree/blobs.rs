//! A commit's files as git would check them out. No filter program is run, since planning runs no code.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::filter::plumbing::Pipeline;

use super::Repo;
use super::content::{POINTER_BYTES, pointer_id};
use super::git::{Object, reading};
use crate::error::{Context, Result};

/// A larger blob is streamed, which gix cannot do.
const HELD_BYTES: u64 = 32 << 20;

pub(super) enum Blob {
    OnDisk(PathBuf),
    Held {
        bytes: Vec<u8>,
        /// A checkout would pass the blob through a filter program.
        is_unfiltered: bool,
    },
    Large(LargeBlob),
}

pub(super) struct LargeBlob {
    pub id: ObjectId,
    pub size: u64,
    pub is_unfiltered: bool,
    repository: PathBuf,
}

/// Git's built-in conversions, with the attributes that pick them.
pub(super) struct Conversions {
    pipeline: Pipeline,
    attributes: gix::worktree::Stack,
    /// The filters that this clone has a program for, Git LFS aside.
    programs: HashSet<BString>,
}

impl Conversions {
    fn of(git: &gix::Repository, index: &gix::index::State) -> Result<Self> {
        let source = gix::worktree::stack::state::attributes::Source::WorktreeThenIdMapping;
        let attributes = git.attributes_only(index, source).context(reading)?.detach();
        let (mut pipeline, attributes) =
            gix::filter::Pipeline::new(git, attributes).context(reading)?.into_parts();
        let drivers = std::mem::take(&mut pipeline.options_mut().drivers).into_iter();
        let smudging = drivers
            .filter(|driver| driver.name != "lfs" && (driver.smudge.is_some() || driver.process.is_some()));
        Ok(Self { pipeline, attributes, programs: smudging.map(|driver| driver.name).collect() })
    }
}

impl Repo {
    /// The converted bytes, if they differ, and whether a filter program would have been run too.
    fn convert(&self, path: &str, bytes: &[u8]) -> Result<(Option<Vec<u8>>, bool)> {
        let (mut conversions, git) =
            (self.conversions.lock().expect("no thread panics under this lock"), self.git());
        let Conversions { pipeline, attributes, programs } = match &mut *conversions {
            Some(conversions) => conversions,
            empty => empty.insert(Conversions::of(&git, &self.index)?),
        };
        let (path, mut is_unfiltered) = (self.full_path(path), false);
        let converting = || format!("cannot apply git's attributes to {path}");
        let entry = attributes.at_entry(path.as_bstr(), None, &git.objects).context(converting)?;
        let mut look_up = |_: &_, found: &mut gix::attrs::search::Outcome| {
            entry.matching_attributes(found);
            let mut filters =
                found.iter_selected().filter(|filter| filter.assignment.name.as_str() == "filter");
            is_unfiltered = filters
                .any(|filter| filter.assignment.state.as_bstr().is_some_and(|name| programs.contains(name)));
        };
        let converted = pipeline
            .convert_to_worktree(bytes, path.as_bstr(), &mut look_up, Default::default())
            .context(converting)?;
        Ok((converted.as_bytes().filter(|_| converted.is_changed()).map(<[u8]>::to_vec), is_unfiltered))
    }

    fn missing(&self, path: &str) -> impl Fn() -> String {
        move || {
            format!("cannot read {path} from git (a partial clone needs `git fetch --refetch --no-filter`)")
        }
    }

    fn size(&self, path: &str, file: Object) -> Result<u64> {
        Ok(self.git().find_header(file.id).context(self.missing(path))?.size())
    }

    fn raw(&self, path: &str, file: Object) -> Result<Vec<u8>> {
        Ok(self.git().find_blob(file.id).context(self.missing(path))?.take_data())
    }

    fn lfs_object(&self, pointer: &[u8]) -> Option<PathBuf> {
        let id = pointer_id(pointer)?;
        let storage = self.git().config_snapshot().string("lfs.storage").map(|folder| folder.to_string());
        let storage = storage.as_deref().unwrap_or("lfs");
        let file = self.common_folder().join(storage).join("objects").join(&id[..2]).join(&id[2..4]).join(id);
        file.is_file().then_some(file)
    }

    /// The work tree's file, if git's index says that it is this object.
    pub(super) fn source_file(&self, path: &str, file: Object) -> Option<PathBuf> {
        self.is_checked_out(path, file).then(|| self.on_disk(path))
    }

    pub(super) fn blob(&self, path: &str, file: Object, converts: bool) -> Result<Blob> {
        if !converts {
            return Ok(Blob::Held { bytes: self.raw(path, file)?, is_unfiltered: false });
        }
        if let Some(source_file) = self.source_file(path, file) {
            return Ok(Blob::OnDisk(source_file));
        }
        let size = self.size(path, file)?;
        if size > HELD_BYTES
            && let (None, is_unfiltered) = self.convert(path, b"$Id$\n")?
        {
            let repository = self.folder().to_owned();
            return Ok(Blob::Large(LargeBlob { id: file.id, size, is_unfiltered, repository }));
        }
        let raw = self.raw(path, file)?;
        if let Some(object) = self.lfs_object(&raw).filter(|_| size <= POINTER_BYTES) {
            return Ok(Blob::OnDisk(object));
        }
        let (converted, is_unfiltered) = self.convert(path, &raw)?;
        Ok(Blob::Held { bytes: converted.unwrap_or(raw), is_unfiltered })
    }

    /// Whether a file is executable. Under `core.fileMode = false`, the work tree's bit holds for every commit.
    pub(super) fn is_executable(&self, path: &str, file: Object) -> bool {
        let on_disk = (!self.trusts_modes).then(|| self.on_disk(path).symlink_metadata().ok()).flatten();
        on_disk.map_or(file.executable, |found| found.is_file() && found.permissions().mode() & 0o100 != 0)
    }
}

impl LargeBlob {
    pub fn open(&self) -> io::Result<impl Read + use<>> {
        let mut git = Command::new("git");
        git.arg("-C").arg(&self.repository).args(["cat-file", "blob"]).arg(self.id.to_string());
        Ok(ChildOutput(git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?))
    }
}

/// A program's output, which ends in an error if the program does.
struct ChildOutput(Child);

impl Read for ChildOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.stdout.as_mut().expect("it is piped").read(buffer)? {
            0 if !buffer.is_empty() && !self.0.wait()?.success() => {
                Err(io::Error::other("`git cat-file` failed"))
            }
            length => Ok(length),
        }
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
