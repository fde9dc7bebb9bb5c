//! Takes each job through its steps: its build, its samples, and the processing of each.
//!
//! A job has one sample under way at a time, and its next one goes to the back of the queue. The samples of different
//! jobs are thus interleaved, and a machine that drifts affects all jobs alike.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobKind, LOCAL, Step};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_metrics::limit;
use ixbuild_store::{RecordName, Store, Stored, Unreadable};

use crate::Outcome;
use crate::queue::ExecutorKind;
use ixbuild_plan::{Action, Item, Plan};
use ixbuild_sweep::snapshot::Resolved;
use ixbuild_validity::freshness::Valid;
use ixbuild_validity::steps::{Sample, StepState};

/// One step of one job, to be run once.
pub struct Work {
    /// The job's position in the plan.
    pub item: usize,
    pub job: Arc<Job>,
    pub resolved: Arc<Resolved>,
    pub executor_kind: ExecutorKind,
    /// The result of the step before, whose outputs it gets.
    pub given: Option<Stored>,
    /// The samples that the job has, none of which can stand for this one.
    pub held: Vec<RecordName>,
    /// How many samples the job still needs, this one included.
    pub missing: usize,
}

impl Work {
    /// Whether it is a build whose tool's cache is carried to the next.
    pub fn keeps_cache(&self) -> bool {
        !self.resolved.setup.task.keep.is_empty() && self.executor_kind == ExecutorKind::Local
    }
}

/// How far one job of the plan has come.
pub struct Progress {
    executor_kind: ExecutorKind,
    /// Newest first.
    pub samples: Vec<Sample>,
    missing: usize,
    built: Option<Stored>,
    /// Its steps that are queued or running, or that it waits for.
    open: usize,
    /// The samples that this run has measured.
    pub measured: Vec<Stored>,
    is_flaky: bool,
    failure: Option<Outcome>,
    /// How the last attempt ended at a step that is tried again.
    setback: Option<Outcome>,
    /// Why the later jobs of its ramp are skipped, if its samples have reached the limit of `stop`.
    limit: Option<String>,
}

impl Progress {
    pub fn is_done(&self) -> bool {
        self.failure.is_none()
            && self.open == 0
            && self.missing == 0
            && !self.samples.iter().any(Sample::is_due)
    }

    /// Whether the next job of its ramp may start. A failure ends nothing.
    fn lets_next_start(&self) -> bool {
        self.limit.is_none() && (self.failure.is_some() || self.samples.iter().any(|sample| !sample.is_due()))
    }

    /// `only` is the one step that may run, if not all.
    fn needs_build(&self, only: Option<Step>) -> bool {
        self.built.is_none() && (self.missing > 0 || only == Some(Step::Build))
    }

    /// `stopped` says why the run ended early.
    pub fn outcome(&self, stopped: &str) -> Outcome {
        match (self.is_done(), self.samples.first()) {
            (false, _) => {
                let ended = self.failure.as_ref().or(self.setback.as_ref());
                ended.cloned().unwrap_or_else(|| Outcome::Skipped(stopped.to_owned()))
            }
            (true, None) => Outcome::Held,
            (true, Some(newest)) if self.measured.is_empty() => Outcome::Reused(newest.measured.clone()),
            (true, Some(newest)) => Outcome::Ran { stored: newest.measured.clone(), flaky: self.is_flaky },
        }
    }
}

enum BuildState {
    /// With the jobs that wait for it.
    Running(Vec<usize>),
    Ended(Outcome),
}

pub struct Pipeline<'a, 'w> {
    plan: &'a Plan<'w>,
    /// The one step that may run, if not all.
    only: Option<Step>,
    pub jobs: HashMap<usize, Progress>,
    /// The jobs that have not started, in order.
    unstarted: Vec<usize>,
    /// No other job starts until this one has a sample.
    canary: Option<usize>,
    /// For a job with a `stop`: the jobs that must be known to lie within the limit before it starts.
    earlier: HashMap<usize, Vec<usize>>,
    /// The jobs that take no more samples while the samples so far of an earlier one are at the limit.
    paused: Vec<usize>,
    builds: HashMap<Fingerprint, BuildState>,
    /// How many builds and processings have passed.
    pub passed: [usize; 2],
    /// What it has cost to start servers.
    pub startup_gpu_hours: f64,
}

