//! Measures what a verdict needs: first the results that a side lacks, and then pairs.
//!
//! A pair is one sample of the base and one of the head, one right after the other on one machine. The side that goes
//! first changes with each pair, so a machine that drifts favours neither.

use std::collections::{HashMap, HashSet};

use ixbuild_config::runners::is_hosted;
use ixbuild_core::error::Result;
use ixbuild_core::job::{JobId, LOCAL, Step};
use ixbuild_metrics::statistics::paired::LOOKS;
use ixbuild_plan::cost::Budget;
use ixbuild_plan::{Action, Plan, Selection};
use ixbuild_results::compare::sides::{Doubt, Sides};
use ixbuild_results::compare::{Criteria, Review};
use ixbuild_store::{Pair, short_hash};
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::VerifyLevel;

use crate::budgeted::{BudgetedRunner, Halt, Stage};
use crate::{Options, Outcome};

/// No point gets more pairs.
pub const MOST_PAIRS: usize = LOOKS[LOOKS.len() - 1];

pub struct Measurer<'a, 'm, 'r> {
    pub head: &'a Revisions<'a>,
    /// The base as a head of its own.
    pub base: &'a Revisions<'a>,
    /// Reads the jobs' sides as the store has them now.
    pub find_sides: &'m dyn Fn() -> Result<Vec<Sides<'a>>>,
    pub criteria: &'m Criteria,
    pub runner: &'m mut BudgetedRunner<'r>,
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

/// Whether the job runs on whatever machine asks for it. Its stored results may then be of a faster or a slower one.
fn is_local(sides: &Sides) -> bool {
    sides.job.runner() == LOCAL || is_hosted(sides.job.runner())
}

