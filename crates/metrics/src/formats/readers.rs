//! Code for the programs whose JSON the paths in `formats.yaml` cannot read alone.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;
use ixbuild_config::steps::{Better, Share};
use ixbuild_core::job::Params;
use ixbuild_core::rows::number;
use serde::Deserialize;
use serde_json::Value;

use super::{Headline, first_path};
use crate::paths;
use crate::reading::rows::{Outcomes, Row};

/// An eval's score is a share of its questions, and moves less than a timing does.
const SCORE_TOLERANCE: Share = Share(0.02);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reader {
    Hyperfine,
    GoogleBenchmark,
    LmEval,
    Guidellm,
    Nvbench,
    Criterion,
}

impl Reader {
    pub fn recognises(self, document: &Params) -> bool {
        let is_score = |found: &paths::Found| found.keys.len() == 2 && found.field.contains(',');
        !matches!(self, Self::LmEval) || paths::find(document, "results.*.*").iter().any(is_score)
    }

    /// `read` gives the rows that the table's paths find in a document.
    pub fn rows(self, file: &str, document: &Params, read: impl Fn(&Params) -> Vec<Row>) -> Vec<Row> {
        let prepare = |row: Row| match self {
            Self::Hyperfine => Some(hyperfine(row)),
            Self::GoogleBenchmark => Some(google_benchmark(row)),
            Self::LmEval => lm_eval(row, document),
            Self::Guidellm => guidellm(row),
            Self::Nvbench => nvbench(row),
            Self::Criterion => Some(criterion(row, file)),
        };
        let rows = match self {
            Self::GoogleBenchmark => read(&with_repetitions_joined(document)),
            _ => read(document),
        };
        rows.into_iter().filter_map(prepare).collect()
    }
}

/// Under `--ignore-failure`, a command that has begun to fail must not pass for a faster one.
fn hyperfine(mut row: Row) -> Row {
    if let Some(codes) =
        row.fields.get("exit_codes").and_then(Value::as_array).filter(|codes| !codes.is_empty())
    {
        let passed = codes.iter().filter(|code| **code == 0).count();
        row.outcomes = Some(Outcomes { passed: passed as f64, failed: (codes.len() - passed) as f64 });
    }
    if let Some((user, system)) = number(&row.fields, "user").zip(number(&row.fields, "system")) {
        row.fields.insert("cpu_seconds".to_owned(), (user + system).into());
    }
    row
}

/// Google Benchmark lists each repetition apart. This gives one entry for each benchmark, whose numbers are arrays.
fn with_repetitions_joined(document: &Params) -> Params {
    let entries =
        document["benchmarks"].as_array().into_iter().flatten().filter(|entry| entry["skipped"] != true);
    // For each benchmark, its repetitions and the median that stands in for them where only aggregates are reported.
    let (mut benchmarks, mut copies) = (IndexMap::<_, [Vec<&Value>; 2]>::new(), HashMap::<_, usize>::new());
    for entry in entries {
        let is_aggregate = entry["run_type"] == "aggregate";
        if !is_aggregate || entry["aggregate_name"] == "median" {
            let name = entry["run_name"].as_str().or(entry["name"].as_str());
            // Two benchmarks may have one name. Their repetitions then have the same numbers.
            let repetition = (name, is_aggregate, entry["repetition_index"].as_u64());
            let copy = *copies.entry(repetition).and_modify(|copy| *copy += 1).or_default();
            let copy = if repetition.2.is_none() && entry["family_index"].is_null() { 0 } else { copy };
            benchmarks.entry((name, copy)).or_default()[usize::from(is_aggregate)].push(entry);
        }
    }
    let joined = benchmarks.into_iter().map(|((name, _), [repetitions, median])| {
        let entries = if repetitions.is_empty() { median } else { repetitions };
        let (failed, passed): (Vec<&Value>, _) =
            entries.iter().partition(|entry| entry["error_occurred"] == true);
        let mut fields = passed.first().and_then(|entry| entry.as_object()).cloned().unwrap_or_default();
        for (field, value) in fields.iter_mut().filter(|(_, value)| value.is_number()) {
            *value = passed.iter().map(|entry| entry[field].clone()).collect();
        }
        let added = [("name", name.into()), ("passed", passed.len().into()), ("failed", failed.len().into())];
        fields.extend(added.map(|(field, value)| (field.to_owned(), value)));
        fields
    });
    Params::from_iter([("benchmarks".to_owned(), joined.collect())])
}