/// The position of the job that costs least. Unless all have been timed, evals come last, and then GPUs and load decide.
pub fn cheapest(items: &[&Item]) -> Option<usize> {
    let are_timed = items.iter().all(|item| item.cost.measured().is_some());
    let price = |item: &Item| {
        let seconds = item.cost.measured().filter(|_| are_timed);
        let timed = seconds.map(|seconds| (seconds * 1000.0) as i64 * item.gpus().max(1));
        (timed, item.job.kind == JobKind::Eval, item.gpus(), item.job.profile.load)
    };
    (0..items.len()).min_by_key(|&position| price(items[position]))
}

/// For each of these jobs that has any: the ones before it on its [ramp](limit).
fn earlier_on_ramps(plan: &Plan, jobs: &[usize]) -> HashMap<usize, Vec<usize>> {
    let mut ramps = HashMap::<_, Vec<_>>::new();
    // Both sides of a pair must be measured, whatever they give.
    for (job, item) in
        jobs.iter().map(|&job| (job, &plan.items[job])).filter(|(_, item)| item.pair().is_none())
    {
        if let Some((ramp, value)) = limit::place(&item.job, &item.resolved.setup.task) {
            ramps.entry(ramp).or_default().push((value, job));
        }
    }
    let mut earlier = HashMap::new();
    for mut ramp in ramps.into_values() {
        ramp.sort_by(|one, other| one.0.total_cmp(&other.0));
        for (position, &(_, job)) in
            ramp.iter().enumerate().skip(1).filter(|(_, (_, job))| plan.items[*job].action == Action::Run)
        {
            earlier.insert(job, Vec::from_iter(ramp[..position].iter().map(|&(_, job)| job)));
        }
    }
    earlier
}

impl<'a, 'w> Pipeline<'a, 'w> {
    /// `jobs` are positions in the plan, each with where its build and its measurement run.
    pub fn new(
        plan: &'a Plan<'w>,
        jobs: &[(usize, ExecutorKind)],
        only: Option<Step>,
        has_canary: bool,
    ) -> Result<Self> {
        let progress = |&(index, executor_kind): &(usize, ExecutorKind)| {
            let item = &plan.items[index];
            let progress = Progress {
                executor_kind,
                samples: if only == Some(Step::Build) { Vec::new() } else { item.samples.clone() },
                missing: if item.action == Action::Run && only.is_none() { item.runs() } else { 0 },
                built: item.built.clone(),
                open: 1,
                measured: Vec::new(),
                is_flaky: false,
                failure: None,
                setback: None,
                limit: None,
            };
            (index, progress)
        };
        let mut unstarted: Vec<_> = jobs.iter().map(|&(index, _)| index).collect();
        let earlier = earlier_on_ramps(plan, if only.is_none() { &unstarted } else { &[] });
        let may_be_first = |job: &usize| plan.items[*job].action == Action::Run && !earlier.contains_key(job);
        let first = Vec::from_iter(unstarted.iter().copied().filter(may_be_first).filter(|_| has_canary));
        let canary = cheapest(&Vec::from_iter(first.iter().map(|&job| &plan.items[job])))
            .map(|position| first[position]);
        // Long jobs go first so that none is left to run alone at the end. An unknown one may be long.
        let length = |job: &usize| plan.items[*job].cost.measured().unwrap_or(f64::INFINITY);
        unstarted.sort_by(|one, other| length(other).total_cmp(&length(one)));
        // This machine's GPUs are packed with the widest jobs first, since narrow ones fill any gap.
        let width = |job: &usize| {
            Some(&plan.items[*job]).filter(|item| item.job.runner() == LOCAL).map_or(0, Item::gpus)
        };
        unstarted.sort_by_key(|job| std::cmp::Reverse(width(job)));
        let mut pipeline = Self {
            canary,
            earlier,
            jobs: jobs.iter().map(progress).collect(),
            paused: Vec::new(),
            builds: HashMap::new(),
            passed: [0; 2],
            startup_gpu_hours: 0.0,
            plan,
            only,
            unstarted,
        };
        jobs.iter().try_for_each(|&(job, _)| pipeline.check_limit(job))?;
        Ok(pipeline)
    }

