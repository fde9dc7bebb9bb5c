//! Which curves share a chart, and what stands on its axes.

use std::collections::HashMap;
use std::fmt::Write;

use html_escape::encode_safe as escape;
use indexmap::{IndexMap, IndexSet};
use ixbuild_core::job::{Job, text_of};
use ixbuild_core::rows::{flat, number};
use ixbuild_core::text::{count, figure, some_of};

use super::plot::{COLOURS, Chart, Dot, State};
use super::{Axes, Point, table};
use crate::history::Timeline;
use ixbuild_metrics::{PARAMETER, paths};

/// A point's place on a chart.
struct Placed<'a> {
    job: &'a Job,
    /// The horizontal value, if that is no number.
    name: Option<String>,
    dot: Dot,
}

/// One curve, ready to be drawn.
pub struct Curve<'a> {
    pub name: &'a str,
    pub axes: [String; 2],
    is_front: bool,
    pub points: &'a [Point<'a>],
    placed: Vec<Placed<'a>>,
    /// How many of the curve's jobs could not be plotted.
    unplaced: usize,
}

impl<'a> Curve<'a> {
    /// `None` if none of the points has a result with a number.
    pub fn of(name: &'a str, points: &'a [Point<'a>], axes: &Axes) -> Option<Self> {
        let (first, usual, row) = points.iter().find_map(|point| {
            let reading = point.newest()?;
            let picked = point.picker(axes.y.as_slice()).pick(reading);
            let picked = picked.into_iter().find(|found| found.measure.is_ok())?;
            Some((point, picked.key.1, picked.row.map(|row| &reading.rows[row])))
        })?;
        let params: HashMap<_, _> =
            points.iter().map(|point| (&point.job.id, flat(&point.job.params))).collect();
        let first_params = &params[&first.job.id];
        let variety = |name: &str| {
            IndexSet::<_>::from_iter(params.values().map(|other| other.get(name).map(text_of))).len()
        };
        let varying = Vec::from_iter(first_params.keys().filter(|name| variety(name) > 1));
        let natural = row.and_then(|row| row.format?.axes.as_ref()).filter(|_| first.metrics.is_empty());
        let is_frontier = natural.is_some_and(|natural| natural.is_frontier);
        // A program's own load is the axis where one job holds the whole curve.
        let natural_x = natural.zip(first.newest()).and_then(|(natural, reading)| {
            let varies = |path: &&str| {
                let values = reading.rows.iter().filter_map(|row| paths::value(&row.fields, path)?.as_f64());
                IndexSet::<_>::from_iter(values.map(f64::to_bits)).len() > 1
            };
            natural.x.split('|').find(|path| is_frontier || varies(path))
        });
        let is_number = |name: &&String| number(first_params, name).is_some();
        let widest = varying.iter().copied().rev().max_by_key(|name| (is_number(name), variety(name)));
        let parameter = widest.or_else(|| first_params.keys().find(is_number));
        let x = axes.x.clone().or(natural_x.map(str::to_owned));
        // A result may have a field of the same name as the parameter.
        let is_parameter = x.as_ref().is_none_or(|name| name.starts_with(PARAMETER));
        let x = x.map(|name| name.trim_start_matches(PARAMETER).to_owned());
        let x = x.or(parameter.cloned()).unwrap_or("job".to_owned());
        let natural_y = natural.filter(|_| is_frontier).map(|natural| natural.y.clone());
        let y = axes.y.clone().or(natural_y).unwrap_or(usual);

        let (wanted, mut placed, mut unplaced) = ([x.clone(), y.clone()], Vec::new(), 0);
        let mut firsts = HashMap::new();
        for point in points {
            let (picker, params) = (point.picker(&wanted), &params[&point.job.id]);
            let (mut all, earlier) =
                (picker.table(point.readings.as_deref().unwrap_or_default()).series, placed.len());
            for ((_, metric), series) in &mut all {
                let first = firsts.entry(metric.clone()).or_insert_with(|| series.clone());
                // Values in a unit that does not convert, such as JMH's two modes, are drawn as they are.
                _ = series.convert_like(first);
            }
            for ((label, _), series) in all.iter().filter(|((_, metric), _)| *metric == y) {
                let measured = all.get(&(label.clone(), x.clone())).filter(|_| !is_parameter);
                let across = measured.map(|series| series.estimate().value).or(number(params, &x));
                let text = params.get(&x).map(|value| text_of(value).into_owned());
                let text = text.or((x == "job").then(|| point.job.id.point().to_owned()));
                if across.is_none() && text.is_none() {
                    continue;
                }
                let others = varying.iter().filter(|name| ***name != x && !is_frontier);
                let others =
                    others.filter_map(|name| Some(format!("{name} {}", text_of(params.get(*name)?))));
                let label = label.clone().filter(|_| measured.is_none());
                let parts = [name.to_owned()].into_iter().chain(others).chain(label);
                let (line, y) = (Vec::from_iter(parts).join(", "), series.estimate());
                let dot = Dot { x: across.unwrap_or_default(), y, state: point.state, series: line };
                placed.push(Placed { job: point.job, name: text.filter(|_| across.is_none()), dot });
            }
            unplaced += usize::from(placed.len() == earlier);
        }
        let is_front = is_frontier && axes.x.is_none() && axes.y.is_none();
        Some(Self { name, axes: [x, y], is_front, points, placed, unplaced })
    }

    fn lines(&self) -> usize {
        IndexSet::<_>::from_iter(self.placed.iter().map(|point| &point.dot.series)).len()
    }
}

/// Curves with the same axes share a chart, as far as its colours last.
pub fn overlay<'c, 'a>(curves: &'c [Curve<'a>]) -> Vec<Vec<&'c Curve<'a>>> {
    let mut groups: IndexMap<_, Vec<Vec<&Curve>>> = IndexMap::new();
    for curve in curves {
        let charts = groups.entry((&curve.points[0].job.profile.chart, &curve.axes)).or_default();
        let has_room = |chart: &&mut Vec<&Curve>| {
            chart.iter().map(|curve| curve.lines()).sum::<usize>() + curve.lines() <= COLOURS.len()
        };
        match charts.last_mut().filter(has_room) {
            Some(chart) => chart.push(curve),
            None => charts.push(vec![curve]),
        }
    }
    groups.into_values().flatten().collect()
}

