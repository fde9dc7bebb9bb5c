//! The base branch as git has it, by [`Depth`]. Commits are read back from the head only as far as a question needs.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::{self, EntryId};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::lazy::Cache;
use ixbuild_core::tree::{Commit, CommitId, Tree};
use ixbuild_sweep::snapshot::{Snapshot, Workspace};

use crate::ledger::{Depth, Landing, PENDING, Rewrite};

/// How an entry was first written.
pub struct Addition {
    /// The commit that added it, on whichever branch. It is `None` while the entry is uncommitted.
    pub commit: Option<Commit>,
    /// The ids that the entry had on that branch before it was reworded.
    pub earlier_ids: Vec<EntryId>,
}

pub struct History<'a> {
    workspace: &'a Workspace,
    /// The head's tree, with no file hidden.
    head: Arc<Tree>,
    merge_base: OnceCell<Result<Option<CommitId>>>,
    /// The commits at depths 1, 2 and so on. The first parent of each is the next.
    landed: RefCell<Vec<Commit>>,
    trees: Cache<CommitId, Arc<Tree>>,
    forks: Cache<CommitId, Option<Depth>>,
    edited: Cache<Depth, Rc<[Arc<str>]>>,
    edited_across: Cache<Range<Depth>, Rc<HashSet<Arc<str>>>>,
}

impl<'a> History<'a> {
    /// `merge_base` is the head's merge base with the base branch, if the caller has named that branch.
    pub fn new(head: &Snapshot<'a>, merge_base: Option<CommitId>) -> Self {
        Self {
            workspace: head.workspace,
            head: Arc::new(head.tree.hiding(&[])),
            merge_base: merge_base.map(|commit| OnceCell::from(Ok(Some(commit)))).unwrap_or_default(),
            landed: RefCell::default(),
            trees: Cache::default(),
            forks: Cache::default(),
            edited: Cache::default(),
            edited_across: Cache::default(),
        }
    }

    pub fn head(&self) -> &Arc<Tree> {
        &self.head
    }

    /// A commit's tree, with no file hidden. Each call gives the same `Arc`, which caches use as a key.
    pub fn tree_of(&self, commit: CommitId) -> Result<Arc<Tree>> {
        self.trees.get(commit, || self.head.at(commit).map(Arc::new))
    }

    /// The tree right after a change. The head's stands in where there is no such commit.
    pub fn tree_at(&self, depth: Depth) -> Result<Arc<Tree>> {
        self.commit(depth)?.map_or(Ok(self.head.clone()), |commit| self.tree_of(commit.id))
    }

    /// The files that a change edits.
    pub fn edited_by(&self, depth: Depth) -> Result<Rc<[Arc<str>]>> {
        self.edited.get(depth, || match self.commit(depth + 1)? {
            Some(parent) => Ok(self.tree_at(depth)?.edited_files(&*self.tree_of(parent.id)?)?.into()),
            None => Ok(Rc::default()),
        })
    }

    /// The files that some consecutive changes leave other than they found them.
    pub fn edited_across(&self, depths: &Range<Depth>) -> Result<Rc<HashSet<Arc<str>>>> {
        let edited = || self.tree_at(depths.start)?.edited_files(&*self.tree_at(depths.end)?);
        self.edited_across.get(depths.clone(), || Ok(Rc::new(edited()?.into_iter().collect())))
    }

    /// The newest commit that both the head and the base branch have. There is none outside git.
    pub fn merge_base(&self) -> Result<Option<CommitId>> {
        let find = || {
            let Some((repo, tip)) = self.head.repo().zip(self.head.tip()?) else { return Ok(None) };
            let shared = repo.default_base().map(|base| repo.merge_base(tip, base)).transpose()?;
            Ok(shared.flatten().or(Some(tip)))
        };
        self.merge_base.get_or_init(find).clone()
    }

    /// The commit of a change that has landed.
    pub fn commit(&self, depth: Depth) -> Result<Option<Commit>> {
        let mut landed = self.landed.borrow_mut();
        while landed.len() < depth {
            let next =
                landed.last().map_or_else(|| self.merge_base(), |last| Ok(last.parents.first().copied()));
            let Some(id) = next? else { break };
            landed.push(self.with_base_branch_first(id)?);
        }
        Ok(depth.checked_sub(1).and_then(|index| landed.get(index).cloned()))
    }

