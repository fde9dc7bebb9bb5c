//! Where each changelog entry came from, and where a commit forked from the base branch.
//!
//! History is read back from the head only as far as a question needs.

use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::HashMap;
use std::sync::Arc;

use ixbuild_config::changelog::{self, EntryId};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::lazy::Cache;
use ixbuild_core::tree::{Commit, CommitId, Tree};

use ixbuild_sweep::snapshot::{Snapshot, Workspace};

/// The change that brought an entry to the base branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It has not landed: everything since this merge base.
    Pending(CommitId),
    /// The commit that lies this many first parents before the merge base.
    Landed(usize),
    /// There is no history to ask.
    Unknown,
}

/// How an entry was first written.
pub struct Addition {
    /// On whichever branch it was made. `None` while the entry is uncommitted.
    pub commit: Option<Commit>,
    /// The entry as each later commit had it.
    entry_ids: Vec<EntryId>,
}

fn entry_ids_of(workspace: &Workspace, tree: &Tree) -> Result<Vec<EntryId>> {
    Ok(workspace.history().entries(tree)?.iter().map(|entry| entry.entry_id.clone()).collect())
}

/// Follows the entry at `position` of a tree's changelog back, into merged branches too.
pub fn addition(workspace: &Workspace, tree: &Tree, mut position: usize) -> Result<Addition> {
    let (mut addition, mut entry_ids) =
        (Addition { commit: None, entry_ids: Vec::new() }, entry_ids_of(workspace, tree)?);
    let mut parents = Vec::from_iter(tree.tip()?);
    'back: while let Some(repo) = tree.repo().filter(|_| position < entry_ids.len()) {
        addition.entry_ids.push(entry_ids[position].clone());
        for parent in parents {
            let earlier = entry_ids_of(workspace, &tree.at(parent)?)?;
            if let Some(there) = changelog::pair(&earlier, &entry_ids)[position] {
                let mut commit = repo.commit(parent)?;
                while let Some(&first) = commit.parents.first()
                    && !repo.touches(&commit, changelog::PATH)?
                {
                    commit = repo.commit(first)?;
                }
                (parents, entry_ids, position) = (commit.parents.clone(), earlier, there);
                addition.commit = Some(commit);
                continue 'back;
            }
        }
        break;
    }
    Ok(addition)
}

/// A walk back along the base branch.
#[derive(Default)]
struct Walk {
    /// The commits passed, from the merge base back.
    landed: Vec<Commit>,
    next: Option<CommitId>,
    /// The entries at `next`, each with the position of today's entry that it is.
    entry_ids: Vec<EntryId>,
    today: Vec<Option<usize>>,
    /// For each of today's entries: its origin once that is found, and its position there.
    origins: Vec<Option<(Origin, usize)>>,
    /// Today's entries as the commits passed had them, where that differs.
    earlier: HashMap<usize, Vec<EntryId>>,
}

pub struct Origins<'a> {
    head: &'a Snapshot<'a>,
    merge_base: OnceCell<Result<Option<CommitId>>>,
    pub entry_ids: Vec<EntryId>,
    walk: RefCell<Option<Walk>>,
    trees: Cache<Option<CommitId>, Arc<Tree>>,
    forks: Cache<CommitId, Option<usize>>,
    edited: Cache<CommitId, Arc<[Arc<str>]>>,
}

impl<'a> Origins<'a> {
    /// `merge_base` is that with the base branch, if the caller has named one.
    pub fn new(head: &'a Snapshot<'a>, entry_ids: Vec<EntryId>, merge_base: Option<CommitId>) -> Self {
        let merge_base = merge_base.map(|commit| OnceCell::from(Ok(Some(commit)))).unwrap_or_default();
        Self {
            head,
            merge_base,
            entry_ids,
            walk: RefCell::default(),
            trees: Cache::default(),
            forks: Cache::default(),
            edited: Cache::default(),
        }
    }

    /// A commit's tree, or the head's, with no file hidden. The same one comes back each time.
    pub fn tree(&self, commit: Option<CommitId>) -> Result<Arc<Tree>> {
        self.trees.get(commit, || {
            let whole = self.head.tree.hiding(&[]);
            commit.map(|commit| whole.at(commit)).unwrap_or(Ok(whole)).map(Arc::new)
        })
    }

