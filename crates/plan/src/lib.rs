//! Which jobs run, which are reused, and why.
//!
//! Fingerprints decide what is true, and the changelog decides what is spent. [`ixbuild_validity`] gives both answers, and a
//! [`Plan`] turns them into an action for each job.

pub mod audit;
mod catch_up;
pub mod check;
pub mod cost;
pub mod edit;
pub mod explain;
pub mod failing;
pub mod init;
mod item;
pub mod keep;
pub mod lock;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ixbuild_analysis::Worker;
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind, LOCAL, Step};
use ixbuild_metrics::limit::Limits;
use ixbuild_store::{MeasurementId, Pair, Store, Stored};
use ixbuild_sweep::preset;

use self::cost::{Budget, Estimator, Total};
use self::failing::Failures;
pub use self::item::{Action, Item};
use ixbuild_sweep::keys;
use ixbuild_sweep::keys::Skipped;
use ixbuild_sweep::snapshot::steps::later_job;
use ixbuild_sweep::snapshot::{JobRef, Resolved};
use ixbuild_validity::Revisions;
use ixbuild_validity::change::Impact;
use ixbuild_validity::diff::ChangeKind;
use ixbuild_validity::freshness::{FreshnessChecker, Valid, VerifyLevel};
use ixbuild_validity::stale::Stale;
use ixbuild_validity::steps::{Sample, StepState};

/// Which jobs a plan is about.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Keys, job ids and globs.
    pub names: Vec<String>,
    /// With a base, a name only picks jobs. It does not ask for those that no entry declares to run.
    pub only_picks: bool,
    /// Run new and changed jobs that no entry declares.
    pub undeclared: bool,
    pub trim_conc: bool,
    pub all_evals: bool,
    pub evals_only: bool,
    pub local_only: bool,
    /// Run jobs that have a valid result too.
    pub force: bool,
    /// Run jobs whose results are behind too, as far as this allows.
    pub catch_up: Option<Budget>,
    /// Hold the jobs that have failed this often.
    pub max_failures: Option<usize>,
    /// Take exactly the named jobs, though the settings keep curves whole.
    pub exactly: bool,
    /// How many samples to take, in place of the settings' `repeat`.
    pub repeat: Option<usize>,
    pub verify_level: VerifyLevel,
}

/// What a spot check has shown of a curve that is behind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It is behind by a change that moved another curve on its runner.
    LikeOneThatMoved,
    Moved,
}

pub struct Plan<'a> {
    pub revisions: &'a Revisions<'a>,
    pub freshness: FreshnessChecker<'a>,
    pub failures: Failures,
    pub items: Vec<Item>,
    /// Faults of the new changelog entries. They may make the plan other than its author meant.
    pub faults: Vec<Diagnostic>,
    /// The points that the selected keys skip or that are past a limit. With a base and no names, only those of the listed jobs' keys.
    pub skipped: Vec<Skipped>,
    /// What the budget for catching up leaves out, and why.
    pub over_budget: Option<String>,
    pub urgent_curves: HashMap<String, Urgency>,
    estimator: Estimator<'a>,
    repeat: Option<usize>,
}

impl<'a> Plan<'a> {
    pub fn new(revisions: &'a Revisions<'a>, store: &Store, selection: &Selection) -> Result<Self> {
        Self::adjusted(revisions, store, selection, |_| Ok(()))
    }

