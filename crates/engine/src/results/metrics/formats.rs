//! The files of well-known benchmark programs, which need no `metrics` setting.

use indexmap::IndexMap;
use ixbuild_config::steps::Better;
use ixbuild_core::job::Params;
use serde_json::Value;

use super::{Measure, numbers};
use crate::results::statistics::median;

/// An eval's score is a share of its questions, and moves less than a timing does.
const SCORE_TOLERANCE: f64 = 0.02;

/// `None` for a row that no known program wrote.
pub fn measures(row: &Params) -> Option<Vec<Measure>> {
    [hyperfine, google_benchmark, pytest_benchmark, lm_eval]
        .iter()
        .find_map(|read| read(row).filter(|own| !own.is_empty()))
}

fn timing(point: Option<&str>, metric: &str, value: f64, repetitions: Vec<f64>) -> Measure {
    Measure {
        repetitions,
        better: Some(Better::Lower),
        ..Measure::new(point.map(str::to_owned), metric, value)
    }
}

/// A single command has no name, since editing it is often the change that is judged.
fn hyperfine(row: &Params) -> Option<Vec<Measure>> {
    let results = row.get("results")?.as_array()?;
    let read = |result: &Value| {
        let command = Some(result["command"].as_str()?).filter(|_| results.len() > 1);
        let seconds = result["median"].as_f64().or(result["mean"].as_f64())?;
        Some(timing(command, "seconds", seconds, numbers(&result["times"])))
    };
    results.iter().map(read).collect()
}

fn google_benchmark(row: &Params) -> Option<Vec<Measure>> {
    row.get("context")?;
    // For each benchmark, its repetitions and the median that stands in for them under `--benchmark_report_aggregates_only`.
    let mut times: IndexMap<&str, [Vec<f64>; 2]> = IndexMap::new();
    for run in row.get("benchmarks")?.as_array()? {
        let unit = ["s", "ms", "us", "ns"].iter().position(|unit| run["time_unit"] == *unit);
        let name = run["run_name"].as_str().or(run["name"].as_str());
        let is_aggregate = run["run_type"] == "aggregate";
        let has_run = run["error_occurred"] != true && run["skipped"] != true;
        if let Some(((name, unit), time)) = name.zip(unit).zip(run["real_time"].as_f64())
            && has_run
            && (!is_aggregate || run["aggregate_name"] == "median")
        {
            times.entry(name).or_default()[usize::from(is_aggregate)].push(time / 1000_f64.powi(unit as i32));
        }
    }
    let read = |(name, [repetitions, stated]): (&str, [Vec<f64>; 2])| {
        let value = median(if repetitions.is_empty() { &stated } else { &repetitions });
        timing(Some(name), "seconds", value, repetitions)
    };
    Some(times.into_iter().map(read).collect())
}

fn pytest_benchmark(row: &Params) -> Option<Vec<Measure>> {
    row.get("machine_info")?;
    let read = |test: &Value| {
        let stats = &test["stats"];
        Some(timing(
            Some(test["fullname"].as_str()?),
            "seconds",
            stats["median"].as_f64()?,
            numbers(&stats["data"]),
        ))
    };
    row.get("benchmarks")?.as_array()?.iter().map(read).collect()
}

/// lm-evaluation-harness names each score `METRIC,FILTER`.
fn lm_eval(row: &Params) -> Option<Vec<Measure>> {
    let mut scores = Vec::new();
    for (task, fields) in row.get("results")?.as_object()? {
        for (name, value) in fields.as_object()? {
            let metric =
                name.split_once(',').map(|(metric, _)| metric).filter(|metric| !metric.ends_with("_stderr"));
            let Some((metric, value)) = metric.zip(value.as_f64()) else { continue };
            let is_lower = row.get("higher_is_better").is_some_and(|all| all[task][metric] == false);
            scores.push(Measure {
                better: Some(if is_lower { Better::Lower } else { Better::Higher }),
                tolerance: SCORE_TOLERANCE,
                ..Measure::new(Some(task.clone()), name, value)
            });
        }
    }
    Some(scores)
}
