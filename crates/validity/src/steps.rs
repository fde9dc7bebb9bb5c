//! The steps around a measurement: which build counts for a job, and whether a result still has to be checked by `accept`
//! or processed.

use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::tree::STORE_FOLDER;
use ixbuild_core::tree::path::Globs;
use ixbuild_store::{Loaded, Namespace, Record, Stored, StoredFile};
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns, steps};

use crate::freshness::{FreshnessChecker, Match, Valid};
use crate::reads;
use crate::replay::{BuildOutputs, KnownBuilds};
use crate::stale::Stale;
use crate::stored::unless_damaged;

/// One valid measurement of a job, with the steps that follow it.
#[derive(Clone)]
pub struct Sample {
    pub measured: Stored,
    pub accept: StepState,
    pub process: StepState,
}

#[derive(Clone)]
pub enum StepState {
    /// The job has no such step, or the result was stored with that step done.
    Needless,
    Due,
    Done(Stored),
}

impl StepState {
    pub fn stored(&self) -> Option<&Stored> {
        if let Self::Done(stored) = self { Some(stored) } else { None }
    }
}

impl Sample {
    /// The steps that must still run on its outputs before they are served.
    pub fn due_steps(&self) -> impl Iterator<Item = Step> {
        let states = [(Step::Accept, &self.accept), (Step::Process, &self.process)];
        states.into_iter().filter(|(_, state)| matches!(state, StepState::Due)).map(|(step, _)| step)
    }

    pub fn is_due(&self) -> bool {
        self.due_steps().next().is_some()
    }

    /// The stored results of the steps that followed the measurement.
    pub fn later_results(&self) -> impl Iterator<Item = &Stored> {
        self.accept.stored().into_iter().chain(self.process.stored())
    }

    /// The measurement's record and then that of its processing. A file that both have is left out of the first.
    pub fn records(&self) -> Loaded<Vec<(Arc<Namespace>, Record)>> {
        let mut records = vec![(self.measured.namespace.clone(), self.measured.record()?)];
        if let Some(stored) = self.process.stored() {
            let record = stored.record()?;
            records[0].1.outputs.retain(|raw| record.outputs.iter().all(|made| made.path != raw.path));
            records.push((stored.namespace.clone(), record));
        }
        Ok(records)
    }
}

