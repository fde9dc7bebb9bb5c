//! Carries out a plan: checks what can be checked before anything is spent, starts jobs as [`queue`] allows,
//! and stores each one as it ends.

pub mod attempt;
pub mod backfill;
pub mod bisect;
pub mod budgeted;
mod deliver;
mod devices;
mod environment;
pub mod executor;
mod folders;
mod follow;
mod given;
pub mod history;
pub mod import;
pub mod journal;
mod keep;
pub mod local;
pub mod node;
mod outputs;
pub mod pairs;
mod pipeline;
mod populate;
mod preflight;
pub mod prepare;
mod programs;
pub mod promote;
mod provenance;
pub mod queue;
mod recover;
mod scheduler;
mod secrets;
mod serve;
pub mod shell;
mod slots;
pub mod slurm;
mod stall;
pub mod supervisor;
pub mod timer;

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Env, JobId, Step};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_store::{Scope, Store, Stored};
use jiff::Timestamp;

use self::devices::LazyDevices;
use self::executor::Executor;
use self::history::Summary;
use self::pipeline::Pipeline;
pub use self::pipeline::cheapest;
use self::prepare::Preparer;
use self::queue::{ExecutorKind, Policy};
pub use self::recover::recover;
pub use self::scheduler::Event;
use self::scheduler::Scheduler;
use crate::provenance::GitState;
use ixbuild_plan::cost::Budget;
use ixbuild_plan::{Action, Plan};
use ixbuild_validity::steps::Sample;

/// How many digits of a fingerprint tell a job from the one that was planned.
pub const FINGERPRINT_DIGITS: usize = 24;

/// The value of `--expect` for some jobs.
pub fn expected(fingerprints: impl IntoIterator<Item = Fingerprint>) -> Digest {
    let all =
        std::collections::BTreeSet::from_iter(fingerprints.into_iter().map(|fingerprint| fingerprint.0));
    all.first().copied().filter(|_| all.len() == 1).unwrap_or_else(|| Digest::of_parts(&all))
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub policy: Policy,
    pub in_place: bool,
    /// Report what the jobs print, as they print it.
    pub follow: bool,
    /// Run only this step, where it is due. `Process` takes in `Accept`.
    pub step: Option<Step>,
    /// Jobs that are not `local` may run.
    pub fleet: bool,
    pub timeout: Option<Duration>,
    pub budget: Budget,
    pub run_id: String,
    /// The caller's environment, from which jobs get what the settings pass on.
    pub caller: Env,
    /// The start of what [`expected`] gave for the selected jobs, where they were planned.
    pub expect: Option<String>,
    /// The files and folders that the commit has taken from the work tree.
    pub lent: Vec<String>,
}

impl Options {
    /// The options for running only `accept`, on the stored outputs that have not passed it.
    pub fn for_checks(&self) -> Self {
        let policy = Policy { limits: self.policy.limits, ..Policy::default() };
        Self { step: Some(Step::Accept), in_place: false, policy, ..self.clone() }
    }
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
        /// The job's own id, or that of its build or processing. `None` if there is no attempt to show.
        step: Option<JobId>,
        why: String,
        tail: String,
        /// The files that are kept with the attempt.
        wrote: Vec<String>,
    },
    /// It was to run, but could not or was stopped.
    Skipped(String),
    /// An earlier point of its curve reached the limit of `stop`, as this says.
    PastLimit(String),
    Held,
    Blocked,
}

impl Outcome {
    /// A failure with no attempt to show.
    fn failed(why: String) -> Self {
        Self::Failed { step: None, why, tail: String::new(), wrote: Vec::new() }
    }

    pub fn stored(&self) -> Option<&Stored> {
        if let Self::Reused(stored) | Self::Ran { stored, .. } = self { Some(stored) } else { None }
    }
}

pub struct Report {
    /// One for each item of the plan.
    pub outcomes: Vec<Outcome>,
    /// The newest sample of each that has a result.
    pub samples: Vec<Option<Sample>>,
    /// Why results that are stored here could not be sent to the shared store.
    pub unsent: Vec<Error>,
    pub summary: Summary,
}

