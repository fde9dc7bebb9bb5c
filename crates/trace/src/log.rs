//! The memory that a job's processes log to. `library/observer.h` declares the same layout.
//!
//! The log is a System V segment: a process attaches to it by number, with no file that could be missing or fill a
//! disk, and the kernel frees it when the last process has gone.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use nix::libc;

/// Room for the library's tables, which come before the records.
const TABLE_BYTES: usize = 17 << 20;
/// Room for about a million paths. Only the pages that are used take memory.
const RECORD_BYTES: usize = 128 << 20;
/// The bytes that are paged in ahead of the job: enough for a few thousand paths.
const READY_TABLE_BYTES: usize = 80 << 10;
const READY_RECORD_BYTES: usize = 384 << 10;

/// What a process did with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    Read = 1,
    /// Opened for writing, made, renamed or removed.
    Written,
    /// Looked up and found.
    Seen,
    /// Looked up and not found.
    Missing,
    /// Looked up by the loader, with a result that is not known.
    Searched,
    Listed,
    /// Listed with all folders below it.
    Walked,
    Run,
    Loaded,
    /// Sought by Python, as a module of this name in this folder.
    ModuleFound,
    ModuleMissing,
    /// Named in the arguments of a program that was not followed.
    Named,
    /// Run as a program whose own accesses are not logged.
    Unfollowed,
    /// Run under seccomp, and so without the privileges that it would have gained.
    Unprivileged,
    /// The next three name no path. In the place of an inode they have the id of the process's parent, or the inode of the
    /// pipe that is its standard input or output.
    Parent,
    PipeIn,
    PipeOut,
}

/// Stands for the process of an access where processes are not told apart, as under seccomp.
pub const UNKNOWN_PROCESS: u32 = 0;

/// The sort of program that made an access.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(u8)]
pub enum Reader {
    Other,
    /// A shell, unless Python started it.
    Shell,
    Python,
}

/// Tells one version of a file from another. The time is in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Version {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
}

impl From<&std::fs::Metadata> for Version {
    fn from(file: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let modified = file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec());
        Self { inode: file.ino(), size: file.size(), modified }
    }
}

/// The first access of its kind to one path.
#[derive(Debug, Clone, PartialEq)]
pub struct Access {
    pub kind: Kind,
    pub reader: Reader,
    pub process: u32,
    /// The path, made absolute but otherwise as the process spelled it.
    pub path: PathBuf,
    /// The file's version at that moment, if the process asked for its content or its status.
    pub version: Option<Version>,
}

#[repr(C)]
pub struct Config {
    pub marker: [u8; 24],
    pub token: u64,
    pub socket: u64,
    pub segment: i32,
    pub user: u32,
    pub root_device: u64,
    pub root_inode: u64,
    pub has_seccomp: bool,
    pub follows_srun: bool,
    pub by_process: bool,
    pub library: [u8; 1024],
    pub launcher: [u8; 1024],
    pub padding: [u8; 5],
}

#[repr(C)]
struct Header {
    token: u64,
    capacity: u64,
    length: AtomicU64,
    records_offset: u64,
}

#[repr(C)]
struct Record {
    length: u32,
    kind: AtomicU8,
    reader: u8,
    process: u32,
    version: Version,
}

pub struct Log {
    pub segment: i32,
    header: *mut Header,
}

// SAFETY: the memory is shared by design. Room is reserved atomically, and a record is only read once it is whole.
unsafe impl Send for Log {}
// SAFETY: as above.
unsafe impl Sync for Log {}

impl Log {
    pub fn new(token: u64) -> io::Result<Self> {
        let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
        // SAFETY: the segment is new, so it is zeroed and ours alone, and it is larger than the header.
        unsafe {
            let segment = libc::shmget(libc::IPC_PRIVATE, TABLE_BYTES + RECORD_BYTES, flags);
            if segment < 0 {
                return Err(io::Error::last_os_error());
            }
            let header = libc::shmat(segment, std::ptr::null(), 0).cast::<Header>();
            let failure = (header.addr() == usize::MAX).then(io::Error::last_os_error);
            // Linux lets processes attach to a removed segment for as long as any is attached.
            libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
            failure.map_or(Ok(()), Err)?;
            let (capacity, records_offset) = (RECORD_BYTES as u64, TABLE_BYTES as u64);
            header.write(Header { token, capacity, length: AtomicU64::new(0), records_offset });
            // Making a page takes longer than filling it, so the first are made here and not in the job's time.
            for (start, length) in [(0, READY_TABLE_BYTES), (TABLE_BYTES, READY_RECORD_BYTES)] {
                libc::madvise(header.byte_add(start).cast(), length, libc::MADV_POPULATE_WRITE);
            }
            Ok(Self { segment, header })
        }
    }

    fn length(&self) -> &AtomicU64 {
        // SAFETY: the header stays attached for as long as `self` lives.
        unsafe { &(*self.header).length }
    }

    fn record_at(&self, offset: usize) -> *mut Record {
        self.header.wrapping_byte_add(TABLE_BYTES + offset).cast()
    }

    /// Whether accesses were left out for lack of room.
    pub fn has_overflowed(&self) -> bool {
        self.length().load(Ordering::Relaxed) > RECORD_BYTES as u64
    }

    pub fn append(&self, kind: Kind, path: &Path, version: Option<Version>) {
        let path = path.as_os_str().as_bytes();
        let length = (size_of::<Record>() + path.len() + 1).next_multiple_of(8);
        let offset = self.length().fetch_add(length as u64, Ordering::Relaxed) as usize;
        if offset.saturating_add(length) <= RECORD_BYTES {
            let record = self.record_at(offset);
            // SAFETY: these bytes lie within the segment, and were reserved for this record alone.
            unsafe {
                (*record).length = length as u32;
                (*record).version = version.unwrap_or_default();
                record.add(1).cast::<u8>().copy_from_nonoverlapping(path.as_ptr(), path.len());
                (*record).kind.store(kind as u8, Ordering::Release);
            }
        }
    }

    /// All that has been logged, in order.
    pub fn accesses(&self) -> Vec<Access> {
        let end = (self.length().load(Ordering::Relaxed) as usize).min(RECORD_BYTES);
        let (mut accesses, mut offset) = (Vec::new(), 0);
        while offset + size_of::<Record>() < end {
            // SAFETY: the record lies within the segment, at a multiple of 8, and any bytes are a valid record.
            let record = unsafe { &*self.record_at(offset) };
            let length = record.length as usize;
            // A process that is killed may leave the room that it reserved empty.
            if length <= size_of::<Record>() || !length.is_multiple_of(8) || offset + length > end {
                offset += 8;
                continue;
            }
            let kind = Kind::from_repr(record.kind.load(Ordering::Acquire));
            if let Some((kind, reader)) = kind.zip(Reader::from_repr(record.reader)) {
                // SAFETY: the record is whole, and ends within the segment.
                let text = unsafe {
                    let start = self.record_at(offset).add(1).cast::<u8>();
                    std::slice::from_raw_parts(start, length - size_of::<Record>())
                };
                let path = OsStr::from_bytes(text.split(|&byte| byte == 0).next().unwrap_or_default()).into();
                let version = Some(record.version).filter(|version| version.inode != 0);
                accesses.push(Access { kind, reader, process: record.process, path, version });
            }
            offset += length;
        }
        accesses
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the segment any more.
        unsafe { libc::shmdt(self.header.cast()) };
    }
}
