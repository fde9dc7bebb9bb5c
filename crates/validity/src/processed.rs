//! Which version of `process` may read a result that was measured with other code than today's.
//!
//! Suppose that one deferred change makes a job write milliseconds in place of seconds, and drops the conversion from
//! `process`. Today's `process` would make the old result look a thousand times as fast.

use std::rc::Rc;

use ixbuild_config::changelog::Cover;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, Step};
use ixbuild_store::{Record, Stored};
use ixbuild_sweep::snapshot::{Resolved, steps};

use crate::freshness::{FreshnessChecker, Valid};
use crate::replay::Patch;
use crate::stale::Stale;
use crate::steps::StepState;
use crate::stored::unless_damaged;

impl FreshnessChecker<'_> {
    /// The edits of the first deferral that left a result behind. One of files outside the repository is left out, since
    /// it says nothing about `process`.
    fn first_deferred_edits(&self, valid: &Valid) -> Result<Option<Rc<Patch>>> {
        let deferral = valid.carried.iter().find(|decision| decision.cover() == Cover::Deferral);
        let patch = deferral.map(|&deferral| self.decisions.patch(deferral)).transpose()?.flatten();
        Ok(patch.filter(|patch| !patch.edits.is_empty() || !patch.lost.is_empty()))
    }

    /// Every stored processing of one measurement, by any version of `process`, newest first.
    fn processings(&self, measured: &Stored) -> Result<Vec<(&Stored, Record)>> {
        let Some(inputs) = unless_damaged(self.stored_inputs(measured))? else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        let all = self.index.of_job(&inputs.record.job.of_step(Step::Process));
        for stored in all.take_while(|stored| stored.name.rank >= measured.name.finished_ms) {
            let record = unless_damaged(stored.record())?;
            let is_of_it =
                |record: &Record| steps::measurement_of(&record.params) == Some(measured.name.measurement());
            if let Some(record) = record.filter(is_of_it)
                && self.damage(stored)?.is_none()
            {
                found.push((stored, record));
            }
        }
        Ok(found)
    }

    /// The newest processing of a measurement that was made on the base branch, or else its first. Any other may be an
    /// experiment on a branch.
    pub fn last_processing(&self, measured: &Stored) -> Result<Option<Stored>> {
        let processings = self.processings(measured)?;
        let Some(((first, _), newer)) = processings.split_last() else { return Ok(None) };
        for (stored, Record { provenance, .. }) in newer {
            let commit = self.find_commit(&provenance.commit).filter(|_| !provenance.dirty);
            if provenance.promoted_from.is_some()
                || commit.is_some() && self.decisions.base_of(commit.as_slice(), &Default::default())?.1
            {
                return Ok(Some((*stored).clone()));
            }
        }
        Ok(Some((*first).clone()))
    }

    /// The processed output that a result had when it fell behind.
    pub(crate) fn processed_before_deferral(&self, job: &Job, valid: &Valid) -> Result<Option<Stored>> {
        let Some(patch) = self.first_deferred_edits(valid)? else { return Ok(None) };
        let processings = self.processings(&valid.stored)?;
        if processings.len() > 1 {
            let later = steps::later_job(job, Step::Process, valid.stored.name.measurement());
            let replay = &self.decisions.replay;
            let (then, resolved) =
                (replay.variant(&patch.before, None)?, replay.resolve(&later, &patch.before, None)?);
            for (stored, _) in processings {
                let reads = unless_damaged(stored.observed())?.flatten().unwrap_or_default();
                if resolved.as_ref().is_some_and(|resolved| {
                    stored.fingerprint() == Some(resolved.fingerprint)
                        && then.edited_since(&later, resolved, &reads).is_empty()
                }) {
                    return Ok(Some(stored.clone()));
                }
            }
        }
        self.last_processing(&valid.stored)
    }

    /// Why a result that is behind cannot be served, if it was never processed and `process` has changed since.
    pub(crate) fn lack_of_processing(
        &self,
        (job, resolved): (&Job, &Resolved),
        valid: &Valid,
    ) -> Result<Option<Stale>> {
        if resolved.setup.task.process.is_none()
            || self.first_deferred_edits(valid)?.is_none()
            || !matches!(self.process_state(job, resolved, valid)?, StepState::Due)
        {
            return Ok(None);
        }
        let inputs = unless_damaged(self.stored_inputs(&valid.stored))?;
        let commit = inputs.and_then(|inputs| self.find_commit(&inputs.record.provenance.commit));
        let Some(commit) = commit else { return Ok(Some(Stale::Unprocessed(None))) };
        let (later, today) = self.later_job(job, Step::Process, valid.stored.name.measurement())?;
        let then = self.decisions.snapshot_at(commit)?.resolve_beside(&later, self.head);
        let is_same = then.is_ok_and(|then| then.fingerprint == today.fingerprint);
        Ok((!is_same).then_some(Stale::Unprocessed(Some(commit))))
    }
}
