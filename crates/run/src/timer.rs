//! Times the command of a job that has no outputs.
//!
//! A small process of its own starts the command and waits for it. The supervisor cannot do that itself, since Linux
//! counts a parent's memory towards the peak of the program that it starts.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fs, io};

use ixbuild_core::error::{Context, Result};
use ixbuild_store::Usage;
use ixbuild_trace::PRELOAD;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::supervisor::reap_until;

/// The hidden subcommand.
pub const TIME: &str = "time-job";
const THIS_PROGRAM: &str = "/proc/self/exe";
/// In an attempt's folder. If it is there when the job starts, the job is timed, and its [`Usage`] is written into it.
const USAGE: &str = "usage.json";
/// Carries the job's `LD_PRELOAD` past the timer, which would otherwise be observed as a part of the job.
const HELD_PRELOAD: &str = "IXBUILD_HELD_PRELOAD";

/// Asks for the attempt in this folder to be timed.
pub(crate) fn order(folder: &Path) -> Result<()> {
    // The usage is written over these spaces, which needs no room on a full disk.
    fs::write(folder.join(USAGE), [b' '; 256]).context(|| format!("cannot write in {}", folder.display()))
}

pub(crate) fn is_ordered(folder: &Path) -> bool {
    folder.join(USAGE).exists()
}

pub(crate) fn usage(folder: &Path) -> Option<Usage> {
    serde_json::from_slice(&fs::read(folder.join(USAGE)).ok()?).ok()
}

/// A command that runs `program`, through the timer if the attempt in `folder` is to be timed.
pub(crate) fn command(program: &OsStr, folder: Option<&Path>) -> Command {
    let Some(folder) = folder.filter(|folder| is_ordered(folder)) else { return Command::new(program) };
    let mut timer = Command::new(THIS_PROGRAM);
    timer.arg(TIME).arg(folder).arg(program);
    timer
}

/// Sets the libraries that are preloaded into the program of a [`command`].
pub(crate) fn preload(command: &mut Command, libraries: Option<OsString>) {
    let variable = if command.get_program() == THIS_PROGRAM { HELD_PRELOAD } else { PRELOAD };
    command.env_remove(PRELOAD).envs(libraries.map(|libraries| (variable, libraries)));
}

/// The arguments are the attempt's folder, and then the command. Gives the command's exit code.
pub fn time(mut arguments: impl Iterator<Item = OsString>) -> io::Result<i32> {
    let (folder, program) = arguments.next().zip(arguments.next()).ok_or(io::ErrorKind::InvalidInput)?;
    // The job gets these signals too, and decides for itself when to end.
    let _signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove(HELD_PRELOAD);
    command.envs(std::env::var_os(HELD_PRELOAD).map(|libraries| (PRELOAD, libraries)));
    // Naming a group makes `spawn` fork. Otherwise the child would start out in this process's memory, and count all of it.
    command.gid(nix::unistd::getegid().as_raw());

    let started = Instant::now();
    let code = reap_until(Pid::from_raw(command.spawn()?.id() as i32));
    let wall_seconds = started.elapsed().as_secs_f64();

    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu_seconds = (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6;
    let usage = Usage { wall_seconds, cpu_seconds, peak_bytes: used.max_rss() as u64 * 1024 };
    serde_json::to_writer(fs::File::options().write(true).open(Path::new(&folder).join(USAGE))?, &usage)?;
    Ok(code)
}
