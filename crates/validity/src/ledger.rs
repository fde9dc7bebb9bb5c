//! The changelog's entries, each with the change that brought it to the base branch.
//!
//! A *change* is one first-parent commit of the base branch, such as a squashed or merged pull request. All that the
//! head has on top of the base branch is one more change, the *pending* one. Changes are numbered by [`Depth`]:
//!
//! ```text
//! main    A ---- B ---- C
//!                        \
//! head                    D ---- E ---- uncommitted edits
//! depth   3      2      1 [----------- 0 ---------------]
//! ```
//!
//! The ledger walks back from the head once, and only as far as it is asked to. It knows nothing of git: for each
//! change it is given a [`Rewrite`].

use std::cell::{Ref, RefCell};

use ixbuild_config::changelog::{self, Entry, EntryId};
use ixbuild_core::error::Result;

/// A change's number: 0 is the pending change, 1 the newest that has landed, and so on back.
pub type Depth = usize;
/// The depth of the change that has not landed. It may be empty.
pub const PENDING: Depth = 0;

/// What one change did to the changelog. The entries above these are the same on both sides.
#[derive(Default)]
pub struct Rewrite {
    pub old_tail: Vec<EntryId>,
    pub new_tail: Vec<EntryId>,
}

impl Rewrite {
    /// For each entry of the new tail, its position in the old one. An entry that the change adds has none.
    pub fn pairs(&self) -> Vec<Option<usize>> {
        changelog::pair(&self.old_tail, &self.new_tail)
    }
}

/// How today's changelog differs from the one that stood when a result was measured.
#[derive(Default)]
pub struct Unseen {
    /// The positions of the entries that were added since, in rising order.
    pub entries: Vec<usize>,
    /// Entries that resemble one which the result saw, each with the id of that one. Only history can tell a reworded
    /// entry from another author's.
    pub lookalikes: Vec<(usize, EntryId)>,
    /// The entries that the result saw and that are gone.
    pub gone: Vec<EntryId>,
}

impl Unseen {
    pub fn has(&self, position: usize) -> bool {
        self.entries.binary_search(&position).is_ok()
    }
}

/// Where the walk found that an entry was added.
#[derive(Clone, Default)]
pub struct Landing {
    pub depth: Depth,
    /// Its place in that change's changelog, counted from the end. The last entry has 1.
    pub from_end: usize,
    /// The ids that later changes reworded it from.
    pub earlier_ids: Vec<EntryId>,
}

struct Walk {
    /// For each change that was passed, the positions of today's entries that it added.
    added: Vec<Vec<usize>>,
    /// By position. `from_end` is 0 until the entry's change has been passed.
    landings: Vec<Landing>,
    /// The changelog before the last change that was passed. Each entry is given by its position today, if it has one.
    remaining: Vec<Option<usize>>,
}

type Rewrites<'a> = Box<dyn Fn(Depth) -> Result<Option<Rewrite>> + 'a>;

pub struct Ledger<'a> {
    /// Today's entries. Elsewhere, an entry's *position* is its index here.
    pub entries: Vec<&'a Entry>,
    /// The positions of the entries that waive a landed commit.
    pub commit_waivers: Vec<usize>,
    /// With `defer-landed`: the newest change whose edits are deferred without an entry. All older ones are too.
    pub newest_deferred: Option<Depth>,
    rewrites: Rewrites<'a>,
    walk: RefCell<Walk>,
}

impl<'a> Ledger<'a> {
    /// `rewrites` gives `None` past the oldest change.
    pub fn new(
        entries: Vec<&'a Entry>,
        newest_deferred: Option<Depth>,
        rewrites: impl Fn(Depth) -> Result<Option<Rewrite>> + 'a,
    ) -> Self {
        let walk = Walk {
            added: Vec::new(),
            landings: vec![Landing::default(); entries.len()],
            remaining: (0..entries.len()).map(Some).collect(),
        };
        let waives_commit =
            |&position: &usize| entries[position].cover.and(entries[position].commit.as_ref()).is_some();
        let commit_waivers = (0..entries.len()).filter(waives_commit).collect();
        Self {
            entries,
            commit_waivers,
            newest_deferred,
            rewrites: Box::new(rewrites),
            walk: RefCell::new(walk),
        }
    }

    pub fn entry_ids(&self) -> Vec<EntryId> {
        self.entries.iter().map(|entry| entry.entry_id.clone()).collect()
    }