impl FreshnessChecker<'_> {
    fn builds(&self) -> &KnownBuilds {
        &self.decisions.replay.builds
    }

    /// Takes in a build that has run since the store was listed.
    pub fn add_build(&self, build: &Stored) {
        self.builds().add(build);
    }

    /// What stored results say that a job's build gives on another snapshot.
    pub fn build_outputs(&self, side: &Snapshot, job: &Job, resolved: &Resolved) -> Option<BuildOutputs> {
        self.builds().outputs(side, job, resolved)
    }

    fn has_same_reads(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Result<bool> {
        let reads = unless_damaged(stored.observed())?;
        Ok(reads.is_some_and(|reads| {
            reads.is_none_or(|reads| self.head.changed_since(job, resolved, &reads).is_empty())
        }))
    }

    /// The newest valid result of a job's build. No waiver carries a build, and an entry that refreshes the job voids it.
    pub fn built(&self, job: &Job, resolved: &Resolved) -> Result<Option<Stored>> {
        let Some(build) = &resolved.build else { return Ok(None) };
        let here = self.head.tree.folder().join(STORE_FOLDER);
        for stored in self.builds().with_fingerprint(build.resolved.fingerprint) {
            if self.has_same_reads(&build.job, &build.resolved, &stored)?
                && self.check_apart_from_inputs(job, &stored)?.is_none()
                && unless_damaged(self.stored_inputs(&stored))?
                    .is_some_and(|inputs| inputs.record.is_usable_in(&here))
            {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// The job's newest results that differ from it only in their builds' inputs, each with its build's outputs.
    fn with_any_build(&self, job: &Job, resolved: &Resolved) -> Result<Vec<(&Stored, Digest)>> {
        let build_outputs = |stored: &Stored| {
            let Some(built) = self.stored_inputs(stored)?.record.built else { return Ok(None) };
            Loaded::Ok(
                resolved.manifest.differs_only_in_build(&self.manifest_of(stored)?).then_some(built.outputs),
            )
        };
        let results =
            self.results_of(job, resolved).into_iter().filter(|stored| stored.fingerprint().is_some());
        let mut found = Vec::new();
        for stored in results.take(reads::searched_results(self.head, resolved)) {
            found.extend(unless_damaged(build_outputs(stored))?.flatten().map(|outputs| (stored, outputs)));
        }
        Ok(found)
    }

    /// The job's results that were measured on the same outputs that today's build has given.
    pub(crate) fn with_todays_build(&self, job: &Job, resolved: &Resolved) -> Result<Vec<&Stored>> {
        let Some(build) = self.built(job, resolved)? else { return Ok(Vec::new()) };
        let (today, results) = (self.builds().outputs_of(&build), self.with_any_build(job, resolved)?);
        Ok(results
            .into_iter()
            .filter(|(_, outputs)| today.is_some_and(|today| today.contains(outputs)))
            .map(|(stored, _)| stored)
            .collect())
    }

    /// The newest samples that are fresh if a build that has not run yet gives the outputs that they had.
    pub fn awaiting_build(&self, job: &Job, resolved: &Resolved) -> Result<Vec<Valid>> {
        let (mut found, mut newest_outputs) = (Vec::new(), None);
        if resolved.build.is_none() || self.built(job, resolved)?.is_some() {
            return Ok(found);
        }
        for (stored, outputs) in self.with_any_build(job, resolved)? {
            if found.len() < resolved.setup.task.repeat
                && let Ok(valid) =
                    self.check((job, resolved), stored, Match::SameBuildOutputs, &mut Vec::new())?
                && !valid.is_behind()
                && *newest_outputs.get_or_insert(outputs) == outputs
            {
                found.push(valid);
            }
        }
        Ok(found)
    }

    /// The job that checks or processes one measurement.
    pub fn later_job(&self, job: &Job, step: Step, measurement: u128) -> Result<(Job, Arc<Resolved>)> {
        let later = steps::later_job(job, step, measurement);
        let resolved = self.head.resolve_other(&mut self.worker.borrow_mut(), &later)?;
        Ok((later, resolved))
    }

    /// The result of a later step on one measurement, with that step's inputs as they are today.
    fn later_result(&self, job: &Job, step: Step, measured: &Stored) -> Result<StepState> {
        let (later, resolved) = self.later_job(job, step, measured.name.measurement())?;
        for stored in self.index.with_fingerprint(resolved.fingerprint) {
            if self.has_same_reads(&later, &resolved, stored)? && self.damage(stored)?.is_none() {
                return Ok(StepState::Done(stored.clone()));
            }
        }
        Ok(StepState::Due)
    }

    pub fn sample(&self, job: &Job, resolved: &Resolved, valid: &Valid) -> Result<Sample> {
        let (accept, process) =
            (self.accept_state(job, resolved, &valid.stored)?, self.process_state(job, resolved, valid)?);
        Ok(Sample { measured: valid.stored.clone(), accept, process })
    }

    /// A result passed `accept` when it was measured. If `accept` has been edited since, it runs on the stored outputs.
    fn accept_state(&self, job: &Job, resolved: &Resolved, measured: &Stored) -> Result<StepState> {
        let Some(today) = resolved.manifest.accept else { return Ok(StepState::Needless) };
        if unless_damaged(self.manifest_of(measured))?.is_some_and(|then| then.accept == Some(today)) {
            return Ok(StepState::Needless);
        }
        self.later_result(job, Step::Accept, measured)
    }

    /// Why today's `accept` has refused a result's stored outputs, if it has.
    pub(crate) fn rejection(
        &self,
        job: &Job,
        resolved: &Resolved,
        measured: &Stored,
    ) -> Result<Option<Stale>> {
        let check = self.accept_state(job, resolved, measured)?;
        let record = check.stored().map(|check| unless_damaged(check.record())).transpose()?.flatten();
        Ok(record.and_then(|record| record.rejection).map(Stale::Rejected))
    }

    pub(crate) fn process_state(&self, job: &Job, resolved: &Resolved, valid: &Valid) -> Result<StepState> {
        let (task, measured) = (&resolved.setup.task, &valid.stored);
        if let Some(kept) = self.processed_before_deferral(job, valid)? {
            return Ok(StepState::Done(kept));
        }
        let Some(step) = &task.process else { return Ok(StepState::Needless) };
        let state = self.later_result(job, Step::Process, measured)?;
        if state.stored().is_some() {
            return Ok(state);
        }
        let Some(inputs) = unless_damaged(self.stored_inputs(measured))? else { return Ok(StepState::Due) };
        let (env, record) = (self.head.env(job, task), &inputs.record);
        let raw = patterns(task.outputs.iter(), &env);
        let has = |glob: &String| record.outputs.iter().any(|file| Globs::new([glob]).covers(&file.path));
        // Whoever imports a result vouches for it, so a step that only validates has nothing to add. One that rewrites a
        // raw file may have done so already.
        let (is_raw, is_made) = (Globs::new(&raw), Globs::new(&patterns(step.all_outputs(), &env)));
        let is_rewritten = |file: &StoredFile| is_raw.covers(&file.path) && is_made.covers(&file.path);
        let is_vouched_for = record.provenance.imported
            && (step.all_outputs().next().is_none() || record.outputs.iter().any(is_rewritten));
        let is_raw = !is_vouched_for
            && !self.head.config.preset.ran_with_processing(&inputs.manifest)
            && raw.iter().filter(|glob| !glob.starts_with('!')).all(has);
        Ok(if is_raw { StepState::Due } else { StepState::Needless })
    }
}
