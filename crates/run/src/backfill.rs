//! Measures a range of commits, oldest first. Each is planned once those before it have run, since their results say what
//! its jobs read, and so whether it leaves them the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{JobId, Step};
use ixbuild_core::tree::{Commit, CommitId};
use ixbuild_plan::cost::Budget;
use ixbuild_plan::{Action, Item, Plan, Selection};
use ixbuild_validity::Revisions;
use ixbuild_validity::diff::{ChangeKind, SweepDiff};
use ixbuild_validity::range::CommitRange;

use crate::Outcome;
use crate::budgeted::{BudgetedRunner, Halt, Stage};

/// What has become of the commits so far. Jobs are counted once for each commit.
#[derive(Default)]
pub struct Backfill {
    pub commits: usize,
    pub ran: usize,
    pub reused: usize,
    pub failed: usize,
    /// Each reason for which jobs have no result, with the commits at which it holds.
    pub gaps: IndexMap<String, Vec<CommitId>>,
    /// Some job could not run, for want of a file that its commit lacks or the like.
    pub has_blocked: bool,
    /// The jobs that fail at the last commit, each with the files that were edited where it failed.
    failing: HashMap<JobId, HashSet<Arc<str>>>,
}

/// A commit with these of the names that stand for a job there. Gives why if it has none, or cannot be read.
pub(crate) fn open<'w>(
    range: &CommitRange<'w>,
    commit: CommitId,
    names: &[String],
) -> Result<Result<(Revisions<'w>, Vec<String>), String>> {
    let revisions = match range.open(commit) {
        Err(Error::Input(fault)) => return Ok(Err(fault.to_string())),
        opened => opened?,
    };
    let known = Vec::from_iter(
        names.iter().filter(|&name| revisions.named(std::slice::from_ref(name)).is_ok()).cloned(),
    );
    Ok(if known.is_empty() && !names.is_empty() {
        Err("the configs have no such job".to_owned())
    } else {
        Ok((revisions, known))
    })
}

/// Whether a plan has any step to run.
pub(crate) fn has_work(plan: &Plan) -> bool {
    let is_due = |item: &Item| {
        item.action == Action::Reuse && (item.is_due(Step::Accept) || item.is_due(Step::Process))
    };
    plan.items.iter().any(|item| item.action == Action::Run || is_due(item))
}

impl Backfill {
    pub fn run(
        &mut self,
        range: &CommitRange,
        selection: &Selection,
        runner: &mut BudgetedRunner,
    ) -> Result<(), Halt> {
        // A key may have been removed or added within the range, but a name that neither end knows is mistyped.
        let [first, last] =
            [0, range.commits.len() - 1].map(|position| range.open(range.commits[position].id));
        let last = last?;
        for name in selection.names.chunks(1) {
            if !first.as_ref().is_ok_and(|first| first.named(name).is_ok()) {
                last.named(name)?;
            }
        }
        let mut previous = None;
        for commit in &range.commits {
            match open(range, commit.id, &selection.names)? {
                Ok((revisions, names)) => {
                    // A result that is behind is an earlier commit's.
                    let selection =
                        Selection { names, catch_up: Some(Budget::default()), ..selection.clone() };
                    let progress = format!("{} of {}", self.commits + 1, range.commits.len());
                    let plan = Plan::new(&revisions, runner.store, &selection)?;
                    self.measure(
                        Stage::Commit(commit.clone(), progress),
                        (commit, previous.as_ref()),
                        plan,
                        runner,
                    )?;
                    previous = Some(revisions);
                }
                Err(why) => self.note(why, commit),
            }
            self.commits += 1;
        }
        Ok(())
    }

    fn note(&mut self, why: String, commit: &Commit) {
        let commits = self.gaps.entry(why).or_default();
        if commits.last() != Some(&commit.id) {
            commits.push(commit.id);
        }
    }

    /// Holds the jobs that failed at the previous commit, and that this one gives no reason to try again. A failed attempt keeps no
    /// record of what it read, so that goes by an earlier result's reads, and by the files that were edited when it broke.
    fn hold_failing(&self, plan: &mut Plan, previous: &Revisions, edited: &[Arc<str>]) -> Result<()> {
        let (head, index) = (&plan.revisions.head, &plan.freshness.index);
        let diff = SweepDiff::new(&previous.head, head, index);
        for item in plan.items.iter_mut().filter(|item| item.action == Action::Run) {
            let knows_reads = !head.config.settings.observes()
                || index.of_job(&item.job.id).any(|stored| stored.name.is_observed);
            let Some(suspects) = self.failing.get(&item.job.id).filter(|_| knows_reads) else { continue };
            if !(head.config.settings.observes() && edited.iter().any(|file| suspects.contains(file)))
                && diff
                    .jobs(head.counterpart(&item.job).as_slice())?
                    .iter()
                    .any(|job| job.status == ChangeKind::Unchanged)
            {
                item.action = Action::Hold;
            }
        }
        Ok(())
    }

    fn measure(
        &mut self,
        stage: Stage,
        (commit, previous): (&Commit, Option<&Revisions>),
        mut plan: Plan,
        runner: &mut BudgetedRunner,
    ) -> Result<(), Halt> {
        let edited = previous
            .map(|previous| plan.revisions.head.tree.edited_files(&previous.head.tree))
            .transpose()?
            .unwrap_or_default();
        if let Some(previous) = previous {
            self.hold_failing(&mut plan, previous, &edited)?;
        }
        let plans = [plan];
        let outcomes = match has_work(&plans[0]) {
            true => runner.fill(stage, &plans)?,
            false => Vec::new(),
        };
        for (position, item) in plans[0].items.iter().enumerate() {
            let (id, failed) = (&item.job.id, || format!("{} failed", item.job.id));
            match (outcomes.get(position), item.action) {
                (Some(Outcome::Ran { .. }), _) => {
                    self.failing.remove(id);
                    self.ran += 1;
                }
                (Some(Outcome::Failed { .. }), _) => {
                    self.failed += 1;
                    self.failing.entry(id.clone()).or_default().extend(edited.iter().cloned());
                    self.note(failed(), commit);
                }
                (Some(Outcome::Skipped(why)), _) => {
                    self.failed += 1;
                    self.note(format!("{id} did not run: {why}"), commit);
                }
                (Some(Outcome::PastLimit(_)), _) => {}
                (_, Action::Blocked) => {
                    self.has_blocked = true;
                    self.note(item.resolved.blockers[0].message.clone(), commit);
                }
                (_, Action::Hold) => self.note(failed(), commit),
                _ => {
                    self.failing.remove(id);
                    self.reused += 1;
                }
            }
        }
        Ok(())
    }
}