    fn progress(&mut self, job: usize) -> &mut Progress {
        self.jobs.get_mut(&job).expect("only the run's own jobs have steps")
    }

    /// How many steps are still to end, as far as that can be known.
    pub fn steps_left(&self) -> usize {
        let mut builds = std::collections::HashSet::new();
        let of_job = |(&index, progress): (&usize, &Progress)| {
            let resolved = &self.plan.items[index].resolved;
            let needs_build = progress.needs_build(self.only);
            builds.extend(
                resolved.build.iter().filter(|_| needs_build).map(|build| build.resolved.fingerprint),
            );
            let per_sample = 1 + usize::from(resolved.setup.task.process.is_some());
            progress.missing * per_sample + progress.samples.iter().flat_map(Sample::due_steps).count()
        };
        let goes_on = |&(&job, progress): &(&usize, &Progress)| {
            progress.failure.is_none() && self.past_limit(job).is_none()
        };
        let steps: usize = self.jobs.iter().filter(goes_on).map(of_job).sum();
        steps + builds.len()
    }

    fn limit_before(&self, job: usize) -> Option<&String> {
        self.earlier.get(&job)?.iter().find_map(|earlier| self.jobs[earlier].limit.as_ref())
    }

    /// Why a job has not started or lacks samples, if an earlier one of its ramp has reached the limit.
    pub fn past_limit(&self, job: usize) -> Option<&String> {
        self.limit_before(job).filter(|_| self.unstarted.contains(&job) || self.paused.contains(&job))
    }

    /// Notes whether a job's samples have reached the limit, after they have changed.
    fn check_limit(&mut self, job: usize) -> Result<()> {
        let (head, item) = (&self.plan.revisions.head, &self.plan.items[job]);
        if item.resolved.setup.task.stop.is_some() {
            self.progress(job).limit =
                limit::reason(head, &item.job, &item.resolved, &self.jobs[&job].samples)?;
        }
        Ok(())
    }

    pub fn has_canary_failed(&self) -> bool {
        self.canary.is_some_and(|canary| self.jobs[&canary].failure.is_some())
    }

    /// The first steps of the jobs that may start. One that `is_in_flight` from an earlier run waits for no canary.
    pub fn start(&mut self, is_in_flight: impl Fn(Fingerprint) -> bool) -> Result<Vec<Work>> {
        let mut work = Vec::new();
        loop {
            let is_within_limit = |job: &usize| {
                self.earlier
                    .get(job)
                    .into_iter()
                    .flatten()
                    .all(|earlier| self.jobs[earlier].lets_next_start())
            };
            let may_start = |job: &usize| {
                self.canary.is_none_or(|canary| canary == *job) && is_within_limit(job)
                    || is_in_flight(self.plan.items[*job].resolved.fingerprint)
            };
            let (starting, rest): (Vec<_>, Vec<_>) = self.unstarted.iter().partition(|job| may_start(job));
            if starting.is_empty() {
                return Ok(work);
            }
            self.unstarted = rest;
            for job in starting {
                for sample in self.jobs[&job].samples.clone() {
                    work.extend(self.follow_up(job, &sample)?);
                }
                work.extend(self.build(job)?);
            }
        }
    }

