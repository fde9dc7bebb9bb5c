//! What is opened in some folders while a job runs, by inotify, and which programs its processes run.
//!
//! The kernel queues the events and they are read in batches, so the job never waits for them. They do not say
//! which process caused them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

const SHORTEST_PAUSE: Duration = Duration::from_millis(8);
/// The kernel's queue holds 16,384 events, which a job hardly causes in this time.
const LONGEST_PAUSE: Duration = Duration::from_millis(40);
/// Processes are looked at often while the job is young, and then about this often.
const LONGEST_SAMPLING_PAUSE: Duration = Duration::from_secs(1);

/// What first happened to a path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum First {
    Read,
    Listed,
    /// It was opened for writing, made, or replaced.
    Written,
}

#[derive(Default)]
pub struct Events {
    pub paths: HashMap<PathBuf, First>,
    /// Some were missed.
    pub are_partial: bool,
    /// The executables of the job's processes, as far as they lived long enough to be seen.
    pub running: HashSet<PathBuf>,
}

pub struct Watcher {
    stop: Sender<()>,
    thread: JoinHandle<Events>,
}

impl Watcher {
    /// Watches these files, and the files directly in these folders.
    pub fn start(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        let mut events = Events { are_partial: inotify.is_none(), ..Events::default() };
        let mut watched = HashMap::new();
        let wanted = Flags::IN_CLOSE | Flags::IN_CREATE | Flags::IN_MOVE;
        for (inotify, path) in inotify.iter().cycle().zip(paths) {
            match inotify.add_watch(&path, wanted) {
                Ok(watch) => _ = watched.insert(watch, path),
                Err(error) => events.are_partial |= error == Errno::ENOSPC,
            }
        }
        let (stop, stopped) = channel();
        let thread = std::thread::spawn(move || {
            let (started, mut sampled) = (Instant::now(), Instant::now());
            let mut firsts = HashMap::<(WatchDescriptor, Option<OsString>), First>::new();
            loop {
                let pause = (started.elapsed() / 2).max(SHORTEST_PAUSE);
                let is_over =
                    stopped.recv_timeout(pause.min(LONGEST_PAUSE)) != Err(RecvTimeoutError::Timeout);
                for event in std::iter::from_fn(|| inotify.as_ref()?.read_events().ok()).flatten() {
                    events.are_partial |= event.mask.contains(Flags::IN_Q_OVERFLOW);
                    let first = match event.mask.intersects(Flags::IN_CLOSE_NOWRITE | Flags::IN_MOVED_FROM) {
                        true if event.mask.contains(Flags::IN_ISDIR) => First::Listed,
                        true => First::Read,
                        false => First::Written,
                    };
                    firsts.entry((event.wd, event.name)).or_insert(first);
                }
                if is_over {
                    break;
                }
                if sampled.elapsed() >= pause.min(LONGEST_SAMPLING_PAUSE) {
                    events.running.extend(running());
                    sampled = Instant::now();
                }
            }
            for ((watch, name), first) in firsts {
                let path =
                    watched.get(&watch).map(|path| name.map_or_else(|| path.clone(), |name| path.join(name)));
                // A folder that the job made is known from its parent.
                path.map(|path| events.paths.entry(path).or_insert(first));
            }
            // Closing it takes the kernel many milliseconds, which is better spent as this process ends.
            std::mem::forget(inotify);
            events
        });
        Self { stop, thread }
    }

    pub fn finish(self) -> Events {
        drop(self.stop);
        self.thread.join().expect("the watcher does not panic")
    }
}

/// The executables of this process's descendants, and the absolute paths that they were started by.
fn running() -> Vec<PathBuf> {
    let (mut programs, mut pending) = (Vec::new(), vec![PathBuf::from("/proc/self")]);
    while let Some(process) = pending.pop() {
        let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        for child in children.split_whitespace().map(|id| PathBuf::from("/proc").join(id)) {
            programs.extend(fs::read_link(child.join("exe")));
            let words = fs::read_to_string(child.join("cmdline")).unwrap_or_default();
            programs
                .extend(words.split('\0').next().filter(|first| first.starts_with('/')).map(PathBuf::from));
            pending.push(child);
        }
    }
    programs
}
