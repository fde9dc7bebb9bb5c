//! The jobs of a report, each with its samples or the reason for which it has none.

use std::collections::BTreeMap;

use ixbuild_config::settings::Metrics;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::text::count;
use ixbuild_metrics::Reading;
use ixbuild_metrics::limit::{self, Limits};
use ixbuild_metrics::picking::Picker;
use ixbuild_plan::Plan;
use ixbuild_sweep::snapshot::JobRef;
use serde::Serialize;

use crate::compare::sides::Sides;
use crate::export;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The newest run measured it.
    Fresh,
    Reused,
    Waived,
    Behind,
    /// It is the base's result, which the change replaces.
    Before,
}

pub struct Point<'a> {
    pub reference: JobRef,
    pub job: &'a Job,
    pub metrics: &'a Metrics,
    pub repeat: usize,
    pub state: State,
    /// Newest first, or why there is nothing to show.
    pub readings: Result<Vec<Reading>, String>,
}

impl Point<'_> {
    pub fn picker<'p>(&'p self, wanted: &'p [String]) -> Picker<'p> {
        Picker::new(self.job, self.metrics, wanted, self.readings.iter().flatten())
    }

    pub fn newest(&self) -> Option<&Reading> {
        self.readings.as_ref().ok()?.first()
    }

    /// Its state, or else `failed`, `skipped` or `missing`.
    pub fn status(&self) -> String {
        match &self.readings {
            Ok(_) => self.state.to_string(),
            Err(why) if why.starts_with("it failed") => "failed".to_owned(),
            Err(why) if why.starts_with(limit::PAST) => "skipped".to_owned(),
            Err(_) => "missing".to_owned(),
        }
    }

    /// Where and when it was measured, or why it was not.
    pub fn provenance(&self) -> String {
        let readings = match &self.readings {
            Ok(readings) => readings,
            Err(why) => return why.clone(),
        };
        let mut parts = vec![readings[0].record.provenance.to_string()];
        if readings.len() > 1 {
            parts.push(format!("the newest of {}", count(readings.len(), "result")));
        }
        parts.extend(readings[0].faults().cloned());
        parts.join("; ")
    }
}

/// The points of these jobs and of the base's side of a change, by curve.
pub fn by_curve<'a>(
    plan: &Plan<'a>,
    jobs: &[JobRef],
    sides: Vec<Sides<'a>>,
) -> Result<BTreeMap<String, Vec<Point<'a>>>> {
    let (head, mut points) = (&plan.revisions.head, Vec::new());
    let point = |reference, state, readings| {
        let (job, task) = (head.job(reference), &head.resolved(reference).setup.task);
        Point { reference, job, metrics: &task.metrics, repeat: task.repeat, state, readings }
    };
    let limits = Limits::new(&plan.freshness);
    for &job in jobs {
        if let Some(reason) = limits.reason(head.job(job), &head.resolved(job).setup.task)? {
            points.push(point(job, State::Reused, Err(reason)));
            continue;
        }
        let read = export::read(&plan.freshness, &plan.failures, job)?;
        let state = match &read {
            Ok((valid, _)) if valid.is_behind() => State::Behind,
            Ok((valid, _)) if valid.is_waived() => State::Waived,
            _ => State::Reused,
        };
        points.push(point(job, state, read.map(|(_, readings)| readings)));
    }
    let made = |point: &Point| {
        let provenance = &point.newest()?.record.provenance;
        Some((provenance.finished, provenance.run.clone()))
    };
    let last_run = points.iter().filter_map(made).max().map(|(_, run)| run);
    for point in &mut points {
        if point.state == State::Reused && made(point).map(|(_, run)| run) == last_run {
            point.state = State::Fresh;
        }
    }
    // A result that is behind stands for both sides, and is drawn once.
    let is_shared = |sides: &Sides| sides.after.is_behind && sides.after.readings.is_empty();
    for sides in sides.into_iter().filter(|sides| !sides.before.readings.is_empty() && !is_shared(sides)) {
        let reference = head.counterpart(sides.job).filter(|_| sides.job.kind == JobKind::Throughput);
        points.extend(reference.map(|reference| point(reference, State::Before, Ok(sides.before.readings))));
    }
    let mut curves: BTreeMap<_, Vec<_>> = BTreeMap::new();
    points
        .into_iter()
        .for_each(|point| curves.entry(point.job.profile.curve.clone()).or_default().push(point));
    Ok(curves)
}
