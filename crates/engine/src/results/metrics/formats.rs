//! The files of well-known benchmark programs, which need no `metrics` setting.

use indexmap::IndexMap;
use ixbuild_config::steps::Better;
use ixbuild_core::job::Params;
use serde_json::Value;

use super::{Measure, numbers};
use crate::results::statistics::median;

/// An eval's score is a share of its questions, and moves less than a timing does.
const SCORE_TOLERANCE: f64 = 0.02;

/// One command, benchmark, test or task.
pub struct Benchmark<'a> {
    pub name: Option<String>,
    /// What the program says of it, once for each repetition that it lists apart.
    pub entries: Vec<&'a Value>,
    pub measures: Vec<Measure>,
}

/// Empty for a row that no known program wrote. A lone hyperfine command has no name, since editing it is often the
/// change that is judged, unless it `has_company` in another result.
pub fn benchmarks(row: &Params, has_company: bool) -> Vec<Benchmark<'_>> {
    let others = [google_benchmark, pytest_benchmark, lm_eval].into_iter().map(|read| read(row));
    [hyperfine(row, has_company)]
        .into_iter()
        .chain(others)
        .flatten()
        .find(|all| !all.is_empty())
        .unwrap_or_default()
}

fn timed(name: Option<String>, entries: Vec<&Value>, value: f64, repetitions: Vec<f64>) -> Benchmark<'_> {
    Benchmark { name, entries, measures: vec![Measure { repetitions, ..Measure::new("seconds", value) }] }
}

fn hyperfine(row: &Params, has_company: bool) -> Option<Vec<Benchmark<'_>>> {
    let results = row.get("results")?.as_array()?;
    let read = |result| {
        let result: &Value = result;
        let command =
            Some(result["command"].as_str()?.to_owned()).filter(|_| has_company || results.len() > 1);
        // Under `--ignore-failure`, a command that has begun to fail must not pass for a faster one.
        let mut codes = result["exit_codes"].as_array().into_iter().flatten();
        let failure = codes.find(|code| **code != 0).map(|code| format!("exit {code}"));
        let seconds = result["median"].as_f64().or(result["mean"].as_f64())?;
        Some(timed(super::joined(&command, &failure), vec![result], seconds, numbers(&result["times"])))
    };
    results.iter().map(read).collect()
}

fn google_benchmark(row: &Params) -> Option<Vec<Benchmark<'_>>> {
    row.get("context")?;
    // For each benchmark, its repetitions and the median that stands in for them where only aggregates are reported.
    let mut runs: IndexMap<&str, [Vec<&Value>; 2]> = IndexMap::new();
    for run in row.get("benchmarks")?.as_array()? {
        let (name, is_aggregate) =
            (run["run_name"].as_str().or(run["name"].as_str())?, run["run_type"] == "aggregate");
        let has_run = run["error_occurred"] != true && run["skipped"] != true;
        if has_run && (!is_aggregate || run["aggregate_name"] == "median") {
            runs.entry(name).or_default()[usize::from(is_aggregate)].push(run);
        }
    }
    let seconds = |run: &&Value| {
        let unit = ["s", "ms", "us", "ns"].iter().position(|unit| run["time_unit"] == *unit)?;
        Some(run["real_time"].as_f64()? / 1000_f64.powi(unit as i32))
    };
    let mut all = Vec::new();
    for (name, [repetitions, stated]) in runs {
        let entries = if repetitions.is_empty() { stated } else { repetitions };
        let times: Vec<_> = entries.iter().map(seconds).collect::<Option<_>>()?;
        all.push(timed(Some(name.to_owned()), entries, median(&times), times));
    }
    Some(all)
}

fn pytest_benchmark(row: &Params) -> Option<Vec<Benchmark<'_>>> {
    row.get("machine_info")?;
    let read = |test| {
        let test: &Value = test;
        let (name, stats) = (test["fullname"].as_str()?.to_owned(), &test["stats"]);
        Some(timed(Some(name), vec![test], stats["median"].as_f64()?, numbers(&stats["data"])))
    };
    row.get("benchmarks")?.as_array()?.iter().map(read).collect()
}

/// lm-evaluation-harness names each score `METRIC,FILTER`.
fn lm_eval(row: &Params) -> Option<Vec<Benchmark<'_>>> {
    let mut tasks = Vec::new();
    for (task, fields) in row.get("results")?.as_object()? {
        let score = |(name, value): (&String, &Value)| {
            let metric =
                name.split_once(',').map(|(metric, _)| metric).filter(|own| !own.ends_with("_stderr"))?;
            let is_lower = row.get("higher_is_better").is_some_and(|all| all[task][metric] == false);
            let better = Some(if is_lower { Better::Lower } else { Better::Higher });
            Some(Measure { better, tolerance: SCORE_TOLERANCE, ..Measure::new(name, value.as_f64()?) })
        };
        let measures = Vec::from_iter(fields.as_object()?.iter().filter_map(score));
        if !measures.is_empty() {
            tasks.push(Benchmark { name: Some(task.clone()), entries: vec![fields], measures });
        }
    }
    Some(tasks)
}
