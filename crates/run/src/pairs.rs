//! Measures what a verdict needs: first the results that a side lacks, and then pairs.
//!
//! A pair is one sample of the base and one of the head, one right after the other on one machine. The side that goes
//! first changes with each pair, so a machine that drifts favours neither.

use std::collections::{HashMap, HashSet};

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{JobId, LOCAL, Step};
use ixbuild_store::{Pair, Store, short_hash};

use crate::{Options, Outcome, Report};
use ixbuild_metrics::statistics::paired::LOOKS;
use ixbuild_plan::cost::Budget;
use ixbuild_plan::failing::Failures;
use ixbuild_plan::{Action, Item, Plan, Selection};
use ixbuild_results::compare::sides;
use ixbuild_results::compare::sides::{Doubt, Sides};
use ixbuild_results::compare::{Criteria, Review};
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::VerifyLevel;

/// What is about to be measured.
#[derive(Clone, Copy)]
pub enum Stage {
    Builds,
    Head,
    Base,
    /// These jobs get pairs, until each has this many.
    Pairs {
        jobs: usize,
        until: usize,
    },
}

/// Carries plans out for a [`Measurer`], and tells the user.
pub trait Runner {
    fn announce(&mut self, stage: Stage);
    /// `None` if it was interrupted.
    fn run(&mut self, plan: &Plan, options: &Options) -> Result<Option<Report>>;
}

/// Why measuring ended.
pub enum Ending {
    Done,
    Interrupted,
    /// The budget had no room for more pairs, for this reason.
    OverBudget(String),
}

pub struct Measurer<'a> {
    pub revisions: &'a Revisions<'a>,
    /// The base as a head of its own.
    pub base: &'a Revisions<'a>,
    pub store: &'a Store,
    pub jobs: &'a [JobRef],
    pub criteria: &'a Criteria,
    pub options: Options,
    pub runner: &'a mut dyn Runner,
    /// What has been spent so far: GPU-hours, and the ids of the jobs of each side.
    pub spent: (f64, HashSet<(bool, JobId)>),
}

/// A job that is getting pairs.
struct Pairing {
    id: JobId,
    /// Its position in the base's plan and in the head's.
    items: [usize; 2],
    /// It gets no fewer pairs, so that each side has its samples afterwards.
    repeat: usize,
    is_in_slurm: bool,
}

fn is_local(sides: &Sides) -> bool {
    sides.job.runner() == LOCAL
}

/// The value of a step that may have been interrupted.
macro_rules! or_interrupted {
    ($step:expr) => {
        match $step? {
            Some(value) => value,
            None => return Ok(Ending::Interrupted),
        }
    };
}

