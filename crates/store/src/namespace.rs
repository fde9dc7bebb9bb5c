//! One scope of one store: its records and the blobs that they name.
//!
//! Nothing is trusted as read. A blob must hash to its name, and a record to the tag in its own.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::limits;
use ixbuild_core::manifest::{self, Manifest, Part};
use ixbuild_core::tree::path;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::{Backend, Stat};
use super::record::{self, Circumstances, FORMAT, Record, RecordName, StoredFile, StoredManifest};
use super::{Scope, VERSION_FOLDER};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum RecordStatus {
    Results,
    Failures,
    /// Results that were found damaged. They are kept, but never served.
    Damaged,
}

/// Why something that the store names cannot be read from it.
#[derive(Debug, Clone)]
pub enum Unreadable {
    /// It is missing or altered. That is a miss.
    Damaged(String),
    /// The store did not answer. That says nothing about what it holds.
    Failed(Error),
}

impl From<Error> for Unreadable {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Damaged(what) => Self::input(
                format!("the store is damaged: {what}"),
                "`ixbuild run` measures what is lost again",
            ),
            Unreadable::Failed(error) => error,
        }
    }
}

pub type Loaded<T> = Result<T, Unreadable>;

type Observed = (HashMap<RecordName, Digest>, HashMap<Digest, Arc<Part>>);

pub struct Namespace {
    pub backend: Arc<dyn Backend>,
    pub scope: Scope,
    pub is_local: bool,
    /// The paths of the blobs that this process has written or checked.
    sound: Mutex<HashSet<String>>,
    /// The observed inputs that have been read, by their record's name and by their blob.
    observed: Mutex<Observed>,
}

/// Where blobs lie: first those of today's records, and then those of fingerprint version 1. They are apart
/// because the `gc` of release 0.1.0 deletes each file in its folder that no record of its own names.
pub const BLOB_FOLDERS: [&str; 2] = ["blobs/blake3", "blobs"];

impl Namespace {
    pub fn new(backend: Arc<dyn Backend>, scope: Scope, is_local: bool) -> Arc<Self> {
        Arc::new(Self { backend, scope, is_local, sound: Mutex::default(), observed: Mutex::default() })
    }

    pub fn folder(&self, name: impl std::fmt::Display) -> String {
        format!("{VERSION_FOLDER}/{}/{name}", self.scope.folder())
    }

    fn blob_paths(&self, digest: Digest) -> [String; 2] {
        BLOB_FOLDERS.map(|folder| self.folder(format_args!("{folder}/{digest}")))
    }

