//! The work tree: folders on disk, and what git's index and ignore rules say about them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::digests::{self, Digests};
use super::git::Object;
use super::written::Written;
use super::{Children, Kind, Node, Repo, STORE_FOLDER, Tree, path};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};

type Committed = FxHashMap<(Arc<str>, Kind, Object), Arc<Node>>;

#[derive(Default)]
pub struct Disk {
    pub folder: PathBuf,
    pub repo: Option<Repo>,
    /// `.ixcache`, unless it may have come with a commit, and so could say anything.
    pub(super) cache: Option<PathBuf>,
    pub digests: Digests,
    written: Written,
    /// Commits share the node of a path that they leave alone, and so list and read it once between them.
    pub(super) committed: Mutex<Committed>,
    /// The first folder that could not be listed. Lookups carry on without it, and [`Tree::verify`] fails.
    pub failure: OnceLock<Error>,
}

/// Whether a folder holds installed packages. It belongs to no commit, even where `.gitignore` does not say so.
pub(super) fn is_environment(folder: &Path) -> bool {
    folder.ends_with("node_modules")
        || ["pyvenv.cfg", "conda-meta"].iter().any(|name| folder.join(name).exists())
}

impl Disk {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().context(|| format!("cannot open {}", folder.display()))?;
        let repo = Repo::around(&folder)?;
        let store = Some(folder.join(STORE_FOLDER)).filter(|store| {
            !store.is_symlink() && !repo.as_ref().is_some_and(|repo| repo.tracks(STORE_FOLDER))
        });
        Ok(Self {
            digests: Digests::new(store.as_ref().map(|store| store.join(digests::NAME))),
            written: store.as_deref().map(Written::read).unwrap_or_default(),
            cache: store,
            repo,
            folder,
            ..Self::default()
        })
    }

    pub fn list(&self, folder: &Node) -> Result<Children> {
        let on_disk = path::on_disk(&self.folder, &folder.path);
        let listing = || format!("cannot list {}", on_disk.display());
        let (mut children, sparse) =
            (Children::default(), self.repo.as_ref().and_then(|repo| repo.sparse_in(&folder.path)));
        let entries = (sparse.is_none() || on_disk.exists()).then(|| std::fs::read_dir(&on_disk));
        for entry in entries.transpose().context(listing)?.into_iter().flatten() {
            let entry = entry.context(listing)?;
            let name = path::from_os(entry.file_name());
            let path = path::join(&folder.path, &name);
            let kind = match entry.file_type().context(listing)? {
                _ if name == ".git" || name == STORE_FOLDER => continue,
                kind if kind.is_symlink() => Kind::Link,
                kind if kind.is_file() => Kind::File,
                kind if !kind.is_dir() => continue,
                _ if self.repo.as_ref().is_some_and(|repo| repo.gitlink(&path).is_some()) => Kind::Submodule,
                _ => Kind::Folder,
            };
            let is_untracked = folder.ignored || self.is_untracked(&path);
            let ignored = match self.repo.as_ref().filter(|_| is_untracked) {
                Some(repo) => {
                    let is_folder = kind == Kind::Folder;
                    folder.ignored
                        || repo.ignores(&path, is_folder)?
                        || is_folder && is_environment(&entry.path())
                }
                None => false,
            };
            let node = Node::new(path, kind, ignored, None);
            _ = node.is_untracked.set(is_untracked);
            if !self.is_own_output(&node)? {
                children.insert(name.into(), node);
            }
        }
        for (name, &(kind, object)) in sparse.into_iter().flatten() {
            let node = || Node::new(path::join(&folder.path, name), kind, false, object);
            children.entry(name.as_str().into()).or_insert_with(node);
        }
        Ok(children)
    }

    /// Whether ixbuild wrote a file, or all that a folder holds.
    fn is_own_output(&self, node: &Node) -> Result<bool> {
        Ok(match node.kind {
            Kind::Folder => self.written.has_files_in(&node.path) && self.list(node)?.is_empty(),
            _ => self.written.has(&self.folder, &node.path) && self.is_untracked(&node.path),
        })
    }

    pub fn is_untracked(&self, path: &str) -> bool {
        self.repo.as_ref().is_none_or(|repo| !repo.tracks(path))
    }

    /// The submodule's commit, as a superproject's commit would name it, and a digest of any edits on top.
    pub fn submodule_state(&self, path: &str) -> Result<String> {
        let recorded = self.repo.as_ref().and_then(|repo| repo.gitlink(path));
        let recorded = recorded.expect("only a gitlink is listed as a submodule");
        let folder = path::on_disk(&self.folder, path);
        let work = Tree::open(&folder)?;
        let head = match work.repo() {
            Some(repo) if folder.join(".git").exists() => repo.head()?,
            _ => None,
        };
        let edited = match head {
            Some(head) => work.changed_paths(&work.at(head)?)?,
            // Not checked out. Files copied in by hand are edits.
            None => work.files().iter().map(|node| node.path.clone()).collect(),
        };
        let commit = head.unwrap_or(recorded);
        if edited.is_empty() {
            return Ok(commit.to_string());
        }
        let mut parts = Vec::new();
        for path in edited {
            let node = work.node(&path).filter(|node| node.kind != Kind::Folder);
            let content = node.map(|node| work.summary(node)).transpose()?;
            let state = content.map(|content| format!("{} {}", content.digest, content.executable));
            parts.extend([path.to_string(), state.unwrap_or_default()]);
        }
        Ok(format!("{commit} with edits {}", Digest::of_parts(parts).short(32)))
    }
}
