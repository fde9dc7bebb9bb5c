//! The data behind the charts. A *family* is the curves that share a chart. `page/data.d.ts` has the same shapes.

use std::collections::{BTreeMap, HashMap};

use indexmap::{IndexMap, IndexSet};
use ixbuild_config::steps::Better;
use ixbuild_core::job::{JobId, Params, text_of};
use ixbuild_core::rows::flat;
use ixbuild_metrics::formats::Axes as NaturalAxes;
use ixbuild_metrics::picking::{Series, direction};
use ixbuild_metrics::reading::rows::Row;
use ixbuild_metrics::{PARAMETER, is_echo, paths};
use serde::Serialize;
use serde_json::Value;

use super::Axes;
use super::points::{Point, State};

/// How many of a row's other numbers are offered, beside its metrics.
const MOST_OTHER_NUMBERS: usize = 60;
/// The parameters that every dot has or may have: its key, and the name of its row.
const KEY: &str = "key";
const ROW: &str = "row";

#[derive(Serialize)]
pub struct Metric {
    pub name: String,
    /// With its unit.
    label: String,
    pub unit: Option<String>,
    better: Option<Better>,
    /// Values in other units are converted to this one's.
    #[serde(skip)]
    pub like: Series,
}

/// One row of one job.
#[derive(Serialize)]
pub struct Dot<'a> {
    pub job: &'a JobId,
    pub curve: &'a str,
    pub row: Option<String>,
    pub state: State,
    /// The job's parameters, and the fields that name the row.
    pub params: Params,
    samples: usize,
    /// By the metric's position in the family: the median, and its confidence interval if that has any width.
    pub values: BTreeMap<usize, Vec<f64>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Family<'a> {
    pub name: String,
    /// The axes that it opens with. A parameter's name starts with `param.`.
    pub x: String,
    pub y: String,
    /// The parameter along which a line runs, where neither axis is one.
    load: String,
    /// Between two metrics, each curve is one line, which joins only its Pareto frontier.
    joins_frontiers: bool,
    pub metrics: Vec<Metric>,
    /// The labels of the parameters.
    params: IndexMap<String, String>,
    pub dots: Vec<Dot<'a>>,
}

impl Family<'_> {
    pub fn position_of(&self, metric: &str) -> Option<usize> {
        self.metrics.iter().position(|other| other.name == metric)
    }

    /// Whether a job's rows are separate benchmarks, and not points along a load.
    pub fn rows_are_benchmarks(&self) -> bool {
        self.load.strip_prefix(PARAMETER) == Some(ROW)
    }
}

/// A dot whose metrics have not been converted to a family's units yet.
struct Draft<'p, 'a> {
    point: &'p Point<'a>,
    row: Option<String>,
    params: Params,
    /// The usual metrics come first. Each has the label that its format gives it.
    series: IndexMap<String, (Series, Option<String>)>,
    natural: Option<&'static NaturalAxes>,
}

/// The fields that tell a row from the others of its job.
fn row_params(row: &Row, is_name: impl Fn(&str) -> bool) -> Params {
    let loads = row.format.and_then(|format| format.axes.as_ref()).filter(|axes| !axes.is_frontier);
    let loads = loads.into_iter().flat_map(|axes| axes.x.split('|'));
    let loads = loads.filter_map(|path| Some((path.to_owned(), paths::value(&row.fields, path)?.clone())));
    let names = flat(&row.fields).into_iter().filter(|(name, _)| is_name(name)).chain(loads);
    // CSV has only text. `3.10` is no number as a program would print it, so it stays a label.
    let typed = |value: Value| {
        let number = value.as_str().and_then(|text| {
            text.parse::<serde_json::Number>().ok().filter(|number| number.to_string() == text)
        });
        number.map_or(value, Value::Number)
    };
    names.map(|(name, value)| (name, typed(value))).collect()
}

