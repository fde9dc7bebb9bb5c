//! Observes a job on a Slurm node, where no supervisor runs. The batch script starts the job's command through this.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::Step;
use ixbuild_core::tree::checkout::Contents;
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::executor::{CONTENTS, FINDINGS};
use crate::supervisor::{reap_until, start_observer};
use crate::timer;

/// The hidden subcommand. With no arguments it only shows that this program runs on the node.
pub const OBSERVE: &str = "observe-job";
/// In an attempt's folder: a link to the copy of this program.
pub const PROGRAM: &str = "ixbuild";
/// The age after which no queued job can still need the copy of another ixbuild build.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 86_400);

/// Puts this program into an attempt's folder, since the nodes may not see it where it is installed. `shared` keeps one
/// copy for all attempts.
pub fn install(shared: &Path, attempt: &Path) -> io::Result<()> {
    let program = Path::new("/proc/self/exe");
    let found = program.metadata()?;
    let build = Digest::of(format!("{} {} {}", found.ino(), found.len(), found.ctime())).short(16);
    let copy = shared.join(format!("{PROGRAM}-{build}"));
    if !copy.exists() {
        let is_outdated = |entry: &fs::DirEntry| {
            let age = entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
            entry.file_name().to_string_lossy().starts_with(&format!("{PROGRAM}-"))
                && age > Some(LONGEST_WAIT)
        };
        for entry in fs::read_dir(shared)?.flatten().filter(is_outdated) {
            _ = fs::remove_file(entry.path());
        }
        let draft = attempt.join(PROGRAM);
        let copied = fs::copy(program, &draft).and_then(|_| fs::rename(&draft, &copy));
        copied.inspect_err(|_| _ = fs::remove_file(&draft))?;
    }
    fs::hard_link(&copy, attempt.join(PROGRAM))
        .or_else(|_| std::os::unix::fs::symlink(copy, attempt.join(PROGRAM)))
}

/// The arguments are the attempt's folder, and then the command. Gives the command's exit code.
pub fn observe(mut arguments: impl Iterator<Item = OsString>) -> io::Result<i32> {
    let Some((folder, program)) = arguments.next().map(PathBuf::from).zip(arguments.next()) else {
        return Ok(0);
    };
    // The job gets these signals too. This process must outlive it, since it traces the job's static programs.
    let _signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let observer = start_observer(&folder).map(Arc::new);
    let is_server = observer.as_ref().is_some_and(|observer| observer.step() == Step::Serve);
    if let Some(observer) = observer.clone().filter(|_| is_server) {
        crate::serve::answer_requests(observer, &folder)?;
    }
    let preload = std::env::var(ixbuild_trace::PRELOAD).ok();
    let observed = observer.as_ref().and_then(|observer| observer.preload(preload.as_deref()));
    let mut command = timer::command(&program, Some(&folder));
    timer::preload(command.args(arguments), observed.or(preload.map(Into::into)));
    let child = command.spawn()?;
    let code = reap_until(Pid::from_raw(child.id() as i32));
    if let Some(observer) = observer {
        let contents = Contents::read(&folder.join(CONTENTS));
        _ = observer.write_findings(code == 0 && !is_server, contents.as_ref(), &folder.join(FINDINGS));
    }
    Ok(code)
}
