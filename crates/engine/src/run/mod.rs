//! Carries out a plan: checks what can be checked before anything is spent, starts jobs as [`queue`] allows,
//! and stores each one as it ends.

pub mod attempt;
mod deliver;
pub mod executor;
mod folders;
pub mod history;
pub mod journal;
pub mod local;
mod outputs;
mod populate;
mod preflight;
pub mod prepare;
pub mod queue;
mod recover;
mod scheduler;
mod secrets;
mod slots;
pub mod slurm;
pub mod supervisor;

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Env;
use ixbuild_store::{Scope, Store, Stored};
use jiff::Timestamp;

use self::executor::Executor;
use self::history::Summary;
use self::prepare::Preparer;
use self::queue::{ExecutorKind, Policy};
pub use self::recover::recover;
use self::scheduler::Scheduler;
pub use self::scheduler::{Event, cost};
use crate::plan::cost::Budget;
use crate::plan::{Action, Plan};
use crate::provenance::GitState;

/// How many digits of a fingerprint tell a job from the one that was planned.
pub const FINGERPRINT_DIGITS: usize = 24;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub policy: Policy,
    pub in_place: bool,
    /// Jobs that are not `local` may run.
    pub fleet: bool,
    pub timeout: Option<Duration>,
    pub budget: Budget,
    pub run_id: String,
    /// The caller's environment, from which jobs get what the settings pass on.
    pub caller: Env,
    /// The start of the fingerprint that the one selected job was planned with, elsewhere.
    pub expect: Option<String>,
}

/// What became of one job of the plan.
#[derive(Clone)]
pub enum Outcome {
    Reused(Stored),
    Ran {
        stored: Stored,
        flaky: bool,
    },
    Failed {
        why: String,
        tail: String,
        /// The files that are kept with the attempt.
        wrote: Vec<String>,
    },
    /// It was to run, but could not or was stopped.
    Skipped(String),
    Held,
    Blocked,
}

impl Outcome {
    /// A failure with no attempt to show.
    fn failed(why: String) -> Self {
        Self::Failed { why, tail: String::new(), wrote: Vec::new() }
    }

    pub fn stored(&self) -> Option<&Stored> {
        if let Self::Reused(stored) | Self::Ran { stored, .. } = self { Some(stored) } else { None }
    }
}

pub struct Report {
    /// One for each item of the plan.
    pub outcomes: Vec<Outcome>,
    /// Why results that are stored here could not be sent to the shared store.
    pub unsent: Vec<Error>,
    pub summary: Summary,
}

/// A plan that has passed every check, with the executor kind of each job that will run.
pub struct Run<'a, 'w> {
    preparer: Preparer<'a, 'w>,
    outcomes: Vec<Outcome>,
    executor_kinds: Vec<(usize, ExecutorKind)>,
}

impl<'a, 'w> Run<'a, 'w> {
    /// Writes nothing unless there is a job to run.
    pub fn new(plan: &'a Plan<'w>, store: &'a Store, options: &'a Options) -> Result<Self> {
        preflight::check_selection(plan, options)?;
        if let Some(fault) = plan.faults.first() {
            return Err(fault.clone().into());
        }
        let head = &plan.revisions.head;
        if options.in_place
            && (head.tree.commit().is_some() || options.policy.limits[ExecutorKind::Local as usize] > 1)
        {
            return Err(Error::input(
                "--in-place runs one job at a time, on the work tree",
                "drop --head and --jobs, or drop --in-place",
            ));
        }
        let (mut outcomes, mut executor_kinds) = (Vec::new(), Vec::new());
        for (index, item) in plan.items.iter().enumerate() {
            outcomes.push(match (item.action, &item.verdict) {
                (Action::Blocked, _) => Outcome::Blocked,
                (Action::Hold, _) => Outcome::Held,
                (Action::Reuse, Ok(valid)) => Outcome::Reused(valid.stored.clone()),
                _ => Outcome::Skipped(
                    prepare::executor_kind(head, item, options)
                        .map(|executor_kind| executor_kinds.push((index, executor_kind)))
                        .err()
                        .unwrap_or_default(),
                ),
            });
        }
        let to_run: Vec<_> = executor_kinds.iter().map(|&(index, _)| &plan.items[index]).collect();
        options.budget.check(&to_run, &plan.items)?;
        let git_state = if to_run.is_empty() { GitState::none() } else { GitState::of(head)? };
        if let Some(dirty_reason) = to_run
            .iter()
            .find_map(|item| git_state.dirty_reason(&item.resolved))
            .filter(|_| store.scope == Scope::Trusted)
        {
            return Err(Error::input(
                format!("trusted results come from a clean tree only, and {dirty_reason}"),
                "commit it, or use another IXBUILD_SCOPE",
            ));
        }
        if !to_run.is_empty() {
            preflight::check(head, &to_run, &options.caller)?;
            store.prove_writable()?;
            // Without it, `git status` only shows more for a while.
            _ = folders::exclude_from_git(&head.tree);
        }
        Ok(Self {
            preparer: Preparer { plan, store, options, git_state, lacks_whole_tree: false.into() },
            outcomes,
            executor_kinds,
        })
    }

