//! One HTML page that works offline: a plot for each curve, the plan, and each point's provenance.

mod plot;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use html_escape::encode_safe as escape;
use indexmap::IndexMap;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobId, JobKind, text_of};
use ixbuild_core::text::{count, figure};

use self::plot::{Dot, State};
use super::compare::{self, Sides};
use super::{Reading, export, fields, flat, metrics, number, on_curves};
use crate::plan::Plan;
use crate::snapshot::JobRef;

/// The fields to plot. Each curve picks its own where one is `None`.
#[derive(Debug, Default)]
pub struct Axes {
    pub x: Option<String>,
    pub y: Option<String>,
}

struct Point<'a> {
    job: &'a Job,
    state: State,
    /// Or why there is nothing to show.
    reading: Result<Reading, String>,
}

pub fn page(plan: &Plan, axes: &Axes, summary: &str) -> Result<String> {
    let head = &plan.revisions.head;
    let listed = plan.items.iter().filter(|item| item.job.kind == JobKind::Throughput);
    let jobs = on_curves(head, &listed.map(|item| item.job.profile.curve.clone()).collect())?;
    let sides = plan
        .revisions
        .base
        .as_ref()
        .map(|base| compare::sides(plan.revisions, base, &plan.freshness.index, &jobs));
    let sides = sides.transpose()?.unwrap_or_default();
    let movers = movers(&sides, axes);
    let curves = points(plan, &jobs, sides)?;
    let readings =
        || curves.values().flatten().filter_map(|point| Some((point.job, point.reading.as_ref().ok()?)));
    let known: indexmap::IndexSet<_> = readings()
        .flat_map(|(job, reading)| reading.rows.iter().flat_map(move |row| fields(job, row)))
        .map(|(name, _)| name)
        .collect();
    if let Some(name) =
        [&axes.x, &axes.y].into_iter().flatten().find(|name| !known.is_empty() && !known.contains(*name))
    {
        let all = format!("use one of {}", ixbuild_core::text::some_of(&known, 40));
        Err(Diagnostic::new(format!("no result has the field `{name}`")).suggest(
            name,
            known.iter().map(String::as_str),
            &all,
        ))?;
    }

    let (measured, empty): (Vec<_>, Vec<_>) =
        curves.iter().partition(|(_, points)| points.iter().any(|point| point.reading.is_ok()));
    let mut html = format!(
        "{}<h1>Sweep report</h1>\n{}<p>{}</p>\n<p class=legend>{}</p>\n",
        include_str!("head.html"),
        movers,
        escape(summary),
        plot::legend()
    );
    if measured.len() > 6 {
        let links: String = measured
            .iter()
            .enumerate()
            .map(|(index, (name, _))| format!("<li><a href=#curve{index}>{}</a>", escape(name)))
            .collect::<Vec<_>>()
            .concat();
        _ = writeln!(
            html,
            "<details><summary>{}</summary><ul>{links}</ul></details>",
            count(measured.len(), "curve")
        );
    }
    html += "<div class=curves>\n";
    for (index, (name, points)) in measured.iter().enumerate() {
        _ = writeln!(
            html,
            "<section id=curve{index}><h2>{}</h2>\n{}</section>",
            escape(name),
            curve(points, axes)
        );
    }
    html += "</div>\n";
    if !empty.is_empty() {
        _ = writeln!(html, "<p>With no result yet: {}.</p>", count(empty.len(), "curve"));
    }

    let mut groups: IndexMap<[String; 3], usize> = IndexMap::new();
    for item in &plan.items {
        *groups
            .entry([item.job.key.to_string(), item.action.to_string(), plan.reasons(item).join("; ")])
            .or_default() += 1;
    }
    let rows = groups.into_iter().map(|([key, action, why], jobs)| vec![key, action, jobs.to_string(), why]);
    _ = writeln!(
        html,
        "<h2>Plan</h2>\n{}<h2>Provenance</h2>",
        table(&["Key", "Action", "Jobs", "Why"], rows)
    );
    let has_run = |point: &Point| plan.freshness.index.of_job(&point.job.id).next().is_some();
    for (name, points) in
        measured.into_iter().chain(empty.into_iter().filter(|(_, points)| points.iter().any(has_run)))
    {
        let row = |point: &Point| match &point.reading {
            Ok(reading) => vec![
                point.job.id.to_string(),
                point.state.to_string(),
                [reading.record.provenance.to_string()]
                    .iter()
                    .chain(&reading.unreadable)
                    .cloned()
                    .collect::<Vec<_>>()
                    .join("; "),
            ],
            Err(why) => vec![point.job.id.to_string(), "missing".to_owned(), why.clone()],
        };
        _ = writeln!(
            html,
            "<details><summary>{}</summary>{}</details>",
            escape(name),
            table(&["Job", "Point", "Measured"], points.iter().map(row))
        );
    }
    Ok(html)
}

/// The largest moves up and down of each metric, for a change that has been measured.
fn movers(sides: &[Sides], axes: &Axes) -> String {
    let mut by_metric: IndexMap<_, Vec<_>> = IndexMap::new();
    for found in sides.iter().flat_map(|sides| sides.compare(axes.y.as_slice())) {
        by_metric.entry(found.metric).or_default().extend(found.percent.map(|percent| (percent, found.job)));
    }
    by_metric.retain(|_, moves| !moves.is_empty());
    let row = |(metric, mut moves): (String, Vec<(f64, &JobId)>)| {
        moves.sort_by(|one, other| one.0.total_cmp(&other.0));
        let extreme = |(percent, job): (f64, &JobId)| format!("{percent:+.1}%, {job}");
        let median = f64::midpoint(moves[(moves.len() - 1) / 2].0, moves[moves.len() / 2].0);
        vec![
            metric,
            moves.len().to_string(),
            format!("{median:+.1}%"),
            extreme(moves[0]),
            extreme(moves[moves.len() - 1]),
        ]
    };
    match by_metric.is_empty() {
        true => String::new(),
        false => table(
            &["Changed metric", "Points", "Median", "Lowest", "Highest"],
            by_metric.into_iter().map(row),
        ),
    }
}

