//! The digests of files on disk, remembered between commands so that a large input is hashed once.
//!
//! A digest holds only while the file's inode, size, modification time and change time do. No program can set the
//! change time, so an edit that keeps the rest is still seen.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::content::{POINTER_BYTES, Summary, is_pointer};
use crate::digest::Digest;

/// The name of the file in `.ixcache` that holds the digests.
pub const NAME: &str = "digests";
/// What opening a file costs, in bytes hashed.
const OPENING_COST: u64 = 16 << 10;
/// Digests are saved only after this many bytes have been hashed, since fewer are quickly hashed again.
const WORTH_SAVING: u64 = 16 << 20;
/// Beyond this many digests, those that the last command did not use are forgotten.
const MOST_DIGESTS: usize = 1 << 19;
const SECOND: i64 = 1_000_000_000;

/// Enough of a file's metadata to tell that nothing has touched it. Times are in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
}

fn nanoseconds(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(rest)
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64)
}

pub fn accessed(metadata: &Metadata) -> i64 {
    nanoseconds(metadata.atime(), metadata.atime_nsec())
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether both are of the same file, with nothing written in between. Linking it or setting its access time
    /// does not count.
    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }

    /// Whether any edit from now on is sure to give another stamp. File times tick coarsely.
    pub fn is_settled(&self) -> bool {
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
        now() - self.changed > tick
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Known {
    stamp: Stamp,
    digest: Digest,
    is_pointer: bool,
    #[serde(skip)]
    is_used: bool,
}

/// A device and an inode, or the start of a git object's id.
type Key = (u64, u64);

#[derive(Default)]
struct Table {
    known: FxHashMap<Key, Known>,
    /// The bytes hashed since the table was loaded or saved.
    unsaved: u64,
    expects_reuse: bool,
}

#[derive(Default)]
pub struct Digests {
    /// The file that the digests are loaded from. `None` if that file could have come with a commit.
    file: Option<PathBuf>,
    table: OnceLock<Mutex<Table>>,
}

fn key(metadata: &Metadata) -> Key {
    (metadata.dev(), metadata.ino())
}

impl Digests {
    pub(super) fn new(file: Option<PathBuf>) -> Self {
        Self { file, table: OnceLock::new() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        let load = || {
            let bytes = fs::read(self.file.as_ref()?).ok()?;
            let (checksum, body) = bytes.split_at_checked(size_of::<Digest>())?;
            (Digest::of(body).as_ref() == checksum).then(|| postcard::from_bytes(body).ok())?
        };
        let table = self
            .table
            .get_or_init(|| Mutex::new(Table { known: load().unwrap_or_default(), ..Table::default() }));
        table.lock().expect("no thread panics under this lock")
    }

    fn recall(&self, key: Key, stamp: Stamp) -> Option<Known> {
        let mut table = self.table();
        let known = table.known.get_mut(&key).filter(|known| known.stamp == stamp)?;
        known.is_used = true;
        Some(*known)
    }

    fn remember(&self, key: Key, known: Known) {
        let mut table = self.table();
        table.unsaved += known.stamp.size + OPENING_COST;
        table.known.insert(key, known);
    }

    /// The summary of a file, hashed only if no digest is remembered for its stamp. Links are followed.
    pub fn of_file(&self, file: &Path) -> io::Result<Summary> {
        let metadata = file.metadata()?;
        let stamp = Stamp::of(&metadata);
        let known = match self.recall(key(&metadata), stamp) {
            Some(known) => known,
            None => {
                if stamp.size > WORTH_SAVING && !stamp.is_settled() {
                    std::thread::sleep(Duration::from_millis(25));
                }
                let (is_settled, mut opened, mut start) = (stamp.is_settled(), File::open(file)?, Vec::new());
                (&mut opened).take(POINTER_BYTES + 1).read_to_end(&mut start)?;
                let digest = Digest::of_reader(start.chain(&opened))?;
                let known = Known { stamp, digest, is_pointer: is_pointer(&start), is_used: true };
                if is_settled && Stamp::of(&opened.metadata()?) == stamp {
                    self.remember(key(&metadata), known);
                }
                known
            }
        };
        let executable = metadata.mode() & 0o100 != 0;
        Ok(Summary { digest: known.digest, executable, is_stand_in: known.is_pointer })
    }

    /// The digest of a git object, which never changes.
    pub(super) fn of_object<E>(
        &self,
        id: &[u8],
        size: u64,
        hash: impl FnOnce() -> Result<Digest, E>,
    ) -> Result<Digest, E> {
        let (id, stamp) = (Digest::of(id).as_u128(), Stamp { size, ..Stamp::default() });
        let key = (id as u64, (id >> 64) as u64);
        match self.recall(key, stamp) {
            Some(known) => Ok(known.digest),
            None => hash().inspect(|&digest| {
                self.remember(key, Known { stamp, digest, is_pointer: false, is_used: true })
            }),
        }
    }

    /// Runs `touch`, which moves a file's change time but leaves its content alone, and keeps the file's digest.
    pub fn across(&self, file: &Path, touch: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let before = file.metadata()?;
        let known = self.recall(key(&before), Stamp::of(&before));
        touch()?;
        let stamp = Stamp::of(&file.metadata()?);
        if let Some(known) = known.filter(|known| known.stamp.has_content_of(&stamp)) {
            self.remember(key(&before), Known { stamp, ..known });
        }
        Ok(())
    }

    /// Lowers the bar for saving, in a process of which the next one will hash the same files, as each job's supervisor does.
    pub fn expect_reuse(&self) {
        self.table().expects_reuse = true;
    }

    /// Whether enough has been hashed since the digests were last saved.
    pub fn are_worth_saving(&self) -> bool {
        let is_enough = |table: MutexGuard<Table>| {
            let saving_cost = (table.known.len() * size_of::<Known>()) as u64 + OPENING_COST;
            table.unsaved >= if table.expects_reuse { saving_cost } else { WORTH_SAVING }
        };
        self.file.is_some() && self.table.get().is_some() && is_enough(self.table())
    }

    /// The bytes to save, if that is worth it.
    pub fn take_unsaved(&self) -> Option<Vec<u8>> {
        let mut table = self.are_worth_saving().then(|| self.table())?;
        table.unsaved = 0;
        if table.known.len() > MOST_DIGESTS {
            table.known.retain(|_, known| known.is_used);
        }
        let body = postcard::to_stdvec(&table.known).ok()?;
        Some([Digest::of(&body).as_ref(), &body].concat())
    }
}
