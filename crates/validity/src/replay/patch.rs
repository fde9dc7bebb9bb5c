//! The edits that one decision covers, and how they apply to a tree that has other edits too.

use std::collections::HashMap;
use std::sync::Arc;

use ixbuild_config::changelog::Pin;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::lazy::Cache;
use ixbuild_core::tree::{Commit, CommitId, Overlay, Tree, Version, path};

use super::merge::merge;
use crate::judge::Decision;

/// How many of a file's past versions are searched.
const MOST_VERSIONS: usize = 64;
/// How many of them are tried as the start of a pinned edit that has been rebased.
const MOST_REBASED: usize = 16;

#[derive(Clone)]
pub struct Edit {
    pub path: Arc<str>,
    pub before: Version,
    pub after: Version,
}

/// A tree with a patch's edits.
#[derive(Clone)]
pub struct Applied {
    pub tree: Arc<Tree>,
    /// If the tree's own edits were in the way: the tree without those. The patch holds only for a job that cannot
    /// tell that from the whole.
    pub premise: Option<Arc<Tree>>,
    /// The files in which the tree that it was applied to differs from the one that the patch was made on.
    pub divergent: Arc<[Arc<str>]>,
}

pub struct Patch {
    pub decision: Decision,
    /// The trees before and after its edits, where they were made.
    pub before: Arc<Tree>,
    pub after: Arc<Tree>,
    pub edits: Vec<Edit>,
    /// Pins whose content was not found, each with the content after it if that was.
    pub lost: Vec<(Pin, Option<Version>)>,
    /// For `defer-landed`: the base branch's commits that it sums up, oldest first.
    landed: Vec<Commit>,
    /// By the tree's address, which holding the tree keeps from being used again.
    applied: Cache<*const Tree, (Arc<Tree>, Applied)>,
}

impl Patch {
    /// Every edit between two trees.
    pub fn between(decision: Decision, before: Arc<Tree>, after: Arc<Tree>) -> Result<Self> {
        let edit = |path: Arc<str>| Edit { before: before.version(&path), after: after.version(&path), path };
        let edits = after.edited_files(&before)?.into_iter().map(edit).collect();
        Ok(Self {
            decision,
            before,
            after,
            edits,
            lost: Vec::new(),
            landed: Vec::new(),
            applied: Cache::default(),
        })
    }

    /// Notes the commits of the base branch that lead from one of its trees to the other.
    pub fn summing_up(self, landed: Vec<Commit>) -> Self {
        Self { landed, ..self }
    }

    /// The edits that these pins name, made in `context`. Their content is sought in each tree of `sources`, and in
    /// the history of the commit beside it.
    pub fn pinned(
        decision: Decision,
        pins: &[Pin],
        context: &Tree,
        sources: &[(&Tree, CommitId)],
    ) -> Result<Self> {
        let (mut edits, mut lost) = (Vec::new(), Vec::new());
        for pin in pins.iter().filter(|pin| !pin.is_outside()) {
            let mut found = [None, None];
            for &(tree, history) in sources {
                if found.iter().any(Option::is_none) {
                    seek(pin, tree, history, &mut found)?;
                }
            }
            match found {
                [Some(before), Some(after)] => {
                    edits.push(Edit { path: pin.path.as_str().into(), before, after })
                }
                [_, after] => lost.push((pin.clone(), after)),
            }
        }
        Ok(Self::of_edits(decision, context, edits, lost))
    }

    fn of_edits(
        decision: Decision,
        context: &Tree,
        edits: Vec<Edit>,
        lost: Vec<(Pin, Option<Version>)>,
    ) -> Self {
        let side = |pick: fn(&Edit) -> &Version| {
            Arc::new(
                context.with(&edits.iter().map(|edit| (edit.path.clone(), pick(edit).clone())).collect()),
            )
        };
        let (before, after) = (side(|edit| &edit.before), side(|edit| &edit.after));
        Self { decision, before, after, edits, lost, landed: Vec::new(), applied: Cache::default() }
    }

