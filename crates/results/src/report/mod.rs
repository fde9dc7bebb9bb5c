//! One HTML page that works offline: the verdict on a change, charts with their history, the plan, and provenance.

mod axis;
mod charts;
mod plot;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use html_escape::encode_safe as escape;
use indexmap::{IndexMap, IndexSet};
use ixbuild_config::settings::Metrics;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::text::{count, some_of};

use crate::compare::sides;
use crate::compare::sides::Sides;
use crate::compare::{Comparison, Criteria, Review};
use crate::history::Historian;
use crate::judge::Verdict;
use crate::report::charts::Curve;
use crate::report::plot::{LEGEND, State};
use crate::{export, on_curves};
use ixbuild_metrics::limit::{self, Limits};
use ixbuild_metrics::picking::Picker;
use ixbuild_metrics::{Reading, fields};
use ixbuild_plan::Plan;
use ixbuild_sweep::snapshot::JobRef;

/// How many of each job's measurements its history shows.
const HISTORY: usize = 30;
/// A longer table of the verdict starts folded.
const MOST_OPEN_ROWS: usize = 25;

/// The fields to plot. Each curve picks its own where one is `None`.
#[derive(Debug, Default)]
pub struct Axes {
    pub x: Option<String>,
    pub y: Option<String>,
}

struct Point<'a> {
    reference: JobRef,
    job: &'a Job,
    metrics: &'a Metrics,
    repeat: usize,
    state: State,
    /// Newest first, or why there is nothing to show.
    readings: Result<Vec<Reading>, String>,
}

impl Point<'_> {
    fn picker<'p>(&'p self, wanted: &'p [String]) -> Picker<'p> {
        Picker::new(self.job, self.metrics, wanted, self.readings.iter().flatten())
    }

    fn newest(&self) -> Option<&Reading> {
        self.readings.as_ref().ok()?.first()
    }
}

/// `compared` is the change that the page opens with, which may be the branch's though the plan has no base.
pub fn page<'a>(
    plan: &Plan<'a>,
    compared: &'a ixbuild_validity::Revisions<'a>,
    criteria: &Criteria,
    axes: &Axes,
    summary: &str,
    backlog: ([&str; 4], Vec<Vec<String>>),
) -> Result<String> {
    let listed = plan.items.iter().filter(|item| item.job.kind == JobKind::Throughput);
    let names = HashSet::from_iter(listed.map(|item| item.job.profile.curve.clone()));
    let jobs = on_curves(&plan.revisions.head, &names)?;
    let mut judged = compared.head.default_jobs();
    judged.retain(|&job| names.contains(&compared.head.job(job).profile.curve));
    let find_sides = |_| sides::changed(compared, &plan.freshness.index, &plan.failures, &judged);
    let mut changed = compared.base.as_ref().map(find_sides).transpose()?.unwrap_or_default();
    changed.gone.retain(|job| names.contains(&job.profile.curve));
    let review = Review::of(&changed.sides, criteria);
    let notes = review.notes(&changed, compared.base.as_ref().map_or("", |base| &base.revision));
    let curves = points(plan, &jobs, changed.sides)?;
    refuse_unknown_fields(curves.values().flatten(), axes)?;

    let mut html = "<h1>Sweep report</h1>\n".to_owned();
    if let Some(base) =
        compared.base.as_ref().filter(|_| plan.revisions.base.is_some() || !review.comparisons.is_empty())
    {
        let commit = base.snapshot.tree.commit().map(|commit| commit.short()).unwrap_or_default();
        _ = writeln!(html, "<p class=verdict>{}</p>\n<p>Against {commit}.</p>", escape(&review.headline()));
        notes.iter().for_each(|note| _ = writeln!(html, "<p class=legend>{}</p>", escape(note)));
    }
    html +=
        "<p><input type=search id=filter placeholder='Filter by key, job or metric' aria-label=Filter></p>\n";
    for (verdict, all) in review.by_verdict() {
        let open = if verdict <= Verdict::Changed && all.len() <= MOST_OPEN_ROWS { " open" } else { "" };
        let rows = table(&Comparison::COLUMNS, all.iter().map(Comparison::cells));
        let title = format!("{} {verdict}", all.len());
        _ = writeln!(html, "<details{open} class={verdict:?}><summary>{title}</summary>{rows}</details>");
    }
    _ = writeln!(html, "<p>{}</p>\n<p class=legend>{LEGEND}</p>\n<div class=curves>", escape(summary));
    let drawn = Vec::from_iter(curves.iter().filter_map(|(name, points)| Curve::of(name, points, axes)));
    let historian = Historian::new(&plan.freshness)?;
    let has_history = |point: &&Point| {
        point.state != State::Before && plan.freshness.index.of_job(&point.job.id).nth(point.repeat).is_some()
    };
    for chart in charts::overlay(&drawn) {
        let jobs =
            chart.iter().flat_map(|curve| curve.points).filter(has_history).map(|point| point.reference);
        let timelines = historian.timelines(&Vec::from_iter(jobs), &chart[0].axes[1..], HISTORY)?;
        html += &charts::section(&chart, &timelines);
    }
    html += "</div>\n";
    if let undrawn @ 1.. = curves.len() - drawn.len() {
        _ = writeln!(html, "<p>With no number to plot yet: {}.</p>", count(undrawn, "curve"));
    }
    html += &plan_table(plan);
    if !backlog.1.is_empty() {
        _ = writeln!(
            html,
            "<h2>What results are behind by</h2>\n{}",
            table(&backlog.0, backlog.1.into_iter())
        );
    }
    html += "<h2>Provenance</h2>\n";
    let has_run =
        |point: &Point| point.readings.is_ok() || plan.freshness.index.of_job(&point.job.id).next().is_some();
    for (name, points) in curves.iter().filter(|(_, points)| points.iter().any(has_run)) {
        let rows = table(&["Job", "Point", "Measured"], points.iter().map(provenance));
        _ = writeln!(html, "<details><summary>{}</summary>{rows}</details>", escape(name));
    }
    // No text can hold its own digest, so no script of a user's can have this nonce.
    let nonce = Digest::of(&html).short(32);
    let script = include_str!("filter.js");
    Ok(format!(
        "{}{html}<script nonce={nonce}>\n{script}</script>\n",
        include_str!("head.html").replace("NONCE", &nonce)
    ))
}

