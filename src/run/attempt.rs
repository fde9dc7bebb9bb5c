//! An attempt on disk: its claim, its journal, its folder, and its way into the store.
//!
//! The journal is written before the job starts and removed after its record is published. Whenever ixbuild
//! dies in between, the next run finds the attempt and takes it from there.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::executor::{End, KEPT, LOG, Launch, STATUS, Status};
use super::mask;
use super::queue::Lane;
use crate::error::{Context, Result};
use crate::manifest::Fingerprint;
use crate::store::{self, Name, Record, Store, StoredFile};

/// A job may leave the digest of the image that it really ran in this file.
const DIGEST_FILE: &str = "image-digest.txt";
const TAIL_LINES: usize = 15;

pub fn work_folder(store: &Store) -> PathBuf {
    store.folder.join("work")
}

/// The sole right to work on one fingerprint of one scope. It ends when the last process holding it does.
pub struct Claim {
    pub file: File,
    journal: PathBuf,
}

impl Claim {
    /// `None` if another process has it.
    pub fn take(store: &Store, fingerprint: Fingerprint) -> Result<Option<Self>> {
        let path = work_folder(store).join(format!("{}@{}.lock", fingerprint.0.short(32), store.scope));
        let locking = || format!("cannot lock {}", path.display());
        let file = store::open_lock(&path).context(locking)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => {
                locked.context(locking).map(|()| Some(Self { file, journal: path.with_extension("json") }))
            }
        }
    }

    /// The attempt that an earlier holder left unfinished.
    pub fn left_over(&self) -> Option<Attempt> {
        read_journal(&self.journal)
    }

    /// The result that the last holder stored.
    pub fn last_result(&self) -> Option<Name> {
        let mut name = [0; 512];
        let length = self.file.read_at(&mut name, 0).ok()?;
        str::from_utf8(&name[..length]).ok()?.lines().next()?.parse().ok()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// All but the outputs, the log and how it went.
    pub record: Record,
    /// Without the caller's variables.
    pub launch: Launch,
    pub lane: Lane,
    pub in_place: bool,
    /// The names of the secrets that it was given.
    pub secrets: Vec<String>,
    pub image_digest: Option<String>,
}

fn read_journal(path: &Path) -> Option<Attempt> {
    let attempt: Attempt = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    // Its folder is read and then deleted, so it must be one that was made for it.
    let Launch { folder, workspace, token, .. } = &attempt.launch;
    let is_its_own = token.len() == 24
        && token.bytes().all(|byte| byte.is_ascii_hexdigit())
        && folder.file_name().is_some_and(|name| *name == **token);
    (is_its_own && (attempt.in_place || workspace.parent() == Some(folder))).then_some(attempt)
}

/// The attempts that have started and are not stored yet, in every scope.
pub fn in_flight(store: &Store) -> Vec<Attempt> {
    let entries = fs::read_dir(work_folder(store)).into_iter().flatten().flatten().map(|entry| entry.path());
    entries
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .filter_map(|path| read_journal(&path))
        .collect()
}

/// How an attempt went, once it is in the store.
pub struct Stored {
    pub end: End,
    pub record: Record,
    pub name: Name,
    /// The end of the log, for a failure.
    pub tail: String,
}

impl Attempt {
    pub fn write_journal(&self, claim: &Claim) -> Result<()> {
        let writing = || format!("cannot write {}", claim.journal.display());
        let mut draft = tempfile::NamedTempFile::new_in(claim.journal.parent().expect("it lies in a folder"))
            .context(writing)?;
        draft.write_all(&serde_json::to_vec(self).context(writing)?).context(writing)?;
        // A local job dies with the power, but one in Slurm goes on, and must not be submitted again.
        if self.lane == Lane::Slurm {
            draft.as_file().sync_data().context(writing)?;
        }
        draft.persist(&claim.journal).context(writing).map(drop)
    }

