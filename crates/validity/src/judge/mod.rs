//! Whether one result counts for one job: is it *fresh*, *behind* or *stale*? A stale result is never reused.
//!
//! A *key* names a benchmark, and each of its points is one *job*. An edit *reaches* a job if it changes the job's inputs.
//! A result has *seen* the changelog entries that stood when it was measured, and only the others can affect it:
//!
//! | Entry | Says |
//! |---|---|
//! | *Waiver* | These edits change no measurement. Its *pins* list each file with its content before and after |
//! | *Deferral* | These edits may change measurements, but nobody measures again now. It has pins too |
//! | *Declaration* | Any other entry: the jobs of these keys are to have fresh results. One that says `append-only` means only the jobs that its change adds; the others are *ordinary* |
//! | *Refresh* | An ordinary entry whose cause lies outside git, such as a new driver. `rerun: false` says that an entry is none |
//!
//! 1. A refresh of the job makes the result stale. No other entry does that by itself.
//! 2. Otherwise, a result whose inputs are today's is fresh.
//! 3. A result whose inputs differ in files alone is *carried* if every edit is covered. It is fresh if waivers suffice,
//!    and behind if it takes a deferral too. The setting `defer-landed` defers the landed edits that have no entry.
//! 4. A declaration of the job ends the deferrals up to its own change, and can outweigh a waiver in that change.
//! 5. A waiver that names a landed `commit` turns the deferrals of that change into waivers. A result that
//!    `defer-landed` carries is fresh once every change that it is [behind by](crate::lags) has such a waiver.
//!
//! [`crate::ledger`] explains changes and their depths.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use ixbuild_config::changelog::{Cover, Entry, EntryId, Pin};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;

use crate::ledger::{Depth, Ledger, PENDING, Unseen};

/// What is known of a measurement. It may be a stored result, one that another tool measured, or the result that a change's base would give.
pub struct Evidence<'e> {
    pub inputs: Inputs<'e>,
    /// The files outside the repository that it read and that have changed, each with its content then and now.
    pub outside: &'e [Pin],
    pub unseen: &'e Unseen,
}

/// How the inputs of a measurement, outside files aside, compare with the job's inputs today.
pub enum Inputs<'e> {
    Same,
    /// They differ, perhaps only by edits of files.
    Edited(Origin<'e>),
    /// They differ in something that no entry can cover, such as a parameter, an image or hardware.
    Different,
}

/// Where in history a measurement was made.
pub struct Origin<'e> {
    /// The name that the job's key had then.
    pub key: &'e str,
    /// The newest landed change that the measured tree included, if that is known.
    pub base: Option<Depth>,
    /// It was measured on that change's own commit, and not on a branch that started there.
    pub is_on_base_branch: bool,
    /// The entries that its branch had added, and that have been edited beyond recognition or removed since.
    pub drafts: &'e [EntryId],
}

/// A decision not to measure again for some edits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Decision {
    /// The waiver or deferral at this position of the changelog.
    Entry(Cover, usize),
    /// A deferral whose commit a later entry has waived.
    WaivedLater { deferral: usize, waiver: usize },
    /// The setting `defer-landed`, which defers all edits of the changes after `from`, up to and including `to`.
    DeferLanded { from: Depth, to: Depth },
}

impl Decision {
    pub fn cover(self) -> Cover {
        match self {
            Self::Entry(cover, _) => cover,
            Self::WaivedLater { .. } => Cover::Waiver,
            Self::DeferLanded { .. } => Cover::Deferral,
        }
    }

    /// The position of the entry that decides.
    pub fn entry(self) -> Option<usize> {
        match self {
            Self::Entry(_, position) | Self::WaivedLater { waiver: position, .. } => Some(position),
            Self::DeferLanded { .. } => None,
        }
    }

