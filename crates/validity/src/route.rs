//! Which waivers and deferrals may carry one result, and in which order.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::tree::{CommitId, Tree};

use crate::carry::{Carried, Chain, Edit, Step, Subject};
use crate::change::{Change, ChangeKind, Impact};
use crate::invalidations::{Invalidations, Unseen};
use crate::origins::Origin;
use ixbuild_sweep::snapshot::Snapshot;

/// When a result was measured.
pub struct Measured<'m> {
    pub unseen: &'m Unseen,
    /// Its key's name then.
    pub key: &'m str,
    /// Its commit, and the base branch's commit under that, as far as this clone has them.
    pub commits: Vec<CommitId>,
}

pub struct Route {
    /// A tree that is close to the one measured.
    pub anchor: Arc<Tree>,
    /// The steps that would leave it fresh, and then those that would leave it behind, if there are any.
    pub chains: Vec<Chain>,
}

/// What has been worked out for earlier routes, by the positions of entries.
#[derive(Default)]
pub struct Router<'a> {
    steps: Cache<usize, Option<Rc<Step>>>,
    /// By the depths of a run's ends.
    runs: Cache<(usize, usize), Rc<Step>>,
    past: Cache<CommitId, Rc<Snapshot<'a>>>,
    outweighed: Cache<(usize, usize, Arc<str>), bool>,
    contested: Cache<usize, bool>,
}

/// A step, with the depth on the base branch at which it ends. One that has not landed has none.
type Placed = (Option<usize>, Rc<Step>);

/// One job's result, on its way.
struct RouteFinder<'j, 'a> {
    router: &'j Router<'a>,
    invalidations: &'j Invalidations<'a>,
    job: &'j Job,
    measured: &'j Measured<'j>,
}

impl<'a> Router<'a> {
    /// Whether anything could carry a result that has not seen these entries.
    pub fn may_carry(invalidations: &Invalidations, unseen: &Unseen) -> bool {
        let covers = |&position: &usize| invalidations.changelog.entries[position].cover.is_some();
        invalidations.head.tree.repo().is_some()
            && (invalidations.head.config.settings.defer_landed.0 || unseen.entries.iter().any(covers))
    }

    pub fn route(
        &self,
        invalidations: &Invalidations<'a>,
        subject: &Subject,
        measured: &Measured,
    ) -> Result<Route> {
        if !Self::may_carry(invalidations, measured.unseen) {
            return Ok(Route { anchor: invalidations.origins.tree(None)?, chains: Vec::new() });
        }
        let finder = RouteFinder { router: self, invalidations, job: subject.job, measured };
        let mut steps = Vec::new();
        for &position in &measured.unseen.entries {
            steps.extend(finder.step(position, subject)?);
        }
        let fork = finder.fork()?;
        let arrival = finder.arrival(fork)?;
        let in_order = |mut steps: Vec<Placed>| {
            steps.sort_by_key(|(depth, _)| Reverse(*depth));
            let in_flight = steps.partition_point(|(depth, _)| arrival.is_none() || *depth > arrival);
            Chain { in_flight, steps: steps.into_iter().map(|(_, step)| step).collect() }
        };
        let is_waiver = |(_, step): &Placed| step.carried.cover() == Cover::Waiver;
        let waivers = in_order(steps.iter().filter(|step| is_waiver(step)).cloned().collect());
        let all = finder.with_deferrals(steps, fork)?;
        let behind = (!all.iter().all(is_waiver)).then(|| in_order(all));
        let anchor = fork.map(|depth| invalidations.origins.landed(depth)).transpose()?.flatten();
        Ok(Route {
            anchor: invalidations.origins.tree(anchor.map(|commit| commit.id))?,
            chains: [waivers].into_iter().chain(behind).filter(|own| !own.steps.is_empty()).collect(),
        })
    }

