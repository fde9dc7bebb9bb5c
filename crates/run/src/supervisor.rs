//! The process between ixbuild and one local job.
//!
//! It adopts every process that the job leaves, daemons too, and ends them all when the job ends, times out,
//! stalls or is cancelled. It masks the log as it is written, observes what the job reads, runs `cleanup`, and writes
//! down how the job ended.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, PipeWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use ixbuild_core::job::BASH_OPTIONS;
use ixbuild_core::tree::checkout::Contents;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::executor::{
    CONTENTS, DIGEST_FILE, ExitReport, FINDINGS, KEPT, LOG, Launch, ORDERS, STATUS, STATUS_DRAFT,
};
use crate::outputs::Files;
use crate::secrets::mask::Masker;
use crate::stall::Progress;
use crate::{devices, outputs, serve, timer};
use ixbuild_observe::Observer;

/// How long stragglers such as `>(tee file)` get to finish by themselves.
const SETTLE: Duration = Duration::from_millis(200);
/// How long processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const CLEANUP_LIMIT: Duration = Duration::from_secs(600);

enum Event {
    Exited(i32),
    Cancelled,
}

/// What a piece of a job's bash is for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Command,
    /// `reset` or `accept`. Like the command, it can be cancelled, and fails the job if it times out or stalls.
    Check,
    /// `cleanup`, or the look at the job's server. It runs to its end or its limit.
    Aftercare,
}

/// Reads a [`Launch`] from standard input, and runs it. The end of that input cancels the job.
pub fn supervise() -> io::Result<()> {
    // In a session of its own, it outlives a signal to ixbuild's group for long enough to clean up.
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let mut order = String::new();
    io::stdin().lock().read_line(&mut order)?;
    let launch: Launch = serde_json::from_str(&order)?;

    let (events, inbox) = channel();
    let (on_signal, on_close) = (events.clone(), events.clone());
    thread::spawn(move || signals.forever().try_for_each(|_| on_signal.send(Event::Cancelled)));
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).map(|_| on_close.send(Event::Cancelled))
    });
    let (mut printed, log) = io::pipe()?;
    let (mut file, masker) = (File::create(launch.folder.join(LOG))?, Masker::new(&launch.masked)?);
    let (pumping, pumped) = channel::<()>();
    thread::spawn(move || {
        // A full disk must cost the log, not block the job.
        _ = masker
            .copy(&mut printed, &mut file, &mut Default::default())
            .or_else(|_| io::copy(&mut printed, &mut io::sink()).map(drop));
        drop(pumping);
    });

    let mut job = Job {
        launch: &launch,
        log,
        events,
        inbox,
        observer: None,
        status: ExitReport { machine: ixbuild_observe::machine::name(), ..ExitReport::default() },
    };
    job.run()?;
    let Job { status, log, .. } = job;
    drop(log);
    // A process that could not be killed may keep the pipe open for ever.
    _ = pumped.recv_timeout(GRACE);
    let draft = launch.folder.join(STATUS_DRAFT);
    File::options().write(true).open(&draft)?.write_all(&serde_json::to_vec(&status)?)?;
    fs::rename(draft, launch.folder.join(STATUS))?;
    // This gives up the lock and tells the run, which need not wait for the kernel to clear up after this process.
    let nothing = File::open("/dev/null")?;
    Ok(nix::unistd::dup2_stdout(&nothing).and_then(|()| nix::unistd::dup2_stderr(&nothing))?)
}

struct Job<'a> {
    launch: &'a Launch,
    log: PipeWriter,
    events: Sender<Event>,
    inbox: Receiver<Event>,
    status: ExitReport,
    /// It watches `reset` and the command alone.
    observer: Option<Arc<Observer>>,
}

