//! Finds the landed changes that take an edit back.
//!
//! Comparing each edit with every later one would take quadratic time. Like `git patch-id`, this gives each edit a number
//! that does not depend on where in the file it stands, and looks up the number of its inverse.

use std::collections::HashMap;
use std::sync::Arc;

use ixbuild_core::error::Result;
use ixbuild_core::tree::{Tree, Version};
use ixbuild_store::short_hash;

use super::patch::{Edit, merge_files};
use crate::history::History;
use crate::ledger::{Depth, PENDING};

#[derive(Default)]
pub struct Reverts {
    /// The deepest change that has been read.
    scanned: Depth,
    files: HashMap<Arc<str>, Edits>,
}

/// The changes that edit one file. Its versions are read only if some decision covers the file.
#[derive(Default)]
struct Edits {
    unread: Vec<Depth>,
    by_id: HashMap<u64, Vec<Depth>>,
}

/// The sum of the hashes of the lines that an edit adds, less those of the lines that it removes.
fn edit_id(tree: &Tree, path: &str, [before, after]: [&Version; 2]) -> Result<u64> {
    let sum = |version| match tree.small_file(path, version)? {
        Some((bytes, _)) => {
            Ok(bytes.split_inclusive(|&byte| byte == b'\n').map(short_hash).fold(0, u64::wrapping_add))
        }
        None => tree.content_id(path, version).map(short_hash),
    };
    Ok(sum(after)?.wrapping_sub(sum(before)?))
}

impl Reverts {
    /// Whether a change that landed after the one at `depth` takes exactly this edit back.
    pub fn has_revert_of(&mut self, edit: &Edit, depth: Depth, history: &History) -> Result<bool> {
        // No job depends on the changelog, and nearly every change edits it.
        if depth <= PENDING + 1 || *edit.path == *ixbuild_config::changelog::PATH {
            return Ok(false);
        }
        while self.scanned + 1 < depth {
            for path in history.edited_by(self.scanned + 1)?.iter() {
                self.files.entry(path.clone()).or_default().unread.push(self.scanned + 1);
            }
            self.scanned += 1;
        }
        let (tree, path) = (history.head(), &*edit.path);
        let Some(edits) = self.files.get_mut(path) else { return Ok(false) };
        let version_at = |depth| history.tree_at(depth).map(|tree| tree.version(path));
        while let Some(&later) = edits.unread.last() {
            let id = edit_id(tree, path, [&version_at(later + 1)?, &version_at(later)?])?;
            edits.by_id.entry(id).or_default().extend(edits.unread.pop());
        }
        let candidates = edits.by_id.get(&edit_id(tree, path, [&edit.after, &edit.before])?);
        for &later in candidates.into_iter().flatten().filter(|&&later| later < depth) {
            if is_revert(tree, edit, &version_at(later + 1)?, &version_at(later)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether going from one version of a file to another takes exactly this edit back.
fn is_revert(tree: &Tree, edit: &Edit, from: &Version, to: &Version) -> Result<bool> {
    if tree.is_same_version(&edit.path, from, &edit.after)? {
        return tree.is_same_version(&edit.path, to, &edit.before);
    }
    let (reverted, conflict) = merge_files(tree, &edit.path, [&edit.after, from, &edit.before], to, false)?;
    Ok(conflict.is_none() && tree.is_same_version(&edit.path, &reverted, to)?)
}
