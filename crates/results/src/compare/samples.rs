//! Reads a job's samples from the store, as one side of a comparison.

use std::collections::{BTreeMap, HashSet};

use ixbuild_config::settings::Task;
use ixbuild_core::error::{Error, Result};
use ixbuild_metrics::statistics::paired::LOOKS;
use ixbuild_metrics::{Reading, or_damage};
use ixbuild_plan::failing::{Failure, Failures};
use ixbuild_store::Stored;
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::freshness::{FreshnessChecker, Valid};

use super::sides::{Side, Sides};

/// A resolved job, with the judge of its snapshot's results.
pub type JobAt<'f, 'a> = (&'f FreshnessChecker<'a>, JobRef);

/// Whether a waiver or deferral may carry a result to a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Carried {
    Counts,
    LeftOut,
}

pub(crate) fn is_among(results: &[Stored], stored: &Stored) -> bool {
    results.iter().any(|other| other.name.is_copy_of(&stored.name))
}

/// A job's newest valid results.
pub fn newest((side, job): JobAt, carried: Carried) -> Result<Vec<Valid>> {
    let (job, resolved) = (side.head.job(job), side.head.resolved(job));
    let mut valid = side.valid_results(job, resolved, resolved.setup.task.repeat)?.unwrap_or_default();
    valid.retain(|valid| carried == Carried::Counts || valid.carried.is_empty());
    Ok(valid)
}

/// Any two jobs as the sides of a comparison, whatever lies between them. If they were ever measured in turns, those
/// pairs stand for them.
pub fn between<'a>(jobs: [JobAt<'_, 'a>; 2], failures: &Failures, carried: Carried) -> Result<Sides<'a>> {
    let [(earlier, before), (later, after)] = jobs;
    let (resolved, mut series) = (later.head.resolved(after), HashSet::new());
    let (task, mut paired) = (&resolved.setup.task, None);
    for stored in later.index.with_fingerprint(resolved.fingerprint) {
        let pair = or_damage(stored.record())?.ok().and_then(|record| record.pair);
        if paired.is_none() && pair.is_some_and(|pair| !pair.is_base && series.insert(pair.series)) {
            paired = pairs(jobs, Some(stored))?;
        }
    }
    let side = |position: usize| {
        let (side, job) = jobs[position];
        if let Some(paired) = &paired {
            return Ok(Side {
                failure: None,
                ..read((side, job), failures, None, task, &paired[position], false)?
            });
        }
        let valid = newest((side, job), carried)?;
        let is_behind = valid.first().is_some_and(Valid::is_behind);
        let mut side = read(
            (side, job),
            failures,
            None,
            task,
            &Vec::from_iter(valid.into_iter().map(|valid| valid.stored)),
            is_behind,
        )?;
        // Other commits may share its fingerprint, and so its failed attempts.
        if !side.readings.is_empty() && side.readings.iter().all(|reading| reading.failure.is_none()) {
            side.failure = None;
        }
        Ok::<_, Error>(side)
    };
    let sides = Sides {
        earlier: Some(earlier.head.job(before)),
        can_measure_base: true,
        ..Sides::new(later.head.job(after), task)
    };
    let (before, after) = (side(0)?, side(1)?);
    Ok(Sides {
        is_paired: paired.is_some() && before.readings.len() == after.readings.len(),
        before,
        after,
        ..sides
    })
}

/// The valid samples of each side that were taken in turns, if the later side's `newest` is one of them.
pub(super) fn pairs(jobs: [JobAt; 2], newest: Option<&Stored>) -> Result<Option<[Vec<Stored>; 2]>> {
    let pair_of =
        |stored: &Stored| Ok::<_, Error>(or_damage(stored.record())?.ok().and_then(|record| record.pair));
    let Some(newest) = newest else { return Ok(None) };
    let Some(last) = pair_of(newest)? else { return Ok(None) };
    let mut by_number = BTreeMap::<_, [Option<Stored>; 2]>::new();
    for (position, (side, reference)) in jobs.into_iter().enumerate() {
        let (job, resolved) = (side.head.job(reference), side.head.resolved(reference));
        let results = side.index.with_fingerprint(resolved.fingerprint);
        for stored in results.filter(|stored| stored.name.run == newest.name.run) {
            if let Some(pair) =
                pair_of(stored)?.filter(|pair| (pair.series, pair.is_base) == (last.series, position == 0))
                && side.is_fresh(job, resolved, stored)?
            {
                by_number.entry(pair.number).or_default()[position] = Some(stored.clone());
            }
        }
    }
    let whole = by_number.into_values().rev().filter_map(|[before, after]| before.zip(after));
    let (before, after): (Vec<_>, Vec<_>) = whole.unzip();
    Ok((before.len() >= LOOKS[0]).then_some([before, after]))
}

/// Reads a side's results, less those that are damaged or still to be processed. `is_base` is as for
/// [`Failures::last_of_side`].
pub(super) fn read(
    (side, reference): JobAt,
    failures: &Failures,
    is_base: Option<bool>,
    task: &Task,
    results: &[Stored],
    is_behind: bool,
) -> Result<Side> {
    let snapshot = side.head;
    let (job, resolved) = (snapshot.job(reference), snapshot.resolved(reference));
    // A result that is behind is read as it was processed then, which takes the decisions that carry it.
    let behind = is_behind.then(|| side.valid_results(job, resolved, task.repeat)).transpose()?;
    let behind = behind.and_then(Result::ok).unwrap_or_default();
    let sample = |stored: &Stored| {
        let carried = behind.iter().find(|valid| valid.stored.name == stored.name);
        side.sample(job, resolved, carried.unwrap_or(&Valid::fresh(stored)))
    };
    let samples = results.iter().map(sample).collect::<Result<Vec<_>>>()?;
    let mut failure = failures.last_of_side(is_base, side, job, resolved, samples.first())?;
    let mut readings = Vec::new();
    // An older result must not stand in for the newest.
    if samples.first().is_some_and(|newest| !newest.is_due()) {
        for sample in samples.into_iter().filter(|sample| !sample.is_due()) {
            readings.extend(or_damage(Reading::of(snapshot, job, resolved, task, sample))?);
        }
    }
    failure.take_if(|failure| readings.len() >= task.repeat && failure.pair.is_none());
    let stored_failure = readings.iter().find_map(|reading| reading.failure.clone());
    let failure = failure.or(stored_failure.map(|why| Failure { step: job.step, why, pair: None }));
    Ok(Side { readings, is_behind, failure })
}
