//! The files of a workspace, in the work tree or at a commit, behind one interface.
//!
//! A tree reads each folder and file at most once, so every stage sees the same bytes. It never follows a
//! link out of the workspace. Git-ignored files belong to no commit, so a commit's tree shows the work
//! tree's: a model or corpus kept out of git is then the same on both sides of a change.

mod blobs;
pub mod checkout;
mod content;
pub mod digests;
mod disk;
mod git;
pub mod history;
mod overlay;
pub mod path;
mod version;
pub mod written;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rustc_hash::FxBuildHasher;

use crate::error::{Context, Error, Result};
use crate::limits;
pub use content::{Content, Summary};
pub use git::{Commit, CommitId, Repo, WorkTree};
pub use overlay::Overlay;
pub use version::{Version, content_id, is_content_id};

/// The store's folder, which is no part of any tree.
pub const STORE_FOLDER: &str = ".ixcache";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    #[default]
    File,
    Link,
    Folder,
    Submodule,
}

#[derive(Debug, Default)]
pub struct Node {
    /// Relative to the workspace, whose own path is empty.
    pub path: Arc<str>,
    pub kind: Kind,
    pub ignored: bool,
    is_untracked: OnceLock<bool>,
    /// The node's git object, if it is from a commit. A node without one is on disk, unless it is in memory.
    object: Option<git::Object>,
    is_in_memory: bool,
    children: OnceLock<Box<Children>>,
    content: OnceLock<Box<Result<Content>>>,
    summary: OnceLock<Summary>,
    /// For a folder of a tree that hides files: the same folder with all of them.
    whole: Option<Arc<Node>>,
}

/// A folder's children, sorted by name.
type Children = IndexMap<Box<str>, Arc<Node>, FxBuildHasher>;

impl Node {
    fn new(path: String, kind: Kind, ignored: bool, object: Option<git::Object>) -> Arc<Self> {
        Arc::new(Self::bare(path.into(), kind, ignored, object))
    }

    fn bare(path: Arc<str>, kind: Kind, ignored: bool, object: Option<git::Object>) -> Self {
        Self { path, kind, ignored, object, ..Self::default() }
    }

    /// Whether the file looks like source code that has yet to be added to git, and not like a build's product.
    fn is_likely_source(&self) -> bool {
        const ENDINGS: &str = "c cc cpp cxx cu h hh hpp cuh s S rs go zig f f90 java mk cmake";
        let ending = path::name(&self.path).rsplit_once('.').map(|(_, ending)| ending);
        !self.ignored && ending.is_some_and(|ending| crate::text::is_among(ENDINGS, ending))
    }

    /// A folder as a tree that hides files shows it.
    fn filtered(whole: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            whole: Some(whole.clone()),
            ..Self::bare(whole.path.clone(), whole.kind, whole.ignored, whole.object)
        })
    }
}

/// Where a path leads.
#[derive(Debug, Default)]
pub struct Resolution<'a> {
    /// What stands there; for a path into a submodule, the submodule.
    pub node: Option<&'a Arc<Node>>,
    /// The links followed and the folders left by `..`, without which the path leads nowhere.
    pub through: Vec<&'a Arc<Node>>,
    /// The first name on the way that does not exist, and the folder that lacks it.
    pub missing: Option<(&'a Arc<Node>, String)>,
    /// The path leaves the workspace.
    pub escapes: bool,
}

pub struct Tree {
    disk: Arc<disk::Disk>,
    root: Arc<Node>,
    commit: Option<CommitId>,
    /// The work tree's root, for a commit's view of ignored files.
    work_root: Arc<Node>,
    files: OnceLock<Vec<Arc<Node>>>,
    top: OnceLock<Result<Option<Arc<Tree>>>>,
    hidden: Option<Arc<Hidden>>,
}

/// What a tree leaves out.
struct Hidden {
    patterns: [Vec<String>; 2],
    ignored: path::Globs,
    /// What a build makes. Unless git tracks it, such a file is a leftover.
    products: path::Globs,
}

fn covers(globs: &path::Globs, node: &Node) -> bool {
    if node.kind == Kind::Folder { globs.covers_whole(&node.path) } else { globs.covers(&node.path) }
}

