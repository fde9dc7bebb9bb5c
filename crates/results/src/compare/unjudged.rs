//! The numbers that differ between the sides of a change, and that no verdict speaks of.

use std::collections::HashSet;

use indexmap::IndexMap;
use ixbuild_core::job::Params;
use ixbuild_core::rows::flat;
use serde_json::Value;

use super::sides::Sides;
use ixbuild_metrics::picking::{Picker, SeriesKey, TOLERANCE, direction, numbers};
use ixbuild_metrics::statistics::median;
use ixbuild_metrics::{Reading, paths};

/// In percent. A mean is noisier than a median, so it gets four times the tolerance.
const MOST_RISE_OF_MEAN: f64 = 4.0 * TOLERANCE * 100.0;

/// Adds each number below a value, by its path. An array of numbers gives its median.
fn collect(path: String, value: &Value, judged: &HashSet<*const Value>, all: &mut Vec<(String, f64)>) {
    let values = numbers(value);
    match value {
        _ if judged.contains(&std::ptr::from_ref(value)) => {}
        _ if !values.is_empty() => all.push((path, median(&values))),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| collect(format!("{path}.{name}"), value, judged, all))
        }
        Value::Array(items) => {
            (0..).zip(items).for_each(|(at, value)| collect(format!("{path}.{at}"), value, judged, all))
        }
        _ => {}
    }
}

/// The numbers of one side that are no judged metric, over its samples. `is_skipped` picks rows by their names.
fn other_numbers(
    picker: &Picker,
    readings: &[Reading],
    params: &Params,
    is_skipped: impl Fn(&Option<String>) -> bool,
) -> IndexMap<SeriesKey, Vec<f64>> {
    let mut all = IndexMap::<_, Vec<_>>::new();
    for reading in readings {
        let mut judged = HashSet::new();
        for picked in picker.pick(reading) {
            if let (Some(row), Ok(measure)) = (picked.row, picked.measure)
                && measure.better().is_some()
            {
                let found = paths::find(&reading.rows[row].fields, &measure.path);
                judged.extend(found.iter().map(|found| std::ptr::from_ref(found.value)));
            }
        }
        for row in &reading.rows {
            let (label, mut found) = (picker.naming.label(row), Vec::new());
            // A known program's other numbers mostly move with those that it is judged by.
            if row.format.is_none() || !is_skipped(&label) {
                row.fields.iter().for_each(|(name, value)| collect(name.clone(), value, &judged, &mut found));
            }
            for (path, value) in found.into_iter().filter(|(path, _)| !params.contains_key(path)) {
                all.entry((label.clone(), path)).or_default().push(value);
            }
        }
    }
    all
}

/// Each unjudged number's path and its move in percent, if that is past the usual tolerance and the sides' samples do
/// not overlap. `has_moved` says whether a point's verdict shows a move already.
pub fn moves(
    sides: &Sides,
    picker: &Picker,
    has_moved: impl Fn(&Option<String>) -> bool,
) -> Vec<(String, f64)> {
    let params = flat(&sides.job.params);
    let [before, after] =
        [&sides.before, &sides.after].map(|side| other_numbers(picker, &side.readings, &params, &has_moved));
    let moved = after.iter().filter_map(|(key, after)| {
        let before = before.get(key)?;
        let lies_below =
            |lower: &[f64], upper: &[f64]| lower.iter().all(|low| upper.iter().all(|high| low < high));
        let share = (median(after) - median(before)) / median(before).abs();
        let differs = share.abs() > TOLERANCE && (lies_below(before, after) || lies_below(after, before));
        (differs && !direction::is_aside(&key.1) && !picker.is_negligible(&key.1))
            .then(|| (key.1.clone(), share * 100.0))
    });
    moved.collect()
}

/// Why a job is in doubt, if a program's mean time has risen in pairs where its median has not. Work that is done on only
/// some calls, such as flushing a cache, leaves the median as it was.
pub fn slower_mean(
    sides: &Sides,
    picker: &Picker,
    is_skipped: impl Fn(&Option<String>) -> bool,
) -> Option<String> {
    let rows = &sides.after.readings.first()?.rows;
    let means = HashSet::<_>::from_iter(rows.iter().filter_map(|row| row.format?.mean.as_ref()));
    if means.is_empty() || !sides.is_paired || !sides.task.metrics.is_empty() {
        return None;
    }
    let mut moves = moves(sides, picker, is_skipped).into_iter();
    let (path, percent) =
        moves.find(|(path, percent)| *percent > MOST_RISE_OF_MEAN && means.contains(path))?;
    Some(format!(
        "a mean time is {percent:.0}% higher, though its median is not; to judge by the mean, set `metrics: {{ mean_seconds: {{ path: {path} }} }}`"
    ))
}