    /// The edits that an entry covers. Outside git there are none.
    pub fn step(
        &self,
        invalidations: &Invalidations,
        position: usize,
        cover: Cover,
    ) -> Result<Option<Rc<Step>>> {
        self.steps.get(position, || {
            let (origins, pins) = (&invalidations.origins, &invalidations.changelog.entries[position].pins);
            let (added, tip) = (origins.addition(position)?.commit, invalidations.head.tree.tip()?);
            let parent = added.as_ref().map_or(tip, |commit| commit.parents.first().copied());
            let Some((parent, tip)) = parent.zip(tip) else { return Ok(None) };
            let (added, carried) = (added.map(|commit| commit.id), Carried::Entry(cover, position));
            let (before, after, head) =
                (origins.tree(Some(parent))?, origins.tree(added)?, origins.tree(None)?);
            let step = match pins.is_empty() {
                true => Step::between(carried, before, after),
                false => {
                    Step::pinned(carried, pins, &before, &[(&after, added.unwrap_or(tip)), (&head, tip)])
                }
            };
            // An edit that was reverted is no longer covered, so it is paid for if it lands again.
            let depth = if let Origin::Landed(depth) = origins.origin(position)? { depth } else { 0 };
            let is_undone = |edit: &Edit| {
                for commit in (0..depth).filter_map(|depth| origins.landed(depth).transpose()) {
                    let commit = commit?;
                    if origins.edited_by(&commit)?.contains(&edit.path) {
                        let version = |id| origins.tree(id).map(|tree| tree.version(&edit.path));
                        let (from, to) =
                            (version(commit.parents.first().copied())?, version(Some(commit.id))?);
                        if edit.is_reverted_by(&head, &from, &to)? {
                            return Ok(true);
                        }
                    }
                }
                Ok(false)
            };
            step?.without(is_undone).map(|step| Some(Rc::new(step)))
        })
    }
}

