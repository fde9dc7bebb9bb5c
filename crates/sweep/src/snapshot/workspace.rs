//! A workspace, and the snapshots of it that a command can ask for. They share one memo.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use ixbuild_analysis::Memo;
use ixbuild_config::settings::Settings;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::tree::{CommitId, Repo, Tree};
use ixbuild_store::Store;

use super::Snapshot;
use crate::history::History;
use crate::load;
use crate::load::{Age, Config, Loader};
use ixbuild_observe::Host;

/// The memo's file in `.ixcache`.
const MEMO: &str = "analyses";
/// Fewer analyses than this are as quickly done again as saved.
const LEAST_SAVED: usize = 32;

pub struct Workspace {
    pub tree: Arc<Tree>,
    pub host: Host,
    pub(super) loader: Loader,
    memo: OnceLock<Arc<Memo>>,
}

impl Workspace {
    /// Opens the nearest workspace from `folder` upward.
    pub fn find(folder: &Path, allow_generator: bool) -> Result<Self> {
        Self::open(&load::find_workspace(folder)?, allow_generator)
    }

    fn open(folder: &Path, allow_generator: bool) -> Result<Self> {
        let tree = Arc::new(Tree::open(folder)?);
        Ok(Self {
            host: Host::new(tree.clone(), |name| std::env::var(name).ok()),
            tree,
            loader: Loader::new(allow_generator),
            memo: OnceLock::new(),
        })
    }

    /// This workspace as another work tree has it.
    pub fn sibling(&self, folder: &Path) -> Result<Self> {
        Ok(Self { memo: self.memo().clone().into(), ..Self::open(folder, self.loader.allow_generator)? })
    }

    /// Tells this build of ixbuild from every other. It goes by content, so that a memo can move between machines with its binary.
    fn build(&self) -> Option<Digest> {
        Some(self.tree.digests().of_file(Path::new("/proc/self/exe")).ok()?.digest)
    }

    /// It starts with what an earlier command saved.
    pub fn memo(&self) -> &Arc<Memo> {
        let load = || Memo::load(&self.tree.cached(MEMO)?, self.build()?);
        self.memo.get_or_init(|| Arc::new(load().unwrap_or_default()))
    }

    /// Keeps for the next command what this one has worked out, if that took long.
    pub fn save_caches(&self) {
        let memo = self.memo.get().filter(|memo| memo.analysed() >= LEAST_SAVED);
        let build = memo.and_then(|_| self.build());
        if (memo.is_some() || self.tree.digests().are_worth_saving())
            && let Ok(store) = Store::local(&self.tree)
        {
            store.save_digests(&self.tree);
            if let Some((memo, build)) = memo.zip(build).filter(|_| !store.is_tracked) {
                store.cache(MEMO, &memo.save(build));
            }
        }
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
    pub fn base(&self, commit: CommitId, head: &Config) -> Result<Snapshot<'_>> {
        self.earlier(commit, Age::Base(head))
    }

    /// As [`Workspace::base`], but quick for many commits, and with no places for messages to point at.
    pub fn past(&self, commit: CommitId, present: &Settings) -> Result<Snapshot<'_>> {
        self.earlier(commit, Age::Past(present))
    }

    /// As [`Workspace::past`]. A commit from before the sweep existed has the configs of `today`, and any has its `lent` paths.
    pub fn past_with_configs(
        &self,
        commit: CommitId,
        today: &Snapshot,
        lent: &[String],
    ) -> Result<Snapshot<'_>> {
        let (own, files) = (self.tree.at(commit)?, today.tree.hiding(&[]));
        match load::with_configs_of(&own, &files) {
            None if lent.is_empty() => self.past(commit, &today.config.settings),
            tree => self.present(Arc::new(load::with_paths_of(&tree.unwrap_or(own), &files, lent))),
        }
    }

    fn earlier(&self, commit: CommitId, age: Age) -> Result<Snapshot<'_>> {
        let tree = Arc::new(self.tree.at(commit)?);
        Ok(Snapshot::new(self, self.loader.load(&tree, age)?, tree, true))
    }

    pub fn allows_generator(&self) -> bool {
        self.loader.allow_generator
    }

    pub fn history(&self) -> &History {
        &self.loader.history
    }
}
