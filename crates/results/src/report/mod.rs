//! One HTML page that works offline. Its tables are written here, and `page/` draws its charts from the data in [`families`].

mod families;
mod history;
mod overview;
mod points;

use std::collections::HashSet;
use std::fmt::Write;

use html_escape::encode_safe as escape;
use indexmap::{IndexMap, IndexSet};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::JobKind;
use ixbuild_core::text::{count, some_of};
use ixbuild_metrics::{PARAMETER, Reading, fields};
use ixbuild_plan::Plan;
use ixbuild_validity::Revisions;
use serde_json::json;

use self::history::History;
use self::points::Point;
use crate::compare::{Comparison, Criteria, Review, sides};
use crate::judge::Verdict;
use crate::on_curves;

/// A longer table starts folded.
const MOST_OPEN_ROWS: usize = 25;
/// The page's own modules, each after those that it imports.
const MODULES: [&str; 7] = [
    include_str!("page/dom.js"),
    include_str!("page/view.js"),
    include_str!("page/tables.js"),
    include_str!("page/lines.js"),
    include_str!("page/chart.js"),
    include_str!("page/controls.js"),
    include_str!("page/main.js"),
];

/// The fields that the charts open with. Each picks its own where one is `None`.
#[derive(Debug, Default)]
pub struct Axes {
    pub x: Option<String>,
    pub y: Option<String>,
}

/// `compared` is the change that the page opens with, which may be the branch's though the plan has no base.
pub fn page<'a>(
    plan: &Plan<'a>,
    compared: &'a Revisions<'a>,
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
    // A sweep that is new has nothing to be compared with, unless the caller asks for that.
    let is_new = compared.base.as_ref().is_some_and(|base| base.with_todays_configs.is_some());
    changed
        .sides
        .retain(|sides| !is_new || plan.revisions.base.is_some() || !sides.before.readings.is_empty());
    changed.gone.retain(|job| names.contains(&job.profile.curve));
    let review = Review::of(&changed.sides, criteria);
    let notes = review.notes(&changed, compared.base.as_ref().map_or("", |base| &base.revision));
    let curves = points::by_curve(plan, &jobs, changed.sides)?;
    let points = Vec::from_iter(curves.values().flatten());
    refuse_unknown_fields(points.iter().copied(), axes)?;
    let families = families::of(&curves, axes);
    let history = History::of(plan, &points, &families)?;

    let mut html = "<h1>Sweep report</h1>\n".to_owned();
    if let Some(base) =
        compared.base.as_ref().filter(|_| plan.revisions.base.is_some() || !review.comparisons.is_empty())
    {
        let commit = base.snapshot.tree.commit().map(|commit| commit.short()).unwrap_or_default();
        _ = writeln!(html, "<p class=verdict>{}</p>\n<p>Against {commit}.</p>", escape(&review.headline()));
        notes.iter().for_each(|note| _ = writeln!(html, "<p class=note>{}</p>", escape(note)));
    }
    html += &left_out(plan, &points);
    html += "<p><input type=search id=filter placeholder='Filter by key, parameter or job' aria-label=Filter></p>\n";
    html += &overview::html(&points, &families, &review, &history);
    html += include_str!("page/explorer.html");
    for (verdict, all) in review.by_verdict() {
        let rows = all.iter().map(Comparison::cells).collect();
        html += &fold(
            &format!("{} {verdict}", all.len()),
            &Comparison::COLUMNS,
            rows,
            verdict <= Verdict::Changed,
        );
    }
    let plotted = HashSet::<_>::from_iter(families.iter().flat_map(|family| &family.dots).map(|dot| dot.job));
    html += &unplotted(plan, &points, |point| plotted.contains(&point.job.id));
    _ = writeln!(html, "<h2>Plan</h2>\n<p>{}</p>\n{}", escape(summary), plan_table(plan));
    html += &fold("What results are behind by", &backlog.0, backlog.1, true);
    let measured = points.iter().filter(|point| point.readings.is_ok());
    let rows = measured.map(|point| vec![point.job.id.to_string(), point.status(), point.provenance()]);
    html += &fold("Provenance", &["Job", "State", "Measured"], rows.collect(), false);

    // JSON may spell `<` as an escape, and then no text can end its element.
    let data = json!({ "families": families, "history": history }).to_string().replace('<', "\\u003c");
    _ = writeln!(html, "<script type=application/json id=data>{data}</script>");
    Ok(with_scripts(&html))
}

