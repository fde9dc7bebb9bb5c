//! The backlog: the deferred changes that results are behind by, and what has been measured across them.
//!
//! Nothing about a spot check is stored apart from its results. Wherever a job has one result from before some deferred
//! changes and one from after them, the two are [evidence](Check) on those changes, whichever command measured them.

mod checks;
mod cover;
mod facets;
mod spot_check;
mod verdict;
mod waivers;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_plan::explain;
use ixbuild_plan::{Item, Plan, Selection, Urgency};
use ixbuild_store::Store;
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::FreshnessChecker;
use ixbuild_validity::lags::Lag;
use ixbuild_validity::ledger::{Depth, PENDING};

pub use self::checks::{Check, Finding};
pub use self::spot_check::spot_check;
pub use self::verdict::{Conclusion, Verdict};
pub use self::waivers::{cite_checks, waive_commits};

/// One deferred change, with the jobs that it reaches. Each job is given by its position in the plan.
pub struct Debt {
    pub lag: Lag,
    /// The jobs that are behind by it.
    pub jobs: Vec<usize>,
}

impl Debt {
    pub fn title(&self) -> String {
        let commit = self.lag.commit.as_ref().filter(|_| self.lag.depth != PENDING);
        commit.map_or("This change".to_owned(), ToString::to_string)
    }
}

pub struct Backlog<'p, 'a> {
    pub plan: &'p Plan<'a>,
    /// Oldest first. With a base, the only one is the change itself.
    pub debts: Vec<Debt>,
    pub checks: Vec<Check>,
    /// With a base: judges results as if the change had landed and were deferred.
    as_landed: Option<FreshnessChecker<'a>>,
}

impl<'p, 'a> Backlog<'p, 'a> {
    /// The debts alone, with no evidence.
    pub fn debts_of(plan: &'p Plan<'a>) -> Result<Self> {
        let is_of_change = plan.revisions.base.is_some() && !plan.revisions.has_landed;
        let as_landed =
            is_of_change.then(|| plan.revisions.freshness_once_deferred(plan.freshness.index.clone()));
        let mut backlog = Self { plan, debts: Vec::new(), checks: Vec::new(), as_landed };
        let (freshness, mut behind) = (backlog.freshness(), Vec::new());
        for (position, item) in plan.items.iter().enumerate() {
            // What an entry declares is paid for in any case.
            let is_declared = item.impact.as_ref().is_some_and(|impact| impact.declared);
            let valid = match is_of_change {
                _ if !item.resolved.blockers.is_empty() => None,
                true if is_declared => None,
                true => freshness.best_result(&item.job, &item.resolved)?.ok(),
                false => item.verdict.clone().ok(),
            };
            behind.extend(valid.filter(|valid| valid.is_behind()).map(|valid| (position, item, valid)));
        }
        let measured =
            Vec::from_iter(behind.iter().map(|(_, item, valid)| (&*item.job, &*item.resolved, valid)));
        let mut debts = BTreeMap::new();
        for ((position, ..), lags) in behind.iter().zip(freshness.lags(&measured)?) {
            for lag in lags.into_iter().filter(|lag| !is_of_change || lag.depth == PENDING) {
                let Debt { jobs, .. } =
                    debts.entry(Reverse(lag.depth)).or_insert(Debt { lag, jobs: Vec::new() });
                jobs.push(*position);
                jobs.dedup();
            }
        }
        backlog.debts = debts.into_values().collect();
        Ok(backlog)
    }

    /// The debts, with the evidence on them. `settled` are changes to list though no job may be behind by them any more.
    pub fn of(plan: &'p Plan<'a>, settled: &[Depth]) -> Result<Self> {
        let mut backlog = Self::debts_of(plan)?;
        let is_of_change = backlog.as_landed.is_some();
        let mut open = Vec::from_iter(backlog.debts.iter().map(|debt| debt.lag.depth));
        open.extend(settled.iter().chain(is_of_change.then_some(&PENDING)));
        if !open.is_empty() {
            backlog.checks = checks::find(plan, backlog.freshness(), &open)?;
        }
        for lag in backlog.checks.iter().flat_map(|check| &check.lags).filter(|lag| open.contains(&lag.depth))
        {
            if backlog.debts.iter().all(|debt| debt.lag.depth != lag.depth) {
                backlog.debts.push(Debt { lag: lag.clone(), jobs: Vec::new() });
            }
        }
        backlog.debts.sort_by_key(|debt| Reverse(debt.lag.depth));
        Ok(backlog)
    }

    fn freshness(&self) -> &FreshnessChecker<'a> {
        self.as_landed.as_ref().unwrap_or(&self.plan.freshness)
    }

    pub fn checks_of(&self, debt: &Debt) -> impl Iterator<Item = &Check> + Clone {
        let depth = debt.lag.depth;
        self.checks.iter().filter(move |check| check.lags.iter().any(|lag| lag.depth == depth))
    }

    /// With a base: how many of the change's undeclared jobs no spot check can speak for. They have no result from before it,
    /// or change in more than files.
    pub fn beyond_reach(&self) -> usize {
        let reached = self.debts.iter().flat_map(|debt| debt.jobs.iter().copied());
        let reached = BTreeSet::from_iter(reached.chain(self.checks.iter().map(|check| check.job)));
        let is_undeclared = |item: &Item| item.impact.as_ref().is_some_and(|impact| impact.is_undeclared());
        let all = self.plan.items.iter().enumerate().filter(|_| self.as_landed.is_some());
        all.filter(|(job, item)| is_undeclared(item) && !reached.contains(job)).count()
    }

    pub fn job(&self, position: usize) -> &'p Job {
        &self.plan.items[position].job
    }

    /// The jobs that are behind by a change, described by what sets them apart from the others that are behind.
    pub fn describe_jobs(&self, debt: &Debt) -> String {
        let jobs = Vec::from_iter(debt.jobs.iter().map(|&job| self.job(job)));
        let behind = BTreeSet::from_iter(self.debts.iter().flat_map(|debt| &debt.jobs));
        explain::jobs::describe(&jobs, behind.into_iter().map(|&job| self.job(job)))
    }

    /// The change as the first job that is behind by it meets it.
    pub fn describe_edit(&self, debt: &Debt) -> Result<Option<String>> {
        let Some(&job) = debt.jobs.first() else { return Ok(None) };
        explain::across(self.freshness(), self.job(job), &debt.lag)
    }

    /// How much reason the evidence gives to measure each curve again.
    fn urgent_curves(&self) -> HashMap<String, Urgency> {
        let mut curves = HashMap::new();
        for debt in &self.debts {
            for check in self.checks_of(debt).filter(|check| matches!(check.finding, Finding::Moved(_))) {
                let moved = self.job(check.job);
                let alike =
                    debt.jobs.iter().map(|&job| self.job(job)).filter(|job| job.runner() == moved.runner());
                alike.for_each(|job| {
                    _ = curves.entry(job.profile.curve.clone()).or_insert(Urgency::LikeOneThatMoved)
                });
                curves.insert(moved.profile.curve.clone(), Urgency::Moved);
            }
        }
        curves
    }
}

/// Makes a plan. If it catches up within a budget, that goes first to the curves that a spot check showed to move.
pub fn plan<'a>(revisions: &'a Revisions<'a>, store: &Store, selection: &Selection) -> Result<Plan<'a>> {
    Plan::adjusted(revisions, store, selection, |plan| {
        if selection.catch_up.is_some_and(|budget| budget.is_limited()) && plan.behind() > 0 {
            plan.urgent_curves = Backlog::of(plan, &[])?.urgent_curves();
        }
        Ok(())
    })
}