fn google_benchmark(mut row: Row) -> Row {
    let [passed, failed] = ["passed", "failed"]
        .map(|field| row.fields.remove(field).and_then(|count| count.as_f64()).unwrap_or_default());
    Row { outcomes: Some(Outcomes { passed, failed }), ..row }
}

/// lm-evaluation-harness names each score `METRIC,FILTER`, and its standard error `METRIC_stderr,FILTER`.
fn lm_eval(mut row: Row, document: &Params) -> Option<Row> {
    let task = row.names.first()?.1.as_str()?;
    let of_task = |field: &str| document.get(field).map_or(&Value::Null, |all| &all[task]);
    let headline = |name: &String| {
        let (metric, filter) = name.split_once(',').filter(|(metric, _)| !metric.ends_with("_stderr"))?;
        let is_lower = of_task("higher_is_better")[metric] == false;
        let headline = Headline {
            better: Some(if is_lower { Better::Lower } else { Better::Higher }),
            tolerance: Some(SCORE_TOLERANCE),
            noise: Some(format!("{metric}_stderr,{filter}")),
            ..Headline::default()
        };
        Some((name.clone(), headline))
    };
    row.headlines = Cow::Owned(row.fields.keys().filter_map(headline).collect());
    row.fields.insert("n-shot".to_owned(), of_task("n-shot").clone());
    row.fields.extend(document.get("model_name").map(|name| ("model_name".to_owned(), name.clone())));
    Some(row).filter(|row| !row.headlines.is_empty())
}

/// A sweep measures one request at a time, then all at once, and then rates between the two that it found. Those rates
/// differ from run to run, so they are no points that two results could share.
fn guidellm(mut row: Row) -> Option<Row> {
    let value = |paths: &str| paths::value(&row.fields, first_path(&row.fields, paths)?);
    let strategy = value("config.strategy|args.strategy").cloned().unwrap_or_default();
    let profile = value("config.profile.kind|config.profile.type_|args.profile.type_");
    if profile.is_some_and(|kind| kind == "sweep") && strategy["rate"].is_number() {
        return None;
    }
    row.fields.insert("strategy".to_owned(), strategy);
    // Every request is listed, with its text.
    row.fields.remove("requests");
    Some(row)
}

/// NVBench lists a state's numbers as summaries with tags. Here each tag becomes a field.
fn nvbench(mut row: Row) -> Option<Row> {
    let summaries = row.fields.remove("summaries")?;
    for summary in summaries.as_array()? {
        let value = summary["data"].as_array().into_iter().flatten().find(|datum| datum["name"] == "value");
        if let Some((tag, datum)) = summary["tag"].as_str().zip(value) {
            row.fields.insert(tag.to_owned(), datum["value"].clone());
        }
    }
    let stdev = ["nv/cold/time/gpu", "nv/cpu_only/time/cpu"].into_iter().find_map(|time| {
        let field = |name| number(&row.fields, &format!("{time}/{name}"));
        Some(field("mean")? * field("stdev/relative")?)
    });
    row.fields.insert("stdev".to_owned(), stdev.into());
    Some(row).filter(|row| row.fields.get("is_skipped") != Some(&Value::Bool(true)))
}

/// Criterion's file is `target/criterion/NAME/new/estimates.json`, and does not hold that name itself.
fn criterion(mut row: Row, file: &str) -> Row {
    let folder =
        file.strip_suffix("/estimates.json").map(|folder| folder.strip_suffix("/new").unwrap_or(folder));
    let name = folder.map(|folder| folder.split_once("criterion/").map_or(folder, |(_, name)| name));
    row.names.extend(name.map(|name| ("name".to_owned(), name.into())));
    row
}