    /// The same patch, with the lost pins whose earlier content `tree` holds. A squash drops such content from git, but a result that
    /// was measured on it has kept it.
    pub fn completed_by(&self, tree: &Tree) -> Result<Self> {
        let (mut edits, mut lost) = (self.edits.clone(), Vec::new());
        for (pin, after) in self.lost.iter().cloned() {
            let before = tree.version(&pin.path);
            match after {
                Some(after) if tree.content_id(&pin.path, &before)? == pin.before => {
                    edits.push(Edit { path: pin.path.into(), before, after })
                }
                after => lost.push((pin, after)),
            }
        }
        Ok(Self::of_edits(self.decision, &self.before, edits, lost))
    }

    pub fn covers(&self, path: &str) -> bool {
        self.edits.iter().any(|edit| *edit.path == *path) || self.lost.iter().any(|(pin, _)| pin.path == path)
    }

    /// The old and new path of each file that moves with its content unchanged.
    pub fn renames(&self) -> Result<Vec<(&Arc<str>, &Arc<str>)>> {
        let mut removed = HashMap::new();
        for edit in self.edits.iter().filter(|edit| edit.after.is_none()) {
            removed.insert(self.before.content_id(&edit.path, &edit.before)?, &edit.path);
        }
        let mut renames = Vec::new();
        for edit in self.edits.iter().filter(|edit| edit.before.is_none() && !removed.is_empty()) {
            let id = self.after.content_id(&edit.path, &edit.after)?;
            renames.extend(removed.get(&id).map(|&old| (old, &edit.path)));
        }
        Ok(renames)
    }

    /// The same patch without the edits that `is_undone` picks.
    pub fn without(self, is_undone: impl Fn(&Edit) -> Result<bool>) -> Result<Self> {
        let mut kept = Vec::new();
        for edit in &self.edits {
            if !is_undone(edit)? {
                kept.push(edit.clone());
            }
        }
        let is_whole = kept.len() == self.edits.len();
        Ok(if is_whole { self } else { Self::of_edits(self.decision, &self.before, kept, self.lost) })
    }

    /// `target` decides the order of lines that the tree and the patch add at one place.
    pub fn apply(&self, tree: &Arc<Tree>, target: &Tree) -> Result<Applied> {
        if Arc::ptr_eq(tree, &self.before) {
            return Ok(Applied { tree: self.after.clone(), premise: None, divergent: Arc::default() });
        }
        let apply = || {
            let (mut merged, mut premise) = (Overlay::new(), Overlay::new());
            for edit in &self.edits {
                let (version, conflict) = self.apply_edit(edit, tree, target)?;
                merged.insert(edit.path.clone(), version);
                premise.extend(conflict.map(|version| (edit.path.clone(), version)));
            }
            // A file that is only renamed takes the tree's own edits along.
            for (old, new) in self.renames()? {
                if let Some((bytes, executable)) = tree.small_file(old, &tree.version(old))? {
                    merged.insert(new.clone(), tree.new_version(new, bytes.to_vec(), executable));
                    premise.remove(old);
                }
            }
            let applied = Applied {
                tree: Arc::new(self.without_emptied_folders(tree.with(&merged))),
                premise: (!premise.is_empty()).then(|| Arc::new(tree.with(&premise))),
                divergent: tree.edited_files(&self.before)?.into(),
            };
            Ok((tree.clone(), applied))
        };
        self.applied.get(Arc::as_ptr(tree), apply).map(|(_, applied)| applied)
    }

