//! The folders that this machine's jobs run in. Each keeps its copy of the tree from one job to the next, so that
//! starting a job costs only what has changed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::tree::Tree;
use ixbuild_core::tree::checkout::{self, Contents};
use ixbuild_store::{self as store, JOBS, Store};
use nix::sys::statfs::{self, FsType};

use crate::executor::{CONTENTS, SCRATCH};
use crate::journal::{self, JobLock};

const PREFIX: &str = "slot-";
/// More than the jobs that any runs have in flight at once.
const MOST_SLOTS: usize = 4096;
/// The file that marks a slot as holding a failed job's files. No other job runs there until they are removed.
const RETIRED: &str = ".failed";
const LOCK: &str = ".lock";
const PROBE: &str = ".probe";
/// File systems on which the kernel keeps access times itself. A network's clients read from their caches.
const LOCAL_FILE_SYSTEMS: [FsType; 7] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    // ZFS.
    FsType(0x2fc1_2fc1),
];

/// A locked slot. The lock reserves it until the attempt has a journal, and the journal reserves it from then on.
#[derive(Debug)]
pub struct Slot {
    pub folder: PathBuf,
    _lock: File,
}

pub fn is_slot(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str()).and_then(|name| name.strip_prefix(PREFIX));
    name.is_some_and(|number| number.parse::<usize>().is_ok())
        && folder.parent().is_some_and(|jobs| jobs.ends_with(JOBS))
}

pub fn is_retired(folder: &Path) -> bool {
    is_slot(folder) && folder.join(RETIRED).exists()
}

pub fn is_for_builds(folder: &Path) -> bool {
    folder.ends_with(store::build_slot())
}

/// Marks a slot as a failed job's. From now on `git clean` removes it, as it does any failed job's folder.
pub fn retire(folder: &Path) -> std::io::Result<()> {
    File::create(folder.join(RETIRED))?;
    _ = (fs::remove_file(folder.join(CONTENTS)), fs::remove_dir_all(folder.join(".git")));
    Ok(())
}

impl Slot {
    /// Takes the first free slot.
    pub fn take(store: &Store) -> Result<Self> {
        let jobs = store.folder.join(JOBS);
        for folder in (0..MOST_SLOTS).map(|number| jobs.join(format!("{PREFIX}{number}"))) {
            store::make_folder(&folder).context(|| format!("cannot make {}", folder.display()))?;
            if let Some(slot) = Self::at(store, folder) {
                return Ok(slot);
            }
        }
        Err(Error::input(format!("no folder in {} can be locked", jobs.display()), "remove them"))
    }

    /// Every build runs in one slot, since compilers write their folder's path into what they make: the same sources
    /// then give the same bytes. A job whose program holds that path runs there too, so that it leads to the job's own
    /// files. `None` while the slot is in use.
    pub fn for_builds(store: &Store) -> Result<Option<Self>> {
        let folder = store.folder.join(store::build_slot());
        store::make_folder(&folder).context(|| format!("cannot make {}", folder.display()))?;
        let Some(lock) = Self::lock(&folder) else { return Ok(None) };
        let mut attempts = journal::in_flight(store).into_iter();
        match attempts.find(|(_, attempt)| attempt.launch.workspace.starts_with(&folder)) {
            None => Ok(Some(Self { folder, _lock: lock })),
            Some((path, _)) if JobLock::of(path.clone())?.is_none() => Ok(None),
            Some((_, attempt)) => Err(Error::input(
                format!("a run that was killed left {} in the folder for builds", attempt.record.job),
                format!("`ixbuild run` in its scope, `{}`, stores it", attempt.record.scope),
            )),
        }
    }

    /// Takes the slot in `folder`. `None` if it is in use, or is another user's.
    pub fn at(store: &Store, folder: PathBuf) -> Option<Self> {
        let owner = folder.symlink_metadata().ok().filter(fs::Metadata::is_dir)?.uid();
        let lock = Self::lock(&folder).filter(|_| !is_retired(&folder))?;
        let mut attempts = journal::in_flight(store).into_iter();
        let is_reserved = attempts.any(|(_, attempt)| attempt.launch.workspace.starts_with(&folder));
        (!is_reserved && (nix::unistd::geteuid().as_raw() == owner || !folder.join(SCRATCH).exists()))
            .then_some(Self { folder, _lock: lock })
    }

    pub fn lock(folder: &Path) -> Option<File> {
        store::open_lock(&folder.join(LOCK)).ok().filter(|lock| lock.try_lock().is_ok())
    }

    pub fn workspace(&self) -> PathBuf {
        self.folder.join(SCRATCH)
    }

    /// Reads the list of files that the last checkout left, and deletes it in case the next checkout is cut short.
    pub fn take_contents(&self) -> Contents {
        let file = self.folder.join(CONTENTS);
        Contents::read(&file).filter(|_| fs::remove_file(&file).is_ok()).unwrap_or_default()
    }

    /// Keeps the list of a finished checkout's files. If that fails, the next checkout only takes longer.
    pub fn remember(&self, contents: &Path) {
        let kept = self.folder.join(CONTENTS);
        _ = fs::hard_link(contents, &kept).or_else(|_| fs::copy(contents, &kept).map(drop));
    }

    /// If the workspace is a subfolder of its repository, links its siblings into the slot, so that `../NAME` works.
    /// Without `is_wanted`, only removes the old links.
    pub fn link_siblings(&self, tree: &Tree, is_wanted: bool) -> std::io::Result<()> {
        let is_reserved =
            |name: &OsStr| [".git", SCRATCH, LOCK, CONTENTS, PROBE, RETIRED].map(OsStr::new).contains(&name);
        for entry in fs::read_dir(&self.folder)?.flatten().filter(|entry| !is_reserved(&entry.file_name())) {
            fs::remove_file(entry.path())
                .or_else(|_| store::remove_folder(&entry.path()).map_err(std::io::Error::other))?;
        }
        let is_subfolder = tree.repo().is_some_and(|repo| !repo.prefix().is_empty());
        let above = tree.folder().parent().filter(|_| is_wanted && is_subfolder);
        for sibling in above.into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if !is_reserved(&sibling.file_name()) {
                let (link, target) = (self.folder.join(sibling.file_name()), sibling.path());
                let target = if target == tree.folder() { self.workspace() } else { target };
                std::os::unix::fs::symlink(target, &link)?;
                checkout::mark_unread(&link, None)?;
            }
        }
        Ok(())
    }

    /// Moves the job's folder out of the way, with whatever a container left there that cannot be removed.
    pub fn abandon(&self, token: &str) {
        let aside = self.folder.with_file_name(format!("{token}-left"));
        _ = fs::rename(self.workspace(), &aside).map(|()| store::remove_folder(&aside));
    }

    /// Whether reading a file here, and listing a folder, show in their access times.
    pub fn shows_reads(&self) -> bool {
        let shows = |path: &Path, read: fn(&Path) -> std::io::Result<()>| {
            let found =
                checkout::mark_unread(path, None).and_then(|()| read(path)).and_then(|()| path.metadata());
            found.is_ok_and(|found| checkout::is_read(&found))
        };
        let probe = self.folder.join(PROBE);
        statfs::statfs(&self.folder).is_ok_and(|found| LOCAL_FILE_SYSTEMS.contains(&found.filesystem_type()))
            && fs::write(&probe, "?").is_ok()
            && shows(&probe, |file| fs::read(file).map(drop))
            && shows(&self.folder, |folder| fs::read_dir(folder).map(|entries| _ = entries.count()))
    }
}
