//! Plans a spot check: for each deferred change, each runner and each [facet](super::facets), a light and a heavy job.

use std::collections::BTreeSet;

use ixbuild_core::error::Result;
use ixbuild_core::job::JobKind;
use ixbuild_plan::cost::Budget;
use ixbuild_plan::{Plan, Selection};
use ixbuild_store::Store;
use ixbuild_validity::Revisions;
use ixbuild_validity::ledger::Depth;

use super::cover::{self, Candidate};
use super::{Backlog, Debt, Finding, facets};

impl Backlog<'_, '_> {
    fn candidates(&self) -> Vec<Candidate<'_>> {
        let items = self.plan.items.iter();
        // Whole minutes, so that chance does not decide between jobs that cost about the same.
        items
            .map(|item| Candidate {
                curve: &item.job.profile.curve,
                runner: item.job.runner(),
                is_timed: item.job.kind == JobKind::Throughput,
                load: item.job.profile.load,
                cost: (item.cost.seconds / 60.0).ceil().max(1.0)
                    * item.gpus().max(1) as f64
                    * item.repeat as f64,
            })
            .collect()
    }

    /// What a spot check of one change still needs, beside the checks that `count`.
    pub(super) fn open_needs(
        &self,
        debt: &Debt,
        counts: impl Fn(&Finding) -> bool,
    ) -> Result<Vec<Vec<usize>>> {
        let measured = BTreeSet::from_iter(self.checks_of(debt).map(|check| check.job));
        let paid = BTreeSet::from_iter(
            self.checks_of(debt).filter(|check| counts(&check.finding)).map(|check| check.job),
        );
        // The jobs that have been checked still count, or the next lightest would take the place of the lightest.
        let members = Vec::from_iter(&measured | &BTreeSet::from_iter(debt.jobs.iter().copied()));
        let jobs = Vec::from_iter(members.iter().map(|&job| self.job(job)));
        let facets = facets::of(self.freshness(), &debt.lag, &jobs)?;
        let needs = cover::needs(&self.candidates(), members.into_iter().zip(facets));
        Ok(needs.into_iter().filter(|need| !need.iter().any(|job| paid.contains(job))).collect())
    }
}

/// A plan that runs a spot check and nothing else, as far as the budget allows. It comes with the changes that are owed.
pub fn spot_check<'a>(
    revisions: &'a Revisions<'a>,
    store: &Store,
    selection: &Selection,
    budget: &Budget,
) -> Result<(Plan<'a>, Vec<Depth>)> {
    let mut owed = Vec::new();
    let selection = Selection { exactly: true, only_picks: true, catch_up: None, ..selection.clone() };
    let plan = Plan::adjusted(revisions, store, &selection, |plan| {
        let backlog = Backlog::of(plan, &[])?;
        owed.extend(backlog.debts.iter().map(|debt| debt.lag.depth));
        let is_paid = |finding: &Finding| !matches!(finding, Finding::Failed(_));
        let needs =
            backlog.debts.iter().map(|debt| backlog.open_needs(debt, is_paid)).collect::<Result<Vec<_>>>()?;
        let chosen = cover::choose(&backlog.candidates(), &needs.concat());
        drop(backlog);
        plan.spot_check(&chosen, budget)
    })?;
    Ok((plan, owed))
}
