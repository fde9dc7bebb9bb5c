//! Stored metrics before and after a change, point by point.

use serde::Serialize;

use super::{Reading, flat, metrics, number, or_damage};
use crate::error::Result;
use crate::inferencex;
use crate::job::{Job, JobId, JobKind, Params};
use crate::plan::ledger::Ledger;
use crate::plan::verdict::{Judge, Scrutiny};
use crate::plan::{Base, Span};
use crate::snapshot::{JobRef, Resolved, Snapshot};
use crate::store::{Index, Stored};

/// One job's results on each side of a change, newest first. No result is on both.
pub struct Sides<'a> {
    pub job: &'a Job,
    pub before: Vec<Reading>,
    pub after: Vec<Reading>,
}

/// The valid results that share the fingerprint of the one that counts.
fn repeats(judge: &Judge, job: &Job, resolved: &Resolved, except: &[Stored]) -> Result<Vec<Stored>> {
    let mut results: Vec<Stored> = Vec::new();
    let Ok(valid) = judge.verdict(job, resolved)? else { return Ok(results) };
    let inputs = |stored: &Stored| stored.observed().ok().flatten().map(|observed| observed.digest());
    for stored in valid.stored.fingerprint().into_iter().flat_map(|own| judge.index.with_fingerprint(own)) {
        // A promoted or pulled copy is no second measurement.
        let is_copy = |other: &Stored| other.name.measurement() == stored.name.measurement();
        let is_alike = || {
            Ok::<_, crate::error::Error>(
                inputs(stored) == inputs(&valid.stored)
                    || stored.name.is_observed && judge.objection(job, resolved, stored, &[])?.is_none(),
            )
        };
        if !results.iter().chain(except).any(is_copy) && is_alike()? && judge.fault(job, stored)?.is_none() {
            results.push(stored.clone());
        }
    }
    Ok(results)
}

/// The jobs, of these, whose results differ between the base and the head.
pub fn sides<'a>(
    span: &'a Span<'a>,
    base: &'a Base<'a>,
    index: &Index,
    jobs: &[JobRef],
) -> Result<Vec<Sides<'a>>> {
    let now = span.judge(index.clone(), Scrutiny::Quick);
    let then = Judge::new(
        Ledger::new(&base.snapshot, &base.changelog, Some(&base.snapshot), index.clone()),
        None,
        Scrutiny::Quick,
    );
    let effects = span.change(index).expect("there is a base").effects(jobs, false)?;
    let read = |snapshot: &Snapshot, job: JobRef, results: &[Stored]| {
        let readings = results.iter().map(|stored| {
            or_damage(Reading::of(snapshot, snapshot.job(job), snapshot.resolved(job), stored))
        });
        Ok::<Vec<_>, crate::error::Error>(
            readings.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect(),
        )
    };
    let mut sides = Vec::new();
    for (&reference, effect) in jobs.iter().zip(effects) {
        let job = span.head.job(reference);
        let after = repeats(&now, job, span.head.resolved(reference), &[])?;
        let before = match effect.earlier {
            Some(old) => read(
                &base.snapshot,
                old,
                &repeats(&then, base.snapshot.job(old), base.snapshot.resolved(old), &after)?,
            )?,
            None => Vec::new(),
        };
        if !before.is_empty() || effect.earlier.is_none() || !effect.differences.is_empty() && !effect.waived
        {
            sides.push(Sides { job, before, after: read(&span.head, reference, &after)? });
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
                .filter(|_| self.job.is_multinode())
                .map_or(format!("row {}", index + 1), |conc| format!("conc {conc}"))
        };
        let mut comparisons = Vec::new();
        for (index, row) in newest.rows.iter().enumerate() {
            let point = label((index, row));
            let usual = inferencex::headline(self.job)
                .map(|names| names.map(str::to_owned).to_vec())
                .filter(|names| flat(row).contains_key(&names[1]));
            for metric in if wanted.is_empty() {
                usual.unwrap_or_else(|| metrics(self.job, row))
            } else {
                wanted.to_vec()
            } {
                let sample = |side: &[Reading]| {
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
                    })
                };
                let (before, after) = (sample(&self.before), sample(&self.after));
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
                    });
                }
            }
        }
        comparisons
    }
}