    /// Has a job wait for its build, or goes on if it needs none.
    fn build(&mut self, job: usize) -> Result<Vec<Work>> {
        let (plan, progress) = (self.plan, &self.jobs[&job]);
        let is_needed = progress.needs_build(self.only);
        let Some(build) = plan.items[job].resolved.build.as_ref().filter(|_| is_needed) else {
            self.progress(job).open -= 1;
            return Ok(Vec::from_iter(self.measure(job)));
        };
        match self.builds.entry(build.resolved.fingerprint) {
            Entry::Vacant(slot) => {
                slot.insert(BuildState::Running(vec![job]));
                Ok(vec![self.work(job, build.job.clone(), build.resolved.clone(), None)])
            }
            Entry::Occupied(mut state) => match state.get_mut() {
                BuildState::Running(waiting) => {
                    waiting.push(job);
                    Ok(Vec::new())
                }
                BuildState::Ended(outcome) => {
                    let outcome = outcome.clone();
                    self.after_build(job, &outcome)
                }
            },
        }
    }

    fn after_build(&mut self, job: usize, outcome: &Outcome) -> Result<Vec<Work>> {
        let (plan, mut work) = (self.plan, Vec::new());
        let item = &plan.items[job];
        self.progress(job).open -= 1;
        let Some(built) = outcome.stored() else {
            self.progress(job).failure = Some(outcome.clone());
            return Ok(work);
        };
        self.progress(job).built = Some(built.clone());
        for valid in plan.results_after_build(item, built)? {
            let progress = self.progress(job);
            let is_held =
                progress.samples.iter().any(|sample| sample.measured.name.is_copy_of(&valid.stored.name));
            if progress.missing > 0 && !is_held {
                work.extend(self.add_sample(job, &valid)?);
            }
        }
        work.extend(self.measure(job));
        Ok(work)
    }

    fn add_sample(&mut self, job: usize, valid: &Valid) -> Result<Vec<Work>> {
        let item = &self.plan.items[job];
        let sample = self.plan.freshness.sample(&item.job, &item.resolved, valid)?;
        let (work, progress) = (self.follow_up(job, &sample)?, self.progress(job));
        progress.missing -= 1;
        progress.samples.push(sample);
        progress.samples.sort_by_key(|sample| sample.measured.order());
        self.check_limit(job)?;
        Ok(work)
    }

