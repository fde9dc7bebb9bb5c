//! Measures and compares the jobs of a bisection at the commits that the search asks for.

use ixbuild_core::error::Result;
use ixbuild_core::tree::Commit;
use ixbuild_plan::failing::Failures;
use ixbuild_plan::{Action, Plan, Selection};
use ixbuild_results::compare::samples::{self, Carried};
use ixbuild_results::compare::sides::Sides;
use ixbuild_results::compare::{Comparison, Criteria, Review};
use ixbuild_store::Store;
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::{FreshnessChecker, VerifyLevel};
use ixbuild_validity::range::CommitRange;

use super::search::{Evidence, Prober};
use crate::Outcome;
use crate::backfill::{self, has_work};
use crate::budgeted::{BudgetedRunner, Halt, Stage};
use crate::pairs::Measurer;

pub struct Probe<'p, 'r> {
    pub range: &'p CommitRange<'p>,
    /// The range's commits, after the one that it starts from.
    pub commits: &'p [Commit],
    /// The names of the jobs. Once a move is sought, there is one id.
    pub names: Vec<String>,
    pub criteria: Criteria,
    pub runner: &'p mut BudgetedRunner<'r>,
    /// At how many commits a job was measured that had no result.
    pub measured: usize,
}

/// Two commits, with the named jobs that both have.
pub struct Ends<'w> {
    pub revisions: [Revisions<'w>; 2],
    pub jobs: Vec<[JobRef; 2]>,
    /// The ids of the named jobs that only the later commit has.
    pub new: Vec<String>,
}

impl<'w> Ends<'w> {
    fn judges(&'w self, store: &Store) -> Result<[FreshnessChecker<'w>; 2]> {
        let index = self.revisions[1].index(store)?;
        Ok(self.revisions.each_ref().map(|side| side.freshness(index.clone(), VerifyLevel::Quick)))
    }

