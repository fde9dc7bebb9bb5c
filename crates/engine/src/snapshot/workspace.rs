//! A workspace, and the snapshots of it that a command can ask for. They share what they parse.

use std::path::Path;
use std::sync::Arc;

use super::Snapshot;
use crate::observe::Host;
use crate::sweep::history::History;
use crate::sweep::{self, Age, Loader};
use ixbuild_analysis::Parsed;
use ixbuild_config::settings::Settings;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::tree::{CommitId, Repo, Tree};

pub struct Workspace {
    pub tree: Arc<Tree>,
    pub host: Host,
    pub(super) loader: Loader,
    pub(super) parsed: Parsed,
}

impl Workspace {
    /// Opens the nearest workspace from `folder` upward.
    pub fn find(folder: &Path, allow_generator: bool) -> Result<Self> {
        Self::open(&sweep::find_workspace(folder)?, allow_generator)
    }

    fn open(folder: &Path, allow_generator: bool) -> Result<Self> {
        let tree = Arc::new(Tree::open(folder)?);
        Ok(Self {
            host: Host::new(tree.clone(), |name| std::env::var(name).ok()),
            tree,
            loader: Loader::new(allow_generator),
            parsed: Parsed::default(),
        })
    }

    /// This workspace as another work tree has it.
    pub fn sibling(&self, folder: &Path) -> Result<Self> {
        Self::open(folder, self.loader.allow_generator)
    }

    /// The repository, for a feature that needs history.
    pub fn repo(&self, needed_for: &str) -> Result<&Repo> {
        let outside = || {
            Error::input(
                format!(
                    "{needed_for} needs git history, and {} is not in a git repository",
                    self.tree.folder().display()
                ),
                "run it in a clone",
            )
        };
        self.tree.repo().ok_or_else(outside)
    }

    /// The work tree, or a commit, with faults that stop a command reported.
    pub fn present(&self, tree: Arc<Tree>) -> Result<Snapshot<'_>> {
        Ok(Snapshot::new(self, self.loader.load(&tree, Age::Present)?, tree, false))
    }

    /// A tree that stored jobs were measured on. It has no jobs of its own.
    pub fn measured(&self, tree: Tree) -> Result<Snapshot<'_>> {
        Ok(Snapshot::new(self, self.loader.load(&tree, Age::Measured)?, Arc::new(tree), false))
    }

    /// The commit that a change starts from, read as far as it makes sense.
    pub fn base(&self, commit: CommitId, present: &Settings) -> Result<Snapshot<'_>> {
        self.earlier(commit, Age::Base(present))
    }

    /// As [`Workspace::base`], but quick for many commits, and with no places for messages to point at.
    pub fn past(&self, commit: CommitId, present: &Settings) -> Result<Snapshot<'_>> {
        self.earlier(commit, Age::Past(present))
    }

    fn earlier(&self, commit: CommitId, age: Age) -> Result<Snapshot<'_>> {
        let tree = Arc::new(self.tree.at(commit)?);
        Ok(Snapshot::new(self, self.loader.load(&tree, age)?, tree, true))
    }

    pub fn history(&self) -> &History {
        &self.loader.history
    }
}