/// A plan that has passed every check.
pub struct Run<'a, 'w> {
    preparer: Preparer<'a, 'w>,
    devices: LazyDevices,
    outcomes: Vec<Outcome>,
    pipeline: Pipeline<'a, 'w>,
    slurm_labels: Vec<&'a [String]>,
}

impl<'a, 'w> Run<'a, 'w> {
    /// Writes nothing unless there is a job to run.
    pub fn new(plan: &'a Plan<'w>, store: &'a Store, options: &'a Options) -> Result<Self> {
        preflight::check_selection(plan, options)?;
        // An entry that has landed must not stop every later push.
        if let Some(fault) = plan.faults.first().filter(|_| !plan.revisions.has_landed) {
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
        let (mut outcomes, mut jobs, mut steps, mut to_measure) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let devices = LazyDevices::new(&options.caller);
        let mut labels = std::collections::BTreeSet::new();
        for (index, item) in plan.items.iter().enumerate() {
            let measures = item.action == Action::Run && options.step.is_none();
            let is_build_wanted =
                measures || options.step == Some(Step::Build) && item.action != Action::Blocked;
            let build = item.resolved.build.as_ref().filter(|_| is_build_wanted && item.built.is_none());
            let may_follow =
                matches!(item.action, Action::Run | Action::Reuse) && options.step != Some(Step::Build);
            let has_process =
                item.resolved.setup.task.process.is_some() && options.step != Some(Step::Accept);
            let later = [
                (Step::Accept, item.is_due(Step::Accept)),
                (Step::Process, has_process && (measures || item.is_due(Step::Process))),
            ];
            let later = Vec::from_iter(
                later.into_iter().filter(|&(_, is_due)| may_follow && is_due).map(|(step, _)| step),
            );
            let executor_kind = match measures || build.is_some() {
                true => prepare::executor_kind(head, item, options).and_then(|kind| {
                    let needed = if measures { devices::needed(head, item, kind) } else { 0 };
                    devices.get(needed).map_or(Ok(()), |devices| devices.check_fit(needed)).map(|()| kind)
                }),
                false => Ok(ExecutorKind::Local),
            };
            outcomes.push(match (item.action, &item.verdict, &executor_kind) {
                (Action::Blocked, ..) => Outcome::Blocked,
                (.., Err(why)) => Outcome::Skipped(why.clone()),
                (Action::Reuse, Ok(valid), _) => Outcome::Reused(valid.stored.clone()),
                _ => Outcome::Held,
            });
            let Some(executor_kind) =
                executor_kind.ok().filter(|_| measures || build.is_some() || !later.is_empty())
            else {
                continue;
            };
            jobs.push((index, executor_kind));
            labels.extend((executor_kind == ExecutorKind::Slurm).then(|| item.job.runner()));
            steps.extend(build.map(|build| (build.job.clone(), build.resolved.clone())));
            if measures {
                to_measure.push(item);
                steps.push((item.job.clone(), item.resolved.clone()));
                steps.extend(
                    item.resolved.server.iter().map(|step| (step.job.clone(), step.resolved.clone())),
                );
            }
            for step in later {
                let (job, resolved) = plan.freshness.later_job(&item.job, step, 0)?;
                steps.push((job.into(), resolved));
            }
        }
        options.budget.check(&to_measure, &plan.items)?;
        let git_state = if steps.is_empty() { GitState::none() } else { GitState::of(head)? };
        if let Some(dirty_reason) = steps
            .iter()
            .find_map(|(_, resolved)| git_state.dirty_reason(resolved))
            .filter(|_| store.scope == Scope::Trusted)
        {
            return Err(Error::input(
                format!("trusted results come from a clean tree only, and {dirty_reason}"),
                "commit it, or use another IXBUILD_SCOPE",
            ));
        }
        if !steps.is_empty() {
            preflight::check(head, &steps, &options.caller)?;
            store.prove_writable()?;
            // Without it, `git status` only shows more for a while.
            _ = folders::exclude_from_git(&head.tree);
        }
        Ok(Self {
            preparer: Preparer::new(plan, store, options, git_state),
            devices,
            outcomes,
            pipeline: Pipeline::new(plan, &jobs, options.step, options.policy.canary)?,
            slurm_labels: labels.into_iter().map(|label| &*head.config.settings.slurm[label]).collect(),
        })
    }

    /// How many builds, samples and processings it may take.
    pub fn steps(&self) -> usize {
        self.pipeline.steps_left()
    }

    /// What is probably not meant, and does not keep it from running.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let plan = self.preparer.plan;
        let slurm = preflight::slurm_warnings(plan, &self.preparer.options.caller);
        preflight::unseen_parameters(plan).into_iter().chain(slurm)
    }

