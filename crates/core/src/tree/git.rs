//! Git, read in process.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock};

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::index::entry::{Flags, Mode};
use gix::object::tree::EntryKind;

use super::blobs::Conversions;
use super::{Kind, path};
use crate::error::{Context, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommitId(ObjectId);

impl CommitId {
    pub fn short(&self) -> String {
        self.0.to_hex_with_len(9).to_string()
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[derive(Debug, Clone, serde::Serialize)]
pub struct Commit {
    #[serde(serialize_with = "as_text")]
    pub id: CommitId,
    #[serde(skip)]
    pub parents: Vec<CommitId>,
    pub time: jiff::Timestamp,
    pub subject: String,
}

fn as_text<S: serde::Serializer>(id: &CommitId, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(id)
}

impl fmt::Display for Commit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let subject = crate::text::clip(&self.subject, 72);
        write!(out, "{} {} {subject}", self.id.short(), self.time.strftime("%Y-%m-%d"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Object {
    pub id: ObjectId,
    pub executable: bool,
}

/// One of a clone's work trees.
pub struct WorkTree {
    /// Where the work tree has this workspace, if it has it at all.
    pub workspace: PathBuf,
    pub head: Option<CommitId>,
    /// The work tree is locked and its folder is missing, as on a disk that is not mounted.
    pub is_away: bool,
}

pub struct Repo {
    /// One handle, so that all threads share its cache of pack deltas.
    git: Mutex<gix::Repository>,
    folder: PathBuf,
    /// The workspace's path from the top of the repository.
    prefix: String,
    pub(super) index: gix::worktree::Index,
    pub(super) conversions: Mutex<Option<Conversions>>,
    /// `core.fileMode`.
    pub(super) trusts_modes: bool,
    /// What a sparse checkout leaves out of each folder, by name.
    sparse: OnceLock<HashMap<String, Sparse>>,
    excludes: Mutex<gix::worktree::Stack>,
    shallow: OnceLock<Vec<ObjectId>>,
}

/// The children that a sparse checkout omits. A folder has no object unless the index holds it as one entry.
pub(super) type Sparse = BTreeMap<String, (Kind, Option<Object>)>;

pub(super) fn reading() -> String {
    "cannot read the git repository".to_owned()
}

impl Repo {
    /// The repository whose work tree holds `workspace`, if there is one.
    pub(super) fn around(workspace: &Path) -> Result<Option<Self>> {
        let Some(folder) = workspace.ancestors().find(|folder| folder.join(".git").exists()) else {
            return Ok(None);
        };
        let mut git = gix::open(folder).context(reading)?;
        if git.config_snapshot().string("extensions.refStorage").is_some_and(|format| format == "reftable") {
            return Err(Error::input(
                "this clone keeps its branches in the reftable format, which ixbuild cannot read",
                "clone it with `--ref-format=files`, or run `git refs migrate --ref-format=files`",
            ));
        }
        git.object_cache_size_if_unset(8 << 20);
        let index = git.index_or_empty().context(reading)?;
        let source = gix::worktree::stack::state::ignore::Source::WorktreeThenIdMappingIfNotSkipped;
        let excludes = Mutex::new(git.excludes(&index, None, source).context(reading)?.detach());
        let repo = Self {
            trusts_modes: git.config_snapshot().boolean("core.fileMode") != Some(false),
            git: Mutex::new(git),
            folder: folder.to_owned(),
            prefix: path::from_os(workspace.strip_prefix(folder).expect("an ancestor is a prefix")),
            conversions: Mutex::default(),
            sparse: OnceLock::new(),
            shallow: OnceLock::new(),
            index,
            excludes,
        };
        // A workspace in an ignored folder has no history, and its files are not leftovers.
        let outside_git = !repo.prefix.is_empty() && repo.ignores("", true)?;
        Ok((!outside_git).then_some(repo))
    }

    pub(super) fn git(&self) -> MutexGuard<'_, gix::Repository> {
        self.git.lock().expect("no thread panics while it reads git")
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The git directory that all of the clone's work trees share.
    pub fn common_folder(&self) -> PathBuf {
        let folder = self.git().common_dir().to_owned();
        folder.canonicalize().unwrap_or(folder)
    }

    /// Every work tree of the clone, this one too.
    pub fn work_trees(&self) -> Result<Vec<WorkTree>> {
        let git = self.git();
        let linked = git.worktrees().context(reading)?;
        let describe = |repo: &gix::Repository, folder: &Path, is_locked: bool| WorkTree {
            workspace: folder.canonicalize().unwrap_or_else(|_| folder.to_owned()).join(&self.prefix),
            head: repo.head_id().ok().map(|id| CommitId(id.detach())),
            is_away: is_locked && !folder.exists(),
        };
        let main = if linked.is_empty() { git.clone() } else { git.main_repo().context(reading)? };
        let mut trees = Vec::from_iter(main.workdir().map(|folder| describe(&main, folder, false)));
        for tree in linked {
            let (folder, is_locked) = (tree.base().context(reading)?, tree.is_locked());
            let repo = tree.into_repo_with_possibly_inaccessible_worktree().context(reading)?;
            trees.push(describe(&repo, &folder, is_locked));
        }
        Ok(trees)
    }

    /// The references below `prefix`, such as `refs/heads/`, by their short names.
    pub fn branches(&self, prefix: &str) -> Result<Vec<(String, CommitId)>> {
        let git = self.git();
        let mut branches = Vec::new();
        for reference in git.references().context(reading)?.prefixed(prefix).context(reading)? {
            let mut reference = reference.context(reading)?;
            let name = reference.name().shorten().to_string();
            // `origin/HEAD` may name a branch that has gone.
            if reference.try_id().is_some() {
                branches.push((name, CommitId(reference.peel_to_commit().context(reading)?.id)));
            }
        }
        Ok(branches)
    }

    /// The stashes, newest first.
    pub fn stashes(&self) -> Vec<CommitId> {
        (0..).map_while(|number| self.try_resolve(&format!("refs/stash@{{{number}}}"))).collect()
    }

    pub(super) fn full_path(&self, path: &str) -> BString {
        path::to_bytes(path::join(&self.prefix, path).trim_end_matches('/')).into_owned().into()
    }

    pub(super) fn on_disk(&self, path: &str) -> PathBuf {
        path::on_disk(&self.folder, &path::join(&self.prefix, path))
    }

    pub(super) fn gitlink(&self, path: &str) -> Option<CommitId> {
        let entry = self.index.entry_by_path(self.full_path(path).as_bstr())?;
        entry.mode.is_submodule().then_some(CommitId(entry.id))
    }

    pub fn tracks(&self, path: &str) -> bool {
        let path = self.full_path(path);
        self.index.entry_index_by_path(path.as_bstr()).is_ok() || self.index.path_is_directory(path.as_bstr())
    }

    /// What git's index has in a folder though a sparse checkout leaves it off the disk.
    pub(super) fn sparse_in(&self, folder: &str) -> Option<&Sparse> {
        let gather = || {
            let mut folders = HashMap::<String, Sparse>::new();
            for entry in
                self.index.entries().iter().filter(|entry| entry.flags.contains(Flags::SKIP_WORKTREE))
            {
                let full = path::from_bytes(entry.path(&self.index));
                let Some(relative) = path::below(full.trim_end_matches('/'), &self.prefix) else { continue };
                let kind = match entry.mode {
                    Mode::DIR => Kind::Folder,
                    Mode::SYMLINK => Kind::Link,
                    Mode::COMMIT => Kind::Submodule,
                    _ => Kind::File,
                };
                let object = Object { id: entry.id, executable: entry.mode == Mode::FILE_EXECUTABLE };
                let above = path::ancestors(relative).map(|above| (above, (Kind::Folder, None)));
                let lineage = [(relative, (kind, Some(object)))].into_iter().chain(above);
                for (path, what) in lineage.filter(|(path, _)| !path.is_empty()) {
                    let (folder, name) = path::split(path);
                    folders.entry(folder.to_owned()).or_default().insert(name.to_owned(), what);
                }
            }
            folders
        };
        self.sparse.get_or_init(gather).get(folder)
    }

    /// Whether git's index says that the file on disk is this object, which saves reading both.
    pub(super) fn is_checked_out(&self, path: &str, object: Object) -> bool {
        let entry = self.index.entry_by_path(self.full_path(path).as_bstr());
        let Some(entry) = entry.filter(|entry| entry.id == object.id && !entry.mode.is_submodule()) else {
            return false;
        };
        gix::index::fs::Metadata::from_path_no_follow(&self.on_disk(path)).is_ok_and(|on_disk| {
            let options = gix::index::entry::stat::Options { use_nsec: true, ..Default::default() };
            let same_times = gix::index::entry::Stat::from_fs(&on_disk)
                .is_ok_and(|stat| stat.matches(&entry.stat, options));
            same_times
                && !entry.stat.is_racy(self.index.timestamp(), options)
                && (entry.mode == Mode::FILE_EXECUTABLE) == object.executable
        })
    }

    pub(super) fn ignores(&self, path: &str, is_folder: bool) -> Result<bool> {
        if self.tracks(path) {
            return Ok(false);
        }
        let mut excludes = self.excludes.lock().expect("no thread panics while it reads ignore rules");
        let mode = if is_folder { Mode::DIR } else { Mode::FILE };
        let found = excludes.at_entry(self.full_path(path).as_bstr(), Some(mode), &self.git().objects);
        Ok(found.context(|| format!("cannot read the ignore rules for {path}"))?.is_excluded())
    }

    pub(super) fn workspace_at(&self, commit: CommitId) -> Result<Object> {
        let found = self.find(commit, "")?.filter(|&(kind, _)| kind == EntryKind::Tree);
        let id = found.map_or_else(|| ObjectId::empty_tree(commit.0.kind()), |(_, id)| id);
        Ok(Object { id, executable: false })
    }

    fn find(&self, commit: CommitId, path: &str) -> Result<Option<(EntryKind, ObjectId)>> {
        let git = self.git();
        let tree = git.find_commit(commit.0).context(reading)?.tree().context(reading)?;
        match self.full_path(path).as_slice() {
            [] => Ok(Some((EntryKind::Tree, tree.id))),
            path => {
                let entry = tree.lookup_entry(path.split_str("/")).context(reading)?;
                Ok(entry.map(|entry| (entry.mode().kind(), entry.object_id())))
            }
        }
    }

    /// Whether a file or folder of the workspace differs between a commit and its first parent.
    pub fn touches(&self, commit: &Commit, path: &str) -> Result<bool> {
        let before = commit.parents.first().map(|&parent| self.find(parent, path)).transpose()?.flatten();
        Ok(before != self.find(commit.id, path)?)
    }

    pub(super) fn differs(&self, one: CommitId, other: CommitId, path: &str) -> Result<bool> {
        Ok(self.find(one, path)? != self.find(other, path)?)
    }

    pub(super) fn list(&self, folder: Object) -> Result<Vec<(String, Kind, Object)>> {
        let git = self.git();
        let tree = git.find_tree(folder.id).context(reading)?;
        let mut children = Vec::new();
        for entry in tree.decode().context(reading)?.entries {
            let kind = match entry.mode.kind() {
                EntryKind::Tree => Kind::Folder,
                EntryKind::Blob | EntryKind::BlobExecutable => Kind::File,
                EntryKind::Link => Kind::Link,
                EntryKind::Commit => Kind::Submodule,
            };
            let name = path::from_bytes(entry.filename);
            // Git's own checkout refuses these names too: they would lead out of a scratch folder.
            if !name.contains('/') && !matches!(name.as_str(), "" | "." | ".." | ".git") {
                let object = Object { id: entry.oid.into(), executable: entry.mode.is_executable() };
                children.push((name, kind, object));
            }
        }
        Ok(children)
    }

    /// The commit checked out, unless the repository has none yet.
    pub fn head(&self) -> Result<Option<CommitId>> {
        let git = self.git();
        let id = git.head().context(reading)?.try_into_peeled_id().context(reading)?;
        Ok(id.map(|id| CommitId(id.detach())))
    }

    pub fn try_resolve(&self, revision: &str) -> Option<CommitId> {
        let git = self.git();
        // Parsing a whole id as a revision would look for a branch of that name too, on disk.
        let id = ObjectId::from_hex(revision.as_bytes())
            .ok()
            .or_else(|| Some(git.rev_parse_single(revision).ok()?.detach()))?;
        Some(CommitId(git.find_object(id).ok()?.peel_to_commit().ok()?.id))
    }

    pub fn resolve(&self, revision: &str) -> Result<CommitId> {
        self.try_resolve(revision).ok_or_else(|| {
            if self.shallow().is_empty() {
                let hint = "check the spelling, or bring it with `git fetch origin`";
                Error::input(format!("unknown revision `{revision}`"), hint)
            } else {
                self.too_shallow(&format!("the revision `{revision}`"))
            }
        })
    }

    /// The branches on which changes usually land, likeliest first.
    pub fn base_branches(&self) -> impl Iterator<Item = CommitId> {
        let names = [
            "remotes/origin/HEAD",
            "heads/main",
            "heads/master",
            "remotes/origin/main",
            "remotes/origin/master",
        ];
        names.into_iter().filter_map(|name| self.try_resolve(&format!("refs/{name}")))
    }

    /// Where a change starts when the caller names no base.
    pub fn default_base(&self) -> Option<CommitId> {
        self.base_branches().next().or_else(|| self.try_resolve("HEAD"))
    }

    pub fn merge_base(&self, one: CommitId, other: CommitId) -> Result<Option<CommitId>> {
        if one == other {
            return Ok(Some(one));
        }
        let found = self.git().merge_base(one.0, other.0).map(|id| id.map(|id| CommitId(id.detach())));
        match found {
            Ok(None) | Err(_) if !self.shallow().is_empty() => {
                Err(self.too_shallow(&format!("the merge base of {} and {}", one.short(), other.short())))
            }
            found => found.context(reading),
        }
    }

    /// Fails at the edge of a shallow clone, where a commit's parents are unknown.
    pub fn commit(&self, id: CommitId) -> Result<Commit> {
        if self.shallow().contains(&id.0) {
            return Err(self.too_shallow(&format!("the history before {}", id.short())));
        }
        let git = self.git();
        let commit = git.find_commit(id.0).context(reading)?;
        let seconds = commit.time().context(reading)?.seconds;
        Ok(Commit {
            id,
            parents: commit.parent_ids().map(|parent| CommitId(parent.detach())).collect(),
            time: jiff::Timestamp::from_second(seconds).unwrap_or_default(),
            subject: commit.message().context(reading)?.summary().to_str_lossy().into_owned(),
        })
    }

    /// The first-parent history, from `tip` back.
    pub fn history(&self, tip: CommitId) -> impl Iterator<Item = Result<Commit>> {
        let mut next = Some(tip);
        std::iter::from_fn(move || {
            let commit = self.commit(next.take()?);
            next = commit.as_ref().ok().and_then(|commit| commit.parents.first().copied());
            Some(commit)
        })
    }

    /// The first-parent history of `tip` that `start` does not build on, oldest first.
    pub fn range(&self, start: CommitId, tip: CommitId) -> Result<Vec<Commit>> {
        let ids = {
            let git = self.git();
            let walk =
                git.rev_walk([tip.0]).first_parent_only().with_hidden([start.0]).all().context(reading)?;
            walk.map(|commit| Ok(CommitId(commit.context(reading)?.id))).collect::<Result<Vec<_>>>()?
        };
        ids.into_iter().rev().map(|id| self.commit(id)).collect()
    }

    /// `tip` and all that it builds on, nearest first, as far as this clone has them.
    pub fn ancestors(&self, tip: CommitId) -> impl Iterator<Item = Commit> {
        let (mut queue, mut seen) = (VecDeque::from([tip]), HashSet::new());
        std::iter::from_fn(move || {
            let commit = std::iter::from_fn(|| queue.pop_front()).find_map(|id| self.commit(id).ok())?;
            queue.extend(commit.parents.iter().filter(|&&parent| seen.insert(parent)));
            Some(commit)
        })
    }

    fn shallow(&self) -> &[ObjectId] {
        self.shallow.get_or_init(|| {
            let commits = self.git().shallow_commits().ok().flatten();
            commits.map(|commits| commits.iter().copied().collect()).unwrap_or_default()
        })
    }

    fn too_shallow(&self, needed: &str) -> Error {
        Error::input(
            format!("this clone is shallow, and lacks {needed}"),
            "run `git fetch --unshallow origin`; in GitHub Actions, check out with `fetch-depth: 0`",
        )
    }
}