impl Tree {
    /// The work tree below `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self::of(disk::Disk::open(folder)?, Node::new(String::new(), Kind::Folder, false, None)))
    }

    fn of(disk: disk::Disk, root: Arc<Node>) -> Self {
        let (disk, work_root, files, top) = (Arc::new(disk), root.clone(), OnceLock::new(), OnceLock::new());
        Self { disk, work_root, root, commit: None, files, top, hidden: None }
    }

    /// The same workspace at a commit. It is empty if the commit lacks the workspace's folder.
    pub fn at(&self, commit: CommitId) -> Result<Self> {
        let object = self.repo().expect("a commit id comes from a repository").workspace_at(commit)?;
        let root = Node::new(String::new(), Kind::Folder, false, Some(object));
        let root = if self.hidden.is_some() { Node::filtered(&root) } else { root };
        Ok(Self { commit: Some(commit), top: OnceLock::new(), ..self.with_root(root) })
    }

    fn with_root(&self, root: Arc<Node>) -> Self {
        let (disk, work_root, hidden) = (self.disk.clone(), self.work_root.clone(), self.hidden.clone());
        Self {
            disk,
            root,
            commit: self.commit,
            work_root,
            files: OnceLock::new(),
            top: self.top.clone(),
            hidden,
        }
    }

    /// The same tree without what these globs cover. They replace any globs that this tree hides.
    pub fn hiding(&self, globs: &[String]) -> Self {
        self.hiding_with_leftovers(globs, &[])
    }

    /// As [`Tree::hiding`], and without the untracked files that `products` cover.
    pub fn hiding_with_leftovers(&self, ignored: &[String], products: &[String]) -> Self {
        let whole = self.root.whole.as_ref().unwrap_or(&self.root);
        let hidden = (!ignored.is_empty() || !products.is_empty()).then(|| {
            Arc::new(Hidden {
                patterns: [ignored.to_vec(), products.to_vec()],
                ignored: path::Globs::new(ignored),
                products: path::Globs::new(products),
            })
        });
        let root = if hidden.is_some() { Node::filtered(whole) } else { whole.clone() };
        Self { hidden, ..self.with_root(root) }
    }

    /// The globs that [`Tree::hiding_with_leftovers`] was given.
    pub fn hidden(&self) -> [&[String]; 2] {
        self.hidden.as_ref().map_or([&[], &[]], |hidden| hidden.patterns.each_ref().map(Vec::as_slice))
    }

    /// A file in `.ixcache` that only saves time.
    pub fn cached(&self, name: &str) -> Option<Vec<u8>> {
        let file = self.disk.cache.as_ref()?.join(name);
        file.symlink_metadata().ok().filter(std::fs::Metadata::is_file).and_then(|_| std::fs::read(file).ok())
    }

    pub fn digests(&self) -> &digests::Digests {
        &self.disk.digests
    }

    pub fn repo(&self) -> Option<&Repo> {
        self.disk.repo.as_ref()
    }

    pub fn commit(&self) -> Option<CommitId> {
        self.commit
    }

    /// The tree's commit or, for the work tree, the one checked out.
    pub fn tip(&self) -> Result<Option<CommitId>> {
        self.repo().filter(|_| self.commit.is_none()).map_or(Ok(self.commit), Repo::head)
    }

    /// Whether a path is or lies in a folder of installed packages, such as a virtual environment.
    pub fn is_installed(&self, path: &str) -> bool {
        let mut folders = path::ancestors(path).chain([path]).filter(|folder| !folder.is_empty());
        folders.any(|folder| disk::is_environment(&path::on_disk(self.folder(), folder)))
    }

    /// The workspace's folder on disk.
    pub fn folder(&self) -> &Path {
        &self.disk.folder
    }

    pub fn root(&self) -> &Arc<Node> {
        &self.root
    }

    /// Fails if an answer given so far depended on a folder that could not be read.
    pub fn verify(&self) -> Result<()> {
        self.disk.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn children<'a>(&self, folder: &'a Node) -> &'a Children {
        folder.children.get_or_init(|| {
            if let Some((whole, hidden)) = folder.whole.as_ref().zip(self.hidden.as_ref()) {
                let show = |node: &Arc<Node>| {
                    let is_folder = node.kind == Kind::Folder;
                    let is_hidden = covers(&hidden.ignored, node) || self.is_leftover(hidden, node);
                    (!is_hidden).then(|| if is_folder { Node::filtered(node) } else { node.clone() })
                };
                let all = self.children(whole).iter();
                return Box::new(all.filter_map(|(name, node)| Some((name.clone(), show(node)?))).collect());
            }
            let listed = match (folder.kind, folder.object, self.repo()) {
                (Kind::Folder, Some(object), Some(repo)) => self.list_commit(repo, object, &folder.path),
                (Kind::Folder, ..) => self.disk.list(folder),
                _ => Ok(Children::default()),
            };
            let mut children = listed.unwrap_or_else(|error| {
                self.disk.failure.get_or_init(|| error);
                Children::default()
            });
            children.sort_unstable_keys();
            Box::new(children)
        })
    }

    /// Whether a node is an untracked product of a build, or an untracked folder that holds nothing else.
    fn is_leftover(&self, hidden: &Hidden, node: &Node) -> bool {
        let holds_only_leftovers = || {
            let children = self.children(node);
            !children.is_empty() && children.values().all(|child| self.is_leftover(hidden, child))
        };
        let is_folder = node.kind == Kind::Folder;
        let is_named = || hidden.patterns[1].iter().any(|glob| **glob == *node.path);
        !hidden.patterns[1].is_empty()
            && (!node.is_likely_source() || is_named())
            && self.is_untracked(node)
            && (covers(&hidden.products, node) || is_folder && self.can_list(node) && holds_only_leftovers())
    }

    /// Whether [`Tree::children`] would not fail for lack of permission.
    pub fn can_list(&self, folder: &Node) -> bool {
        let is_denied =
            || access(&self.on_disk(folder), AccessFlags::R_OK | AccessFlags::X_OK) == Err(Errno::EACCES);
        folder.children.get().is_some() || folder.object.is_some() || !is_denied()
    }

    fn list_commit<'a>(&'a self, repo: &Repo, object: git::Object, folder: &str) -> Result<Children> {
        let mut children = Children::default();
        let listed = repo.list(object)?;
        let mut known = self.disk.committed.lock().expect("no thread panics under this lock");
        for (name, kind, object) in listed {
            if name != STORE_FOLDER {
                let node = known.entry((path::join(folder, &name).into(), kind, object)).or_insert_with_key(
                    |(path, ..)| Arc::new(Node::bare(path.clone(), kind, false, Some(object))),
                );
                children.insert(name.into(), node.clone());
            }
        }
        drop(known);
        // A sparse checkout's work tree has this very folder, which is being listed.
        let descend =
            |node: &'a Arc<Node>, name| self.children(node).get(name).filter(|child| child.object.is_none());
        if let Some(on_disk) =
            folder.split('/').filter(|name| !name.is_empty()).try_fold(&self.work_root, descend)
        {
            for (name, node) in self.children(on_disk).iter().filter(|(_, node)| node.ignored) {
                children.entry(name.clone()).or_insert_with(|| node.clone());
            }
        }
        Ok(children)
    }

    /// The node with exactly this path, with no link followed.
    pub fn node(&self, path: &str) -> Option<&Arc<Node>> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(&self.root, |node, name| self.children(node).get(name))
    }

    /// Walks a relative path as the kernel would, following links and `..`.
    pub fn resolve(&self, path: &str) -> Resolution<'_> {
        let mut resolved = Resolution::default();
        let mut trail = Vec::with_capacity(16);
        trail.push(&self.root);
        if self.walk(path, &mut trail, &mut resolved) {
            resolved.node = trail.pop();
        }
        resolved
    }

    fn walk<'a>(&'a self, path: &str, trail: &mut Vec<&'a Arc<Node>>, resolved: &mut Resolution<'a>) -> bool {
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let here = trail[trail.len() - 1];
            if here.kind == Kind::Submodule {
                return true;
            }
            if name == ".." {
                resolved.escapes = trail.len() == 1;
                if resolved.escapes || here.kind != Kind::Folder {
                    return false;
                }
                resolved.through.extend(trail.pop());
                continue;
            }
            let Some(child) = self.children(here).get(name) else {
                resolved.missing = Some((here, name.to_owned()));
                return false;
            };
            if child.kind != Kind::Link {
                trail.push(child);
                continue;
            }
            resolved.through.push(child);
            let target = self.link_target(child);
            resolved.escapes = target.starts_with('/');
            let links = resolved.through.iter().filter(|node| node.kind == Kind::Link).count();
            if resolved.escapes || links > limits::LINKS || !self.walk(&target, trail, resolved) {
                return false;
            }
        }
        true
    }

    pub fn link_target(&self, link: &Node) -> String {
        let bytes = self.content(link).ok().and_then(|content| content.bytes.as_deref());
        path::from_bytes(bytes.unwrap_or_default())
    }

    pub fn on_disk(&self, node: &Node) -> PathBuf {
        path::on_disk(&self.disk.folder, &node.path)
    }

    /// A config file, cut off just past the size limit so that a huge one costs nothing to refuse.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if self.hidden.is_some() {
            return self.hiding(&[]).read(path);
        }
        let resolved = self.resolve(path);
        if resolved.escapes {
            return Err(Error::input(format!("{path} is a link out of the workspace"), "copy the file in"));
        }
        let Some(node) = resolved.node.filter(|node| node.kind == Kind::File) else {
            return self.verify().map(|()| None);
        };
        let mut bytes = Vec::new();
        let mut reader = self.reader(node)?.take(limits::CONFIG_BYTES as u64 + 1);
        reader.read_to_end(&mut bytes).context(|| format!("cannot read {path}"))?;
        Ok(Some(bytes))
    }

    /// The whole repository, at the same commit, if the workspace is only a folder of it.
    pub fn top(&self) -> Result<Option<&Self>> {
        let open = || {
            let Some(repo) = self.repo().filter(|repo| !repo.prefix().is_empty()) else { return Ok(None) };
            let top = Self::open(repo.folder())?;
            Ok(Some(Arc::new(if let Some(commit) = self.commit { top.at(commit)? } else { top })))
        };
        self.top.get_or_init(open).as_ref().map(Option::as_deref).map_err(Error::clone)
    }

    /// A file named from the top of the git repository, as GitHub's workflows are.
    pub fn read_from_repo_root(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.top()?.unwrap_or(self).read(path)
    }

    /// Every file, link and submodule that git does not ignore.
    pub fn files(&self) -> &[Arc<Node>] {
        self.files.get_or_init(|| self.files_under(&self.root, false).into_iter().cloned().collect())
    }

    pub fn files_under<'a>(&self, folder: &'a Node, ignored_too: bool) -> Vec<&'a Arc<Node>> {
        let mut files = Vec::new();
        for child in self.children(folder).values().filter(|child| ignored_too || !child.ignored) {
            match child.kind {
                Kind::Folder => files.extend(self.files_under(child, ignored_too)),
                _ => files.push(child),
            }
        }
        files
    }

    /// Whether git neither tracks nor could have tracked this node: a leftover, if it looks like an output.
    pub fn is_untracked(&self, node: &Node) -> bool {
        node.ignored
            || node.object.is_none() && *node.is_untracked.get_or_init(|| self.disk.is_untracked(&node.path))
    }

    /// The paths at which two trees differ, git-ignored files aside.
    pub fn changed_paths(&self, other: &Self) -> Result<Vec<Arc<str>>> {
        let mut paths = Vec::new();
        self.compare(other, Some(&self.root), Some(&other.root), &mut paths)?;
        self.verify().and(other.verify()).map(|()| paths)
    }

    fn compare(
        &self,
        other: &Self,
        ours: Option<&Arc<Node>>,
        theirs: Option<&Arc<Node>>,
        paths: &mut Vec<Arc<str>>,
    ) -> Result<()> {
        let (ours, theirs) = (ours.filter(|node| !node.ignored), theirs.filter(|node| !node.ignored));
        let Some(either) = ours.or(theirs) else { return Ok(()) };
        let is_checked_out = |ours: &Node, theirs: &Node| {
            let committed = ours.object.xor(theirs.object).zip(self.repo());
            !ours.is_in_memory
                && !theirs.is_in_memory
                && committed.is_some_and(|(object, repo)| repo.is_checked_out(&either.path, object))
        };
        let same = match ours.zip(theirs) {
            Some((ours, theirs)) if ours.object.is_some() && ours.object == theirs.object => return Ok(()),
            Some((ours, theirs)) if ours.kind != theirs.kind => false,
            Some(_) if either.kind == Kind::Folder => true,
            Some((ours, theirs)) if is_checked_out(ours, theirs) => true,
            Some((ours, theirs)) if ours.object.is_none() || theirs.object.is_none() => {
                let (ours, theirs) = (self.summary(ours)?, other.summary(theirs)?);
                (ours.digest, ours.executable) == (theirs.digest, theirs.executable)
            }
            _ => false,
        };
        if !same {
            paths.push(either.path.clone());
        }
        let empty = Children::default();
        let ours = ours.map_or(&empty, |node| self.children(node));
        let theirs = theirs.map_or(&empty, |node| other.children(node));
        for name in ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name))) {
            self.compare(other, ours.get(name), theirs.get(name), paths)?;
        }
        Ok(())
    }
}