fn refuse_unknown_fields<'p>(
    points: impl Iterator<Item = &'p Point<'p>> + Clone,
    axes: &Axes,
) -> Result<(), Diagnostic> {
    let measured = || {
        let newest = points.clone().filter_map(|point| Some((point, point.newest()?)));
        newest.filter(|(_, reading)| !reading.documents.is_empty())
    };
    for name in axes.x.iter().chain(&axes.y) {
        let offered = |(point, reading): (&Point, &Reading), wanted| {
            let picked = point.picker(wanted).pick(reading);
            let fields =
                reading.documents.iter().flat_map(|row| fields(point.job, row)).map(|(name, _)| name);
            Vec::from_iter(picked.into_iter().map(|metric| metric.key.1).chain(fields))
        };
        if measured().next().is_some()
            && !measured().any(|result| offered(result, std::slice::from_ref(name)).contains(name))
        {
            let known = IndexSet::<_>::from_iter(measured().flat_map(|result| offered(result, &[])));
            let all = format!("use one of {}", some_of(&known, 40));
            let diagnostic = Diagnostic::new(format!("no result has the field `{name}`"));
            return Err(diagnostic.suggest(name, known.iter().map(String::as_str), &all));
        }
    }
    Ok(())
}

fn plan_table(plan: &Plan) -> String {
    let mut groups: IndexMap<[String; 3], usize> = IndexMap::new();
    let planned = plan
        .items
        .iter()
        .map(|item| [item.job.key.to_string(), item.action.to_string(), plan.reasons(item).join("; ")]);
    let skipped =
        plan.skipped.iter().map(|point| [point.job.key.to_string(), "skip".to_owned(), point.reason.clone()]);
    planned.chain(skipped).for_each(|row| *groups.entry(row).or_default() += 1);
    let open = if groups.len() <= MOST_OPEN_ROWS { " open" } else { "" };
    let rows = groups.into_iter().map(|([key, action, why], jobs)| vec![key, action, jobs.to_string(), why]);
    let rows = table(&["Key", "Action", "Jobs", "Why"], rows);
    format!("<h2>Plan</h2>\n<details{open}><summary>By key</summary>{rows}</details>\n")
}

fn provenance(point: &Point) -> Vec<String> {
    let (state, text) = match &point.readings {
        Ok(readings) => {
            let mut parts = vec![readings[0].record.provenance.to_string()];
            if readings.len() > 1 {
                parts.push(format!("the newest of {}", count(readings.len(), "result")));
            }
            parts.extend(readings[0].faults().cloned());
            (point.state.to_string(), parts.join("; "))
        }
        Err(why) => {
            let states = [("it failed", "failed"), (limit::PAST, "skipped")];
            let state = states.into_iter().find(|(start, _)| why.starts_with(start));
            (state.map_or("missing", |(_, state)| state).to_owned(), why.clone())
        }
    };
    vec![point.job.id.to_string(), state, text]
}

fn points<'a>(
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

fn table(names: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut html = names.iter().fold("<table><tr>".to_owned(), |html, name| html + "<th>" + &escape(name));
    for row in rows {
        html = row.iter().fold(html + "\n<tr>", |html, cell| html + "<td>" + &escape(cell));
    }
    html + "</table>\n"
}
