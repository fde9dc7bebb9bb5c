//! Logs the accesses of programs that cannot load the library. `library/seccomp.c` puts such a program under a filter
//! and sends its descriptor here. The kernel then holds each filtered call until it has been logged.

use std::ffi::OsStr;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use nix::libc::{self, seccomp_notif, seccomp_notif_resp};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, geteuid};
use rustc_hash::FxHashSet;

use crate::log::{Kind, Log, Version};

/// The first Linux that can let a filtered call go on, and that reports when a filter's last process has gone.
const OLDEST_KERNEL: [u32; 2] = [5, 8];
const PAGE: usize = 4096;
/// With this flag, Linux 6.6 and later switch straight between the caller and the thread that answers.
const SYNCHRONOUS_WAKE_UP: u64 = 1;

nix::ioctl_readwrite!(receive, b'!', 0, seccomp_notif);
nix::ioctl_readwrite!(respond, b'!', 1, seccomp_notif_resp);
nix::ioctl_write_int_bad!(set_flags, nix::request_code_write!(b'!', 4, size_of::<u64>()));

/// What a filtered call asks for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Request {
    Open { flags: i32 },
    Run,
    LookUp,
}

struct Listener {
    log: Arc<Log>,
    /// What has been logged already. A path that was missing has no request.
    logged: Mutex<FxHashSet<(Option<Request>, PathBuf)>>,
}

/// Serves the filters that are sent to the socket of this number, for as long as this process lives.
pub fn listen(socket: u64, log: Arc<Log>) -> io::Result<()> {
    let release = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    if *version < *OLDEST_KERNEL.as_slice() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("ixbuild-{socket:x}"))?)?;
    let listener = Arc::new(Listener { log, logged: Mutex::default() });
    thread::Builder::new().spawn(move || {
        for connection in socket.incoming().flatten() {
            let listener = listener.clone();
            thread::spawn(move || receive_filter(&connection).map(|filter| listener.serve(&filter)));
        }
    })?;
    Ok(())
}

fn receive_filter(connection: &UnixStream) -> Option<OwnedFd> {
    // Any user can connect to a socket that has no path.
    getsockopt(connection, sockopt::PeerCredentials).ok().filter(|peer| peer.uid() == geteuid().as_raw())?;
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let (mut text, flags) = ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(connection.as_raw_fd(), &mut text, Some(&mut control), flags).ok()?;
    let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else { return None };
    // SAFETY: the kernel has just made this descriptor for us.
    descriptors.first().map(|&descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

impl Listener {
    fn serve(&self, filter: &OwnedFd) {
        // SAFETY: each request has the type of argument that the kernel documents for it.
        _ = unsafe { set_flags(filter.as_raw_fd(), SYNCHRONOUS_WAKE_UP as _) };
        loop {
            let mut waiting = [PollFd::new(filter.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, PollTimeout::NONE).is_err() {
                continue;
            }
            if waiting[0].revents().is_none_or(|events| !events.contains(PollFlags::POLLIN)) {
                return;
            }
            // SAFETY: the struct holds only numbers, and the kernel wants it zeroed.
            let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: as for `set_flags`.
            if unsafe { receive(filter.as_raw_fd(), &mut call) }.is_ok() {
                if self.note(&call).is_none() {
                    let program = fs::read_link(format!("/proc/{}/exe", call.pid));
                    self.log.append(Kind::Unfollowed, &program.unwrap_or("/a static program".into()), None);
                }
                let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
                // SAFETY: as for `set_flags`. It fails if the caller has been killed.
                _ = unsafe { respond(filter.as_raw_fd(), &mut answer) };
            }
        }
    }

    /// Logs one system call. `None` if the caller's memory or folder cannot be read.
    fn note(&self, call: &seccomp_notif) -> Option<()> {
        let (process, [first, second, third, ..]) = (Pid::from_raw(call.pid as i32), call.data.args);
        let (request, folder, address) = match i64::from(call.data.nr) {
            libc::SYS_openat => (Request::Open { flags: third as i32 }, first as i32, second),
            libc::SYS_openat2 => {
                let flags = i32::from_ne_bytes(read_memory(process, third as usize, 4)?.try_into().ok()?);
                (Request::Open { flags }, first as i32, second)
            }
            libc::SYS_execve => (Request::Run, libc::AT_FDCWD, first),
            libc::SYS_execveat => (Request::Run, first as i32, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => (Request::Open { flags: second as i32 }, libc::AT_FDCWD, first),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_stat | libc::SYS_access => (Request::LookUp, libc::AT_FDCWD, first),
            _ => (Request::LookUp, first as i32, second),
        };
        let text = if address == 0 { Vec::new() } else { read_text(process, address as usize)? };
        let named = Path::new(OsStr::from_bytes(&text));
        let path = match folder {
            _ if text.is_empty() || named.starts_with("/proc") || named.starts_with("/sys") => {
                return Some(());
            }
            _ if named.is_absolute() => named.to_owned(),
            libc::AT_FDCWD => fs::read_link(format!("/proc/{process}/cwd")).ok()?.join(named),
            _ => fs::read_link(format!("/proc/{process}/fd/{folder}")).ok()?.join(named),
        };
        // Below another root, paths mean other files.
        let identity = |root: &str| fs::metadata(root).ok().map(|root| Version::from(&root));
        if request == Request::Run && identity(&format!("/proc/{process}/root")) != identity("/") {
            return None;
        }
        self.log_once(request, path);
        Some(())
    }

    fn log_once(&self, request: Request, path: PathBuf) {
        let logged = || self.logged.lock().expect("no thread panics under this lock");
        let key = (Some(request), path);
        if logged().contains(&key) {
            return;
        }
        let (path, found) = (&key.1, fs::metadata(&key.1).ok());
        let note = |kind| self.log.append(kind, path, found.as_ref().map(Version::from));
        match (request, &found) {
            (Request::Open { flags }, None) if flags & libc::O_CREAT != 0 => note(Kind::Written),
            // The same request may find it later.
            (_, None) if logged().insert((None, path.clone())) => return note(Kind::Missing),
            (_, None) => return,
            (Request::Run, Some(found)) if found.mode() & libc::S_ISUID != 0 && !geteuid().is_root() => {
                note(Kind::Unprivileged)
            }
            (Request::Run, _) => note(Kind::Run),
            (Request::LookUp, _) => note(Kind::Seen),
            (Request::Open { flags }, _) if flags & libc::O_PATH != 0 => note(Kind::Seen),
            (Request::Open { .. }, Some(found)) if found.is_dir() => note(Kind::Listed),
            (Request::Open { flags }, _) => {
                if flags & libc::O_ACCMODE != libc::O_RDONLY {
                    note(Kind::Written);
                }
                if flags & libc::O_ACCMODE != libc::O_WRONLY && flags & libc::O_TRUNC == 0 {
                    note(Kind::Read);
                }
            }
        }
        logged().insert(key);
    }
}

fn read_memory(process: Pid, base: usize, len: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len];
    process_vm_readv(process, &mut [IoSliceMut::new(&mut bytes)], &[RemoteIoVec { base, len }]).ok()?;
    Some(bytes)
}

/// Reads up to a null, a page at a time, since the next page may not be mapped.
fn read_text(process: Pid, address: usize) -> Option<Vec<u8>> {
    let mut text = read_memory(process, address, PAGE - address % PAGE)?;
    if !text.contains(&0) {
        text.extend(read_memory(process, address + text.len(), PAGE)?);
    }
    text.truncate(text.iter().position(|&byte| byte == 0)?);
    Some(text)
}
