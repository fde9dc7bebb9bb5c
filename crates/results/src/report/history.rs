//! The data behind the history charts.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use ixbuild_core::error::Result;
use ixbuild_core::job::JobId;
use ixbuild_plan::Plan;
use serde::Serialize;

use super::families::Family;
use super::points::{Point, State};
use crate::history::{Historian, Timeline};
use crate::judge::Verdict;

/// How many measurements the page holds in all, and the bounds on each job's share of them.
const MOST_MEASUREMENTS: usize = 40_000;
const SHARE: [usize; 2] = [10, 200];
/// How many of a family's metrics have a history.
const MOST_METRICS: usize = 6;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// The position of its entry in the line.
    entry: usize,
    pub percent: Option<f64>,
    pub verdict: Verdict,
    /// Each side has one sample, so it may be noise.
    pub is_unsure: bool,
    /// The commit or commits that it is credited to, and their subjects.
    pub commit: String,
    subject: String,
}

/// One metric of one row of one job.
#[derive(Serialize)]
pub struct Line<'a> {
    pub job: &'a JobId,
    pub row: Option<String>,
    pub metric: String,
    unit: Option<String>,
    /// Each is the position of its commit, and then a median with its confidence interval.
    entries: Vec<(usize, f64, f64, f64)>,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct History<'a> {
    /// A label and a subject for each, oldest first.
    commits: Vec<[String; 2]>,
    pub lines: Vec<Line<'a>>,
}

impl<'a> History<'a> {
    pub fn of(plan: &Plan<'a>, points: &[&Point], families: &[Family]) -> Result<Self> {
        let has_history = |point: &&&Point| {
            point.state != State::Before
                && plan.freshness.index.of_job(&point.job.id).nth(point.repeat).is_some()
        };
        let jobs = HashMap::<_, _>::from_iter(
            points.iter().filter(has_history).map(|point| (&point.job.id, point.reference)),
        );
        let (historian, mut timelines) = (Historian::new(&plan.freshness)?, Vec::new());
        let most = (MOST_MEASUREMENTS / jobs.len().max(1)).clamp(SHARE[0], SHARE[1]);
        for family in families {
            let own =
                IndexSet::<_>::from_iter(family.dots.iter().filter_map(|dot| jobs.get(dot.job).copied()));
            let first = family.metrics.iter().take(MOST_METRICS).map(|metric| &metric.name);
            let metrics = IndexSet::<_>::from_iter([&family.y].into_iter().chain(first).cloned());
            timelines.extend(historian.timelines(&Vec::from_iter(own), &Vec::from_iter(metrics), most)?);
        }
        timelines.retain(|timeline| timeline.entries.len() > 1);

        // A work tree may have been measured in several states on top of one commit.
        let places = |line: &Timeline| {
            ixbuild_metrics::numbered(line.entries.iter().map(|entry| entry.version.label()))
        };
        let mut versions = IndexMap::new();
        for line in &timelines {
            for (entry, place) in line.entries.iter().zip(places(line)) {
                versions.entry(place).or_insert(entry.version.clone());
            }
        }
        versions.sort_by_key(|_, version| (version.place, version.measured));
        let line = |timeline: Timeline<'a>| {
            let (mut entries, mut steps) = (Vec::new(), Vec::new());
            for (entry, place) in timeline.entries.iter().zip(places(&timeline)) {
                if let Some(change) = entry.change.filter(|_| entry.is_step()) {
                    let [commit, subject] = entry.credit();
                    steps.push(Step {
                        entry: entries.len(),
                        percent: change.percent,
                        verdict: change.verdict,
                        is_unsure: change.noise_percent.is_none(),
                        commit,
                        subject,
                    });
                }
                let position = versions.get_index_of(&place).expect("every place has a version");
                entries.push((position, entry.estimate.value, entry.estimate.low, entry.estimate.high));
            }
            Line {
                job: timeline.job,
                row: timeline.point,
                metric: timeline.metric,
                unit: timeline.unit,
                entries,
                steps,
            }
        };
        let lines = timelines.into_iter().map(line).collect();
        Ok(Self {
            lines,
            commits: versions.into_iter().map(|((label, _), version)| [label, version.subject]).collect(),
        })
    }
}
