//! What a result is behind by, and which curves to catch up first.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_config::changelog::Cover;
use ixbuild_core::error::Result;
use ixbuild_core::job::JobKind;
use ixbuild_core::tree::{Commit, CommitId, Tree};

use crate::cost::Budget;
use crate::{Action, Item, Plan};
use ixbuild_validity::carry::Carried;
use ixbuild_validity::origins::Origin;
use ixbuild_validity::verdict::{Stale, Valid};

/// One deferred change.
pub struct Lag {
    /// How far back on the base branch it lies, if it has landed.
    depth: Option<usize>,
    /// `None` while it is uncommitted.
    pub commit: Option<Commit>,
    /// The position of the entry that defers it, unless `defer-landed` does.
    pub entry: Option<usize>,
    trees: [Arc<Tree>; 2],
}

impl Plan<'_> {
    /// The deferred changes since a result that edit its job's files, oldest first.
    fn edits_since<'p>(&'p self, item: &'p Item, valid: &'p Valid) -> Result<Vec<Lag>> {
        let (invalidations, mut lags) = (&self.freshness.invalidations, Vec::new());
        for &carried in &valid.carried {
            match carried {
                Carried::Entry(Cover::Waiver, _) => {}
                Carried::Entry(cover, position) => {
                    let Some(step) = self.freshness.carrier.router.step(invalidations, position, cover)?
                    else {
                        continue;
                    };
                    let (depth, commit) = match invalidations.origins.origin(position)? {
                        Origin::Landed(depth) => (Some(depth), invalidations.origins.landed(depth)?),
                        _ => (None, invalidations.origins.addition(position)?.commit),
                    };
                    lags.push(Lag {
                        depth,
                        commit,
                        entry: Some(position),
                        trees: [step.before.clone(), step.after.clone()],
                    });
                }
                Carried::Landed { from, to } => {
                    lags.extend(self.landed_edits(item, valid, [from, to])?.into_iter().rev())
                }
            }
        }
        Ok(lags)
    }

    /// Newest first.
    fn landed_edits(&self, item: &Item, valid: &Valid, [from, to]: [CommitId; 2]) -> Result<Vec<Lag>> {
        let (origins, mut lags) = (&self.freshness.invalidations.origins, Vec::new());
        let differences = self.freshness.differences(&item.job, &item.resolved, &valid.stored)?;
        let mut depth = origins.fork(to)?.unwrap_or_default();
        let entries = origins.since(origins.fork(from)?.unwrap_or_default())?;
        while let Some(commit) = origins.landed(depth)?.filter(|commit| commit.id != from) {
            // A difference with no path comes from a workflow.
            let is_behind = |file: &Arc<str>| {
                differences.iter().any(|own| match own.entry.path() {
                    Some(path) => path == "." || ixbuild_core::tree::path::below(file, path).is_some(),
                    None => self.revisions.head.workflows().any(|workflow| *workflow == **file),
                })
            };
            let is_waived = |file: &Arc<str>| {
                let landed = entries.iter().filter(|(_, origin)| *origin == Origin::Landed(depth));
                landed.map(|&(position, _)| &self.revisions.changelog.entries[position]).any(|entry| {
                    entry.cover == Some(Cover::Waiver)
                        && entry.covers(&item.job, true)
                        && (entry.pins.is_empty() || entry.pins.iter().any(|pin| *pin.path == **file))
                })
            };
            if origins.edited_by(&commit)?.iter().any(|file| is_behind(file) && !is_waived(file)) {
                let trees = [origins.tree(commit.parents.first().copied())?, origins.tree(Some(commit.id))?];
                lags.push(Lag { depth: Some(depth), commit: Some(commit), entry: None, trees });
            }
            depth += 1;
        }
        Ok(lags)
    }

    /// The changes that a job's result is behind by, oldest first. An edit of code that it does not reach is none.
    pub fn lags(&self, item: &Item) -> Result<Vec<Lag>> {
        let Ok(valid) = &item.verdict else { return Ok(Vec::new()) };
        let mut lags = Vec::new();
        for lag in self.edits_since(item, valid)? {
            let pins =
                lag.entry.iter().flat_map(|&position| &self.revisions.changelog.entries[position].pins);
            if pins.clone().any(|pin| pin.is_outside())
                || self.freshness.carrier.may_differ(&item.job, &valid.stored, &lag.trees)?
            {
                lags.push(lag);
            }
        }
        Ok(lags)
    }

    /// Runs the curves that are behind, whole and oldest first, as far as the budget that other jobs leave allows.
    pub(super) fn catch_up(&mut self, budget: &Budget) -> Result<()> {
        let head = &self.revisions.head;
        let mut curves: IndexMap<String, (Option<usize>, Vec<usize>)> = IndexMap::new();
        for (index, item) in self.items.iter().enumerate().filter(|(_, item)| item.is_behind()) {
            let (depth, jobs) = curves.entry(item.job.profile.curve.clone()).or_default();
            if let (Ok(valid), true) =
                (&item.verdict, budget.max_jobs.is_some() || budget.max_gpu_hours.is_some())
            {
                *depth = self.edits_since(item, valid)?.first().and_then(|lag| lag.depth).max(*depth);
            }
            jobs.push(index);
        }
        if head.config.settings.whole_curves.0 {
            for (index, item) in self.items.iter().enumerate() {
                if item.action == Action::Reuse && !item.is_behind() && item.job.kind == JobKind::Throughput {
                    curves.entry(item.job.profile.curve.clone()).and_modify(|(_, jobs)| jobs.push(index));
                }
            }
        }
        curves.sort_by_key(|_, (depth, _)| Reverse(*depth));
        let due: Vec<_> = self.items.iter().filter(|item| item.action == Action::Run).collect();
        let (mut jobs, mut hours) = (due.len(), budget.reserve(&due, &self.items)?);
        self.over_budget = budget.excess(jobs, hours).map(|why| format!("`run` would refuse this: {why}."));
        for (name, (_, curve)) in curves {
            let more = budget
                .reserve(&Vec::from_iter(curve.iter().map(|&index| &self.items[index])), &self.items)?;
            if let Some(why) = budget.excess(jobs + curve.len(), hours + more) {
                self.over_budget.get_or_insert(format!("The curve {name} stays behind: with it, {why}."));
            } else {
                (jobs, hours) = (jobs + curve.len(), hours + more);
                for index in curve {
                    let item = &mut self.items[index];
                    let stale = if item.is_behind() { Stale::CaughtUp } else { Stale::WithCurve };
                    item.measure_again(stale);
                }
            }
        }
        Ok(())
    }
}
