//! Tells whether a local job still makes progress: whether its log or the files in its folder change.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::dir::Dir;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{Mode, fstatat};

use crate::executor::{LOG, Launch};

/// How often a job is looked at within one `stall`.
const LOOKS: u32 = 10;

pub struct Progress<'a> {
    launch: &'a Launch,
    limit: Duration,
    log_length: u64,
    /// A sum over the job's files, as of the last look at which its log was silent.
    files: Option<u64>,
    since: Instant,
}

impl<'a> Progress<'a> {
    /// `None` if the job has no `stall`.
    pub fn of(launch: &'a Launch) -> Option<Self> {
        Some(Self { launch, limit: launch.stall?, log_length: 0, files: None, since: Instant::now() })
    }

    pub fn interval(&self) -> Duration {
        self.limit / LOOKS
    }

    /// The files are read only while the log is silent, so that a talkative job is not disturbed.
    pub fn has_stalled(&mut self) -> bool {
        let log_length = self.launch.folder.join(LOG).metadata().map_or(0, |log| log.len());
        let files = (log_length == self.log_length).then(|| sum_below(AT_FDCWD, &self.launch.workspace));
        // A server that has answered may be idle.
        if files.is_none() || files != self.files || self.launch.folder.join(crate::serve::READY).exists() {
            (self.log_length, self.files, self.since) = (log_length, files, Instant::now());
        }
        self.since.elapsed() >= self.limit
    }
}

/// A number that changes when a file below a folder is made or written to. Listing a folder normally sets its access
/// time, which observation would take for the job's doing, so this opens each folder with `O_NOATIME`.
fn sum_below(parent: BorrowedFd, name: &Path) -> u64 {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
    let open = |flags| Dir::openat(parent, name, flags, Mode::empty());
    // Only its owner may open a folder that way, and a container may have made this one.
    let Ok(mut folder) = open(flags | OFlag::O_NOATIME).or_else(|_| open(flags)) else { return 0 };
    let names = Vec::from_iter(folder.iter().flatten().map(|entry| entry.file_name().to_owned()));
    let mut sum = 0_u64;
    for name in names.iter().filter(|name| !matches!(name.to_bytes(), b"." | b"..")) {
        let Ok(found) = fstatat(&folder, name.as_c_str(), AtFlags::AT_SYMLINK_NOFOLLOW) else { continue };
        let below = match found.st_mode & nix::libc::S_IFMT {
            nix::libc::S_IFDIR => sum_below(folder.as_fd(), Path::new(OsStr::from_bytes(name.to_bytes()))),
            _ => 0,
        };
        sum = [found.st_size as u64, found.st_mtime as u64, found.st_mtime_nsec as u64, below]
            .into_iter()
            .fold(sum, u64::wrapping_add);
    }
    sum
}