fn with_scripts(body: &str) -> String {
    // No text can hold its own digest, so no script of a user's can have this nonce.
    let nonce = Digest::of(body).short(32);
    let (head, library) = (
        include_str!("page/head.html").replace("NONCE", &nonce),
        include_str!(concat!(env!("OUT_DIR"), "/plotly.js")),
    );
    // The modules become one, so they need not import each other.
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    let own = Vec::from_iter(lines).join("\n");
    format!(
        "{head}{body}<script nonce={nonce}>{library}</script>\n<script type=module nonce={nonce}>\n{own}\n</script>\n"
    )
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
        let has_parameter = |point: &Point| {
            name.strip_prefix(PARAMETER).is_some_and(|name| point.job.params.contains_key(name))
        };
        if measured().next().is_some()
            && !measured().any(|result| {
                offered(result, std::slice::from_ref(name)).contains(name) || has_parameter(result.0)
            })
        {
            let known = IndexSet::<_>::from_iter(measured().flat_map(|result| offered(result, &[])));
            let all = format!("use one of {}", some_of(&known, 40));
            let diagnostic = Diagnostic::new(format!("no result has the field `{name}`"));
            return Err(diagnostic.suggest(name, known.iter().map(String::as_str), &all));
        }
    }
    Ok(())
}

/// With a base, the report holds only the curves that the change reaches.
fn left_out(plan: &Plan, points: &[&Point]) -> String {
    let shown = HashSet::<_>::from_iter(points.iter().map(|point| &*point.job.key));
    let others = Vec::from_iter(plan.revisions.head.config.key_names().filter(|key| !shown.contains(key)));
    if plan.revisions.base.is_none() || others.is_empty() {
        return String::new();
    }
    let (keys, names) = (count(others.len(), "key"), some_of(others, 8));
    format!(
        "<p class=note>This leaves out {keys}: {}. A report without --base or --since has them all.</p>\n",
        escape(&names)
    )
}

/// Names each job that no chart can show, and says why.
fn unplotted(plan: &Plan, points: &[&Point], is_plotted: impl Fn(&Point) -> bool) -> String {
    let mut rows = IndexMap::new();
    for point in points.iter().filter(|point| point.readings.is_err() || !is_plotted(point)) {
        let why = match point.newest() {
            Some(reading) => {
                reading.faults().next().map_or("its outputs hold no number to plot".to_owned(), String::clone)
            }
            None => point.provenance(),
        };
        rows.entry(&point.job.id).or_insert([point.status(), why]);
    }
    for point in plan.skipped.iter().filter(|point| point.job.kind == JobKind::Throughput) {
        rows.entry(&point.job.id).or_insert(["skipped".to_owned(), point.reason.clone()]);
    }
    let title = format!("Not plotted: {}", count(rows.len(), "job"));
    let rows = rows.into_iter().map(|(job, [status, why])| vec![job.to_string(), status, why]);
    fold(&title, &["Job", "State", "Why"], rows.collect(), true)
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
    let rows = groups.into_iter().map(|([key, action, why], jobs)| vec![key, action, jobs.to_string(), why]);
    fold("By key", &["Key", "Action", "Jobs", "Why"], rows.collect(), true)
}

/// A table under a title that folds it away. It is left out if it has no rows.
fn fold(title: &str, names: &[&str], rows: Vec<Vec<String>>, may_open: bool) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let open = if may_open && rows.len() <= MOST_OPEN_ROWS { " open" } else { "" };
    let rows =
        rows.iter().map(|row| row.iter().fold("<tr>".to_owned(), |html, cell| html + "<td>" + &escape(cell)));
    format!("<details{open}><summary>{}</summary>{}</details>\n", escape(title), table(names, rows))
}

/// `rows` are HTML.
fn table(names: &[&str], rows: impl Iterator<Item = String>) -> String {
    let heading = names.iter().fold(String::new(), |html, name| html + "<th>" + &escape(name));
    format!(
        "<div class=table><table><thead><tr>{heading}<tbody>\n{}</table></div>",
        Vec::from_iter(rows).join("\n")
    )
}