fn drafts<'p, 'a>(point: &'p Point<'a>, axes: &Axes) -> Vec<Draft<'p, 'a>> {
    let (Ok(readings), Some(newest), params) = (&point.readings, point.newest(), flat(&point.job.params))
    else {
        return Vec::new();
    };
    let usual = point.picker(&[]);
    let picked = usual.pick(newest);
    let mut names = IndexSet::<_>::from_iter(picked.iter().map(|metric| metric.key.1.clone()));
    names.extend(axes.y.iter().chain(&axes.x).cloned());
    if let Some(row) = newest.rows.first() {
        let fields = flat(&row.fields);
        let is_parameter = |name: &str| {
            params.contains_key(name) && is_echo(&params, &fields, name) || usual.naming.uses(row, name)
        };
        let numbers = fields.iter().filter(|(name, value)| value.is_number() && !is_parameter(name));
        names.extend(numbers.take(MOST_OTHER_NUMBERS).map(|(name, _)| name.clone()));
        names.retain(|name| !is_parameter(name) || picked.iter().any(|metric| metric.key.1 == *name));
    }
    let names = Vec::from_iter(names);
    let picker = point.picker(&names);
    let rows = HashMap::<_, _>::from_iter(newest.rows.iter().map(|row| (picker.naming.label(row), row)));
    let mut drafts = IndexMap::new();
    for ((label, metric), series) in picker.table(readings).series {
        let row = rows.get(&label).copied();
        let draft = drafts.entry(label.clone()).or_insert_with(|| {
            let mut params = params.clone();
            // A row's `conc` stands for its job's list of them.
            let stands_for_list = |name: &str| params.get(name).is_some_and(Value::is_array);
            let own = row.map(|row| {
                row_params(row, |name| {
                    rows.len() > 1 && picker.naming.uses(row, name) || stands_for_list(name)
                })
            });
            params.extend(own.into_iter().flatten());
            params.entry(KEY).or_insert(point.job.key.to_string().into());
            if let Some(label) = &label {
                params.entry(ROW).or_insert(label.clone().into());
            }
            if point.job.profile.gpus > 0 {
                params.entry("gpus").or_insert(point.job.profile.gpus.into());
            }
            // Only a number can be measured along an axis. Everything else is a label.
            params
                .values_mut()
                .filter(|value| !value.is_number())
                .for_each(|value| *value = text_of(value).into_owned().into());
            let natural = row.and_then(|row| row.format?.axes.as_ref()).filter(|_| point.metrics.is_empty());
            Draft { point, row: label, params, series: IndexMap::new(), natural }
        });
        let label = row.and_then(|row| row.headlines.get(&metric)?.label.clone());
        draft.series.insert(metric, (series, label));
    }
    // A point with none of the usual metrics has only numbers of no known meaning.
    drafts.retain(|label, draft| {
        picked.iter().any(|metric| metric.key.0 == *label)
            || axes.y.iter().any(|y| draft.series.contains_key(y))
    });
    drafts.into_values().collect()
}

/// The axes of one curve, and its load: the parameter that varies most, if that is a number.
fn axes_of(drafts: &[Draft], asked: &Axes) -> [String; 3] {
    let first = &drafts[0];
    let variety = |name: &str| {
        IndexSet::<_>::from_iter(drafts.iter().map(|draft| draft.params.get(name).map(text_of))).len()
    };
    let natural_load = first.natural.and_then(|axes| axes.x.split('|').find(|path| variety(path) > 1));
    let varying = first.params.iter().filter(|(name, _)| variety(name) > 1).rev();
    let widest = varying.max_by_key(|(name, value)| {
        (value.is_number(), *name == "conc", *name == ROW && !value.is_number(), variety(name))
    });
    let is_of_one_row = drafts.iter().all(|draft| draft.row.is_none());
    let widest =
        widest.filter(|(_, value)| value.is_number() || is_of_one_row).map(|(name, _)| name.as_str());
    let load = natural_load.or(widest).unwrap_or(if is_of_one_row { KEY } else { ROW });
    let load = format!("{PARAMETER}{load}");
    let field = |name: &String| {
        let plain = name.trim_start_matches(PARAMETER);
        let parameter = || {
            drafts.iter().any(|draft| draft.params.contains_key(plain)).then(|| format!("{PARAMETER}{plain}"))
        };
        drafts.iter().any(|draft| draft.series.contains_key(name)).then(|| name.clone()).or_else(parameter)
    };
    let frontier_x = first.natural.filter(|axes| axes.is_frontier).map(|axes| &axes.x);
    let x = asked.x.iter().chain(frontier_x).find_map(field).unwrap_or(load.clone());
    let y = asked.y.iter().chain(first.natural.map(|axes| &axes.y)).find_map(field);
    [x, y.unwrap_or_else(|| first.series.keys().next().expect("a draft has a metric").clone()), load]
}