    pub fn jobs(&self) -> usize {
        self.executor_kinds.len()
    }

    /// The `sbatch` arguments of each runner label that has a job to submit.
    pub fn slurm_labels(&self) -> Vec<&[String]> {
        let plan = self.preparer.plan;
        let jobs = self
            .executor_kinds
            .iter()
            .filter(|(_, executor_kind)| *executor_kind == ExecutorKind::Slurm)
            .map(|&(index, _)| &plan.items[index].job);
        let labels: std::collections::BTreeSet<_> = jobs.map(|job| job.runner()).collect();
        labels.into_iter().map(|label| &*plan.revisions.head.config.settings.slurm[label]).collect()
    }

    /// Runs the jobs. `signal` holds the number of a signal that asks for the run to stop, or zero.
    pub fn execute(
        self,
        executors: [&mut dyn Executor; 2],
        signal: &AtomicUsize,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Report> {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let Self { preparer, mut outcomes, executor_kinds } = self;
        let (plan, store) = (preparer.plan, preparer.store);
        let unsent =
            Scheduler::new(&preparer, &executor_kinds, executors, observe)?.run(signal, &mut outcomes);
        let mut summary = Summary {
            id: preparer.options.run_id.clone(),
            scope: store.scope.to_string(),
            started,
            seconds: clock.elapsed().as_secs_f64(),
            ..Summary::default()
        };
        for (item, outcome) in plan.items.iter().zip(&outcomes) {
            let seconds = outcome.stored().map_or(0.0, |stored| stored.name.seconds());
            let gpu_hours = item.gpu_hours(seconds);
            match outcome {
                Outcome::Reused(_) => {
                    summary.reused += 1;
                    summary.gpu_hours_saved += gpu_hours;
                    summary.seconds_saved += seconds;
                }
                Outcome::Ran { .. } => {
                    summary.ran += 1;
                    summary.gpu_hours_spent += gpu_hours;
                }
                Outcome::Failed { .. } => summary.failed += 1,
                Outcome::Skipped(_) | Outcome::Blocked => summary.not_run += 1,
                Outcome::Held => summary.held += 1,
            }
        }
        if summary.ran + summary.reused + summary.failed > 0 {
            // It is only a convenience, and a store that cannot be written to can still be reused from.
            _ = store.writing().and_then(|_writing| summary.save(store));
        }
        let known = plan.freshness.index.all().iter().chain(outcomes.iter().filter_map(Outcome::stored));
        let newest =
            known.filter(|stored| stored.namespace.scope == store.scope).map(|stored| stored.name.rank).max();
        if let (Scope::Named(_), Some(rank)) = (&store.scope, newest) {
            // Without it, the run's id stands for all that came before its own last result.
            _ = store.shared_namespace().unwrap_or(&store.own).mark_run(&summary.id, rank);
        }
        Ok(Report { outcomes, unsent, summary })
    }
}
