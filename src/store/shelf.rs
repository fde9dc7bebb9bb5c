//! One scope of one store: its records and the blobs that they name.
//!
//! Nothing is trusted as read. A blob must hash to its name, and a record to the tag in its own.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::Backend;
use super::record::{self, Name, Record, StoredFile};
use super::{Scope, VERSION_FOLDER};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};
use crate::limits;
use crate::manifest::Manifest;
use crate::tree::path;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Drawer {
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

pub struct Shelf {
    pub backend: Arc<dyn Backend>,
    pub scope: Scope,
    pub is_local: bool,
    /// Blobs that this process has written or checked, with when it did.
    sound: Mutex<HashSet<Digest>>,
}

impl Shelf {
    pub fn new(backend: Arc<dyn Backend>, scope: Scope, is_local: bool) -> Arc<Self> {
        Arc::new(Self { backend, scope, is_local, sound: Mutex::default() })
    }

    pub fn folder(&self, name: impl std::fmt::Display) -> String {
        format!("{VERSION_FOLDER}/{}/{name}", self.scope.folder())
    }

    pub fn blob_path(&self, digest: Digest) -> String {
        self.folder(format_args!("blobs/{digest}"))
    }

    fn record_path(&self, drawer: Drawer, name: &Name) -> String {
        self.folder(format_args!("{drawer}/{name}"))
    }

    pub fn failed(&self, action: &'static str) -> impl Fn() -> String {
        move || format!("cannot {action} the store at {}", self.backend.name())
    }

    pub fn list(&self, drawer: Drawer) -> Result<Vec<Name>> {
        let names = self.backend.list(&self.folder(drawer)).context(self.failed("list"))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub fn has(&self, name: &Name) -> Result<bool> {
        Ok(self
            .backend
            .stat(&self.record_path(Drawer::Results, name))
            .context(self.failed("read"))?
            .is_some())
    }

    fn bytes(&self, path: &str, what: impl Fn() -> String) -> Loaded<Vec<u8>> {
        let reader = self.backend.open(path).context(self.failed("read"))?;
        let mut bytes = Vec::with_capacity(2048);
        let reader = reader.ok_or_else(|| Unreadable::Damaged(format!("{} is missing", what())))?;
        reader.take(4 * limits::CONFIG_BYTES as u64).read_to_end(&mut bytes).context(self.failed("read"))?;
        Ok(bytes)
    }

    pub fn record(&self, drawer: Drawer, name: &Name) -> Loaded<Record> {
        let bytes = self.bytes(&self.record_path(drawer, name), || "its record".to_owned())?;
        let record =
            serde_json::from_slice::<Record>(&bytes).ok().filter(|_| record::tag(&bytes) == name.check);
        // A record copied under another name would answer for a job that it never measured.
        let is_its_own = |record: &Record| {
            (record.fingerprint, record.seen) == (name.fingerprint, name.seen)
                && record.failure.is_some() == (drawer == Drawer::Failures)
        };
        let stays_inside = |record: &Record| record.outputs.iter().all(|file| path::is_contained(&file.path));
        record
            .filter(|record| is_its_own(record) && stays_inside(record))
            .ok_or_else(|| Unreadable::Damaged("its record is altered".to_owned()))
    }

    /// A blob that is small enough to hold.
    pub fn blob(&self, digest: Digest) -> Loaded<Vec<u8>> {
        let bytes = self.bytes(&self.blob_path(digest), || format!("blob {digest:?}"))?;
        if Digest::of(&bytes) == digest {
            Ok(bytes)
        } else {
            Err(Unreadable::Damaged(format!("blob {digest:?} is altered")))
        }
    }

    pub fn json<T: DeserializeOwned>(&self, digest: Digest) -> Loaded<T> {
        serde_json::from_slice(&self.blob(digest)?)
            .map_err(|_| Unreadable::Damaged(format!("blob {digest:?} is not what its record says")))
    }

    pub fn manifest(&self, record: &Record) -> Loaded<Manifest> {
        let stored = &record.manifest;
        Ok(Manifest {
            own: stored.own.clone(),
            setup: Arc::new(self.json(stored.setup)?),
            files: Arc::new(self.json(stored.files)?),
        })
    }

    pub fn sources(&self, record: &Record) -> Loaded<Vec<StoredFile>> {
        self.json(record.sources)
    }

    /// Streams a blob of any size. The bytes are only known to be right once this has returned.
    pub fn copy_blob(&self, digest: Digest, what: &str, to: &mut dyn Write) -> Loaded<()> {
        let reader = self.backend.open(&self.blob_path(digest)).context(self.failed("read"))?;
        let mut reader = reader.ok_or_else(|| Unreadable::Damaged(format!("{what} is missing")))?;
        let (mut hasher, mut buffer) = (blake3::Hasher::new(), [0; 16 << 10]);
        loop {
            let length = reader.read(&mut buffer).context(self.failed("read"))?;
            if length == 0 {
                break;
            }
            hasher.update(&buffer[..length]);
            to.write_all(&buffer[..length]).context(|| format!("cannot write {what}"))?;
        }
        if Digest::from(hasher.finalize()) == digest {
            Ok(())
        } else {
            Err(Unreadable::Damaged(format!("{what} is altered")))
        }
    }

    /// Checks a result's outputs. Those above `hashed_up_to` bytes are only checked for their size.
    pub fn check_outputs(&self, record: &Record, hashed_up_to: u64) -> Loaded<()> {
        for file in &record.outputs {
            if file.size <= hashed_up_to {
                self.copy_blob(file.blob, &file.path, &mut io::sink())?;
            } else if self
                .backend
                .stat(&self.blob_path(file.blob))
                .context(self.failed("read"))?
                .is_none_or(|stat| stat.size != file.size)
            {
                return Err(Unreadable::Damaged(format!("{} is missing or cut short", file.path)));
            }
        }
        Ok(())
    }

    /// Writes a blob unless a sound copy is there. A damaged one is replaced, which heals its other users.
    fn put_blob(&self, digest: Digest, content: &mut dyn Read) -> Result<Digest> {
        let sound = || self.sound.lock().expect("no thread panics under this lock");
        let path = self.blob_path(digest);
        let stat = self.backend.stat(&path).context(self.failed("write to"))?;
        // A shared store has no lock, so `gc` spares young blobs there, and an old one is made young again.
        let is_safe = stat.is_some_and(|stat| {
            self.is_local || stat.modified.elapsed().unwrap_or_default() < super::gc::GRACE / 2
        });
        let is_sound = || sound().contains(&digest) || self.copy_blob(digest, "", &mut io::sink()).is_ok();
        if !(is_safe && is_sound()) {
            self.backend.put(&path, content).context(self.failed("write to"))?;
        }
        sound().insert(digest);
        Ok(digest)
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> Result<Digest> {
        self.put_blob(Digest::of(bytes), &mut &*bytes)
    }

    pub fn put_json(&self, value: &impl Serialize) -> Result<Digest> {
        self.put_bytes(&serde_json::to_vec(value).expect("the store's values serialise"))
    }

    pub fn put_file(&self, file: &Path) -> Result<Digest> {
        let reading = || format!("cannot read {}", file.display());
        let digest = File::open(file).and_then(Digest::of_reader).context(reading)?;
        self.put_blob(digest, &mut File::open(file).context(reading)?)
    }

    /// Writes a record. Its blobs must be here already: without them it would pass for a whole result.
    pub fn publish(&self, record: &Record) -> Result<Name> {
        let (name, bytes) = record.encode();
        let drawer = if record.failure.is_some() { Drawer::Failures } else { Drawer::Results };
        self.backend
            .put(&self.record_path(drawer, &name), &mut &bytes[..])
            .context(self.failed("write to"))?;
        Ok(name)
    }

    /// Copies a record's blobs from another shelf, and then writes the record.
    pub fn copy_in(&self, from: &Self, record: &Record) -> Loaded<Name> {
        // A lost log or copy of an input is no reason to lose the result.
        let extras = from.sources(record).into_iter().flatten().map(|file| file.blob);
        let needed: HashSet<_> = record.outputs.iter().map(|file| file.blob).chain([record.seen]).collect();
        for digest in record.blobs().chain(extras) {
            if !self.is_local
                && self.sound.lock().expect("no thread panics under this lock").contains(&digest)
                && !self.is_ageing()
            {
                continue;
            }
            let spooling = || "cannot write a temporary file".to_owned();
            let mut spool = tempfile::spooled_tempfile(limits::SMALL_FILE_BYTES as usize);
            let what = record
                .outputs
                .iter()
                .find(|file| file.blob == digest)
                .map_or_else(|| format!("blob {digest:?}"), |file| file.path.clone());
            match from.copy_blob(digest, &what, &mut spool) {
                Err(Unreadable::Damaged(_)) if !needed.contains(&digest) => continue,
                copied => copied?,
            }
            io::Seek::rewind(&mut spool).context(spooling)?;
            self.put_blob(digest, &mut spool)?;
        }
        Ok(self.publish(record)?)
    }

    /// Whether this process has run so long that the blobs which it checked first may have grown old.
    fn is_ageing(&self) -> bool {
        static STARTED: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        STARTED.elapsed() > super::gc::GRACE / 4
    }

    /// Moves a damaged result out of the listings, so that every later plan sees the miss.
    pub fn set_aside(&self, name: &Name) -> Result<()> {
        let from = self.record_path(Drawer::Results, name);
        if let Some(mut record) = self.backend.open(&from).context(self.failed("read"))? {
            self.backend
                .put(&self.record_path(Drawer::Damaged, name), &mut record)
                .context(self.failed("write to"))?;
        }
        self.delete(Drawer::Results, name)
    }

    pub fn delete(&self, drawer: Drawer, name: &Name) -> Result<()> {
        self.backend.delete(&self.record_path(drawer, name)).context(self.failed("write to"))
    }
}