    /// What several decisions amount to. One deferral among waivers makes a deferral.
    pub fn cover_of(decisions: &[Self]) -> Option<Cover> {
        decisions.iter().map(|decision| decision.cover()).max()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Fresh or, if one of these decisions is a deferral, behind. A result with today's inputs needs none.
    Counts(Vec<Decision>),
    /// Stale, since no decision covers some change of its inputs.
    InputsChanged,
    /// Stale, because of the refresh at this position of the changelog.
    NeedsRefresh(usize),
}

/// Decisions that together may carry a result, oldest first.
#[derive(Debug, Default, PartialEq)]
pub struct Route {
    pub decisions: Vec<Decision>,
    /// How many of the first ones landed while the result's own pull request was still open. The measured tree lacks
    /// edits that those were made on top of, so a replay is more patient with them.
    pub in_flight: usize,
}

/// The questions about one job and one measurement that take git or analysis to answer. They are slow, so each is asked
/// only when the verdict depends on it. An entry is given by its position in the changelog.
pub trait Facts {
    /// Applies the edits that the route's decisions cover to the measured tree. If the job then has today's inputs, gives
    /// the decisions that this took. An edit that a later change reverted is no longer covered.
    fn replay(&self, route: &Route) -> Result<Option<Vec<Decision>>>;
    /// Whether an entry is a refresh that names the job.
    fn refreshes_job(&self, entry: usize) -> Result<bool>;
    /// Whether history shows that an entry once had this id.
    fn once_had_id(&self, entry: usize, id: &EntryId) -> Result<bool>;
    /// False if a waiver or deferral covers no file that the job depends on.
    fn may_concern_job(&self, entry: usize) -> bool;
    /// Whether a key of this name existed right after a change.
    fn had_key(&self, depth: Depth, key: &str) -> Result<bool>;
    /// Whether the job existed right after a change.
    fn had_job(&self, depth: Depth) -> Result<bool>;
    /// The depth of the landed change that a waiver names as its `commit`, if it names one of the base branch.
    fn waived_depth(&self, entry: usize) -> Result<Option<Depth>>;
    /// Whether a change edits no file but the changelog.
    fn edits_only_changelog(&self, depth: Depth) -> Result<bool>;
    /// Whether, apart from the waived edits, the waiver's change neither adds nor alters a job of this key that
    /// `declaration` names.
    fn is_only_cause(&self, waiver: usize, declaration: usize) -> Result<bool>;
    /// Whether the waived edits reached a job that existed then, and that either the waiver left out or one of
    /// `declarations` declared solely because of them.
    fn is_contested(&self, waiver: usize, declarations: &[usize]) -> Result<bool>;
}

pub fn judge(job: &Job, evidence: &Evidence, ledger: &Ledger, facts: &impl Facts) -> Result<Verdict> {
    let mut for_outside = Vec::new();
    for change in evidence.outside {
        let (decisions, rest) = follow_outside(job, change.clone(), &ledger.entries);
        if rest.before != rest.after {
            return Ok(Verdict::InputsChanged);
        }
        for decision in decisions {
            for_outside.push(with_later_waiver(decision, job, ledger, facts)?);
        }
    }
    let for_inputs = match &evidence.inputs {
        Inputs::Same => Some(Vec::new()),
        Inputs::Different => None,
        Inputs::Edited(origin) => {
            let routes = Case { job, origin, unseen: evidence.unseen, ledger, facts }.routes()?;
            routes.iter().find_map(|route| facts.replay(route).transpose()).transpose()?
        }
    };
    let Some(for_inputs) = for_inputs else { return Ok(Verdict::InputsChanged) };
    if let Some(position) = newest_refresh(evidence.unseen, facts)? {
        return Ok(Verdict::NeedsRefresh(position));
    }
    let distinct: indexmap::IndexSet<_> = for_inputs.into_iter().chain(for_outside).collect();
    Ok(Verdict::Counts(Vec::from_iter(distinct)))
}

/// Follows an outside file through the entries that pin it. Gives those entries, and the part of the change that is left.
///
/// Git holds no version of such a file, so nothing can be replayed. If a result read version 1 of the C library, the
/// machine has version 3, and one waiver pins `1 -> 2`, then `2 -> 3` is left.
pub fn follow_outside(job: &Job, mut change: Pin, entries: &[&Entry]) -> (Vec<Decision>, Pin) {
    let mut decisions = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let Some(cover) = entry.cover.filter(|_| change.before != change.after) else { continue };
        let pin = entry.pins.iter().find(|pin| pin.path == change.path && pin.before == change.before);
        if let Some(pin) = pin.filter(|_| entry.names_key(&job.key) && entry.may_cover_kind(job)) {
            change.before.clone_from(&pin.after);
            decisions.push(Decision::Entry(cover, position));
        }
    }
    (decisions, change)
}

/// Turns a deferral into a waiver, if an entry waives the commit that it came with.
fn with_later_waiver(decision: Decision, job: &Job, ledger: &Ledger, facts: &impl Facts) -> Result<Decision> {
    let Decision::Entry(Cover::Deferral, deferral) = decision else { return Ok(decision) };
    for &waiver in &ledger.commit_waivers {
        let entry = ledger.entries[waiver];
        if entry.names_key(&job.key)
            && entry.may_cover_kind(job)
            && facts.waived_depth(waiver)? == Some(ledger.depth(deferral)?)
        {
            return Ok(Decision::WaivedLater { deferral, waiver });
        }
    }
    Ok(decision)
}

