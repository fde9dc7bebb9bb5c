//! Which of a job's builds, samples and processed results still count.

use std::sync::Arc;

use ixbuild_config::changelog::Cover;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::manifest::Part;
use ixbuild_core::tree::STORE_FOLDER;
use ixbuild_core::tree::path::Globs;
use ixbuild_store::{Loaded, Namespace, Record, Stored, StoredFile, Unreadable};

use crate::carry::Carried;
use crate::verdict::{FreshnessChecker, Valid};
use ixbuild_sweep::snapshot::{Resolved, patterns, steps};

/// How many of a job's newest measurements, with all of their samples, are searched for one of the same build outputs.
const SEARCHED_MEASUREMENTS: usize = 32;

/// One valid measurement of a job.
#[derive(Clone)]
pub struct Sample {
    pub measured: Stored,
    pub processing: Processing,
}

#[derive(Clone)]
pub enum Processing {
    /// The job has no `process`, or the result was stored with its processing done.
    Needless,
    Due,
    Done(Stored),
}

impl Sample {
    pub fn is_due(&self) -> bool {
        matches!(self.processing, Processing::Due)
    }

    pub fn processed(&self) -> Option<&Stored> {
        if let Processing::Done(stored) = &self.processing { Some(stored) } else { None }
    }

    /// The measurement's record and then that of its processing. A file that both have is left out of the first.
    pub fn records(&self) -> Loaded<Vec<(Arc<Namespace>, Record)>> {
        let mut records = vec![(self.measured.namespace.clone(), self.measured.record()?)];
        if let Some(stored) = self.processed() {
            let record = stored.record()?;
            records[0].1.outputs.retain(|raw| record.outputs.iter().all(|own| own.path != raw.path));
            records.push((stored.namespace.clone(), record));
        }
        Ok(records)
    }
}

/// Damage is a miss. A store that does not answer stays an error.
fn unless_damaged<T>(loaded: Loaded<T>) -> Result<Option<T>> {
    match loaded {
        Ok(value) => Ok(Some(value)),
        Err(Unreadable::Damaged(_)) => Ok(None),
        Err(Unreadable::Failed(error)) => Err(error),
    }
}

