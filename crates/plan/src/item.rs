//! One row of a plan: a job, the results that it has, and what is to be done with it.

use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, Step};
use ixbuild_store::{MeasurementId, Pair, Stored};
use ixbuild_sweep::snapshot::Resolved;
use ixbuild_validity::change::Impact;
use ixbuild_validity::freshness::Valid;
use ixbuild_validity::lags::Measured;
use ixbuild_validity::stale::Stale;
use ixbuild_validity::steps::Sample;
use serde::Serialize;

use crate::cost::Cost;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Run,
    Reuse,
    Hold,
    Blocked,
}

impl Action {
    /// Higher for what a reader must act on.
    pub fn urgency(self) -> usize {
        [Self::Reuse, Self::Run, Self::Hold, Self::Blocked]
            .into_iter()
            .take_while(|&action| action != self)
            .count()
    }
}

pub struct Item {
    pub job: Arc<Job>,
    pub resolved: Arc<Resolved>,
    /// What the change does to it, if there is a base.
    pub impact: Option<Impact>,
    pub verdict: Result<Valid, Stale>,
    /// The action for the measurement. See [`Item::build_action`] and [`Item::process_action`] for the other steps.
    pub action: Action,
    /// The estimated cost of one sample.
    pub cost: Cost,
    /// The valid samples, newest first, and how many it is to have.
    pub samples: Vec<Sample>,
    pub repeat: usize,
    /// The valid result of its build.
    pub built: Option<Stored>,
    /// It has a result that is valid if its build gives the same outputs as before.
    pub awaits_build: bool,
    /// The valid results that `--force` sets aside.
    pub replaces: Vec<MeasurementId>,
    /// The Slurm node that it must run on, if any.
    pub node: Option<String>,
}

impl Item {
    /// How many samples it runs or reuses, by its action.
    pub fn runs(&self) -> usize {
        match self.action {
            Action::Run => self.repeat - self.samples.len(),
            Action::Reuse => self.samples.len(),
            Action::Hold | Action::Blocked => self.repeat,
        }
    }

    /// Whether its build runs, if it has one and is to be measured.
    pub fn build_action(&self) -> Option<Action> {
        let action = if self.built.is_some() { Action::Reuse } else { Action::Run };
        (self.resolved.build.is_some() && self.action == Action::Run).then_some(action)
    }

    /// Whether `accept` or `process` must still run on one of its samples.
    pub fn is_due(&self, step: Step) -> bool {
        self.samples.iter().any(|sample| sample.due_steps().any(|due| due == step))
    }

    /// Whether its `process` runs, if it has one and will have a result.
    pub fn process_action(&self) -> Option<Action> {
        let is_due = self.action == Action::Run || self.is_due(Step::Process);
        let has_result = matches!(self.action, Action::Run | Action::Reuse);
        (self.resolved.setup.task.process.is_some() && has_result).then_some(if is_due {
            Action::Run
        } else {
            Action::Reuse
        })
    }

    /// Makes the job run, though it has a valid result.
    pub(crate) fn measure_again(&mut self, why: Stale) {
        (self.action, self.verdict, self.awaits_build) = (Action::Run, Err(why), false);
        self.samples.clear();
    }

    /// The pair that its next sample belongs to.
    pub fn pair(&self) -> Option<Pair> {
        if let Err(Stale::Paired(pair)) = self.verdict { Some(pair) } else { None }
    }

    /// What it has in common with the jobs that can use the same start of a server, if it has one.
    pub fn server(&self) -> Option<Digest> {
        self.resolved.server.as_ref()?;
        let fingerprints = self.resolved.shared_steps().map(|step| step.resolved.fingerprint.0);
        let place = Digest::of(format!("{} {:?}", self.gpus(), self.node));
        Some(Digest::of_parts(fingerprints.chain([place])))
    }

    /// The GPUs that it holds while it runs.
    pub fn gpus(&self) -> i64 {
        self.job.profile.gpus
    }

    pub fn gpu_hours(&self, seconds: f64) -> f64 {
        seconds * self.gpus() as f64 / 3600.0
    }

    /// The job with its result, if that is behind.
    pub fn behind(&self) -> Option<Measured<'_>> {
        Some((&self.job, &self.resolved, self.verdict.as_ref().ok().filter(|_| self.is_behind())?))
    }

    /// Whether it reuses a result from before a deferred change.
    pub fn is_behind(&self) -> bool {
        self.action == Action::Reuse && self.verdict.as_ref().is_ok_and(Valid::is_behind)
    }
}