    /// A branch that merged the base branch and was then fast-forwarded has the base branch as its second parent. The
    /// base branch is the parent whose entries come first in the merged changelog.
    fn with_base_branch_first(&self, id: CommitId) -> Result<Commit> {
        let repo = self.workspace.repo("reading the base branch")?;
        let mut commit = repo.commit(id)?;
        let comes_first = |parent| {
            let rewrite = self.rewrite_between(Some(parent), &*self.tree_of(id)?)?;
            Ok::<_, Error>(rewrite.pairs().iter().take(rewrite.old_tail.len()).all(Option::is_some))
        };
        if let [first, second] = commit.parents[..]
            && repo.touches(&commit, changelog::PATH)?
            && !comes_first(first)?
            && comes_first(second)?
        {
            commit.parents.reverse();
        }
        Ok(commit)
    }

    fn rewrite_between(&self, parent: Option<CommitId>, tree: &Tree) -> Result<Rewrite> {
        let earlier = parent.map_or_else(|| Ok(Arc::new(Tree::in_memory([]))), |id| self.tree_of(id))?;
        let [old_tail, new_tail] = self.workspace.history().changelog_tails([&earlier, tree])?;
        Ok(Rewrite { old_tail, new_tail })
    }

    /// What a change did to the changelog. It is `None` past the first commit, and outside git.
    pub fn rewrite(&self, depth: Depth) -> Result<Option<Rewrite>> {
        if depth == PENDING {
            return self.merge_base()?.map(|base| self.rewrite_between(Some(base), &self.head)).transpose();
        }
        let Some((commit, repo)) = self.commit(depth)?.zip(self.head.repo()) else { return Ok(None) };
        Ok(Some(match repo.touches(&commit, changelog::PATH)? {
            true => self.rewrite_between(commit.parents.first().copied(), &*self.tree_of(commit.id)?)?,
            false => Rewrite::default(),
        }))
    }

    /// Follows an entry from the change that landed it into the branch that the change merged.
    pub fn addition(&self, &Landing { depth, mut from_end, .. }: &Landing) -> Result<Addition> {
        let mut addition = Addition { commit: self.commit(depth)?, earlier_ids: Vec::new() };
        let Some((repo, tip)) = self.head.repo().zip(self.head.tip()?) else { return Ok(addition) };
        'back: loop {
            let (tree, parents) = match &addition.commit {
                Some(commit) => (self.tree_of(commit.id)?, commit.parents.clone()),
                None => (self.head.clone(), vec![tip]),
            };
            for parent in parents {
                let rewrite = self.rewrite_between(Some(parent), &tree)?;
                let (old_tail, new_tail) = (&rewrite.old_tail, &rewrite.new_tail);
                if from_end > new_tail.len() {
                    from_end = from_end - new_tail.len() + old_tail.len();
                } else if let Some(&Some(index)) = rewrite.pairs().get(new_tail.len() - from_end) {
                    from_end = old_tail.len() - index;
                    addition.earlier_ids.push(old_tail[index].clone());
                } else {
                    continue;
                }
                let mut commit = repo.commit(parent)?;
                while let Some(&first) = commit.parents.first()
                    && !repo.touches(&commit, changelog::PATH)?
                {
                    commit = repo.commit(first)?;
                }
                addition.commit = Some(commit);
                continue 'back;
            }
            return Ok(addition);
        }
    }

    /// The depth of a commit that is itself a change of the base branch.
    pub fn depth_of(&self, revision: &str) -> Result<Option<Depth>> {
        let Some(commit) = self.head.repo().and_then(|repo| repo.try_resolve(revision)) else {
            return Ok(None);
        };
        let Some(depth) = self.fork(commit)? else { return Ok(None) };
        Ok(self.commit(depth)?.filter(|landed| landed.id == commit).map(|_| depth))
    }

    /// The newest landed change that a commit includes.
    pub fn fork(&self, commit: CommitId) -> Result<Option<Depth>> {
        let repo = self.workspace.repo("finding where a result was measured")?;
        self.forks.get(commit, || {
            let (mut shared, mut has_passed_merge) = (None::<Commit>, true);
            for depth in PENDING + 1.. {
                let Some(landed) = self.commit(depth)? else { break };
                // The shared commit may lie on a branch that was merged. That shows once the walk is older than it.
                let is_overdue = shared.as_ref().is_none_or(|shared| landed.time <= shared.time);
                if has_passed_merge && (is_overdue || landed.parents.is_empty()) {
                    shared = repo.merge_base(landed.id, commit)?.map(|id| repo.commit(id)).transpose()?;
                    has_passed_merge = false;
                }
                if shared.as_ref().is_none_or(|shared| shared.id == landed.id) {
                    return Ok(shared.map(|_| depth));
                }
                has_passed_merge |= landed.parents.len() > 1;
            }
            Ok(None)
        })
    }
}