fn points<'a>(
    plan: &Plan<'a>,
    jobs: &[JobRef],
    sides: Vec<Sides<'a>>,
) -> Result<BTreeMap<String, Vec<Point<'a>>>> {
    let (revisions, head) = (plan.revisions, &plan.revisions.head);
    let mut points = Vec::new();
    for &job in jobs {
        let read = export::read(revisions, &plan.freshness, job)?;
        let state = match &read {
            Ok((valid, _)) if valid.is_behind() => State::Behind,
            Ok((valid, _)) if valid.is_waived() => State::Waived,
            _ => State::Reused,
        };
        points.push(Point { job: head.job(job), state, reading: read.map(|(_, reading)| reading) });
    }
    let provenance = |point: &Point| {
        point
            .reading
            .as_ref()
            .ok()
            .map(|reading| (reading.record.provenance.finished, reading.record.provenance.run.clone()))
    };
    let last_run = points.iter().filter_map(provenance).max().map(|(_, run)| run);
    for point in points
        .iter_mut()
        .filter(|point| point.state == State::Reused && provenance(point).map(|(_, run)| run) == last_run)
    {
        point.state = State::Fresh;
    }
    // A result that is behind stands for both sides, and is drawn once.
    let replaced = sides.into_iter().filter(|sides| !sides.behind[1] || !sides.after.is_empty());
    points.extend(replaced.filter_map(|sides| {
        Some(Point { job: sides.job, state: State::Before, reading: Ok(sides.before.into_iter().next()?) })
    }));
    let mut curves: BTreeMap<_, Vec<_>> = BTreeMap::new();
    points
        .into_iter()
        .for_each(|point| curves.entry(point.job.profile.curve.clone()).or_default().push(point));
    Ok(curves)
}

fn curve(points: &[Point], axes: &Axes) -> String {
    let rows: Vec<_> = points
        .iter()
        .flat_map(|point| point.reading.iter().flat_map(|reading| &reading.rows).map(move |row| (point, row)))
        .collect();
    let Some(&(first, row)) = rows.first() else {
        return "<p>No result has JSON rows to plot.</p>".to_owned();
    };
    let params: HashMap<_, _> = points.iter().map(|point| (&point.job.id, flat(&point.job.params))).collect();
    let own = &params[&first.job.id];
    let varying: Vec<_> =
        own.keys().filter(|name| params.values().any(|other| other.get(*name) != own.get(*name))).collect();
    let usual = first.job.profile.headline;
    let x = axes.x.clone().or(usual.map(|[x, ..]| x.to_owned())).or_else(|| {
        varying.iter().copied().chain(own.keys()).find(|name| number(own, name).is_some()).cloned()
    });
    let y = axes
        .y
        .clone()
        .or(usual.map(|[_, y, _]| y.to_owned()))
        .or_else(|| metrics(first.job, row).into_iter().next());
    let (Some(x), Some(y)) = (x, y) else { return "<p>Nothing here is a number to plot.</p>".to_owned() };

    let dot = |&(point, row): &(&Point, _)| {
        let all = fields(point.job, row);
        let parameter = |name: &str| {
            Some(format!("{}{name}", super::PARAMETER))
                .filter(|own| all.contains_key(own))
                .unwrap_or(name.to_owned())
        };
        let across = if axes.x.is_some() { x.clone() } else { parameter(&x) };
        let others = varying
            .iter()
            .filter(|name| ***name != x && usual.is_none())
            .filter_map(|name| Some(format!("{name} {}", text_of(all.get(&parameter(name))?))));
        Some(Dot {
            at: (number(&all, &across)?, number(&all, &y)?),
            state: point.state,
            series: others.collect::<Vec<_>>().join(", "),
        })
    };
    let dots: Vec<_> = rows.iter().filter_map(dot).collect();
    let mut html = plot::svg(&dots, [&x, &y], usual.is_some() && axes.x.is_none() && axes.y.is_none());
    let unplotted = points
        .iter()
        .filter(|point| !rows.iter().any(|row| std::ptr::eq(row.0, *point) && dot(row).is_some()))
        .count();
    if unplotted > 0 {
        _ = write!(
            html,
            "<p class=gap>Not plotted: {}. Provenance says why, unless it lacks {} or {}.</p>",
            count(unplotted, "job"),
            escape(&x),
            escape(&y)
        );
    }
    let values = rows.iter().filter_map(|row| {
        dot(row).map(|dot| {
            vec![row.0.job.id.to_string(), dot.state.to_string(), figure(dot.at.0), figure(dot.at.1)]
        })
    });
    html + &format!(
        "<details><summary>Values</summary>{}</details>",
        table(&["Job", "Point", &x, &y], values)
    )
}

fn table(names: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut html = names.iter().fold("<table><tr>".to_owned(), |html, name| html + "<th>" + &escape(name));
    for row in rows {
        html = row.iter().fold(html + "\n<tr>", |html, cell| html + "<td>" + &escape(cell));
    }
    html + "</table>\n"
}