impl<'a> Measurer<'a> {
    fn sides(&self) -> Result<Vec<Sides<'a>>> {
        let (index, failures) = (self.revisions.index(self.store)?, Failures::of(self.store));
        Ok(sides::changed(self.revisions, &index, &failures, self.jobs)?.sides)
    }

    fn plan(
        &self,
        is_base: bool,
        ids: impl IntoIterator<Item = &'a JobId>,
        repeat: Option<usize>,
    ) -> Result<Option<Plan<'a>>> {
        let names = Vec::from_iter(ids.into_iter().map(JobId::to_string));
        let (catch_up, verify_level) = ((!is_base).then(Budget::default), VerifyLevel::Local);
        let selection =
            Selection { names, exactly: true, repeat, catch_up, verify_level, ..Selection::default() };
        let revisions = if is_base { self.base } else { self.revisions };
        (!selection.names.is_empty()).then(|| Plan::new(revisions, self.store, &selection)).transpose()
    }

    /// Sets aside the budget for `samples` samples of these items, or says why it has no room.
    fn reserve(
        &mut self,
        items: &[(bool, &Item, &Plan)],
        samples: impl Fn(&Item) -> usize,
    ) -> Result<Option<String>> {
        let (budget, (mut hours, mut jobs)) = (self.options.budget, self.spent.clone());
        for &(is_base, item, plan) in items {
            let counted = if item.action == Action::Run { item.runs() } else { item.repeat };
            hours += budget.reserve(&[item], &plan.items)? / counted as f64 * samples(item) as f64;
            jobs.insert((is_base, item.job.id.clone()));
        }
        let excess = budget.excess(jobs.len(), hours);
        if excess.is_none() {
            self.spent = (hours, jobs);
        }
        Ok(excess)
    }

    /// Runs what these plans of one side lack, if the budget has room for all of it.
    fn fill(&mut self, stage: Stage, plans: Vec<Plan>) -> Result<Option<()>> {
        let is_base = matches!(stage, Stage::Base);
        let items = plans.iter().flat_map(|plan| plan.items.iter().map(move |item| (is_base, item, plan)));
        let items = Vec::from_iter(items.filter(|(_, item, _)| item.action == Action::Run));
        if let Some(why) = self.reserve(&items, |item| item.runs())? {
            return Err(Error::input(why, "narrow the selection, or raise the limit"));
        }
        for plan in &plans {
            self.runner.announce(stage);
            if self.runner.run(plan, &self.options)?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(()))
    }

    /// Runs the base's side of the changed jobs that `is_wanted` picks, where it lacks samples.
    fn fill_base(&mut self, all: &[Sides<'a>], is_wanted: impl Fn(&Sides) -> bool) -> Result<Option<()>> {
        let mut by_repeat = std::collections::BTreeMap::<_, Vec<_>>::new();
        for sides in all.iter().filter(|sides| sides.can_measure_base && is_wanted(sides)) {
            if sides.before.readings.len() < sides.task.repeat || sides.outside.is_some() {
                by_repeat.entry(sides.task.repeat).or_default().extend(sides.earlier.map(|job| &job.id));
            }
        }
        let plans =
            by_repeat.into_iter().filter_map(|(repeat, ids)| self.plan(true, ids, Some(repeat)).transpose());
        self.fill(Stage::Base, plans.collect::<Result<_>>()?)
    }

    /// For `--measure-base`.
    pub fn measure_base(mut self) -> Result<Ending> {
        or_interrupted!(self.fill_base(&self.sides()?, |_| true));
        Ok(Ending::Done)
    }

    /// For `--measure`.
    pub fn measure(mut self) -> Result<Ending> {
        let is_unobserved = |sides: &&Sides| sides.doubt == Some(Doubt::Unobserved);
        let (mut all, mut observed) = (self.sides()?, HashSet::new());
        for has_built in [false, true] {
            // One sample shows what a job reads, and so whether it has changed.
            let ids = all.iter().filter(is_unobserved).map(|sides| &sides.job.id);
            if let Some(plan) = self.plan(false, ids.filter(|id| observed.insert(*id)), Some(1))? {
                or_interrupted!(self.fill(Stage::Head, vec![plan]));
                all = self.sides()?;
            }
            // A job whose two builds give the same bytes has not changed, unless it reads the edited files itself.
            if !has_built {
                or_interrupted!(self.build(&all));
                all = self.sides()?;
            }
        }

        // A curve with a limit is first run in order on each side, so that no point past it gets pairs.
        let needs_no_screening = |sides: &Sides| is_local(sides) && sides.task.stop.is_none();
        let gets_pairs_at_once = |sides: &Sides| needs_no_screening(sides) && sides.can_measure_base;
        let is_lacking =
            |sides: &&Sides| sides.after.readings.len() < sides.task.repeat || sides.after.is_behind;
        let lacking =
            all.iter().filter(is_lacking).filter(|sides| !gets_pairs_at_once(sides) && !is_unobserved(sides));
        let plan = self.plan(false, lacking.map(|sides| &sides.job.id), None)?;
        or_interrupted!(self.fill(Stage::Head, Vec::from_iter(plan)));
        or_interrupted!(self.fill_base(&all, |sides| !needs_no_screening(sides)));

        let all = self.sides()?;
        let undecided = Review::of(&all, self.criteria).undecided();
        let has_most_pairs =
            |sides: &Sides| sides.is_paired && LOOKS.iter().all(|&look| look <= sides.after.readings.len());
        let gets_pairs = |sides: &&Sides| {
            sides.can_measure_base
                && (is_local(sides) || undecided.contains(&sides.job.id) && !has_most_pairs(sides))
        };
        self.take_pairs(&Vec::from_iter(all.iter().filter(gets_pairs)))
    }

    fn build(&mut self, all: &[Sides<'a>]) -> Result<Option<()>> {
        let built = || all.iter().filter(|sides| sides.can_measure_base && sides.task.build.is_some());
        let options = Options { step: Some(Step::Build), ..self.options.clone() };
        let head = self.plan(false, built().map(|sides| &sides.job.id), None)?;
        let base = self.plan(true, built().filter_map(|sides| sides.earlier).map(|job| &job.id), None)?;
        for plan in head.iter().chain(&base).filter(|plan| plan.items.iter().any(|item| item.built.is_none()))
        {
            self.runner.announce(Stage::Builds);
            if self.runner.run(plan, &options)?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(()))
    }

    fn take_pairs(&mut self, all: &[&Sides<'a>]) -> Result<Ending> {
        let ids = |sides: &Sides<'a>| [&sides.earlier.unwrap_or(sides.job).id, &sides.job.id];
        let base = self.plan(true, all.iter().map(|sides| ids(sides)[0]), Some(1))?;
        let Some((base, head)) =
            base.zip(self.plan(false, all.iter().map(|sides| ids(sides)[1]), Some(1))?)
        else {
            return Ok(Ending::Done);
        };
        let mut plans = [base, head];
        let positions = plans.each_ref().map(|plan| {
            let runnable = plan.items.iter().enumerate().filter(|(_, item)| item.action != Action::Blocked);
            HashMap::<_, _>::from_iter(runnable.map(|(position, item)| (item.job.id.clone(), position)))
        });
        let pairing_of = |sides: &&Sides<'a>| {
            Some(Pairing {
                id: sides.job.id.clone(),
                items: [*positions[0].get(ids(sides)[0])?, *positions[1].get(ids(sides)[1])?],
                repeat: sides.task.repeat,
                is_in_slurm: self.revisions.head.config.settings.slurm.contains_key(sides.job.runner()),
            })
        };
        let (mut open, mut taken) = (Vec::from_iter(all.iter().filter_map(pairing_of)), 0);
        let started = jiff::Timestamp::now();
        for look in LOOKS {
            if open.is_empty() {
                break;
            }
            let items = open.iter().flat_map(|pairing| {
                [0, 1].map(|side| (side == 0, &plans[side].items[pairing.items[side]], &plans[side]))
            });
            match self.reserve(&Vec::from_iter(items), |_| look - taken)? {
                Some(why) if taken == 0 && all.iter().any(|sides| is_local(sides)) => {
                    return Err(Error::input(why, "narrow the selection, or raise the limit"));
                }
                Some(why) => return Ok(Ending::OverBudget(why)),
                None => self.runner.announce(Stage::Pairs { jobs: open.len(), until: look }),
            }
            for number in std::mem::replace(&mut taken, look)..look {
                let pair = |pairing: &Pairing, is_base| Pair {
                    series: short_hash(format!("{started} {}", pairing.id)),
                    number,
                    is_base,
                };
                let mut failed = HashSet::new();
                for batch in batches(&open) {
                    failed.extend(or_interrupted!(self.take_pair(&mut plans, &batch, number, pair)));
                }
                open.retain(|pairing| !failed.contains(&pairing.id));
            }
            let all = self.sides()?;
            let undecided = Review::of(&all, self.criteria).undecided();
            // Without pairs in the store, as when a job is stale as soon as it has run, more of them would not help.
            let paired = HashSet::<_>::from_iter(
                all.iter().filter(|sides| sides.is_paired).map(|sides| &sides.job.id),
            );
            open.retain(|pairing| {
                paired.contains(&pairing.id) && (undecided.contains(&pairing.id) || look < pairing.repeat)
            });
        }
        Ok(Ending::Done)
    }

    /// Takes one pair of each of these jobs. Gives the ids of those that did not get both samples.
    fn take_pair(
        &mut self,
        plans: &mut [Plan; 2],
        batch: &[&Pairing],
        number: usize,
        pair: impl Fn(&Pairing, bool) -> Pair,
    ) -> Result<Option<Vec<JobId>>> {
        let (mut nodes, mut failed) = (vec![None; batch.len()], Vec::new());
        for side in [number % 2, 1 - number % 2] {
            let samples = batch
                .iter()
                .zip(&mut nodes)
                .map(|(pairing, node)| (pairing.items[side], pair(pairing, side == 0), node.take()));
            plans[side].take_only(samples.collect())?;
            let options = Options { budget: Budget::default(), ..self.options.clone() };
            let Some(report) = self.runner.run(&plans[side], &options)? else { return Ok(None) };
            for (pairing, node) in batch.iter().zip(&mut nodes) {
                let runners = plans
                    .each_ref()
                    .map(|plan| &plan.items)
                    .into_iter()
                    .zip(pairing.items)
                    .map(|(items, at)| items[at].job.runner());
                let shares_nodes = pairing.is_in_slurm && HashSet::<_>::from_iter(runners).len() == 1;
                match &report.outcomes[pairing.items[side]] {
                    Outcome::Ran { stored, .. } if shares_nodes => {
                        *node = stored.record().ok().map(|record| record.provenance.machine)
                    }
                    Outcome::Ran { .. } => {}
                    _ => failed.push(pairing.id.clone()),
                }
            }
        }
        Ok(Some(failed))
    }
}

/// The groups of jobs that take a pair together. On this machine each is alone, so that nothing comes between its two
/// samples. In Slurm all go at once, except that one job of the base cannot serve two at a time.
fn batches(open: &[Pairing]) -> Vec<Vec<&Pairing>> {
    let mut busy = HashSet::new();
    let (together, alone): (Vec<_>, Vec<_>) =
        open.iter().partition(|pairing| pairing.is_in_slurm && busy.insert(pairing.items[0]));
    alone
        .into_iter()
        .map(|pairing| vec![pairing])
        .chain(Some(together).filter(|all| !all.is_empty()))
        .collect()
}