    /// A result among `recent` that does this work, if there is one. Another run, or a job with the same fingerprint, may
    /// have made it since the plan was made.
    pub fn done_meanwhile(
        &self,
        work: &Work,
        recent: &[RecordName],
        store: &Store,
    ) -> Result<Option<Stored>> {
        // A sample that is one side of a pair must be taken now.
        if work.job.step == Step::Measure && self.plan.items[work.item].pair().is_some() {
            return Ok(None);
        }
        let is_new = |name: &&RecordName| {
            !work.held.contains(name)
                && !self
                    .plan
                    .freshness
                    .index
                    .with_fingerprint(name.fingerprint)
                    .any(|known| known.name == **name)
        };
        for stored in recent.iter().rev().filter(is_new).map(|&name| Stored::new(name, &store.own)) {
            if stored.record().is_ok_and(|record| record.is_usable_in(&store.folder))
                && self.plan.freshness.is_fresh(&work.job, &work.resolved, &stored)?
            {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// Whether a changelog entry voids an attempt that an earlier run has left in flight.
    pub fn is_voided(&self, work: &Work, attempt: &Stored) -> Result<bool> {
        match self.plan.freshness.is_refreshed(&self.plan.items[work.item].job, attempt) {
            Err(Unreadable::Damaged(what)) => Err(Error::input(
                format!("cannot tell whether its earlier attempt still counts: {what}"),
                "run again once that attempt has ended",
            )),
            is_refreshed => Ok(is_refreshed?),
        }
    }

    fn work(&self, item: usize, job: Arc<Job>, resolved: Arc<Resolved>, given: Option<Stored>) -> Work {
        let progress = &self.jobs[&item];
        Work {
            executor_kind: if job.step.follows_measurement() {
                ExecutorKind::Local
            } else {
                progress.executor_kind
            },
            held: progress.samples.iter().map(|sample| sample.measured.name).collect(),
            missing: if job.step == Step::Measure { progress.missing } else { 1 },
            item,
            job,
            resolved,
            given,
        }
    }

    fn measure(&mut self, job: usize) -> Option<Work> {
        let progress = &self.jobs[&job];
        if progress.missing == 0 || progress.failure.is_some() {
            return None;
        }
        if self.limit_before(job).is_some() {
            self.paused.push(job);
            return None;
        }
        let (item, progress) = (&self.plan.items[job], self.progress(job));
        progress.open += 1;
        let built = progress.built.clone();
        Some(self.work(job, item.job.clone(), item.resolved.clone(), built))
    }

    /// The steps that must still run on a sample's outputs.
    fn follow_up(&mut self, job: usize, sample: &Sample) -> Result<Vec<Work>> {
        let (only, measurement, mut work) = (self.only, sample.measured.name.measurement(), Vec::new());
        for step in sample.due_steps().filter(|&step| only != Some(Step::Accept) || step == Step::Accept) {
            let (later, resolved) =
                self.plan.freshness.later_job(&self.plan.items[job].job, step, measurement)?;
            self.progress(job).open += 1;
            work.push(self.work(job, later.into(), resolved, Some(sample.measured.clone())));
        }
        Ok(work)
    }

    /// Notes how an attempt ended that is to be made again, in case the run stops before that.
    pub fn set_back(&mut self, work: &Work, outcome: Outcome) {
        self.progress(work.item).setback = Some(outcome);
    }

    pub fn fail(&mut self, work: &Work, outcome: Outcome) {
        self.progress(work.item).failure.get_or_insert(outcome);
    }

    /// Takes in how a step ended, and gives the steps that can start now.
    pub fn advance(&mut self, ended: &Work, outcome: Outcome) -> Result<Vec<Work>> {
        let (job, step, mut work) = (ended.item, ended.job.step, Vec::new());
        let has_run = matches!(outcome, Outcome::Ran { .. });
        self.progress(job).setback = None;
        if step != Step::Build {
            self.progress(job).open -= 1;
        }
        match (step, outcome.stored().cloned()) {
            (Step::Build, _) => {
                self.passed[0] += usize::from(has_run);
                let state =
                    self.builds.insert(ended.resolved.fingerprint, BuildState::Ended(outcome.clone()));
                if let Some(BuildState::Running(waiting)) = state {
                    for job in waiting {
                        work.extend(self.after_build(job, &outcome)?);
                    }
                }
            }
            (_, None) => self.fail(ended, outcome),
            (Step::Measure, Some(stored)) => {
                let progress = self.progress(job);
                progress.is_flaky |= matches!(outcome, Outcome::Ran { flaky: true, .. });
                progress.measured.extend(has_run.then(|| stored.clone()));
                work.extend(self.add_sample(job, &Valid::fresh(&stored))?);
                work.extend(self.measure(job));
            }
            (Step::Serve, Some(_)) => unreachable!("a server has no result"),
            (Step::Accept, Some(stored)) if let Some(why) = stored.record()?.rejection => {
                let why =
                    format!("`accept` does not pass on its stored outputs: {why}; the next run measures it");
                self.fail(ended, Outcome::failed(why));
            }
            (Step::Accept | Step::Process, Some(stored)) => {
                self.passed[1] += usize::from(has_run && step == Step::Process);
                let is_given = |sample: &&mut Sample| {
                    ended.given.as_ref().is_some_and(|raw| raw.name == sample.measured.name)
                };
                if let Some(sample) = self.progress(job).samples.iter_mut().find(is_given) {
                    *(if step == Step::Accept { &mut sample.accept } else { &mut sample.process }) =
                        StepState::Done(stored);
                }
                self.check_limit(job)?;
            }
        }
        for job in std::mem::take(&mut self.paused) {
            work.extend(self.measure(job));
        }
        let has_passed = |canary: &mut usize| {
            let progress = &self.jobs[&*canary];
            progress.is_done()
                || !progress.measured.is_empty() && !progress.samples.iter().any(Sample::is_due)
        };
        if self.canary.take_if(has_passed).is_some() || !self.earlier.is_empty() {
            work.splice(..0, self.start(|_| false)?);
        }
        Ok(work)
    }
}
