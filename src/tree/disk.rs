//! The work tree: folders on disk, and what git's index and ignore rules say about them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::git::Object;
use super::{Children, Kind, Node, Repo, STORE_FOLDER, Tree, path};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};

pub struct Disk {
    pub folder: PathBuf,
    pub repo: Option<Repo>,
    /// Commits share the node of a path that they leave alone, and so list and read it once between them.
    pub(super) committed: Mutex<FxHashMap<(String, Kind, Object), Arc<Node>>>,
    /// The first folder that could not be listed. Lookups carry on without it, and [`Tree::verify`] fails.
    pub failure: OnceLock<Error>,
}

impl Disk {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().context(|| format!("cannot open {}", folder.display()))?;
        Ok(Self {
            repo: Repo::around(&folder)?,
            folder,
            committed: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    pub fn list(&self, folder: &Node) -> Result<Children> {
        let listing = || format!("cannot list {}", self.folder.join(&*folder.path).display());
        let mut children = Children::default();
        for entry in std::fs::read_dir(self.folder.join(&*folder.path)).context(listing)? {
            let entry = entry.context(listing)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = path::join(&folder.path, &name);
            let kind = match entry.file_type().context(listing)? {
                _ if name == ".git" || name == STORE_FOLDER => continue,
                kind if kind.is_symlink() => Kind::Link,
                kind if kind.is_file() => Kind::File,
                kind if !kind.is_dir() => continue,
                _ if self.repo.as_ref().is_some_and(|repo| repo.gitlink(&path).is_some()) => Kind::Submodule,
                _ => Kind::Folder,
            };
            let ignored = match &self.repo {
                Some(repo) => folder.ignored || repo.ignores(&path, kind == Kind::Folder)?,
                None => false,
            };
            children.insert(name.into(), Node::new(path, kind, ignored, None));
        }
        Ok(children)
    }

    pub fn is_untracked(&self, path: &str) -> bool {
        self.repo.as_ref().is_none_or(|repo| !repo.tracks(path))
    }

    /// The submodule's commit, as a superproject's commit would name it, and a digest of any edits on top.
    pub fn submodule_state(&self, path: &str) -> Result<String> {
        let recorded = self.repo.as_ref().and_then(|repo| repo.gitlink(path));
        let recorded = recorded.expect("only a gitlink is listed as a submodule");
        let folder = self.folder.join(path);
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
            let content = node.map(|node| work.content(node)).transpose()?;
            let state = content.map(|content| format!("{} {}", content.digest, content.executable));
            parts.extend([path.to_string(), state.unwrap_or_default()]);
        }
        Ok(format!("{commit} with edits {}", Digest::of_parts(parts).short(32)))
    }
}
