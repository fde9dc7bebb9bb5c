//! One file as several trees have it. Paths here may start with `../`, which leads into the rest of the repository.

use std::path::Path;
use std::sync::Arc;

use super::{CommitId, Kind, Node, Summary, Tree, path};
use crate::digest::Digest;
use crate::error::Result;

/// What a tree has at a path: a file, a link or a submodule. A folder counts as nothing.
pub type Version = Option<Arc<Node>>;

const ID_DIGITS: usize = 16;
/// The id of a file that does not exist.
const ABSENT: &str = "none";
const EXECUTABLE: &str = "+x";
/// How many commits back a file's versions are looked for.
const MOST_COMMITS: usize = 5000;

/// The start of a file's BLAKE3 digest, and its executable bit. Changelogs hold these ids, so the form is fixed.
pub fn content_id(digest: Digest, executable: bool) -> String {
    digest.short(ID_DIGITS) + if executable { EXECUTABLE } else { "" }
}

pub fn is_content_id(text: &str) -> bool {
    let digits = text.strip_suffix(EXECUTABLE).unwrap_or(text);
    text == ABSENT || digits.len() == ID_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Tree {
    /// The whole repository, and the name there of a path that starts with `..`.
    pub fn above(&self, path: &str) -> Option<(&Self, String)> {
        let levels_up = path.split('/').take_while(|name| *name == "..").count();
        let folder = path::ancestors(self.repo()?.prefix()).nth(levels_up.checked_sub(1)?)?;
        Some((self.top().ok()??, path::join(folder, path.get(3 * levels_up..).unwrap_or_default())))
    }

    /// The files at or below a path that starts with `..`, as the workspace names them. A link stands for its target.
    pub fn files_above(&self, path: &str) -> Vec<(String, Summary)> {
        let Some((top, from_top)) = self.above(path) else { return Vec::new() };
        // Each name comes with the folders that were entered on the way to it, as links may form a loop.
        let (mut files, mut pending) = (Vec::new(), vec![(from_top, Vec::new())]);
        while let Some((name, mut entered)) = pending.pop() {
            match top.resolve(&name).node {
                Some(file) if file.kind == Kind::File => {
                    files.extend(top.summary(file).ok().map(|summary| (self.relative(&name), summary)));
                }
                Some(folder) if folder.kind == Kind::Folder && !entered.contains(&&folder.path) => {
                    entered.push(&folder.path);
                    let below = top.files_under(folder, false).into_iter();
                    let below = below.filter_map(|file| path::below(&file.path, &folder.path));
                    pending.extend(below.map(|rest| (path::join(&name, rest), entered.clone())));
                }
                _ => {}
            }
        }
        files
    }

    /// The tree that holds a path, and its name there.
    fn locate(&self, path: &str) -> (&Self, String) {
        self.above(path).unwrap_or_else(|| (self, path.to_owned()))
    }

    /// A path from the top of the repository, as the workspace names it.
    pub fn relative(&self, from_top: &str) -> String {
        let prefix = self.repo().map_or("", |repo| repo.prefix());
        let mut folders = [prefix].into_iter().chain(path::ancestors(prefix)).enumerate();
        let named = folders
            .find_map(|(levels_up, folder)| Some("../".repeat(levels_up) + path::below(from_top, folder)?));
        named.expect("the top holds every path")
    }

    /// A path as typed, from the `current` folder if it exists there, and else from the workspace.
    pub fn typed_path(&self, current: &Path, typed: &str) -> String {
        let typed = Path::new(typed.trim_end_matches('/'));
        let on_disk = match typed.parent().zip(typed.file_name()) {
            Some((folder, name)) => current.join(folder).canonicalize().map(|folder| folder.join(name)),
            None => current.join(typed).canonicalize(),
        };
        let on_disk = on_disk.ok().filter(|path| path.symlink_metadata().is_ok());
        let top = self.repo().map_or(self.folder(), |repo| repo.folder());
        match on_disk.as_ref().and_then(|path| path.strip_prefix(top).ok()) {
            Some(from_top) => self.relative(&path::from_os(from_top)),
            None => path::from_os(typed).trim_start_matches("./").to_owned(),
        }
    }

    pub fn version(&self, path: &str) -> Version {
        let (tree, path) = self.locate(path);
        tree.node(&path).filter(|node| node.kind != Kind::Folder).cloned()
    }

    /// A version that no tree has.
    pub fn new_version(&self, path: &str, bytes: Vec<u8>, executable: bool) -> Version {
        Some(Node::file(&self.locate(path).1, bytes, executable))
    }

    pub fn content_id(&self, path: &str, version: &Version) -> Result<String> {
        let Some(node) = version else { return Ok(ABSENT.to_owned()) };
        let summary = self.locate(path).0.summary(node)?;
        Ok(content_id(summary.digest, summary.executable))
    }

    pub fn is_same_version(&self, path: &str, one: &Version, other: &Version) -> Result<bool> {
        Ok(match (one, other) {
            (Some(one), Some(other)) if one.kind != other.kind => false,
            (Some(one), Some(other)) if one.object.is_some() && other.object.is_some() => {
                one.object == other.object
            }
            _ => self.content_id(path, one)? == self.content_id(path, other)?,
        })
    }

    pub fn has_same_version(&self, other: &Self, path: &str) -> Result<bool> {
        self.is_same_version(path, &self.version(path), &other.version(path))
    }

    /// A small file's bytes, and whether it is executable.
    pub fn small_file(&self, path: &str, version: &Version) -> Result<Option<(Arc<[u8]>, bool)>> {
        let Some(node) = version.as_ref().filter(|node| node.kind == Kind::File) else { return Ok(None) };
        let content = self.locate(path).0.content(node)?;
        Ok(content.bytes.clone().map(|bytes| (bytes, content.executable)))
    }

    /// A small file's bytes, a link's target or a submodule's commit.
    pub fn bytes_of(&self, path: &str, node: &Node) -> Result<Option<Arc<[u8]>>> {
        Ok(self.locate(path).0.content(node)?.bytes.clone())
    }

    /// The version that a commit gave a file, if it edited it.
    pub fn version_from(&self, path: &str, commit: &super::Commit) -> Result<Option<Version>> {
        let (tree, path) = self.locate(path);
        let is_edited = tree.repo().expect("a commit comes from a repository").touches(commit, &path)?;
        is_edited.then(|| Ok(tree.at(commit.id)?.version(&path))).transpose()
    }

    /// The versions that a file has had, from a commit back. Which parent of a merge was the base branch is not known,
    /// so all are followed.
    pub fn versions(&self, path: &str, from: CommitId) -> impl Iterator<Item = Result<Version>> {
        let (tree, path) = self.locate(path);
        let repo = tree.repo().expect("a commit id comes from a repository");
        let newest = tree.at(from).map(|tree| tree.version(&path));
        let edges = repo
            .ancestors(from)
            .take(MOST_COMMITS)
            .flat_map(|commit| commit.parents.into_iter().map(move |parent| (commit.id, parent)));
        let version = move |(commit, parent)| match repo.differs(commit, parent, &path)? {
            true => Ok(Some(tree.at(parent)?.version(&path))),
            false => Ok(None),
        };
        std::iter::once(newest).chain(edges.map(version).filter_map(Result::transpose))
    }

    /// The files that differ between two trees, anywhere in the repository.
    pub fn edited_files(&self, other: &Self) -> Result<Vec<Arc<str>>> {
        let mut paths = self.changed_paths(other)?;
        if let Some((top, others)) = self.top()?.zip(other.top()?) {
            let all = top.changed_paths(others)?.into_iter().map(|path| self.relative(&path));
            paths.extend(all.filter(|path| path.starts_with("../")).map(Arc::from));
        }
        paths.retain(|path| self.version(path).or_else(|| other.version(path)).is_some());
        Ok(paths)
    }
}