    /// `adjust` gets the plan once each job has its verdict, and before anything more is chosen to run.
    pub fn adjusted(
        revisions: &'a Revisions<'a>,
        store: &Store,
        selection: &Selection,
        adjust: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let undeclared = selection.undeclared || !revisions.has_changelog();
        let selection = &Selection { undeclared, ..selection.clone() };
        let entries = if revisions.base.is_some() {
            revisions.new_entries()
        } else {
            revisions.changelog.entries.iter().collect()
        };
        // Two entries that have run together declare neither one's jobs.
        if let Some(fused) =
            entries.iter().flat_map(|entry| &entry.faults).find(|fault| fault.rule == Rule::DuplicateKey)
        {
            return Err(fused.clone().into());
        }
        let faults = revisions.faults_of(&revisions.open_entries());
        let (head, entries) = (&revisions.head, revisions.new_entries());
        let exact: HashSet<_> = selection.names.iter().map(String::as_str).collect();
        let mut jobs = revisions.named(&selection.names)?;
        jobs.retain(|&reference| {
            let job = head.job(reference);
            let wide = selection.all_evals || entries.iter().any(|entry| entry.wants_all_evals(job));
            (job.is_selected(wide) || exact.contains(job.id.as_str()))
                && (job.kind == JobKind::Eval || !selection.evals_only)
                && (job.runner() == LOCAL || !selection.local_only)
        });
        let (results, resolved) = rayon::join(|| Stored::list(&store.readable()), || head.resolve(&jobs));
        let index = ixbuild_validity::upgrade::index(head.workspace, store, results?)?;
        let (estimator, freshness) =
            (Estimator::new(head, index.clone()), revisions.freshness(index, selection.verify_level));
        let mut plan = Self {
            revisions,
            freshness,
            failures: Failures::of(store),
            items: Vec::new(),
            faults,
            skipped: revisions.skipped(&selection.names).into_iter().cloned().collect(),
            over_budget: None,
            urgent_curves: HashMap::new(),
            estimator,
            repeat: selection.repeat,
        };
        resolved?;
        let mut impacts = revisions
            .change(&plan.freshness.index)
            .map(|change| change.impacts(&jobs, selection.all_evals))
            .transpose()?
            .map(Vec::into_iter);
        plan.freshness.prepare(&jobs)?;

        plan.items.reserve(jobs.len());
        for reference in jobs {
            let (resolved, impact) = (head.resolved(reference), impacts.as_mut().and_then(Iterator::next));
            let is_named = !selection.names.is_empty();
            let wanted =
                impact.as_ref().is_none_or(|impact| impact.declared || is_named && !selection.only_picks);
            let newly_blocked = |impact: &Impact| {
                !resolved.blockers.is_empty()
                    && impact.diff.before.as_ref().is_some_and(|before| before.blockers.is_empty())
            };
            if wanted
                || is_named
                || impact.as_ref().is_some_and(|impact| {
                    impact.diff.status != ChangeKind::Unchanged || newly_blocked(impact)
                })
            {
                let spend = wanted
                    || (selection.undeclared
                        && impact.as_ref().is_some_and(|impact| {
                            impact.diff.status != ChangeKind::Unchanged && impact.carried.is_empty()
                        }));
                plan.items.push(plan.item(
                    head.shared_job(reference).clone(),
                    resolved.clone(),
                    impact,
                    spend,
                    selection.force,
                )?);
            } else if plan.has_new_later_step(reference, impact.as_ref())? {
                let item =
                    plan.item(head.shared_job(reference).clone(), resolved.clone(), impact, false, false)?;
                if item.samples.iter().any(Sample::is_due) || matches!(item.verdict, Err(Stale::Rejected(_)))
                {
                    plan.items.push(item);
                }
            }
        }
        if revisions.base.is_some() && selection.names.is_empty() {
            let listed: HashSet<_> = plan.items.iter().map(|item| &item.job.key).collect();
            plan.skipped.retain(|skipped| listed.contains(&skipped.job.key));
        }
        adjust(&mut plan)?;
        if let Some(budget) = &selection.catch_up {
            plan.catch_up(budget)?;
        }
        plan.skip_past_limits(&exact)?;
        if selection.trim_conc {
            plan.trim(selection)?;
        }
        if let Some(limit) = selection.max_failures {
            plan.hold_failing(store, limit)?;
        }
        if head.config.settings.whole_curves.0 && !selection.trim_conc && !selection.exactly {
            plan.complete_curves()?;
            let listed: HashSet<_> = plan.items.iter().map(|item| &item.job.id).collect();
            plan.skipped.retain(|skipped| !listed.contains(&skipped.job.id));
        }
        Ok(plan)
    }

