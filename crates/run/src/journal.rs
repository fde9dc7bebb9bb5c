//! The attempts that are under way: who may work on each, and what the next run needs to take it over.
//!
//! A journal is written before its job starts and removed after its record is published. Whenever ixbuild
//! dies in between, the next run finds the attempt and takes it from there.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_store::{self as store, Record, RecordName, Store, WORK};

use crate::attempt::Attempt;
use crate::folders;
use crate::queue::ExecutorKind;
use crate::slots::{self, Slot};

/// The sole right to work on one fingerprint of one scope. It ends when the last process holding it does.
pub struct JobLock {
    pub file: File,
    journal: PathBuf,
}

/// The folder of the locks. They stay after their jobs, and would slow each listing of the journals down if they lay among them.
const LOCKS: &str = "job.locks";

fn lock_of(journal: &Path) -> PathBuf {
    journal
        .with_file_name(LOCKS)
        .join(journal.with_extension("lock").file_name().expect("a journal has a name"))
}

impl JobLock {
    /// Takes the lock on a fingerprint. `None` if another process holds it.
    pub fn take(store: &Store, fingerprint: Fingerprint) -> Result<Option<Self>> {
        Self::of(store.home.join(WORK).join(format!("{}@{}.json", fingerprint.0.short(32), store.scope)))
    }

    /// Takes the lock on a journal, whether or not the journal exists.
    pub fn of(journal: PathBuf) -> Result<Option<Self>> {
        let path = lock_of(&journal);
        let locking = || format!("cannot lock {}", path.display());
        store::make_folder(path.parent().expect("it lies in a folder")).context(locking)?;
        let file = store::open_lock(&path).context(locking)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.context(locking).map(|()| Some(Self { file, journal })),
        }
    }

    /// The attempt that an earlier holder left unfinished.
    pub fn left_over(&self) -> Result<Option<Attempt>> {
        read(&self.journal)
    }

    /// The results that this lock's holders have stored, oldest first.
    pub fn results(&self) -> Vec<RecordName> {
        let lines = fs::read_to_string(lock_of(&self.journal)).unwrap_or_default();
        lines.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Lists a result in the lock file, for the runs that wait for this lock. If that fails, they only measure again.
    pub fn add_result(&self, name: &RecordName) {
        let line = format!("{name}\n");
        _ = self.file.metadata().and_then(|file| self.file.write_all_at(line.as_bytes(), file.len()));
    }

    pub fn write_journal(&self, attempt: &Attempt) -> Result<()> {
        let writing = || format!("cannot write {}", self.journal.display());
        let folder = self.journal.parent().expect("it lies in a folder");
        let mut draft = tempfile::NamedTempFile::new_in(folder).context(writing)?;
        store::share_with_group(draft.path());
        draft.write_all(&serde_json::to_vec(attempt).context(writing)?).context(writing)?;
        // A local job dies with the power, but one in Slurm goes on, and must not be submitted again.
        let outlives_us = attempt.executor_kind == ExecutorKind::Slurm;
        if outlives_us {
            draft.as_file().sync_data().context(writing)?;
        }
        draft.persist(&self.journal).context(writing)?;
        if outlives_us {
            File::open(folder).and_then(|folder| folder.sync_all()).context(writing)?;
        }
        Ok(())
    }

    /// Removes the file of a lock that nobody else can know of.
    pub fn remove(self) {
        _ = fs::remove_file(lock_of(&self.journal));
    }

    pub fn remove_journal(&self) -> Result<()> {
        fs::remove_file(&self.journal).context(|| format!("cannot remove {}", self.journal.display()))
    }
}

/// A journal that cannot be read may stand for a running job, so that is an error and not an absence.
fn read(path: &Path) -> Result<Option<Attempt>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.context(|| format!("cannot read {}", path.display()))?,
    };
    // A power loss can leave a local job's journal empty or cut short.
    let Ok(fields) = serde_json::from_slice::<serde_json::Value>(&bytes) else { return Ok(None) };
    let attempt = serde_json::from_value::<Attempt>(fields).ok();
    match attempt.filter(|attempt| attempt.record.manifest.version <= ixbuild_core::manifest::VERSION) {
        Some(attempt) => Ok(folders::are_made_for(&attempt.launch, attempt.in_place).then_some(attempt)),
        None => Err(Error::input(
            format!("a newer ixbuild has a job under way, on record in {}", path.display()),
            "let that release finish it",
        )),
    }
}

/// The folders of journals. Release 0.1.0 kept its own in `.ixcache`.
fn work_folders(store: &Store) -> Vec<PathBuf> {
    let mut folders = vec![store.home.join(WORK)];
    if store.home != store.folder && !store.is_tracked {
        folders.extend(store.other_folders().chain([&*store.folder]).map(|folder| folder.join(WORK)));
    }
    folders
}

fn entries(folders: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
    folders.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path())
}

fn journals(store: &Store) -> impl Iterator<Item = PathBuf> {
    entries(work_folders(store)).filter(|path| path.extension().is_some_and(|extension| extension == "json"))
}

/// The attempts that have started and are not stored yet, in every scope, each with its journal. Attempts of a
/// newer release are left out.
pub fn in_flight(store: &Store) -> Vec<(PathBuf, Attempt)> {
    journals(store).filter_map(|path| read(&path).ok()?.map(|attempt| (path, attempt))).collect()
}

/// The records of all attempts in flight, whose blobs must stay.
pub fn records(store: &Store) -> Result<Vec<Record>> {
    journals(store).filter_map(|path| read(&path).transpose()).map(|attempt| Ok(attempt?.record)).collect()
}

/// Removes the locks that nobody holds, the folders that belong to no attempt, and those of failed attempts
/// that are older than `failed_age`. What cannot be removed now is left for the next time.
pub fn sweep(store: &Store, failed_age: Duration) {
    let is_old = |path: &Path, limit: Duration| {
        let modified = path.symlink_metadata().and_then(|metadata| metadata.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= limit))
    };
    let mut tokens: Vec<_> = in_flight(store).into_iter().map(|(_, attempt)| attempt.launch.token).collect();
    tokens.extend(folders::sweep_failed(store, |link| is_old(link, failed_age)));
    let work = work_folders(store).into_iter().flat_map(|work| [work.join(LOCKS), work]);
    let folders = work.chain([store.folder.join(store::JOBS)]).collect();
    let held = Vec::from_iter(journals(store).map(|journal| lock_of(&journal)));
    for path in entries(folders).filter(|path| is_old(path, store::gc::GRACE)) {
        let is_free =
            || store::open_lock(&path).is_ok_and(|file| file.try_lock().is_ok()) && !held.contains(&path);
        _ = match path.extension().and_then(|extension| extension.to_str()) {
            Some("lock") if is_free() => fs::remove_file(&path),
            None if slots::is_slot(&path) && !slots::is_retired(&path) => {
                Slot::at(store, path.clone()).map_or(Ok(()), |_taken| fs::remove_dir_all(&path))
            }
            None if path.is_dir() && !tokens.iter().any(|token| path.ends_with(token)) => {
                fs::remove_dir_all(&path)
            }
            _ => Ok(()),
        };
    }
}