    /// Stores the attempt as a result or a failure, and clears it away. If that fails it stays, to be tried again.
    pub fn store(&self, store: &Store, claim: &Claim, mut end: End, masked: &[String]) -> Result<Stored> {
        let folder = &self.launch.folder;
        let _writing = store.writing()?;
        let mut record = self.record.clone();
        if end == End::Passed {
            let kept = folder.join(KEPT);
            let found =
                self.launch.outputs.gather(if kept.is_dir() { &kept } else { &self.launch.workspace });
            match found.and_then(|files| self.check_image().map(|()| files)) {
                Ok(files) => {
                    record.outputs = files
                        .into_iter()
                        .map(|(path, file)| put_output(store, path, &file, masked))
                        .collect::<Result<_>>()?
                }
                Err(why) => end = End::Failed(why),
            }
        }
        let log = folder.join(LOG);
        record.log = log.is_file().then(|| store.own.put_file(&log)).transpose()?;
        let status = Status::read(folder).unwrap_or_default();
        let written = folder
            .join(STATUS)
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| Timestamp::try_from(time).ok());
        let provenance = &mut record.provenance;
        // File times are coarse, and a node's clock may be off, so the attempt's own start bounds them.
        provenance.finished =
            written.unwrap_or_else(Timestamp::now).min(Timestamp::now()).max(provenance.finished);
        // A fleet knows its nodes by their runner names.
        let node = self
            .launch
            .env
            .get("RUNNER_NAME")
            .filter(|_| self.record.params.get("runner").is_some_and(|label| label != crate::job::LOCAL));
        (provenance.seconds, provenance.machine) = (status.seconds, node.cloned().unwrap_or(status.machine));
        provenance.flaky &= end == End::Passed;
        provenance.interrupted = !matches!(end, End::Passed | End::Failed(_));
        record.failure = match &end {
            End::Passed => None,
            End::Cancelled => Some("it was cancelled".to_owned()),
            End::Failed(why) | End::Lost(why) | End::Refused(why) => Some(why.clone()),
        };
        // Publish the record last. We can be killed between these steps, and a record without its outputs
        // would pass for a finished job.
        let name = store.own.publish(&record)?;
        if end == End::Passed {
            // Only a run that waits for this claim reads it, and at worst that one measures again.
            _ = claim.file.write_all_at(format!("{name}\n").as_bytes(), 0);
        }
        let tail = if end == End::Passed {
            String::new()
        } else {
            tail(&log).or_else(|| tail(&folder.join("slurm.out"))).unwrap_or_default()
        };
        self.discard(claim)?;
        Ok(Stored { end, record, name, tail })
    }

    fn check_image(&self) -> Result<(), String> {
        let file = self.launch.workspace.join(DIGEST_FILE);
        let reported =
            self.image_digest.as_ref().filter(|_| !file.is_symlink()).zip(fs::read_to_string(&file).ok());
        match reported.filter(|(planned, reported)| !reported.contains(*planned)) {
            Some((planned, reported)) => Err(format!(
                "it ran the image {}, not the planned {planned}",
                crate::text::clip(reported.trim(), 120)
            )),
            None => Ok(()),
        }
    }

    pub fn discard(&self, claim: &Claim) -> Result<()> {
        fs::remove_file(&claim.journal).context(|| format!("cannot remove {}", claim.journal.display()))?;
        // Containers leave files that belong to root. They take up room, but nothing reads them again.
        _ = store::remove_folder(&self.launch.folder);
        Ok(())
    }
}

fn put_output(store: &Store, path: String, file: &Path, masked: &[String]) -> Result<StoredFile> {
    let reading = || format!("cannot store {path}");
    let executable = file.metadata().context(reading)?.permissions().mode() & 0o100 != 0;
    let masked: Vec<_> =
        masked.iter().filter(|spelling| spelling.len() >= mask::SHORTEST_IN_OUTPUTS).cloned().collect();
    let mut copy = None;
    if !masked.is_empty() {
        let (mut original, mut start) = (File::open(file).context(reading)?, Vec::new());
        Read::by_ref(&mut original).take(8192).read_to_end(&mut start).context(reading)?;
        if !start.contains(&0) {
            let mut text = tempfile::NamedTempFile::new_in(work_folder(store)).context(reading)?;
            mask::copy(&masked, &mut start.as_slice().chain(original), &mut text).context(reading)?;
            copy = Some(text);
        }
    }
    let file = copy.as_ref().map_or(file, |copy| copy.path());
    Ok(StoredFile {
        size: file.metadata().context(reading)?.len(),
        blob: store.own.put_file(file)?,
        path,
        executable,
    })
}

fn tail(log: &Path) -> Option<String> {
    let (mut file, mut bytes) = (File::open(log).ok()?, Vec::new());
    file.seek(std::io::SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(8192))).ok()?;
    file.read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

/// Removes the claims that nobody holds, and folders that belong to no attempt.
pub fn sweep(store: &Store) {
    let attempts = in_flight(store);
    let entries: Vec<_> =
        fs::read_dir(work_folder(store)).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    let is_old = |path: &Path| {
        path.symlink_metadata()
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > store::gc::GRACE))
    };
    for path in entries
        .iter()
        .filter(|path| is_old(path) && !attempts.iter().any(|attempt| attempt.launch.folder == **path))
    {
        let is_free = || {
            store::open_lock(path).is_ok_and(|file| file.try_lock().is_ok())
                && !path.with_extension("json").exists()
        };
        // What cannot be removed now is left for the next time.
        _ = match path.extension().and_then(|extension| extension.to_str()) {
            Some("lock") if is_free() => fs::remove_file(path),
            None if path.is_dir() => fs::remove_dir_all(path),
            _ => Ok(()),
        };
    }
}