    /// A waived commit may be the very one that is sought, so no carried result counts.
    fn sides(&'w self, store: &Store) -> Result<Vec<Sides<'w>>> {
        let ([before, after], failures) = (self.judges(store)?, Failures::of(store));
        let sides = |&[old, new]: &[JobRef; 2]| {
            samples::between([(&before, old), (&after, new)], &failures, Carried::LeftOut)
        };
        self.jobs.iter().map(sides).collect()
    }
}

/// The size of a move, such that those of neighbouring spans add up. It is positive for a rise.
pub fn log_ratio(row: &Comparison) -> f64 {
    let from_zero = || row.after.as_ref().map_or(0.0, |after| f64::MAX.copysign(after.estimate.value));
    row.judgement.percent.map_or_else(from_zero, |percent| (percent / 100.0).max(-0.999_999).ln_1p())
}

impl<'p> Probe<'p, '_> {
    pub fn ends(&self, commits: [usize; 2]) -> Result<Ends<'p>> {
        let [before, after] = commits.map(|commit| self.range.open(self.commits[commit].id));
        let (before, after) = (before?, after?);
        let named = after.named(&self.names)?.into_iter();
        let named = named.filter(|&job| {
            after.head.job(job).is_selected(false)
                || self.names.iter().any(|name| name == after.head.job(job).id.as_str())
        });
        let new =
            named.clone().map(|job| after.head.job(job)).filter(|job| before.head.counterpart(job).is_none());
        let new = Vec::from_iter(new.map(|job| job.id.to_string()));
        let jobs = Vec::from_iter(
            named.filter_map(|job| Some([before.head.counterpart(after.head.job(job))?, job])),
        );
        for (position, side) in [&before, &after].into_iter().enumerate() {
            side.head.resolve(&Vec::from_iter(jobs.iter().map(|both| both[position])))?;
        }
        Ok(Ends { revisions: [before, after], jobs, new })
    }

    /// Gives the jobs a result at a commit. Says why if none has one. `retries` pays again for one that failed there before.
    pub fn measure(
        &mut self,
        commit: usize,
        progress: String,
        retries: bool,
    ) -> Result<Result<(), String>, Halt> {
        let commit = &self.commits[commit];
        let (revisions, names) = match backfill::open(self.range, commit.id, &self.names)? {
            Ok(opened) => opened,
            Err(why) => return Ok(Err(why)),
        };
        let selection =
            Selection { names, exactly: true, verify_level: VerifyLevel::Local, ..Selection::default() };
        let mut plan = Plan::new(&revisions, self.runner.store, &selection)?;
        plan.measure_carried();
        for item in plan.items.iter_mut().filter(|item| item.action == Action::Run && !retries) {
            if plan.failures.commits_of(&item.job, &item.resolved)?.contains(&commit.id.to_string()) {
                item.action = if item.verdict.is_ok() { Action::Reuse } else { Action::Hold };
            }
        }
        let blocker = plan.items.iter().find_map(|item| item.resolved.blockers.first());
        let why = blocker.map_or("it fails".to_owned(), |fault| fault.message.clone());
        if !has_work(&plan) {
            return Ok(if plan.count(Action::Reuse) > 0 { Ok(()) } else { Err(why) });
        }
        let outcomes = self.runner.fill(Stage::Commit(commit.clone(), progress), &[plan])?;
        self.measured += usize::from(outcomes.iter().any(|outcome| matches!(outcome, Outcome::Ran { .. })));
        let skipped = outcomes
            .iter()
            .find_map(|outcome| if let Outcome::Skipped(why) = outcome { Some(why.clone()) } else { None });
        Ok(if outcomes.iter().any(|outcome| outcome.stored().is_some()) {
            Ok(())
        } else {
            Err(skipped.unwrap_or(why))
        })
    }

    /// Judges the jobs between two commits that have results. Stored pairs that decide it are not taken again.
    pub fn review<'e>(&mut self, ends: &'e Ends<'e>, evidence: Evidence) -> Result<Review<'e>, Halt> {
        let store = self.runner.store;
        let (find_sides, criteria) = (|| ends.sides(store), &self.criteria);
        let all = find_sides()?;
        let review = Review::of(&all, criteria);
        let undecided = review.undecided();
        let is_open = |sides: &&Sides| {
            let has_most = sides.after.readings.len() >= crate::pairs::MOST_PAIRS;
            let has_both = [&sides.before, &sides.after].iter().all(|side| !side.readings.is_empty());
            has_both && (!sides.is_paired || undecided.contains(&sides.job.id) && !has_most)
        };
        let open = Vec::from_iter(all.iter().filter(is_open));
        if evidence == Evidence::Stored || open.is_empty() {
            return Ok(review);
        }
        let [base, head] = &ends.revisions;
        Measurer { head, base, find_sides: &find_sides, criteria, runner: self.runner }.take_pairs(&open)?;
        Ok(Review::of(&find_sides()?, criteria))
    }

    /// Whether each job has one result for both commits.
    pub fn shares_results(&self, ends: &Ends) -> Result<bool> {
        let [before, after] = ends.judges(self.runner.store)?;
        for &[old, new] in &ends.jobs {
            let (old, new) = (
                samples::newest((&before, old), Carried::LeftOut)?,
                samples::newest((&after, new), Carried::LeftOut)?,
            );
            if !old.iter().any(|old| new.iter().any(|new| old.stored.name.is_copy_of(&new.stored.name))) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Prober for Probe<'_, '_> {
    fn works_at(&mut self, commit: usize, left: usize) -> Result<bool, Halt> {
        let progress = format!("{} left", ixbuild_core::text::count(left.max(1), "version"));
        if self.measure(commit, progress, false)?.is_err() {
            return Ok(false);
        }
        // A job may pass and still lack the benchmark, which is as good as a failure.
        let ends = self.ends([commit; 2])?;
        let review = self.review(&ends, Evidence::Stored)?;
        Ok(review.comparisons.iter().any(|row| row.after.is_some()))
    }

    fn is_same(&mut self, commits: [usize; 2]) -> Result<bool, Halt> {
        Ok(self.shares_results(&self.ends(commits)?)?)
    }

    fn shift(&mut self, commits: [usize; 2], evidence: Evidence) -> Result<Option<f64>, Halt> {
        let ends = self.ends(commits)?;
        let review = self.review(&ends, evidence)?;
        Ok(review.comparisons.iter().find(|row| row.has_moved()).map(log_ratio))
    }
}