    fn item(
        &self,
        job: Arc<Job>,
        resolved: Arc<Resolved>,
        impact: Option<Impact>,
        spend: bool,
        force: bool,
    ) -> Result<Item> {
        let (freshness, repeat) = (&self.freshness, self.repeat.unwrap_or(resolved.setup.task.repeat));
        let is_forced = force && spend;
        let valid = freshness.valid_results(&job, &resolved, if is_forced { usize::MAX } else { repeat })?;
        let mut replaces = Vec::new();
        for valid in valid.iter().flatten().filter(|valid| is_forced && !valid.is_behind()) {
            // A branch that tests its own waiver must not take the base branch's results away.
            if freshness.decisions.have_landed(&valid.carried)? {
                replaces.push(MeasurementId::from(&valid.stored.name));
            }
        }
        let valid = if is_forced { Err(Stale::Forced) } else { valid };
        let samples = valid.iter().flatten().map(|valid| freshness.sample(&job, &resolved, valid));
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let verdict = valid.map(|mut valid| valid.swap_remove(0));
        let action = match &verdict {
            _ if !resolved.blockers.is_empty() => Action::Blocked,
            // New samples would be fresh, and could not stand beside those that are behind.
            Ok(valid) if spend && samples.len() < repeat && !valid.is_behind() => Action::Run,
            Ok(_) => Action::Reuse,
            Err(_) if spend => Action::Run,
            Err(_) => Action::Hold,
        };
        Ok(Item {
            cost: self.estimator.cost(&job, &resolved, verdict.as_ref().ok().map(|valid| &valid.stored)),
            built: if is_forced { None } else { freshness.built(&job, &resolved)? },
            awaits_build: !is_forced
                && verdict.is_err()
                && !freshness.awaiting_build(&job, &resolved)?.is_empty(),
            job,
            resolved,
            impact,
            verdict,
            action,
            samples,
            repeat,
            replaces,
            node: None,
        })
    }

    /// Skips the jobs that lie past a limit which a reused result has reached. Where the earlier job is to run, the run
    /// decides. A job that is `named` by its id is asked for, whatever the jobs that are not listed say.
    fn skip_past_limits(&mut self, named: &HashSet<&str>) -> Result<()> {
        if self.revisions.head.config.settings.stops().next().is_none() {
            return Ok(());
        }
        let actions: HashMap<_, _> =
            self.items.iter().map(|item| (item.job.id.clone(), item.action)).collect();
        let limits = Limits::new(&self.freshness);
        for item in std::mem::take(&mut self.items) {
            let counts = |earlier: &Job| match actions.get(&earlier.id) {
                Some(&action) => action == Action::Reuse,
                None => !named.contains(item.job.id.as_str()),
            };
            match limits.reason_among(&item.job, &item.resolved.setup.task, counts)? {
                Some(reason) => self.skipped.push(Skipped { job: (*item.job).clone(), reason }),
                None => self.items.push(item),
            }
        }
        Ok(())
    }

    /// Has some items take one more sample each, as one side of a pair, and holds all the others. Each is given by its
    /// position, with its pair and the Slurm node that it must run on.
    pub fn take_only(&mut self, samples: Vec<(usize, Pair, Option<String>)>) -> Result<()> {
        self.items.iter_mut().for_each(|item| item.action = Action::Hold);
        for (position, pair, node) in samples {
            let item = &mut self.items[position];
            item.measure_again(Stale::Paired(pair));
            (item.repeat, item.node) = (1, node);
            item.built = self.freshness.built(&item.job, &item.resolved)?;
        }
        Ok(())
    }

    /// Runs the jobs whose results only a waiver or deferral carries here.
    pub fn measure_carried(&mut self) {
        for item in self.items.iter_mut().filter(|item| item.action != Action::Blocked) {
            if item.verdict.as_ref().is_ok_and(|valid| !valid.carried.is_empty()) {
                item.measure_again(Stale::Carried);
            }
        }
    }