fn newest_refresh(unseen: &Unseen, facts: &impl Facts) -> Result<Option<usize>> {
    for &position in unseen.entries.iter().rev() {
        if facts.refreshes_job(position)? {
            return Ok(Some(position));
        }
    }
    // The result has seen a lookalike only if it is the same entry, reworded.
    for (position, seen_id) in &unseen.lookalikes {
        if facts.refreshes_job(*position)? && !facts.once_had_id(*position, seen_id)? {
            return Ok(Some(*position));
        }
    }
    Ok(None)
}

/// A decision, with the depth of the newest change that it covers.
type Placed = (Depth, Decision);

/// Selects the waivers and deferrals that apply to one result whose inputs were edited.
pub struct Case<'c, F> {
    pub job: &'c Job,
    pub origin: &'c Origin<'c>,
    pub unseen: &'c Unseen,
    pub ledger: &'c Ledger<'c>,
    pub facts: &'c F,
}

impl<F: Facts> Case<'_, F> {
    /// The routes to try, best first: the waivers alone, then with the deferrals, and then with `defer-landed` too.
    ///
    /// A declaration asks for a fresh result, so it ends every deferral up to and including its own change. Suppose that
    /// these changes land after a result was measured, and that each edit reaches the job:
    ///
    /// ```text
    /// depth 4   edit a, with a waiver            the result is fresh
    /// depth 3   edit b, with a deferral          it is behind
    /// depth 2   an entry declares the job        it is stale: b is no longer deferred
    /// depth 1   edit c, with a deferral          it is still stale, because of b
    /// ```
    ///
    /// Without b, it would be fresh at depth 2 unless that entry is a refresh, and behind at depth 1.
    pub fn routes(&self) -> Result<Vec<Route>> {
        let mut covers = Vec::new();
        for &position in &self.unseen.entries {
            if let Some(cover) = self.cover_by(position)? {
                let decision = Decision::Entry(cover, position);
                let decision = with_later_waiver(decision, self.job, self.ledger, self.facts)?;
                covers.push((self.ledger.depth(position)?, decision));
            }
        }
        let is_waiver = |(_, decision): &Placed| decision.cover() == Cover::Waiver;
        let mut candidates = vec![Vec::from_iter(covers.iter().copied().filter(is_waiver))];
        if self.ledger.newest_deferred.is_some() || !covers.iter().all(is_waiver) {
            let (declared_at, own_change) = self.newest_declaration()?;
            covers.retain(|placed| is_waiver(placed) || declared_at.is_none_or(|depth| placed.0 < depth));
            candidates.push(covers.clone());
            for (from, to) in self.deferred_ranges(declared_at, own_change)? {
                covers.retain(|(depth, _)| !(to..from).contains(depth));
                covers.push((to, Decision::DeferLanded { from, to }));
            }
            candidates.push(covers);
        }
        candidates.retain(|placed| !placed.is_empty());
        candidates.dedup();
        candidates.into_iter().map(|placed| self.in_order(placed)).collect()
    }

    fn is_named_by(&self, entry: &Entry) -> bool {
        entry.names_key(&self.job.key) || entry.names_key(self.origin.key)
    }

    /// Whether the key existed when a change landed, so that its author could have named it.
    fn could_be_named_at(&self, depth: Depth) -> Result<bool> {
        Ok(depth == PENDING
            || self.facts.had_key(depth, &self.job.key)?
            || self.facts.had_key(depth, self.origin.key)?)
    }

    /// What an entry is for this job, if it is a waiver or deferral that applies to it.
    ///
    /// An entry applies to the keys that it names. But if the key was still in an open pull request when the entry landed,
    /// the author could not consider it. A deferral then applies all the same, and a waiver does unless it is contested. A
    /// waiver that matches the key, with no `!NAME` and no declaration beside it, is taken at its word.
    fn cover_by(&self, position: usize) -> Result<Option<Cover>> {
        let entry = self.ledger.entries[position];
        let is_relevant = |_: &Cover| {
            entry.covers_own_edits() && entry.may_cover_kind(self.job) && self.facts.may_concern_job(position)
        };
        let Some(cover) = entry.cover.filter(is_relevant) else { return Ok(None) };
        let (depth, is_named) = (self.ledger.depth(position)?, self.is_named_by(entry));
        if cover == Cover::Deferral {
            return Ok((is_named || !self.could_be_named_at(depth)?).then_some(cover));
        }
        let declarations = self.declarations_of_change(depth)?;
        let is_plainly_named = is_named && declarations.is_empty() && !entry.has_exceptions();
        let applies = if is_plainly_named || self.could_be_named_at(depth)? {
            is_named
        } else {
            !self.facts.is_contested(position, &declarations)?
        };
        Ok((applies && !self.is_outweighed(position, &declarations)?).then_some(cover))
    }

    /// The ordinary entries of one change.
    ///
    /// A rebase lands each commit of a pull request as a change of its own. An entry in a later commit that edits nothing
    /// else is a refresh, unless it says `rerun: false`. Then it can only be about the edits before it, and counts with them.
    fn declarations_of_change(&self, depth: Depth) -> Result<Vec<usize>> {
        let (entries, mut positions) = (&self.ledger.entries, self.ledger.added_by(depth)?);
        for later in (PENDING + 1..depth).rev() {
            if !self.facts.edits_only_changelog(later)? {
                break;
            }
            let added = self.ledger.added_by(later)?.into_iter();
            positions.extend(added.filter(|&position| entries[position].rerun == Some(false)));
        }
        positions.retain(|&position| entries[position].is_ordinary());
        Ok(positions)
    }

    /// Whether the waiver's own change also declares the job for the waived edits. The declaration then wins.
    ///
    /// Suppose that one pull request edits `lib.sh`, waives that for all keys, and declares `red`. If it changes `red` in
    /// no other way, the declaration can only be about `lib.sh`, and `red` is measured. If it also adds a point to `red`,
    /// that explains the declaration, and the old points stay fresh. A waiver with no pins is outweighed by any
    /// unseen declaration of the job.
    fn is_outweighed(&self, waiver: usize, declarations: &[usize]) -> Result<bool> {
        let entries = &self.ledger.entries;
        for &declaration in declarations {
            if self.unseen.has(declaration)
                && entries[declaration].outweighs_waiver(self.job)
                && (entries[waiver].pins.is_empty() || self.facts.is_only_cause(waiver, declaration)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_declared_by(&self, position: usize) -> Result<bool> {
        let entry = self.ledger.entries[position];
        let is_of_kind = entry.may_cover_kind(self.job);
        if entry.cover.is_some() || !is_of_kind || !self.is_named_by(entry) {
            return Ok(false);
        }
        // `append-only` declares only the jobs that its change adds.
        Ok(!entry.append_only || !self.facts.had_job(self.ledger.depth(position)? + 1)?)
    }

    /// The depth of the newest unseen entry that declares the job, leaving out the result's own pull request. The second
    /// value is the depth of that pull request, if it was recognised here.
    ///
    /// A result normally has seen its own pull request's entry. If the author added a key to that entry after measuring,
    /// it looks like a new one. So the oldest unseen declaration counts as the result's own if one of its drafts has
    /// the same `pr-link`, or none yet.
    fn newest_declaration(&self) -> Result<(Option<Depth>, Option<Depth>)> {
        let (mut depths, mut own_change) = (Vec::new(), None);
        for &position in &self.unseen.entries {
            if self.is_declared_by(position)? {
                let (depth, id) = (self.ledger.depth(position)?, &self.ledger.entries[position].entry_id);
                if depths.is_empty() && self.origin.drafts.iter().any(|draft| draft.may_share_link(id)) {
                    own_change = Some(depth);
                }
                depths.push(depth);
            }
        }
        Ok((depths.into_iter().filter(|&depth| Some(depth) != own_change).min(), own_change))
    }

    /// The ranges of changes that `defer-landed` defers for this result, as in [`Decision::DeferLanded`], oldest first.
    ///
    /// They start after the result's base, or after the newest declaration if that is later. They leave out the result's own
    /// pull request: if its author edited the job again after measuring, that edit is not deferred. For a result that was
    /// measured on a branch from depth 5, whose pull request landed at depth 3, they cover the changes 4, 2 and 1. A pull
    /// request with no entry is not recognised, so its edits are deferred like any others.
    fn deferred_ranges(
        &self,
        declared_at: Option<Depth>,
        own_change: Option<Depth>,
    ) -> Result<Vec<(Depth, Depth)>> {
        let Some((base, newest)) = self.origin.base.zip(self.ledger.newest_deferred) else {
            return Ok(Vec::new());
        };
        let (mut from, mut ranges) = (declared_at.map_or(base, |depth| depth.min(base)), Vec::new());
        for depth in (newest..from).rev() {
            if own_change == Some(depth) || self.ledger.has_seen_entry_of(depth, self.unseen)? {
                ranges.push((from, depth + 1));
                from = depth;
            }
        }
        ranges.push((from, newest));
        ranges.retain(|(from, to)| to < from);
        Ok(ranges)
    }

    fn in_order(&self, mut placed: Vec<Placed>) -> Result<Route> {
        placed.sort_by_key(|&(depth, _)| Reverse(depth));
        let landed_at =
            self.ledger.landed_at((self.origin.base, self.origin.is_on_base_branch), self.unseen)?;
        Ok(Route {
            in_flight: placed.partition_point(|&(depth, _)| Some(depth) > landed_at),
            decisions: placed.into_iter().map(|(_, decision)| decision).collect(),
        })
    }
}
