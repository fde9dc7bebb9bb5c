//! Where an attempt's files lie, and how long they stay.
//!
//! The job runs below `.ixcache/jobs`, not in the git directory, because many programs skip every path that has
//! `.git` in it. Its log, its status and its finished outputs lie in the git directory, safe from `git clean`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ixbuild_core::error::{Context, Result};
use ixbuild_core::job::JobId;
use ixbuild_core::tree::{STORE_FOLDER, Tree};
use ixbuild_store::{self as store, JOBS, Store, WORK, remove_folder, short_hash};

use crate::executor::{Launch, SCRATCH, STATUS_DRAFT};
use crate::slots::{self, Slot, is_slot};

pub const TOKEN_DIGITS: usize = 24;
/// In the store: for each job whose last attempt failed, a link to the folder that it ran in.
const FAILED: &str = "failed";
/// More than any status takes.
const STATUS_BYTES: usize = 1024;

/// Where a job runs.
pub enum WorkDir {
    WorkTree,
    Slot(Slot),
    /// A new folder for this attempt alone: in `.ixcache`, or with the attempt's other files below the given path.
    Own(Option<PathBuf>),
}

/// Makes and returns the folder for an attempt's log and status, and the folder that its job runs in.
pub fn make(store: &Store, tree: &Tree, token: &str, work_dir: &WorkDir) -> Result<(PathBuf, PathBuf)> {
    let scratch = if let WorkDir::Own(scratch) = work_dir { scratch.clone() } else { None };
    let (jobs, work) = (scratch.clone().unwrap_or_else(|| store.folder.join(JOBS)), store.home.join(WORK));
    let making = || format!("cannot make a folder in {}", jobs.display());
    store::make_folder(&jobs).and_then(|()| store::make_folder(&work)).context(making)?;
    // On another file system, outputs could not be linked, and Slurm's nodes may not see it.
    let folder = if scratch.is_none() && store::is_same_device(&jobs, &work) { work } else { jobs.clone() }
        .join(token);
    let workspace = match work_dir {
        WorkDir::WorkTree => tree.folder().to_owned(),
        WorkDir::Slot(slot) => slot.workspace(),
        WorkDir::Own(_) => jobs.join(token).join(SCRATCH),
    };
    fs::create_dir_all(&folder).and_then(|()| fs::create_dir_all(&workspace)).context(making)?;
    store::share_with_group(&folder);
    fs::write(folder.join(STATUS_DRAFT), [b' '; STATUS_BYTES]).context(making)?;
    if tree.repo().is_some() && matches!(work_dir, WorkDir::Slot(_) | WorkDir::Own(None)) {
        pose_as_repository(workspace.parent().expect("it lies in a folder")).context(making)?;
    }
    Ok((folder, workspace))
}

/// `git clean -fdx` spares a nested repository, and takes these three names for one.
fn pose_as_repository(folder: &Path) -> io::Result<()> {
    ["objects", "refs"].iter().try_for_each(|name| fs::create_dir_all(folder.join(".git").join(name)))?;
    fs::write(folder.join(".git/HEAD"), "ref: refs/heads/main\n")
}

/// Has git ignore `.ixcache` even after `git clean` has removed the `.gitignore` beside a running job's folder.
pub fn exclude_from_git(tree: &Tree) -> io::Result<()> {
    let Some(repo) = tree.repo() else { return Ok(()) };
    let (file, line) = (repo.common_folder().join("info/exclude"), format!("**/{STORE_FOLDER}/{JOBS}/"));
    if fs::read_to_string(&file).is_ok_and(|rules| rules.lines().any(|rule| rule == line)) {
        return Ok(());
    }
    fs::create_dir_all(file.parent().expect("it lies in a folder"))?;
    fs::File::options().append(true).create(true).open(file)?.write_all(format!("\n{line}\n").as_bytes())
}

fn is_attempt_folder(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.len() == TOKEN_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether a launch names only folders that ixbuild made for it. This must hold, since they are read and then deleted.
pub fn are_made_for(launch: &Launch, in_place: bool) -> bool {
    let has_token = |folder: &Path| is_attempt_folder(folder) && folder.ends_with(&launch.token);
    has_token(&launch.folder)
        && (in_place || launch.workspace.parent().is_some_and(|above| has_token(above) || is_slot(above)))
}

/// Removes an attempt's folders as far as it can. Containers leave files that belong to root, which nothing reads again.
pub fn remove(folder: &Path, workspace: &Path, in_place: bool) {
    for folder in workspace.parent().filter(|above| !in_place && !is_slot(above)).into_iter().chain([folder])
    {
        _ = remove_folder(folder);
    }
}

fn link_of(store: &Store, job: &JobId) -> PathBuf {
    store.home.join(FAILED).join(format!("{:016x}", short_hash(job.as_str())))
}

fn remove_link_and_folder(link: &Path) {
    if let Some(folder) =
        fs::read_link(link).ok().filter(|folder| is_attempt_folder(folder) || slots::is_retired(folder))
    {
        _ = remove_folder(&folder);
    }
    _ = fs::remove_file(link);
}

/// Removes the folder that an earlier failure of this job left.
pub fn forget_failed(store: &Store, job: &JobId) {
    remove_link_and_folder(&link_of(store, job));
}

/// Keeps the files that `stays` picks of a failed job's folder, in place, so that the paths in its log still work.
pub fn keep_failed(
    store: &Store,
    job: &JobId,
    launch: &Launch,
    stays: impl Fn(&str) -> bool,
) -> io::Result<()> {
    let above = launch.workspace.parent().expect("it lies in a folder");
    if is_slot(above) {
        slots::retire(above)?;
    } else {
        for entry in fs::read_dir(above)?.flatten().filter(|entry| entry.file_name() != SCRATCH) {
            fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()))?;
        }
    }
    for (_, file) in super::outputs::all_files(&launch.workspace).filter(|(path, _)| !stays(path)) {
        fs::remove_file(file)?;
    }
    if launch.folder != above {
        _ = remove_folder(&launch.folder);
    }
    let link = link_of(store, job);
    store::make_folder(link.parent().expect("it lies in a folder"))?;
    std::os::unix::fs::symlink(above, link)
}

/// Removes the failed jobs' folders whose links `is_due` picks, and returns the tokens of the others.
pub fn sweep_failed(store: &Store, is_due: impl Fn(&Path) -> bool) -> Vec<String> {
    let mut tokens = Vec::new();
    for entry in fs::read_dir(store.home.join(FAILED)).into_iter().flatten().flatten() {
        let link = entry.path();
        if is_due(&link) {
            remove_link_and_folder(&link);
        } else if let Ok(folder) = fs::read_link(&link) {
            tokens.extend(folder.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
    }
    tokens
}
