//! Runs one plan after another within one budget, for the commands that decide what to measure as they go.

use std::collections::HashSet;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::JobId;
use ixbuild_core::tree::{Commit, CommitId};
use ixbuild_plan::cost::Budget;
use ixbuild_plan::{Action, Item, Plan};
use ixbuild_store::Store;

use crate::{Options, Outcome, Report};

/// What is about to be measured.
#[derive(Clone)]
pub enum Stage {
    Builds,
    Head,
    Base,
    /// These jobs get pairs, until each has this many.
    Pairs {
        jobs: usize,
        until: usize,
    },
    /// One commit of a range, with a few words on how far the command has come.
    Commit(Commit, String),
}

/// Carries plans out, and tells the user.
pub trait Runner {
    fn announce(&mut self, stage: Stage);
    /// `None` if it was interrupted.
    fn run(&mut self, plan: &Plan, options: &Options) -> Result<Option<Report>>;
}

/// Why measuring ended early.
pub enum Halt {
    Interrupted,
    /// The budget has no room for the next step, for this reason.
    OverBudget(String),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Halt {
    /// Makes a lack of budget an error, for a step without which there is no answer.
    pub fn refusing(self) -> Self {
        match self {
            Self::OverBudget(why) => Error::input(why, "narrow the selection, or raise the limit").into(),
            other => other,
        }
    }
}

pub struct BudgetedRunner<'a> {
    pub store: &'a Store,
    pub options: Options,
    runner: &'a mut dyn Runner,
    gpu_hours: f64,
    /// The jobs that the budget has been reserved for, each with its commit. The work tree has none.
    jobs: HashSet<(Option<CommitId>, JobId)>,
    /// How many plans have been carried out.
    pub plans: usize,
    /// Whether some result could not be sent to the shared store.
    pub has_unsent: bool,
}

impl<'a> BudgetedRunner<'a> {
    pub fn new(store: &'a Store, options: Options, runner: &'a mut dyn Runner) -> Self {
        Self { store, options, runner, gpu_hours: 0.0, jobs: HashSet::new(), plans: 0, has_unsent: false }
    }

    pub fn announce(&mut self, stage: Stage) {
        self.runner.announce(stage);
    }

    /// Sets aside the budget for `samples` samples of each of these items, if it has room for all of them.
    pub fn reserve<'p, 'w: 'p>(
        &mut self,
        items: impl Iterator<Item = (&'p Plan<'w>, &'p Item)>,
        samples: impl Fn(&Item) -> usize,
    ) -> Result<(), Halt> {
        let (budget, mut hours, mut new) = (self.options.budget, self.gpu_hours, HashSet::new());
        for (plan, item) in items {
            let counted = if item.action == Action::Run { item.runs() } else { item.repeat };
            hours += budget.reserve(&[item], &plan.items)? / counted as f64 * samples(item) as f64;
            new.insert((plan.revisions.head.tree.commit(), item.job.id.clone()));
        }
        new.retain(|job| !self.jobs.contains(job));
        if let Some(why) = budget.excess(self.jobs.len() + new.len(), hours) {
            return Err(Halt::OverBudget(why));
        }
        self.gpu_hours = hours;
        self.jobs.extend(new);
        Ok(())
    }

    /// Carries out a plan whose cost has been reserved.
    pub fn run_reserved(&mut self, plan: &Plan, options: Options) -> Result<Report, Halt> {
        let options = Options { budget: Budget::default(), ..options };
        let report = self.runner.run(plan, &options)?.ok_or(Halt::Interrupted)?;
        self.plans += 1;
        self.has_unsent |= !report.unsent.is_empty();
        Ok(report)
    }

    /// Runs what these plans lack, if the budget has room for all of it. Gives what became of their jobs.
    pub fn fill(&mut self, stage: Stage, plans: &[Plan]) -> Result<Vec<Outcome>, Halt> {
        let items = plans.iter().flat_map(|plan| plan.items.iter().map(move |item| (plan, item)));
        self.reserve(items.filter(|(_, item)| item.action == Action::Run), Item::runs)?;
        let mut outcomes = Vec::new();
        for plan in plans {
            self.announce(stage.clone());
            outcomes.extend(self.run_reserved(plan, self.options.clone())?.outcomes);
        }
        Ok(outcomes)
    }
}