    /// Whether a job has results, and the change alters how they are checked or processed.
    fn has_new_later_step(&self, reference: JobRef, impact: Option<&Impact>) -> Result<bool> {
        let (head, index) = (&self.revisions.head, &self.freshness.index);
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        let then = self.revisions.base.as_ref().map(|base| &base.snapshot);
        let Some((then, before)) = then.zip(impact.and_then(|impact| impact.diff.earlier)) else {
            return Ok(false);
        };
        let has_results =
            || index.of_job(&job.id).chain(index.with_fingerprint(resolved.fingerprint)).next().is_some();
        let has_new_accept = resolved
            .manifest
            .accept
            .is_some_and(|accept| Some(accept) != then.resolved(before).manifest.accept);
        if has_new_accept || resolved.setup.task.process.is_none() || !has_results() {
            return Ok(has_new_accept && has_results());
        }
        let (process, now) = self.freshness.later_job(job, Step::Process, 0)?;
        let was_read = |stored: &Stored| {
            let reads =
                then.with_values_here(&process, &now, stored.observed().ok().flatten().unwrap_or_default());
            !head.edited_since(&process, &now, &reads).is_empty()
        };
        Ok(then.setup(&later_job(then.job(before), Step::Process, 0))? != now.setup
            || then.analyzer.changed_path(&now.dependencies).is_some()
            || index.of_job(&process.id).next().is_some_and(was_read))
    }

    /// Keeps the lowest concurrency of each configuration. Evals stay whole.
    fn trim(&mut self, selection: &Selection) -> Result<()> {
        let mut rows: Vec<_> =
            std::mem::take(&mut self.items).into_iter().map(|item| (item.job.params.clone(), item)).collect();
        // A held job must not stand in for one that is to run.
        preset::rows::trim(&mut rows, |(row, item)| {
            let spent = item.action != Action::Hold
                && item.impact.as_ref().is_none_or(|impact| {
                    impact.declared || selection.undeclared || !selection.names.is_empty()
                });
            (item.job.kind == JobKind::Throughput && spent).then_some(row)
        });
        let head = &self.revisions.head;
        let mut worker = Worker::new(&head.analyzer);
        for (params, item) in rows {
            // A result for a whole list of concurrencies answers for its lowest one too.
            if params == item.job.params || item.action != Action::Run {
                self.items.push(item);
                continue;
            }
            let job = keys::with_params(&item.job, params);
            let resolved = head.resolve_other(&mut worker, &job)?;
            self.items.push(self.item(job.into(), resolved, item.impact, true, selection.force)?);
        }
        Ok(())
    }

    /// The throughput jobs that are not listed, on the curves of the listed ones that `picks`.
    fn rest_of_curves(&self, picks: impl Fn(&Item) -> bool) -> Result<(HashSet<String>, Vec<JobRef>)> {
        let head = &self.revisions.head;
        let measured = || self.items.iter().filter(|item| item.job.kind == JobKind::Throughput);
        let curves: HashSet<_> =
            measured().filter(|item| picks(item)).map(|item| item.job.profile.curve.clone()).collect();
        let listed: HashSet<_> = measured().map(|item| &item.job.id).collect();
        let mut rest = if curves.is_empty() { Vec::new() } else { head.jobs_of(|_| true) };
        rest.retain(|&job| {
            Some(head.job(job)).is_some_and(|job| {
                job.kind == JobKind::Throughput
                    && !listed.contains(&job.id)
                    && curves.contains(&job.profile.curve)
            })
        });
        head.resolve(&rest)?;
        Ok((curves, rest))
    }

    fn complete_curves(&mut self) -> Result<()> {
        let head = &self.revisions.head;
        let (curves, rest) =
            self.rest_of_curves(|item| item.action == Action::Run && item.verdict.is_err())?;
        let mut impacts = self
            .revisions
            .change(&self.freshness.index)
            .map(|change| change.impacts(&rest, false))
            .transpose()?
            .map(Vec::into_iter);
        for job in rest {
            self.items.push(self.item(
                head.shared_job(job).clone(),
                head.resolved(job).clone(),
                impacts.as_mut().and_then(Iterator::next),
                true,
                false,
            )?);
        }
        let surely_run = self
            .items
            .iter()
            .filter(|item| item.action == Action::Run && item.verdict.is_err() && !item.awaits_build);
        let surely_run: HashSet<_> = surely_run.map(|item| item.job.profile.curve.clone()).collect();
        for item in self.items.iter_mut().filter(|item| {
            item.action != Action::Blocked
                && item.job.kind == JobKind::Throughput
                && curves.contains(&item.job.profile.curve)
        }) {
            item.action = Action::Run;
            if item.verdict.is_ok() || item.awaits_build && surely_run.contains(&item.job.profile.curve) {
                item.measure_again(Stale::WithCurve);
            }
        }
        Ok(())
    }