    fn open_blob(&self, digest: Digest, what: &str) -> Loaded<Box<dyn Read + '_>> {
        let found = self.blob_paths(digest).into_iter().find_map(|path| self.backend.open(&path).transpose());
        found.transpose().context(self.failed("read"))?.ok_or_else(|| missing(what))
    }

    fn record_path(&self, record_status: RecordStatus, name: &RecordName) -> String {
        self.folder(format_args!("{record_status}/{name}"))
    }

    pub fn failed(&self, action: &'static str) -> impl Fn() -> String {
        move || format!("cannot {action} the store at {}", self.backend.name())
    }

    /// The names in one of this namespace's folders.
    pub(super) fn names_in(&self, folder: impl std::fmt::Display) -> Result<Vec<String>> {
        self.backend.list(&self.folder(folder)).context(self.failed("list"))
    }

    pub(super) fn stats_in(&self, folder: &str) -> Result<Vec<(String, Stat)>> {
        self.backend.list_stats(folder).context(self.failed("list"))
    }

    pub(super) fn write(&self, path: &str, mut content: impl Read) -> Result<()> {
        self.backend.put(path, &mut content).context(self.failed("write to"))
    }

    pub(super) fn remove(&self, path: &str) -> Result<()> {
        self.backend.delete(path).context(self.failed("write to"))
    }

    /// The records that this release can read. Those of a newer one are left out.
    pub fn list(&self, record_status: RecordStatus) -> Result<Vec<RecordName>> {
        Ok(self.names_in(record_status)?.iter().filter_map(|name| readable_name(name)).collect())
    }

    /// Whether a record that cannot be read is a newer release's, and not damaged.
    pub fn is_newer(&self, record_status: RecordStatus, name: &RecordName) -> Result<bool> {
        let bytes = match self.bytes(&self.record_path(record_status, name), "its record") {
            Err(Unreadable::Damaged(_)) => return Ok(false),
            bytes => bytes?,
        };
        let fields: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let is_whole = record::short_hash(&bytes) == name.check;
        Ok(fields["format"].as_u64() > Some(FORMAT.into())
            || fields["manifest"]["version"].as_u64() > Some(manifest::VERSION.into())
            || is_whole && serde_json::from_slice::<Record>(&bytes).is_err())
    }

    pub(super) fn bytes(&self, path: &str, what: &str) -> Loaded<Vec<u8>> {
        self.read_all(self.backend.open(path).context(self.failed("read"))?.ok_or_else(|| missing(what))?)
    }

    fn read_all(&self, reader: impl Read) -> Loaded<Vec<u8>> {
        let mut bytes = Vec::with_capacity(2048);
        reader.take(4 * limits::CONFIG_BYTES as u64).read_to_end(&mut bytes).context(self.failed("read"))?;
        Ok(bytes)
    }

    pub fn record(&self, record_status: RecordStatus, name: &RecordName) -> Loaded<Record> {
        let bytes = self.bytes(&self.record_path(record_status, name), "its record")?;
        let record = serde_json::from_slice::<Record>(&bytes)
            .ok()
            .filter(|_| record::short_hash(&bytes) == name.check);
        // A record copied under another name would answer for a job that it never measured.
        let is_its_own = |record: &Record| {
            (record.fingerprint, record.seen, record.observed.is_some())
                == (name.fingerprint, name.seen, name.is_observed)
                && (record.format, record.manifest.version) == (FORMAT, name.version)
                && record.failure.is_some() == (record_status == RecordStatus::Failures)
        };
        let stays_inside = |record: &Record| record.outputs.iter().all(|file| path::is_contained(&file.path));
        let record = record.filter(|record| is_its_own(record) && stays_inside(record));
        let record = record.ok_or_else(|| Unreadable::Damaged("its record is altered".to_owned()))?;
        // Most who read a record ask for its observed inputs next.
        self.known().0.extend(record.observed.map(|blob| (*name, blob)));
        Ok(record)
    }

    fn known(&self) -> MutexGuard<'_, Observed> {
        self.observed.lock().expect("no thread panics under this lock")
    }

    /// A blob that is small enough to hold.
    pub fn blob(&self, digest: Digest) -> Loaded<Vec<u8>> {
        self.small_blob(digest, usize::MAX).map(Option::unwrap_or_default)
    }

    /// `None` if the blob has more bytes than `limit`.
    pub fn small_blob(&self, digest: Digest, limit: usize) -> Loaded<Option<Vec<u8>>> {
        let what = format!("blob {digest:?}");
        let bytes =
            self.read_all(Box::new(self.open_blob(digest, &what)?.take((limit as u64).saturating_add(1))))?;
        if bytes.len() > limit {
            return Ok(None);
        }
        unaltered(Digest::of(&bytes), digest, &what).map(|()| Some(bytes))
    }

    pub fn json<T: DeserializeOwned>(&self, digest: Digest) -> Loaded<T> {
        serde_json::from_slice(&self.blob(digest)?)
            .map_err(|_| Unreadable::Damaged(format!("blob {digest:?} is not what its record says")))
    }

    pub fn manifest(&self, record: &Record) -> Loaded<Manifest> {
        let stored = &record.manifest;
        Ok(Manifest {
            version: stored.version,
            own: stored.own.clone(),
            setup: Arc::new(self.json(stored.setup)?),
            files: Arc::new(self.json(stored.files)?),
            accept: stored.accept,
        })
    }

    pub fn sources(&self, record: &Record) -> Loaded<Vec<StoredFile>> {
        self.json(record.sources)
    }

    /// A result's observed inputs, if it has any.
    pub fn observed(&self, name: &RecordName) -> Loaded<Option<Arc<Part>>> {
        let mut blob = self.known().0.get(name).copied();
        if blob.is_none() && name.is_observed {
            blob = self.record(RecordStatus::Results, name)?.observed;
        }
        let Some(blob) = blob else { return Ok(None) };
        let part = self.known().1.get(&blob).cloned();
        let part = part.map_or_else(|| self.json(blob), Ok)?;
        Ok(Some(self.known().1.entry(blob).or_insert(part).clone()))
    }

    pub fn circumstances(&self, record: &Record) -> Loaded<Option<Circumstances>> {
        record.circumstances.map(|digest| self.json(digest)).transpose()
    }

    /// Streams a blob of any size. The bytes are only known to be right once this has returned.
    pub fn copy_blob(&self, digest: Digest, what: &str, to: &mut dyn Write) -> Loaded<()> {
        let mut reader = self.open_blob(digest, what)?;
        let (mut hasher, mut buffer) = (blake3::Hasher::new(), [0; 16 << 10]);
        loop {
            let length = reader.read(&mut buffer).context(self.failed("read"))?;
            if length == 0 {
                break;
            }
            hasher.update(&buffer[..length]);
            to.write_all(&buffer[..length]).context(|| format!("cannot write {what}"))?;
        }
        unaltered(hasher.finalize().into(), digest, what)
    }

    /// Checks a result's outputs. Those above `hashed_up_to` bytes are only checked for their size.
    pub fn check_outputs(&self, record: &Record, hashed_up_to: u64) -> Loaded<()> {
        for file in &record.outputs {
            if file.size <= hashed_up_to {
                self.copy_blob(file.blob, &file.path, &mut io::sink())?;
                continue;
            }
            let stat =
                self.blob_paths(file.blob).into_iter().find_map(|path| self.backend.stat(&path).transpose());
            if stat.transpose().context(self.failed("read"))?.is_none_or(|stat| stat.size != file.size) {
                return Err(Unreadable::Damaged(format!("{} is missing or cut short", file.path)));
            }
        }
        Ok(())
    }

    fn sound(&self) -> MutexGuard<'_, HashSet<String>> {
        self.sound.lock().expect("no thread panics under this lock")
    }

    /// Where a record of this fingerprint version has a blob written.
    fn blob_path(&self, digest: Digest, version: u32) -> String {
        let [current, first] = self.blob_paths(digest);
        if version == 1 { first } else { current }
    }

    /// Writes a blob unless a sound copy is there. A damaged one is replaced, which heals its other users.
    fn put_blob(&self, digest: Digest, version: u32, content: &mut dyn Read) -> Result<Digest> {
        let path = self.blob_path(digest, version);
        let stat = self.backend.stat(&path).context(self.failed("write to"))?;
        // A shared store has no lock, so `gc` spares young blobs there, and an old one is made young again.
        let is_safe = stat.is_some_and(|stat| {
            self.is_local || stat.modified.elapsed().unwrap_or_default() < super::gc::GRACE / 2
        });
        let is_whole = || {
            let reader = self.backend.open(&path).ok().flatten();
            reader.is_some_and(|reader| Digest::of_reader(reader).is_ok_and(|found| found == digest))
        };
        let is_known = self.sound().contains(&path);
        if is_safe && (is_known || is_whole()) {
            self.backend.rely_on(&path)
        } else {
            self.backend.put(&path, content)
        }
        .context(self.failed("write to"))?;
        self.sound().insert(path);
        Ok(digest)
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> Result<Digest> {
        self.put_blob(Digest::of(bytes), manifest::VERSION, &mut &*bytes)
    }

    pub fn put_json(&self, value: &impl Serialize) -> Result<Digest> {
        self.put_bytes(&serde_json::to_vec(value).expect("the store's values serialise"))
    }

    pub fn put_manifest(&self, manifest: &Manifest) -> Result<StoredManifest> {
        Ok(StoredManifest {
            version: manifest.version,
            own: manifest.own.clone(),
            setup: self.put_json(&manifest.setup)?,
            files: self.put_json(&manifest.files)?,
            accept: manifest.accept,
        })
    }

    /// Stores a file for a record of this fingerprint version.
    pub fn put_file(&self, file: &Path, version: u32) -> Result<Digest> {
        let reading = || format!("cannot read {}", file.display());
        let digest = File::open(file).and_then(Digest::of_reader).context(reading)?;
        self.put_blob(digest, version, &mut File::open(file).context(reading)?)
    }

    /// Writes a record. Its blobs must be here already: without them it would pass for a whole result.
    pub fn publish(&self, record: &Record) -> Result<RecordName> {
        let (name, bytes) = record.encode();
        let record_status =
            if record.failure.is_some() { RecordStatus::Failures } else { RecordStatus::Results };
        self.write(&self.record_path(record_status, &name), &bytes[..])?;
        Ok(name)
    }

    /// Copies a record's blobs from another namespace, and then writes the record.
    pub fn copy_in(&self, from: &Self, record: &Record) -> Loaded<RecordName> {
        self.copy_blobs(from, record)?;
        Ok(self.publish(record)?)
    }

    /// Copies a result byte for byte, so that it keeps its name.
    pub fn copy_result(&self, from: &Self, name: &RecordName) -> Loaded<()> {
        self.copy_blobs(from, &from.record(RecordStatus::Results, name)?)?;
        let bytes = from.bytes(&from.record_path(RecordStatus::Results, name), "its record")?;
        Ok(self.write(&self.record_path(RecordStatus::Results, name), &bytes[..])?)
    }

    fn copy_blobs(&self, from: &Self, record: &Record) -> Loaded<()> {
        let version = record.manifest.version;
        // A lost log or copy of an input is no reason to lose the result.
        let extras = from.sources(record).into_iter().flatten().map(|file| file.blob);
        let needed: HashSet<_> =
            record.outputs.iter().map(|file| file.blob).chain([record.seen]).chain(record.observed).collect();
        let mut sent = record.clone();
        sent.outputs.retain(|file| self.is_local || !record.unshared.contains(&file.path));
        for digest in sent.blobs().chain(extras) {
            if !self.is_local && self.sound().contains(&self.blob_path(digest, version)) && !self.is_ageing()
            {
                continue;
            }
            let spooling = || "cannot write a temporary file".to_owned();
            let mut spool = tempfile::spooled_tempfile(limits::SMALL_FILE_BYTES as usize);
            let output = record.outputs.iter().find(|file| file.blob == digest);
            let what = output.map_or_else(|| format!("blob {digest:?}"), |file| file.path.clone());
            match from.copy_blob(digest, &what, &mut spool) {
                Err(Unreadable::Damaged(_)) if !needed.contains(&digest) => continue,
                copied => copied?,
            }
            io::Seek::rewind(&mut spool).context(spooling)?;
            self.put_blob(digest, version, &mut spool)?;
        }
        Ok(())
    }

    /// Whether this process has run so long that the blobs which it checked first may have grown old.
    fn is_ageing(&self) -> bool {
        static STARTED: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        STARTED.elapsed() > super::gc::GRACE / 4
    }

    /// Moves a damaged result out of the listings, so that every later plan sees the miss.
    pub fn set_aside(&self, name: &RecordName) -> Result<()> {
        if self.is_newer(RecordStatus::Results, name)? {
            return Ok(());
        }
        let from = self.record_path(RecordStatus::Results, name);
        if let Some(record) = self.backend.open(&from).context(self.failed("read"))? {
            self.write(&self.record_path(RecordStatus::Damaged, name), record)?;
        }
        self.delete(RecordStatus::Results, name)
    }

    pub fn delete(&self, record_status: RecordStatus, name: &RecordName) -> Result<()> {
        self.remove(&self.record_path(record_status, name))
    }
}

fn unaltered(found: Digest, wanted: Digest, what: &str) -> Loaded<()> {
    if found == wanted { Ok(()) } else { Err(Unreadable::Damaged(format!("{what} is altered"))) }
}

fn missing(what: &str) -> Unreadable {
    Unreadable::Damaged(format!("{what} is missing"))
}

pub(super) fn readable_name(text: &str) -> Option<RecordName> {
    text.parse().ok().filter(|name: &RecordName| name.version <= manifest::VERSION)
}
