//! The `stop` setting: where a curve ends.
//!
//! The jobs of a key that differ only in the parameter `along` form a *ramp*, in rising order of that parameter. The first
//! of them for which `when` holds has *reached the limit*, and the later ones are *past* it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::settings::Task;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job};
use ixbuild_core::lazy::Cache;
use ixbuild_core::rows::number;
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};
use ixbuild_validity::freshness::FreshnessChecker;
use ixbuild_validity::steps::Sample;

use crate::picking::Picker;
use crate::statistics::median;
use crate::{Reading, or_damage};

/// What the reason for skipping a job starts with.
pub const PAST: &str = "past the limit";

/// A job's ramp, and its value of `along`. `None` if it has no `stop`, or no number for that parameter.
pub fn place(job: &Job, task: &Task) -> Option<(Digest, f64)> {
    let along = job::variable_name(&task.stop.as_ref()?.along);
    let name = job.params.keys().find(|name| job::variable_name(name) == along)?;
    let others = job::digest_of(&job.params, &[name]);
    Some((Digest::of(format!("{} {} {others}", job.key, job.kind)), number(&job.params, name)?))
}

/// Whether `when` holds for the median of a job's samples, in any of its rows. Says why if that cannot be told.
pub(crate) fn is_reached(job: &Job, task: &Task, readings: &[Reading]) -> Result<bool, String> {
    let Some(when) = task.stop.as_ref().and_then(|stop| stop.when.as_ref()) else { return Ok(false) };
    let table = Picker::new(job, &task.metrics, std::slice::from_ref(&when.metric), readings).table(readings);
    let mut rows = table.series.iter().filter(|((_, metric), _)| *metric == when.metric).peekable();
    if rows.peek().is_none() {
        return Err(format!("its outputs hold no number for `{}`", when.metric));
    }
    Ok(rows.any(|(_, series)| when.holds_for(median(&series.values))))
}

/// If these samples of a job have reached the limit: the reason to give for the jobs past it. A sample that is still to be
/// processed says nothing, and neither does one that lacks the metric.
pub fn reason(head: &Snapshot, job: &Job, resolved: &Resolved, samples: &[Sample]) -> Result<Option<String>> {
    let (task, mut readings) = (&resolved.setup.task, Vec::new());
    for sample in samples.iter().filter(|sample| !sample.is_due()) {
        readings.extend(or_damage(Reading::of(head, job, resolved, task, sample.clone()))?);
    }
    let when = task.stop.as_ref().and_then(|stop| stop.when.as_ref());
    let when = when.filter(|_| is_reached(job, task, &readings) == Ok(true));
    Ok(when.map(|when| format!("{PAST}, since {when} at {}", job.id)))
}

/// The jobs of one key by their ramps, each in rising order.
type Ramps = HashMap<Digest, Vec<(f64, JobRef)>>;

/// Tells from stored results which jobs are past their limits.
pub struct Limits<'f, 'a> {
    freshness: &'f FreshnessChecker<'a>,
    /// By a key's name and `along`.
    ramps: Cache<(Arc<str>, String), Rc<Ramps>>,
    reasons: Cache<JobRef, Option<String>>,
}

impl<'f, 'a> Limits<'f, 'a> {
    pub fn new(freshness: &'f FreshnessChecker<'a>) -> Self {
        Self { freshness, ramps: Cache::default(), reasons: Cache::default() }
    }

    /// Why a job is past the limit, if it is.
    pub fn reason(&self, job: &Job, task: &Task) -> Result<Option<String>> {
        self.reason_among(job, task, |_| true)
    }

    /// As [`Limits::reason`], but only the results of those earlier jobs count that `counts` picks.
    pub fn reason_among(
        &self,
        job: &Job,
        task: &Task,
        counts: impl Fn(&Job) -> bool,
    ) -> Result<Option<String>> {
        let (head, Some(((ramp, value), stop))) =
            (self.freshness.head, place(job, task).zip(task.stop.as_ref()))
        else {
            return Ok(None);
        };
        let list = || {
            let mut ramps = Ramps::new();
            for other in head.jobs_of(|key| *key == *job.key) {
                if let Some((ramp, value)) = place(head.job(other), task) {
                    ramps.entry(ramp).or_default().push((value, other));
                }
            }
            ramps.values_mut().for_each(|ramp| ramp.sort_by(|one, other| one.0.total_cmp(&other.0)));
            Ok::<_, Infallible>(Rc::new(ramps))
        };
        let Ok(ramps) = self.ramps.get((job.key.clone(), stop.along.clone()), list);
        let earlier = ramps.get(&ramp).into_iter().flatten().take_while(|(other, _)| *other < value);
        let mut counted = earlier.map(|&(_, other)| other).filter(|&other| counts(head.job(other)));
        counted.find_map(|other| self.reasons.get(other, || self.reached_at(other)).transpose()).transpose()
    }

    fn reached_at(&self, reference: JobRef) -> Result<Option<String>> {
        let (freshness, head) = (self.freshness, self.freshness.head);
        head.resolve(&[reference])?;
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        let valid = freshness.valid_results(job, resolved, resolved.setup.task.repeat)?.unwrap_or_default();
        let samples = valid.iter().map(|valid| freshness.sample(job, resolved, valid));
        reason(head, job, resolved, &samples.collect::<Result<Vec<_>>>()?)
    }
}