    /// The `sbatch` arguments of each runner label that has a job to submit.
    pub fn slurm_labels(&self) -> &[&[String]] {
        &self.slurm_labels
    }

    /// Runs the jobs. `signal` holds the number of a signal that asks for the run to stop, or zero.
    pub fn execute(
        self,
        executors: [&mut dyn Executor; 2],
        signal: &AtomicUsize,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Report> {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let Self { preparer, devices, mut outcomes, pipeline, .. } = self;
        let (plan, store) = (preparer.plan, preparer.store);
        let (pipeline, stopped, unsent) =
            Scheduler::new(&preparer, pipeline, devices, executors, observe)?.run(signal)?;
        let mut summary = Summary {
            id: preparer.options.run_id.clone(),
            scope: store.scope.to_string(),
            started,
            seconds: clock.elapsed().as_secs_f64(),
            built: pipeline.passed[0],
            processed: pipeline.passed[1],
            gpu_hours_spent: pipeline.startup_gpu_hours,
            ..Summary::default()
        };
        let (mut newest, mut ranks) = (Vec::new(), Vec::new());
        for (index, (item, outcome)) in plan.items.iter().zip(&mut outcomes).enumerate() {
            let progress = pipeline.jobs.get(&index);
            let (samples, measured) =
                progress.map_or((&item.samples, &[][..]), |progress| (&progress.samples, &progress.measured));
            // A job that was only built is what it was.
            if let Some(progress) =
                progress.filter(|progress| !progress.is_done() || !progress.samples.is_empty())
            {
                *outcome = pipeline
                    .past_limit(index)
                    .cloned()
                    .map_or_else(|| progress.outcome(stopped), Outcome::PastLimit);
            }
            newest.push(outcome.stored().and(samples.first().or(item.samples.first())).cloned());
            let results = samples
                .iter()
                .flat_map(|sample| [&sample.measured].into_iter().chain(sample.later_results()));
            ranks.extend(
                results.filter(|stored| stored.namespace.scope == store.scope).map(|stored| stored.name.rank),
            );
            let spent: f64 = measured.iter().map(|stored| stored.name.seconds()).sum();
            summary.gpu_hours_spent += item.gpu_hours(spent);
            match outcome {
                Outcome::Reused(_) => {
                    let seconds: f64 = samples.iter().map(|sample| sample.measured.name.seconds()).sum();
                    summary.reused += 1;
                    summary.gpu_hours_saved += item.gpu_hours(seconds);
                    summary.seconds_saved += seconds;
                }
                Outcome::Ran { .. } => summary.ran += 1,
                Outcome::Failed { .. } => summary.failed += 1,
                Outcome::Skipped(_) | Outcome::Blocked => summary.not_run += 1,
                Outcome::PastLimit(_) => {}
                Outcome::Held => summary.held += usize::from(preparer.options.step.is_none()),
            }
        }
        if summary.ran + summary.reused + summary.failed > 0 && preparer.options.step != Some(Step::Accept) {
            // It is only a convenience, and a store that cannot be written to can still be reused from.
            _ = store.writing().and_then(|_writing| summary.save(store));
        }
        let known = plan.freshness.index.all().iter().filter(|stored| stored.namespace.scope == store.scope);
        let last = known.map(|stored| stored.name.rank).chain(ranks).max();
        if let (Scope::Named(_), Some(rank)) = (&store.scope, last) {
            // Without it, the run's id stands for all that came before its own last result.
            _ = store.shared_namespace().unwrap_or(&store.own).mark_run(&summary.id, rank);
        }
        Ok(Report { outcomes, samples: newest, unsent, summary })
    }
}
