//! Logs the files that a command and all of its descendants use, without root and at almost no cost to them.
//!
//! A library, whose source is in `library/`, is preloaded into each process. It logs paths to [shared memory](log), and
//! hides itself from the process's variables. A program that cannot load it is followed through [seccomp], and one that
//! cannot be followed at all is logged as such.

mod log;
mod seccomp;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempPath;

pub use self::log::{Access, Kind, Reader, UNKNOWN_PROCESS, Version};
use self::log::{Config, Log};

/// The preloaded library. Empty where the processor or the C library is not supported.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/observer.so"));
const MARKER: &[u8; 24] = b"ixbuild observer config\0";
pub const PRELOAD: &str = "LD_PRELOAD";

pub struct Tracer {
    log: Arc<Log>,
    library: TempPath,
}

impl Tracer {
    /// Puts the library in `folder` or, if it could not be loaded from there, in a temporary one. `is_in_allocation`
    /// says that the command runs in a Slurm allocation whose nodes all see `folder`. With `by_process`, each process's
    /// reads and writes are logged apart, which takes longer.
    pub fn start(folder: &Path, is_in_allocation: bool, by_process: bool) -> io::Result<Self> {
        let at = LIBRARY.windows(MARKER.len()).position(|bytes| bytes == MARKER);
        let at = at.ok_or_else(|| io::Error::other("it needs glibc, on x86-64 or 64-bit Arm"))?;
        let (token, socket) = (fastrand::u64(..), fastrand::u64(..));
        let log = Arc::new(Log::new(token)?);
        let folders = [folder, Path::new("/tmp"), Path::new("/dev/shm")];
        let chosen = folders.into_iter().find(|folder| can_preload_from(folder));
        let chosen = chosen.ok_or_else(|| io::Error::other("no folder allows libraries to be loaded"))?;
        let mut file = tempfile::Builder::new().prefix("ixbuild-").suffix(".so").tempfile_in(chosen)?;
        let root = Path::new("/").metadata()?;
        let config = Config {
            marker: *MARKER,
            token,
            socket,
            segment: log.segment,
            user: nix::unistd::geteuid().as_raw(),
            root_device: root.dev(),
            root_inode: root.ino(),
            has_seccomp: seccomp::listen(socket, log.clone()).is_ok(),
            follows_srun: is_in_allocation && chosen == folder,
            by_process,
            library: fixed(file.path())?,
            launcher: fixed(&std::env::current_exe()?)?,
            padding: Default::default(),
        };
        // SAFETY: `Config` holds only numbers and has no gaps.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const config).cast::<u8>(), size_of::<Config>()) };
        file.write_all(&[&LIBRARY[..at], bytes, &LIBRARY[at + bytes.len()..]].concat())?;
        Ok(Self { log, library: file.into_temp_path() })
    }

    /// The value of [`PRELOAD`] under which a command is traced, given the value that it would have had.
    pub fn preload(&self, original: Option<&str>) -> OsString {
        let mut value = OsString::from(original.map(|original| format!("{original}:")).unwrap_or_default());
        value.push(&self.library);
        value
    }

    /// All accesses so far, in the order in which each was first made.
    pub fn accesses(&self) -> io::Result<Vec<Access>> {
        if self.log.has_overflowed() {
            return Err(io::Error::other("it used more than a million paths"));
        }
        let mut accesses = self.log.accesses();
        accesses.retain(|access| access.path.is_absolute() && access.path != PathBuf::from(&self.library));
        if accesses.is_empty() {
            return Err(io::Error::other("bash did not load ixbuild's library"));
        }
        Ok(accesses)
    }
}

/// The loader splits [`PRELOAD`] at spaces and colons, and expands `$`.
fn can_preload_from(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte))
        && statvfs(folder)
            .is_ok_and(|found| !found.flags().intersects(FsFlags::ST_NOEXEC | FsFlags::ST_RDONLY))
}

fn fixed(path: &Path) -> io::Result<[u8; 1024]> {
    let (mut field, bytes) = ([0; 1024], path.as_os_str().as_encoded_bytes());
    let room = field[..1023].get_mut(..bytes.len()).ok_or(io::ErrorKind::InvalidFilename)?;
    room.copy_from_slice(bytes);
    Ok(field)
}