impl Job<'_> {
    fn run(&mut self) -> io::Result<()> {
        let launch = self.launch;
        let mut locks = Vec::new();
        while let Some(name) = launch.exclusive.get(locks.len()) {
            match devices::lock(name)? {
                Some(lock) => locks.push(lock),
                None if self.inbox.recv_timeout(SETTLE).is_err() => {}
                None => {
                    self.status.cancelled = true;
                    return Ok(());
                }
            }
        }
        let passing =
            |status: &ExitReport| status.code == 0 && !status.was_stopped() && !status.server_failed;
        self.observer = start_observer(&launch.folder).map(Arc::new);
        if let Some(observer) = self.observer.clone().filter(|_| launch.is_server) {
            serve::answer_requests(observer, &launch.folder)?;
        }
        if let Some(reset) = &launch.reset {
            self.status.code = self.step(reset, launch.timeout, Role::Check)?.0;
            self.status.reset_failed = self.status.code != 0;
        }
        if passing(&self.status) {
            (self.status.code, self.status.seconds) =
                self.step(&launch.command, launch.timeout, Role::Command)?;
        }
        // What `accept` reads is no input of the measurement, and looking for the outputs lists folders.
        if let Some(observer) = self.observer.take() {
            let (contents, has_passed) =
                (Contents::read(&launch.folder.join(CONTENTS)), passing(&self.status));
            _ = observer.write_findings(
                has_passed && !launch.is_server,
                contents.as_ref(),
                &launch.folder.join(FINDINGS),
            );
        }
        if let Some(handover) = launch.handover.as_ref().filter(|_| !self.status.was_stopped()) {
            self.status.server_failed =
                self.step(handover, Some(serve::HANDOVER_LIMIT), Role::Aftercare)?.0 != 0;
        }
        if let Some(accept) = launch.accept.as_ref().filter(|_| passing(&self.status)) {
            self.status.code = self.step(accept, launch.timeout, Role::Check)?.0;
            self.status.refused = self.status.code != 0;
        }
        let outputs = launch.outputs.gather(&launch.workspace).ok();
        if self.status.refused && outputs.is_none() {
            // That an output is missing says more than that `accept` missed it.
            (self.status.code, self.status.refused) = (0, false);
        }
        let outputs = outputs.filter(|_| passing(&self.status));
        let is_result = outputs.is_some();
        let files = outputs.unwrap_or_else(|| {
            let (kept, left_out) = launch.outputs.salvage(&launch.workspace, self.status.has_finished());
            kept.into_iter().chain(left_out).collect()
        });
        // A copy is safe from a `cleanup` that writes into the file, and a link needs no room.
        let is_kept = self.set_aside(&files, is_result && launch.cleanup.is_some()).is_ok();
        let before = outputs::stamps(&files);
        if let Some(cleanup) = &launch.cleanup {
            let (code, _) = self.step(cleanup, Some(CLEANUP_LIMIT), Role::Aftercare)?;
            self.status.spoiled = is_result && !is_kept && outputs::stamps(&files) != before;
            if code != 0 {
                writeln!(self.log, "ixbuild: `cleanup` failed with exit {code}")?;
            }
        }
        Ok(())
    }

    /// Puts files where neither `cleanup` nor `git clean` reaches them: all of them, or none.
    fn set_aside(&self, files: &Files, tries_copies: bool) -> io::Result<()> {
        let draft = tempfile::tempdir_in(&self.launch.folder)?;
        for (path, file) in files {
            let kept = ixbuild_core::tree::path::on_disk(draft.path(), path);
            fs::create_dir_all(kept.parent().unwrap_or(&kept))?;
            if !(tries_copies && fs::copy(file, &kept).is_ok()) {
                _ = fs::remove_file(&kept);
                fs::hard_link(file, &kept)?;
            }
        }
        let digest = self.launch.workspace.join(DIGEST_FILE);
        if digest.is_file() && !files.contains_key(DIGEST_FILE) {
            fs::hard_link(digest, draft.path().join(DIGEST_FILE))?;
        }
        fs::rename(draft.path(), self.launch.folder.join(KEPT))
    }

    /// Runs some bash, and ends all that it started. Gives its exit code and how long it took.
    fn step(&mut self, code: &str, limit: Option<Duration>, role: Role) -> io::Result<(i32, f64)> {
        let counts = role != Role::Aftercare;
        let Launch { env, passed, folder, workspace, .. } = self.launch;
        let own = [env, passed].into_iter().find_map(|env| env.get(ixbuild_trace::PRELOAD));
        let observed = self.observer.as_ref().and_then(|observer| observer.preload(own.map(String::as_str)));
        let mut command = timer::command("bash".as_ref(), (role == Role::Command).then_some(&**folder));
        command
            .args(BASH_OPTIONS)
            .args(["-c", code])
            .current_dir(workspace)
            .env_clear()
            .envs(passed)
            .envs(env);
        timer::preload(&mut command, observed.or(own.map(Into::into)));
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let started = Instant::now();
        let child = match command
            .stdin(Stdio::null())
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?)
            .spawn()
        {
            Ok(child) => Pid::from_raw(child.id() as i32),
            Err(error) => {
                return writeln!(self.log, "ixbuild: cannot start bash: {error}").map(|()| (127, 0.0));
            }
        };
        let events = self.events.clone();
        thread::spawn(move || events.send(Event::Exited(reap_until(child))));
        let grace = if self.launch.is_server { serve::GRACE } else { GRACE };
        let (mut progress, mut stopping) = (Progress::of(self.launch).filter(|_| counts), false);
        let exit = loop {
            let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(started.elapsed()));
            let wait =
                if stopping { grace } else { left.min(progress.as_ref().map_or(left, Progress::interval)) };
            match self.inbox.recv_timeout(wait) {
                Ok(Event::Exited(code)) => break code,
                Ok(Event::Cancelled) if !counts || stopping => continue,
                Ok(Event::Cancelled) => self.status.cancelled = true,
                Err(_) if stopping => {}
                Err(_) if wait == left => self.status.timed_out |= counts,
                Err(_) if progress.as_mut().is_some_and(Progress::has_stalled) => self.status.stalled = true,
                Err(_) => continue,
            }
            signal_descendants(if stopping { Signal::SIGKILL } else { Signal::SIGTERM });
            stopping = true;
        };
        let seconds = started.elapsed().as_secs_f64();
        end_descendants(grace);
        Ok((exit, seconds))
    }
}