impl FreshnessChecker<'_> {
    fn has_same_reads(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Result<bool> {
        Ok(unless_damaged(self.observed_changes(job, resolved, stored))?.is_some_and(|own| own.is_empty()))
    }

    /// The newest valid result of a job's build. No waiver carries one, and an entry that refreshes the job voids it.
    pub fn built(&self, job: &Job, resolved: &Resolved) -> Result<Option<Stored>> {
        let Some(build) = &resolved.build else { return Ok(None) };
        let is_usable_here = |stored: &Stored| {
            let inputs = unless_damaged(self.carrier.stored_inputs(stored))?;
            let here = self.invalidations.head.tree.folder().join(STORE_FOLDER);
            Ok::<_, Error>(inputs.is_some_and(|own| own.record.is_usable_in(&here)))
        };
        for stored in self.carrier.builds().with_fingerprint(build.resolved.fingerprint) {
            if self.has_same_reads(&build.job, &build.resolved, &stored)?
                && self.fault(job, &stored)?.is_none()
                && is_usable_here(&stored)?
            {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// A job's results that are valid if its build gives certain outputs, each with the digest of those.
    fn conditional_results(&self, job: &Job, resolved: &Resolved) -> Result<Vec<(Stored, Digest)>> {
        let outputs_needed = |stored: &Stored| {
            let inputs = self.carrier.stored_inputs(stored)?;
            let Some(built) = &inputs.record.built else { return Ok(None) };
            let derived = stored.derivation.as_ref().map(|derivation| derivation.manifest()).transpose()?;
            if !resolved.manifest.differs_only_in_build(derived.as_ref().unwrap_or(&inputs.manifest)) {
                return Ok(None);
            }
            let observed: Option<Part> =
                built.observed.map(|blob| stored.namespace.json(blob)).transpose()?;
            let head = self.invalidations.head;
            let holds = observed.is_none_or(|observed| {
                let changes = head.changed_since(job, resolved, &observed);
                let carried = super::outside::cover(&self.invalidations.changelog.entries, job, &*changes);
                carried.is_some_and(|carried| Carried::cover_of(&carried) != Some(Cover::Deferral))
            });
            Loaded::Ok(holds.then_some(built.outputs))
        };
        let (results, mut found) = (self.carrier.results_of(&self.invalidations, job, resolved), Vec::new());
        let most = SEARCHED_MEASUREMENTS * resolved.setup.task.repeat;
        for stored in results.into_iter().filter(|stored| stored.fingerprint().is_some()).take(most) {
            if let Some(outputs) = unless_damaged(outputs_needed(stored))?.flatten()
                && self.fault(job, stored)?.is_none()
            {
                found.push((stored.clone(), outputs));
            }
        }
        Ok(found)
    }

    /// The newest samples that are valid if a build that has not run yet gives the outputs that they had.
    pub fn awaiting_build(&self, job: &Job, resolved: &Resolved) -> Result<Vec<Stored>> {
        if resolved.build.is_none() || self.built(job, resolved)?.is_some() {
            return Ok(Vec::new());
        }
        let results = self.conditional_results(job, resolved)?;
        let alike = results.iter().filter(|(_, outputs)| *outputs == results[0].1);
        Ok(alike.map(|(stored, _)| stored.clone()).take(resolved.setup.task.repeat).collect())
    }

    /// Early cutoff: the results that were measured on the very bytes that this build gave.
    pub(super) fn results_on(&self, job: &Job, resolved: &Resolved, build: &Stored) -> Result<Vec<Valid>> {
        let built = self.carrier.builds().outputs_of(build);
        let results = self.conditional_results(job, resolved)?.into_iter();
        let same = results.filter(|(_, outputs)| Some(*outputs) == built);
        Ok(same.map(|(stored, _)| Valid { stored, carried: Vec::new() }).collect())
    }

    /// The job that processes a measurement.
    pub fn process_job(&self, job: &Job, measurement: u128) -> Result<(Job, Arc<Resolved>)> {
        let own = steps::process_job(job, measurement);
        let resolved = self.invalidations.head.resolve_other(&mut self.worker.borrow_mut(), &own)?;
        Ok((own, resolved))
    }

    pub fn sample(&self, job: &Job, resolved: &Resolved, measured: &Stored) -> Result<Sample> {
        Ok(Sample { processing: self.processing(job, resolved, measured)?, measured: measured.clone() })
    }

    fn processing(&self, job: &Job, resolved: &Resolved, measured: &Stored) -> Result<Processing> {
        let Some(step) = &resolved.setup.task.process else { return Ok(Processing::Needless) };
        let (own, process) = self.process_job(job, measured.name.measurement())?;
        for stored in self.index.with_fingerprint(process.fingerprint) {
            if self.has_same_reads(&own, &process, stored)? && self.damage(stored)?.is_none() {
                return Ok(Processing::Done(stored.clone()));
            }
        }
        let Some(inputs) = unless_damaged(self.carrier.stored_inputs(measured))? else {
            return Ok(Processing::Due);
        };
        let (task, record) = (&resolved.setup.task, &inputs.record);
        let env = self.invalidations.head.env(job, task);
        let raw = patterns(task.outputs.iter(), &env);
        let has = |glob: &String| record.outputs.iter().any(|file| Globs::new([glob]).covers(&file.path));
        // Whoever imports a result vouches for it, so a step that only validates has nothing to add. One that rewrites a
        // raw file may have done so already.
        let (is_raw, is_made) = (Globs::new(&raw), Globs::new(&patterns(step.all_outputs(), &env)));
        let is_rewritten = |file: &StoredFile| is_raw.covers(&file.path) && is_made.covers(&file.path);
        let is_vouched_for = record.provenance.imported
            && (step.all_outputs().next().is_none() || record.outputs.iter().any(is_rewritten));
        let is_raw = !is_vouched_for
            && !self.invalidations.head.config.preset.ran_with_processing(&inputs.manifest)
            && raw.iter().filter(|glob| !glob.starts_with('!')).all(has);
        Ok(if is_raw { Processing::Due } else { Processing::Needless })
    }
}