/// A chart with its values and its history.
pub fn section(curves: &[&Curve], timelines: &[Timeline]) -> String {
    let ([x, y], shared) = (&curves[0].axes, &curves[0].points[0].job.profile.chart);
    let title = match curves {
        [first, .., last] if !shared.is_empty() => format!("{} to {}", first.name, last.name),
        _ => some_of(curves.iter().map(|curve| curve.name), 3),
    };
    let all = || curves.iter().flat_map(|curve| &curve.placed);
    let text = |point: &Placed| point.name.clone().unwrap_or_else(|| figure(point.dot.x));
    // The horizontal axis shows names if any value is no number.
    let has_names = all().any(|point| point.name.is_some());
    let names = IndexSet::<_>::from_iter(all().filter(|_| has_names).map(text));
    let position =
        |point: &Placed| names.get_index_of(&text(point)).map_or(point.dot.x, |position| position as f64);
    let dots = Vec::from_iter(all().map(|point| Dot {
        x: position(point),
        series: point.dot.series.clone(),
        ..point.dot
    }));
    let names = names.iter().cloned().collect();
    let chart = Chart { dots: &dots, titles: [x, y], names, is_front: curves[0].is_front };

    let keys =
        curves.iter().flat_map(|curve| curve.points.iter().map(|point| &*point.job.key).chain([curve.name]));
    let mut html = format!(
        "<section data-name=\"{}\"><h2>{}</h2>\n{}",
        escape(&Vec::from_iter(IndexSet::<_>::from_iter(keys)).join(" ")),
        escape(&title),
        if dots.is_empty() { String::new() } else { chart.html() }
    );
    if let unplaced @ 1.. = curves.iter().map(|curve| curve.unplaced).sum() {
        let (jobs, x, y) = (count(unplaced, "job"), escape(x), escape(y));
        _ = write!(
            html,
            "<p class=gap>Not plotted: {jobs}. Provenance says why, unless it lacks {x} or {y}.</p>"
        );
    }
    let values = all().map(|point| {
        vec![point.job.id.to_string(), point.dot.state.to_string(), text(point), point.dot.y.to_string()]
    });
    let (values, history) = (table(&["Job", "Point", x, y], values), history(timelines, y));
    format!("{html}<details><summary>Values</summary>{values}</details>{history}</section>\n")
}

/// The timelines with the most steps, as many as there are colours, and a table of all steps.
fn history(timelines: &[Timeline], metric: &str) -> String {
    let mut shown = Vec::from_iter(timelines.iter().filter(|line| line.entries.len() > 1));
    if shown.is_empty() {
        return String::new();
    }
    let name = |line: &Timeline| {
        line.point.iter().fold(line.job.to_string(), |job, point| format!("{job}, {point}"))
    };
    let steps = shown.iter().flat_map(|line| {
        line.entries.iter().filter(|entry| entry.is_step()).filter_map(|entry| {
            let change = entry.change?;
            let percent = change.percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default();
            Some(vec![name(line), entry.credit().join(" "), percent, change.verdict.to_string()])
        })
    });
    let steps = Vec::from_iter(steps);
    shown.sort_by_key(|line| std::cmp::Reverse(line.entries.iter().filter(|entry| entry.is_step()).count()));
    shown.truncate(COLOURS.len());

    // A work tree may have been measured in several states on top of one commit.
    let places =
        |line: &Timeline| ixbuild_metrics::numbered(line.entries.iter().map(|entry| entry.version.label()));
    let mut versions = IndexMap::new();
    for line in &shown {
        for (entry, place) in line.entries.iter().zip(places(line)) {
            versions.entry(place).or_insert((entry.version.place, entry.version.measured));
        }
    }
    versions.sort_by_key(|_, order| *order);
    let mut dots = Vec::new();
    for line in &shown {
        dots.extend(line.entries.iter().zip(places(line)).map(|(entry, place)| Dot {
            x: versions.get_index_of(&place).unwrap_or_default() as f64,
            y: entry.estimate,
            state: if entry.is_step() { State::Fresh } else { State::Reused },
            series: name(line),
        }));
    }
    let names = versions.into_keys().map(|(label, _)| label).collect();
    let summary = count(steps.len(), "step");
    let chart = Chart { dots: &dots, titles: ["commit", metric], names, is_front: false }.html();
    let columns = ["Job", "Commit", "Change", "Step"];
    let steps = if steps.is_empty() { String::new() } else { table(&columns, steps.into_iter()) };
    format!(
        "<details><summary>History, with {summary}</summary>{chart}<p class=legend>A filled dot is a step.</p>{steps}</details>"
    )
}
