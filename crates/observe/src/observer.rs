//! Finds out what one job reads, from the process that supervises it.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ixbuild_core::error::Result;
use ixbuild_core::job::{Env, Step};
use ixbuild_core::manifest::{ManifestEntry, Section};
use ixbuild_core::text::some_of;
use ixbuild_core::tree::Tree;
use ixbuild_core::tree::checkout::Contents;
use ixbuild_core::tree::digests;
use ixbuild_trace::{Access, Kind, Tracer};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::derivations::{self, Derivation};
use crate::inside::Inside;
use crate::usage::{Folders, Usages};
use crate::writes::Writes;
use crate::{Host, Mode, outside};

const LONGEST_TICK_MS: usize = 20;

/// How much of a file the fingerprint holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Foreseen {
    /// Only that the file exists.
    Present,
    /// The code that a shell, or Python, would run. Any other program may depend on the rest of the file.
    AsScript,
    AsModule,
    Whole,
}

/// What the run tells the supervisor about the job to observe.
#[derive(Serialize, Deserialize)]
pub struct WatchSpec {
    pub mode: Mode,
    pub step: Step,
    /// The real work tree's workspace, and the job's folder.
    pub workspace: PathBuf,
    pub folder: PathBuf,
    /// Whether to trace the job's processes. If not, only `outside_inputs` count.
    pub is_traced: bool,
    pub watches_workspace: bool,
    /// The job is a build whose cache is kept, so its [derivations](Findings::derivations) are wanted.
    pub is_kept: bool,
    /// Reading a file in the job's folder shows in its access time.
    pub has_access_times: bool,
    /// The job is `local`, so its outside paths are those of any machine that asks about it.
    pub is_local: bool,
    pub is_in_allocation: bool,
    /// The name of the machine on which `ixbuild run` was started.
    pub submitter: String,
    /// When that was, in nanoseconds since 1970.
    pub run_started: i64,
    /// The last commit of the job's history, and whether the job measures that commit and not the work tree.
    pub tip: Option<String>,
    pub is_of_commit: bool,
    pub ignore: Vec<String>,
    pub outputs: Vec<String>,
    /// The absolute globs of `inputs`, and the absolute paths among the job's variables.
    pub outside_inputs: Vec<String>,
    pub named: Vec<String>,
    /// Globs of the files that count only where analysis says so.
    pub exempt: Vec<String>,
    pub foreseen: FxHashMap<Arc<str>, Foreseen>,
    /// The files that are in the fingerprint only by a guess.
    pub guessed: FxHashSet<Arc<str>>,
    /// The files that the job was not given, because they look like its outputs.
    pub withheld: Vec<Arc<str>>,
    /// The files that the job must not read, because they are left over from a build by hand.
    pub leftovers: Vec<String>,
    /// The caller's [search variables](super::SEARCH_VARIABLES).
    pub caller: Env,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub entries: Vec<ManifestEntry>,
    /// Why the job has not measured what was planned.
    pub failure: Option<String>,
    /// What could not be observed.
    pub notes: Vec<String>,
    /// The job read a git-ignored file, which belongs to no commit.
    pub reads_ignored: bool,
    /// For a build whose cache is kept: whether all of its processes were followed, the files that it read in its folder,
    /// whether or not its fingerprint holds them, and what it made of them.
    pub is_complete: bool,
    pub read: Vec<String>,
    pub derivations: Vec<Derivation>,
    /// For such a build: the READMEs that tools other than Cargo looked for.
    pub readmes_of_other_tools: Vec<String>,
}

pub struct Observer {
    spec: WatchSpec,
    /// `None` if the job is not to be traced.
    tracer: Option<io::Result<Tracer>>,
    /// The files that stand for `outside_inputs` and for `named`, as they were at the start.
    declared: Vec<Access>,
    named: Vec<Access>,
    started: i64,
    host: Result<Host>,
}

impl Observer {
    /// `attempt` is the folder for the tracer's files.
    pub fn start(spec: WatchSpec, attempt: &Path) -> Self {
        let started = digests::now();
        let tracer = spec.is_traced.then(|| Tracer::start(attempt, spec.is_in_allocation, spec.is_kept));
        let (declared, named) = (outside::declared(&spec.outside_inputs), outside::named(&spec.named));
        // A node need not see the work tree, and then its job cannot have read there.
        let tree = Tree::open(if spec.workspace.is_dir() { &spec.workspace } else { &spec.folder });
        let host = tree.map(|tree| {
            Host::new(Arc::new(tree.hiding(&spec.ignore)), |name| spec.caller.get(name).cloned())
        });
        // These are needed once the job has ended, and fill the wait below.
        host.iter().for_each(|host| _ = (host.store(), host.tree.digests().expect_reuse()));
        wait_for_file_clock(started);
        Self { spec, tracer, declared, named, started, host }
    }

    pub fn step(&self) -> Step {
        self.spec.step
    }

    /// The value of `LD_PRELOAD` that turns tracing on, given the value that the job already has.
    pub fn preload(&self, own: Option<&str>) -> Option<OsString> {
        Some(self.tracer.as_ref()?.as_ref().ok()?.preload(own))
    }