    /// Compares the ids that a result keeps with today's. This reads no history.
    pub fn unseen_by(&self, seen: &[EntryId]) -> Unseen {
        let (mut unseen, mut gone) = (Unseen::default(), Vec::from_iter(seen.iter().map(Some)));
        for (position, paired) in changelog::pair(seen, &self.entry_ids()).into_iter().enumerate() {
            match paired.and_then(|index| gone[index].take()) {
                None => unseen.entries.push(position),
                Some(then) if then.is_surely(&self.entries[position].entry_id) => {}
                Some(then) => unseen.lookalikes.push((position, then.clone())),
            }
        }
        Unseen { gone: gone.into_iter().flatten().cloned().collect(), ..unseen }
    }

    /// Whether any decision could carry a result that has not seen these entries. This reads no history.
    pub fn may_carry(&self, unseen: &Unseen) -> bool {
        self.newest_deferred.is_some()
            || unseen.entries.iter().any(|&position| self.entries[position].cover.is_some())
    }

    /// An entry that no change is known to have added, as outside git, counts as pending.
    pub fn landing(&self, position: usize) -> Result<Landing> {
        Ok(self.walk_until(|walk| walk.landings[position].from_end > 0)?.landings[position].clone())
    }

    pub fn depth(&self, position: usize) -> Result<Depth> {
        Ok(self.landing(position)?.depth)
    }

    /// The positions of the entries that one change added.
    pub fn added_by(&self, depth: Depth) -> Result<Vec<usize>> {
        Ok(self.walk_until(|walk| walk.added.len() > depth)?.added.get(depth).cloned().unwrap_or_default())
    }

    /// The depth of the last entry that a result saw and that has landed.
    pub fn last_seen_landing(&self, unseen: &Unseen) -> Result<Option<Depth>> {
        let seen = (0..self.entries.len()).rev().filter(|&position| !unseen.has(position));
        seen.map(|position| self.depth(position)).find(|depth| !matches!(depth, Ok(PENDING))).transpose()
    }

    /// Whether a change added an entry that a result has seen. It is then the result's own pull request.
    pub fn has_seen_entry_of(&self, depth: Depth, unseen: &Unseen) -> Result<bool> {
        Ok(self.added_by(depth)?.into_iter().any(|position| !unseen.has(position)))
    }

    /// The depth at which a measured tree's own edits reached the base branch, if they are known to have. The first two
    /// values are as in an [`Origin`](crate::judge::Origin).
    pub fn landed_at(
        &self,
        (base, is_on_base_branch): (Option<Depth>, bool),
        unseen: &Unseen,
    ) -> Result<Option<Depth>> {
        if is_on_base_branch {
            return Ok(base);
        }
        for depth in PENDING + 1..base.unwrap_or_default() {
            if self.has_seen_entry_of(depth, unseen)? {
                return Ok(Some(depth));
            }
        }
        Ok(None)
    }

    fn walk_until(&self, is_far_enough: impl Fn(&Walk) -> bool) -> Result<Ref<'_, Walk>> {
        let mut walk = self.walk.borrow_mut();
        while !is_far_enough(&walk)
            && let Some(rewrite) = (self.rewrites)(walk.added.len())?
        {
            walk.undo(&rewrite);
        }
        drop(walk);
        Ok(self.walk.borrow())
    }
}

impl Walk {
    /// Steps back over one change. The work grows with the rewrite, not with the changelog.
    fn undo(&mut self, rewrite: &Rewrite) {
        let tail = self.remaining.split_off(self.remaining.len().saturating_sub(rewrite.new_tail.len()));
        let (mut old_tail, mut added) = (vec![None; rewrite.old_tail.len()], Vec::new());
        for (index, (&today, paired)) in tail.iter().zip(rewrite.pairs()).enumerate() {
            let Some(position) = today else { continue };
            let landing = &mut self.landings[position];
            if let Some(earlier) = paired {
                old_tail[earlier] = today;
                if rewrite.old_tail[earlier] != rewrite.new_tail[index] {
                    landing.earlier_ids.push(rewrite.old_tail[earlier].clone());
                }
            } else {
                (landing.depth, landing.from_end) = (self.added.len(), tail.len() - index);
                added.push(position);
            }
        }
        self.remaining.extend(old_tail);
        self.added.push(added);
    }
}