impl<'a> Measurer<'a, '_, '_> {
    fn sides(&self) -> Result<Vec<Sides<'a>>> {
        (self.find_sides)()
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
        let revisions = if is_base { self.base } else { self.head };
        (!selection.names.is_empty()).then(|| Plan::new(revisions, self.runner.store, &selection)).transpose()
    }

    fn fill(&mut self, stage: Stage, plans: Vec<Plan>) -> Result<(), Halt> {
        self.runner.fill(stage, &plans).map(drop).map_err(Halt::refusing)
    }

    /// Runs the base's side of the changed jobs that `is_wanted` picks, where it lacks samples.
    fn fill_base(&mut self, all: &[Sides<'a>], is_wanted: impl Fn(&Sides) -> bool) -> Result<(), Halt> {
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
    pub fn measure_base(mut self) -> Result<(), Halt> {
        self.fill_base(&self.sides()?, |_| true)
    }

    /// For `--measure`.
    pub fn measure(mut self) -> Result<(), Halt> {
        let is_unobserved = |sides: &&Sides| sides.doubt == Some(Doubt::Unobserved);
        let (mut all, mut observed) = (self.sides()?, HashSet::new());
        for has_built in [false, true] {
            // One sample shows what a job reads, and so whether it has changed.
            let ids = all.iter().filter(is_unobserved).map(|sides| &sides.job.id);
            if let Some(plan) = self.plan(false, ids.filter(|id| observed.insert(*id)), Some(1))? {
                self.fill(Stage::Head, vec![plan])?;
                all = self.sides()?;
            }
            // A job whose two builds give the same bytes has not changed, unless it reads the edited files itself.
            if !has_built {
                self.build(&all)?;
                all = self.sides()?;
            }
        }

        // A curve with a limit is first run in order on each side, so that no point past it gets pairs.
        let needs_no_screening = |sides: &Sides| is_local(sides) && sides.task.stop.is_none();
        let gets_pairs_at_once = |sides: &Sides| needs_no_screening(sides) && sides.can_measure_base;
        let is_lacking = |sides: &&Sides| {
            (sides.after.readings.len() < sides.task.repeat || sides.after.is_behind)
                && !sides.is_only_doubt()
        };
        let lacking =
            all.iter().filter(is_lacking).filter(|sides| !gets_pairs_at_once(sides) && !is_unobserved(sides));
        let plan = self.plan(false, lacking.map(|sides| &sides.job.id), None)?;
        self.fill(Stage::Head, Vec::from_iter(plan))?;
        self.fill_base(&all, |sides| !needs_no_screening(sides))?;

        let all = self.sides()?;
        let undecided = Review::of(&all, self.criteria).undecided();
        let has_most_pairs = |sides: &Sides| sides.is_paired && sides.after.readings.len() >= MOST_PAIRS;
        let gets_pairs = |sides: &&Sides| {
            sides.can_measure_base
                && (is_local(sides) || undecided.contains(&sides.job.id) && !has_most_pairs(sides))
        };
        let (paired, plans) = (Vec::from_iter(all.iter().filter(gets_pairs)), self.runner.plans);
        let ending = self.take_pairs(&paired);
        // Only pairs judge a local job.
        let is_unjudged = self.runner.plans == plans && paired.iter().any(|sides| is_local(sides));
        if is_unjudged { ending.map_err(Halt::refusing) } else { ending }
    }

    fn build(&mut self, all: &[Sides<'a>]) -> Result<(), Halt> {
        let built = || all.iter().filter(|sides| sides.can_measure_base && sides.task.build.is_some());
        let options = Options { step: Some(Step::Build), ..self.runner.options.clone() };
        let head = self.plan(false, built().map(|sides| &sides.job.id), None)?;
        let base = self.plan(true, built().filter_map(|sides| sides.earlier).map(|job| &job.id), None)?;
        for plan in head.iter().chain(&base).filter(|plan| plan.items.iter().any(|item| item.built.is_none()))
        {
            self.runner.announce(Stage::Builds);
            self.runner.run_reserved(plan, options.clone())?;
        }
        Ok(())
    }

    /// Takes pairs of these jobs until each is decided.
    pub fn take_pairs(&mut self, all: &[&Sides<'a>]) -> Result<(), Halt> {
        let ids = |sides: &Sides<'a>| [&sides.earlier.unwrap_or(sides.job).id, &sides.job.id];
        let base = self.plan(true, all.iter().map(|sides| ids(sides)[0]), Some(1))?;
        let Some((base, head)) =
            base.zip(self.plan(false, all.iter().map(|sides| ids(sides)[1]), Some(1))?)
        else {
            return Ok(());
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
                is_in_slurm: self.head.head.config.settings.slurm.contains_key(sides.job.runner()),
            })
        };
        let (mut open, mut taken) = (Vec::from_iter(all.iter().filter_map(pairing_of)), 0);
        let started = jiff::Timestamp::now();
        for look in LOOKS {
            if open.is_empty() {
                break;
            }
            let items = open.iter().flat_map(|pairing| {
                [0, 1].map(|side| (&plans[side], &plans[side].items[pairing.items[side]]))
            });
            self.runner.reserve(items, |_| look - taken)?;
            self.runner.announce(Stage::Pairs { jobs: open.len(), until: look });
            for number in std::mem::replace(&mut taken, look)..look {
                let pair = |pairing: &Pairing, is_base| Pair {
                    series: short_hash(format!("{started} {}", pairing.id)),
                    number,
                    is_base,
                };
                let mut failed = HashSet::new();
                for batch in batches(&open) {
                    failed.extend(self.take_pair(&mut plans, &batch, number, pair)?);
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
        Ok(())
    }

    /// Takes one pair of each of these jobs. Gives the ids of those that did not get both samples.
    fn take_pair(
        &mut self,
        plans: &mut [Plan; 2],
        batch: &[&Pairing],
        number: usize,
        pair: impl Fn(&Pairing, bool) -> Pair,
    ) -> Result<Vec<JobId>, Halt> {
        let (mut nodes, mut failed) = (vec![None; batch.len()], Vec::new());
        for side in [number % 2, 1 - number % 2] {
            let samples = batch
                .iter()
                .zip(&mut nodes)
                .map(|(pairing, node)| (pairing.items[side], pair(pairing, side == 0), node.take()));
            plans[side].take_only(samples.collect())?;
            let report = self.runner.run_reserved(&plans[side], self.runner.options.clone())?;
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
        Ok(failed)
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