    /// Writes the [`Findings`] over the start of a file. `contents` are those of the job's folder, unless it ran in
    /// place. For a job that failed, only its writes are recorded, unless it is a build, whose cache may be kept.
    pub fn write_findings(
        &self,
        has_passed: bool,
        contents: Option<&Contents>,
        file: &Path,
    ) -> io::Result<()> {
        let findings = self.findings(has_passed, contents).unwrap_or_else(|error| Findings {
            failure: Some(format!("what it read could not be told: {error}")),
            ..Findings::default()
        });
        fs::File::options().write(true).open(file)?.write_all(&serde_json::to_vec(&findings)?)
    }

    fn findings(&self, has_passed: bool, contents: Option<&Contents>) -> Result<Findings> {
        let (spec, started) = (&self.spec, self.started);
        let (host, sees_workspace) = (self.host.as_ref().map_err(Clone::clone)?, spec.workspace.is_dir());
        // A server's findings are asked for after each point.
        host.forget();
        let (tree, store, mut findings) =
            (&host.tree, host.store().filter(|_| sees_workspace), Findings::default());
        let traced = self.tracer.as_ref().map(|tracer| match tracer {
            Ok(tracer) => tracer.accesses().map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        });
        let traced = traced.transpose();
        if let Err(error) = &traced {
            findings.notes.push(format!(
                "its processes could not be followed, so outside files count only if `inputs` or a variable names them: {error}"
            ));
        }
        let tracing_failed = traced.is_err();
        let accesses = traced.ok().flatten().unwrap_or_default();
        let has_unfollowed = accesses.iter().any(|access| access.kind == Kind::Unfollowed);
        if let Some(access) = accesses.iter().find(|access| access.kind == Kind::Unprivileged) {
            findings.failure = Some(format!(
                "{} could not gain privileges, since a static or Go program started it; start it from a script",
                access.path.display()
            ));
        }
        let is_complete = spec.is_traced && !tracing_failed && !has_unfollowed;
        let named = self.named.iter().filter(|_| tracing_failed || has_unfollowed);
        let all = Vec::from_iter(self.declared.iter().chain(named).cloned().chain(accesses));

        let (repo, folder) = (tree.repo(), spec.folder.canonicalize().unwrap_or(spec.folder.clone()));
        let copy = Some(&*folder).filter(|_| spec.mode != Mode::InPlace);
        let git = repo.map(|repo| repo.common_folder());
        let folders = Folders {
            copy,
            workspace: tree.folder(),
            top: repo.map_or(tree.folder(), |repo| repo.folder()),
            private: copy.and_then(Path::parent).map(Path::to_owned).into_iter().chain(git.clone()).collect(),
            objects: git.map(|git| git.join("objects")),
        };
        let usages = Usages::of(all, &folders, started, spec.is_kept);
        if let Some(store) = store {
            let written = usages.written.iter().map(|path| (&**path, is_created(path, started)));
            _ = Writes::append(&store.home, spec.step, written);
        }
        if let Some(contents) = contents.filter(|_| spec.is_kept) {
            findings.derivations = derivations::of(&usages.events, &folder, contents);
            findings
                .readmes_of_other_tools
                .extend(derivations::readmes_of_other_tools(&usages.events, &folder));
            let read = usages.copied.iter().filter(|(_, usage)| usage.is_read);
            (findings.is_complete, findings.read) =
                (is_complete, read.map(|(path, _)| path.clone()).collect());
        } else if !has_passed {
            return Ok(findings);
        }

        findings.entries = outside::entries(spec, host, &usages, started);
        let remark = |section, name: &str| ManifestEntry::new(section, name, "");
        findings.entries.extend(usages.unfollowed.iter().map(|name| remark(Section::Unfollowed, name)));
        if has_unfollowed && spec.mode != Mode::HashedInputs && spec.watches_workspace {
            let programs = some_of(&usages.unfollowed, 3);
            let outcome = if spec.has_access_times {
                "list the outside files that are read there under `inputs`"
            } else {
                "every file of the workspace counts"
            };
            findings.notes.push(format!("{programs} could not be followed, so {outcome}"));
        }
        if spec.watches_workspace && sees_workspace {
            if is_complete && spec.mode != Mode::HashedInputs {
                findings.entries.push(remark(Section::Complete, spec.step.into()));
            }
            Inside { spec, tree, folder: &folder, contents, started, is_complete }
                .find(usages, &mut findings);
        }
        if let Some(store) = store {
            store.save_digests(tree);
        }
        Ok(findings)
    }
}

/// Whether a path was created after `since`. True if the file system cannot tell.
pub(crate) fn is_created(path: &Path, since: i64) -> bool {
    let born = path.symlink_metadata().and_then(|found| found.created()).ok();
    born.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
        .is_none_or(|age| age.as_nanos() as i64 > since)
}

/// File times come from a clock that lags by up to a tick, so an edit made just after `time` could look older than it.
fn wait_for_file_clock(time: i64) {
    let lags = || ClockId::CLOCK_REALTIME_COARSE.now().is_ok_and(|now| now.num_nanoseconds() <= time);
    for _ in (0..LONGEST_TICK_MS).take_while(|_| lags()) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
