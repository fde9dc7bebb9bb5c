//! Stored metrics before and after a change, point by point.

use ixbuild_config::changelog::Cover;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobId, JobKind, Params};
use ixbuild_store::{Index, Stored};
use serde::Serialize;

use super::{Reading, flat, metrics, number, or_damage};
use crate::plan::invalidations::Invalidations;
use crate::plan::verdict::{FreshnessChecker, VerifyLevel};
use crate::plan::{Base, Revisions};
use crate::snapshot::{JobRef, Resolved, Snapshot};

/// One job's results on each side of a change, newest first. No result is on both.
pub struct Sides<'a> {
    pub job: &'a Job,
    pub before: Vec<Reading>,
    pub after: Vec<Reading>,
    /// For each side, whether its results are behind.
    pub behind: [bool; 2],
}

/// The valid results that share the fingerprint of the one that counts, and whether they are behind.
fn repeats(
    freshness: &FreshnessChecker,
    job: &Job,
    resolved: &Resolved,
    except: &[Stored],
) -> Result<(Vec<Stored>, bool)> {
    let mut results: Vec<Stored> = Vec::new();
    let Ok(valid) = freshness.verdict(job, resolved)? else { return Ok((results, false)) };
    let inputs = |stored: &Stored| stored.observed().ok().flatten().map(|observed| observed.digest());
    for stored in valid.stored.fingerprint().into_iter().flat_map(|own| freshness.index.with_fingerprint(own))
    {
        // A promoted or pulled copy is no second measurement.
        let is_copy = |other: &Stored| other.name.measurement() == stored.name.measurement();
        let is_alike = || {
            Ok::<_, ixbuild_core::error::Error>(
                inputs(stored) == inputs(&valid.stored)
                    || stored.name.is_observed && freshness.objection(job, resolved, stored)?.is_none(),
            )
        };
        if !results.iter().chain(except).any(is_copy)
            && is_alike()?
            && freshness.fault(job, stored)?.is_none()
        {
            results.push(stored.clone());
        }
    }
    Ok((results, valid.is_behind()))
}

/// The jobs, of these, whose results differ between the base and the head.
pub fn sides<'a>(
    revisions: &'a Revisions<'a>,
    base: &'a Base<'a>,
    index: &Index,
    jobs: &[JobRef],
) -> Result<Vec<Sides<'a>>> {
    let now = revisions.freshness(index.clone(), VerifyLevel::Quick);
    let then = FreshnessChecker::new(
        Invalidations::new(&base.snapshot, &base.changelog, Some(&base.snapshot), index.clone()),
        None,
        VerifyLevel::Quick,
    );
    let impacts = revisions.change(index).expect("there is a base").impacts(jobs, false)?;
    let read = |snapshot: &Snapshot, job: JobRef, results: &[Stored]| {
        let readings = results.iter().map(|stored| {
            or_damage(Reading::of(snapshot, snapshot.job(job), snapshot.resolved(job), stored))
        });
        Ok::<Vec<_>, ixbuild_core::error::Error>(
            readings.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect(),
        )
    };
    let mut sides = Vec::new();
    for (&reference, impact) in jobs.iter().zip(impacts) {
        let job = revisions.head.job(reference);
        let (after, is_behind) = repeats(&now, job, revisions.head.resolved(reference), &[])?;
        let (mut before, mut was_behind, mut had_result) = (Vec::new(), false, false);
        if let Some(old) = impact.earlier {
            let results;
            (results, was_behind) =
                repeats(&then, base.snapshot.job(old), base.snapshot.resolved(old), &after)?;
            before = read(&base.snapshot, old, &results)?;
            had_result =
                is_behind && then.verdict(base.snapshot.job(old), base.snapshot.resolved(old))?.is_ok();
        }
        let is_changed = !impact.differences.is_empty() && impact.cover() != Some(Cover::Waiver);
        if !before.is_empty() || impact.earlier.is_none() || is_changed {
            let mut after = read(&revisions.head, reference, &after)?;
            // The one result that both sides reuse says what the base did, and nothing of the change.
            if had_result && before.is_empty() {
                std::mem::swap(&mut before, &mut after);
            }
            sides.push(Sides { job, before, after, behind: [was_behind, is_behind] });
        }
    }
    Ok(sides)
}

/// A metric on one side: the newest value, and the range of all.
#[derive(Debug, Serialize)]
pub struct Sample {
    pub value: f64,
    pub least: f64,
    pub most: f64,
    pub results: usize,
    pub behind: bool,
}

#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    pub job: &'a JobId,
    /// Which of a job's several rows this is.
    pub point: Option<String>,
    pub metric: String,
    pub before: Option<Sample>,
    pub after: Option<Sample>,
    pub percent: Option<f64>,
    /// The head's result is behind, so the change has not been measured in full.
    pub behind: bool,
}

impl<'a> Sides<'a> {
    /// Compares `wanted`, or else the usual metrics.
    pub fn compare(&self, wanted: &[String]) -> Vec<Comparison<'a>> {
        let Some(newest) =
            self.after.first().or(self.before.first()).filter(|_| self.job.kind == JobKind::Throughput)
        else {
            return Vec::new();
        };
        let label = |(index, row): (usize, &Params)| {
            row.get("conc")
                .filter(|_| self.job.profile.is_multinode)
                .map_or(format!("row {}", index + 1), |conc| format!("conc {conc}"))
        };
        let mut comparisons = Vec::new();
        for (index, row) in newest.rows.iter().enumerate() {
            let point = label((index, row));
            let usual = self
                .job
                .profile
                .headline
                .map(|names| names.map(str::to_owned).to_vec())
                .filter(|names| flat(row).contains_key(&names[1]));
            for metric in if wanted.is_empty() {
                usual.unwrap_or_else(|| metrics(self.job, row))
            } else {
                wanted.to_vec()
            } {
                let sample = |side: &[Reading], behind| {
                    let value = |reading: &Reading| {
                        number(
                            &flat(reading.rows.iter().enumerate().find(|&own| label(own) == point)?.1),
                            &metric,
                        )
                    };
                    let values: Vec<_> = side.iter().filter_map(value).collect();
                    let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick);
                    Some(Sample {
                        value: value(side.first()?)?,
                        least: extreme(f64::min)?,
                        most: extreme(f64::max)?,
                        results: values.len(),
                        behind,
                    })
                };
                let (before, after) =
                    (sample(&self.before, self.behind[0]), sample(&self.after, self.behind[1]));
                let percent = before
                    .as_ref()
                    .zip(after.as_ref())
                    .map(|(old, new)| (new.value - old.value) / old.value.abs() * 100.0)
                    .filter(|percent| percent.is_finite());
                if before.is_some() || after.is_some() {
                    comparisons.push(Comparison {
                        job: &self.job.id,
                        point: (newest.rows.len() > 1).then(|| point.clone()),
                        metric,
                        before,
                        after,
                        percent,
                        behind: self.behind[1],
                    });
                }
            }
        }
        comparisons
    }
}
