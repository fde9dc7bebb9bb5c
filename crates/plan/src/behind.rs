//! What a result is behind by, and which curves to catch up first.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_config::changelog::Cover;
use ixbuild_core::error::Result;
use ixbuild_core::job::JobKind;
use ixbuild_core::tree::{Commit, Tree, path};
use ixbuild_validity::decisions::Decisions;
use ixbuild_validity::ledger::{Depth, PENDING};

use crate::cost::Budget;
use crate::{Action, Item, Plan};
use ixbuild_validity::freshness::Valid;
use ixbuild_validity::judge::Decision;
use ixbuild_validity::stale::Stale;

/// One deferred change.
pub struct Lag {
    depth: Depth,
    /// `None` while it is uncommitted.
    pub commit: Option<Commit>,
    /// The position of the entry that defers it, unless `defer-landed` does.
    pub entry: Option<usize>,
    trees: [Arc<Tree>; 2],
}

impl Plan<'_> {
    /// The deferred changes since a result that edit its job's files, oldest first.
    fn edits_since(&self, item: &Item, valid: &Valid) -> Result<Vec<Lag>> {
        let (decisions, mut lags) = (&self.freshness.decisions, Vec::new());
        for &decision in &valid.carried {
            match decision {
                Decision::Entry(Cover::Waiver, _) => {}
                Decision::Entry(Cover::Deferral, position) => {
                    let Some(patch) = decisions.patch(decision)? else { continue };
                    let depth = decisions.ledger.depth(position)?;
                    let commit = if depth == PENDING {
                        decisions.addition(position)?.commit
                    } else {
                        decisions.history.commit(depth)?
                    };
                    lags.push(Lag {
                        depth,
                        commit,
                        entry: Some(position),
                        trees: [patch.before.clone(), patch.after.clone()],
                    });
                }
                Decision::DeferLanded { from, to } => {
                    lags.extend(self.landed_edits(item, valid, to..from)?)
                }
            }
        }
        Ok(lags)
    }

    /// The changes at these depths that edit a file in which the result differs from its job, and do not waive that.
    fn landed_edits(&self, item: &Item, valid: &Valid, depths: Range<Depth>) -> Result<Vec<Lag>> {
        let (Decisions { history, ledger, .. }, mut lags) = (&self.freshness.decisions, Vec::new());
        let differences = self.freshness.differences(&item.job, &item.resolved, &valid.stored)?;
        // A difference with no path comes from a workflow.
        let differs = |file: &str| {
            differences.iter().any(|difference| match difference.entry.path() {
                Some(name) => name == "." || path::below(file, name).is_some(),
                None => self.revisions.head.workflows().any(|workflow| workflow == file),
            })
        };
        for depth in depths.rev() {
            let added = ledger.added_by(depth)?;
            let is_waived = |file: &str| {
                added.iter().map(|&position| ledger.entries[position]).any(|entry| {
                    entry.cover == Some(Cover::Waiver)
                        && entry.covers(&item.job, true)
                        && (entry.pins.is_empty() || entry.pins.iter().any(|pin| pin.path == file))
                })
            };
            if history.edited_by(depth)?.iter().any(|file| differs(file) && !is_waived(file)) {
                let trees = [history.tree_at(depth + 1)?, history.tree_at(depth)?];
                lags.push(Lag { depth, commit: history.commit(depth)?, entry: None, trees });
            }
        }
        Ok(lags)
    }

    /// The changes that a job's result is behind by, oldest first. An edit of code that the job does not reach is left out.
    pub fn lags(&self, item: &Item) -> Result<Vec<Lag>> {
        let Ok(valid) = &item.verdict else { return Ok(Vec::new()) };
        let mut lags = Vec::new();
        for lag in self.edits_since(item, valid)? {
            let pins =
                lag.entry.iter().flat_map(|&position| &self.revisions.changelog.entries[position].pins);
            if pins.clone().any(|pin| pin.is_outside())
                || self.freshness.may_differ(&item.job, &valid.stored, &lag.trees)?
            {
                lags.push(lag);
            }
        }
        Ok(lags)
    }

    /// Runs the curves that are behind, whole and oldest first, as far as the budget that other jobs leave allows.
    pub(super) fn catch_up(&mut self, budget: &Budget) -> Result<()> {
        let head = &self.revisions.head;
        let mut curves: IndexMap<String, (Option<Depth>, Vec<usize>)> = IndexMap::new();
        for (index, item) in self.items.iter().enumerate().filter(|(_, item)| item.is_behind()) {
            let (depth, jobs) = curves.entry(item.job.profile.curve.clone()).or_default();
            if let (Ok(valid), true) =
                (&item.verdict, budget.max_jobs.is_some() || budget.max_gpu_hours.is_some())
            {
                *depth = self.edits_since(item, valid)?.first().map(|lag| lag.depth).max(*depth);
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