    /// The files in which a commit differs from its first parent.
    pub fn edited_by(&self, commit: &Commit) -> Result<Arc<[Arc<str>]>> {
        let parent = commit.parents.first().copied().unwrap_or(commit.id);
        self.edited.get(commit.id, || {
            Ok(self.tree(Some(commit.id))?.edited_files(&*self.tree(Some(parent))?)?.into())
        })
    }

    pub fn entry_ids_at(&self, commit: CommitId) -> Result<Vec<EntryId>> {
        entry_ids_of(self.head.workspace, &*self.tree(Some(commit))?)
    }

    /// The newest commit of the head's that the base branch has too.
    pub fn merge_base(&self) -> Result<Option<CommitId>> {
        let find = || {
            let Some((repo, tip)) = self.head.tree.repo().zip(self.head.tree.tip()?) else { return Ok(None) };
            let shared = repo.default_base().map(|base| repo.merge_base(tip, base)).transpose()?;
            Ok(shared.flatten().or(Some(tip)))
        };
        self.merge_base.get_or_init(find).clone()
    }

    fn walk(&self) -> Result<RefMut<'_, Walk>> {
        if self.walk.borrow().is_none() {
            let mut walk = Walk { next: self.merge_base()?, ..Walk::default() };
            let origin = walk.next.map_or(Origin::Unknown, Origin::Pending);
            walk.origins = (0..self.entry_ids.len()).map(|position| Some((origin, position))).collect();
            walk.entry_ids = walk.next.map(|base| self.entry_ids_at(base)).transpose()?.unwrap_or_default();
            walk.today = vec![None; walk.entry_ids.len()];
            for (position, landed) in
                changelog::pair(&walk.entry_ids, &self.entry_ids).into_iter().enumerate()
            {
                if let Some(landed) = landed {
                    (walk.origins[position], walk.today[landed]) = (None, Some(position));
                }
            }
            self.walk.replace(Some(walk));
        }
        Ok(RefMut::map(self.walk.borrow_mut(), |walk| walk.as_mut().expect("it has been started")))
    }

    /// Passes one more commit. Says whether there was one.
    fn step(&self, walk: &mut Walk) -> Result<bool> {
        let (Some(id), Some(repo)) = (walk.next, self.head.tree.repo()) else { return Ok(false) };
        let mut commit = repo.commit(id)?;
        // A branch that merged the base branch and was then fast-forwarded has the base branch as its second parent.
        // The base branch's entries come first, which tells.
        if let [first, second] = commit.parents[..] {
            let leads = |parent| {
                let earlier = self.entry_ids_at(parent)?;
                let paired = changelog::pair(&earlier, &walk.entry_ids);
                Ok::<_, Error>(paired.iter().take(earlier.len()).all(Option::is_some))
            };
            if repo.touches(&commit, changelog::PATH)? && !leads(first)? && leads(second)? {
                commit.parents.reverse();
            }
        }
        if repo.touches(&commit, changelog::PATH)? {
            let parent = commit.parents.first();
            let earlier = parent.map(|&parent| self.entry_ids_at(parent)).transpose()?.unwrap_or_default();
            let mut today = vec![None; earlier.len()];
            for (there, before) in changelog::pair(&earlier, &walk.entry_ids).into_iter().enumerate() {
                let Some(position) = walk.today[there] else { continue };
                if walk.entry_ids[there] != self.entry_ids[position] {
                    walk.earlier.entry(position).or_default().push(walk.entry_ids[there].clone());
                }
                match before {
                    Some(before) => today[before] = Some(position),
                    None => walk.origins[position] = Some((Origin::Landed(walk.landed.len()), there)),
                }
            }
            (walk.entry_ids, walk.today) = (earlier, today);
        }
        walk.next = commit.parents.first().copied();
        walk.landed.push(commit);
        Ok(true)
    }

    /// The commit of the base branch that lies `depth` first parents before the merge base.
    pub fn landed(&self, depth: usize) -> Result<Option<Commit>> {
        let mut walk = self.walk()?;
        while walk.landed.len() <= depth && self.step(&mut walk)? {}
        Ok(walk.landed.get(depth).cloned())
    }

    pub fn origin(&self, position: usize) -> Result<Origin> {
        let mut walk = self.walk()?;
        while walk.origins[position].is_none() && self.step(&mut walk)? {}
        Ok(walk.origins[position].map_or(Origin::Unknown, |(origin, _)| origin))
    }

    /// The commit that brought an entry to the base branch, if one has.
    pub fn landing(&self, position: usize) -> Result<Option<Commit>> {
        if let Origin::Landed(depth) = self.origin(position)? { self.landed(depth) } else { Ok(None) }
    }

    /// The entries whose origin is at most this deep, each with its origin.
    pub fn since(&self, depth: usize) -> Result<Vec<(usize, Origin)>> {
        self.landed(depth)?;
        let found = self
            .walk()?
            .origins
            .iter()
            .enumerate()
            .filter_map(|(at, own)| Some((at, (*own)?.0)))
            .collect::<Vec<_>>();
        Ok(found
            .into_iter()
            .filter(|(_, origin)| !matches!(origin, Origin::Landed(own) if *own > depth))
            .collect())
    }

    /// The other entries that came with the same change.
    pub fn siblings(&self, position: usize) -> Result<Vec<usize>> {
        let (origin, walk) = (self.origin(position)?, self.walk()?);
        let is_sibling =
            |&other: &usize| other != position && walk.origins[other].is_some_and(|own| own.0 == origin);
        Ok((0..self.entry_ids.len()).filter(is_sibling).collect())
    }

    /// The entries of the commits that follow this entry's and edit nothing but the changelog. After a rebase or a
    /// fast-forward, they may be the rest of its change.
    pub fn appended_after(&self, position: usize) -> Result<Vec<usize>> {
        let Origin::Landed(own) = self.origin(position)? else { return Ok(Vec::new()) };
        let mut newest = own;
        while let Some(commit) = newest.checked_sub(1).map(|depth| self.landed(depth)).transpose()?.flatten()
            && self.edited_by(&commit)?.iter().all(|file| &**file == changelog::PATH)
        {
            newest -= 1;
        }
        let is_between = |origin| matches!(origin, Origin::Landed(depth) if (newest..own).contains(&depth));
        Ok(self
            .since(own)?
            .into_iter()
            .filter(|&(_, origin)| is_between(origin))
            .map(|(other, _)| other)
            .collect())
    }

    pub fn addition(&self, position: usize) -> Result<Addition> {
        let tree = self.tree(self.landing(position)?.map(|commit| commit.id))?;
        let there = self.walk()?.origins[position].map_or(position, |(_, there)| there);
        addition(self.head.workspace, &tree, there)
    }

    /// Whether history shows that an entry once had this id, as it does after a rewording.
    pub fn once_was(&self, position: usize, entry_id: &EntryId) -> Result<bool> {
        if self.origin(position)? == Origin::Unknown {
            return Ok(true);
        }
        let mut earlier = self.addition(position)?.entry_ids;
        earlier.extend(self.walk()?.earlier.get(&position).into_iter().flatten().cloned());
        Ok(earlier.iter().any(|own| own == entry_id || entry_id.is_surely(own)))
    }

    /// The depth of the newest commit on the base branch that `commit` builds on.
    pub fn fork(&self, commit: CommitId) -> Result<Option<usize>> {
        let repo = self.head.workspace.repo("finding where a result was measured")?;
        self.forks.get(commit, || {
            let (mut shared, mut depth, mut follows_merge) = (None, 0, true);
            while let Some(landed) = self.landed(depth)? {
                // What the two shared may have lain on the branch that was merged.
                if follows_merge {
                    shared = repo.merge_base(landed.id, commit)?;
                }
                if shared.is_none_or(|shared| shared == landed.id) {
                    return Ok(shared.map(|_| depth));
                }
                (depth, follows_merge) = (depth + 1, landed.parents.len() > 1);
            }
            Ok(None)
        })
    }
}