    /// For each curve that the plan adds to, the points that it would still lack afterwards.
    pub fn gaps(&self) -> Result<BTreeMap<String, Vec<&Job>>> {
        let head = &self.revisions.head;
        let mut gaps: BTreeMap<_, Vec<_>> = BTreeMap::new();
        if self.revisions.base.is_some() {
            let (curves, rest) = self.rest_of_curves(|item| {
                item.action == Action::Run || item.impact.as_ref().is_some_and(|impact| impact.declared)
            })?;
            let unmeasured = self.items.iter().filter(|item| {
                item.job.kind == JobKind::Throughput && matches!(item.action, Action::Hold | Action::Blocked)
            });
            let mut lacking: Vec<&Job> =
                unmeasured.map(|item| &*item.job).filter(|job| curves.contains(&job.profile.curve)).collect();
            let limits = Limits::new(&self.freshness);
            for job in rest {
                if self.freshness.best_result(head.job(job), head.resolved(job))?.is_err()
                    && limits.reason(head.job(job), &head.resolved(job).setup.task)?.is_none()
                {
                    lacking.push(head.job(job));
                }
            }
            lacking.into_iter().for_each(|job| gaps.entry(job.profile.curve.clone()).or_default().push(job));
        }
        Ok(gaps)
    }

    /// The fresh results that an item has once its build has run: those that were measured on the same outputs. This is the
    /// one question that a run asks again, since no plan can know what a build will give.
    pub fn results_after_build(&self, item: &Item, build: &Stored) -> Result<Vec<Valid>> {
        self.freshness.add_build(build);
        if matches!(item.verdict, Err(Stale::Forced | Stale::WithCurve | Stale::Carried | Stale::Paired(_))) {
            return Ok(Vec::new());
        }
        let results =
            self.freshness.valid_results(&item.job, &item.resolved, item.repeat)?.unwrap_or_default();
        Ok(results.into_iter().filter(|valid| !valid.is_behind()).collect())
    }

    /// The ids that the base has for the listed jobs whose builds there have unknown outputs.
    pub fn unbuilt_in_base(&self) -> Vec<String> {
        let Some(base) = self.revisions.base.as_ref().map(|base| &base.snapshot) else { return Vec::new() };
        let is_unknown = |&job: &JobRef| {
            let outputs = self.freshness.build_outputs(base, base.job(job), base.resolved(job));
            outputs.is_some_and(|outputs| outputs.digests.is_empty())
        };
        let earlier = self.items.iter().filter_map(|item| item.impact.as_ref()?.diff.earlier);
        earlier.filter(is_unknown).map(|job| base.job(job).id.to_string()).collect()
    }

    /// The samples on whose outputs today's `accept` has yet to run.
    pub fn unchecked(&self) -> impl Iterator<Item = MeasurementId> {
        let samples = self.items.iter().flat_map(|item| &item.samples);
        samples
            .filter(|sample| matches!(sample.accept, StepState::Due))
            .map(|sample| (&sample.measured.name).into())
    }

    pub fn count(&self, action: Action) -> usize {
        self.items.iter().filter(|item| item.action == action).count()
    }

    pub fn behind(&self) -> usize {
        self.items.iter().filter(|item| item.is_behind()).count()
    }

    /// The GPU-hours of the jobs with this action.
    pub fn total(&self, action: Action) -> Total {
        Total::of(self.items.iter().filter(|item| item.action == action))
    }

    /// The builds that run, and the jobs that are only processed.
    pub fn other_steps(&self) -> [usize; 2] {
        let building = self.items.iter().filter(|item| item.build_action() == Some(Action::Run));
        let builds: HashSet<_> =
            building.flat_map(|item| &item.resolved.build).map(|build| build.resolved.fingerprint).collect();
        let is_only_processed =
            |item: &&Item| item.action == Action::Reuse && item.process_action() == Some(Action::Run);
        [builds.len(), self.items.iter().filter(is_only_processed).count()]
    }
}