/// Starts to observe the attempt in this folder, if the run has asked for that.
pub(super) fn start_observer(folder: &Path) -> Option<Observer> {
    Some(Observer::start(postcard::from_bytes(&fs::read(folder.join(ORDERS)).ok()?).ok()?, folder))
}

/// Reaps children, adopted ones too, until this one ends.
pub(super) fn reap_until(child: Pid) -> i32 {
    loop {
        match waitpid(None, None) {
            Ok(WaitStatus::Exited(pid, code)) if pid == child => return code,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => return 128 + signal as i32,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return 127,
        }
    }
}

fn end_descendants(grace: Duration) {
    let gone_within = |limit: Duration| {
        let started = Instant::now();
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Err(Errno::ECHILD) => return true,
                Ok(WaitStatus::StillAlive) if started.elapsed() > limit => return false,
                Ok(WaitStatus::StillAlive) => thread::sleep(Duration::from_millis(5)),
                _ => {}
            }
        }
    };
    // Killing is repeated, since a process may fork between the listing and the signal.
    let stages = [(SETTLE, Signal::SIGTERM), (grace, Signal::SIGKILL)]
        .into_iter()
        .chain([(SETTLE, Signal::SIGKILL); 10]);
    stages
        .take_while(|&(patience, _)| !gone_within(patience))
        .for_each(|(_, signal)| signal_descendants(signal));
}

fn signal_descendants(signal: Signal) {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let family = || {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let stat = String::from_utf8_lossy(&fs::read(entry.path().join("stat")).ok()?).into_owned();
            Some((stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?, pid))
        };
        family().into_iter().for_each(|(parent, pid)| children.entry(parent).or_default().push(pid));
    }
    let mut pending = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        _ = kill(Pid::from_raw(pid), signal);
        pending.extend(children.remove(&pid).into_iter().flatten());
    }
}
