//! A range of commits, each as it is measured.

use std::path::Path;
use std::sync::Arc;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::tree::{Commit, CommitId, Tree};
use ixbuild_sweep::load;
use ixbuild_sweep::snapshot::Workspace;

use crate::Revisions;

pub struct CommitRange<'w> {
    pub workspace: &'w Workspace,
    /// Oldest first, along first parents. It is never empty.
    pub commits: Vec<Commit>,
    /// The files and folders that every commit takes from the work tree.
    pub lent: Vec<String>,
}

impl<'w> CommitRange<'w> {
    /// `A..B` means what it means to git, so it leaves `A` out. The `lent` paths are as typed in the `current` folder.
    pub fn parse(workspace: &'w Workspace, range: &str, lent: &[String], current: &Path) -> Result<Self> {
        let (repo, tree) = (workspace.repo("a range of commits")?, &workspace.tree);
        let Some((start, end)) =
            range.split_once("..").filter(|(start, end)| !start.is_empty() && !end.starts_with('.'))
        else {
            return Err(Error::input(
                format!("`{range}` is no range"),
                "write it as A..B, as in v1.0..HEAD or HEAD~20..",
            ));
        };
        let end = if end.is_empty() { "HEAD" } else { end };
        let commits = repo.range(repo.resolve(start)?, repo.resolve(end)?)?;
        if commits.is_empty() {
            return Err(Error::input(format!("{range} holds no commit"), "put the older commit first"));
        }
        let lent = Vec::from_iter(lent.iter().map(|path| tree.typed_path(current, path)));
        if let Some(path) = lent.iter().find(|path| path.is_empty() || tree.node(path).is_none()) {
            let message = match path.is_empty() {
                true => "--with cannot take the whole workspace".to_owned(),
                false => format!("--with names {path}, which the work tree lacks"),
            };
            return Err(Error::input(message, "name a file or folder inside the workspace"));
        }
        Ok(Self { workspace, commits, lent })
    }

    /// A commit's files with the lent ones. If it has no settings, it gets today's.
    pub fn tree(&self, commit: CommitId) -> Result<Arc<Tree>> {
        let (today, own) = (&self.workspace.tree, self.workspace.tree.at(commit)?);
        Ok(Arc::new(load::with_paths_of(
            &load::with_configs_of(&own, today).unwrap_or(own),
            today,
            &self.lent,
        )))
    }

    pub fn open(&self, commit: CommitId) -> Result<Revisions<'w>> {
        Revisions::of(self.workspace, self.tree(commit)?)
    }
}