impl<'a> Family<'a> {
    fn add(&mut self, draft: Draft<'_, 'a>) {
        let (Point { job, state, readings, .. }, mut values) = (draft.point, BTreeMap::new());
        for (name, (mut series, label)) in draft.series {
            let position = self.position_of(&name).unwrap_or_else(|| {
                let unit = series.newest.any_unit().map(|unit| unit.text);
                let in_words =
                    unit.iter().fold(direction::in_words(&name), |words, unit| format!("{words} ({unit})"));
                let (label, better) = (label.unwrap_or(in_words), series.newest.better());
                self.metrics.push(Metric { name, label, unit, better, like: series.clone() });
                self.metrics.len() - 1
            });
            // Values in a unit that does not convert, such as JMH's two modes, are drawn as they are.
            _ = series.convert_like(&self.metrics[position].like);
            let estimate = series.estimate();
            let interval =
                [estimate.low, estimate.high].into_iter().filter(|_| estimate.low != estimate.high);
            values.insert(position, [estimate.value].into_iter().chain(interval).collect());
        }
        for name in draft.params.keys() {
            if !self.params.contains_key(name) {
                self.params.insert(name.clone(), direction::in_words(name));
            }
        }
        let samples = readings.as_ref().map_or(0, Vec::len);
        self.dots.push(Dot {
            job: &job.id,
            curve: &job.profile.curve,
            row: draft.row,
            state: *state,
            params: draft.params,
            samples,
            values,
        });
    }
}

/// Curves share a chart if they open with the same axes and, for a preset that groups them, are of one group.
pub fn of<'a>(curves: &BTreeMap<String, Vec<Point<'a>>>, axes: &Axes) -> Vec<Family<'a>> {
    let mut families = IndexMap::new();
    for points in curves.values() {
        let drafts = Vec::from_iter(points.iter().flat_map(|point| drafts(point, axes)));
        let Some(first) = drafts.first() else { continue };
        let (group, [x, y, load]) = (&first.point.job.profile.chart, axes_of(&drafts, axes));
        let joins_frontiers = first.natural.is_some_and(|axes| axes.is_frontier);
        // A curve of one point has no load of its own, and must not be set apart for that.
        let across = if group.is_empty() { x.clone() } else { String::new() };
        let family = families.entry((group, across, y.clone())).or_insert_with(|| {
            let by = format!("{y} by {}", x.trim_start_matches(PARAMETER));
            let name = if group.is_empty() { by } else { group.clone() };
            Family {
                name,
                x,
                y,
                load: load.clone(),
                joins_frontiers,
                metrics: Vec::new(),
                params: IndexMap::new(),
                dots: Vec::new(),
            }
        });
        if family.load.strip_prefix(PARAMETER) == Some(KEY) {
            family.x = if family.x == family.load { load.clone() } else { family.x.clone() };
            family.load = load;
        }
        drafts.into_iter().for_each(|draft| family.add(draft));
    }
    let names = ixbuild_metrics::numbered(families.values().map(|family| family.name.clone()));
    let named = |(family, (name, earlier)): (Family<'a>, (String, usize))| match earlier {
        0 => family,
        _ => Family { name: format!("{name}, {}", family.y), ..family },
    };
    families.into_values().zip(names).map(named).collect()
}