impl<'a> RouteFinder<'_, 'a> {
    fn entry(&self, position: usize) -> &'a Entry {
        &self.invalidations.changelog.entries[position]
    }

    fn is_named_by(&self, entry: &Entry) -> bool {
        entry.names_key(&self.job.key) || entry.names_key(self.measured.key)
    }

    fn depth(&self, position: usize) -> Result<Option<usize>> {
        Ok(if let Origin::Landed(depth) = self.invalidations.origins.origin(position)? {
            Some(depth)
        } else {
            None
        })
    }

    fn past(&self, commit: CommitId) -> Result<Rc<Snapshot<'a>>> {
        self.router.past.get(commit, || self.invalidations.past(commit).map(Rc::new))
    }

    /// The entry's step, if it is a waiver or deferral that holds for the job.
    fn step(&self, position: usize, subject: &Subject) -> Result<Option<Placed>> {
        let entry = self.entry(position);
        let may_matter = entry.pins.is_empty() || entry.pins.iter().any(|pin| subject.depends_on(&pin.path));
        let Some(cover) = entry.cover.filter(|_| may_matter && entry.covers_kind(self.job, true)) else {
            return Ok(None);
        };
        let Some(step) = self.router.step(self.invalidations, position, cover)? else { return Ok(None) };
        let mut declaring = self.invalidations.origins.siblings(position)?;
        let appended = self.invalidations.origins.appended_after(position)?;
        declaring.extend(appended.into_iter().filter(|&other| self.entry(other).rerun == Some(false)));
        declaring.retain(|&other| self.entry(other).is_ordinary());
        let is_named = self.is_named_by(entry);
        let needs_no_asking =
            is_named && (cover == Cover::Deferral || declaring.is_empty() && !entry.has_exceptions());
        let holds = match needs_no_asking || self.key_existed(position)? {
            true => is_named,
            false => cover == Cover::Deferral || !self.is_contested(position, &step, &declaring)?,
        };
        for other in
            declaring.into_iter().filter(|other| holds && self.measured.unseen.entries.contains(other))
        {
            if cover == Cover::Waiver && self.is_outweighed(position, other, &step)? {
                return Ok(None);
            }
        }
        holds.then(|| Ok((self.depth(position)?, step))).transpose()
    }

    /// Whether the entry's author could have named the job's key.
    fn key_existed(&self, position: usize) -> Result<bool> {
        let Some(commit) = self.invalidations.origins.landing(position)? else { return Ok(true) };
        let then = self.past(commit.id)?;
        Ok([&*self.job.key, self.measured.key].into_iter().any(|key| then.config.key(key).is_some()))
    }

    /// Whether an entry beside a waiver declares the job's key for nothing but the waived edits.
    fn is_outweighed(&self, waiver: usize, other: usize, step: &Step) -> Result<bool> {
        let (entry, key) = (self.entry(other), &self.job.key);
        if !entry.outweighs_waiver(self.job) || self.entry(waiver).pins.is_empty() {
            return Ok(entry.outweighs_waiver(self.job));
        }
        self.router.outweighed.get((waiver, other, key.clone()), || {
            let look = |change: &Change| {
                let mut jobs = Change::covered(change.after, entry);
                jobs.retain(|&job| change.after.job(job).key == *key);
                Ok(has_no_other_cause(&change.impacts(&jobs, false)?.iter().collect::<Vec<_>>(), step))
            };
            Ok(self.invalidations.with_change(waiver, look)?.unwrap_or(true))
        })
    }

    /// Whether the waived edits were not neutral for every job that they reached. Then they say nothing of a new key.
    fn is_contested(&self, waiver: usize, step: &Step, declaring: &[usize]) -> Result<bool> {
        let entry = self.entry(waiver);
        let look = |change: &Change| {
            let impacts = change.all_impacts()?;
            let is_reached = |impact: &Impact| impact.files.iter().any(|file| step.covers(file));
            let is_declared_for_it = |job: &Job, other: &Entry| {
                let of_key = impacts.iter().filter(|(own, _)| own.key == job.key && other.covers(own, false));
                other.covers(job, false)
                    && (entry.pins.is_empty()
                        || has_no_other_cause(&Vec::from_iter(of_key.map(|own| &own.1)), step))
            };
            Ok(impacts.iter().filter(|(_, impact)| is_reached(impact)).any(|(job, _)| {
                entry.covers_kind(job, true) && !entry.names_key(&job.key)
                    || declaring.iter().any(|&other| is_declared_for_it(job, self.entry(other)))
            }))
        };
        self.router
            .contested
            .get(waiver, || Ok(self.invalidations.with_change(waiver, look)?.unwrap_or(true)))
    }

    /// The depth of the base branch's commit that the result was measured on, or on top of.
    fn fork(&self) -> Result<Option<usize>> {
        for &commit in &self.measured.commits {
            if let Some(depth) = self.invalidations.origins.fork(commit)? {
                return Ok(Some(depth));
            }
        }
        // A result that outlived its commits was valid, if ever, where the last entry that it saw landed.
        let entries = (0..self.invalidations.changelog.entries.len()).rev();
        let mut seen = entries.filter(|position| !self.measured.unseen.entries.contains(position));
        seen.find_map(|position| self.depth(position).transpose()).transpose()
    }

    /// The depth at which the edits that the result was measured with reached the base branch, if that is known.
    fn arrival(&self, fork: Option<usize>) -> Result<Option<usize>> {
        let forked_at = fork.map(|depth| self.invalidations.origins.landed(depth)).transpose()?.flatten();
        if forked_at.is_some_and(|commit| self.measured.commits.first() == Some(&commit.id)) {
            return Ok(fork);
        }
        let Some(fork) = fork else { return Ok(None) };
        let seen_since = self.invalidations.origins.since(fork)?.into_iter().filter_map(
            |(position, origin)| match origin {
                Origin::Landed(depth)
                    if depth < fork && !self.measured.unseen.entries.contains(&position) =>
                {
                    Some(depth)
                }
                _ => None,
            },
        );
        Ok(seen_since.min())
    }

    /// Whether an entry asks for the job to be measured.
    fn is_declared_by(&self, position: usize) -> Result<bool> {
        let entry = self.entry(position);
        let speaks_of_it = [false, true].into_iter().any(|wide| entry.covers_kind(self.job, wide));
        if entry.cover.is_some() || !speaks_of_it || !self.is_named_by(entry) {
            return Ok(false);
        }
        let before = match self.invalidations.origins.origin(position)? {
            Origin::Pending(base) if entry.append_only => Some(base),
            Origin::Landed(depth) if entry.append_only => {
                self.invalidations.origins.landed(depth + 1)?.map(|own| own.id)
            }
            _ => None,
        };
        before.map_or(Ok(true), |before| Ok(self.past(before)?.counterpart(self.job).is_none()))
    }

    /// The unseen entries that declare the job, and those of the pull request that the result was measured for, whose
    /// keys were still to be edited then.
    fn declarations(&self, fork: Option<usize>) -> Result<(Vec<usize>, Vec<usize>)> {
        let (origins, unseen) = (&self.invalidations.origins, self.measured.unseen);
        let mut declaring = Vec::new();
        for &position in &unseen.entries {
            if self.is_declared_by(position)? {
                declaring.push(position);
            }
        }
        let fork = fork.filter(|_| !declaring.is_empty() && !unseen.gone.is_empty());
        let Some(fork) = fork.map(|depth| origins.landed(depth)).transpose()?.flatten() else {
            return Ok((declaring, Vec::new()));
        };
        let (first, landed) = (declaring[0], origins.entry_ids_at(fork.id)?);
        let mut drafts = unseen.gone.iter().filter(|entry_id| !landed.contains(entry_id));
        if !drafts.any(|draft| draft.may_share_link(&self.entry(first).entry_id)) {
            return Ok((declaring, Vec::new()));
        }
        let siblings = origins.siblings(first)?;
        Ok(declaring.into_iter().partition(|other| *other != first && !siblings.contains(other)))
    }

    /// The steps for a result that may end up behind. An entry that declares the job asks for a fresh result, so
    /// nothing up to the last one that the result was not measured for counts as deferred.
    fn with_deferrals(&self, mut steps: Vec<Placed>, fork: Option<usize>) -> Result<Vec<Placed>> {
        let defers_landed = self.invalidations.head.config.settings.defer_landed.0;
        if !defers_landed && steps.iter().all(|(_, step)| step.carried.cover() == Cover::Waiver) {
            return Ok(steps);
        }
        let (declaring, own) = self.declarations(fork)?;
        let last = declaring
            .iter()
            .map(|&position| self.depth(position))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min();
        steps.retain(|(depth, step)| {
            step.carried.cover() == Cover::Waiver || last.is_none_or(|last| *depth < last)
        });
        let Some(mut from) = last.map_or(fork, |last| last.min(fork)).filter(|_| defers_landed) else {
            return Ok(steps);
        };
        // A commit that brought an entry which the result has seen is its own pull request, later edits and all.
        let unseen: HashSet<_> =
            self.measured.unseen.entries.iter().filter(|entry| !own.contains(entry)).collect();
        let mut stops = Vec::new();
        for (position, origin) in self.invalidations.origins.since(from)? {
            if let Origin::Landed(depth) = origin
                && depth < from
                && !unseen.contains(&position)
            {
                stops.push(depth);
            }
        }
        stops.sort_by_key(|&depth| Reverse(depth));
        for to in stops.into_iter().map(|depth| depth + 1).chain([0]) {
            if to < from {
                steps.retain(|(depth, _)| depth.is_none_or(|depth| !(to..from).contains(&depth)));
                steps.push((Some(to), self.run(from, to)?));
            }
            from = to.saturating_sub(1);
        }
        Ok(steps)
    }

    /// All that landed between two depths, as one step.
    fn run(&self, from: usize, to: usize) -> Result<Rc<Step>> {
        let origins = &self.invalidations.origins;
        let commit = |depth| origins.landed(depth).map(|commit| commit.expect("the walk has passed it"));
        let tree = |depth| origins.tree(Some(commit(depth)?.id));
        self.router.runs.get((from, to), || {
            let commits = (to..from).rev().map(commit).collect::<Result<_>>()?;
            Step::landed(commits, tree(from)?, tree(to)?).map(Rc::new)
        })
    }
}

/// Whether all that a change does to these jobs is in files that the step covers.
fn has_no_other_cause(impacts: &[&Impact], step: &Step) -> bool {
    impacts.iter().all(|impact| {
        impact.status == ChangeKind::Unchanged
            || impact.is_coverable && impact.files.iter().all(|file| step.covers(file))
    })
}