    /// The merged file and, after a conflict, its premise.
    fn apply_edit(&self, edit: &Edit, tree: &Tree, target: &Tree) -> Result<(Version, Option<Version>)> {
        let (path, ours) = (&*edit.path, tree.version(&edit.path));
        if tree.is_same_version(path, &ours, &edit.before)? {
            return Ok((edit.after.clone(), None));
        }
        // The tree's own edit may be among those that landed, and have been edited since.
        let versions = self.landed.iter().filter_map(|commit| tree.version_from(path, commit).transpose());
        for landed in versions.take(MOST_VERSIONS) {
            let landed = landed?;
            let (merged, conflict) = merge_files(tree, path, [&edit.before, &ours, &landed], &None, true)?;
            if conflict.is_none() && tree.is_same_version(path, &merged, &landed)? {
                return Ok((edit.after.clone(), None));
            }
        }
        let may_share = !self.landed.is_empty();
        merge_files(tree, path, [&edit.before, &ours, &edit.after], &target.version(path), may_share)
    }

    /// Git holds no empty folder.
    fn without_emptied_folders(&self, tree: Tree) -> Tree {
        let removed = self.edits.iter().filter(|edit| edit.after.is_none());
        let is_emptied = |folder: &&str| {
            !folder.is_empty()
                && tree.node(folder).is_some_and(|node| tree.files_under(node, true).is_empty())
        };
        let folders = removed.filter_map(|edit| path::ancestors(&edit.path).take_while(is_emptied).last());
        let emptied: Overlay = folders.map(|folder| (folder.into(), None)).collect();
        if emptied.is_empty() { tree } else { tree.with(&emptied) }
    }
}

/// As [`merge`]. Files that are not all small conflict as a whole.
pub(super) fn merge_files(
    tree: &Tree,
    path: &str,
    [base, ours, theirs]: [&Version; 3],
    target: &Version,
    may_share: bool,
) -> Result<(Version, Option<Version>)> {
    if may_share && tree.is_same_version(path, ours, theirs)? {
        return Ok((theirs.clone(), None));
    }
    let read = |version| tree.small_file(path, version);
    let (Some((base_text, base_mode)), Some((our_text, our_mode)), Some((their_text, their_mode))) =
        (read(base)?, read(ours)?, read(theirs)?)
    else {
        return Ok((theirs.clone(), Some(base.clone())));
    };
    let target = read(target)?.map(|(bytes, _)| bytes).unwrap_or_default();
    let merged = merge([&base_text, &our_text, &their_text], &target, may_share);
    let is_executable = if their_mode == base_mode { our_mode } else { their_mode };
    let premise = merged.premise.map(|text| tree.new_version(path, text, our_mode));
    Ok((tree.new_version(path, merged.text, is_executable), premise))
}

/// Fills in the versions before and after a pinned edit.
fn seek(pin: &Pin, tree: &Tree, history: CommitId, found: &mut [Option<Version>; 2]) -> Result<()> {
    let path = &*pin.path;
    let note = |version: &Version, found: &mut [Option<Version>; 2]| {
        let id = tree.content_id(path, version)?;
        for (slot, _) in found.iter_mut().zip([&pin.before, &pin.after]).filter(|(_, pinned)| **pinned == id)
        {
            *slot = Some(version.clone());
        }
        Ok::<_, Error>(found[0].is_some())
    };
    let (newest, mut older) = (tree.version(path), Vec::new());
    note(&None, found)?;
    note(&newest, found)?;
    for version in tree.versions(path, history).take(MOST_VERSIONS) {
        let version = version?;
        let has_before = note(&version, found)?;
        older.push(version);
        if has_before && (found[1].is_some() || older.len() > MOST_REBASED) {
            break;
        }
    }
    // After a rebase or a squash, git has the edit only on top of other people's. Taking theirs out gives it back.
    let starts = found[0]
        .clone()
        .map_or_else(|| older.iter().take(MOST_REBASED).cloned().collect(), |before| vec![before]);
    for (moved, start) in
        older.iter().take(MOST_REBASED).flat_map(|moved| starts.iter().map(move |start| (moved, start)))
    {
        if found[1].is_some() {
            break;
        }
        let (version, _) = merge_files(tree, path, [moved, &newest, start], &None, false)?;
        note(&version, found)?;
    }
    Ok(())
}
